//! Every check of a request's keys, bounds, access rights and queue pair states. The queued path
//! turns a refusal into a completion, and the fast path leaves the request to it.
//!
//! The functions named are those of Linux's `drivers/infiniband/sw/rdmavt`.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ib_types::{Mtu, Qpn};
use ib_uverbs::abi::{Access, QpState, QpType, SendWr, Sge, WrOpcode};

use super::outcome::{INVALID, LOCAL_FAULT, REMOTE_FAULT, Stop, UNREACHABLE};
use super::request::{Post, fetches, is_atomic, is_basic, is_local};
use super::settings::Settings;
use crate::limits::SCATTER_BYTES;
use crate::shared::{MrRecord, QpRecord, RqRecord, Status, Tables};

/// What an access asks of a memory region.
#[derive(Clone, Copy)]
pub(super) struct Rights {
    pub(super) pd: u32,
    pub(super) need: Access,
}

impl Rights {
    /// The region with this key, if it is in the domain and grants the access: the first half of
    /// `rvt_lkey_ok` and `rvt_rkey_ok`.
    #[inline(always)]
    pub(super) fn region(self, tables: &Tables, key: u32) -> Option<Granted<'_>> {
        let record = tables.mr(key);
        // Pairs with the store that registers the region, and with the one that revokes it.
        let is_live = key != 0 && record.key.load(SeqCst) == key;
        let access = Access::from_bits_retain(record.access.load(Relaxed));
        let is_granted =
            is_live && record.pd.load(Relaxed) == self.pd && access.contains(self.need);
        let (iova, len) = (record.iova.load(Relaxed), record.len.load(Relaxed));
        is_granted.then_some(Granted { record, key, access, iova, len })
    }

    /// Whether every entry lies in such a region. An empty one needs no key.
    #[inline]
    pub(super) fn cover(self, tables: &Tables, sges: &[Sge]) -> bool {
        let offset = |sge: &Sge| self.region(tables, sge.lkey)?.offset_of(sge);
        sges.iter().all(|sge| sge.length == 0 || offset(sge).is_some())
    }
}

/// A region that has granted some [`Rights`].
#[derive(Clone, Copy)]
pub(super) struct Granted<'a> {
    pub(super) record: &'a MrRecord,
    pub(super) key: u32,
    pub(super) access: Access,
    iova: u64,
    pub(super) len: u64,
}

impl Granted<'_> {
    /// The offset of `sge` in the region, if it lies within: the second half of those functions.
    #[inline(always)]
    pub(super) fn offset_of(&self, sge: &Sge) -> Option<u64> {
        let offset = sge.addr.checked_sub(self.iova)?;
        (offset.checked_add(sge.length.into())? <= self.len).then_some(offset)
    }

    /// Whether its owner has not begun to revoke it since.
    #[inline(always)]
    pub(super) fn stands(&self) -> bool {
        self.record.key.load(Relaxed) == self.key
    }
}

/// What `rvt_post_one_wr` holds against a request when it is posted, as a text and its number. The
/// rest shows in the completion.
#[inline(always)]
pub(crate) fn objection(
    qp: &Settings,
    state: QpState,
    post: Post<'_>,
) -> Option<(&'static str, u32)> {
    let (Settings { spec, attributes, .. }, Post { wr, sges }) = (qp, post);
    let is_extra = || is_local(wr.opcode) || wr.opcode == WrOpcode::SEND_WITH_INV;
    if !(is_basic(wr.opcode) || (spec.fetches_wqes && is_extra())) {
        Some(("the embedded device has no opcode {}", wr.opcode.0))
    } else if wr.num_sge > spec.max_send_sge {
        Some(("the queue pair does not take {} scatter entries", wr.num_sge))
    } else if !fetches(wr.opcode) {
        let is_long = post.is_inline() && post.len() > spec.max_inline.into();
        is_long.then_some(("the queue pair takes up to {} bytes of inline data", spec.max_inline))
    } else if post.is_inline() && !(spec.fetches_wqes && post.len() <= SCATTER_BYTES as u64) {
        Some(("opcode {} takes no inline data", wr.opcode.0))
    } else if is_atomic(wr.opcode) && sges.first().is_none_or(|first| first.length < 8) {
        Some(("an atomic's first scatter entry must have {} bytes", 8))
    } else if spec.kind == QpType::RC && state != QpState::ERR && attributes.max_rd_atomic == 0 {
        Some(("reads and atomics need an initiator depth above {}", 0))
    } else {
        None
    }
}

/// What a request asks of the requester's own memory. Only RC has reads and atomics.
#[inline(always)]
pub(super) fn local_rights(qp: &Settings, opcode: WrOpcode) -> Result<Rights, Stop> {
    let need = if fetches(opcode) { Access::LOCAL_WRITE } else { Access::empty() };
    let is_served = need.is_empty() || qp.spec.kind == QpType::RC;
    is_served.then_some(Rights { pd: qp.spec.pd, need }).ok_or(LOCAL_FAULT)
}

