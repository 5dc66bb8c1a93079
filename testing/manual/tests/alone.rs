//! Each published library as a newcomer meets it: in a new project, with what its README says.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ibkit_testing::process::{Run, cargo, published, workspace};
use ibkit_testing::{built, needs, require};

/// The examples that wait for a peer, need arguments or take long. Their crates' tests run them.
const DRIVEN: &[&str] =
    &["copy", "dtest", "echo", "echo_mio", "kv_transfer", "rc_pingpong", "shared_pd", "store"];

/// These front pages include another file: the README, and a ring format from `examples`.
const INCLUDING: &[&str] = &["ib-conformance", "ib-fabric"];

/// Calls `check` on each library that users pick, and fails with all that fail.
fn each_library(check: impl Fn(&str, &Path) -> Result<()>) -> Result<()> {
    let mut libraries = published()?;
    // It is a part of `ibkit run`, and works only when preloaded.
    libraries.remove("ib-preload");
    libraries.retain(|_, directory| directory.join("src/lib.rs").is_file());
    ensure!(libraries.len() > 20, "only {libraries:?} are libraries");
    let outcomes = libraries.iter().map(|(name, it)| check(name, it).context(name.clone()));
    let failures: Vec<_> = outcomes.filter_map(Result::err).map(|it| format!("{it:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// The first fenced block in that language.
fn block<'a>(page: &'a str, language: &str) -> Result<&'a str> {
    let rest = page.split_once(&format!("```{language}\n"));
    let block = rest.and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.with_context(|| format!("the README has no {language} block"))?.0)
}

/// The documentation of `source`, up to the end of its first example.
fn front_page(source: &str) -> Result<String> {
    let lines: Vec<_> = source.lines().take_while(|it| it.starts_with("//!")).collect();
    let mut fences = (0..lines.len()).filter(|&i| lines[i].starts_with("//! ```"));
    Ok(lines[..=fences.nth(1).context("its front page has no example")?].join("\n"))
}

/// A manifest with these `dependencies`, in which the checkout stands in for the registry.
fn manifest(name: &str, dependencies: &str, crates: &BTreeMap<String, PathBuf>) -> Result<String> {
    let mut text = format!("[package]\nname = \"tries-{name}\"\nedition = \"2024\"\n\n");
    // Debug information would only cost time. A front page may ask for its crate's `std`.
    text += "[profile.dev]\ndebug = false\n\n[features]\ndefault = [\"std\"]\nstd = []\n\n";
    writeln!(text, "{dependencies}\n[patch.crates-io]")?;
    for (name, directory) in crates {
        writeln!(text, "{name} = {{ path = {directory:?} }}")?;
    }
    Ok(text)
}

#[test]
fn a_readme_s_program_and_a_front_page_s_example_run_in_a_new_project() -> Result<()> {
    require!(needs::slow(), Ok(()));
    let (crates, target) = (published()?, Path::new(env!("CARGO_TARGET_TMPDIR")).join("alone"));
    each_library(|name, directory| {
        let readme = fs::read_to_string(directory.join("README.md"))?;
        let dependencies = block(&readme, "toml")?;
        let named = dependencies.lines().filter_map(|line| line.split([' ', '.']).next());
        let ours: Vec<_> = named.filter(|it| crates.contains_key(*it)).collect();
        ensure!(ours == [name] || ours == [name, "ib-soft"], "its README needs {ours:?}");

        let project = tempfile::tempdir()?;
        let write = |file, text: &str| fs::write(project.path().join(file), text);
        fs::create_dir(project.path().join("src"))?;
        write("Cargo.toml", &manifest(name, dependencies, &crates)?)?;
        // The versions that are already downloaded.
        write("Cargo.lock", &fs::read_to_string(workspace().join("Cargo.lock"))?)?;
        write("src/main.rs", block(&readme, "rust")?)?;
        let run = |task: &[&'static str]| {
            let mut cargo = cargo(task.iter().copied());
            cargo.args(["--offline", "--target-dir"]).arg(&target).current_dir(&project);
            on_its_own_fabric(&mut cargo).read()
        };
        run(&["run"])?;
        if INCLUDING.contains(&name) {
            return Ok(());
        }
        write("src/lib.rs", &front_page(&fs::read_to_string(directory.join("src/lib.rs"))?)?)?;
        let report = run(&["test", "--doc"])?;
        ensure!(report.contains("ok. 1 passed"), "its first example was not tried:\n{report}");
        Ok(())
    })
}

#[test]
fn each_library_has_examples_that_run_without_hardware() -> Result<()> {
    require!(needs::slow(), Ok(()));
    each_library(|name, directory| {
        for entry in fs::read_dir(directory.join("examples")).context("it has no examples")? {
            let path = entry?.path();
            let example = path.file_stem().and_then(|it| it.to_str()).context("a strange name")?;
            let is_program = path.extension().is_some_and(|it| it == "rs") || path.is_dir();
            if is_program && !DRIVEN.contains(&example) {
                let mut program = Command::new(built::example(name, example)?);
                let output = on_its_own_fabric(&mut program).read()?;
                ensure!(!output.is_empty(), "{example} prints nothing");
            }
        }
        Ok(())
    })
}

fn on_its_own_fabric(command: &mut Command) -> &mut Command {
    command.env("IBKIT_FABRIC", format!("alone-{}", std::process::id()))
}
