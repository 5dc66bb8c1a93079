//! Seeing that a program which this one starts has the device too, or saying why it cannot.
//!
//! This runs after `vfork` and in signal handlers, so it neither allocates nor takes a lock.

use std::ffi::{CStr, CString, c_char};
use std::fmt::Arguments;
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, slice};

use ib_sys::preload::{Entry, Obstacle, Program, entries};
use nix::unistd::{AccessFlags, access};
use zerocopy::IntoBytes;

use crate::interpose::at_load;
use crate::memory::{self, Access};
use crate::objects::Object;
use crate::signals::uninterrupted;
use crate::stack;

/// A list of C strings that ends with null, such as an environment.
pub(crate) type Strings = *const *const c_char;

/// It is null until the C library has started, and after `clearenv`.
pub(crate) fn own_environment() -> Strings {
    unsafe extern "C" {
        static mut environ: Strings;
    }
    // SAFETY: a program may not change its environment while another thread could read it.
    unsafe { environ }
}

/// What this process started with.
struct Job {
    object: &'static CStr,
    entries: Vec<Entry<'static>>,
    /// ibkit's own variables, each as `NAME=value`.
    variables: Vec<CString>,
}

static JOB: OnceLock<Job> = OnceLock::new();

at_load!(Object::own().map(|own| JOB.get_or_init(|| Job::new(own.path))));

impl Job {
    fn new(object: &'static CStr) -> Self {
        let ours = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"IBKIT_"));
        let texts = ours.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let entries = entries(object.to_bytes()).into_iter().flatten().collect();
        Self { object, entries, variables: texts.filter_map(|it| CString::new(it).ok()).collect() }
    }
}

/// A list that the program has given, and is not changing.
#[derive(Clone, Copy)]
pub(crate) struct List(Strings);

impl List {
    /// # Safety
    ///
    /// `strings` must be null or such a list, for as long as this is used. If it is wild, the result
    /// is `None`, and the kernel will refuse it.
    pub(crate) unsafe fn new(strings: Strings) -> Option<Self> {
        (strings.is_null() || memory::allows(strings.addr(), Access::Read)).then_some(Self(strings))
    }

    fn iter<'a>(self) -> impl Iterator<Item = &'a CStr> + Clone {
        (0..).map_while(move |index| {
            // SAFETY: this stops at the end of the list, which `new` has been promised.
            unsafe { self.0.as_ref().and_then(|_| self.0.add(index).read().as_ref()) }
                // SAFETY: each entry before that is a C string.
                .map(|start| unsafe { CStr::from_ptr(start) })
        })
    }

    /// The value of a variable, if the list is an environment.
    pub(crate) fn get<'a>(self, name: &[u8]) -> Option<&'a [u8]> {
        self.iter().find_map(|it| it.to_bytes().strip_prefix(name)?.strip_prefix(b"="))
    }

    /// Whether it has been meant to go without the hooks: `LD_PRELOAD` is empty, or is gone from an
    /// environment that is otherwise whole.
    fn declines(self) -> bool {
        match self.get(b"LD_PRELOAD") {
            Some(list) => list.is_empty(),
            None => job_entries().skip(1).all(|entry| !self.lacks(entry)),
        }
    }

    fn lacks(self, entry: &Entry<'_>) -> bool {
        entry.appended_to(self.get(entry.variable.as_bytes()).unwrap_or_default()).is_some()
    }

    fn lacks_hooks(self) -> bool {
        job_entries().next().is_some_and(|preload| self.lacks(preload))
    }
}

/// What the job's lists must have, `LD_PRELOAD` first.
fn job_entries() -> slice::Iter<'static, Entry<'static>> {
    JOB.get().map(|job| job.entries.iter()).unwrap_or_default()
}

fn name_of(variable: &CStr) -> &[u8] {
    variable.to_bytes().split(|byte| *byte == b'=').next().unwrap_or_default()
}

#[inline(never)]
fn tell(child: Arguments<'_>, why: Arguments<'_>) {
    let mut line = Cursor::new([0; 1024]);
    let _ = writeln!(line, "ibkit run: {child} cannot use the embedded device: {why}");
    // SAFETY: so many bytes of the buffer have been written.
    uninterrupted(|| unsafe {
        libc::write(2, line.get_ref().as_ptr().cast(), line.position() as _)
    });
}

