//! [The trace](ib_soft::trace), with the program's descriptors and the hooks' own refusals.

use std::os::fd::RawFd;

use ib_soft::trace::{self, Memory, fields};
use ib_verbs::codec::Decoder;
use ib_verbs::{Error, Result};
use zerocopy::FromBytes;

use crate::files::Outcome;
use crate::hooks::at_load;
use crate::{memory, own, signals};

// A program may clear its environment before it opens the device.
at_load!(hold_fifo());

/// Keeps a FIFO's reader from seeing its end between two lines, whatever the program closes.
fn hold_fifo() -> Option<()> {
    use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
    let path = trace::destination().filter(|path| path.as_os_str() != "-")?;
    path.metadata().ok().filter(|file| file.file_type().is_fifo())?;
    let mut options = std::fs::File::options();
    let fifo = options.write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    own::keep(std::os::fd::IntoRawFd::into_raw_fd(fifo).into());
    Some(())
}

pub(crate) fn is_on() -> bool {
    trace::destination().is_some()
}

/// The reader may be slow, and the program must take its signals meanwhile.
fn emit(line: &str) {
    signals::interruptible(|| trace::emit(line));
}

fn read(address: u64, out: &mut [u8]) {
    // SAFETY: the program leaves its response alone until its call returns.
    if let Ok(bytes) = unsafe { memory::bytes(address as usize, out.len()) } {
        out.copy_from_slice(bytes);
    }
}

/// Shows a command that has returned.
fn command<T>(
    fd: RawFd,
    outcome: &Result<Option<T>>,
    show: impl FnOnce(Result<Memory<'_>, &Error>) -> String,
) {
    match outcome {
        _ if !is_on() => {}
        Ok(Some(_)) => emit(&show(Ok(&read))),
        // A command that has to wait is tried again, and shown when it ends.
        Ok(None) if signals::is_blocking(fd) => {}
        Ok(None) => emit(&show(Err(&Error::from_errno(libc::EAGAIN)))),
        Err(error) => emit(&show(Err(error))),
    }
}

pub(crate) fn verbs(fd: RawFd, bytes: &[u8], outcome: &Outcome) {
    command(fd, outcome, |outcome| trace::verbs(Decoder::default(), fd, bytes, outcome));
}

pub(crate) fn cm(fd: RawFd, bytes: &[u8], outcome: &Result<Option<()>>) {
    command(fd, outcome, |outcome| trace::cm(fd, bytes, outcome));
}

pub(crate) fn event(fd: RawFd, bytes: &[u8]) {
    if is_on() {
        emit(&trace::event(fd, bytes));
    }
}

pub(crate) fn at(fd: RawFd, bytes: &[u8], outcome: &Outcome) {
    use ib_at::abi::{CmdHdr, EventResp};
    use ib_at::codec::Command;

    let count = outcome.as_ref().map_or(0, |count| count.unwrap_or(0));
    command(fd, outcome, |outcome| {
        let mut result = outcome.map(|_| count.to_string());
        let (Ok(command), Ok((header, _))) =
            (Command::decode(bytes), CmdHdr::read_from_prefix(bytes))
        else {
            return trace::command("uat", fd, &trace::unknown(bytes), result);
        };
        let arguments = match command {
            Command::RouteByIp(it) => fields(&it),
            Command::PathsByRoute(it) => fields(&it),
            Command::IpsByGid(it) => fields(&it),
            Command::IpsBySubnet(it) => fields(&it),
            Command::InvalidatePaths(it) => fields(&it),
            Command::Cancel(it) => fields(&it),
            Command::Status(it) => fields(&it),
            Command::Event(it) => {
                let event = |memory| trace::reply::<EventResp>(memory, it.response, usize::MAX);
                result = outcome.map(event);
                String::new()
            }
        };
        trace::command("uat", fd, &format!("{:?}({arguments})", header.cmd), result)
    });
}
