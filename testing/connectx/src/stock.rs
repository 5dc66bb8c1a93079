//! Putting stock libibverbs and libmlx5 on an [`Adapter`].
//!
//! [`interpose!`](crate::interpose) defines the functions of the C library by which they reach the
//! kernel. While a thread is [posing](Adapter::pose), those show it a sysfs tree and a device file of
//! the adapter's, and no real device. Commands and mappings of that file then come here.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex, Weak};
use std::{io, ptr, slice};

use ib_provider::system::{KernelDevice, System};
use ib_provider::uverbs::Channel;
use ib_provider::{Error, ErrorKind, Provider, Result};
use ib_sys::lock;
use tempfile::TempDir;

use crate::{Adapter, Side};

/// The C library's types, for [`interpose!`](crate::interpose).
pub use libc;

const MODALIAS: &str = "pci:v000015B3d0000101Bsv000015B3sd00000001bc02sc07i00";
const FILES: [(&str, &str); 9] = [
    ("infiniband_verbs/abi_version", "6"),
    ("infiniband_verbs/uverbs0/ibdev", "mlx5_0"),
    ("infiniband_verbs/uverbs0/abi_version", "1"),
    // The number of /dev/null, which stands for the device file.
    ("infiniband_verbs/uverbs0/dev", "1:3"),
    ("infiniband_verbs/uverbs0/device/modalias", MODALIAS),
    ("infiniband/mlx5_0/device/modalias", MODALIAS),
    ("infiniband/mlx5_0/node_type", "1: CA"),
    ("infiniband/mlx5_0/ports/1/gids/0", "fe80:0000:0000:0000:0000:0000:0000:0001"),
    ("infiniband/mlx5_0/ports/1/gid_attrs/types/0", "RoCE v2"),
];

struct Pose {
    adapter: Adapter,
    environment: Vec<(&'static CStr, CString)>,
}

thread_local! {
    static POSE: RefCell<Option<Pose>> = const { RefCell::new(None) };
}

/// The adapter behind each device file that is open.
static OPEN: Mutex<Vec<(c_int, Adapter, Arc<Tree>)>> = Mutex::new(Vec::new());

/// The sysfs tree. libibverbs reads its path once, so a process's trees all have the same.
struct Tree(TempDir);

static TREE: Mutex<Weak<Tree>> = Mutex::new(Weak::new());

impl Tree {
    /// Call it, and drop the result, only with [`OPEN`] locked.
    fn get() -> io::Result<Arc<Self>> {
        let mut known = lock(&TREE);
        if let Some(tree) = known.upgrade() {
            return Ok(tree);
        }
        static NAME: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
            format!("ibkit-connectx-{}-{}", std::process::id(), now.as_nanos())
        });
        let root = tempfile::Builder::new().prefix(&*NAME).rand_bytes(0).tempdir()?;
        for (name, text) in FILES {
            let path = root.path().join("class").join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, format!("{text}\n"))?;
        }
        symlink("mlx5_core", root.path().join("class/infiniband/mlx5_0/device/driver"))?;
        fs::create_dir(root.path().join("infiniband"))?;
        symlink("/dev/null", root.path().join("infiniband/uverbs0"))?;
        let tree = Arc::new(Self(root));
        *known = Arc::downgrade(&tree);
        Ok(tree)
    }
}

