//! `diff` and abidiff on one change at a time, and on two kernels.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ibkit_testing::apt;
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;

use crate::{harness, timed};

/// Each change, with the old header and the new one.
const CHANGES: [(&str, &str, &str); 10] = [
    ("a sentinel grows", "enum e { A, E_MAX };", "enum e { A, B, E_MAX };"),
    ("a field is renamed", "struct s { int a; };", "struct s { int b; };"),
    (
        "a reserved field is put to use",
        "struct s { int a; char reserved[4]; };",
        "struct s { int a; short b; char reserved[2]; };",
    ),
    ("a field is added at the end", "struct s { int size; };", "struct s { int size, a; };"),
    ("two fields are swapped", "struct s { int a, b; };", "struct s { int b, a; };"),
    (
        "a field changes its byte order",
        "typedef int __be32; struct s { int a; };",
        "typedef int __be32; struct s { __be32 a; };",
    ),
    ("a typedef's width", "typedef short lid_t;", "typedef int lid_t;"),
    ("a prototype's parameter", "int f(int);", "int f(long);"),
    ("a macro's value", "#define A 1", "#define A 2"),
    ("a function-like macro's value", "#define F(x) (x << 1)", "#define F(x) (x << 2)"),
];

pub(crate) fn compare() -> Result<()> {
    apt::install(&["abigail-tools"])?;
    println!("| Change | compat-harness | abidiff |\n|---|---|---|");
    for (name, old, new) in CHANGES {
        let dirs = [tempfile::tempdir()?, tempfile::tempdir()?];
        for (dir, text) in dirs.iter().zip([old, new]) {
            fs::write(dir.path().join("a.h"), text)?;
        }
        let [ours, theirs] = both(&dirs.each_ref().map(|it| it.path().into()), &["a.h"])?;
        let verdict = if ours.2.contains("a.h: no change") { "" } else { "change" };
        let ours = if ours.1 == 0 { verdict } else { "break" };
        // One bit of its status is for any change, and the next for an incompatible one.
        let theirs = ["", "change", "break", "break"][theirs.1 as usize >> 2 & 3];
        println!("| {name} | {ours} | {theirs} |");
    }
    let trees = [Kernel::V6_1.exported_headers()?, Kernel::V6_12.exported_headers()?];
    let [ours, theirs] = both(&trees, &["linux/kvm.h", "linux/io_uring.h"])?;
    println!("| Linux 6.1 to 6.12 | {:.1} s | {:.1} s |\n", ours.0, theirs.0);
    let summaries = ours
        .2
        .lines()
        .last()
        .into_iter()
        .chain(theirs.2.lines().filter(|it| it.contains("types summary")));
    summaries.for_each(|line| println!("{line}"));
    Ok(())
}

/// The outcome of each tool. abidiff's time includes that of compiling each tree to a library.
fn both(trees: &[PathBuf; 2], headers: &[&str]) -> Result<[(f64, i32, String); 2]> {
    let ours =
        timed(harness("diff").args(trees).args(headers.iter().map(|it| format!("--header={it}"))))?;
    let (dir, start) = (tempfile::tempdir()?, std::time::Instant::now());
    let source = String::from_iter(headers.iter().map(|it| format!("#include <{it}>\n")));
    fs::write(dir.path().join("a.c"), source + "int anchor;\n")?;
    for (tree, library) in trees.iter().zip(["old.so", "new.so"]) {
        compile(dir.path(), tree, library)?;
    }
    let mut abidiff = Command::new("abidiff");
    let (_, status, text) =
        timed(abidiff.current_dir(&dir).args(["--non-reachable-types", "old.so", "new.so"]))?;
    ensure!(status & 3 == 0, "abidiff failed:\n{text}");
    Ok([ours, (start.elapsed().as_secs_f64(), status, text)])
}

fn compile(dir: &Path, tree: &Path, library: &str) -> Result<()> {
    let mut cc = Command::new("cc");
    cc.current_dir(dir).args([
        "-g",
        "-fno-eliminate-unused-debug-types",
        "-shared",
        "a.c",
        "-o",
        library,
    ]);
    cc.arg("-I").arg(tree).arg("-I").arg(tree.join("x86_64-linux-gnu")).run()
}
