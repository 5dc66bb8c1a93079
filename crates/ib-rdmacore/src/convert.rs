//! Between the library's structs and the kernel's records, in which providers speak.

#![forbid(unsafe_code)]

use ib_provider::{Capacity, Path};
use ib_types::Mtu;
use ib_uverbs::abi::{
    self as kernel, MigState, ModifyQp, PortState, QpState, QueryDeviceResp, QueryPortResp,
    QueryQpResp,
};

use crate::abi::{AhAttr, DeviceAttr, GlobalRoute, PortAttr, QpAttr, QpCap, aligned};

/// Builds `$to` from the fields of `$from` that have the same names: as they are, then by a cast,
/// then those given.
macro_rules! carry {
    ($from:expr => $($to:ident)::+ {
        $($same:ident),*; $($cast:ident),*; $($field:ident: $value:expr),* $(,)?
    }) => {{
        #[allow(clippy::needless_update, reason = "some uses name every field")]
        $($to)::+ {
            $($same: $from.$same,)*
            $($cast: $from.$cast as _,)*
            $($field: $value,)*
            ..Default::default()
        }
    }};
}

pub(crate) fn device(attr: &DeviceAttr) -> QueryDeviceResp {
    carry!(attr => QueryDeviceResp {
        node_guid, sys_image_guid, max_mr_size, page_size_cap, vendor_id, vendor_part_id, hw_ver,
        device_cap_flags, atomic_cap, max_pkeys, local_ca_ack_delay, phys_port_cnt;
        max_qp, max_qp_wr, max_sge, max_sge_rd, max_cq, max_cqe, max_mr, max_pd, max_qp_rd_atom,
        max_ee_rd_atom, max_res_rd_atom, max_qp_init_rd_atom, max_ee_init_rd_atom, max_ee, max_rdd,
        max_mw, max_raw_ipv6_qp, max_raw_ethy_qp, max_mcast_grp, max_mcast_qp_attach,
        max_total_mcast_qp_attach, max_ah, max_fmr, max_map_per_fmr, max_srq, max_srq_wr,
        max_srq_sge;
        fw_ver: firmware(&attr.fw_ver),
    })
}

/// Packs the first three numbers of a text such as `16.35.2000`, as the kernel would report them.
fn firmware(text: &[u8]) -> u64 {
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    let numbers = text.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let number = |digits| str::from_utf8(digits).ok()?.parse::<u16>().ok();
    let place = |(digits, shift)| u64::from(number(digits).unwrap_or(0)) << shift;
    numbers.zip([32, 16, 0]).map(place).sum()
}

pub(crate) fn port(attr: &PortAttr) -> QueryPortResp {
    carry!(attr => QueryPortResp {
        port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr, pkey_tbl_len, lid, sm_lid, lmc,
        max_vl_num, sm_sl, subnet_timeout, init_type_reply, active_width, active_speed, phys_state,
        link_layer, flags;
        gid_tbl_len;
        state: PortState(attr.state as u8),
        max_mtu: Mtu(attr.max_mtu as u8),
        active_mtu: Mtu(attr.active_mtu as u8),
    })
}

impl From<Path> for AhAttr {
    fn from(path: Path) -> Self {
        let attr = kernel::AhAttr::from(path);
        carry!(attr => AhAttr {
            dlid, sl, src_path_bits, static_rate, is_global, port_num;;
            grh: carry!(attr.grh => GlobalRoute {
                flow_label, sgid_index, hop_limit, traffic_class;;
                dgid: aligned(attr.grh.dgid),
            }),
        })
    }
}

fn destination(attr: &AhAttr) -> kernel::QpDest {
    let attr = carry!(attr => kernel::AhAttr {
        dlid, sl, src_path_bits, static_rate, is_global, port_num;;
        grh: carry!(attr.grh => kernel::GlobalRoute {
            flow_label, sgid_index, hop_limit, traffic_class;;
            dgid: zerocopy::transmute!(attr.grh.dgid),
        }),
    });
    Path::from(attr).into()
}

impl From<&ModifyQp> for QpAttr {
    fn from(change: &ModifyQp) -> Self {
        carry!(change => QpAttr {
            qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, pkey_index, alt_pkey_index,
            en_sqd_async_notify, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num,
            timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout;;
            qp_state: change.qp_state.0.into(),
            cur_qp_state: change.cur_qp_state.0.into(),
            path_mtu: change.path_mtu.0.into(),
            path_mig_state: change.path_mig_state.0.into(),
            ah_attr: Path::from(change.dest).into(),
            alt_ah_attr: Path::from(change.alt_dest).into(),
        })
    }
}

pub(crate) fn qp(attr: &QpAttr, cap: &QpCap) -> QueryQpResp {
    carry!(attr => QueryQpResp {
        qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, pkey_index, alt_pkey_index, sq_draining,
        max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry,
        alt_port_num, alt_timeout;;
        qp_state: QpState(attr.qp_state as u8),
        cur_qp_state: QpState(attr.cur_qp_state as u8),
        path_mtu: Mtu(attr.path_mtu as u8),
        path_mig_state: MigState(attr.path_mig_state as u8),
        dest: destination(&attr.ah_attr),
        alt_dest: destination(&attr.alt_ah_attr),
        max_send_wr: cap.max_send_wr,
        max_recv_wr: cap.max_recv_wr,
        max_send_sge: cap.max_send_sge,
        max_recv_sge: cap.max_recv_sge,
        max_inline_data: cap.max_inline_data,
    })
}

impl From<Capacity> for QpCap {
    fn from(capacity: Capacity) -> Self {
        Self {
            max_send_wr: capacity.send_depth,
            max_recv_wr: capacity.recv_depth,
            max_send_sge: capacity.send_sges,
            max_recv_sge: capacity.recv_sges,
            max_inline_data: capacity.max_inline,
        }
    }
}

pub(crate) fn capacity(cap: &QpCap) -> Capacity {
    let granted = carry!(cap => kernel::CreateQpResp {
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;;
    });
    granted.into()
}

#[cfg(test)]
mod tests {
    use super::firmware;

    #[test]
    fn firmware_texts_are_packed_as_the_kernel_does() {
        assert_eq!(firmware(b"16.35.2000\09.9"), 0x10_0023_07d0);
        assert_eq!(firmware(b"2.42.5000.7"), 0x2_002a_1388);
        assert_eq!(firmware(b"1.57"), 0x1_0039_0000);
        assert_eq!(firmware(b"v99999.1-rc"), 0x1_0000);
        assert_eq!(firmware(b""), 0);
    }
}
