//! The records in the fabric's file. All fields are atomics and all zeroes is a valid, idle state,
//! so a record may be read at any time, even after its owner has died and its pages are discarded.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use ib_provider::ring::Cursor;
use ib_types::{Gid, Lid, Qpn};
use ib_uverbs::abi::{EventType, QpState};
use zerocopy::transmute;

use super::faults::{Cut, INBOUND, OUTBOUND, Text};
use super::futex::{RobustFutex, RobustList};
use super::remote_iov::RemoteIov;
use crate::format::Shape;
use crate::limits;
use crate::port::{Address, Port};

/// Changes with any record here, so that two builds that differ never share a fabric.
pub(crate) const LAYOUT_VERSION: u32 = 11;

const SLOT_BITS: u32 = 9;
const QP_BITS: u32 = limits::QUEUE_PAIRS.ilog2();
pub(crate) const SLOTS: usize = 1 << SLOT_BITS;
pub(crate) const ADAPTERS: usize = limits::ADAPTERS as usize;
/// The hazard slots of one member.
pub(crate) const HAZARDS: usize = 64;
/// How many of those, the first, are for other processes.
pub(crate) const PEER_HAZARDS: usize = 40;
pub(crate) const RECEIVE_QUEUES: u32 = limits::QUEUE_PAIRS + limits::SHARED_RECEIVE_QUEUES;

/// A member's place in the fabric, from 1. It is reused after the member has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(u16);

impl Slot {
    pub(crate) fn new(number: u32) -> Self {
        Self((number % SLOTS as u32) as u16)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % SLOTS
    }

    /// A QP number is its member's slot and then its index there.
    pub(crate) fn qpn(self, qp: u32) -> Qpn {
        Qpn::new(u32::from(self.0) << QP_BITS | qp)
    }

    pub(crate) fn of_qpn(qpn: Qpn) -> (Self, u32) {
        (Self::new(qpn.get() >> QP_BITS), qpn.get() % limits::QUEUE_PAIRS)
    }
}

/// Names a process on a fabric, and no later one: its slot, under a count of joins. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberId(pub u32);

impl MemberId {
    pub(crate) fn new(slot: Slot, join: u32) -> Self {
        Self(join << SLOT_BITS | u32::from(slot.0))
    }

    pub(crate) fn slot(self) -> Slot {
        Slot::new(self.0)
    }

    /// Its place in the order of joining, from 1.
    pub(crate) fn number(self) -> u32 {
        (self.0 >> SLOT_BITS) + 1
    }
}

/// Keeps a word that is often written off the cache lines of those that are only read.
#[repr(C, align(64))]
pub(crate) struct Line<T>(pub(crate) T);

/// The start of the file, which is never discarded.
#[repr(C)]
pub(crate) struct Header {
    /// How often each adapter's port has gone down or come up. It is down while that is odd.
    port_changes: [AtomicU32; ADAPTERS],
    /// Whether any of those may have changed. It is set first, and never cleared.
    ports_have_changed: AtomicU32,
    /// Whether the device has been removed from every member, present and to come.
    pub(crate) removed: AtomicU32,
    pub(crate) joins: AtomicU32,
    /// The highest slot ever taken.
    pub(crate) last_slot: AtomicU32,
    pub(crate) bad_qkeys: Line<AtomicU32>,
    pub(crate) members: [MemberRecord; SLOTS],
    pub(crate) ports: Bindings,
    pub(crate) faults: SharedFaults,
}

/// The faults that a member has set for those that join later.
#[repr(C)]
pub(crate) struct SharedFaults {
    pub(crate) lock: Lock,
    /// That member; 0 if there is none.
    pub(crate) owner: AtomicU32,
    /// How often they have been set.
    pub(crate) generation: AtomicU32,
    /// Whether the log lacks a line.
    pub(crate) is_log_full: AtomicU32,
    pub(crate) script: Text<{ limits::SHARED_FAULT_BYTES }>,
    pub(crate) log: Text<{ 1 << 22 }>,
}

impl Header {
    /// How often an adapter's port has gone down or come up. It is down while this is odd.
    pub(crate) fn port_changes(&self, adapter: u8) -> u32 {
        self.port_changes[usize::from(adapter) % ADAPTERS].load(Relaxed)
    }

    pub(crate) fn set_port_active(&self, adapter: u8, active: bool) {
        let next =
            |changes: u32| (changes.is_multiple_of(2) != active).then(|| changes.wrapping_add(1));
        self.ports_have_changed.store(1, SeqCst);
        let changes = &self.port_changes[usize::from(adapter) % ADAPTERS];
        let _ = changes.fetch_update(SeqCst, SeqCst, next);
    }

