//! The calling process's place in the fabric's file, and what it can tell of the others.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ib_sys::lock;
use ib_uverbs::abi::MwType;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;

use super::events::EventRouter;
use super::timers::Timers;
use super::turns::Turns;
use crate::shared::{
    Adapters, Kind, Lock, MemberId, MemberRecord, REMOVED, SLOTS, Slot, Space, Tables, UNWATCHED,
    Uninherited, Window, futex,
};

/// A part of the device, such as its connection manager, that has a thread and lasts as long as the
/// membership. [`Node::service`](crate::Node::service) starts it.
pub trait Service: Any + Send + Sync {
    /// The thread's work, until the member [is stopping](Member::is_stopping).
    fn run(&self, member: &Member);
    /// Has the thread look at the member again.
    fn wake(&self);
    /// Is called once, when the process loses the device.
    fn device_removed(&self, _member: &Member) {}
    /// Hands the fabric any work that the program has posted and the thread has yet to see.
    /// It may give up on a lock after `patience`.
    fn catch_up(&self, _patience: Duration) {}
}

/// What only its owner knows of a memory window.
pub(crate) struct WindowState {
    pub(crate) kind: MwType,
    /// The key of the region that it was last bound to.
    pub(crate) region: u32,
}

/// The calling process on one fabric.
pub struct Member {
    pub(crate) space: Space,
    pub(crate) id: MemberId,
    pub(crate) events: EventRouter,
    pub(crate) timers: Timers,
    pub(crate) services: Mutex<Vec<Arc<dyn Service>>>,
    /// By the index in their keys. Whoever opens a window holds this lock.
    pub(crate) windows: Mutex<HashMap<u32, WindowState>>,
    /// The queue pairs whose front request waits only for another process to run.
    pub(crate) stalled: Mutex<BTreeSet<u32>>,
    pub(super) name: Mutex<String>,
    /// Whoever starts or heals a partition holds this.
    pub(super) cutting: Mutex<()>,
    stopping: AtomicBool,
    /// Held so that other processes can be answered when this one has run out of descriptors.
    spare: Mutex<Option<Uninherited>>,
    /// For each slot, the last member into which `process_vm_*` was not let.
    refusals: Box<[AtomicU32]>,
    clearing_up: Mutex<()>,
}

pub(crate) fn event_fd() -> nix::Result<Uninherited> {
    Uninherited::new(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map(Into::into))
}

impl Member {
    /// Its name on the fabric.
    pub fn id(&self) -> MemberId {
        self.id
    }

    /// Whether the process is leaving the fabric.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// The turns of the fabric's processes, this one included, that share its PID namespace.
    pub fn turns(&self) -> Turns {
        Turns::of(self.space.slots().filter_map(|slot| self.visible_thread(slot)))
    }

    /// Has the [`Mirror`](crate::Mirror) of one of its CQs catch up, and queues the events.
    pub fn sync_cq(&self, index: u32) {
        self.collect(Kind::Cq, index);
    }

    /// Runs `pause`, which must be brief, and then sees to the CQs that peers have written to.
    /// Meanwhile they wake no thread for that, which under a stream costs more than the messages.
    pub fn poll_after(&self, pause: impl FnOnce()) {
        let is_polling = &self.record().is_polling.0;
        is_polling.store(1, Relaxed);
        pause();
        is_polling.store(0, Relaxed);
        // Pairs with the fence in `View::flag`: a peer sees the store, or this sees its flag.
        fence(SeqCst);
        self.collect_flagged(Kind::Cq);
    }

