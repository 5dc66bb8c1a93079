//! Turning the fabric's completions into the CQEs of a program's ring.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex};

use ib_fabric::{Mirror, Queue, Shape, Signals};
use ib_provider::ring::Cursor;
use ib_sys::{Mapping, lock};
use ib_types::Qpn;
use ib_verbs::abi::{Wc, WcFlags, WcOpcode, WcStatus};
use ib_verbs::{Error, Result};
use mlx5::cqe::{Cqe, CqeOpcode, ErrCqe, OpOwn, Scatter, Syndrome};
use mlx5::device::{CompletionQueue, Memory};

use super::clock::Clock;
use super::observer::{Observed, Observer};
use super::pace::Pace;
use super::request::WqeId;
use super::rq::RqMirror;
use crate::rings::{Adapters, WideReader};

/// What a ConnectX's firmware gives beside the commonest syndromes, as its users' logs show.
const VENDOR_SYNDROMES: [(WcStatus, u8); 6] = [
    (WcStatus::LOC_PROT_ERR, 0x52),
    (WcStatus::RETRY_EXC_ERR, 0x81),
    (WcStatus::RNR_RETRY_EXC_ERR, 0x87),
    (WcStatus::REM_ACCESS_ERR, 0x88),
    (WcStatus::REM_INV_REQ_ERR, 0x8a),
    (WcStatus::WR_FLUSH_ERR, 0xf9),
];

/// A queue pair that completes on a CQ.
#[derive(Clone, Debug)]
pub(crate) struct User {
    /// What its CQEs have in `srqn_uidx`.
    pub(crate) index: u32,
    /// Where it takes its receives from.
    pub(crate) receives: Arc<RqMirror>,
}

#[derive(Debug)]
pub(crate) struct CqMirror {
    clock: Arc<Clock>,
    pace: Arc<Pace>,
    observer: Observer,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The fabric's ring and the CQ's handle, once those exist.
    from: Option<(WideReader, u32)>,
    to: CompletionQueue,
    ignores_overrun: bool,
    has_overflowed: bool,
    users: HashMap<Qpn, User>,
    /// What the next [`sync`](Mirror::sync) returns.
    owed: Signals,
}

impl CqMirror {
    pub(super) fn new(
        (clock, pace, observer): (Arc<Clock>, Arc<Pace>, Observer),
        to: CompletionQueue,
        ignores_overrun: bool,
    ) -> Arc<Self> {
        let (users, owed) = Default::default();
        let state = State { from: None, to, ignores_overrun, has_overflowed: false, users, owed };
        Arc::new(Self { clock, pace, observer, state: state.into() })
    }

    /// Starts to read the ring of a new CQ, whose mirror it is.
    pub(crate) fn attach(&self, queue: &Queue<Adapters>) -> Result<()> {
        // SAFETY: a queue has one mirror, and its ring is mapped for nobody else.
        let reader = unsafe { WideReader::new(queue.ring().mapping(), queue.shape()) }?;
        lock(&self.state).from = Some((reader, queue.index()));
        Ok(())
    }

    pub(crate) fn scatter_bytes(&self) -> u32 {
        lock(&self.state).to.scatter_bytes()
    }

    /// Adds a queue pair, or removes one that has no more CQEs.
    pub(crate) fn set_user(&self, qpn: Qpn, user: Option<User>) {
        let users = &mut lock(&self.state).users;
        match user {
            Some(user) => users.insert(qpn, user),
            None => users.remove(&qpn),
        };
    }

    /// Looks whether the program has armed the CQ after a completion. If so, it owes an event.
    pub(super) fn notice_arming(&self) -> bool {
        let State { to, owed, .. } = &mut *lock(&self.state);
        owed.completion |= to.take_event();
        owed.completion
    }

