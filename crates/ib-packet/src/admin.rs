//! The subnet administrator's MADs as they are on the wire, where a table comes in segments.

use ib_sa::abi::{RMPP_FLAG_ACTIVE, RMPP_TYPE_DATA, RmppHdr, SA_DATA, SA_HEADERS, SaPacket};
use ib_sa::{Attribute, Method, Record, Status};
use ib_ucma::wire::MAD_LEN;
use zerocopy::{FromZeros, IntoBytes};

use crate::error::{Error, Header, Result};

const RMPP_FLAG_LAST: u8 = 1 << 2;
/// The part of a segment's length that is the administrator's own header.
const SA_HEADER_LEN: usize = SA_HEADERS - size_of::<ib_sa::abi::MadHdr>() - size_of::<RmppHdr>();

/// One MAD to or from the subnet administrator: a request, a reply, or a segment of either.
///
/// ```
/// use ib_packet::sa::{Method, PathRecord, Record, Request};
/// use ib_packet::{Lid, Mad};
/// # use zerocopy::IntoBytes;
///
/// let request = Request::get(&PathRecord::query().dlid(Lid::new(4)))?;
/// let message = Mad::parse(request.packet().as_bytes())?.sa()?.expect("it is of that class");
/// assert_eq!(message.method(), Method::GET);
/// let asked: Vec<PathRecord> = message.records()?.collect();
/// assert_eq!((asked.len(), asked[0].dlid), (1, Lid::new(4)));
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_sa_mad")]
pub struct SaMessage<'a> {
    packet: SaPacket,
    data: &'a [u8],
}

impl<'a> SaMessage<'a> {
    pub(crate) fn new(bytes: &'a [u8; MAD_LEN]) -> Result<Self> {
        let packet: SaPacket = zerocopy::transmute!(*bytes);
        let RmppHdr { rmpp_type, rmpp_rtime_flags: flags, paylen_newwin, .. } = packet.rmpp_hdr;
        let len = match flags & RMPP_FLAG_ACTIVE != 0 {
            true if rmpp_type != RMPP_TYPE_DATA => 0,
            true if flags & RMPP_FLAG_LAST != 0 => (paylen_newwin.get() as usize)
                .checked_sub(SA_HEADER_LEN)
                .filter(|&len| len <= SA_DATA)
                .ok_or(Error::Malformed {
                    header: Header::Rmpp,
                    reason: "the last segment's length is not from 20 to 220",
                })?,
            _ => SA_DATA,
        };
        Ok(Self { packet, data: &bytes[SA_HEADERS..][..len] })
    }

    /// All its fields, such as the mask that says which components of a request count.
    pub fn packet(&self) -> &SaPacket {
        &self.packet
    }

    /// What it asks for, or answers.
    pub fn method(&self) -> Method {
        self.packet.mad_hdr.method
    }

    /// The kind of its records.
    pub fn attribute(&self) -> Attribute {
        self.packet.mad_hdr.attribute()
    }

    /// Why the request was refused, if this says that it was.
    pub fn refusal(&self) -> Option<Status> {
        Some(Status(self.packet.mad_hdr.status.get())).filter(|status| status.0 != 0)
    }

    /// Its number in a multi-packet transfer (RMPP), from 1, if it carries a part of one.
    pub fn segment(&self) -> Option<u32> {
        let rmpp = self.packet.rmpp_hdr;
        let is_data =
            rmpp.rmpp_rtime_flags & RMPP_FLAG_ACTIVE != 0 && rmpp.rmpp_type == RMPP_TYPE_DATA;
        is_data.then_some(rmpp.seg_num.get())
    }

    /// The bytes of its records. The acknowledgement of a segment has none.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// The records of the kind `R` that lie whole in it. A request has one, and a refusal none.
    ///
    /// For a table of several segments, see [`records_after`](Self::records_after).
    ///
    /// # Errors
    ///
    /// [`Error::Malformed`] if a table's records are closer together than those of `R` can be.
    pub fn records<R: Record>(&self) -> Result<impl Iterator<Item = R> + use<'a, R>> {
        self.records_after(None)
    }

    /// As [`records`](Self::records), but first the one that began in `previous`, if that is the
    /// segment before this one in the same transaction. So a table's segments, each with the one
    /// before it, give each record once.
    ///
    /// # Errors
    ///
    /// As [`records`](Self::records).
    pub fn records_after<R: Record>(
        &self,
        previous: Option<&SaMessage<'_>>,
    ) -> Result<impl Iterator<Item = R> + use<'a, R>> {
        let size = size_of::<R::Wire>();
        let is_table = matches!(self.method(), Method::GET_TABLE_RESP | Method::GET_MULTI_RESP);
        let stride =
            if is_table { 8 * usize::from(self.packet.attr_offset.get()) } else { SA_DATA };
        let has_none = self.attribute() != R::ATTRIBUTE
            || self.refusal().is_some()
            || self.data.is_empty()
            // Outside a transfer, an empty table is a MAD of zeroes.
            || (stride == 0 && self.segment().is_none())
            || (!is_table && self.segment() > Some(1));
        if !has_none && stride < size.max(1) {
            let reason = "its attribute offset is less than the size of a record";
            return Err(Error::Malformed { header: Header::Sa, reason });
        }
        let (data, stride) = if has_none { (&[][..], SA_DATA) } else { (self.data, stride) };

        // So many bytes of the first record came in earlier segments.
        let before = u64::from(self.segment().unwrap_or(1).saturating_sub(1)) * SA_DATA as u64;
        let begun = (before % stride as u64) as usize;
        let straddling = previous.filter(|it| self.follows(it) && (1..size).contains(&begun));
        let first =
            straddling.and_then(|it| record(&it.data[it.data.len().checked_sub(begun)?..], data));
        let starts = ((stride - begun) % stride..data.len()).step_by(stride);
        // Outside a transfer a table has no length, and zeroes fill the MAD.
        let is_padded = is_table && self.segment().is_none();
        let starts =
            starts.take_while(move |&at| !is_padded || data[at..].iter().any(|&it| it != 0));
        // A multipath request may end after the GIDs that it has.
        let is_short = R::ATTRIBUTE == Attribute::MULTI_PATH_REC;
        let rest: &[u8] = if is_short { &[0; SA_DATA] } else { &[] };
        Ok(first.into_iter().chain(starts.filter_map(move |at| record(&data[at..], rest))))
    }

    fn follows(&self, previous: &SaMessage<'_>) -> bool {
        previous.packet.mad_hdr == self.packet.mad_hdr
            && previous.segment().and_then(|it| it.checked_add(1)) == self.segment()
    }
}

/// The record that begins with `head` and goes on in `tail`, if they have all of it.
fn record<R: Record>(head: &[u8], tail: &[u8]) -> Option<R> {
    let mut wire = R::Wire::new_zeroed();
    let (first, second) = wire.as_mut_bytes().split_at_mut(head.len().min(size_of::<R::Wire>()));
    first.copy_from_slice(&head[..first.len()]);
    second.copy_from_slice(tail.get(..second.len())?);
    Some(R::from_wire(&wire))
}
