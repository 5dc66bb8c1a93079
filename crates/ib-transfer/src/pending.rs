//! A transfer that has been started, and what is left of one that has failed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use ib_sys::Deadline;
use ib_verbs::{Error, ErrorKind, Failure};

use crate::connection::Handle;
use crate::engine::{Engine, Job, JobId};
use crate::memory::Source;
use crate::transfer::Transfer;
use crate::waiting::Waiting;

/// How a transfer ends: with its memory, in the order in which that was added, or with an error
/// and what is known of its ranges.
///
/// `?` into an [`Error`] drops the rest. A boxed error keeps the memory and the connection
/// for as long as it lives.
pub type Outcome<M> = Result<Vec<M>, Failure<Incomplete<M>>>;

/// A transfer under way, from [`Peer::start`](crate::Peer::start). It goes on whether or not it is
/// polled. Await it, or [`wait`](Self::wait) for it on this thread.
///
/// ```
#[doc = include_str!("doctest_peers.txt")]
/// # let model = there.region().readable().register_shared(vec![7u8; 8192])?;
/// let pool = here.region().allocate(8192)?.into_pool(4096)?;
/// let pages = pool.try_take(2)?.into_iter().zip([0, 4096]);
/// let pending = peer.start(Transfer::read().pages(&model.remote(), pages));
///
/// // Other work goes here. A task would write `pending.await`.
/// assert_eq!(&pending.wait(WAIT)?[1][..], [7; 4096]);
/// # Ok::<(), ib_transfer::Error>(())
/// ```
///
/// # Cancel safety
///
/// Dropping it cancels it: no more is posted, and up to 5 MiB on each queue pair may still arrive.
/// Its memory is dropped once that has ended, so pages return to their pool. To keep the memory, or
/// to learn what has arrived, [`cancel`](Self::cancel) it instead.
#[must_use = "dropping it cancels the transfer"]
pub struct Pending<M: Source> {
    loan: Loan<M>,
    /// Why it never started, and the number of its ranges.
    refusal: Option<(Error, usize)>,
}

/// What is left of a transfer that has failed, timed out or been cancelled.
///
/// Dropping it drops the memory as soon as the adapters are done with that.
///
/// ```
#[doc = include_str!("doctest_peers.txt")]
/// # let model = there.region().readable().register_shared(vec![7u8; 8192])?;
/// # let pages = here.region().allocate(8192)?.into_pool(4096)?.try_take(2)?;
/// peer.disconnect();
/// let pull = Transfer::read().pages(&model.remote(), pages.into_iter().zip([0, 4096]));
/// let rest = peer.run(pull, WAIT).unwrap_err().into_inner();
///
/// // Both pages must be fetched elsewhere.
/// assert_eq!(rest.arrived(), [false, false]);
/// assert_eq!(rest.reclaim().wait(WAIT)?.len(), 2);
/// # Ok::<(), ib_transfer::Error>(())
/// ```
pub struct Incomplete<M: Source> {
    loan: Loan<M>,
    arrived: Vec<bool>,
}

/// Memory that lends nothing, and is not dropped, while its job has a hold.
struct Loan<M: Source> {
    memory: Vec<M>,
    /// Absent once the memory is free.
    job: Option<(Arc<Handle>, JobId)>,
}

impl<M: Source> Loan<M> {
    fn take(&mut self) -> Self {
        Self { memory: mem::take(&mut self.memory), job: self.job.take() }
    }

    /// Calls `look` with the job. If that says so, the job has been released and is removed.
    fn inspect<T>(
        &mut self,
        look: impl FnOnce(&mut Engine, JobId) -> (bool, T),
    ) -> Result<T, Error> {
        let gone =
            || Error::new(ErrorKind::InvalidState, "the transfer has already given its result");
        let (connection, id) = self.job.as_ref().ok_or_else(gone)?;
        connection.process.check()?;
        let (removed, seen): (Option<Job>, T) = connection.with(|engine| {
            let (is_over, seen) = look(engine, *id);
            (is_over.then(|| engine.jobs.remove(*id)).flatten(), seen)
        });
        if removed.is_some() {
            self.job = None;
        }
        Ok(seen)
    }

    fn poll_reclaim(&mut self, waker: &Waker) -> Poll<Result<Vec<M>, Error>> {
        if self.job.is_some() {
            self.inspect(|engine, id| {
                engine.jobs.watch(id, waker);
                (engine.jobs.get(id).is_released(), ())
            })?;
        }
        if self.job.is_some() {
            Poll::Pending
        } else {
            Poll::Ready(Ok(mem::take(&mut self.memory)))
        }
    }
}

