//! The tests with a window of messages in flight.
//!
//! A send never outruns the receives: the sender starts with a credit for each, and the receiver
//! returns credits as it posts them again, a [step](crate::perf::run::Run::credit_step) with each
//! empty message. Where messages may be lost, a credit message tells the highest number so far.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ibkit::{Buffer, Receive, Request};

use super::flow::{CREDIT, Flow, Requests, Traffic, widen};
use super::meter::Meter;
use super::{Worker, accept_send, flow_of};
use crate::perf::options::Test;

/// The windows in a stretch, of which the fastest is the peak.
const STRETCH: u64 = 32;

/// Keeps every window full, and takes a sample for each window's worth of completions.
pub(super) fn time(worker: &mut Worker, meter: &mut Meter<'_>, stop: &AtomicBool) -> Result<()> {
    let window = worker.flows.len() as u64 * u64::from(worker.traffic.run.queues.tx_depth);
    let (count, interval_ns) = (meter.count, meter.interval_ns);
    let mut goal = set_goals(worker, |requests| requests.made + count);
    let mut list = Vec::with_capacity(worker.staging.len());
    let start = meter.start();
    let (mut since, mut counted) = (start, worker.completed);
    let mut stretch = (start, counted);
    while worker.completed < goal {
        worker.wait(stop, |worker| {
            // Under an offered load, so many of each flow's requests are not yet due.
            let due = |interval| (start.elapsed().as_nanos() as f64 / interval) as u64 + 1;
            let held = interval_ns.filter(|_| !meter.is_out_of_time);
            let held = held.map_or(0, |it| count.saturating_sub(due(it)));
            let posted = post_lists(worker, held, &mut list)?;
            Ok((make_progress(worker)? || posted).then_some(()))
        })?;

        let fresh = worker.completed - counted;
        if fresh >= window || worker.completed == goal {
            let (now, was_out_of_time) = (Instant::now(), meter.is_out_of_time);
            meter.record(since, now, fresh, 1);
            (since, counted) = (now, worker.completed);
            // It counts only requests that were posted within the stretch, so it never overstates.
            if counted >= stretch.1 + STRETCH * window {
                let rate = (counted - stretch.1) as f64 / (now - stretch.0).as_nanos() as f64;
                meter.tally.peak = meter.tally.peak.max(rate);
                stretch = (now, worker.flows.iter().map(|it| it.requests.made).sum());
            }
            if meter.is_out_of_time && !was_out_of_time {
                goal = set_goals(worker, |it| it.made + u64::from(it.unsignalled > 0));
            }
            ensure!(!stop.load(Relaxed), "the run was stopped");
        }
    }
    // The last messages have their interval too.
    let each = meter.tally.messages / worker.flows.len() as u64;
    meter.last_until(
        start + Duration::from_nanos((each as f64 * interval_ns.unwrap_or(0.0)) as u64),
    );
    Ok(())
}

/// Receives the peer's warm-up, whose check is slow and must not hold up its timed sends.
pub(super) fn await_warm_up(worker: &mut Worker, stop: &AtomicBool) -> Result<()> {
    let (run, mut last) = (worker.traffic.run, Instant::now());
    let patience = if run.is_lossy() { run.loss_timeout() } else { Duration::MAX };
    worker.wait_or_stop((stop, Duration::MAX), |worker| {
        while make_progress(worker)? {
            last = Instant::now();
        }
        let has_all = worker.flows.iter().all(|it| !worker.traffic.is_warm_up(it.arrivals.next));
        Ok((has_all || last.elapsed() > patience).then_some(()))
    })?;
    Ok(())
}

/// Returns their sum.
fn set_goals(worker: &mut Worker, goal: impl Fn(&Requests) -> u64) -> u64 {
    let requests = worker.flows.iter_mut().map(|flow| &mut flow.requests);
    requests.fold(0, |sum, requests| {
        requests.goal = goal(requests);
        sum + requests.goal
    })
}

/// Posts what each flow can, but for its last `held` requests, and says whether that was anything.
#[inline(always)]
fn post_lists(worker: &mut Worker, held: u64, spare: &mut Vec<Request<'static>>) -> Result<bool> {
    let Worker { traffic, flows, send_cq, staging, .. } = worker;
    let mut has_posted = false;
    for flow in flows {
        while let count @ 1.. = postable(traffic, &mut flow.requests, held) {
            has_posted = true;
            if count == 1 {
                flow.post(traffic, send_cq, &mut staging[0])?;
                continue;
            }
            let mut list = std::mem::take(spare);
            for bytes in &mut staging[..count] {
                list.push(flow.requests.next(traffic, &flow.peer, bytes)?);
            }
            while !list.is_empty() {
                flow.qp.send.post_batch(send_cq, &mut list)?;
            }
            // The empty list keeps its allocation, and loses its borrows.
            *spare = list.into_iter().map(|_| unreachable!()).collect();
        }
    }
    Ok(has_posted)
}

