//! Faults on demand.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ib_provider::{Error, ErrorKind, Result};
use ib_sys::lock;
use ib_uverbs::abi::{WcStatus, WrOpcode};

use crate::limits;
use crate::member::Member;
use crate::shared::Adapters;

const LONGEST_DELAY: Duration = Duration::from_secs(3600);
/// How long a late read is held back after its post, and again after it has been overtaken.
pub(crate) const READ_LATENESS: Duration = Duration::from_millis(20);

/// What is to go wrong with one process's requests. Give it to [`Injector::set`], or to
/// `ib_soft::Fabric::set_faults`.
///
/// What befalls a request is drawn when it is posted, so the same seed and the same order of posts
/// give the same faults.
///
/// ```
/// # use {ib_fabric::Faults, ib_uverbs::abi::WcStatus, std::time::Duration};
/// let faults = Faults::new()
///     .seed(7)
///     .fail_request(100, WcStatus::RETRY_EXC_ERR)
///     .drop_datagrams(0.05)
///     .delay(Duration::from_micros(100)..=Duration::from_millis(2));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Faults {
    seed: u64,
    failures: BTreeMap<u64, WcStatus>,
    /// By adapter, the request at which its port goes down.
    adapters: BTreeMap<u8, u64>,
    refusals: BTreeMap<u64, ConnectFault>,
    loss: f64,
    delay: Option<RangeInclusive<Duration>>,
    late_reads: bool,
    memlock: bool,
}

impl Faults {
    /// No faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses which datagrams are dropped and how long each delay is. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Fails the `nth` request that any send queue accepts, counting from 1, with `status`.
    /// Call it again to fail more.
    ///
    /// No data moves, and the rest follows as on hardware. An RC queue pair goes to ERR and
    /// flushes; a UC or UD one goes to SQE. If the status blames an RC peer, that goes to ERR too,
    /// with the event `QP_ACCESS_ERR`, `QP_REQ_ERR` or `QP_FATAL`. `FATAL_ERR` takes any queue pair
    /// to ERR, with `QP_FATAL`.
    pub fn fail_request(mut self, nth: u64, status: WcStatus) -> Self {
        self.failures.insert(nth, status);
        self
    }

    /// Takes the port of the adapter with this `index` down when the process comes to its `nth`
    /// request, on whichever adapter, counting as [`fail_request`](Self::fail_request) does.
    /// `soft1` has index 1. Call it again to fail more; for one adapter, the lowest `nth` counts.
    ///
    /// The port goes down after the earlier requests of that send queue, and before the `nth` moves
    /// any data. The adapter's contexts get `PORT_ERR`, and reliable requests from it or to it fail
    /// with `RETRY_EXC_ERR`. It is down for this process alone, and stays so while that is on the
    /// fabric, whatever faults are set later.
    ///
    /// ```
    /// let faults = ib_fabric::Faults::new().fail_adapter(1, 5000);
    /// assert!(faults.failing_adapters().eq([1]));
    /// ```
    pub fn fail_adapter(mut self, index: u8, nth: u64) -> Self {
        self.adapters.entry(index).and_modify(|first| *first = nth.min(*first)).or_insert(nth);
        self
    }

    /// The indices that [`fail_adapter`](Self::fail_adapter) has been given, lowest first.
    pub fn failing_adapters(&self) -> impl Iterator<Item = u8> {
        self.adapters.keys().copied()
    }

    /// Answers the `nth` attempt to connect, counting from 1, as a listener that rejects it would.
    pub fn reject_connection(mut self, nth: u64) -> Self {
        self.refusals.insert(nth, ConnectFault::Rejection);
        self
    }

    /// Ends the `nth` attempt to connect as one that is never answered does, but at once.
    pub fn time_out_connection(mut self, nth: u64) -> Self {
        self.refusals.insert(nth, ConnectFault::Timeout);
        self
    }

    /// Loses each UD or UC message with this probability, from 0 to 1. Its sender sees success.
    pub fn drop_datagrams(self, probability: f64) -> Self {
        Self { loss: probability, ..self }
    }

    /// Moves each request's data some time in `range` after its post, and completes it as long
    /// again after that, keeping each queue's order. Code that relies on the embedded device's
    /// instant completions then fails here, and not first on hardware.
    pub fn delay(self, range: RangeInclusive<Duration>) -> Self {
        Self { delay: Some(range), ..self }
    }

    /// Lets sends and writes overtake the reads before them, as on Soft-iWARP: the later request
    /// completes first, and only afterwards does the read fetch its data and complete. Code that
    /// takes one completion to stand for all earlier requests then sees stale bytes, as does code
    /// that lacks a fence.
    ///
    /// Each read is held back for 20 ms after its post, and for 20 ms after it is first overtaken.
    /// Reads keep their order among themselves. Neither an atomic nor a fenced request overtakes.
    pub fn late_reads(self) -> Self {
        Self { late_reads: true, ..self }
    }

    /// Charges registrations against `ulimit -l`, in whole pages, as the kernel does. The device
    /// pins no memory, so by default there is no such limit.
    pub fn enforce_memlock(self) -> Self {
        Self { memlock: true, ..self }
    }

