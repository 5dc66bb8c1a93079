//! `bindings` on a crate that has one of each hard thing, with faults planted in it.

use compat_harness::{Accepted, Bindings};
use ibkit_testing::{cache, foreign, needs};

use super::*;

const HEADER: &str = include_str!("widget/widget.h");
const BINDINGS: &str = include_str!("widget/bindings.rs");

/// A directory with the crate and its header, and a name that is hard on tools.
fn widget(edits: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::Builder::new().prefix("a, 'b' $(c) ").tempdir().unwrap();
    let manifest = "[package]\nname = 'widget-sys'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n";
    let source = with_edits(BINDINGS, edits);
    for (name, text) in [("Cargo.toml", manifest), ("lib.rs", &source), ("widget.h", HEADER)] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    dir
}

fn bindings(dir: &TempDir) -> Command {
    let mut command = harness(&["bindings", "--crate"]);
    command.arg(dir.path()).arg("--header").arg(dir.path().join("widget.h"));
    command.env_remove("CARGO_TARGET_DIR");
    command
}

/// The foreign targets to try: all in a long run, and otherwise the one least like this machine.
pub(super) fn foreign_targets() -> Result<Vec<String>, Missing> {
    needs::is_strict().then_some(()).ok_or(Missing::new("Rust and C for other targets"))?;
    let all =
        ["powerpc", "i686", "aarch64", "s390x"].map(|arch| format!("{arch}-unknown-linux-gnu"));
    Ok(all[..if needs::is_long() { all.len() } else { 1 }].into())
}

/// Has `command` work for `triple`, on a crate that needs only `core`, and with no emulator.
pub(super) fn for_target<'a>(command: &'a mut Command, triple: &str) -> &'a mut Command {
    command.args(["--target", triple]).envs(foreign::environment(triple, "core").unwrap());
    // qemu-user refuses to start with this.
    command.env("QEMU_CPU", "nonesuch").env("CARGO_TARGET_DIR", cache::path("bindings"))
}

#[test]
fn right_bindings_pass_and_what_is_left_over_is_listed() {
    require!(needs::slow());
    let dir = widget(&[]);
    let (status, report) = json(&mut bindings(&dir));
    assert_eq!((status, lines(&report["mismatches"])), (0, vec![]));
    let counts = ["structs", "constants", "typedefs", "functions"].map(|it| report[it].clone());
    assert_eq!(counts, [7, 14, 5, 4]);
    assert_eq!(lines(&report["missing"]), ["WIDGET_UNBOUND: only in C: 7"]);
    assert_eq!(lines(&report["notes"]), ["WIDGET_NONE: -1 in Rust, 0xffffffff in C"]);
    assert_eq!(subjects(&report["unmatched"]), ["ONLY_IN_RUST", "renamed", "widget_context"]);
    assert_fails(
        bindings(&dir).arg("--strict"),
        1,
        &["MISMATCH  WIDGET_UNBOUND", "MISMATCH  ONLY_IN_RUST"],
    );
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 3, "the crate's directory has changed");
}

