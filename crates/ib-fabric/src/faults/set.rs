//! The faults that a process asks for.

use std::ops::RangeInclusive;
use std::time::Duration;

use ib_provider::Result;
use ib_uverbs::abi::WcStatus;

use super::aim::Aim;
use super::fault::{ConnectFault, Effect, Fault, Kind, When};

/// What is to go wrong with one process's requests. Give it to
/// [`Injector::set`](crate::Injector::set), or to `ib_soft::Fabric::set_faults`.
///
/// What befalls a request is drawn when it is posted, so the same seed and the same order of posts
/// give the same faults. As text, they are a [`Script`](crate::Script).
///
/// ```
/// # use {ib_fabric::{Faults, abi::WcStatus}, std::time::Duration};
/// let faults = Faults::new()
///     .seed(7)
///     .fail_request(100, WcStatus::RETRY_EXC_ERR)
///     .drop_datagrams(0.05)
///     .delay(Duration::from_micros(100)..=Duration::from_millis(2));
/// assert!(faults.check().is_ok());
/// assert!(faults.drop_datagrams(1.5).check().is_err());
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Faults {
    pub(super) seed: u64,
    /// Sorted, so that the order of the calls that built it makes no difference.
    pub(super) list: Vec<Fault>,
}

impl Faults {
    /// No faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Decides all that is left to chance. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Adds a fault. It replaces one of the same sort and aim, unless they differ in their
    /// [`nth`](Fault::nth). Where both strike a request, an aimed fault's values count before those
    /// of one that is not aimed, and any fault's before those of chaos.
    ///
    /// ```
    /// # use ib_fabric::{Fault, Faults, Opcode};
    /// let faults = Faults::new().with(Fault::lost_ack().chance(0.1).opcode(Opcode::Write).qp(2));
    /// assert_eq!(faults.to_string(), "lost-ack=0.1@op=write@qp=2");
    /// ```
    pub fn with(mut self, fault: Fault) -> Self {
        match self.list.binary_search_by(|it| place(it).cmp(&place(&fault))) {
            Ok(at) => match (fault.kind(), self.list[at].when, fault.when) {
                (Kind::AdapterDown(_), When::Nth(old), When::Nth(new)) if old < new => {}
                _ => self.list[at] = fault,
            },
            Err(at) => self.list.insert(at, fault),
        }
        self
    }

    /// Adds [all that correct code must survive](Fault::chaos), with each failure at
    /// [1 in 100](Fault::CHAOS_RATE).
    pub fn chaos(self) -> Self {
        self.with(Fault::chaos(Fault::CHAOS_RATE))
    }

    /// Carries the `nth` RC request out and then fails it, since
    /// [its acknowledgement is lost](Fault::lost_ack). Call it again to lose more.
    pub fn lose_ack(self, nth: u64) -> Self {
        self.with(Fault::lost_ack().nth(nth))
    }

    /// Fails the `nth` request that any send queue accepts, counting from 1, with `status`.
    /// Call it again to fail more.
    ///
    /// No data moves, and the rest follows as on hardware. An RC queue pair goes to ERR and
    /// flushes; a UC or UD one goes to SQE. If the status blames an RC peer, that goes to ERR too,
    /// with the event `QP_ACCESS_ERR`, `QP_REQ_ERR` or `QP_FATAL`. `FATAL_ERR` takes any queue pair
    /// to ERR, with `QP_FATAL`.
    pub fn fail_request(self, nth: u64, status: WcStatus) -> Self {
        self.with(Fault::fail(status).nth(nth))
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
    pub fn fail_adapter(self, index: u8, nth: u64) -> Self {
        self.with(Fault::new(Effect::AdapterDown(index)).nth(nth))
    }

    /// The indices that [`fail_adapter`](Self::fail_adapter) has been given, lowest first.
    pub fn failing_adapters(&self) -> impl Iterator<Item = u8> {
        self.list.iter().filter_map(|fault| match fault.effect {
            Effect::AdapterDown(index) => Some(index),
            _ => None,
        })
    }

    /// Answers the `nth` attempt to connect, counting from 1, as a listener that rejects it would.
    pub fn reject_connection(self, nth: u64) -> Self {
        self.with(Fault::new(Effect::Refuse(ConnectFault::Rejection)).nth(nth))
    }

    /// Ends the `nth` attempt to connect as one that is never answered does, but at once.
    pub fn time_out_connection(self, nth: u64) -> Self {
        self.with(Fault::new(Effect::Refuse(ConnectFault::Timeout)).nth(nth))
    }

    /// Loses each UD or UC message with this probability, from 0 to 1. Its sender sees success.
    pub fn drop_datagrams(self, probability: f64) -> Self {
        self.with(Fault::lost_datagram().chance(probability))
    }

    /// Moves each request's data some time in `range` after its post, and completes it as long
    /// again after that, keeping each queue's order. Code that relies on the embedded device's
    /// instant completions then fails here, and not first on hardware.
    pub fn delay(self, range: RangeInclusive<Duration>) -> Self {
        self.with(Fault::delay(range))
    }

    /// Lets sends and writes overtake the reads before them, as on Soft-iWARP: the later request
    /// completes first, and only afterwards does the read fetch its data and complete. Code that
    /// takes one completion to stand for all earlier requests then sees stale bytes, as does code
    /// that lacks a fence. InfiniBand keeps completions in order: for what it allows, use
    /// [`Fault::reorder`].
    ///
    /// Each read is held back for 20 ms after its post, and for 20 ms after it is first overtaken.
    /// Reads keep their order among themselves. Neither an atomic nor a fenced request overtakes.
    pub fn late_reads(self) -> Self {
        self.with(Fault::late_read())
    }

    /// Charges registrations against `ulimit -l`, in whole pages, as the kernel does. The device
    /// pins no memory, so by default there is no such limit.
    pub fn enforce_memlock(self) -> Self {
        self.with(Fault::new(Effect::Memlock))
    }

    /// Checks that they make sense.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a probability outside 0 to 1, a count of 0, a delay that is too long, a
    /// failure with `SUCCESS`, or an aim that the fault cannot have.
    pub fn check(&self) -> Result<()> {
        self.list.iter().try_for_each(Fault::check)
    }
}

/// Where a fault stands in the list. Two with the same place cannot both be there.
fn place(fault: &Fault) -> (Kind, &Aim, Option<u64>) {
    let nth = match (fault.kind(), fault.when) {
        (Kind::AdapterDown(_), _) => None,
        (_, When::Nth(nth)) => Some(nth),
        _ => None,
    };
    (fault.kind(), &fault.aim, nth)
}
