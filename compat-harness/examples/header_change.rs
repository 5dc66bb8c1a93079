//! Tells whether a change to a header breaks the programs that were built with the old one. Without
//! arguments it compares two versions of a header of its own, and shows what it finds.
//!
//!     cargo run -p compat-harness --example header_change [OLD_TREE NEW_TREE HEADER...]

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use compat_harness::{Target, diff};

const OLD: &str = "enum { OP_READ, OP_WRITE }; struct request { int op; unsigned length; };";
const NEW: &str = "enum { OP_READ, OP_WRITE, OP_TRIM }; struct request { int op; long length; };";

fn main() -> Result<ExitCode, Box<dyn Error>> {
    match &Vec::from_iter(env::args().skip(1))[..] {
        [] => {
            let [old, new] = [tempfile::tempdir()?, tempfile::tempdir()?];
            fs::write(old.path().join("disk.h"), OLD)?;
            fs::write(new.path().join("disk.h"), NEW)?;
            println!("{}", diff(old.path(), new.path(), &["disk.h".into()], &Target::host())?);
            Ok(ExitCode::SUCCESS)
        }
        [old, new, headers @ ..] if !headers.is_empty() => {
            let changes = diff(Path::new(old), Path::new(new), headers, &Target::host())?;
            println!("{changes}");
            Ok(if changes.breaking.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
        _ => Err("give the old tree, the new one, and at least one header".into()),
    }
}
