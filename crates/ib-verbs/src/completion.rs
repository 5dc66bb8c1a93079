//! The end of a request.

use std::fmt;

use ib_types::Qpn;

use crate::abi::{Wc, WcFlags, WcOpcode, WcStatus};
use crate::{Buffer, Error, ErrorKind, Failure, Origin};

/// A request that has ended, well or badly, with its buffer.
///
/// Every accepted request gives exactly one. The only way to the buffer is
/// [`finish`](Self::finish), so a failure cannot be taken for success.
///
/// ```
/// use ib_verbs::{ErrorKind, QpOptions, RemoteBuffer, Request, WcStatus};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let target = RemoteBuffer { address: 0x1000, len: 64, rkey: 0xbad };
/// link.send.post(Request::write(pd.buffer(64)?, target).tag(7))?;
///
/// let completion = link.send.wait(wait)?;
/// assert_eq!(completion.tag(), 7);
/// let failure = completion.finish().unwrap_err();
/// assert_eq!(failure.kind(), ErrorKind::Completion(WcStatus::REM_ACCESS_ERR));
/// assert_eq!(failure.into_inner().capacity(), 64);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[must_use = "the request may have failed; call `finish`"]
#[doc(alias = "ibv_wc")]
pub struct Completion {
    /// Its `wr_id` is the caller's tag.
    pub(crate) wc: Wc,
    pub(crate) buffer: Buffer,
}

impl Completion {
    /// Gives the buffer back.
    ///
    /// A receive's buffer has the length of the message that it holds, which is 0 after a failure
    /// or a peer's write with immediate data. An atomic's holds the old value, in host order.
    ///
    /// # Errors
    ///
    /// [`Completion`](crate::ErrorKind::Completion) with any status but `SUCCESS`, and no errno.
    /// The failure holds the buffer. On a reliable connection the first failure names the cause,
    /// and later requests end with `WR_FLUSH_ERR`.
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
    #[doc(alias = "wr_id")]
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
    #[doc(alias = "ibv_wc_read_opcode")]
    pub fn opcode(&self) -> WcOpcode {
        self.wc.opcode
    }

    /// How many bytes were moved: for a peer's write with immediate data, how many it wrote.
    #[inline]
    #[doc(alias = "ibv_wc_read_byte_len")]
    pub fn byte_len(&self) -> u32 {
        self.wc.byte_len
    }

    /// The immediate data that a receive brought, in host order.
    #[inline]
    #[doc(alias = "ibv_wc_read_imm_data")]
    pub fn immediate(&self) -> Option<u32> {
        self.wc.wc_flags.contains(WcFlags::WITH_IMM).then(|| self.wc.imm_data())
    }

    /// The local queue pair. It is 0 for a receive flushed from a dropped SRQ.
    #[inline]
    #[doc(alias = "ibv_wc_read_qp_num")]
    pub fn qp_number(&self) -> Qpn {
        self.wc.qp_num
    }

    /// The sender of a datagram that was received. It means nothing for other requests.
    #[inline]
    #[doc(alias = "ibv_wc_read_src_qp", alias = "ibv_wc_read_slid")]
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
    #[doc(alias = "ibv_wc_read_vendor_err")]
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
