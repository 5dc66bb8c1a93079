//! What queue pairs that are joined by hand agree on, and the way back to a datagram's sender.

use ib_types::{Gid, Lid, QKey};
use ib_verbs::GidKind::{RoceV1, RoceV2};
use ib_verbs::abi::{Wc, WcFlags};
use ib_verbs::{
    ErrorKind, GidEntry, GidOwner, GlobalRoute, Grh, Origin, QpOptions, Request, Result,
};

use crate::stand_in::*;

const QKEY: QKey = QKey::new(7);

#[test]
fn neither_end_starts_more_reads_than_the_other_serves() -> Result<()> {
    let (pd, depth) = (embedded()?, |n| QpOptions::rc().read_depth(n));
    for (options, agreed) in [
        ([QpOptions::rc(), depth(2)], 2),
        ([depth(64), QpOptions::rc()], 16),
        ([depth(64), depth(32)], 32),
    ] {
        for link in connected(&pd, options)? {
            let status = link.query()?;
            assert_eq!(status.initiator_depth, agreed);
            assert_eq!(status.responder_resources, link.address()?.read_depth);
        }
    }
    Ok(())
}

#[test]
fn a_service_level_beyond_15_is_refused() -> Result<()> {
    let error = connected(&embedded()?, [QpOptions::rc().service_level(16), QpOptions::rc()]);
    assert!(error.unwrap_err().to_string().contains("service level is 16"));
    Ok(())
}

#[test]
fn a_datagram_is_answered_on_infiniband_with_a_grh_and_without() -> Result<()> {
    let pd = embedded()?;
    let mut client = pd.create_connection(&QpOptions::ud(QKEY).service_level(3))?;
    let mut server = pd.create_connection(&QpOptions::ud(QKEY))?;
    let to = server.address()?;
    let local = client.path_to(&to)?;
    let mut route = GlobalRoute::new(to.gid, 0);
    (route.traffic_class, route.flow_label, route.hop_limit) = (0x6b, 0xabcde, 1);
    for path in [local, local.via(route)] {
        client.recv.post(pd.buffer(64)?)?;
        server.recv.post(pd.buffer(64)?)?;
        let there = pd.create_ah(&path)?;
        client.send.post(Request::datagram(pd.buffer(4)?, &there, to.qpn, QKEY))?;
        let question = server.recv.wait(PATIENCE)?;
        let origin = question.origin();
        let back = server.reply_ah(origin, &question.finish()?)?;
        server.send.post(Request::datagram(pd.buffer(8)?, &back, origin.qpn, QKEY))?;

        let answer = client.recv.wait(PATIENCE)?;
        assert_eq!((answer.origin().sl, answer.has_grh()), (3, path.global.is_some()));
        let answer = answer.finish()?;
        let (grh, payload) = Grh::split(&answer).unwrap();
        assert_eq!(payload.len(), 8);
        if path.global.is_some() {
            assert_eq!((grh.version_tclass_flow.get(), grh.hop_limit), (0x66ba_bcde, 255));
        }
    }
    Ok(())
}

fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

/// A GRH or an IPv6 header, with the traffic class 0x6b and the flow label 0x12345.
fn long_header(next: u8, from: &str, to: &str) -> Vec<u8> {
    let octets = |text: &str| zerocopy::IntoBytes::as_bytes(&gid(text)).to_vec();
    [&[0x66, 0xb1, 0x23, 0x45, 0, 32, next, 1][..], &octets(from), &octets(to)].concat()
}