/// How many requests to post now: a whole list, unless no completion would make room for one.
#[inline(always)]
fn postable(traffic: &Traffic, requests: &mut Requests, held: u64) -> usize {
    let Requests { made, completed, goal, unsignalled, .. } = *requests;
    let mut wanted = (goal - made).saturating_sub(held).min(traffic.run.queues.post_list.into());
    if traffic.run.test == Test::SendBw {
        if traffic.run.is_lossy() && wanted > 0 && requests.credit <= made {
            presume_loss(traffic, requests);
        }
        wanted = wanted.min(requests.credit.saturating_sub(made));
    }
    match requests.idle.len() {
        idle if idle as u64 >= wanted => wanted as usize,
        // The library may have signalled some more of them.
        idle if made - completed <= u64::from(unsignalled) => idle,
        _ => 0,
    }
}

/// Goes on without credit after a time, since the last messages or their credits may be lost.
#[cold]
fn presume_loss(traffic: &Traffic, requests: &mut Requests) {
    if requests.starved.get_or_insert_with(Instant::now).elapsed() > traffic.run.loss_timeout() {
        requests.credit = requests.made + u64::from(traffic.run.credit_step());
        requests.starved = None;
    }
}

/// Polls both CQs, returns credits, and says whether anything has completed.
#[inline(always)]
fn make_progress(worker: &mut Worker) -> Result<bool> {
    let reaped = worker.send_cq.outstanding() > 0 && worker.reap()? > 0;
    if worker.traffic.run.test != Test::SendBw {
        return Ok(reaped);
    }
    let is_news = take_messages(worker)? || reaped;
    if is_news {
        (0..worker.flows.len()).try_for_each(|index| return_credits(worker, index))?;
    }
    Ok(is_news)
}

/// Checks the sends that have arrived and takes the credits. Says whether there were any.
pub(super) fn take_messages(worker: &mut Worker) -> Result<bool> {
    let Worker { traffic, flows, by_number, recv_cq, verified, .. } = worker;
    let (run, mut failure) = (&traffic.run, None);
    let (step, depth) = (u64::from(run.credit_step()), u64::from(run.queues.rx_depth));
    let count = recv_cq.poll_batch(step as usize * flows.len(), |completion| {
        let (flow, number) = (&mut flows[flow_of(by_number, &completion)], completion.immediate());
        match completion.finish() {
            Ok(buffer) if buffer.len() > run.header() => {
                *verified &= accept_send(traffic, flow, number, buffer);
            }
            Ok(buffer) => {
                let Flow { requests, arrivals, .. } = flow;
                let told = |low| requests.credit.max(widen(low, requests.made) + depth);
                requests.credit = number.map_or(requests.credit + step, told);
                requests.starved = None;
                arrivals.took_credit = true;
                arrivals.spent.push(Receive::new(buffer).tag(requests.index));
            }
            Err(error) => _ = failure.get_or_insert(error),
        }
    })?;
    failure.map_or(Ok(count > 0), |failure| Err(failure.into()))
}

/// Posts a flow's receives again once a credit is due, or has used one of them.
#[inline(always)]
fn return_credits(worker: &mut Worker, index: usize) -> Result<()> {
    let (run, arrivals) = (&worker.traffic.run, &mut worker.flows[index].arrivals);
    let (step, is_lossy) = (u64::from(run.credit_step()), run.is_lossy());
    if !std::mem::take(&mut arrivals.took_credit) && arrivals.next - arrivals.credited < step {
        return Ok(());
    }
    let most = run.credit_messages();
    worker.post_spent(index)?;
    let Flow { qp, peer, arrivals, .. } = &mut worker.flows[index];
    while arrivals.next - arrivals.credited >= step && arrivals.credits_posted < most {
        let mut credit = peer.send(Buffer::default().into()).tag(CREDIT | index as u64);
        arrivals.credited += step;
        if is_lossy {
            (credit, arrivals.credited) = (credit.immediate(arrivals.next as u32), arrivals.next);
        }
        qp.send.post(&mut worker.send_cq, credit).map_err(ibkit::Error::from)?;
        arrivals.credits_posted += 1;
    }
    Ok(())
}

/// Receives and checks sends until `stop` is set.
pub(super) fn sink(worker: &mut Worker, stop: &AtomicBool) -> Result<()> {
    while !stop.load(Relaxed) {
        worker.wait_or_stop((stop, Duration::MAX), |it| Ok(make_progress(it)?.then_some(())))?;
    }
    Ok(())
}
