//! What this crate reads in a frame, under the names of tshark's fields.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use anyhow::Result;
use ib_packet::cm::{IpHeader, Message, Req};
use ib_packet::sa::{PathRecord, Selector};
use ib_packet::*;
use zerocopy::big_endian::{U16, U32, U64};

#[derive(Debug)]
pub(crate) enum Value {
    Number(u64),
    Bytes(Vec<u8>),
    Address(IpAddr),
    Text(String),
}

pub(crate) type Fields = BTreeMap<String, Value>;

macro_rules! values {
    ($($($ty:ty),+ => $kind:ident($convert:expr);)*) => {$($(
        impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                let convert: fn($ty) -> _ = $convert;
                Self::$kind(convert(value))
            }
        }
    )+)*};
}

values! {
    bool, u8, u16, u32, u64 => Number(u64::from);
    Lid, PKey, Psn, QKey, Qpn, U16, U32 => Number(|it| it.get().into());
    Guid, ServiceId, U64 => Number(|it| it.get());
    Mtu, Rate, RejectReason, Selector => Number(|it| it.0.into());
    &[u8] => Bytes(|it| it.to_vec());
    Gid => Address(|it| Ipv6Addr::from(it).into());
    IpAddr => Address(|it| it);
    String => Text(|it| it);
}

/// Adds fields whose names have a prefix in common.
macro_rules! add {
    ($fields:ident, $prefix:expr; $($name:literal = $value:expr),* $(,)?) => {{
        $($fields.insert(format!("{}{}", $prefix, $name), Value::from($value));)*
    }};
}

pub(crate) fn of(frame: &Frame) -> Result<Fields> {
    let mut all = Fields::new();
    let fields = &mut all;
    let time = format!("{}.{:09}", frame.time.as_secs(), frame.time.subsec_nanos());
    add!(fields, "frame."; "number" = frame.number);
    // tshark prefers the time in an ERF header.
    if frame.link != LinkType::ERF {
        add!(fields, "frame."; "time_epoch" = time);
    }
    let Some(packet) = frame.packet()? else { return Ok(all) };
    network(fields, &packet);
    transport(fields, &packet);
    let Some(mad) = packet.mad()? else {
        // tshark counts the padding in.
        if packet.payload_len > 0 {
            add!(fields, "data."; "len" = packet.payload_len as u64 + u64::from(packet.bth.pad_count));
        }
        if packet.payload_len > 0 && packet.bth.pad_count == 0 {
            add!(fields, "data."; "data" = packet.payload);
        }
        return Ok(all);
    };
    let it = mad.header();
    add!(fields, "infiniband.mad.";
        "baseversion" = it.base_version, "mgmtclass" = mad.class().0, "method" = it.method.0,
        "classversion" = it.class_version, "status" = it.status, "transactionid" = it.tid,
        "classspecific" = it.class_specific, "attributeid" = it.attr_id,
        "attributemodifier" = it.attr_mod, "data" = mad.data());
    if let Some(message) = mad.cm()? {
        connection(fields, &message);
    }
    if let Some(message) = mad.sa()? {
        administration(fields, &message)?;
    }
    Ok(all)
}

fn network(fields: &mut Fields, packet: &Packet) {
    if let Some(id) = packet.vlan {
        add!(fields, "vlan."; "id" = id);
    }
    let grh = match packet.network {
        Network::InfiniBand { lrh, grh } => {
            add!(fields, "infiniband.lrh.";
                "vl" = lrh.vl, "lver" = lrh.version, "sl" = lrh.sl, "lnh" = lrh.next_header,
                "dlid" = lrh.dlid, "pktlen" = lrh.packet_length, "slid" = lrh.slid);
            grh
        }
        Network::RoceV1 { grh } => Some(grh),
        Network::RoceV2 { source, destination, traffic_class } => {
            add!(fields, "udp."; "srcport" = source.port(), "dstport" = destination.port());
            let (src, dst) = (source.ip(), destination.ip());
            match src.is_ipv4() {
                true => add!(fields, "ip."; "src" = src, "dst" = dst, "dsfield" = traffic_class),
                false => add!(fields, "ipv6."; "src" = src, "dst" = dst, "tclass" = traffic_class),
            }
            None
        }
    };
    if let Some(it) = grh {
        add!(fields, "infiniband.grh.";
            "tclass" = it.traffic_class(), "flowlabel" = it.flow_label(), "paylen" = it.paylen,
            "nxthdr" = it.next_hdr, "hoplmt" = it.hop_limit, "sgid" = it.sgid, "dgid" = it.dgid);
    }
}

