//! Making up for a doorbell that has failed.
//!
//! The drivers of rxe and siw put a send in a ring, and then announce it with a `write()` that the
//! kernel can refuse. The request cannot be taken back by then.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ib_provider::Handle;
use ib_provider::system::invoke;
use ib_provider::{Error, ErrorKind, Result};
use ib_uverbs::abi::{DriverId, PostSendResp, QpAttrMask, QpState, SendWr};
use ib_uverbs::codec::{AbiVersion, Encoder};

use crate::abi::QpAttr;
use crate::abi::prefix::Qp;
use crate::context::{Opened, pointer};

pub(crate) struct Doorbell {
    pub(crate) opened: Arc<Opened>,
    pub(crate) driver: DriverId,
    pub(crate) qp: Handle,
}

impl Doorbell {
    /// Rings again after `error`. If that is no use, it fails the queue pair so that the requests
    /// come back as flushed, and returns the error for later posts.
    ///
    /// # Safety
    ///
    /// The queue pair must be live.
    #[cold]
    pub(crate) unsafe fn recover(&self, error: Error) -> Result<()> {
        // A change of credentials gives the first. siw gives the second while its state is locked,
        // and once its connection is closing.
        let error = match error.errno() {
            // SAFETY: the contract is the same.
            Some(libc::EACCES | libc::ENOTCONN) => match unsafe { self.ring() } {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
            _ => error,
        };
        let mut attr = QpAttr { qp_state: QpState::ERR.0.into(), ..QpAttr::default() };
        let (modify, mask) = (self.opened.library.ibv_modify_qp, QpAttrMask::STATE.bits());
        // SAFETY: the queue pair is live.
        unsafe { modify(pointer(self.qp), &mut attr, mask) };
        Err(match error.errno() {
            Some(errno @ libc::ENOTCONN) => {
                Error::new(ErrorKind::Disconnected, "the connection has ended").with_errno(errno)
            }
            _ => error.during("post after a failed doorbell"),
        })
    }

    /// # Safety
    ///
    /// As for [`recover`](Self::recover).
    unsafe fn ring(&self) -> Result<()> {
        let mut command = [0; Encoder::post_len::<SendWr>(0, 0)];
        let mut response = PostSendResp::default();
        let address = (&raw mut response).expose_provenance() as u64;
        // SAFETY: the queue pair is live, and its context keeps the file open. The response
        // outlives the call, and is the command's only address.
        unsafe {
            let qp = (*pointer::<Qp>(self.qp)).handle;
            let command =
                Encoder::new(AbiVersion::V6).post_send(&mut command, qp, &[], &[], address)?;
            invoke(BorrowedFd::borrow_raw(self.opened.command_fd), self.driver, command)
        }
    }
}
