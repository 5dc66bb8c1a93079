//! Checking a request for a send queue, and making its scatter list.

use std::slice;

use super::Request;
use super::scratch::collect;
use crate::abi::{QpType, Sge};
use crate::memory::MAX_MESSAGE;
use crate::pd::PdId;
use crate::raw::{Limits, Operation};
use crate::{Error, ErrorKind, Result};

/// What one send queue takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) limits: Limits,
    pub(super) pd: PdId,
    /// The MTU on UD, where the device would drop a longer message in silence.
    pub(super) max_message: u32,
    /// The longest message that may take the usual path. No message does if each must be signalled.
    pub(super) max_usual: u32,
    /// Whether each read needs a registration of its own, which lets the response in.
    pub(super) registers_reads: bool,
}

#[inline(always)]
fn inline_entry(bytes: &[u8]) -> Sge {
    let addr = bytes.as_ptr().expose_provenance() as u64;
    Sge { addr, length: bytes.len().min(MAX_MESSAGE) as u32, lkey: 0 }
}

impl Rules {
    /// The scatter entry of a sound request that has inline data or one buffer, with something in
    /// it, and that no quirk concerns.
    #[inline(always)]
    pub(super) fn sole_entry(&self, request: &Request<'_>) -> Option<Sge> {
        let sge = match request.inline {
            None => request.buffer.sole_contents(self.pd)?,
            Some([]) => return None,
            Some(bytes) => inline_entry(bytes),
        };
        let has_quirk = sge.length > self.max_usual
            || (matches!(request.operation, Operation::Read(_)) && self.registers_reads);
        let is_sound = || self.check(request, slice::from_ref(&sge), sge.length.into()).is_ok();
        (!has_quirk && is_sound()).then_some(sge)
    }

    /// Checks a request, writes its scatter list to the front of `out` and counts the entries.
    #[inline]
    pub(super) fn lay_out(&self, request: &Request<'_>, out: &mut [Sge]) -> Result<usize> {
        let (count, len) = match request.inline {
            Some([]) | None => {
                let (buffer, limit) = (&request.buffer, self.limits.max_sge);
                let count = collect(buffer.gather(self.pd), &mut out[..limit as usize]);
                (count.ok_or_else(|| buffer.explain_list(limit, false))?, buffer.total_len())
            }
            Some(bytes) => {
                out[0] = inline_entry(bytes);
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
        self.limits.check(&request.work_request(sges))?;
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
