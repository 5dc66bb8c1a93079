//! The fabric under a ring format of the test's own.

mod rings;
mod runs;

use std::env;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ib_fabric::{AddressVector, Block, EventQueue, EventRoute, Node, Port, Posts};
use ib_fabric::{QpSpec, Queue, QueuePair, Receives};
use ib_provider::{ErrorKind, Grh, Mapping, Result};
use ib_sys::Deadline;
use ib_types::{Lid, Mtu, Qpn};
use ib_uverbs::abi::{Access, AhAttr, ModifyQp, QpAttrMask as Mask, QpState, QpType, RegMr};
use ib_uverbs::abi::{SendWr, Sge, WcStatus, WrOpcode};
use rings::{Counting, LAST_STEP, SHAPE, Step};

const LID: Lid = Lid::new(9);
const MTU: Mtu = Mtu::MTU_256;
const GRH: u32 = Grh::LEN as u32;

/// A queue pair with a CQ and a registered page. It is never destroyed.
struct Endpoint {
    node: Arc<Node<Counting>>,
    cq: Queue<Counting>,
    qp: QueuePair<Counting>,
    page: Mapping,
    lkey: u32,
}

fn route() -> Result<EventRoute> {
    Ok(EventRoute::new(0, EventQueue::new()?))
}

fn name(test: &str) -> String {
    format!("{test}-{}", std::process::id())
}

impl Endpoint {
    /// For UD, in RTS.
    fn new(fabric: &str) -> Result<Self> {
        let end = Self::unconnected(fabric, QpType::UD)?;
        for (qp_state, mask) in [
            (QpState::INIT, Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY),
            (QpState::RTR, Mask::empty()),
            (QpState::RTS, Mask::SQ_PSN),
        ] {
            let (attr_mask, path_mtu) = (Mask::STATE | mask, MTU);
            end.qp.modify(
                &ModifyQp { qp_state, attr_mask, path_mtu, ..Default::default() },
                || Ok(()),
            )?;
        }
        Ok(end)
    }

    fn unconnected(fabric: &str, kind: QpType) -> Result<Self> {
        let node = Node::join(fabric, || Ok(Default::default()))?;
        let cq = Queue::completions(&node, SHAPE, route()?)?;
        let port = Port { number: 3, lid: LID, mtu: MTU, max_message: 256, ..Port::default() };
        let spec = QpSpec { owner: 1, pd: 5, ..QpSpec::new(port, kind, cq.index()) };
        let qp = QueuePair::new(&node, spec, Receives::Own(SHAPE), route()?)?;
        let page = Block::new(&node, 4096)?.mapping();
        std::mem::forget(page.clone());
        let (start, access_flags) = (page.start().as_ptr() as u64, Access::LOCAL_WRITE);
        let region = RegMr {
            start,
            hca_va: start,
            length: 4096,
            pd_handle: 5,
            access_flags,
            ..RegMr::default()
        };
        // SAFETY: the page is never freed.
        let lkey = unsafe { node.register(&region) }?.key();
        Ok(Self { node, cq, qp, page, lkey })
    }

    fn sge(&self, offset: u64, length: u32) -> Sge {
        Sge { addr: self.page.start().as_ptr() as u64 + offset, length, lkey: self.lkey }
    }

    fn receive(&self, id: u64) {
        rings::post_receive(&self.qp.receives().unwrap().ring().mapping(), id, self.sge(1024, 512));
    }

    fn send(&self, dlid: Lid, remote_qpn: Qpn, len: u32) -> Result<()> {
        let mut wr = SendWr { opcode: WrOpcode::SEND, num_sge: 1, ..Default::default() };
        wr.set_ud(0, remote_qpn, Default::default());
        let (requests, sges) = ([wr], [self.sge(0, len)]);
        let to = |_, _| {
            Ok(AddressVector { attr: AhAttr { dlid, ..Default::default() }, ..Default::default() })
        };
        let posts = Posts { requests: &requests, sges: &sges };
        // SAFETY: it has no inline data.
        Ok(unsafe { self.node.post((1, self.qp.index()), posts, to) }.unwrap()?)
    }

