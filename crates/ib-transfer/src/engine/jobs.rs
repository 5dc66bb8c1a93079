//! The transfers that have been started: what is left of each, and which lanes may take it.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Waker;

use foldhash::HashMap;
use ib_verbs::raw::MemoryRegion;
use ib_verbs::{Error, ErrorKind};

use crate::plan::{Part, Plan};

/// One doorbell and one completion serve up to so many requests, or about so many bytes.
const BATCH_REQUESTS: usize = 64;
const BATCH_BYTES: u32 = 1 << 20;
/// A transfer is short if it has no more than so many batches' worth.
const SHORT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct JobId(u64);

pub(crate) struct Job {
    /// Declared before the memory, so that a page that is back no longer keeps its region busy.
    pub(crate) plan: Plan,
    /// The chunks that have not arrived.
    left: usize,
    /// The batches through which an adapter may still use the local memory.
    holds: usize,
    pub(crate) error: Option<Error>,
    is_short: bool,
    waker: Option<Waker>,
    /// The memory, once nobody waits for it.
    orphan: Option<Box<dyn Send>>,
}

/// Consecutive chunks of one part of a job.
#[derive(Clone)]
pub(super) struct Work {
    pub(super) job: JobId,
    pub(super) part: usize,
    pub(super) chunks: Range<usize>,
}

/// What the work in one queue has in common.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Class {
    /// The set of lanes that may take it.
    lanes: u64,
    is_short: bool,
}

/// What is to be done once the lock is free, since it runs the program's code or may block.
#[derive(Default)]
pub(crate) struct Deferred {
    pub(crate) wakers: Vec<Waker>,
    /// Wakers that have been replaced. One may be the last owner of its task.
    pub(crate) spent: Vec<Waker>,
    pub(crate) jobs: Vec<Job>,
}

pub(crate) struct Jobs {
    jobs: HashMap<JobId, Job>,
    next_id: u64,
    /// The work that has not been posted, in the order of starting. None is empty, and they take turns.
    queues: VecDeque<(Class, VecDeque<Work>)>,
    /// The local and the remote adapter of each lane that works.
    lanes: Vec<Option<[usize; 2]>>,
    /// The tags of transfers that have landed.
    pub(super) notices: Vec<u64>,
    pub(crate) deferred: Deferred,
}

impl Drop for Job {
    /// A hold that was never released outlasts the connection.
    fn drop(&mut self) {
        if !self.is_released() {
            std::mem::forget(self.orphan.take());
        }
    }
}

impl Job {
    pub(crate) fn is_complete(&self) -> bool {
        self.left == 0 && self.is_released() && self.error.is_none()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.is_complete() || self.error.is_some()
    }

    /// Whether no adapter is using its memory.
    pub(crate) fn is_released(&self) -> bool {
        self.holds == 0
    }
}

impl Jobs {
    pub(super) fn new(lanes: Vec<Option<[usize; 2]>>) -> Self {
        let (jobs, queues, notices, deferred) = Default::default();
        Self { jobs, next_id: 0, queues, lanes, notices, deferred }
    }

    pub(super) fn add(&mut self, plan: Plan) -> JobId {
        let (job, parts) = (JobId(self.next_id), plan.parts.len());
        self.next_id += 1;
        let left = plan.parts.iter().map(|part| part.chunks.len()).sum();
        let lengths = plan.parts.iter().flat_map(|part| &part.chunks).map(|it| it.len as usize);
        let is_short = left <= SHORT * BATCH_REQUESTS
            && lengths.sum::<usize>() <= SHORT * BATCH_BYTES as usize;
        let (error, waker, orphan) = Default::default();
        self.jobs.insert(job, Job { plan, left, holds: 0, error, is_short, waker, orphan });
        for part in 0..parts {
            let chunks = 0..self.get(job).plan.parts[part].chunks.len();
            self.queue(Work { job, part, chunks });
        }
        self.review(job);
        job
    }

    /// A job stays until it has been [removed](Self::remove) or [abandoned](Self::abandon).
    pub(crate) fn get(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a job stays while its handle or a batch names it")
    }

    /// Has `waker` woken when the job ends, and again when it is released.
    pub(crate) fn watch(&mut self, id: JobId, waker: &Waker) {
        let spent = self.get(id).waker.replace(waker.clone());
        self.deferred.spent.extend(spent);
    }

    /// It must have been released, and be complete or have failed.
    pub(crate) fn remove(&mut self, id: JobId) -> Option<Job> {
        self.jobs.remove(&id)
    }

    /// Cancels it, and drops `memory` once it has been released.
    pub(crate) fn abandon(&mut self, id: JobId, memory: Box<dyn Send>) {
        self.get(id).orphan = Some(memory);
        self.fail(id, Error::new(ErrorKind::Other, "the transfer has been dropped"));
    }

    /// Posts no more of it. A job that is complete stays so.
    pub(crate) fn fail(&mut self, id: JobId, error: Error) {
        let job = self.get(id);
        if !job.is_complete() {
            job.error.get_or_insert(error);
        }
        self.review(id);
    }

