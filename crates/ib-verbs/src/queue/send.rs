//! Posting sends.

use std::mem::{self, ManuallyDrop};

use ib_provider::{Refusal, rarely};

use super::direct::post_sound;
use super::rules::Rules;
use super::scratch::{forget_front, recycle, take_front};
use super::source::Source;
use super::{CompletionQueue, Request};
use crate::abi::{SendFlags, Sge};
use crate::raw::{self, Operation, SendRequest, with_send_end};
use crate::tracker::{Accepted, Attachment, QueueId, Tracker};
use crate::{Failure, QpControl, QueueCounters, RemoteBuffer, Result};

/// The sending half of a [`QueuePair`](crate::QueuePair).
///
/// Its completions come in the order of posting. If the device ends a request before an earlier
/// read, as iWARP may, that completion waits for the read's.
///
/// ```
/// use ib_verbs::{ErrorKind, QpOptions};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let mut cq = pd.context().create_cq(16)?;
/// let mut qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
/// let refused = qp.send.post(&mut cq, pd.buffer(64)?).unwrap_err();
/// assert_eq!(refused.kind(), ErrorKind::InvalidState);
///
/// qp.connect(&qp.address()?)?; // to itself
/// qp.recv.post(&mut cq, pd.buffer(64)?)?;
/// qp.send.post(&mut cq, refused.into_inner())?;
/// assert_eq!(qp.send.outstanding(&cq), 1);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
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
        let rules = Rules::new(raw.limits, raw.control().pd().id(), max_message, quirks);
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

    /// What it has refused, failed and still holds on `cq`: all 0, if that is not its CQ.
    pub fn counters(&self, cq: &CompletionQueue) -> QueueCounters {
        cq.tracker.counters_of(self.id)
    }

    /// Posts a request, whose buffer `cq` holds until it completes.
    ///
    /// # Errors
    ///
    /// The failure hands the request back, [borrowing nothing](Request::into_owned).
    ///
    /// - [`Full`](crate::ErrorKind::Full) if the queue or `cq` has no room. Poll, and post again.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) before the queue pair is connected, and
    ///   on siw once it has failed. Other devices then accept the request, and flush it.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if `cq` is not the queue's, or the
    ///   buffer or the address handle is of another protection domain. Also for an operation that
    ///   the transport lacks, too many segments or inline bytes, more bytes than a message or the
    ///   remote buffer holds, and an atomic that is not of 8 aligned bytes.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) for an operation that the device is known
    ///   to lack, such as an atomic on siw.
    /// - [`Forked`](crate::ErrorKind::Forked) in a forked child and, where the provider posts by
    ///   command, as [any command](crate::Error#commands).
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub fn post<'a>(
        &mut self,
        cq: &mut CompletionQueue,
        request: impl Into<Request<'a>>,
    ) -> Result<(), Failure<Request<'static>>> {
        // A request that has been accepted is left with nothing to drop.
        let mut request = ManuallyDrop::new(request.into());
        // The usual case is one buffer, which needs no list. Inlined, most of its checks fold away.
        if self.raw.is_ready()
            && let Some(sge) = self.rules.sole_entry(
                &request,
                request.operation,
                request.data.source.inline_entry(),
            )
        {
            match post_sound((&mut self.raw.end, self.id), &mut cq.tracker, &mut request, &[sge]) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    return Err(error.returning(ManuallyDrop::into_inner(request).into_owned()));
                }
            }
        }
        rarely();
        // A copy of its own keeps the usual request out of memory.
        let mut unusual = ManuallyDrop::new([ManuallyDrop::into_inner(request)]);
        self.post_unusual(cq, &mut unusual).map_err(|error| {
            let [request] = ManuallyDrop::into_inner(unusual);
            error.returning(request.into_owned())
        })
    }

    /// Posts a chain of buffers directly, and any other request as a batch of one.
    #[inline(never)]
    pub(crate) fn post_unusual(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut [Request<'_>; 1],
    ) -> Result<()> {
        let ([request], CompletionQueue { tracker, scratch, .. }) = (&mut *requests, &mut *cq);
        let has_quirk = self.rules.signals_all || self.rules.registers_reads;
        if self.raw.is_ready()
            && !has_quirk
            && tracker.is_of(self.id)
            && let count @ 2.. = self.rules.lay_out(request, &mut scratch.sges)?
            && post_sound((&mut self.raw.end, self.id), tracker, request, &scratch.sges[..count])?
        {
            if let Source::Kept(_) = *request.data.source {
                *request.data.source = Source::Buffer;
            }
            return Ok(());
        }
        self.submit(cq, requests).map(drop)
    }

    /// Posts as many as it can from the front of `requests`, with few doorbells or calls to the
    /// device: one for up to 64 that have a single buffer or inline data. Those are removed and
    /// counted, and the rest stay.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut Vec<Request<'_>>,
    ) -> Result<usize> {
        let count = match self.post_singles(&mut cq.tracker, requests) {
            Ok(count) if count == requests.len() => count,
            first => {
                rarely();
                self.post_rest(cq, requests, first)?
            }
        };
        forget_front(requests, count);
        Ok(count)
    }

    /// Goes on with a batch whose `first` part has gone so.
    #[inline(never)]
    fn post_rest(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut [Request<'_>],
        first: Result<usize, Refusal>,
    ) -> Result<usize> {
        let (mut count, mut part) = (0, first);
        while let Ok(accepted @ 1..) = part {
            count += accepted;
            part = self.post_singles(&mut cq.tracker, &mut requests[count..]);
        }
        let rest = match part {
            Ok(_) => self.submit(cq, &mut requests[count..]),
            Err(Refusal { accepted: 0, error }) => Err(error),
            Err(refusal) => Ok(refusal.accepted),
        };
        Ok(count + if count == 0 { rest? } else { rest.unwrap_or(0) })
    }

    /// Posts leading requests that have one buffer or inline data, if the end's type is known. It takes
    /// their buffers and counts them.
    #[inline(always)]
    #[allow(unused_variables, reason = "only a feature makes a type known")]
    fn post_singles(
        &mut self,
        tracker: &mut Tracker,
        requests: &mut [Request<'_>],
    ) -> Result<usize, Refusal> {
        if !self.raw.is_ready() {
            return Ok(0);
        }
        with_send_end!(&mut self.raw.end, end => super::direct::write_singles(end, (&self.rules, self.id), tracker, requests), _ => Ok(0))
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
        for request in &mut requests[..len] {
            let mut flags = request.flags;
            let Some(id) =
                posting.reserve_send(request.operation.completes_as(), &mut flags, batch.len())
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
            // SAFETY: as in `post`. Inline data is held for this call, and has no buffer. Shared
            // memory is attached below, and nothing can unwind before that.
            && let Err(refusal) = unsafe { self.raw.end.as_dyn().post(&batch) }
        {
            count = refusal.accepted;
            fault = Some((batch[count].id, refusal.error));
        }
        for (wr, request) in batch[..count].iter().zip(&mut *requests) {
            let len = match wr.sges {
                [sge] if !request.data.buffer.has_segment() => sge.length,
                _ => request.data.buffer.len() as u32,
            };
            let is_chain = !matches!(wr.sges, [sge] if sge.length == len) && !wr.sges.is_empty();
            // SAFETY: that is the first buffer's length, or else there is no buffer.
            let buffer = unsafe { request.data.buffer.post(len) };
            posting
                .fill_send(wr.id, Accepted::send(request.tag, buffer, wr.flags).chained(is_chain));
        }
        posting.finish_sends(count, fault.as_ref().map(|(id, _)| *id));
        batch[..count].last().inspect(|last| tracker.note_last_send(self.id, last.flags));
        let mut attachments = attachments.into_iter().peekable();
        for (index, (wr, request)) in batch[..count].iter().zip(&mut *requests).enumerate() {
            let for_read = attachments.next_if(|(at, _)| *at == index).map(|(_, it)| it);
            if let Some(attachment) =
                request.data.source.take_shared().map(Attachment::sharing).or(for_read)
            {
                tracker.attach(wr.id, attachment);
            }
        }
        for (index, attachment) in attachments {
            if attachment.release().is_err() {
                // Peers may still reach the bytes, which the attachment has leaked.
                drop(requests[index].data.buffer.take());
            }
        }
        scratch.sends = recycle(batch);
        if count < requests.len() {
            let error = fault.map_or_else(|| tracker.refusal(self.id), |(_, error)| error);
            return if count == 0 { Err(error) } else { Ok(count) };
        }
        Ok(count)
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
            attachment = Some(Attachment::new(unsafe { request.data.buffer.open_to_read(sges) }?));
        }
        let mut wr = request.any_work_request(sges);
        if self.rules.signals_all {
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
