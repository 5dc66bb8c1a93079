//! Descriptors that a forked child does not keep.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Mutex;

use ib_sys::{Forked, Process, lock};
use nix::sys::socket::{SockFlag, accept4, getsockopt, sockopt};
use nix::unistd::geteuid;

/// Every one that is open. The fork handlers lock this, and the child's closes them.
pub(crate) static UNINHERITED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

/// A descriptor that a forked child of a fabric's member closes at once, so that its far end sees
/// this process die. To use it in such a child panics.
#[derive(Debug)]
pub struct Uninherited(Option<OwnedFd>, Process);

impl Uninherited {
    /// No fork comes between `open` and the descriptor's being listed.
    ///
    /// # Errors
    ///
    /// Those of `open`.
    pub fn new(open: impl FnOnce() -> nix::Result<OwnedFd>) -> nix::Result<Self> {
        let (process, mut listed) = (Process::current(), lock(&UNINHERITED));
        let fd = open()?;
        listed.push(fd.as_raw_fd());
        Ok(Self(Some(fd), process))
    }

    /// Takes a caller off a listening socket, without blocking. `None` if it was another user.
    ///
    /// # Errors
    ///
    /// Those of `accept4`, such as `EAGAIN` if nobody calls a nonblocking socket.
    #[doc(alias = "accept4")]
    pub fn accept(&self) -> nix::Result<Option<Self>> {
        let accept = || accept4(self.as_raw_fd(), SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK);
        // SAFETY: the kernel has just opened the descriptor for this process.
        let socket = Self::new(|| accept().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }))?;
        Ok(Some(socket).filter(Self::peer_is_this_user))
    }

    /// Whether the far end of a connected socket is this user's.
    pub fn peer_is_this_user(&self) -> bool {
        getsockopt(self, sockopt::PeerCredentials).is_ok_and(|it| it.uid() == geteuid().as_raw())
    }

    /// For the child's fork handler too, before that has closed it.
    pub(super) fn until_closed(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it is taken only by the drop").as_fd()
    }
}

impl AsFd for Uninherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(self.1.is_current(), "{Forked}");
        self.until_closed()
    }
}

impl AsRawFd for Uninherited {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        if !self.1.is_current() {
            return std::mem::forget(self.0.take());
        }
        let mut listed = lock(&UNINHERITED);
        listed.retain(|other| *other != self.as_raw_fd());
        self.0 = None;
    }
}
