//! Queue pairs for which libmlx5 does not scatter to the CQE.
//!
//! A ConnectX puts a short message into its CQE, and libmlx5's poll then copies it to the address
//! in the scatter entry. That is no pointer if the memory was registered by iova or as a dma-buf.

use std::ffi::c_void;
use std::mem;
use std::ptr::NonNull;
use std::sync::OnceLock;

use ib_provider::Result;

use crate::abi::prefix::{Context, Qp};
use crate::abi::{
    MLX5_DISABLE_SCATTER_TO_CQE, MLX5_INIT_ATTR_CREATE_FLAGS, Mlx5QpInitAttr, QP_INIT_ATTR_PD,
    QpInitAttr, QpInitAttrEx,
};
use crate::library::{created, open, unavailable};

type CreateQp =
    unsafe extern "C" fn(*mut Context, *mut QpInitAttrEx, *mut Mlx5QpInitAttr) -> *mut Qp;

/// `mlx5dv_create_qp`, from the library that libibverbs has loaded as the driver.
fn function() -> Result<CreateQp> {
    static FUNCTION: OnceLock<Option<CreateQp>> = OnceLock::new();
    let find = || {
        let address = open(c"libmlx5.so.1").ok()?(c"mlx5dv_create_qp", c"MLX5_1.3")?;
        // SAFETY: at this version the symbol is a function of that type.
        Some(unsafe { mem::transmute::<NonNull<c_void>, CreateQp>(address) })
    };
    FUNCTION.get_or_init(find).ok_or_else(|| {
        let text = "a raw queue pair on this adapter needs mlx5dv_create_qp, which libmlx5.so.1 \
                    lacks; install a newer rdma-core";
        unavailable(text.into())
    })
}

/// As `ibv_create_qp`.
///
/// # Safety
///
/// `context` must be libmlx5's, and `pd` and the objects in `attr` live ones of it.
pub(crate) unsafe fn create_qp(
    context: *mut Context,
    pd: usize,
    attr: &mut QpInitAttr,
) -> Result<NonNull<Qp>> {
    let QpInitAttr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *attr;
    let mut extended = QpInitAttrEx {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask: QP_INIT_ATTR_PD,
        pd,
        ..QpInitAttrEx::default()
    };
    let mut own = Mlx5QpInitAttr {
        comp_mask: MLX5_INIT_ATTR_CREATE_FLAGS,
        create_flags: MLX5_DISABLE_SCATTER_TO_CQE,
        ..Mlx5QpInitAttr::default()
    };
    let create = function()?;
    // SAFETY: the caller answers for the objects, and both structs are ours to be written.
    let qp = created(|| unsafe { create(context, &mut extended, &mut own) })?;
    attr.cap = extended.cap;
    Ok(qp)
}