    /// Whether packets pass through an adapter of a member: its port is up, and the member has no
    /// outage that concerns it.
    pub(crate) fn is_up(&self, member: &MemberRecord, adapter: u8) -> bool {
        self.port_changes(adapter).is_multiple_of(2) && member.outage_of(adapter) == 0
    }

    /// Whether packets get from one queue pair to another, each in its member. Until a port has
    /// gone down, that takes no look at the queue pairs.
    #[inline(always)]
    pub(crate) fn links(&self, members: &[&MemberRecord; 2], qps: [&QpRecord; 2]) -> bool {
        let [from, to] = members.map(|member| member.outage.load(Relaxed));
        self.ports_have_changed.load(Relaxed) | from | to == 0
            || self.links_ports(members, qps[0], qps[1])
    }

    #[cold]
    #[inline(never)]
    fn links_ports(&self, members: &[&MemberRecord; 2], from: &QpRecord, to: &QpRecord) -> bool {
        let [near, far] = *members;
        self.is_up(near, from.adapter())
            && self.is_up(far, to.adapter())
            && near.reaches(far)
            && far.reaches(near)
    }
}

/// A set of adapters, as the low bits of [`MemberRecord::outage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Adapters(u16);

const _: () = assert!(ADAPTERS == u16::BITS as usize);

impl Adapters {
    pub(crate) fn with(self, adapter: u8) -> Self {
        Self(self.0 | 1 << (adapter % limits::ADAPTERS))
    }
}

/// A member has lost the device.
pub(crate) const REMOVED: u32 = 1 << ADAPTERS;
/// Some of a member's cuts may be in force.
pub(crate) const PARTITIONED: u32 = REMOVED << 1;
/// One reason for all of a member's own ports to be down.
pub(crate) const PORT_DOWN: u32 = PARTITIONED << 1;

#[repr(C)]
pub(crate) struct MemberRecord {
    /// The occupant, living or dead; 0 once its memory has been discarded.
    pub(crate) id: AtomicU32,
    /// Has the id of the member's listener thread, which the kernel clears when the member dies.
    pub(crate) life: RobustFutex,
    /// The [`Adapters`] that it has lost, [`REMOVED`], [`PARTITIONED`], and a count of [`PORT_DOWN`].
    pub(crate) outage: AtomicU32,
    /// Whether `process_vm_*` is to be used neither on it nor by it.
    pub(crate) requires_proxy: AtomicU32,
    /// The inode of the PID namespace in which that id holds; 0 if it is not known.
    pub(crate) pid_namespace: AtomicU64,
    /// That thread's list: the life and the remote iovecs.
    pub(crate) robust_list: RobustList,
    /// The futex on which the member's responder thread sleeps.
    pub(crate) waker: Line<AtomicU32>,
    /// Whether a thread of the member's is about to look at its flagged CQs unasked.
    pub(crate) is_polling: Line<AtomicU32>,
    pub(crate) hazards: [HazardSlot; HAZARDS],
    pub(crate) remote_iovs: [RemoteIov; PEER_HAZARDS],
    /// The [key](super::process_key) of its name.
    pub(crate) name: AtomicU64,
    pub(crate) cuts: [Cut; limits::PARTITIONS],
}

impl MemberRecord {
    /// Its outage, without the loss of any other adapter or any partition.
    pub(crate) fn outage_of(&self, adapter: u8) -> u32 {
        self.outage.load(Relaxed) & !u32::from(!Adapters::default().with(adapter).0) & !PARTITIONED
    }

    /// Whether it has an outage that concerns every adapter.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.outage.load(Relaxed) & !PARTITIONED >= REMOVED
    }

    /// Whether this is the [key](super::process_key) of its name or of its number.
    pub(crate) fn answers_to(&self, key: u64) -> bool {
        let id = MemberId(self.id.load(Relaxed));
        id.0 != 0 && (key == id.number().into() || key == self.name.load(Relaxed))
    }

    /// Whether no partition of either member loses its packets to `other`.
    #[inline]
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        (self.outage.load(Relaxed) | other.outage.load(Relaxed)) & PARTITIONED == 0
            || !(self.loses(OUTBOUND, other) || other.loses(INBOUND, self))
    }

    #[cold]
    fn loses(&self, direction: u32, other: &Self) -> bool {
        self.cuts.iter().filter(|cut| cut.is_in_force()).any(|cut| {
            let peer = cut.peer.load(Relaxed);
            cut.flags.load(Relaxed) & direction != 0 && (peer == 0 || other.answers_to(peer))
        })
    }

    pub(crate) fn has_lost(&self, adapters: Adapters) -> bool {
        self.outage.load(Relaxed) as u16 & adapters.0 == adapters.0
    }

    pub(crate) fn lose(&self, adapters: Adapters) {
        self.outage.fetch_or(adapters.0.into(), SeqCst);
    }
}

