//! The way to the daemon, on which nothing waits beyond a deadline.

use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use ib_sys::{Deadline, readable};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};

/// Where the daemon listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Socket(PathBuf),
    Loopback(u16),
}

impl Place {
    /// As librdmacm finds it: a daemon that listens on TCP leaves its port in a file.
    pub(super) fn announced_in(directory: &Path) -> Self {
        let port = fs::read_to_string(directory.join("ibacm.port")).ok();
        match port.and_then(|text| text.trim().parse().ok()) {
            Some(port @ 1..) => Self::Loopback(port),
            _ => Self::Socket(directory.join("ibacm.sock")),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "ibacm at {}", path.display()),
            Self::Loopback(port) => write!(f, "ibacm at 127.0.0.1:{port}"),
        }
    }
}

/// A connection for one question, so that no answer is ever another's.
pub(super) struct Connection {
    fd: OwnedFd,
    deadline: Deadline,
}

impl Connection {
    pub(super) fn open(place: &Place, timeout: Duration) -> io::Result<Self> {
        let timeout = timeout.max(Duration::from_millis(1));
        let deadline = Deadline::after(timeout);
        let fd = match place {
            Place::Loopback(port) => {
                TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, *port).into(), timeout)?.into()
            }
            Place::Socket(path) => {
                let (family, flags) = (AddressFamily::Unix, SockFlag::SOCK_CLOEXEC);
                let stream =
                    UnixStream::from(socket::socket(family, SockType::Stream, flags, None)?);
                // Its backlog is 0, so connecting to a stopped daemon waits for as long as this.
                stream.set_write_timeout(Some(timeout))?;
                socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?;
                stream.into()
            }
        };
        Ok(Self { fd, deadline })
    }

    /// The daemon takes a request only in one piece, which a new socket has room for.
    pub(super) fn send(&self, message: &[u8]) -> io::Result<()> {
        let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        Ok(socket::send(self.fd.as_raw_fd(), message, flags).map(drop)?)
    }

    pub(super) fn receive(&self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let read = readable(self.fd.as_fd(), self.deadline, || {
                match socket::recv(self.fd.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
                    Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
                    read => read.map(Some).map_err(io::Error::from),
                }
            });
            match read? {
                None => return Err(io::ErrorKind::TimedOut.into()),
                Some(0) => return Err(io::Error::other("it has hung up")),
                Some(len) => buffer = &mut buffer[len..],
            }
        }
        Ok(())
    }
}
