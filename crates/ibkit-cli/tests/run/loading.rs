//! Libraries and children that the hooks do not reach by themselves.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use ibkit_testing::process::Run;
use ibkit_testing::{needs, require};

use crate::rig::{self, Rig, on_both_models};

const TOLD: &str = "cannot use the embedded device: ";

#[test]
fn a_library_that_is_bound_deeply_finds_the_device_and_its_own_symbols() -> Result<()> {
    require!(rig::headers(), Ok(()));
    on_both_models(|rig| {
        fs::create_dir(rig.path("plugins"))?;
        let plugin =
            rig.compile("deep", "-DPLUGIN -shared -fPIC -Wl,-z,lazy -libverbs -lrdmacm")?;
        fs::rename(plugin, rig.path("plugins/plugin.so"))?;
        rig.compile("deep", "-rdynamic -Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins -ldl")?;
        for words in ["library now", "library lazy", "plugin now", "plugin lazy"] {
            rig.ibkit(&format!("run ./deep {words}"))?.prints("")?;
        }
        Ok(())
    })
}

/// Builds `children`, and returns the ways in which it can start a program.
fn ways(rig: &Rig) -> Result<Vec<String>> {
    let all = Command::new(rig.compile("children", "")?).read()?;
    let is_hooked = |way: &&str| cfg!(target_arch = "x86_64") || !way.starts_with("by_execl");
    let ways = Vec::from_iter(all.lines().filter(is_hooked).map(String::from));
    ensure!(ways.len() >= 10, "{all}");
    Ok(ways)
}

#[test]
fn a_child_with_a_cleared_environment_is_on_the_jobs_fabric() -> Result<()> {
    require!(needs::program("cc"), Ok(()));
    for (prefix, model) in [("ibkit-run-", "ipath"), ("ibkit run ", "connectx")] {
        let rig = Rig::with_prefix(prefix)?.with("IBKIT_MODEL", model);
        rig.compile("child", "")?;
        for way in ways(&rig)? {
            let job = rig.ibkit(&format!("run --private --devices 2 ./children {way} ./child"))?;
            let output = job.prints(": soft1\n")?;
            ensure!(output.starts_with("1 2 3 4 5 6 7 this on private-"), "{way}: {output}");
        }
    }
    Ok(())
}

#[test]
fn what_a_program_sets_for_its_child_is_kept() -> Result<()> {
    require!(needs::program("cc"), Ok(()));
    let rig = Rig::new()?.with("IBKIT_DEVICES", 2);
    rig.compile("child", "")?;
    for (script, expected) in [
        ("env -i IBKIT_FABRIC=other ./child", "nothing on other: soft1\n"),
        ("unset IBKIT_FABRIC; ./child", "nothing on no fabric: soft1\n"),
        ("env -i LD_PRELOAD= ./child", "nothing on no fabric: no device\n"),
        ("unset IBKIT_FABRIC LD_PRELOAD; ./child", "nothing on no fabric: no device\n"),
        ("env -i LD_PRELOAD= /usr/bin/env", "LD_PRELOAD=\n"),
        ("ASAN_OPTIONS=a=1 printenv ASAN_OPTIONS", "a=1:verify_asan_link_order=0\n"),
        ("VALGRIND_OPTS='-q --fair-sched=no' printenv VALGRIND_OPTS", "-q --fair-sched=no\n"),
    ] {
        assert_eq!(rig.script(script)?.prints("")?, expected, "{script}");
    }
    let object = rig.path("ibkit-preload");
    let both = format!("libm.so.6:{}\n", object.display());
    assert_eq!(rig.script("LD_PRELOAD=libm.so.6 printenv LD_PRELOAD")?.prints("")?, both);
    let gone = rig.script("rm ibkit-preload; unset LD_PRELOAD ASAN_OPTIONS; ./child")?;
    let told = format!("ibkit run: a child {TOLD}{object:?} is out of its reach");
    ensure!(gone.prints("no device")?.starts_with(&told));
    Ok(())
}

