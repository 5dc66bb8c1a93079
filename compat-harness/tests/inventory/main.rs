//! Keeps the comparison with C complete: each declaration of an ABI in `crates` must be named by
//! the code that compares, or have a reason in `exceptions.rs`.
//!
//! It reads sources and runs no compiler. `declarations.rs` says what counts as a declaration, and
//! `comparisons.rs` what counts as naming one.

mod comparisons;
mod declarations;
mod exceptions;
mod tokens;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use declarations::Declaration;
use ibkit_testing::process::workspace;

/// The files and directories that compare, each with the crate that it belongs to.
const COMPARISONS: [(&str, &str); 4] = [
    ("compat-harness/probe/src/catalog", "compat_probe"),
    ("compat-harness/tests/host", "compat_harness"),
    ("compat-harness/tests/opensm.rs", "compat_harness"),
    ("crates/ib-dapl/tests/dapl/numbers.rs", "ib_dapl"),
];

#[test]
fn every_declaration_is_compared_or_has_a_reason() {
    let (crates, mut declared) = (workspace().join("crates"), BTreeSet::new());
    for file in
        fs::read_dir(&crates).unwrap().flat_map(|it| sources(&it.unwrap().path().join("src")))
    {
        let name = file.strip_prefix(&crates).unwrap().to_str().unwrap();
        if !name.ends_with("tests.rs") {
            declared.extend(declarations::find(name, &fs::read_to_string(&file).unwrap()));
        }
    }
    let mut comparing = Vec::new();
    for (path, home) in COMPARISONS {
        let files = sources(&workspace().join(path));
        comparing.extend(files.iter().map(|file| (home, fs::read_to_string(file).unwrap())));
    }
    let declared = Vec::from_iter(declared);
    assert!(declared.len() > 500, "only {} declarations were found", declared.len());

    let faults = faults(&declared, &comparing, exceptions::EXCEPTIONS);
    assert!(
        faults.is_empty(),
        "{}\n\nCompare a declaration in compat-harness/probe/src/catalog, or if it needs std in \
         compat-harness/tests/host. If C has no such thing, say so in \
         compat-harness/tests/inventory/exceptions.rs.",
        faults.join("\n")
    );
}

/// The Rust files at or under `path`.
fn sources(path: &Path) -> Vec<PathBuf> {
    match path.is_dir() {
        true => fs::read_dir(path).unwrap().flat_map(|it| sources(&it.unwrap().path())).collect(),
        false => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.into())),
    }
}

/// A line for each declaration that is not accounted for, and for each needless exception.
fn faults(
    declared: &[Declaration],
    comparing: &[(&str, String)],
    exceptions: &[(&str, &[&str])],
) -> Vec<String> {
    let mut compared =
        comparing.iter().flat_map(|(home, text)| comparisons::find(declared, home, text)).collect();
    comparisons::add_parts(declared, &mut compared);
    let mut left: Vec<_> = declared.iter().filter(|it| !compared.contains(it)).collect();

    let mut faults = Vec::new();
    for entry in exceptions.iter().flat_map(|(_, entries)| *entries) {
        let (path, names) = entry.split_once(' ').unwrap_or((entry, "*"));
        for name in names.split_whitespace() {
            let before = left.len();
            left.retain(|it| !(it.file.starts_with(path) && (name == "*" || name == it.name)));
            faults.extend(
                (left.len() == before).then(|| format!("{path} {name} needs no exception")),
            );
        }
    }
    faults.extend(left.iter().map(|it| format!("{} {} is not compared", it.file, it.name)));
    faults
}

#[test]
fn each_kind_of_omission_is_found() {
    let abi = r#"
        record! { #[c("outer", size = 4)] pub struct Outer { inner: [Inner; LEN], mode: Mode } }
        #[repr(C)] struct Inner(u8);
        const LEN: usize = 3;
        open_enum! { pub struct Mode(u8) { ON = 1 } }
        flags! { pub struct Rights(u8) { READ = 1 } }
        impl Outer { pub const VERSION: u8 = 2; }
        #[cfg(test)] mod tests { const ONLY_HERE: u8 = 0; }
    "#;
    let other = "#[repr(C)] union Outer { it: libc::iovec }
        const MAGIC: u8 = 0x1b; const BATCH: usize = 64; fn f() { libc::close(libc::EIO) }";
    let declared = [("one/src/abi.rs", abi), ("two/src/lib.rs", other)];
    let declared: Vec<_> = declared.iter().flat_map(|it| declarations::find(it.0, it.1)).collect();
    let faults =
        |code: &str, exceptions| faults(&declared, &[("", code.into())], &[("", exceptions)]);
    let left = |code| {
        let lines = faults(code, &[]);
        lines.iter().map(|it| it.split(' ').nth(1).unwrap()).collect::<Vec<_>>().join(" ")
    };

    let all = "Outer Inner LEN Mode Rights Outer::VERSION Outer iovec MAGIC EIO";
    assert_eq!(left(""), all);
    // To use a thing is not to compare it, and a name that may be either crate's is neither's.
    assert_eq!(left("use one::*; f(Outer::VERSION, Inner(0)); abi.constant(Mode::ON);"), all);
    assert_eq!(left("use one::*; use two::*; abi.record::<Outer>();"), all);

    let code = "use one::*; abi.record::<Outer>().constants::<Rights>().constant(Outer::VERSION);";
    assert_eq!(left(code), "Mode Outer iovec MAGIC EIO");
    assert_eq!(
        faults(code, &["two/", "libc iovec EIO", "one/src/abi.rs Rights"]),
        ["one/src/abi.rs Rights needs no exception", "one/src/abi.rs Mode is not compared"]
    );
}
