//! `bindings` on other people's crates, as they were published and with faults planted in a copy.

use std::path::PathBuf;

use ibkit_testing::process::Run;
use ibkit_testing::{cache, needs, published};

use super::bindings::{for_target, foreign_targets};
use super::*;

struct Case<'a> {
    source: PathBuf,
    headers: &'a [&'a str],
    /// The headers' tree, unless it is the system's.
    tree: Option<PathBuf>,
    options: &'a [&'a str],
    triple: Option<&'a str>,
    /// The fewest structs and constants that must be compared.
    least: [u64; 2],
}

/// In a file: a swapped pair of fields, a changed width or a wrong constant, and what it is of.
type Fault<'a> = (&'a str, (&'a str, &'a str), &'a [&'a str]);

impl Case<'_> {
    fn mismatches(&self, dir: &Path) -> Vec<String> {
        let mut command = harness(&["bindings", "--crate"]);
        command.arg(dir).arg("--header").args(self.headers).args(self.options);
        command.args(self.tree.iter().flat_map(|tree| ["--headers".as_ref(), tree.as_os_str()]));
        command.env("CARGO_TARGET_DIR", cache::path("bindings"));
        if let Some(triple) = self.triple {
            for_target(&mut command, triple);
        }
        let (status, report) = json(&mut command);
        let counts = ["structs", "constants"].map(|it| report[it].as_u64().unwrap());
        assert!(counts[0] >= self.least[0] && counts[1] >= self.least[1], "{counts:?}");
        let mismatches = lines(&report["mismatches"]);
        assert_eq!(status, i32::from(!mismatches.is_empty()));
        mismatches
    }

    /// Has the C compiler confirm a mismatch of a constant, a size or an alignment.
    fn confirm(&self, mismatch: &str) {
        let (subject, values) = mismatch.split_once(": ").unwrap();
        let (rust, c) = values.trim_end_matches(" in C").split_once(" in Rust, ").unwrap();
        let subject = subject.replace("of(", "of(struct ").replace("alignof", "_Alignof");
        let mut source =
            String::from_iter(self.headers.iter().map(|it| format!("#include <{it}>\n")));
        source += &format!("_Static_assert({subject} == {c} && {subject} != {rust}, \"\");");
        let dir = tree("a.c", &source);
        let target = self.triple.map(|it| compat_harness::Target::from_triple(it).unwrap());
        let compiler = || Command::new(target.as_ref().map_or("cc", |it| it.compiler()));
        let arch = compiler().arg("-print-multiarch").read().unwrap();
        let dirs = self.tree.iter().flat_map(|tree| [tree.clone(), tree.join(arch.trim())]);
        let mut cc = compiler();
        cc.arg("-fsyntax-only").args(dirs.flat_map(|dir| ["-I".into(), dir]));
        cc.arg(dir.path().join("a.c")).read().unwrap_or_else(|it| panic!("{mismatch}: {it:#}"));
    }

    fn check(&self, faults: &[Fault<'_>]) {
        let known = self.mismatches(&self.source);
        // linux-raw-sys is of a later Linux, which has given a bit of `res1` to `ae`.
        let numeric = known.iter().filter(|it| {
            !["tcphdr.res1: 3 bits", "tcphdr.ae: only in Rust"]
                .iter()
                .any(|real| it.starts_with(real))
        });
        numeric.for_each(|mismatch| self.confirm(mismatch));

        let copy = tempfile::tempdir().unwrap();
        Command::new("cp").arg("-rT").args([&self.source, copy.path()]).run().unwrap();
        for (file, edit, _) in faults {
            let path = copy.path().join(file);
            fs::write(&path, with_edits(&fs::read_to_string(&path).unwrap(), &[*edit])).unwrap();
        }
        let mut found = self.mismatches(copy.path());
        found.retain(|it| !known.contains(it));
        let mut found: Vec<_> = found.iter().map(|it| it.split_once(": ").unwrap().0).collect();
        let mut expected: Vec<_> = faults.iter().flat_map(|it| it.2).copied().collect();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
    }
}

fn source(name: &str, version: &str) -> Result<PathBuf, Missing> {
    needs::slow().and(published::available(name, version))?;
    Ok(published::source(name, version).unwrap())
}

fn linux() -> Result<Option<PathBuf>, Missing> {
    Kernel::V6_12.headers_available().map(|()| Some(Kernel::V6_12.exported_headers().unwrap()))
}

