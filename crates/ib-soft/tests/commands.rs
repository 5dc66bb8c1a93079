//! The device file, given command bytes directly. The errnos are those of Linux's uverbs core.

use std::sync::Arc;

use ib_provider::uverbs::{Channel, Client};
use ib_soft::Fabric;
use ib_verbs::abi::*;
use ib_verbs::codec::{AbiVersion, Command, Encoder, Extras};
use libc::{EBADF, EBUSY, EFAULT, EINVAL, ENOENT, ENOSPC, EOPNOTSUPP};

struct File(Arc<dyn Channel>);

impl File {
    fn unopened() -> Self {
        Self(Fabric::private().unwrap().channel().unwrap())
    }

    fn new() -> Self {
        let file = Self::unopened();
        file.call(GetContext::default()).unwrap();
        file
    }

    fn write(&self, bytes: &[u8]) -> Result<(), i32> {
        // SAFETY: every address that these tests put in a command is null or valid.
        unsafe { self.0.command(bytes) }.map_err(|error| error.errno().unwrap())
    }

    fn call<C: Command>(&self, command: C) -> Result<C::Response, i32> {
        self.call_with(command).map(|(response, ())| response)
    }

    fn call_with<C: Command, D: zerocopy::FromBytes>(
        &self,
        command: C,
    ) -> Result<(C::Response, D), i32> {
        // SAFETY: as in `write`.
        unsafe { Client::new(self.0.clone()).call_with(&command, &[]) }
            .map_err(|error| error.errno().unwrap())
    }

    fn cq(&self) -> u32 {
        self.call(CreateCq { cqe: 4, comp_channel: -1, ..Default::default() }).unwrap().cq_handle
    }

    fn qp(&self, pd_handle: u32, cq: u32, srq: Option<u32>) -> Result<CreateQpResp, i32> {
        self.call(CreateQp {
            pd_handle,
            send_cq_handle: cq,
            recv_cq_handle: cq,
            srq_handle: srq.unwrap_or(0),
            is_srq: srq.is_some().into(),
            max_send_wr: 2,
            max_recv_wr: 2,
            qp_type: QpType::RC,
            ..Default::default()
        })
    }
}

#[test]
fn a_wrong_length_or_opcode_gets_the_kernels_errno() {
    let (file, mut response, mut buf) = (File::new(), [0u8; 40], [0; 64]);
    let extras = Extras { response: response.as_mut_ptr() as u64, ..Extras::default() };
    let query = QueryPort { port_num: 1, ..Default::default() };
    let good = Encoder::new(AbiVersion::V6).encode(&mut buf, &query, &extras).unwrap().to_vec();
    let with = |at: usize, bytes: &[u8], len: usize| {
        let mut command = good.clone();
        command[at..at + bytes.len()].copy_from_slice(bytes);
        command.resize(len, 0);
        file.write(&command)
    };
    assert_eq!(with(0, &[], 24), Ok(()));
    for len in (0..24).chain(25..40) {
        assert_eq!(with(0, &[], len), Err(EINVAL), "{len} bytes where the header counts 24");
    }
    assert_eq!(with(4, &4u16.to_ne_bytes(), 16), Err(ENOSPC), "a short request");
    assert_eq!(with(6, &9u16.to_ne_bytes(), 24), Err(ENOSPC), "a short response");
    assert_eq!(with(0, &200u32.to_ne_bytes(), 24), Err(EOPNOTSUPP));
    assert_eq!(with(0, &0x102u32.to_ne_bytes(), 24), Err(EINVAL), "a stray flag");
    assert_eq!(with(8, &[0; 8], 24), Err(EFAULT));
    assert_eq!(file.call(AllocMw::default()).map(drop), Err(EOPNOTSUPP));
}

#[test]
fn a_context_comes_first_and_only_once() {
    let file = File::unopened();
    assert_eq!(file.call(AllocPd::default()), Err(EINVAL));
    assert_eq!(file.call(GetContext::default()).unwrap().num_comp_vectors, 1);
    assert_eq!(file.call(GetContext::default()), Err(EINVAL));
}

#[test]
fn an_object_in_use_is_busy_and_one_destroyed_is_gone() {
    let file = File::new();
    let (pd_handle, cq_handle) = (file.call(AllocPd::default()).unwrap().pd_handle, file.cq());
    let srq = CreateSrq { pd_handle, max_wr: 4, max_sge: 1, ..Default::default() };
    let srq_handle = file.call(srq).unwrap().srq_handle;
    let qp_handle = file.qp(pd_handle, cq_handle, Some(srq_handle)).unwrap().qp_handle;
    let destroy_parents = || {
        [
            file.call(DestroySrq { srq_handle, ..Default::default() }).err(),
            file.call(DestroyCq { cq_handle, ..Default::default() }).err(),
            file.call(DeallocPd { pd_handle }).err(),
        ]
    };
    assert_eq!(destroy_parents(), [Some(EBUSY); 3]);
    file.call(DestroyQp { qp_handle, ..Default::default() }).unwrap();
    assert_eq!(destroy_parents(), [None; 3]);
    assert_eq!(destroy_parents(), [Some(ENOENT); 3]);
    assert_eq!(file.call(QueryQp { qp_handle, ..Default::default() }), Err(EINVAL));
    assert_eq!(file.qp(pd_handle, cq_handle, None), Err(EINVAL));
    assert_eq!(file.call(CreateCq { cqe: 1, comp_channel: 0, ..Default::default() }), Err(EBADF));
}

