//! Sequences of operations, whose outcomes must be the same on the embedded device and on rdmavt.
//!
//! What a step does follows from the step and from what the device has shown so far, so two
//! transcripts agree up to the first difference between the devices. Each step waits for all of its
//! effects.
//!
//! Comments name the departures of `docs/conformance.md` that a sequence keeps clear of.

mod end;
mod memory;
mod outcome;
mod step;
mod world;

use anyhow::Result;
use ib_verbs::Context;

pub use step::{Step, sequences};

/// What starts the last line of a transcript that an error has cut short.
pub const STOPPED: &str = "stopped: ";

/// What the steps did on this device, and what came of them: a line for each that applied.
pub fn transcript(context: &Context, steps: &[Step]) -> Result<Vec<String>> {
    let (mut world, mut lines) = (world::World::new(context)?, Vec::new());
    for &step in steps {
        match world.step(step) {
            Ok(line) => lines.extend(line),
            Err(error) => return Ok([lines, vec![format!("{STOPPED}{error:#}")]].concat()),
        }
    }
    Ok(lines)
}

/// If two transcripts differ: the lines that they share, and the first that they do not.
pub fn difference(embedded: &[String], rdmavt: &[String]) -> Option<String> {
    let at = (0..embedded.len().max(rdmavt.len())).find(|&n| embedded.get(n) != rdmavt.get(n))?;
    let [ours, theirs] = [embedded, rdmavt].map(|it| it.get(at).map_or("nothing", String::as_str));
    Some(format!("{}\nembedded: {ours}\n  rdmavt: {theirs}", embedded[..at].join("\n")))
}
