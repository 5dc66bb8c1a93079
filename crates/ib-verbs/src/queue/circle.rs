//! An array that any count indexes.

/// Its length is a power of two, and an index wraps.
pub(super) struct Circle<T> {
    items: Box<[T]>,
    /// One less than the length.
    mask: usize,
}

impl<T: Default> Circle<T> {
    /// One with room for at least `len` items.
    pub(super) fn new(len: u32) -> Self {
        let len = (len as usize).next_power_of_two();
        Self { items: (0..len).map(|_| T::default()).collect(), mask: len - 1 }
    }
}

impl<T: Default> Default for Circle<T> {
    fn default() -> Self {
        Self::new(1)
    }
}

impl<T> Circle<T> {
    #[inline(always)]
    pub(super) fn at(&mut self, count: u64) -> &mut T {
        self.view().into_item(count)
    }

    /// A borrow that a loop can keep in registers.
    #[inline(always)]
    pub(super) fn view(&mut self) -> View<'_, T> {
        View { items: &mut self.items, mask: self.mask }
    }
}

pub(super) struct View<'a, T> {
    items: &'a mut [T],
    mask: usize,
}

impl<'a, T> View<'a, T> {
    #[inline(always)]
    pub(super) fn at(&mut self, count: u64) -> &mut T {
        View { items: self.items, mask: self.mask }.into_item(count)
    }

    #[inline(always)]
    fn into_item(self, count: u64) -> &'a mut T {
        // SAFETY: the mask is one less than the length, so the index is below that.
        unsafe { self.items.get_unchecked_mut(count as usize & self.mask) }
    }
}
