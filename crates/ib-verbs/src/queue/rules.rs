//! Checking a request for a send queue, and making its scatter list.

use ib_provider::Quirks;

use super::Request;
use super::scratch::collect;
use super::source::Source;
use crate::abi::{QpType, Sge};
use crate::memory::foreign;
use crate::pd::PdId;
use crate::raw::{Limits, Operation, SendRequest};
use crate::{Error, ErrorKind, Result};

/// What one send queue takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) limits: Limits,
    pub(super) pd: PdId,
    /// The MTU on UD, where the device would drop a longer message in silence.
    pub(super) max_message: u32,
    /// Whether each request must be signalled.
    pub(super) signals_all: bool,
    /// Whether each read needs a registration of its own, which lets the response in.
    pub(super) registers_reads: bool,
    /// For each sort of request, the most bytes in one entry that pass the checks with no quirk to make
    /// up for. It is below 2 GiB, and 0 for a sort that the queue does not take.
    most: Most,
}

#[derive(Clone, Copy, Debug, Default)]
struct Most {
    /// For writes too.
    send: u32,
    read: u32,
    datagram: u32,
    inline: u32,
}

impl Rules {
    pub(super) fn new(limits: Limits, pd: PdId, max_message: u32, quirks: Quirks) -> Self {
        let (signals_all, registers_reads) =
            (quirks.unsignalled_sends_linger, quirks.reads_need_remote_write);
        let most = |is_taken: bool| {
            if is_taken && limits.max_sge > 0 && !signals_all {
                max_message.min(i32::MAX as u32)
            } else {
                0
            }
        };
        let most = Most {
            send: most(limits.kind != QpType::UD),
            read: most(limits.kind == QpType::RC && !registers_reads),
            datagram: most(limits.kind == QpType::UD),
            inline: limits.max_inline,
        };
        Self { limits, pd, max_message, signals_all, registers_reads, most }
    }

    /// The scatter entry of a sound request that has inline data or one buffer, with something in
    /// it, and that no quirk concerns. The last two arguments are the request's own, as constants
    /// where the caller knows them.
    #[inline(always)]
    pub(super) fn sole_entry(
        &self,
        request: &Request<'_>,
        operation: Operation<'_>,
        inline: Option<Sge>,
    ) -> Option<Sge> {
        let Most { send, read, datagram, .. } = self.most;
        let (most, room) = match operation {
            Operation::Send => (send, u64::MAX),
            Operation::Write(target) => (send, target.len),
            Operation::Read(source) => {
                (if request.immediate.is_none() { read } else { 0 }, source.len)
            }
            Operation::Datagram { .. } => {
                (if request.ah.is_some_and(|ah| ah.pd == self.pd) { datagram } else { 0 }, u64::MAX)
            }
            _ => {
                let sge = request.data.buffer.sole_contents(self.pd, send)?;
                return self
                    .check(request, request.work_request(&[sge]), sge.length.into())
                    .is_ok()
                    .then_some(sge);
            }
        };
        let sge = match inline {
            None => request.data.buffer.sole_contents(self.pd, most)?,
            Some(sge) if sge.length.wrapping_sub(1) < most.min(self.most.inline) => sge,
            Some(_) => return None,
        };
        debug_assert_eq!(
            self.check(request, request.work_request(&[sge]), sge.length.into()).is_ok(),
            u64::from(sge.length) <= room
        );
        (u64::from(sge.length) <= room).then_some(sge)
    }

    /// Checks a request, writes its scatter list to the front of `out` and counts the entries.
    #[inline]
    pub(super) fn lay_out(&self, request: &Request<'_>, out: &mut [Sge]) -> Result<usize> {
        let source = request.data.source.resolved();
        let (count, len) = match (source, source.inline_entry()) {
            (_, Some(sge)) if sge.length > 0 => {
                out[0] = sge;
                (1, sge.length.into())
            }
            (Source::Shared(shared), _) if !shared.is_empty() => {
                if shared.place().is_some_and(|(pd, _)| pd.id() != self.pd) {
                    return Err(foreign());
                }
                out[0] = shared.sge();
                (1, shared.len() as u64)
            }
            (&Source::Oversized(len), _) => return Err(self.limits.excess_inline(len.into())),
            _ => {
                let (buffer, limit) = (&request.data.buffer, self.limits.max_sge);
                let count = collect(buffer.gather(self.pd), &mut out[..limit as usize]);
                (count.ok_or_else(|| buffer.explain_list(limit, false))?, buffer.total_len())
            }
        };
        self.check(request, request.any_work_request(&out[..count]), len).map(|()| count)
    }

    /// Catches what the device would answer by failing the whole queue pair.
    #[inline(always)]
    fn check(&self, request: &Request<'_>, wr: SendRequest<'_>, len: u64) -> Result<()> {
        let fault =
            |text, numbers| Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        if len > self.max_message.into() {
            let text = "the message has {} bytes, but this queue pair sends at most {}";
            return fault(text, [len, self.max_message.into()]);
        }
        self.limits.check(&wr)?;
        let remote = match request.operation {
            Operation::Datagram { .. } if request.ah_pd() != Some(self.pd) => {
                return Err(Error::invalid(
                    "the address handle belongs to another protection domain",
                ));
            }
            Operation::Send | Operation::Datagram { .. } => return Ok(()),
            Operation::Bind(_)
            | Operation::Invalidate { .. }
            | Operation::SendAndInvalidate { .. } => return Ok(()),
            Operation::Write(remote) => remote,
            _ if self.limits.kind != QpType::RC => {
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
