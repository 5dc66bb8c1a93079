//! Waiting for what a step does, and what of it is compared.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Only a device that is wrong makes a step wait so long.
const PATIENCE: Duration = Duration::from_secs(30);

/// Errors are compared by their errno.
pub(super) fn errno<T>(outcome: Result<T, impl Into<ib_verbs::Error>>) -> Result<T, Option<i32>> {
    outcome.map_err(|error| error.into().errno())
}

pub(super) fn wait(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        anyhow::ensure!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}
