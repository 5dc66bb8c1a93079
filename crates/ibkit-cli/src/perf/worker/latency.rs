//! The tests that time each message. A thread's queue pairs take turns.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ibkit::Completion;

use super::flow::Flow;
use super::meter::Meter;
use super::payload::Payload;
use super::{Worker, accept_send, flow_of};
use crate::perf::options::Test;

/// How the end of a message's trip is noticed.
trait Arrival: Sized {
    /// The one-way trips in a sample.
    const TRIPS: u8 = 2;

    /// Gives the next one, and the index of its flow. It may look at the flow `expected` only.
    fn poll(worker: &mut Worker, expected: usize) -> Result<Option<(usize, Self)>>;

    /// Checks the message, and frees its place.
    fn accept(self, worker: &mut Worker, flow: usize) -> Result<()>;
}

struct Received(Completion);

impl Arrival for Received {
    #[inline(always)]
    fn poll(worker: &mut Worker, _: usize) -> Result<Option<(usize, Self)>> {
        Ok(worker.recv_cq.poll()?.map(|it| (flow_of(&worker.by_number, &it), Self(it))))
    }

    #[inline(always)]
    fn accept(self, worker: &mut Worker, flow: usize) -> Result<()> {
        let buffer = self.0.finish()?;
        worker.verified &= accept_send(&worker.traffic, &mut worker.flows[flow], None, buffer);
        worker.post_spent(flow)
    }
}

/// A write whose last byte has landed.
struct Written;

impl Arrival for Written {
    #[inline(always)]
    fn poll(worker: &mut Worker, flow: usize) -> Result<Option<(usize, Self)>> {
        let (traffic, number) = (&worker.traffic, worker.flows[flow].arrivals.count);
        let last = worker.offset(flow, number) + traffic.run.size.bytes() - 1;
        let byte = worker.memory()?.atomic(last / 8 * 8)?.load(Acquire).to_ne_bytes()[last % 8];
        Ok((byte == Payload::last_byte(traffic.stamp(flow as u64, number))).then_some((flow, Self)))
    }

    #[inline(always)]
    fn accept(self, worker: &mut Worker, flow: usize) -> Result<()> {
        let number = worker.flows[flow].arrivals.count;
        worker.verified &= worker.holds(flow, number, worker.traffic.is_warm_up(number))?;
        worker.flows[flow].arrivals.count += 1;
        Ok(())
    }
}

/// A read or an atomic that has completed.
struct Fetched(Completion);

impl Arrival for Fetched {
    const TRIPS: u8 = 1;

    #[inline(always)]
    fn poll(worker: &mut Worker, _: usize) -> Result<Option<(usize, Self)>> {
        Ok(worker.send_cq.poll()?.map(|it| (it.tag() as usize, Self(it))))
    }

    #[inline(always)]
    fn accept(self, worker: &mut Worker, flow: usize) -> Result<()> {
        let Flow { requests, arrivals, .. } = &mut worker.flows[flow];
        worker.verified &= requests.take_back(&worker.traffic, self.0.finish()?);
        arrivals.count += 1;
        Ok(())
    }
}

pub(super) fn time(worker: &mut Worker, meter: &mut Meter<'_>, stop: &AtomicBool) -> Result<()> {
    let time = match (worker.traffic.run.test, meter.interval_ns) {
        (Test::SendLat, None) => time_round_trips::<Received>,
        (Test::WriteLat, None) => time_round_trips::<Written>,
        (_, None) => time_fetches,
        (Test::SendLat, Some(_)) => time_under_load::<Received>,
        (Test::WriteLat, Some(_)) => time_under_load::<Written>,
        (_, Some(_)) => time_under_load::<Fetched>,
    };
    time(worker, meter, stop)
}

impl Worker {
    #[inline(always)]
    fn after(&self, flow: usize) -> usize {
        if flow + 1 == self.flows.len() { 0 } else { flow + 1 }
    }

    /// Succeeds if the flow has a buffer for another request, after reaping if need be.
    #[inline(always)]
    fn has_buffer(&mut self, flow: usize) -> Result<Option<()>> {
        if self.flows[flow].requests.idle.is_empty() {
            self.reap()?;
        }
        Ok((!self.flows[flow].requests.idle.is_empty()).then_some(()))
    }

    #[inline(always)]
    fn post_on(&mut self, flow: usize) -> Result<()> {
        self.flows[flow].post(&self.traffic, &mut self.send_cq, &mut self.staging[0])
    }

    /// Posts on the flow whose turn it is, and returns its index.
    #[inline(always)]
    fn post_in_turn(&mut self) -> Result<usize> {
        let flow = self.turn;
        self.turn = self.after(flow);
        self.post_on(flow).map(|()| flow)
    }

    /// Whether the timing goes on after `made` requests. Every flow makes as many as the others.
    #[inline(always)]
    fn wants_more(&self, meter: &Meter<'_>, made: u64, stop: &AtomicBool) -> Result<bool> {
        ensure!(!stop.load(Relaxed), "the run was stopped");
        Ok(self.turn > 0
            || !(meter.is_out_of_time || made == meter.count * self.flows.len() as u64))
    }
}

