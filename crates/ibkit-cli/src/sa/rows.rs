//! Each kind of record as a row. `--json` has the fields that a row leaves out.

use std::collections::HashMap;

use anyhow::Result;
use ibkit::sa::{
    Client, LinkRecord, McMemberRecord, Name, NodeRecord, PathRecord, PortInfoRecord, Record,
    ServiceRecord, SmInfoRecord,
};
use ibkit::{Guid, Lid, PortState, Rate};

use crate::output::Table;

/// What stands for a value that a record does not have, so that every row has every column.
const NONE: &str = "-";

/// A table of `records` with these columns. Text from the subnet is a [`Name`], which prints no
/// control characters.
macro_rules! table {
    ($records:expr, |$it:ident| $($title:literal = $cell:expr),+) => {
        Table::new([$($title),+], $records.iter().map(|$it| [$($cell.to_string()),+]))
    };
}

/// The nodes' descriptions, by their ports' first LIDs.
pub(super) struct Names(HashMap<Lid, Name>);

impl Names {
    pub(super) fn fetch(client: &Client) -> Result<Self> {
        let nodes = client.get_table(&NodeRecord::query())?;
        Ok(Self(nodes.iter().map(|node| (node.lid, node.node_desc)).collect()))
    }

    fn of(&self, lid: Lid) -> String {
        self.0.get(&lid).map_or(NONE.into(), Name::to_string)
    }
}

fn guid(guid: Guid) -> String {
    format!("{guid:#018x}")
}

/// One word, as in `ibstat`.
fn gbps(rate: Option<Rate>) -> String {
    rate.and_then(Rate::mbps).map_or(NONE.into(), |mbps| (f64::from(mbps) / 1e3).to_string())
}

pub(crate) fn paths(records: &[PathRecord]) -> Table {
    table! { records, |it|
        "SLID" = it.slid, "DLID" = it.dlid, "SGID" = format!("{:#}", it.sgid),
        "DGID" = format!("{:#}", it.dgid), "P_Key" = it.pkey, "SL" = it.sl, "MTU" = it.mtu,
        "Gb/s" = gbps(Some(it.rate)), "LIFE" = it.packet_life_time, "HOPS" = it.hop_limit,
        "TCLASS" = it.traffic_class
    }
}

pub(super) fn members(records: &[McMemberRecord]) -> Table {
    table! { records, |it|
        "MGID" = format!("{:#}", it.mgid), "MLID" = format!("{:#06x}", it.mlid),
        "P_Key" = it.pkey, "Q_Key" = it.qkey, "SL" = it.sl, "MTU" = it.mtu,
        "Gb/s" = gbps(Some(it.rate)),
        "MEMBER" = if it.port_gid.is_zero() { NONE.into() } else { format!("{:#}", it.port_gid) },
        "STATE" = if it.join_state.is_empty() { NONE.into() } else { it.join_state.to_string() }
    }
}

pub(super) fn services(records: &[ServiceRecord]) -> Table {
    let lease = |seconds| match seconds {
        ServiceRecord::FOREVER => "forever".into(),
        seconds => format!("{seconds}s"),
    };
    table! { records, |it|
        "ID" = it.id, "GID" = format!("{:#}", it.gid), "P_Key" = it.pkey, "LEASE" = lease(it.lease),
        "DATA8" = format!("{:032x}", u128::from_be_bytes(it.data8)), "NAME" = it.name
    }
}

pub(super) fn nodes(records: &[NodeRecord]) -> Table {
    table! { records, |it|
        "LID" = it.lid, "TYPE" = it.node_type, "PORT" = it.port_num, "PORTS" = it.num_ports,
        "NODE_GUID" = guid(it.node_guid), "PORT_GUID" = guid(it.port_guid), "NAME" = it.node_desc
    }
}

pub(super) fn ports(records: &[PortInfoRecord], names: &Names) -> Table {
    // A port that is down keeps the width and the speed that it last had, or anything.
    let if_up = |it: &PortInfoRecord, text: String| match it.port_state {
        PortState::DOWN => NONE.into(),
        _ => text,
    };
    table! { records, |it|
        "LID" = it.lid, "PORT" = it.port_num, "STATE" = it.port_state, "PHYS" = it.phys_state,
        "WIDTH" = if_up(it, it.link_width_active.to_string()),
        "SPEED" = if_up(it, it.speed().to_string()), "Gb/s" = if_up(it, gbps(it.rate())),
        "MTU" = it.neighbor_mtu.bytes().map_or(NONE.into(), |it| it.to_string()), "LMC" = it.lmc,
        "SM_LID" = match it.master_sm_base_lid.get() { 0 => NONE.into(), lid => lid.to_string() },
        "NAME" = names.of(it.lid)
    }
}

pub(super) fn links(records: &[LinkRecord], names: &Names) -> Table {
    table! { records, |it|
        "FROM_LID" = it.from_lid, "FROM_PORT" = it.from_port_num, "TO_LID" = it.to_lid,
        "TO_PORT" = it.to_port_num, "FROM" = names.of(it.from_lid), "TO" = names.of(it.to_lid)
    }
}

pub(super) fn managers(records: &[SmInfoRecord], names: &Names) -> Table {
    table! { records, |it|
        "LID" = it.lid, "GUID" = guid(it.guid), "STATE" = it.state, "PRIORITY" = it.priority,
        "ACTIVITY" = it.act_count, "NAME" = names.of(it.lid)
    }
}