    /// Whether the process has lost the device.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.record().outage.load(Relaxed) & REMOVED != 0
    }

    /// Whether the port of this [adapter](crate::Port::adapter) is up for the process.
    pub fn port_is_active(&self, adapter: u8) -> bool {
        self.space.header().is_up(self.record(), adapter)
    }

    /// Whether packets get from the process's `adapter` to a member's and back: both ports are up,
    /// and no partition lies between them.
    pub fn has_link_to(&self, adapter: u8, (other, theirs): (MemberId, u8)) -> bool {
        self.port_is_active(adapter)
            && self.space.header().is_up(self.space.member(other.slot()), theirs)
            && self.reaches(other.slot())
            && self.hears(other.slot())
    }

    /// How many datagrams on the fabric have been dropped for their Q_Key.
    pub fn bad_qkeys(&self) -> u32 {
        self.space.header().bad_qkeys.0.load(Relaxed)
    }

    /// Takes one [adapter](crate::Port::adapter)'s port down or brings it up, for every member.
    pub fn set_port_active(&self, adapter: u8, active: bool) {
        self.space.header().set_port_active(adapter, active);
        self.announce();
    }

    /// Removes the device from every member, present and to come.
    pub fn remove_device(&self) {
        let space = &self.space;
        // A newcomer takes its slot and then reads this, so it sees the store or is reached below.
        space.header().removed.store(1, SeqCst);
        space.slots().for_each(|slot| _ = space.member(slot).outage.fetch_or(REMOVED, SeqCst));
        self.announce();
    }

    /// Runs `work` with room for one more descriptor, which it must close again.
    pub fn with_spare_descriptor<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut spare = lock(&self.spare);
        *spare = None;
        let result = work();
        *spare = event_fd().ok();
        result
    }

    /// `id` must have been taken in `space`, and its window mapped.
    pub(crate) fn new(space: Space, id: MemberId, spare: Uninherited) -> Self {
        Self {
            events: EventRouter::new(space.header()),
            space,
            id,
            timers: Timers::default(),
            services: Mutex::default(),
            windows: Mutex::default(),
            stalled: Mutex::default(),
            name: Mutex::default(),
            cutting: Mutex::default(),
            stopping: AtomicBool::new(false),
            spare: Mutex::new(Some(spare)),
            refusals: (0..SLOTS).map(|_| AtomicU32::new(0)).collect(),
            clearing_up: Mutex::default(),
        }
    }

    /// Shows the member as alive until the calling thread ends.
    ///
    /// # Safety
    ///
    /// `self` must outlive the thread, which must use no robust mutex.
    pub(crate) unsafe fn come_alive(&self) {
        let record = self.record();
        let namespace = std::fs::metadata("/proc/thread-self/ns/pid").map_or(0, |it| it.ino());
        record.pid_namespace.store(namespace, Relaxed);
        record.is_polling.0.store(0, Relaxed);
        // The life comes last, so whoever sees it finds the namespace and the iovecs set.
        let futexes = record.remote_iovs.iter().map(|iov| &iov.futex).chain([&record.life]);
        // SAFETY: the list and the futexes are mapped for as long as `self` lives.
        if !unsafe { record.robust_list.watch(futexes) } {
            record.life.word.store(UNWATCHED, SeqCst);
        }
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.wake(self.slot());
        self.timers.wake();
        self.services().for_each(|service| service.wake());
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = Arc<dyn Service>> + use<> {
        lock(&self.services).clone().into_iter()
    }

    /// Gives up the slot, once the threads have ended.
    pub(crate) fn leave(&self) {
        self.record().life.word.store(0, SeqCst);
        self.clear_up(self.slot());
        self.space.set_lock(self.slot(), libc::F_UNLCK);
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
        self.space.window(self.slot()).expect("a member's own tables are mapped when it joins")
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

    /// Wakes a member's responder thread.
    pub(crate) fn wake(&self, slot: Slot) {
        let waker = &self.space.member(slot).waker.0;
        // Pairs with the responder's load before it looks for work.
        waker.fetch_add(1, Release);
        futex::wake(waker);
    }

    /// Queues the events that are marked on one of its objects.
    pub(crate) fn collect(&self, kind: Kind, index: u32) {
        if self.events.collect(self.tables(), (kind, index)) && kind == Kind::Qp {
            self.timers.add(index, Instant::now());
        }
    }

    pub(crate) fn collect_flagged(&self, kind: Kind) {
        self.tables().flagged[kind as usize].drain(|index| self.collect(kind, index));
    }

    /// Takes these adapters' ports down for this process, for as long as it is a member.
    #[cold]
    pub(crate) fn lose(&self, adapters: Adapters) {
        if !self.record().has_lost(adapters) {
            self.record().lose(adapters);
            self.collect_port_events();
        }
    }

    /// Acts on each change to a port or the device since the last call.
    pub(crate) fn collect_port_events(&self) {
        self.events.collect_port_events(self.space.header(), self.record(), |mut qps| {
            self.services().for_each(|service| service.device_removed(self));
            qps.sort_unstable();
            qps.into_iter().for_each(|qp| self.timers.add(qp, Instant::now()));
        });
    }

    fn announce(&self) {
        self.collect_port_events();
        self.space.slots().filter(|&slot| self.is_alive(slot)).for_each(|slot| self.wake(slot));
    }

    /// The thread by which `process_vm_*` reaches the living member in `slot`, unless that is known
    /// to fail. Only a [list](crate::shared::remote_iov) of that member's keeps the call from
    /// whoever has the thread's id later.
    pub(crate) fn thread_of(&self, slot: Slot) -> Option<Pid> {
        let (thread, id) = (self.visible_thread(slot)?, self.space.member(slot).id.load(Relaxed));
        let ends = [self.space.member(slot), self.record()];
        let is_allowed = ends.iter().all(|it| it.requires_proxy.load(Relaxed) == 0);
        (is_allowed && self.refusals[slot.index()].load(Relaxed) != id).then_some(thread)
    }

    /// Has every copy between this process's ordinary memory and another process go by proxy.
    pub fn require_proxy(&self) {
        self.record().requires_proxy.store(1, SeqCst);
    }

    /// A thread of the living member in `slot`, if its id means the same in this process.
    fn visible_thread(&self, slot: Slot) -> Option<Pid> {
        let (theirs, ours) = (self.space.member(slot), self.record());
        let (thread, namespace) = (theirs.thread()?, theirs.pid_namespace.load(Relaxed));
        (namespace != 0 && namespace == ours.pid_namespace.load(Relaxed)).then_some(thread)
    }

    pub(crate) fn note_refusal(&self, slot: Slot) {
        self.refusals[slot.index()].store(self.space.member(slot).id.load(Relaxed), Relaxed);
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

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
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
