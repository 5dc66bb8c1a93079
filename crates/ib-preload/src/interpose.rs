//! Defining a function that hides the C library's, and running code at load.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::Result;

use crate::objects::{look_up, of_c_library};
use crate::signals;

/// The definition of a function that ours hides.
pub(crate) struct Next {
    name: &'static CStr,
    address: AtomicUsize,
    /// The C library's own, if that is what the device's calls are to reach.
    direct: AtomicUsize,
}

impl Next {
    /// `name` must have its NUL.
    pub(crate) const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("it has no NUL") };
        Self { name, address: AtomicUsize::new(0), direct: AtomicUsize::new(0) }
    }

    /// 0 if this C library lacks it.
    pub(crate) fn address(&self) -> usize {
        match (self.direct.load(Relaxed), self.address.load(Relaxed)) {
            (direct @ 1.., _) if signals::is_serving() => direct,
            (_, 0) => self.find(),
            (_, address) => address,
        }
    }

    fn find(&self) -> usize {
        // SAFETY: this handle is always valid.
        let address = unsafe { look_up(libc::RTLD_NEXT, self.name) }.unwrap_or(0);
        self.address.store(address, Relaxed);
        address
    }
}

std::arch::global_asm!(".hidden __start_ibkit_hooks", ".hidden __stop_ibkit_hooks");

/// One for each hook. The linker gathers them, and marks where they start and stop.
fn all() -> &'static [&'static Next] {
    unsafe extern "C" {
        static __start_ibkit_hooks: u8;
        static __stop_ibkit_hooks: u8;
    }
    let (start, stop) = (&raw const __start_ibkit_hooks, &raw const __stop_ibkit_hooks);
    let count = (stop.addr() - start.addr()) / size_of::<&Next>();
    // SAFETY: only `hooks!` puts anything in that section, and each is such a reference.
    unsafe {
        std::slice::from_raw_parts(ptr::with_exposed_provenance(start.expose_provenance()), count)
    }
}

pub(crate) fn is_hooked(name: &CStr) -> bool {
    all().iter().any(|next| next.name == name)
}

/// Looks up each hidden function. If the device is to `bypass` whatever else hides the C library's,
/// it looks that up too.
pub(crate) fn find_all(bypass: bool) {
    for next in all() {
        next.find();
        next.direct.store(bypass.then(|| of_c_library(next.name)).flatten().unwrap_or(0), Relaxed);
    }
}

/// What a function returns when it has set errno.
pub(crate) trait Returned {
    const FAILED: Self;
}

macro_rules! returned {
    ($($type:ty = $failed:expr),*) => {$(
        impl Returned for $type {
            const FAILED: Self = $failed;
        }
    )*};
}
returned!(() = (), c_int = -1, c_long = -1, isize = -1, *mut c_void = libc::MAP_FAILED);
returned!(*mut c_char = ptr::null_mut(), *mut libc::FILE = ptr::null_mut());
returned!(*mut libc::DIR = ptr::null_mut(), *mut libc::dirent = ptr::null_mut());

/// Gives a result the form that C expects.
pub(crate) fn finish<T: Returned>(result: Result<T>) -> T {
    result.unwrap_or_else(|errno| {
        errno.set();
        T::FAILED
    })
}

/// Evaluates an expression when the object is loaded. Other objects' constructors may come first.
macro_rules! at_load {
    ($work:expr) => {
        const _: () = {
            extern "C" fn run() {
                $work;
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static RUN: extern "C" fn() = run;
        };
    };
}

/// Defines C functions: `[name, other_name](parameters) -> type = |next| body;`.
///
/// In the body, which is unsafe, `next` is the function that this one hides. It is looked up at
/// load, because `dlsym` takes the loader's lock. A variadic function is declared with its
/// optional arguments, which 64-bit Linux passes in the same places either way.
macro_rules! hooks {
    ($([$($name:ident),+] $parameters:tt -> $returned:ty = |$next:ident| $body:expr;)*) => {
        $($(hooks!(@one $name $parameters $returned, $next, $body);)+)*
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) $returned:ty, $next:ident, $body:expr) => {
        const _: () = {
            use $crate::interpose::{Next, finish};

            static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
            #[used]
            #[unsafe(link_section = "ibkit_hooks")]
            static LISTED: &Next = &NEXT;

            #[unsafe(no_mangle)]
            #[inline(never)]
            #[allow(clippy::unused_unit)]
            unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> $returned {
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $returned;
                // SAFETY: the hidden function has this one's signature and contract, and the
                // program has kept that contract. Bodies rely on nothing else.
                unsafe {
                    let next: Option<Function> = ::std::mem::transmute(NEXT.address());
                    let Some($next) = next else { return finish(Err(::nix::errno::Errno::ENOSYS)) };
                    $body
                }
            }
        };
    };
}

pub(crate) use {at_load, hooks};
