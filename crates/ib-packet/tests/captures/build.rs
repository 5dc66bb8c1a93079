//! The headers and files that tests put around bytes. tshark checks them, as it reads them too.

use std::time::Duration;

use anyhow::Result;
use ib_packet::LinkType;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use tempfile::NamedTempFile;

/// A BTH and a DETH between two queue pairs 1, `mad`, and a stand-in for the ICRC.
pub(crate) fn datagram(mad: &[u8]) -> Vec<u8> {
    let bth = [0x64, 0, 0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 5];
    [&bth[..], &[0x80, 1, 0, 0, 0, 0, 0, 1], mad, &[1, 2, 3, 4]].concat()
}

/// A GRH before `transport`, which runs from a BTH to an ICRC.
pub(crate) fn global(transport: &[u8]) -> Vec<u8> {
    let [high, low] = (transport.len() as u16).to_be_bytes();
    let gids: Vec<u8> = (0xc0..0xe0).collect();
    [&[0x6a, 0xbc, 0xde, 0xf1, high, low, 0x1b, 64], &gids[..], transport].concat()
}

/// An LRH before `rest`, and a stand-in for the VCRC after it.
pub(crate) fn local(next_header: u8, rest: &[u8]) -> Vec<u8> {
    let [high, low] = (2 + rest.len() as u16 / 4).to_be_bytes();
    [&[0x70, 0x90 | next_header, 0x12, 0x34, high, low, 0x56, 0x78], rest, &[5, 6]].concat()
}

/// The record that ibdump's `poll_completion` writes, if `kind` is 21 and there is no `extra`.
pub(crate) fn erf(kind: u8, extra: &[u8], frame: &[u8]) -> Vec<u8> {
    let lengths =
        [16 + extra.len() + frame.len(), 0, frame.len()].map(|it| (it as u16).to_be_bytes());
    [&[0; 8][..], &[kind, 4], lengths.as_flattened(), extra, frame].concat()
}

pub(crate) fn ethernet(tags: &[u8], ether_type: u16, rest: &[u8]) -> Vec<u8> {
    [&[2; 12][..], tags, &ether_type.to_be_bytes(), rest].concat()
}

/// IPv4 or IPv6, and UDP to `port`.
pub(crate) fn udp(is_v6: bool, port: u16, transport: &[u8]) -> Vec<u8> {
    let ip = match is_v6 {
        true => etherparse::PacketBuilder::ipv6([0x21; 16], [0x22; 16], 64),
        false => etherparse::PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64),
    };
    let mut bytes = Vec::new();
    ip.udp(50_000, port).write(&mut bytes, transport).unwrap();
    // Within the traffic class of either version.
    bytes[1] = 0xb0;
    bytes
}

pub(crate) fn pcap(link: LinkType, frames: &[Vec<u8>]) -> Result<NamedTempFile> {
    let header = PcapHeader { datalink: link.0.into(), ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(NamedTempFile::new()?, header)?;
    for (index, frame) in (1..).zip(frames) {
        let time = Duration::from_millis(1234 * index);
        writer.write_packet(&PcapPacket::new(time, frame.len() as u32, frame)?)?;
    }
    Ok(writer.into_inner())
}
