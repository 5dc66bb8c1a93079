//! `cargo xtask memcheck`: the tests under valgrind, with their children.
//!
//! Each process writes to a log of its own, so a report counts even where no one reads the exit
//! status. There are no suppressions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use ibkit_testing::process::Run;
use ibkit_testing::{apt, needs, subnet};

use crate::steps::{C_DAPL, C_VERBS, STOCK_PROGRAMS, cargo_test};

/// Some of the tests of one test program.
struct Suite {
    program: &'static str,
    /// Arguments for the program, which choose the tests.
    only: &'static [&'static str],
    /// Parts of the names of tests that are left out.
    skip: &'static [&'static str],
    watch: Watch,
}

/// What counts as a report.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    Everything,
    /// For tests that fork, kill or leak on purpose.
    AllButLeaks,
    /// For stock programs, which themselves leak and send bytes that they never set.
    Accesses,
}

/// Stands for the unit tests of every library.
const UNITS: &str = "units";

/// These show that memory leaks where it cannot safely be freed, as in a forked child.
const LEAKING: &[&str] =
    &["a_forked_child", "forgetting_", "memory_leaks_when", "or_forgotten", "withheld_and_leaks"];

/// These repeat something many thousand times, which takes valgrind minutes.
const LONG: &[&str] = &[
    "a_long_chain_drops",
    "any_mix_of_posts",
    "closing_the_file_destroys",
    "contention::",
    "every_order_of_drops",
    "random_posts",
];

/// The system's programs, such as the compiler and OpenSM, are not under test.
const SYSTEM_PROGRAMS: &str = "--trace-children-skip=/usr/bin/*,/usr/sbin/*,/bin/*,/sbin/*";

const fn whole(program: &'static str) -> Suite {
    Suite { program, only: &[], skip: &[], watch: Watch::Everything }
}

const fn forking(program: &'static str) -> Suite {
    Suite { watch: Watch::AllButLeaks, ..whole(program) }
}

const SUITES: &[Suite] = &[
    whole(UNITS),
    whole("text"),
    whole("codec"),
    whole("wire"),
    Suite { skip: &["forks::", "sleepers_on_many", "a_limit_of_64"], ..whole("adapters") },
    whole("rings"),
    whole("commands"),
    whole("client"),
    whole("resolver"),
    whole("routes"),
    // It runs the compiler.
    Suite { skip: &["unsound_programs_do_not_compile"], ..whole("objects") },
    Suite { only: LEAKING, ..forking("objects") },
    // The examples give up on a connection after 10 s. The others measure a process's time, memory
    // or descriptors, which would be valgrind's.
    Suite { skip: &["examples::", "guests::", "processes::"], ..whole("connections") },
    Suite { only: LEAKING, ..forking("connections") },
    // These run a guest and the compiler.
    Suite { skip: &["kernel::", "manual::"], ..whole("dapl") },
    Suite { only: LEAKING, ..forking("dapl") },
    Suite { only: &["seeded::"], ..whole("robustness") },
    whole("perf"),
    Suite { only: &["device_passes"], ..forking("check") },
    // These bound system calls or the resources of a process, or execute `/proc/self/exe`, all of
    // which would be valgrind's.
    Suite {
        skip: &["costs::", "scale::", "no_descriptor_left", "want_of_descriptors", "has_become"],
        ..forking("processes")
    },
    forking("soak"),
    // The other tests pass wild addresses on purpose.
    Suite { only: &["stock::free::"], watch: Watch::Accesses, ..whole("run") },
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these test programs
    #[arg(value_name = "PROGRAM", value_parser = PossibleValuesParser::new(programs()))]
    programs: Vec<String>,
    /// Also run the tests that repeat something many thousand times
    #[arg(long)]
    long: bool,
}

fn programs() -> Vec<&'static str> {
    let mut programs: Vec<_> = SUITES.iter().map(|suite| suite.program).collect();
    programs.dedup();
    programs
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // Another distribution may have it, and it will then be found.
    let packages = [&["valgrind"], C_VERBS, subnet::PACKAGES, C_DAPL, STOCK_PROGRAMS].concat();
    if let Err(error) = apt::install(&packages) {
        eprintln!("warning: {error:#}");
    }
    let is_chosen =
        |suite: &&Suite| args.programs.is_empty() || args.programs.contains(&suite.program.into());
    let (mut processes, mut reports, mut failed) = (0, 0, Vec::new());
    for suite in SUITES.iter().filter(is_chosen) {
        let logs = tempfile::tempdir()?;
        // Some tests become another user.
        fs::set_permissions(&logs, Permissions::from_mode(0o1777))?;
        if suite.command(logs.path(), args.long).run().is_err() {
            failed.push(suite.program);
        }
        for log in fs::read_dir(&logs)? {
            let text = fs::read_to_string(log?.path())?;
            eprint!("{text}");
            processes += 1;
            reports += usize::from(!text.is_empty());
        }
    }
    println!("\n{processes} processes ran under memcheck, and {reports} had something to report");
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    ensure!(processes > 0 && reports == 0, "the run is not clean");
    Ok(())
}

impl Suite {
    fn command(&self, logs: &Path, long: bool) -> Command {
        let (leaks_count, is_stock) =
            (self.watch == Watch::Everything, self.watch == Watch::Accesses);
        let runner = [
            "valgrind",
            "--quiet",
            "--vgdb=no",
            // Reading it slows the start of every process.
            "--read-inline-info=no",
            "--trace-children=yes",
            if is_stock { "--undef-value-errors=no" } else { SYSTEM_PROGRAMS },
            // Otherwise a thread that polls can starve the one that it waits for.
            "--fair-sched=yes",
            // The standard library's own thread handle is always "possibly lost".
            "--show-leak-kinds=definite",
            if leaks_count { "--leak-check=full" } else { "--leak-check=no" },
            &format!("--log-file={}/%p.%n", logs.display()),
        ];
        let leaking = if leaks_count { LEAKING } else { &[] };
        let mut command = cargo_test(needs::STRICT);
        match self.program {
            UNITS => command.arg("--lib"),
            program => command.args(["--test", program]),
        };
        command.arg("--config").arg(format!("target.'cfg(all())'.runner = {runner:?}"));
        command.arg("--").args(self.only);
        let skipped = [self.skip, leaking, if long { &[] } else { LONG }].concat();
        command.args(skipped.into_iter().flat_map(|name| ["--skip", name]));
        command
    }
}