/// Says why the program that `name` leads to will not have the hooks, if so, and returns the
/// obstacle if there is one. `directories` are as for [`Program::find`].
#[inline(never)]
pub(crate) fn examine(
    name: &[u8],
    directories: Option<&[u8]>,
    arguments: List,
    environment: List,
) -> Option<Obstacle> {
    /// A static program needs one of these to reach any device. Many are tools that have no use for
    /// one, and they pass the environment on to their own children.
    const SIGNS: [&str; 3] = ["infiniband", "libibverbs", "librdmacm"];
    let is_sign =
        |it: &CStr| it.to_str().is_ok_and(|it| SIGNS.iter().any(|sign| it.contains(sign)));
    let examine = |room: &mut [usize]| {
        let program = Program::find(name, directories, room.as_mut_bytes())?;
        if environment.declines() {
            if program.needs(&SIGNS[1..]) {
                let why = format_args!("its parent has unset or emptied LD_PRELOAD");
                tell(format_args!("{program}"), why);
            }
            return None;
        }
        let obstacle = program.obstacle()?;
        if obstacle != Obstacle::Static || program.mentions(&SIGNS) || arguments.iter().any(is_sign)
        {
            tell(format_args!("{program}"), format_args!("{obstacle}"));
        }
        Some(obstacle)
    };
    uninterrupted(|| stack::with_room(Program::room(name, directories), examine))
}

/// For a call that starts a shell with the process's own `environment`, which is not ours to change.
pub(crate) fn examine_shell(call: &str, environment: List) {
    if environment.lacks_hooks() && environment.get(b"LD_PRELOAD") != Some(b"") {
        let why = format_args!("this program has taken ibkit-preload out of its own LD_PRELOAD");
        tell(format_args!("the shell that {call}() starts"), why);
    }
}

/// Calls `start` with the `given` environment, and with what that lacks of the job's.
#[inline(never)]
pub(crate) fn with_hooks<T>(given: List, start: impl FnOnce(Strings) -> T) -> T {
    let Some(job) = JOB.get().filter(|_| !given.declines()) else { return start(given.0) };
    let lists = job_entries().filter(|entry| given.lacks(entry));
    // While the hooks are there, a variable that is missing has been unset on purpose.
    let variables = if given.lacks_hooks() { &job.variables[..] } else { &[] };
    let variables = variables.iter().filter(|it| given.get(name_of(it)).is_none());
    if lists.clone().next().is_none() {
        return start(given.0);
    } else if let Err(errno) = uninterrupted(|| access(job.object, AccessFlags::R_OK)) {
        if given.lacks_hooks() {
            let why = format_args!("{:?} is out of its reach: {}", job.object, errno.desc());
            tell(format_args!("a child"), why);
        }
        return start(given.0);
    }
    let is_kept = |it: &&CStr| lists.clone().all(|entry| entry.variable.as_bytes() != name_of(it));
    let kept = given.iter().filter(is_kept).chain(variables.map(CString::as_c_str));
    let count = kept.clone().count() + lists.clone().count() + 1;
    let len: usize =
        lists.clone().map(|it| extended(given, it).map(<[u8]>::len).sum::<usize>()).sum();
    let bytes = count * size_of::<usize>() + len;
    if bytes > stack::MOST {
        if given.lacks_hooks() {
            tell(format_args!("a child"), format_args!("its environment is too large to add to"));
        }
        return start(given.0);
    }
    stack::with_room(bytes, |room| {
        let (strings, text) = room.split_at_mut(count);
        let text = &mut text.as_mut_bytes()[..len];
        let mut rest = &mut *text;
        for entry in lists.clone() {
            extended(given, entry).for_each(|part| drop(rest.write_all(part)));
        }
        let made = text.split_inclusive(|byte| *byte == 0).map(|it| it.as_ptr().cast());
        for (place, string) in
            strings[..count - 1].iter_mut().zip(kept.map(CStr::as_ptr).chain(made))
        {
            *place = string.expose_provenance();
        }
        start(strings.as_ptr().cast())
    })
}

/// The parts of the C string for one of `given`'s lists, with the `entry` that it lacks.
fn extended<'a>(given: List, entry: &'a Entry<'a>) -> impl Iterator<Item = &'a [u8]> {
    let name = entry.variable.as_bytes();
    let [list, separator, key, value] =
        entry.appended_to(given.get(name).unwrap_or_default()).unwrap_or_default();
    [name, b"=", list, separator, key, value, b"\0"].into_iter()
}