/// Where a requester says what it is using in this member, and asks for what it cannot do itself.
#[repr(C, align(64))]
pub(crate) struct HazardSlot {
    /// The requester's id above the index of the queue pair that it addresses; 0 if it is free.
    pub(crate) holder: AtomicU64,
    /// The key of the region whose memory it may be touching.
    pub(crate) pinned: AtomicU32,
    /// Proxied operations asked for, and done. While these are equal, the rest is the holder's.
    pub(crate) asked: AtomicU32,
    pub(crate) served: AtomicU32,
    pub(crate) opcode: AtomicU16,
    pub(crate) need: AtomicU16,
    pub(crate) pd: AtomicU32,
    pub(crate) key: AtomicU32,
    pub(crate) len: AtomicU32,
    pub(crate) succeeded: AtomicU32,
    pub(crate) address: AtomicU64,
    pub(crate) operands: [AtomicU64; 2],
}

impl HazardSlot {
    /// Whether no proxied operation is under way.
    pub(crate) fn is_idle(&self) -> bool {
        // Pairs with the responder's release of `served`: the operation's effects are then visible.
        self.served.load(Acquire) == self.asked.load(Relaxed)
    }
}

/// The start of a member's part of the file.
#[repr(C)]
pub(crate) struct Tables {
    /// The objects with something for their owner to look at, by [`Kind`].
    pub(crate) flagged: [Flags; 3],
    pub(crate) attachments_used: AtomicU32,
    pub(crate) attachments: [Attachment; limits::MULTICAST_ATTACHMENTS as usize],
    qps: [QpRecord; limits::QUEUE_PAIRS as usize],
    cqs: [CqRecord; limits::COMPLETION_QUEUES as usize],
    rqs: [RqRecord; RECEIVE_QUEUES as usize],
    mrs: [MrRecord; limits::MEMORY_REGIONS as usize],
}

/// The tables are powers of two, so any index read from shared memory wraps into range.
impl Tables {
    pub(crate) fn qp(&self, index: u32) -> &QpRecord {
        &self.qps[index as usize % self.qps.len()]
    }

    pub(crate) fn cq(&self, index: u32) -> &CqRecord {
        &self.cqs[index as usize % self.cqs.len()]
    }

    pub(crate) fn rq(&self, index: u32) -> &RqRecord {
        &self.rqs[index as usize % self.rqs.len()]
    }

    /// A key is its region's index above 16 bits that change with every registration.
    pub(crate) fn mr(&self, key: u32) -> &MrRecord {
        &self.mrs[(key >> 16) as usize]
    }

    pub(crate) fn events(&self, kind: Kind, index: u32) -> &PendingEvents {
        match kind {
            Kind::Qp => &self.qp(index).events,
            Kind::Cq => &self.cq(index).events,
            Kind::Rq => &self.rq(index).events,
        }
    }
}

/// The sorts of object that have events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Qp,
    Cq,
    Rq,
}

/// A set of up to 65,536 indices, with a summary that makes an empty one quick to scan.
#[repr(C)]
pub(crate) struct Flags {
    summary: [AtomicU64; 16],
    words: [AtomicU64; 16 * 64],
}

impl Flags {
    pub(crate) fn insert(&self, index: u32) {
        let word = index as usize / 64 % self.words.len();
        // Both pair with the swaps in `drain`, which then sees what was flagged.
        self.words[word].fetch_or(1 << (index % 64), Release);
        self.summary[word / 64].fetch_or(1 << (word % 64), Release);
    }

    pub(crate) fn drain(&self, mut each: impl FnMut(u32)) {
        for (high, summary) in self.summary.iter().enumerate() {
            for word in take_bits(summary).map(|low| high as u32 * 64 + low) {
                take_bits(&self.words[word as usize]).for_each(|bit| each(word * 64 + bit));
            }
        }
    }
}

fn take_bits(word: &AtomicU64) -> impl Iterator<Item = u32> + use<> {
    let mut bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lowest)
    })
}

/// Asynchronous events that have been raised on an object and not yet queued by its owner.
#[repr(transparent)]
pub(crate) struct PendingEvents(AtomicU64);

