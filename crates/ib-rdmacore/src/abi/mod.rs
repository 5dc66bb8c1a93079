//! The parts of `<infiniband/verbs.h>` that this provider uses.
//!
//! Pointers are held as `usize`, so that every struct can be zeroed and described. The structs in
//! [`prefix`] are only the start of their C ones, and are reached only through the library's
//! pointers.

#![allow(missing_docs, reason = "each field is the C member of its name")]
#![allow(
    missing_debug_implementations,
    reason = "it fires on the marker types of zerocopy's derive"
)]
#![forbid(unsafe_code)]

#[cfg(feature = "std")]
pub mod extended;

use core::mem::offset_of;

use ib_types::{Guid, Lid, LinkWidth, Psn, QKey, Qpn, Rate};
use ib_uverbs::abi::{
    Access, AtomicCap, DeviceCaps, EventType, LinkLayer, PortCaps, PortFlags, SendFlags, WrOpcode,
};

/// Like `record!`, but for structs with implicit padding and sizes that vary by target.
macro_rules! c_structs {
    ($($(#[$attr:meta])* $name:ident = $c_name:literal { $($($field:ident),+: $ty:ty;)* })*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, zerocopy::FromBytes)]
        #[repr(C)]
        pub struct $name { $($(pub $field: $ty,)+)* }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        ib_types::describe!($name = $c_name { $($($field: $ty,)+)* });
    )*};
}

c_structs! {
    DeviceAttr = "ibv_device_attr" {
        fw_ver: [u8; 64];
        node_guid, sys_image_guid: Guid;
        max_mr_size, page_size_cap: u64;
        vendor_id, vendor_part_id, hw_ver: u32;
        max_qp, max_qp_wr: i32;
        device_cap_flags: DeviceCaps;
        max_sge, max_sge_rd, max_cq, max_cqe, max_mr, max_pd: i32;
        max_qp_rd_atom, max_ee_rd_atom, max_res_rd_atom: i32;
        max_qp_init_rd_atom, max_ee_init_rd_atom: i32;
        atomic_cap: AtomicCap;
        max_ee, max_rdd, max_mw, max_raw_ipv6_qp, max_raw_ethy_qp: i32;
        max_mcast_grp, max_mcast_qp_attach, max_total_mcast_qp_attach: i32;
        max_ah, max_fmr, max_map_per_fmr, max_srq, max_srq_wr, max_srq_sge: i32;
        max_pkeys: u16;
        local_ca_ack_delay, phys_port_cnt: u8;
    }

    PortAttr = "ibv_port_attr" {
        state, max_mtu, active_mtu: u32;
        gid_tbl_len: i32;
        port_cap_flags: PortCaps;
        max_msg_sz, bad_pkey_cntr, qkey_viol_cntr: u32;
        pkey_tbl_len: u16;
        lid, sm_lid: Lid;
        lmc, max_vl_num, sm_sl, subnet_timeout, init_type_reply: u8;
        active_width: LinkWidth;
        active_speed, phys_state: u8;
        link_layer: LinkLayer;
        flags: PortFlags;
        port_cap_flags2: u16;
    }

    /// Its `element` is a pointer, or begins with an `int` port number.
    AsyncEvent = "ibv_async_event" {
        element: usize;
        event_type: EventType;
    }

    Pd = "ibv_pd" {
        context: usize;
        handle: u32;
    }

    Mr = "ibv_mr" {
        context, pd, addr, length: usize;
        handle, lkey, rkey: u32;
    }

    Mw = "ibv_mw" {
        context, pd: usize;
        rkey, handle, r#type: u32;
    }

    MwBindInfo = "ibv_mw_bind_info" {
        mr: usize;
        addr, length: u64;
        mw_access_flags: Access;
    }

    MwBind = "ibv_mw_bind" {
        wr_id: u64;
        send_flags: SendFlags;
        bind_info: MwBindInfo;
    }

    /// C's `union ibv_gid` is aligned as a `u64` is.
    GlobalRoute = "ibv_global_route" {
        dgid: [u64; 2];
        flow_label: u32;
        sgid_index, hop_limit, traffic_class: u8;
    }

    AhAttr = "ibv_ah_attr" {
        grh: GlobalRoute;
        dlid: Lid;
        sl, src_path_bits: u8;
        static_rate: Rate;
        is_global, port_num: u8;
    }

    SrqAttr = "ibv_srq_attr" {
        max_wr, max_sge, srq_limit: u32;
    }

    SrqInitAttr = "ibv_srq_init_attr" {
        srq_context: usize;
        attr: SrqAttr;
    }

    ParentDomainInitAttr = "ibv_parent_domain_init_attr" {
        pd, td: usize;
        comp_mask: u32;
        alloc, free, pd_context: usize;
    }

    CqInitAttrEx = "ibv_cq_init_attr_ex" {
        cqe: u32;
        cq_context, channel: usize;
        comp_vector: u32;
        wc_flags: WcFields;
        comp_mask, flags: u32;
        parent_domain: usize;
    }

    QpCap = "ibv_qp_cap" {
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data: u32;
    }

    QpInitAttr = "ibv_qp_init_attr" {
        qp_context, send_cq, recv_cq, srq: usize;
        cap: QpCap;
        qp_type: u32;
        sq_sig_all: i32;
    }

    RxHashConf = "ibv_rx_hash_conf" {
        rx_hash_function, rx_hash_key_len: u8;
        rx_hash_key: usize;
        rx_hash_fields_mask: u64;
    }

    QpInitAttrEx = "ibv_qp_init_attr_ex" {
        qp_context, send_cq, recv_cq, srq: usize;
        cap: QpCap;
        qp_type: u32;
        sq_sig_all: i32;
        comp_mask: u32;
        pd, xrcd: usize;
        create_flags: u32;
        max_tso_header: u16;
        rwq_ind_tbl: usize;
        rx_hash_conf: RxHashConf;
        source_qpn: u32;
        send_ops_flags: u64;
    }

    /// From `<infiniband/mlx5dv.h>`, like the next.
    Mlx5DcInitAttr = "mlx5dv_dc_init_attr" {
        dc_type: u32;
        dct_access_key: u64;
    }

    Mlx5QpInitAttr = "mlx5dv_qp_init_attr" {
        comp_mask: u64;
        create_flags: u32;
        dc_init_attr: Mlx5DcInitAttr;
        send_ops_flags: u64;
    }

    QpAttr = "ibv_qp_attr" {
        qp_state, cur_qp_state, path_mtu, path_mig_state: u32;
        qkey: QKey;
        rq_psn, sq_psn: Psn;
        dest_qp_num: Qpn;
        qp_access_flags: Access;
        cap: QpCap;
        ah_attr, alt_ah_attr: AhAttr;
        pkey_index, alt_pkey_index: u16;
        en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer: u8;
        port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout: u8;
        rate_limit: u32;
    }

    RdmaWr = "ibv_send_wr.wr.rdma" {
        remote_addr: u64;
        rkey: u32;
    }

    AtomicWr = "ibv_send_wr.wr.atomic" {
        remote_addr, compare_add, swap: u64;
        rkey: u32;
    }

    UdWr = "ibv_send_wr.wr.ud" {
        ah: usize;
        remote_qpn: Qpn;
        remote_qkey: QKey;
    }

    BindMwWr = "ibv_send_wr.bind_mw" {
        mw: usize;
        rkey: u32;
        bind_info: MwBindInfo;
    }

    /// Each union is declared as its largest member.
    SendWr = "ibv_send_wr" {
        wr_id: u64;
        next, sg_list: usize;
        num_sge: i32;
        opcode: WrOpcode;
        send_flags: SendFlags;
        invalidate_rkey: u32;
        wr: AtomicWr;
        qp_type: u32;
        bind_mw: BindMwWr;
    }

    RecvWr = "ibv_recv_wr" {
        wr_id: u64;
        next, sg_list: usize;
        num_sge: i32;
    }

    /// It lies as the kernel's completion does, so polls fill those in place.
    Wc = "ibv_wc" {
        wr_id: u64;
        status, opcode, vendor_err, byte_len, invalidated_rkey, qp_num, src_qp, wc_flags: u32;
        pkey_index, slid: u16;
        sl, dlid_path_bits: u8;
    }

    CompChannel = "ibv_comp_channel" {
        context: usize;
        fd, refcnt: i32;
    }

    /// The functions that the header calls inline. An adapter's driver fills them in.
    ContextOps = "ibv_context_ops" {
        _compat_query_device, _compat_query_port, _compat_alloc_pd, _compat_dealloc_pd: usize;
        _compat_reg_mr, _compat_rereg_mr, _compat_dereg_mr: usize;
        alloc_mw, bind_mw, dealloc_mw: usize;
        _compat_create_cq, poll_cq, req_notify_cq: usize;
        _compat_cq_event, _compat_resize_cq, _compat_destroy_cq: usize;
        _compat_create_srq, _compat_modify_srq, _compat_query_srq, _compat_destroy_srq: usize;
        post_srq_recv: usize;
        _compat_create_qp, _compat_query_qp, _compat_modify_qp, _compat_destroy_qp: usize;
        post_send, post_recv: usize;
        _compat_create_ah, _compat_destroy_ah, _compat_attach_mcast, _compat_detach_mcast: usize;
        _compat_async_event: usize;
    }
}

/// `IBV_QP_INIT_ATTR_PD`.
pub const QP_INIT_ATTR_PD: u32 = 1 << 0;
/// `IBV_CQ_INIT_ATTR_MASK_FLAGS`.
pub const CQ_INIT_ATTR_MASK_FLAGS: u32 = 1 << 0;
/// `IBV_CREATE_CQ_ATTR_SINGLE_THREADED`.
pub const CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1 << 0;
/// `MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS`.
pub const MLX5_INIT_ATTR_CREATE_FLAGS: u64 = 1 << 0;
/// `MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE`.
pub const MLX5_DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;

ib_types::flags! {
    /// The parts of a completion that a CQ's readers are to give: `IBV_WC_EX_WITH_*`.
    #[doc(alias = "ibv_create_cq_wc_flags")]
    pub struct WcFields(u64) {
        BYTE_LEN = 1 << 0,
        IMM = 1 << 1,
        QP_NUM = 1 << 2,
    }
}

/// Structs that go on in C.
pub mod prefix {
    use super::{ContextOps, Qpn};

    c_structs! {
        Device = "ibv_device" {
            _ops: [usize; 2];
            node_type, transport_type: i32;
            name, dev_name: [u8; 64];
        }

        Context = "ibv_context" {
            device: usize;
            ops: ContextOps;
            cmd_fd, async_fd, num_comp_vectors: i32;
        }

        Cq = "ibv_cq" {
            context, channel, cq_context: usize;
            handle: u32;
            cqe: i32;
        }

        Qp = "ibv_qp" {
            context, qp_context, pd, send_cq, recv_cq, srq: usize;
            handle: u32;
            qp_num: Qpn;
        }

        Srq = "ibv_srq" {
            context, srq_context: usize;
        }
    }
}

/// A GID as C aligns it.
#[cfg(feature = "std")]
pub(crate) fn aligned(gid: ib_types::Gid) -> [u64; 2] {
    zerocopy::transmute!(gid)
}

macro_rules! lies_as_the_kernels {
    ($($field:ident),*) => {$(
        assert!(offset_of!(Wc, $field) == offset_of!(ib_uverbs::abi::Wc, $field));
    )*};
}

const _: () = {
    assert!(size_of::<Wc>() == size_of::<ib_uverbs::abi::Wc>());
    lies_as_the_kernels!(wr_id, status, opcode, vendor_err, byte_len, qp_num, src_qp, wc_flags);
    lies_as_the_kernels!(pkey_index, slid, sl, dlid_path_bits);
};
