//! What any thread may do to a CQ while another polls it.
//!
//! A work queue that is destroyed or reset may leave CQEs behind, which are still delivered. So its
//! [`Tags`] are kept until the poller has passed the CQEs that the ring held at that moment.

use std::collections::{HashMap, VecDeque};
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use ib_provider::{ArmCq, Doorbell, Error, ErrorKind, Mapping, Notify, ObjectId, Result};
use ib_sys::lock;

use super::directory::{Directory, Key, Uidx};
use super::records::{Record, address};
use super::tags::Tags;
use crate::cqe::{Cqe, CqeOpcode};
use crate::doorbell::{Arm, CqRecord};
use crate::ring::CqRing;

/// How many events of each CQ the program has read.
pub(super) type EventCounts = Arc<Mutex<HashMap<ObjectId, Arc<AtomicU8>>>>;

#[derive(Debug)]
pub(super) struct Cq {
    state: Mutex<State>,
    pub(super) record: Record,
    pub(super) directory: Directory,
    /// How many CQEs the poller is done with. The record has only 24 bits of that.
    consumed: AtomicU64,
    events: Arc<AtomicU8>,
    counts: (EventCounts, ObjectId),
}

#[derive(Debug)]
struct State {
    ring: CqRing,
    memory: Mapping,
    /// Each work queue's tags, oldest first. There are several only after a reset.
    queues: HashMap<Key, (VecDeque<Arc<Tags>>, Arc<Uidx>)>,
    /// The oldest tags of that queue have no CQE from this index on.
    retired: VecDeque<(u64, Key)>,
}

fn new_ring(size: u32, record: &Record) -> Result<(CqRing, Mapping)> {
    let memory = Mapping::for_queue(size as usize * size_of::<Cqe>())?;
    // SAFETY: `sizes::cq` has checked the size. The CQ keeps the memory with the ring, and the record.
    Ok((unsafe { CqRing::new(memory.start().cast(), size, record.start()) }, memory))
}

impl State {
    /// The index of the first CQE that the adapter has not written.
    fn horizon(&self, cq: &Cq) -> u64 {
        let mut index = self.retired.back().map_or(0, |it| it.0).max(cq.consumed());
        loop {
            while self.ring.has(index as u32) {
                index += 1;
            }
            // If the poller has passed it meanwhile, its place may hold a later lap's CQE.
            match cq.consumed() {
                consumed if consumed > index => index = consumed,
                _ => return index,
            }
        }
    }

    /// Lets a poll find the tags of `key` without the lock, unless there are several.
    fn publish(&self, cq: &Cq, key: Key) {
        let sole = self.queues.get(&key).filter(|it| it.0.len() == 1).map(|it| &it.0[0]);
        // Pairs with the poller's acquire.
        cq.directory.entry(key).store(sole.map_or(ptr::null(), Arc::as_ptr).cast_mut(), Release);
    }

    /// Drops the tags that no CQE leads to any more.
    fn reap(&mut self, cq: &Cq) {
        while let Some(&(horizon, key)) = self.retired.front()
            && horizon <= cq.consumed()
        {
            self.retired.pop_front();
            let Some((mut tags, uidx)) = self.queues.remove(&key) else { continue };
            let _oldest = tags.pop_front();
            if !tags.is_empty() {
                self.queues.insert(key, (tags, uidx.clone()));
            }
            self.publish(cq, key);
        }
    }
}

impl Cq {
    pub(super) fn new(
        size: u32,
        record: Record,
        directory: Directory,
        counts: (EventCounts, ObjectId),
    ) -> Result<Arc<Self>> {
        let (ring, memory) = new_ring(size, &record)?;
        let state = State { ring, memory, queues: HashMap::new(), retired: VecDeque::new() };
        let events = lock(&counts.0).entry(counts.1).or_default().clone();
        let (state, consumed) = (Mutex::new(state), AtomicU64::new(0));
        Ok(Arc::new(Self { state, record, directory, consumed, events, counts }))
    }

    /// Gives the CQEs of `ring` before number `index` back.
    #[inline(always)]
    pub(super) fn consume(&self, ring: &CqRing, index: u64) {
        // Pairs with the acquire below, so that their tags are dropped after their last use.
        self.consumed.store(index, Release);
        ring.consume(index as u32);
    }

    fn consumed(&self) -> u64 {
        self.consumed.load(Acquire)
    }

    /// The ring, which is live until the next resize.
    pub(super) fn ring(&self) -> CqRing {
        lock(&self.state).ring
    }

    /// Frees what only CQEs that have been polled since were keeping.
    pub(super) fn reap(&self) {
        lock(&self.state).reap(self);
    }