impl PendingEvents {
    pub(crate) fn insert(&self, event: EventType) {
        self.0.fetch_or(1 << event.0, Release);
    }

    pub(crate) fn take(&self) -> impl Iterator<Item = EventType> + use<> {
        take_bits(&self.0).map(EventType)
    }
}

/// A queue pair's state under a generation, which changes when it is reset or destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(u32);

impl Status {
    pub(crate) fn state(self) -> QpState {
        QpState(self.0 as u8)
    }

    pub(crate) fn same_generation(self, other: Self) -> bool {
        self.0 >> 8 == other.0 >> 8
    }

    #[inline(always)]
    pub(crate) fn receives(self) -> bool {
        matches!(self.state(), QpState::RTR | QpState::RTS | QpState::SQD | QpState::SQE)
    }

    fn with(self, state: QpState) -> Self {
        let step = if state == QpState::RESET { 1 << 8 } else { 0 };
        Self((self.0 & !0xff).wrapping_add(step) | u32::from(state.0))
    }
}

/// The responder's side of a queue pair.
#[repr(C, align(64))]
pub(crate) struct QpRecord {
    status: AtomicU32,
    pub(crate) kind: AtomicU32,
    pub(crate) pd: AtomicU32,
    pub(crate) recv_cq: AtomicU32,
    pub(crate) rq: AtomicU32,
    pub(crate) access: AtomicU32,
    pub(crate) qkey: AtomicU32,
    pub(crate) peer: AtomicU32,
    pub(crate) mtu: AtomicU32,
    pub(crate) rnr_timer: AtomicU32,
    pub(crate) responder_resources: AtomicU32,
    /// Whether a request has reached it in RTR.
    pub(crate) established: AtomicU32,
    /// The longest message that goes into its CQE.
    pub(crate) scatter: AtomicU32,
    /// Its port's LID.
    lid: AtomicU32,
    events: PendingEvents,
    /// The number of the next packet that it expects. It is often written, and starts a cache line.
    pub(crate) psn: AtomicU32,
    /// Its port's adapter.
    adapter: AtomicU32,
    /// Its port's GID.
    gid: [AtomicU64; 2],
}

const _: () = assert!(std::mem::offset_of!(QpRecord, psn) == 64);

impl QpRecord {
    pub(crate) fn set_port(&self, port: &Port) {
        store_gid(&self.gid, port.gid);
        self.lid.store(port.lid.get().into(), Relaxed);
        self.adapter.store(port.adapter.into(), Relaxed);
    }

    pub(crate) fn adapter(&self) -> u8 {
        self.adapter.load(Relaxed) as u8
    }

    /// Whether a packet for `address` arrives at its port.
    #[inline(always)]
    pub(crate) fn is_at(&self, address: &Address) -> bool {
        self.lid.load(Relaxed) == address.lid
            && address.gid.is_none_or(|gid| gid == self.gid.each_ref().map(|it| it.load(Relaxed)))
    }

    /// Pairs with the exchange in `change`, so the attributes set before a move are seen.
    #[inline(always)]
    pub(crate) fn status(&self) -> Status {
        Status(self.status.load(SeqCst))
    }

    /// Moves to `state` if `allowed` likes the status now, and says whether it did.
    pub(crate) fn change(&self, state: QpState, allowed: impl Fn(Status) -> bool) -> bool {
        let next = |now| allowed(Status(now)).then(|| Status(now).with(state).0);
        self.status.fetch_update(SeqCst, SeqCst, next).is_ok()
    }
}

/// A lock that names its holder, so that it can be taken from one that has died.
#[repr(transparent)]
pub(crate) struct Lock(pub(crate) AtomicU32);

/// The device's end of a ring, which passes from process to process with its queue's lock.
///
/// The program polls or writes the ring's own indices all the time. So a requester works from the
/// cursor here, and goes to their cache line only to publish, or when the ring looks full or empty.
#[repr(C)]
pub(crate) struct RingRecord {
    /// Where the ring is in the member's heap; 0 once the queue is destroyed.
    pub(crate) place: AtomicU64,
    shape: AtomicU64,
    cursor: [AtomicU32; 2],
    pub(crate) lock: Lock,
    /// Whether its owner has a [`Mirror`](crate::Mirror) for it.
    pub(crate) mirrored: AtomicU32,
}

