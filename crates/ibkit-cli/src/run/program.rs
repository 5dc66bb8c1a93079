//! Refusing the programs into which the dynamic loader would put nothing.

use std::env;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::libc;
use nix::unistd::{AccessFlags, access, getgid, getuid};

/// How many scripts deep the kernel looks for an interpreter.
const NESTING: usize = 5;
/// How much of a file the kernel reads to learn its kind.
const HEAD: u64 = 256;

/// What cannot be found or read passes, for `exec` to judge.
pub(super) fn check(name: &OsStr) -> Result<()> {
    let Some(mut path) = find(name) else { return Ok(()) };
    for _ in 0..NESTING {
        let head = head(&path);
        match head.strip_prefix(b"#!") {
            Some(line) => {
                let mut words = line.split(u8::is_ascii_whitespace);
                path = OsStr::from_bytes(words.find(|it| !it.is_empty()).unwrap_or(&[])).into();
            }
            None => match privilege(&path).or_else(|| linkage(&path, &head)) {
                Some(why) => bail!("{} cannot use the embedded device: {why}", path.display()),
                None => break,
            },
        }
    }
    Ok(())
}

fn find(name: &OsStr) -> Option<PathBuf> {
    let can_run = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if name.as_bytes().contains(&b'/') {
        return Some(name.into()).filter(can_run);
    }
    let directories = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&directories).map(|directory| directory.join(name)).find(can_run)
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut head));
    }
    head
}

fn privilege(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    let has = |bits| file.mode() & bits == bits;
    let what = if has(libc::S_ISUID) && file.uid() != getuid().as_raw() {
        "is setuid"
    } else if has(libc::S_ISGID | libc::S_IXGRP) && file.gid() != getgid().as_raw() {
        "is setgid"
    } else if !getuid().is_root() && has_capabilities(path) {
        "has file capabilities"
    } else {
        return None;
    };
    Some(format!(
        "it {what}, and the loader ignores LD_PRELOAD in a program that gains privileges; run a \
         plain copy of it"
    ))
}

fn has_capabilities(path: &Path) -> bool {
    let name = c"security.capability";
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| {
        // SAFETY: both are C strings, and with a size of 0 nothing is written.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
    })
}

fn linkage(path: &Path, head: &[u8]) -> Option<String> {
    // The class, the byte order and the machine.
    let target = |head: &[u8]| Some([*head.get(4)?, *head.get(5)?, *head.get(18)?, *head.get(19)?]);
    if !head.starts_with(b"\x7fELF") {
        return None;
    } else if target(head)? != target(&self::head("/proc/self/exe".as_ref()))? {
        return Some("it is built for another architecture or word size than ibkit".into());
    }
    let is_loader = |name: &OsStr| name.as_bytes().starts_with(b"ld-linux");
    match interpreter(&File::open(path).ok()?, head)? {
        None if path.canonicalize().ok()?.file_name().is_some_and(is_loader) => None,
        None => Some(
            "it is statically linked, so LD_PRELOAD cannot reach its calls; link it dynamically"
                .into(),
        ),
        Some(loader) if String::from_utf8_lossy(&loader).contains("ld-musl") => {
            Some("it is linked to musl, and ibkit's hooks are built for glibc".into())
        }
        Some(_) => None,
    }
}

/// The path of the loader that a 64-bit ELF file asks for, if it does. `None` if it is malformed.
fn interpreter(file: &File, head: &[u8]) -> Option<Option<Vec<u8>>> {
    fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    let read = |offset, len| {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    use libc::{Elf64_Ehdr as Header, Elf64_Phdr as Segment};
    use std::mem::offset_of;
    let start = u64::from_ne_bytes(field(head, offset_of!(Header, e_phoff))?);
    let count = u16::from_ne_bytes(field(head, offset_of!(Header, e_phnum))?);
    let segments = read(start, usize::from(count) * size_of::<Segment>())?;
    let mut segments = segments.chunks(size_of::<Segment>());
    let Some(segment) = segments.find(|it| it.starts_with(&libc::PT_INTERP.to_ne_bytes())) else {
        return Some(None);
    };
    let offset = u64::from_ne_bytes(field(segment, offset_of!(Segment, p_offset))?);
    let len = u64::from_ne_bytes(field(segment, offset_of!(Segment, p_filesz))?);
    read(offset, len.min(HEAD) as usize).map(Some)
}
