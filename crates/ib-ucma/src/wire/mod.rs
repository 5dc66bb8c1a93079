//! What connection managers send each other on InfiniBand and RoCE: the messages of the
//! communication management class, and the IP header in a request's private data.
//!
//! A [`Message`] is the value of a 256-byte management datagram. Decoding ignores reserved bits,
//! and encoding sends them as zero.
//!
//! ```
//! use ib_ucma::wire::{Dreq, Message};
//! use ib_types::Qpn;
//!
//! let goodbye = Dreq { local_comm_id: 1, remote_qpn: Qpn::new(17), ..Dreq::default() };
//! let mad = Message::Dreq(goodbye).encode(0x99)?;
//! assert_eq!(Message::decode(&mad)?, (0x99, Message::Dreq(goodbye)));
//! # Ok::<(), ib_ucma::wire::Error>(())
//! ```

mod credits;
mod error;
mod field;
mod group;
mod ip;
mod messages;

use ib_sa::abi::{MadHdr, Method};
use zerocopy::{FromBytes, IntoBytes};

pub use self::credits::CreditOffer;
pub use self::error::{Error, MAD_LEN};
use self::field::{Field, Place};
pub use self::group::group_gid;
pub use self::ip::IpHeader;
pub use self::messages::*;

/// How many bytes of private data each message carries for the program. The receiver always sees
/// that many.
pub mod limits {
    /// A request for a connection by IP address. By GID there are 36 more.
    pub const CONNECT: usize = 56;
    /// Its acceptance.
    pub const ACCEPT: usize = 196;
    /// Its rejection.
    pub const REJECT: usize = 148;
    /// A datagram lookup by IP address. By GID there are 36 more.
    pub const LOOKUP: usize = 180;
    /// Its acceptance or rejection.
    pub const LOOKUP_REPLY: usize = 136;
}
const HEADER_LEN: usize = size_of::<MadHdr>();
/// The base version, the management class and the class version.
const CLASS: [u8; 3] = [1, 7, 2];
const SEND: Method = Method(3);

macro_rules! message {
    ($($name:ident = $attribute:literal,)*) => {
        /// A message of any kind.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Message {$(
            #[doc = concat!("Attribute ", stringify!($attribute), ".")]
            $name($name),
        )*}

        impl Message {
            fn write(&self, body: &mut [u8]) -> Result<u16, Error> {
                match self {
                    $(Self::$name(it) => it.put(body, Place::START).map(|()| $attribute),)*
                }
            }

            fn read(attribute: u16, body: &[u8]) -> Result<Self, Error> {
                match attribute {
                    $($attribute => Ok(Self::$name(Field::get(body, Place::START))),)*
                    _ => Err(Error::UnknownAttribute { attribute }),
                }
            }
        }
    };
}

message! {
    Req = 0x10,
    Mra = 0x11,
    Rej = 0x12,
    Rep = 0x13,
    Rtu = 0x14,
    Dreq = 0x15,
    Drep = 0x16,
    SidrReq = 0x17,
    SidrRep = 0x18,
}

impl Message {
    /// The datagram, with this transaction ID, unless a value is too large for its field.
    pub fn encode(&self, transaction: u64) -> Result<[u8; MAD_LEN], Error> {
        let mut mad = [0; MAD_LEN];
        let (head, body) = mad.split_at_mut(HEADER_LEN);
        let [base_version, mgmt_class, class_version] = CLASS;
        let header = MadHdr {
            base_version,
            mgmt_class,
            class_version,
            method: SEND,
            tid: transaction.into(),
            attr_id: self.write(body)?.into(),
            ..MadHdr::default()
        };
        head.copy_from_slice(header.as_bytes());
        Ok(mad)
    }

    /// The transaction ID and the message of the datagram at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<(u64, Self), Error> {
        let parts = bytes.get(..MAD_LEN).and_then(|mad| MadHdr::read_from_prefix(mad).ok());
        let (header, body) = parts.ok_or(Error::Short { len: bytes.len() })?;
        let class = [header.base_version, header.mgmt_class, header.class_version];
        if class != CLASS || header.method != SEND {
            return Err(Error::OtherClass {
                class: header.mgmt_class,
                version: header.class_version,
            });
        }
        Ok((header.tid.get(), Self::read(header.attr_id.get(), body)?))
    }
}
