//! Parsing and printing, against the formats in the sources of Linux's sysfs, rdma-core's tools,
//! perftest and OpenSM.

use std::fmt::{Debug, Display};
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ib_types::*;
use zerocopy::IntoBytes;

/// `value` prints as the first of `good`, parses from all of them, and from none of `bad`.
#[track_caller]
fn check<T>(value: T, good: &[&str], bad: &[&str])
where
    T: FromStr<Err = ParseError> + Display + Debug + PartialEq + Copy,
{
    assert_eq!(value.to_string(), good[0]);
    assert_eq!(format!("{value:>44}"), format!("{:>44}", good[0]));
    for text in good {
        assert_eq!(text.parse(), Ok(value), "{text:?}");
        assert_eq!(format!(" \t{text}\n").parse(), Ok(value), "{text:?} in spaces");
    }
    for text in bad.iter().chain(&["", " ", "0x", "+1", "-1", "é", "(", "()", &"9".repeat(99)]) {
        assert!(text.parse::<T>().is_err(), "{text:?} parses");
    }
}

const PORT: Guid = Guid::new(0x0002_c903_00a1_b2c3);

#[test]
fn gid() {
    let good = [
        "fe80:0000:0000:0000:0002:c903:00a1:b2c3",
        "FE80::2:C903:A1:B2C3",
        "fe800000000000000002c90300a1b2c3",
        "0xfe800000000000000002c90300a1b2c3",
        "0xfe80000000000000:0x0002c90300a1b2c3",
        "0xfe80000000000000 : 0x0002c90300a1b2c3",
        "fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c3",
        "254:128:00:00:00:00:00:00:00:02:201:03:00:161:178:195",
        "fe80:0000:0000:0000:0002:c903:00a1:b2c3, RoCE v1",
        "fe80::2:c903:a1:b2c3, RoCE v2",
    ];
    let bad = [
        "fe80",
        "fe80::1::2",
        "0002:c903:00a1:b2c3",
        "fe80:0:0:0:0:0:0:12345",
        "10.0.0",
        "0x1:0x2",
        "254:128:00:00:00:00:00:00:00:02:201:03:00:161:178",
        "254:128:00:00:00:00:00:00:00:02:201:03:00:161:178:195:00",
        "254:128:00:00:00:00:00:00:00:02:201:03:00:161:178:256",
        "254:128:00:00:00:00:00:00:00:02:c9:03:00:161:178:195",
    ];
    check(Gid::link_local(PORT), &good, &bad);
    assert_eq!(format!("{:#}", Gid::link_local(PORT)), "fe80::2:c903:a1:b2c3");
}

#[test]
fn gid_of_an_ipv4_address() {
    let ip = Ipv4Addr::new(192, 168, 1, 70);
    let good = ["0000:0000:0000:0000:0000:ffff:c0a8:0146", "::ffff:192.168.1.70", "192.168.1.70"];
    check(Gid::from(ip), &good, &["192.168.1.256"]);
    assert_eq!("00:00:00:00:00:00:00:00:00:00:255:255:192:168:01:70".parse(), Ok(Gid::from(ip)));
    assert_eq!(Gid::from(ip).to_ip(), IpAddr::V4(ip));
}

#[test]
fn gid_parts_and_kinds() {
    let gid = |text: &str| text.parse::<Gid>().unwrap();
    let site = Gid::from_parts(0xfec0 << 48 | 1, PORT);
    assert_eq!(site, gid("fec0:0:0:1:2:c903:a1:b2c3"));
    assert_eq!((site.subnet_prefix(), site.interface_id()), (0xfec0_0000_0000_0001, PORT));
    assert!(gid("fe80::1").is_link_local() && !site.is_link_local());
    assert!(gid("::").is_zero() && !gid("fe80::").is_zero());
    assert!(gid("ff12:401b:ffff::ffff:ffff").is_multicast() && gid("224.0.0.1").is_multicast());
    assert!(!site.is_multicast() && !gid("10.0.0.1").is_multicast());
}

#[test]
fn guid() {
    let good = [
        "0002:c903:00a1:b2c3",
        "0x0002c90300a1b2c3",
        "0002C90300A1B2C3",
        "0X2c90300a1b2c3",
        "00:02:c9:03:00:a1:b2:c3",
    ];
    check(
        PORT,
        &good,
        &["0002:c903:00a1", "0002:c903::b2c3", "0002:c903:00a1:b2c34", "10002c90300a1b2c3"],
    );
    assert_eq!(format!("{PORT:#018x}"), "0x0002c90300a1b2c3");
}

#[test]
fn service_id() {
    // rping's port, in the TCP port space.
    let id = ServiceId::from_port(0x0106, 7174);
    check(id, &["0x0000000001061c06", "1061C06"], &["port"]);
    assert_eq!((id.port_space(), id.port()), (0x0106, 7174));
}

