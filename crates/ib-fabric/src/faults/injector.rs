//! The faults that are in force for a member.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ib_provider::Result;
use ib_sys::lock;

use super::aim::Posted;
use super::fault::{ConnectFault, Effect, Kind};
use super::injection::Injection;
use super::plan::{Plan, SharedPlan, Sink};
use super::report::FaultReport;
use super::set::Faults;
use super::sharing::Sharing;
use crate::member::Member;
use crate::shared::Adapters;

/// The faults of a process on one fabric. Each call takes that process's [`Member`].
#[derive(Debug, Default)]
pub struct Injector {
    active: AtomicBool,
    plan: Mutex<SharedPlan>,
}

impl Injector {
    /// With the faults that another member shares, or else with `own`.
    pub(super) fn new(member: &Member, own: &SharedPlan) -> Result<Self> {
        let shared = Sharing::find(member)?;
        let shared = shared.map(|(sharing, script)| Plan::new(script, Sink::Shared(sharing)));
        let injector = Self::default();
        injector.adopt(member, shared.unwrap_or_else(|| own.clone()));
        Ok(injector)
    }

    /// Replaces the faults, and starts to count requests and connections anew.
    ///
    /// # Errors
    ///
    /// As [`Faults::check`].
    pub fn set(&self, member: &Member, faults: &Faults) -> Result<()> {
        faults.check()?;
        Sharing::stop(member);
        self.adopt(member, Plan::new(faults.clone().into(), Sink::None));
        Ok(())
    }

    /// Likewise, and gives them to each process that joins the fabric until this one leaves it or
    /// sets others.
    ///
    /// # Errors
    ///
    /// As [`Faults::check`], and `InvalidInput` if their text has more than
    /// [`SHARED_FAULT_BYTES`](crate::limits::SHARED_FAULT_BYTES). `TimedOut` if a process that is
    /// stopped holds the shared faults.
    pub fn share(&self, member: &Member, faults: &Faults) -> Result<()> {
        faults.check()?;
        let script = faults.clone().into();
        let sharing = Sharing::start(member, &script)?;
        self.adopt(member, Plan::new(script, Sink::Shared(sharing)));
        Ok(())
    }

    fn adopt(&self, member: &Member, plan: SharedPlan) {
        let mut current = lock(&self.plan);
        lock(&plan).announce(member);
        self.active.store(*lock(&plan).script().faults() != Faults::new(), Relaxed);
        *current = plan;
        member.heal(None);
    }

    /// Logs the member's new name.
    pub(crate) fn announce(&self, member: &Member) {
        lock(&self.plan()).announce(member);
    }

    fn plan(&self) -> SharedPlan {
        lock(&self.plan).clone()
    }

    /// Which of the faults have fired, here or in a process that shares them.
    ///
    /// # Errors
    ///
    /// Only for shared faults: `Exhausted` if more have fired than the fabric could log, and
    /// `TimedOut` if a process that is stopped holds the shared faults.
    pub fn report(&self, member: &Member) -> Result<FaultReport> {
        lock(&self.plan()).report(Some(member))
    }

    /// Whether a registration is to be charged as [`Faults::enforce_memlock`] says.
    pub fn enforces_memlock(&self, member: &Member) -> bool {
        lock(&self.plan()).count(member, Kind::Memlock).is_some()
    }

    /// Counts an attempt to connect, and says how it is to fail if it is.
    pub fn next_connection(&self, member: &Member) -> Option<ConnectFault> {
        match lock(&self.plan()).count(member, Kind::Refuse) {
            Some(Effect::Refuse(fault)) => Some(fault),
            _ => None,
        }
    }

    /// Those that the process has lost on any fabric that shares the plan.
    pub(crate) fn lost_adapters(&self) -> Adapters {
        lock(&self.plan()).lost_adapters()
    }

    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    #[inline]
    pub(crate) fn next_request(
        &self,
        member: &Member,
        describe: impl FnOnce() -> Posted,
    ) -> Option<Box<Injection>> {
        if self.is_active() { self.draw(member, &describe()) } else { None }
    }

    #[cold]
    fn draw(&self, member: &Member, request: &Posted) -> Option<Box<Injection>> {
        // The outer lock keeps `set` from coming between the look at a plan and the store below.
        let current = lock(&self.plan);
        let (mut plan, mut injection) = (lock(&current), Injection::default());
        plan.draw((member, request), |fault, strike, draws| {
            injection.add(fault, strike, request, draws);
        });
        (injection.adapters, injection.plan) = (plan.lost_adapters(), Some(current.clone()));
        if plan.is_spent() && member.record().has_lost(injection.adapters) {
            self.active.store(false, Relaxed);
        }
        injection.is_needed(member).then(|| Box::new(injection))
    }
}
