//! A queue pair with CQs and memory of its own, and the steps that concern it alone.

use std::fmt;

use anyhow::Result;
use fastrand::Rng;
use ib_types::{Lid, Mtu, QKey, Qpn};
use ib_verbs::abi::{ModifyQp, QpAttrMask as Mask, QpDest, Wc, WcFlags};
use ib_verbs::{Access, CqOptions, ProtectionDomain, QpChange, QpOptions, QpState, QpType};
use ib_verbs::{WcStatus, raw};

use super::memory::{Memory, REMOTE};
use super::outcome::errno;
use super::step::MAX_STEPS;

pub(super) const QKEY: QKey = QKey::new(0x1234);
/// That of both devices.
pub(super) const LID: Lid = Lid::new(1);

/// Each queue has its own CQ, since the order between queues is the device's choice.
pub(super) struct End {
    pub(super) qp: raw::QueuePair,
    pub(super) send_cq: raw::CompletionQueue,
    recv_cq: raw::CompletionQueue,
    pub(super) memory: Memory,
    pub(super) peer: Qpn,
    /// As it was after the last step.
    pub(super) state: QpState,
    pub(super) has_srq: bool,
    pub(super) has_had_receives: bool,
}

impl End {
    /// More than a sequence can fill (`overflow-is-not-fatal`).
    pub(super) const CQ_ENTRIES: u32 = 3 * MAX_STEPS as u32;

    pub(super) fn new(
        pd: &ProtectionDomain,
        kind: QpType,
        srq: &raw::SharedReceiveQueue,
        rng: &mut Rng,
    ) -> Result<Self> {
        let options = match kind {
            QpType::RC => QpOptions::rc(),
            QpType::UC => QpOptions::uc(),
            _ => QpOptions::ud(QKEY),
        };
        let options = options.send_depth(8).recv_depth(rng.u32(1..8)).send_sges(2).recv_sges(2);
        let cq = || raw::CompletionQueue::new(pd.context(), &CqOptions::new(Self::CQ_ENTRIES));
        let (send_cq, recv_cq) = (cq()?, cq()?);
        let srq = Some(srq).filter(|_| kind == QpType::RC && rng.u8(..3) == 0);
        Ok(Self {
            qp: raw::QueuePair::new(pd, &options, &send_cq, &recv_cq, srq)?,
            send_cq,
            recv_cq,
            memory: Memory::new(pd, rng.u8(..))?,
            peer: Qpn::default(),
            state: QpState::RESET,
            has_srq: srq.is_some(),
            has_had_receives: false,
        })
    }

    /// The next move on the way to RTS.
    pub(super) fn next_move(&self) -> Option<ModifyQp> {
        let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
        let timers = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
        let port = Mask::PORT | Mask::PKEY_INDEX;
        let (qp_state, mask) = match (self.state, self.qp.kind()) {
            (QpState::RESET, QpType::UD) => (QpState::INIT, port | Mask::QKEY),
            (QpState::RESET, _) => (QpState::INIT, port | Mask::ACCESS_FLAGS),
            (QpState::INIT, QpType::UD) => (QpState::RTR, Mask::empty()),
            (QpState::INIT, QpType::UC) => (QpState::RTR, path),
            (QpState::INIT, _) => {
                (QpState::RTR, path | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER)
            }
            (QpState::RTR, QpType::RC) => (QpState::RTS, timers | Mask::SQ_PSN),
            (QpState::RTR, _) => (QpState::RTS, Mask::SQ_PSN),
            (QpState::SQD, _) => (QpState::RTS, Mask::empty()),
            _ => return None,
        };
        // With no retries, every request ends by itself.
        Some(ModifyQp {
            qp_state,
            attr_mask: mask | Mask::STATE,
            dest: QpDest { dlid: LID, port_num: 1, ..QpDest::default() },
            dest_qp_num: self.peer,
            qkey: QKEY,
            qp_access_flags: REMOTE,
            path_mtu: Mtu::MTU_256,
            port_num: 1,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 1,
            timeout: 8,
            ..ModifyQp::default()
        })
    }

