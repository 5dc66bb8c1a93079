//! Running programs, with errors that name the command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The root of the workspace.
pub fn workspace() -> &'static Path {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.ancestors().nth(2).expect("this crate is in testing/support")
}

/// A `cargo` command at the root of the workspace.
pub fn cargo<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace()).args(args);
    cargo
}

/// The directory of each of the workspace's crates that does not say `publish = false`, by name.
pub fn published() -> Result<BTreeMap<String, PathBuf>> {
    let tree = cargo(["tree", "--workspace", "--depth", "0", "--prefix", "none"]).read()?;
    let mut members = BTreeMap::new();
    // Each line is `NAME vVERSION (DIRECTORY)`.
    for (head, directory) in tree.lines().filter_map(|line| line.split_once(" (")) {
        let name = head.split(' ').next().unwrap_or_default().to_owned();
        let directory = Path::new(directory.strip_suffix(')').unwrap_or(directory));
        if !fs::read_to_string(directory.join("Cargo.toml"))?.contains("\npublish = false") {
            members.insert(name, directory.into());
        }
    }
    ensure!(!members.is_empty(), "`cargo tree` named no crate:\n{tree}");
    Ok(members)
}

/// Runs a [`Command`] that must succeed.
pub trait Run {
    /// Runs it with its output shown.
    fn run(&mut self) -> Result<()>;

    /// Runs it quietly and returns its standard output. An error quotes its standard error.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", show(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{}",
            show(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn show(command: &Command) -> String {
    let mut words = vec![command.get_program().to_string_lossy()];
    words.extend(command.get_args().map(|arg| arg.to_string_lossy()));
    words.join(" ")
}
