//! Requests and replies as MADs.

use core::marker::PhantomData;

use zerocopy::{FromBytes, IntoBytes};

use crate::abi::{self, MadHdr, SA_DATA, SA_HEADERS, SaPacket};
use crate::{Attribute, FieldError, Method, MultiPathRecord, PathRecord, Query, Record, Status};

/// The methods whose MADs answer a request with records.
const RESPONSES: [Method; 4] =
    [Method::GET_RESP, Method::GET_TABLE_RESP, Method::GET_MULTI_RESP, Method::DELETE_RESP];

/// An encoded request, whose reply holds records of the kind `R`.
///
/// ```
/// use ib_sa::{Method, NodeRecord, Record, Request};
///
/// let request = Request::get_table(&NodeRecord::query().node_desc("node7 mlx5_0".parse()?))?;
/// assert_eq!(request.packet().mad_hdr.method, Method::GET_TABLE);
/// # Ok::<(), ib_sa::FieldError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Request<R> {
    packet: SaPacket,
    answer: PhantomData<fn() -> R>,
}

impl<R: Record> Request<R> {
    /// Asks for the one record that matches.
    ///
    /// # Errors
    ///
    /// As [`Record::to_wire`], if a value of the query is too large for its bit-field.
    pub fn get(query: &Query<R>) -> Result<Self, FieldError> {
        Self::new(Method::GET, query)
    }

    /// Asks for all the records that match.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn get_table(query: &Query<R>) -> Result<Self, FieldError> {
        Self::new(Method::GET_TABLE, query)
    }

    /// Adds a record or changes it.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn set(query: &Query<R>) -> Result<Self, FieldError> {
        Self::new(Method::SET, query)
    }

    /// Removes a record.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn delete(query: &Query<R>) -> Result<Self, FieldError> {
        Self::new(Method::DELETE, query)
    }

    fn new<Q: Record>(method: Method, query: &Query<Q>) -> Result<Self, FieldError> {
        const { assert!(size_of::<Q::Wire>() <= SA_DATA) };
        let mut packet = SaPacket {
            mad_hdr: MadHdr {
                base_version: abi::BASE_VERSION,
                mgmt_class: abi::CLASS_SUBN_ADM,
                class_version: abi::SA_CLASS_VERSION,
                method,
                attr_id: Q::ATTRIBUTE.0.into(),
                ..MadHdr::default()
            },
            comp_mask: query.mask().into(),
            ..SaPacket::default()
        };
        let wire = query.record().to_wire()?;
        packet.data[..size_of_val(&wire)].copy_from_slice(wire.as_bytes());
        Ok(Self { packet, answer: PhantomData })
    }

    /// The MAD, with a transaction ID and an SM key of zero.
    pub fn packet(&self) -> &SaPacket {
        &self.packet
    }

    /// The 256 bytes of the [`packet`](Self::packet).
    pub fn as_bytes(&self) -> &[u8] {
        self.packet.as_bytes()
    }
}

impl Request<PathRecord> {
    /// Asks for paths between two sets of ports.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn get_multi(query: &Query<MultiPathRecord>) -> Result<Self, FieldError> {
        let mut request = Self::new(Method::GET_MULTI, query)?;
        // This method is a multi-packet transfer even when it takes one packet.
        let rmpp = &mut request.packet.rmpp_hdr;
        rmpp.rmpp_version = abi::RMPP_VERSION;
        rmpp.rmpp_type = abi::RMPP_TYPE_DATA;
        rmpp.rmpp_rtime_flags = abi::RMPP_FLAG_ACTIVE;
        Ok(request)
    }
}

/// A reply as the kernel delivers it: the headers once, and then the data of all its MADs.
///
/// ```
/// use ib_sa::{LinkRecord, Reply};
///
/// let mut mad = [0; 256];
/// mad[..4].copy_from_slice(&[1, 3, 2, 0x81]); // A response of subnet administration,
/// mad[17] = 0x20; // with a link record:
/// mad[56..62].copy_from_slice(&[0, 12, 1, 7, 0, 8]); // LID 12, port 1 to port 7 of LID 8.
/// let link: LinkRecord = Reply::new(&mad)?.records()?.next().unwrap();
/// assert_eq!((link.to_lid.get(), link.to_port_num), (8, 7));
/// # Ok::<(), ib_sa::ReplyError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    header: MadHdr,
    bytes: &'a [u8],
}

