//! `bindings` and ctest on kvm-bindings, as it was published and with one fault at a time.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::{Run, cargo};
use ibkit_testing::published;

use crate::{harness, median, timed};

const MANIFEST: &str = "[workspace]\n[package]\nname = 'systest'\nedition = '2024'\n\
    [dependencies]\nkvm-bindings.path = '../kvm'\n[build-dependencies]\nctest = '=0.5.1'\n";

const MAIN: &str =
    r#"#![allow(warnings)] use kvm_bindings::*; include!(concat!(env!("OUT_DIR"), "/all.rs"));"#;

/// What is planted, the edit, and the word that shows it found.
const FAULTS: [(&str, &str, &str, &str); 10] = [
    (
        "a swapped pair of fields",
        "pub rsi: __u64,\n    pub rdi: __u64,",
        "pub rdi: __u64, pub rsi: __u64,",
        "rdi",
    ),
    ("a changed width", "pub selector: __u16,", "pub selector: __u8, pub pad: __u8,", "selector"),
    ("a field's sign", "pub rflags: __u64,", "pub rflags: __s64,", "rflags"),
    ("a typedef's sign", "pub type __le16 = __u16;", "pub type __le16 = __s16;", "__le16"),
    (
        "an alignment",
        "pub struct kvm_regs {",
        "#[repr(align(16))] pub struct kvm_regs {",
        "kvm_regs",
    ),
    ("a wrong constant", "KVM_EXIT_MMIO: u32 = 6;", "KVM_EXIT_MMIO: u32 = 7;", "KVM_EXIT_MMIO"),
    ("a field of an anonymous union", "pub is_write: __u8,", "pub is_write: __s8,", "is_write"),
    (
        "a flexible array's element",
        "__IncompleteArrayField<__u32>",
        "__IncompleteArrayField<__u16>",
        "indices",
    ),
    (
        "a bit-field's width",
        "self._bitfield_1.get(3usize, 1u8)",
        "self._bitfield_1.get(3usize, 2u8)",
        "dest_mode",
    ),
    ("a constant that is left out", "pub const KVM_EXIT_HLT: u32 = 5;", "", "KVM_EXIT_HLT"),
];

pub(crate) fn compare() -> Result<()> {
    let (dir, include) = (tempfile::tempdir()?, Kernel::Newest.exported_headers()?);
    let (kvm, systest) = (dir.path().join("kvm"), dir.path().join("systest"));
    Command::new("cp")
        .arg("-r")
        .arg(published::source("kvm-bindings", "0.14.2")?)
        .arg(&kvm)
        .run()?;
    fs::create_dir_all(systest.join("src"))?;
    for (name, text) in [
        ("Cargo.toml", MANIFEST),
        ("build.rs", include_str!("ctest_build.rs")),
        ("src/main.rs", MAIN),
    ] {
        fs::write(systest.join(name), text)?;
    }
    let file = kvm.join("src/x86_64/bindings.rs");
    // bindgen's own assertions would fail before either tool had its turn.
    let source =
        fs::read_to_string(&file)?.replace("const _: () = {", "#[cfg(any())] const _: () = {");
    let run = |source: &str| {
        fs::write(&file, source)?;
        let mut ours = harness("bindings");
        ours.arg("--crate").arg(&kvm).args(["--header", "linux/kvm.h", "--headers"]).arg(&include);
        let mut theirs = cargo(["run", "--quiet"]);
        theirs.current_dir(&systest).env("INCLUDE", &include);
        let [ours, theirs] = [ours, theirs].map(|mut it| timed(it.env_remove("CARGO_TARGET_DIR")));
        anyhow::Ok([ours?, theirs?])
    };

    let first = run(&source)?;
    for (tool, (.., text)) in ["compat-harness", "ctest"].iter().zip(&first) {
        println!("As published, {tool} finds:");
        let found = text.lines().filter(|it| it.starts_with("MISMATCH") || it.starts_with("bad "));
        ensure!(
            found.inspect(|line| println!("    {line}")).count() > 0,
            "{tool} did not run:\n{text}"
        );
    }
    println!("\n| Planted | compat-harness | ctest |\n|---|---|---|");
    let mut times = [Vec::new(), Vec::new()];
    for (name, old, new, word) in FAULTS {
        ensure!(source.contains(old), "kvm-bindings has no {old}");
        let outcomes = run(&source.replacen(old, new, 1))?;
        let [ours, theirs] = [0, 1].map(|tool| {
            let is_new = |line: &&str| !first[tool].2.contains(line);
            let mut lines = outcomes[tool].2.lines().filter(is_new);
            if lines.any(|line| line.contains(word)) { "found" } else { "" }
        });
        println!("| {name} | {ours} | {theirs} |");
    }
    for _ in 0..5 {
        times.iter_mut().zip(run(&source)?).for_each(|(times, outcome)| times.push(outcome.0));
    }
    let [ours, theirs] = times.map(median);
    println!("| first run | {:.1} s | {:.1} s |", first[0].0, first[1].0);
    println!("| after an edit | {ours:.1} s | {theirs:.1} s |\n");
    Ok(())
}
