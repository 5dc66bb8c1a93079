//! The subnet administrator's records, masks and bit-fields, against the headers of OpenSM and of
//! libibumad.

use compat_harness::{Abi, Check};
use ib_sa::abi::*;
use ib_sa::*;
use zerocopy::{FromBytes, IntoBytes};

const INCLUDE: &str = "/usr/include/infiniband";

#[test]
fn the_records_are_opensm_s() {
    for header in ["iba/ib_types.h", "umad_sa_mcm.h", "sa.h"] {
        ibkit_testing::require!(ibkit_testing::needs::file(format!("{INCLUDE}/{header}")));
    }
    let report = Check::new().headers(INCLUDE).run(|abi| {
        libibumad(abi);
        header(abi, "infiniband/sa.h").record::<WirePath>();
        header(abi, "iba/ib_types.h");
        layouts(abi);
        masks(abi);
        bit_fields(abi);
        numbers(abi);
    });
    let report = report.unwrap_or_else(|error| panic!("{error}"));
    assert!(report.is_ok(), "{report}");
}

fn header<'a, 'b>(abi: &'a mut Abi<'b>, name: &str) -> &'a mut Abi<'b> {
    abi.header(name).partial().exempt("alignof(*)", "a record may lie anywhere in a reply")
}

fn libibumad(abi: &mut Abi<'_>) {
    header(abi, "infiniband/umad_sa_mcm.h");
    abi.record::<MadHdr>().record::<RmppHdr>().record::<SaPacket>().record::<WireMcMember>();
    abi.constants::<JoinState>("UMAD_SA_MCM_JOIN_STATE_*")
        .constants::<Attribute>("UMAD_SA_ATTR_*")
        .constants::<Selector>("UMAD_SA_SELECTOR_*")
        .alias("UMAD_SA_SELECTOR_BEST", "UMAD_SA_SELECTOR_LARGEST_AVAIL")
        .constant("UMAD_BASE_VERSION", BASE_VERSION.into())
        .constant("UMAD_CLASS_SUBN_ADM", CLASS_SUBN_ADM.into())
        .constant("UMAD_SA_CLASS_VERSION", SA_CLASS_VERSION.into())
        .constant("UMAD_LEN_SA_DATA", SA_DATA as u64)
        .constant("UMAD_RMPP_VERSION", RMPP_VERSION.into())
        .constant("UMAD_RMPP_FLAG_ACTIVE", RMPP_FLAG_ACTIVE.into());
    for (name, code) in <Method as ib_types::layout::Named>::NAMES {
        let class = if code & 0x10 == 0 { "" } else { "SA_" };
        abi.constant(format_args!("UMAD_{class}METHOD_{name}"), *code);
    }
    for (name, code) in <Status as ib_types::layout::Named>::NAMES {
        match code >> 8 {
            0 => abi.constant(format_args!("UMAD_STATUS_{name}"), *code),
            own => abi.constant(format_args!("UMAD_SA_STATUS_{name}"), own),
        };
    }
}

fn layouts(abi: &mut Abi<'_>) {
    abi.record::<WireService>()
        .record::<WireNodeInfo>()
        .record::<WireNode>()
        .record::<WireMultiPath>();
    abi.record::<WirePortInfo>().record::<WirePortInfoRecord>().record::<WireLink>();
    abi.record::<WireSmInfo>().record::<WireSmInfoRecord>();
    for (record, fields) in [
        (
            "_ib_service_record",
            "service_id service_pkey resv service_lease service_data16 \
             service_data32 service_data64",
        ),
        (
            "_ib_node_info",
            "sys_guid node_guid port_guid partition_cap device_id revision port_num_vendor_id",
        ),
        ("_ib_node_record_t", "lid resv"),
        ("_ib_multipath_rec_t", "hop_flow_raw pkey qos_class_sl"),
        (
            "_ib_port_info",
            "m_key subnet_prefix base_lid master_sm_base_lid capability_mask diag_code \
             m_key_lease_period m_key_violations p_key_violations q_key_violations \
             max_credit_hint link_rt_latency capability_mask2",
        ),
        ("_ib_portinfo_record", "lid"),
        ("_ib_link_record", "from_lid to_lid"),
        ("_ib_sm_info", "guid sm_key act_count"),
        ("_ib_sminfo_record", "lid resv0"),
    ] {
        for field in fields.split(' ') {
            abi.big_endian(&format!("{record}.{field}"));
        }
    }
}

