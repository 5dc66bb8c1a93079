//! The rounds: fill, time, check and drain.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ib_verbs::{Buffer, CompletionQueue, Error, ErrorKind, ObjectId, ProtectionDomain, QpChange};
use ib_verbs::{QpOptions, QpState, Receive, RecvQueue, Request, Result, SendQueue};

use crate::device::Device;
use crate::watchdog::watch;
use crate::{Fill, Options};

/// What the timed code is lent: a connected RC queue pair, its CQ and some buffers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Queues {
    /// Where sends, writes, reads and atomics are posted. A remote address is never followed, so any
    /// will do.
    pub send: SendQueue,
    /// Where receives are posted.
    pub recv: RecvQueue,
    /// Where both complete.
    pub cq: CompletionQueue,
    /// Registered buffers at their full [length](Options::buffer_len): at the start of a round, enough
    /// to fill both queues. Push those that a poll brings back, or else freeing them is timed too.
    pub buffers: Vec<Buffer>,
}

impl Queues {
    /// Takes one of the [`buffers`](Self::buffers).
    ///
    /// # Errors
    ///
    /// `Exhausted` if the round has used them up.
    #[inline(always)]
    pub fn buffer(&mut self) -> Result<Buffer> {
        let text = "the round has used up its buffers; for chains, raise `Options::sges`";
        self.buffers.pop().ok_or_else(|| Error::new(ErrorKind::Exhausted, text))
    }

    fn ids(&self) -> [ObjectId; 3] {
        [self.send.control().id(), self.recv.control().id(), self.cq.id()]
    }
}

/// A queue pair on a provider's real rings, whose device works only while the clock is stopped.
///
/// It times calls in rounds of as many as the [depth](Options::depth) allows, and reads the clock before
/// and after each round. An untimed round comes first, which warms the caches and checks each call on
/// its own. So the code is called more often than was asked.
///
/// ```
/// let mut rig = ib_bench::Rig::new(&Default::default())?;
/// let time = rig.time_posts(1000, 1, |it| {
///     let buffer = it.buffer()?;
///     Ok(it.recv.post(&mut it.cq, buffer)?)
/// })?;
/// assert!(!time.is_zero());
/// # Ok::<(), ib_bench::Error>(())
/// ```
///
/// # Errors
///
/// A timing fails with the code's own error, or with [`InvalidInput`](ErrorKind::InvalidInput) if the
/// code posts or polls another number of requests than was stated, or has replaced one of the queues.
/// The rig can be used again after an error or a panic, if it has its queues.
///
/// # Hangs
///
/// Nothing completes during a round, so code that spins until its own post completes would never
/// return, and nothing can make it. After the [timeout](Options::timeout), a thread of the rig's says so
/// on standard error and ends the process with status 1.
#[derive(Debug)]
pub struct Rig {
    queues: Queues,
    /// Those of the queues that the device serves.
    ids: [ObjectId; 3],
    device: Device,
    pd: ProtectionDomain,
    options: Options,
}

/// What each call must do.
#[derive(Clone, Copy)]
struct Plan<'a> {
    /// How many requests it posts, if that is what is timed.
    posts: Option<u32>,
    fill: Fill<'a>,
}

impl Rig {
    /// Sets one up.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a depth outside 1 to 32,768, another option at 0 that must not be, or
    /// sizes that the rings cannot have.
    pub fn new(options: &Options) -> Result<Self> {
        options.check().map_err(|error| error.during("make a rig"))?;
        // SAFETY: the next lines make those queues and seal the device, or else drop the context.
        let (device, context) = unsafe { Device::open(options) }?;
        let (pd, mut cq) = (context.create_pd()?, context.create_cq(options.cq_entries())?);
        let (depth, sges) = (options.depth, options.sges.into());
        let sizes = QpOptions::rc().send_depth(depth).recv_depth(depth).send_sges(sges);
        let sizes = sizes.recv_sges(sges).max_inline(options.max_inline);
        let (send, recv) = pd.create_qp(&sizes, &mut cq)?.split();
        device.seal();
        let queues = Queues { send, recv, cq, buffers: Vec::new() };
        let mut rig = Self { ids: queues.ids(), queues, device, pd, options: options.clone() };
        rig.drain().map(|()| rig)
    }

    /// The protection domain, for memory of your own. Its context makes no further queues.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// Times so many `calls` of `code`, each of which must post so many `requests`, to either
    /// queue.
    ///
    /// The rig polls their completions itself and keeps their buffers, so take those from
    /// [`Queues::buffer`].
    ///
    /// # Errors
    ///
    /// As [any timing](Self#errors), and `InvalidInput` unless `requests` is from 1 to the depth.
    pub fn time_posts<T>(
        &mut self,
        calls: u64,
        requests: u32,
        code: impl FnMut(&mut Queues) -> Result<T>,
    ) -> Result<Duration> {
        self.time(calls, Plan { posts: Some(requests), fill: Fill::nothing() }, code)
    }

    /// Times so many `calls` of `code`, each of which must poll the completions of one `fill`.
    ///
    /// The CQ holds a whole round's, so the code must stop at that number. It may post too, as a
    /// server does, and those requests complete after the round.
    ///
    /// # Errors
    ///
    /// As [any timing](Self#errors). `InvalidInput` for a fill that passes the depth or the
    /// buffers' length, or has immediate data for sends. `Unsupported` for a status that the rings
    /// cannot carry.
    pub fn time_polls<T>(
        &mut self,
        calls: u64,
        fill: Fill<'_>,
        code: impl FnMut(&mut Queues) -> Result<T>,
    ) -> Result<Duration> {
        self.time(calls, Plan { posts: None, fill }, code)
    }

