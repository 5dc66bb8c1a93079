//! What the mlx5 provider does that libmlx5 does not, and what it makes of an adapter that errs.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "the handles are live, and nothing follows an address"
)]

use std::time::Duration;

use connectx_stand_in::{Adapter, Side};
use ib_provider::*;
use ib_uverbs::abi::{QpState, QpType, Sge, Wc};
use mlx5::cqe::{Cqe, CqeOpcode, OpOwn, Scatter};
use mlx5::wqe::Opcode;

const SGE: Sge = Sge { addr: 0x1000, length: 64, lkey: 0x200 };
const CAPACITY: Capacity =
    Capacity { send_depth: 4, recv_depth: 4, send_sges: 2, recv_sges: 1, max_inline: 0 };

struct Rig {
    adapter: Adapter,
    provider: Box<dyn Provider>,
    pd: Handle,
    cq: NewCq,
}

fn cqe(opcode: CqeOpcode) -> Cqe {
    Cqe { op_own: OpOwn::new(opcode, Scatter::empty(), false), ..Cqe::default() }
}

fn receive(end: &mut Box<dyn PostRecv>, id: u64) -> Result<()> {
    unsafe { end.post_one(id, &SGE) }
}

impl Rig {
    fn new() -> Result<Self> {
        let adapter = Adapter::new(false)?;
        let provider = adapter.open(Side::Native, &[])?;
        let cq = unsafe {
            provider.create_cq(&CqSpec { id: ObjectId(1), entries: 7, channel: None, vector: 0 })
        }?;
        Ok(Self { pd: provider.alloc_pd()?, adapter, provider, cq })
    }

    fn qp(&self, srq: Option<Handle>, capacity: Capacity) -> Result<NewQp> {
        let (id, kind, pd, cq) = (ObjectId(2), QpType::RC, self.pd, self.cq.handle);
        let spec = QpSpec {
            id,
            kind,
            pd,
            send_cq: cq,
            recv_cq: cq,
            srq,
            capacity,
            addresses_are_pointers: false,
        };
        unsafe { self.provider.create_qp(&spec) }
    }

    /// Completes the next receive of the `qp`th queue pair.
    fn deliver(&self, qp: usize, cqe: Cqe) {
        unsafe {
            self.adapter.complete(qp, self.adapter.take_receive(qp).unwrap().counter, None, cqe)
        };
    }

    fn ids(&mut self) -> Result<Vec<u64>> {
        let mut wcs = [Wc::default(); 8];
        let count = self.cq.end.poll(&mut wcs)?;
        Ok(wcs[..count].iter().map(|it| it.wr_id).collect())
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        unsafe { self.provider.resize_cq(self.cq.handle, entries, &mut self.cq.end) }
    }
}

#[test]
fn cqes_from_before_a_reset_keep_their_ids() -> Result<()> {
    let mut rig = Rig::new()?;
    let mut qp = rig.qp(None, CAPACITY)?;
    let end = qp.receives.as_mut().unwrap();
    // Each round's receive has the queue's first WQE.
    for id in 1..=3 {
        receive(end, id)?;
        rig.deliver(0, cqe(CqeOpcode::RESP_SEND));
        unsafe { rig.provider.modify_qp(qp.handle, QpChange::to(QpState::RESET).command()) }?;
        end.reset()?;
    }
    (4..8).try_for_each(|id| receive(end, id))?;
    rig.resize(100)?;
    assert_eq!(rig.ids()?, [1, 2, 3]);
    assert_eq!(receive(end, 8).unwrap_err().kind(), ErrorKind::Full, "the old CQEs made room");
    rig.deliver(0, cqe(CqeOpcode::RESP_SEND));
    assert_eq!(rig.ids()?, [4]);
    receive(end, 8)
}

