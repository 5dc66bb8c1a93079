//! What `diff` takes for a break, and what for a change.

use super::*;

/// The breaks and the other changes of `a.h`.
fn changes(old: &str, new: &str) -> [Vec<String>; 2] {
    between(tree("a.h", old).path(), tree("a.h", new).path(), "a.h")
}

/// `verify` must say the same of a snapshot of `old`.
fn between(old: &Path, new: &Path, header: &str) -> [Vec<String>; 2] {
    let (status, diff) = json(harness(&["diff", "--header", header]).args([old, new]));
    let file = tempfile::NamedTempFile::new().unwrap();
    let (taken, text) =
        run(harness(&["snapshot", "--header", header, "-I"]).args([old, file.path()]));
    assert_eq!(taken, 0, "{text}");
    assert_eq!(json(harness(&["verify", "-I"]).args([new, file.path()])), (status, diff.clone()));
    let lists = [lines(&diff["breaking"]), lines(&diff["compatible"])];
    assert_eq!(status, i32::from(!lists[0].is_empty()));
    lists
}

#[test]
fn a_sentinel_may_grow_and_a_value_with_such_a_name_may_not() {
    let old = "
        enum { OP_A, OP_B, __OP_MAX };
        #define OP_MAX (__OP_MAX - 1)
        enum { NL_A, NL_NUM_OPS };
        enum { K_A, K_LAST, K_COUNT };
        enum { TCP_OPEN, TCP_MAX_STATES };
        #define MAX_PORTS 8
        #define F_A 1
        #define F_MASK F_A
        enum { ATTR_A, ATTR_MAX_WR };
        #define CAP_NR_CPUS 9
        #define CAP_NR_SLOTS 10
        #define NAME_MAX 64
        #define ABI_VERSION 1
        enum { TOP = 1 << 31 };";
    let new = with_edits(
        old,
        &[
            ("OP_B,", "OP_B, OP_C,"),
            ("NL_A,", "NL_A, NL_B,"),
            ("K_A,", "K_A, K_B,"),
            ("TCP_OPEN,", "TCP_OPEN, TCP_BOUND,"),
            ("PORTS 8", "PORTS 16"),
            ("MASK F_A", "MASK (F_A | 2)"),
            ("ATTR_A,", "ATTR_A, ATTR_B,"),
            ("CPUS 9", "CPUS 11"),
            ("MAX 64", "MAX 32"),
            ("VERSION 1", "VERSION 2"),
            ("1 << 31", "1u << 31"),
        ],
    );
    let [breaks, changes] = changes(old, &new);
    assert_eq!(
        breaks,
        [
            "ATTR_MAX_WR: 1 in OLD, 2 in NEW",
            "CAP_NR_CPUS: 9 in OLD, 11 in NEW",
            "NAME_MAX: 64 in OLD, 32 in NEW",
            "ABI_VERSION: 1 in OLD, 2 in NEW",
        ]
    );
    let changed: Vec<_> = changes.iter().filter(|it| !it.contains("only in NEW")).collect();
    let changed: Vec<_> = changed.iter().map(|it| it.split(':').next().unwrap()).collect();
    assert_eq!(
        changed,
        [
            "__OP_MAX",
            "OP_MAX",
            "NL_NUM_OPS",
            "K_LAST",
            "K_COUNT",
            "TCP_MAX_STATES",
            "MAX_PORTS",
            "F_MASK",
            "TOP"
        ]
    );
}

