//! The kernel's umad device.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use ib_sys::{lock, sysfs};
use ib_types::{Gid, Lid, QKey, Qpn};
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
    /// Whether the port takes only packets with a global route header, once a send has shown it.
    needs_grh: OnceLock<bool>,
    capacity: usize,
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
        Ok(Self {
            file,
            port: port.clone(),
            agent,
            pkey_index: port.default_pkey_index(),
            manager,
            needs_grh: OnceLock::new(),
            capacity: capacity(),
        })
    }

    /// The same open file. A simulator's descriptor is unknown to the kernel, and has no locks.
    pub(super) fn for_locks(&self) -> Result<Option<File>> {
        match self.file.try_clone() {
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => Ok(None),
            file => file.map(Some).map_err(|it| Error::io(format!("open {}", self.port), it)),
        }
    }

    fn manager(&self) -> Result<(Lid, u8)> {
        let mut known = lock(&self.manager);
        if known.1.elapsed() > MANAGER_LIFE {
            *known = (self.port.manager()?, Instant::now());
        }
        Ok(known.0)
    }
}

/// Newer kernels let an agent of this class have a 32nd of the receive queue, and hold back the rest
/// of its requests, even until after they have been given up.
fn capacity() -> usize {
    sysfs::value("/sys/module/ib_core/parameters/recv_queue_size".as_ref()).unwrap_or(512) / 32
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
    fn send(&self, request: &SaPacket, timeout: Duration) -> Result<()> {
        let (lid, sl) = self.manager()?;
        let header = UserMadHdr {
            id: self.agent,
            // The kernel drops a reply unless its request is still waiting, and 0 does not wait.
            timeout_ms: milliseconds(timeout).max(1) as u32,
            qpn: Qpn::GSI.get().into(),
            qkey: QKey::GSI.get().into(),
            lid: lid.get().into(),
            sl,
            pkey_index: self.pkey_index,
            ..UserMadHdr::default()
        };
        let write = |grh: bool| {
            let gid = Gid::from_parts(self.port.gid().subnet_prefix(), abi::WELL_KNOWN_GUID);
            let header = if grh { UserMadHdr { grh_present: 1, gid, ..header } } else { header };
            (&self.file).write_all(&[header.as_bytes(), request.as_bytes()].concat())?;
            self.needs_grh.get_or_init(|| grh);
            Ok(())
        };
        // Only verbs tell of that need, as of a virtual function. Without the header the kernel
        // refuses the address, and sends nothing.
        let is_invalid = |error: &io::Error| error.raw_os_error() == Some(libc::EINVAL);
        match self.needs_grh.get() {
            Some(&grh) => write(grh),
            None => write(false).or_else(|it| if is_invalid(&it) { write(true) } else { Err(it) }),
        }
        .map_err(|error| Error::io(format!("send a MAD on {}", self.port), error))
    }

    fn capacity(&self) -> usize {
        self.capacity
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
