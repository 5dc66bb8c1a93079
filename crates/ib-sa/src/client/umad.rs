//! The kernel's umad device.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ib_types::{Lid, QKey, Qpn};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use zerocopy::{FromBytes, IntoBytes};

use super::{Error, Port, Result, Transport};
use crate::abi::{self, SaPacket, UserMadHdr, UserMadRegReq};

const HEADER: usize = size_of::<UserMadHdr>();
/// How long the manager's address is trusted before sysfs is read again.
const MANAGER_LIFE: Duration = Duration::from_millis(250);

/// An agent for the administration class, whose multi-packet transfers the kernel carries out.
pub(super) struct Umad {
    file: File,
    port: Port,
    agent: u32,
    pkey_index: u16,
    manager: Mutex<((Lid, u8), Instant)>,
}

impl Umad {
    pub(super) fn open(port: &Port) -> Result<Self> {
        let manager = Mutex::new((port.manager()?, Instant::now()));
        let path = port.device_file();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
        let file = options.open(&path).map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::PermissionDenied => ", which by default only root may",
                _ => "",
            };
            Error::io(format!("open {}{hint}", path.display()), error)
        })?;
        let agent = register(&file)
            .map_err(|error| Error::io(format!("register a MAD agent on {port}"), error))?;
        Ok(Self { file, port: port.clone(), agent, pkey_index: port.default_pkey_index(), manager })
    }

    fn manager(&self) -> Result<(Lid, u8)> {
        let mut known = self.manager.lock().unwrap_or_else(PoisonError::into_inner);
        if known.1.elapsed() > MANAGER_LIFE {
            *known = (self.port.manager()?, Instant::now());
        }
        Ok(known.0)
    }
}

#[allow(unsafe_code)]
fn register(file: &File) -> io::Result<u32> {
    let mut request = UserMadRegReq {
        qpn: Qpn::GSI.get() as u8,
        mgmt_class: abi::CLASS_SUBN_ADM,
        mgmt_class_version: abi::SA_CLASS_VERSION,
        rmpp_version: abi::RMPP_VERSION,
        ..UserMadRegReq::default()
    };
    let fd = file.as_raw_fd();
    // SAFETY: this ioctl takes no argument.
    Errno::result(unsafe { libc::ioctl(fd, abi::ENABLE_PKEY as _, 0) })?;
    // SAFETY: the ioctl's number holds the size of `request`, which is valid whatever is written.
    Errno::result(unsafe { libc::ioctl(fd, abi::REGISTER_AGENT as _, &raw mut request) })?;
    Ok(request.id)
}

impl Transport for Umad {
    fn send(&self, request: &SaPacket, patience: Duration) -> Result<()> {
        let (lid, sl) = self.manager()?;
        let header = UserMadHdr {
            id: self.agent,
            // The kernel drops a reply unless its request is still waiting, and 0 does not wait.
            timeout_ms: milliseconds(patience).max(1) as u32,
            qpn: Qpn::GSI.get().into(),
            qkey: QKey::GSI.get().into(),
            lid: lid.get().into(),
            sl,
            pkey_index: self.pkey_index,
            ..UserMadHdr::default()
        };
        (&self.file)
            .write_all(&[header.as_bytes(), request.as_bytes()].concat())
            .map_err(|error| Error::io(format!("send a MAD on {}", self.port), error))
    }

    fn receive(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let timeout = PollTimeout::try_from(milliseconds(timeout)).unwrap_or(PollTimeout::MAX);
        let mut fds = [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)];
        match poll(&mut fds, timeout) {
            Ok(0) | Err(Errno::EINTR) => Ok(None),
            Ok(_) => read_mad(&self.file),
            Err(errno) => Err(errno.into()),
        }
        .map_err(|error| Error::io(format!("receive a MAD on {}", self.port), error))
    }
}

/// Rounds up, so that a wait never ends early and spins.
fn milliseconds(time: Duration) -> i32 {
    let rounded = time.as_nanos().div_ceil(1_000_000);
    rounded.try_into().unwrap_or(i32::MAX)
}

/// Reads the next reply, however long, from a device that does not block.
fn read_mad(mut device: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut buffer = vec![0; HEADER + size_of::<SaPacket>()];
    loop {
        let outcome = device.read(&mut buffer);
        let (header, _) = UserMadHdr::read_from_prefix(&buffer).unwrap_or_default();
        let whole = header.length as usize;
        match outcome {
            Ok(..HEADER) => return Err(io::ErrorKind::UnexpectedEof.into()),
            // One of our requests, back because it has expired.
            Ok(_) if header.status != 0 => {}
            Ok(len) => return Ok(Some(buffer[HEADER..len].to_vec())),
            // The kernel has written the header, and keeps the message for a larger read.
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) && whole > buffer.len() => {
                buffer.resize(whole, 0);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// A receive queue that acts as `ib_umad_read` and `copy_recv_mad` do in Linux 6.12.
    struct Queue(VecDeque<(i32, Vec<u8>)>);

    impl Read for Queue {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let fail = |errno| Err(io::Error::from_raw_os_error(errno));
            let Some((status, mad)) = self.0.front() else {
                return fail(libc::EAGAIN);
            };
            let header = UserMadHdr {
                status: *status as u32,
                length: (HEADER + mad.len()) as u32,
                ..UserMadHdr::default()
            };
            let message = [header.as_bytes(), mad].concat();
            let first = message.len().min(HEADER + 256);
            if buffer.len() < first {
                return fail(libc::EINVAL);
            }
            buffer[..first].copy_from_slice(&message[..first]);
            if buffer.len() < message.len() {
                return fail(libc::ENOSPC);
            }
            buffer[..message.len()].copy_from_slice(&message);
            self.0.pop_front();
            Ok(message.len())
        }
    }

    #[test]
    fn long_replies_are_read_whole_and_expired_requests_are_skipped() {
        let mad = |len: usize| (0..len).map(|i| (i % 251) as u8).collect::<Vec<_>>();
        let lengths = [56, 256, 257, 56 + 64 * 5000, 120];
        let expired = (libc::ETIMEDOUT, mad(24));
        let messages = lengths.map(|len| [expired.clone(), (0, mad(len))]);
        let mut queue = Queue(messages.into_iter().flatten().collect());
        for len in lengths {
            assert_eq!(read_mad(&mut queue).unwrap(), Some(mad(len)));
        }
        assert_eq!(read_mad(&mut queue).unwrap(), None);
    }
}
