//! The harness can fail: each test plants a fault, and expects exactly the findings that name it.

use std::fs;

use compat_harness::{Abi, Check, Error, Finding, Report, describe, open_enum, record, spans};
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const HEADER: &str = "
#ifndef WIDGET_H
#define WIDGET_H
#include <linux/types.h>
#define WIDGET_NAME \"widget\"
#define WIDGET_TYPE unsigned long
#define WIDGET_TWICE(x) (2 * (x))
#define WIDGET_MAX (1 << 4)
enum { WIDGET_OFF, WIDGET_ON };
struct widget {
    __aligned_u64 addr;
    __u32 lkey;
    __u32 rkey;
    __be16 port;
    __u8 ttl;
    __u8 reserved[5];
};
#endif
";

record! {
    /// The good mirror of `HEADER`.
    #[c("widget", size = 24, align = 8)]
    struct Widget { addr: u64, lkey: u32, rkey: u32, port: U16, ttl: u8, reserved: [u8; 5] }
}

open_enum! {
    struct Mode(u32) { OFF = 0, ON = 1 }
}

fn start<'a, 'b>(abi: &'a mut Abi<'b>) -> &'a mut Abi<'b> {
    abi.header("widget.h").constants::<Mode>("WIDGET_*").constant("WIDGET_MAX", 16)
}

fn good(abi: &mut Abi<'_>) {
    start(abi).record::<Widget>();
}

