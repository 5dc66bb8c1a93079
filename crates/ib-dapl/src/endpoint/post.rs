//! Posting transfers.

use ib_verbs::{Receive, Request};

use super::queues::Place;
use super::{Endpoint, wrong_state};
use crate::Transfer;
use crate::dispatcher::{Special, wrong_dispatcher};
use crate::{Buffer, Dispatcher, EndpointState, Error, Failure, Result, ReturnSubtype, ReturnType};

impl Endpoint {
    /// Posts a send, a write or a read, which completes on `requests` with `cookie`.
    ///
    /// # Errors
    ///
    /// A refusal hands the buffer back.
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `INSUFFICIENT_RESOURCES` | the endpoint or the dispatcher is full until events are dequeued, or the connection has no reads |
    /// | `INVALID_STATE` | the endpoint is not connected |
    /// | `INVALID_HANDLE` | `requests` is not its dispatcher for those |
    /// | `PROTECTION_VIOLATION` | the buffer is another zone's |
    /// | `LENGTH_ERROR` | it is longer than the remote memory, or than the longest message |
    /// | `INVALID_PARAMETER` | it has more segments than the endpoint takes |
    #[inline(always)]
    #[doc(alias = "dapls_ib_post_send")]
    pub fn post<'a>(
        &self,
        requests: &mut Dispatcher,
        transfer: impl Into<Transfer<'a>>,
        cookie: u64,
    ) -> Result<(), Failure<Buffer>> {
        let Transfer { request, remote_len, is_read, is_suppressed } = transfer.into();
        let wq = match self.sender(requests) {
            Ok(_) if is_read && !self.queues.progress.may_read() => {
                return Err(no_reads().returning(request.into_buffer()));
            }
            Ok(wq) => wq,
            Err(error) => return Err(error.returning(request.into_buffer())),
        };
        let (queue, cq) = requests.send_queue(wq);
        if let Err(failure) = queue.post(cq, request.tag(cookie)) {
            return Err(self.refused_request(failure, remote_len));
        }
        if is_suppressed {
            requests.mark_last(wq, Special::Suppressed);
        }
        Ok(())
    }

    /// Posts a receive into the buffer's whole capacity, which completes on `receives` with
    /// `cookie`.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but `INVALID_STATE` only once the endpoint is disconnected.
    #[inline(always)]
    #[doc(alias = "dat_ep_post_recv", alias = "dapls_ib_post_recv")]
    #[allow(clippy::missing_panics_doc, reason = "the dispatcher is checked to have the queue")]
    pub fn post_recv(
        &self,
        receives: &mut Dispatcher,
        buffer: Buffer,
        cookie: u64,
    ) -> Result<(), Failure<Buffer>> {
        let Place { dispatcher, wq } = self.queues.receives;
        if receives.id() != dispatcher {
            return Err(wrong_dispatcher(ReturnSubtype::INVALID_HANDLE_EVD_RECV).returning(buffer));
        } else if self.state() == EndpointState::DISCONNECTED {
            return Err(wrong_state(EndpointState::DISCONNECTED).returning(buffer));
        }
        let queue = receives.work_queues.at(wq).recv.as_mut();
        let queue = queue.expect("an endpoint knows its receive queue's index");
        let posted = queue.post(&mut receives.cq, Receive::new(buffer).tag(cookie));
        posted.map_err(|failure| self.zone.refused_receive(failure))
    }

    /// The index of its queue for requests, if it may post one.
    #[inline(always)]
    pub(crate) fn sender(&self, requests: &Dispatcher) -> Result<usize> {
        match self.state() {
            EndpointState::CONNECTED => self.request_wq(requests),
            state => Err(wrong_state(state)),
        }
    }

    #[inline(always)]
    pub(super) fn request_wq(&self, requests: &Dispatcher) -> Result<usize> {
        let Place { dispatcher, wq } = self.queues.requests;
        if requests.id() != dispatcher {
            return Err(wrong_dispatcher(ReturnSubtype::INVALID_HANDLE_EVD_REQUEST));
        }
        Ok(wq)
    }

    /// The verbs have one kind of error for what DAT tells apart.
    #[cold]
    fn refused_request(
        &self,
        failure: ib_verbs::Failure<Request<'_>>,
        remote_len: u64,
    ) -> Failure<Buffer> {
        let (error, request) = failure.into_parts();
        let (mut error, buffer) = (Error::from(error), request.into_buffer());
        let len: u64 = buffer.segments().map(|bytes| bytes.len() as u64).sum();
        let is_too_long = len > remote_len.min(self.zone.adapter.0.max_message.into());
        if is_too_long && error.kind() == ReturnType::INVALID_PARAMETER {
            error = error.of(ReturnType::LENGTH_ERROR);
        }
        self.zone.refusal(error, buffer)
    }
}

#[cold]
fn no_reads() -> Error {
    let text = "this connection has no RDMA reads; raise reads_out here and reads_in at the peer";
    Error::new(ReturnType::INSUFFICIENT_RESOURCES, text).detailed(ReturnSubtype::RESOURCE_CREDITS)
}
