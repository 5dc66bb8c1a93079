//! Frames and files that are cut short, malformed, or of something else.

use std::io::ErrorKind;

use anyhow::Result;
use fastrand::Rng;
use ib_packet::*;

use crate::build::*;
use crate::links::{frames, noise};

#[test]
fn a_cut_names_its_header_or_shortens_the_payload() {
    let mut named = Vec::new();
    for (link, frame) in frames(&noise(&mut Rng::with_seed(4), 0x0b)) {
        let whole = Packet::parse(link, &frame).unwrap().unwrap();
        let start = whole.payload.as_ptr().addr() - frame.as_ptr().addr();
        let mut headers = Vec::new();
        for len in 0..frame.len() {
            match Packet::parse(link, &frame[..len]) {
                Ok(Some(cut)) if len >= start => {
                    assert_eq!((cut.reth, cut.payload_len), (whole.reth, whole.payload_len));
                    assert_eq!(cut.payload, &whole.payload[..whole.payload_len.min(len - start)]);
                }
                Err(Error::Truncated { header, .. }) if len < start => {
                    headers.push(format!("{header:?}"))
                }
                other => panic!("{len} bytes of {link:?}: {other:?}"),
            }
        }
        headers.dedup();
        named.push(headers.join(" ").replace(" Bth Reth ImmDt", ""));
    }
    let expected = [
        "Erf Lrh",
        "Erf Lrh Grh",
        "Erf Lrh",
        "Erf Ethernet Ip Udp",
        "Ethernet Grh",
        "Ethernet Vlan Grh",
        "Ethernet Vlan Ip Udp",
        "Ethernet Vlan Ip Udp",
        "Cooked Grh",
        "Ip Udp",
        "Ip Udp",
        "Lrh Grh",
    ];
    assert_eq!(named, expected);
}

#[test]
fn what_is_malformed_is_named() {
    let error = |link, frame: &[u8]| {
        Packet::parse(link, frame).and_then(|it| it.unwrap().mad()).unwrap_err().to_string()
    };
    let native = |transport: &[u8]| error(LinkType::INFINIBAND, &local(2, transport));
    let no_room = "is malformed: its length leaves no room for a BTH and an ICRC";
    assert_eq!(native(&[4; 12]), format!("the LRH {no_room}"));
    assert_eq!(
        error(LinkType::RAW, &udp(true, 4791, &[4; 15])),
        format!("the UDP header {no_room}")
    );
    assert_eq!(native(&[0x0a; 24]), "the RETH is cut short: it has 8 bytes of 16");
    assert_eq!(
        native(&[0x11; 20]),
        "the BTH is malformed: it counts more padding than there is payload"
    );
    assert_eq!(native(&datagram(&[0; 100])), "the MAD is cut short: it has 100 bytes of 256");
    assert!(error(LinkType::RAW, &[0x41; 60]).starts_with("the IP header is malformed"));
    assert!(error(LinkType(105), &[0; 60]).starts_with("link type 105 is none of"));
}

#[test]
fn other_traffic_is_no_packet_and_no_error() {
    let (mut tcp, mut fragment) = (udp(false, 4791, &[0; 4]), udp(false, 4791, &[4; 40]));
    (tcp[9], fragment[6]) = (6, 0x20);
    for (link, frame) in [
        (LinkType::RAW, udp(false, 53, &[4; 40])),
        (LinkType::RAW, tcp),
        (LinkType::RAW, fragment),
        (LinkType::ETHERNET, ethernet(&[], 0x0806, &[0; 3])),
        (LinkType::INFINIBAND, local(0, &[4; 40])),
        (LinkType::ERF, erf(25, &[], &[4; 40])),
    ] {
        assert_eq!(Packet::parse(link, &frame), Ok(None), "{frame:x?}");
    }
}

#[test]
fn a_file_that_is_cut_gives_its_frames_and_then_one_error() -> Result<()> {
    let file = include_bytes!("../../examples/rping.pcap");
    let mut capture = Capture::new(&file[..24 + 16 + 342 + 100])?;
    assert_eq!(capture.next_frame()?.map(|it| (it.number, it.data.len())), Some((1, 342)));
    assert_eq!(capture.next_frame().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    assert_eq!(capture.next_frame()?, None);
    for bytes in [&b""[..], b"\x1f\x8b\x08\0 gzip"] {
        assert_eq!(Capture::new(bytes).unwrap_err().to_string(), "this is no pcap or pcapng file");
    }
    assert!(Capture::open("missing.pcap").unwrap_err().to_string().starts_with("missing.pcap: "));
    Ok(())
}
