//! Netlink, and what only its RDMA protocol tells: a device's index and driver, and how forks go.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::thread;
use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

use abi::{Attribute, AttributeHeader, Command, Header};

/// The parts of `<linux/netlink.h>` and `<rdma/rdma_netlink.h>` that discovery uses.
pub mod abi {
    ib_types::record! {
        /// The start of a message.
        #[c("nlmsghdr", size = 16)]
        pub struct Header {
            pub nlmsg_len: u32,
            pub nlmsg_type: u16,
            pub nlmsg_flags: u16,
            pub nlmsg_seq: u32,
            pub nlmsg_pid: u32,
        }

        /// The start of an attribute.
        #[c("nlattr", size = 4)]
        pub struct AttributeHeader {
            pub nla_len: u16,
            pub nla_type: u16,
        }
    }

    ib_types::open_enum! {
        /// `RDMA_NLDEV_CMD_*`.
        pub struct Command(u16) {
            GET = 1,
            SYS_GET = 6,
            GET_CHARDEV = 15,
        }

        /// `RDMA_NLDEV_ATTR_*`.
        pub struct Attribute(u16) {
            DEV_INDEX = 1,
            DEV_NAME = 2,
            CHARDEV_TYPE = 69,
            UVERBS_DRIVER_ID = 73,
            /// `RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK`, since Linux 5.13.
            COPY_ON_FORK = 93,
        }
    }

    /// `RDMA_NL_NLDEV`, which is the upper six bits of a message's type.
    pub const NLDEV: u16 = 5;
}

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
#[derive(Debug)]
pub struct Netlink(File);

impl Netlink {
    /// Opens one for a `NETLINK_*` protocol.
    pub fn open(protocol: i32) -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
        // SAFETY: the call takes no pointer.
        match unsafe { libc::socket(libc::AF_NETLINK, kind, protocol) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            fd => Ok(Self(unsafe { File::from_raw_fd(fd) })),
        }
    }

    /// The devices of this network namespace.
    pub fn devices(&mut self) -> io::Result<Vec<Identity>> {
        let replies = self.ask(Command::GET, libc::NLM_F_DUMP, &[])?;
        let identify = |reply: &Vec<u8>| {
            let name = attribute(reply, Attribute::DEV_NAME.0)?.split(|&b| b == 0).next()?;
            let index = number(reply, Attribute::DEV_INDEX)?;
            let uverbs = self.char_device("uverbs", Some(index)).unwrap_or_default();
            Some(Identity {
                name: String::from_utf8_lossy(name).into_owned(),
                index,
                driver: number(&uverbs, Attribute::UVERBS_DRIVER_ID),
            })
        };
        Ok(replies.iter().filter_map(identify).collect())
    }

    /// Whether the kernel says that it copies pinned pages for a forked child.
    pub fn copies_on_fork(&mut self) -> io::Result<bool> {
        let reply = self.ask(Command::SYS_GET, 0, &[])?.concat();
        Ok(attribute(&reply, Attribute::COPY_ON_FORK.0).is_some_and(|value| value != [0]))
    }

    /// The attributes of a client's device file.
    pub fn char_device(&mut self, client: &str, device: Option<u32>) -> io::Result<Vec<u8>> {
        let mut question = Vec::new();
        let client = [client.as_bytes(), b"\0"].concat();
        append(&mut question, Attribute::CHARDEV_TYPE.0, &client);
        if let Some(index) = device {
            append(&mut question, Attribute::DEV_INDEX.0, index.as_bytes());
        }
        Ok(self.ask(Command::GET_CHARDEV, 0, &question)?.concat())
    }

    fn ask(&mut self, command: Command, flags: i32, attributes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.request(abi::NLDEV << 10 | command.0, flags, attributes)
    }

    /// Sends a request, and returns the body of each reply. `flags` is 0 or `NLM_F_DUMP`.
    ///
    /// A dump may leave entries out if its table changes meanwhile, so it is then made again.
    pub fn request(&mut self, kind: u16, flags: i32, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        for attempt in 0..ATTEMPTS {
            if let Some(replies) = self.attempt(kind, flags, body)? {
                return Ok(replies);
            }
            thread::sleep(Duration::from_millis(attempt));
        }
        let text = "the kernel's table changed each time that it was read; try again";
        Err(io::Error::new(io::ErrorKind::WouldBlock, text))
    }

    /// The replies, unless the kernel marks them as inconsistent.
    fn attempt(&mut self, kind: u16, flags: i32, body: &[u8]) -> io::Result<Option<Vec<Vec<u8>>>> {
        let header = Header {
            nlmsg_len: (size_of::<Header>() + body.len()) as u32,
            nlmsg_type: kind,
            nlmsg_flags: (libc::NLM_F_REQUEST | flags) as u16,
            ..Header::default()
        };
        self.0.write_all(&[header.as_bytes(), body].concat())?;

        // The kernel makes no datagram of a dump larger than 32 KiB.
        let (mut datagram, mut replies) = (vec![0; 32 << 10], Vec::new());
        let mut is_whole = true;
        loop {
            let len = match self.0.read(&mut datagram) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                len => len?,
            };
            // Any message may bear the mark, the last included. The rest must be read all the same.
            let is_marked = |it: Header| i32::from(it.nlmsg_flags) & libc::NLM_F_DUMP_INTR != 0;
            is_whole &= !messages(&datagram[..len]).any(|(header, _)| is_marked(header));
            if collect(&datagram[..len], &mut replies)? || flags != libc::NLM_F_DUMP {
                return Ok(is_whole.then_some(replies));
            }
        }
    }
}

