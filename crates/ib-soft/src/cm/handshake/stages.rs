//! Moving an id from one stage of a connection to the next.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use ib_cm::abi::{ConnParam, EventKind, RejectReason, SidrStatus};
use ib_types::Psn;

use crate::cm::exchange::Exchange;
use crate::cm::ids::{Id, Stage};
use crate::cm::message::{LOOKUP_REPLY_DATA, Message, REJECT_DATA};

/// How long a message may go unanswered. The kernel's retries take a little over a minute too.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(70);
const TIME_WAIT: Duration = Duration::from_millis(100);

impl Exchange<'_> {
    /// Sends a message to an id's peer, and moves the id to `stage`.
    pub(super) fn tell(&mut self, number: u32, message: Message, stage: Stage) {
        let id = self.ids.at(number);
        self.links
            .send(id.peer.link, Message { to: id.peer.id, from: number, psn: id.psn, ..message });
        self.enter(number, stage);
    }

    pub(super) fn enter(&mut self, number: u32, stage: Stage) {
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

    pub(in crate::cm) fn new_id(&mut self, id: Id) -> u32 {
        let number = self.ids.next_number();
        let psn = Psn::default().wrapping_add(RandomState::new().hash_one(number) as u32);
        self.ids.all.insert(number, Id { psn, ..id });
        number
    }

    pub(super) fn conclude(&mut self, number: u32, stage: Stage, event: EventKind, status: i32) {
        self.enter(number, stage);
        self.ids.raise(number, event, status);
    }

    pub(super) fn rejected(&mut self, number: u32, reason: RejectReason, param: Option<ConnParam>) {
        let id = self.ids.at(number);
        let is_unserved = reason == RejectReason::INVALID_SERVICE_ID;
        let lookup = if is_unserved { SidrStatus::UNSUPPORTED } else { SidrStatus::REJECT };
        let (event, status, private_data_len) = match id.is_datagram() {
            true => (EventKind::UNREACHABLE, lookup.0.into(), LOOKUP_REPLY_DATA),
            false => (EventKind::REJECTED, reason.0.into(), REJECT_DATA),
        };
        let record =
            id.event(event, status, ConnParam { private_data_len, ..param.unwrap_or_default() });
        self.enter(number, Stage::Over);
        self.ids.raise_with(number, record);
    }

    pub(in crate::cm) fn remove_device(&mut self) {
        for number in self.ids.select(|id| id.has_device && id.stage != Stage::Removed) {
            self.conclude(number, Stage::Removed, EventKind::DEVICE_REMOVAL, 0);
        }
    }
}
