//! Each opcode and each kind of link, on packets that the test makes up: no software device sends
//! native InfiniBand or RoCE v1. Their fields are noise, and tshark says what they mean.

use anyhow::Result;
use fastrand::Rng;
use ib_packet::*;
use ibkit_testing::{needs, require};

use crate::build::*;
use crate::tshark::agrees;

/// From a BTH to an ICRC, with room for any opcode's headers.
pub(crate) fn noise(rng: &mut Rng, opcode: u8) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..80).map(|_| rng.u8(1..)).collect();
    bytes[0] = opcode;
    bytes
}

/// The packet as each link has it.
pub(crate) fn frames(transport: &[u8]) -> Vec<(LinkType, Vec<u8>)> {
    let (v4, v6) = (udp(false, 4791, transport), udp(true, 4791, transport));
    let (near, far) = (local(2, transport), local(3, &global(transport)));
    let (tag, tags) = ([0x81, 0, 0x61, 0x23], [0x81, 0, 0, 7, 0x81, 0, 0, 8]);
    let sll = [0, 0, 0, 1, 0, 6, 2, 2, 2, 2, 2, 2, 0, 0, 0x89, 0x15];
    let extensions = [0x82, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0];
    vec![
        (LinkType::ERF, erf(21, &[], &near)),
        (LinkType::ERF, erf(21, &[], &far)),
        (LinkType::ERF, erf(0x80 | 21, &extensions, &near)),
        (LinkType::ERF, erf(2, &[0, 0], &ethernet(&[], 0x0800, &v4))),
        (LinkType::ETHERNET, ethernet(&[], 0x8915, &global(transport))),
        (LinkType::ETHERNET, ethernet(&tag, 0x8915, &global(transport))),
        (LinkType::ETHERNET, ethernet(&tag, 0x0800, &v4)),
        (LinkType::ETHERNET, ethernet(&tags, 0x86dd, &v6)),
        (LinkType::LINUX_SLL, [&sll[..], &global(transport)].concat()),
        (LinkType::RAW, v4),
        (LinkType::RAW, v6),
        (LinkType::INFINIBAND, far),
    ]
}

#[test]
fn each_link_leads_to_the_same_packet() -> Result<()> {
    require!(needs::program("tshark"), Ok(()));
    require!(needs::slow(), Ok(()));
    let mut rng = Rng::with_seed(1);
    let all: Vec<_> = (0..16).flat_map(|_| frames(&noise(&mut rng, 0x0b))).collect();
    // tshark 4.0 does not read `LinkType::INFINIBAND`, which is what ERF has inside.
    for link in [LinkType::ERF, LinkType::ETHERNET, LinkType::LINUX_SLL, LinkType::RAW] {
        let frames: Vec<_> = all.iter().filter(|it| it.0 == link).map(|it| it.1.clone()).collect();
        let equal = agrees(pcap(link, &frames)?.path(), |_, _| false)?;
        assert_eq!(equal["infiniband.immdt"], frames.len(), "{link:?}");
    }
    Ok(())
}

#[test]
fn each_opcode_has_its_headers() -> Result<()> {
    require!(needs::program("tshark"), Ok(()));
    require!(needs::slow(), Ok(()));
    let mut rng = Rng::with_seed(2);
    let mut frames = Vec::new();
    for opcode in (0..=u8::MAX).flat_map(|it| [it; 4]) {
        frames.push(erf(21, &[], &local(2, &noise(&mut rng, opcode))));
    }
    let excuse = |packet: &Packet, field: &str| {
        let is_after_headers = field.starts_with("data.") || field.ends_with(".crc");
        match packet.bth.opcode.0 {
            // These have no payload, so tshark does not look for one.
            0x11..=0x14 => is_after_headers,
            // It has no flush, atomic write or XRC, and reads RD eight bytes late.
            0x1c | 0x1d | 0x40..0x60 | 0xa0..0xc0 => {
                !field.contains("rh.") && !field.contains("bth.")
            }
            _ => packet.bth.opcode.operation().is_none() && is_after_headers,
        }
    };
    let equal = agrees(pcap(LinkType::ERF, &frames)?.path(), excuse)?;
    assert_eq!(equal["infiniband.bth.psn"], frames.len());
    Ok(())
}