#[test]
fn a_destroyed_queue_pairs_cqes_are_delivered_and_free_the_srqs_wqes() -> Result<()> {
    let mut rig = Rig::new()?;
    let mut srq = unsafe {
        rig.provider.create_srq(&SrqSpec { id: ObjectId(3), pd: rig.pd, depth: 3, max_sge: 1 })
    }?;
    (1..=3).try_for_each(|id| receive(&mut srq.end, id))?;
    let handle = rig.qp(Some(srq.handle), CAPACITY)?.handle;
    rig.deliver(0, cqe(CqeOpcode::RESP_SEND));
    unsafe { rig.provider.destroy(ObjectKind::Qp, handle) }?;

    // The next one must not get the first one's index while a CQE has that.
    let mut next = rig.qp(None, CAPACITY)?;
    receive(next.receives.as_mut().unwrap(), 9)?;
    rig.deliver(1, cqe(CqeOpcode::RESP_SEND));
    assert_eq!(receive(&mut srq.end, 4).unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(rig.ids()?, [1, 9]);
    receive(&mut srq.end, 4)?;

    rig.adapter.take_commands();
    rig.qp(None, CAPACITY)?;
    let made = rig.adapter.take_commands();
    assert!(made[0].fields.contains("uidx: 0,"), "the index was not used again: {made:?}");
    Ok(())
}

#[test]
fn a_cqe_that_fits_no_request_is_one_error() -> Result<()> {
    let mut rig = Rig::new()?;
    let mut qp = rig.qp(None, CAPACITY)?;
    (1..=2).try_for_each(|id| receive(qp.receives.as_mut().unwrap(), id))?;
    rig.deliver(0, cqe(CqeOpcode::RESP_SEND));
    unsafe { rig.adapter.complete(0, 0, None, cqe(CqeOpcode::SIG_ERR)) };
    rig.deliver(0, cqe(CqeOpcode::RESP_SEND));
    assert_eq!(rig.ids()?, [1]);
    let error = rig.ids().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Protocol && error.to_string().contains("opcode 12"),
        "{error}"
    );
    assert_eq!(rig.ids()?, [2]);
    Ok(())
}

#[test]
fn a_timestamp_is_in_cycles_of_the_adapters_clock() -> Result<()> {
    let mut rig = Rig::new()?;
    let mut qp = rig.qp(None, CAPACITY)?;
    (1..=2).try_for_each(|id| receive(qp.receives.as_mut().unwrap(), id))?;
    assert_eq!(rig.cq.end.timestamp(), None);
    // The clock runs at 156.25 MHz.
    for (opcode, time) in
        [(CqeOpcode::RESP_SEND, Some(Duration::from_secs(2))), (CqeOpcode::RESP_ERR, None)]
    {
        rig.deliver(0, Cqe { timestamp: 312_500_000.into(), ..cqe(opcode) });
        rig.ids()?;
        assert_eq!(rig.cq.end.timestamp(), time);
    }
    Ok(())
}

#[test]
fn a_length_never_reads_as_inline_data() -> Result<()> {
    let rig = Rig::new()?;
    let sges = [1 << 31, (1 << 31) + 5].map(|length| Sge { length, ..SGE });
    unsafe {
        rig.qp(None, CAPACITY)?.sends.post_one(&SendRequest::new(1, Operation::Send, &sges))
    }?;
    let send = unsafe { rig.adapter.take_send(0) }.unwrap();
    assert_eq!((send.ctrl.opcode(), send.ctrl.octowords()), (Opcode::SEND, 3));
    assert_eq!([&send.bytes[16..20], &send.bytes[32..36]], [[0; 4]; 2], "0 stands for 2 GiB");
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_with_the_limit() -> Result<()> {
    let mut rig = Rig::new()?;
    for (capacity, words) in [
        (
            Capacity { send_depth: 8193, ..CAPACITY },
            "send_depth is 8193, but the device allows 8192",
        ),
        (Capacity { recv_depth: u32::MAX, ..CAPACITY }, "allows 32768"),
        (Capacity { send_sges: 31, ..CAPACITY }, "31 segments, but the device allows 30"),
        (Capacity { max_inline: 813, ..CAPACITY }, "max_inline is 813, but the device allows 812"),
    ] {
        let error = rig.qp(None, capacity).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words),
            "{error}"
        );
    }
    let mut qp = rig.qp(None, CAPACITY)?;
    for id in 1..=2 {
        receive(qp.receives.as_mut().unwrap(), id)?;
        rig.deliver(0, cqe(CqeOpcode::RESP_SEND));
    }
    let error = rig.resize(1).unwrap_err().to_string();
    assert!(error.contains("cannot hold the 2 completions"), "{error}");
    assert_eq!(rig.ids()?, [1, 2]);
    Ok(())
}