impl<'a> Reply<'a> {
    /// Reads the common header, which is enough to tell whose reply it is.
    ///
    /// # Errors
    ///
    /// [`ReplyError::Truncated`] if there are fewer than its 24 bytes.
    pub fn new(bytes: &'a [u8]) -> Result<Self, ReplyError> {
        match MadHdr::read_from_prefix(bytes) {
            Ok((header, _)) => Ok(Self { header, bytes }),
            Err(_) => Err(ReplyError::Truncated { len: bytes.len(), needed: size_of::<MadHdr>() }),
        }
    }

    /// The common header.
    pub fn header(&self) -> &MadHdr {
        &self.header
    }

    /// Whether its class and its method are those of a reply to `request`.
    pub fn answers(&self, request: &MadHdr) -> bool {
        self.header.mgmt_class == request.mgmt_class
            && self.header.method == request.method.response()
    }

    /// The records.
    ///
    /// # Errors
    ///
    /// [`ReplyError::Refused`] with the administrator's status, or another [`ReplyError`] if this is
    /// no whole reply that holds records of the kind `R`.
    pub fn records<R: Record>(
        &self,
    ) -> Result<impl ExactSizeIterator<Item = R> + use<'a, R>, ReplyError> {
        let (status, attribute) = (self.header.status.get(), self.header.attribute());
        let MadHdr { mgmt_class: class, method, .. } = self.header;
        if class != abi::CLASS_SUBN_ADM || !RESPONSES.contains(&method) {
            return Err(ReplyError::NotAReply { class, method });
        }
        if status != 0 {
            return Err(ReplyError::Refused(Status(status)));
        }
        if attribute != R::ATTRIBUTE {
            return Err(ReplyError::WrongAttribute(attribute));
        }
        let (data, stride) = self.table(size_of::<R::Wire>())?;
        Ok(data.chunks_exact(stride).map(|record| {
            let wire = R::Wire::read_from_prefix(record);
            wire.map_or_else(|_| R::default(), |(wire, _)| R::from_wire(&wire))
        }))
    }

    /// The data, and the distance between its records, which is at least `size`.
    fn table(&self, size: usize) -> Result<(&'a [u8], usize), ReplyError> {
        let truncated = |data: usize| ReplyError::Truncated {
            len: self.bytes.len(),
            needed: SA_HEADERS + data,
        };
        let (headers, data) = self.bytes.split_at_checked(SA_HEADERS).ok_or(truncated(0))?;
        if !matches!(self.header.method, Method::GET_TABLE_RESP | Method::GET_MULTI_RESP) {
            return Ok((data.get(..size).ok_or(truncated(size))?, size));
        }
        let mut packet = SaPacket::default();
        packet.as_mut_bytes()[..SA_HEADERS].copy_from_slice(headers);
        let stride = usize::from(packet.attr_offset.get()) * 8;
        // Outside a multi-packet transfer a MAD has no length, and is padded to its full size.
        let is_exact = packet.rmpp_hdr.rmpp_rtime_flags & abi::RMPP_FLAG_ACTIVE != 0;
        if data.is_empty() || (stride == 0 && !is_exact) {
            Ok((&[], size))
        } else if stride < size {
            Err(ReplyError::ShortRecords { stride, size })
        } else if data.len() % stride != 0 && (is_exact || data.len() != SA_DATA) {
            Err(truncated(data.len().next_multiple_of(stride)))
        } else {
            Ok((data, stride))
        }
    }
}

/// Why a reply has no records to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplyError {
    /// The administrator refused the request.
    #[error("the subnet administrator refused: {0}")]
    Refused(Status),
    /// It ends within a header or a record.
    #[error("the subnet administrator's reply is truncated: {len} bytes of {needed}")]
    Truncated {
        /// Its size in bytes.
        len: usize,
        /// The size that would complete what it began.
        needed: usize,
    },
    /// It is of another management class, or is not a response.
    #[error(
        "the subnet administrator's replies are not MADs of class {class:#04x} and method {method:?}"
    )]
    NotAReply {
        /// Its management class.
        class: u8,
        /// Its method.
        method: Method,
    },
    /// It holds another kind of record than was asked for.
    #[error("the subnet administrator sent the wrong kind of record, {0:?}")]
    WrongAttribute(Attribute),
    /// Its records are too close together to be of this kind.
    #[error("the subnet administrator sent records of {stride} bytes, where one takes {size}")]
    ShortRecords {
        /// The bytes from one to the next.
        stride: usize,
        /// The size of one.
        size: usize,
    },
}
