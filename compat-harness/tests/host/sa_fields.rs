//! The subnet administrator's packed fields, as OpenSM's and libibumad's accessors read them.

use anyhow::Result;
use ib_sa::*;
use ibkit_testing::{needs, require};
use zerocopy::{FromBytes, IntoBytes};

use crate::c::{Claims, Program};

const INCLUDE: &str = "/usr/include/infiniband";

/// Claims the value of each expression, in which `r` points to `record` as a `c_type`.
fn reads(claims: &mut Claims, c_type: &str, record: &impl Record, values: &[(&str, u32)]) {
    let wire = record.to_wire().unwrap();
    let bytes: String = wire.as_bytes().iter().map(|byte| format!("\\{byte:o}")).collect();
    for (expression, value) in values {
        let copy = format!("{c_type} r[1]; memcpy(r, \"{bytes}\", sizeof r);");
        claims.equal(format_args!("({{ {copy} {expression}; }})"), *value);
    }
}

/// A record with these fields, and with an MTU, a rate and a lifetime that have their selectors.
macro_rules! bounded {
    ($record:ident { $($field:ident: $value:expr),* }) => {
        $record {
            mtu: Mtu(0x25),
            mtu_selector: Selector(1),
            rate: Rate(0x29),
            rate_selector: Selector(2),
            packet_life_time: 0x33,
            packet_life_time_selector: Selector(3),
            $($field: $value,)*
            ..$record::default()
        }
    };
}

/// What C must then read, with the accessors whose names start with `$c`.
macro_rules! bounds {
    ($c:literal) => {
        [
            (concat!($c, "mtu(r)"), 0x25),
            (concat!($c, "mtu_sel(r)"), 1),
            (concat!($c, "rate(r)"), 0x29),
            (concat!($c, "rate_sel(r)"), 2),
            (concat!($c, "pkt_life(r)"), 0x33),
            (concat!($c, "pkt_life_sel(r)"), 3),
            (concat!($c, "num_path(r)"), 0x45),
            ("!!(r->num_path & IBV_PATH_RECORD_REVERSIBLE)", 1),
        ]
    };
}

#[test]
fn c_reads_what_rust_packs() -> Result<()> {
    for header in ["iba/ib_types.h", "umad_sa_mcm.h", "sa.h"] {
        require!(needs::file(format!("{INCLUDE}/{header}")), Ok(()));
    }
    let claims = &mut Claims::default();
    let path = bounded!(PathRecord { numb_path: 0x45, reversible: true });
    reads(claims, "ib_path_rec_t", &path, &bounds!("ib_path_rec_"));

    let service_id = ServiceId::new(0x8877_6655_4433_2211);
    let paths =
        bounded!(MultiPathRecord { numb_path: 0x45, reversible: true, service_id: service_id });
    reads(claims, "ib_multipath_rec_t", &paths, &bounds!("ib_multipath_rec_"));
    let id = "cl_ntoh64(ib_multipath_rec_service_id(r)) == 0x8877665544332211";
    reads(claims, "ib_multipath_rec_t", &paths, &[(id, 1)]);

    let member = bounded!(McMemberRecord { proxy_join: true });
    let values = [
        ("r->mtu == umad_sa_set_rate_mtu_or_life(1, 0x25)", 1),
        ("r->rate == umad_sa_set_rate_mtu_or_life(2, 0x29)", 1),
        ("r->pkt_life == umad_sa_set_rate_mtu_or_life(3, 0x33)", 1),
        ("umad_sa_mcm_get_proxy_join(r)", 1),
    ];
    reads(claims, "struct umad_sa_mcmember_record", &member, &values);

    let node = NodeRecord { port_num: 0xa1, vendor_id: 0xb2_c3d4, ..NodeRecord::default() };
    let values = [
        ("ib_node_info_get_local_port_num(&r->node_info)", 0xa1),
        ("cl_ntoh32(ib_node_info_get_vendor_id(&r->node_info))", 0xb2_c3d4),
    ];
    reads(claims, "ib_node_record_t", &node, &values);

    let manager = SmInfoRecord { priority: 0xd, state: SmState(0xa), ..SmInfoRecord::default() };
    let values =
        [("ib_sminfo_get_priority(&r->sm_info)", 0xd), ("ib_sminfo_get_state(&r->sm_info)", 0xa)];
    reads(claims, "ib_sminfo_record_t", &manager, &values);
    // Each bit of a byte is alone in one of these.
    (0..8).for_each(|bit| port_info(claims, 1 << bit));

    let headers = ["infiniband/sa.h", "infiniband/umad_sa_mcm.h", "iba/ib_types.h"];
    claims.check(&Program::new(&headers).search(INCLUDE.as_ref()))
}

/// The packed fields that OpenSM has accessors for, of a port whose every byte is `byte`.
fn port_info(claims: &mut Claims, byte: u8) {
    let it = PortInfoRecord::from_wire(&FromBytes::read_from_bytes(&[byte; 72]).unwrap());
    let fields = [
        ("link_speed_sup", it.link_speed_supported),
        ("port_state", it.port_state.0),
        ("port_phys_state", it.phys_state.0),
        ("link_down_def_state", it.link_down_def_state.0),
        ("mpb", it.m_key_protect_bits),
        ("lmc", it.lmc),
        ("link_speed_active", it.link_speed_active),
        ("link_speed_enabled", it.link_speed_enabled),
        ("neighbor_mtu", it.neighbor_mtu.0),
        ("master_smsl", it.master_sm_sl),
        ("vl_cap", it.vl_cap),
        ("init_type", it.init_type),
        ("mtu_cap", it.mtu_cap.0),
        ("vl_stall_count", it.vl_stall_count),
        ("hoq_lifetime", it.hoq_life),
        ("op_vls", it.operational_vls),
        ("client_rereg", it.client_reregister.into()),
        ("mcast_pkey_trap_suppress", it.mcast_pkey_trap_suppress),
        ("timeout", it.subnet_timeout),
        ("resp_time_value", it.resp_time_value),
        ("local_phy_err_thd", it.local_phy_errors),
        ("overrun_err_thd", it.overrun_errors),
        ("link_speed_ext_active", it.link_speed_ext_active),
        ("link_speed_ext_sup", it.link_speed_ext_supported),
        ("link_speed_ext_enabled", it.link_speed_ext_enabled),
    ];
    for (accessor, value) in fields {
        let filled = format!("ib_port_info_t r; memset(&r, {byte}, sizeof r);");
        claims.equal(format_args!("({{ {filled} ib_port_info_get_{accessor}(&r); }})"), value);
    }
}
