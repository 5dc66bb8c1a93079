//! The posting end of a send queue.

use std::array;
use std::sync::Arc;

use ib_provider::{Operation, PlainRequest, PostSend, Refusal, SendRequest};
use ib_sys::Process;

use super::check::{check_sge_count, post_checked};
use super::{SendEnd, with_send_end};
use crate::abi::{QpState, QpType, SendFlags};
use crate::control::KnownState;
use crate::{Error, ErrorKind, QpControl, Result};

/// Where sends are posted.
#[derive(Debug)]
pub struct SendQueue {
    /// Declared before `control`, so that it is dropped first.
    pub(crate) end: SendEnd,
    pub(crate) limits: Limits,
    process: Process,
    state: KnownState,
    pub(crate) control: Arc<QpControl>,
}

impl SendQueue {
    pub(super) fn new(end: Box<dyn PostSend>, control: Arc<QpControl>) -> Self {
        let (kind, capacity) = (control.kind(), control.capacity());
        let limits = Limits { kind, max_sge: capacity.send_sges, max_inline: capacity.max_inline };
        let (process, state) = (control.pd().context().process(), control.state.clone());
        Self { end: SendEnd::new(end), limits, process, state, control }
    }

    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        &self.control
    }

    /// Posts `requests` in order.
    ///
    /// # Errors
    ///
    /// The refusal counts the requests before the one that was refused, for which the kinds are
    /// those of [the safe post](crate::SendQueue::post). But keys, lengths, alignment and room in
    /// the queue are left to the provider and the device, and nothing checks for room in the CQ.
    ///
    /// # Safety
    ///
    /// The memory that a request names must stay valid until the request has ended, or the queue
    /// pair is reset or destroyed. Until then it must not be written, nor read if the request fills
    /// it. Inline data need only be readable during this call. An address handle, a window or a
    /// region that it names must be live, and of this queue pair's protection domain.
    ///
    /// A request ends by its own completion. An unsignalled send or write also ends by that of a
    /// later request. A read or an atomic does not, so signal it: on iWARP a later request can
    /// complete while a read's data is still to come. On siw, signal every request: TCP may still
    /// hold the pages of an unsignalled one. On other iWARP devices, the memory that a read fills
    /// needs `REMOTE_WRITE`.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let refuse = |error| Refusal { accepted: 0, error };
        self.check_ready().map_err(refuse)?;
        if let [request @ SendRequest { sges: [_], .. }] = requests {
            self.limits.check(request).map_err(refuse)?;
            // SAFETY: as below.
            if unsafe { self.end.try_post(request) }.map_err(refuse)? {
                return Ok(());
            }
        }
        // SAFETY: the requests have passed the checks that the trait promises, and the caller
        // answers for the memory.
        post_checked(
            requests,
            |request| self.limits.check(request),
            |requests| unsafe { self.end.as_dyn().post(requests) },
        )
    }

    /// Posts the `len` requests that `describe` gives for 0, 1 and so on. On a known ring each is
    /// written straight to its WQE, and all share one doorbell.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but that the requests themselves are not checked.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post). Each request must be as [`PlainRequest`] says, and the queue
    /// pair a reliable one that takes a scatter entry.
    #[inline(always)]
    pub unsafe fn post_each(
        &mut self,
        len: usize,
        describe: impl Fn(usize) -> PlainRequest,
    ) -> Result<(), Refusal> {
        const GROUP: usize = 16;
        self.check_ready().map_err(|error| Refusal { accepted: 0, error })?;
        let written = with_send_end!(&mut self.end,
            // SAFETY: the caller answers for the requests and their memory.
            end => unsafe {
                use ib_provider::{SendBatch, WriteSends};
                let mut done = 0;
                loop {
                    let (mut batch, accepted) = (end.batch(len - done), done);
                    while done < len
                        && let count @ 1.. = batch.push_each(len - done, |n| Some(describe(done + n)))
                    {
                        done += count;
                    }
                    batch.submit().map_err(|it| Refusal { accepted: accepted + it.accepted, ..it })?;
                    if done == len || done == accepted {
                        break done;
                    }
                }
            },
            _ => 0
        );
        for first in (written..len).step_by(GROUP) {
            let count = GROUP.min(len - first);
            let group: [_; GROUP] = array::from_fn(|n| describe(first + n.min(count - 1)));
            let requests = group.each_ref().map(PlainRequest::as_request);
            // SAFETY: as above.
            unsafe { self.end.as_dyn().post(&requests[..count]) }
                .map_err(|it| Refusal { accepted: first + it.accepted, ..it })?;
        }
        Ok(())
    }

    /// Whether it surely takes requests.
    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.process.is_current() && self.state.get() == QpState::RTS
    }

    #[inline]
    pub(crate) fn check_ready(&self) -> Result<()> {
        if self.is_ready() { Ok(()) } else { self.check_state() }
    }

    #[cold]
    fn check_state(&self) -> Result<()> {
        self.process.check()?;
        let control = &self.control;
        let text = if matches!(control.state.get(), QpState::RESET | QpState::INIT | QpState::RTR)
            && !control.was_connected_by_kernel()
        {
            "the queue pair is not ready to send; connect it first"
        } else if control.state.get() == QpState::ERR
            && control.pd().context().quirks().abandons_late_sends
        {
            "the queue pair has failed, and takes no more sends"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidState, text))
    }
}

/// What a queue pair takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) kind: QpType,
    pub(crate) max_sge: u32,
    pub(crate) max_inline: u32,
}

impl Limits {
    /// The error for inline data of `len` bytes, which is too much.
    #[inline(always)]
    pub(crate) fn excess_inline(&self, len: u64) -> Error {
        let text = "the inline data has {} bytes, but the queue pair takes {}";
        Error::with_numbers(ErrorKind::InvalidInput, text, [len, self.max_inline.into()])
    }

    /// Fails unless `request` is one that a provider may be given.
    #[inline(always)]
    pub(crate) fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        check_sge_count(request.sges.len(), self.max_sge)?;
        let inline = request.flags.contains(SendFlags::INLINE);
        if inline && request.length() > self.max_inline.into() {
            return Err(self.excess_inline(request.length()));
        }
        let fault = match (request.operation, self.kind == QpType::UD) {
            (Operation::Send | Operation::Write(_), false) => return Ok(()),
            (Operation::Datagram { .. }, true) => return Ok(()),
            (Operation::Datagram { .. }, false) => "only a UD queue pair sends datagrams",
            (_, true) => "a UD queue pair sends only datagrams",
            (Operation::SendAndInvalidate { .. }, _) if request.immediate.is_none() => {
                return Ok(());
            }
            (Operation::Bind(_) | Operation::Invalidate { .. }, _) if !request.sges.is_empty() => {
                "an operation on a window takes no local memory"
            }
            _ if inline || request.immediate.is_some() => {
                "reads, atomics and operations on windows take no inline or immediate data"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(fault))
    }
}
