//! The fabric's one file, mapped piece by piece as it is needed.
//!
//! The file is sparse. After the [`Header`], each slot has a window of 1 TiB: its [`Tables`] and
//! bounce buffers, and then a heap in segments that double in size. A *place* is an offset in such
//! a window. A slot's window never moves and a segment is never unmapped before the space is
//! dropped, so no pointer into it dangles, whoever dies or joins.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, OFlag, fallocate, open};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::stat::Mode;
use nix::unistd::{SysconfVar, sysconf};

use super::records::{HAZARDS, Header, MemberRecord, SLOTS, Slot, Tables};
use super::uninherited::Uninherited;

const WINDOW: u64 = 1 << 40;
/// The size of segment 0, and of the first heap segment, which follows it.
const FIRST: u64 = 32 << 20;
pub(crate) const SEGMENTS: usize = (WINDOW / FIRST).ilog2() as usize + 1;
pub(crate) const BOUNCE_LEN: usize = 256 << 10;
const BOUNCE_START: u64 = FIRST - (HAZARDS * BOUNCE_LEN) as u64;
const _: () = assert!(size_of::<Tables>() as u64 <= BOUNCE_START);
// The header takes the window of slot 0, which no member has.
const _: () = assert!(size_of::<Header>() as u64 <= FIRST);

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// The places in a segment.
pub(crate) fn segment_range(segment: usize) -> Range<u64> {
    (if segment == 0 { 0 } else { FIRST << (segment - 1) })..FIRST << segment
}

pub(crate) struct Space {
    file: Uninherited,
    own_opening: Option<Uninherited>,
    header: &'static Header,
    windows: Box<[Segments; SLOTS]>,
}

/// Where a slot's segments are mapped, or null. An entry is set only once.
struct Segments {
    slot: Slot,
    starts: [AtomicPtr<u8>; SEGMENTS],
}

/// A member's window, of which at least the tables are mapped.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a>(&'a Segments);

impl<'a> Window<'a> {
    #[inline(always)]
    pub(crate) fn slot(self) -> Slot {
        self.0.slot
    }

    #[inline(always)]
    pub(crate) fn tables(self) -> &'a Tables {
        // SAFETY: `Space::window` has seen segment 0 mapped. It begins with the tables, which are
        // all atomics, and outlives the borrow.
        unsafe { &*self.0.starts[0].load(Acquire).cast() }
    }
}

/// The segment of the heap that holds all of `len` bytes at `place`, and their offset in it.
#[inline(always)]
fn locate(place: u64, len: usize) -> Option<(usize, usize)> {
    // Such a segment starts at a power of two, and has as many bytes.
    let log = place.checked_ilog2()?;
    let (before, offset) = (log.wrapping_sub(FIRST.ilog2()) as usize, place ^ 1 << log);
    let fits = before < SEGMENTS - 1 && len as u64 <= (1 << log) - offset;
    if fits { Some((1 + before, offset as usize)) } else { None }
}

