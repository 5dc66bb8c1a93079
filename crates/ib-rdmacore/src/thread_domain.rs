//! Queue pairs whose posts take no lock.
//!
//! A posting end has one owner, so the driver's locks protect nothing. In a thread domain, libmlx5
//! leaves out those of the send queue, the receive queue and the doorbell register. No other verb that
//! this provider calls takes them, so the two queues may still be used on two threads. Other drivers
//! have not been read for that, and keep their locks.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ib_provider::{Handle, Result};
use ib_sys::lock;

use crate::abi::ParentDomainInitAttr;
use crate::abi::extended::VerbsContext;
use crate::abi::prefix::Qp;
use crate::context::{Opened, handle, pointer};

/// How many queue pairs of a context get one. Each takes a doorbell register, of which an adapter has
/// some thousands for all its processes.
const LIMIT: usize = 16;

pub(crate) struct ThreadDomains {
    opened: Arc<Opened>,
    verbs: VerbsContext,
    /// The thread domain and the parent domain of each queue pair that has them.
    of_qps: Mutex<HashMap<Handle, [Handle; 2]>>,
}

impl ThreadDomains {
    /// The `verbs` are those of the context.
    pub(crate) fn new(opened: Arc<Opened>, verbs: VerbsContext) -> Self {
        Self { opened, verbs, of_qps: Mutex::default() }
    }

    /// Calls `create` with a parent domain of `pd` that has a thread domain of its own, or with `pd`
    /// itself if none is to be had.
    ///
    /// # Safety
    ///
    /// `pd` must be live.
    pub(crate) unsafe fn create_qp(
        &self,
        pd: Handle,
        create: impl FnOnce(Handle) -> Result<NonNull<Qp>>,
    ) -> Result<NonNull<Qp>> {
        let mut of_qps = lock(&self.of_qps);
        // SAFETY: the contract is the same.
        let Some(domains) = (of_qps.len() < LIMIT).then(|| unsafe { self.allocate(pd) }).flatten()
        else {
            drop(of_qps);
            return create(pd);
        };
        create(domains[1])
            .inspect(|&qp| _ = of_qps.insert(handle(qp), domains))
            // SAFETY: nothing has been made in them.
            .inspect_err(|_| unsafe { self.free(domains) })
    }

    /// Calls `destroy`, and frees the domains of `qp` if that succeeds.
    ///
    /// # Safety
    ///
    /// The queue pair must be gone if it does.
    pub(crate) unsafe fn destroy_qp(
        &self,
        qp: Handle,
        destroy: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Taken first, since another thread's new queue pair may get this address.
        let Some(domains) = lock(&self.of_qps).remove(&qp) else { return destroy() };
        destroy()
            // SAFETY: the contract is the same.
            .inspect(|()| unsafe { self.free(domains) })
            .inspect_err(|_| _ = lock(&self.of_qps).insert(qp, domains))
    }

    /// # Safety
    ///
    /// `pd` must be live.
    unsafe fn allocate(&self, pd: Handle) -> Option<[Handle; 2]> {
        let (VerbsContext { alloc_parent_domain, dealloc_td, alloc_td, .. }, context) =
            (self.verbs, self.opened.context());
        // SAFETY: the context is open, and the attributes are ours.
        unsafe {
            let td = handle(NonNull::new(alloc_td(context, &mut 0))?);
            let mut attr =
                ParentDomainInitAttr { pd: pd.0 as usize, td: td.0 as usize, ..Default::default() };
            let parent = NonNull::new(alloc_parent_domain(context, &mut attr));
            if parent.is_none() {
                dealloc_td(pointer(td));
            }
            Some([td, handle(parent?)])
        }
    }

    /// # Safety
    ///
    /// They must be from [`allocate`](Self::allocate), and unused.
    unsafe fn free(&self, [td, parent]: [Handle; 2]) {
        // SAFETY: the contract is the same. Neither fails unless it is in use.
        unsafe {
            (self.opened.library.ibv_dealloc_pd)(pointer(parent));
            (self.verbs.dealloc_td)(pointer(td));
        }
    }
}
