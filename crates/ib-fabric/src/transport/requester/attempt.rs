//! Trying a queued request once.

use std::cell::Cell;
use std::time::Instant;

use ib_uverbs::abi::{QpType, WcStatus};
use zerocopy::transmute;

use super::Requester;
use crate::format::RingFormat;
use crate::member::Member;
use crate::transport::guard::SlotChoice;
use crate::transport::outcome::{BUSY, LOCAL_FAULT, Stop};
use crate::transport::protection;
use crate::transport::request::{DECIDED, is_local};
use crate::transport::retry::{self, Verdict};
use crate::transport::send_queue::Wqe;
use crate::transport::transfer::Attempt;

/// How faults change one attempt. By default, they do not.
#[derive(Clone, Copy, Default)]
pub(super) struct Course<'a> {
    pub(super) failure: Option<WcStatus>,
    /// Whether an unreliable message is lost.
    pub(super) is_lost: bool,
    /// As in an [`Attempt`].
    pub(super) stop_at: Option<u32>,
    pub(super) is_early: bool,
    /// Where an atomic's result goes, in place of its local memory.
    pub(super) sink: Option<&'a [Cell<u8>]>,
    /// Such a result, if all that is left to do is to put it in local memory.
    pub(super) fetched: Option<[u8; 8]>,
}

impl Requester {
    /// Tries the front request.
    pub(super) fn attempt<F: RingFormat>(&mut self, member: &Member) -> Verdict {
        if self.queue.wqes[0].flight.is_some() || !self.gets_responses(member) {
            return self.attempt_under_faults::<F>(member);
        }
        let started = self.waiting.is_some().then(Instant::now);
        let outcome = self.transmit::<F>(member, 0, Course::default());
        self.judge(outcome, started)
    }

    /// False if it needs responses, and a partition loses them.
    #[inline(always)]
    pub(super) fn gets_responses(&self, member: &Member) -> bool {
        self.settings.spec.kind != QpType::RC || member.hears(self.settings.peer().0)
    }

    /// Has the responder deal with the request at `index`.
    #[inline(always)]
    pub(super) fn transmit<F: RingFormat>(
        &mut self,
        member: &Member,
        index: usize,
        course: Course<'_>,
    ) -> Result<(), Stop> {
        let Wqe { wr, av, len, inline, fetches_waiting, .. } = &self.queue.wqes[index];
        let (qp, inline, sges) = (&self.settings, inline.as_deref(), self.queue.sges_of(index));
        let fits = |len: &u32| *len <= qp.spec.port.max_message || is_local(wr.opcode);
        let len =
            u32::try_from(*len).ok().filter(fits).ok_or(Stop::Local(WcStatus::LOC_LEN_ERR))?;
        let home = &SlotChoice::home(member, qp.index).enter().ok_or(BUSY)?;
        let rights = protection::local_rights(qp, wr.opcode)?;
        let mut attempt = Attempt {
            qp,
            progress: &mut self.progress,
            home,
            wr,
            header: None,
            sges,
            inline: course.sink.or(inline),
            rights,
            len,
            fetches_waiting: *fetches_waiting,
            question: &self.question,
            stop_at: course.stop_at,
            is_early: course.is_early,
        };
        if is_local(wr.opcode) {
            let decided = (wr.opcode == DECIDED).then(|| transmute!(wr.ex));
            let status = course.failure.or(decided).map(Stop::Local);
            return status.map_or_else(|| attempt.change_window(), Err);
        } else if inline.is_none() && !rights.cover(home.view.tables(), sges) {
            return Err(LOCAL_FAULT);
        } else if let Some(word) = course.fetched {
            return attempt.scatter(word);
        }
        match course.failure {
            Some(status) if qp.spec.kind == QpType::RC && blames_peer(status) => {
                // Whatever the peer's state, the request fails as it was told to.
                let _ = attempt.connected::<F>(Some(status));
                Err(Stop::Local(status))
            }
            Some(status) => Err(Stop::Local(status)),
            None if course.is_lost => Ok(()),
            None if qp.spec.kind == QpType::UD => attempt.datagram::<F>(av),
            None => attempt.connected::<F>(None),
        }
    }

    /// Says what an attempt's `outcome` means for the front request.
    #[inline(always)]
    pub(super) fn judge(&mut self, outcome: Result<(), Stop>, started: Option<Instant>) -> Verdict {
        let verdict = match outcome {
            Err(Stop::Wait(obstacle)) => {
                let mark = (self.progress.done, self.progress.attachments);
                retry::judge(&mut self.waiting, &self.settings, obstacle, mark, started)
            }
            Err(Stop::Local(status)) => Verdict::Ended(status),
            Err(Stop::Remote(status)) if self.settings.spec.kind == QpType::RC => {
                Verdict::Ended(status)
            }
            Ok(()) | Err(Stop::Remote(_)) => Verdict::Ended(WcStatus::SUCCESS),
        };
        if matches!(verdict, Verdict::Ended(WcStatus::SUCCESS)) {
            self.count_packets(0);
        }
        verdict
    }

    /// Moves the packet number on past the request at `index`.
    #[inline(always)]
    pub(super) fn count_packets(&mut self, index: usize) {
        let Wqe { wr, len, .. } = &self.queue.wqes[index];
        if !is_local(wr.opcode) {
            self.settings.attributes.sq_psn = self.settings.psn_after(wr.opcode, *len as u32);
        }
    }
}

fn blames_peer(status: WcStatus) -> bool {
    matches!(status, WcStatus::REM_ACCESS_ERR | WcStatus::REM_INV_REQ_ERR | WcStatus::REM_OP_ERR)
}