fn numbers(abi: &mut Abi<'_>) {
    abi.constants::<NodeType>("IB_NODE_TYPE_*")
        .constants::<SmState>("IB_SMINFO_STATE_*")
        .alias("IB_SMINFO_STATE_NOT_ACTIVE", "IB_SMINFO_STATE_NOTACTIVE")
        .constant("IB_RMPP_TYPE_DATA", RMPP_TYPE_DATA.into())
        .constant("IB_MULTIPATH_MAX_GIDS", MULTIPATH_MAX_GIDS as u64)
        .constant("IB_DEFAULT_SUBNET_PREFIX", ib_types::Gid::DEFAULT_PREFIX.to_be());

    let port = [ib_types::Gid::default()];
    let counts = MultiPathRecord::query().between(&port, &port).unwrap().mask();
    let first = 1 << counts.trailing_zeros();
    abi.constant("IB_MPR_COMPMASK_SGIDCOUNT", u64::to_be(first))
        .constant("IB_MPR_COMPMASK_DGIDCOUNT", u64::to_be(counts - first));

    // Linux keeps this version in a private header.
    let mad = ib_ucma::wire::Message::Rtu(Default::default()).encode(0).unwrap();
    let version = MadHdr::read_from_prefix(&mad).unwrap().0.class_version;
    header(abi, "iba/ib_cm_types.h").after("iba/ib_types.h");
    abi.constant("IB_MCLASS_CM_VER_2", version.into());
}

/// Each setter must mark exactly the bits that OpenSM has for its field.
fn masks(abi: &mut Abi<'_>) {
    macro_rules! masks {
        ($record:ident, $prefix:literal: $($field:ident $(($how:expr))? = $names:expr),*) => {$(
            let mask = $record::query().$field($($how,)? Default::default()).mask();
            let names = $names.split(' ').map(|name| format!("IB_{}_COMPMASK_{name}", $prefix));
            let bits = (0..64).map(|bit| mask & 1 << bit).filter(|bit| *bit != 0);
            assert_eq!(names.clone().count(), mask.count_ones() as usize, stringify!($field));
            for (name, bit) in names.zip(bits) {
                abi.constant(name, bit.to_be());
            }
        )*};
    }
    let any = Selector::BEST;
    let data = |bits: u32| {
        let names: Vec<_> = (0..128 / bits).map(|i| format!("SDATA{bits}_{i}")).collect();
        names.join(" ")
    };
    let data = [8, 16, 32, 64].map(data);
    masks! { PathRecord, "PR":
        service_id = "SERVICEID_MSB SERVICEID_LSB", dgid = "DGID", sgid = "SGID", dlid = "DLID",
        slid = "SLID", raw_traffic = "RAWTRAFFIC", flow_label = "FLOWLABEL", hop_limit = "HOPLIMIT",
        traffic_class = "TCLASS", reversible = "REVERSIBLE", numb_path = "NUMBPATH", pkey = "PKEY",
        qos_class = "QOS_CLASS", sl = "SL", mtu(any) = "MTUSELEC MTU", rate(any) = "RATESELEC RATE",
        packet_life_time(any) = "PKTLIFETIMESELEC PKTLIFETIME"
    }
    masks! { MultiPathRecord, "MPR":
        service_id = "SERVICEID_MSB SERVICEID_LSB", raw_traffic = "RAWTRAFFIC", sl = "SL",
        flow_label = "FLOWLABEL", hop_limit = "HOPLIMIT", traffic_class = "TCLASS", pkey = "PKEY",
        reversible = "REVERSIBLE", numb_path = "NUMBPATH", qos_class = "QOS_CLASS",
        mtu(any) = "MTUSELEC MTU", rate(any) = "RATESELEC RATE",
        packet_life_time(any) = "PKTLIFETIMESELEC PKTLIFETIME", independence_selector = "INDEPSELEC"
    }
    masks! { McMemberRecord, "MCR":
        mgid = "MGID", port_gid = "PORT_GID", qkey = "QKEY", mlid = "MLID",
        mtu(any) = "MTU_SEL MTU",
        traffic_class = "TCLASS", pkey = "PKEY", rate(any) = "RATE_SEL RATE", sl = "SL",
        packet_life_time(any) = "LIFE_SEL LIFE", flow_label = "FLOW", hop_limit = "HOP",
        scope = "SCOPE", join_state = "JOIN_STATE", proxy_join = "PROXY"
    }
    masks! { ServiceRecord, "SR":
        id = "SID", gid = "SGID", pkey = "SPKEY", lease = "SLEASE", key = "SKEY", name = "SNAME",
        data8 = data[0], data16 = data[1], data32 = data[2], data64 = data[3]
    }
    masks! { NodeRecord, "NR":
        lid = "LID", base_version = "BASEVERSION", class_version = "CLASSVERSION",
        node_type = "NODETYPE", num_ports = "NUMPORTS", sys_guid = "SYSIMAGEGUID",
        node_guid = "NODEGUID", port_guid = "PORTGUID", partition_cap = "PARTCAP",
        device_id = "DEVID", revision = "REV", port_num = "PORTNUM", vendor_id = "VENDID",
        node_desc = "NODEDESC"
    }
    masks! { LinkRecord, "LR":
        from_lid = "FROM_LID", from_port_num = "FROM_PORT", to_port_num = "TO_PORT",
        to_lid = "TO_LID"
    }
    masks! { SmInfoRecord, "SMIR":
        lid = "LID", guid = "GUID", sm_key = "SMKEY", act_count = "ACTCOUNT", priority = "PRIORITY",
        state = "SMSTATE"
    }
    masks! { PortInfoRecord, "PIR":
        lid = "LID", port_num = "PORTNUM", options = "OPTIONS", m_key = "MKEY", lmc = "LMC",
        subnet_prefix = "GIDPRE", base_lid = "BASELID", master_sm_base_lid = "SMLID",
        capability_mask = "CAPMASK", diag_code = "DIAGCODE", m_key_lease_period = "MKEYLEASEPRD",
        local_port_num = "LOCALPORTNUM", link_width_enabled = "LINKWIDTHENABLED",
        link_width_supported = "LNKWIDTHSUPPORT", link_width_active = "LNKWIDTHACTIVE",
        link_speed_supported = "LNKSPEEDSUPPORT", port_state = "PORTSTATE",
        phys_state = "PORTPHYSTATE", link_down_def_state = "LINKDWNDFLTSTATE",
        m_key_protect_bits = "MKEYPROTBITS", link_speed_active = "LINKSPEEDACTIVE",
        link_speed_enabled = "LINKSPEEDENABLE", neighbor_mtu = "NEIGHBORMTU",
        master_sm_sl = "MASTERSMSL", vl_cap = "VLCAP", init_type = "INITTYPE",
        vl_high_limit = "VLHIGHLIMIT", vl_arb_high_cap = "VLARBHIGHCAP",
        vl_arb_low_cap = "VLARBLOWCAP", init_type_reply = "INITTYPEREPLY", mtu_cap = "MTUCAP",
        vl_stall_count = "VLSTALLCNT", hoq_life = "HOQLIFE", operational_vls = "OPVLS",
        partition_enforcement_inbound = "PARENFIN", partition_enforcement_outbound = "PARENFOUT",
        filter_raw_inbound = "FILTERRAWIN", filter_raw_outbound = "FILTERRAWOUT",
        m_key_violations = "MKEYVIO", p_key_violations = "PKEYVIO", q_key_violations = "QKEYVIO",
        guid_cap = "GUIDCAP", client_reregister = "CLIENTREREG", mcast_pkey_trap_suppress = "RESV3",
        subnet_timeout = "SUBNTO", resp_time_value = "RESPTIME", local_phy_errors = "LOCALPHYERR",
        overrun_errors = "OVERRUNERR", max_credit_hint = "MAXCREDHINT",
        link_rt_latency = "LINKRTLAT", capability_mask2 = "CAPMASK2",
        link_speed_ext_active = "LINKSPDEXTACT", link_speed_ext_supported = "LINKSPDEXTSUPP",
        link_speed_ext_enabled = "LINKSPDEXTENAB"
    }
}

