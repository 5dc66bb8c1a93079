//! The subnet's ports, links and managers, with `saquery` as the witness.

use std::collections::HashSet;
use std::fmt::Debug;
use std::str::FromStr;

use anyhow::Result;
use ib_sa::*;
use ibkit_testing::subnet::on_host;

use crate::opensm::{Fields, fields, open, saquery};

/// The names of the bits that are set, as libibmad lists them.
fn either(bits: u8, names: &[&str], none: &str) -> String {
    let set = (0..).zip(names).filter(|(bit, _)| bits >> bit & 1 != 0);
    let names: Vec<_> = set.map(|it| *it.1).collect();
    if names.is_empty() { none.into() } else { names.join(" or ") }
}

fn port_fields(it: &PortInfoRecord) -> Fields {
    let width = |bits| either(bits, &["1X", "4X", "8X", "12X", "2X"], "undefined (0)");
    let speed = |bits| either(bits, &["2.5 Gbps", "5.0 Gbps", "10.0 Gbps"], "undefined (0)");
    let extended =
        |bits, none| either(bits, &["14.0625 Gbps", "25.78125 Gbps", "53.125 Gbps"], none);
    let lanes = |code: u8| ["No change", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"][code as usize];
    fields! {
        "EndPortLid" = it.lid, "PortNum" = it.port_num, "Options" = it.options, "Mkey" = it.m_key,
        "GidPrefix" = it.subnet_prefix, "Lid" = it.base_lid, "SMLid" = it.master_sm_base_lid,
        "CapMask" = it.capability_mask, "DiagCode" = it.diag_code, "LocalPort" = it.local_port_num,
        "MkeyLeasePeriod" = it.m_key_lease_period, "LinkWidthActive" = it.link_width_active,
        "LinkWidthEnabled" = width(it.link_width_enabled), "LinkState" = it.port_state,
        "LinkWidthSupported" = width(it.link_width_supported), "PhysLinkState" = it.phys_state,
        "LinkSpeedSupported" = speed(it.link_speed_supported), "LMC" = it.lmc,
        "LinkDownDefState" = it.link_down_def_state, "ProtectBits" = it.m_key_protect_bits,
        "LinkSpeedActive" = speed(it.link_speed_active), "NeighborMTU" = it.neighbor_mtu,
        "LinkSpeedEnabled" = speed(it.link_speed_enabled), "SMSL" = it.master_sm_sl,
        "VLCap" = lanes(it.vl_cap), "InitType" = it.init_type, "VLHighLimit" = it.vl_high_limit,
        "VLArbHighCap" = it.vl_arb_high_cap, "VLArbLowCap" = it.vl_arb_low_cap,
        "InitReply" = it.init_type_reply, "MtuCap" = it.mtu_cap, "HoqLife" = it.hoq_life,
        "VLStallCount" = it.vl_stall_count, "OperVLs" = lanes(it.operational_vls),
        "PartEnforceInb" = u8::from(it.partition_enforcement_inbound),
        "PartEnforceOutb" = u8::from(it.partition_enforcement_outbound),
        "FilterRawInb" = u8::from(it.filter_raw_inbound), "MkeyViolations" = it.m_key_violations,
        "FilterRawOutb" = u8::from(it.filter_raw_outbound), "PkeyViolations" = it.p_key_violations,
        "QkeyViolations" = it.q_key_violations, "GuidCap" = it.guid_cap,
        "ClientReregister" = u8::from(it.client_reregister), "SubnetTimeout" = it.subnet_timeout,
        "McastPkeyTrapSuppressionEnabled" = it.mcast_pkey_trap_suppress,
        "RespTimeVal" = it.resp_time_value, "LocalPhysErr" = it.local_phy_errors,
        "OverrunErr" = it.overrun_errors, "MaxCreditHint" = it.max_credit_hint,
        "RoundTrip" = it.link_rt_latency, "CapabilityMask2" = it.capability_mask2,
        "LinkSpeedExtActive" = extended(it.link_speed_ext_active, "No Extended Speed"),
        "LinkSpeedExtSupported" = extended(it.link_speed_ext_supported, "0"),
        "LinkSpeedExtEnabled" = extended(it.link_speed_ext_enabled, "0")
    }
}

fn link_fields(it: &LinkRecord) -> Fields {
    fields! {
        "FromLID" = it.from_lid, "FromPort" = it.from_port_num, "ToPort" = it.to_port_num,
        "ToLID" = it.to_lid
    }
}

fn parsed<T: FromStr<Err: Debug>>(fields: &Fields, name: &str) -> T {
    fields[name].parse().unwrap()
}

#[test]
fn ports_links_and_managers_are_those_of_saquery() -> Result<()> {
    on_host("alpha", |subnet| {
        let (client, _) = open()?;
        let ports = client.get_table(&PortInfoRecord::query())?;
        let theirs = saquery(subnet, "--show_keys PIR")?;
        // Six of adapters, and ports 0 to 4 of two switches.
        assert_eq!((ports.len(), theirs.len()), (16, 16));
        for (port, mut fields) in ports.iter().zip(theirs) {
            fields.get_mut("LinkState").unwrap().make_ascii_uppercase();
            // libibmad adds this to a set of speeds that the specification does not list.
            fields.values_mut().for_each(|it| *it = it.replace(" (IBA extension)", ""));
            assert_eq!(port_fields(port), fields);
            let is_extended = fields["LinkSpeedExtActive"].ends_with("Gbps");
            let speed = if is_extended { "LinkSpeedExtActive" } else { "LinkSpeedActive" };
            assert_eq!(port.speed(), parsed(&fields, speed));
        }
        let rates: HashSet<_> = ports.iter().map(PortInfoRecord::rate).collect();
        assert_eq!(rates, [Rate::GBPS_10, Rate::GBPS_100].map(Some).into());

        let links = client.get_table(&LinkRecord::query())?;
        assert_eq!(links.len(), 14);
        assert_eq!(links.iter().map(link_fields).collect::<Vec<_>>(), saquery(subnet, "LR")?);

        // The manager's count rises with each sweep.
        let before = client.get(&SmInfoRecord::query())?;
        let theirs = saquery(subnet, "SMIR")?;
        let it = client.get(&SmInfoRecord::query().state(SmState::MASTER))?;
        let count = parsed(&theirs[0], "ActCount");
        assert!(before.act_count > 0 && (before.act_count..=it.act_count).contains(&count));
        let ours = fields! {
            "LID" = it.lid, "GUID" = it.guid.get(), "SM_Key" = it.sm_key, "ActCount" = count,
            "Priority" = it.priority, "SMState" = it.state.0
        };
        assert_eq!(theirs, [ours]);

        let named = |name: &str| client.nodes_named(&name.parse().unwrap()).unwrap();
        assert_eq!((named("beta").len(), named("BETA"), named("bet")), (2, named("beta"), vec![]));
        let [right, gamma] = ["right", "gamma"].map(|name| named(name)[0].lid);
        let link = client.get(&LinkRecord::query().from_lid(gamma).from_port_num(1))?;
        assert_eq!((link.to_lid, link.to_port_num), (right, 3));
        let port = client.get(&PortInfoRecord::query().lid(gamma))?;
        assert_eq!(port.master_sm_base_lid, it.lid);
        Ok(())
    })
}
