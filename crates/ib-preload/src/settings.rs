//! What the environment asks for, and joining the fabric accordingly.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ib_soft::{Fabric, Script};
use ib_verbs::Result;

use crate::hooks::at_load;

pub(crate) struct Settings {
    fabric: Option<String>,
    script: Option<Result<Script>>,
    pub(crate) trace: Option<PathBuf>,
}

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    Settings {
        fabric: variable(Fabric::VARIABLE).and_then(|name| name.into_string().ok()),
        script: variable("IBKIT_FAULTS").map(|text| text.to_string_lossy().parse()),
        trace: variable("IBKIT_TRACE").map(PathBuf::from),
    }
});

// A program may clear its environment before it opens the device.
at_load!(LazyLock::force(&SETTINGS));

/// Whether this is the calling process's first time, which a forked child has again.
fn is_first(last: &AtomicU32) -> bool {
    let pid = std::process::id();
    last.swap(pid, Relaxed) != pid
}

impl Settings {
    /// Joins the fabric. The program will see only an errno, so the reason for one is printed.
    pub(crate) fn join(&self) -> Result<Fabric> {
        let joined = self.fabric.as_deref().map_or_else(Fabric::current, Fabric::named);
        joined.and_then(|fabric| self.prepare(fabric)).inspect_err(|error| {
            let _ = writeln!(io::stderr(), "ibkit run: {error}");
        })
    }

    fn prepare(&self, fabric: Fabric) -> Result<Fabric> {
        static SET_IN: AtomicU32 = AtomicU32::new(0);
        fabric.be_patient()?;
        if let Some(script) = self.script.clone().transpose()?
            && is_first(&SET_IN)
        {
            fabric.set_faults(script.faults())?;
            // The counts would start anew if the process left the fabric and came back.
            std::mem::forget(fabric.clone());
        }
        Ok(fabric)
    }

    /// Starts the clock of the outages, once in a process. The thread inherits the caller's mask.
    pub(crate) fn start_outages(&'static self, fabric: &Fabric) -> Result<()> {
        static STARTED_IN: AtomicU32 = AtomicU32::new(0);
        if let Some(Ok(script)) = &self.script
            && script.has_outages()
            && is_first(&STARTED_IN)
        {
            let (thread, fabric) = (std::thread::Builder::new(), fabric.clone());
            thread.name("ibkit-outages".into()).spawn(move || script.play_outages(&fabric))?;
        }
        Ok(())
    }
}
