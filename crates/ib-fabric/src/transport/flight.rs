//! How far a request has got whose faults spread it over several attempts.

use std::time::{Duration, Instant};

use super::retry::Waiting;
use crate::faults::{Injection, Kind};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Unsent,
    /// The responder has checked a read or a write, and [some](Flight::moved) of its bytes, or
    /// none, have moved.
    Accepted,
    /// The responder has done its part. Only the acknowledgement is missing.
    Executed,
}

#[derive(Default)]
pub(super) struct Flight {
    pub(super) faults: Injection,
    pub(super) stage: Stage,
    pub(super) moved: u32,
    /// When its next packet may go.
    pub(super) resumes: Option<Instant>,
    /// Until when it waits for its response, while later requests go on.
    pub(super) held_until: Option<Instant>,
    /// What an atomic has fetched, until that is acknowledged.
    pub(super) fetched: Option<[u8; 8]>,
    /// What a later request that is going on meanwhile waits for.
    pub(super) follower: Option<Waiting>,
}

impl Flight {
    #[cold]
    pub(super) fn new(faults: Injection) -> Box<Self> {
        Box::new(Self { faults, ..Self::default() })
    }

    pub(super) fn has_started(&self) -> bool {
        self.stage != Stage::Unsent
    }

    /// When it may next be attempted, if that is after `now`.
    pub(super) fn pause(&self, now: Instant) -> Option<Instant> {
        let moves = self.faults.times.map(|(moves, _)| moves);
        moves.max(self.faults.lands).max(self.resumes).filter(|at| *at > now)
    }

    /// Where a read or a write of `len` bytes next stops short of its end, why, and for how long.
    pub(super) fn next_stop(&self, len: u64) -> Option<(u32, Kind, Duration)> {
        let Injection { breaks_at, tear, packets, .. } = self.faults;
        let packet_end = |mtu: u32| (self.moved / mtu + 1).saturating_mul(mtu);
        let stops = [
            breaks_at.map(|offset| (offset, Kind::PartialWrite, Duration::ZERO)),
            tear.map(|(offset, gap)| (offset, Kind::Torn, gap)),
            packets.map(|(mtu, gap)| (packet_end(mtu), Kind::Packets, gap)),
        ];
        let is_ahead = |offset: u32| self.moved < offset && u64::from(offset) < len;
        stops.into_iter().flatten().filter(|stop| is_ahead(stop.0)).min_by_key(|stop| stop.0)
    }
}
