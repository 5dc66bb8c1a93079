//! Loading libibverbs, and reading its two ways of reporting errors.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{io, mem};

use ib_provider::{Error, ErrorKind, Result};
use ib_sys::command_error;

use crate::abi::prefix::{Context, Cq, Device, Qp, Srq};
use crate::abi::*;

macro_rules! c_string {
    ($text:expr) => {
        const {
            match CStr::from_bytes_with_nul(concat!($text, "\0").as_bytes()) {
                Ok(text) => text,
                Err(_) => panic!("a name holds no NUL"),
            }
        }
    };
}

/// Without a version, `dlsym` may pick a symbol that takes the structs of libibverbs 1.0.
macro_rules! library {
    (
        required { $($version:literal fn $name:ident($($argument:ty),*) $(-> $output:ty)?;)* }
        optional { $($since:literal fn $newer:ident($($parameter:ty),*) -> $result:ty;)* }
    ) => {
        /// The library's functions. It is never unloaded.
        pub(crate) struct Library {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $output)?,)*
            $(pub(crate) $newer: Option<unsafe extern "C" fn($($parameter),*) -> $result>,)*
        }

        impl Library {
            #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
            fn bind(find: impl Fn(&CStr, &CStr) -> Option<NonNull<c_void>>) -> Result<Self> {
                let require = |name: &CStr, version: &CStr| {
                    find(name, version).ok_or_else(|| {
                        unavailable(format!("libibverbs lacks {name:?} at version {version:?}"))
                    })
                };
                // SAFETY: at these versions, each symbol is a function of the type declared for it.
                unsafe {
                    Ok(Self {
                        $($name: mem::transmute(require(c_string!(stringify!($name)), $version)?),)*
                        $($newer: mem::transmute(find(c_string!(stringify!($newer)), $since)),)*
                    })
                }
            }
        }
    };
}

library! {
    required {
        c"IBVERBS_1.0" fn ibv_create_comp_channel(*mut Context) -> *mut CompChannel;
        c"IBVERBS_1.0" fn ibv_destroy_comp_channel(*mut CompChannel) -> c_int;
        c"IBVERBS_1.1" fn ibv_fork_init() -> c_int;
        c"IBVERBS_1.1" fn ibv_get_device_list(*mut c_int) -> *mut *mut Device;
        c"IBVERBS_1.1" fn ibv_free_device_list(*mut *mut Device);
        c"IBVERBS_1.1" fn ibv_open_device(*mut Device) -> *mut Context;
        c"IBVERBS_1.1" fn ibv_close_device(*mut Context) -> c_int;
        c"IBVERBS_1.1" fn ibv_query_device(*mut Context, *mut DeviceAttr) -> c_int;
        c"IBVERBS_1.1" fn ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
        c"IBVERBS_1.1" fn ibv_get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
        c"IBVERBS_1.1" fn ibv_ack_async_event(*mut AsyncEvent);
        c"IBVERBS_1.1" fn ibv_alloc_pd(*mut Context) -> *mut c_void;
        c"IBVERBS_1.1" fn ibv_dealloc_pd(*mut c_void) -> c_int;
        c"IBVERBS_1.1" fn ibv_reg_mr(*mut c_void, *mut c_void, usize, c_uint) -> *mut Mr;
        c"IBVERBS_1.1" fn ibv_dereg_mr(*mut Mr) -> c_int;
        c"IBVERBS_1.1" fn ibv_create_ah(*mut c_void, *mut AhAttr) -> *mut c_void;
        c"IBVERBS_1.1" fn ibv_destroy_ah(*mut c_void) -> c_int;
        c"IBVERBS_1.1" fn ibv_create_cq(*mut Context, c_int, *mut c_void, *mut CompChannel, c_int)
            -> *mut Cq;
        c"IBVERBS_1.1" fn ibv_resize_cq(*mut Cq, c_int) -> c_int;
        c"IBVERBS_1.1" fn ibv_destroy_cq(*mut Cq) -> c_int;
        c"IBVERBS_1.1" fn ibv_get_cq_event(*mut CompChannel, *mut *mut Cq, *mut *mut c_void)
            -> c_int;
        c"IBVERBS_1.1" fn ibv_ack_cq_events(*mut Cq, c_uint);
        c"IBVERBS_1.1" fn ibv_create_qp(*mut c_void, *mut QpInitAttr) -> *mut Qp;
        c"IBVERBS_1.1" fn ibv_modify_qp(*mut Qp, *mut QpAttr, c_uint) -> c_int;
        c"IBVERBS_1.1" fn ibv_query_qp(*mut Qp, *mut QpAttr, c_uint, *mut QpInitAttr) -> c_int;
        c"IBVERBS_1.1" fn ibv_destroy_qp(*mut Qp) -> c_int;
        c"IBVERBS_1.1" fn ibv_attach_mcast(*mut Qp, *const [u64; 2], u16) -> c_int;
        c"IBVERBS_1.1" fn ibv_detach_mcast(*mut Qp, *const [u64; 2], u16) -> c_int;
        c"IBVERBS_1.1" fn ibv_create_srq(*mut c_void, *mut SrqInitAttr) -> *mut Srq;
        c"IBVERBS_1.1" fn ibv_modify_srq(*mut Srq, *mut SrqAttr, c_uint) -> c_int;
        c"IBVERBS_1.1" fn ibv_query_srq(*mut Srq, *mut SrqAttr) -> c_int;
        c"IBVERBS_1.1" fn ibv_destroy_srq(*mut Srq) -> c_int;
    }
    optional {
        c"IBVERBS_1.8" fn ibv_reg_mr_iova2(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut Mr;
        c"IBVERBS_1.12" fn ibv_reg_dmabuf_mr(*mut c_void, u64, usize, u64, c_int, c_uint)
            -> *mut Mr;
    }
}

impl Library {
    /// The library, loaded by the first call.
    pub(crate) fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        LIBRARY.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let find = open(c"libibverbs.so.1")
            .map_err(|cause| unavailable(format!("this device needs libibverbs{cause}")))?;
        Self::bind(find)
    }
}

