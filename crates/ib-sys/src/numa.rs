//! Where memory lies.

use std::ptr;

use nix::errno::Errno;

use crate::error::Result;

/// The NUMA node of the page at each address, if it is present. No page is touched.
///
/// # Errors
///
/// `ENOSYS` on a kernel without NUMA, or whatever a sandbox refuses `move_pages` with.
#[doc(alias = "move_pages")]
pub fn numa_nodes<const N: usize>(addresses: [usize; N]) -> Result<[Option<u32>; N]> {
    let (mut nodes, stay) = ([-1 as libc::c_int; N], ptr::null::<libc::c_int>());
    // SAFETY: both arrays have `N` entries, and without a list of targets no page is moved.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_move_pages, 0, N, addresses.as_ptr(), stay, nodes.as_mut_ptr(), 0)
    })?;
    Ok(nodes.map(|node| node.try_into().ok()))
}
