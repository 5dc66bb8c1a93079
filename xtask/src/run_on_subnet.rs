//! `cargo xtask subnet`: one command on a host of a simulated subnet.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ibkit_testing::subnet::{self, Subnet};
use ibkit_testing::{apt, built};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The host to run it on
    #[arg(long, default_value = "alpha", value_parser = ["alpha", "beta", "gamma", "manager"])]
    host: String,
    /// The program and its arguments. `ibkit` is this checkout's
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    // Another distribution may have the same software, which will then be found.
    if let Err(error) = apt::install(subnet::PACKAGES) {
        eprintln!("warning: {error:#}");
    }
    subnet::available()?;
    let ibkit = built::binary("ibkit-cli", "ibkit")?;
    let mut program = PathBuf::from(&args.command[0]);
    if program.as_os_str() == "ibkit" {
        program.clone_from(&ibkit);
    }
    // For a shell: `saquery` is in a directory that a user's PATH may lack.
    let inherited = env::var_os("PATH").unwrap_or_default();
    let directories = ibkit.parent().map(PathBuf::from).into_iter();
    let directories = directories.chain(env::split_paths(&inherited)).chain(["/usr/sbin".into()]);

    let subnet = Subnet::start()?;
    let mut command = subnet.command(&args.host, program)?;
    command.current_dir(env::current_dir()?);
    let status =
        command.args(&args.command[1..]).env("PATH", env::join_paths(directories)?).status()?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8))
}