/// Finds a symbol by its name and its version.
pub(crate) type Find = Box<dyn Fn(&CStr, &CStr) -> Option<NonNull<c_void>>>;

/// Loads a library for good. The error follows its name in a sentence.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
pub(crate) fn open(soname: &CStr) -> Result<Find, String> {
    // SAFETY: the name is a C string, and the library's constructors ask nothing of the caller.
    let handle = unsafe { libc::dlopen(soname.as_ptr(), libc::RTLD_NOW) };
    if handle.is_null() {
        // SAFETY: after a failure this is a C string, valid until this thread's next `dl` call.
        let cause = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
        return Err(format!(
            " ({cause}); install libibverbs1 and ibverbs-providers on Debian or Ubuntu, or \
             libibverbs on Fedora or RHEL"
        ));
    }
    Ok(Box::new(move |name, version| {
        // SAFETY: the handle stays open, and both names are C strings.
        NonNull::new(unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) })
    }))
}

#[cfg(not(all(target_env = "gnu", not(target_feature = "crt-static"))))]
pub(crate) fn open(_: &CStr) -> Result<Find, String> {
    let text = ", which a statically linked or musl program cannot load; link it dynamically \
                against glibc";
    Err(text.into())
}

pub(crate) fn unavailable(text: String) -> Error {
    Error::new(ErrorKind::Unsupported, text)
}

/// Reads a status. Most functions return an errno, some its negative, and some -1 with `errno` set.
#[inline]
pub(crate) fn status(code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(last_error()),
        _ => Err(command_error(code.saturating_abs()).into()),
    }
}

/// Calls a function that returns null and sets `errno` when it fails.
pub(crate) fn created<T>(create: impl FnOnce() -> *mut T) -> Result<NonNull<T>> {
    // Some drivers refuse an argument without setting it.
    // SAFETY: the location is this thread's own, and always valid.
    unsafe { libc::__errno_location().write(libc::EINVAL) };
    NonNull::new(create()).ok_or_else(last_error)
}

#[cold]
fn last_error() -> Error {
    let errno = io::Error::last_os_error().raw_os_error();
    command_error(errno.filter(|&errno| errno != 0).unwrap_or(libc::EINVAL)).into()
}
