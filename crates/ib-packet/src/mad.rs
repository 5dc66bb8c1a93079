//! Management datagrams of any class.

use ib_sa::abi::MadHdr;
use ib_ucma::wire::{MAD_LEN, Message};

use crate::admin::SaMessage;
use crate::error::{Error, Header, Result, take};

ib_types::open_enum! {
    /// Which manager a MAD is for.
    #[doc(alias = "mgmt_class")]
    pub struct Class(u8) {
        /// The subnet manager, by LID.
        SUBN_LID_ROUTED = 0x01,
        /// The subnet administrator.
        SUBN_ADM = ib_sa::abi::CLASS_SUBN_ADM,
        /// The ports' counters.
        PERF_MGMT = 0x04,
        /// Baseboard management.
        BM = 0x05,
        DEVICE_MGMT = 0x06,
        /// The connection manager.
        CM = 0x07,
        SNMP = 0x08,
        /// Congestion control.
        CONG_MGMT = 0x21,
        /// The subnet manager, by a list of ports.
        SUBN_DIRECTED_ROUTE = 0x81,
    }
}

/// A management datagram: 256 bytes, of which the first 24 are alike in all classes.
///
/// ```
/// use ib_packet::cm::{Dreq, Message};
/// use ib_packet::{Class, Mad, Qpn};
///
/// let goodbye = Message::Dreq(Dreq { remote_qpn: Qpn::new(17), ..Dreq::default() });
/// let bytes = goodbye.encode(0x99)?;
/// let mad = Mad::parse(&bytes)?;
/// assert_eq!((mad.class(), mad.header().tid.get()), (Class::CM, 0x99));
/// assert_eq!((mad.cm()?, mad.sa()?), (Some(goodbye), None));
/// # Ok::<(), ib_packet::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_mad", alias = "umad_packet")]
pub struct Mad<'a> {
    header: MadHdr,
    bytes: &'a [u8; MAD_LEN],
}

impl<'a> Mad<'a> {
    /// The MAD that `bytes` start with.
    ///
    /// # Errors
    ///
    /// [`Error::Truncated`] under 256 bytes.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let bytes = bytes.first_chunk().ok_or(Error::truncated(Header::Mad, bytes, MAD_LEN))?;
        let header: [u8; size_of::<MadHdr>()] = take(&mut &bytes[..], Header::Mad)?;
        Ok(Self { header: zerocopy::transmute!(header), bytes })
    }

    /// The common header.
    pub fn header(&self) -> &MadHdr {
        &self.header
    }

    /// The management class in it.
    pub fn class(&self) -> Class {
        Class(self.header.mgmt_class)
    }

    /// The 232 bytes after it, which are the class's own.
    pub fn data(&self) -> &'a [u8] {
        &self.bytes[size_of::<MadHdr>()..]
    }

    /// Its message, if it is of the connection manager's class.
    ///
    /// # Errors
    ///
    /// [`Error::Cm`] for another version, method or attribute than those of [`Message`], such as a
    /// request for `ClassPortInfo`.
    pub fn cm(&self) -> Result<Option<Message>> {
        (self.class() == Class::CM).then(|| Ok(Message::decode(self.bytes)?.1)).transpose()
    }

    /// Its message, if it is of the subnet administrator's class.
    ///
    /// # Errors
    ///
    /// [`Error::Malformed`] if the length in the last segment of a transfer does not fit a MAD.
    pub fn sa(&self) -> Result<Option<SaMessage<'a>>> {
        (self.class() == Class::SUBN_ADM).then(|| SaMessage::new(self.bytes)).transpose()
    }
}
