//! What the catalogue cannot hold of rdma-core's headers.

use anyhow::Result;
use compat_harness::{Check, spans};
use ib_rdmacore::abi::extended::{CqEx, QpEx, VerbsContext, WholeContext};
use ib_types::Grh;
use ib_ucma::abi::{EventKind, Family, SockaddrIb, UDP_QKEY};
use ibkit_testing::{conda, needs, require};

use crate::c::{Claims, Program};

/// The fields called `start` are in the catalogue.
fn extended_verbs() -> Claims {
    let mut claims = Claims::default();
    claims.whole(spans!(WholeContext = "struct ibv_context" { mutex, abi_compat }));
    let cq = spans!(CqEx = "struct ibv_cq_ex" {
        mutex, cond, comp_events_completed, async_events_completed, comp_mask, status, wr_id,
        start_poll, next_poll, end_poll, read_opcode, read_vendor_err, read_byte_len,
        read_imm_data, read_qp_num, read_src_qp, read_wc_flags
    });
    claims.fields("0", cq);
    for field in ["context", "channel", "cq_context", "handle", "cqe"] {
        let at = |tag| format!("offsetof(struct {tag}, {field})");
        claims.equal(format_args!("{} - {}", at("ibv_cq_ex"), at("ibv_cq")), 0);
    }
    claims.fields(
        "0",
        spans!(QpEx = "struct ibv_qp_ex" { comp_mask, wr_id, wr_flags, wr_start, wr_complete }),
    );
    claims.equal("sizeof(struct ibv_poll_cq_attr)", size_of::<u32>());
    claims.equal("sizeof(struct ibv_td_init_attr)", size_of::<u32>());

    // The provider does without the table on a 32-bit target.
    if cfg!(target_pointer_width = "64") {
        let start =
            format!("offsetof(struct verbs_context, context) - {}", size_of::<VerbsContext>());
        let table = spans!(VerbsContext = "struct verbs_context" {
            alloc_parent_domain, dealloc_td, alloc_td, create_cq_ex, sz
        });
        claims.fields(&start, table).equal("__VERBS_ABI_IS_EXTENDED", usize::MAX);
    }
    claims
}

#[test]
fn the_extended_verbs_are_the_installed_library_s() -> Result<()> {
    require!(needs::file("/usr/include/infiniband/verbs.h"), Ok(()));
    extended_verbs().check(&Program::new(&["infiniband/verbs.h"]))
}

#[test]
fn the_extended_verbs_are_the_newest_library_s() -> Result<()> {
    require!(conda::rdma_core_available(), Ok(()));
    let include = conda::rdma_core()?.join("include");
    extended_verbs().check(&Program::new(&["infiniband/verbs.h"]).search(&include))
}

/// Debian's librdmacm is too old to name the last events.
#[test]
fn the_connection_manager_s_numbers_and_the_grh_are_the_newest_library_s() -> Result<()> {
    require!(conda::rdma_core_available(), Ok(()));
    let report = Check::new().headers(conda::rdma_core()?.join("include")).run(|abi| {
        abi.header("rdma/rdma_cma.h")
            .partial()
            .constants::<EventKind>("RDMA_CM_EVENT_*")
            .constants::<Family>("AF_*")
            .constant("RDMA_UDP_QKEY", UDP_QKEY.get().into())
            .record::<Grh>()
            .exempt("alignof(ibv_grh)", "a receive's buffer may lie anywhere");
        abi.header("infiniband/ib.h")
            .partial()
            .record::<SockaddrIb>()
            .exempt("*.uib_addr*", "other views of the GID's 16 bytes");
    })?;
    assert!(report.is_ok() && report.structs == 2, "{report}");
    Ok(())
}
