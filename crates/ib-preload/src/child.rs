//! Seeing that a program which this one starts has the device too, or saying why it cannot.
//!
//! This runs after `vfork` and in signal handlers, so it neither allocates nor takes a lock.

use std::ffi::{CStr, CString, c_char};
use std::fmt::Arguments;
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, ptr};

use ib_sys::preload::{Entry, Obstacle, Program, entries};
use nix::unistd::{AccessFlags, access};

use crate::interpose::at_load;
use crate::memory::{self, Access};
use crate::objects::Object;
use crate::signals::uninterrupted;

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
    /// ibkit's own variables, each as `NAME=value`.
    variables: Vec<CString>,
}

static JOB: OnceLock<Job> = OnceLock::new();

at_load!(Object::own().map(|own| JOB.get_or_init(|| Job::new(own.path))));

impl Job {
    fn new(object: &'static CStr) -> Self {
        let ours = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"IBKIT_"));
        let texts = ours.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        Self { object, variables: texts.filter_map(|it| CString::new(it).ok()).collect() }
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
        let is_readable =
            || memory::check(strings.addr(), size_of::<usize>(), Access::Read).is_ok();
        (strings.is_null() || is_readable()).then_some(Self(strings))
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
            None => job_entries().skip(1).all(|entry| !self.lacks(&entry)),
        }
    }

    fn lacks(self, entry: &Entry<'_>) -> bool {
        entry.appended_to(self.get(entry.variable.as_bytes()).unwrap_or_default()).is_some()
    }

    fn lacks_hooks(self) -> bool {
        job_entries().next().is_some_and(|preload| self.lacks(&preload))
    }
}

/// What the job's lists must have, `LD_PRELOAD` first.
fn job_entries() -> impl Iterator<Item = Entry<'static>> + Clone {
    JOB.get().and_then(|job| entries(job.object.to_bytes())).into_iter().flatten()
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

/// Says why the program that `name` leads to will not have the hooks, if so. `directories` are as
/// for [`Program::find`].
#[inline(never)]
pub(crate) fn examine(name: &[u8], directories: Option<&[u8]>, arguments: List, environment: List) {
    /// A static program needs one of these to reach any device. Many are tools that have no use for
    /// one, and they pass the environment on to their own children.
    const SIGNS: [&str; 3] = ["infiniband", "libibverbs", "librdmacm"];
    let is_sign =
        |it: &CStr| it.to_str().is_ok_and(|it| SIGNS.iter().any(|sign| it.contains(sign)));
    uninterrupted(|| {
        let program = Program::find(name, directories)?;
        if environment.declines() {
            let why = format_args!("its parent has unset or emptied LD_PRELOAD");
            return program.needs(&SIGNS[1..]).then(|| tell(format_args!("{program}"), why));
        }
        let obstacle = program.obstacle()?;
        (obstacle != Obstacle::Static || program.mentions(&SIGNS) || arguments.iter().any(is_sign))
            .then(|| tell(format_args!("{program}"), format_args!("{obstacle}")))
    });
}

/// For a call that starts a shell with the process's own `environment`, which is not ours to change.
pub(crate) fn examine_shell(call: &str, environment: List) {
    if environment.lacks_hooks() && environment.get(b"LD_PRELOAD") != Some(b"") {
        let why = format_args!("this program has taken ibkit-preload out of its own LD_PRELOAD");
        tell(format_args!("the shell that {call}() starts"), why);
    }
}

/// Calls `start` with the `given` environment, and with what that lacks of the job's.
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
    // The larger frame may be too much for a small stack, so only an environment that needs it has it.
    extend::<256, 2048, _, _>(given, kept.clone(), lists.clone(), start)
        .or_else(|start| extend::<8192, { 64 << 10 }, _, _>(given, kept, lists.clone(), start))
        .unwrap_or_else(|start| {
            if given.lacks_hooks() {
                tell(
                    format_args!("a child"),
                    format_args!("its environment is too large to add to"),
                );
            }
            start(given.0)
        })
}

/// Calls `start` with the variables that are `kept`, and with each of `given`'s `lists` extended.
/// It hands `start` back if there are more than `COUNT`, or if those lists have more than `BYTES`.
#[inline(never)]
fn extend<'a, const COUNT: usize, const BYTES: usize, T, F: FnOnce(Strings) -> T>(
    given: List,
    kept: impl Iterator<Item = &'a CStr>,
    lists: impl Iterator<Item = Entry<'a>>,
    start: F,
) -> Result<T, F> {
    let (mut strings, mut text) = ([ptr::null(); COUNT], Cursor::new([0; BYTES]));
    for entry in lists {
        let name = entry.variable.as_bytes();
        let value = entry.appended_to(given.get(name).unwrap_or_default()).into_iter().flatten();
        let mut parts = [name, b"="].into_iter().chain(value).chain([&b"\0"[..]]);
        if parts.any(|part| text.write_all(part).is_err()) {
            return Err(start);
        }
    }
    let made = text.get_ref()[..text.position() as usize].split_inclusive(|byte| *byte == 0);
    let mut all = kept.map(CStr::as_ptr).chain(made.map(|it| it.as_ptr().cast()));
    strings[..COUNT - 1].iter_mut().zip(&mut all).for_each(|(place, string)| *place = string);
    if all.next().is_some() { Err(start) } else { Ok(start(strings.as_ptr())) }
}
