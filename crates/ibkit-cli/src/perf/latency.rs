//! The tests with one message in flight.

use std::time::Instant;

use anyhow::Result;
use ibkit::Completion;

use super::link::Link;
use super::meter::Meter;
use super::plan::Test;

/// How the peer's half of a round trip is noticed.
trait Arrival: Sized {
    fn poll(link: &mut Link<'_>) -> Result<Option<Self>>;

    /// Checks the message, and frees its place.
    fn accept(self, link: &mut Link<'_>) -> Result<()>;
}

impl Arrival for Completion {
    #[inline(always)]
    fn poll(link: &mut Link<'_>) -> Result<Option<Self>> {
        Ok(link.connection.recv.poll()?)
    }

    fn accept(self, link: &mut Link<'_>) -> Result<()> {
        let buffer = link.check_send(self)?;
        Ok(link.connection.recv.post(buffer)?)
    }
}

/// A write whose last byte has landed.
struct Written;

impl Arrival for Written {
    #[inline(always)]
    fn poll(link: &mut Link<'_>) -> Result<Option<Self>> {
        Ok(link.write_has_landed()?.then_some(Self))
    }

    fn accept(self, link: &mut Link<'_>) -> Result<()> {
        link.accept_write()
    }
}

pub(super) fn time(link: &mut Link<'_>, meter: &mut Meter) -> Result<()> {
    match link.run.test {
        Test::SendLat => time_round_trips::<Completion>(link, meter),
        Test::WriteLat => time_round_trips::<Written>(link, meter),
        _ => time_requests(link, meter),
    }
}

/// A sample runs from one post to the next, so no time goes uncounted. Each side posts as soon as
/// the other's message is there, and does the rest of its work while its own is on the way.
fn time_round_trips<A: Arrival>(link: &mut Link<'_>, meter: &mut Meter) -> Result<()> {
    link.wait(Link::has_idle_buffer)?;
    let (first, request) = (link.sent, link.next_ping_pong()?);
    let mut since = Instant::now();
    link.connection.send.post(request)?;
    while meter.wants_more(link.sent - first) {
        link.wait(Link::has_idle_buffer)?;
        let request = link.next_ping_pong()?;
        let reply = link.wait(A::poll)?;
        link.connection.send.post(request)?;
        let now = Instant::now();
        meter.record(std::mem::replace(&mut since, now), now, 1, 2);
        reply.accept(link)?;
    }
    let reply = link.wait(A::poll)?;
    meter.record(since, Instant::now(), 1, 2);
    reply.accept(link)
}

/// Times reads or atomics one by one. Making and checking them is not timed.
fn time_requests(link: &mut Link<'_>, meter: &mut Meter) -> Result<()> {
    let first = link.sent;
    while meter.wants_more(link.sent - first) {
        let request = link.next_request()?;
        let start = Instant::now();
        link.connection.send.post(request)?;
        let completion = link.wait(|link| Ok(link.connection.send.poll()?))?;
        meter.record(start, Instant::now(), 1, 1);
        link.pool.take_back(completion.finish()?);
    }
    Ok(())
}

/// Answers each message with one like it, until the leader is done.
pub(super) fn echo(link: &mut Link<'_>) -> Result<()> {
    match link.run.test {
        Test::SendLat => answer::<Completion>(link),
        _ => answer::<Written>(link),
    }
}

fn answer<A: Arrival>(link: &mut Link<'_>) -> Result<()> {
    while link.wait_or_stop(Link::has_idle_buffer)?.is_some() {
        let reply = link.next_ping_pong()?;
        let Some(message) = link.wait_or_stop(A::poll)? else { break };
        link.connection.send.post(reply)?;
        message.accept(link)?;
    }
    Ok(())
}