/// Each fault, and how its findings start.
const FAULTS: &[((&str, &str), &[&str])] = &[
    (
        ("pub lkey: u32,\n        rkey: u32,", "rkey: u32, pub lkey: u32,"),
        &[
            "widget_wc.lkey: at offset 12 in Rust, 8 in C",
            "widget_wc.rkey: at offset 8 in Rust, 12 in C",
        ],
    ),
    (("type_: i16", "type_: u16"), &["widget_wc.type: u16 in Rust, i16 in C"]),
    (("key: u32,\n    }", "key: u16,\n    }"), &["widget_wc.key: u16 in Rust, u32 in C"]),
    (
        ("repr(C, packed)", "repr(C)"),
        &[
            "widget_wire.psn: at offset 4 in Rust, 1 in C",
            "sizeof(widget_wire): 8 in Rust, 5 in C",
            "alignof(widget_wire): 4 in Rust, 1 in C",
        ],
    ),
    (
        ("#[repr(C)]\n    pub union widget_gid", "pub union widget_gid"),
        &["widget_gid: it lacks `repr(C)`"],
    ),
    (("(0usize, 4u8)", "(0usize, 3u8)"), &["widget_flags.sl: 3 bits from bit 0 in Rust, 4 bits"]),
    (
        ("credit(&self) -> i32", "credit(&self) -> u32"),
        &["widget_flags.credit: 3 bits from bit 4 in Rust, 3 signed"],
    ),
    (
        ("<8usize", "<7usize"),
        &[
            "widget_flags.pkey: at offset 0 in Rust, 1 in C",
            "widget_flags.pkey: 16 bits from bit 7",
        ],
    ),
    (("ArrayField<u16>", "ArrayField<u32>"), &["widget_list.lids: [u32] in Rust, [u16] in C"]),
    (
        ("Option<unsafe extern \"C\" fn", "Option<unsafe fn"),
        &["widget_ops.poll: *mut a function with Rust's"],
    ),
    (("1 << 4;", "1 << 5;"), &["WIDGET_MAX: 32 in Rust, 16 in C"]),
    (("b\"widget", "b\"gadget"), &["WIDGET_NAME: \"gadget\" in Rust, \"widget\" in C"]),
    (("c\"/dev/", "c\"/run/"), &["WIDGET_PATH: \"/run/widget\" in Rust"]),
    (("= 2.5", "= 2.25"), &["WIDGET_RATE: 2.25 in Rust, 2.5 in C"]),
    (("i32 = -1;", "u8 = 255;"), &["WIDGET_NONE: 255 in Rust, 0xffffffff in C"]),
    (("WIDGET_GET, 1", "WIDGET_GET, 2"), &["WIDGET_GET: 0x"]),
    (("lid_t = u16", "lid_t = i16"), &["widget_lid_t: i16 in Rust, u16 in C"]),
    (("widget_mode = 3", "widget_mode = 4"), &["WIDGET_MODE_UD: 4 in Rust, 3 in C"]),
    (("Type = u32", "Type = u8"), &["widget_state: u8 in Rust, u32 in C"]),
    (("Self(2)", "Self(4)"), &["WIDGET_WRITE: 4 in Rust, 2 in C"]),
    (("WIDGET_OK,", "WIDGET_OK = 1,"), &["WIDGET_OK: 1 in Rust, 0 in C"]),
    (
        ("count: u32) -> c_int", "count: u64) -> c_int"),
        &["widget_post: fn(*mut widget_context, u64)"],
    ),
    (
        ("widget_open2", "widget_open"),
        &["widget_open: the symbol `widget_open` in Rust, the symbol `widget_open2`"],
    ),
    (("c_char, ...)", "c_char)"), &["widget_log: fn(*const "]),
    (
        ("widget_level: u32;", "widget_level: u16; pub fn widget_next(key: c_int) -> c_int;"),
        &[
            "widget_level: u16 in Rust, u32 in C",
            "widget_next: a library's symbol in Rust, `static` in C",
        ],
    ),
    (("pub fn widget_next(key: c_int) -> c_int {", "fn next(key: c_int) -> c_int {"), &[]),
];

fn assert_faults_are_found(adapt: impl FnOnce(&mut Command) -> &mut Command) {
    let dir = widget(&Vec::from_iter(FAULTS.iter().map(|it| it.0)));
    let (status, report) = json(adapt(&mut bindings(&dir)));
    let mut found = lines(&report["mismatches"]);
    for expected in FAULTS.iter().flat_map(|it| it.1) {
        let index = found.iter().position(|it| it.starts_with(expected));
        found.remove(index.unwrap_or_else(|| panic!("{expected} is not in {found:#?}")));
    }
    assert_eq!((status, found), (1, vec![]));
}

#[test]
fn each_planted_fault_is_found_and_nothing_else() {
    require!(needs::slow());
    assert_faults_are_found(|it| it);
}

#[test]
fn other_targets_need_no_emulator() {
    for triple in require!(foreign_targets()) {
        let (status, report) = json(for_target(&mut bindings(&widget(&[])), &triple));
        assert_eq!((status, lines(&report["mismatches"])), (0, vec![]), "{triple}");
        assert_eq!((&report["target"], &report["constants"]), (&json!(triple), &json!(14)));
        assert_faults_are_found(|it| for_target(it, &triple));

        // This is right only where `usize` has 64 bits.
        let (status, _) =
            json(for_target(&mut bindings(&widget(&[("<u64>", "<usize>")])), &triple));
        assert_eq!(status == 0, triple.starts_with("aarch64") || triple.starts_with("s390x"));
    }
}

#[test]
fn a_test_needs_one_call_and_may_accept_a_mismatch() {
    require!(needs::slow());
    let dir = widget(&[("1 << 4;", "1 << 5;")]);
    let bindings = Bindings::new(dir.path()).headers(dir.path()).header("widget.h");
    let panic = std::panic::catch_unwind(|| bindings.assert()).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("MISMATCH  WIDGET_MAX"));
    bindings.accept(Accepted::default().and("*_MAX", "the header is older")).assert();

    let file = dir.path().join("accepted.toml");
    fs::write(&file, "[[accepted]]\nsubject = 'WIDGET_MAX'\nreason = 'the header is older'")
        .unwrap();
    assert_fails(self::bindings(&dir).arg("--accept").arg(file), 0, &["accepted  WIDGET_MAX: 32"]);
}

