//! Appending lines to a file that several processes write.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::Mode;
use nix::sys::time::TimeSpec;

/// What to do if the file does not exist.
#[derive(Clone, Copy)]
pub(crate) enum Absent {
    Create,
    Fail,
}

/// Appends a line to a file, or to standard error for `-`.
///
/// The line goes out in one write, so that those of different threads and processes do not mix. A
/// pipe's slow reader is waited for, and without a reader the line is dropped. It takes no lock
/// and keeps no descriptor, so it works whatever the program has closed, and after a fork.
pub(crate) fn append(path: &Path, line: &str, absent: Absent) -> nix::Result<()> {
    if path.as_os_str() == "-" {
        // Writing through `Stderr` itself would take its lock.
        return write(std::io::stderr().as_fd(), line.as_bytes());
    }
    // Opening a FIFO would wait for a reader, which may never come.
    let mut flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
    flags.set(OFlag::O_CREAT, matches!(absent, Absent::Create));
    let file = open(path, flags, Mode::from_bits_retain(0o666))?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    write(file.as_fd(), line.as_bytes())
}

/// A reader that leaves must not end the program with `SIGPIPE`.
fn write(file: BorrowedFd<'_>, mut bytes: &[u8]) -> nix::Result<()> {
    let pipe = SigSet::from(Signal::SIGPIPE);
    let mask = pipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let mut result = Ok(());
    while result.is_ok() && !bytes.is_empty() {
        match nix::unistd::write(file, bytes) {
            Ok(0) => result = Err(Errno::EIO),
            Ok(len) => bytes = &bytes[len..],
            Err(Errno::EINTR) => {}
            Err(errno) => result = Err(errno),
        }
    }
    if result == Err(Errno::EPIPE) {
        let at_once = TimeSpec::new(0, 0);
        // SAFETY: the set and the time outlive the call, which may be given no record.
        unsafe { libc::sigtimedwait(pipe.as_ref(), std::ptr::null_mut(), at_once.as_ref()) };
    }
    result.and(mask.thread_set_mask())
}
