//! The command's temporary files, which a signal does not leave behind.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// Runs `work` with all temporary files in one directory. A signal that ends the process removes
/// that first.
pub(crate) fn with_scratch<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let fatal: Vec<_> =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|it| !is_ignored(*it)).collect();
    let caught = Arc::new(AtomicUsize::new(0));
    for &signal in &fatal {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    let mut signals = Signals::new(fatal)?;
    let scratch = tempfile::Builder::new().prefix("compat-harness-").tempdir()?;
    let _ = tempfile::env::override_temp_dir(scratch.path());
    let dir = scratch.path().to_owned();
    thread::Builder::new().spawn(move || signals.forever().for_each(|it| end(&dir, it)))?;

    let outcome = work();
    // Ctrl-C ends the compilers too, and their failure is then no verdict on the headers.
    if let signal @ 1.. = caught.load(SeqCst) {
        end(scratch.path(), signal as i32);
    }
    Ok(outcome)
}

fn end(dir: &Path, signal: i32) {
    // Compilers may add files until the directory itself is gone.
    for _ in 0..100 {
        if fs::remove_dir_all(dir).is_ok() || !dir.exists() {
            break;
        }
    }
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// Whether the process was started with `signal` ignored, as by `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|hex| u128::from_str_radix(hex.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
