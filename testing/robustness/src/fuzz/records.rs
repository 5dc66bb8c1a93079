//! The binary decoders other than that of uverbs.

use std::fmt::Debug;

use fastrand::Rng;
use ib_cm::abi::{Address, EventResp, SockaddrStorage};
use ib_cm::codec::{MAX_COMMAND_LEN, Request};
use ib_cm::wire::{IpHeader, MAD_LEN, Message};
use ib_sa::abi::{CLASS_SUBN_ADM, SA_HEADERS, SaPacket};
use ib_sa::{Attribute, Method, Record, Reply};
use ib_sa::{LinkRecord, PortInfoRecord, SmInfoRecord};
use ib_sa::{McMemberRecord, MultiPathRecord, NodeRecord, PathRecord, ServiceRecord};
use zerocopy::IntoBytes;

use super::input::{Input, sparse};

/// An encoder may clear reserved bits, but not set or move any.
fn assert_no_new_bits(encoded: &[u8], original: &[u8]) {
    let is_new = |(new, old): (&u8, &u8)| new & !old != 0;
    assert_eq!(encoded.iter().zip(original).position(is_new), None, "a byte has new bits");
}

/// The bytes as an event, as an address, and as a command.
pub(super) fn ucma(bytes: &[u8]) -> bool {
    let mut event: EventResp = Input(bytes).record();
    let conn = event.conn();
    assert_eq!(event.param.with_data(conn.data()).expect("it fitted").data(), conn.data());
    event.set_conn(conn);
    assert_eq!(event.conn(), conn);

    if let Some(address) = bytes.get(16..).and_then(Address::from_bytes) {
        assert_eq!(SockaddrStorage::from(address).get(), Some(address));
    }

    let Ok(request) = Request::decode(bytes) else { return false };
    let mut buf = [0xaa; MAX_COMMAND_LEN];
    let encoded = request.command.encode(&mut buf);
    assert_eq!(Request::decode(encoded).map(|it| it.command), Ok(request.command));
    assert_no_new_bits(&encoded[8..], &bytes[8..]);
    assert!(request.response(&[0_u8; 1024]).1.len() <= request.command.response_len());
    true
}

/// A header as both rdma_cm and the address translator have it, and a body.
fn headed(cmd: u32, body: &[u8]) -> Vec<u8> {
    [cmd.as_bytes(), [body.len() as u16, 512].as_bytes(), body].concat()
}

pub(super) fn sample_ucma(rng: &mut Rng) -> Vec<u8> {
    let mut body = sparse(rng, MAX_COMMAND_LEN - 8, 8);
    // The places of address families, and of their sizes.
    let (family, size) = [(2_u16, 16_u16), (10, 28), (27, 48)][rng.usize(..3)];
    let places: [&[(usize, u16)]; 5] = [
        &[],
        &[(0, family), (8, family), (16, family), (28, family)],
        &[(4, size), (6, 0), (8, family)],
        &[(8, size), (10, size), (12, 0), (14, 0), (16, family), (144, family)],
        &[(16, 0x106), (20, size), (22, 0), (24, family)],
    ];
    for (at, value) in places[rng.usize(..places.len())] {
        body[*at..][..2].copy_from_slice(value.as_bytes());
    }
    headed(rng.u32(..25), &body)
}

/// The bytes as a message, and those after its header as an IP header.
pub(super) fn cm_wire(bytes: &[u8]) -> bool {
    let header = bytes.get(24..).and_then(IpHeader::split).map(|(header, _)| header);
    if let Some((source, destination)) = header.and_then(|it| it.addresses()) {
        let again = IpHeader::new(source, destination).expect("one IP version");
        assert_eq!(again.addresses(), Some((source, destination)));
        assert_no_new_bits(again.as_bytes(), &bytes[24..]);
    }
    let Ok((transaction, message)) = Message::decode(bytes) else { return false };
    let mad = message.encode(transaction).expect("what was decoded fits");
    assert_eq!(Message::decode(&mad), Ok((transaction, message)));
    assert_no_new_bits(&mad, bytes);
    true
}

