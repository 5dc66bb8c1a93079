//! What is posted, and how it ends.

use ib_verbs::{ErrorKind, Request, WcOpcode, WcStatus};

use crate::{Buffer, CompletionFlags, EndpointId, Error, Failure, Operation, Payload};
use crate::{RemoteBuffer, Status};

/// A send, an RDMA write or an RDMA read. A [`Buffer`] converts to a plain send.
///
/// [Chain](Buffer::chain) buffers to gather or scatter.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
#[doc = include_str!("doctest_endpoints.txt")]
#[doc = include_str!("doctest_connected.txt")]
/// let inbox = zone.expose(zone.allocate(5)?, Privileges::REMOTE_WRITE)?;
/// let write = Transfer::write(zone.register(b"hello".into())?, inbox.remote());
/// client.post(&mut client_events, write.flags(CompletionFlags::BARRIER_FENCE), 1)?;
///
/// let written = client_events.wait(WAIT)?.into_completion()?;
/// assert_eq!((written.operation(), written.status()), (Operation::RDMA_WRITE, Status::SUCCESS));
/// assert_eq!(&inbox.free()?[..], b"hello");
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Transfer<'a> {
    pub(crate) request: Request<'a>,
    /// The most bytes that the other end takes or has.
    pub(crate) remote_len: u64,
    pub(crate) is_read: bool,
    pub(crate) is_suppressed: bool,
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    fn new(request: Request<'a>, remote_len: u64) -> Self {
        Self { request, remote_len, is_read: false, is_suppressed: false }
    }

    /// Sends a message to the peer's next receive.
    #[inline(always)]
    #[doc(alias = "dat_ep_post_send")]
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Request::send(payload), u64::MAX)
    }

    /// Writes to the start of `target`.
    #[inline(always)]
    #[doc(alias = "dat_ep_post_rdma_write")]
    pub fn write(payload: impl Into<Payload<'a>>, target: RemoteBuffer) -> Self {
        Self::new(Request::write(payload, target), target.len)
    }

    /// Fills the buffer's length from the start of `source`.
    #[inline(always)]
    #[doc(alias = "dat_ep_post_rdma_read")]
    pub fn read(buffer: Buffer, source: RemoteBuffer) -> Self {
        Self { is_read: true, ..Self::new(Request::read(buffer, source), source.len) }
    }

    /// Adds `flags` to how it completes.
    #[inline]
    pub fn flags(mut self, flags: CompletionFlags) -> Self {
        self.is_suppressed |= flags.contains(CompletionFlags::SUPPRESS);
        if flags.intersects(CompletionFlags::SUPPRESS | CompletionFlags::UNSIGNALLED) {
            self.request = self.request.unsignalled();
        }
        if flags.contains(CompletionFlags::SOLICITED_WAIT) {
            self.request = self.request.solicited();
        }
        if flags.contains(CompletionFlags::BARRIER_FENCE) {
            self.request = self.request.fenced();
        }
        self
    }
}

impl From<Buffer> for Transfer<'_> {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self::send(buffer)
    }
}

/// A transfer, a bind or an unbind that has ended, well or badly.
///
/// The only way to the buffer is [`finish`](Self::finish), so a failure cannot pass for success.
#[derive(Debug)]
#[doc(alias = "DAT_DTO_COMPLETION_EVENT_DATA", alias = "DAT_RMR_BIND_COMPLETION_EVENT_DATA")]
#[must_use = "the transfer may have failed; call `finish`"]
pub struct Completion {
    pub(crate) buffer: Buffer,
    pub(crate) endpoint: Option<EndpointId>,
    cookie: u64,
    length: u32,
    pub(crate) opcode: WcOpcode,
    pub(crate) status: WcStatus,
}

impl Completion {
    #[inline(always)]
    pub(crate) fn new(it: ib_verbs::Completion) -> Self {
        let (cookie, length, opcode, status) = (it.tag(), it.byte_len(), it.opcode(), it.status());
        let buffer = it.finish().unwrap_or_else(ib_verbs::Failure::into_inner);
        Self { buffer, endpoint: None, cookie, length, opcode, status }
    }

    /// The buffer if it succeeded, and otherwise the error with the buffer.
    ///
    /// A receive's buffer has the length of its message. That of a bind or of inline data is empty.
    ///
    /// # Errors
    ///
    /// `PRIVILEGES_VIOLATION` if the peer has refused the access, `LENGTH_ERROR` if the message did
    /// not fit, and `ABORT` for a flush or any other [status](Self::status).
    #[inline(always)]
    pub fn finish(self) -> Result<Buffer, Failure<Buffer>> {
        match self.status {
            WcStatus::SUCCESS => Ok(self.buffer),
            status => Err(failed(status).returning(self.buffer)),
        }
    }

    /// The cookie that it was posted with.
    #[inline]
    pub fn cookie(&self) -> u64 {
        self.cookie
    }

    /// The endpoint that it went through. A receive that is flushed from a
    /// [`SharedQueue`](crate::SharedQueue) may have none.
    #[inline]
    #[doc(alias = "dapls_ib_srq_lookup_ep")]
    pub fn endpoint(&self) -> Option<EndpointId> {
        self.endpoint
    }

    /// How many bytes were moved.
    #[inline]
    pub fn length(&self) -> usize {
        self.length as usize
    }

    /// What was posted.
    #[inline]
    pub fn operation(&self) -> Operation {
        match self.opcode {
            WcOpcode::SEND => Operation::SEND,
            WcOpcode::RDMA_WRITE => Operation::RDMA_WRITE,
            WcOpcode::RDMA_READ => Operation::RDMA_READ,
            WcOpcode::BIND_MW => Operation::BIND_MW,
            _ => Operation::RECEIVE,
        }
    }

    /// How it ended, as Linux's DAPL would have it.
    #[inline]
    pub fn status(&self) -> Status {
        match self.status {
            WcStatus::SUCCESS => Status::SUCCESS,
            WcStatus::WR_FLUSH_ERR => Status::ERR_FLUSHED,
            WcStatus::LOC_LEN_ERR => Status::ERR_LOCAL_LENGTH,
            WcStatus::LOC_QP_OP_ERR => Status::ERR_LOCAL_EP,
            WcStatus::LOC_PROT_ERR | WcStatus::LOC_ACCESS_ERR => Status::ERR_LOCAL_PROTECTION,
            WcStatus::BAD_RESP_ERR => Status::ERR_BAD_RESPONSE,
            WcStatus::REM_ACCESS_ERR => Status::ERR_REMOTE_ACCESS,
            WcStatus::REM_INV_REQ_ERR | WcStatus::REM_OP_ERR | WcStatus::REM_ABORT_ERR => {
                Status::ERR_REMOTE_RESPONDER
            }
            WcStatus::RNR_RETRY_EXC_ERR | WcStatus::RESP_TIMEOUT_ERR => {
                Status::ERR_RECEIVER_NOT_READY
            }
            WcStatus::MW_BIND_ERR => Status::RMR_OPERATION_FAILED,
            _ => Status::ERR_TRANSPORT,
        }
    }
}

#[cold]
fn failed(status: WcStatus) -> Error {
    ib_verbs::Error::new(ErrorKind::Completion(status), "the transfer failed: ").into()
}
