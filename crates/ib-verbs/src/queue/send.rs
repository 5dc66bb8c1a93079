//! Posting sends.

use std::{mem, slice};

use ib_provider::rarely;

use super::rules::Rules;
use super::scratch::{forget_front, recycle, take_front};
use super::{CompletionQueue, Request};
use crate::abi::{SendFlags, Sge};
use crate::raw::{self, Operation, SendRequest};
use crate::tracker::{Accepted, Attachment, Posting, QueueId};
use crate::{Failure, QpControl, RemoteBuffer, Result};

/// The sending half of a [`QueuePair`](crate::QueuePair).
///
/// Its completions come in the order of posting. If the device ends a request before an earlier
/// read, as iWARP may, that completion waits for the read's.
#[derive(Debug)]
pub struct SendQueue {
    pub(crate) raw: raw::SendQueue,
    pub(crate) id: QueueId,
    pub(super) rules: Rules,
    /// Whether a read of nothing needs a valid key.
    checks_empty_reads: bool,
}

impl SendQueue {
    pub(super) fn new(raw: raw::SendQueue, id: QueueId, max_message: u32) -> Self {
        let quirks = raw.control().pd().context().quirks();
        let max_usual = if quirks.unsignalled_sends_linger { 0 } else { max_message };
        let (pd, limits) = (raw.control().pd().id(), raw.limits);
        let registers_reads = quirks.reads_need_remote_write;
        let rules = Rules { pd, limits, max_message, max_usual, registers_reads };
        Self { raw, id, rules, checks_empty_reads: quirks.empty_reads_need_key }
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
            && let Some(sge) = self.rules.sole_entry(&request)
            && let Some(mut posting) = cq.tracker.posting(self.id)
            && let mut wr = request.work_request(slice::from_ref(&sge))
            && let opcode = wr.operation.completes_as()
            && let Some(id) = posting.reserve_send(opcode, &mut wr.flags)
        {
            let (wr, flags) = (SendRequest { id, ..wr }, wr.flags);
            // SAFETY: the request has been checked and borrows any address handle. The tracker holds
            // its buffer, whose length that is, until it has ended. Nothing can unwind before then.
            match unsafe { self.raw.end.try_post(wr) } {
                Ok(true) => {
                    // SAFETY: as above.
                    let buffer = unsafe { request.buffer.post(sge.length) };
                    posting.fill_send(id, Accepted::send(request.tag, buffer, flags));
                    posting.finish_sends(1, None);
                    cq.tracker.note_last_send(self.id, flags);
                    return Ok(());
                }
                Ok(false) => {}
                Err(error) => return Err(error.returning(request)),
            }
        }
        rarely();
        // Any other is a batch of one. A copy of its own keeps the usual request out of memory.
        let mut requests = [request];
        let outcome = self.submit(cq, &mut requests);
        let [request] = requests;
        outcome.map(drop).map_err(|error| error.returning(request))
    }

    /// Posts as many as it can from the front of `requests`, with one doorbell or call to the
    /// device, or at most two. Those are removed and counted, and the rest stay.
    /// It fails only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut Vec<Request<'_>>,
    ) -> Result<usize> {
        #[cfg(feature = "mlx5")]
        if let raw::SendEnd::Mlx5(_) = self.raw.end {
            let mut accepted = self.write_plain(&mut cq.tracker, requests);
            if accepted < requests.len() {
                rarely();
                let rest = self.submit(cq, &mut requests[accepted..]);
                accepted += if accepted == 0 { rest? } else { rest.unwrap_or(0) };
            }
            forget_front(requests, accepted);
            return Ok(accepted);
        }
        let accepted = self.submit(cq, requests)?;
        forget_front(requests, accepted);
        Ok(accepted)
    }

    /// Writes the leading sends, writes and reads of one buffer straight to a ConnectX's ring, takes
    /// their buffers and counts them.
    #[cfg(feature = "mlx5")]
    #[inline(never)]
    fn write_plain(
        &mut self,
        tracker: &mut crate::tracker::Tracker,
        requests: &mut [Request<'_>],
    ) -> usize {
        let (is_ready, rules) = (self.raw.is_ready(), self.rules);
        let (raw::SendEnd::Mlx5(sender), Some(mut posting), true) =
            (&mut self.raw.end, tracker.posting(self.id), is_ready)
        else {
            return 0;
        };
        let (mut batch, mut count, mut refused) = (sender.batch(), 0, None);
        let mut last = SendFlags::empty();
        for request in requests {
            // With an operation that it knows, the compiler folds most checks away.
            macro_rules! write_as {
                ($operation:expr) => {{
                    let Some(sge) = rules.sole_entry(request) else { break };
                    let (operation, mut flags) = ($operation, request.flags);
                    let Some(id) = posting.reserve_send(operation.completes_as(), &mut flags)
                    else {
                        break;
                    };
                    let (sges, immediate) = (slice::from_ref(&sge), request.immediate);
                    // SAFETY: as in `post`.
                    unsafe {
                        if !batch.push(&SendRequest { id, operation, sges, immediate, flags }) {
                            refused = Some(id);
                            break;
                        }
                        let buffer = request.buffer.post(sge.length);
                        posting.fill_send(id, Accepted::send(request.tag, buffer, flags));
                    }
                    (count, last) = (count + 1, flags);
                }};
            }
            match request.operation {
                Operation::Send => write_as!(Operation::Send),
                Operation::Write(target) => write_as!(Operation::Write(target)),
                Operation::Read(source) => write_as!(Operation::Read(source)),
                _ => break,
            }
        }
        batch.ring();
        posting.finish_sends(count, refused);
        if count > 0 {
            tracker.note_last_send(self.id, last);
        }
        count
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
            && let Err(refusal) = unsafe { self.raw.end.as_dyn().post(&batch) }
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
                Operation::Send => (self.rules.sole_entry(request), Operation::Send),
                Operation::Write(target) => {
                    (self.rules.sole_entry(request), Operation::Write(target))
                }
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

    /// Lays any request out at the front of `spare`, and makes up for the driver's quirks.
    #[inline(never)]
    fn prepare<'s, 'a: 's>(
        &self,
        request: &mut Request<'a>,
        spare: &mut &'s mut [Sge],
    ) -> Result<(SendRequest<'s>, Option<Attachment>)> {
        let count = self.rules.lay_out(request, spare)?;
        let (sges, mut attachment) = (take_front(spare, count), None);
        if self.rules.registers_reads && matches!(request.operation, Operation::Read(_)) {
            // SAFETY: `submit` gives the attachment to the tracker with the buffer, or releases it.
            attachment = Some(Attachment::new(unsafe { request.buffer.open_to_read(sges) }?));
        }
        let mut wr = request.work_request(sges);
        if self.rules.max_usual == 0 {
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
}