/// Checks `list` against `HEADER` with `old` replaced by `new`.
fn run(old: &str, new: &str, list: impl Fn(&mut Abi<'_>)) -> Result<Report, Error> {
    assert!(HEADER.contains(old));
    let dir = tempfile::Builder::new().prefix("a \"b\\ $(c) ").tempdir().unwrap();
    fs::write(dir.path().join("widget.h"), HEADER.replace(old, new)).unwrap();
    Check::new().headers(dir.path()).run(list)
}

fn lines(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(Finding::to_string).collect()
}

fn in_c(old: &str, new: &str) -> Vec<String> {
    lines(&run(old, new, good).unwrap().mismatches)
}

fn in_rust(list: impl Fn(&mut Abi<'_>)) -> Vec<String> {
    lines(&run("", "", list).unwrap().mismatches)
}

#[test]
fn nothing_planted_nothing_found() {
    let report = run("", "", good).unwrap();
    assert!(report.is_ok(), "{report}");
    assert_eq!((report.structs, report.constants, report.encodings), (1, 3, 1));
}

#[test]
fn a_swapped_pair_of_fields() {
    assert_eq!(
        in_c("lkey;\n    __u32 rkey;", "rkey; __u32 lkey;"),
        [
            "widget.lkey: at offset 8 in Rust, 12 in C",
            "widget.rkey: at offset 12 in Rust, 8 in C",
            "widget.lkey: both sides store 0x44332202, but Rust reads C's bytes as 0x44332203",
            "widget.rkey: both sides store 0x44332203, but Rust reads C's bytes as 0x44332202",
        ]
    );
}

#[test]
fn a_struct_that_is_only_measured() {
    let measured = |abi: &mut Abi<'_>| {
        start(abi).spans(spans!(Widget = "widget" { addr, lkey, rkey, port, ttl, reserved }));
    };
    let found = |old, new| lines(&run(old, new, measured).unwrap().mismatches);
    assert_eq!(found("__u32 lkey", "union { __u32 a; __u8 b; } lkey"), [""; 0]);
    assert_eq!(
        found("__be16 port;", "__u8 port; __u8 pad;")[0],
        "widget.port: 2 bytes in Rust, u8 in C"
    );
    assert_eq!(found("__u8 ttl;", "__u8 ttl: 4;").len(), 1);
    assert_eq!(
        found("lkey;\n    __u32 rkey;", "rkey; __u32 lkey;"),
        ["widget.lkey: at offset 8 in Rust, 12 in C", "widget.rkey: at offset 12 in Rust, 8 in C"]
    );
    let short = in_rust(|abi| {
        start(abi).spans(spans!(Widget = "widget" { addr, lkey, port, ttl, reserved }));
    });
    assert!(short.len() == 1 && short[0].starts_with("widget.rkey: only in C"), "{short:?}");
}

#[test]
fn a_widened_field() {
    let found = in_c("__u8 ttl;\n    __u8 reserved[5];", "__u16 ttl; __u8 reserved[4];");
    assert_eq!(found[0], "widget.ttl: u8 in Rust, u16 in C");
}

#[test]
fn a_changed_sign_or_alignment() {
    assert_eq!(in_c("__u32 lkey", "__s32 lkey"), ["widget.lkey: u32 in Rust, i32 in C"]);
    let packed = in_c("[5];\n}", "[5]; } __attribute__((aligned(32)))");
    assert_eq!(
        packed,
        ["sizeof(widget): 24 in Rust, 32 in C", "alignof(widget): 8 in Rust, 32 in C"]
    );
}

#[test]
fn a_changed_constant() {
    assert_eq!(in_c("WIDGET_ON", "WIDGET_ON = 2"), ["WIDGET_ON: 1 in Rust, 2 in C"]);
    assert_eq!(in_c("(1 << 4)", "(1ull << 32 | 16)"), ["WIDGET_MAX: 16 in Rust, 0x100000010 in C"]);
    assert_eq!(in_c("(1 << 4)", "\"16\""), ["WIDGET_MAX: 16 in Rust, no integer in C"]);
    assert_eq!(in_c(", WIDGET_ON", ""), ["WIDGET_ON: only in Rust: 1"]);
}

#[test]
fn a_flipped_byte_order() {
    let found = in_c("__be16", "__le16");
    assert_eq!(found[0], "widget.port: big-endian u16 in Rust, little-endian u16 in C");
    assert_eq!(found[1], "widget.port: both sides store 0x2204, but Rust reads C's bytes as 0x422");
    assert_eq!(in_c("__be16", "__u16")[0], "widget.port: big-endian u16 in Rust, u16 in C");

    let declared =
        run("__be16", "__u16", |abi| _ = start(abi).record::<Widget>().big_endian("widget.port"));
    assert!(declared.unwrap().is_ok());
}

#[test]
fn a_dirty_pad_in_a_record() {
    #[derive(FromBytes, IntoBytes, Immutable)]
    #[repr(transparent)]
    struct Dirty(Widget);
    describe!(Dirty(Widget));
    impl Default for Dirty {
        fn default() -> Self {
            Self(Widget { reserved: [0, 0, 7, 7, 0], ..Widget::default() })
        }
    }
    let found = in_rust(|abi| _ = start(abi).record::<Dirty>());
    assert_eq!(found, ["widget.reserved[2]: padding must be 0x0, but Rust's default has 0x7"]);
}

/// An encoding of a `Widget` in which Rust writes only the first `len` bytes.
fn encoding(len: usize, decode: fn(Widget) -> Option<Widget>) -> Vec<String> {
    in_rust(|abi| {
        start(abi).record::<Widget>().encoding(
            "send",
            "struct widget w;",
            "out.w = in; __builtin_memset(out.w.reserved, 0, 5);",
            |widget: &Widget, buf| {
                buf[..len]
                    .copy_from_slice(&Widget { reserved: [0; 5], ..*widget }.as_bytes()[..len]);
                Some(24)
            },
            |bytes| decode(Widget::read_from_bytes(bytes).ok()?),
        );
    })
}

#[test]
fn a_dirty_pad_in_an_encoder() {
    assert_eq!(encoding(24, Some), [""; 0]);
    assert_eq!(
        encoding(23, Some),
        ["send: w.reserved: Rust writes [00 00 00 00 a5] where C has [00 00 00 00 00]"]
    );
}

#[test]
fn a_decoder_that_loses_a_field_or_refuses() {
    assert_eq!(
        encoding(24, |w| Some(Widget { ttl: 0, ..w })),
        ["send: w.ttl: Rust decodes 0x0 where C has 0x5"]
    );
    assert_eq!(encoding(24, |_| None), ["send: Rust refuses to decode C's bytes"]);
}

#[test]
fn a_field_put_into_reserved_space() {
    let found = in_c("__u8 reserved[5];", "__u8 tos; __u8 reserved[4];");
    assert_eq!(found, ["widget.tos: only in C: u8 at offset 19, in the space of `reserved`"]);
    let found = in_c("__u8 ttl;\n    __u8 reserved[5];", "__u8 reserved[6];");
    assert_eq!(found, ["widget.ttl: only in Rust: u8 at offset 18, in the space of `reserved`"]);
}

#[test]
fn a_renamed_field() {
    assert_eq!(in_c("ttl", "hops"), ["widget.ttl: `ttl` in Rust, `hops` in C"]);
    assert!(
        run("ttl", "hops", |abi| _ = start(abi).record::<Widget>().alias("widget.ttl", "hops"))
            .unwrap()
            .is_ok()
    );
}

#[test]
fn what_rust_left_out() {
    let found = in_rust(|abi| _ = abi.header("widget.h").constant("WIDGET_OFF", 0));
    assert_eq!(
        found,
        [
            "widget: only in C: struct of 24 bytes",
            "WIDGET_MAX: only in C: 16",
            "WIDGET_ON: only in C: 1"
        ]
    );
    assert_eq!(in_rust(|abi| _ = abi.header("widget.h").partial()), [""; 0]);

    let report = run("", "", |abi| _ = start(abi).exempt("gadget|wid*", "unused")).unwrap();
    assert_eq!((report.is_ok(), lines(&report.exempt)), (true, vec!["widget: unused".into()]));
}

#[test]
fn members_of_unions_bit_fields_and_typedefs_are_not_missed() {
    let found = in_c("__u32 rkey;", "union { __u32 rkey; __be32 imm; };");
    assert_eq!(found, ["widget.imm: only in C: big-endian u32 at offset 12"]);
    let found = in_c("__u32 rkey;", "union { __u32 key; __be32 imm; } rkey;");
    assert_eq!(found, ["widget.rkey.imm: only in C: a member of the union, big-endian u32"]);
    assert_eq!(
        in_c("__u8 ttl;", "__u8 ttl: 4;"),
        ["widget.ttl: u8 in Rust, 4 bits from bit 0 in C"]
    );
    assert_eq!(
        in_c("#endif", "typedef struct { int a; } gadget_t;\n#endif"),
        ["gadget_t: only in C: struct of 4 bytes"]
    );
}

#[test]
fn newer_headers_may_add_but_not_change() {
    let newer = |abi: &mut Abi<'_>| _ = start(abi).record::<Widget>().as_of_linux(2, 6);
    let report = run("[5];\n}", "[5]; __u64 cookie; }; enum { WIDGET_NEW = 2 }", newer).unwrap();
    assert!(report.is_ok(), "{report}");
    let added = [
        "widget.cookie: only in C: u64 at offset 24",
        "sizeof(widget): 24 in Rust, 32 in C",
        "WIDGET_NEW: only in C: 2",
    ];
    assert_eq!(lines(&report.additions), added);

    assert!(!run("__u32 lkey;", "__u64 cookie; __u32 lkey;", newer).unwrap().is_ok());
    let current = |abi: &mut Abi<'_>| _ = start(abi).record::<Widget>().as_of_linux(255, 0);
    assert!(!run("WIDGET_ON", "WIDGET_ON, WIDGET_NEW", current).unwrap().is_ok());
    let marked =
        |abi: &mut Abi<'_>| _ = start(abi).record::<Widget>().newer_if_declared("WIDGET_NEW");
    assert!(run("WIDGET_ON", "WIDGET_ON, WIDGET_NEW", marked).unwrap().is_ok());
}

#[test]
fn older_headers_may_lack_only_what_is_optional() {
    let list =
        |abi: &mut Abi<'_>| _ = start(abi).record::<Widget>().optional("WIDGET_ON", "new in 2.0");
    let report = run(", WIDGET_ON", "", list).unwrap();
    assert_eq!(
        (report.is_ok(), lines(&report.absent)),
        (true, vec!["WIDGET_ON: new in 2.0".into()])
    );
    assert!(!run("WIDGET_ON", "WIDGET_ON = 5", list).unwrap().is_ok());
}

#[test]
fn a_struct_with_pointers_and_padding_has_its_layout_checked() {
    #[repr(C)]
    struct Node {
        tag: u8,
        next: *mut Node,
        weight: f64,
    }
    describe!(Node = "node" { tag: u8, next: *mut Node, weight: f64 });
    let check = |weight: &str| {
        let header =
            format!("struct node {{ unsigned char tag; struct node *next; {weight} weight; }};");
        lines(
            &Check::new()
                .run(|abi| _ = abi.header("node.h").source(&header).layout::<Node>())
                .unwrap()
                .mismatches,
        )
    };
    assert_eq!(check("double"), [""; 0]);
    assert_eq!(check("long long"), ["node.weight: f64 in Rust, i64 in C"]);
}

#[test]
fn a_padded_struct_and_a_prefix_are_read_from_c() {
    #[derive(FromBytes)]
    #[repr(C)]
    struct Start {
        addr: u64,
        lkey: u32,
    }
    describe!(Start = "widget" { addr: u64, lkey: u32 });
    let check = |old, new| {
        lines(&run(old, new, |abi| _ = start(abi).prefix::<Start>()).unwrap().mismatches)
    };
    assert_eq!(check("__u32 rkey;", "__u64 wider;"), [""; 0]);
    assert_eq!(
        check("__u32 lkey;", "__u32 new, lkey;"),
        [
            "widget.lkey: at offset 8 in Rust, 12 in C",
            "widget.new: only in C: u32 at offset 8",
            "widget.lkey: both sides store 0x44332202, but Rust reads C's bytes as 0xa5a5a5a5",
        ]
    );
    let whole = in_rust(|abi| _ = start(abi).padded::<Start>());
    assert_eq!(whole[0], "widget.rkey: only in C: u32 at offset 12, in what is otherwise padding");
}

#[test]
fn names_stay_text() {
    for name in ["stdio.h>\n#error run\n//", "../stdio.h", "/etc/hostname", ""] {
        let error = Check::new().run(|abi| _ = abi.header(name)).unwrap_err();
        assert!(matches!(error, Error::InvalidName { .. }), "{error}");
    }
    let found = in_rust(|abi| {
        _ = start(abi)
            .record::<Widget>()
            .constant("1); exit(1", 1)
            .record_as::<Widget>("widget.addr)")
    });
    assert_eq!(
        found,
        ["widget.addr): only in Rust: struct of 24 bytes", "1); exit(1: only in Rust: 1"]
    );
    assert!(matches!(Check::new().run(|abi| _ = abi.record::<Widget>()), Err(Error::NoHeader)));
}
