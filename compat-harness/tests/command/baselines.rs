//! The file that `snapshot` writes, what may be accepted in it, and the reports for CI.

use std::path::PathBuf;

use super::*;

const HEADER: &str = "#define VERSION 3\nstruct port { short lid; char sl; };\n";

const ACCEPTED: &str = r#"
# Agreed with the driver's maintainer.
[[accepted]]
subject = "VERSION"
detail = "3 in OLD, 4 in NEW"
reason = "the <old> & new drivers both take 3"
"#;

/// A tree with `HEADER` and a baseline of it.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tree("include/a.h", HEADER));
        let (status, text) = run(project.command("snapshot").arg("--header=a.h"));
        assert!(status == 0 && text.contains("1 header, 1 struct, 1 constant"), "{text}");
        project
    }

    fn command(&self, task: &str) -> Command {
        let mut command = harness(&[task, "abi/a.toml", "--headers=include"]);
        command.current_dir(&self.0).env_remove("GITHUB_WORKSPACE");
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn baseline(&self) -> String {
        fs::read_to_string(self.path("abi/a.toml")).unwrap()
    }

    fn set_baseline(&self, text: impl AsRef<[u8]>) {
        fs::write(self.path("abi/a.toml"), text).unwrap();
    }

    fn edit(&self, edits: &[(&str, &str)]) {
        fs::write(self.path("include/a.h"), with_edits(HEADER, edits)).unwrap();
    }
}

#[test]
fn a_file_of_format_1_is_read_however_it_was_saved() {
    let project = Project::new();
    let text = r#"format = 1
target = "x86_64-unknown-linux-gnu"
pointer_size = 8
defines = []
select = ["a.h"]

[headers]
"a.h" = """
define VERSION = 3
struct port: size 4, align 2
    0 lid: i16
    2 sl: int8
"""
"#
    .replace("x86_64", std::env::consts::ARCH);
    assert!(project.baseline().ends_with(&text), "{}", project.baseline());
    let saved = [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), text.replace("    ", "\t")];
    for text in saved.into_iter().chain([text.replace("i16\n", "i16  \n\n")]) {
        project.set_baseline(text);
        assert_eq!(run(project.command("verify").arg("--strict")).0, 0);
        assert_eq!(run(&mut project.command("snapshot")).0, 0);
        assert_eq!(run(project.command("verify").arg("--strict")).0, 0);
    }
}

#[test]
fn a_damaged_file_is_named_and_not_overwritten() {
    let project = Project::new();
    let good = project.baseline();
    let reasonless = format!("{good}[[accepted]]\nsubject = 'VERSION'\nreason = ' '\n");
    for (text, words) in [
        (good.replace("format = 1", "format = 2"), "its format is 2"),
        (good.replace("i16", "i1x"), "the item `struct port: size 4, align 2` of a.h is damaged"),
        (good.replace("select", "selekt"), "unknown field `selekt`"),
        (good[..good.len() - 20].into(), "line 1"),
        (good.replace("define VERSION", "<<<<<<< HEAD\ndefine VERSION"), "<<<<<<< HEAD"),
        (reasonless, "needs a reason"),
        ("[package]\nname = 'mine'\n".into(), "it is no baseline"),
    ] {
        project.set_baseline(&text);
        for task in ["verify", "snapshot"] {
            assert_fails(&mut project.command(task), 1, &["abi/a.toml", words]);
        }
        assert_eq!(project.baseline(), text);
    }
    fs::remove_file(project.path("abi/a.toml")).unwrap();
    assert_fails(&mut project.command("verify"), 1, &["abi/a.toml", "No such file"]);
    assert_fails(project.command("snapshot").arg("--header=b.h"), 1, &["has no header <b.h>"]);
}

#[test]
fn an_accepted_break_passes_until_it_changes_and_outlives_a_new_snapshot() {
    let project = Project::new();
    project.edit(&[("VERSION 3", "VERSION 4")]);
    assert_fails(&mut project.command("verify"), 1, &["BREAKS      VERSION: 3 in OLD, 4 in NEW"]);
    project.set_baseline(project.baseline() + ACCEPTED);
    assert_fails(
        &mut project.command("verify"),
        0,
        &["accepted  VERSION: 3 in OLD, 4 in NEW; the <old>"],
    );
    project.edit(&[("VERSION 3", "VERSION 5")]);
    assert_fails(&mut project.command("verify"), 1, &["BREAKS      VERSION", "unused    VERSION"]);

    assert_eq!(run(&mut project.command("snapshot")).0, 0);
    let text = project.baseline();
    assert!(
        text.contains(ACCEPTED) && text.contains("VERSION = 5") && text.starts_with("# An ABI"),
        "{text}"
    );
    assert_fails(&mut project.command("verify"), 0, &["unused    VERSION"]);
}

#[test]
fn a_baseline_keeps_its_target_and_its_macros() {
    let project = Project::new();
    project.edit(&[("VERSION 3", "VERSION LEVEL")]);
    assert_eq!(run(project.command("snapshot").arg("-DLEVEL=7")).0, 0);
    assert_eq!(run(&mut project.command("snapshot")).0, 0);
    assert!(project.baseline().contains("VERSION = 7"));
    assert_eq!(run(project.command("verify").arg("--strict")).0, 0);
    assert_fails(project.command("verify").arg("-DLEVEL=8"), 1, &["other macros"]);
    let mut other = project.command("verify");
    assert_fails(other.arg("--target=sparc64-unknown-linux-gnu"), 1, &["not of sparc64"]);

    project.edit(&[("VERSION 3", "VERSION 7"), ("char sl;", "char sl, tos;")]);
    assert_eq!(run(&mut project.command("verify")).0, 0);
    assert_fails(project.command("verify").arg("--strict"), 1, &["out of date"]);
}

#[test]
fn ci_gets_annotations_and_junit() {
    require!(ibkit_testing::needs::program("python3"));
    let project = Project::new();
    project.set_baseline(project.baseline() + ACCEPTED);
    let verify = |status, annotation: &str, cases: &str| {
        let mut verify = project.command("verify");
        assert_fails(verify.args(["--github", "--junit=out/abi.xml"]), status, &[annotation]);
        let script = "import sys, xml.etree.ElementTree as xml
suite = xml.parse(sys.argv[1]).find('testsuite')
print(*map(suite.get, ['tests', 'failures', 'errors', 'skipped']))
for case in suite: print(case.get('name'), *[it.tag + ' ' + it.get('message') for it in case])";
        let read =
            run(Command::new("python3").args(["-c", script]).arg(project.path("out/abi.xml")));
        assert_eq!(read, (0, cases.into()));
    };
    verify(0, "\n::warning title=compat-harness::VERSION is accepted", "1 0 0 0\na.h\n");

    project.edit(&[("VERSION 3", "VERSION 4"), ("short", "unsigned short")]);
    verify(
        1,
        "\n::error file=include/a.h,line=2,title=a.h::port.lid: i16 in OLD, u16 in NEW\n",
        "2 1 0 1\nport.lid failure port.lid: i16 in OLD, u16 in NEW\n\
         VERSION skipped VERSION: 3 in OLD, 4 in NEW; the <old> & new drivers both take 3\n",
    );
    project.edit(&[("short", "nonsense")]);
    verify(
        1,
        "::error title=compat-harness::the header <a.h> does not compile:%0A",
        "1 0 1 0\ncompat-harness error the header <a.h> does not compile:\n",
    );
}