#[test]
fn what_rustc_cannot_be_asked_is_listed_and_the_rest_is_compared() {
    require!(needs::slow());
    let dir = widget(&[("usize = 1 << 4;", "core::cell::Cell<u8> = core::cell::Cell::new(16);")]);
    assert_fails(&mut bindings(&dir), 0, &["unmatched WIDGET_MAX: not compared", "13 constants"]);
}

#[test]
fn bindings_by_hand_in_the_edition_of_2015() {
    require!(needs::slow());
    let dir = tree(
        "a.h",
        r#"
        #define SIZE 4
        #define LIMIT 10
        struct ports { int srcPort, dstPort; };
        struct named { long long id; char text[4]; };
        struct grid { int cells[2][3]; double _Complex at; };
        void count(unsigned long long *);
        int speed(void);"#,
    );
    let source = r#"
        pub use std::os::raw::*;
        pub trait Old { fn f(i32); }
        pub fn async(_: Box<Fn(i32)>) {}
        pub struct Helper;
        impl Helper { pub const SIZE: usize = 8; }
        pub static LIMIT: u32 = 11;
        #[repr(C)] pub struct ports { dst_port: i32, src_port: i32 }
        #[repr(C)] pub struct named { id: i64, name: [u16; 4] }
        #[repr(C)] pub struct Complex(f64, f64);
        #[repr(C)] pub struct grid { cells: [i32; 6], at: Complex }
        pub mod safe { pub struct grid { pub cells: Vec<i32>, pub rows: u8 } }
        extern "C" { pub fn count(_: *mut u8); #[link_name = "speed@V1"] pub fn speed() -> i32; }"#;
    fs::write(dir.path().join("lib.rs"), source).unwrap();
    let manifest = "[package]\nname = 'old'\nedition = '2015'\n[lib]\npath = 'lib.rs'\n";
    fs::write(dir.path().join("Cargo.toml"), manifest).unwrap();
    let mut command = harness(&["bindings", "--header", "a.h"]);
    let (_, report) = json(command.current_dir(&dir));
    assert_eq!(
        subjects(&report["mismatches"]),
        ["LIMIT", "count", "named.name", "ports.dstPort", "ports.srcPort"]
    );
    assert!(subjects(&report["unmatched"]).contains(&"std::os::raw::*"));

    fs::write(dir.path().join("Cargo.toml"), format!("{manifest}crate-type = ['cdylib']")).unwrap();
    assert_fails(&mut command, 1, &["add \"lib\" to its `crate-type`"]);
}

#[test]
fn each_cause_of_no_verdict_is_named() {
    require!(needs::slow());
    let dir = widget(&[]);
    let fails = |command: &mut Command, words: &[&str]| assert_fails(command, 1, words);
    fails(bindings(&dir).env("CC", "no-such-cc"), &["cannot start the C compiler `no-such-cc`"]);
    fails(bindings(&dir).env("CARGO", "no-such-cargo"), &["cannot start", "`no-such-cargo`"]);
    fails(bindings(&dir).arg("linux/nonesuch.h"), &["cannot find the header <linux/nonesuch.h>"]);
    fails(bindings(&dir).arg("/no/such.h"), &["/no/such.h: there is no such file"]);
    fails(bindings(&dir).args(["-F", "nonesuch"]), &["`widget-sys` does not build", "nonesuch"]);
    let mut foreign = bindings(&dir);
    foreign.args(["--target", "sparc64-unknown-linux-gnu"]);
    fails(&mut foreign, &["cannot start the C compiler `sparc64-linux-gnu-gcc`"]);
    let words = ["`rustup target add sparc64-unknown-linux-gnu`"];
    fails(foreign.env("CC_sparc64_unknown_linux_gnu", "cc"), &words);

    let broken = widget(&[("pub count: u32", "pub count: Nonsense")]);
    fails(&mut bindings(&broken), &["`widget-sys` does not build", "Nonsense"]);
    fs::write(broken.path().join("widget.h"), "struct s { nonsense x; };").unwrap();
    fails(&mut bindings(&broken), &["<widget.h> does not compile", "widget.h:1:", "nonsense"]);
    fs::write(broken.path().join("widget.h"), HEADER).unwrap();
    fs::remove_file(broken.path().join("Cargo.toml")).unwrap();
    fails(&mut bindings(&broken), &["is no library crate", "Cargo.toml"]);

    let private = widget(&[("pub use self::inner::*;", "")]);
    fails(&mut bindings(&private), &["nothing was compared", "exports 0 items"]);
    let mut unrelated = harness(&["bindings", "--header", "linux/errno.h", "--crate"]);
    fails(unrelated.arg(dir.path()), &["nothing was compared"]);
}