impl<M: Source> Drop for Loan<M> {
    fn drop(&mut self) {
        let Some((connection, id)) = &self.job else { return };
        let memory = Box::new(mem::take(&mut self.memory));
        if connection.process.is_current() {
            connection.with(|engine| engine.jobs.abandon(*id, memory));
        } else {
            mem::forget(memory);
        }
    }
}

impl<M: Source> Pending<M> {
    /// Queues it. The caller must go on to drive it, or to leave it to the thread.
    pub(crate) fn queue(connection: &Arc<Handle>, Transfer { plan, memory }: Transfer<M>) -> Self {
        let added = match connection.process.check() {
            Ok(()) => connection.keeping(|engine| engine.add(plan)),
            Err(forked) => Err((forked.into(), plan)),
        };
        let job = added.as_ref().ok().map(|id| (connection.clone(), *id));
        let refusal = added.err().map(|(error, plan)| (error, plan.ranges));
        Self { loan: Loan { memory, job }, refusal }
    }

    /// Waits for it on this thread, which does the work meanwhile.
    ///
    /// # Errors
    ///
    /// As [`Peer::run`](crate::Peer::run). After `timeout` it is cancelled, and fails with
    /// `TimedOut`.
    pub fn wait(mut self, timeout: Duration) -> Outcome<M> {
        let deadline = Deadline::after(timeout);
        if let Some((connection, id)) =
            self.loan.job.as_ref().filter(|it| it.0.process.is_current())
        {
            connection.drive(deadline, |engine| engine.jobs.get(*id).has_ended());
        }
        let outcome = ib_sys::block(deadline.left(), |cx| Pin::new(&mut self).poll(cx));
        outcome.unwrap_or_else(|| {
            self.stop(Error::timed_out("the transfer did not end within {} ms", timeout))
        })
    }

    /// Posts no more of it.
    ///
    /// # Errors
    ///
    /// `Other`, unless it had already ended: then the result is the one that it had.
    pub fn cancel(self) -> Outcome<M> {
        self.stop(Error::new(ErrorKind::Other, "the transfer has been cancelled"))
    }

    fn stop(mut self, cause: Error) -> Outcome<M> {
        let _ = self.loan.inspect(|engine, id| (false, engine.jobs.fail(id, cause)));
        self.outcome(Waker::noop()).expect("a job that has been stopped has ended")
    }

    fn outcome(&mut self, waker: &Waker) -> Option<Outcome<M>> {
        let ending = match self.refusal.take() {
            Some((error, ranges)) => Err((error, vec![false; ranges])),
            None => match self.loan.inspect(|engine, id| look_at(engine, id, waker)) {
                Ok(ending) => ending?,
                Err(error) => Err((error, Vec::new())),
            },
        };
        Some(match ending {
            Ok(()) => Ok(mem::take(&mut self.loan.memory)),
            Err((error, arrived)) => {
                Err(error.returning(Incomplete { loan: self.loan.take(), arrived }))
            }
        })
    }
}

/// A failure comes with whether each range has arrived.
type Ending = Result<(), (Error, Vec<bool>)>;

/// Whether the job is complete, and how it has ended. If it has not, `waker` will be woken.
fn look_at(engine: &mut Engine, id: JobId, waker: &Waker) -> (bool, Option<Ending>) {
    match engine.jobs.get(id) {
        job if job.is_complete() => (true, Some(Ok(()))),
        Job { error: Some(error), plan, .. } => {
            let arrived = plan.arrived();
            let (count, all) = (arrived.iter().filter(|it| **it).count(), arrived.len());
            let text = format!("{error}; {count} of its {all} ranges are known to have arrived");
            (false, Some(Err((error.reworded(text), arrived))))
        }
        _ => {
            engine.jobs.watch(id, waker);
            (false, None)
        }
    }
}

impl<M: Source> Future for Pending<M> {
    type Output = Outcome<M>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<M>> {
        self.get_mut().outcome(cx.waker()).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<M: Source> Incomplete<M> {
    /// For each range, in the order of adding, whether it was known to have arrived when the
    /// transfer ended. Each of the others may have arrived wholly, in part or not at all.
    pub fn arrived(&self) -> &[bool] {
        &self.arrived
    }

    /// The memory, once the adapters are done with it. If the wait is dropped or times out, so is
    /// the memory when that time comes.
    pub fn reclaim(self) -> Waiting<'static, Vec<M>> {
        let mut loan = self.loan;
        let late = "an adapter still had the memory after {} ms";
        Waiting::new(late, move |_, waker| loan.poll_reclaim(waker), |_| ())
    }
}

impl<M: Source> fmt::Debug for Pending<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}

impl<M: Source> fmt::Debug for Incomplete<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Incomplete({} ranges)", self.arrived.len())
    }
}