#[test]
fn a_reply_on_roce_leaves_from_the_gid_and_the_version_that_was_asked() -> Result<()> {
    let addresses = ["fe80::1", "2001:db8::4500:1", "192.168.0.7", "192.168.0.199"];
    let entries = addresses.into_iter().flat_map(|it| [(it, RoceV1), (it, RoceV2)]);
    let table = (0..).zip(entries).map(|(n, (it, kind))| GidEntry::new(n, gid(it), kind));
    let (device, _) = StandIn::device(&[Port { roce: Some(table.collect()), ..Port::UP }])?;
    let pd = device.open()?.create_pd()?;
    let server = pd.create_connection(&QpOptions::ud(QKEY))?;
    let origin = Origin::from(&Wc { wc_flags: WcFlags::GRH, ..Wc::default() });

    // From 192.168.0.1 to 192.168.0.199, with DSCP 26 and a mark of congestion.
    let ipv4 = *b"\x45\x6b\x00\x73\x00\x00\x40\x00\x40\x11\xb7\xf6\xc0\xa8\x00\x01\xc0\xa8\x00\xc7";
    let to_group = [&ipv4[..16], &[239, 1, 1, 1]].concat();
    let stale = &long_header(17, "fe80::2", "fe80::1")[..20];
    // Its byte 20 is that of an IPv4 header.
    let lookalike = "2001:db8::4500:2";
    for (header, sender, index, class, flow) in [
        ([&[0; 20], &ipv4[..]].concat(), "192.168.0.1", 7, 0x68, 0),
        ([stale, &ipv4].concat(), "192.168.0.1", 7, 0x68, 0),
        ([&[0; 20], &to_group[..]].concat(), "192.168.0.1", 5, 0x68, 0),
        (long_header(17, lookalike, addresses[1]), lookalike, 3, 0x68, 0x12345),
        (long_header(17, "fe80::2", "ff02::5"), "fe80::2", 1, 0x68, 0x12345),
        (long_header(17, lookalike, "ff0e::5"), lookalike, 3, 0x68, 0x12345),
        (long_header(0x1b, "fe80::2", "fe80::1"), "fe80::2", 0, 0x6b, 0x12345),
        (long_header(0x1b, "192.168.0.1", addresses[3]), "192.168.0.1", 6, 0x6b, 0x12345),
    ] {
        let route = server.reply_path(origin, &header)?.global.unwrap();
        let found = (route.dgid, route.sgid_index, route.traffic_class, route.flow_label);
        assert_eq!(found, (gid(sender), index, class, flow), "{header:x?}");
    }

    let own_class = pd.create_connection(&QpOptions::ud(QKEY).traffic_class(8).service_level(1))?;
    let path = own_class.reply_path(origin, &long_header(17, "fe80::2", "fe80::1"))?;
    assert_eq!((path.sl, path.global.unwrap().traffic_class), (1, 8));
    for (header, kind) in [
        (long_header(17, "fe80::2", "fe80::3"), ErrorKind::NotFound),
        (vec![0; 40], ErrorKind::InvalidInput),
        (ipv4.into(), ErrorKind::InvalidInput),
    ] {
        assert_eq!(server.reply_path(origin, &header).unwrap_err().kind(), kind);
    }
    Ok(())
}

#[test]
fn a_reply_leaves_from_the_lid_that_was_asked() -> Result<()> {
    let server = embedded()?.create_connection(&QpOptions::ud(QKEY))?;
    let wc = Wc { slid: Lid::new(9), dlid_path_bits: 3, ..Wc::default() };
    let path = server.reply_path(Origin::from(&wc), &[])?;
    assert_eq!((path.dlid, path.source_path_bits, path.global), (Lid::new(9), 3, None));
    Ok(())
}

#[test]
fn a_container_with_no_address_on_the_adapter_has_the_hosts_best_gid() -> Result<()> {
    let hosts =
        [("fe80::1", RoceV2), ("fe80::1", RoceV1), ("10.0.0.1", RoceV1), ("10.0.0.1", RoceV2)];
    for (count, best) in [(2, 1), (4, 3)] {
        let table = (0..count).zip(hosts).map(|(index, (address, kind))| {
            let mut entry = GidEntry::new(index, gid(address), kind);
            entry.owner = GidOwner::Foreign;
            entry
        });
        let (device, _) = StandIn::device(&[Port { roce: Some(table.collect()), ..Port::UP }])?;
        assert_eq!(device.open()?.default_gid(1)?.index, best);
    }
    Ok(())
}
