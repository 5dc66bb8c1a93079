//! Finding the programs into which the dynamic loader would put nothing.

use std::ffi::{CStr, OsStr, c_void};
use std::fmt;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;

use nix::fcntl::{OFlag, open};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::stat::{FileStat, Mode, stat};
use nix::unistd::{AccessFlags, access, getgid, getuid};
use object::elf::{DT_NEEDED, DT_SONAME, ELFMAG, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian, ReadRef};

type Header = FileHeader64<NativeEndian>;

/// How many scripts deep the kernel looks for an interpreter.
const NESTING: usize = 5;
/// How much of a file the kernel reads to learn its kind.
const HEAD: usize = 256;

/// Why a program would not get a preloaded object that is built for this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It gains privileges, in the way that the words say.
    Privileged(&'static str),
    /// It has another architecture or word size.
    Foreign,
    /// It has no dynamic loader.
    Static,
    /// It has another C library.
    Musl,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Privileged(how) => {
                return write!(
                    f,
                    "it {how}, and the loader ignores LD_PRELOAD in a program that gains \
                     privileges; run a plain copy of it"
                );
            }
            Self::Foreign => "it is built for another architecture or word size than ibkit",
            Self::Static => {
                "it is statically linked, so LD_PRELOAD cannot reach its calls; link it dynamically"
            }
            Self::Musl => "it is linked to musl, and ibkit's hooks are built for glibc",
        })
    }
}

/// An executable file, by its path.
///
/// ```
/// use ib_sys::preload::Program;
///
/// let mut room = vec![0; Program::room(b"sh", None)];
/// let shell = Program::find(b"sh", None, &mut room).unwrap();
/// assert_eq!(shell.to_string(), "/bin/sh");
/// if let Some(obstacle) = shell.obstacle() {
///     println!("{shell} would ignore LD_PRELOAD: {obstacle}");
/// }
/// ```
#[derive(Debug)]
pub struct Program<'a>(&'a mut [u8]);

impl<'a> Program<'a> {
    /// How many bytes [`find`](Self::find) needs for the path.
    pub fn room(name: &[u8], directories: Option<&[u8]>) -> usize {
        let longest = searched(name, directories).map(<[u8]>::len).max().unwrap_or(0);
        (longest + name.len() + b"/\0".len()).clamp(HEAD, libc::PATH_MAX as usize)
    }

    /// The one that `execvp` would run with these `directories` in `PATH`. With an empty list, it is
    /// the one that `execv` would. For a script it is the interpreter. Its path is kept in `room`.
    ///
    /// `None` if there is none, which is for `exec` to report.
    pub fn find(name: &[u8], directories: Option<&[u8]>, room: &'a mut [u8]) -> Option<Self> {
        let mut program = Self(room);
        searched(name, directories).find(|it| program.choose(it, name))?;
        for _ in 0..NESTING {
            let Some(file) = Contents::of(program.path()) else { break };
            let head = &file.bytes()[..HEAD.min(file.len)];
            let Some(line) = head.strip_prefix(b"#!") else { break };
            let interpreter = line.split(u8::is_ascii_whitespace).find(|it| !it.is_empty())?;
            program.choose(b"", interpreter).then_some(())?;
        }
        Some(program)
    }

    /// Takes this path, and says whether it can be executed.
    fn choose(&mut self, directory: &[u8], name: &[u8]) -> bool {
        let slash: &[u8] = if directory.is_empty() { b"" } else { b"/" };
        let mut bytes = [directory, slash, name, b"\0"].into_iter().flatten();
        self.0.iter_mut().zip(&mut bytes).for_each(|(place, byte)| *place = *byte);
        regular(self.path()).is_some() && access(self.path(), AccessFlags::X_OK).is_ok()
    }

