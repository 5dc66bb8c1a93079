//! Refusing the programs into which the dynamic loader would put nothing.

use std::env;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::libc;
use nix::unistd::{AccessFlags, access, getgid, getuid};
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache, ReadRef};

type Header = FileHeader64<NativeEndian>;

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
            None => match privilege(&path).or_else(|| linkage(&path).map(String::from)) {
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

fn linkage(path: &Path) -> Option<&'static str> {
    // Only the headers are read, and only as they are needed.
    let open = |path: &Path| path.is_file().then(|| File::open(path).ok())?.map(ReadCache::new);
    let (file, own) = (open(path)?, open("/proc/self/exe".as_ref())?);
    let target = |it: &Header| (it.e_ident.class, it.e_ident.data, it.e_machine);
    // The fields up to the machine lie alike in both classes.
    let header = file.read_at::<Header>(0).ok().filter(|it| it.e_ident.magic == ELFMAG)?;
    if target(header) != target(own.read_at(0).ok()?) {
        return Some("it is built for another architecture or word size than ibkit");
    }
    let segments = header.program_headers(NativeEndian, &file).ok()?;
    let loader = segments.iter().find_map(|it| it.interpreter(NativeEndian, &file).transpose());
    let is_loader = |name: &OsStr| name.as_bytes().starts_with(b"ld-linux");
    match loader.transpose().ok()? {
        None if path.canonicalize().ok()?.file_name().is_some_and(is_loader) => None,
        None => Some(
            "it is statically linked, so LD_PRELOAD cannot reach its calls; link it dynamically",
        ),
        Some(loader) => String::from_utf8_lossy(loader)
            .contains("ld-musl")
            .then_some("it is linked to musl, and ibkit's hooks are built for glibc"),
    }
}
