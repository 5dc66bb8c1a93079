//! The functions of `program.c`.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;

/// Holds the path of the shared object.
pub(crate) const VARIABLE: &str = "IBKIT_TEST_PROGRAM";

pub(crate) type Pointer = *mut c_void;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: neither it nor libibverbs has a constructor that asks anything of the caller.
    unsafe { Library::new(std::env::var_os(VARIABLE).unwrap()) }.unwrap()
});

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) $(-> $output:ty)?;)*) => {$(
        pub(crate) unsafe fn $name($($argument: $ty),*) $(-> $output)? {
            type Function = unsafe extern "C" fn($($ty),*) $(-> $output)?;
            // SAFETY: the function has this type, and the caller answers for the pointers.
            unsafe { LIBRARY.get::<Function>(stringify!($name).as_bytes()).unwrap()($($argument),*) }
        }
    )*};
}

functions! {
    fn open_context() -> Pointer;
    fn close_context(context: Pointer) -> c_int;
    fn alloc_pd(context: Pointer) -> Pointer;
    fn dealloc_pd(pd: Pointer) -> c_int;
    fn reg_mr(pd: Pointer, address: *mut u8, len: usize) -> Pointer;
    fn dereg_mr(mr: Pointer) -> c_int;
    fn rkey_of(mr: Pointer) -> u32;
    fn blocks(context: Pointer) -> c_int;
    fn as_of_another_library(context: Pointer) -> Pointer;
    fn read_event(context: Pointer, kind: u32, object_context: &mut usize) -> Pointer;
    fn ack_event(event: Pointer);
    fn copy(from_mr: Pointer, from: *const u8, to_mr: Pointer, to: *mut u8, len: u32, gid_index: u8, number: u64) -> Pointer;
    fn destroy_copier(qp: Pointer);
}
