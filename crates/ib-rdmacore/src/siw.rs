//! Keeping siw's queues off the one offset at which libsiw cannot map them.
//!
//! The kernel gives each queue the lowest free offset in the device file, and libsiw takes the offset
//! `SIW_INVAL_UOBJ_KEY`, 0x90000, for a failure. The queue is destroyed, the next one gets the same
//! offset, and so a context stops at about 48 small connections. A CQ that spans it prevents that.

use std::ptr;
use std::sync::Arc;

use ib_provider::Handle;

use crate::context::{Opened, handle, pointer};
use crate::library::created;

/// Takes 1 MiB of offsets, at 32 bytes a CQE.
const ENTRIES: i32 = 32_768;

/// A CQ that is never used.
pub(crate) struct Spacer(Arc<Opened>, Handle);

impl Spacer {
    /// It is `None` if the CQ cannot be made, and the context may then still serve.
    pub(crate) fn new(opened: &Arc<Opened>) -> Option<Self> {
        let create = opened.library.ibv_create_cq;
        // SAFETY: the context is open, and a CQ needs neither a pointer of its user's nor a channel.
        let cq = created(|| unsafe {
            create(opened.context(), ENTRIES, ptr::null_mut(), ptr::null_mut(), 0)
        });
        Some(Self(opened.clone(), handle(cq.ok()?)))
    }
}

impl Drop for Spacer {
    fn drop(&mut self) {
        // SAFETY: the CQ is live and has no user, and this keeps its context open.
        unsafe { (self.0.library.ibv_destroy_cq)(pointer(self.1)) };
    }
}
