//! Forks under a kernel that does not copy pinned pages.
//!
//! A pipe stands in for the device. `vmsplice` holds a page as such a kernel's registration does,
//! by a plain reference, so after a fork and a write the pipe has the old page.

use std::io::{PipeReader, Read};
use std::os::fd::AsRawFd;
use std::ptr;

use ib_sys::Mapping;
use ib_verbs::{Access, ProtectionDomain, Result, raw};

use crate::stand_in::*;
use crate::tree::Tree;

fn on_old_kernel(name: &str) -> Result<ProtectionDomain> {
    // SAFETY: the call takes no pointer. It makes `uname` give this thread a version of 2.6.
    unsafe { libc::personality(libc::UNAME26 as _) };
    let tree = Tree::new(name);
    tree.add("mlx5_0", 0);
    StandIn::device(&[Port::UP])?.0.found_as(&tree.only_device()).open()?.create_pd()
}

/// Takes hold of the page under a byte.
fn pin(byte: *const u8) -> PipeReader {
    let (reader, writer) = std::io::pipe().unwrap();
    let range = libc::iovec { iov_base: byte.cast_mut().cast(), iov_len: 1 };
    // SAFETY: the kernel checks the range, and only reads it.
    assert_eq!(unsafe { libc::vmsplice(writer.as_raw_fd(), &range, 1, 0) }, 1);
    reader
}

fn seen(mut device: PipeReader) -> u8 {
    let mut byte = [0];
    device.read_exact(&mut byte).unwrap();
    byte[0]
}

/// Whether `check` holds in a child. It must neither allocate nor take a lock.
fn in_child(check: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child makes only async-signal-safe calls.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!check()).into()),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    status == 0
}

#[test]
fn the_parent_keeps_its_buffers_and_the_child_has_their_bytes() -> Result<()> {
    let pd = on_old_kernel("fork-buffers")?;
    let (short, long) = (pd.register(vec![7; 100])?, pd.register(vec![7; 2 << 20])?);
    let mut buffers = [pd.buffer(10_000)?, short, long];
    // Another test may have forked before they were registered. A device's pin would unshare the
    // pages, as this write does, but the pipe's does not.
    buffers.iter_mut().for_each(|it| it.fill(7));
    for value in [7, 8] {
        let devices = buffers.each_ref().map(|it| [pin(&it[0]), pin(&it[it.len() - 1])]);
        assert!(in_child(|| buffers.iter().all(|it| it.iter().all(|&byte| byte == value))));
        buffers.iter_mut().for_each(|it| it.fill(value + 1));
        assert_eq!(devices.map(|it| it.map(seen)), [[value + 1; 2]; 3]);
    }
    let [_, short, _] = buffers;
    assert_eq!(short.into_vec()?, [9; 100]);
    Ok(())
}

#[test]
fn the_child_has_the_rest_of_a_page_until_and_after_the_last_region_goes() -> Result<()> {
    let (pd, memory) = (on_old_kernel("fork-halves")?, Mapping::anonymous(4096)?);
    let start = memory.start().as_ptr();
    // SAFETY: the mapping outlives the regions, no request names them, and every offset is inside.
    unsafe {
        let register =
            |offset| raw::MemoryRegion::new(&pd, start.add(offset), 64, Access::LOCAL_WRITE);
        let mut regions = vec![register(0)?, register(64)?];
        // The last round shows the fault, and so that the pipe stands in well.
        for (value, expected) in [(1, 2), (3, 4), (5, 5)] {
            start.write_bytes(value, 4096);
            let device = pin(start);
            assert!(in_child(|| ptr::replace(start.add(4000), 0) == value));
            start.write_volatile(value + 1);
            assert_eq!((seen(device), start.add(4000).read()), (expected, value));
            regions.pop();
        }
    }
    Ok(())
}

#[test]
fn shared_memory_stays_shared() -> Result<()> {
    let pd = on_old_kernel("fork-shared")?;
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the page is never unmapped, and no request names it.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), 4096, rights, flags, -1, 0).cast::<u8>();
        let _region = raw::MemoryRegion::new(&pd, start, 4096, Access::LOCAL_WRITE)?;
        assert!(in_child(|| ptr::replace(start, 1) == 0));
        assert_eq!(start.read_volatile(), 1);
    }
    Ok(())
}
