//! Opening and closing memory windows.

use std::ops::Range;
use std::sync::Arc;

use super::{CompletionQueue, Request, SendQueue};
use crate::abi::Access;
use crate::raw::Operation;
use crate::{Buffer, QpControl, RemoteBuffer, Result, Window};

impl SendQueue {
    /// Posts a request that opens `window` onto `range` of its memory, and returns what a peer
    /// needs. A send posted after it may carry that. It completes with `tag` and an empty buffer.
    #[doc(alias = "ibv_bind_mw")]
    pub fn bind(
        &mut self,
        cq: &mut CompletionQueue,
        window: &mut Window,
        range: Range<usize>,
        access: Access,
        tag: u64,
    ) -> Result<RemoteBuffer> {
        window.bind(&mut Binder { queue: self, cq, tag }, range, access)
    }

    /// Posts a request that closes `window`. Its key opens nothing once that has completed.
    ///
    /// Do not unbind a type 2 window that the peer has already closed with a send-and-invalidate:
    /// rxe's kernel driver follows a null pointer then. Drop the window instead.
    pub fn unbind(
        &mut self,
        cq: &mut CompletionQueue,
        window: &mut Window,
        tag: u64,
    ) -> Result<()> {
        window.unbind(&mut Binder { queue: self, cq, tag })
    }
}

/// What a window needs of a send queue.
pub(crate) struct Binder<'a> {
    queue: &'a mut SendQueue,
    cq: &'a mut CompletionQueue,
    tag: u64,
}

impl Binder<'_> {
    pub(crate) fn qp(&self) -> &Arc<QpControl> {
        &self.queue.raw.control
    }

    pub(crate) fn post(&mut self, operation: Operation<'_>) -> Result<()> {
        let mut request = Request::send(Buffer::default()).tag(self.tag);
        request.operation = operation;
        Ok(self.queue.post(self.cq, request)?)
    }
}
