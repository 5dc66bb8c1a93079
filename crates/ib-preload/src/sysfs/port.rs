//! A port's directory: what `port_default_attrs` and its tables in the kernel's `core/sysfs.c` have.

use ib_soft::{Link, Model, Rings};
use ib_types::PKey;
use ib_verbs::abi::{LinkLayer, PortState};
use ib_verbs::{GidEntry, GidKind, PortAttributes};

use super::attribute::Attribute;
use super::layout::Layout;

/// Those of `pma_attrs_ext`. The device counts nothing, so each of them is 0.
const COUNTERS: &str = "VL15_dropped excessive_buffer_overrun_errors link_downed \
    link_error_recovery local_link_integrity_errors multicast_rcv_packets multicast_xmit_packets \
    port_rcv_constraint_errors port_rcv_data port_rcv_errors port_rcv_packets \
    port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_constraint_errors \
    port_xmit_data port_xmit_discards port_xmit_packets port_xmit_wait symbol_error \
    unicast_rcv_packets unicast_xmit_packets";

/// Those that the kernel's `mlx5/counters.c` has for the transport.
const MLX5_COUNTERS: &str = "duplicate_request implied_nak_seq_err local_ack_timeout_err \
    out_of_buffer out_of_sequence packet_seq_err req_cqe_error req_cqe_flush_error \
    req_remote_access_errors req_remote_invalid_request resp_cqe_error resp_cqe_flush_error \
    resp_local_length_error resp_remote_access_errors rnr_nak_retry_err rx_atomic_requests \
    rx_read_requests rx_write_requests";

/// Adds the port of the device with this index, at `path`.
pub(super) fn add(layout: &mut Layout, path: &str, index: u8, model: &Model) {
    let of_port = |show: fn(&PortAttributes) -> String| Attribute::OfPort(index, show);
    layout
        .at(path)
        .attribute("cap_mask", of_port(|port| format!("{:#010x}", port.capabilities.bits())))
        .text("lid", format_args!("{:#x}", model.port.lid))
        .attribute("lid_mask_count", of_port(|port| port.lmc.to_string()))
        .text("link_layer", if model.link() == Link::Roce { "Ethernet" } else { "InfiniBand" })
        .attribute("phys_state", of_port(physical_state))
        .attribute("rate", of_port(rate))
        .attribute("sm_lid", of_port(|port| format!("{:#x}", port.sm_lid)))
        .attribute("sm_sl", of_port(|port| port.sm_sl.to_string()))
        .attribute("state", of_port(|port| format!("{}: {:?}", port.state.0, port.state)));
    layout.at(&format!("{path}/pkeys")).text("0", PKey::DEFAULT);

    let mut add_table = |name, show: fn(Option<GidEntry>) -> Option<String>| {
        let path = format!("{path}/{name}");
        let mut directory = layout.at(&path);
        for entry in 0..model.gid_table_len() {
            directory.attribute(entry, Attribute::OfGid(*model, entry, show));
        }
    };
    add_table("gids", |entry| Some(entry.map(|it| it.gid).unwrap_or_default().to_string()));
    add_table("gid_attrs/ndevs", |entry| entry?.interface);
    add_table("gid_attrs/types", |entry| {
        Some(if entry?.kind == GidKind::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" }.into())
    });

    let mut add_counters = |directory, names: &str| {
        let path = format!("{path}/{directory}");
        let mut directory = layout.at(&path);
        names.split(' ').for_each(|name| _ = directory.text(name, 0));
    };
    add_counters("counters", COUNTERS);
    if model.rings == Rings::Mlx5 {
        add_counters("hw_counters", MLX5_COUNTERS);
    }
}

fn physical_state(port: &PortAttributes) -> String {
    match port.state {
        PortState::ACTIVE => "5: LinkUp",
        _ if port.link_layer == LinkLayer::ETHERNET => "3: Disabled",
        _ => "2: Polling",
    }
    .into()
}

fn rate(port: &PortAttributes) -> String {
    let gbps = port.rate().and_then(|rate| rate.mbps()).unwrap_or(0) / 1000;
    format!("{gbps} Gb/sec ({} {})", port.width, port.speed)
}
