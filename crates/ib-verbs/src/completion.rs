//! The end of a request.

use std::fmt;

use ib_types::Qpn;

use crate::abi::{Wc, WcFlags, WcOpcode, WcStatus};
use crate::{Buffer, Error, ErrorKind, Failure, Origin};

/// A request that has ended, well or badly, with its buffer.
///
/// Every accepted request gives exactly one. The only way to the buffer is
/// [`finish`](Self::finish), so a failure cannot be taken for success.
#[must_use = "the request may have failed; call `finish`"]
#[doc(alias = "ibv_wc")]
pub struct Completion {
    /// Its `wr_id` is the caller's tag.
    pub(crate) wc: Wc,
    pub(crate) buffer: Buffer,
}

impl Completion {
    /// The buffer if the request succeeded, and otherwise the error with the buffer.
    ///
    /// A receive's buffer has the length of the message that it holds, which is 0 after a failure
    /// or a peer's write with immediate data. An atomic's holds the old value, in host order.
    #[inline(always)]
    pub fn finish(self) -> Result<Buffer, Failure<Buffer>> {
        let Self { wc, buffer } = self;
        match wc.status {
            WcStatus::SUCCESS => Ok(buffer),
            status => Err(failed(wc.opcode, status).returning(buffer)),
        }
    }

    /// The tag that the request was given.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.wc.wr_id
    }

    /// How the request ended.
    #[inline]
    pub fn status(&self) -> WcStatus {
        self.wc.status
    }

    /// What the request was. Unlike in C, this holds after a failure too.
    #[inline]
    pub fn opcode(&self) -> WcOpcode {
        self.wc.opcode
    }

    /// How many bytes were moved: for a peer's write with immediate data, how many it wrote.
    #[inline]
    pub fn byte_len(&self) -> u32 {
        self.wc.byte_len
    }

    /// The immediate data that a receive brought, in host order.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.wc.wc_flags.contains(WcFlags::WITH_IMM).then(|| self.wc.imm_data())
    }

    /// The local queue pair. It is 0 for a receive flushed from a dropped SRQ.
    #[inline]
    pub fn qp_number(&self) -> Qpn {
        self.wc.qp_num
    }

    /// The sender of a datagram that was received. It means nothing for other requests.
    #[inline]
    pub fn origin(&self) -> Origin {
        Origin::from(&self.wc)
    }

    /// Whether a datagram's first 40 bytes hold a [`Grh`](crate::Grh).
    #[inline]
    pub fn has_grh(&self) -> bool {
        self.wc.wc_flags.contains(WcFlags::GRH)
    }

    /// The device's own code for a failure, for its vendor.
    #[inline]
    pub fn vendor_error(&self) -> u32 {
        self.wc.vendor_err
    }
}

#[cold]
#[inline]
fn failed(opcode: WcOpcode, status: WcStatus) -> Error {
    let text = match opcode {
        WcOpcode::SEND => "the send failed: ",
        WcOpcode::RDMA_WRITE => "the write failed: ",
        WcOpcode::RDMA_READ => "the read failed: ",
        WcOpcode::FETCH_ADD | WcOpcode::COMP_SWAP => "the atomic failed: ",
        WcOpcode::BIND_MW | WcOpcode::LOCAL_INV => "the window was not changed: ",
        WcOpcode::RECV => "the receive failed: ",
        _ => "the request failed: ",
    };
    Error::new(ErrorKind::Completion(status), text)
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("tag", &self.tag())
            .field("opcode", &self.opcode())
            .field("status", &self.status())
            .field("byte_len", &self.byte_len())
            .finish_non_exhaustive()
    }
}
