//! What the device allocates under a checker.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use super::{reachable, threads};
use crate::objects::{Object, global, of_c_library};

type Block = *mut c_void;

#[derive(Clone, Copy)]
struct Allocator {
    malloc: unsafe extern "C" fn(usize) -> Block,
    calloc: unsafe extern "C" fn(usize, usize) -> Block,
    realloc: unsafe extern "C" fn(Block, usize) -> Block,
    posix_memalign: unsafe extern "C" fn(*mut Block, usize, usize) -> c_int,
    free: unsafe extern "C" fn(Block),
}

impl Allocator {
    #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    fn found_by(find: fn(&CStr) -> Option<usize>) -> Option<Self> {
        // SAFETY: the functions of these names have these signatures.
        unsafe {
            Some(Self {
                malloc: transmute(find(c"malloc")?),
                calloc: transmute(find(c"calloc")?),
                realloc: transmute(find(c"realloc")?),
                posix_memalign: transmute(find(c"posix_memalign")?),
                free: transmute(find(c"free")?),
            })
        }
    }
}

/// The program's, and the one for the device's threads.
static ALLOCATORS: OnceLock<Option<[Allocator; 2]>> = OnceLock::new();

fn find_allocators() -> Option<[Allocator; 2]> {
    let find = || Some([Allocator::found_by(global)?, Allocator::found_by(of_c_library)?]);
    *ALLOCATORS.get_or_init(find)
}

/// Has the C library keep to its own allocator on the device's threads, as in `opendir`.
/// ThreadSanitizer's would crash on a thread that it does not know.
pub(super) fn divide_c_library() {
    let Some((_, library)) = find_allocators().zip(Object::find(|it| it.is_named("libc.so")))
    else {
        return;
    };
    for import in library.imports() {
        if let Some(function) = stand_in::<false>(import.name) {
            // SAFETY: on the program's threads it calls the same function as before. What the
            // device's threads have the library allocate, they also free.
            unsafe { import.redirect(function) };
        }
    }
}

/// A function to stand in for `name`, which keeps the device's blocks within memcheck's reach. It
/// would report those that a forked child leaves alone, and those that are known only by an inner address.
pub(super) fn listing(name: &CStr) -> Option<usize> {
    find_allocators().and(stand_in::<true>(name))
}

/// Its functions have the contracts of C's. If it `LISTS`, it has only the program's allocator.
struct StandIn<const LISTS: bool>;

impl<const LISTS: bool> StandIn<LISTS> {
    fn allocator() -> Allocator {
        let both = ALLOCATORS.wait().expect("nothing is redirected without them");
        both[usize::from(!LISTS && threads::is_the_devices())]
    }

    fn note(block: Block) -> Block {
        if LISTS {
            reachable::add(block);
        }
        block
    }

    fn forget(block: Block) -> Block {
        if LISTS {
            reachable::remove(block);
        }
        block
    }

    unsafe extern "C" fn malloc(len: usize) -> Block {
        // SAFETY: the contract is the same.
        Self::note(unsafe { (Self::allocator().malloc)(len) })
    }

    unsafe extern "C" fn calloc(count: usize, len: usize) -> Block {
        // SAFETY: the contract is the same.
        Self::note(unsafe { (Self::allocator().calloc)(count, len) })
    }

    unsafe extern "C" fn realloc(block: Block, len: usize) -> Block {
        // SAFETY: the contract is the same.
        Self::note(unsafe { (Self::allocator().realloc)(Self::forget(block), len) })
    }

    unsafe extern "C" fn posix_memalign(block: *mut Block, alignment: usize, len: usize) -> c_int {
        // SAFETY: the contract is the same, and a success has written the address.
        unsafe {
            let result = (Self::allocator().posix_memalign)(block, alignment, len);
            if result == 0 {
                Self::note(*block);
            }
            result
        }
    }

    unsafe extern "C" fn free(block: Block) {
        // SAFETY: the contract is the same.
        unsafe { (Self::allocator().free)(Self::forget(block)) }
    }
}

fn stand_in<const LISTS: bool>(name: &CStr) -> Option<usize> {
    let function = match name.to_bytes() {
        b"malloc" => StandIn::<LISTS>::malloc as *const (),
        b"calloc" => StandIn::<LISTS>::calloc as _,
        b"realloc" => StandIn::<LISTS>::realloc as _,
        b"posix_memalign" => StandIn::<LISTS>::posix_memalign as _,
        b"free" => StandIn::<LISTS>::free as _,
        _ => return None,
    };
    Some(function.expose_provenance())
}