    /// The tags that the oldest CQE leads to, if that is of `key`. The poller must have consumed
    /// those before it.
    pub(super) fn find(&self, key: Key) -> Option<Arc<Tags>> {
        let mut state = lock(&self.state);
        state.reap(self);
        state.queues.get(&key)?.0.front().cloned()
    }

    /// Has `command` give the adapter the address of a new ring of `size` CQEs, and moves those from
    /// number `first` on to it. The result is the ring and their new first number, as in libmlx5's
    /// `mlx5_cq_resize_copy_cqes`, or else an error after which the CQ must not be polled.
    pub(super) fn resize(
        &self,
        first: u64,
        size: u32,
        command: impl FnOnce(u64) -> Result<()>,
    ) -> Result<Result<(CqRing, u64)>> {
        let mut state = lock(&self.state);
        let waiting = state.horizon(self) - first;
        if waiting >= size.into() {
            let text = "{} entries cannot hold the {} completions that are waiting";
            return Err(Error::out_of_bounds(text, size as usize - 1, waiting as usize));
        }
        let (ring, memory) = new_ring(size, &self.record)?;
        command(address(memory.start()))?;
        let old = std::mem::replace(&mut state.ring, ring);
        let _old_memory = std::mem::replace(&mut state.memory, memory);
        state.retired.iter_mut().for_each(|it| it.0 += 1);
        // The adapter has ended the old ring with a CQE of its own, so the others move up by one.
        for index in (0..size).map(|it| (first as u32).wrapping_add(it)) {
            // SAFETY: the adapter has left the old ring, and writes the new one after these places.
            match unsafe { old.get(index) } {
                None => break,
                Some(cqe) if cqe.op_own.opcode() == CqeOpcode::RESIZE_CQ => {
                    self.consume(&ring, first + 1);
                    return Ok(Ok((ring, first + 1)));
                }
                // SAFETY: as above.
                Some(cqe) => unsafe { ring.put(index.wrapping_add(1), cqe) },
            }
        }
        Ok(Err(Error::new(ErrorKind::Protocol, "the adapter did not end the CQ's old ring")))
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        let state = lock(&self.state);
        state
            .queues
            .keys()
            .for_each(|&it| self.directory.entry(it).store(ptr::null_mut(), Relaxed));
        lock(&self.counts.0).remove(&self.counts.1);
    }
}

/// A work queue's place on its CQ. It must outlive the queue pair.
#[derive(Debug)]
pub(super) struct Membership {
    cq: Arc<Cq>,
    key: Key,
}

impl Membership {
    pub(super) fn new(cq: Arc<Cq>, uidx: &Arc<Uidx>, receives: bool, tags: Arc<Tags>) -> Arc<Self> {
        let key = Key::new(uidx.0, receives);
        let mut state = lock(&cq.state);
        state.queues.insert(key, ([tags].into(), uidx.clone()));
        state.publish(&cq, key);
        drop(state);
        Arc::new(Self { cq, key })
    }

    /// Retires the queue's tags, for which the adapter must write no more CQEs. Those after a reset
    /// lead to the `next`.
    pub(super) fn retire(&self, next: Option<Arc<Tags>>) {
        let mut state = lock(&self.cq.state);
        let horizon = state.horizon(&self.cq);
        state.retired.push_back((horizon, self.key));
        state.queues.entry(self.key).and_modify(|it| it.0.extend(next));
        state.publish(&self.cq, self.key);
        state.reap(&self.cq);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.retire(None);
    }
}

/// Arms the CQ that the adapter knows as `cqn`.
pub(super) struct Armer {
    pub(super) cq: Arc<Cq>,
    pub(super) cqn: u32,
    pub(super) doorbell: Doorbell,
}

impl ArmCq for Armer {
    unsafe fn arm(&self, notify: Notify) -> Result<()> {
        let record = self.cq.record.start::<AtomicU32>();
        // SAFETY: the CQ keeps its record, whose words are accessed only atomically.
        let word = unsafe { record.byte_add(offset_of!(CqRecord, arm)).as_ref() };
        let arm = Arm {
            sequence: self.cq.events.load(Relaxed),
            solicited: notify == Notify::Solicited,
            consumer_index: self.cq.consumed() as u32,
        };
        // Pairs with the acquire of a modelled adapter. The doorbell orders it for a real one.
        word.store(arm.word().to_be(), Release);
        // SAFETY: it makes the adapter raise an event, and no more.
        unsafe { self.doorbell.ring(arm.doorbell(self.cqn)) };
        Ok(())
    }
}