    pub(super) fn fail_all(&mut self, error: &Error) {
        self.queues.clear();
        let unfinished = self.jobs.iter().filter(|(_, job)| job.left > 0).map(|(id, _)| *id);
        Vec::from_iter(unfinished).into_iter().for_each(|id| self.fail(id, error.clone()));
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queues.is_empty()
    }

    /// The next batch for `lane`, of up to `most` requests, with its plan and its bytes.
    pub(super) fn take(&mut self, lane: usize, most: usize) -> Option<(Work, &Plan, u64)> {
        let (work, bytes) = loop {
            let found = self.queues.iter().position(|(class, _)| class.lanes >> lane & 1 != 0)?;
            let (class, mut queue) = self.queues.remove(found)?;
            let mut rest = queue.pop_front()?;
            let batch = self.jobs.get_mut(&rest.job).filter(|job| job.error.is_none()).map(|job| {
                job.holds += 1;
                rest.split_off_batch(&job.plan.parts[rest.part], most)
            });
            if batch.is_some() && !rest.chunks.is_empty() {
                queue.push_front(rest);
            }
            if !queue.is_empty() {
                self.queues.push_back((class, queue));
            }
            if let Some(batch) = batch {
                break batch;
            }
        };
        let plan = &self.get(work.job).plan;
        Some((work, plan, bytes))
    }

    /// A batch has arrived.
    pub(super) fn finish(&mut self, Work { job, part, chunks }: Work) {
        let job = self.get(job);
        job.left -= chunks.len();
        match &mut job.plan.parts[part].done {
            done if done.last().is_none_or(|last| last.end != chunks.start) => done.push(chunks),
            done => done.last_mut().into_iter().for_each(|last| last.end = chunks.end),
        }
    }

    /// No request of one of its batches uses the memory any more. If one of their `sinks` cannot be
    /// ended, a peer may yet write there, and the hold stays for good.
    pub(super) fn release(&mut self, id: JobId, sinks: Vec<MemoryRegion>) {
        if let Err(failure) = sinks.into_iter().try_for_each(MemoryRegion::deregister) {
            return self.fail(id, failure.into());
        }
        self.get(id).holds -= 1;
        self.review(id);
    }

    /// Shares out anew what is queued, together with what `lane` had `unfinished`.
    pub(super) fn lose_lane(&mut self, lane: usize, unfinished: impl Iterator<Item = Work>) {
        self.lanes[lane] = None;
        let queued = std::mem::take(&mut self.queues).into_iter().flat_map(|(_, queue)| queue);
        unfinished.chain(queued).for_each(|work| self.queue(work));
    }

    /// Queues it for the lanes that are nearest to its memory, at both ends together.
    fn queue(&mut self, work: Work) {
        let job =
            self.jobs.get(&work.job).filter(|it| it.error.is_none() && !work.chunks.is_empty());
        let Some(job) = job else { return };
        let Part { local, remote, .. } = &job.plan.parts[work.part];
        let distances = self.lanes.iter().map(|lane| {
            let [here, there] = (*lane)?;
            Some(
                u16::from(local.layout.on(here)?.distance)
                    + u16::from(remote.0.on(there)?.distance),
            )
        });
        let Some(least) = distances.clone().flatten().min() else {
            let text = "no adapter is left on which both regions are registered";
            return self.fail(work.job, Error::new(ErrorKind::Unreachable, text));
        };
        let lanes = distances.rev().fold(0, |set, it| set << 1 | u64::from(it == Some(least)));
        let class = Class { lanes, is_short: job.is_short };
        match self.queues.iter_mut().find(|(it, _)| *it == class) {
            Some((_, queue)) => queue.push_back(work),
            None => self.queues.push_back((class, [work].into())),
        }
    }

    /// Acts on whatever state a job has reached.
    fn review(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.is_complete() {
            self.notices.extend(job.plan.notice.take());
        } else if job.error.is_none() {
            return;
        }
        self.deferred.wakers.extend(job.waker.take());
        if job.orphan.is_some() && job.is_released() {
            self.deferred.jobs.extend(self.jobs.remove(&id));
        }
    }
}

impl Work {
    /// Takes at least one chunk off its front, and counts their bytes.
    fn split_off_batch(&mut self, part: &Part, most: usize) -> (Self, u64) {
        let (start, chunks) = (self.chunks.start, &part.chunks[self.chunks.clone()]);
        let lengths = chunks[..chunks.len().min(most).min(BATCH_REQUESTS)].iter().map(|it| it.len);
        // No chunk has over 1 MiB, so this cannot overflow.
        let (mut count, mut bytes) = (lengths.len(), lengths.clone().sum::<u32>());
        if bytes > BATCH_BYTES {
            bytes = 0;
            count = lengths.map_while(|len| (bytes < BATCH_BYTES).then(|| bytes += len)).count();
        }
        self.chunks.start += count;
        (Self { chunks: start..self.chunks.start, ..*self }, bytes.into())
    }
}
