//! The fabric and the devices that the environment names.

use std::env;
use std::io::{self, Write};
use std::sync::LazyLock;

use ib_soft::{Fabric, Model, Setup};
use ib_verbs::{Error, Result};
use nix::errno::Errno;

use crate::checkers;
use crate::interpose::at_load;
use crate::outcome::error;

static NAME: LazyLock<Option<String>> =
    LazyLock::new(|| env::var(Fabric::VARIABLE).ok().filter(|name| !name.is_empty()));

// A program may clear its environment before it opens the device.
at_load!((LazyLock::force(&NAME), Setup::from_environment().is_ok()));

/// The program will see only an errno, so the reason for one is printed.
fn explain(error: &Error) {
    let _ = writeln!(io::stderr(), "ibkit run: {error}");
}

/// Each device's identity, which takes no joining. There is none if the environment is wrong.
pub(crate) fn models() -> Vec<Model> {
    Setup::from_environment().inspect_err(explain).iter().flat_map(Setup::models).collect()
}

/// Joins the fabric, through the device with this index.
pub(crate) fn adapter(index: u8) -> Result<Fabric> {
    let fabric =
        NAME.as_deref().map_or_else(Fabric::current, Fabric::named).inspect_err(explain)?;
    if checkers::follows_memory() {
        fabric.proxy_transfers()?;
    }
    fabric.untraced().adapters().nth(index.into()).ok_or_else(|| error(Errno::ENODEV))
}
