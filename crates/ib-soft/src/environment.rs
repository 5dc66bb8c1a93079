//! The devices, the faults and the trace that the environment asks for, as `ibkit run` does.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use ib_fabric::{FaultReport, Faults, Playback, Script};
use ib_sys::{Process, lock};
use ib_verbs::{Error, Result};

use crate::ServiceEntry;
use crate::append::{Absent, append};

pub(crate) const TRACE: &str = "IBKIT_TRACE";
pub(crate) const PROCESS: &str = "IBKIT_PROCESS";
pub(crate) const SETUP: [&str; 3] = ["IBKIT_MODEL", "IBKIT_LINK", "IBKIT_DEVICES"];

pub(crate) struct Environment {
    script: Option<Result<Script>>,
    fault_log: Option<PathBuf>,
    process: Option<String>,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) setup: [Option<String>; 3],
    pub(crate) services: Result<Vec<ServiceEntry>>,
}

/// It is read once, so a program may clear its environment afterwards.
pub(crate) static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    if variable(Script::VARIABLE).is_some() && variable(FaultReport::VARIABLE).is_none() {
        // It is registered before the fabric's own handler, and so runs after the last requests.
        // SAFETY: the C library drops the handler when the object that holds it is unloaded.
        unsafe { libc::atexit(tell_of_unfired) };
    }
    Environment {
        script: variable(Script::VARIABLE)
            .map(|it| it.to_string_lossy().parse().map_err(|error| named(Script::VARIABLE, error))),
        fault_log: variable(FaultReport::VARIABLE).map(PathBuf::from),
        process: variable(PROCESS).map(|it| it.to_string_lossy().into()),
        trace: variable(TRACE).map(PathBuf::from),
        setup: SETUP.map(|name| variable(name).map(|it| it.to_string_lossy().into())),
        services: services(),
    }
});

fn services() -> Result<Vec<ServiceEntry>> {
    let Some(list) = variable(ServiceEntry::VARIABLE) else { return Ok(Vec::new()) };
    let entries: Result<_> = list.to_string_lossy().split(',').map(str::parse).collect();
    entries.map_err(|error| named(ServiceEntry::VARIABLE, error).with_errno(libc::EINVAL))
}

fn named(variable: &str, error: Error) -> Error {
    Error::new(error.kind(), format!("{variable}: {error}"))
}

/// Has `check` judge the script's faults, if there is a script.
pub(crate) fn check_faults(check: impl FnOnce(&Faults) -> Result<()>) -> Result<()> {
    let script = ENVIRONMENT.script.clone().transpose()?;
    script.map_or(Ok(()), |script| {
        check(script.faults()).map_err(|error| named(Script::VARIABLE, error))
    })
}

/// A program that has gained privileges must not append to a file of its caller's choice.
fn variable(name: &str) -> Option<OsString> {
    // SAFETY: the call takes no address.
    let is_trusted = unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    std::env::var_os(name).filter(|value| is_trusted && !value.is_empty())
}

static LATEST: Mutex<Option<(Process, Playback)>> = Mutex::new(None);

/// How far the calling process has got through the script, if there is one. All of its fabrics
/// share that, so that neither the counts nor the clock start anew when it closes the device and
/// opens it again. A forked child starts its own.
///
/// It is called only while a fabric is being joined, which no fork interrupts.
pub(crate) fn playback() -> Result<Playback> {
    let playback = ENVIRONMENT.script.clone().transpose()?.map(progress).unwrap_or_default();
    match &ENVIRONMENT.process {
        Some(name) => playback.named(name).map_err(|error| named(PROCESS, error)),
        None => {
            let program = std::env::args_os().next().unwrap_or_default();
            let name = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
            // A program with an unusual name still has its number.
            Ok(playback.clone().named(&name).unwrap_or(playback))
        }
    }
}

fn progress(script: Script) -> Playback {
    let mut latest = lock(&LATEST);
    latest.take_if(|(process, _)| !process.is_current());
    latest.get_or_insert_with(|| (Process::current(), Playback::new(script, log))).1.clone()
}

/// The file is not created, since a process may outlive the `ibkit run` that has removed it.
fn log(line: &str) {
    /// The process that has warned, which a forked child is not.
    static WARNED: AtomicU32 = AtomicU32::new(0);
    if let Some(path) = &ENVIRONMENT.fault_log
        && let Err(errno) = append(path, line, Absent::Fail)
        && let pid = std::process::id()
        && WARNED.swap(pid, Relaxed) != pid
    {
        let (path, why) = (path.display(), errno.desc());
        warn(format_args!("process {pid} cannot log its faults in {path}: {why}"));
    }
}

fn warn(text: std::fmt::Arguments<'_>) {
    let _ = append(Path::new("-"), &format!("ibkit: {text}\n"), Absent::Fail);
}

/// A run that passes says little if its fault never came.
extern "C" fn tell_of_unfired() {
    let Ok(latest) = LATEST.try_lock() else { return };
    let own = latest.iter().filter(|(process, _)| process.is_current());
    for fault in own.flat_map(|(_, playback)| playback.missed()) {
        warn(format_args!("the fault {fault} never fired in process {}", std::process::id()));
    }
}