/// The values of the packed fields, through OpenSM's own setters.
fn bit_fields(abi: &mut Abi<'_>) {
    let path = PathRecord {
        raw_traffic: true,
        flow_label: 0xabcde,
        hop_limit: 0x97,
        qos_class: 0xd35,
        sl: 0xb,
        ..PathRecord::default()
    };
    let multipath = MultiPathRecord { qos_class: 0xd35, sl: 0xb, ..MultiPathRecord::default() };
    let member = McMemberRecord {
        sl: 0xb,
        flow_label: 0xabcde,
        hop_limit: 0x97,
        scope: 0xe,
        join_state: JoinState::FULL_MEMBER | JoinState::SEND_ONLY_FULL_MEMBER,
        ..McMemberRecord::default()
    };
    let code = "r.hop_flow_raw = cl_hton32(0x8abcde97);
        if (ib_path_rec_flow_lbl(&r) != 0xabcde || ib_path_rec_hop_limit(&r) != 0x97) return 1;
        ib_path_rec_set_qos_class(&r, 0xd35); ib_path_rec_set_sl(&r, 0xb);";
    packs(abi, "ib_path_rec_t", path, code);
    let code = "ib_multipath_rec_set_qos_class(&r, 0xd35); ib_multipath_rec_set_sl(&r, 0xb);";
    packs(abi, "ib_multipath_rec_t", multipath, code);
    let code = "r.sl_flow_hop = ib_member_set_sl_flow_hop(0xb, 0xabcde, 0x97);
        r.scope_state = ib_member_set_scope_state(0xe, 9);";
    packs(abi, "ib_member_rec_t", member, code);
}

fn packs<R: Record + PartialEq>(abi: &mut Abi<'_>, c_type: &str, record: R, code: &str) {
    abi.encoding::<Method>(
        c_type,
        format_args!("unsigned char bytes[sizeof({c_type})];"),
        format_args!("{c_type} r = {{0}}; {code} memcpy(out.bytes, &r, sizeof r);"),
        |_, buffer| {
            record.to_wire().ok()?.write_to_prefix(buffer).ok()?;
            Some(size_of::<R::Wire>())
        },
        |bytes| {
            let wire = FromBytes::read_from_bytes(bytes).ok()?;
            (R::from_wire(&wire) == record).then_some(Method::GET)
        },
    );
}
