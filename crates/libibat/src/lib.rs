//! The functions of `<infiniband/at.h>`, which documents them.
//!
//! Each makes the command that the original library wrote to `/dev/infiniband/uat`, and executes it
//! on a [`Service`](ibkit::at::Service) in this process. Rust programs use [`ibkit::at`] instead.

mod devices;
mod events;
mod library;
mod path;
mod program;

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};

use ibkit::Gid;
use ibkit::at::abi::*;
use ibkit::at::codec::Command;
use zerocopy::big_endian::U32;

pub use self::events::{ib_at_callback_get, ib_at_callback_get_timed};
use self::library::{Library, execute, returned};
pub use self::path::SaPathRec;

/// An IPv4 address, which C passes in network order.
fn ip(address: u32) -> U32 {
    U32::from_bytes(address.to_ne_bytes())
}

/// Finds the route to an address.
///
/// # Safety
///
/// Each pointer must be null or valid, and the output must stay so until the request's callback
/// runs or `ib_at_status` reports its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ib_at_route_by_ip(
    dst_ip: u32,
    src_ip: u32,
    tos: c_int,
    flags: u16,
    ib_route: *mut IbRoute,
    async_comp: *mut Completion,
) -> c_int {
    let command = RouteByIp {
        dst_ip: ip(dst_ip),
        src_ip: ip(src_ip),
        tos,
        flags: RouteFlags::from_bits_retain(flags),
        ib_route: ib_route.expose_provenance(),
        async_comp: async_comp.expose_provenance(),
        ..RouteByIp::default()
    };
    // SAFETY: the command's pointers are the caller's.
    returned(unsafe { execute(Command::RouteByIp(command)) })
}

/// Finds the paths of a route.
///
/// # Safety
///
/// As for [`ib_at_route_by_ip`]. `path_arr` must have `npath` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ib_at_paths_by_route(
    ib_route: *mut IbRoute,
    mpath_type: u32,
    path_arr: *mut SaPathRec,
    npath: c_int,
    async_comp: *mut Completion,
    req_id: *mut u64,
) -> c_int {
    let command = PathsByRoute {
        ib_route: ib_route.expose_provenance(),
        mpath_type: Multipath(mpath_type),
        path_arr: path_arr.expose_provenance(),
        npath,
        async_comp: async_comp.expose_provenance(),
        response: req_id.expose_provenance() as u64,
        ..PathsByRoute::default()
    };
    // SAFETY: the command's pointers are the caller's, and its response is one `u64`.
    returned(unsafe { execute(Command::PathsByRoute(command)) })
}

/// Finds the addresses of a port.
///
/// # Safety
///
/// As for [`ib_at_route_by_ip`]. `dst_ips` must have `nips` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ib_at_ips_by_gid(
    gid: *mut Gid,
    dst_ips: *mut u32,
    nips: c_int,
    async_comp: *mut Completion,
) -> c_int {
    let command = IpsByGid {
        gid: gid.expose_provenance(),
        dst_ips: dst_ips.expose_provenance(),
        nips,
        async_comp: async_comp.expose_provenance(),
        ..IpsByGid::default()
    };
    // SAFETY: the command's pointers are the caller's.
    returned(unsafe { execute(Command::IpsByGid(command)) })
}

/// Lists the local addresses in a subnet.
///
/// # Safety
///
/// `dst_ips` must be null or have `nips` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ib_at_ips_by_subnet(
    network: u32,
    netmask: u32,
    dst_ips: *mut u32,
    nips: c_int,
) -> c_int {
    let (network, netmask, dst_ips) = (ip(network), ip(netmask), dst_ips.expose_provenance());
    let command = IpsBySubnet { network, netmask, dst_ips, nips, ..IpsBySubnet::default() };
    // SAFETY: the command's pointer is the caller's.
    returned(unsafe { execute(Command::IpsBySubnet(command)) })
}

/// Forgets a route's paths, or all.
///
/// # Safety
///
/// `ib_route` must be null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ib_at_invalidate_paths(ib_route: *mut IbRoute) -> c_int {
    let command = InvalidatePaths { ib_route: ib_route.expose_provenance() };
    // SAFETY: the command's pointer is the caller's.
    returned(unsafe { execute(Command::InvalidatePaths(command)) })
}

/// Ends a pending request.
#[unsafe(no_mangle)]
pub extern "C" fn ib_at_cancel(req_id: u64) -> c_int {
    // SAFETY: the command has no pointer.
    returned(unsafe { execute(Command::Cancel(Cancel { req_id })) }).max(-1)
}

/// Tells how far a request has come.
#[unsafe(no_mangle)]
pub extern "C" fn ib_at_status(req_id: u64) -> c_int {
    // SAFETY: the command has no pointer.
    returned(unsafe { execute(Command::Status(GetStatus { req_id })) })
}

/// The descriptor that is readable while a callback is due.
#[unsafe(no_mangle)]
pub extern "C" fn ib_at_get_fd() -> c_int {
    returned(Library::with(|library| Ok(library.service.as_fd().as_raw_fd())))
}