pub(super) fn sample_cm_wire(rng: &mut Rng) -> Vec<u8> {
    let mut mad = sparse(rng, MAD_LEN, 1);
    mad[..4].copy_from_slice(&[1, 7, 2, 3]);
    mad[16..18].copy_from_slice(&rng.u16(0x10..=0x1a).to_be_bytes());
    mad[24..26].copy_from_slice(&[0, if rng.bool() { 0x40 } else { 0x60 }]);
    mad
}

/// The bytes as a reply, of one MAD or of several.
pub(super) fn sa(bytes: &[u8]) -> bool {
    fn holds<R: Record + Debug + PartialEq>(bytes: &[u8]) -> bool {
        let Ok(records) = Reply::new(bytes).and_then(|it| it.records::<R>()) else { return false };
        assert!(SA_HEADERS + records.len() * size_of::<R::Wire>() <= bytes.len());
        for (index, record) in records.enumerate() {
            let wire = match record.to_wire() {
                // The counts of a multipath record are kept as they came, even if they are wrong.
                Err(error) if error.field == "the number of GIDs" => continue,
                wire => wire.expect("what was decoded fits"),
            };
            assert_eq!(R::from_wire(&wire), record);
            if index == 0 {
                assert_no_new_bits(wire.as_bytes(), &bytes[SA_HEADERS..]);
            }
        }
        true
    }
    holds::<PathRecord>(bytes)
        | holds::<MultiPathRecord>(bytes)
        | holds::<McMemberRecord>(bytes)
        | holds::<NodeRecord>(bytes)
        | holds::<ServiceRecord>(bytes)
        | holds::<PortInfoRecord>(bytes)
        | holds::<LinkRecord>(bytes)
        | holds::<SmInfoRecord>(bytes)
}

pub(super) fn sample_sa(rng: &mut Rng) -> Vec<u8> {
    let attributes: [Attribute; 8] = [
        PathRecord::ATTRIBUTE,
        MultiPathRecord::ATTRIBUTE,
        McMemberRecord::ATTRIBUTE,
        NodeRecord::ATTRIBUTE,
        ServiceRecord::ATTRIBUTE,
        PortInfoRecord::ATTRIBUTE,
        LinkRecord::ATTRIBUTE,
        SmInfoRecord::ATTRIBUTE,
    ];
    let methods = [Method::GET, Method::GET_TABLE, Method::GET_MULTI];
    let (mut packet, words) = (SaPacket::default(), rng.u16(..32));
    packet.mad_hdr.mgmt_class = CLASS_SUBN_ADM;
    packet.mad_hdr.method = methods[rng.usize(..3)].response();
    packet.mad_hdr.attr_id = attributes[rng.usize(..attributes.len())].0.into();
    packet.rmpp_hdr.rmpp_rtime_flags = rng.u8(..);
    packet.attr_offset = words.into();
    let len = if rng.bool() { 200 } else { 8 * usize::from(words) * rng.usize(..4) };
    [&packet.as_bytes()[..SA_HEADERS], &sparse(rng, len, 1)].concat()
}

pub(super) fn at(bytes: &[u8]) -> bool {
    let Ok(command) = ib_at::codec::Command::decode(bytes) else { return false };
    let mut buf = [0xaa; ib_at::codec::Command::MAX_LEN];
    let len = command.encode(&mut buf).expect("any command fits");
    // The room for the response is the one thing that is not kept.
    assert_eq!((&buf[..6], &buf[8..len]), (&bytes[..6], &bytes[8..len]));
    assert_eq!(ib_at::codec::Command::decode(&buf), Ok(command));
    true
}

pub(super) fn sample_at(rng: &mut Rng) -> Vec<u8> {
    let (cmd, body) = (rng.u32(..9), sparse(rng, ib_at::codec::Command::MAX_LEN, 2));
    let mut sizes = (0..body.len()).step_by(4).map(|len| headed(cmd, &body[..len]));
    sizes.find(|bytes| ib_at::codec::Command::decode(bytes).is_ok()).unwrap_or_default()
}