impl Space {
    /// Makes the file of a new fabric.
    pub(crate) fn create() -> nix::Result<OwnedFd> {
        let size = WINDOW * SLOTS as u64;
        // Past this limit the kernel would answer with a signal.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 != RLIM_INFINITY {
            return Err(Errno::EFBIG);
        }
        let file = memfd_create("ibkit-fabric", MFdFlags::MFD_CLOEXEC)?;
        nix::unistd::ftruncate(&file, size.try_into().map_err(|_| Errno::EOVERFLOW)?)?;
        Ok(file)
    }

    pub(crate) fn open(file: Uninherited) -> nix::Result<Self> {
        let path = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        let reopen = || open(&*path, OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty());
        let own_opening = match Uninherited::new(reopen) {
            Err(errno @ (Errno::EMFILE | Errno::ENFILE)) => return Err(errno),
            opened => opened.ok(),
        };
        let header = map(file.as_fd(), None, Slot::new(0), 0, MapFlags::MAP_SHARED)?;
        let unmapped = |slot| Segments { slot: Slot::new(slot as u32), starts: Default::default() };
        let Ok(windows) = Box::<[_; SLOTS]>::try_from(Vec::from_iter((0..SLOTS).map(unmapped)))
        else {
            unreachable!("there is one for each slot");
        };
        windows[0].starts[0].store(header.as_ptr(), Relaxed);
        // SAFETY: the segment holds a header, which is all atomics, and stays mapped until `self` is
        // dropped. The reference leaves only through `header`, for a borrow of `self`.
        let header = unsafe { header.cast().as_ref() };
        Ok(Self { file, own_opening, header, windows })
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// An open file description for record locks, which no other member and no mapping shares.
    /// Without `/proc` there is none, and the locks are the process's.
    pub(crate) fn own_opening(&self) -> Option<BorrowedFd<'_>> {
        self.own_opening.as_ref().map(AsFd::as_fd)
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        self.header
    }

    #[inline]
    pub(crate) fn member(&self, slot: Slot) -> &MemberRecord {
        &self.header.members[slot.index()]
    }

    /// `None` if the process has run out of address space. The slot must not be 0.
    #[inline]
    pub(crate) fn window(&self, slot: Slot) -> Option<Window<'_>> {
        let window = &self.windows[slot.index()];
        self.segment(window, 0).map(|_| Window(window))
    }

    /// The address of `len` bytes at `place`, if they lie within one of the heap's segments and it
    /// can be mapped.
    #[inline(always)]
    pub(crate) fn bytes(&self, window: Window<'_>, place: u64, len: usize) -> Option<NonNull<u8>> {
        let (segment, offset) = locate(place, len)?;
        // SAFETY: the offset lies within the segment.
        self.segment(window.0, segment).map(|start| unsafe { start.add(offset) })
    }

    /// The bounce buffer of a hazard slot.
    pub(crate) fn bounce(&self, window: Window<'_>, hazard: usize) -> Option<NonNull<u8>> {
        let offset = BOUNCE_START as usize + hazard % HAZARDS * BOUNCE_LEN;
        // SAFETY: the hazard slots' buffers are the end of segment 0.
        self.segment(window.0, 0).map(|start| unsafe { start.add(offset) })
    }

    /// The place of a range of addresses, if that lies within one of the slot's heap segments.
    pub(crate) fn place_of(&self, slot: Slot, address: u64, len: u64) -> Option<u64> {
        self.mapped(slot).skip_while(|(segment, _)| *segment == 0).find_map(|(segment, start)| {
            let range = segment_range(segment);
            let place = range.start.checked_add(address.checked_sub(start.addr().get() as u64)?)?;
            (place.checked_add(len)? <= range.end).then_some(place)
        })
    }

    /// Gives pages back to the system. They read as zeroes afterwards.
    pub(crate) fn discard(&self, slot: Slot, places: Range<u64>) -> nix::Result<()> {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let len = (places.end - places.start).try_into().map_err(|_| Errno::EOVERFLOW)?;
        fallocate(&self.file, flags, file_offset(slot, places.start)?, len)
    }

    pub(crate) fn discard_window(&self, slot: Slot) -> nix::Result<()> {
        self.discard(slot, 0..WINDOW)
    }

    /// In a forked child, makes the slot's heap copy-on-write, so that nothing the child does to an
    /// inherited buffer reaches its parent. It is async-signal-safe.
    pub(crate) fn unshare(&self, slot: Slot) {
        for (segment, start) in self.mapped(slot).filter(|(segment, _)| *segment > 0) {
            let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED;
            let _ = map(self.file.until_closed(), Some(start.addr()), slot, segment, flags);
        }
    }

    fn mapped(&self, slot: Slot) -> impl Iterator<Item = (usize, NonNull<u8>)> {
        let starts = self.windows[slot.index()].starts.iter().enumerate();
        starts.filter_map(|(segment, start)| Some((segment, NonNull::new(start.load(Acquire))?)))
    }

    #[inline(always)]
    fn segment(&self, window: &Segments, segment: usize) -> Option<NonNull<u8>> {
        match NonNull::new(window.starts[segment].load(Acquire)) {
            None => self.map_segment(window.slot, segment),
            mapped => mapped,
        }
    }

    #[cold]
    fn map_segment(&self, slot: Slot, segment: usize) -> Option<NonNull<u8>> {
        let start = map(self.file(), None, slot, segment, MapFlags::MAP_SHARED).ok()?;
        let entry = &self.windows[slot.index()].starts[segment];
        match entry.compare_exchange(ptr::null_mut(), start.as_ptr(), AcqRel, Acquire) {
            Ok(_) => Some(start),
            Err(winner) => {
                // SAFETY: another thread mapped it first, so nothing knows of this mapping.
                unsafe { unmap(start, segment) };
                NonNull::new(winner)
            }
        }
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        for slot in (0..SLOTS as u32).map(Slot::new) {
            // SAFETY: every pointer into a segment was lent for a borrow of `self`, or is held by a
            // block, which keeps the space.
            self.mapped(slot).for_each(|(segment, start)| unsafe { unmap(start, segment) });
        }
    }
}

pub(crate) fn file_offset(slot: Slot, place: u64) -> nix::Result<libc::off_t> {
    (slot.index() as u64 * WINDOW + place).try_into().map_err(|_| Errno::EOVERFLOW)
}

fn segment_len(segment: usize) -> nix::Result<NonZeroUsize> {
    let range = segment_range(segment);
    usize::try_from(range.end - range.start).ok().and_then(NonZeroUsize::new).ok_or(Errno::ENOMEM)
}

/// `at` is given only with `MAP_FIXED`, to replace the mapping of this same segment.
fn map(
    file: BorrowedFd<'_>,
    at: Option<NonZeroUsize>,
    slot: Slot,
    segment: usize,
    flags: MapFlags,
) -> nix::Result<NonNull<u8>> {
    let (len, offset) = (segment_len(segment)?, file_offset(slot, segment_range(segment).start)?);
    // SAFETY: this maps new address space, or the same bytes over themselves.
    let start =
        unsafe { mmap(at, len, READ_WRITE, flags | MapFlags::MAP_NORESERVE, file, offset) }?;
    // SAFETY: the advice changes no contents. A core dump would fill in every page of the segment.
    let _ = unsafe { madvise(start, len.get(), MmapAdvise::MADV_DONTDUMP) };
    Ok(start.cast())
}

/// # Safety
///
/// `start` must be a mapping of `segment` that nothing uses.
unsafe fn unmap(start: NonNull<u8>, segment: usize) {
    // SAFETY: the caller says so.
    let _ = segment_len(segment).and_then(|len| unsafe { munmap(start.cast(), len.get()) });
}

/// The system's page size, in which a fabric allocates.
pub fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64
}
