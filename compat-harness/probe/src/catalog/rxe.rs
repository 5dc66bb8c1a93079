//! Soft-RoCE's header.

use ib_rxe::abi::*;
use ib_uverbs::abi::Sge;

use super::common::{LINUX, records};
use crate::Abi;

pub(super) fn rxe(abi: &mut Abi<'_>) {
    abi.header("rdma/rdma_user_rxe.h").as_of_linux(LINUX.0, LINUX.1);
    records! { abi;
        MmInfo, QueueBuf, DmaInfo, RecvWqe, SendWr, RdmaWr, AtomicWr, UdWr, MwWr, SendWqe,
        CreateAhResp, CreateCqResp, ResizeCqResp, CreateQpResp, CreateSrqResp, ModifySrqCmd
    }
    abi.record_as::<Sge>("rxe_sge")
        .exempt("alignof(rxe_send_wr.wr.ud)", "on i686 C asks for 4, but its union for 8")
        .exempt("rxe_send_wr.ex.*", "four bytes, filled as in `ib_uverbs_send_wr`")
        .exempt("rxe_send_wr.wr.flush", "the provider posts no flushes")
        .exempt(
            "rxe_av|rxe_gid|rxe_global_route|rxe_send_wr.wr.ud.av|RXE_NETWORK_TYPE_*",
            "the provider names an address by its number, and never spells one out",
        );
}
