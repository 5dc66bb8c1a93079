//! The `compat-harness` command, as a user runs it.

#![cfg(feature = "cli")]

mod baselines;
mod bindings;
mod diff;
mod kernels;
mod published;
mod scratch;
mod trees;

use std::fs;
use std::path::Path;
use std::process::Command;

use ibkit_testing::kernel::Kernel;
use ibkit_testing::needs::Missing;
use ibkit_testing::require;
use serde_json::{Value, json};
use tempfile::TempDir;

const USER_VERBS: &str = "rdma/ib_user_verbs.h";

fn harness(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_compat-harness"));
    command.args(args);
    command
}

/// The exit status, and all that was printed.
fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn json(command: &mut Command) -> (i32, Value) {
    let output = command.arg("--json").output().unwrap();
    let value = serde_json::from_slice(&output.stdout);
    (
        output.status.code().unwrap(),
        value.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))),
    )
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, words: &[&str]) {
    let (actual, text) = run(command);
    assert!(
        actual == status && words.iter().all(|word| text.contains(word)),
        "status {actual}:\n{text}"
    );
}

/// Each finding of a list in a report, as it is printed.
fn lines(findings: &Value) -> Vec<String> {
    let text = |it: &Value, key: &str| it[key].as_str().unwrap().to_owned();
    let line = |it| format!("{}: {}", text(it, "subject"), text(it, "detail"));
    findings.as_array().unwrap().iter().map(line).collect()
}

fn subjects(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|it| it["subject"].as_str().unwrap()).collect()
}

/// `text` with each of `edits` made, which must each apply in one place.
#[track_caller]
fn with_edits(text: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(text.into(), |text, (old, new)| {
        assert_eq!(text.matches(old).count(), 1, "{old}");
        text.replace(old, new)
    })
}

fn tree(header: &str, text: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(header);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    dir
}

/// The installed uverbs header, with the first `old` replaced.
fn edited(old: &str, new: &str) -> TempDir {
    let text = fs::read_to_string(Path::new("/usr/include").join(USER_VERBS)).unwrap();
    assert!(text.contains(old));
    tree(USER_VERBS, &text.replacen(old, new, 1))
}

fn libibverbs() -> Result<(), Missing> {
    ibkit_testing::needs::file("/usr/include/infiniband/verbs.h").map(drop)
}

fn assert_compares_enough(report: &Value) {
    for (count, least) in [("structs", 190), ("constants", 400), ("encodings", 430)] {
        assert!(report[count].as_u64() > Some(least), "{count}: {}", report[count]);
    }
}

/// The newest headers have every record that ibkit declares, and may add more.
fn check_newest(args: &[&str]) {
    require!(Kernel::Newest.headers_available().and(ibkit_testing::conda::rdma_core_available()));
    let kernel = Kernel::Newest.uapi_headers().unwrap();
    let library = ibkit_testing::conda::rdma_core().unwrap().join("include");
    let mut check = harness(&["check", "--headers"]);
    let (status, report) = json(check.arg(kernel).arg("--headers").arg(library).args(args));
    assert_eq!((status, &report["mismatches"]), (0, &json!([])));
    let is_missed = |item: &&Value| item["detail"].as_str().unwrap().starts_with("added after");
    assert_eq!(report["absent"].as_array().unwrap().iter().find(is_missed), None);
    assert_compares_enough(&report);
}

/// No mismatch against the newest kernel's headers or the `older` ones', with the bytes made on the target itself.
fn check_target(args: &[&str], older: &[Kernel]) {
    require!(ibkit_testing::needs::slow().and(libibverbs()));
    check_newest(args);
    for &kernel in older {
        require!(kernel.available());
        let headers = kernel.uapi_headers().unwrap();
        let (status, report) = json(harness(&["check", "--headers"]).arg(&headers).args(args));
        assert_eq!((status, &report["mismatches"]), (0, &json!([])), "Linux {kernel}");
        assert_eq!(report["headers"][0].as_str().map(Path::new), Some(&*headers.join(USER_VERBS)));
        assert_compares_enough(&report);
        let coverage = &report["coverage"][0];
        assert_eq!(coverage["header"], USER_VERBS);
        assert_eq!(coverage["structs"][0], coverage["structs"][1]);
        let is_missed = |item: &Value| item["detail"] == "added after Linux 6.1";
        assert_eq!(
            report["absent"].as_array().unwrap().iter().any(is_missed),
            kernel == Kernel::V6_1
        );
    }
}

/// `in_words` is how the target stores the 3 words of a `DeallocPd`.
fn check_foreign(arch: &str, in_words: &str) {
    require!(
        ibkit_testing::needs::is_strict()
            .then_some(())
            .ok_or(Missing::new(format_args!("Rust and C for {arch}")))
    );
    let target = ["--target", &format!("{arch}-unknown-linux-gnu")];
    check_target(&target, if ibkit_testing::needs::is_long() { &Kernel::ALL } else { &[] });
    let (_, dump) = run(harness(&["check", "--dump"]).args(target));
    let line = dump.lines().skip_while(|line| *line != "v6 DeallocPd").nth(2).unwrap();
    assert!(line.contains(in_words) && line.ends_with("hdr.in_words = 0x3"), "{line}");
}

#[test]
fn no_mismatch_on_the_host() {
    check_target(&[], &Kernel::ALL);
}

#[test]
fn no_mismatch_on_i686() {
    check_foreign("i686", "03 00");
}