fn transport(fields: &mut Fields, packet: &Packet) {
    let it = packet.bth;
    add!(fields, "infiniband.bth.";
        "opcode" = it.opcode.0, "se" = it.solicited, "m" = it.migrated, "padcnt" = it.pad_count,
        "tver" = it.version, "p_key" = it.pkey, "destqp" = it.dest_qpn, "a" = it.ack_request,
        "psn" = it.psn);
    macro_rules! optional {
        ($($header:ident: |$it:ident| { $($fields:tt)* })*) => {$(
            if let Some($it) = packet.$header {
                add!(fields, "infiniband."; $($fields)*);
            }
        )*};
    }
    optional! {
        ee_context: |it| { "rdeth.eecnxt" = it }
        deth: |it| { "deth.q_key" = it.qkey, "deth.srcqp" = it.source_qpn }
        reth: |it| { "reth.va" = it.address, "reth.r_key" = it.rkey, "reth.dmalen" = it.length }
        atomic_eth: |it| {
            "reth.va" = it.address, "reth.r_key" = it.rkey,
            "atomiceth.swapdt" = it.swap_or_add, "atomiceth.cmpdt" = it.compare
        }
        aeth: |it| { "aeth.syndrome" = it.syndrome, "aeth.msn" = it.msn }
        atomic_original: |it| { "atomicacketh.origremdt" = it }
        immediate: |it| { "immdt" = &it.to_be_bytes()[..] }
        invalidate_rkey: |it| { "ieth" = &it.to_be_bytes()[..] }
        icrc: |it| { "invariant.crc" = u32::from_be_bytes(it) }
    }
}

/// tshark has no fields for the other messages.
fn connection(fields: &mut Fields, message: &Message) {
    match message {
        Message::Req(it) => request(fields, it, message),
        Message::Rep(it) => add!(fields, "infiniband.cm.rep";
            "" = it.local_comm_id, ".remotecommid" = it.remote_comm_id, ".srq" = it.srq,
            ".localqkey" = it.local_qkey, ".localqpn" = it.local_qpn, ".localeecn" = it.local_eecn,
            ".startpsn" = it.starting_psn, ".respres" = it.responder_resources,
            ".initdepth" = it.initiator_depth, ".tgtackdelay" = it.target_ack_delay,
            ".failoveracc" = it.failover_accepted, ".e2eflowctrl" = it.end_to_end_flow_control,
            ".rnrretrcount" = it.rnr_retry_count, ".localcaguid" = it.local_ca_guid,
            ".private" = &it.private_data[..]),
        Message::Rtu(it) => add!(fields, "infiniband.cm.rtu.";
            "localcommid" = it.local_comm_id, "remotecommid" = it.remote_comm_id,
            "private" = &it.private_data[..]),
        Message::Rej(it) => add!(fields, "infiniband.cm.rej.";
            "localcommid" = it.local_comm_id, "remotecommid" = it.remote_comm_id,
            "msgrej" = it.message_rejected, "rejinfolen" = it.info_length, "reason" = it.reason,
            "ari" = &it.info[..], "private" = &it.private_data[..]),
        Message::Dreq(it) => add!(fields, "infiniband.cm.";
            "dreq.localcommid" = it.local_comm_id, "dreq.remotecommid" = it.remote_comm_id,
            "req.remoteqpneecn" = it.remote_qpn, "dreq.private" = &it.private_data[..]),
        Message::Drep(it) => add!(fields, "infiniband.cm.drsp.";
            "localcommid" = it.local_comm_id, "remotecommid" = it.remote_comm_id,
            "private" = &it.private_data[..]),
        _ => {}
    }
}

