//! The steps of `cargo xtask test`. To add one, add a row to [`STEPS`].

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::{Run, cargo, workspace};
use ibkit_testing::{built, cache, conda, foreign, guest, needs, subnet};

use crate::tally::Tally;

type Action = fn(&mut Tally) -> Result<()>;

/// One part of the suite.
pub(crate) struct Step {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    /// Lists of the Debian packages that it needs.
    pub(crate) packages: &'static [&'static [&'static str]],
    pub(crate) run: Action,
    /// What `--quick` runs in its place. With none, it is left out.
    pub(crate) quick: Option<Action>,
    /// What `--long` runs in its place, if that differs.
    pub(crate) long: Option<Action>,
}

/// Every step, in the order in which they run.
pub(crate) const STEPS: &[Step] = &[
    Step { name: "fmt", about: "rustfmt", packages: &[], run: fmt, quick: Some(fmt), long: None },
    Step {
        name: "clippy",
        about: "clippy on all targets and features, with warnings denied",
        packages: &[C_VERBS],
        run: clippy,
        quick: Some(clippy),
        long: None,
    },
    Step {
        name: "doc",
        about: "rustdoc, with warnings denied",
        packages: &[C_VERBS],
        run: doc,
        quick: None,
        long: None,
    },
    Step {
        name: "kernels",
        about: "the guests' kernels and modules, and the newest rdma-core, UCX and Open MPI",
        packages: &[guest::PACKAGES],
        run: kernels,
        quick: None,
        long: None,
    },
    Step {
        name: "tests",
        about: "the tests and doctests; none may skip, but those that are left to `--long`",
        packages: &[
            C_VERBS,
            guest::PACKAGES,
            crate::probe::PACKAGES,
            subnet::PACKAGES,
            C_SUBNET,
            C_DAPL,
            BINDGEN,
            STOCK_PROGRAMS,
            STOCK_MIDDLEWARE,
            CHECKERS,
            CAPTURES,
        ],
        run: |tally| tests(tally, cargo_test(needs::STRICT)),
        quick: Some(|tally| tests(tally, cargo_test(needs::QUICK))),
        long: Some(|tally| {
            let mut all = cargo_test(needs::STRICT);
            all.env(needs::LONG, "1");
            tests(tally, all)
        }),
    },
    Step {
        name: "counts",
        about: "the instructions of each hot path, and that it has no allocation, lock or system call",
        packages: &[C_VERBS, &["valgrind"]],
        run: |_| {
            cargo(["run", "--release", "-p", "benches", "--no-default-features", "--bin", "counts"])
                .run()
        },
        quick: None,
        long: None,
    },
    Step {
        name: "features",
        about: "clippy on each feature of each published crate, by cargo-hack",
        packages: &[],
        run: features,
        quick: None,
        long: None,
    },
    Step {
        name: "no-std",
        about: "the codecs, records and rings, built for a target without std",
        packages: &[],
        run: no_std,
        quick: None,
        long: None,
    },
];

/// The C stack that the benches and the harness compare against.
pub(crate) const C_VERBS: &[&str] = &["libibverbs-dev", "libnl-3-dev", "libnl-route-3-dev"];

/// What the administrator's records and the resolver's routes are compared against.
const C_SUBNET: &[&str] = &["libibumad-dev", "libopensm-dev", "librdmacm-dev"];

/// What builds `rdma-sys`, whose bindings the harness is tried on.
const BINDGEN: &[&str] = &["libclang-dev", "pkg-config"];

/// What `ibkit run` is tried with.
pub(crate) const STOCK_PROGRAMS: &[&str] =
    &["ibverbs-providers", "ibverbs-utils", "perftest", "rdmacm-utils"];

/// And what is built on those, with the tools that give it a network namespace.
const STOCK_MIDDLEWARE: &[&str] = &[
    "fio",
    "iproute2",
    "libfabric-bin",
    "libopenmpi-dev",
    "libpython3.11",
    "openmpi-bin",
    "python3",
    "ucx-utils",
];

/// What checks a C program under `ibkit run`. gcc comes with its sanitizers.
const CHECKERS: &[&str] = &["clang", "libclang-rt-dev", "valgrind"];

/// What captures packets, and decodes them beside `ib-packet`.
const CAPTURES: &[&str] = &["tshark", "wireshark-common"];

/// uDAPL's peer, and the headers with its numbers.
pub(crate) const C_DAPL: &[&str] = &["dapl2-utils", "libdapl-dev"];

/// The crates that are `no_std` without their default features.
const CODECS: &[&str] = &[
    "ib-at",
    "ib-cm",
    "ib-packet",
    "ib-provider",
    "ib-rdmacore",
    "ib-rxe",
    "ib-sa",
    "ib-types",
    "ib-ucma",
    "ib-uverbs",
    "ib-verbs",
    "ipath",
    "mlx5",
];

fn fmt(_: &mut Tally) -> Result<()> {
    cargo(["fmt", "--all", "--check"]).run()
}

fn clippy(_: &mut Tally) -> Result<()> {
    cargo(["clippy", "--workspace", "--all-targets", "--all-features"])
        .args(["--", "-D", "warnings"])
        .run()
}

fn doc(_: &mut Tally) -> Result<()> {
    cargo(["doc", "--workspace", "--all-features", "--no-deps"])
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()
}

fn kernels(_: &mut Tally) -> Result<()> {
    Kernel::value_variants().iter().copied().try_for_each(guest::prepare)?;
    ibkit_testing::ibacm::root()?;
    conda::rdma_core().and_then(|_| conda::middleware()).map(drop)
}

fn tests(tally: &mut Tally, mut tests: Command) -> Result<()> {
    tests.arg("--no-fail-fast");
    tally.run_tests(tests)
}

/// `cargo test` on everything. `mode` is [`needs::STRICT`] or [`needs::QUICK`].
pub(crate) fn cargo_test(mode: &str) -> Command {
    let selection = ["--workspace", "--all-features"];
    let mut test = cargo(["test"]);
    test.args(selection).env(built::SELECTION, selection.join(" "));
    test.env_remove(needs::STRICT).env_remove(needs::QUICK).env(mode, "1");
    test
}

fn features(_: &mut Tally) -> Result<()> {
    cargo_hack()?
        .args(["clippy", "--workspace", "--ignore-private"])
        .args(["--each-feature", "--", "-D", "warnings"])
        .run()
}

fn no_std(_: &mut Tally) -> Result<()> {
    foreign::cargo("build", "thumbv7em-none-eabi")?
        .arg("--no-default-features")
        .args(CODECS.iter().flat_map(|codec| ["--package", codec]))
        .run()
}

/// The user's cargo-hack, or else one installed into the cache.
fn cargo_hack() -> Result<Command> {
    if cargo(["hack", "--version"]).read().is_ok() {
        return Ok(cargo(["hack"]));
    }
    let root = cache::entry("cargo-hack", |root| {
        // It only starts cargo, so optimising it would cost more time than it saves.
        cargo(["install", "cargo-hack", "--locked", "--debug", "--root"]).arg(root).run()
    })?;
    let mut hack = Command::new(root.join("bin/cargo-hack"));
    hack.arg("hack").current_dir(workspace());
    Ok(hack)
}

#[cfg(test)]
mod tests {
    use ibkit_testing::generated;

    #[test]
    fn the_table_of_steps_is_current() -> anyhow::Result<()> {
        let rows = super::STEPS.iter().map(|step| {
            let quick = if step.quick.is_some() { "yes" } else { "no" };
            [format!("`{}`", step.name), step.about.into(), quick.into()]
        });
        let table = generated::table(["Step", "Covers", "With `--quick`"], rows);
        generated::check("docs/testing.md", "steps", &table)
    }
}