#[test]
fn what_leaves_each_byte_in_place_is_no_break() {
    let old = "#include <linux/types.h>
        struct renamed { __u32 comp_mask; };
        struct used { __u32 a; __u8 reserved_20[4]; __u64 resv; };
        struct grown { __u32 size; };
        struct holder { __u64 id; struct grown tail; };
        struct grouped { __u16 a, b; __u32 flags; };
        struct bits { unsigned a : 3, reserved : 29; };
        struct ordered { __u32 a; };
        struct clock { __u64 nsec; };
        enum mode { MODE_OLD_NAME, MODE_B };
        int send(struct grown *, void *);";
    let new = with_edits(
        old,
        &[
            ("comp_mask", "caps"),
            ("__u8 reserved_20[4]; __u64 resv;", "__u16 b; __u8 reserved_30[2]; __u32 c, resv;"),
            ("__u32 size;", "__u32 size, more;"),
            (
                "__u16 a, b; __u32 flags;",
                "struct { __u16 a, b; } id; union { __u32 all; __u8 low; } flags;",
            ),
            ("reserved : 29", "b : 1, reserved : 28"),
            ("ordered { __u32", "ordered { __le32"),
            ("struct clock", "struct core_clock"),
            ("MODE_OLD_NAME", "MODE_A"),
            ("void *", "const void *"),
        ],
    );
    let [breaks, changes] = changes(old, &new);
    assert_eq!(breaks, [""; 0]);
    for change in [
        "renamed.comp_mask: `comp_mask` in OLD, `caps` in NEW",
        "used.b: only in NEW: u16 at offset 4, in the space of `reserved_20`",
        "sizeof(grown): 4 in OLD, 8 in NEW",
        "grouped.a: only in OLD: u16 at offset 0, whose bytes other fields have",
        "grouped.flags: u32 in OLD, union of 4 bytes in NEW",
        "bits.b: only in NEW: 1 bit from bit 3 at offset 0, in the space of `reserved`",
        "ordered.a: u32 in OLD, little-endian u32 in NEW",
        "clock: renamed `core_clock`",
        "MODE_OLD_NAME: renamed `MODE_A`",
        "send: fn(*mut grown, *mut void) -> i32 in OLD, fn(*mut grown, *const void) -> i32 in NEW",
    ] {
        assert!(changes.iter().any(|it| it == change), "{change} is not in {changes:#?}");
    }
}

#[test]
fn a_struct_is_not_extensible_if_anything_depends_on_its_size() {
    let old = "#include <linux/ioctl.h>
        struct s { int a; };
        struct before { struct s s; int after; };
        struct many { int count; struct s all[]; };
        #define SET _IOW('s', 1, struct s)
        void by_value(struct s);";
    let [breaks, _] = changes(old, &old.replace("int a;", "int a, b;"));
    assert_eq!(
        breaks,
        [
            "before.after: at offset 4 in OLD, 8 in NEW",
            "sizeof(before): 8 in OLD, 12 in NEW",
            "many.all: [struct of 4 bytes] in OLD, [struct of 8 bytes] in NEW",
            "SET: 0x40047301 in OLD, 0x40087301 in NEW",
            "by_value: fn(s of 4 bytes) in OLD, fn(s of 8 bytes) in NEW",
        ]
    );
}

#[test]
fn typedefs_functions_variables_and_macros_are_seen() {
    let old = r#"
        typedef unsigned short lid_t;
        typedef void (*hook_t)(int);
        int post(void *qp, int count);
        int poll(int *out);
        void close(void);
        extern int level;
        static inline int next(int key) { return key + 1; }
        #define TYPE(client, op) ((client << 10) + op)
        #define SAME(x) (2 * (x))
        #define FIELD(p) ((p)->first)
        #define PATH "/dev/\"a\"\n"
        #define RATE 2.5
        #define OPEN (1 +
        #define BLOCK { 0 }
        struct bits { unsigned a : 3, b : 5; };"#;
    let new = with_edits(
        old,
        &[
            ("unsigned short", "unsigned"),
            ("hook_t)(int)", "hook_t)(int, int)"),
            ("int count", "long long count"),
            ("int *out", "short *out"),
            ("void close(void);", ""),
            ("int level", "short level"),
            ("int key", "unsigned key"),
            ("<< 10", "<< 11"),
            ("(2 * (x))", "((x) + (x))"),
            ("first", "second"),
            ("/dev/", "/run/"),
            ("2.5", "5.0"),
            ("a : 3, b : 5", "b : 5, a : 3"),
        ],
    );
    let [breaks, changes] = changes(old, &new);
    assert_eq!(
        breaks,
        [
            "lid_t: u16 in OLD, u32 in NEW",
            "hook_t: fn(i32) in OLD, fn(i32, i32) in NEW",
            "post: fn(*mut void, i32) -> i32 in OLD, fn(*mut void, i64) -> i32 in NEW",
            "poll: fn(*mut i32) -> i32 in OLD, fn(*mut i16) -> i32 in NEW",
            "close: only in OLD: fn()",
            "level: i32 in OLD, i16 in NEW",
            "next: fn(i32) -> i32 in OLD, fn(u32) -> i32 in NEW",
            "TYPE: TYPE(3, 2) is 0xc02 in OLD, 0x1802 in NEW",
            r#"PATH: "/dev/\"a\"\n" in OLD, "/run/\"a\"\n" in NEW"#,
            "RATE: 2.5 in OLD, 5.0 in NEW",
            "bits.a: 3 bits from bit 0 in OLD, 3 bits from bit 5 in NEW",
            "bits.b: 5 bits from bit 3 in OLD, 5 bits from bit 0 in NEW",
        ]
    );
    assert_eq!(
        changes,
        ["FIELD: `(p) ((p)->first)` in OLD, `(p) ((p)->second)` in NEW, and no value to compare"]
    );
}

