use std::os::fd::BorrowedFd;

use ib_transfer::{Domain, Page, Region, kind::PeerWritable};

fn register(domain: &Domain, address: *mut u8, dmabuf: BorrowedFd<'_>) {
    let _ = domain.region().register_address(address, 8, ());
    let _ = domain.region().register_dmabuf(dmabuf, 0, 8);
}

fn borrow(mut region: Region<PeerWritable>, mut page: Page<PeerWritable>) {
    let _ = region.as_slice_unchecked();
    let _ = region.as_mut_slice_unchecked();
    let _ = page.as_mut_slice_unchecked();
}

fn main() {}
