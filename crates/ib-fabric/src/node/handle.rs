//! Joining a fabric, and leaving it.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};

use ib_provider::{Error, ErrorKind, Result};
use ib_sys::{Process, ServiceThread, lock, spawn_service, wake_promptly};

use super::runtime::Runtime;
use super::{registry, rendezvous};
use crate::faults::{Injector, Playback, check_process_name};
use crate::format::RingFormat;
use crate::limits;
use crate::member::{EventQueue, Member, Service};
use crate::port::Port;
use crate::shared::{Heap, Indices, PATIENTLY, RECEIVE_QUEUES, futex};
use crate::transport::requester::PathCounts;

/// A membership: while it lives, so do the process's slot and its three sleeping threads.
///
/// A forked child must not use one that it has inherited, nor any object made on it, but may drop
/// them. [`process`](Self::process) tells.
///
/// ```
#[doc = include_str!("doctest_node.txt")]
/// // `Toy` is a `RingFormat`. A process has one membership of each fabric.
/// let join = || Node::<Toy>::join("example", || Ok(Playback::default()));
/// let (first, second) = (join()?, join()?);
/// assert!(std::sync::Arc::ptr_eq(&first, &second));
/// # Ok::<(), ib_fabric::Error>(())
/// ```
pub struct Node<F> {
    pub(super) runtime: Arc<Runtime>,
    pub(super) heap: Mutex<Heap>,
    /// The counts of the queue pairs that have been destroyed.
    pub(super) retired: Mutex<PathCounts>,
    name: String,
    path: String,
    process: Process,
    threads: Mutex<Vec<ServiceThread>>,
    indices: Mutex<[Indices; 5]>,
    format: PhantomData<fn() -> F>,
}

/// The tables whose entries a process hands out.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Qp,
    Cq,
    Mr,
    Srq,
    Attachment,
}

/// The indices of each [`Table`]. A queue pair's own receive queue has the queue pair's index, so
/// SRQs come after those.
const TABLES: [(Range<u32>, &str); 5] = [
    (0..limits::QUEUE_PAIRS, "the embedded device allows a process {} queue pairs"),
    (0..limits::COMPLETION_QUEUES, "the embedded device allows a process {} CQs"),
    (0..limits::MEMORY_REGIONS, "the embedded device allows a process {} memory regions"),
    (limits::QUEUE_PAIRS..RECEIVE_QUEUES, "the embedded device allows a process {} SRQs"),
    (
        0..limits::MULTICAST_ATTACHMENTS,
        "the embedded device allows a process {} multicast attachments",
    ),
];

impl<F: RingFormat> Node<F> {
    /// This process's membership of the user's fabric `name`. If it has none, it joins or starts
    /// the fabric, with what `faults` gives. No fork interrupts that.
    ///
    /// # Errors
    ///
    /// Those of `faults`, and:
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `InvalidInput` | the name is empty or longer than [`NAME_BYTES`](limits::NAME_BYTES) |
    /// | `PermissionDenied` | another user holds the name |
    /// | `TimedOut` | the fabric's processes are all stopped |
    /// | `Exhausted` | the fabric is full, or the process has no descriptor, thread or address space left |
    /// | `Other` | the process has a limit on file size (`EFBIG`), or has 32 bits (`EOVERFLOW`) |
    pub fn join(name: &str, faults: fn() -> Result<Playback>) -> Result<Arc<Self>> {
        if !(1..=limits::NAME_BYTES).contains(&name.len()) {
            let text = "a fabric's name has 1 to {} bytes, but this one has {}";
            return Err(Error::out_of_bounds(text, limits::NAME_BYTES, name.len()));
        }
        let path = rendezvous::path(F::NAME, name);
        registry::find_or_join(&path, Self::settle_at_exit, || {
            let faults = faults()?;
            let runtime = Arc::new(Runtime::new(rendezvous::enter(&path, name)?, faults)?);
            let node = Self {
                runtime: runtime.clone(),
                heap: Mutex::default(),
                retired: Mutex::default(),
                name: name.into(),
                path: path.clone(),
                process: Process::current(),
                threads: Mutex::default(),
                indices: Mutex::new(TABLES.map(|(indices, _)| Indices::new(indices))),
                format: PhantomData,
            };
            runtime.member.lose(runtime.faults.lost_adapters());
            runtime.outages.catch_up(&runtime.member);
            node.start_threads(&mut lock(&node.threads))?;
            Ok((Arc::new(node), runtime))
        })
    }

