//! An array that any number indexes.

use std::marker::PhantomData;
use std::ptr::NonNull;

/// Its length is a power of two. An index ignores its low `SHIFT` bits, and wraps.
pub(super) struct Circle<T, const SHIFT: u32> {
    items: Box<[T]>,
    /// The offset of the last item, in bytes. Masking an offset saves scaling an index.
    mask: usize,
}

impl<T: Default, const SHIFT: u32> Circle<T, SHIFT> {
    /// One with room for at least `len` items.
    pub(super) fn new(len: u32) -> Self {
        const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>().ilog2() <= SHIFT) };
        let len = (len as usize).next_power_of_two();
        Self { items: (0..len).map(|_| T::default()).collect(), mask: (len - 1) * size_of::<T>() }
    }
}

impl<T: Default, const SHIFT: u32> Default for Circle<T, SHIFT> {
    fn default() -> Self {
        Self::new(1)
    }
}

impl<T, const SHIFT: u32> Circle<T, SHIFT> {
    #[inline(always)]
    pub(super) fn at(&mut self, index: u64) -> &mut T {
        self.view().into_item(index)
    }

    /// The items from `index` up to the array's end.
    #[inline(always)]
    pub(super) fn from(&mut self, index: u64) -> &mut [T] {
        let first = (index >> SHIFT) as usize & (self.items.len() - 1);
        &mut self.items[first..]
    }

    /// A borrow that a loop can keep in registers.
    #[inline(always)]
    pub(super) fn view(&mut self) -> View<'_, T, SHIFT> {
        View { first: NonNull::from(&mut *self.items).cast(), mask: self.mask, items: PhantomData }
    }
}

pub(super) struct View<'a, T, const SHIFT: u32> {
    first: NonNull<T>,
    mask: usize,
    items: PhantomData<&'a mut [T]>,
}

impl<'a, T, const SHIFT: u32> View<'a, T, SHIFT> {
    #[inline(always)]
    pub(super) fn at(&mut self, index: u64) -> &mut T {
        View::<T, SHIFT> { items: PhantomData, ..*self }.into_item(index)
    }

    #[inline(always)]
    fn into_item(self, index: u64) -> &'a mut T {
        let offset = (index >> (SHIFT - size_of::<T>().ilog2())) as usize & self.mask;
        // SAFETY: the length and an item's size are powers of two, so any of the mask's bits make
        // the offset of an item. The view borrows them all uniquely.
        unsafe { self.first.byte_add(offset).as_mut() }
    }
}
