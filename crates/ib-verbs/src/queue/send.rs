//! Posting sends.

use std::{mem, slice};

use ib_provider::rarely;

use super::scratch::{recycle, take_front};
use super::{CompletionQueue, Request};
use crate::abi::{QpType, SendFlags, Sge};
use crate::memory::MAX_MESSAGE;
use crate::pd::PdId;
use crate::raw::{self, Operation, SendRequest};
use crate::tracker::{Attachment, Posting, QueueId};
use crate::{Error, ErrorKind, Failure, QpControl, RemoteBuffer, Result};

/// The sending half of a [`QueuePair`](crate::QueuePair).
///
/// Its completions come in the order of posting. If the device ends a request before an earlier
/// read, as iWARP may, that completion waits for the read's.
#[derive(Debug)]
pub struct SendQueue {
    pub(crate) raw: raw::SendQueue,
    pub(crate) id: QueueId,
    pd: PdId,
    /// The MTU on UD, where the device would drop a longer message in silence.
    max_message: u32,
    /// The longest message that may take the usual path. No message does if each must be signalled.
    max_usual: u32,
    /// Whether each read needs a registration of its own, which lets the response in.
    registers_reads: bool,
    /// Whether a read of nothing needs a valid key.
    checks_empty_reads: bool,
}

