//! What regions and pages have in common: the bytes that they stand for, and what they lend.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use ib_verbs::ExposedBytes;

use super::kind::{DeviceMemory, Owned, PeerWritable, Shared};
use super::{Page, Region, Registration};

/// Bytes that lie within a registration.
#[allow(missing_debug_implementations, reason = "only the sealed trait makes it public")]
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(crate) registration: &'a Arc<Registration>,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Span<'_> {
    /// The first byte, if the memory is the host's.
    #[inline]
    fn start(&self) -> NonNull<u8> {
        let address = self.registration.backing.address + self.offset;
        NonNull::new(ptr::with_exposed_provenance_mut(address)).unwrap_or(NonNull::dangling())
    }
}

pub trait Sealed {
    fn span(&self) -> Span<'_>;
}

/// Memory that a transfer can write from: any [`Region`] or [`Page`].
pub trait Source: Sealed + Send + Sync + Unpin + 'static {}

/// Memory that a transfer can read into: a [`Region`] or a [`Page`] that is not [`Shared`].
#[diagnostic::on_unimplemented(message = "a transfer cannot read into `{Self}`")]
pub trait Destination: Source {}

// A region or a page is the only owner of its bytes, unless nobody writes them or nobody borrows
// them. While a request names the bytes, the value is held by a transfer, which lends nothing.
macro_rules! lend {
    ($($owner:ident),*) => {$(
        impl<K: 'static> Source for $owner<K> {}
        impl Destination for $owner<Owned> {}
        impl Destination for $owner<PeerWritable> {}
        impl Destination for $owner<DeviceMemory> {}

        impl Deref for $owner<Owned> {
            type Target = [u8];

            #[inline]
            fn deref(&self) -> &[u8] {
                let span = self.span();
                // SAFETY: it owns the bytes, and no key lets a peer write them.
                unsafe { slice::from_raw_parts(span.start().as_ptr(), span.len) }
            }
        }

        impl DerefMut for $owner<Owned> {
            #[inline]
            fn deref_mut(&mut self) -> &mut [u8] {
                let span = self.span();
                // SAFETY: as in `deref`, and the unique borrow covers the bytes.
                unsafe { slice::from_raw_parts_mut(span.start().as_ptr(), span.len) }
            }
        }

        impl Deref for $owner<Shared> {
            type Target = [u8];

            #[inline]
            fn deref(&self) -> &[u8] {
                let span = self.span();
                // SAFETY: the registration keeps the bytes, and nothing writes them.
                unsafe { slice::from_raw_parts(span.start().as_ptr(), span.len) }
            }
        }

        impl Deref for $owner<PeerWritable> {
            type Target = ExposedBytes;

            #[inline]
            fn deref(&self) -> &ExposedBytes {
                let span = self.span();
                // SAFETY: it owns the bytes, and safe code reaches them only through this view.
                unsafe { ExposedBytes::from_raw_parts(span.start(), span.len) }
            }
        }

        impl $owner<PeerWritable> {
            /// Borrows the bytes to change them in place. To look at them, there is
            /// [`as_slice_unchecked`](ExposedBytes::as_slice_unchecked).
            ///
            /// # Safety
            ///
            /// While the borrow lasts, no peer may write any of them. Every peer of the domain can,
            /// so this rests on the protocol that they keep to.
            #[inline]
            pub unsafe fn as_mut_slice_unchecked(&mut self) -> &mut [u8] {
                let span = self.span();
                // SAFETY: the unique borrow keeps the program out, and the caller answers for peers.
                unsafe { slice::from_raw_parts_mut(span.start().as_ptr(), span.len) }
            }
        }

        impl AsRef<[u8]> for $owner<Owned> {
            fn as_ref(&self) -> &[u8] {
                self
            }
        }

        impl AsMut<[u8]> for $owner<Owned> {
            fn as_mut(&mut self) -> &mut [u8] {
                self
            }
        }

        impl AsRef<[u8]> for $owner<Shared> {
            fn as_ref(&self) -> &[u8] {
                self
            }
        }
    )*};
}

lend!(Region, Page);

impl<K> Sealed for Region<K> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { registration: &self.registration, offset: 0, len: self.size() }
    }
}

impl<K> Sealed for Page<K> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { registration: self.registration(), offset: self.offset() as usize, len: self.size() }
    }
}
