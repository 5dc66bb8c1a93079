//! Sharing objects with C code on libibverbs: the example `shared_pd`, and then the [`cases`], for
//! which each test runs itself again where libibverbs has a device.

#![cfg(preload)]

mod cases;
mod program;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};
use ibkit_testing::guest::{self, Builder, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::needs::{self, Missing};
use ibkit_testing::process::{Run, workspace};
use ibkit_testing::{built, require};
use tempfile::TempDir;

/// Set where a test runs again, to the address of the device.
const ADDRESS: &str = "IBKIT_TEST_ADDRESS";

#[test]
fn on_both_models_of_the_embedded_device() -> Result<()> {
    if let Ok(address) = env::var(ADDRESS) {
        return cases::all(&address);
    }
    require!(needs::slow().and_then(|()| compiler()), Ok(()));
    let programs = Programs::build()?;
    for model in ["ipath", "connectx"] {
        programs.run("127.0.0.1", "soft0", |words| {
            let mut ibkit = Command::new(env!("CARGO_BIN_EXE_ibkit"));
            ibkit.args(["run", "--private", "--model", model, "--", "timeout", "600"]);
            ibkit.args(words).read()
        })?;
    }
    Ok(())
}

#[test]
fn on_soft_roce() -> Result<()> {
    in_guest(guest::available(Kernel::V6_12), Guest::builder(Kernel::V6_12), "rxe0")
}

#[test]
fn on_soft_iwarp() -> Result<()> {
    in_guest(guest::siw_available(), Guest::builder(Kernel::V6_12).siw(), "siw0")
}

fn in_guest(available: Result<(), Missing>, builder: Builder, device: &str) -> Result<()> {
    if let Ok(address) = env::var(ADDRESS) {
        return cases::all(&address);
    }
    require!(available.and_then(|()| compiler()), Ok(()));
    let programs = Programs::build()?;
    let guest = builder.share(programs.0.path()).boot()?;
    let address = guest.address().to_string();
    programs.run(&address, device, |words| guest.command(&words[0]).args(&words[1..]).read())?;
    let log = guest.kernel_log()?;
    ensure!(!log.contains("BUG:"), "the kernel has logged a bug:\n{log}");
    Ok(())
}

fn compiler() -> Result<(), Missing> {
    needs::program("cc")?;
    needs::file("/etc/libibverbs.d/ipathverbs.driver")?;
    needs::file("/usr/include/rdma/rdma_verbs.h").map(drop)
}

/// The directory of the example's program, and of the cases' C code.
struct Programs(TempDir);

impl Programs {
    fn build() -> Result<Self> {
        let programs = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?);
        let cc = |source: &str, output: &str| {
            let mut cc = Command::new("cc");
            cc.args(["-Wall", "-Wextra", "-Werror"]).arg(workspace().join(source));
            cc.arg("-o").arg(programs.path(output)).arg("-libverbs");
            cc
        };
        let rust = built::example_library("ibkit", "shared_pd")?;
        cc("crates/ibkit/examples/shared_pd/main.c", "shared_pd")
            .arg("-lrdmacm")
            .arg(rust)
            .read()?;
        let mut helper = cc("crates/ibkit-cli/tests/interop/program.c", "program.so");
        helper.args(["-shared", "-fPIC"]).read()?;
        Ok(programs)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `read` runs a command where libibverbs has `device`, and returns its output.
    fn run(
        &self,
        address: &str,
        device: &str,
        read: impl Fn(&[OsString]) -> Result<String>,
    ) -> Result<()> {
        let output = read(&[self.path("shared_pd").into(), address.into()])?;
        let expected = format!(
            "C received 27 bytes: success\n\
             Rust sent it on {device} through rdmacore\n\
             Rust's buffer holds \"hello from C's registration\"\n\
             C has deallocated its domain\n"
        );
        ensure!(output == expected, "{output}");

        let set = |name: &str, value: &Path| {
            OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()])
        };
        let test = thread::current().name().expect("libtest names its threads").into();
        let report = read(&[
            "env".into(),
            set(ADDRESS, address.as_ref()),
            set(program::VARIABLE, &self.path("program.so")),
            env::current_exe()?.into(),
            "--nocapture".into(),
            "--exact".into(),
            test,
        ])?;
        ensure!(report.contains(" 1 passed"), "{report}");
        Ok(())
    }
}
