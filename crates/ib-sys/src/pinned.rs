//! Copying registered pages for a forked child, where the kernel does not.
//!
//! Such a kernel shares them between parent and child. At its next write the parent then gets a new
//! page, while the device keeps the old one. So for the length of each `fork` the pages are marked
//! `MADV_DONTFORK`, and the child moves copies into their place.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, Once};
use std::{fs, ptr, slice};

use crate::fork::Process;
use crate::mapping::Mapping;
use crate::thread::lock;

/// The address range of each registration.
static RANGES: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

thread_local! {
    /// The fork that this thread is in.
    static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) };
}

/// Keeps a range of memory with the parent in every fork, while it lives. The child gets a copy.
/// Linux does that itself for pinned pages since 5.13.
#[derive(Debug)]
#[doc(alias = "ibv_fork_init", alias = "MADV_DONTFORK")]
pub struct Pinned(Range<usize>, Process);

impl Pinned {
    /// Call it before the memory is registered, and drop it before the memory is unmapped.
    pub fn new(address: usize, len: usize) -> Self {
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handlers are functions of the program, and the child's takes no lock that
            // its own thread does not hold.
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        });
        let pinned = Self(address..address.saturating_add(len), Process::current());
        ranges().push(pinned.0.clone());
        pinned
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.1.is_current() {
            let mut ranges = ranges();
            let position = ranges.iter().rposition(|it| *it == self.0);
            position.map(|position| ranges.swap_remove(position));
        }
    }
}

fn ranges() -> MutexGuard<'static, Vec<Range<usize>>> {
    lock(&RANGES)
}

struct Fork {
    /// Held throughout, so that no range comes or goes.
    ranges: MutexGuard<'static, Vec<Range<usize>>>,
    /// Holds `count` of [`Withheld`]. It is no vector, since the heap may be among what is withheld.
    table: Option<Mapping>,
    count: usize,
}

impl Fork {
    fn push(&mut self, entry: Withheld) {
        if let Some(table) = &self.table {
            assert!(self.count < table.size() / size_of::<Withheld>());
            // SAFETY: the table is page-aligned, is ours alone and has room, as just checked.
            unsafe { table.start().cast::<Withheld>().add(self.count).write(entry) };
            self.count += 1;
        }
    }

    fn withheld(&self) -> &[Withheld] {
        // SAFETY: `push` has written that many.
        let entries =
            |it: &Mapping| unsafe { slice::from_raw_parts(it.start().cast().as_ptr(), self.count) };
        self.table.as_ref().map_or(&[], entries)
    }
}

/// Pages that the kernel leaves out of the child.
#[derive(Clone, Copy)]
struct Withheld {
    start: *mut c_void,
    len: usize,
    protection: i32,
    /// Null if they are unreadable or there is no memory. The child then does without them.
    copy: *mut c_void,
}

extern "C" fn prepare() {
    // The first use of a thread-local may allocate.
    FORK.set(None);
    let ranges = ranges();
    let parts = private_parts(&ranges);
    let table = Mapping::anonymous(parts.len() * size_of::<Withheld>()).ok();
    let mut fork = Fork { ranges, table, count: 0 };
    let mut done = 0;
    for Part { pages, area, protection } in parts {
        // Huge pages take advice only whole.
        let choices = (pages.start >= done).then_some([pages, area]).into_iter().flatten();
        let Some(pages) = choices.into_iter().find(|it| advise(it, libc::MADV_DONTFORK)) else {
            continue;
        };
        done = pages.end;
        let (start, len) = (ptr::with_exposed_provenance_mut(pages.start), pages.len());
        let is_readable = protection & libc::PROT_READ != 0 && fork.table.is_some();
        let copy = if is_readable { map(len) } else { ptr::null_mut() };
        fork.push(Withheld { start, len, protection, copy });
    }
    // From here to the fork this thread leaves the heap alone, so the copies stay true.
    for it in fork.withheld().iter().filter(|it| !it.copy.is_null()) {
        // SAFETY: the pages are readable, the lock keeps their owners from unmapping them, and the
        // copy is as long. No reference is made, so a device may go on writing.
        unsafe { libc::memcpy(it.copy, it.start, it.len) };
    }
    FORK.set(Some(fork));
}

extern "C" fn in_parent() {
    for it in FORK.take().iter().flat_map(Fork::withheld) {
        advise(&(it.start.addr()..it.start.addr() + it.len), libc::MADV_DOFORK);
        if !it.copy.is_null() {
            // SAFETY: `prepare` mapped it, and nothing else knows of it.
            unsafe { libc::munmap(it.copy, it.len) };
        }
    }
}

extern "C" fn in_child() {
    let Some(mut fork) = FORK.take() else { return };
    for it in fork.withheld().iter().filter(|it| !it.copy.is_null()) {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: the kernel has left this range empty, and what the program has there is the copy.
        unsafe {
            libc::mremap(it.copy, it.len, it.len, flags, it.start);
            libc::mprotect(it.start, it.len, it.protection);
        }
    }
    // The device has none of the child's pages.
    fork.ranges.clear();
}

/// Registered pages within one private mapping. A shared mapping needs no care.
struct Part {
    pages: Range<usize>,
    /// The whole mapping.
    area: Range<usize>,
    protection: i32,
}

/// The pages under `ranges`, in order and each once.
fn private_parts(ranges: &[Range<usize>]) -> Vec<Part> {
    let page = crate::mapping::page_size();
    let whole =
        |it: &Range<usize>| Some(it.start / page * page..it.end.checked_next_multiple_of(page)?);
    let mut spans: Vec<_> = ranges.iter().filter_map(whole).collect();
    spans.sort_unstable_by_key(|it| it.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = kept.end.max(if touches { next.end } else { 0 });
        touches
    });
    if spans.is_empty() {
        return Vec::new();
    }
    let Ok(maps) = fs::read("/proc/self/maps") else {
        let unknown = |pages: Range<usize>| Part { area: pages.clone(), pages, protection: 0 };
        return spans.into_iter().map(unknown).collect();
    };
    let mut parts = Vec::new();
    for (area, protection) in String::from_utf8_lossy(&maps).lines().filter_map(private_area) {
        let later = &spans[spans.partition_point(|it| it.end <= area.start)..];
        for span in later.iter().take_while(|it| it.start < area.end) {
            let pages = span.start.max(area.start)..span.end.min(area.end);
            parts.push(Part { pages, area: area.clone(), protection });
        }
    }
    parts
}

/// The range and the protection in a line such as `7f00-8f00 rw-p …`, if it ends in that `p`.
fn private_area(line: &str) -> Option<(Range<usize>, i32)> {
    let mut words = line.split(' ');
    let (start, end) = words.next()?.split_once('-')?;
    let rights = words.next()?.strip_suffix('p')?.chars();
    let bits = rights.zip([libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC]);
    let protection = bits.filter(|&(right, _)| right != '-').map(|(_, bit)| bit).sum();
    let hex = |text| usize::from_str_radix(text, 16).ok();
    Some((hex(start)?..hex(end)?, protection))
}

fn advise(pages: &Range<usize>, advice: i32) -> bool {
    // SAFETY: advice about forks changes nothing in this process.
    unsafe { libc::madvise(ptr::without_provenance_mut(pages.start), pages.len(), advice) == 0 }
}

/// New private memory, or null. It is no [`Mapping`], because the child moves it.
fn map(len: usize) -> *mut c_void {
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses the address, so no existing memory is replaced.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, rights, flags, -1, 0) };
    if start == libc::MAP_FAILED { ptr::null_mut() } else { start }
}
