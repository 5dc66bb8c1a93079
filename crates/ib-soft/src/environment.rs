//! The devices, the faults and the trace that the environment asks for, as `ibkit run` does.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use ib_fabric::{Faults, Playback};
use ib_sys::{Process, lock};
use ib_verbs::{Error, Result};

use crate::script::Script;

pub(crate) const TRACE: &str = "IBKIT_TRACE";
pub(crate) const SETUP: [&str; 3] = ["IBKIT_MODEL", "IBKIT_LINK", "IBKIT_DEVICES"];

pub(crate) struct Environment {
    script: Option<Result<Script>>,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) setup: [Option<String>; 3],
}

/// It is read once, so a program may clear its environment afterwards.
pub(crate) static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| Environment {
    script: variable(Script::VARIABLE).map(|it| it.to_string_lossy().parse().map_err(named)),
    trace: variable(TRACE).map(PathBuf::from),
    setup: SETUP.map(|name| variable(name).map(|it| it.to_string_lossy().into())),
});

fn named(error: Error) -> Error {
    Error::new(error.kind(), format!("{}: {error}", Script::VARIABLE))
}

/// Has `check` judge the script's faults, if there is a script.
pub(crate) fn check_faults(check: impl FnOnce(&Faults) -> Result<()>) -> Result<()> {
    let script = ENVIRONMENT.script.clone().transpose()?;
    script.map_or(Ok(()), |script| check(script.faults()).map_err(named))
}

/// A program that has gained privileges must not append to a file of its caller's choice.
fn variable(name: &str) -> Option<OsString> {
    // SAFETY: the call takes no address.
    let is_trusted = unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    std::env::var_os(name).filter(|value| is_trusted && !value.is_empty())
}

/// How far the calling process has got through the script, if there is one. All of its fabrics
/// share that, so that neither the counts nor the clock start anew when it closes the device and
/// opens it again. A forked child starts its own.
///
/// It is called only while a fabric is being joined, which no fork interrupts.
pub(crate) fn playback() -> Result<Playback> {
    static LATEST: Mutex<Option<(Process, Playback)>> = Mutex::new(None);
    let Some(script) = ENVIRONMENT.script.clone().transpose()? else {
        return Ok(Playback::default());
    };
    let mut latest = lock(&LATEST);
    latest.take_if(|(process, _)| !process.is_current());
    Ok(latest.get_or_insert_with(|| (Process::current(), script.playback())).1.clone())
}
