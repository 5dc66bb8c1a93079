//! What two domains exchange in order to connect, at version 1. Numbers are big-endian.

use std::io::{self, Read, Write};

use ib_verbs::{Error, ErrorKind, QpAddress, RemoteBuffer, Result};
use zerocopy::big_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::adapter::{LONGEST_NAME, MOST_ADAPTERS};

const MAGIC: [u8; 4] = *b"IBXF";
const VERSION: u8 = 1;

/// The values of [`Hello::links`].
pub(super) mod link {
    pub(in crate::setup) const DOWN: u8 = 0;
    pub(in crate::setup) const INFINIBAND: u8 = 1;
    pub(in crate::setup) const ROCE: u8 = 2;
    pub(in crate::setup) const IWARP: u8 = 3;
}

/// It follows the magic number and the version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Hello {
    pub(super) queue_pairs: u8,
    pub(super) adapters: u8,
    pub(super) domain: U64,
    /// The side with the greater one is the active side.
    pub(super) nonce: U64,
    pub(super) links: [u8; MOST_ADAPTERS],
    /// Padded with zeroes.
    pub(super) name: [u8; LONGEST_NAME],
}

/// One lane's end. It is all zeroes if there is none.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offer {
    pub(super) is_made: u8,
    pub(super) probe: [u8; RemoteBuffer::LEN],
    /// On InfiniBand and RoCE.
    pub(super) qp: [u8; QpAddress::LEN],
    /// Where the passive side listens, on iWARP. An IPv4 address is mapped.
    pub(super) ip: [u8; 16],
    pub(super) port: U16,
}

pub(super) struct Wire<S>(pub(super) S);

impl<S: Read + Write> Wire<S> {
    pub(super) fn greet(&mut self, hello: &Hello) -> Result<Hello> {
        self.send(&[&MAGIC[..], &[VERSION], hello.as_bytes()].concat()[..])?;
        if self.receive::<[u8; 4]>()? != MAGIC {
            return Err(Error::new(
                ErrorKind::Protocol,
                "the other end is no domain of ib-transfer",
            ));
        }
        match self.receive()? {
            VERSION => self.receive(),
            other => {
                let text = "the peer speaks version {} of the protocol, but this program {}";
                Err(Error::with_numbers(ErrorKind::Protocol, text, [other.into(), VERSION.into()]))
            }
        }
    }

    pub(super) fn send(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<()> {
        self.0.write_all(value.as_bytes()).and_then(|()| self.0.flush()).map_err(explain)
    }

    pub(super) fn receive<T: FromBytes>(&mut self) -> Result<T> {
        let mut bytes = vec![0; size_of::<T>()];
        self.0.read_exact(&mut bytes).map_err(explain)?;
        Ok(T::read_from_bytes(&bytes).expect("there are as many as it has"))
    }
}

fn explain(error: io::Error) -> Error {
    use io::ErrorKind::*;
    match error.kind() {
        WouldBlock | TimedOut => Error::new(ErrorKind::TimedOut, "the peer did not answer in time"),
        UnexpectedEof | ConnectionReset | BrokenPipe => {
            Error::new(ErrorKind::Disconnected, "the peer hung up before the connection was made")
        }
        _ => error.into(),
    }
}
