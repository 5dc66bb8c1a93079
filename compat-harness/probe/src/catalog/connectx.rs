//! The ConnectX's two headers: the kernel's for commands, and libmlx5's for the rings.

use core::mem::offset_of;

use ib_rdmacore::abi::{
    MLX5_DISABLE_SCATTER_TO_CQE, MLX5_INIT_ATTR_CREATE_FLAGS, Mlx5DcInitAttr, Mlx5QpInitAttr,
};
use ib_uverbs::abi::UdWr;
use mlx5::abi::*;
use mlx5::cqe::*;
use mlx5::doorbell::{Arm, CQ_DOORBELL, QpRecord};
use mlx5::wqe::*;
use zerocopy::FromBytes;

use super::common::{LINUX, put, records};
use crate::Abi;

pub(super) fn commands(abi: &mut Abi<'_>) {
    abi.header("rdma/mlx5-abi.h").partial().as_of_linux(LINUX.0, LINUX.1);
    records! { abi;
        AllocUcontextReqV2, AllocUcontextResp, AllocPdResp, TsoCaps, RssCaps, CqeCompCaps,
        PacketPacingCaps, SwParsingCaps, StridingRqCaps, DciStreamsCaps, QueryDeviceResp, CreateCq,
        CreateCqResp, ResizeCq, CreateSrq, CreateSrqResp, CreateQpDciStreams, CreateQp, CreateQpResp,
        BurstInfo, ModifyQp, ModifyQpResp, AllocMw, CreateAhResp
    }
    abi.record_as::<ClockInfo>("mlx5_ib_clock_info")
        .optional("mlx5_ib_clock_info", "later kernels have only `ib_uverbs_clock_info`")
        .constant("MLX5_IB_UVERBS_ABI_VERSION", VERSION.into())
        .constant("MLX5_IB_CLOCK_INFO_KERNEL_UPDATING", CLOCK_INFO_KERNEL_UPDATING.into())
        .constant("MLX5_IB_CLOCK_INFO_V1", CLOCK_INFO_V1.into())
        .constants::<LibCaps>("MLX5_LIB_CAP_*")
        .alias("MLX5_LIB_CAP_UAR_4K", "MLX5_LIB_CAP_4K_UAR")
        .constants::<UcontextFlags>("MLX5_IB_ALLOC_UCTX_*")
        .constants::<UcontextRespMask>("MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_*")
        .constants::<CmdsSuppUhw>("MLX5_USER_CMDS_SUPP_UHW_*")
        .constants::<QueryDeviceFlags>("MLX5_IB_QUERY_DEV_RESP_FLAGS_*")
        .alias(
            "MLX5_IB_QUERY_DEV_RESP_FLAGS_PACKET_BASED_CREDIT_MODE",
            "MLX5_IB_QUERY_DEV_RESP_PACKET_BASED_CREDIT_MODE",
        )
        .constants::<CqFlags>("MLX5_IB_CREATE_CQ_FLAGS_*")
        .constants::<SrqFlags>("MLX5_SRQ_FLAG_*")
        .constants::<QpFlags>("MLX5_QP_FLAG_*")
        .constants::<QpRespMask>("MLX5_IB_CREATE_QP_RESP_MASK_*")
        .constants::<InlineMode>("MLX5_USER_INLINE_MODE_*")
        .constants::<MmapCommand>("MLX5_IB_MMAP_*")
        .optional("mlx5_ib_query_device_resp.reg_c0", "added after Linux 6.1")
        .exempt("sizeof(mlx5_ib_query_device_resp)", "it is shorter without `reg_c0`")
        .exempt("mlx5_ib_create_qp.access_key", "only a DC target has it, in `sq_buf_addr`");
}

pub(super) fn rings(abi: &mut Abi<'_>) {
    abi.header("infiniband/mlx5dv.h").partial();
    records! { abi;
        Ctrl, Raddr, Atomic, Data, InlineData, SrqNext, Av, UmrCtrl, MkeyContext, Klm, Cqe, ErrCqe
    }
    for (name, value) in [
        ("RCV_DBR", offset_of!(QpRecord, recv) as u64 / 4),
        ("SND_DBR", offset_of!(QpRecord, send) as u64 / 4),
        ("CQ_DOORBELL", CQ_DOORBELL as u64),
        ("CQ_DB_REQ_NOT_SOL", Arm::SOLICITED.into()),
        ("SEND_WQE_BB", BASIC_BLOCK as u64),
        ("INVALID_LKEY", INVALID_LKEY.into()),
        ("INLINE_SEG", INLINE_SEG.into()),
        ("EXTENDED_UD_AV", EXTENDED_UD_AV.into()),
        ("WQE_MKEY_CONTEXT_FREE", MKEY_FREE.into()),
        ("CQE_OWNER_MASK", OpOwn::OWNER.into()),
        ("CQE_VENDOR_SYNDROME_ODP_PFAULT", VENDOR_SYNDROME_ODP_PFAULT.into()),
    ] {
        abi.constant(format_args!("MLX5_{name}"), value);
    }
    abi.constants::<Opcode>("MLX5_OPCODE_*")
        .constants::<CtrlFlags>("MLX5_WQE_CTRL_*")
        .constants::<UmrFlags>("MLX5_WQE_UMR_CTRL_FLAG_*")
        .alias(
            "MLX5_WQE_UMR_CTRL_FLAG_TRANSLATION_OFFSET",
            "MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET",
        )
        .constants::<MkeyMask>("MLX5_WQE_UMR_CTRL_MKEY_MASK_*")
        .constants::<MkeyAccess>("MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_*")
        .constants::<CqeOpcode>("MLX5_CQE_*")
        .constants::<Syndrome>("MLX5_CQE_SYNDROME_*")
        .constants::<Scatter>("MLX5_INLINE_*")
        .big_endian("mlx5_wqe_inl_data_seg.byte_count")
        .big_endian("mlx5_err_cqe.srqn")
        .big_endian("mlx5_err_cqe.s_wqe_opcode_qpn")
        .big_endian("mlx5_err_cqe.wqe_counter")
        .exempt(
            "alignof(mlx5_wqe_*)|alignof(mlx5_cqe64)",
            "on i686 C asks for 4, with the same layout",
        )
        .exempt("mlx5_wqe_av.key.dc_key", "DC is left out")
        .exempt("mlx5_cqe64.tm_cqe|mlx5_cqe64.tmh", "tag matching is left out")
        .exempt("mlx5_wqe_umr_ctrl_seg.bsf_octowords", "signature offload is left out");
    abi.padded::<Mlx5DcInitAttr>()
        .padded::<Mlx5QpInitAttr>()
        .exempt("mlx5dv_dc_init_attr.dci_streams", "DC is left out")
        .constant("MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS", MLX5_INIT_ATTR_CREATE_FLAGS)
        .constant("MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE", MLX5_DISABLE_SCATTER_TO_CQE.into());
    abi.encoding::<UdWr>(
        "mlx5_wqe_av.key.qkey",
        "struct mlx5_wqe_av av;",
        "out.av.key.qkey.qkey = htobe32(in.remote_qkey);
         out.av.dqp_dct = htobe32(in.remote_qpn | MLX5_EXTENDED_UD_AV);",
        |ud, buf| put(buf, &Av::default().to(ud.remote_qpn, ud.remote_qkey)),
        |bytes| {
            let (av, _) = Av::read_from_prefix(bytes).ok()?;
            let remote_qpn = av.dqp_dct.get().into();
            Some(UdWr { remote_qpn, remote_qkey: av.qkey(), ..UdWr::default() })
        },
    );
}
