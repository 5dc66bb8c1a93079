//! What no list of comparisons names, and why.
//!
//! One value of a type that is compared belongs here too: `Rate::GBPS_1600` is in no installed
//! header, and was read against `IB_RATE_1600_GBPS` in Linux's source.

/// A reason, and the declarations that it is for. Each entry is a file under `crates` and names in
/// it, or a directory alone for all that is in it.
pub(crate) const EXCEPTIONS: &[(&str, &[&str])] = &[
    // C has no such thing.
    (
        "the embedded device's shared memory and messages, which only it reads",
        &[
            "ib-fabric/src/format.rs Shape",
            "ib-fabric/src/shared/ Attachment Binding Bindings CqRecord Cut Flags HazardSlot \
             Header Line MemberRecord MrRecord QpRecord RemoteIov RingRecord RobustFutex RqRecord \
             SharedFaults Tables Text",
            "ib-soft/src/cm/message.rs Message",
            "ib-soft/src/rings.rs Wide",
        ],
    ),
    (
        "ibkit's own formats between its ends",
        &[
            "ib-provider/src/attributes/address.rs PackedAddress PackedBuffer",
            "ib-stream/src/",
            "ib-transfer/src/",
            "ib-ucma/src/wire/credits.rs Bytes SIGNATURE",
        ],
    ),
    (
        "laid out for speed, and never seen by C",
        &[
            "ib-verbs/src/memory/buffer/posting.rs PostedBuffer",
            "ib-verbs/src/tracker/slot.rs Slot",
            "mlx5/src/provider/tags.rs Tags",
        ],
    ),
    (
        "values that ibkit is free to choose, and zeroes",
        &[
            "ib-bench/src/",
            "ib-conformance/src/",
            "ib-fabric/src/node/memory.rs LEAST",
            "ib-sa/src/client/calls.rs CALL_BITS",
            "ib-soft/src/connectx/request.rs DMAC",
            "ib-soft/src/model.rs GUID",
            "ib-types/src/gid.rs Gid::ZERO",
            "ib-ucma/src/wire/field.rs Place::START",
            "ibkit-cli/src/perf/connector.rs QKEY",
        ],
    ),
    (
        "functions, and types that are only pointed to",
        &["libc DIR FILE process_vm_readv process_vm_writev syscall"],
    ),
    // It is compared, but not by its name.
    (
        "records that are compared, one after another",
        &[
            "ib-provider/src/system/ Call Query",
            "ib-rdmacore/src/list.rs Entry",
            "ib-soft/src/commands/dispatch.rs SinglePost",
        ],
    ),
    (
        "private, and compared through what `tests/host` computes with it",
        &["ib-types/src/link.rs LANES RATE_MBPS", "ib-ucma/src/wire/mod.rs CLASS HEADER_LEN SEND"],
    ),
    (
        "compared through what tshark makes of the same frames, in `ib-packet`'s tests",
        &["ib-packet/src/link.rs ETH_P_IBOE LinkType"],
    ),
    ("an array in C, whose indices the catalogue compares", &["mlx5/src/doorbell.rs QpRecord"]),
    // No installed header has it, so no test follows C. Each was read against the source named.
    (
        "rdma-core's providers/mlx5: `MLX5_CQ_SET_CI` and `MLX5_CQ_ARM_DB`, \
         `mlx5_handle_error_cqe`, `mlx5_create_ah`, `ib_to_mlx5_rate_table` and a UMR's `qpn_mkey`",
        &[
            "mlx5/src/doorbell.rs CqRecord",
            "mlx5/src/cqe.rs STATUSES",
            "mlx5/src/wqe/av.rs FLOW_LABEL GRH RATES",
            "mlx5/src/provider/umr.rs ANY_QP",
        ],
    ),
    (
        "Linux's drivers/infiniband: hw/mlx5/mlx5_ib.h, and `rate_show` in core/sysfs.c",
        &["ib-soft/src/commands/mlx5/qp.rs CHOSEN_BFREG", "ib-types/src/link.rs LANE_MBPS"],
    ),
    (
        "uDAPL's provider for rdma_cm, and `IB_ATS_SERVICE_ID` of OpenIB's address translation",
        &["ib-dapl/src/request.rs PORTS REJECT_HEADER", "ib-at/src/ats.rs SERVICE_ID"],
    ),
    ("the mask in `ibv_inc_rkey`", &["ib-fabric/src/transport/window.rs TAG"]),
    // Only hardware defines it.
    (
        "PCI ids, by which stock providers take the device in the tests of `ibkit run`",
        &["ib-preload/src/provider.rs HFI1 IPATH MLX5"],
    ),
    (
        "a firmware's codes, which programs only print",
        &["ib-soft/src/connectx/cq.rs VENDOR_SYNDROMES"],
    ),
];
