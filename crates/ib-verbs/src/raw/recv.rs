//! The posting end of a receive queue, a queue pair's own or a shared one.

use std::any::Any;
use std::sync::Arc;

use ib_provider::{RecvRequest, Refusal};
use ib_sys::Process;

use super::RecvEnd;
use super::check::{check_sge_count, post_checked};
use crate::abi::QpState;
use crate::control::KnownState;
use crate::{Error, ErrorKind};

/// Where receives are posted.
#[derive(Debug)]
pub struct RecvQueue {
    /// Declared before `_owner`, so that it is dropped first.
    pub(crate) end: RecvEnd,
    pub(crate) max_sge: u32,
    pub(crate) process: Process,
    /// An SRQ counts as always ready.
    pub(crate) state: KnownState,
    pub(super) _owner: Arc<dyn Any + Send + Sync>,
}

impl RecvQueue {
    /// Posts `requests` in order, and publishes them together.
    ///
    /// # Errors
    ///
    /// The refusal counts the requests before the one that was refused. That is
    /// [`InvalidState`](crate::ErrorKind::InvalidState) in RESET,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for too many scatter entries or a queue
    /// pair with an SRQ, [`Full`](crate::ErrorKind::Full) if the device has no room, and
    /// [`Forked`](crate::ErrorKind::Forked) in a forked child.
    ///
    /// # Safety
    ///
    /// The memory that a request names must stay valid, and must not be accessed, until the request
    /// completes or the queue is reset or destroyed.
    #[inline]
    #[doc(alias = "ibv_post_recv", alias = "ibv_post_srq_recv")]
    pub unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        self.check_ready().map_err(|error| Refusal { accepted: 0, error })?;
        let check = |request: &RecvRequest<'_>| check_sge_count(request.sges.len(), self.max_sge);
        // SAFETY: the lists fit, and the caller answers for the memory.
        post_checked(requests, check, |requests| unsafe { self.end.as_dyn().post(requests) })
    }

    /// The error for posting to a queue pair that has an SRQ.
    pub(crate) fn uses_srq() -> Error {
        Error::invalid("this queue pair takes its receives from an SRQ; post them there")
    }

    #[inline]
    fn check_ready(&self) -> Result<(), Error> {
        self.process.check()?;
        if self.state.get() == QpState::RESET {
            let text = "a queue pair takes no receive in the RESET state";
            return Err(Error::new(ErrorKind::InvalidState, text));
        }
        Ok(())
    }
}
