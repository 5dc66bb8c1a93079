//! The structs and numbers of Linux and of its C library that the `libc` crate lacks.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;

/// RDMA netlink's requests about devices, from `<rdma/rdma_netlink.h>`.
///
/// In C each name begins with `RDMA_NLDEV_`. A command here is a message's whole type, which has
/// `RDMA_NL_NLDEV` in its upper six bits.
pub mod nldev {
    const CLIENT: u16 = 5 << 10;

    /// Lists the devices.
    pub const CMD_GET: u16 = CLIENT | 1;
    /// Asks for the settings of the whole subsystem.
    pub const CMD_SYS_GET: u16 = CLIENT | 6;
    /// Asks for a client's device file.
    pub const CMD_GET_CHARDEV: u16 = CLIENT | 15;
    /// A `u32`: the device's index.
    pub const ATTR_DEV_INDEX: u16 = 1;
    /// A string: the device's name.
    pub const ATTR_DEV_NAME: u16 = 2;
    /// A string: the client's name, such as `uverbs`.
    pub const ATTR_CHARDEV_TYPE: u16 = 69;
    /// A `u32`: an `rdma_driver_id`.
    pub const ATTR_UVERBS_DRIVER_ID: u16 = 73;
    /// A `u8`: whether a forked child gets copies of pinned pages. Since Linux 5.13.
    pub const SYS_ATTR_COPY_ON_FORK: u16 = 93;
}

/// A route's gateway of the other family, after two bytes that name that family.
pub const RTA_VIA: u16 = 18;
/// The bit of an IPv4 header's fragment word that forbids fragments.
pub const IP_DF: u16 = 0x4000;
/// The state in which a thread's cancellation waits.
pub const PTHREAD_CANCEL_DISABLE: c_int = 1;
/// The version of `capset` that takes two records of three words each.
pub const LINUX_CAPABILITY_VERSION_3: u32 = 0x2008_0522;
/// Valgrind's client request that turns a thread's reports off, or on again.
pub const VG_CHANGE_ERR_DISABLEMENT: usize = 0x1801;
/// Memcheck's client request that marks bytes as initialised.
pub const VG_MAKE_MEM_DEFINED: usize = 0x4d43_0002;

/// The list of futexes that the kernel marks when a thread ends.
#[derive(Debug)]
#[doc(alias = "robust_list_head")]
#[repr(C)]
pub struct RobustListHead {
    /// The address of the first entry. The last entry leads back here.
    pub list: AtomicUsize,
    /// The bytes from an entry to its futex.
    pub futex_offset: AtomicUsize,
    /// The address of an entry that is being added or removed, or 0.
    pub list_op_pending: AtomicUsize,
}

/// glibc's `glob_t`, with the members that the `libc` crate keeps private.
#[derive(Debug)]
#[doc(alias = "glob_t")]
#[repr(C)]
#[allow(missing_docs, reason = "each field is the C member of its name")]
pub struct Glob {
    pub gl_pathc: usize,
    pub gl_pathv: *const (),
    pub gl_offs: usize,
    pub gl_flags: c_int,
    pub gl_closedir: *const (),
    pub gl_readdir: *const (),
    pub gl_opendir: *const (),
    pub gl_lstat: *const (),
    pub gl_stat: *const (),
}
