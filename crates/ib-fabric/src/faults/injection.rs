//! What the faults have in store for one request.

use std::time::{Duration, Instant};

use ib_sys::lock;
use ib_uverbs::abi::WcStatus;

use super::aim::Posted;
use super::fault::{Direction, Effect, Fault, Kind};
use super::plan::{SharedPlan, Strike};
use crate::member::Member;
use crate::shared::{Adapters, OF_PLAN};

/// How long a late read is held back after its post, and again after it has been overtaken.
pub(crate) const READ_LATENESS: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Injection {
    pub(crate) failure: Option<WcStatus>,
    pub(crate) lost: bool,
    pub(crate) loses_ack: bool,
    /// For a partial write, how many bytes land.
    pub(crate) breaks_at: Option<u32>,
    /// The length of a packet, and the pause after each.
    pub(crate) packets: Option<(u32, Duration)>,
    /// The offset of a tear, and the pause there.
    pub(crate) tear: Option<(u32, Duration)>,
    /// How long a read that has been accepted lets others pass.
    pub(crate) hold: Option<Duration>,
    /// When its data may move, and when it may complete.
    pub(crate) times: Option<(Instant, Instant)>,
    /// For a late read, the time until which it is held back.
    pub(crate) lands: Option<Instant>,
    /// The adapters that are lost by the time that its turn comes.
    pub(super) adapters: Adapters,
    /// Those that start then, each with its peer.
    partitions: Vec<(Direction, Duration, Option<String>)>,
    /// The faults that have yet to fire, and whose they are.
    strikes: Vec<(Kind, Strike)>,
    pub(super) plan: Option<SharedPlan>,
}

impl Injection {
    /// Whether it makes any difference to the request.
    pub(super) fn is_needed(&self, member: &Member) -> bool {
        !self.strikes.is_empty() || !member.record().has_lost(self.adapters)
    }

    /// `draws` lie in `[0, 1)`.
    pub(super) fn add(&mut self, fault: &Fault, strike: Strike, request: &Posted, draws: [f64; 2]) {
        let one_of = |count: usize| (count as f64 * draws[0]) as usize;
        match fault.effect {
            Effect::Delay(ref range) => {
                let spread = *range.end() - *range.start();
                let [before, after] = draws.map(|share| *range.start() + spread.mul_f64(share));
                let moves = Instant::now() + before;
                self.times = Some((moves, moves + after));
            }
            Effect::Packets(gap) => self.packets = Some((request.mtu, gap)),
            Effect::Torn(gap) => {
                let mut breaks = request.line_breaks();
                self.tear = breaks.nth(one_of(breaks.len())).map(|offset| (offset, gap));
            }
            Effect::Reorder(hold) => self.hold = Some(hold),
            Effect::LateReads => self.lands = Some(Instant::now() + READ_LATENESS),
            Effect::Drop => self.lost = true,
            Effect::LostAck => self.loses_ack = true,
            Effect::PartialWrite => {
                let landed = 1 + one_of(request.packets() as usize - 1);
                self.breaks_at = Some(landed as u32 * request.mtu);
            }
            Effect::Fail(status) => self.failure = Some(status),
            Effect::Partition(direction, length) => {
                self.partitions.push((direction, length, fault.aim.peer.clone()));
            }
            _ => {}
        }
        self.strikes.push((fault.kind(), strike));
    }

    /// Whether it must wait for its turn, since it fails or changes what follows it.
    pub(crate) fn keeps_its_place(&self, member: &Member) -> bool {
        self.failure.is_some()
            || self.loses_ack
            || self.breaks_at.is_some()
            || self.lands.is_some()
            || !self.partitions.is_empty()
            || !member.record().has_lost(self.adapters)
    }

    /// Takes down the adapters that are due.
    pub(crate) fn lose_adapters(&mut self, member: &Member) {
        self.fire_where(member, |kind| matches!(kind, Kind::AdapterDown(_)));
        member.lose(self.adapters);
    }

    pub(crate) fn start_partitions(&mut self, member: &Member) {
        for (direction, length, peer) in std::mem::take(&mut self.partitions) {
            if member.cut(peer.as_deref(), direction.flags() | OF_PLAN, length).is_some() {
                self.fire(member, Kind::Partition(direction));
            }
        }
    }

    /// Notes that any faults of this kind have had their effect.
    pub(crate) fn fire(&mut self, member: &Member, kind: Kind) {
        self.fire_where(member, |it| it == kind);
    }

    fn fire_where(&mut self, member: &Member, is_wanted: impl Fn(Kind) -> bool) {
        let Some(plan) = &self.plan else { return };
        for (_, strike) in self.strikes.extract_if(.., |(kind, _)| is_wanted(*kind)) {
            lock(plan).fire(member, strike);
        }
    }
}