impl RingRecord {
    pub(crate) fn set(&self, place: u64, shape: Shape, cursor: Cursor) {
        self.shape.store(transmute!(shape), Relaxed);
        self.save(cursor);
        self.place.store(place, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> Shape {
        transmute!(self.shape.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn cursor(&self) -> Cursor {
        Cursor { own: self.cursor[0].load(Relaxed), seen: self.cursor[1].load(Relaxed) }
    }

    #[inline(always)]
    pub(crate) fn save(&self, cursor: Cursor) {
        self.cursor[0].store(cursor.own, Relaxed);
        self.cursor[1].store(cursor.seen, Relaxed);
    }
}

/// The bits of [`CqRecord::notify`]. The owner clears `FIRED` when it queues the event, so a writer
/// that dies before it has woken the owner is made up for by the next.
pub(crate) const ARMED_SOLICITED: u32 = 1;
pub(crate) const ARMED: u32 = 2;
pub(crate) const FIRED: u32 = 4;
/// The owner is woken for every CQE, which its mirror must copy.
pub(crate) const MIRRORED: u32 = 8;

#[repr(C, align(64))]
pub(crate) struct CqRecord {
    pub(crate) ring: RingRecord,
    /// An update of this ring and a receive ring that is decided but may be unfinished.
    pub(crate) journal: AtomicU64,
    pub(crate) notify: AtomicU32,
    pub(crate) overflowed: AtomicU32,
    events: PendingEvents,
}

/// A queue pair's own receive queue, or a shared one.
#[repr(C, align(64))]
pub(crate) struct RqRecord {
    pub(crate) ring: RingRecord,
    pub(crate) pd: AtomicU32,
    pub(crate) limit: AtomicU32,
    /// One more than the index of a CQ whose journal may concern this queue, or 0.
    pub(crate) journalled_in: AtomicU32,
    /// One more than the index of a hazard slot whose proxied write may be filling the front
    /// receive, or 0.
    pub(crate) proxied_by: AtomicU32,
    /// How often its mirror has been asked to catch up, and what that was when it last began to.
    pub(crate) asked: AtomicU32,
    pub(crate) served: AtomicU32,
    events: PendingEvents,
}

/// A memory region or a window. The other fields do not change while the key is set or pinned.
#[repr(C, align(64))]
pub(crate) struct MrRecord {
    /// 0 once it is deregistered, and while a window is not bound.
    pub(crate) key: AtomicU32,
    pub(crate) last_key: AtomicU32,
    pub(crate) pd: AtomicU32,
    pub(crate) access: AtomicU32,
    pub(crate) iova: AtomicU64,
    pub(crate) len: AtomicU64,
    /// Its address in its owner's process.
    pub(crate) address: AtomicU64,
    /// Where it is in the member's heap; 0 for any other memory.
    pub(crate) place: AtomicU64,
    /// The number of the one queue pair that a type 2 window serves; 0 for anything else.
    pub(crate) qp: AtomicU32,
}

fn store_gid(field: &[AtomicU64; 2], gid: Gid) {
    let words: [u64; 2] = transmute!(gid);
    field.iter().zip(words).for_each(|(field, word)| field.store(word, Relaxed));
}

/// A queue pair's membership of a multicast group.
#[repr(C)]
pub(crate) struct Attachment {
    /// One more than the queue pair's index, stored last; 0 if the entry is free.
    pub(crate) qp: AtomicU32,
    lid: AtomicU32,
    gid: [AtomicU64; 2],
}

impl Attachment {
    pub(crate) fn is_for(&self, gid: Gid, lid: Lid) -> bool {
        let words = self.gid.each_ref().map(|word| word.load(Relaxed));
        self.lid.load(Relaxed) == u32::from(lid.get()) && gid == transmute!(words)
    }

    /// Fills the entry in, for the queue pair with this index.
    pub(crate) fn set(&self, qp: u32, gid: Gid, lid: Lid) {
        store_gid(&self.gid, gid);
        self.lid.store(lid.get().into(), Relaxed);
        // Pairs with a sender's acquire of this field.
        self.qp.store(qp + 1, Release);
    }
}

/// The connection manager's bound ports.
#[repr(C, align(64))]
pub(crate) struct Bindings {
    pub(crate) lock: Lock,
    /// How many entries have ever been used.
    pub(crate) used: AtomicU32,
    /// Counts through the ephemeral ports.
    pub(crate) turn: AtomicU32,
    pub(crate) bindings: [Binding; limits::BOUND_IDS as usize],
}

#[repr(C)]
pub(crate) struct Binding {
    /// The member, stored last; 0 if the entry is free.
    pub(crate) owner: AtomicU32,
    /// The port space above the port.
    pub(crate) key: AtomicU32,
    pub(crate) id: AtomicU32,
    pub(crate) flags: AtomicU32,
    pub(crate) address: [AtomicU64; 2],
}
