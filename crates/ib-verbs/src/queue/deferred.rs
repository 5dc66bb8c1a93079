//! Sends that are accepted now and posted later, as flow control needs.

use super::{CompletionQueue, Request, SendQueue};
use crate::abi::{SendFlags, Sge, Wc, WcStatus};
use crate::raw::Operation;
use crate::{Completion, Error, Failure, Result};

/// A request that has been checked and borrows nothing, from [`SendQueue::defer`].
#[derive(Debug)]
pub struct Deferred {
    request: Request<'static>,
    inline: Option<Box<[u8]>>,
}

impl Request<'_> {
    /// Whether it takes one of the peer's receives: a send does, and a write with immediate data.
    pub fn consumes_receive(&self) -> bool {
        match self.operation {
            Operation::Write(_) => self.immediate.is_some(),
            Operation::Send | Operation::SendAndInvalidate { .. } | Operation::Datagram { .. } => {
                true
            }
            _ => false,
        }
    }

    /// Undoes [`unsignalled`](Self::unsignalled).
    pub fn signalled(self) -> Self {
        Self { flags: self.flags | SendFlags::SIGNALED, ..self }
    }
}

impl Deferred {
    /// As [`Request::consumes_receive`].
    pub fn consumes_receive(&self) -> bool {
        self.request.consumes_receive()
    }
}

impl SendQueue {
    /// Checks a request for a connected queue pair as a post would, and copies any inline data.
    pub fn defer<'a>(&self, request: Request<'a>) -> Result<Deferred, Failure<Request<'a>>> {
        let check = || {
            let mut sges = vec![Sge::default(); self.raw.limits.max_sge.max(1) as usize];
            let count = self.rules.lay_out(&request, &mut sges)?;
            self.raw.end.check(&request.work_request(&sges[..count]))?;
            Ok(match request.operation {
                Operation::Send => Operation::Send,
                Operation::Write(target) => Operation::Write(target),
                Operation::Read(source) => Operation::Read(source),
                Operation::FetchAdd { target, add } => Operation::FetchAdd { target, add },
                Operation::CompareSwap { target, expected, new } => {
                    Operation::CompareSwap { target, expected, new }
                }
                _ => return Err(Error::invalid("only a UD queue pair sends datagrams")),
            })
        };
        let operation = match check() {
            Ok(operation) => operation,
            Err(error) => return Err(error.returning(request)),
        };
        let Request { buffer, inline, tag, immediate, flags, .. } = request;
        let request =
            Request { buffer, inline: None, operation, ah_pd: None, tag, immediate, flags };
        Ok(Deferred { request, inline: inline.map(Into::into) })
    }

    /// Posts a deferred request. A refusal hands it back.
    pub fn post_deferred(
        &mut self,
        cq: &mut CompletionQueue,
        mut deferred: Deferred,
    ) -> Result<(), Failure<Deferred>> {
        let Deferred { request, inline } = &mut deferred;
        let whole =
            Request { buffer: request.buffer.take(), inline: inline.as_deref(), ..*request };
        match self.post(cq, whole).map_err(Failure::into_parts) {
            Ok(()) => Ok(()),
            Err((error, whole)) => {
                request.buffer = whole.buffer;
                Err(error.returning(deferred))
            }
        }
    }

    /// Ends a deferred request that will never be posted, as the device would have: flushed.
    pub fn flush_deferred(&self, Deferred { request, .. }: Deferred) -> Completion {
        let (opcode, qp_num) = (request.operation.completes_as(), self.control().number());
        let wc = Wc {
            wr_id: request.tag,
            status: WcStatus::WR_FLUSH_ERR,
            opcode,
            qp_num,
            ..Wc::default()
        };
        Completion { wc, buffer: request.buffer }
    }
}