fn request(fields: &mut Fields, it: &Req, message: &Message) {
    add!(fields, "infiniband.cm.req";
        "" = it.local_comm_id, ".serviceid" = it.service_id, ".localcaguid" = it.local_ca_guid,
        ".localqkey" = it.local_qkey, ".localqpn" = it.local_qpn, ".localeecn" = it.local_eecn,
        ".responderres" = it.responder_resources, ".initdepth" = it.initiator_depth,
        ".remoteeecn" = it.remote_eecn, ".remoteresptout" = it.remote_cm_response_timeout,
        ".transpsvctype" = it.transport_service_type, ".e2eflowctrl" = it.end_to_end_flow_control,
        ".startpsn" = it.starting_psn, ".localresptout" = it.local_cm_response_timeout,
        ".retrcount" = it.retry_count, ".pkey" = it.pkey, ".pppmtu" = it.path_mtu,
        ".rdcexist" = it.rdc_exists, ".rnrretrcount" = it.rnr_retry_count, ".srq" = it.srq,
        ".maxcmretr" = it.max_cm_retries, ".ext_transport" = it.extended_transport_type);
    for (prefix, path) in [("prim", it.primary), ("alt", it.alternate)] {
        // tshark 4.0 has only the top 12 bits of the flow label, and takes the rate from those too.
        // `compat-harness` compares both with the kernel's.
        add!(fields, format!("infiniband.cm.req.{prefix}_");
            "locallid" = path.local_lid, "remotelid" = path.remote_lid, "sl" = path.sl,
            "flowlabel" = path.flow_label >> 8, "hoplim" = path.hop_limit,
            "tfcclass" = path.traffic_class, "subnetlocal" = path.subnet_local,
            "localacktout" = path.local_ack_timeout);
    }
    add!(fields, "infiniband.cm.req.alt_";
        "localgid" = &it.alternate.local_gid.get()[..],
        "remotegid" = &it.alternate.remote_gid.get()[..]);
    let (local, remote) = (it.primary.local_gid.to_ip(), it.primary.remote_gid.to_ip());
    match local.is_ipv4() {
        true => {
            add!(fields, "infiniband.cm.req.prim_"; "localgid_ipv4" = local, "remotegid_ipv4" = remote)
        }
        false => add!(fields, "infiniband.cm.req.prim_"; "localgid" = local, "remotegid" = remote),
    }
    let Some((from, to)) = message.ip_addresses() else {
        return add!(fields, "infiniband.cm.req."; "private" = &it.private_data[..]);
    };
    add!(fields, "infiniband.cm.req.";
        "ip_cm.sport" = from.port(), "serviceid.dport" = to.port(),
        "ip_cm.private" = IpHeader::split(&it.private_data).unwrap().1);
    match from.is_ipv4() {
        true => add!(fields, "infiniband.cm.req.ip_cm."; "sip4" = from.ip(), "dip4" = to.ip()),
        false => add!(fields, "infiniband.cm.req.ip_cm."; "sip6" = from.ip(), "dip6" = to.ip()),
    }
}

/// tshark reads only the first record of a table.
fn administration(fields: &mut Fields, message: &SaMessage) -> Result<()> {
    let (it, rmpp) = (message.packet(), message.packet().rmpp_hdr);
    add!(fields, "infiniband.";
        "sa.smkey" = u64::from_be_bytes(it.sm_key), "sa.attributeoffset" = it.attr_offset,
        "sa.componentmask" = it.comp_mask, "rmpp.rmppversion" = rmpp.rmpp_version,
        "rmpp.rmpptype" = rmpp.rmpp_type, "rmpp.rmppstatus" = rmpp.rmpp_status);
    if let Some(segment) = message.segment() {
        add!(fields, "infiniband.rmpp."; "segmentnumber" = segment, "payloadlength" = rmpp.paylen_newwin);
    }
    if let Some(it) = message.records::<PathRecord>()?.next() {
        add!(fields, "infiniband.pathrecord.";
            "dgid" = it.dgid, "sgid" = it.sgid, "dlid" = it.dlid, "slid" = it.slid,
            "rawtraffic" = it.raw_traffic, "flowlabel" = it.flow_label, "hoplimit" = it.hop_limit,
            "tclass" = it.traffic_class, "reversible" = it.reversible, "numbpath" = it.numb_path,
            "p_key" = it.pkey, "sl" = it.sl, "mtuselector" = it.mtu_selector, "mtu" = it.mtu,
            "rateselector" = it.rate_selector, "rate" = it.rate, "preference" = it.preference,
            "packetlifetimeselector" = it.packet_life_time_selector,
            "packetlifetime" = it.packet_life_time);
    }
    Ok(())
}
