//! The rendezvous socket: an abstract one that every member listens on, and that hands out the file.
//!
//! The name lasts exactly as long as some member holds the socket, and nothing touches the disk.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use ib_provider::{Error, ErrorKind, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
    UnixAddr, bind, connect, getsockopt, listen, recvmsg, sendmsg, socket, sockopt,
};
use nix::unistd::geteuid;

use crate::member::Member;
use crate::shared::{LAYOUT_VERSION, Space, Uninherited};

/// How long to keep trying. No one answers while every member is stopped.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long to wait for one answer: the member that accepted may have been stopped since.
const ANSWER_MILLIS: u16 = 500;

/// The start of the names of a fabric's sockets.
pub(super) fn path(format: &str, name: &str) -> String {
    format!("ibkit/{LAYOUT_VERSION}/{format}/{}/{name}", geteuid())
}

/// Starts the fabric at `path` or joins it, and returns its file and its socket.
pub(super) fn enter(path: &str, name: &str) -> Result<[OwnedFd; 2]> {
    let address = UnixAddr::new_abstract(path.as_bytes()).map_err(failed)?;
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None).map_err(failed)?;
        match bind(socket.as_raw_fd(), &address) {
            Ok(()) => {
                let file = Space::create().map_err(failed)?;
                listen(&socket, Backlog::MAXCONN).map_err(failed)?;
                return Ok([file, socket]);
            }
            Err(Errno::EADDRINUSE) => {}
            Err(errno) => return Err(failed(errno)),
        }
        // A refusal or a hang-up means that the fabric is just starting or just ending.
        if connect(socket.as_raw_fd(), &address).is_ok()
            && let Some(both) = receive(&socket, name)?
        {
            return Ok(both);
        }
        thread::sleep((start.elapsed() / 4).min(Duration::from_millis(20)));
    }
    let text = format!(
        "fabric {name:?} did not answer within {PATIENCE:?}: its processes are all stopped, or another \
         program holds the socket @{path}; set IBKIT_FABRIC to use another"
    );
    Err(Error::new(ErrorKind::TimedOut, text))
}

fn receive(socket: &OwnedFd, name: &str) -> Result<Option<[OwnedFd; 2]>> {
    let owner = getsockopt(socket, sockopt::PeerCredentials).map_err(failed)?.uid();
    if owner != geteuid().as_raw() {
        let text = format!(
            "user {owner} holds the name of fabric {name:?}; set IBKIT_FABRIC to use another"
        );
        return Err(Error::new(ErrorKind::PermissionDenied, text));
    }
    let Some(file) = receive_one(socket)? else { return Ok(None) };
    Ok(receive_one(socket)?.map(|listener| [file, listener]))
}

/// Each descriptor comes by itself: of two with room for only one, that one would be left open.
fn receive_one(socket: &OwnedFd) -> Result<Option<OwnedFd>> {
    let _ = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], ANSWER_MILLIS);
    let (mut byte, mut control) = ([0], nix::cmsg_space!(i32));
    let mut data = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let Ok(message) = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut control), flags)
    else {
        return Ok(None);
    };
    // The message is cut short when the process has no room for the descriptor.
    let controls = message.cmsgs().map_err(|_| failed(Errno::EMFILE))?;
    let fds = controls.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(fds) => fds,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just opened each of these for this process.
    let mut fds: Vec<_> = fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
    Ok(fds.pop())
}

pub(super) fn failed(errno: Errno) -> Error {
    let bare = Error::from_errno(errno as i32);
    let cause = match errno {
        Errno::EFBIG => "the process has a limit on file size, but a fabric is one large sparse \
                         file; lift the limit with `ulimit -f unlimited`"
            .into(),
        Errno::EOVERFLOW => "it needs a 64-bit process".into(),
        _ => bare.to_string(),
    };
    Error::new(bare.kind(), format!("the fabric cannot be set up: {cause}"))
        .with_errno(errno as i32)
}

/// Lets this user's processes in, until the member stops and `stop_signal` says so.
pub(super) fn serve(member: &Member, listener: &Uninherited, stop_signal: BorrowedFd<'_>) {
    let admit = || {
        if let Some(newcomer) = listener.accept()? {
            for fds in [[member.space.file().as_raw_fd()], [listener.as_raw_fd()]] {
                let (data, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&fds)]);
                let flags = MsgFlags::MSG_NOSIGNAL;
                let _ = sendmsg::<()>(newcomer.as_raw_fd(), &data, &rights, flags, None);
            }
        }
        Ok(())
    };
    let has_failed = |outcome: nix::Result<()>| outcome.is_err_and(|errno| errno != Errno::EAGAIN);
    while !member.is_stopping() {
        let watched = [listener.as_fd(), stop_signal];
        let _ = poll(&mut watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)), PollTimeout::NONE);
        if has_failed(admit()) && has_failed(member.with_spare_descriptor(admit)) {
            // Another member may take the newcomer meanwhile.
            thread::sleep(Duration::from_millis(20));
        }
    }
}
