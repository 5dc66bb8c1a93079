//! The device's side: the checks of Linux's `ib_uverbs_write`, in its order and with its errnos.

use zerocopy::{FromBytes, IntoBytes};

use super::{
    AbiVersion, Command, EX_HEADERS_LEN, Error, HEADER_LEN, Opcode, copy_prefix, read_padded,
};
use crate::abi::legacy::GetContextV2;
use crate::abi::{CMD_COMMAND_MASK, CMD_FLAG_EXTENDED, CmdHdr, ExCmdHdr};

/// Reads commands for one version of the ABI. The bytes need no alignment.
///
/// Linux makes one exception that this cannot: it takes a `DestroyCq` of 16 bytes by reading past
/// their end.
///
/// ```
/// use ib_uverbs::codec::{AbiVersion, Decoder, Opcode};
///
/// // Command 4, of 3 words, and its handle.
/// let bytes = [&4_u32.to_ne_bytes()[..], &3_u16.to_ne_bytes(), &[0; 2], &[0; 4]].concat();
/// let decoder = Decoder::new(AbiVersion::V6);
/// assert_eq!(decoder.decode(&bytes)?.opcode(), Opcode::DeallocPd);
/// assert_eq!(decoder.decode(&bytes[..8]).unwrap_err().errno(), 22);
/// # Ok::<(), ib_uverbs::codec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decoder {
    version: AbiVersion,
}

/// A range of the client's memory, for the device to fill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    /// The address, as the client gave it. It may be null or wild, which Linux answers with
    /// `EFAULT`.
    pub addr: u64,
    /// The length in bytes: 0 if the client expects nothing.
    pub len: usize,
}

/// A command whose headers are sound. Match on its [`opcode`](Self::opcode), then read its record.
///
/// ```
/// use ib_uverbs::abi::{AllocPd, AllocPdResp};
/// use ib_uverbs::codec::{Decoder, Destination, Encoder, Extras};
///
/// let (extras, mut buf) = (Extras { response: 0x1000, ..Extras::default() }, [0; 64]);
/// let bytes = Encoder::default().encode(&mut buf, &AllocPd::default(), &extras)?;
///
/// let (request, mut out) = (Decoder::default().decode(bytes)?, [0; 4]);
/// assert_eq!(request.response(), Destination { addr: 0x1000, len: 4 });
/// request.encode_response::<AllocPd>(&AllocPdResp { pd_handle: 7 }, &mut out)?;
/// assert_eq!(out, 7_u32.to_ne_bytes());
/// # Ok::<(), ib_uverbs::codec::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub(super) version: AbiVersion,
    pub(super) opcode: Opcode,
    /// The record and its tail.
    pub(super) core: &'a [u8],
    driver: &'a [u8],
    response: Destination,
    driver_response_len: usize,
}

impl Decoder {
    /// A decoder for a device that poses as `version`.
    pub const fn new(version: AbiVersion) -> Self {
        Self { version }
    }

    /// The version that it speaks.
    pub const fn version(self) -> AbiVersion {
        self.version
    }

    /// Checks the headers of one `write()` and splits it into its parts.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownCommand`] (`EOPNOTSUPP`); [`Error::ShortRequest`] and
    /// [`Error::ShortResponse`] (`ENOSPC`); and for headers that are unsound,
    /// [`Error::ShortHeader`], [`Error::StrayFlags`], [`Error::LengthMismatch`] and
    /// [`Error::InvalidField`] (`EINVAL`).
    #[inline]
    #[doc(alias = "ib_uverbs_write")]
    pub fn decode(self, bytes: &[u8]) -> Result<Request<'_>, Error> {
        let version = self.version;
        let short = Error::ShortHeader { len: bytes.len(), needed: HEADER_LEN };
        let (header, body) = CmdHdr::read_from_prefix(bytes).map_err(|_| short)?;
        let command = header.command;
        if command & !(CMD_FLAG_EXTENDED | CMD_COMMAND_MASK) != 0 {
            return Err(Error::StrayFlags { command });
        }
        let opcode = Opcode::from_code(command, version)
            .ok_or(Error::UnknownCommand { command, version })?;
        if opcode.is_extended() {
            return self.decode_extended(opcode, header, body);
        }

