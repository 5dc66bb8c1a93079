//! The C library's calls, made by the programs in `c/`.

use std::process::Command;

use anyhow::{Result, ensure};
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::require;

use crate::rig::{self, Rig};

const LIBRARIES: &str = "-pthread -Wl,--as-needed -libverbs -lmlx5 -lrdmacm";

/// Builds a program, and returns the names of its cases.
fn cases(rig: &Rig, name: &str) -> Result<Vec<String>> {
    let names = Command::new(rig.compile(name, LIBRARIES)?).read()?;
    ensure!(!names.trim().is_empty(), "{name} has no cases");
    Ok(names.lines().map(Into::into).collect())
}

/// Runs each case of a program in `c/`.
pub(crate) fn passes(rig: &Rig, name: &str, argument: &str) -> Result<()> {
    let run = |case| rig.ibkit(&format!("run -- ./{name} {case} {argument}"))?.prints("").map(drop);
    cases(rig, name)?.into_iter().try_for_each(run)
}

#[test]
fn the_devices_behave_as_files() -> Result<()> {
    require!(rig::headers(), Ok(()));
    passes(&Rig::new()?, "devices", "127.0.0.1")?;
    passes(&Rig::new()?.confined()?, "devices", "127.0.0.1")
}

/// So what those cases expect is the kernel's word, and not ours.
#[test]
fn linux_passes_the_same_cases() -> Result<()> {
    require!(rig::headers().and_then(|()| guest::available(Kernel::V6_12)), Ok(()));
    let rig = Rig::new()?;
    let (cases, program) = (cases(&rig, "devices")?, rig.path("devices"));
    let guest = Guest::builder(Kernel::V6_12).share(&program).boot()?;
    let address = guest.address().to_string();
    for case in cases {
        guest.command(&program).args([&case, &address]).user(1000).read()?;
    }
    Ok(())
}

#[test]
fn every_spelling_finds_the_tree_and_no_other_file_changes() -> Result<()> {
    require!(rig::headers(), Ok(()));
    let rig = Rig::new()?;
    rig.compile("constructor", "-shared -fPIC")?;
    passes(&rig, "paths", "./constructor")
}

#[test]
fn the_address_translation_device_answers() -> Result<()> {
    require!(rig::headers(), Ok(()));
    let rig = Rig::new()?;
    passes(&rig, "at", "")?;
    rig.traced("./at resolving")?.prints(" ROUTE_BY_IP(dst_ip=127.0.0.1, ").map(drop)
}

/// Any other name could take the place of one of the program's own.
#[test]
fn the_object_exports_only_what_the_c_library_has() -> Result<()> {
    let nm = require!(ibkit_testing::needs::program("nm"), Ok(()));
    let object = env!("CARGO_BIN_EXE_ibkit-preload");
    let names = Command::new(nm).args(["-D", "--defined-only", object]).read()?;
    ensure!(names.contains(" T write\n"), "{names}");
    let names = names.lines().filter_map(|line| line.rsplit(' ').next());
    // The C library leaves that one for a profiler to define.
    for name in names.filter(|name| *name != "__gmon_start__") {
        let symbol = std::ffi::CString::new(name)?;
        // SAFETY: the name is a C string.
        let found = unsafe { nix::libc::dlsym(nix::libc::RTLD_DEFAULT, symbol.as_ptr()) };
        ensure!(!found.is_null(), "the object exports {name}");
    }
    Ok(())
}
