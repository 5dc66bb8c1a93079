//! The ends at which a queue is posted to or armed.
//!
//! The objects make one indirect call for each post, of one request or of a batch.

use std::any::Any;
use std::{fmt, slice};

use crate::{Error, RecvRequest, Refusal, Result, SendRequest};
use ib_uverbs::abi::Sge;

/// The posting end of a send queue.
///
/// # Safety
///
/// See [`Provider`](crate::Provider). A refused request, and those after it, must never reach the
/// device. One that the device can already see counts as accepted.
pub unsafe trait PostSend: Any + Send + Sync {
    /// Posts `requests` in order. There is at least one. They are datagrams exactly if the queue
    /// pair is UD, their lists and inline data fit its capacity, and it has reached RTS.
    ///
    /// # Errors
    ///
    /// The refusal counts the requests that were accepted. The next gives
    /// [`Full`](crate::ErrorKind::Full) if the queue has no room,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) or
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device cannot take it, or the error of
    /// the provider's command.
    ///
    /// # Safety
    ///
    /// The memory that a request names must stay valid until the request has ended, and inline
    /// data during this call. Its handles must be live, and of the queue's protection domain.
    #[doc(alias = "ibv_post_send")]
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal>;

    /// Posts one request. If [`post`](Self::post) is inlined, this is that without its loop.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    unsafe fn post_one(&mut self, request: &SendRequest<'_>) -> Result<()> {
        // SAFETY: the contract is the same.
        Ok(unsafe { self.post(slice::from_ref(request)) }?)
    }

    /// Tells whether [`post`](Self::post) is known to refuse `request`, whatever room there is.
    ///
    /// # Errors
    ///
    /// The error that [`post`](Self::post) would give. By default there is none.
    fn check(&self, _request: &SendRequest<'_>) -> Result<()> {
        Ok(())
    }

    /// Starts afresh after the queue pair has moved to RESET.
    ///
    /// # Errors
    ///
    /// [`Protocol`](crate::ErrorKind::Protocol) if the device has left an index past the ring's
    /// last slot.
    fn reset(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The posting end of a receive queue, a queue pair's own or a shared one.
///
/// # Safety
///
/// As for [`PostSend`].
pub unsafe trait PostRecv: Any + Send + Sync {
    /// Posts `requests` in order. There is at least one, and their lists fit the queue's capacity.
    ///
    /// # Errors
    ///
    /// The refusal counts the requests that were accepted. The next gives
    /// [`Full`](crate::ErrorKind::Full) if the queue has no room,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) or
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device cannot take it, or the error of
    /// the provider's command.
    ///
    /// # Safety
    ///
    /// The memory that a request names must stay valid until the request has completed.
    #[doc(alias = "ibv_post_recv", alias = "ibv_post_srq_recv")]
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal>;

    /// Posts one request of one scatter entry. If [`post`](Self::post) is inlined, this is that
    /// without its loops.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    unsafe fn post_one(&mut self, id: u64, sge: &Sge) -> Result<()> {
        // SAFETY: the contract is the same.
        Ok(unsafe { self.post(&[RecvRequest { id, sges: slice::from_ref(sge) }]) }?)
    }

    /// Starts afresh after the queue pair has moved to RESET.
    ///
    /// # Errors
    ///
    /// As [`PostSend::reset`].
    fn reset(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Which completion an armed queue announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notify {
    /// The next one.
    Next,
    /// The next receive of a solicited message, or the next failure. siw announces any
    /// completion.
    Solicited,
}

/// How a CQ is armed: by a command, or by a store to a doorbell.
pub trait ArmCq: Send + Sync {
    /// Asks for one completion event.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands). A doorbell cannot fail.
    ///
    /// # Safety
    ///
    /// The CQ must be live.
    #[doc(alias = "ibv_req_notify_cq")]
    unsafe fn arm(&self, notify: Notify) -> Result<()>;
}

/// Gives a resized queue the `new` end, and returns the size that came with it.
///
/// # Errors
///
/// That of `new`. The device has left the old ring whether or not the new one could be mapped, so
/// the queue then gets an end that always fails with it.
pub fn replace_end<E: From<Error>>(end: &mut E, new: Result<(E, u32)>) -> Result<u32> {
    let size = new.as_ref().map(|(_, size)| *size).map_err(Error::clone);
    *end = new.map_or_else(E::from, |(end, _)| end);
    size
}

/// An end that refuses every receive with the error.
impl From<Error> for Box<dyn PostRecv> {
    fn from(error: Error) -> Self {
        Box::new(Broken(error))
    }
}

struct Broken(Error);

// SAFETY: it accepts no request and passes none on.
unsafe impl PostRecv for Broken {
    unsafe fn post(&mut self, _: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        Err(Refusal { accepted: 0, error: self.0.clone() })
    }
}

macro_rules! debug_by_name {
    ($($name:ident),*) => {$(
        impl fmt::Debug for dyn $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}

debug_by_name!(PostSend, PostRecv, ArmCq);