        let lengths = opcode.lengths(version);
        let (declared, all_out) =
            (4 * usize::from(header.in_words), 4 * usize::from(header.out_words));
        if declared != bytes.len() {
            return Err(Error::LengthMismatch { opcode, declared, len: bytes.len() });
        }
        if body.len() < lengths.request {
            return Err(Error::ShortRequest {
                opcode,
                len: body.len(),
                needed: lengths.request as u64,
            });
        }
        if all_out < lengths.response {
            return Err(Error::ShortResponse { opcode, len: all_out, needed: lengths.response });
        }
        let (core, driver) =
            body.split_at(if lengths.driver_data { lengths.request } else { body.len() });
        let (addr, len, driver_response_len) = match (lengths.response, lengths.driver_data) {
            (0, _) => (0, 0, 0),
            (len, true) => (read_padded(body), len, all_out - len),
            (_, false) => (read_padded(body), all_out, 0),
        };
        Ok(Request {
            version,
            opcode,
            core,
            driver,
            response: Destination { addr, len },
            driver_response_len,
        })
    }

    fn decode_extended(
        self,
        opcode: Opcode,
        header: CmdHdr,
        body: &[u8],
    ) -> Result<Request<'_>, Error> {
        let len = HEADER_LEN + body.len();
        let (ex, body) = ExCmdHdr::read_from_prefix(body)
            .map_err(|_| Error::ShortHeader { len, needed: EX_HEADERS_LEN })?;
        let lengths = opcode.lengths(self.version);
        let [core_in, driver_in, core_out, driver_out] =
            [header.in_words, ex.provider_in_words, header.out_words, ex.provider_out_words]
                .map(|n| 8 * usize::from(n));

        if core_in + driver_in != body.len() {
            return Err(Error::LengthMismatch {
                opcode,
                declared: EX_HEADERS_LEN + core_in + driver_in,
                len,
            });
        }
        if core_in < lengths.min_request {
            return Err(Error::ShortRequest {
                opcode,
                len: core_in,
                needed: lengths.min_request as u64,
            });
        }
        if ex.cmd_hdr_reserved != 0 {
            return Err(Error::InvalidField {
                opcode,
                field: "cmd_hdr_reserved",
                value: ex.cmd_hdr_reserved.into(),
            });
        }
        // An address and a length come together or not at all.
        if (ex.response == 0) != (core_out + driver_out == 0) {
            return Err(Error::InvalidField { opcode, field: "response", value: ex.response });
        }
        if ex.response != 0 && core_out < lengths.min_response {
            return Err(Error::ShortResponse {
                opcode,
                len: core_out,
                needed: lengths.min_response,
            });
        }
        let (core, driver) = body.split_at(core_in);
        let response = Destination { addr: ex.response, len: core_out };
        Ok(Request {
            version: self.version,
            opcode,
            core,
            driver,
            response,
            driver_response_len: driver_out,
        })
    }
}

impl<'a> Request<'a> {
    /// Which command it is.
    #[inline]
    pub const fn opcode(&self) -> Opcode {
        self.opcode
    }

    /// The request, as today's record. An extended request that stops short is padded with zeroes,
    /// and bytes after the record must be zero.
    ///
    /// A command with a tail has a method of its own: [`post_send`](Self::post_send),
    /// [`post_recv`](Self::post_recv), [`post_srq_recv`](Self::post_srq_recv),
    /// [`create_flow`](Self::create_flow) and [`create_rwq_ind_table`](Self::create_rwq_ind_table).
    ///
    /// # Errors
    ///
    /// [`Error::WrongCommand`] unless `C` is its record, and [`Error::TrailingBytes`] if a byte
    /// after that is not zero.
    #[inline]
    pub fn command<C: Command>(&self) -> Result<C, Error> {
        let (command, rest) = self.split()?;
        self.finish(rest)?;
        Ok(command)
    }

    /// The driver's part of the request.
    #[inline]
    pub const fn driver_data(&self) -> &'a [u8] {
        self.driver
    }

    /// Where the core response goes. For `PollCq` that includes the room for completions.
    #[inline]
    pub const fn response(&self) -> Destination {
        self.response
    }

    /// Where the driver's response goes.
    #[inline]
    pub const fn driver_response(&self) -> Destination {
        Destination {
            addr: self.response.addr.wrapping_add(self.response.len as u64),
            len: self.driver_response_len,
        }
    }

    /// For `GetContext` in versions 1 and 2: where the context's completion file descriptor goes,
    /// as an `i32`.
    pub fn completion_fd(&self) -> Option<Destination> {
        let old = self.opcode == Opcode::GetContext && !self.version.has_completion_channels();
        old.then(|| Destination {
            addr: read_padded::<GetContextV2>(self.core).cq_fd_tab,
            len: size_of::<i32>(),
        })
    }

    /// Writes the core response to `out`, which stands for the memory of
    /// [`response`](Self::response).
    ///
    /// As in Linux, the record is cut to the client's length, spare room is cleared, and
    /// `response_length` is set. `PollCq`'s spare room is left alone, for the completions.
    ///
    /// # Errors
    ///
    /// [`Error::WrongCommand`] unless `C` is its record, and [`Error::BufferTooSmall`] if `out` is
    /// shorter than the [`response`](Self::response).
    #[inline]
    pub fn encode_response<C: Command>(
        &self,
        response: &C::Response,
        out: &mut [u8],
    ) -> Result<(), Error> {
        self.expect(C::OPCODE)?;
        let (opcode, len, needed) = (C::OPCODE, out.len(), self.response.len);
        let lengths = opcode.lengths(self.version);
        let out = out.get_mut(..needed).ok_or(Error::BufferTooSmall { opcode, len, needed })?;
        let (record, spare) = out.split_at_mut(lengths.response.min(needed));
        copy_prefix(record, response.as_bytes());
        let filled = record.len() as u32;
        if let Some(field) = lengths.length_field.and_then(|offset| record.get_mut(offset..)) {
            copy_prefix(field, filled.as_bytes());
        }
        if opcode != Opcode::PollCq && !spare.is_empty() {
            spare.fill(0);
        }
        Ok(())
    }

    /// The record, and the core bytes after it.
    #[inline]
    pub(super) fn split<C: Command>(&self) -> Result<(C, &'a [u8]), Error> {
        self.expect(C::OPCODE)?;
        let (record, rest) =
            self.core.split_at(C::OPCODE.lengths(self.version).request.min(self.core.len()));
        Ok((C::read(self.version, record), rest))
    }

    #[inline]
    pub(super) fn finish(&self, rest: &[u8]) -> Result<(), Error> {
        if rest.iter().all(|byte| *byte == 0) {
            Ok(())
        } else {
            Err(Error::TrailingBytes { opcode: self.opcode, len: rest.len() })
        }
    }

    #[inline]
    fn expect(&self, expected: Opcode) -> Result<(), Error> {
        if self.opcode == expected {
            Ok(())
        } else {
            Err(Error::WrongCommand { opcode: self.opcode, expected })
        }
    }
}
