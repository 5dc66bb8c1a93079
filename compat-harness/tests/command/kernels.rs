//! `diff` and `verify` on Debian's kernels.

use std::path::PathBuf;

use ibkit_testing::process::{Run, workspace};

use super::*;

const KERNELS: [Kernel; 3] = [Kernel::V6_1, Kernel::V6_12, Kernel::Newest];

fn exported() -> Result<[PathBuf; 3], Missing> {
    ibkit_testing::needs::slow()?;
    KERNELS.into_iter().try_for_each(Kernel::headers_available)?;
    Ok(KERNELS.map(|kernel| kernel.exported_headers().unwrap()))
}

fn baseline(kernel: Kernel) -> PathBuf {
    workspace().join(format!("testing/abi/linux-{kernel}.toml"))
}

/// Whether any header of the tree matches, by grep and not by the harness.
fn mentions(tree: &Path, pattern: &str) -> bool {
    Command::new("grep").args(["-RqE", pattern]).arg(tree).read().is_ok()
}

/// A stable update may add to a baseline, but nothing may break it, nor that of an earlier kernel.
#[test]
fn each_kernel_keeps_the_rdma_abi_of_its_baseline_and_of_the_earlier_ones() {
    let trees = require!(exported());
    for (of, on) in [(0, 0), (1, 1), (2, 2), (0, 1), (1, 2)] {
        let mut verify = harness(&["verify", "--headers"]);
        let (status, diff) = json(verify.arg(&trees[on]).arg(baseline(KERNELS[of])));
        assert_eq!(
            (status, &diff["breaking"]),
            (0, &json!([])),
            "{} on {}",
            KERNELS[of],
            KERNELS[on]
        );
        let listed = Command::new("find").arg(trees[on].join("rdma")).args(["-name", "*.h"]).read();
        assert_eq!(diff["headers"].as_array().unwrap().len(), listed.unwrap().lines().count());
        assert!(diff["structs"].as_u64() > Some(350) && diff["constants"].as_u64() > Some(1200));
        let grew = "RDMA_NLDEV_ATTR_MAX";
        assert!(of == on || subjects(&diff["compatible"]).contains(&grew));
    }
}

#[test]
fn the_only_breaks_in_kvm_and_io_uring_are_structs_that_linux_dropped() {
    let trees = require!(exported());
    let diff = |old: usize| {
        let mut diff = harness(&["diff", "--header=linux/kvm.h", "--header=linux/io_uring.h"]);
        json(diff.args(&trees[old..old + 2])).1
    };
    let diffs = [diff(0), diff(1)];
    for (old, diff) in diffs.iter().enumerate() {
        for name in subjects(&diff["breaking"]) {
            let definition = format!(r"struct {name}\s*\{{");
            assert!(mentions(&trees[old], &definition), "{name} is no struct");
            assert!(!mentions(&trees[old + 1], &definition), "{name} is still there");
        }
    }
    assert!(subjects(&diffs[0]["breaking"]).contains(&"kvm_memory_region"));
    let compatible = lines(&diffs[0]["compatible"]);
    for change in [
        "kvm_s390_mem_op: moved to s390x-linux-gnu/asm/kvm.h, of another architecture",
        "IORING_OP_LAST: 49 in OLD, 58 in NEW: a sentinel or a limit that grew",
        "io_uring_buf_reg.flags: only in NEW: u16 at offset 14, in the space of `pad`",
    ] {
        assert!(compatible.iter().any(|it| it == change), "{change} is not in {compatible:#?}");
    }
    // This moved to x86's own `asm/kvm.h`, which `linux/kvm.h` includes.
    assert!(!subjects(&diffs[0]["compatible"]).contains(&"kvm_xen_hvm_attr"));
}

/// The changes were read from `diff -r` of the two trees. Stable updates may bring others.
#[test]
fn diff_of_two_kernels() {
    require!(ibkit_testing::needs::slow());
    require!(Kernel::V6_1.available().and(Kernel::V6_12.available()));
    let trees = Kernel::ALL.map(|kernel| kernel.uapi_headers().unwrap());
    let headers =
        [USER_VERBS, "rdma/rdma_user_rxe.h", "rdma/ib_user_ioctl_verbs.h", "rdma/rvt-abi.h"];
    let (status, text) =
        run(harness(&["diff"]).args(&trees).args(headers.map(|name| format!("--header={name}"))));
    for change in [
        "IB_FLUSH_PERSISTENT: only in NEW: 2",
        "IB_UVERBS_DEVICE_ATOMIC_WRITE: only in NEW: 0x10000000000",
        "IB_UVERBS_WR_FLUSH: only in NEW: 14",
        "rxe_send_wr.wr.flush: only in NEW: struct of 24 bytes at offset 0",
        "rxe_dma_info.atomic_wr: only in NEW: [u8] at offset 24",
        "active_speed_ex: only in NEW: u32 at offset 44, in the space of `reserved`",
        "rdma/rvt-abi.h: no change",
    ] {
        assert!(status == 0 && text.contains(change), "{change} is not in:\n{text}");
    }
    assert_fails(
        harness(&["diff"]).args([&trees[1], &trees[0]]),
        1,
        &["BREAKS      IB_UVERBS_WR_FLUSH: only in OLD: 14"],
    );
}

#[test]
fn a_source_tree_reads_as_the_headers_that_it_exports() {
    require!(ibkit_testing::needs::slow());
    require!(libibverbs());
    for kernel in Kernel::ALL {
        require!(kernel.available());
        let (source, exported) = (kernel.source_tree().unwrap(), kernel.uapi_headers().unwrap());
        let headers = [USER_VERBS, "rdma/rdma_user_rxe.h", "rdma/rdma_user_cm.h"];
        let chosen = headers.map(|name| format!("--header={name}"));
        let (status, diff) = json(harness(&["diff"]).args([&exported, &source]).args(chosen));
        assert_eq!(
            (status, &diff["headers"], &diff["compatible"]),
            (0, &json!(headers), &json!([]))
        );
        let (status, report) =
            json(harness(&["check", "--headers"]).arg(source.join("include/uapi")));
        assert_eq!((status, &report["mismatches"]), (0, &json!([])), "Linux {kernel}");
    }
}
