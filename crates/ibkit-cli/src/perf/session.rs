//! The course of a run, from each side.

use std::time::Duration;

use anyhow::{Context, Result};

use super::control::{Control, Message};
use super::link::{Link, Role, Side};
use super::meter::Meter;
use super::plan::{PATIENCE, Run, Test};
use super::report::Row;
use super::{bandwidth, latency};

/// Leads one run, of `iters` timed messages or else of a fixed time.
pub(super) fn lead(
    control: &mut Control,
    side: &Side,
    run: Run,
    iters: Option<u64>,
) -> Result<Row> {
    measure(control, side, run, iters).with_context(|| run.to_string())
}

fn measure(control: &mut Control, side: &Side, run: Run, iters: Option<u64>) -> Result<Row> {
    let mut link = Link::new(control, side, run, Role::Leader)?;
    link.start(&side.connector)?;

    let time = if run.test.is_stream() { bandwidth::time } else { latency::time };
    let mut meter = Meter::new(iters);
    // The warm-up: each buffer's first message, which is checked as a whole.
    time(&mut link, &mut Meter::new(Some(run.window() as u64)))?;
    time(&mut link, &mut meter)?;
    link.await_writes()?;

    let (messages, figures, verified) = (link.sent, meter.figures(run.size), link.is_verified());
    link.control.send(&Message::Done { messages, figures, verified })?;
    match link.control.receive(PATIENCE)? {
        Message::Checked { verified: there } => Ok(Row::new(run, figures, verified && there)),
        other => Err(other.out_of_turn()),
    }
}

/// Follows every run of a leader, and passes each result to `report`.
pub(super) fn follow(
    control: &mut Control,
    side: &Side,
    mut report: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    loop {
        let (run, offer) = match control.receive(PATIENCE)? {
            Message::Start { run, offer } => (run, offer),
            Message::End => return Ok(()),
            other => return Err(other.out_of_turn()),
        };
        let mut link = Link::new(control, side, run, Role::Follower)?;
        link.answer(&side.connector, &offer)?;
        report(serve(&mut link)?)?;
    }
}

fn serve(link: &mut Link<'_>) -> Result<Row> {
    match link.run.test {
        Test::SendLat | Test::WriteLat => latency::echo(link)?,
        Test::SendBw => bandwidth::sink(link)?,
        // The rest are one-sided: this process sleeps through them.
        _ => {}
    }
    let (messages, figures, verified) = match link.control.receive(Duration::MAX)? {
        Message::Done { messages, figures, verified } => (messages, figures, verified),
        other => return Err(other.out_of_turn()),
    };
    link.check_end(messages)?;
    link.control.send(&Message::Checked { verified: link.is_verified() })?;
    Ok(Row::new(link.run, figures, verified && link.is_verified()))
}