#[test]
fn identifiers_on_the_wire_are_big_endian() {
    assert_eq!(PORT.as_bytes(), [0, 2, 0xc9, 3, 0, 0xa1, 0xb2, 0xc3]);
    assert_eq!(ServiceId::new(0x0106_1c06).as_bytes(), [0, 0, 0, 0, 1, 6, 0x1c, 6]);
    assert_eq!(Gid::link_local(PORT).as_bytes()[..2], [0xfe, 0x80]);
    assert!(Guid::new(0x100) > Guid::new(0xff));
}

#[test]
fn small_numbers() {
    check(Lid::new(26), &["26", "0x1a", "0x001A", "001A", "LID:001A"], &["1a", "65536", "0x10000"]);
    check(PKey::new(0x8001), &["0x8001", "8001"], &["0x18001"]);
    check(QKey::new(0x0b1b), &["0x00000b1b", "0xb1b", "B1B"], &["0x100000000"]);
    check(Qpn::new(0x11), &["0x000011", "17"], &["0x1000000", "16777216"]);
    check(Psn::MAX, &["0xffffff", "16777215"], &["0x1000000"]);
    assert_eq!(format!("{:?}", Lid::new(26)), "Lid(26)");
}

#[test]
fn what_the_numbers_mean() {
    let kinds = |lid| (Lid::new(lid).is_unicast(), Lid::new(lid).is_multicast());
    let (neither, unicast, multicast) = ((false, false), (true, false), (false, true));
    assert_eq!(
        [0, 1, 0xbfff, 0xc000, 0xfffe, 0xffff].map(kinds),
        [neither, unicast, unicast, multicast, multicast, neither]
    );

    let talk = |(a, b)| PKey::new(a).matches(PKey::new(b));
    let pairs =
        [(0xffff, 0x7fff), (0x0001, 0x8001), (0x7fff, 0x7fff), (0x8001, 0x8002), (0x8000, 0x8000)];
    assert_eq!(pairs.map(talk), [true, true, false, false, false]);

    assert!(QKey::GSI.is_controlled() && !QKey::new(0x1111_1111).is_controlled());
    assert_eq!(Psn::MAX.wrapping_add(2), Psn::new(1));
}

#[test]
fn mtu() {
    let good = ["4096", "4096 (5)", "4096[B]", "4k", "4 KiB", "0x85"];
    check(Mtu::MTU_4096, &good, &["4096 (3)", "5", "1500", "16384", "3K", "4096 bits"]);
    check(Mtu(6), &["8192", "invalid MTU (6)"], &[]);
    check(Mtu(7), &["10240", "10240 (7)"], &[]);
    check(Mtu(0), &["unknown (0)", "invalid MTU (0)", "?(0)"], &["unknown (256)"]);
    let sizes = [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|code| Mtu(code).bytes().unwrap_or(0));
    assert_eq!(sizes, [0, 256, 512, 1024, 2048, 4096, 8192, 10240, 0]);
}

#[test]
fn rate() {
    check(
        Rate::GBPS_2_5,
        &["2.5 Gb/sec", "2.5", "2.5 Gb/sec (1X SDR)"],
        &["2.50", "2.", ".5", "2.5 Mb/sec"],
    );
    check(Rate::GBPS_56, &["56 Gb/sec", "56", "56 Gb/sec (4X FDR)", "56.0 gbps", "56G"], &["57"]);
    check(Rate::GBPS_800, &["800 Gb/sec", "800 Gb/sec (4X XDR)"], &[]);
    let good = ["100 Gb/sec", "100 Gb/sec (4X EDR)", "100 Gb/sec (2X HDR)", "4xEDR", "0x90"];
    check(Rate::GBPS_100, &good, &["100 Gb/sec (4X HDR)", "100 GB/s", "4x", "EDR"]);
    check(Rate::GBPS_40, &["40 Gb/sec", "40 (FDR10)", "40 Gb/sec (4X FDR10)"], &[]);
    check(Rate::GBPS_10, &["10 Gb/sec", "10 Gb/sec (4X)", "0x83"], &[]);
    check(Rate::MAX, &["max", "MAX"], &[]);
    check(Rate(99), &["unknown (99)"], &[]);
}

/// The harness ties the names to `enum ibv_rate`, and this ties the speeds to the names.
#[test]
fn every_rate_is_what_its_name_says() {
    for rate in (0..=255).map(Rate) {
        let gbps = rate.name().and_then(|name| name.strip_prefix("GBPS_"));
        let mbps =
            gbps.map(|gbps| (gbps.replace('_', ".").parse::<f64>().unwrap() * 1000.0) as u32);
        assert_eq!(rate.mbps(), mbps, "{rate:?}");
        assert_eq!(rate.to_string().parse(), Ok(rate));
    }
}

