//! A request that does nothing but wait for those before it.
//!
//! rxe carries a bind out at once, and again whenever it retries an earlier request, which fails
//! the queue pair. It ignores the fence flag there. But it holds an invalidation, and so all that follows,
//! until every earlier request has completed, and any queue pair may invalidate any window.

use std::time::{Duration, Instant};

use ib_sys::Deadline;

use crate::abi::{Access, MwType, Wc, WcStatus};
use crate::raw::{self, Operation, SendRequest};
use crate::{CqOptions, Error, ErrorKind, QpControl, QpOptions, RemoteWritable, Result};

/// A bind needs no peer, so only a kernel that is starved of time takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A bound type 2 window that grants nothing, there to be invalidated once.
pub(super) struct Fence(raw::MemoryWindow);

impl Fence {
    /// One for `qp` to invalidate. An idle queue pair of its own binds it.
    pub(super) fn new(qp: &QpControl) -> Result<Self> {
        let pd = qp.pd();
        let mut options = QpOptions::rc().port(qp.port()).send_depth(1).recv_depth(1);
        options.gid_index = qp.options.gid_index;
        let mut cq = raw::CompletionQueue::new(pd.context(), &CqOptions::new(1))?;
        let mut binder = raw::QueuePair::new(pd, &options, &cq, &cq, None)?;
        binder.start()?;
        binder.connect(&binder.address()?)?;

        let memory = RemoteWritable::with_access(pd.buffer(1)?, Access::MW_BIND)?;
        let window = raw::MemoryWindow::new(pd, MwType::TYPE_2)?;
        let binding = window.binding(memory.registration()?, 0, 1, Access::empty());
        // SAFETY: a binding names no local memory.
        unsafe { binder.send.post(&[SendRequest::new(0, Operation::Bind(&binding), &[])]) }?;
        window.commit(&binding);
        window.object.keep((memory, binder));

        let (start, deadline) = (Instant::now(), Deadline::after(PATIENCE));
        let mut wc = [Wc::default()];
        while cq.poll(&mut wc)? == 0 {
            if deadline.has_passed() {
                return Err(Error::new(ErrorKind::TimedOut, "the device never bound a window"));
            }
            std::thread::sleep(start.elapsed() / 4);
        }
        match wc[0].status {
            WcStatus::SUCCESS => Ok(Self(window)),
            status => Err(Error::new(ErrorKind::Completion(status), "a window was not bound: ")),
        }
    }

    pub(super) fn operation(&self) -> Operation<'static> {
        Operation::Invalidate { rkey: self.0.rkey() }
    }
}
