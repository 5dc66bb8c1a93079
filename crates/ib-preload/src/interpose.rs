//! Defining a function that hides the C library's, and running code at load.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use nix::Result;

/// The definition of a function that ours hides.
pub(crate) struct Next {
    /// With its NUL.
    pub(crate) name: &'static str,
    pub(crate) address: AtomicPtr<c_void>,
}

impl Next {
    /// Null if this C library lacks it.
    pub(crate) fn address(&self) -> *mut c_void {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            // SAFETY: the name is a C string.
            unsafe {
                address = libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast());
                if address.is_null() {
                    // The program must not find our failure there.
                    libc::dlerror();
                }
            }
            self.address.store(address, Relaxed);
        }
        address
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
            use $crate::interpose::{Next, at_load, finish};

            static NEXT: Next = Next {
                name: concat!(stringify!($name), "\0"),
                address: ::std::sync::atomic::AtomicPtr::new(::std::ptr::null_mut()),
            };
            at_load!(NEXT.address());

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