/// What tshark cannot judge. The order of RD's and a flush's headers is that in Linux's
/// `rxe_opcode.c`, and XRC's requests have 4 bytes more.
#[test]
fn other_transports_put_their_headers_before_those_of_rc() {
    let body = noise(&mut Rng::with_seed(5), 0);
    let bytes =
        |opcode, more: &[u8]| local(2, &[&[opcode], &body[1..12], more, &body[12..]].concat());
    fn parse(bytes: &[u8]) -> Packet<'_> {
        Packet::parse(LinkType::INFINIBAND, bytes).unwrap().unwrap()
    }
    let rest = |it: Packet| {
        (it.reth, it.atomic_eth, it.aeth, it.atomic_original, it.immediate, it.payload.to_vec())
    };
    let more = [0xff, 0, 0, 7, 0, 0, 0, 8, 0xff, 0, 0, 9];
    for code in 0..=0x14 {
        let is_request = !(0x0d..=0x12).contains(&code);
        let rd = bytes(0x40 | code, &more[..if is_request { 12 } else { 4 }]);
        let xrc = bytes(0xa0 | code, &more[..if is_request { 4 } else { 0 }]);
        let (rd, xrc, rc) = (parse(&rd), parse(&xrc), rest(parse(&bytes(code, &[]))));
        assert_eq!((&rest(rd), &rest(xrc)), (&rc, &rc), "{code:#x}");
        let deth = rd.deth.map(|it| (it.qkey.get(), it.source_qpn.get()));
        assert_eq!((rd.ee_context, deth), (Some(7), is_request.then_some((8, 9))));
        assert_eq!(xrc.xrc_srq, is_request.then_some(7));
    }
    let (flush, write) = (bytes(0x1c, &[0, 0, 0, 0x12]), rest(parse(&bytes(0x0a, &[]))));
    assert_eq!((&rest(parse(&flush)), &rest(parse(&bytes(0x1d, &[])))), (&write, &write));
    assert_eq!(parse(&flush).feth.map(|it| (it.selectivity, it.placement)), Some((1, 2)));
}

#[test]
fn each_class_of_mad_and_each_field_of_a_message_is_read() -> Result<()> {
    require!(needs::program("tshark"), Ok(()));
    require!(needs::slow(), Ok(()));
    let mut rng = Rng::with_seed(3);
    let mut mad = |start: [u8; 4], attribute: u16| {
        let mut mad: Vec<u8> = (0..256).map(|_| rng.u8(..)).collect();
        mad[..4].copy_from_slice(&start);
        mad[16..18].copy_from_slice(&attribute.to_be_bytes());
        if start[1] == 3 {
            // No refusal, and no transfer.
            mad[4..6].fill(0);
            mad[24..28].fill(0);
        }
        erf(21, &[], &local(2, &datagram(&mad)))
    };
    let mut frames = Vec::new();
    for _ in 0..16 {
        frames.extend(
            [1, 4, 5, 6, 8, 9, 0x21, 0x30, 0x81].map(|class| mad([1, class, 1, 1], 0xff00)),
        );
        frames.extend((0x10..=0x1a).map(|attribute| mad([1, 7, 2, 3], attribute)));
        frames.push(mad([1, 3, 2, 0x81], 0x35));
    }
    // tshark stops short of the ICRC after a vendor's or an application's MAD.
    let excuse = |packet: &Packet, field: &str| {
        matches!(packet.payload[1], 9 | 0x21 | 0x30) && field.ends_with(".crc")
    };
    let equal = agrees(pcap(LinkType::ERF, &frames)?.path(), excuse)?;
    assert_eq!(equal["infiniband.mad.transactionid"], frames.len());
    assert_eq!([equal["infiniband.cm.req.alt_sl"], equal["infiniband.pathrecord.sl"]], [16; 2]);
    Ok(())
}

/// At `IB_FECN_SHIFT` and `IB_BECN_SHIFT` of Linux's `ib_hdrs.h`, in the BTH's second word.
#[test]
fn congestion_is_marked_in_either_direction() {
    for (byte, expected) in [(0x80, (true, false)), (0x40, (false, true)), (0x3f, (false, false))] {
        let mut transport = [0; 16];
        (transport[0], transport[4]) = (0x81, byte);
        let frame = udp(false, 4791, &transport);
        let bth = Packet::parse(LinkType::RAW, &frame).unwrap().unwrap().bth;
        assert_eq!(((bth.fecn, bth.becn), bth.opcode.to_string()), (expected, "CNP".into()));
    }
}
