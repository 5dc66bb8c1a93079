//! The verbs that `<infiniband/verbs.h>` calls through the table before an `ibv_context`.

use std::ffi::{c_int, c_void};

use crate::abi::prefix::{Context, Cq};
use crate::abi::{CqInitAttrEx, ParentDomainInitAttr};

/// `struct ibv_context`, whole.
#[repr(C)]
struct WholeContext {
    start: Context,
    mutex: libc::pthread_mutex_t,
    /// All ones if a [`VerbsContext`] lies before it.
    abi_compat: usize,
}

/// The end of `struct verbs_context`, which grows towards lower addresses. On a 64-bit target it has
/// no padding.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct VerbsContext {
    pub(crate) alloc_parent_domain:
        unsafe extern "C" fn(*mut Context, *mut ParentDomainInitAttr) -> *mut c_void,
    pub(crate) dealloc_td: unsafe extern "C" fn(*mut c_void) -> c_int,
    /// Its attributes are a mask of 32 bits.
    pub(crate) alloc_td: unsafe extern "C" fn(*mut Context, *mut u32) -> *mut c_void,
    between: [usize; 8],
    pub(crate) create_cq_ex: unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx) -> *mut Cq,
    older: [usize; 13],
    /// The size of the struct, with the `ibv_context` that follows.
    sz: usize,
}

impl VerbsContext {
    /// `None` if the library is too old.
    ///
    /// # Safety
    ///
    /// The `context` must be open.
    pub(crate) unsafe fn of(context: *mut Context) -> Option<Self> {
        const NEEDED: usize = size_of::<VerbsContext>() + size_of::<WholeContext>();
        // SAFETY: each read is of what the one before has shown to be there. The library fills what a
        // driver lacks with functions that fail, so none is null.
        unsafe {
            let is_extended = (*context.cast::<WholeContext>()).abi_compat == usize::MAX;
            (usize::BITS == 64 && is_extended && context.cast::<usize>().sub(1).read() >= NEEDED)
                .then(|| context.cast::<Self>().sub(1).read())
        }
    }
}
