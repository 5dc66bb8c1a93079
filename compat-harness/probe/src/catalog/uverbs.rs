//! The kernel's uverbs headers.

use ib_uverbs::abi::{ioctl::*, *};
use ib_uverbs::codec::AbiVersion;
use ipath::abi::*;
use zerocopy::FromBytes;

use super::commands;
use super::common::{LINUX, put, records};
use crate::Abi;

pub(super) fn user_verbs(abi: &mut Abi<'_>) {
    abi.header("rdma/ib_user_verbs.h").as_of_linux(LINUX.0, LINUX.1);
    records! { abi;
        CmdHdr, ExCmdHdr, AsyncEventDesc, CompEventDesc
    }
    records! { abi;
        GetContext, GetContextResp, QueryDevice, QueryDeviceResp, ExQueryDevice, OdpTransportCaps,
        OdpCaps, RssCaps, TmCaps, CqModerationCaps, ExQueryDeviceResp, QueryPort, QueryPortResp,
        ClockInfo
    }
    records! { abi;
        AllocPd, AllocPdResp, DeallocPd, OpenXrcd, OpenXrcdResp, CloseXrcd, RegMr, RegMrResp,
        ReregMr, ReregMrResp, DeregMr, AllocMw, AllocMwResp, DeallocMw
    }
    records! { abi;
        CreateCompChannel, CreateCompChannelResp, CreateCq, CreateCqResp, ExCreateCq,
        ExCreateCqResp, ResizeCq, ResizeCqResp, CqModeration, ExModifyCq, PollCq, PollCqResp,
        ReqNotifyCq, DestroyCq, DestroyCqResp
    }
    records! { abi;
        GlobalRoute, AhAttr, CreateAh, CreateAhResp, DestroyAh, AttachMcast, DetachMcast
    }
    records! { abi;
        CreateQp, CreateQpResp, ExCreateQp, ExCreateQpResp, OpenQp, QpDest, QueryQp, QueryQpResp,
        ModifyQp, ExModifyQp, ExModifyQpResp, DestroyQp, DestroyQpResp, QpAttr
    }
    records! { abi;
        CreateSrq, CreateXsrq, CreateSrqResp, ModifySrq, QuerySrq, QuerySrqResp, DestroySrq,
        DestroySrqResp
    }
    records! { abi;
        Sge, SendWr, RecvWr, Wc, PostSend, PostSendResp, PostRecv, PostRecvResp, PostSrqRecv,
        PostSrqRecvResp, RdmaWr, AtomicWr, UdWr
    }
    records! { abi;
        ExCreateWq, ExCreateWqResp, ExModifyWq, ExDestroyWq, ExDestroyWqResp, ExCreateRwqIndTable,
        ExCreateRwqIndTableResp, ExDestroyRwqIndTable
    }
    records! { abi;
        CreateFlow, CreateFlowResp, DestroyFlow, FlowAttr, FlowSpecHdr, FlowEthFilter, FlowSpecEth,
        FlowIpv4Filter, FlowSpecIpv4, FlowIpv6Filter, FlowSpecIpv6, FlowTcpUdpFilter,
        FlowSpecTcpUdp, FlowTunnelFilter, FlowSpecTunnel, FlowSpecEspFilter, FlowSpecEsp,
        FlowGreFilter, FlowSpecGre, FlowMplsFilter, FlowSpecMpls, FlowSpecActionTag,
        FlowSpecActionDrop, FlowSpecActionHandle, FlowSpecActionCount
    }
    abi.exempt(
        "ib_uverbs_flow_spec_*.type|ib_uverbs_flow_spec_*.size|ib_uverbs_flow_spec_*.reserved",
        "second names for the fields of `hdr`",
    );

    abi.constants::<Cmd>("IB_USER_VERBS_CMD_*")
        .constants::<ExCmd>("IB_USER_VERBS_EX_CMD_*")
        .constants::<WcOpcode>("IB_UVERBS_WC_*")
        .optional("IB_UVERBS_WC_RECV*", "only verbs.h names the receive opcodes")
        .constants::<WrOpcode>("IB_UVERBS_WR_*")
        .constants::<CqFlags>("IB_UVERBS_CQ_FLAGS_*")
        .constants::<CreateQpMask>("IB_UVERBS_CREATE_QP_MASK_*")
        .constants::<DeviceCaps>("IB_UVERBS_DEVICE_*")
        .constants::<DeviceCapsEx>("IB_UVERBS_DEVICE_*")
        .constants::<RawPacketCaps>("IB_UVERBS_RAW_PACKET_CAP_*")
        .constants::<FlushPlacement>("IB_FLUSH_*")
        .constants::<FlushLevel>("IB_FLUSH_*")
        .optional(
            "IB_FLUSH_*|IB_UVERBS_W*_FLUSH|IB_UVERBS_DEVICE_FLUSH_*|IB_UVERBS_W*_ATOMIC_WRITE|*DEVICE_ATOMIC_WRITE",
            "added after Linux 6.1",
        )
        .constants::<OdpSupport>("IB_UVERBS_ODP_*")
        .constants::<OdpOperations>("IB_UVERBS_ODP_SUPPORT_*")
        .optional("IB_UVERBS_ODP_*|*_CC_DMA_BOUNCE|ib_uverbs_clock_info", "added after Linux 6.12")
        .constant("IB_USER_VERBS_ABI_VERSION", AbiVersion::default().get().into())
        .constant("IB_USER_VERBS_CMD_THRESHOLD", ExCmd::CREATE_FLOW.0.into())
        .constant("IB_USER_VERBS_CMD_COMMAND_MASK", CMD_COMMAND_MASK.into())
        .constant("IB_USER_VERBS_CMD_FLAG_EXTENDED", CMD_FLAG_EXTENDED.into())
        .constant("IB_USER_VERBS_MAX_LOG_IND_TBL_SIZE", MAX_LOG_IND_TBL_SIZE.into())
        .constant("IB_UVERBS_CREATE_QP_SUP_COMP_MASK", CreateQpMask::all().bits().into())
        .constant("IB_DEVICE_NAME_MAX", DEVICE_NAME_MAX as u64);

    unions(abi);
    commands::all(abi, AbiVersion::V6);
}

