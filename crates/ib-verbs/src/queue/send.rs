//! Posting sends.

use std::mem::take;
use std::slice;

use super::account::{Entry, Intake, id_after};
use super::cq::Seat;
use super::ledger::Ledger;
use super::note::SendNote;
use super::scratch::{Scratch, lists, recycle};
use super::{CompletionQueue, Request, settle_batch};
use crate::abi::{QpType, SendFlags, Sge};
use crate::memory::MAX_MESSAGE;
use crate::raw::{self, Operation, Refusal, SendRequest};
use crate::ring::rarely;
use crate::{Buffer, Error, ErrorKind, Failure, QpControl, RemoteBuffer, Result};

impl<'a> Request<'a> {
    /// What the raw layer is given. A request that takes the `last` place is signalled, since no
    /// later one could release it.
    #[inline(always)]
    pub(super) fn lowered<'s>(&self, id: u64, sges: &'s [Sge], last: bool) -> SendRequest<'s>
    where
        'a: 's,
    {
        let Self { operation, immediate, flags, .. } = *self;
        let flags = if last { flags | SendFlags::SIGNALED } else { flags };
        SendRequest { id, operation, sges, immediate, flags }
    }

    /// Moves the buffer of an accepted request of `len` bytes to the ledger. It went to the device
    /// with `flags`.
    #[inline(always)]
    fn enter(&mut self, intake: &mut Intake<'_>, len: u32, flags: SendFlags) {
        let note = SendNote::new(self.operation.completes_as(), len, flags);
        intake.push_send(Entry { buffer: self.buffer.take(), tag: self.tag }, note);
    }
}