/// Its word size, alignment and byte order are the host's.
#[test]
fn no_mismatch_on_aarch64() {
    require!(ibkit_testing::needs::long());
    check_foreign("aarch64", "03 00");
}

/// Its word size is the host's, and its byte order is PowerPC's.
#[test]
fn no_mismatch_on_s390x() {
    require!(ibkit_testing::needs::long());
    check_foreign("s390x", "00 03");
}

#[test]
fn no_mismatch_on_powerpc() {
    check_foreign("powerpc", "00 03");
}

/// The kernel exports no names for them.
#[test]
fn the_connection_manager_s_events_are_librdmacm_s() {
    require!(ibkit_testing::conda::rdma_core_available());
    let include = ibkit_testing::conda::rdma_core().unwrap().join("include");
    let report = compat_harness::Check::new().headers(include).run(|abi| {
        abi.header("rdma/rdma_cma.h")
            .partial()
            .constants::<ibkit::cm::EventKind>("RDMA_CM_EVENT_*");
    });
    let report = report.unwrap();
    assert!(report.is_ok() && report.constants == 20, "{report}");
}

#[test]
fn a_changed_header_fails_and_the_field_is_named() {
    require!(ibkit_testing::needs::slow());
    require!(libibverbs());
    let headers = edited("__u16 slid;", "__be16 slid;");
    let (status, report) = json(harness(&["check", "--headers"]).arg(headers.path()));
    let expected =
        json!({ "subject": "ib_uverbs_wc.slid", "detail": "u16 in Rust, big-endian u16 in C" });
    assert_eq!((status, &report["mismatches"][0]), (1, &expected));

    // The C code of the commands uses this field, and must not hide the finding by failing to
    // compile.
    let headers = edited("__u16 in_words;", "__u16 words_in;");
    let named = "MISMATCH  ib_uverbs_cmd_hdr.in_words: `in_words` in Rust, `words_in` in C";
    assert_fails(harness(&["check", "--headers"]).arg(headers.path()), 1, &[named]);
}

#[test]
fn an_addition_fails_unless_the_headers_are_newer() {
    require!(ibkit_testing::needs::slow());
    require!(libibverbs());
    let headers = edited(
        "struct ib_uverbs_sge {",
        "struct ib_uverbs_new { __u32 a; };\nstruct ib_uverbs_sge {",
    );
    let check = |linux: u32| {
        fs::create_dir_all(headers.path().join("linux")).unwrap();
        fs::write(
            headers.path().join("linux/version.h"),
            format!("#define LINUX_VERSION_CODE {linux}\n"),
        )
        .unwrap();
        let mut check = harness(&["check", "--headers"]);
        check.arg(headers.path());
        check
    };
    assert_fails(
        &mut check(0x06_0c_ff),
        1,
        &["MISMATCH  ib_uverbs_new: only in C", "--allow-additions"],
    );
    for (status, text) in
        [run(check(0x06_0c_ff).arg("--allow-additions")), run(&mut check(0x06_0d_00))]
    {
        assert!(status == 0 && text.contains("addition  ib_uverbs_new: only in C"), "{text}");
    }
}

#[test]
fn a_missing_compiler() {
    let words = ["cannot start the C compiler `no-such-cc`", "name another in CC"];
    assert_fails(harness(&["check"]).env("CC", "no-such-cc"), 1, &words);
    let mut foreign = harness(&["check", "--target", "nonesuch-unknown-linux-gnu"]);
    assert_fails(&mut foreign, 1, &["cannot start the C compiler `nonesuch-linux-gnu-gcc`"]);
    assert_fails(harness(&["check"]).env("CC", "false"), 1, &["`false` failed"]);
}

#[test]
fn a_missing_header() {
    let empty = tree("linux/version.h", "");
    let mut check = harness(&["check", "--headers"]);
    check.arg(empty.path()).env("CC", "cc -nostdinc");
    assert_fails(
        &mut check,
        1,
        &["cannot find the header <rdma/ib_user_verbs.h>", "linux-libc-dev"],
    );
    assert_fails(
        &mut harness(&["check", "--headers", "/no/such/dir"]),
        1,
        &["/no/such/dir is not a directory"],
    );
}

#[test]
fn a_header_that_does_not_compile() {
    for text in ["struct broken { nonsense x; };", "#include <nonsense.h>"] {
        let headers = tree(USER_VERBS, text);
        let words = ["<rdma/ib_user_verbs.h> does not compile", "ib_user_verbs.h:1:", "nonsense"];
        assert_fails(harness(&["check", "--headers"]).arg(headers.path()), 1, &words);
    }
}

#[test]
fn wrong_usage() {
    assert_fails(&mut harness(&["check", "--target", "s390x; ls"]), 2, &["not a valid target"]);
    assert_fails(&mut harness(&["diff", "/usr/include"]), 2, &["NEW"]);
    assert_fails(&mut harness(&["layout", "nonesuch"]), 1, &["no record mirrors"]);
}

#[test]
fn layout_needs_no_compiler() {
    let (status, layouts) = json(harness(&["layout"]).env("CC", "no-such-cc"));
    let fields = json!({
        "addr": { "offset": 0, "size": 8 },
        "length": { "offset": 8, "size": 4 },
        "lkey": { "offset": 12, "size": 4 },
    });
    assert_eq!(
        (status, &layouts["ib_uverbs_sge"]),
        (0, &json!({ "size": 16, "align": 8, "fields": fields }))
    );
}
