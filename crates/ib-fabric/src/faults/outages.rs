//! Outages of one process's port or device, and its partitions, at set times.
//!
//! They are kept in the member's own record. So they end with the process, and to the rest of the
//! fabric they look like a host whose cable has been pulled.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ib_provider::Result;
use ib_sys::{lock, lock_within};

use super::aim::check_process_name;
use super::fault::{Effect, Fault, When};
use super::injector::Injector;
use super::plan::{Plan, SharedPlan, Sink, Strike};
use super::script::Script;
use crate::member::Member;
use crate::shared::{PORT_DOWN, REMOVED};

/// The start of an outage, or the end of a port's.
#[derive(Clone, Copy, Debug)]
struct Change {
    time: Duration,
    rule: usize,
    is_end: bool,
}

/// A [`Script`], and how far a process has got through it. Clones share their counts and their
/// clock, which starts with the first [context](crate::Node::add_context).
#[derive(Clone, Debug, Default)]
pub struct Playback {
    plan: SharedPlan,
    changes: Vec<Change>,
    start: Arc<OnceLock<Instant>>,
    name: String,
}

impl Playback {
    /// `log` gets each line for a [`FaultReport`](crate::FaultReport::from_log). It must not call
    /// the fabric.
    pub fn new(script: Script, log: fn(&str)) -> Self {
        let (plan, mut changes) = (Plan::new(script, Sink::Function(log)), Vec::new());
        for (rule, fault) in lock(&plan).rules.iter().map(|it| &it.fault).enumerate() {
            let When::At(time) = fault.when else { continue };
            changes.push(Change { time, rule, is_end: false });
            if let Effect::PortDown(length) = fault.effect
                && length < Duration::MAX
            {
                changes.push(Change { time: time + length, rule, is_end: true });
            }
        }
        changes.sort_by_key(|change| change.time);
        Self { plan, changes, ..Self::default() }
    }

    /// The same for a process that joins under [this name](Fault::process).
    ///
    /// # Errors
    ///
    /// As [`Node::set_process_name`](crate::Node::set_process_name).
    pub fn named(self, name: &str) -> Result<Self> {
        check_process_name(name).map(|()| Self { name: name.into(), ..self })
    }

    /// The faults that were meant for one moment in every process, and have not fired in this one.
    /// It may be called from an exit handler.
    pub fn missed(&self) -> Vec<Fault> {
        let plan = lock_within(&self.plan, Duration::from_millis(100));
        let Some(Ok(report)) = plan.map(|plan| plan.report(None)) else { return Vec::new() };
        let is_missed =
            |it: &&Fault| it.aim.process.is_none() && matches!(it.when, When::Nth(_) | When::At(_));
        report.unfired().iter().filter(is_missed).cloned().collect()
    }

    /// Names a process that has just joined, and gives it its faults.
    pub(crate) fn injector(&self, member: &Member) -> Result<Injector> {
        member.set_name(&self.name);
        Injector::new(member, &self.plan)
    }
}

/// A playback, and how many of its changes a member has undergone.
pub(crate) struct Outages {
    schedule: Playback,
    /// For each of those, whether it was aimed at the member.
    done: Mutex<Vec<bool>>,
}

impl Outages {
    pub(crate) fn new(schedule: Playback) -> Self {
        Self { schedule, done: Mutex::default() }
    }

    /// Starts the clock, unless it runs, and has the responder thread keep to it.
    pub(crate) fn start(&self, member: &Member) {
        self.schedule.start.get_or_init(Instant::now);
        if self.catch_up(member).is_some() {
            member.wake(member.slot());
        }
    }

    /// Brings about each change that is due, and returns how long it is until the next.
    pub(crate) fn catch_up(&self, member: &Member) -> Option<Duration> {
        let Playback { plan, changes, start, .. } = &self.schedule;
        let (start, mut done) = (start.get()?, lock(&self.done));
        loop {
            let Change { time, rule, is_end } = *changes.get(done.len())?;
            let Some(late) = start.elapsed().checked_sub(time) else {
                return Some(time.saturating_sub(start.elapsed()));
            };
            let fault = lock(plan).rules[rule].fault.clone();
            // The process may have been renamed since the start.
            let has_begun = || changes.iter().zip(&*done).any(|(it, was)| it.rule == rule && *was);
            let is_aimed = if is_end { has_begun() } else { fault.aim.is_at_process(member) };
            if is_aimed && apply(member, &fault, is_end, late) {
                lock(plan).fire(member, Strike::of(rule));
                member.collect_port_events();
            }
            done.push(is_aimed);
        }
    }
}

/// Makes a change that was due so `late`. False if the member has too many partitions.
fn apply(member: &Member, fault: &Fault, is_end: bool, late: Duration) -> bool {
    let outage = &member.record().outage;
    match fault.effect {
        Effect::Partition(direction, length) => {
            let (peer, left) = (fault.aim.peer.as_deref(), length.saturating_sub(late));
            return member.cut(peer, direction.flags(), left).is_some();
        }
        Effect::PortDown(_) if is_end => outage.fetch_sub(PORT_DOWN, SeqCst),
        Effect::PortDown(_) => outage.fetch_add(PORT_DOWN, SeqCst),
        _ => outage.fetch_or(REMOVED, SeqCst),
    };
    true
}