/// The sending half of a [`QueuePair`](crate::QueuePair).
///
/// Its completions come in the order of posting. If the device ends a request before an earlier
/// read, as iWARP may, that completion waits for the read's.
#[derive(Debug)]
pub struct SendQueue {
    pub(super) raw: raw::SendQueue,
    pub(super) seat: Seat,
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
    pub(super) fn new(raw: raw::SendQueue, seat: Seat, max_message: u32) -> Self {
        let quirks = raw.control().pd().context().quirks();
        let max_usual = if quirks.unsignalled_sends_linger { 0 } else { max_message };
        Self {
            raw,
            seat,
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

    /// How many of its requests have yet to complete on `cq`: none, if that is not its CQ.
    pub fn outstanding(&self, cq: &CompletionQueue) -> u32 {
        cq.find(self.seat).map_or(0, |account| cq.ledger.outstanding_on(account))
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
        if let Some(account) = cq.find(self.seat)
            && let room @ 1.. = cq.ledger.send_room(account)
            && let Some(sge) = self.sole_entry(&request)
        {
            let id = cq.ledger.next_id(account);
            let lowered = request.lowered(id, slice::from_ref(&sge), room == 1);
            let signalled = lowered.flags.contains(SendFlags::SIGNALED);
            // SAFETY: the buffer goes into the ledger just below, which lends it out again only
            // when the request has completed. Nothing in between can unwind: the account exists.
            if let Err(refusal) = unsafe { self.raw.post(slice::from_ref(&lowered)) } {
                return Err(refusal.error.returning(request));
            }
            cq.ledger.enter_sends(account, signalled, |intake| {
                request.enter(intake, sge.length, lowered.flags);
                1
            });
            return Ok(());
        }
        rarely();
        // A copy of its own keeps the usual request out of memory.
        let mut requests = [request];
        let outcome = self.submit(cq, &mut requests);
        let [request] = requests;
        outcome.map_err(|refusal| refusal.error.returning(request))
    }

    /// The scatter entry of a sound request that has one buffer, with something in it.
    #[inline(always)]
    fn sole_entry(&self, request: &Request<'_>) -> Option<Sge> {
        let sge = request.buffer.sole_contents(self.raw.pd)?;
        self.check::<true>(&request.operation, sge.length.into()).is_ok().then_some(sge)
    }

    /// Posts as many as it can from the front of `requests`, in one call to the device. Those are
    /// removed and counted, and the rest stay. It fails only if it can post none.
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut Vec<Request<'_>>,
    ) -> Result<usize> {
        let outcome = self.submit(cq, requests);
        settle_batch(requests, outcome)
    }

    /// Posts `requests` and moves the buffers of those accepted into the ledger.
    fn submit(
        &mut self,
        cq: &mut CompletionQueue,
        requests: &mut [Request<'_>],
    ) -> Result<(), Refusal> {
        let account = cq.account(self.seat).map_err(|error| Refusal { accepted: 0, error })?;
        let CompletionQueue { ledger, scratch, .. } = cq;
        let room = ledger.send_room(account);

        scratch.clear();
        let sole = |request| self.sole_entry(request).unwrap_or_default();
        // The usual case has one sound entry for each request. An empty one stands for any other.
        if requests.len() <= room {
            scratch.sges.extend(requests.iter().map(sole));
            if scratch.sges.iter().all(|sge| sge.length > 0) {
                let lists = scratch.sges.iter().map(|sge| (slice::from_ref(sge), sge.length));
                return self.hand_over(
                    ledger,
                    (account, room),
                    requests,
                    lists,
                    &mut scratch.sends,
                );
            }
            scratch.clear();
        }

        let staged = requests.iter_mut().enumerate().try_for_each(|(accepted, request)| {
            let staged = if accepted < room {
                self.stage(request, scratch)
            } else {
                Err(ledger.full(account, room))
            };
            staged.map_err(|error| Refusal { accepted, error })
        });
        let lists = lists(&scratch.sges, &scratch.extents);
        let first = ledger.next_id(account);
        let posted = self.hand_over(ledger, (account, room), requests, lists, &mut scratch.sends);
        for (index, attachment) in scratch.attachments.drain(..) {
            if posted.as_ref().err().is_none_or(|refusal| index < refusal.accepted) {
                ledger.attach(id_after(first, index), attachment);
            } else if attachment.release().is_err() {
                // Peers may still reach the bytes, which the attachment has leaked.
                requests[index].buffer = Buffer::default();
            }
        }
        posted.and(staged)
    }

    /// Posts the requests for which there are `lists`, each with its length in bytes.
    #[inline(always)]
    fn hand_over<'s>(
        &mut self,
        ledger: &mut Ledger,
        (account, room): (u32, usize),
        requests: &mut [Request<'_>],
        lists: impl Iterator<Item = (&'s [Sge], u32)> + Clone,
        spare: &mut Vec<SendRequest<'static>>,
    ) -> Result<(), Refusal> {
        let (mut batch, first): (Vec<SendRequest<'_>>, _) = (take(spare), ledger.next_id(account));
        batch.extend(requests.iter().zip(lists.clone()).enumerate().map(
            |(index, (request, (sges, _)))| {
                let mut lowered = request.lowered(id_after(first, index), sges, index + 1 == room);
                // Empty memory has no key. A write of nothing needs none, and has the same effect.
                if sges.is_empty()
                    && self.checks_empty_reads
                    && let Operation::Read(remote @ RemoteBuffer { len: 0, .. }) = lowered.operation
                {
                    lowered.operation = Operation::Write(remote);
                }
                lowered
            },
        ));
        // SAFETY: inline data is borrowed for this call. The buffers of accepted requests go into
        // the ledger just below, which lends them out again only when they have completed.
        let posted = unsafe { self.raw.post(&batch) };
        let accepted = posted.as_ref().map_or_else(|refusal| refusal.accepted, |()| batch.len());
        let last = batch[..accepted].last().map(|last| last.flags);
        *spare = recycle(batch);

        if let Some(flags) = last {
            requests[accepted - 1].flags = flags;
            ledger.enter_sends(account, flags.contains(SendFlags::SIGNALED), |intake| {
                for (request, (_, len)) in requests[..accepted].iter_mut().zip(lists) {
                    request.enter(intake, len, request.flags);
                }
                accepted
            });
        }
        posted
    }

    /// Prepares a request in `scratch`.
    #[inline]
    fn stage(&self, request: &mut Request<'_>, scratch: &mut Scratch) -> Result<()> {
        let start = scratch.sges.len();
        let len = self.lay_out(request, &mut scratch.sges)?;
        if self.max_usual == 0 {
            request.flags |= SendFlags::SIGNALED;
        }
        if self.registers_reads && matches!(request.operation, Operation::Read(_)) {
            // SAFETY: `submit` gives the attachment to the ledger with the buffer, or releases it.
            let attachment = unsafe { request.buffer.open_to_read(&mut scratch.sges[start..]) }?;
            scratch.attachments.push((scratch.extents.len(), attachment));
        }
        scratch.extents.push((scratch.sges.len(), len as u32));
        Ok(())
    }

    /// Checks a request, appends its scatter list to `sges` and gives its length.
    #[inline]
    pub(super) fn lay_out(&self, request: &Request<'_>, sges: &mut Vec<Sge>) -> Result<u64> {
        let len = match request.inline {
            Some([]) | None => {
                let limit = self.control().capacity().send_sges;
                request.buffer.gather(self.raw.pd, limit, sges)?
            }
            Some(bytes) => {
                let addr = bytes.as_ptr().expose_provenance() as u64;
                sges.push(Sge { addr, length: bytes.len().min(MAX_MESSAGE) as u32, lkey: 0 });
                bytes.len() as u64
            }
        };
        self.check::<false>(&request.operation, len)?;
        Ok(len)
    }

    /// Catches what the device would answer by failing the whole queue pair. On the `USUAL` path,
    /// whose errors nobody sees, it also turns away the requests that a quirk concerns.
    #[inline(always)]
    fn check<const USUAL: bool>(&self, operation: &Operation<'_>, len: u64) -> Result<()> {
        let fault =
            |text, numbers| Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        if len > u64::from(if USUAL { self.max_usual } else { self.max_message }) {
            let text = "the message has {} bytes, but this queue pair sends at most {}";
            return fault(text, [len, self.max_message.into()]);
        }
        let remote = match *operation {
            Operation::Send | Operation::Datagram { .. } => return Ok(()),
            Operation::Bind(_)
            | Operation::Invalidate { .. }
            | Operation::SendAndInvalidate { .. } => return Ok(()),
            Operation::Write(remote) => remote,
            _ if self.control().kind() != QpType::RC => {
                return Err(Error::invalid("reads and atomics need an RC queue pair"));
            }
            Operation::Read(_) if USUAL && self.registers_reads => return fault("", [0, 0]),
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
