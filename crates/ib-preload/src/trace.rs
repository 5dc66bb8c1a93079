//! [The trace](ib_soft::trace), with the program's descriptors and the hooks' own refusals.

use std::os::fd::RawFd;

use ib_at::abi::{CmdHdr, EventResp};
use ib_at::codec::Command;
use ib_soft::trace::{self, Memory, fields};
use ib_verbs::codec::Decoder;
use ib_verbs::{Error, Result};
use zerocopy::FromBytes;

use crate::interpose::at_load;
use crate::outcome::Outcome;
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

/// Makes the line for a command, which has returned a count and written its response, or failed.
pub(crate) type Show<'a> = &'a dyn Fn(RawFd, &[u8], Result<usize, &Error>) -> String;

/// Shows a command that has returned.
pub(crate) fn command(fd: RawFd, bytes: &[u8], outcome: &Outcome, show: Show<'_>) {
    match outcome {
        Ok(Some(count)) => emit(&show(fd, bytes, Ok(*count))),
        // A command that has to wait is tried again, and shown when it ends.
        Ok(None) if signals::is_blocking(fd) => {}
        Ok(None) => emit(&show(fd, bytes, Err(&Error::from_errno(libc::EAGAIN)))),
        Err(error) => emit(&show(fd, bytes, Err(error))),
    }
}

pub(crate) fn event(fd: RawFd, bytes: &[u8]) {
    if is_on() {
        emit(&trace::event(fd, bytes));
    }
}

/// `index` is the device's.
pub(crate) fn verbs(index: u8, fd: RawFd, bytes: &[u8], outcome: Result<usize, &Error>) -> String {
    trace::verbs(Decoder::default(), (index, fd), bytes, outcome.map(|_| &read as Memory<'_>))
}

pub(crate) fn cm(fd: RawFd, bytes: &[u8], outcome: Result<usize, &Error>) -> String {
    trace::cm(fd, bytes, outcome.map(|_| &read as Memory<'_>))
}

pub(crate) fn at(fd: RawFd, bytes: &[u8], outcome: Result<usize, &Error>) -> String {
    let mut result = outcome.map(|count| count.to_string());
    let (Ok(command), Ok((header, _))) = (Command::decode(bytes), CmdHdr::read_from_prefix(bytes))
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
            result = outcome.map(|_| trace::reply::<EventResp>(&read, it.response, usize::MAX));
            String::new()
        }
    };
    trace::command("uat", fd, &format!("{:?}({arguments})", header.cmd), result)
}
