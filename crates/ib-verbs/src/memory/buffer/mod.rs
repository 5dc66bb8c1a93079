//! Owned pieces of registered memory.

mod posting;
mod segment;

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, iter, slice};

use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::posting::{PostedBuffer, foreign};
use self::segment::Segment;
use super::region::Region;
use crate::abi::Access;
use crate::raw::Owner;
use crate::{Error, ErrorKind, Failure, ProtectionDomain, Result};

/// The longest message that InfiniBand carries.
pub(crate) const MAX_MESSAGE: usize = 1 << 31;

/// A piece of registered memory that no peer can reach and nothing else refers to.
///
/// Posting moves a buffer into its queue, and its completion moves it back out, so no program can
/// touch bytes that the device is using. A move costs two words.
///
/// A buffer has a fixed [capacity](Self::capacity) and a [length](Self::set_len), which starts
/// equal to it. It dereferences to that many bytes, and those are what a send, a write or a read
/// moves. A receive may fill the whole capacity, and sets the length to what arrived.
///
/// Buffers can be [chained](Self::chain) to gather a message from several or to scatter one over
/// them. The default buffer has no memory; it sends an empty message, or receives immediate data.
///
/// ```
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let mut header = pd.buffer(4096)?;
/// let mut body = header.split_off(64)?;
/// header.copy_from(b"PUT ")?;
/// body.copy_from(b"value")?;
///
/// let message = header.chain(body);
/// assert_eq!(message.segments().collect::<Vec<_>>().concat(), b"PUT value");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Default)]
#[doc(alias = "ibv_mr")]
pub struct Buffer {
    first: ManuallyDrop<Option<Box<Segment>>>,
    /// Within the first segment's capacity. It is kept here so that a poll need not touch the segment.
    len: usize,
}

impl Drop for Buffer {
    /// Unlike the compiler's own drop, this inlines and lets a buffer stay in a register.
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again. Leaving `None` in it would cost a store.
        if let Some(first) = unsafe { ManuallyDrop::take(&mut self.first) } {
            free_chain(first);
        }
    }
}

/// Unlinks in a loop, so that a long chain cannot overflow the stack.
///
/// It cannot unwind, so a loop that may drop a buffer can keep its state in registers.
#[cold]
#[inline(never)]
extern "C" fn free_chain(first: Box<Segment>) {
    let mut next = Some(first);
    while let Some(mut segment) = next {
        next = segment.next.first.take();
    }
}

