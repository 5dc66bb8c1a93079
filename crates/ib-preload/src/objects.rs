//! The process's shared objects, and the addresses that the loader has filled in for their calls.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::sys::mman::{ProtFlags, mprotect};
use object::NativeEndian as Native;
use object::elf::{self, Dyn64, ProgramHeader64, Rela64, Sym64};

/// An object that is loaded. Whoever holds this must know that it stays so.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    /// The program's own is empty.
    pub(crate) path: &'static CStr,
    base: usize,
    segments: &'static [ProgramHeader64<Native>],
    /// How many objects the process had ever loaded when this was found.
    pub(crate) loads: u64,
}

/// The word through which an object calls a function.
pub(crate) struct Import {
    pub(crate) name: &'static CStr,
    /// The object's own definition, which another's may hide.
    pub(crate) definition: Option<usize>,
    word: &'static AtomicUsize,
    is_protected: bool,
}

impl Object {
    /// The first in the order of loading that is `wanted`. None is unloaded while that looks at it.
    /// This does not allocate.
    pub(crate) fn find(mut wanted: impl FnMut(&Self) -> bool) -> Option<Self> {
        type Visit<'a> = &'a mut dyn FnMut(Object) -> bool;
        unsafe extern "C" fn each(
            info: *mut libc::dl_phdr_info,
            _: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader gives a record with a name and so many program headers, and
            // `visit` is the closure below.
            unsafe {
                let info = &*info;
                (*visit.cast::<Visit<'_>>())(Object {
                    path: CStr::from_ptr(info.dlpi_name),
                    base: info.dlpi_addr as usize,
                    segments: slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into()),
                    loads: info.dlpi_adds,
                })
                .into()
            }
        }
        let mut found = None;
        let mut visit: Visit<'_> = &mut |object| {
            found = Some(object).filter(&mut wanted);
            found.is_some()
        };
        // SAFETY: the callback takes the closure, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
        found
    }

    /// What `take` gives for each, in the order of loading.
    pub(crate) fn all<T>(take: impl Fn(&Self) -> T) -> Vec<T> {
        let mut all = Vec::new();
        Self::find(|object| {
            all.push(take(object));
            false
        });
        all
    }

    /// The one that this code is in.
    pub(crate) fn own() -> Option<Self> {
        static MARK: u8 = 0;
        Self::find(|object| object.holds((&raw const MARK).addr()))
    }

    pub(crate) fn is_named(&self, start: &str) -> bool {
        let name = self.path.to_bytes().rsplit(|byte| *byte == b'/').next();
        name.is_some_and(|name| name.starts_with(start.as_bytes()))
    }

    /// Before glibc 2.34, a second object has the threads' functions and wraps some others.
    pub(crate) fn is_c_library(&self) -> bool {
        self.is_named("libc.so") || self.is_named("libpthread.so")
    }

    pub(crate) fn holds(&self, address: usize) -> bool {
        self.ranges(elf::PT_LOAD, 0).any(|range| range.contains(&address))
    }

    /// Its own function of this name, or that of an object which it needs.
    pub(crate) fn function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: both are C strings. The object is loaded, so no code of its runs for this, and
        // the handle is left open.
        unsafe {
            let handle = libc::dlopen(self.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            look_up(NonNull::new(handle)?.as_ptr(), name)
        }
    }

    fn ranges(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let is_wanted = move |it: &&ProgramHeader64<_>| {
            it.p_type.get(Native) == kind && it.p_flags.get(Native) & flags == flags
        };
        self.segments.iter().filter(is_wanted).map(|it| {
            let start = self.base.wrapping_add(it.p_vaddr.get(Native) as usize);
            start..start + it.p_memsz.get(Native) as usize
        })
    }

    /// The value of an entry in its dynamic section.
    fn tag(&self, tag: u32) -> Option<usize> {
        let section = self.ranges(elf::PT_DYNAMIC, 0).next()?;
        // SAFETY: the loader has mapped the section, and changes it only before relocation.
        let entries = unsafe { table::<Dyn64<Native>>(section.start, section.len()) };
        let mut entries = entries.iter().map(|it| (it.d_tag.get(Native), it.d_val.get(Native)));
        let found = entries.find(|it| it.0 == tag.into() || it.0 == elf::DT_NULL.into())?;
        (found.0 == tag.into()).then_some(found.1 as usize)
    }

    /// The loader adds the base to such an entry, unless the section is read-only.
    fn address(&self, tag: u32) -> Option<usize> {
        self.tag(tag).map(|it| if self.holds(it) { it } else { self.base.wrapping_add(it) })
    }

    /// Those of its functions that are bound by name. This does not allocate.
    pub(crate) fn imports(&self) -> impl Iterator<Item = Import> {
        let relocations = |start, len| match self.address(start).zip(self.tag(len)) {
            // SAFETY: the loader has mapped the table, whose entries have addends on 64-bit Linux.
            Some((start, len)) => unsafe { table::<Rela64<Native>>(start, len) },
            None => &[],
        };
        // Those that need no symbol come first, and may be very many.
        let relative = self.tag(elf::DT_RELACOUNT).unwrap_or(0);
        let eager = relocations(elf::DT_RELA, elf::DT_RELASZ).iter().skip(relative);
        let tables = self.address(elf::DT_SYMTAB).zip(self.address(elf::DT_STRTAB));
        let page = ib_sys::page_size();
        let protected = self.ranges(elf::PT_GNU_RELRO, 0).next().unwrap_or_default();
        let protected = protected.start / page * page..protected.end / page * page;
        eager.chain(relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ)).filter_map(move |it| {
            let ((symbols, names), index) = (tables?, it.r_sym(Native, false) as usize);
            let at = self.base.wrapping_add(it.r_offset.get(Native) as usize);
            let is_writable = || self.ranges(elf::PT_LOAD, elf::PF_W).any(|it| it.contains(&at));
            // SAFETY: a relocation's symbol and its name lie in those tables. The word is seen to
            // be aligned and among the object's data.
            unsafe {
                let symbol = &*ptr::with_exposed_provenance::<Sym64<Native>>(symbols).add(index);
                let is_call = symbol.st_type() == elf::STT_FUNC && it.r_addend.get(Native) == 0;
                let name = names + symbol.st_name.get(Native) as usize;
                (is_call && at.is_multiple_of(size_of::<usize>()) && is_writable()).then(|| {
                    Import {
                        name: CStr::from_ptr(ptr::with_exposed_provenance(name)),
                        definition: (symbol.st_shndx.get(Native) != elf::SHN_UNDEF)
                            .then(|| self.base + symbol.st_value.get(Native) as usize),
                        word: AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(at)),
                        is_protected: protected.contains(&at),
                    }
                })
            }
        })
    }
}

