//! Sequences of uverbs commands for the embedded device.
//!
//! Regions lie in an arena, and responses in a buffer with a margin. Every other field may hold
//! anything, the addresses in work requests too: those mean something only under a key.

use std::collections::HashSet;
use std::sync::Arc;

use ib_provider::uverbs::Channel;
use ib_types::{Gid, Lid, Mtu, QKey, Qpn};
use ib_verbs::abi::*;
use ib_verbs::codec::{AbiVersion, Array, Command, Encoder, Extras};
use zerocopy::IntoBytes;

use super::fabric::FABRIC;
use super::input::Input;
use crate::arena::Arena;

const ARENA_LEN: u32 = 16 << 10;
const UNTOUCHED: u8 = 0xaa;
const GROUP: (Gid, Lid) = (Gid::new([0xff; 16]), Lid::new(0xc001));

#[derive(Clone, Copy, Default)]
struct Qp {
    handle: u32,
    number: Qpn,
    kind: QpType,
}

#[derive(Clone, Copy, Default)]
struct Region {
    key: u32,
    iova: u64,
    len: u32,
}

/// The lists keep what has been destroyed, so that stale handles are tried too.
struct Session<'a> {
    input: Input<'a>,
    file: Arc<dyn Channel>,
    arena: &'a Arena,
    /// The bytes of the arena that have been in a writable region.
    writable: Vec<bool>,
    pds: Vec<u32>,
    cqs: Vec<u32>,
    srqs: Vec<u32>,
    ahs: Vec<u32>,
    qps: Vec<Qp>,
    regions: Vec<Region>,
    /// The ids of the requests that have been accepted, and have not completed.
    pending: HashSet<u64>,
    last_id: u64,
    has_succeeded: bool,
}

pub(super) fn run(bytes: &[u8]) -> bool {
    let (mut input, arena) = (Input(bytes), Arena::new(ARENA_LEN as usize, 0));
    let (version, before) = (input.recent(AbiVersion::ALL), arena.snapshot());
    let mut session = Session {
        input: Input::default(),
        file: FABRIC.with(|it| it.posing_as(version, 1).channel()).expect("the device opens"),
        arena: &arena,
        writable: vec![false; before.len()],
        pds: Vec::new(),
        cqs: Vec::new(),
        srqs: Vec::new(),
        ahs: Vec::new(),
        qps: Vec::new(),
        regions: Vec::new(),
        pending: HashSet::new(),
        last_id: 0,
        has_succeeded: false,
    };
    // With no input yet, these make one of each object, and connect the queue pair to itself.
    session.call(GetContext::default()).expect("a context");
    (0..6).for_each(|kind| session.create(kind).expect("an ordinary object"));
    session.input = input;
    while !session.input.0.is_empty() {
        session.step();
    }
    let Session { file, writable, has_succeeded, .. } = session;
    drop(file);
    let after = arena.snapshot();
    let stray = (0..after.len()).find(|&at| after[at] != before[at] && !writable[at]);
    assert_eq!(stray, None, "a byte has changed outside the writable regions");
    has_succeeded
}

