//! The ends at which a queue is posted to or polled.

use crate::abi::Wc;
use crate::raw::{RecvRequest, Refusal, SendRequest};
use crate::ring::{Consumer, Producer};
use crate::{Error, ErrorKind, Result};

/// The posting end of a send queue.
///
/// # Safety
///
/// See [`Provider`](super::Provider). A refused request, and those after it, must never reach the device. One that
/// the device can already see counts as accepted.
pub unsafe trait PostSend: Send + Sync {
    /// Posts `requests` in order. They are datagrams exactly if the queue pair is UD, their lists
    /// and inline data fit its capacity, and it has reached RTS.
    ///
    /// # Safety
    ///
    /// As for [`raw::SendQueue::post`](crate::raw::SendQueue::post).
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal>;

    /// Fails if [`post`](Self::post) is known to refuse `request`, whatever room there is.
    fn check(&self, _request: &SendRequest<'_>) -> Result<()> {
        Ok(())
    }
}

/// The posting end of a receive queue that is not a plain ring.
///
/// # Safety
///
/// As for [`PostSend`].
pub unsafe trait PostRecv: Send + Sync {
    /// Posts `requests` in order. Their scatter lists fit the queue's capacity.
    ///
    /// # Safety
    ///
    /// As for [`raw::RecvQueue::post`](crate::raw::RecvQueue::post).
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal>;
}

/// The polling end of a completion queue that is not a plain ring.
///
/// # Safety
///
/// See [`Provider`](super::Provider).
pub unsafe trait PollCq: Send + Sync {
    /// Moves completions to the front of `out`, until that is full or none is left, and counts them.
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize>;
}

/// How completions are taken from a CQ.
#[non_exhaustive]
pub enum Completions {
    /// From a ring whose slots each begin with a [`Wc`].
    Ring(Consumer),
    /// By calling the provider.
    Calls(Box<dyn PollCq>),
}

/// How receives are posted to a queue.
#[non_exhaustive]
pub enum Receives {
    /// To a ring, with [`Producer::post_receive`]. There is no doorbell.
    Ring(Producer),
    /// By calling the provider.
    Calls(Box<dyn PostRecv>),
}

impl Completions {
    /// An end that always fails with `error`.
    pub fn broken(error: Error) -> Self {
        Self::Calls(Box::new(Broken(error)))
    }
}

impl Receives {
    /// An end that always fails with `error`.
    pub fn broken(error: Error) -> Self {
        Self::Calls(Box::new(Broken(error)))
    }

    /// The end of a queue pair that takes its receives from an SRQ.
    pub fn shared() -> Self {
        let text = "this queue pair takes its receives from an SRQ; post them there";
        Self::broken(Error::new(ErrorKind::InvalidInput, text))
    }
}

struct Broken(Error);

// SAFETY: it reports no completion.
unsafe impl PollCq for Broken {
    fn poll(&mut self, _: &mut [Wc]) -> Result<usize> {
        Err(self.0.clone())
    }
}

// SAFETY: it accepts no request and passes none on.
unsafe impl PostRecv for Broken {
    unsafe fn post(&mut self, _: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        Err(Refusal { accepted: 0, error: self.0.clone() })
    }
}