#[test]
fn width_and_speed() {
    check(LinkWidth::X2, &["2X", "2x", "2", "2X (16)"], &["2X (2)", "3X"]);
    check(LinkSpeed::XDR, &["XDR", "xdr", "200.0 Gbps (256)", "200"], &["200.0 Gbps (32)", "ZDR"]);
    check(LinkSpeed::QDR, &["QDR", "10.0 Gbps (4)", "10.0 Gbps"], &[]);
    check(LinkSpeed::FDR10, &["FDR10", "10.0 Gbps (8)"], &[]);
    check(LinkSpeed(3), &["unknown (3)", "invalid speed (3)", "undefined (3)"], &[]);
    check(LinkWidth::X4, &["4X", "4x ", "100 Gb/sec (4X EDR)", "4xSDR"], &["50 Gb/sec (4X EDR)"]);
    check(LinkWidth(0), &["unknown (0)", "invalid widthX (0)", "undefined (0)"], &[]);
    check(LinkSpeed::EDR, &["EDR", "25.78125 Gbps", "25", "100 Gb/sec (4X EDR)", "4xEDR"], &["4X"]);
    check(LinkSpeed::SDR, &["SDR", "2.5", "10 Gb/sec (4X)", "10 Gb/sec (4X SDR)"], &[]);
    let signalling = ["14.0625 Gbps", "53.125 Gbps", "106.25 Gbps", "212.5 Gbps"];
    let names = signalling.map(|it| it.parse::<LinkSpeed>().unwrap().to_string());
    assert_eq!(names, ["FDR", "HDR", "NDR", "XDR"]);

    // As `ibv_devinfo` and the kernel's `rate_show` have them.
    let lanes = [0, 1, 2, 3, 4, 8, 16, 32].map(|code| LinkWidth(code).lanes().unwrap_or(0));
    assert_eq!(lanes, [0, 1, 4, 0, 8, 12, 2, 0]);
    let tenths = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
        .map(|bit| LinkSpeed(1 << bit).lane_mbps().unwrap_or(0) / 100);
    assert_eq!(tenths, [25, 50, 100, 100, 140, 250, 500, 1000, 2000, 0]);
    assert_eq!(Rate::of_link(LinkWidth::X4, LinkSpeed::XDR), Some(Rate::GBPS_800));
    assert_eq!(Rate::of_link(LinkWidth::X8, LinkSpeed::XDR), Some(Rate(25)));
    assert_eq!(Rate::of_link(LinkWidth(0), LinkSpeed::EDR), None);
}

#[test]
fn an_error_says_what_would_do() {
    let error = "1500".parse::<Mtu>().unwrap_err();
    assert_eq!(
        error.to_string(),
        "invalid MTU: expected 256, 512, 1024, 2048 or 4096, or on Omni-Path 8192 or 10240"
    );
}

#[test]
fn states_and_link_layers() {
    let good = ["ACTIVE", "4: ACTIVE", "PORT_ACTIVE (4)", "Active", "active", "ACT", "4"];
    check(PortState::ACTIVE, &good, &["1: ACTIVE", "PORT_ACTIVE (1)", "up", "260", "4:"]);
    let good = ["INIT", "2: INIT", "PORT_INIT (2)", "Initializing", "Initialize", "INI"];
    check(PortState::INIT, &good, &[]);
    check(PortState::ACTIVE_DEFER, &["ACTIVE_DEFER", "5: ACTIVE_DEFER", "invalid state (5)"], &[]);
    check(PortState(9), &["unknown (9)", "9: UNKNOWN", "?(9)"], &["unknown"]);

    check(PhysState::LINK_UP, &["LinkUp", "5: LinkUp", "LINK_UP (5)", "link up"], &["2: LinkUp"]);
    check(PhysState::PHY_TEST, &["PhyTest", "7: Phy Test", "PHY TEST (7)"], &[]);
    let good = ["PortConfigurationTraining", "PORT_CONFIGURATION TRAINNING (4)"];
    check(PhysState::PORT_CONFIGURATION_TRAINING, &good, &[]);
    let good = ["NoChange", "No state change", "0: <unknown>", "invalid physical state (0)"];
    check(PhysState(0), &good, &[]);

    check(LinkLayer::INFINIBAND, &["InfiniBand", "IB", "infiniband"], &["iWARP"]);
    check(LinkLayer::ETHERNET, &["Ethernet"], &[]);
    check(LinkLayer::UNSPECIFIED, &["Unspecified", "Unknown"], &[]);
}

#[test]
fn text_with_two_readings_is_refused_with_the_reason() {
    #[track_caller]
    fn refused<T: FromStr<Err = ParseError> + Debug>(text: &str, reason: &str) {
        let error = text.parse::<T>().unwrap_err();
        assert!(error.is_ambiguous() && error.to_string().contains(reason), "{error}");
    }
    let bytes = "32:01:04:00:00:00:00:00:00:00:00:00:00:00:00:16";
    refused::<Gid>(bytes, "may be decimal, as perftest prints them, or hex");
    assert_eq!(format!("0x{bytes}").parse::<Gid>(), "3201:400::16".parse());
    assert_eq!("00:00:00:00:00:00:00:00:00:00:00:00:00:00:00:01".parse::<Gid>(), "::1".parse());
    refused::<Lid>("0014", "put 0x before hex");
    refused::<Qpn>("000011", "put 0x before hex");
    assert_eq!(["0008", "0000", "LID:0014"].map(str::parse), [8, 0, 20].map(|it| Ok(Lid::new(it))));
    refused::<Mtu>("5", "is a code");
    refused::<Mtu>("0x44", "selector");
    refused::<Rate>("0x10", "selector");
}
