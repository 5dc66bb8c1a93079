//! `cargo xtask test counts`: holds each hot path to a number of instructions, which unlike a time
//! is the same on a busy machine. It runs itself under callgrind, and needs an optimised build.
//!
//! It also fails if a path allocates, makes a system call, or has an atomic read-modify-write, as any
//! lock does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::path::Path;
use std::process::{self, Command};
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use benches::{Case, Layer, Peer};

connectx_stand_in::interpose!();

/// The most instructions a call on x86-64, for the `ring` and the `safe` layer of mlx5 and then of
/// ipath. Each is about an eighth above what Rust 1.95 gives, the benchmark's own loop included. A
/// case has the same ceiling however many queues share its CQ, and 0 for a peer that lacks it.
const CEILINGS: [(&str, [u16; 2], [u16; 2]); 23] = [
    ("send-1x1", [115, 185], [265, 230]),
    ("send-16x1", [805, 2100], [2250, 2050]),
    ("send-1x4", [290, 795], [0, 0]),
    ("inline-1x1", [200, 275], [0, 0]),
    ("inline-16x1", [1800, 4000], [0, 0]),
    ("write-1x1", [120, 210], [0, 0]),
    ("write-16x1", [960, 2550], [0, 0]),
    ("read-1x1", [120, 210], [0, 0]),
    ("read-16x1", [960, 2550], [0, 0]),
    ("post-1x1", [62, 135], [52, 130]),
    ("post-16x1", [535, 1050], [550, 1050]),
    ("post-1x4", [155, 250], [50, 185]),
    ("srq-1x1", [90, 155], [40, 105]),
    ("srq-16x1", [990, 1500], [550, 1050]),
    ("poll-empty", [31, 45], [28, 34]),
    ("poll-1", [62, 110], [35, 69]),
    ("poll-16", [920, 1700], [200, 755]),
    ("poll-64", [3600, 6450], [605, 2750]),
    ("poll-1-sends", [56, 115], [32, 67]),
    ("poll-16-sends", [850, 1850], [155, 735]),
    ("poll-16-unsignalled", [65, 1900], [44, 1800]),
    ("poll-1-mixed", [68, 135], [41, 88]),
    ("poll-16-mixed", [1050, 1850], [295, 1000]),
];
const LAYERS: [Layer; 2] = [Layer::Ring, Layer::Safe];
/// Marks the run under callgrind.
const INNER: &str = "--inner";

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(ptr, layout) }
    }
}

/// Every case but the stream, whose count depends on the other thread.
fn subjects() -> impl Iterator<Item = (Peer, Case, Layer)> {
    let cases = Peer::ALL.into_iter().flat_map(|peer| peer.cases().map(move |case| (peer, case)));
    cases
        .filter(|it| it.1 != Case::Stream)
        .flat_map(|(peer, case)| LAYERS.map(|layer| (peer, case, layer)))
}

/// Callgrind counts inside this function alone, and writes a file after each call.
#[inline(never)]
fn counted_round(work: &mut dyn FnMut()) {
    work();
    // Without this the call above would be a jump, and the function would never return.
    black_box(work);
}

/// Plays a round that does each forbidden thing, and then each subject's. It prints their allocations.
fn play() -> Result<()> {
    let count = |work: &mut dyn FnMut()| {
        ALLOCATIONS.set(0);
        counted_round(work);
        println!("{}", ALLOCATIONS.get());
    };
    count(&mut || drop(black_box(Box::new(Mutex::new(process::id()))).lock()));
    for (peer, case, layer) in subjects() {
        let mut workload = peer.workload(case, layer)?;
        // A queue's first post checks its state, and it takes this many rounds to reach every queue.
        (0..32).for_each(|_| drop(benches::time(&mut *workload)));
        workload.prepare();
        count(&mut || workload.run());
        workload.finish();
    }
    Ok(())
}

/// The instructions, allocations, atomic operations and system calls of each round.
fn count(directory: &Path) -> Result<Vec<[u64; 4]>> {
    let output = Command::new("valgrind")
        .args([
            "--tool=callgrind",
            "--callgrind-out-file=round",
            "--collect-bus=yes",
            "--collect-systime=yes",
        ])
        .args(
            ["toggle-collect", "zero-before", "dump-after"]
                .map(|it| format!("--{it}=counts::counted_round")),
        )
        .arg(env::current_exe()?)
        .arg(INNER)
        .current_dir(directory)
        .output()
        .context("cannot start valgrind")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let totals = |(number, allocations): (u32, &str)| {
        let dump = fs::read_to_string(directory.join(format!("round.{number}"))).ok()?;
        let words =
            |key| dump.lines().find_map(|line| line.strip_prefix(key)).map(str::split_whitespace);
        // It leaves out zeroes at the end.
        let total = |event| {
            words("totals:")?
                .nth(words("events:")?.position(|it| it == event)?)
                .unwrap_or("0")
                .parse()
                .ok()
        };
        Some([
            total("Ir").filter(|&it| it > 0)?,
            allocations.parse().ok()?,
            total("Ge")?,
            total("sysCount")?,
        ])
    };
    let rounds =
        (1..).zip(str::from_utf8(&output.stdout)?.lines()).map(totals).collect::<Option<Vec<_>>>();
    rounds.filter(|it| it.len() == 1 + subjects().count()).context("callgrind left a round out")
}

fn main() -> Result<()> {
    if env::args().any(|arg| arg == INNER) {
        return play();
    }
    ensure!(!cfg!(debug_assertions), "the ceilings are for a build with --release");
    let directory = env::temp_dir().join(format!("ibkit-counts-{}", process::id()));
    fs::create_dir(&directory)?;
    let rounds = count(&directory);
    fs::remove_dir_all(&directory)?;
    let rounds = rounds?;
    ensure!(!rounds[0].contains(&0), "not everything is counted: {:?}", rounds[0]);

    println!(
        "peer  case                 layer  instructions  ceiling  allocations, atomics, system calls"
    );
    let mut over = Vec::new();
    for ((peer, case, layer), &[total, ref forbidden @ ..]) in subjects().zip(&rounds[1..]) {
        let name = case.to_string();
        let ceilings = CEILINGS.iter().find(|(it, ..)| name.split("-of-").next() == Some(it));
        let (_, mlx5, ipath) = ceilings.with_context(|| format!("{case} has no ceiling"))?;
        let ceiling =
            if peer == Peer::Mlx5 { mlx5 } else { ipath }[usize::from(layer == Layer::Safe)];
        let count = total as f64 / case.calls() as f64;
        println!("{peer:<6}{case:<21}{layer:<5}{count:>14.1}{ceiling:>9}  {forbidden:?}");
        let is_long = cfg!(target_arch = "x86_64") && count > ceiling.into();
        // On ipath, empty polls read the clock now and then, and valgrind has no vDSO for that.
        let judged = if (peer, case) == (Peer::Ipath, Case::PollEmpty) { 2 } else { 3 };
        over.extend(
            (is_long || forbidden[..judged].iter().any(|&it| it > 0))
                .then(|| format!("{case} ({peer}, {layer})")),
        );
    }
    if !cfg!(target_arch = "x86_64") {
        println!("SKIPPED: the ceilings are for x86-64");
    }
    ensure!(over.is_empty(), "above the ceiling: {}", over.join(", "));
    Ok(())
}
