//! Copies and atomics on bytes that a peer may be writing.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};
use std::{fmt, slice};

use crate::{Error, Result};

/// Bytes that a peer may write at any moment. They offer copies and atomics, and no `&[u8]`.
///
/// A copy that is taken during a peer's write may hold part of it.
///
/// ```
/// use ib_verbs::ExposedBytes;
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let memory = pd.context().allocate(4096)?;
/// // SAFETY: the mapping is zeroed, outlives the view, and is reached in no other way.
/// let bytes = unsafe { ExposedBytes::from_raw_parts(memory.start(), memory.size()) };
/// bytes.write_at(8, &7u64.to_ne_bytes())?;
/// assert_eq!(bytes.atomic(8)?.load(std::sync::atomic::Ordering::Acquire), 7);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
// Each aligned word that lies wholly inside is always reached as a word, and each other byte as a
// byte, so no two atomics of different sizes overlap.
#[repr(transparent)]
pub struct ExposedBytes([AtomicU8]);

/// The atomics that cover a range, in order.
struct Cells<'a> {
    head: Edge<'a>,
    words: &'a [AtomicU64],
    tail: Edge<'a>,
}

/// Fewer than 8 bytes, which do not straddle two words.
enum Edge<'a> {
    Bytes(&'a [AtomicU8]),
    /// So many bytes from an offset in a word.
    Word {
        word: &'a AtomicU64,
        skip: usize,
        len: usize,
    },
}

impl ExposedBytes {
    /// Views `len` bytes from `start`.
    ///
    /// # Safety
    ///
    /// For `'a` they must be initialised, readable and writable, and the program must reach them
    /// only through views of exactly this range.
    #[inline]
    pub unsafe fn from_raw_parts<'a>(start: NonNull<u8>, len: usize) -> &'a Self {
        // SAFETY: the type is a slice of atomic bytes, and the caller vouches for those.
        unsafe { &*(ptr::slice_from_raw_parts(start.as_ptr(), len) as *const Self) }
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr().cast::<u8>().cast_mut()
    }

    /// Borrows the bytes in place.
    ///
    /// # Safety
    ///
    /// While the borrow lasts, neither a peer nor this program may write any of them.
    #[inline]
    pub unsafe fn as_slice_unchecked(&self) -> &[u8] {
        // SAFETY: they are initialised, and the caller says that they do not change.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.size()) }
    }

    /// Copies the bytes from `offset` into `out`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range does not lie within.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let Cells { head, words, tail } = self.cells(offset, out.len())?;
        let (first, rest) = out.split_at_mut(head.len());
        let (middle, last) = rest.as_chunks_mut();
        head.read(first);
        read_words(words, middle);
        tail.read(last);
        // Pairs with the device's ordering of a write's last byte after the rest.
        fence(Acquire);
        Ok(())
    }

    /// Copies `bytes` in at `offset`, leaving all others as they are.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range does not lie within.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let Cells { head, words, tail } = self.cells(offset, bytes.len())?;
        let (first, rest) = bytes.split_at(head.len());
        let (middle, last) = rest.as_chunks();
        // A peer that reads these bytes also sees what was written before them.
        fence(Release);
        head.write(first);
        write_words(words, middle);
        tail.write(last);
        Ok(())
    }

    /// The word at `offset`.
    ///
    /// Its operations are atomic against a peer's only if the device's
    /// [`atomics`](crate::DeviceAttributes::atomics) are `GLOB`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless the word lies within, and its
    /// address is a multiple of 8.
    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        self.check_range(offset, 8)?;
        let misaligned = || Error::out_of_bounds("offset {} is not aligned to {} bytes", offset, 8);
        self.word(offset).ok_or_else(misaligned)
    }

    #[inline]
    pub(super) fn check_range(&self, offset: usize, len: usize) -> Result<()> {
        let end = offset.saturating_add(len);
        if end > self.size() {
            let text = "the range ends at {}, but there are {} bytes";
            return Err(Error::out_of_bounds(text, end, self.size()));
        }
        Ok(())
    }

    /// The word that starts at `offset`, if that is aligned and wholly inside.
    #[inline]
    fn word(&self, offset: usize) -> Option<&AtomicU64> {
        let word = self.0.get(offset..)?.first_chunk::<8>()?.as_ptr().cast::<AtomicU64>();
        // SAFETY: the eight bytes are inside and aligned, so they are always reached as a word.
        word.is_aligned().then(|| unsafe { &*word })
    }

    #[inline]
    fn cells(&self, offset: usize, len: usize) -> Result<Cells<'_>> {
        self.check_range(offset, len)?;
        let head = (self.as_ptr().addr() + offset).wrapping_neg() % 8;
        let head = head.min(len);
        let (body, count) = (offset + head, (len - head) / 8);
        let words = match self.0[body..][..8 * count].as_ptr().cast() {
            _ if count == 0 => &[],
            // SAFETY: as in `word`, since a head that leaves any bytes ends at a word's start.
            first => unsafe { slice::from_raw_parts(first, count) },
        };
        let tail = self.edge(body + 8 * count, (len - head) % 8);
        Ok(Cells { head: self.edge(offset, head), words, tail })
    }

    #[inline]
    fn edge(&self, offset: usize, len: usize) -> Edge<'_> {
        let skip = (self.as_ptr().addr() + offset) % 8;
        match offset.checked_sub(skip).and_then(|start| self.word(start)) {
            Some(word) if len > 0 => Edge::Word { word, skip, len },
            _ => Edge::Bytes(&self.0[offset..][..len]),
        }
    }
}