    /// It is empty if the path was too long.
    fn path(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0).unwrap_or_default()
    }

    /// `None` also if it cannot be read.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.privilege().map(Obstacle::Privileged).or_else(|| self.linkage())
    }

    /// Whether its file has any of these strings.
    pub fn mentions(&self, words: &[&str]) -> bool {
        let Some(file) = Contents::of(self.path()) else { return false };
        words.iter().any(|word| memchr::memmem::find(file.bytes(), word.as_bytes()).is_some())
    }

    /// Whether it is linked directly to a library whose name starts with one of these.
    pub fn needs(&self, libraries: &[&str]) -> bool {
        let search = |file: &[u8]| {
            let sections = Header::parse(file).ok()?.sections(NativeEndian, file).ok()?;
            let (entries, names) = sections.dynamic(NativeEndian, file).ok()??;
            let names = sections.strings(NativeEndian, file, names).ok()?;
            let needed = entries.iter().filter(|it| it.tag32(NativeEndian) == Some(DT_NEEDED));
            let mut needed = needed.filter_map(|it| it.string(NativeEndian, names).ok());
            Some(needed.any(|name| libraries.iter().any(|it| name.starts_with(it.as_bytes()))))
        };
        Contents::of(self.path()).and_then(|file| search(file.bytes())).unwrap_or(false)
    }

    fn privilege(&self) -> Option<&'static str> {
        let file = regular(self.path())?;
        let has = |bits| file.st_mode & bits == bits;
        let has_capabilities = || {
            let (path, name) = (self.path().as_ptr(), c"security.capability".as_ptr());
            // SAFETY: both are C strings, and with a size of 0 nothing is written.
            unsafe { libc::getxattr(path, name, std::ptr::null_mut(), 0) > 0 }
        };
        if has(libc::S_ISUID) && file.st_uid != getuid().as_raw() {
            Some("is setuid")
        } else if has(libc::S_ISGID | libc::S_IXGRP) && file.st_gid != getgid().as_raw() {
            Some("is setgid")
        } else {
            (!getuid().is_root() && has_capabilities()).then_some("has file capabilities")
        }
    }

    fn linkage(&self) -> Option<Obstacle> {
        let (file, own) = (Contents::of(self.path())?, Contents::of(c"/proc/self/exe")?);
        let (file, own) = (file.bytes(), own.bytes());
        let target = |it: &Header| (it.e_ident.class, it.e_ident.data, it.e_machine);
        // The fields up to the machine lie alike in both classes.
        let header = file.read_at::<Header>(0).ok().filter(|it| it.e_ident.magic == ELFMAG)?;
        if target(header) != target(own.read_at(0).ok()?) {
            return Some(Obstacle::Foreign);
        }
        let segments = header.program_headers(NativeEndian, file).ok()?;
        let loader = segments.iter().find_map(|it| it.interpreter(NativeEndian, file).transpose());
        let mut tags =
            segments.iter().filter_map(|it| it.dynamic(NativeEndian, file).ok()?).flatten();
        match loader.transpose().ok()? {
            // The loader itself can be run. Unlike a static program, it has a library's name.
            None if tags.any(|it| it.tag32(NativeEndian) == Some(DT_SONAME)) => None,
            None => Some(Obstacle::Static),
            Some(loader) => memchr::memmem::find(loader, b"ld-musl").map(|_| Obstacle::Musl),
        }
    }
}

impl fmt::Display for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OsStr::from_bytes(self.path().to_bytes()).display().fmt(f)
    }
}

fn searched<'a>(name: &[u8], directories: Option<&'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
    let directories = directories.unwrap_or(b"/bin:/usr/bin");
    let directories = if name.contains(&b'/') { b"" } else { directories };
    directories.split(|byte| *byte == b':')
}

fn regular(path: &CStr) -> Option<FileStat> {
    stat(path).ok().filter(|it| it.st_mode & libc::S_IFMT == libc::S_IFREG)
}

/// A regular file, mapped for reading.
struct Contents {
    start: NonNull<c_void>,
    len: usize,
}

impl Contents {
    fn of(path: &CStr) -> Option<Self> {
        let len = NonZeroUsize::new(regular(path)?.st_size.try_into().ok()?)?;
        let file = open(path, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start =
            unsafe { mmap(None, len, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE, file, 0) };
        Some(Self { start: start.ok()?, len: len.get() })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: they are mapped while `self` lives. As the loader does, this takes it that no one
        // writes to a program that is being started.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len) }
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and nothing borrows it now.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