#[test]
fn a_child_that_cannot_have_the_hooks_is_told_why() -> Result<()> {
    require!(needs::program("cc"), Ok(()));
    let rig = Rig::new()?;
    rig.compile("child", "-static")?;
    for way in ways(&rig)? {
        let output = rig.ibkit(&format!("run ./children {way} ./child"))?.prints("no device")?;
        let told = format!("{TOLD}it is statically linked");
        ensure!(output.matches(&told).count() == 1, "{way}: {output}");
    }
    let shell = |call| format!("ibkit run: the shell that {call}() starts {TOLD}");
    let output = rig.ibkit("run ./children shells")?.prints(&shell("popen"))?;
    ensure!(output.starts_with(&format!("cleared\n{}", shell("system"))), "{output}");

    // The kernel or the loader may then refuse these.
    let told = |program: &str, why| {
        rig.script(&format!("{program} --version || :"))?.prints(&format!("{program} {TOLD}{why}"))
    };
    rig.compile("child", "-Wl,--dynamic-linker=/nowhere/ld-musl-x86_64.so.1")?;
    told("./child", "it is linked to musl")?;
    // No kernel has this machine, which is `EM_M32`.
    let patch = "printf '\\1\\0' | dd of=foreign bs=1 seek=18 conv=notrunc";
    rig.script(&format!("cp /bin/true foreign; {patch}"))?.prints("")?;
    told("./foreign", "it is built for another architecture")?;
    told(&rig.setuid_program()?.to_string_lossy(), "it is setuid").map(drop)
}

#[test]
fn a_child_that_is_denied_the_hooks_is_told_so_if_it_needs_them() -> Result<()> {
    require!(rig::stock(&["ibv_devinfo", "rping"]), Ok(()));
    let rig = Rig::new()?;
    for script in ["env -u LD_PRELOAD ibv_devinfo --help", "LD_PRELOAD= rping -h"] {
        rig.script(&format!("{script} || :"))?.prints(&format!("{TOLD}its parent has"))?;
    }
    Ok(())
}

#[test]
fn a_static_tool_is_left_in_peace_and_its_children_have_the_device() -> Result<()> {
    require!(needs::program("cc"), Ok(()));
    let rig = Rig::new()?.with("IBKIT_DEVICES", 2);
    rig.compile("child", "")?;
    rig.compile("confine", "-static")?;
    let output = rig.script("./confine ./child")?.prints(": soft1\n")?;
    ensure!(!output.contains(TOLD), "{output}");
    rig.script("./confine ls /sys/class/infiniband")?.prints(TOLD).map(drop)
}

#[test]
fn a_child_that_cannot_have_the_hooks_keeps_the_environment_that_it_was_given() -> Result<()> {
    require!(needs::program("cc"), Ok(()));
    let rig = Rig::new()?;
    // The name of the loader is all that tells of musl.
    let loader = "ln -s $(ldd /bin/true | grep -o '/[^ ]*/ld-[^ ]*') ld-musl.so";
    rig.script(loader)?.prints("")?;
    let mut programs = vec![rig.path("musl")];
    fs::rename(rig.compile("child", "-Wl,--dynamic-linker=./ld-musl.so")?, &programs[0])?;
    if nix::unistd::geteuid().is_root() {
        programs.push(rig.compile("child", "")?);
        Command::new("chmod").arg("u+s").arg(&programs[1]).read()?;
    }
    for program in programs {
        let job = rig.script(&format!("env -i ONLY=this {}", program.display()))?;
        ensure!(job.prints("this on no fabric: no device")?.contains(TOLD));
    }
    Ok(())
}

/// Runs a case of `handlers`, whose child must print this.
fn start_from(case: &str, expected: &str) -> Result<()> {
    require!(needs::program("cc"), Ok(()));
    let rig = Rig::new()?;
    rig.compile("child", "").and(rig.compile("handlers", "-Wl,-z,now"))?;
    rig.ibkit(&format!("run --devices 2 ./handlers {case} ./child"))?.prints(expected).map(drop)
}

#[test]
fn a_handler_that_interrupts_malloc_can_start_a_program() -> Result<()> {
    start_from("during_malloc", ": soft1\n")
}

#[test]
fn a_handler_on_a_small_signal_stack_can_start_a_program() -> Result<()> {
    start_from("on_a_signal_stack", "this on no fabric: no device\n")
}

#[test]
fn a_coroutine_on_a_small_stack_can_start_a_program() -> Result<()> {
    start_from("in_a_coroutine", ": soft1\n")
}