impl ProtectionDomain {
    /// Allocates and registers `len` zeroed bytes, of the memory that the device moves best.
    ///
    /// Registering is slow, so do it once and [split](Buffer::split_off) the buffer, or use
    /// [`buffers`](Self::buffers).
    ///
    /// # Errors
    ///
    /// [`MemoryLock`](crate::ErrorKind::MemoryLock) if the bytes would pass the process's limit on
    /// locked memory, [`Exhausted`](crate::ErrorKind::Exhausted) if there is no memory, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_reg_mr")]
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        if len == 0 {
            return Ok(Buffer::default());
        }
        Region::allocate(self, len).map(|(region, start)| Buffer::whole(region, start, len))
    }

    /// As [`buffer`](Self::buffer), in huge pages of 2 MiB, which spare an adapter misses in its cache
    /// of address translations. The embedded device moves these as it does [`register`](Self::register)ed bytes.
    ///
    /// # Errors
    ///
    /// [`Exhausted`](crate::ErrorKind::Exhausted) unless enough such pages are reserved and free,
    /// with a text that says how to reserve them. Otherwise as [`buffer`](Self::buffer).
    pub fn huge_buffer(&self, len: usize) -> Result<Buffer> {
        if len == 0 {
            return Ok(Buffer::default());
        }
        Region::allocate_huge(self, len).map(|(region, start)| Buffer::whole(region, start, len))
    }

    /// Allocates `count` buffers of `len` bytes each, side by side in one registration.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the total overflows a `usize`, and as
    /// [`buffer`](Self::buffer).
    pub fn buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>> {
        let total = count.checked_mul(len).ok_or_else(|| {
            Error::out_of_bounds("{} buffers of {} bytes overflow the address space", count, len)
        })?;
        let mut buffers = Vec::new();
        let too_many = |_| {
            Error::with_numbers(
                ErrorKind::Exhausted,
                "there is no memory for {} buffers",
                [count as u64, 0],
            )
        };
        buffers.try_reserve_exact(count).map_err(too_many)?;
        let mut rest = self.buffer(total)?;
        for n in (0..count).rev() {
            buffers.push(rest.split_off(n * len)?);
        }
        buffers.reverse();
        Ok(buffers)
    }

    /// Registers the bytes of `memory` where they lie. [`Buffer::into_vec`] gives them back.
    ///
    /// # Errors
    ///
    /// As [`buffer`](Self::buffer). The failure hands `memory` back.
    pub fn register(&self, memory: Vec<u8>) -> Result<Buffer, Failure<Vec<u8>>> {
        self.register_owner(memory)
    }

    /// Registers the bytes of any owner where they lie: a `Box<[u8]>`, a `BytesMut`, a writable
    /// memory map or a vector of plain numbers. [`Buffer::into_owner`] gives it back.
    ///
    /// Otherwise the owner is dropped with the last buffer that was split from it, and a panic in
    /// that drop aborts the process. One that has no bytes is dropped at once, and gives the default
    /// buffer. For memory that may only be read, see [`register_shared`](Self::register_shared).
    ///
    /// ```
    /// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
    /// let mut buffer = pd.register_owner(vec![0f32; 2])?;
    /// buffer[4..].copy_from_slice(&1.5f32.to_ne_bytes());
    /// assert_eq!(buffer.into_owner::<Vec<f32>>()?, [0.0, 1.5]);
    /// # Ok::<(), ib_verbs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`buffer`](Self::buffer), and [`InvalidInput`](crate::ErrorKind::InvalidInput) (`EFAULT`)
    /// for memory that the kernel will not pin: since Linux 6.5, a shared, writable mapping of a
    /// file on most disk file systems. The failure hands `owner` back.
    #[doc(alias = "ibv_reg_mr")]
    pub fn register_owner<T, E>(&self, owner: T) -> Result<Buffer, Failure<T>>
    where
        T: AsMut<[E]> + Send + 'static,
        E: FromBytes + IntoBytes,
    {
        let owner = Owner::mutable(owner);
        let len = owner.size();
        if len == 0 {
            return Ok(Buffer::default());
        }
        // SAFETY: the owner is a mutable one.
        let (region, start) = unsafe { Region::register(self, owner, Access::LOCAL_WRITE) }?;
        Ok(Buffer::whole(region, start, len))
    }
}

impl Buffer {
    /// Whether it has any memory.
    #[inline]
    pub(crate) fn has_segment(&self) -> bool {
        self.first.is_some()
    }

    #[inline]
    fn of(segment: Segment, len: usize) -> Self {
        Self { first: ManuallyDrop::new(Some(Box::new(segment))), len }
    }

    pub(super) fn whole(region: Region, start: NonNull<u8>, len: usize) -> Self {
        // SAFETY: a new region is these bytes, and nothing else refers to them.
        Self::of(unsafe { Segment::new(Arc::new(region), start, len) }, len)
    }

