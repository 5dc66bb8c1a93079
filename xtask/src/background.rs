//! Steps that run beside the others, on whatever processor time those leave.

use std::env;
use std::fs::File;
use std::io::{self, Seek};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use ibkit_testing::process::workspace;

/// These only download, compile and count, so they neither mind a busy machine nor, at the lowest priority,
/// make one.
pub(crate) const STEPS: [&str; 3] = ["kernels", "counts", "features"];

/// One step, under way in a process of its own.
pub(crate) struct Background {
    child: Child,
    output: File,
}

impl Background {
    pub(crate) fn start(step: &str) -> Result<Self> {
        let output = tempfile::tempfile()?;
        let child = Command::new("nice")
            .args(["-n", "19"])
            .arg(env::current_exe()?)
            .args(["test", "--no-install", "--no-summary", step])
            // Cargo locks a target directory while it builds.
            .env("CARGO_TARGET_DIR", workspace().join("target").join(step))
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()
            .context("cannot start `nice`")?;
        Ok(Self { child, output })
    }

    /// Waits for it, and shows its output.
    pub(crate) fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        self.output.rewind()?;
        io::copy(&mut self.output, &mut io::stdout())?;
        ensure!(status.success(), "the step failed ({status})");
        Ok(())
    }
}
