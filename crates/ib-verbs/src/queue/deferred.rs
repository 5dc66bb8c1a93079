//! Sends that are accepted now and posted later, as flow control needs.

use super::{CompletionQueue, Request, SendQueue};
use crate::abi::{SendFlags, Sge, Wc, WcStatus};
use crate::raw::Operation;
use crate::{Completion, Error, Failure, Result};

/// A request that has been checked and borrows nothing, from [`SendQueue::defer`].
///
/// ```
/// use ib_verbs::{QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let deferred = link.send.defer(Request::send(pd.register(b"later".to_vec())?))?;
/// assert!(deferred.consumes_receive());
///
/// link.recv.post(pd.buffer(64)?)?;
/// link.send.post_deferred(deferred)?;
/// assert_eq!(&link.recv.wait(wait)?.finish()?[..], b"later");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Deferred {
    request: Request<'static>,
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
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) or
    /// [`Unsupported`](crate::ErrorKind::Unsupported) where [`post`](Self::post) would give that
    /// for the request itself, and the former for a datagram. Neither the state nor the room in the
    /// queue is checked. The failure hands the request back.
    pub fn defer(&self, request: Request<'_>) -> Result<Deferred, Failure<Request<'static>>> {
        let request = request.into_owned();
        let check = || {
            let mut sges = vec![Sge::default(); self.raw.limits.max_sge.max(1) as usize];
            let count = self.rules.lay_out(&request, &mut sges)?;
            self.raw.end.check(&request.any_work_request(&sges[..count]))?;
            match request.operation {
                Operation::Datagram { .. } => {
                    Err(Error::invalid("only a UD queue pair sends datagrams"))
                }
                _ => Ok(()),
            }
        };
        match check() {
            Ok(()) => Ok(Deferred { request }),
            Err(error) => Err(error.returning(request)),
        }
    }

    /// Posts a deferred request.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post).
    pub fn post_deferred(
        &mut self,
        cq: &mut CompletionQueue,
        Deferred { request }: Deferred,
    ) -> Result<(), Failure<Deferred>> {
        self.post(cq, request).map_err(|failure| failure.map(|request| Deferred { request }))
    }

    /// Ends a deferred request that will never be posted, as the device would have: flushed.
    pub fn flush_deferred(&self, Deferred { request }: Deferred) -> Completion {
        let (opcode, qp_num) = (request.operation.completes_as(), self.control().number());
        let wc = Wc {
            wr_id: request.tag,
            status: WcStatus::WR_FLUSH_ERR,
            opcode,
            qp_num,
            ..Wc::default()
        };
        Completion { wc, buffer: request.into_buffer() }
    }
}
