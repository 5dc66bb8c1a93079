//! The program `c/checked.c` under sanitizers and valgrind, with no settings for them.

use anyhow::{Result, ensure};
use ibkit_testing::needs::{self, Missing};
use ibkit_testing::require;

use crate::rig::{self, Rig};

const MODELS: [&str; 2] = ["ipath", "connectx"];
/// libibverbs's own lists look "possibly lost". The last option only saves time.
const VALGRIND: &str = "valgrind -q --error-exitcode=9 --leak-check=full \
                        --errors-for-leak-kinds=definite --read-inline-info=no";
const CASES: [&str; 9] = [
    "forks", "server", "verbs", "threads", "pollers", "messages", "builders", "refused", "signals",
];

/// A case, the bug to plant in it, and a part of the report.
type Bug = [&'static str; 3];

struct Checked {
    rig: Rig,
    /// What starts the program.
    command: String,
}

impl Checked {
    fn new(compiler: &str, flags: &str, launcher: &str) -> Result<Self> {
        let rig = Rig::new()?;
        rig.compile_by(compiler, "checked", &format!("-g -pthread {flags} -libverbs -lrdmacm"))?;
        Ok(Self { rig, command: format!("{launcher} ./checked") })
    }

    /// The case's exit status, and all that it and any client have printed.
    fn run(&self, options: &str, case: &str, bug: &str) -> Result<(Option<i32>, String)> {
        let start =
            |case| self.rig.ibkit(&format!("run {options} -- {} {case} {bug}", self.command));
        if case != "server" {
            return start(case)?.ended().map(|(status, output)| (status.code(), output));
        }
        let (server, client) = (start(case)?.showing("listening\n")?, start("client")?);
        let (status, output) = server.ended()?;
        let more = if bug.is_empty() && status.success() { client.prints("")? } else { "".into() };
        Ok((status.code(), output.replace("listening\n", "") + &more))
    }

    fn passes(&self, options: &str, cases: &[&str]) -> Result<()> {
        for case in cases.iter().filter(|it| **it != "builders" || options.contains("connectx")) {
            let (code, output) = self.run(options, case, "")?;
            // Valgrind prints those leaks that it does not count. None may be the device's.
            let has_others_leaks = self.command.starts_with(VALGRIND) && !output.contains(".rs:");
            let is_quiet = output.is_empty() || has_others_leaks;
            ensure!(code == Some(0) && is_quiet, "{case} with {options} gave {code:?}:\n{output}");
        }
        Ok(())
    }

    fn reports(&self, model: &str, expected: i32, bugs: &[Bug]) -> Result<()> {
        for [case, bug, report] in bugs {
            let (code, output) = self.run(&format!("--model {model}"), case, bug)?;
            let is_found = code == Some(expected) && output.contains(report);
            ensure!(is_found, "{bug} in {case} on {model} gave {code:?}:\n{output}");
        }
        Ok(())
    }
}

fn sanitize(compiler: &str, sanitizer: &str, code: i32, bugs: &[Bug]) -> Result<()> {
    let flag = format!("-fsanitize={sanitizer}");
    require!(rig::headers(), Ok(()));
    let trial = Rig::new()?.compile_by(compiler, "child", &flag);
    require!(trial.map_err(|_| Missing::new(format_args!("{compiler} with {flag}"))), Ok(()));
    let checked = Checked::new(compiler, &flag, "")?;
    for model in MODELS {
        checked.passes(&format!("--model {model}"), &CASES)?;
        checked.passes(&format!("--model {model} --link roce --delayed --trace=trace"), &CASES)?;
        checked.reports(model, code, bugs)?;
    }
    Ok(())
}

fn address_sanitizer(compiler: &str) -> Result<()> {
    let bugs = [
        ["verbs", "overflow", "heap-buffer-overflow"],
        ["forks", "overflow", "heap-buffer-overflow"],
        ["verbs", "leak", " in 9 object(s)"],
        ["forks", "leak", " in 9 object(s)"],
        ["server", "freed", "heap-use-after-free"],
    ];
    sanitize(compiler, "address", 1, &bugs)
}

fn thread_sanitizer(compiler: &str) -> Result<()> {
    let bugs = [
        ["threads", "race", "global 'shared_count'"],
        ["forks", "race", "global 'shared_count'"],
        ["pollers", "early", "take_records"],
    ];
    sanitize(compiler, "thread", 66, &bugs)
}

#[test]
fn gccs_address_sanitizer_reports_only_the_programs_bugs() -> Result<()> {
    address_sanitizer("gcc")
}

#[test]
fn gccs_thread_sanitizer_reports_only_the_programs_bugs() -> Result<()> {
    thread_sanitizer("gcc")
}

/// Its runtimes are in the program, and so come before the hooks. gcc's come after them.
#[test]
fn clangs_sanitizers_report_only_the_programs_bugs() -> Result<()> {
    address_sanitizer("clang").and_then(|()| thread_sanitizer("clang"))
}

#[test]
fn valgrind_reports_only_the_programs_bugs() -> Result<()> {
    require!(
        needs::slow().and_then(|()| rig::headers()).and_then(|()| rig::stock(&["valgrind"])),
        Ok(())
    );
    let checked = Checked::new("cc", "", VALGRIND)?;
    let bugs = [
        ["server", "unreceived", "depends on uninitialised value"],
        ["server", "freed", "Invalid write of size"],
        ["verbs", "leak", " in 9 blocks are definitely lost"],
        ["forks", "overflow", "Invalid write of size 1"],
    ];
    for (model, bug) in MODELS.into_iter().zip(bugs.chunks(1)) {
        let (cases, bugs) =
            if needs::is_long() { (&CASES[..], &bugs[..]) } else { (&CASES[..2], bug) };
        checked.passes(&format!("--model {model}"), cases)?;
        checked.reports(model, 9, bugs)?;
    }
    Ok(())
}
