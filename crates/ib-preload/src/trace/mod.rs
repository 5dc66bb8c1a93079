//! One line for each command and each event, as strace has one for each system call:
//!
//! ```text
//! [pid 4242] uverbs0(3) CREATE_CQ(user_handle=0x55d0c8a3e2a0, cqe=16) = {cq_handle=0, cqe=16}
//! ```

mod fields;
mod verbs;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::RawFd;

use fields::{Record, fields};
use ib_verbs::abi::{AsyncEventDesc, CompEventDesc};
use ib_verbs::codec::Decoder;
use ib_verbs::{Error, Result};
use nix::errno::Errno;
use zerocopy::FromBytes;

use crate::files::{self, Outcome};
use crate::settings::SETTINGS;
use crate::{memory, signals};

pub(crate) fn is_on() -> bool {
    SETTINGS.trace.is_some()
}

/// The line goes out in one write, so that those of different threads and processes do not mix.
fn emit(file: &str, fd: RawFd, text: impl Display) {
    let Some(path) = &SETTINGS.trace else { return };
    let line = format!("[pid {}] {file}({fd}) {text}\n", std::process::id());
    if path.as_os_str() == "-" {
        // SAFETY: the line has this length. `io::stderr` has a lock, which a fork could leave held.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    } else if let Ok(mut file) = File::options().append(true).create(true).open(path) {
        let _ = file.write_all(line.as_bytes());
    }
}

/// Shows a command that has returned: `show` gives the call, and its reply if it has succeeded.
fn command<T>(
    file: &str,
    fd: RawFd,
    outcome: &Result<Option<T>>,
    show: impl FnOnce() -> (String, String),
) {
    // A command that has to wait is tried again, and shown when it ends.
    if !is_on() || (matches!(outcome, Ok(None)) && signals::is_blocking(fd)) {
        return;
    }
    let (call, reply) = show();
    let failure = |error: &Error| {
        let (errno, text) = (files::errno(error.clone()), error.to_string());
        format!("-1 {errno:?} ({})", text.split(" (os error").next().unwrap_or_default())
    };
    let reply = match outcome {
        Ok(Some(_)) => reply,
        Ok(None) => failure(&Error::from_errno(Errno::EAGAIN as i32)),
        Err(error) => failure(error),
    };
    emit(file, fd, format_args!("{call} = {reply}"));
}

/// What the program has at `address`, if it can be read, with zeroes past its `len` bytes.
fn load<R: Record>(address: u64, len: usize) -> Option<R> {
    // SAFETY: the program leaves its response alone until its call returns.
    let bytes = unsafe { memory::bytes(address as usize, len.min(size_of::<R>())) }.ok()?;
    let mut record = R::new_zeroed();
    record.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    Some(record)
}

/// The response at `address`, or 0 for a command without one.
fn reply<R: Record>(address: u64, len: usize) -> String {
    let record = load::<R>(address, len).filter(|_| size_of::<R>() > 0);
    record.map_or_else(|| "0".into(), |record| format!("{{{}}}", fields(&record)))
}

/// For a command that cannot be decoded.
fn unknown(bytes: &[u8]) -> (String, String) {
    let number = u32::read_from_prefix(bytes).map_or("?".into(), |(it, _)| format!("{it:#x}"));
    (format!("command {number}({} bytes)", bytes.len()), String::new())
}

pub(crate) fn verbs(fd: RawFd, bytes: &[u8], outcome: &Outcome) {
    command("uverbs0", fd, outcome, || {
        let request = Decoder::default().decode(bytes).ok();
        request.and_then(|request| verbs::show(&request)).unwrap_or_else(|| unknown(bytes))
    });
}

pub(crate) fn event(fd: RawFd, event: &AsyncEventDesc, is_completion: bool) {
    if is_on() && is_completion {
        let event = CompEventDesc { cq_handle: event.element };
        emit("channel", fd, format_args!("read() = {{cq_handle={:#x}}}", event.cq_handle));
    } else if is_on() {
        emit("async", fd, format_args!("read() = {{{}}}", fields(event)));
    }
}

pub(crate) fn cm(fd: RawFd, bytes: &[u8], outcome: &Result<Option<()>>) {
    use ib_cm::abi::*;
    use ib_cm::codec::{Command, Request};

    command("rdma_cm", fd, outcome, || {
        let Ok(request) = Request::decode(bytes) else { return unknown(bytes) };
        let (address, len) = (request.response(&()).0, request.command.response_len());
        let len = len.min(request.out.max(size_of::<MigrateResp>()));
        macro_rules! show {
            ($($variant:ident $(if $option:ident)? -> $response:ty),* $(,)?) => {
                match request.command {
                    $(Command::$variant(it) $(if it.option == QueryOption::$option)? => {
                        (fields(&it), reply::<$response>(address, len))
                    })*
                    Command::GetEvent(_) => {
                        (String::new(), load(address, len).map(cm_event).unwrap_or_default())
                    }
                    _ => Default::default(),
                }
            };
        }
        let (arguments, reply) = show! {
            CreateId -> CreateIdResp, DestroyId -> DestroyIdResp, MigrateId -> MigrateResp,
            BindIp -> (), Bind -> (), ResolveIp -> (), ResolveAddr -> (), ResolveRoute -> (),
            QueryRoute -> QueryRouteResp, Query if PATH -> QueryPathResp, Query -> QueryAddrResp,
            Connect -> (), Listen -> (), Accept -> (), Reject -> (), Disconnect -> (),
            InitQpAttr -> ib_verbs::abi::QpAttr, SetOption -> (), Notify -> (),
            JoinIpMcast -> CreateIdResp, JoinMcast -> CreateIdResp, LeaveMcast -> DestroyIdResp,
        };
        (format!("{:?}({arguments})", request.command.cmd()), reply)
    });
}

/// Its parameters are a union, and only a datagram's have a Q_Key.
fn cm_event(event: ib_cm::abi::EventResp) -> String {
    let head = ib_cm::abi::EventResp { status: 0, param: Default::default(), ..event };
    let is_datagram = event.param.qkey != Default::default();
    let param = if is_datagram { fields(&event.param) } else { fields(&event.conn()) };
    let param = if param.is_empty() { param } else { format!(", param={{{param}}}") };
    format!("{{{}, status={}{param}}}", fields(&head), event.status as i32)
}

pub(crate) fn at(fd: RawFd, bytes: &[u8], outcome: &Outcome) {
    use ib_at::abi::{CmdHdr, EventResp};
    use ib_at::codec::Command;

    command("uat", fd, outcome, || {
        let (Ok(command), Ok((header, _))) =
            (Command::decode(bytes), CmdHdr::read_from_prefix(bytes))
        else {
            return unknown(bytes);
        };
        let mut result = outcome.as_ref().map_or(0, |count| count.unwrap_or(0)).to_string();
        let arguments = match command {
            Command::RouteByIp(it) => fields(&it),
            Command::PathsByRoute(it) => fields(&it),
            Command::IpsByGid(it) => fields(&it),
            Command::IpsBySubnet(it) => fields(&it),
            Command::InvalidatePaths(it) => fields(&it),
            Command::Cancel(it) => fields(&it),
            Command::Status(it) => fields(&it),
            Command::Event(it) => {
                result = reply::<EventResp>(it.response, usize::MAX);
                String::new()
            }
        };
        (format!("{:?}({arguments})", header.cmd), result)
    });
}
