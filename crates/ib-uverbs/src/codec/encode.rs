//! The client's side.

use zerocopy::{Immutable, IntoBytes};

use super::{
    AbiVersion, Command, EX_HEADERS_LEN, Error, HEADER_LEN, MAX_COMMAND_LEN, Opcode, read_padded,
};
use crate::abi::{CmdHdr, ExCmdHdr, PostSend, PostSendResp, RecvWr, SendWr, Sge};

/// The length of a post up to its first request.
const POST_HEADERS_LEN: usize = HEADER_LEN + size_of::<PostSend>();

/// What goes with a request record. Start from `Extras::default()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras<'a> {
    /// What the record's counts announce: work requests and SGEs, flow specs, or work queue
    /// handles.
    pub tail: &'a [u8],
    /// The driver's part of the request. It is padded with zeroes to a whole word.
    pub driver: &'a [u8],
    /// The address of the response, which needs room for [`Encoder::response_len`] and
    /// `driver_response_len` bytes. It is ignored if both are 0.
    pub response: u64,
    /// The length of the driver's part of the response: a multiple of 4, or of 8 for an extended
    /// command.
    pub driver_response_len: usize,
    /// For `GetContext` in versions 1 and 2: the address of an `i32` that receives the context's
    /// completion file.
    pub completion_fd: u64,
}

/// Writes commands, and reads their responses, for one version of the ABI.
///
/// ```
/// use ib_uverbs::abi::{RecvWr, Sge};
/// use ib_uverbs::codec::{AbiVersion, Encoder};
///
/// let receive = RecvWr { wr_id: 1, num_sge: 1, ..RecvWr::default() };
/// let sge = Sge { addr: 0x1000, length: 64, lkey: 9 };
/// let (mut buf, mut bad_wr) = ([0; 128], 0_u32);
/// let response = &raw mut bad_wr as u64;
/// let bytes = Encoder::new(AbiVersion::V6).post_recv(&mut buf, 3, &[receive], &[sge], response)?;
/// assert_eq!(bytes.len(), 8 + 24 + 16 + 16);
/// # Ok::<(), ib_uverbs::codec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoder {
    version: AbiVersion,
}

impl Encoder {
    /// An encoder for a device that speaks `version`.
    pub const fn new(version: AbiVersion) -> Self {
        Self { version }
    }

    /// The version that it speaks.
    pub const fn version(self) -> AbiVersion {
        self.version
    }