#[test]
fn no_name_excuses_a_value_that_programs_send() {
    let old = "#include <linux/ioctl.h>
        #define IOC_FLAGS _IOR('f', 1, long)
        #define IOC_NR_PAGES _IO('f', 0x45)
        enum { OP_READ, OP_GET_COUNT };
        #define SEEK_CUR 1
        #define SEEK_END 2
        #define __NR_read 10
        #define ALL_ONES (-1LL)
        int timer_arm(int);";
    let new = with_edits(
        old,
        &[
            ("_IOR", "_IOWR"),
            ("0x45", "0x4f"),
            ("OP_READ,", "OP_READ, OP_WRITE = 1,"),
            ("END 2", "END 13"),
            ("read 10", "read 11"),
            ("(-1LL)", "0xffffffffLL"),
            ("int timer_arm(int);", ""),
        ],
    );
    let [breaks, _] = changes(old, &new);
    let broken: Vec<_> = breaks.iter().map(|it| it.split(':').next().unwrap()).collect();
    assert_eq!(
        broken,
        [
            "IOC_FLAGS",
            "IOC_NR_PAGES",
            "OP_GET_COUNT",
            "SEEK_END",
            "__NR_read",
            "ALL_ONES",
            "timer_arm"
        ]
    );
}

#[test]
fn rarer_declarations_are_seen() {
    let old = r#"
        struct a { int x; }; struct b { int x[9]; };
        typedef int t;
        int (guarded)(int);
        int linked(t) __asm__("linked1");
        void other(struct a *);
        void wider(char *);
        static const int LEVEL = 1;
        #define BUILT __TIME__
        #define HERE __FILE__"#;
    let new = with_edits(
        old,
        &[
            ("typedef int t;", "typedef struct { long long a, b; } t;"),
            ("(guarded)(int)", "(guarded)(char)"),
            (r#"(t) __asm__("linked1")"#, r#"(int) __asm__("linked2")"#),
            ("(struct a *)", "(struct b *)"),
            ("(char *)", "(int *)"),
            ("= 1;", "= 2;\n#define ADDED 1"),
        ],
    );
    let [breaks, _] = changes(old, &new);
    assert_eq!(
        breaks,
        [
            "t: i32 in OLD, struct of 16 bytes in NEW",
            "guarded: fn(i32) -> i32 in OLD, fn(char) -> i32 in NEW",
            "linked: the symbol `linked1` in OLD, the symbol `linked2` in NEW",
            "other: fn(*mut a) in OLD, fn(*mut b) in NEW",
            "wider: fn(*mut char) in OLD, fn(*mut i32) in NEW",
            "LEVEL: 1 in OLD, 2 in NEW",
        ]
    );
}

#[test]
fn a_header_s_parts_count_and_so_do_the_structs_that_it_points_to() {
    let [old, new] = [("30", "a, b", "1"), ("31", "b, a", "2")].map(|(key, fields, other)| {
        let dir = tree("a.h", "#include \"codes.h\"\n#include <b.h>\nint set(struct config *);");
        fs::write(dir.path().join("codes.h"), format!("#define KEY_A {key}")).unwrap();
        let text = format!("struct config {{ int {fields}; }};\n#define UNRELATED {other}");
        fs::write(dir.path().join("b.h"), text).unwrap();
        dir
    });
    let [breaks, _] = between(old.path(), new.path(), "a.h");
    assert_eq!(
        breaks,
        [
            "KEY_A: 30 in OLD, 31 in NEW",
            "config.a: at offset 0 in OLD, 4 in NEW",
            "config.b: at offset 4 in OLD, 0 in NEW",
        ]
    );
}

#[test]
fn what_has_moved_is_followed_and_still_compared() {
    let old = tree(
        "x/a.h",
        "struct near { int a; }; struct far { int a; }; struct worse { int a; };
         struct other { int a; }; struct x_sparc_regs { int a; }; struct gone { char a; };
         enum { E = 4 };",
    );
    let new = tree("x/a.h", "#include <x/b.h>");
    for (name, text) in [
        ("x/b.h", "struct near { int a; };"),
        (
            "y/c.h",
            "struct far { int a; }; struct worse { short a; }; enum { E = 4 }; /* struct gone { */",
        ),
        ("m68k-linux-gnu/asm/a.h", "struct other { nonsense a; };"),
    ] {
        fs::create_dir_all(new.path().join(name).parent().unwrap()).unwrap();
        fs::write(new.path().join(name), text).unwrap();
    }
    let [breaks, changes] = between(old.path(), new.path(), "x/a.h");
    assert_eq!(
        breaks,
        [
            "worse.a: i32 in OLD, i16 in NEW",
            "sizeof(worse): 4 in OLD, 2 in NEW",
            "alignof(worse): 4 in OLD, 2 in NEW",
            "gone: only in OLD: struct of 1 byte",
        ]
    );
    assert_eq!(
        changes,
        [
            "far: moved to <y/c.h>",
            "worse: moved to <y/c.h>",
            "other: moved to m68k-linux-gnu/asm/a.h, of another architecture",
            "x_sparc_regs: only in OLD, and by its name only for sparc",
            "E: moved to <y/c.h>",
        ]
    );
}

#[test]
fn a_header_may_go_if_all_of_it_has_moved() {
    let old = tree("x/a.h", "struct s { int a; };");
    for (text, is_break) in [("struct s { int a; };", false), ("struct t { long b; };", true)] {
        for selector in ["x", "x/", "x/*.h"] {
            let [breaks, _] = between(old.path(), tree("x/b.h", text).path(), selector);
            assert_eq!(
                breaks,
                Vec::from_iter(is_break.then_some("x/a.h: only in OLD: the whole header"))
            );
        }
    }
}

#[test]
fn headers_that_declare_nothing_are_refused() {
    let empty = tree("a.h", "#ifdef FEATURE\nenum { A };\n#endif");
    let mut diff = harness(&["diff", "--header=a.h"]);
    assert_fails(diff.args([empty.path(); 2]), 1, &["nothing was compared"]);
    assert_eq!(json(diff.arg("-DFEATURE")).1["constants"], 1);
}

#[test]
fn diff_tells_what_breaks() {
    let old = tree(
        "rdma/a.h",
        "enum { A, B, C };
         struct s { int x, y; short z, reserved; };
         struct t { int v; char data[]; };",
    );
    let new = tree(
        "rdma/a.h",
        "enum { A, C, D };
         struct s { int x2; unsigned y; short z, w; };
         struct t { int v, w; char data[]; };",
    );
    let diff = |header| json(harness(&["diff", "--header", header]).args([old.path(), new.path()]));
    let (status, changes) = diff("rdma/a.h");
    assert_eq!(
        (status, subjects(&changes["breaking"])),
        (1, vec!["B", "C", "s.y", "t.data", "sizeof(t)"])
    );
    assert_eq!(subjects(&changes["compatible"]), ["s.x", "s.w", "t.w", "D"]);

    let mut unknown = harness(&["diff", "--header=rdma/b.h"]);
    assert_fails(
        unknown.args([old.path(), new.path()]),
        1,
        &["neither tree has any of the headers"],
    );
    assert_eq!(run(harness(&["diff", "--header=rdma/a.h"]).args([old.path(), old.path()])).0, 0);
}