#[test]
fn one_files_handles_mean_nothing_to_another() {
    let fabric = Fabric::private().unwrap();
    let [mine, other] = [(); 2].map(|()| File(fabric.channel().unwrap()));
    [&mine, &other].iter().for_each(|file| _ = file.call(GetContext::default()));
    let (pd_handle, cq_handle) = (mine.call(AllocPd::default()).unwrap().pd_handle, mine.cq());
    let qp_handle = mine.qp(pd_handle, cq_handle, None).unwrap().qp_handle;
    assert_eq!(other.call(QueryQp { qp_handle, ..Default::default() }), Err(EINVAL));
    assert_eq!(other.call(DestroyQp { qp_handle, ..Default::default() }), Err(ENOENT));
    assert_eq!(other.call(ReqNotifyCq { cq_handle, solicited_only: 0 }), Err(EINVAL));
}

#[test]
fn a_ring_maps_once_and_no_larger_than_it_is() {
    let file = File::new();
    let create = CreateCq { cqe: 4, comp_channel: -1, ..Default::default() };
    let [first, second]: [u64; 2] = [(); 2].map(|()| file.call_with(create).unwrap().1);
    assert!(file.0.map(first, 8 + 5 * 48).is_ok());
    assert_eq!(file.0.map(first, 8).unwrap_err().errno(), Some(EINVAL));
    assert_eq!(file.0.map(second, 1 << 20).unwrap_err().errno(), Some(EINVAL));
}

#[test]
fn the_extended_commands_do_what_the_plain_ones_do() {
    let file = File::new();
    let device = file.call(ExQueryDevice::default()).unwrap();
    assert_eq!(device.base, file.call(QueryDevice::default()).unwrap());
    assert_eq!(device.response_length as usize, size_of_val(&device));
    let pd_handle = file.call(AllocPd::default()).unwrap().pd_handle;
    let cq = file.call(ExCreateCq { cqe: 7, comp_channel: -1, ..Default::default() }).unwrap().base;
    let (send_cq_handle, recv_cq_handle) = (cq.cq_handle, cq.cq_handle);
    let create = ExCreateQp {
        pd_handle,
        send_cq_handle,
        recv_cq_handle,
        max_send_wr: 3,
        max_recv_sge: 2,
        qp_type: QpType::UC,
        ..Default::default()
    };
    let qp = file.call(create).unwrap().base;
    assert_eq!((cq.cqe, qp.max_send_wr, qp.max_recv_sge), (7, 3, 2));
    let attr_mask =
        QpAttrMask::STATE | QpAttrMask::PORT | QpAttrMask::PKEY_INDEX | QpAttrMask::ACCESS_FLAGS;
    let base = ModifyQp {
        qp_handle: qp.qp_handle,
        attr_mask,
        qp_state: QpState::INIT,
        port_num: 1,
        ..Default::default()
    };
    file.call(ExModifyQp { base, ..Default::default() }).unwrap();
    assert_eq!(
        file.call(QueryQp { qp_handle: qp.qp_handle, ..Default::default() }).unwrap().qp_state,
        QpState::INIT
    );
}

#[test]
fn a_destroy_counts_the_events_read_and_takes_the_rest_back() {
    let file = File::new();
    let fd = file.call(CreateCompChannel::default()).unwrap().fd as i32;
    // SAFETY: the descriptor has just been announced.
    let channel = unsafe { file.0.adopt(fd) }.unwrap();
    let pd_handle = file.call(AllocPd::default()).unwrap().pd_handle;
    let cq_handle = file
        .call(CreateCq { user_handle: 77, cqe: 4, comp_channel: fd, ..Default::default() })
        .unwrap()
        .cq_handle;
    let qp_handle = file.qp(pd_handle, cq_handle, None).unwrap().qp_handle;
    let init =
        QpAttrMask::STATE | QpAttrMask::PORT | QpAttrMask::PKEY_INDEX | QpAttrMask::ACCESS_FLAGS;
    for (qp_state, attr_mask) in [(QpState::INIT, init), (QpState::ERR, QpAttrMask::STATE)] {
        file.call(ModifyQp { qp_handle, attr_mask, qp_state, port_num: 1, ..Default::default() })
            .unwrap();
    }
    for _ in 0..3 {
        file.call(ReqNotifyCq { cq_handle, solicited_only: 0 }).unwrap();
        let (mut buf, mut bad) = ([0; 128], 9u32);
        let flushed = [SendWr { opcode: WrOpcode::SEND, ..Default::default() }];
        let post = Encoder::new(AbiVersion::V6).post_send(
            &mut buf,
            qp_handle,
            &flushed,
            &[],
            &raw mut bad as u64,
        );
        assert_eq!((file.write(post.unwrap()), bad), (Ok(()), 0));
    }
    let mut event = [0; 8];
    assert!(channel.read_event(&mut event).unwrap());
    assert_eq!(u64::from_ne_bytes(event), 77);
    file.call(DestroyQp { qp_handle, ..Default::default() }).unwrap();
    assert_eq!(
        file.call(DestroyCq { cq_handle, ..Default::default() }).unwrap().comp_events_reported,
        1
    );
    assert!(!channel.read_event(&mut event).unwrap());
}

#[test]
fn closing_the_file_destroys_what_is_left() {
    let fabric = Fabric::private().unwrap();
    for _ in 0..2 {
        let file = File(fabric.channel().unwrap());
        file.call(GetContext::default()).unwrap();
        (0..ib_soft::limits::COMPLETION_QUEUES / 2 + 1).for_each(|_| _ = file.cq());
    }
}