impl Import {
    /// Until a lazy one has been called, this lies in its own object.
    pub(crate) fn target(&self) -> usize {
        self.word.load(Relaxed)
    }

    /// # Safety
    ///
    /// `function` must have the signature and the contract of the one that is named. The loader
    /// must have finished relocating the object, and no other thread may be doing the same.
    pub(crate) unsafe fn redirect(&self, function: usize) {
        let page = ib_sys::page_size();
        let start = NonNull::new(self.word.as_ptr().map_addr(|it| it / page * page).cast());
        // SAFETY: the page stays readable, and ends as the loader has left it.
        let allow = |rights| start.is_some_and(|it| unsafe { mprotect(it, page, rights) }.is_ok());
        if !self.is_protected {
            self.word.store(function, Relaxed);
        } else if self.target() != function && allow(ProtFlags::PROT_READ | ProtFlags::PROT_WRITE) {
            self.word.store(function, Relaxed);
            allow(ProtFlags::PROT_READ);
        }
    }
}

/// # Safety
///
/// So many bytes at `start` must hold `T`s, and never change.
unsafe fn table<T>(start: usize, bytes: usize) -> &'static [T] {
    // SAFETY: the caller says so.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), bytes / size_of::<T>()) }
}

/// # Safety
///
/// The handle must be one that `dlsym` takes.
pub(crate) unsafe fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(handle, name.as_ptr()) };
    if found.is_null() {
        // SAFETY: it takes no argument. The program must not find our failure there.
        unsafe { libc::dlerror() };
    }
    NonNull::new(found).map(|it| it.expose_provenance().get())
}

/// The function that the program's own calls of this name reach.
pub(crate) fn global(name: &CStr) -> Option<usize> {
    // SAFETY: this handle is always valid.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }
}

/// The C library's own function, whatever hides it.
pub(crate) fn of_c_library(name: &CStr) -> Option<usize> {
    let within = |library| Object::find(|it| it.is_named(library))?.function(name);
    within("libc.so").or_else(|| within("libpthread.so"))
}