/// A sample runs from one post to the next, so no time goes uncounted. Each side posts as soon as
/// the other's message is there, and does the rest of its work while its own is on the way.
fn time_round_trips<A: Arrival>(
    worker: &mut Worker,
    meter: &mut Meter<'_>,
    stop: &AtomicBool,
) -> Result<()> {
    worker.wait(stop, |it| it.has_buffer(it.turn))?;
    let (mut since, mut made) = (meter.start(), 1);
    let mut awaited = worker.post_in_turn()?;
    loop {
        let goes_on = worker.wants_more(meter, made, stop)?;
        worker.wait(stop, |it| it.has_buffer(it.turn))?;
        let (flow, reply) = worker.wait(stop, |it| A::poll(it, awaited))?;
        if goes_on {
            (awaited, made) = (worker.post_in_turn()?, made + 1);
        }
        let now = Instant::now();
        meter.record(std::mem::replace(&mut since, now), now, 1, A::TRIPS);
        reply.accept(worker, flow)?;
        if !goes_on {
            return Ok(());
        }
    }
}

/// Times reads or atomics one by one. Checking them is not timed.
fn time_fetches(worker: &mut Worker, meter: &mut Meter<'_>, stop: &AtomicBool) -> Result<()> {
    meter.start();
    while worker.wants_more(meter, meter.tally.messages, stop)? {
        let start = Instant::now();
        let awaited = worker.post_in_turn()?;
        let (flow, fetched) = worker.wait(stop, |it| Fetched::poll(it, awaited))?;
        meter.record(start, Instant::now(), 1, Fetched::TRIPS);
        fetched.accept(worker, flow)?;
    }
    Ok(())
}

/// Posts each message when it is due, and times it from then. So a stall counts against every
/// message that it holds up, and not only the one that meets it.
fn time_under_load<A: Arrival>(
    worker: &mut Worker,
    meter: &mut Meter<'_>,
    stop: &AtomicBool,
) -> Result<()> {
    let (run, flows) = (worker.traffic.run, worker.flows.len() as u64);
    // The peer checks a message after it has answered, so one place stays free.
    let most_in_flight = match run.test {
        Test::SendLat => run.queues.tx_depth.min(run.queues.rx_depth - 1).into(),
        Test::WriteLat => worker.traffic.places.count as u64 - 1,
        _ => run.queues.tx_depth.into(),
    };
    let (first, gap_ns) = (worker.flows[0].requests.made, meter.interval_ns.unwrap_or(0.0));
    let (start, mut made, mut oldest) = (meter.start(), 0, 0);
    let due = |ordinal: u64| {
        start + Duration::from_nanos((ordinal as f64 * gap_ns / flows as f64) as u64)
    };
    while worker.wants_more(meter, made, stop)? || meter.tally.messages < made {
        let goes_on = worker.wants_more(meter, made, stop)?;
        let arrival = worker.wait(stop, |worker| {
            if let Some(arrival) = A::poll(worker, oldest)? {
                return Ok(Some(Some(arrival)));
            }
            let Flow { requests, arrivals, .. } = &worker.flows[worker.turn];
            let has_room = requests.made - arrivals.count < most_in_flight;
            let is_due = goes_on && has_room && Instant::now() >= due(made);
            Ok(if is_due { worker.has_buffer(worker.turn)?.map(|()| None) } else { None })
        })?;
        if let Some((flow, arrival)) = arrival {
            let ordinal = (worker.flows[flow].arrivals.count - first) * flows + flow as u64;
            meter.record(due(ordinal), Instant::now(), 1, A::TRIPS);
            arrival.accept(worker, flow)?;
            oldest = worker.after(flow);
        } else {
            worker.post_in_turn()?;
            made += 1;
        }
    }
    // The last message has its interval too.
    meter.last_until(due(made));
    Ok(())
}

/// Answers each message with one like it, until `stop` is set.
pub(super) fn echo(worker: &mut Worker, stop: &AtomicBool) -> Result<()> {
    match worker.traffic.run.test {
        Test::SendLat => answer::<Received>(worker, (stop, Duration::MAX)),
        _ => answer::<Written>(worker, (stop, Duration::MAX)),
    }
}

fn answer<A: Arrival>(worker: &mut Worker, until: (&AtomicBool, Duration)) -> Result<()> {
    while !until.0.load(Relaxed)
        && worker.wait_or_stop(until, |it| it.has_buffer(it.turn))?.is_some()
        && let Some((flow, message)) = worker.wait_or_stop(until, |it| A::poll(it, it.turn))?
        && worker.wait_or_stop(until, |it| it.has_buffer(flow))?.is_some()
    {
        worker.post_on(flow)?;
        message.accept(worker, flow)?;
        worker.turn = worker.after(flow);
    }
    Ok(())
}
