//! `cargo xtask test counts`: holds each hot path to a number of instructions, which unlike a time
//! is the same on a busy machine. It runs itself under callgrind, and needs an optimised build.

use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use benches::{Case, Layer, Workload};

/// The most instructions a call on x86-64, for the `ring` and the `safe` layer. Each is about an
/// eighth above what Rust 1.95 gives, the benchmark's own loop included. A case has the same
/// ceiling however many queues share its CQ.
const CEILINGS: [(&str, [f64; 2]); 15] = [
    ("poll-empty", [27., 30.]),
    ("poll-1", [34., 58.]),
    ("poll-16", [200., 720.]),
    ("poll-64", [600., 2580.]),
    ("poll-1-sends", [34., 64.]),
    ("poll-16-sends", [200., 810.]),
    ("poll-1-mixed", [34., 61.]),
    ("poll-16-mixed", [200., 770.]),
    ("post-1x1", [51., 116.]),
    ("post-16x1", [540., 980.]),
    ("post-1x4", [50., 170.]),
    ("srq-1x1", [39., 94.]),
    ("srq-16x1", [540., 980.]),
    ("send-1x1", [320., 330.]),
    ("send-16x1", [2090., 4640.]),
];
const LAYERS: [Layer; 2] = [Layer::Ring, Layer::Safe];
/// Marks the run under callgrind.
const INNER: &str = "--inner";

/// Every case but the stream, whose count depends on the other thread.
fn subjects() -> impl Iterator<Item = (Case, Layer)> {
    let cases = Case::ALL.into_iter().filter(|case| *case != Case::Stream);
    cases.flat_map(|case| LAYERS.map(|layer| (case, layer)))
}

/// Callgrind counts inside this function alone, and writes a file after each call.
#[inline(never)]
fn counted_round(workload: &mut dyn Workload) {
    workload.run();
    // Without this the call above would be a jump, and the function would never return.
    std::hint::black_box(workload);
}

fn play() -> Result<()> {
    for (case, layer) in subjects() {
        let mut workload = layer.workload(case)?;
        // A queue's first post checks its state, and it takes this many rounds to reach every queue.
        (0..32).for_each(|_| drop(benches::time(&mut *workload)));
        workload.prepare();
        counted_round(&mut *workload);
        workload.finish();
    }
    Ok(())
}

/// The instructions of each subject's round.
fn count(directory: &Path) -> Result<Vec<f64>> {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=round"])
        .args(["--toggle-collect=counts::counted_round", "--dump-after=counts::counted_round"])
        .arg(env::current_exe()?)
        .arg(INNER)
        .current_dir(directory)
        .output()
        .context("cannot start valgrind")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let total = |number| {
        let dump = fs::read_to_string(directory.join(format!("round.{number}"))).ok()?;
        dump.lines()
            .find_map(|line| line.strip_prefix("totals: ")?.parse().ok())
            .filter(|&it| it > 0.)
    };
    (1..=subjects().count()).map(total).collect::<Option<_>>().context("callgrind left a round out")
}

fn main() -> Result<()> {
    if env::args().any(|arg| arg == INNER) {
        return play();
    }
    ensure!(!cfg!(debug_assertions), "the ceilings are for a build with --release");
    let directory = env::temp_dir().join(format!("ibkit-counts-{}", process::id()));
    fs::create_dir(&directory)?;
    let totals = count(&directory);
    fs::remove_dir_all(&directory)?;

    println!("case                 layer  instructions  ceiling");
    let mut over = Vec::new();
    for ((case, layer), total) in subjects().zip(totals?) {
        let name = case.to_string();
        let ceilings = CEILINGS.iter().find(|(it, _)| name.split("-of-").next() == Some(it));
        let ceiling = ceilings.with_context(|| format!("{case} has no ceiling"))?.1
            [usize::from(layer == Layer::Safe)];
        let count = total / case.calls() as f64;
        println!("{case:<21}{layer:<5}{count:>14.1}{ceiling:>9}");
        over.extend((count > ceiling).then(|| format!("{case} ({layer})")));
    }
    if !cfg!(target_arch = "x86_64") {
        println!("SKIPPED: the ceilings are for x86-64");
        return Ok(());
    }
    ensure!(over.is_empty(), "above the ceiling: {}", over.join(", "));
    Ok(())
}