/// The accessors of the unions, which Rust keeps as bytes.
fn unions(abi: &mut Abi<'_>) {
    macro_rules! member {
        ($record:ident.$get:ident, $c_name:literal, $path:literal, $code:literal, $set:expr) => {
            abi.encoding(
                concat!($c_name, ".", $path),
                concat!("struct ", $c_name, " r;"),
                $code,
                |value, buf| {
                    let mut record = $record::default();
                    $set(&mut record, *value);
                    put(buf, &record)
                },
                |bytes| Some($record::read_from_bytes(bytes).ok()?.$get()),
            );
        };
    }
    macro_rules! ex {
        ($record:ident, $c_name:literal) => {
            member! {
                $record.imm_data, $c_name, "ex.imm_data",
                "out.r.ex.imm_data = BIG_ENDIAN_OF(in);", $record::set_imm_data
            }
            member! {
                $record.invalidate_rkey, $c_name, "ex.invalidate_rkey",
                "out.r.ex.invalidate_rkey = in;", $record::set_invalidate_rkey
            }
        };
    }
    ex!(Wc, "ib_uverbs_wc");
    ex!(SendWr, "ib_uverbs_send_wr");
    member! {
        SendWr.rdma, "ib_uverbs_send_wr", "wr.rdma",
        "out.r.wr.rdma = in; out.r.wr.rdma.reserved = 0;",
        |wr: &mut SendWr, to: RdmaWr| wr.set_rdma(to.remote_addr, to.rkey)
    }
    member! {
        SendWr.atomic, "ib_uverbs_send_wr", "wr.atomic",
        "out.r.wr.atomic = in; out.r.wr.atomic.reserved = 0;",
        |wr: &mut SendWr, to: AtomicWr| {
            wr.set_atomic(to.remote_addr, to.rkey, to.compare_add, to.swap)
        }
    }
    member! {
        SendWr.ud, "ib_uverbs_send_wr", "wr.ud",
        "out.r.wr.ud = in; out.r.wr.ud.reserved = 0;",
        |wr: &mut SendWr, to: UdWr| wr.set_ud(to.ah, to.remote_qpn, to.remote_qkey)
    }
}

pub(super) fn ioctl(abi: &mut Abi<'_>) {
    abi.header("rdma/rdma_user_ioctl_cmds.h").as_of_linux(LINUX.0, LINUX.1);
    records!(abi; IoctlHdr, Attr);
    abi.exempt("ib_uverbs_attr.attr_data.*", "two single bytes, which Rust keeps as an array")
        .exempt("ib_uverbs_attr.data_s64", "`data` with a sign")
        .constants::<AttrFlags>("UVERBS_ATTR_F_*")
        .constant("RDMA_IOCTL_MAGIC", IOCTL_MAGIC.into())
        .constant("RDMA_VERBS_IOCTL", VERBS_IOCTL.into());

    abi.header("rdma/ib_user_ioctl_cmds.h")
        .partial()
        .constant("UVERBS_OBJECT_DEVICE", OBJECT_DEVICE.into())
        .constant("UVERBS_METHOD_INVOKE_WRITE", INVOKE_WRITE.into())
        .constant("UVERBS_METHOD_QUERY_GID_TABLE", QUERY_GID_TABLE.into())
        .constant("UVERBS_OBJECT_MR", OBJECT_MR.into())
        .constant("UVERBS_METHOD_ADVISE_MR", ADVISE_MR.into())
        .constants::<GidTableAttr>("UVERBS_ATTR_QUERY_GID_TABLE_*")
        .constant("UVERBS_ATTR_CORE_IN", ATTR_CORE_IN.into())
        .constant("UVERBS_ATTR_CORE_OUT", ATTR_CORE_OUT.into())
        .constant("UVERBS_ATTR_WRITE_CMD", ATTR_WRITE_CMD.into())
        .constant("UVERBS_ATTR_UHW_IN", ATTR_UHW_IN.into())
        .constant("UVERBS_ATTR_UHW_OUT", ATTR_UHW_OUT.into());

    abi.header("rdma/ib_user_ioctl_verbs.h")
        .partial()
        .record::<GidTableEntry>()
        .constants::<GidType>("IB_UVERBS_GID_TYPE_*")
        .constants::<Access>("IB_UVERBS_ACCESS_*")
        .constant("IB_UVERBS_ACCESS_OPTIONAL_RANGE", ACCESS_OPTIONAL_RANGE.into())
        .constants::<QpType>("IB_UVERBS_QPT_*")
        .constants::<SrqType>("IB_UVERBS_SRQT_*")
        .constants::<PortFlags>("IB_UVERBS_QPF_*")
        .constants::<DriverId>("RDMA_DRIVER_*")
        .optional("IB_UVERBS_ACCESS_FLUSH_*|RDMA_DRIVER_MANA", "added after Linux 6.1")
        .optional("RDMA_DRIVER_IONIC", "added after Linux 6.12");
}

pub(super) fn rdmavt(abi: &mut Abi<'_>) {
    abi.header("rdma/rvt-abi.h").as_of_linux(LINUX.0, LINUX.1);
    records!(abi; CqWc, Rwq, Rwqe);
    abi.record_as::<Sge>("rvt_wqe_sge");
}
