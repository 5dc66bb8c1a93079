//! `cargo xtask memcheck`: the tests under valgrind, with their children.
//!
//! Each process writes to a log of its own, so a report counts even where no one reads the exit
//! status. There are no suppressions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use ibkit_testing::process::Run;
use ibkit_testing::{apt, needs, subnet};

use crate::steps::{C_DAPL, C_VERBS, STOCK_PROGRAMS, cargo_test};

/// Some of the tests of one test program.
struct Suite {
    program: &'static str,
    /// What these tests cover, and why any are left out.
    about: &'static str,
    /// Parts of the names of the tests that run. With none, all do.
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

const fn whole(program: &'static str, about: &'static str) -> Suite {
    Suite { program, about, only: &[], skip: &[], watch: Watch::Everything }
}

const fn forking(program: &'static str, about: &'static str) -> Suite {
    Suite { watch: Watch::AllButLeaks, ..whole(program, about) }
}

const fn leaking(program: &'static str) -> Suite {
    Suite { only: LEAKING, ..forking(program, "those of its tests that leak on purpose") }
}

const SUITES: &[Suite] = &[
    whole(UNITS, "every library's unit tests"),
    whole("text", "the parsers"),
    whole("codec", "the uverbs and rdma_cm codecs"),
    whole("wire", "CM messages"),
    whole("trace", "the trace's text"),
    Suite {
        skip: &["forks::", "sleepers_on_many", "a_limit_of_64"],
        ..whole("adapters", "sysfs and stand-in adapters, but for forks and two tests of scale")
    },
    whole("rings", "ipath's rings"),
    forking("format", "the fabric under another ring format"),
    Suite {
        only: &["its_model", "the_models"],
        ..whole("model", "the embedded device with other limits; not loom's model of that name")
    },
    whole("commands", "the embedded device's commands"),
    whole("client", "the SA client"),
    whole("resolver", "address resolution"),
    whole("routes", "its paths in the connection manager"),
    Suite {
        skip: &["unsound_programs_do_not_compile"],
        ..whole("objects", "the safe objects, but for the test that runs the compiler")
    },
    leaking("objects"),
    Suite {
        skip: &["examples::", "guests::", "processes::"],
        ..whole(
            "connections",
            "the connection manager and tokio, but for guests, the examples, which give up after \
             10 s, and tests that would measure valgrind's time and memory",
        )
    },
    leaking("connections"),
    Suite {
        skip: &["kernel::", "numbers::"],
        ..whole("dapl", "uDAPL, but for the tests that run a guest or the compiler")
    },
    leaking("dapl"),
    Suite {
        skip: &["unsound_programs_do_not_compile", "a_reader_that_takes_nothing"],
        ..whole(
            "transfers",
            "bulk transfers, but for the test that runs the compiler, and one that must pass \
             31 MiB of messages within a minute",
        )
    },
    leaking("transfers"),
    Suite {
        only: &["messages::", "shared::", "wire::"],
        ..whole("streams", "messages, shared queues, and peers that break the streams' protocol")
    },
    Suite { only: &["seeded::"], ..whole("robustness", "the fuzz targets, on seeded inputs") },
    whole("perf", "`ibkit perf`"),
    Suite {
        only: &["device_passes"],
        ..forking("check", "every case of `ibkit check`, with and without delays")
    },
    Suite {
        skip: &["costs::", "scale::", "no_descriptor_left", "want_of_descriptors", "has_become"],
        ..forking(
            "processes",
            "the device between processes, which are also killed and stopped, but for tests that \
             bound system calls or resources, or execute themselves",
        )
    },
    forking("soak", "the soak's short form"),
    Suite {
        only: &["stock::free::"],
        watch: Watch::Accesses,
        ..whole("run", "stock programs under `ibkit run`; the other tests pass wild addresses")
    },
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these test programs
    #[arg(value_name = "PROGRAM", value_parser = program_names())]
    programs: Vec<String>,
    /// Also run the tests that repeat something many thousand times
    #[arg(long)]
    long: bool,
}

/// The first suite of each program.
fn programs() -> impl Iterator<Item = &'static Suite> {
    SUITES.chunk_by(|a, b| a.program == b.program).map(|suites| &suites[0])
}

fn program_names() -> PossibleValuesParser {
    PossibleValuesParser::new(programs().map(|it| PossibleValue::new(it.program).help(it.about)))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // Another distribution may have it, and it will then be found.
    let packages = [&["valgrind"], C_VERBS, subnet::PACKAGES, C_DAPL, STOCK_PROGRAMS].concat();
    if let Err(error) = apt::install(&packages) {
        eprintln!("warning: {error:#}");
    }
    let is_chosen =
        |suite: &&Suite| args.programs.is_empty() || args.programs.contains(&suite.program.into());
    SUITES.iter().filter(is_chosen).try_for_each(Suite::check_names)?;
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
    fn cargo_test(&self) -> Command {
        let mut command = cargo_test(needs::STRICT);
        match self.program {
            UNITS => command.arg("--lib"),
            program => command.args(["--test", program]),
        };
        command
    }

    /// A test that has been renamed would otherwise drop out of the run unseen.
    fn check_names(&self) -> Result<()> {
        let (program, tests) = (self.program, self.cargo_test().args(["--", "--list"]).read()?);
        let exists = |part: &&str| tests.contains(part);
        ensure!(
            self.only.is_empty() || self.only.iter().any(exists),
            "`{program}` has none of the tests {:?}",
            self.only
        );
        let stale = Vec::from_iter(self.skip.iter().filter(|part| !exists(part)));
        ensure!(stale.is_empty(), "`{program}` has no tests {stale:?} to leave out");
        Ok(())
    }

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
        let mut command = self.cargo_test();
        command.arg("--config").arg(format!("target.'cfg(all())'.runner = {runner:?}"));
        command.arg("--").args(self.only);
        let skipped = [self.skip, leaking, if long { &[] } else { LONG }].concat();
        command.args(skipped.into_iter().flat_map(|name| ["--skip", name]));
        command
    }
}

#[cfg(test)]
mod tests {
    use ibkit_testing::generated;

    #[test]
    fn the_table_of_programs_is_current() -> anyhow::Result<()> {
        let rows = super::programs().map(|it| [format!("`{}`", it.program), it.about.into()]);
        let table = generated::table(["Test program", "Covers"], rows);
        generated::check("docs/safety.md", "memcheck", &table)
    }
}
