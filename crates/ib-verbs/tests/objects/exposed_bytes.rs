//! Copies to and from bytes that peers may write, against a plain slice.

use std::ptr::NonNull;

use ib_verbs::ExposedBytes;

/// Reads and then writes `len` bytes at `offset` of a view of `size` bytes, which starts `skew` bytes
/// past a word's start. The caller's slice starts `shift` bytes into its allocation.
fn compare(skew: usize, size: usize, offset: usize, len: usize, shift: usize) {
    let case = format!("skew {skew}, size {size}, offset {offset}, length {len}, shift {shift}");
    // The memory's bytes are below 128, and the caller's are not.
    let mut memory = Vec::from_iter((0..size + 32).map(|n| (n % 127) as u8));
    let mut own = Vec::from_iter((0..len + 16).map(|n| 128 + (n % 113) as u8));
    let first = memory.as_ptr().align_offset(8) + 8 + skew;
    let (mut model, mut own_model, new) = (memory.clone(), own.clone(), own.clone());
    own_model[shift..][..len].copy_from_slice(&model[first + offset..][..len]);
    model[first + offset..][..len].copy_from_slice(&new[shift..][..len]);

    let start = NonNull::from(&mut memory[first..][..size]).cast();
    // SAFETY: the bytes are the vector's, which is not touched until the view's last use.
    let view = unsafe { ExposedBytes::from_raw_parts(start, size) };
    view.read_at(offset, &mut own[shift..][..len]).unwrap();
    view.write_at(offset, &new[shift..][..len]).unwrap();
    let beyond = size - len + 1;
    assert!(view.write_at(beyond, &new[..len]).is_err(), "{case}");
    assert!(view.read_at(beyond, &mut own[..len]).is_err(), "{case}");
    assert_eq!(own, own_model, "{case}");
    assert_eq!(memory, model, "{case}");
}

#[test]
fn short_copies_match_a_slice_at_every_alignment_and_leave_their_neighbours() {
    for (skew, size) in (0..8).flat_map(|skew| (0..=40).map(move |size| (skew, size))) {
        for offset in 0..=size {
            (0..=size - offset).for_each(|len| compare(skew, size, offset, len, len % 8));
        }
    }
}

/// These lie around the lengths at which a copy goes by cache lines, and as one string.
#[test]
fn long_copies_do_too() {
    for len in (56..80).chain(1016..1040).chain([5000]) {
        for (offset, shift) in (0..8).flat_map(|offset| (0..8).map(move |shift| (offset, shift))) {
            compare(3, offset + len + shift, offset, len, shift);
        }
    }
}
