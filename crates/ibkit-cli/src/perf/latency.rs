//! The tests with one message in flight.

use std::time::Instant;

use anyhow::Result;
use ibkit::Completion;

use super::link::Link;
use super::meter::Meter;
use super::plan::Test;

/// The peer's half of a round trip.
enum Arrival {
    Send(Completion),
    Write,
}

/// Times messages one by one. Making and checking them is not timed.
pub(super) fn time(link: &mut Link<'_>, meter: &mut Meter) -> Result<()> {
    let first = link.sent;
    while meter.wants_more(link.sent - first) {
        let request = link.next_request()?;
        let start = Instant::now();
        link.connection.send.post(request)?;
        if let Test::SendLat | Test::WriteLat = link.run.test {
            let reply = link.wait(|link| {
                // A request that fails brings no reply, so its completion is watched too.
                link.reap()?;
                poll_arrival(link)
            })?;
            meter.record(start, Instant::now(), 1, 2);
            accept(link, reply)?;
            link.wait(poll_own)?;
        } else {
            let completion = link.wait(|link| Ok(link.connection.send.poll()?))?;
            meter.record(start, Instant::now(), 1, 1);
            link.complete(completion)?;
        }
    }
    Ok(())
}

/// Answers each message with one like it, until the leader is done.
pub(super) fn echo(link: &mut Link<'_>) -> Result<()> {
    loop {
        let reply = link.next_request()?;
        match link.wait_or_stop(poll_arrival)? {
            Some(Arrival::Send(message)) => {
                link.connection.send.post(reply)?;
                link.accept_send(message)?;
            }
            // The reply lets the leader write over this message, so the check comes first.
            Some(Arrival::Write) => {
                link.accept_write()?;
                link.connection.send.post(reply)?;
            }
            None => return Ok(()),
        }
        if link.wait_or_stop(poll_own)?.is_none() {
            return Ok(());
        }
    }
}

fn poll_arrival(link: &mut Link<'_>) -> Result<Option<Arrival>> {
    Ok(match link.run.test {
        Test::SendLat => link.connection.recv.poll()?.map(Arrival::Send),
        _ => link.write_has_landed()?.then_some(Arrival::Write),
    })
}

fn accept(link: &mut Link<'_>, arrival: Arrival) -> Result<()> {
    match arrival {
        Arrival::Send(message) => link.accept_send(message),
        Arrival::Write => link.accept_write(),
    }
}

/// Succeeds once this side's own request has completed.
fn poll_own(link: &mut Link<'_>) -> Result<Option<()>> {
    link.reap()?;
    Ok((link.completed == link.sent).then_some(()))
}