impl Session<'_> {
    fn step(&mut self) -> Option<()> {
        let input = &mut self.input;
        let (choice, qp_handle) = (input.byte() % 32, input.recent(&self.qps).handle);
        let (cq_handle, srq_handle) = (input.recent(&self.cqs), input.recent(&self.srqs));
        let (size, (gid, mlid)) = (input.number(&[8, 1, 2, 64]), GROUP);
        match choice {
            0..8 => self.post_sends(qp_handle),
            8..12 => self.post_receives(qp_handle, None),
            12 => self.post_receives(qp_handle, Some(srq_handle)),
            13..17 => self.poll(cq_handle, size % 65),
            17..20 => self.create(5),
            20 | 21 => {
                let kind = self.input.byte() % 5;
                self.create(kind)
            }
            22 => {
                let qp_state = QpState(self.input.byte() % 8);
                let attr_mask = QpAttrMask::STATE;
                self.call(ModifyQp { qp_handle, qp_state, attr_mask, ..Default::default() })
            }
            23 => self.connect(),
            24 => self.call(ResizeCq { cq_handle, cqe: size, response: 0 }).map(drop),
            25 => {
                let attr_mask = SrqAttrMask::from_bits_retain(self.input.number(&[1, 2, 3]));
                let srq_limit = self.input.number(&[0, 1, 4]);
                self.call(ModifySrq { srq_handle, attr_mask, max_wr: size, srq_limit })
            }
            26 => self.call(ReqNotifyCq { cq_handle, solicited_only: size & 1 }),
            27 if size == 1 => self.call(DetachMcast { gid, qp_handle, mlid, reserved: 0 }),
            27 => self.call(AttachMcast { gid, qp_handle, mlid, reserved: 0 }),
            28 => {
                self.call(QueryPort { port_num: size as u8, ..Default::default() });
                self.call(ExQueryDevice::default());
                self.call(QuerySrq { srq_handle, ..Default::default() });
                self.call(QueryQp { qp_handle, ..Default::default() }).map(drop)
            }
            29 => self.call(DestroyQp { qp_handle, ..Default::default() }).map(drop),
            _ => {
                let input = &mut self.input;
                let (pd_handle, ah_handle) = (input.recent(&self.pds), input.recent(&self.ahs));
                let mr_handle = input.recent(&self.regions).key;
                match input.byte() % 5 {
                    0 => self.call(DeallocPd { pd_handle }),
                    1 => self.call(DestroyAh { ah_handle }),
                    2 => self.call(DeregMr { mr_handle }),
                    3 => self.call(DestroyCq { cq_handle, ..Default::default() }).map(drop),
                    _ => self.call(DestroySrq { srq_handle, ..Default::default() }).map(drop),
                }
            }
        }
    }

    fn create(&mut self, kind: u8) -> Option<()> {
        let input = &mut self.input;
        // Most objects share the first domain, so that their keys fit each other.
        let pd_handle = if input.rarely() { input.recent(&self.pds) } else { self.pd() };
        let (depth, sges) = (self.input.number(&[16, 1, 4]), self.input.number(&[3, 2]));
        match kind {
            0 => self.call(AllocPd::default()).map(|it| self.pds.push(it.pd_handle)),
            1 => {
                let channel = self.call(CreateCompChannel::default());
                let comp_channel = channel.map_or(-1, |it| it.fd as i32);
                let cqe = depth.saturating_mul(4);
                let create = CreateCq { cqe, comp_channel, ..Default::default() };
                self.call(create).map(|it| self.cqs.push(it.cq_handle))
            }
            2 => {
                let create =
                    CreateSrq { pd_handle, max_wr: depth, max_sge: sges, ..Default::default() };
                self.call(create).map(|it| self.srqs.push(it.srq_handle))
            }
            3 => {
                let (dgid, dlid) = self.input.pick(&[(ib_soft::GID, ib_soft::LID), GROUP]);
                let grh = GlobalRoute { dgid, ..Default::default() };
                let attr = AhAttr { grh, dlid, is_global: 1, port_num: 1, ..Default::default() };
                let create = CreateAh { pd_handle, attr, ..Default::default() };
                self.call(create).map(|it| self.ahs.push(it.ah_handle))
            }
            4 => self.register(pd_handle),
            _ => {
                let create = CreateQp {
                    pd_handle,
                    send_cq_handle: self.input.recent(&self.cqs),
                    recv_cq_handle: self.input.recent(&self.cqs),
                    srq_handle: self.input.recent(&self.srqs),
                    is_srq: self.input.pick(&[0, 0, 1]),
                    max_send_wr: depth,
                    max_recv_wr: depth,
                    max_send_sge: sges,
                    max_recv_sge: sges,
                    qp_type: self.input.pick(&[QpType::RC, QpType::RC, QpType::UC, QpType::UD]),
                    ..Default::default()
                };
                let CreateQpResp { qp_handle: handle, qpn: number, .. } = self.call(create)?;
                self.qps.push(Qp { handle, number, kind: create.qp_type });
                self.connect()
            }
        }
    }

    fn pd(&self) -> u32 {
        self.pds.first().copied().unwrap_or_default()
    }

    fn register(&mut self, pd_handle: u32) -> Option<()> {
        let offset = self.input.number(&[4096, 8, 12_001]) % ARENA_LEN;
        let len = self.input.number(&[8192, 64, 4000]).min(ARENA_LEN - offset);
        let start = self.arena.address() + u64::from(offset);
        let hca_va = self.input.pick(&[start, start, start % 4096, start | !0xffff]);
        let access_flags = Access::from_bits_retain(self.input.number(&[15, 15, 15, 1, 4, 0]));
        let register =
            RegMr { start, length: len.into(), hca_va, pd_handle, access_flags, response: 0 };
        let key = self.exchange(&register, &[]).0?.lkey;
        if access_flags.contains(Access::LOCAL_WRITE) {
            self.writable[offset as usize..][..len as usize].fill(true);
        }
        self.regions.push(Region { key, iova: hca_va, len });
        Some(())
    }

    /// Takes a queue pair from RESET to RTS.
    fn connect(&mut self) -> Option<()> {
        use QpAttrMask as M;
        let qp =
            if self.input.rarely() { self.input.recent(&self.qps) } else { *self.qps.last()? };
        let peer = if self.input.rarely() { self.input.recent(&self.qps) } else { qp };
        let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
        let timers = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
        let [init, rtr, rts] = match qp.kind {
            QpType::UD => [M::QKEY, M::empty(), M::empty()],
            QpType::UC => [M::ACCESS_FLAGS, path, M::empty()],
            _ => [M::ACCESS_FLAGS, path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER, timers],
        };
        let change = ModifyQp {
            qp_handle: qp.handle,
            dest: QpDest { dlid: ib_soft::LID, port_num: 1, ..Default::default() },
            dest_qp_num: peer.number,
            qp_access_flags: Access::from_bits_retain(self.input.number(&[14])),
            path_mtu: Mtu(1 + self.input.byte() % 5),
            port_num: 1,
            max_rd_atomic: 2,
            max_dest_rd_atomic: 2,
            min_rnr_timer: 1,
            timeout: self.input.pick(&[14, 1, 0]),
            rnr_retry: self.input.pick(&[7, 0, 1]),
            ..Default::default()
        };
        let moves = [
            (QpState::RESET, M::empty()),
            (QpState::INIT, init | M::PORT | M::PKEY_INDEX),
            (QpState::RTR, rtr),
            (QpState::RTS, rts | M::SQ_PSN),
        ];
        moves.into_iter().try_for_each(|(qp_state, mask)| {
            self.call(ModifyQp { qp_state, attr_mask: mask | M::STATE, ..change })
        })
    }

    /// A range that is mostly inside a region, and at times at its end or past it.
    fn sge(&mut self) -> Sge {
        let Region { key, iova, len } = self.input.recent(&self.regions);
        let length = self.input.number(&[64, 8, 8, 0, 1000]);
        let offset = self.input.number(&[0, 8, 24, 1024, len.saturating_sub(length)]);
        let addr = iova.wrapping_add(offset.into()).wrapping_sub(self.input.rarely().into());
        self.input.spoil(Sge { addr, length, lkey: key })
    }

    /// A request's id and the length of its list, which is added to `sges`.
    fn list(&mut self, sges: &mut Vec<Sge>) -> (u64, u32) {
        let count = self.input.number(&[1, 1, 1, 2, 0]) % 40;
        sges.extend((0..count).map(|_| self.sge()));
        self.last_id += 1;
        (self.last_id, count)
    }

    fn post_sends(&mut self, qp_handle: u32) -> Option<()> {
        let is_ud = self.qps.iter().rfind(|qp| qp.handle == qp_handle)?.kind == QpType::UD;
        let (mut requests, mut sges) = (Vec::new(), Vec::new());
        for _ in 0..self.input.pick(&[1, 1, 2, 5]) {
            let ((wr_id, num_sge), target) = (self.list(&mut sges), self.sge());
            let input = &mut self.input;
            let mut wr = SendWr {
                opcode: WrOpcode(input.number(if is_ud {
                    &[2, 3]
                } else {
                    &[2, 0, 1, 3, 4, 5, 6]
                })),
                send_flags: SendFlags::from_bits_retain(input.number(&[2, 2, 0, 7])),
                ..Default::default()
            };
            match wr.opcode.0 {
                _ if is_ud => {
                    let number = input.recent(&self.qps).number;
                    let to = input.pick(&[number, Qpn::new(0xff_ffff)]);
                    wr.set_ud(input.recent(&self.ahs), to, QKey::new(0));
                }
                5 | 6 => wr.set_atomic(target.addr, target.lkey, 1, 2),
                _ => wr.set_rdma(target.addr, target.lkey),
            }
            requests.push(SendWr { wr_id, num_sge, ..input.spoil(wr) });
        }
        let (wr_count, sge_count) = (requests.len() as u32, sges.len() as u32);
        let wqe_size = size_of::<SendWr>() as u32;
        let post = PostSend { qp_handle, wr_count, sge_count, wqe_size, response: 0 };
        self.post(&post, wr_count, &[requests.as_bytes(), sges.as_bytes()].concat())
    }

    fn post_receives(&mut self, qp_handle: u32, srq: Option<u32>) -> Option<()> {
        let (wr_count, mut sges) = (self.input.pick(&[1, 2, 5]), Vec::new());
        let request = |(wr_id, num_sge)| RecvWr { wr_id, num_sge, reserved: 0 };
        let requests = Vec::from_iter((0..wr_count).map(|_| request(self.list(&mut sges))));
        let tail = &[requests.as_bytes(), sges.as_bytes()].concat();
        let (sge_count, wqe_size, response) = (sges.len() as u32, size_of::<RecvWr>() as u32, 0);
        match srq {
            Some(srq_handle) => {
                let post = PostSrqRecv { srq_handle, wr_count, sge_count, wqe_size, response };
                self.post(&post, wr_count, tail)
            }
            None => {
                let post = PostRecv { qp_handle, wr_count, sge_count, wqe_size, response };
                self.post(&post, wr_count, tail)
            }
        }
    }

    /// Posts the last `count` requests, and notes those before the one that was refused.
    fn post<C: Command>(&mut self, post: &C, count: u32, tail: &[u8]) -> Option<()> {
        let (outcome, response) = self.exchange(post, tail);
        let accepted = match (&outcome, Input(&response).record::<u32>()) {
            (Some(_), _) => count,
            (None, bad_wr) if (1..=count).contains(&bad_wr) => bad_wr - 1,
            (None, _) => 0,
        };
        self.pending.extend((self.last_id + 1 - u64::from(count)..).take(accepted as usize));
        outcome.map(drop)
    }

    fn poll(&mut self, cq_handle: u32, ne: u32) -> Option<()> {
        let (outcome, response) = self.exchange(&PollCq { cq_handle, ne, response: 0 }, &[]);
        let count = outcome?.count;
        assert!(count <= ne);
        for wc in Array::<Wc>::new(&response[size_of::<PollCqResp>()..]).take(count as usize) {
            assert!(self.pending.remove(&wc.wr_id), "nothing was pending for {wc:?}");
            self.has_succeeded |= wc.status == WcStatus::SUCCESS;
        }
        Some(())
    }

    /// Gives a command that has no address but its response's, perhaps spoilt.
    fn call<C: Command>(&mut self, command: C) -> Option<C::Response> {
        let command = self.input.spoil(command);
        self.exchange(&command, &[]).0
    }

    /// The response if the command succeeds, and its bytes in any case.
    fn exchange<C: Command>(&mut self, command: &C, tail: &[u8]) -> (Option<C::Response>, Vec<u8>) {
        let (encoder, mut fd) = (Encoder::new(self.file.version()), 0_i32);
        let len = encoder.response_len(command);
        let mut response = vec![UNTOUCHED; len + 16];
        let [address, completion_fd] = [response.as_mut_ptr() as u64, &raw mut fd as u64];
        let extras = Extras { tail, response: address, completion_fd, ..Extras::default() };
        // A post that is out of alignment takes another way through the device.
        let mut buf = vec![0; 256 + tail.len()];
        let buf = &mut buf[usize::from(self.input.rarely())..];
        let Ok(bytes) = encoder.encode(buf, command, &extras) else { return (None, response) };
        // SAFETY: the two addresses above are valid, regions lie in the arena, which outlives the
        // file, and there is no driver data. No ring is mapped.
        let outcome = unsafe { self.file.command(bytes) };
        assert_eq!(response[len..], [UNTOUCHED; 16], "the response to {command:?} overran");
        if let Err(error) = outcome {
            assert!(error.errno().is_some(), "{command:?} fails with no errno: {error}");
            return (None, response);
        }
        (encoder.decode_response(command, &response).ok().map(|(it, _)| it), response)
    }
}