    fn start_threads(&self, threads: &mut Vec<ServiceThread>) -> Result<()> {
        let (alive, is_alive) = mpsc::channel();
        threads.push(self.spawn("ibkit-listener", move |runtime| {
            // SAFETY: the node keeps the member until it has joined this thread, which uses no
            // robust mutex.
            unsafe { runtime.member.come_alive() };
            let _ = alive.send(());
            runtime.listen();
        })?);
        let _ = is_alive.recv();
        threads.push(self.spawn("ibkit-responder", Runtime::respond)?);
        threads.push(self.spawn("ibkit-timer", Runtime::run_timers::<F>)?);
        Ok(())
    }

    fn spawn(
        &self,
        name: &str,
        run: impl FnOnce(&Runtime) + Send + 'static,
    ) -> Result<ServiceThread> {
        let runtime = self.runtime.clone();
        Ok(spawn_service(name, move || {
            wake_promptly();
            run(&runtime);
        })?)
    }

    /// The membership's service of this type. The first call makes it with `new`, which gets a prefix for
    /// the names of abstract sockets that no other fabric has, and starts its `thread`.
    ///
    /// # Errors
    ///
    /// Those of `new`, and `Exhausted` if the thread cannot start.
    pub fn service<S: Service>(
        &self,
        thread: &str,
        new: impl FnOnce(&str) -> Result<S>,
    ) -> Result<Arc<S>> {
        let (mut threads, member) = (lock(&self.threads), self.member());
        let as_wanted =
            |service: Arc<dyn Service>| (service as Arc<dyn Any + Send + Sync>).downcast();
        if let Some(service) = member.services().find_map(|service| as_wanted(service).ok()) {
            return Ok(service);
        }
        let service = Arc::new(new(&self.path.replacen("ibkit", thread, 1))?);
        let (running, kept) = (service.clone(), service.clone());
        threads.push(self.spawn(thread, move |runtime| running.run(&runtime.member))?);
        lock(&member.services).push(kept);
        Ok(service)
    }
}

impl<F> Node<F> {
    /// The fabric's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The process that joined.
    #[inline(always)]
    pub fn process(&self) -> Process {
        self.process
    }

    /// That process's view of the fabric.
    #[inline(always)]
    pub fn member(&self) -> &Member {
        &self.runtime.member
    }

    /// Its faults.
    pub fn faults(&self) -> &Injector {
        &self.runtime.faults
    }

    /// Gives the process the name by which faults are [aimed](crate::Fault::process) at it.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is empty, is a number, or has anything but letters, digits and `-_.+`.
    pub fn set_process_name(&self, name: &str) -> Result<()> {
        check_process_name(name)?;
        self.member().set_name(name);
        self.faults().announce(self.member());
        Ok(())
    }

    /// Has `events` told of later changes to the device and to its `port`.
    pub fn add_context(&self, events: &Arc<EventQueue>, port: Port) {
        self.member().collect_port_events();
        self.member().events.add_context(events, port);
        self.runtime.outages.start(self.member());
    }

    pub(super) fn take_index(&self, table: Table) -> Result<u32> {
        let (indices, text) = &TABLES[table as usize];
        let full = || Error::with_numbers(ErrorKind::Exhausted, text, [indices.len() as u64, 0]);
        lock(&self.indices)[table as usize].take().ok_or_else(full)
    }

    pub(super) fn give_back(&self, table: Table, index: u32) {
        lock(&self.indices)[table as usize].give_back(index);
    }
}

impl<F> Drop for Node<F> {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if !self.process.is_current() {
            return std::mem::forget((threads, self.runtime.clone()));
        }
        self.runtime.stop();
        lock(&threads).drain(..).for_each(ServiceThread::join);
        self.member().leave();
    }
}

impl<F> fmt::Debug for Node<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({:?})", self.name)
    }
}

pub(super) fn stalled() -> Error {
    let text = "a process that is stopped is in the middle of a transfer with it";
    Error::new(ErrorKind::TimedOut, text)
}

/// Repeats `attempt` while it fails with [`TimedOut`](ErrorKind::TimedOut), for a second at most.
///
/// A call that must wait for another process's transfer gives up that way after a few
/// milliseconds, so that its caller can release its own locks between attempts.
///
/// # Errors
///
/// That of the last attempt.
pub fn patiently(mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    futex::poll_until(PATIENTLY, || {
        outcome = attempt();
        !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    });
    outcome
}