    /// Writes a whole command to the start of `buf`, whatever that held, and returns it.
    ///
    /// The record's own `response` field is replaced by [`Extras::response`].
    ///
    /// # Errors
    ///
    /// [`Error::NotInVersion`] if the version lacks the command. [`Error::InvalidField`] if
    /// `extras` has a part that the command does not take, or no address for its response, or if an
    /// old version cannot express a field. [`Error::TooLong`] if a header cannot count a part, and
    /// [`Error::BufferTooSmall`].
    #[inline]
    #[doc(alias = "IBV_INIT_CMD", alias = "IBV_INIT_CMD_RESP")]
    pub fn encode<'b, C: Command>(
        self,
        buf: &'b mut [u8],
        command: &C,
        extras: &Extras<'_>,
    ) -> Result<&'b [u8], Error> {
        let (opcode, version) = (C::OPCODE, self.version);
        let request = self.frame(buf, opcode, self.response_len(command), extras)?;
        let record = &mut buf[request.start..][..opcode.lengths(version).request];
        command.write(version, extras, record)?;
        if !opcode.is_extended() && opcode.lengths(version).response > 0 {
            super::copy_prefix(record, extras.response.as_bytes());
        }
        Ok(&buf[..request.end])
    }

    /// Writes all of a command but its record, and returns the range from the record's start to the
    /// command's end.
    fn frame(
        self,
        buf: &mut [u8],
        opcode: Opcode,
        response_len: usize,
        extras: &Extras<'_>,
    ) -> Result<core::ops::Range<usize>, Error> {
        let command = self.code(opcode)?;
        let lengths = opcode.lengths(self.version);
        let (start, word) =
            if opcode.is_extended() { (EX_HEADERS_LEN, 8) } else { (HEADER_LEN, 4) };
        let invalid =
            |field, value: usize| Err(Error::InvalidField { opcode, field, value: value as u64 });
        let words = |part, len: usize| {
            u16::try_from(len / word).map_err(|_| Error::TooLong {
                opcode,
                part,
                len,
                max: word * 0xffff,
            })
        };

        use Opcode::{CreateFlow, ExCreateRwqIndTable, PostRecv, PostSend, PostSrqRecv};
        let takes_tail =
            matches!(opcode, PostSend | PostRecv | PostSrqRecv | CreateFlow | ExCreateRwqIndTable);
        let takes_driver_response =
            lengths.driver_data && (opcode.is_extended() || response_len > 0);
        let driver_out = extras.driver_response_len;
        if !takes_tail && !extras.tail.is_empty() {
            return invalid("tail length", extras.tail.len());
        }
        if !lengths.driver_data && !extras.driver.is_empty() {
            return invalid("driver data length", extras.driver.len());
        }
        if !driver_out.is_multiple_of(word) || (driver_out > 0 && !takes_driver_response) {
            return invalid("driver_response_len", driver_out);
        }
        let all_out = response_len.saturating_add(driver_out);
        if all_out > 0 && extras.response == 0 {
            return invalid("response", 0);
        }

        let core_in = (lengths.request + extras.tail.len()).next_multiple_of(word);
        let driver_in = extras.driver.len().next_multiple_of(word);
        let end = (start + core_in).saturating_add(driver_in);
        let (header, ex_header) = if opcode.is_extended() {
            let ex_header = ExCmdHdr {
                response: if all_out > 0 { extras.response } else { 0 },
                provider_in_words: words("driver data", driver_in)?,
                provider_out_words: words("driver response", driver_out)?,
                cmd_hdr_reserved: 0,
            };
            let (in_words, out_words) =
                (words("request", core_in)?, words("response", response_len)?);
            (CmdHdr { command, in_words, out_words }, Some(ex_header))
        } else {
            (
                CmdHdr {
                    command,
                    in_words: words("request", end)?,
                    out_words: words("response", all_out)?,
                },
                None,
            )
        };

        let out = reserve(buf, opcode, end)?;
        out.fill(0);
        let rest = put(out, &header);
        if let Some(ex_header) = ex_header {
            put(rest, &ex_header);
        }
        put(&mut out[start + lengths.request..], extras.tail);
        put(&mut out[start + core_in..], extras.driver);
        Ok(start..end)
    }

    /// The length of the core response in this version. The driver's response starts there.
    /// For `PollCq` it includes room for the completions.
    #[inline]
    pub fn response_len<C: Command>(self, command: &C) -> usize {
        C::OPCODE.lengths(self.version).response.saturating_add(command.response_tail_len())
    }

    /// Reads the response to `command`, and returns it with the bytes after it: the driver's, or
    /// `PollCq`'s completions.
    ///
    /// What an old version does not report is filled in: capacities are as `command` asked, event
    /// counts are 0, and there is one completion vector.
    ///
    /// # Errors
    ///
    /// [`Error::ShortResponse`] if `bytes` end within the core response.
    #[inline]
    pub fn decode_response<'b, C: Command>(
        self,
        command: &C,
        bytes: &'b [u8],
    ) -> Result<(C::Response, &'b [u8]), Error> {
        let (opcode, needed) = (C::OPCODE, C::OPCODE.lengths(self.version).response);
        let (core, rest) = bytes.split_at_checked(needed).ok_or(Error::ShortResponse {
            opcode,
            len: bytes.len(),
            needed,
        })?;
        let mut response = read_padded(core);
        command.complete(self.version, &mut response);
        Ok((response, rest))
    }

    /// The length of a command that posts this many requests of type `W`, a [`SendWr`] or a
    /// [`RecvWr`], and SGEs.
    #[inline]
    pub const fn post_len<W>(requests: usize, sges: usize) -> usize {
        let tail = requests
            .saturating_mul(size_of::<W>())
            .saturating_add(sges.saturating_mul(size_of::<Sge>()));
        tail.saturating_add(POST_HEADERS_LEN)
    }

    /// Writes a `PostSend` whose 4-byte response goes to the address `response`.
    ///
    /// Each request takes its `num_sge` entries of `sges`, in order. With no requests this is a
    /// doorbell.
    ///
    /// # Errors
    ///
    /// [`Error::TooLong`] beyond [`MAX_COMMAND_LEN`], and [`Error::BufferTooSmall`] if `buf` has
    /// less than [`post_len`](Self::post_len).
    #[inline]
    pub fn post_send<'b>(
        self,
        buf: &'b mut [u8],
        qp_handle: u32,
        requests: &[SendWr],
        sges: &[Sge],
        response: u64,
    ) -> Result<&'b [u8], Error> {
        self.post(Opcode::PostSend, buf, qp_handle, requests, sges, response)
    }

    /// Writes a `PostRecv`, as [`post_send`](Self::post_send) does a send.
    ///
    /// # Errors
    ///
    /// As [`post_send`](Self::post_send).
    #[inline]
    pub fn post_recv<'b>(
        self,
        buf: &'b mut [u8],
        qp_handle: u32,
        requests: &[RecvWr],
        sges: &[Sge],
        response: u64,
    ) -> Result<&'b [u8], Error> {
        self.post(Opcode::PostRecv, buf, qp_handle, requests, sges, response)
    }

    /// Writes a `PostSrqRecv`, as [`post_send`](Self::post_send) does a send.
    ///
    /// # Errors
    ///
    /// As [`post_send`](Self::post_send).
    #[inline]
    pub fn post_srq_recv<'b>(
        self,
        buf: &'b mut [u8],
        srq_handle: u32,
        requests: &[RecvWr],
        sges: &[Sge],
        response: u64,
    ) -> Result<&'b [u8], Error> {
        self.post(Opcode::PostSrqRecv, buf, srq_handle, requests, sges, response)
    }

    /// The three posting commands have one layout, and so have their responses.
    #[inline(always)]
    fn post<'b, W: IntoBytes + Immutable>(
        self,
        opcode: Opcode,
        buf: &'b mut [u8],
        qp_handle: u32,
        requests: &[W],
        sges: &[Sge],
        response: u64,
    ) -> Result<&'b [u8], Error> {
        let counts = [requests.len(), sges.len()];
        let out = self.frame_post::<W>(opcode, buf, qp_handle, counts, response)?;
        put(put(&mut out[POST_HEADERS_LEN..], requests), sges);
        Ok(out)
    }

    /// Writes any of the three posts from requests that are made as they are written, so that each
    /// is stored once.
    ///
    /// # Errors
    ///
    /// As [`post_send`](Self::post_send), and [`Error::NotInVersion`] if the version lacks
    /// `opcode`.
    #[inline(always)]
    pub fn post_each<'b, 's, W: IntoBytes + Immutable>(
        self,
        opcode: Opcode,
        buf: &'b mut [u8],
        handle: u32,
        requests: impl ExactSizeIterator<Item = (W, &'s [Sge])>,
        response: u64,
    ) -> Result<&'b [u8], Error> {
        let (count, len) = (requests.len(), buf.len());
        let short =
            |sges| Error::BufferTooSmall { opcode, len, needed: Self::post_len::<W>(count, sges) };
        let (front, mut back) =
            buf.split_at_mut_checked(Self::post_len::<W>(count, 0)).ok_or_else(|| short(0))?;
        let (mut records, mut sges) = (&mut front[POST_HEADERS_LEN..], 0);
        for (request, list) in requests {
            records = put(records, &request);
            sges += list.len();
            if size_of_val(list) > back.len() {
                return Err(short(sges));
            }
            // One entry is usual, and a copy of a fixed size needs no call.
            if let [first, more @ ..] = list {
                back = put(back, first);
                if !more.is_empty() {
                    back = put(back, more);
                }
            }
        }
        Ok(self.frame_post::<W>(opcode, buf, handle, [count, sges], response)?)
    }

    /// Writes what precedes the `W`s of any of the three posts, and returns the whole command. So many
    /// requests and scatter entries belong at the offsets that [`post_len`](Self::post_len) gives.
    ///
    /// # Errors
    ///
    /// As [`post_send`](Self::post_send), and [`Error::NotInVersion`] if the version lacks
    /// `opcode`.
    #[inline(always)]
    pub fn frame_post<W>(
        self,
        opcode: Opcode,
        buf: &mut [u8],
        qp_handle: u32,
        [requests, sges]: [usize; 2],
        response: u64,
    ) -> Result<&mut [u8], Error> {
        let len = Self::post_len::<W>(requests, sges);
        if len > MAX_COMMAND_LEN {
            return Err(Error::TooLong { opcode, part: "request", len, max: MAX_COMMAND_LEN });
        }
        let out_words = (size_of::<PostSendResp>() / 4) as u16;
        let header = CmdHdr { command: self.code(opcode)?, in_words: (len / 4) as u16, out_words };
        let (wr_count, sge_count, wqe_size) = (requests as u32, sges as u32, size_of::<W>() as u32);
        let out = reserve(buf, opcode, len)?;
        put(put(out, &header), &PostSend { response, qp_handle, wr_count, sge_count, wqe_size });
        Ok(out)
    }

    #[inline]
    fn code(self, opcode: Opcode) -> Result<u32, Error> {
        opcode.code(self.version).ok_or(Error::NotInVersion { opcode, version: self.version })
    }
}

#[inline]
fn reserve(buf: &mut [u8], opcode: Opcode, needed: usize) -> Result<&mut [u8], Error> {
    let len = buf.len();
    buf.get_mut(..needed).ok_or(Error::BufferTooSmall { opcode, len, needed })
}

/// Writes `value` at the start of `out`, which the caller has sized for it, and returns the rest.
#[inline]
fn put<'b, T: IntoBytes + Immutable + ?Sized>(out: &'b mut [u8], value: &T) -> &'b mut [u8] {
    let (head, rest) = out.split_at_mut(size_of_val(value));
    head.copy_from_slice(value.as_bytes());
    rest
}