    /// The ids and the payloads' lengths of the receives that complete, up to one of `last` bytes.
    fn received_until(&self, last: u32) -> Vec<(u64, u32)> {
        let (mut received, deadline) = (Vec::new(), Deadline::after(Duration::from_secs(30)));
        while received.last().is_none_or(|&(_, len)| len != last) {
            assert!(!deadline.has_passed(), "only {received:?} arrived");
            if let Some(wc) = rings::poll(&self.cq.ring().mapping()) {
                assert_eq!((wc.status, wc.slid, wc.port_num), (WcStatus::SUCCESS, LID, 3));
                received.push((wc.wr_id, wc.byte_len - GRH));
            }
        }
        received
    }
}

#[test]
fn datagrams_go_round_its_rings_and_keep_to_the_ports_address_and_mtu() -> Result<()> {
    let end = Endpoint::new(&name("round"))?;
    for id in 1..=10 {
        end.receive(id);
        end.send(Lid::new(1), end.qp.number(), 100)?;
        end.send(LID, end.qp.number(), id as u32)?;
        assert_eq!(end.received_until(id as u32), [(id, id as u32)]);
    }
    let counts = end.node.path_counts();
    assert_eq!((counts.fast, counts.queued), (0, 20));

    end.receive(11);
    end.send(LID, end.qp.number(), 257)?;
    let refused = rings::poll(&end.cq.ring().mapping()).map(|wc| wc.status);
    assert_eq!(refused, Some(WcStatus::LOC_LEN_ERR));
    Ok(())
}

#[test]
fn a_shape_that_the_format_lacks_and_a_strangers_post_are_refused() -> Result<()> {
    let end = Endpoint::new(&name("refusals"))?;
    let shape = ib_fabric::Shape { entries: 5, ..SHAPE };
    let error = Queue::completions(&end.node, shape, route()?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    let nothing = Posts { requests: &[], sges: &[] };
    // SAFETY: there are no requests.
    let posted = unsafe { end.node.post((2, end.qp.index()), nothing, |_, _| unreachable!()) };
    assert!(posted.is_none());
    Ok(())
}

/// The test that runs itself again as the writer, with the step, the QPN and the fabric in `WRITER`.
const DEATH_TEST: &str =
    "a_dead_writers_completion_counts_once_if_it_was_journalled_and_else_not_at_all";
const WRITER: &str = "DYING_WRITER";

fn write_and_die(orders: &str) -> ! {
    let words: Vec<_> = orders.split(' ').collect();
    LAST_STEP.store(words[0].parse().unwrap(), SeqCst);
    let _ = Endpoint::new(words[2]).and_then(|end| end.send(LID, words[1].parse().unwrap(), 8));
    std::process::abort();
}

/// What completes if a sender of 8 bytes dies with both locks held, and 1 byte is sent afterwards.
fn completions_after_death(step: Step) -> Result<Vec<(u64, u32)>> {
    let fabric = name(&format!("{step:?}"));
    let end = Endpoint::new(&fabric)?;
    (1..=2).for_each(|id| end.receive(id));
    let target = end.qp.number();
    // No fork: the child would inherit whatever locks the other tests' threads hold.
    let mut writer = Command::new(env::current_exe().unwrap());
    writer.args(["--exact", DEATH_TEST]).env(WRITER, format!("{} {target} {fabric}", step as u8));
    assert_eq!(writer.output().unwrap().status.code(), Some(step as i32));
    end.send(LID, target, 1)?;
    Ok(end.received_until(1))
}

#[test]
fn a_dead_writers_completion_counts_once_if_it_was_journalled_and_else_not_at_all() -> Result<()> {
    if let Ok(orders) = env::var(WRITER) {
        write_and_die(&orders);
    }
    assert_eq!(completions_after_death(Step::Staged)?, [(1, 1)]);
    for step in [Step::Journalled, Step::TailMoved, Step::HeadMoved] {
        assert_eq!(completions_after_death(step)?, [(1, 8), (2, 1)], "{step:?}");
    }
    Ok(())
}