fn read_words(words: &[AtomicU64], out: &mut [[u8; 8]]) {
    let count = words.len().min(out.len());
    // SAFETY: both have that many words, and `out` is borrowed uniquely.
    if unsafe { move_string(words.as_ptr().cast(), out.as_mut_ptr().cast(), count) } {
        return;
    }
    // A cache line at a time, which lets the compiler store in wider units than it must load.
    let load = |word: &AtomicU64| word.load(Relaxed).to_ne_bytes();
    let ((lines, words), (out_lines, out)) = (words.as_chunks::<8>(), out.as_chunks_mut::<8>());
    lines.iter().zip(out_lines).for_each(|(from, to)| *to = from.each_ref().map(load));
    words.iter().zip(out).for_each(|(from, to)| *to = load(from));
}

fn write_words(words: &[AtomicU64], from: &[[u8; 8]]) {
    let count = words.len().min(from.len());
    // SAFETY: both have that many words. Atomics may be written through a shared reference, and
    // `from` is plain bytes, so it is none of them.
    if !unsafe { move_string(from.as_ptr().cast(), words.as_ptr().cast_mut().cast(), count) } {
        words.iter().zip(from).for_each(|(to, from)| to.store(u64::from_ne_bytes(*from), Relaxed));
    }
}

/// Copies `count` words with one instruction if that pays, and says whether it has. The compiler does
/// not widen atomic accesses, so within the caches a loop of them has half the speed of `memcpy`.
///
/// # Safety
///
/// `from` must be readable and `to` writable for that many words, which must not overlap. Those that
/// anything else may reach meanwhile must be `AtomicU64`s.
#[inline]
#[allow(unused_variables, reason = "only x86-64 has the instruction")]
unsafe fn move_string(from: *const u8, to: *mut u8, count: usize) -> bool {
    // Below 1 KiB, the instruction takes longer to start than the loop to finish.
    #[cfg(all(target_arch = "x86_64", target_pointer_width = "64", not(miri)))]
    if count >= 128 {
        // SAFETY: it touches just those words, upwards, as the direction flag is clear on entry. An
        // aligned element of a string is moved whole, so this acts as relaxed accesses to each.
        unsafe {
            std::arch::asm!(
                "rep movsq",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") count => _,
                options(nostack, preserves_flags),
            );
        }
        return true;
    }
    false
}

impl Edge<'_> {
    fn len(&self) -> usize {
        match *self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Word { len, .. } => len,
        }
    }

    fn read(&self, out: &mut [u8]) {
        match *self {
            Self::Bytes(bytes) => bytes.iter().zip(out).for_each(|(it, to)| *to = it.load(Relaxed)),
            Self::Word { word, skip, len } => {
                out.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[skip..][..len]);
            }
        }
    }

    fn write(&self, from: &[u8]) {
        match *self {
            Self::Bytes(bytes) => bytes.iter().zip(from).for_each(|(it, b)| it.store(*b, Relaxed)),
            Self::Word { word, skip, len } => {
                let _ = word.fetch_update(Relaxed, Relaxed, |old| {
                    let mut new = old.to_ne_bytes();
                    new[skip..][..len].copy_from_slice(from);
                    Some(u64::from_ne_bytes(new))
                });
            }
        }
    }
}

impl fmt::Debug for ExposedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExposedBytes({} bytes)", self.size())
    }
}
