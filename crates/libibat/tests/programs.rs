//! C programs, linked against the library as `make install` leaves it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::subnet::{self, Subnet};
use ibkit_testing::{built, needs, require};

/// A prefix with the library, and with `interface` and the example `path` in its root.
fn install(name: &str) -> Result<PathBuf> {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("libibat {name}"));
    let (at, object) = (prefix.display(), env!("CARGO_BIN_EXE_libibat-so"));
    let settings = [format!("PREFIX={at}"), format!("OBJECT={object}")];
    Command::new("make").arg("install").args(settings).read()?;
    for (source, program, libraries) in [
        ("tests/c/interface.c", "interface", &["-libat", "-libverbs", "-lrdmacm", "-pthread"][..]),
        ("examples/path.c", "path", &["-libat"]),
    ] {
        let mut cc = Command::new("cc");
        cc.args(["-Wall", "-Wextra", "-Werror", source, "-o"]).arg(prefix.join(program));
        cc.args([format!("-I{at}/include"), format!("-L{at}/lib"), format!("-Wl,-rpath,{at}/lib")]);
        cc.args(libraries).read()?;
    }
    Ok(prefix)
}

fn has_tools() -> Result<(), needs::Missing> {
    needs::program("make").and(needs::file("/usr/include/rdma/rdma_cma.h")).map(drop)
}

#[test]
fn it_exports_the_interface_at_its_versions_and_nothing_else() -> Result<()> {
    let read = |program, flags: &[&str]| {
        Command::new(program).args(flags).arg(env!("CARGO_BIN_EXE_libibat-so")).read()
    };
    let symbols = read("nm", &["-D", "--defined-only", "--format=just-symbols"])?;
    // GNU ld adds a symbol for each version.
    let symbols: Vec<_> = symbols.lines().filter(|it| !it.starts_with("IBAT_1.")).collect();
    assert_eq!(
        symbols,
        [
            "ib_at_callback_get@@IBAT_1.1",
            "ib_at_callback_get_timed@@IBAT_1.1",
            "ib_at_cancel@@IBAT_1.0",
            "ib_at_get_fd@@IBAT_1.1",
            "ib_at_invalidate_paths@@IBAT_1.0",
            "ib_at_ips_by_gid@@IBAT_1.0",
            "ib_at_ips_by_subnet@@IBAT_1.0",
            "ib_at_paths_by_route@@IBAT_1.0",
            "ib_at_route_by_ip@@IBAT_1.0",
            "ib_at_status@@IBAT_1.0",
        ]
    );
    assert!(read("readelf", &["--dynamic"])?.contains("[libibat.so.1]"));
    Ok(())
}

#[test]
fn the_embedded_device_answers_under_run_and_never_unasked() -> Result<()> {
    require!(has_tools(), Ok(()));
    require!(needs::program("ibv_devinfo"), Ok(()));
    let (prefix, ibkit) = (install("embedded")?, built::binary("ibkit-cli", "ibkit")?);
    built::binary("ibkit-cli", "ibkit-preload")?;
    let run = |options: &str, program| {
        let mut run = Command::new(&ibkit);
        run.args(["run", "--private"]).args(options.split(' ')).arg(prefix.join(program));
        run
    };
    for options in ["--", "--model connectx --", "--model connectx --link roce --"] {
        run(options, "interface").args(["local", "127.0.0.1"]).read()?;
    }
    let line = run("--", "path").arg("127.0.0.1").read()?;
    assert!(line.ends_with("by soft0 port 1: LID 1 to 1, MTU 4096\n"), "{line}");

    if ib_sys::sysfs::names(Path::new("/sys/class/infiniband"))?.is_empty() {
        let alone = Command::new(prefix.join("path")).arg("127.0.0.1").output()?;
        assert_eq!(String::from_utf8(alone.stderr)?, "no route: No such device\n");
    }
    Ok(())
}

#[test]
fn on_rxe_the_answers_are_those_of_librdmacm() -> Result<()> {
    require!(has_tools(), Ok(()));
    require!(guest::available(Kernel::V6_12), Ok(()));
    let prefix = install("rxe")?;
    let [near, _far] = Guest::builder(Kernel::V6_12).share(&prefix).boot_pair()?;
    for arguments in ["remote 192.0.2.2 192.0.2.99", "local 192.0.2.1"] {
        near.command(prefix.join("interface")).args(arguments.split(' ')).user(1000).read()?;
    }
    let reload = "rdma link delete rxe0 && rdma link add rxe0 type rxe netdev eth0";
    near.command(prefix.join("interface")).args(["reloaded", "192.0.2.1", reload]).read()?;
    Ok(())
}

#[test]
fn under_opensm_the_paths_are_those_of_saquery() -> Result<()> {
    require!(has_tools(), Ok(()));
    require!(subnet::available(), Ok(()));
    let (prefix, ibkit) = (install("opensm")?, built::binary("ibkit-cli", "ibkit")?);
    let subnet = Subnet::start()?;
    let publish = ["sa", "publish", "192.0.2.7", "--timeout", "60"];
    subnet.command("gamma", ibkit)?.args(publish).read()?;
    let mut interface = subnet.command("alpha", prefix.join("interface"))?;
    let ours = interface.args(["administrator", "192.0.2.7"]).read()?;
    let ours: Vec<_> = ours.lines().filter_map(|line| line.split_once(' ')).collect();

    let ends = ["--dgid", ours[0].1, "--sgid", ours[1].1];
    let theirs = subnet.stock("beta", "saquery")?.args(["-t", "30000", "PR"]).args(ends).read()?;
    let theirs = theirs.lines().filter_map(|line| line.trim().split_once(".."));
    let theirs = theirs.filter(|(name, _)| ours.iter().any(|it| it.0 == *name));
    let theirs = theirs.map(|(name, value)| (name, value.trim_start_matches('.')));
    assert_eq!(ours, theirs.take(2 * 13).collect::<Vec<_>>());
    Ok(())
}
