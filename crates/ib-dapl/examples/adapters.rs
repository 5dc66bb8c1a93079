//! Prints the entries of `dat.conf`, and then the adapters that can be opened.
//!
//!     cargo run -p ib-dapl --example adapters [FILE]

use std::process::ExitCode;

use ib_dapl::{Adapter, Registry};

fn main() -> ib_dapl::Result<ExitCode> {
    let registry = match std::env::args_os().nth(1) {
        Some(file) => Registry::read(file)?,
        // Adapters open without one too.
        None => Registry::load().inspect_err(|error| eprintln!("{error}")).unwrap_or_default(),
    };
    for entry in registry.entries() {
        println!("{}: {:?} through {}", entry.name, entry.parameters, entry.library);
    }
    for problem in registry.problems() {
        eprintln!("{problem}");
    }
    for adapter in Adapter::list(&ibkit::Devices::system_or_embedded().manager()?)? {
        println!("{adapter}");
    }
    Ok(if registry.problems().is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
