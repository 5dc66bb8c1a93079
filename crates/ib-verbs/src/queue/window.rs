//! Opening and closing memory windows.

use std::ops::Range;
use std::sync::Arc;

use super::{Attachment, CompletionQueue, Request, SendQueue};
use crate::abi::{Access, QpState, QpType};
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

    /// Whether the device may yet send an earlier request again.
    pub(crate) fn may_retry(&self) -> Result<bool> {
        let (qp, account) = (self.qp(), self.cq.account(self.queue.seat)?);
        let active = qp.kind() == QpType::RC && qp.state.get() != QpState::ERR;
        Ok(active && self.cq.ledger.outstanding_on(account) > 0)
    }

    /// Fails unless there is room for two requests. One will do behind unsignalled sends, as only
    /// another request can release their room.
    pub(crate) fn check_room_for_two(&mut self) -> Result<()> {
        let (account, ledger) = (self.cq.account(self.queue.seat)?, &mut self.cq.ledger);
        match ledger.send_room(account) {
            1 if ledger.is_open_ended(account) => Ok(()),
            room @ ..2 => Err(ledger.full(account, room)),
            _ => Ok(()),
        }
    }

    /// Posts `operation`, and returns its id.
    pub(crate) fn post(&mut self, operation: Operation<'_>) -> Result<u64> {
        let id = self.cq.ledger.next_id(self.cq.account(self.queue.seat)?);
        let mut request = Request::send(Buffer::default()).tag(self.tag);
        request.operation = operation;
        self.queue.post(self.cq, request)?;
        Ok(id)
    }

    /// `id` must be that of the last post.
    pub(crate) fn attach(&mut self, id: u64, attachment: Attachment) {
        self.cq.ledger.attach(id, attachment);
    }
}
