//! Captured frames, and files of them.

use fastrand::Rng;
use ib_packet::{Capture, LinkType, Packet, SaMessage};
use ib_sa::abi::SA_DATA;
use ib_sa::{McMemberRecord, NodeRecord, PathRecord, Record, ServiceRecord};
use ib_types::layout::Named;
use zerocopy::IntoBytes;

use super::input::sparse;
use super::records::{sample_cm_wire, sample_sa};

/// The bytes as a frame of each link type.
pub(super) fn frame(bytes: &[u8]) -> bool {
    let links = LinkType::NAMES.iter().map(|it| LinkType(it.1 as u32));
    links.filter(|&link| holds(link, bytes)).count() > 0
}

fn holds(link: LinkType, frame: &[u8]) -> bool {
    let Ok(Some(packet)) = Packet::parse(link, frame) else { return false };
    let (outer, inner) = (frame.as_ptr_range(), packet.payload.as_ptr_range());
    assert!(outer.start < inner.start && inner.end <= outer.end);
    assert!(packet.payload.len() <= packet.payload_len);
    assert!(packet.icrc.is_none() || packet.payload.len() == packet.payload_len);
    let Ok(Some(mad)) = packet.mad() else { return true };
    if let Ok(Some(message)) = mad.cm() {
        message.ip_addresses();
    }
    if let Ok(Some(message)) = mad.sa() {
        // The same MAD, as the segment before it.
        let mut earlier = *message.packet();
        earlier.rmpp_hdr.seg_num = earlier.rmpp_hdr.seg_num.get().wrapping_sub(1).into();
        let earlier = ib_packet::Mad::parse(earlier.as_bytes()).and_then(|it| it.sa());
        let earlier = earlier.expect("only its number differs");
        records::<PathRecord>(&message, earlier.as_ref());
        records::<NodeRecord>(&message, earlier.as_ref());
        records::<McMemberRecord>(&message, earlier.as_ref());
        records::<ServiceRecord>(&message, earlier.as_ref());
    }
    true
}

fn records<R: Record>(message: &SaMessage, earlier: Option<&SaMessage>) {
    let count = |earlier| message.records_after::<R>(earlier).map_or(0, Iterator::count);
    assert!(count(None) * size_of::<R::Wire>() <= message.data().len().min(SA_DATA));
    assert!(count(earlier) - count(None) <= 1);
}

/// From a BTH to an ICRC.
fn transport(rng: &mut Rng) -> Vec<u8> {
    let mut mad = match rng.u8(..3) {
        0 => return sparse(rng, 64, 1),
        1 => sample_cm_wire(rng),
        _ => sample_sa(rng),
    };
    mad.resize(256 + 4, 0);
    if mad[1] == ib_sa::abi::CLASS_SUBN_ADM {
        // The type, the number and the length of a segment.
        (mad[25], mad[31], mad[35]) = (1, rng.u8(..9), rng.u8(..));
    }
    [&[0x64, 0, 0xff, 0xff, 0, 0, 0, 1][..], &[0; 12], &mad].concat()
}

fn linked(rng: &mut Rng) -> (LinkType, Vec<u8>) {
    let transport = transport(rng);
    let len = |more: usize, unit: usize| (((transport.len() + more) / unit) as u16).to_be_bytes();
    let grh = [&[0x60, 0, 0, 0][..], &len(0, 1), &[0x1b, 1], &[7; 32]].concat();
    let lrh = |next, more| [&[0, next, 0, 1][..], &len(more, 4), &[0, 2]].concat();
    let udp = [&[0xc0, 0, 0x12, 0xb7][..], &len(8, 1), &[0, 0]].concat();
    let v4 = [&[0x45, 0][..], &len(28, 1), &[0, 0, 0, 0, 1, 17], &[7; 10], &udp].concat();
    let v6 = [&[0x60, 0, 0, 0][..], &len(8, 1), &[17, 1], &[7; 32], &udp].concat();
    let (link, headers) = match rng.u8(..6) {
        0 => (LinkType::INFINIBAND, lrh(2, 8)),
        1 => (LinkType::ERF, [&[0; 8][..], &[0x80 | 21], &[0; 15], &lrh(3, 48), &grh].concat()),
        2 => (LinkType::ETHERNET, [&[2; 12][..], &[0x81, 0, 0, 1, 0x89, 0x15], &grh].concat()),
        3 => (LinkType::LINUX_SLL, [&[0; 14][..], &[0x86, 0xdd], &v6].concat()),
        4 => (LinkType::LINUX_SLL2, [&[8, 0][..], &[0; 18], &v4].concat()),
        _ => (LinkType::RAW, v4),
    };
    (link, [headers, transport].concat())
}

pub(super) fn sample_frame(rng: &mut Rng) -> Vec<u8> {
    linked(rng).1
}

/// The bytes as a file.
pub(super) fn file(bytes: &[u8]) -> bool {
    let Ok(mut capture) = Capture::new(bytes) else { return false };
    let mut is_deep = false;
    while let Some(next) = capture.next_frame().transpose() {
        if let Ok(frame) = next {
            assert!(frame.number <= bytes.len() as u64);
            is_deep |= holds(frame.link, frame.data);
        }
    }
    is_deep
}

pub(super) fn sample_file(rng: &mut Rng) -> Vec<u8> {
    let (LinkType(link), mut frame) = linked(rng);
    // Short frames leave more of the edits to the file's own headers.
    frame.truncate(rng.usize(20..400));
    let len = frame.len() as u32;
    let words = |words: &[u32]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    if rng.bool() {
        let head = words(&[0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 0xffff, link, 1, 2, len, len]);
        return [head, frame].concat();
    }
    frame.resize(frame.len().next_multiple_of(4), 0);
    let total = 32 + frame.len() as u32;
    let section = words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28]);
    // Its one option is the resolution of times.
    let interface = words(&[1, 32, link, 0xffff, 1 << 16 | 9, rng.u32(..12), 0, 32]);
    let head = words(&[6, total, 0, rng.u32(..), rng.u32(..), len, len]);
    [section, interface, head, frame, words(&[total])].concat()
}
