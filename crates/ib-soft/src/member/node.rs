//! What a member's threads share.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ib_verbs::Result;
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;

use super::agent::Agenda;
use super::events::Switchboard;
use super::liveness::UNWATCHED;
use super::{Uninherited, door, lock};
use crate::cm::Cm;
use crate::environment::Progress;
use crate::faults::Injector;
use crate::limits;
use crate::outages::Outages;
use crate::shared::futex;
use crate::shared::records::{Lock, MemberId, MemberRecord, REMOVED, SLOTS, Slot, Tables};
use crate::shared::space::{Space, Window};
use crate::wire::Requester;

const CHUNK: usize = 256;

/// The requester's side of a queue pair, if its index is in use.
type QpCell = Mutex<Option<Box<Requester>>>;

fn spare_descriptor() -> nix::Result<Uninherited> {
    Uninherited::new(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map(Into::into))
}

pub(crate) struct Node {
    pub(crate) space: Space,
    pub(crate) id: MemberId,
    pub(crate) switchboard: Switchboard,
    pub(crate) agenda: Agenda,
    pub(crate) faults: Injector,
    pub(crate) outages: Option<Outages>,
    pub(crate) cm: Cm,
    /// See [`Fabric::be_patient`](crate::Fabric::be_patient).
    pub(crate) patient: AtomicBool,
    pub(super) listener: UnixListener,
    pub(super) stop_signal: EventFd,
    stopping: AtomicBool,
    /// Held so that other processes can be answered when this one has run out of descriptors.
    spare: Mutex<Option<Uninherited>>,
    /// Allocated in chunks that never move, so that a post finds its queue pair without a lock.
    qps: [OnceLock<Box<[QpCell; CHUNK]>>; limits::QUEUE_PAIRS as usize / CHUNK],
    /// For each slot, the last member into which `process_vm_*` was not let.
    refusals: Box<[AtomicU32]>,
    clearing_up: Mutex<()>,
    /// Declared last, so that it is dropped once the file has been closed.
    pub(super) open: Arc<()>,
}

impl Node {
    pub(super) fn new(
        file: OwnedFd,
        listener: UnixListener,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let space = Space::open(file).map_err(door::failed)?;
        let stop_signal = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(door::failed)?;
        let spare = spare_descriptor().map_err(door::failed)?;
        let id = space.take_slot()?;
        space.window(id.slot()).ok_or_else(|| door::failed(Errno::ENOMEM))?;
        Ok(Self {
            switchboard: Switchboard::new(space.hub()),
            space,
            id,
            agenda: Agenda::default(),
            faults: Injector::new(progress.as_ref().map(|it| it.plan.clone())),
            outages: progress.map(|it| Outages::new(it.schedule)),
            cm: Cm::default(),
            patient: AtomicBool::new(false),
            listener,
            stop_signal,
            stopping: AtomicBool::new(false),
            spare: Mutex::new(Some(spare)),
            qps: std::array::from_fn(|_| OnceLock::new()),
            refusals: (0..SLOTS).map(|_| AtomicU32::new(0)).collect(),
            clearing_up: Mutex::default(),
            open: Arc::default(),
        })
    }

    /// Shows the member as alive until the calling thread ends.
    ///
    /// # Safety
    ///
    /// `self` must outlive the thread, which must use no robust mutex.
    pub(super) unsafe fn come_alive(&self) {
        let member = self.record();
        let namespace = std::fs::metadata("/proc/thread-self/ns/pid").map_or(0, |it| it.ino());
        member.pid_namespace.store(namespace, Relaxed);
        // The life comes last, so whoever sees it finds the namespace and the gates set.
        let futexes = member.gates.iter().map(|gate| &gate.futex).chain([&member.life]);
        // SAFETY: the list and the futexes are mapped for as long as `self` lives.
        if !unsafe { member.robust_list.watch(futexes) } {
            member.life.word.store(UNWATCHED, SeqCst);
        }
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        let _ = self.stop_signal.write(1);
        self.ring(self.slot());
        self.agenda.wake();
        self.cm.wake();
    }

    pub(crate) fn is_patient(&self) -> bool {
        self.patient.load(Relaxed)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Gives up the slot, once the threads have ended.
    pub(super) fn leave(&self) {
        self.record().life.word.store(0, SeqCst);
        self.clear_up(self.slot());
        self.space.set_lock(self.slot(), libc::F_UNLCK);
    }

    /// Cuts a forked child's copy off from the fabric. It is async-signal-safe.
    ///
    /// # Safety
    ///
    /// The node must never be used or dropped afterwards.
    pub(super) unsafe fn abandon(&self) {
        self.space.unshare(self.slot());
        let fds = [
            self.listener.as_raw_fd(),
            self.stop_signal.as_raw_fd(),
            self.space.file().as_raw_fd(),
        ];
        for fd in fds.into_iter().chain(self.space.own_opening().map(|fd| fd.as_raw_fd())) {
            // SAFETY: their owners will not use or close them again.
            unsafe { libc::close(fd) };
        }
    }

    #[inline]
    pub(crate) fn slot(&self) -> Slot {
        self.id.slot()
    }

    #[inline(always)]
    pub(crate) fn record(&self) -> &MemberRecord {
        self.space.member(self.slot())
    }

    #[inline]
    pub(crate) fn window(&self) -> Window<'_> {
        self.space.window(self.slot()).expect("a node's own tables are mapped when it is made")
    }