    /// Makes that move, at times with one attribute too many or too few.
    pub(super) fn advance(&self, rng: &mut Rng) -> String {
        let mut change = self.next_move().expect("the caller has checked");
        // The bits from ACCESS_FLAGS to RQ_PSN.
        let toggled = Mask::from_bits_retain(u32::from(rng.bool()) << rng.u8(3..13));
        change.attr_mask.toggle(toggled);
        let outcome = errno(self.qp.modify(&change.into()));
        format!("move to {:?} with {toggled:?} toggled = {outcome:?}", change.qp_state)
    }

    pub(super) fn change_attribute(&self, rng: &mut Rng) -> Result<String> {
        let number = rng.u8(..40);
        let rights = [Access::REMOTE_READ, Access::REMOTE_ATOMIC, Access::REMOTE_WRITE];
        // UC keeps its right to write (`uc-denial-is-reported`).
        let lost = rights[rng.usize(..if self.qp.kind() == QpType::UC { 2 } else { 3 })];
        let change = QpChange::to(self.state);
        let (what, change) = match rng.u8(..4) {
            0 => (format!("take {lost:?}"), change.access(REMOTE - lost)),
            1 => (format!("set the RNR timer to {number}"), change.rnr_timer(number)),
            2 => (format!("set the port to {}", number % 3), change.port(number % 3)),
            _ => (
                format!("set the P_Key index to {}", number % 2),
                change.pkey_index(u16::from(number % 2)),
            ),
        };
        let (outcome, now) = (errno(self.qp.modify(&change)), self.qp.query()?);
        let rights = (self.state != QpState::RESET).then_some(now.access);
        Ok(format!("{what} = {outcome:?}, to {rights:?}"))
    }

    pub(super) fn reset(&mut self) -> Result<()> {
        // SAFETY: the queues are the original ones, and nothing is posted on them.
        Ok(unsafe { self.qp.reset() }?)
    }

    /// Resizes the CQ with whatever it holds, and then back.
    pub(super) fn resize_cq(&mut self, entries: u32) -> Result<Result<u32, Option<i32>>> {
        let outcome = errno(self.recv_cq.resize(entries)).map(|()| self.recv_cq.capacity());
        self.recv_cq.resize(Self::CQ_ENTRIES)?;
        Ok(outcome)
    }

    pub(super) fn poll_receives(&mut self, most: usize) -> Result<Vec<String>> {
        let mut wcs = vec![Wc::default(); most];
        let count = self.recv_cq.poll(&mut wcs)?;
        let show = |wc: &Wc| {
            let status = match wc.status {
                // `short-receive-is-qp-op-error` and `denied-immediate-is-prot-error`.
                WcStatus::LOC_LEN_ERR => WcStatus::LOC_QP_OP_ERR,
                WcStatus::REM_ACCESS_ERR => WcStatus::LOC_PROT_ERR,
                other => other,
            };
            self.show(&Wc { status, ..*wc })
        };
        Ok(wcs[..count].iter().map(show).collect())
    }

    /// The fields that verbs defines for such a completion.
    pub(super) fn show(&self, wc: &Wc) -> String {
        let owner = if wc.qp_num == self.qp.number() { "" } else { " of another queue pair" };
        let mut text = format!("#{}{owner} {:?}", wc.wr_id, wc.status);
        if wc.status == WcStatus::SUCCESS {
            text += &format!(" {:?} {} flags {}", wc.opcode, wc.byte_len, wc.wc_flags.bits());
            if wc.wc_flags.contains(WcFlags::WITH_IMM) {
                text += &format!(" immediate {}", wc.imm_data());
            }
            if self.qp.kind() == QpType::UD && wc.src_qp == self.peer {
                text += " from the peer";
            }
        }
        text
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.has_srq {
            true => write!(f, "{:?} on the SRQ", self.state),
            false => write!(f, "{:?} with {} receives", self.state, self.qp.capacity().recv_depth),
        }
    }
}
