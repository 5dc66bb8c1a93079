//! The structs through which `<infiniband/verbs.h>` calls its extended verbs. They hold the C
//! library's locks, so their layouts depend on it.

use core::ffi::{c_int, c_void};

use ib_uverbs::abi::WcStatus;

use super::prefix::{Context, Cq, Qp};
use super::{CqInitAttrEx, ParentDomainInitAttr};

/// `struct ibv_context`, whole.
#[repr(C)]
pub struct WholeContext {
    pub start: Context,
    pub mutex: libc::pthread_mutex_t,
    /// All ones if a [`VerbsContext`] lies before it.
    pub abi_compat: usize,
}

/// The end of `struct verbs_context`, which grows towards lower addresses. On a 64-bit target it
/// has no padding.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct VerbsContext {
    pub alloc_parent_domain:
        unsafe extern "C" fn(*mut Context, *mut ParentDomainInitAttr) -> *mut c_void,
    pub dealloc_td: unsafe extern "C" fn(*mut c_void) -> c_int,
    /// Its attributes are a mask of 32 bits.
    pub alloc_td: unsafe extern "C" fn(*mut Context, *mut u32) -> *mut c_void,
    between: [usize; 8],
    pub create_cq_ex: unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx) -> *mut Cq,
    older: [usize; 13],
    /// The size of the struct, with the `ibv_context` that follows.
    pub sz: usize,
}

/// Reads a part of the completion that a poll has come to.
pub type Reader = unsafe extern "C" fn(*mut CqEx) -> u32;

/// The start of `struct ibv_cq_ex`.
#[repr(C)]
pub struct CqEx {
    pub start: Cq,
    pub mutex: libc::pthread_mutex_t,
    pub cond: libc::pthread_cond_t,
    pub comp_events_completed: u32,
    pub async_events_completed: u32,
    pub comp_mask: u32,
    pub status: WcStatus,
    pub wr_id: u64,
    /// Its attributes are a mask of 32 bits.
    pub start_poll: unsafe extern "C" fn(*mut CqEx, *mut u32) -> c_int,
    pub next_poll: usize,
    pub end_poll: unsafe extern "C" fn(*mut CqEx),
    pub read_opcode: Reader,
    pub read_vendor_err: Reader,
    pub read_byte_len: Reader,
    pub read_imm_data: Reader,
    pub read_qp_num: Reader,
    pub read_src_qp: usize,
    pub read_wc_flags: Reader,
}

/// The start of `struct ibv_qp_ex`.
#[repr(C)]
pub struct QpEx {
    pub start: Qp,
    pub state: u32,
    pub qp_type: u32,
    pub mutex: libc::pthread_mutex_t,
    pub cond: libc::pthread_cond_t,
    pub events_completed: u32,
    pub comp_mask: u64,
    pub wr_id: u64,
    pub wr_flags: u32,
    builders: [usize; 17],
    pub wr_start: unsafe extern "C" fn(*mut QpEx),
    pub wr_complete: unsafe extern "C" fn(*mut QpEx) -> c_int,
}
