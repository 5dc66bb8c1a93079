//! The ConnectX's doorbells and packed words, against the kernel's driver and libmlx5's inline
//! functions.

use anyhow::Result;
use ib_types::{Psn, Qpn};
use ibkit_testing::{needs, require};
use mlx5::abi::DEFAULT_UIDX;
use mlx5::cqe::{CqeOpcode, OpOwn, Scatter};
use mlx5::doorbell::*;
use mlx5::wqe::{Ctrl, CtrlFlags, Data, OCTOWORD, Opcode};
use zerocopy::IntoBytes;

use crate::c::{Claims, Program, kernel_available};

#[test]
fn the_doorbells_are_the_kernel_s() -> Result<()> {
    require!(kernel_available(), Ok(()));
    let mut claims = Claims::default();
    claims
        .equal("MLX5_ADAPTER_PAGE_SIZE", UAR_SIZE)
        .equal("MLX5_BF_OFFSET", BF_OFFSET)
        .equal("MLX5_BFREGS_PER_UAR", BFREGS_PER_UAR)
        .equal("MLX5_NON_FP_BFREGS_PER_UAR", NON_FP_BFREGS_PER_UAR)
        .equal("MLX5_MAX_BFREGS", MAX_BFREGS)
        .equal("MLX5_MAX_DYN_BFREGS", MAX_DYN_BFREGS)
        .equal("MLX5_WQE_DS_UNITS", OCTOWORD)
        // These are the widths of the adapter's own fields.
        .equal("__mlx5_mask(qpc, user_index)", DEFAULT_UIDX)
        .equal("__mlx5_mask(qpc, sw_sq_wqebb_counter)", WQ_COUNTER_MASK)
        .equal("__mlx5_mask(qpc, next_send_psn)", Psn::MAX.get())
        .equal("__mlx5_mask(cqc, consumer_counter)", CQ_INDEX_MASK);

    // The sequence and the index are too large, to show how they are cut.
    for (solicited, command) in [(false, "NOT"), (true, "NOT_SOL")] {
        let arm = Arm { sequence: 6, solicited, consumer_index: 0x8ea1_b2c3 };
        let c = format!(
            "__be32 record; u64 uar[8]; \
             struct mlx5_core_cq cq = {{ .cqn = 0xd4e5f6, .arm_sn = 6, .arm_db = &record }}; \
             mlx5_cq_arm(&cq, MLX5_CQ_DB_REQ_{command}, uar, 0x8ea1b2c3);"
        );
        claims.bytes(&c, "&record", &arm.word().to_be_bytes());
        claims.bytes(&c, &format!("(u8 *)uar + {CQ_DOORBELL}"), &arm.doorbell(0xd4_e5f6));
    }
    claims.check(&Program::in_kernel(&["linux/mlx5/cq.h", "linux/mlx5/qp.h"])?)
}

#[test]
fn the_packed_words_are_libmlx5_s() -> Result<()> {
    require!(needs::file("/usr/include/infiniband/mlx5dv.h"), Ok(()));
    let mut claims = Claims::default();
    let ctrl = Ctrl::new(Opcode::SEND, 0xa1b2, Qpn::new(0xc3_d4e5), 0x26, CtrlFlags::SOLICITED);
    let c = "struct mlx5_wqe_ctrl_seg it = {}; mlx5dv_set_ctrl_seg(&it, 0xa1b2, MLX5_OPCODE_SEND, \
             0, 0xc3d4e5, MLX5_WQE_CTRL_SOLICITED, 0x26, 0, 0);";
    claims.bytes(c, "&it", ctrl.as_bytes());
    let c = "struct mlx5_wqe_data_seg it; mlx5dv_set_data_seg(&it, 0, MLX5_INVALID_LKEY, 0);";
    claims.bytes(c, "&it", Data::END.as_bytes());

    let read =
        |part, byte| format!("mlx5dv_get_cqe_{part}(&(struct mlx5_cqe64){{ .op_own = {byte} }})");
    claims.equal(read("se", OpOwn::SOLICITED), 1);
    claims.equal(read("opcode", OpOwn::INVALID.0) + " == MLX5_CQE_INVALID", 1);
    let message = OpOwn::new(CqeOpcode::RESP_SEND, Scatter::SCATTER_64, true);
    for it in [message, OpOwn(!message.0)] {
        claims
            .equal(read("opcode", it.0), it.opcode().0)
            .equal(read("format", it.0) + " << 2", it.scatter().bits())
            .equal(read("se", it.0), it.is_solicited())
            .equal(read("owner", it.0), it.owner());
    }
    claims.check(&Program::new(&["infiniband/mlx5dv.h"]))
}
