//! A table of blocks, in which a search for leaks finds them. It has no lock for a fork to meet.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const PLACES: usize = 1 << 18;
/// How far from its first place a block may lie. One that finds no place is left out.
const TRIES: usize = 64;

static BLOCKS: [AtomicPtr<c_void>; PLACES] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

pub(super) fn add(block: *mut c_void) {
    replace(block, ptr::null_mut(), block);
}

pub(super) fn remove(block: *mut c_void) {
    replace(block, block, ptr::null_mut());
}

fn replace(block: *mut c_void, old: *mut c_void, new: *mut c_void) {
    let first = block.addr() / 16;
    let mut places = (first..first + TRIES).map(|index| &BLOCKS[index % PLACES]);
    places.any(|place| place.compare_exchange(old, new, Relaxed, Relaxed).is_ok());
}