impl Adapter {
    /// Runs `then`, in which libibverbs finds this adapter alone, as the device that is passed. libmlx5
    /// sees only these `settings` of its own in the environment.
    pub fn pose<T>(
        &self,
        settings: &[(&'static CStr, &CStr)],
        then: impl FnOnce(&KernelDevice) -> Result<T>,
    ) -> Result<T> {
        // libmlx5 keeps some settings in globals.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let tree = with_open(|_| Tree::get())?;
        let root = tree.0.path();
        let sysfs = CString::new(root.as_os_str().as_bytes()).map_err(io::Error::from)?;
        let environment = settings.iter().map(|&(name, value)| (name, value.into()));
        let environment = environment.chain([(c"SYSFS_PATH", sysfs)]).collect();
        POSE.set(Some(Pose { adapter: self.clone(), environment }));
        let outcome = System::at(root, root).devices().and_then(|devices| {
            then(
                devices
                    .first()
                    .ok_or_else(|| Error::new(ErrorKind::NotFound, "the tree is gone"))?,
            )
        });
        POSE.set(None);
        with_open(|_| drop(tree));
        outcome
    }

    /// Starts its context. For [`Side::Stock`], the `settings` are as in [`pose`](Self::pose).
    pub fn open(
        &self,
        side: Side,
        settings: &[(&'static CStr, &CStr)],
    ) -> Result<Box<dyn Provider>> {
        match side {
            Side::Native => self.0.open(),
            Side::Stock => self.pose(settings, ib_rdmacore::open),
        }
    }
}

thread_local! {
    /// Whether this thread has [`OPEN`] locked, so that its own calls pass the hooks by.
    static IS_INSIDE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

fn with_open<T>(then: impl FnOnce(&mut Vec<(c_int, Adapter, Arc<Tree>)>) -> T) -> T {
    IS_INSIDE.set(true);
    let outcome = then(&mut lock(&OPEN));
    IS_INSIDE.set(false);
    outcome
}

fn behind(fd: c_int) -> Option<Adapter> {
    if IS_INSIDE.get() || fd <= libc::STDERR_FILENO {
        return None;
    }
    with_open(|open| open.iter().find(|it| it.0 == fd).map(|it| it.1.clone()))
}

fn posing<T>(then: impl FnOnce(&Pose) -> Option<T>) -> Option<T> {
    POSE.try_with(|pose| then(pose.try_borrow().ok()?.as_ref()?)).ok()?
}

fn fail(errno: c_int) -> c_int {
    nix::errno::Errno::set_raw(errno);
    -1
}

/// The hooks. Each takes the arguments of its function, and gives its result unless the call should
/// go to the kernel.
#[allow(clippy::missing_safety_doc, missing_docs, reason = "each is as the C library's")]
pub mod hooks {
    use super::*;

    /// The adapter whose device file `path` is.
    unsafe fn device(path: *const c_char) -> Option<Adapter> {
        // SAFETY: a path is a C string.
        let is_node =
            || unsafe { CStr::from_ptr(path) }.to_bytes().starts_with(b"/dev/infiniband/");
        posing(|pose| is_node().then(|| pose.adapter.clone()))
    }

    pub unsafe fn getenv(name: *const c_char) -> Option<*mut c_char> {
        // SAFETY: a name is a C string.
        let name = unsafe { CStr::from_ptr(name) };
        let value =
            posing(|pose| Some(pose.environment.iter().find(|it| it.0 == name)?.1.as_ptr()));
        value.or(name.to_bytes().starts_with(b"MLX5_").then(ptr::null)).map(<*const _>::cast_mut)
    }

    pub unsafe fn socket(domain: c_int, _: c_int, protocol: c_int) -> Option<c_int> {
        let is_rdma = (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA);
        posing(|_| is_rdma.then(|| fail(libc::EPROTONOSUPPORT)))
    }

    pub unsafe fn stat(path: *const c_char, status: *mut libc::stat) -> Option<c_int> {
        // SAFETY: the contract is the same.
        unsafe {
            device(path).map(|_| libc::fstatat(libc::AT_FDCWD, c"/dev/null".as_ptr(), status, 0))
        }
    }

    /// What `stat` is to a library that was built for a glibc before 2.33.
    pub unsafe fn __xstat(_: c_int, path: *const c_char, status: *mut libc::stat) -> Option<c_int> {
        // SAFETY: the contract is the same.
        unsafe { stat(path, status) }
    }

    pub unsafe fn open(path: *const c_char, _: c_int, _: libc::mode_t) -> Option<c_int> {
        // SAFETY: the contract is the same.
        let adapter = unsafe { device(path) }?;
        let opened = with_open(|open| {
            let (tree, fd) = (Tree::get()?, File::open("/dev/null")?.into_raw_fd());
            open.push((fd, adapter, tree));
            io::Result::Ok(fd)
        });
        Some(opened.unwrap_or_else(|error| fail(error.raw_os_error().unwrap_or(libc::EIO))))
    }

    pub unsafe fn close(fd: c_int) -> Option<c_int> {
        behind(fd).inspect(|_| with_open(|open| open.retain(|it| it.0 != fd)));
        None
    }

    pub unsafe fn write(fd: c_int, bytes: *const c_void, len: usize) -> Option<isize> {
        // SAFETY: the bytes are a command of libibverbs', which answers for its addresses.
        let outcome = unsafe { behind(fd)?.command(slice::from_raw_parts(bytes.cast(), len)) };
        Some(
            outcome.map_or_else(
                |it| fail(it.errno().unwrap_or(libc::EIO)) as isize,
                |()| len as isize,
            ),
        )
    }

    pub unsafe fn mmap(
        at: *mut c_void,
        len: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: libc::off_t,
    ) -> Option<*mut c_void> {
        let adapter = behind(fd)?;
        if adapter.file().metadata().is_ok_and(|it| offset as u64 >= it.len()) {
            fail(libc::EINVAL);
            return Some(libc::MAP_FAILED);
        }
        // SAFETY: the contract is the same.
        Some(unsafe { libc::mmap(at, len, protection, flags, adapter.file().as_raw_fd(), offset) })
    }
}

/// Defines the C library's functions for the whole program, so that [`Adapter::pose`] works. Each
/// tries its [hook](hooks), and then the function that it hides.
#[macro_export]
macro_rules! interpose {
    () => {
        const _: () = {
            use ::std::ffi::{c_char, c_int, c_void};
            use $crate::stock::libc;

            $crate::interpose! {
                getenv(name: *const c_char) -> *mut c_char;
                socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
                stat(path: *const c_char, status: *mut libc::stat) -> c_int;
                __xstat(version: c_int, path: *const c_char, status: *mut libc::stat) -> c_int;
                open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int;
                close(fd: c_int) -> c_int;
                write(fd: c_int, bytes: *const c_void, len: usize) -> isize;
                mmap(at: *mut c_void, len: usize, prot: c_int, flags: c_int, fd: c_int, offset: libc::off_t)
                    -> *mut c_void;
            }
        };
    };
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: the arguments are those of the C library's function, which has this type.
            unsafe {
                $crate::stock::hooks::$name($($argument),*).unwrap_or_else(|| {
                    let name = concat!(stringify!($name), "\0").as_ptr().cast();
                    let next = libc::dlsym(libc::RTLD_NEXT, name);
                    ::std::mem::transmute::<*mut c_void, Function>(next)($($argument),*)
                })
            }
        }
    )+};
}
