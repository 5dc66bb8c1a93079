//! What `ib-rdmacore` uses of libibverbs's header.

use ib_rdmacore::abi::*;
use ib_uverbs::abi::Sge;

use crate::Abi;

/// Goes on with the list of `<infiniband/verbs.h>`.
pub(super) fn verbs(abi: &mut Abi<'_>) {
    macro_rules! records {
        ($method:ident: $($record:ty),*) => { $(abi.$method::<$record>();)* };
    }
    records! { padded:
        DeviceAttr, PortAttr, AsyncEvent, Mr, Mw, MwBindInfo, MwBind, GlobalRoute, AhAttr, SrqAttr,
        SrqInitAttr, ParentDomainInitAttr, CqInitAttrEx, QpCap, QpInitAttr, QpAttr, RdmaWr,
        AtomicWr, UdWr, BindMwWr, SendWr, RecvWr, Wc, Pd, CompChannel, ContextOps, RxHashConf,
        QpInitAttrEx
    }
    records!(prefix: prefix::Device, prefix::Context, prefix::Cq, prefix::Qp, prefix::Srq);
    abi.constants::<WcFields>("IBV_WC_EX_WITH_*")
        .constant("IBV_QP_INIT_ATTR_PD", QP_INIT_ATTR_PD.into())
        .constant("IBV_CQ_INIT_ATTR_MASK_FLAGS", CQ_INIT_ATTR_MASK_FLAGS.into())
        .constant("IBV_CREATE_CQ_ATTR_SINGLE_THREADED", CREATE_CQ_ATTR_SINGLE_THREADED.into());
    abi.record_as::<Sge>("ibv_sge")
        .exempt("alignof(ibv_sge)", "on i686 libibverbs asks for 4, and the kernel for 8")
        .exempt("ibv_async_event.element.port_num", "read from the start of the pointer's bytes")
        .exempt(
            "ibv_send_wr.imm_data|ibv_wc.imm_data",
            "kept, in network order, in the key's bytes",
        )
        .exempt("ibv_send_wr.tso", "the provider posts no TCP segmentation")
        .exempt("ibv_device._ops", "two pointers that are never called");
}
