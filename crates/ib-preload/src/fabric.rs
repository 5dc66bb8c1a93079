//! Joining the fabric that the environment names.

use std::env;
use std::io::{self, Write};
use std::sync::LazyLock;

use ib_soft::Fabric;
use ib_verbs::Result;

use crate::interpose::at_load;

static NAME: LazyLock<Option<String>> =
    LazyLock::new(|| env::var(Fabric::VARIABLE).ok().filter(|name| !name.is_empty()));

// A program may clear its environment before it opens the device.
at_load!(LazyLock::force(&NAME));

/// The program will see only an errno, so the reason for one is printed.
pub(crate) fn join() -> Result<Fabric> {
    let joined = NAME.as_deref().map_or_else(Fabric::current, Fabric::named);
    joined.map(|fabric| fabric.untraced()).inspect_err(|error| {
        let _ = writeln!(io::stderr(), "ibkit run: {error}");
    })
}