    /// Moves to a new ring of the fabric's, which no writer has yet, and a new one of the program's.
    pub(crate) fn resize(&self, from: (Mapping, Shape), to: (Memory, usize)) -> Result<Cursor> {
        let state = &mut *lock(&self.state);
        self.copy(state);
        // The program moves what it has not consumed, and the entry that ends its old ring counts.
        if state.to.is_full() || state.to.held() >= from.1.entries {
            let text = "{} entries cannot hold the {} that are there";
            return Err(Error::out_of_bounds(
                text,
                from.1.entries as usize - 1,
                state.to.held() as usize,
            ));
        }
        // SAFETY: as in `attach`.
        let reader = unsafe { WideReader::new(from.0, from.1) }?;
        state.from = state.from.take().map(|(_, handle)| (reader, handle));
        state.to.resize(to.0, to.1);
        Ok(Cursor::default())
    }

    fn copy(&self, state: &mut State) {
        let State { from: Some((from, handle)), to, users, owed, .. } = state else { return };
        from.drain(|completion| {
            state.has_overflowed |= to.is_full() && !state.ignores_overrun;
            owed.overflow = state.has_overflowed;
            let Some(user) = users.get(&completion.wc.qp_num).filter(|_| !owed.overflow) else {
                return;
            };
            let cqe = encode(completion.wc, completion.solicited, user.index, self.clock.tick());
            self.observer.inspect(|show| show(Observed::Cqe(*handle, &cqe, completion.data.len())));
            to.push(cqe, completion.data);
            self.pace.expect_work();
            // This saves a stream's sender from asking each time that it runs out.
            user.receives.sync();
        });
    }
}

impl Mirror for CqMirror {
    fn sync(&self) -> Signals {
        let state = &mut *lock(&self.state);
        self.copy(state);
        state.owed.completion |= state.to.take_event();
        mem::take(&mut state.owed)
    }
}

fn encode(wc: &Wc, solicited: bool, user: u32, timestamp: u64) -> Cqe {
    let (WqeId { counter, opcode }, mut cqe) = (wc.wr_id.into(), Cqe::default());
    let kind = match (opcode, wc.status == WcStatus::SUCCESS) {
        (Some(_), true) => CqeOpcode::REQ,
        (Some(_), false) => CqeOpcode::REQ_ERR,
        (None, false) => CqeOpcode::RESP_ERR,
        _ if wc.opcode == WcOpcode::RECV_RDMA_WITH_IMM => CqeOpcode::RESP_WR_IMM,
        _ if wc.wc_flags.contains(WcFlags::WITH_IMM) => CqeOpcode::RESP_SEND_IMM,
        _ if wc.wc_flags.contains(WcFlags::WITH_INV) => CqeOpcode::RESP_SEND_INV,
        _ => CqeOpcode::RESP_SEND,
    };
    cqe.op_own = OpOwn::new(kind, Scatter::empty(), solicited);
    cqe.srqn_uidx.set(user);
    cqe.set_wqe(wc.qp_num, opcode.unwrap_or_default(), counter);
    if wc.status != WcStatus::SUCCESS {
        let vendor = VENDOR_SYNDROMES.iter().find(|it| it.0 == wc.status).map_or(0, |it| it.1);
        // To a program, a syndrome without a name is `GENERAL_ERR`.
        let syndrome = Syndrome::of(wc.status).unwrap_or(Syndrome(u8::MAX));
        return ErrCqe { syndrome, vendor_err_synd: vendor, ..cqe.into() }.into();
    }
    let is_key = kind == CqeOpcode::RESP_SEND_INV;
    cqe.imm_inval_pkey.set(if is_key { wc.invalidate_rkey() } else { wc.imm_data() });
    cqe.timestamp.set(timestamp);
    cqe.byte_cnt.set(wc.byte_len);
    cqe.slid.set(wc.slid.get());
    cqe.set_source(wc.src_qp, wc.sl, wc.wc_flags.contains(WcFlags::GRH));
    cqe
}