    /// How many bytes it can hold, not counting buffers chained to it.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.first.as_ref().map_or(0, |segment| segment.capacity())
    }

    /// Sets the length. The bytes keep whatever they held.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `len` is beyond the capacity.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.check_fits(len)?;
        self.len = len;
        Ok(())
    }

    /// Makes `bytes` the contents, and their length the length.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if they do not fit the capacity. Nothing is
    /// copied then.
    #[inline]
    pub fn copy_from(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len())?;
        self.copy_from_slice(bytes);
        Ok(())
    }

    /// Keeps the first `at` bytes of the capacity and returns the rest as a buffer of its own.
    /// Each part keeps its share of the length, and whatever is chained stays with the first.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `at` is beyond the capacity.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.check_fits(at)?;
        let Some(head) = self.first.as_mut().filter(|head| at < head.capacity()) else {
            return Ok(Self::default());
        };
        if at == 0 {
            let chained = head.link(Self::default());
            return Ok(std::mem::replace(self, chained));
        }
        let tail = head.split_off(at);
        let beyond = self.len.saturating_sub(at);
        self.len -= beyond;
        Ok(Self::of(tail, beyond))
    }

    /// Appends `next` to the chain, to be posted as one request. It allocates and copies nothing.
    ///
    /// The other methods, and dereferencing, still see the first buffer only.
    #[must_use]
    #[allow(clippy::missing_panics_doc, reason = "the loop's condition has checked the link")]
    #[doc(alias = "sg_list")]
    pub fn chain(mut self, next: Self) -> Self {
        let Some(mut last) = self.first.as_deref_mut() else {
            return next;
        };
        while last.next.first.is_some() {
            last = last.next.first.as_deref_mut().expect("checked just above");
        }
        last.link(next);
        self
    }

    /// Takes off and returns whatever is chained to this buffer.
    #[inline]
    pub fn unchain(&mut self) -> Option<Self> {
        Some(self.first.as_mut()?.link(Self::default())).filter(|next| next.first.is_some())
    }

    /// The bytes of each buffer in the chain.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.buffers().map(|buffer| &**buffer)
    }

    /// Whether each buffer in the chain belongs to `pd`.
    pub fn is_in(&self, pd: &ProtectionDomain) -> bool {
        self.links().all(|(segment, _)| segment.region.pd.id() == pd.id())
    }

    /// Undoes [`ProtectionDomain::register`], and returns the whole vector.
    ///
    /// # Errors
    ///
    /// As [`into_owner`](Self::into_owner), but that a buffer with no memory gives an empty vector.
    pub fn into_vec(self) -> Result<Vec<u8>, Failure<Self>> {
        if self.has_segment() { self.into_owner() } else { Ok(Vec::new()) }
    }

    /// Undoes [`ProtectionDomain::register_owner`], and returns the whole owner.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) until any buffers split off from this one have been
    /// dropped. [`InvalidInput`](crate::ErrorKind::InvalidInput) if others are chained to it, if
    /// the owner is not a `T`, or if there is none, as for memory from
    /// [`ProtectionDomain::buffer`]. Otherwise as
    /// [`raw::MemoryRegion::deregister`](crate::raw::MemoryRegion::deregister). The failure hands
    /// the buffer back, still registered.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_owner<T: Any>(mut self) -> Result<T, Failure<Self>> {
        let Some(segment) = &mut *self.first else {
            return Err(Error::invalid("the buffer has no memory, and so no owner").returning(self));
        };
        let taken = match Arc::get_mut(&mut segment.region) {
            _ if segment.next.first.is_some() => Err(chained()),
            Some(region) => region.take_owner(),
            None => Err(Error::new(
                ErrorKind::Busy,
                "other buffers were split from the same memory; drop them first",
            )),
        };
        taken.map_err(|error| error.returning(self))
    }

    #[inline]
    fn check_fits(&self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(Error::out_of_bounds(
                "{} bytes do not fit a buffer of {}",
                len,
                self.capacity(),
            ));
        }
        Ok(())
    }

    /// This buffer and those chained to it, unless it has no memory.
    #[inline]
    fn buffers(&self) -> impl Iterator<Item = &Self> {
        let all = iter::successors(Some(self), |buffer| Some(&buffer.first.as_deref()?.next));
        all.take_while(|buffer| buffer.first.is_some())
    }

    /// Each segment of the chain, with its length.
    #[inline]
    fn links(&self) -> impl Iterator<Item = (&Segment, usize)> {
        self.buffers().filter_map(|buffer| Some((buffer.first.as_deref()?, buffer.len)))
    }

    /// The protection domain and the first byte of a single buffer, unless it is empty.
    pub(super) fn place(&self) -> Result<Option<(&ProtectionDomain, NonNull<u8>)>> {
        match self.first.as_deref() {
            Some(segment) if segment.next.first.is_some() => Err(chained()),
            Some(segment) if self.len > 0 => Ok(Some((&segment.region.pd, segment.start()))),
            _ => Ok(None),
        }
    }

    /// The region of the first buffer, unless it has no memory.
    #[cfg(feature = "rdmacore")]
    pub(super) fn region(&self) -> Option<&Region> {
        self.first.as_ref().map(|segment| &*segment.region)
    }

    /// Whether its device has memory windows, if that can be told.
    pub(super) fn has_windows(&self) -> Option<bool> {
        Some(self.first.as_ref()?.region.pd.context().attributes().ok()?.max_mw > 0)
    }
}

fn chained() -> Error {
    Error::invalid("other buffers are chained to this one; unchain them first")
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let Some(segment) = &*self.first else {
            return &[];
        };
        // SAFETY: `len` is within the capacity. While the device has these bytes, the buffer is in
        // a CQ's tracker or in a `RemoteWritable`, and neither calls this.
        unsafe { slice::from_raw_parts(segment.start().as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Some(segment) = &mut *self.first else {
            return &mut [];
        };
        // SAFETY: as in `deref`, and the unique borrow of the buffer covers its bytes.
        unsafe { slice::from_raw_parts_mut(segment.start().as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Shows sizes only, so it is safe on a buffer that the device is using.
impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Buffer(")?;
        for (index, (segment, len)) in self.links().enumerate() {
            let capacity = segment.capacity();
            write!(f, "{}{len} of {capacity} bytes", if index > 0 { ", " } else { "" })?;
        }
        f.write_str(")")
    }
}