/// Adds the bodies of a datagram's messages to `replies`, and tells whether those were the last.
pub fn collect(datagram: &[u8], replies: &mut Vec<Vec<u8>>) -> io::Result<bool> {
    for (header, body) in messages(datagram) {
        if matches!(header.nlmsg_type.into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
            return match i32::read_from_prefix(body) {
                Ok((code @ -4095..0, _)) => Err(io::Error::from_raw_os_error(-code)),
                _ => Ok(true),
            };
        }
        replies.push(body.to_vec());
    }
    Ok(false)
}

fn messages(datagram: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    items(datagram, |it: &Header| it.nlmsg_len as usize)
}

/// Splits messages or attributes, each of whose headers holds its `len`, the header included.
fn items<H: FromBytes>(mut bytes: &[u8], len: fn(&H) -> usize) -> impl Iterator<Item = (H, &[u8])> {
    std::iter::from_fn(move || {
        let (header, _) = H::read_from_prefix(bytes).ok()?;
        let body = bytes.get(size_of::<H>()..len(&header))?;
        bytes = bytes.get(len(&header).next_multiple_of(4)..).unwrap_or(&[]);
        Some((header, body))
    })
}

/// The value of the first attribute of a type.
pub fn attribute(reply: &[u8], wanted: u16) -> Option<&[u8]> {
    items(reply, |it: &AttributeHeader| it.nla_len.into())
        .find_map(|(header, value)| (header.nla_type == wanted).then_some(value))
}

fn number(reply: &[u8], wanted: Attribute) -> Option<u32> {
    u32::read_from_bytes(attribute(reply, wanted.0)?).ok()
}

/// Adds an attribute to a message.
pub fn append(message: &mut Vec<u8>, attribute: u16, value: &[u8]) {
    let header = AttributeHeader {
        nla_len: (size_of::<AttributeHeader>() + value.len()) as u16,
        nla_type: attribute,
    };
    message.extend([header.as_bytes(), value].concat());
    message.resize(message.len().next_multiple_of(4), 0);
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixDatagram;

    use super::*;

    fn message(kind: i32, flags: i32, value: u32) -> Vec<u8> {
        let (nlmsg_type, nlmsg_flags) = (kind as u16, (libc::NLM_F_MULTI | flags) as u16);
        let header = Header { nlmsg_len: 20, nlmsg_type, nlmsg_flags, ..Header::default() };
        [header.as_bytes(), value.as_bytes()].concat()
    }

    #[test]
    fn an_interrupted_dump_is_read_to_its_end_and_made_again() -> io::Result<()> {
        let (entry, done, mark) =
            (libc::RTM_NEWADDR.into(), libc::NLMSG_DONE, libc::NLM_F_DUMP_INTR);
        let (ours, kernel) = UnixDatagram::pair()?;
        for dump in [
            [message(entry, mark, 1), message(entry, 0, 2), message(done, 0, 0)],
            [message(entry, 0, 3), message(entry, 0, 4), message(done, mark, 0)],
            [message(entry, 0, 5), message(entry, 0, 6), message(done, 0, 0)],
        ] {
            dump.iter().try_for_each(|datagram| kernel.send(datagram).map(drop))?;
        }
        let mut netlink = Netlink(OwnedFd::from(ours).into());
        let replies = netlink.request(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[])?;
        assert_eq!(replies, [5u32.as_bytes(), 6u32.as_bytes()]);
        Ok(())
    }
}
