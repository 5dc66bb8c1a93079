//! The ABIs that no installed header declares, against our own C declarations of them.

use ib_uverbs::abi::{Sge, Wc, legacy::*};
use ib_uverbs::codec::AbiVersion;
use ipath::abi as rvt;

use super::commands;
use super::common::records;
use crate::Abi;

pub(super) fn uverbs(abi: &mut Abi<'_>) {
    abi.header("uverbs_legacy.h").source(include_str!("../../c/uverbs_legacy.h"));
    records! { abi;
        QueryParamsV2, QueryParamsRespV2, GetContextV2, QueryGidV2, QueryGidRespV2, QueryPkeyV2,
        QueryPkeyRespV2, CreateCqV2, DestroyCqV1, DestroyQpV1, DestroySrqV1, ModifySrqV3,
        CreateQpRespV3, CreateQpRespV4, CreateSrqRespV5
    }
    abi.constants::<CmdV2>("IB_USER_VERBS_CMD_*_V2");
    for version in AbiVersion::ALL.iter().rev().skip(1) {
        commands::all(abi, *version);
    }
}

pub(super) fn ipath(abi: &mut Abi<'_>) {
    abi.header("ipath.h")
        .source(include_str!("../../c/ipath.h"))
        .record_as::<Wc>("ipath_wc")
        .alias("ipath_wc.ex", "imm_data")
        .exempt("ipath_wc.ex", "the provider names only the immediate data of this union")
        .record_as::<Sge>("ipath_sge")
        .record_as::<rvt::CqWc>("ipath_cq_wc")
        .record_as::<rvt::Rwq>("ipath_rwq")
        .record_as::<rvt::Rwqe>("ipath_rwqe")
        .exempt("alignof(ipath_*)", "on i686 the provider asks for 4, and the kernel for 8");
}
