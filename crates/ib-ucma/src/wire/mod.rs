//! What connection managers send each other on InfiniBand and RoCE: the messages of the
//! communication management class, and the IP header in a request's private data.
//!
//! A [`Message`] is the value of a 256-byte management datagram. Decoding ignores reserved bits,
//! and encoding sends them as zero.
//!
//! ```
//! use ib_ucma::wire::{Dreq, Message};
//! use ib_ucma::Qpn;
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
mod status;

use core::net::SocketAddr;

use ib_sa::abi::{MadHdr, Method};
use zerocopy::{FromBytes, IntoBytes};

pub use self::credits::CreditOffer;
pub use self::error::{Error, MAD_LEN};
use self::field::{Field, Place};
pub use self::group::group_gid;
pub use self::ip::IpHeader;
pub use self::messages::*;
pub use self::status::AprStatus;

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
    ($($name:ident = $attribute:literal $text:literal,)*) => {
        /// A message of any kind.
        ///
        /// ```
        /// use ib_ucma::wire::{Apr, AprStatus, Message};
        ///
        /// let refusal = Apr { status: AprStatus::INVALID_GID, ..Apr::default() };
        /// let mad = Message::Apr(refusal).encode(7)?;
        /// let (transaction, message) = Message::decode(&mad)?;
        /// assert_eq!((transaction, message.name(), mad[33]), (7, "APR", 8));
        /// # Ok::<(), ib_ucma::wire::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Message {$(
            #[doc = concat!("Attribute ", stringify!($attribute), ".")]
            $name($name),
        )*}

        impl Message {
            /// The specification's name for its kind, such as `REQ` or `SIDR_REP`.
            pub const fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => $text,)*
                }
            }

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
    Req = 0x10 "REQ",
    Mra = 0x11 "MRA",
    Rej = 0x12 "REJ",
    Rep = 0x13 "REP",
    Rtu = 0x14 "RTU",
    Dreq = 0x15 "DREQ",
    Drep = 0x16 "DREP",
    SidrReq = 0x17 "SIDR_REQ",
    SidrRep = 0x18 "SIDR_REP",
    Lap = 0x19 "LAP",
    Apr = 0x1a "APR",
}

impl Message {
    /// The source and the destination of a [`Req`] or a [`SidrReq`] by IP address, from its
    /// [`IpHeader`] and its service ID. Any other service has its own private data, and gives `None`.
    pub fn ip_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let (service, private_data) = match self {
            Self::Req(it) => (it.service_id, &it.private_data[..]),
            Self::SidrReq(it) => (it.service_id, &it.private_data[..]),
            _ => return None,
        };
        // The services by IP address are this prefix, a protocol's number and a port.
        if service.get() >> 24 != 1 {
            return None;
        }
        let (source, destination) = IpHeader::split(private_data)?.0.addresses()?;
        Some((source, (destination, service.port()).into()))
    }

    /// The datagram, with this transaction ID.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] if a value does not fit its field.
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
    ///
    /// # Errors
    ///
    /// [`Error::Short`] under 256 bytes, [`Error::OtherClass`] unless it is a `Send` of the CM's
    /// class and version, and [`Error::UnknownAttribute`] for a kind of message that this lacks.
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