    /// Fails if a number in them makes no sense.
    pub fn check(&self) -> Result<()> {
        let fault = if !(0.0..=1.0).contains(&self.loss) {
            format!("a probability lies between 0 and 1, and {} does not", self.loss)
        } else if self.failures.contains_key(&0)
            || self.refusals.contains_key(&0)
            || self.adapters.values().any(|nth| *nth == 0)
        {
            "requests and connections count from 1, so there is no number 0 to fail".into()
        } else if let Some(index) = self.failing_adapters().find(|it| *it >= limits::ADAPTERS) {
            format!("an adapter's index is below {}, and {index} is not", limits::ADAPTERS)
        } else if self.failures.values().any(|status| *status == WcStatus::SUCCESS) {
            "a request cannot fail with SUCCESS".into()
        } else if let Some(range) = &self.delay
            && (range.is_empty() || *range.end() > LONGEST_DELAY)
        {
            format!("the delay {range:?} must run from short to long, up to {LONGEST_DELAY:?}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, fault))
    }
}

/// How an attempt to connect is made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectFault {
    /// The listener rejects it.
    Rejection,
    /// Nothing answers it.
    Timeout,
}

/// What the faults have in store for one request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Injection {
    pub(crate) failure: Option<WcStatus>,
    pub(crate) lost: bool,
    /// The adapters that are lost by the time that its turn comes.
    pub(crate) adapters: Adapters,
    /// When its data may move, and when it may complete.
    pub(crate) times: Option<(Instant, Instant)>,
    /// For a late read, the time until which it is held back.
    pub(crate) lands: Option<Instant>,
}

/// The faults of a process on one fabric.
#[derive(Debug)]
pub struct Injector {
    active: AtomicBool,
    plan: Mutex<Arc<Mutex<Plan>>>,
}

/// Faults, and how far a process has got through them.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    faults: Faults,
    requests: u64,
    connections: u64,
}

impl Plan {
    pub(crate) fn new(faults: &Faults) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { faults: faults.clone(), ..Self::default() }))
    }

    /// The adapters whose request has been posted.
    fn lost_adapters(&self) -> Adapters {
        let due = self.faults.adapters.iter().filter(|(_, nth)| **nth <= self.requests);
        due.fold(Adapters::default(), |all, (index, _)| all.with(*index))
    }

    /// Whether it has nothing to do but fail adapters, and their requests have all been posted.
    fn is_spent(&self) -> bool {
        let Faults { seed: _, failures, adapters, refusals, loss, delay, late_reads, memlock } =
            &self.faults;
        let has_others = !failures.is_empty()
            || !refusals.is_empty()
            || *loss > 0.0
            || delay.is_some()
            || *late_reads
            || *memlock;
        !has_others && adapters.values().max().is_some_and(|last| *last <= self.requests)
    }
}

impl Injector {
    pub(crate) fn new(plan: Arc<Mutex<Plan>>) -> Self {
        let active = AtomicBool::new(lock(&plan).faults != Faults::new());
        Self { active, plan: Mutex::new(plan) }
    }

    /// Replaces the faults, and starts to count requests and connections anew.
    pub fn set(&self, faults: &Faults) -> Result<()> {
        faults.check()?;
        let mut plan = lock(&self.plan);
        *plan = Plan::new(faults);
        self.active.store(*faults != Faults::new(), Relaxed);
        Ok(())
    }

    fn plan(&self) -> Arc<Mutex<Plan>> {
        lock(&self.plan).clone()
    }

    /// Whether [`Faults::enforce_memlock`] is in force.
    pub fn enforces_memlock(&self) -> bool {
        lock(&self.plan()).faults.memlock
    }

    /// Counts an attempt to connect, and says how it is to fail if it is.
    pub fn next_connection(&self) -> Option<ConnectFault> {
        let plan = self.plan();
        let Plan { faults, connections, .. } = &mut *lock(&plan);
        *connections += 1;
        faults.refusals.get(connections).copied()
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
    pub(crate) fn next_request(&self, member: &Member, opcode: WrOpcode) -> Injection {
        if self.is_active() { self.draw(member, opcode) } else { Injection::default() }
    }

    #[cold]
    fn draw(&self, member: &Member, opcode: WrOpcode) -> Injection {
        // The outer lock keeps `set` from coming between the look at a plan and the store below.
        let current = lock(&self.plan);
        let mut plan = lock(&current);
        plan.requests += 1;
        let adapters = plan.lost_adapters();
        if plan.is_spent() && member.record().has_lost(adapters) {
            self.active.store(false, Relaxed);
        }
        let Plan { faults, requests: count, .. } = &*plan;
        let [loss, before, after] = [0, 1, 2].map(|n| uniform(faults.seed, *count * 3 + n));
        let times = faults.delay.as_ref().map(|range| {
            let delay = |share| *range.start() + (*range.end() - *range.start()).mul_f64(share);
            let moves = Instant::now() + delay(before);
            (moves, moves + delay(after))
        });
        let is_late = faults.late_reads && opcode == WrOpcode::RDMA_READ;
        let lands = is_late.then(|| Instant::now() + READ_LATENESS);
        let (failure, lost) = (faults.failures.get(count).copied(), loss < faults.loss);
        Injection { failure, lost, adapters, times, lands }
    }
}

/// The `n`th number in `[0, 1)` of SplitMix64. It is spelled out so that a seed means the same
/// in every release.
fn uniform(seed: u64, n: u64) -> f64 {
    let mut z = seed.wrapping_add(n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((z ^ z >> 31) >> 11) as f64 / (1u64 << 53) as f64
}