    #[inline]
    pub(crate) fn tables(&self) -> &Tables {
        self.window().tables()
    }

    #[inline(always)]
    pub(crate) fn is_alive(&self, slot: Slot) -> bool {
        slot == self.slot() || self.space.is_alive(slot)
    }

    pub(crate) fn is_gone(&self, id: MemberId) -> bool {
        id != self.id && self.space.is_gone(id)
    }

    /// Frees the memory of the dead member in `slot`, if that can be done now.
    pub(crate) fn clear_up(&self, slot: Slot) {
        let _alone = lock(&self.clearing_up);
        self.space.clear_up(slot, Some(self.id));
    }

    #[inline]
    pub(crate) fn is_removed(&self) -> bool {
        self.record().outage.load(Relaxed) & REMOVED != 0
    }

    #[inline(always)]
    pub(crate) fn port_is_active(&self) -> bool {
        self.space.hub().port_changes.load(Relaxed).is_multiple_of(2)
            && self.is_plugged_in(self.slot())
    }

    /// Whether the member in `slot` has no outage of its own.
    #[inline(always)]
    pub(crate) fn is_plugged_in(&self, slot: Slot) -> bool {
        self.space.member(slot).outage.load(Relaxed) == 0
    }

    /// Wakes a member's responder thread.
    pub(crate) fn ring(&self, slot: Slot) {
        let doorbell = &self.space.member(slot).doorbell.0;
        // Pairs with the responder's load before it looks for work.
        doorbell.fetch_add(1, Release);
        futex::wake(doorbell);
    }

    /// The cell of a queue pair, if any in its chunk has ever been made.
    #[inline(always)]
    pub(crate) fn qp(&self, index: u32) -> Option<&QpCell> {
        self.qps.get(index as usize / CHUNK)?.get()?.get(index as usize % CHUNK)
    }

    pub(crate) fn install_qp(&self, index: u32, requester: Requester) {
        let chunk = &self.qps[index as usize / CHUNK];
        let cells = chunk.get_or_init(|| Box::new(std::array::from_fn(|_| Mutex::default())));
        *lock(&cells[index as usize % CHUNK]) = Some(Box::new(requester));
    }

    /// The thread by which `process_vm_*` reaches the living member in `slot`, unless that is known
    /// to fail. Only a [gate](crate::shared::gate) keeps the call from whoever has that id later.
    pub(crate) fn thread_of(&self, slot: Slot) -> Option<Pid> {
        let (theirs, ours) = (self.space.member(slot), self.record());
        let (thread, namespace) = (theirs.thread()?, theirs.pid_namespace.load(Relaxed));
        let is_meant_here = namespace != 0 && namespace == ours.pid_namespace.load(Relaxed);
        let is_refused = self.refusals[slot.index()].load(Relaxed) == theirs.id.load(Relaxed);
        (is_meant_here && !is_refused).then_some(thread)
    }

    pub(crate) fn note_refusal(&self, slot: Slot) {
        self.refusals[slot.index()].store(self.space.member(slot).id.load(Relaxed), Relaxed);
    }

    /// Runs `work` with room for one more descriptor, which it must close again.
    pub(crate) fn with_spare_descriptor<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut spare = lock(&self.spare);
        *spare = None;
        let result = work();
        *spare = spare_descriptor().ok();
        result
    }

    /// Takes a shared lock, from its holder if that has gone. `None` if patience runs out, which
    /// it does when the holder is a stopped process.
    #[inline(always)]
    pub(crate) fn acquire<'a>(&self, lock: &'a Lock, patience: Duration) -> Option<Held<'a>> {
        // Pairs with the release in `Held`'s drop.
        let taken = lock.0.compare_exchange(0, self.id.0, Acquire, Relaxed).is_ok();
        if taken || self.contend(lock, patience) { Some(Held(lock)) } else { None }
    }

    #[cold]
    fn contend(&self, lock: &Lock, patience: Duration) -> bool {
        futex::poll_until(patience, || {
            let holder = lock.0.load(Relaxed);
            (holder == 0 || self.is_gone(MemberId(holder)))
                && lock.0.compare_exchange(holder, self.id.0, Acquire, Relaxed).is_ok()
        })
    }
}

/// A shared lock that this process holds.
pub(crate) struct Held<'a>(pub(crate) &'a Lock);

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}
