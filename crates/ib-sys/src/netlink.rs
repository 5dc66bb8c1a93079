//! Netlink requests, and what only the RDMA protocol tells: a device's index and driver, and
//! whether a forked child gets copies of pinned pages.
//!
//! Only the attributes that are asked for are parsed, so one that is new, or that another kernel
//! lays out differently, fails nothing.

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::time::Duration;
use std::{io, thread};

pub use netlink_packet_core::{DefaultNla, Emitable};
use netlink_packet_core::{DoneBuffer, NLMSG_ALIGNTO, NLMSG_DONE, NLMSG_ERROR, parse_u32};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST};
use netlink_packet_core::{NetlinkBuffer, NetlinkHeader, NlasIterator};
use netlink_sys::Socket;

use crate::abi::nldev::*;

const NONE: &[DefaultNla] = &[];

/// How often a dump is tried. With pauses that grow by a millisecond, that is about two seconds.
const ATTEMPTS: u64 = 64;

/// What netlink knows of a device.
#[derive(Debug)]
pub struct Identity {
    /// Its name.
    pub name: String,
    /// Its index, which is never used again.
    pub index: u32,
    /// Its `rdma_driver_id`. Some drivers withhold it, and kernels before 5.3 all do.
    pub driver: Option<u32>,
}

/// A netlink socket.
///
/// ```no_run
/// use ib_sys::netlink::Netlink;
///
/// for device in Netlink::rdma()?.devices()? {
///     println!("{} has the index {} and the driver {:?}", device.name, device.index, device.driver);
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Netlink(Socket);

/// Takes a connected socket that keeps the bounds of messages, whose peer answers as a kernel does.
impl From<OwnedFd> for Netlink {
    fn from(socket: OwnedFd) -> Self {
        // SAFETY: the descriptor is open, and its only owner has just given it up.
        Self(unsafe { Socket::from_raw_fd(socket.into_raw_fd()) })
    }
}

impl Netlink {
    /// Opens one for a `NETLINK_*` protocol.
    ///
    /// # Errors
    ///
    /// The errno of `socket`: `EPROTONOSUPPORT` if the kernel lacks the protocol, or whatever a
    /// sandbox refuses it with.
    pub fn open(protocol: i32) -> io::Result<Self> {
        Socket::new(protocol as isize).map(Self)
    }

    /// Opens one for RDMA, which may make the kernel load its RDMA core.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    #[doc(alias = "NETLINK_RDMA")]
    pub fn rdma() -> io::Result<Self> {
        Self::open(libc::NETLINK_RDMA)
    }

    /// The RDMA devices of this network namespace.
    ///
    /// # Errors
    ///
    /// As [`request`](Self::request).
    #[doc(alias = "RDMA_NLDEV_CMD_GET")]
    pub fn devices(&mut self) -> io::Result<Vec<Identity>> {
        let replies = self.request(CMD_GET, true, &NONE)?;
        let identify = |reply: &Vec<u8>| {
            let (name, index) = (text(reply, ATTR_DEV_NAME)?, number(reply, ATTR_DEV_INDEX)?);
            let uverbs = self.char_device("uverbs", Some(index)).unwrap_or_default();
            Some(Identity { name, index, driver: number(&uverbs, ATTR_UVERBS_DRIVER_ID) })
        };
        Ok(replies.iter().filter_map(identify).collect())
    }

    /// Whether the kernel says that it copies pinned pages for a forked child.
    ///
    /// # Errors
    ///
    /// As [`request`](Self::request). A kernel that answers without the attribute gives `false`.
    #[doc(alias = "RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK")]
    pub fn copies_on_fork(&mut self) -> io::Result<bool> {
        let reply = self.request(CMD_SYS_GET, false, &NONE)?.concat();
        Ok(attribute(&reply, SYS_ATTR_COPY_ON_FORK).is_some_and(|value| value != [0]))
    }

    /// The attributes of a client's device file.
    ///
    /// # Errors
    ///
    /// As [`request`](Self::request), with `EOPNOTSUPP` for a client that the kernel lacks.
    #[doc(alias = "RDMA_NLDEV_CMD_GET_CHARDEV")]
    pub fn char_device(&mut self, client: &str, device: Option<u32>) -> io::Result<Vec<u8>> {
        let mut query = vec![DefaultNla::new(ATTR_CHARDEV_TYPE, format!("{client}\0").into())];
        query.extend(device.map(|it| DefaultNla::new(ATTR_DEV_INDEX, it.to_ne_bytes().into())));
        Ok(self.request(CMD_GET_CHARDEV, false, &&query[..])?.concat())
    }

