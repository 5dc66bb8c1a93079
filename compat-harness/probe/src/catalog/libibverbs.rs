//! libibverbs's header: the names of many of the kernel's numbers.

use ib_types::layout::Named;
use ib_types::{LinkLayer, Mtu, PortState, Rate};
use ib_uverbs::abi::*;

use crate::Abi;

pub(super) fn verbs(abi: &mut Abi<'_>) {
    abi.header("infiniband/verbs.h")
        .partial()
        .newer_if_declared("IBV_WR_FLUSH")
        .constants::<WcStatus>("IBV_WC_*")
        .constants::<WcOpcode>("IBV_WC_*")
        .constants::<WcFlags>("IBV_WC_*")
        .constants::<SendFlags>("IBV_SEND_*")
        .constants::<Access>("IBV_ACCESS_*")
        .optional("IBV_WC_FLUSH|IBV_ACCESS_FLUSH_*|*_SPEED_CHANGE", "added after rdma-core 44")
        .optional("IBV_MTU_8192|IBV_MTU_10240|IBV_RATE_1600_GBPS", "only the kernel names it")
        .constants::<QpType>("IBV_QPT_*")
        .alias("IBV_QPT_XRC_INI", "IBV_QPT_XRC_SEND")
        .alias("IBV_QPT_XRC_TGT", "IBV_QPT_XRC_RECV")
        .constants::<QpState>("IBV_QPS_*")
        .constants::<QpAttrMask>("IBV_QP_*")
        .constants::<MigState>("IBV_MIG_*")
        .constants::<SrqAttrMask>("IBV_SRQ_*")
        .constants::<EventType>("IBV_EVENT_*")
        .constants::<PortState>("IBV_PORT_*")
        .constants::<PortCaps>("IBV_PORT_*")
        .constants::<LinkLayer>("IBV_LINK_LAYER_*")
        .constants::<DeviceCaps>("IBV_DEVICE_*")
        .constants::<AtomicCap>("IBV_ATOMIC_*")
        .constants::<MwType>("IBV_MW_*")
        .constants::<ReregFlags>("IBV_REREG_MR_CHANGE_*")
        .constants::<FlowSpecType>("IBV_FLOW_SPEC_*")
        .constants::<Mtu>("IBV_*");
    for (name, code) in Rate::NAMES {
        match name.strip_prefix("GBPS_") {
            Some(gbps) => abi.constant(format_args!("IBV_RATE_{gbps}_GBPS"), *code),
            None => abi.constant(format_args!("IBV_RATE_{name}"), *code),
        };
    }
}
