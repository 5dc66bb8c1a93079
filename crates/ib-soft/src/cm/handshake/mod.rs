//! Connecting and disconnecting, as the InfiniBand CM does it: the stages and how each one ends.

mod answers;
mod arrivals;
mod message;
mod request;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ib_cm::abi::{ConnParam, EventKind, RejectReason, SidrStatus};
use ib_types::Psn;

pub(super) use self::message::Message;
use self::message::{LOOKUP_REPLY_DATA, REJECT_DATA};
pub(super) use self::request::Unsent;
use super::Exchange;
use super::ids::{Id, Stage};
use crate::shared::records::Slot;

/// How long a message may go unanswered. The kernel's retries take a little over a minute too.
const ANSWER_TIME: Duration = Duration::from_secs(70);
const TIME_WAIT: Duration = Duration::from_millis(100);

impl Exchange<'_> {
    /// Sends a message to an id's peer, and moves the id to `stage`.
    fn tell(&mut self, number: u32, message: Message, stage: Stage) {
        let id = self.ids.at(number);
        self.links
            .send(id.peer.link, Message { to: id.peer.id, from: number, psn: id.psn, ..message });
        self.enter(number, stage);
    }

    fn enter(&mut self, number: u32, stage: Stage) {
        let lasts = match stage {
            Stage::RequestSent | Stage::ReplySent | Stage::DisconnectSent => Some(ANSWER_TIME),
            Stage::TimeWait => Some(TIME_WAIT),
            _ => None,
        };
        self.ids.advance(number, stage, lasts.map(|lasts| Instant::now() + lasts));
        if lasts.is_some() && self.ids.next_deadline().is_some_and(|(_, first)| first == number) {
            self.links.wake();
        }
    }

    /// Notes that the queue pair in `param`, if it is this process's, will hear of its peer's death.
    fn manage(&self, param: &ConnParam) {
        let (slot, index) = Slot::of_qpn(param.qp_num);
        if slot == self.node.slot() {
            self.node.tables().qp(index).managed.store(1, Relaxed);
        }
    }

    pub(super) fn new_id(&mut self, id: Id) -> u32 {
        let number = self.ids.next_number();
        let psn = Psn::default().wrapping_add(RandomState::new().hash_one(number) as u32);
        self.ids.all.insert(number, Id { psn, ..id });
        number
    }

    fn conclude(&mut self, number: u32, stage: Stage, event: EventKind, status: i32) {
        self.enter(number, stage);
        self.ids.raise(number, event, status);
    }

    fn rejected(&mut self, number: u32, reason: RejectReason, param: Option<ConnParam>) {
        let id = self.ids.at(number);
        let lookup = if reason == RejectReason::INVALID_SERVICE_ID {
            SidrStatus::UNSUPPORTED
        } else {
            SidrStatus::REJECT
        };
        let (event, status, private_data_len) = match id.is_datagram() {
            true => (EventKind::UNREACHABLE, lookup.0.into(), LOOKUP_REPLY_DATA),
            false => (EventKind::REJECTED, reason.0.into(), REJECT_DATA),
        };
        let record =
            id.event(event, status, ConnParam { private_data_len, ..param.unwrap_or_default() });
        self.enter(number, Stage::Over);
        self.ids.raise_with(number, record);
    }

    /// Ends the stages whose time is up.
    pub(super) fn expire(&mut self) {
        while let Some((_, number)) =
            self.ids.next_deadline().filter(|(at, _)| *at <= Instant::now())
        {
            match self.ids.at(number).unsent.take() {
                Some(unsent) => self.resend(number, *unsent),
                None => self.time_out(number),
            }
        }
    }

    fn time_out(&mut self, number: u32) {
        match self.ids.at(number).stage {
            Stage::TimeWait => self.conclude(number, Stage::Over, EventKind::TIMEWAIT_EXIT, 0),
            Stage::DisconnectSent => {
                self.conclude(number, Stage::TimeWait, EventKind::DISCONNECTED, -libc::ETIMEDOUT)
            }
            _ => {
                let _ = self.reject(number, RejectReason::TIMEOUT, &[]);
                self.conclude(number, Stage::Over, EventKind::UNREACHABLE, -libc::ETIMEDOUT);
            }
        }
    }

    pub(super) fn remove_device(&mut self) {
        for number in self.ids.select(|id| id.has_device && id.stage != Stage::Removed) {
            self.conclude(number, Stage::Removed, EventKind::DEVICE_REMOVAL, 0);
        }
    }
}