    /// Sends a request of the type `kind`, and returns the body of each reply.
    ///
    /// A dump may leave entries out if its table changes meanwhile, so it is then made again.
    ///
    /// # Errors
    ///
    /// The errno that the kernel answers with, or that of the socket. `WouldBlock` if the table has
    /// changed under every dump for about two seconds, and `UnexpectedEof` if the peer has closed.
    pub fn request(
        &mut self,
        kind: u16,
        is_dump: bool,
        body: &dyn Emitable,
    ) -> io::Result<Vec<Vec<u8>>> {
        let mut header = NetlinkHeader::default();
        let mut request = vec![0; header.buffer_len() + body.buffer_len()];
        (header.length, header.message_type) = (request.len() as u32, kind);
        header.flags = NLM_F_REQUEST | if is_dump { NLM_F_DUMP } else { 0 };
        header.emit(&mut request);
        body.emit(&mut request[header.buffer_len()..]);

        let receive = || {
            // The kernel makes no datagram of a dump larger than 32 KiB (`netlink_recvmsg`).
            let mut datagram = Vec::with_capacity(32 << 10);
            self.0.recv(&mut datagram, 0).map(|_| datagram)
        };
        exchange(is_dump, || self.0.send(&request, 0).map(drop), receive)
    }
}

/// Sends a request until the kernel marks none of its replies as inconsistent.
fn exchange(
    is_dump: bool,
    send: impl Fn() -> io::Result<()>,
    mut receive: impl FnMut() -> io::Result<Vec<u8>>,
) -> io::Result<Vec<Vec<u8>>> {
    for attempt in 0..ATTEMPTS {
        send()?;
        let (mut replies, mut is_whole, mut is_over) = (Vec::new(), true, false);
        while !is_over {
            let datagram = match receive() {
                Ok(it) if it.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                datagram => datagram?,
            };
            let mut rest = &datagram[..];
            while let Ok(message) = NetlinkBuffer::new_checked(rest) {
                // Any message may bear the mark, the last included. All must be read regardless.
                is_whole &= message.flags() & NLM_F_DUMP_INTR == 0;
                if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    // Both begin with a negated errno, or with 0.
                    match DoneBuffer::new_checked(message.payload()).map(|it| it.code()) {
                        Ok(code @ -4095..0) => return Err(io::Error::from_raw_os_error(-code)),
                        _ => is_over = true,
                    }
                    break;
                }
                replies.push(message.payload().to_vec());
                let len = message.length().next_multiple_of(NLMSG_ALIGNTO.into());
                rest = rest.get(len as usize..).unwrap_or_default();
            }
            is_over |= !is_dump;
        }
        if is_whole {
            return Ok(replies);
        }
        thread::sleep(Duration::from_millis(attempt));
    }
    let text = "the kernel's table changed each time that it was read; try again";
    Err(io::Error::new(io::ErrorKind::WouldBlock, text))
}

/// The value of the first of these `attributes` that has the type `kind`.
pub fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    NlasIterator::new(attributes).flatten().find(|it| it.kind() == kind).map(|it| it.value().into())
}

/// The [`attribute`] as a number, if it has 32 bits.
pub fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    parse_u32(&attribute(attributes, kind)?).ok()
}

/// The [`attribute`] as a name. The kernel's need not be UTF-8.
pub fn text(attributes: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(attribute(attributes, kind)?.split(|&it| it == 0).next()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: u16, flags: u16, value: i32) -> io::Result<Vec<u8>> {
        let (len, value) = (20_u32.to_ne_bytes(), value.to_ne_bytes());
        Ok([&len[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &value].concat())
    }

    #[test]
    fn an_interrupted_dump_is_read_to_its_end_and_made_again() {
        let (entry, done, mark) = (libc::RTM_NEWADDR, NLMSG_DONE, NLM_F_DUMP_INTR);
        let dumps = [
            [message(entry, mark, 1), message(entry, 0, 2), message(done, 0, 0)],
            [message(entry, 0, 3), message(entry, 0, 4), message(done, mark, 0)],
            [message(entry, 0, 5), message(entry, 0, 6), message(done, 0, 0)],
            [message(entry, 0, 7), Err(io::ErrorKind::Interrupted.into()), message(done, 0, -1)],
        ];
        let mut datagrams = dumps.into_iter().flatten();
        let mut dump = || exchange(true, || Ok(()), || datagrams.next().unwrap());
        assert_eq!(dump().unwrap(), [5, 6].map(i32::to_ne_bytes));
        assert_eq!(dump().unwrap_err().raw_os_error(), Some(libc::EPERM));
    }
}