#[test]
#[cfg(target_arch = "x86_64")]
fn kvm_bindings() {
    let (source, tree) = (require!(source("kvm-bindings", "0.14.2")), require!(linux()));
    let file = "src/x86_64/bindings.rs";
    let case = Case {
        source,
        headers: &["linux/kvm.h"],
        tree,
        options: &[],
        triple: None,
        least: [100, 600],
    };
    // bindgen's own assertions of offsets would fail before the harness had its turn.
    let unasserted = tempfile::tempdir().unwrap();
    Command::new("cp").arg("-rT").args([&case.source, unasserted.path()]).run().unwrap();
    let text = fs::read_to_string(case.source.join(file)).unwrap();
    fs::write(
        unasserted.path().join(file),
        text.replace("const _: () = {", "#[cfg(any())] const _: () = {"),
    )
    .unwrap();
    assert_eq!(case.mismatches(&case.source), case.mismatches(unasserted.path()));
    Case { source: unasserted.path().into(), ..case }.check(&[
        (
            file,
            ("pub rsi: __u64,\n    pub rdi: __u64,", "pub rdi: __u64, pub rsi: __u64,"),
            &["kvm_regs.rdi", "kvm_regs.rsi"],
        ),
        (
            file,
            ("pub selector: __u16,", "pub selector: __u8, pub pad: __u8,"),
            &["kvm_segment.selector"],
        ),
        (file, ("KVM_EXIT_MMIO: u32 = 6;", "KVM_EXIT_MMIO: u32 = 7;"), &["KVM_EXIT_MMIO"]),
    ]);
}

fn linux_raw_sys(triple: Option<&str>) {
    let (source, tree) = (require!(source("linux-raw-sys", "0.12.1")), require!(linux()));
    let arch = triple.map_or(std::env::consts::ARCH, |it| it.split('-').next().unwrap());
    let arch = arch.replace("i686", "x86");
    let [io_uring, ioctl] = ["io_uring", "ioctl"].map(|it| format!("src/{arch}/{it}.rs"));
    let headers = &["linux/io_uring.h", "linux/tcp.h", "linux/ip.h", "linux/fs.h"];
    let options = &["--no-default-features", "--features=no_std,io_uring,ioctl,net"];
    let swapped = (
        "pub sq_entries: __u32,\npub cq_entries: __u32,",
        "pub cq_entries: __u32, pub sq_entries: __u32,",
    );
    Case { source, headers, tree, options, triple, least: [40, 600] }.check(&[
        (&io_uring, swapped, &["io_uring_params.cq_entries", "io_uring_params.sq_entries"]),
        (&io_uring, ("pub res: __s32,", "pub res: __s16,"), &["io_uring_cqe.res"]),
        (&ioctl, ("pub const FIFREEZE: u32 = ", "pub const FIFREEZE: u32 = 1 + "), &["FIFREEZE"]),
    ]);
}

#[test]
fn linux_raw_sys_on_the_host() {
    linux_raw_sys(None);
}

#[test]
fn linux_raw_sys_on_other_targets() {
    require!(foreign_targets()).iter().for_each(|triple| linux_raw_sys(Some(triple)));
}

/// Its build script runs bindgen, and it declares the structs with unions by hand.
#[test]
fn rdma_sys() {
    require!(needs::long());
    require!(
        needs::file("/usr/include/rdma/rdma_verbs.h")
            .and(needs::is_strict().then_some(()).ok_or(Missing::new("libclang")))
    );
    let source = require!(source("rdma-sys", "0.3.0"));
    let headers = &["infiniband/verbs.h", "rdma/rdma_cma.h", "rdma/rdma_verbs.h"];
    let added = "pub use self::types::*; pub const RDMA_MAX_RESP_RES: u32 = 254;";
    Case { source, headers, tree: None, options: &[], triple: None, least: [110, 450] }.check(&[
        (
            "src/types.rs",
            ("pub qp_num: u32,\n    pub src_qp: u32,", "pub src_qp: u32, pub qp_num: u32,"),
            &["ibv_wc.qp_num", "ibv_wc.src_qp"],
        ),
        ("src/types.rs", ("pub slid: u16,", "pub slid: u8, pub pad: u8,"), &["ibv_wc.slid"]),
        ("src/lib.rs", ("pub use self::types::*;", added), &["RDMA_MAX_RESP_RES"]),
    ]);
}