impl SendQueue {
    pub(super) fn new(raw: raw::SendQueue, id: QueueId, max_message: u32) -> Self {
        let quirks = raw.control().pd().context().quirks();
        let max_usual = if quirks.unsignalled_sends_linger { 0 } else { max_message };
        Self {
            pd: raw.control().pd().id(),
            raw,
            id,
            max_message,
            max_usual,
            registers_reads: quirks.reads_need_remote_write,
            checks_empty_reads: quirks.empty_reads_need_key,
        }
    }

    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        self.raw.control()
    }

    /// How many of its requests have yet to complete on `cq`: none, if that is not its CQ. It takes
    /// time in proportion to the answer.
    pub fn outstanding(&self, cq: &CompletionQueue) -> u32 {
        cq.tracker.outstanding_on(self.id)
    }

    /// Posts a request, whose buffer `cq` holds until it completes. A refusal hands it back.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub fn post<'a>(
        &mut self,
        cq: &mut CompletionQueue,
        request: impl Into<Request<'a>>,
    ) -> Result<(), Failure<Request<'a>>> {
        let mut request = request.into();
        // The usual case is one buffer, which needs no list. Inlined, most of its checks fold away.
        if self.raw.is_ready()
            && let Some(sge) = self.sole_entry(&request)
            && let Some(wr) = (cq.tracker.posting(self.id))
                .and_then(|mut it| enter(&mut it, &mut request, slice::from_ref(&sge), false))
        {
            // SAFETY: the request has been checked and borrows any address handle, and the tracker
            // holds its buffer until it has ended.
            match unsafe { self.raw.end.post_one(&wr) } {
                // Its buffer has been taken.
                Ok(()) => mem::forget(request),
                Err(error) => {
                    rarely();
                    let mut buffer = request.buffer;
                    cq.tracker.withdraw(wr.id, &mut buffer);
                    return Err(error.returning(Request { buffer, ..request }));
                }
            }
            return Ok(());
        }
        rarely();
        // Any other is a batch of one. A copy of its own keeps the usual request out of memory.
        let mut requests = [request];
        let outcome = self.submit(cq, &mut requests);
        let [request] = requests;
        outcome.map(drop).map_err(|error| error.returning(request))
    }

    /// Posts as many as it can from the front of `requests`, in one call to the device. Those are
    /// removed and counted, and the rest stay. It fails only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut Vec<Request<'_>>,
    ) -> Result<usize> {
        let accepted = self.submit(cq, requests)?;
        // Their buffers have been taken, so there is nothing to drop.
        requests.drain(..accepted).for_each(mem::forget);
        Ok(accepted)
    }

    /// Posts requests until one is refused, takes their buffers and counts them. As with `write`,
    /// an error is reported only when nothing was accepted.
    #[inline(never)]
    fn submit(
        &mut self,
        CompletionQueue { tracker, scratch, .. }: &mut CompletionQueue,
        requests: &mut [Request<'_>],
    ) -> Result<usize> {
        self.raw.check_ready()?;
        let Some(mut posting) = tracker.posting(self.id) else {
            return Err(tracker.refusal(self.id));
        };
        let mut batch: Vec<SendRequest<'_>> = mem::take(&mut scratch.sends);
        let (mut spare, mut fault) = (&mut scratch.sges[..], None);
        for request in &mut *requests {
            let entered = match self.sole_entry(request) {
                Some(sge) => {
                    spare[0] = sge;
                    enter(&mut posting, request, take_front(&mut spare, 1), false)
                }
                None => self.enter_any(&mut posting, request, &mut spare, &mut fault),
            };
            let Some(wr) = entered else { break };
            batch.push(wr);
        }
        drop(posting);

        let mut accepted = batch.len();
        // SAFETY: as in `post`. Inline data is borrowed for this call.
        if accepted > 0
            && let Err(refusal) = unsafe { self.raw.end.post(&batch) }
        {
            (accepted, fault) = (refusal.accepted, Some(refusal.error));
            for (wr, request) in batch.iter().zip(&mut *requests).skip(accepted).rev() {
                tracker.withdraw(wr.id, &mut request.buffer);
            }
        }
        scratch.sends = recycle(batch);
        if accepted == 0 && !requests.is_empty() {
            return Err(fault.unwrap_or_else(|| tracker.refusal(self.id)));
        }
        Ok(accepted)
    }

    /// The scatter entry of a sound request that has one buffer, with something in it, and that no
    /// quirk concerns.
    #[inline(always)]
    fn sole_entry(&self, request: &Request<'_>) -> Option<Sge> {
        let sge = request.buffer.sole_contents(self.pd)?;
        let has_quirk = sge.length > self.max_usual
            || (matches!(request.operation, Operation::Read(_)) && self.registers_reads);
        let is_sound = || self.check(request, slice::from_ref(&sge), sge.length.into()).is_ok();
        (!has_quirk && is_sound()).then_some(sge)
    }

    /// Lays any request out at the front of `spare`, and enters it. A refusal for another reason
    /// than room sets `fault`.
    #[inline]
    fn enter_any<'s, 'a: 's>(
        &self,
        posting: &mut Posting<'_>,
        request: &mut Request<'a>,
        spare: &mut &'s mut [Sge],
        fault: &mut Option<Error>,
    ) -> Option<SendRequest<'s>> {
        let count = self.lay_out(request, spare).map_err(|error| *fault = Some(error)).ok()?;
        let (sges, is_chain) = (take_front(spare, count), request.buffer.is_chain());
        if self.max_usual == 0 {
            request.flags |= SendFlags::SIGNALED;
        }
        if !(self.registers_reads && matches!(request.operation, Operation::Read(_))) {
            let mut wr = enter(posting, request, sges, is_chain)?;
            // Empty memory has no key. A write of nothing needs none, and has the same effect.
            if self.checks_empty_reads
                && let Operation::Read(remote @ RemoteBuffer { len: 0, .. }) = wr.operation
            {
                wr.operation = Operation::Write(remote);
            }
            return Some(wr);
        }
        // SAFETY: the registrations go to the tracker with the buffer, or are ended just below.
        let opened = unsafe { request.buffer.open_to_read(sges) };
        let close = opened.map_err(|error| *fault = Some(error)).ok()?;
        let entered = enter(posting, request, sges, is_chain);
        match &entered {
            Some(wr) => posting.attach(wr.id, Attachment::new(close)),
            // Peers may still reach the bytes, which the registrations have leaked.
            None => close().unwrap_or_else(|_| drop(request.buffer.take())),
        }
        entered
    }

    /// Checks a request, writes its scatter list to the front of `out` and counts the entries.
    #[inline]
    pub(super) fn lay_out(&self, request: &Request<'_>, out: &mut [Sge]) -> Result<usize> {
        let (count, len) = match request.inline {
            Some([]) | None => {
                let list = &mut out[..self.raw.limits.max_sge as usize];
                (request.buffer.gather(self.pd, list)?, request.buffer.total_len())
            }
            Some(bytes) => {
                let addr = bytes.as_ptr().expose_provenance() as u64;
                out[0] = Sge { addr, length: bytes.len().min(MAX_MESSAGE) as u32, lkey: 0 };
                (1, bytes.len() as u64)
            }
        };
        self.check(request, &out[..count], len).map(|()| count)
    }

    /// Catches what the device would answer by failing the whole queue pair.
    #[inline(always)]
    fn check(&self, request: &Request<'_>, sges: &[Sge], len: u64) -> Result<()> {
        let fault =
            |text, numbers| Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        if len > self.max_message.into() {
            let text = "the message has {} bytes, but this queue pair sends at most {}";
            return fault(text, [len, self.max_message.into()]);
        }
        self.raw.limits.check(&request.work_request(sges))?;
        let remote = match request.operation {
            Operation::Datagram { .. } if request.ah_pd != Some(self.pd) => {
                return Err(Error::invalid(
                    "the address handle belongs to another protection domain",
                ));
            }
            Operation::Send | Operation::Datagram { .. } => return Ok(()),
            Operation::Bind(_)
            | Operation::Invalidate { .. }
            | Operation::SendAndInvalidate { .. } => return Ok(()),
            Operation::Write(remote) => remote,
            _ if self.raw.limits.kind != QpType::RC => {
                return Err(Error::invalid("reads and atomics need an RC queue pair"));
            }
            Operation::Read(remote) => remote,
            Operation::FetchAdd { target, .. } | Operation::CompareSwap { target, .. } => {
                if len != 8 {
                    return fault("the buffer's length is {}, but an atomic takes {}", [len, 8]);
                }
                if !target.address.is_multiple_of(8) {
                    let text = "the atomic's target is {} bytes past a multiple of {}";
                    return fault(text, [target.address % 8, 8]);
                }
                target
            }
        };
        if len > remote.len {
            return fault(
                "the request moves {} bytes, but the remote buffer has {}",
                [len, remote.len],
            );
        }
        Ok(())
    }
}

/// Moves the buffer of a checked request into the tracker, if there is room, and returns the work
/// request for the provider.
#[inline(always)]
fn enter<'s, 'a: 's>(
    posting: &mut Posting<'_>,
    request: &mut Request<'a>,
    sges: &'s [Sge],
    is_chain: bool,
) -> Option<SendRequest<'s>> {
    let mut wr = request.work_request(sges);
    let len = match sges {
        [sge] if !is_chain => sge.length,
        _ => request.buffer.len() as u32,
    };
    // SAFETY: that is the first buffer's length, or else the inline data's and there is no memory.
    let buffer = || unsafe { request.buffer.post(len) };
    wr.id = posting.send(
        (wr.operation.completes_as(), is_chain),
        &mut wr.flags,
        request.tag,
        buffer,
    )?;
    Some(wr)
}
