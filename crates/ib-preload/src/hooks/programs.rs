//! The calls that start a program. The C library's own calls between them pass by the hooks.

use std::ffi::c_int;
use std::io::Write;
use std::os::fd::RawFd;

use ib_sys::preload::Obstacle;
use libc::{AT_FDCWD as HERE, FILE};

use super::paths::Path;
use crate::child::{self, List, Strings, own_environment};
use crate::interpose::hooks;
use crate::{memory, stack};

/// Where a program's name is looked for.
#[derive(Clone, Copy)]
enum Origin {
    Directory(RawFd),
    Search,
}

hooks! {
    [execve](path: Path, words: Strings, variables: Strings) -> c_int = |next| {
        start(Origin::Directory(HERE), path, [words, variables], |it| next(path, words, it))
    };
    [execvpe](name: Path, words: Strings, variables: Strings) -> c_int = |next| {
        start(Origin::Search, name, [words, variables], |it| next(name, words, it))
    };
    [execveat](from: RawFd, path: Path, words: Strings, variables: Strings, flags: c_int)
        -> c_int = |next| {
        let real = |it| next(from, path, words, it, flags);
        start(Origin::Directory(from), path, [words, variables], real)
    };
    [fexecve](fd: RawFd, words: Strings, variables: Strings) -> c_int = |next| {
        start(Origin::Directory(fd), c"".as_ptr(), [words, variables], |it| next(fd, words, it))
    };
    [execv](path: Path, words: Strings) -> c_int = |_next| libc::execve(path, words, own_environment());
    [execvp](name: Path, words: Strings) -> c_int = |_next| libc::execvpe(name, words, own_environment());

    [posix_spawn](pid: usize, path: Path, actions: usize, attributes: usize, words: Strings,
        variables: Strings) -> c_int = |next| {
        let real = |it| next(pid, path, actions, attributes, words, it);
        start(Origin::Directory(HERE), path, [words, variables], real)
    };
    [posix_spawnp](pid: usize, name: Path, actions: usize, attributes: usize, words: Strings,
        variables: Strings) -> c_int = |next| {
        let real = |it| next(pid, name, actions, attributes, words, it);
        start(Origin::Search, name, [words, variables], real)
    };

    [system](command: Path) -> c_int = |next| {
        List::new(own_environment()).inspect(|it| child::examine_shell("system", *it));
        next(command)
    };
    [popen](command: Path, mode: Path) -> *mut FILE = |next| {
        List::new(own_environment()).inspect(|it| child::examine_shell("popen", *it));
        next(command, mode)
    };
}

/// Has `real` start a program, with an environment that has the hooks.
///
/// # Safety
///
/// As for `execve`, whose arguments and environment the two lists are.
unsafe fn start(
    origin: Origin,
    name: Path,
    [words, variables]: [Strings; 2],
    real: impl FnOnce(Strings) -> c_int,
) -> c_int {
    // There may be no room to examine the program, and without that it may not be given the hooks.
    if stack::is_alternate() {
        return real(variables);
    }
    // SAFETY: the caller says so, and the C library keeps its own such a list.
    let (name, lists) = unsafe {
        (memory::string(name), [words, variables, own_environment()].map(|it| List::new(it)))
    };
    let (Some(name), [Some(words), Some(given), Some(own)]) = (name, lists) else {
        return real(variables);
    };
    let (name, mut path) = (name.to_bytes(), [0; 32]);
    let (name, directories) = match origin {
        Origin::Search => (name, own.get(b"PATH")),
        Origin::Directory(from) if from == HERE || name.starts_with(b"/") => (name, Some(&[][..])),
        Origin::Directory(from) => {
            let _ = write!(&mut path[..], "/proc/self/fd/{from}");
            let path = path.split(|byte| *byte == 0).next().unwrap_or_default();
            if name.is_empty() { (path, None) } else { (name, Some(path)) }
        }
    };
    match child::examine(name, directories, words, given) {
        // A static program passes the hooks on to its own children.
        None | Some(Obstacle::Static) => child::with_hooks(given, real),
        Some(Obstacle::Privileged(_) | Obstacle::Foreign | Obstacle::Musl) => real(variables),
    }
}

/// Rust cannot define a function that takes any number of arguments. Each of these puts those that
/// came in registers in front of those on the stack, which makes them a list.
#[cfg(target_arch = "x86_64")]
macro_rules! listed {
    ($($name:ident = |$path:ident, $words:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() -> c_int {
            unsafe extern "C" fn with_list($path: Path, $words: Strings) -> c_int {
                // SAFETY: the program has kept the contract of the function that this stands for.
                unsafe { $body }
            }
            std::arch::naked_asm!(
                "pop rax; push r9; push r8; push rcx; push rdx; push rsi; mov rsi, rsp; push rax",
                "call {}",
                "pop rcx; add rsp, 40; push rcx; ret",
                sym with_list,
            )
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
listed! {
    execl = |path, words| libc::execv(path, words);
    execlp = |name, words| libc::execvp(name, words);
    execle = |path, words| {
        let count = (0..).take_while(|&index| !words.add(index).read().is_null()).count();
        libc::execve(path, words, words.add(count + 1).read().cast())
    };
}
