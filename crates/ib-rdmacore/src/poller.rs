//! Polling through the driver's own function.

use std::ffi::c_int;
use std::sync::Arc;

use ib_provider::{Error, ErrorKind, Handle, PollCq, Result};
use ib_uverbs::abi::Wc;

use crate::context::{Poll, pointer};
use crate::unlocked::Handshake;

/// A provider that polls by command gets no response of more than 64 KiB.
const BATCH: usize = 1024;

/// The polling end of a CQ.
pub(crate) struct Poller {
    pub(crate) cq: Handle,
    pub(crate) poll: Poll,
    /// If it can be polled without a lock.
    pub(crate) handshake: Option<Arc<Handshake>>,
}

impl Poller {
    #[inline(always)]
    fn poll_once(&mut self, out: &mut [Wc]) -> Result<usize> {
        // SAFETY: the CQ outlives its end, and `out` has that room for entries of the library's layout.
        let count = unsafe {
            // The other way makes a call for each field, which only the lock of a single poll pays for.
            if let ([wc], Some(handshake)) = (&mut *out, &self.handshake)
                && let Some(count) = handshake.poll(self.cq, wc)
            {
                count
            } else {
                (self.poll)(pointer(self.cq), out.len() as c_int, out.as_mut_ptr())
            }
        };
        usize::try_from(count).map_err(|_| {
            let text = "the driver failed to poll the CQ, with code -{}";
            Error::with_numbers(ErrorKind::Other, text, [count.unsigned_abs().into(), 0])
        })
    }

    #[inline(never)]
    fn poll_in_parts(&mut self, out: &mut [Wc]) -> Result<usize> {
        let mut taken = 0;
        for part in out.chunks_mut(BATCH) {
            match self.poll_once(part) {
                Ok(BATCH) => taken += BATCH,
                Ok(count) => return Ok(taken + count),
                Err(_) if taken > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(taken)
    }
}

// SAFETY: it passes on the driver's completions, each once.
unsafe impl PollCq for Poller {
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        if (1..=BATCH).contains(&out.len()) { self.poll_once(out) } else { self.poll_in_parts(out) }
    }
}