/// What a message asks of the memory of a queue's receives.
#[inline(always)]
pub(super) fn receive_rights(rq: &RqRecord) -> Rights {
    Rights { pd: rq.pd.load(Relaxed), need: Access::LOCAL_WRITE }
}

/// Whether a receive is long enough for a message, as in `rvt_ruc_loopback`.
#[inline(always)]
pub(super) fn holds(receive: &[Sge], len: u32) -> bool {
    u64::from(len) <= receive.iter().map(|sge| u64::from(sge.length)).sum()
}

/// The status of a responder whose state and type let it take `qp`'s packets, as in
/// `rvt_ruc_loopback`. A connection's must also expect them: on hardware the answers to a stranger
/// go astray, and a wrong packet number gets none.
#[inline(always)]
pub(super) fn admit(responder: &QpRecord, qp: &Settings) -> Result<Status, Stop> {
    let (status, kind) = (responder.status(), qp.spec.kind);
    let is_peer =
        || responder.peer.load(Relaxed) == qp.number.get() && responder.is_at(&qp.destination);
    let is_admitted = status.receives()
        && responder.kind.load(Relaxed) == u32::from(kind.0)
        && match kind {
            QpType::RC => is_peer() && responder.psn.load(Relaxed) == qp.attributes.sq_psn.get(),
            _ => kind == QpType::UD || is_peer(),
        };
    if is_admitted { Ok(status) } else { Err(UNREACHABLE) }
}

/// Whether a datagram has its responder's Q_Key. A controlled one stands for the sender's own.
pub(super) fn has_qkey(responder: &QpRecord, qp: &Settings, wr: &SendWr) -> bool {
    let qkey = Some(wr.ud().remote_qkey).filter(|it| !it.is_controlled());
    responder.qkey.load(Relaxed) == qkey.unwrap_or(qp.attributes.qkey).get()
}

/// Packets of the wrong size are invalid, which shows once a message needs two of the smaller.
#[inline(always)]
pub(super) fn check_mtu(responder: &QpRecord, qp: &Settings, len: u32) -> Result<(), Stop> {
    let (mine, theirs) = (qp.attributes.path_mtu.0, responder.mtu.load(Relaxed) as u8);
    if mine != theirs && Some(len) > Mtu(mine.min(theirs)).bytes() { Err(INVALID) } else { Ok(()) }
}

/// The remote memory of a write, a read or an atomic of `len` bytes, and what it asks of that, if
/// the responder's queue pair allows such a request. `rvt_ruc_loopback` checks the access flags so.
/// A type 2 window serves only the queue pair that bound it.
#[inline(always)]
pub(super) fn target(
    (tables, responder, number): (&Tables, &QpRecord, Qpn),
    wr: &SendWr,
    len: u32,
) -> Result<(Sge, Rights), Stop> {
    let (rdma, atomic) = (wr.rdma(), wr.atomic());
    let range = Sge { addr: rdma.remote_addr, length: len, lkey: rdma.rkey };
    let (target, need) = match wr.opcode {
        WrOpcode::RDMA_READ => (range, Access::REMOTE_READ),
        opcode if !is_atomic(opcode) => (range, Access::REMOTE_WRITE),
        _ if !atomic.remote_addr.is_multiple_of(8) => return Err(INVALID),
        _ => {
            (Sge { addr: atomic.remote_addr, length: 8, lkey: atomic.rkey }, Access::REMOTE_ATOMIC)
        }
    };
    let is_allowed = responder.access.load(Relaxed) & need.bits() != 0
        && (need == Access::REMOTE_WRITE || responder.responder_resources.load(Relaxed) > 0);
    let served = tables.mr(target.lkey).qp.load(Relaxed);
    if !is_allowed {
        Err(INVALID)
    } else if served != 0 && served != number.get() && target.length > 0 {
        Err(REMOTE_FAULT)
    } else {
        Ok((target, Rights { pd: responder.pd.load(Relaxed), need }))
    }
}

/// A responder refuses a read or an atomic for which it has no resources left. `waiting` counts
/// the request and those that were in the send queue before it, which an adapter issues together.
#[inline(always)]
pub(super) fn check_depth(responder: &QpRecord, qp: &Settings, waiting: u8) -> Result<(), Stop> {
    let at_once = u32::from(waiting.min(qp.attributes.max_rd_atomic));
    let is_too_many = qp.spec.fetches_wqes && at_once > responder.responder_resources.load(Relaxed);
    if is_too_many { Err(INVALID) } else { Ok(()) }
}