    fn time<T>(
        &mut self,
        calls: u64,
        plan: Plan<'_>,
        mut code: impl FnMut(&mut Queues) -> Result<T>,
    ) -> Result<Duration> {
        let per_round = self.calls_per_round(plan)?;
        watch(self.options.timeout, |note_progress| {
            self.prepare(&plan.fill, per_round)?;
            for call in 1..=per_round {
                run(&mut self.queues, 1, &mut code)?;
                self.check(plan, call, per_round)?;
            }
            let (mut left, mut total) = (calls, Duration::ZERO);
            while left > 0 {
                note_progress();
                let round = left.min(per_round.into()) as u32;
                self.prepare(&plan.fill, round)?;
                total += run(&mut self.queues, round, &mut code)?;
                self.check(plan, round, round)?;
                left -= u64::from(round);
            }
            Ok(total)
        })
    }

    /// It fails if no round could follow the plan.
    fn calls_per_round(&self, Plan { posts, fill }: Plan<'_>) -> Result<u32> {
        let Options { depth, buffer_len, .. } = self.options;
        let (count, len) = (posts.unwrap_or(fill.count), fill.payload.map_or(0, <[u8]>::len));
        if posts == Some(0) {
            return Err(Error::invalid("a call must post at least one request"));
        } else if count > depth {
            let text = "a call has {} requests, but the depth is {}; raise `Options::depth`";
            return Err(Error::out_of_bounds(text, count as usize, depth as usize));
        } else if len > buffer_len {
            let text = "the payload has {} bytes, but a buffer {}; raise `Options::buffer_len`";
            return Err(Error::out_of_bounds(text, len, buffer_len));
        } else if fill.immediate.is_some() && fill.payload.is_none() {
            return Err(Error::invalid("only receives bring immediate data"));
        }
        self.device.check_status(fill.status)?;
        Ok(depth / count.max(1))
    }

    /// Clears the last round away, and fills the CQ for so many `calls`.
    fn prepare(&mut self, fill: &Fill<'_>, calls: u32) -> Result<()> {
        self.drain()?;
        let queues = &mut self.queues;
        for tag in 0..u64::from(calls * fill.count) {
            let buffer = queues.buffer()?;
            match fill.payload {
                Some(_) => queues.recv.post(&mut queues.cq, Receive::new(buffer).tag(tag))?,
                None => queues.send.post(&mut queues.cq, Request::send(buffer).tag(tag))?,
            }
        }
        self.restock()?;
        self.complete(fill)
    }

    /// Fails unless `done` of a round's `calls` have done what the plan says.
    fn check(&mut self, plan: Plan<'_>, done: u32, calls: u32) -> Result<()> {
        self.check_queues()?;
        // SAFETY: as just checked, the queues are the device's, and `&mut self` has them.
        let posted = unsafe { self.device.fetch() }?;
        let unpolled = self.queues.cq.outstanding() - posted;
        let (verb, each, found) = match plan.posts {
            Some(each) => ("posted", each, posted),
            None => ("polled", plan.fill.count, calls * plan.fill.count - unpolled),
        };
        if found != done * each {
            let text = format!(
                "by call {done} of a round, the timed code should have {verb} {}, but {verb} {found}; \
                 each call must do as many requests as stated, here {each}",
                done * each
            );
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(())
    }

    /// Safe code can swap a queue out, and then drop it or hand it to another thread.
    fn check_queues(&self) -> Result<()> {
        let text = "the timed code has replaced one of the rig's queues; make a new rig";
        (self.queues.ids() == self.ids).then_some(()).ok_or_else(|| Error::invalid(text))
    }

    fn complete(&mut self, fill: &Fill<'_>) -> Result<()> {
        self.check_queues()?;
        // SAFETY: as just checked, the queues are the device's, and `&mut self` has them.
        unsafe { self.device.complete(fill) }
    }

    /// Ends and polls every request, which leaves the queues empty and ready.
    fn drain(&mut self) -> Result<()> {
        self.complete(&Fill::nothing())?;
        let Queues { send, cq, buffers, .. } = &mut self.queues;
        cq.poll_batch(usize::MAX, |completion| {
            buffers.push(completion.finish().unwrap_or_else(|failure| failure.into_inner()));
        })?;
        // A failure has moved it to ERR, and a stand-in allows any move.
        send.control().modify(&QpChange::to(QpState::RTS))?;
        self.restock()
    }

    /// Brings the buffers back to their number and their length, whatever the code has done to them.
    fn restock(&mut self) -> Result<()> {
        let Options { depth, sges, buffer_len, .. } = self.options;
        let (buffers, count) = (&mut self.queues.buffers, 2 * depth as usize * usize::from(sges));
        let mut next = 0;
        while let Some(buffer) = buffers.get_mut(next) {
            let rest = buffer.unchain();
            buffers.extend(rest);
            next += 1;
        }
        buffers.retain_mut(|it| {
            it.is_in(&self.pd) && it.capacity() == buffer_len && it.set_len(buffer_len).is_ok()
        });
        // There is room for a fill's buffers too, so that a round neither registers nor frees any.
        let posted = self.queues.cq.outstanding() as usize;
        buffers.truncate(count + depth as usize - posted);
        buffers.extend(self.pd.buffers(count.saturating_sub(buffers.len()), buffer_len)?);
        // Those that are posted will come back, and pushing them must not allocate.
        buffers.reserve(posted);
        Ok(())
    }
}

/// The one place where `code` is called, so that it is inlined into the loop.
#[inline(never)]
fn run<T>(
    queues: &mut Queues,
    calls: u32,
    code: &mut impl FnMut(&mut Queues) -> Result<T>,
) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..calls {
        // Each call loads the queues from memory, as one in a real program would.
        black_box(code(black_box(&mut *queues))?);
    }
    Ok(start.elapsed())
}
