//! Posting sends.

use std::{mem, slice};

use ib_provider::rarely;

use super::scratch::{collect, forget_front, recycle, take_front};
use super::{CompletionQueue, Request};
use crate::abi::{QpType, SendFlags, Sge};
use crate::memory::MAX_MESSAGE;
use crate::pd::PdId;
use crate::raw::{self, Operation, SendRequest};
use crate::tracker::{Accepted, Attachment, Posting, QueueId};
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

    /// How many of its requests have yet to complete on `cq`: none, if that is not its CQ. It counts
    /// them, so it takes time in proportion to the queue's depth at worst.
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
            && let Some(mut posting) = cq.tracker.posting(self.id)
            && let mut wr = request.work_request(slice::from_ref(&sge))
            && let opcode = wr.operation.completes_as()
            && let Some(id) = posting.reserve_send(opcode, &mut wr.flags)
        {
            let (wr, flags) = (SendRequest { id, ..wr }, wr.flags);
            // SAFETY: the request has been checked and borrows any address handle. The tracker holds
            // its buffer, whose length that is, until it has ended. Nothing can unwind before then.
            unsafe {
                if let Err(error) = self.raw.end.post_one(&wr) {
                    return Err(error.returning(request));
                }
                let buffer = request.buffer.post(sge.length);
                posting.fill_send(id, Accepted::send(request.tag, buffer, flags));
            }
            posting.finish_sends(1, None);
            cq.tracker.note_last_send(self.id, flags);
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
        forget_front(requests, accepted);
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
        let (mut spare, mut fault, mut attachments) = (&mut scratch.sges[..], None, Vec::new());
        let depth = self.control().capacity().send_depth as usize;
        let len = depth.min(requests.len());
        loop {
            self.reserve_plain(&mut posting, &requests[batch.len()..len], &mut spare, &mut batch);
            let Some(request) = requests[..len].get_mut(batch.len()) else { break };
            let mut flags = request.flags;
            let Some(id) = posting.reserve_send(request.operation.completes_as(), &mut flags)
            else {
                break;
            };
            match self.prepare(request, &mut spare) {
                Ok((wr, attachment)) => {
                    attachments.extend(attachment.map(|it| (batch.len(), it)));
                    batch.push(SendRequest { id, flags: flags | wr.flags, ..wr });
                }
                Err(error) => {
                    fault = Some((id, error));
                    break;
                }
            }
        }
        let mut count = batch.len();
        if count > 0
            // SAFETY: as in `post`. Inline data is borrowed for this call, and has no buffer.
            && let Err(refusal) = unsafe { self.raw.end.post(&batch) }
        {
            count = refusal.accepted;
            fault = Some((batch[count].id, refusal.error));
        }
        for (wr, request) in batch[..count].iter().zip(&mut *requests) {
            let len = request.inline.map_or(request.buffer.len(), <[u8]>::len) as u32;
            let is_chain = !matches!(wr.sges, [sge] if sge.length == len) && !wr.sges.is_empty();
            // SAFETY: that is the first buffer's length, or else there is no buffer.
            let buffer = unsafe { request.buffer.post(len) };
            posting
                .fill_send(wr.id, Accepted::send(request.tag, buffer, wr.flags).chained(is_chain));
        }
        posting.finish_sends(count, fault.as_ref().map(|(id, _)| *id));
        batch[..count].last().inspect(|last| tracker.note_last_send(self.id, last.flags));
        for (index, attachment) in attachments {
            if index < count {
                tracker.attach(batch[index].id, attachment);
            } else if attachment.release().is_err() {
                // Peers may still reach the bytes, which the attachment has leaked.
                drop(requests[index].buffer.take());
            }
        }
        scratch.sends = recycle(batch);
        if count == 0 && !requests.is_empty() {
            return Err(fault.map_or_else(|| tracker.refusal(self.id), |(_, error)| error));
        }
        Ok(count)
    }

    /// Adds the leading sends and writes of one buffer to `batch`. For those two the compiler folds
    /// most checks away.
    #[inline(always)]
    fn reserve_plain<'s>(
        &self,
        posting: &mut Posting<'_>,
        requests: &[Request<'s>],
        spare: &mut &'s mut [Sge],
        batch: &mut Vec<SendRequest<'s>>,
    ) {
        for request in requests {
            let (sge, operation) = match request.operation {
                Operation::Send => (self.sole_entry(request), Operation::Send),
                Operation::Write(target) => (self.sole_entry(request), Operation::Write(target)),
                _ => return,
            };
            // A vector that is known not to grow is written in place.
            let Some(sge) = sge.filter(|_| batch.len() < batch.capacity()) else { return };
            let Request { immediate, mut flags, .. } = *request;
            let Some(id) = posting.reserve_send(operation.completes_as(), &mut flags) else {
                return;
            };
            let sges = take_front(spare, 1);
            sges[0] = sge;
            batch.push(SendRequest { id, operation, sges, immediate, flags });
        }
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

    /// Lays any request out at the front of `spare`, and makes up for the driver's quirks.
    #[inline(never)]
    fn prepare<'s, 'a: 's>(
        &self,
        request: &mut Request<'a>,
        spare: &mut &'s mut [Sge],
    ) -> Result<(SendRequest<'s>, Option<Attachment>)> {
        let count = self.lay_out(request, spare)?;
        let (sges, mut attachment) = (take_front(spare, count), None);
        if self.registers_reads && matches!(request.operation, Operation::Read(_)) {
            // SAFETY: `submit` gives the attachment to the tracker with the buffer, or releases it.
            attachment = Some(Attachment::new(unsafe { request.buffer.open_to_read(sges) }?));
        }
        let mut wr = request.work_request(sges);
        if self.max_usual == 0 {
            wr.flags |= SendFlags::SIGNALED;
        }
        // Empty memory has no key. A write of nothing needs none, and has the same effect.
        if self.checks_empty_reads
            && let Operation::Read(remote @ RemoteBuffer { len: 0, .. }) = wr.operation
        {
            wr.operation = Operation::Write(remote);
        }
        Ok((wr, attachment))
    }

    /// Checks a request, writes its scatter list to the front of `out` and counts the entries.
    #[inline]
    pub(super) fn lay_out(&self, request: &Request<'_>, out: &mut [Sge]) -> Result<usize> {
        let (count, len) = match request.inline {
            Some([]) | None => {
                let (buffer, limit) = (&request.buffer, self.raw.limits.max_sge);
                let count = collect(buffer.gather(self.pd), &mut out[..limit as usize]);
                (count.ok_or_else(|| buffer.explain_list(limit, false))?, buffer.total_len())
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
