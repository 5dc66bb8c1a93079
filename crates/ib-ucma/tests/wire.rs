//! The messages against those that Linux sent. `captured.txt` says between whom, and the other
//! expected values are rping's parameters and the constants of the kernel's `cma.c`.

use core::net::{IpAddr, SocketAddr};

use ib_types::{Gid, Guid, Lid, Mtu, PKey, Qpn, ServiceId};
use ib_ucma::abi::{PortSpace, RejectReason, SidrStatus, UDP_QKEY};
use ib_ucma::wire::*;
use zerocopy::IntoBytes;

fn captures() -> impl Iterator<Item = (&'static str, [u8; MAD_LEN])> {
    let lines = include_str!("captured.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let (name, hex) = line.split_once(' ').unwrap();
        let byte =
            |at| hex.get(2 * at..2 * at + 2).map_or(0, |it| u8::from_str_radix(it, 16).unwrap());
        (name, core::array::from_fn(byte))
    })
}

fn bytes(name: &str) -> [u8; MAD_LEN] {
    captures().find(|(it, _)| *it == name).unwrap().1
}

macro_rules! captured {
    ($kind:ident, $name:literal) => {
        match Message::decode(&bytes($name)) {
            Ok((_, Message::$kind(message))) => message,
            other => panic!("{other:?}"),
        }
    };
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn every_capture_encodes_to_the_same_bytes() {
    assert_eq!(captures().count(), 12);
    for (name, bytes) in captures() {
        let (transaction, message) = Message::decode(&bytes).unwrap();
        assert_eq!(message.encode(transaction), Ok(bytes), "{name}");
    }
}

#[test]
fn a_request_has_its_addresses_and_parameters() {
    for (req, port, client, server) in [
        (captured!(Req, "req"), 7174, ip("192.0.2.2"), ip("192.0.2.1")),
        (captured!(Req, "ipv6-req"), 7176, ip("2001:db8::2"), ip("2001:db8::1")),
    ] {
        assert_eq!(req.service_id, PortSpace::TCP.service_id(port));
        assert_eq!(req.local_ca_guid, Guid::new(0xff_fe00_0002));
        assert_eq!((req.responder_resources, req.initiator_depth), (1, 1));
        assert_eq!((req.retry_count, req.rnr_retry_count, req.max_cm_retries), (7, 7, 15));
        assert_eq!((req.remote_cm_response_timeout, req.local_cm_response_timeout), (20, 20));
        assert_eq!((req.pkey, req.path_mtu), (PKey::DEFAULT, Mtu::MTU_1024));
        assert_eq!((req.transport_service_type, req.srq), (0, false));

        let path = req.primary;
        assert_eq!((path.local_gid, path.remote_gid), (Gid::from(client), Gid::from(server)));
        assert_eq!((path.local_lid, path.remote_lid), (Lid::PERMISSIVE, Lid::PERMISSIVE));
        assert_eq!((path.hop_limit, path.local_ack_timeout, path.subnet_local), (64, 17, false));
        assert_eq!(req.alternate, ReqPath::default());

        let (header, rest) = IpHeader::split(&req.private_data).unwrap();
        let (source, destination) = header.addresses().unwrap();
        assert_eq!((source.ip(), destination, rest), (client, server, &[0; limits::CONNECT][..]));
        assert!((32768..61000).contains(&source.port()), "an ephemeral port");
        assert_eq!(IpHeader::new(source, server).unwrap().as_bytes(), &req.private_data[..36]);
        assert_eq!(Message::Req(req).ip_addresses(), Some((source, (server, port).into())));
        let service_id = ServiceId::new(0x1000_0000_0106_0000);
        assert_eq!(Message::Req(Req { service_id, ..req }).ip_addresses(), None);
    }
}

#[test]
fn the_messages_of_a_connection_name_each_other() {
    let (req, rep) = (captured!(Req, "req"), captured!(Rep, "rep"));
    let (rtu, dreq, drep) =
        (captured!(Rtu, "rtu"), captured!(Dreq, "dreq"), captured!(Drep, "drep"));
    let (client, server) = (req.local_comm_id, rep.local_comm_id);
    assert_eq!(rep.remote_comm_id, client);
    assert_eq!((rtu.local_comm_id, rtu.remote_comm_id), (client, server));
    assert_eq!((dreq.local_comm_id, dreq.remote_comm_id), (client, server));
    assert_eq!((drep.local_comm_id, drep.remote_comm_id), (server, client));
    // Soft-RoCE's first free queue pair number, in each guest.
    assert_eq!([req.local_qpn, rep.local_qpn, dreq.remote_qpn], [Qpn::new(17); 3]);
    assert_eq!(rep.local_ca_guid, Guid::new(0xff_fe00_0001));
    assert_eq!((rep.responder_resources, rep.initiator_depth, rep.rnr_retry_count), (1, 1, 7));
    assert_eq!(rep.private_data.len(), limits::ACCEPT);
}

#[test]
fn a_request_is_rejected_or_put_off() {
    let (rej, mra) = (captured!(Rej, "rej"), captured!(Mra, "mra"));
    assert_eq!(rej.remote_comm_id, captured!(Req, "unheard-req").local_comm_id);
    assert_eq!((rej.reason, rej.message_rejected), (RejectReason::INVALID_SERVICE_ID, 0));
    assert_eq!(rej.private_data.len(), limits::REJECT);
    assert_eq!(mra.remote_comm_id, captured!(Req, "repeated-req").local_comm_id);
    assert_eq!((mra.message_mraed, mra.service_timeout), (0, 24));
}

#[test]
fn a_lookup_gets_a_queue_pair_and_its_key() {
    let (req, rep) = (captured!(SidrReq, "sidr-req"), captured!(SidrRep, "sidr-rep"));
    assert_eq!([req.service_id, rep.service_id], [PortSpace::UDP.service_id(7174); 2]);
    assert_eq!((req.pkey, req.request_id), (PKey::DEFAULT, rep.request_id));
    assert_eq!((rep.status, rep.qpn, rep.qkey), (SidrStatus::SUCCESS, Qpn::new(17), UDP_QKEY));
    let (header, rest) = IpHeader::split(&req.private_data).unwrap();
    assert_eq!((header.addresses().unwrap().1, rest.len()), (ip("192.0.2.1"), limits::LOOKUP));
}

#[test]
fn bad_input_is_refused() {
    let good = bytes("req");
    let changed = |at: usize, byte| {
        let mut bytes = good;
        bytes[at] = byte;
        Message::decode(&bytes)
    };
    assert_eq!(Message::decode(&good[..255]), Err(Error::Short { len: 255 }));
    assert_eq!(changed(1, 3), Err(Error::OtherClass { class: 3, version: 2 }));
    assert_eq!(changed(17, 0x1b), Err(Error::UnknownAttribute { attribute: 0x1b }));
    let eight = Message::Req(Req { retry_count: 8, ..Req::default() });
    assert_eq!(eight.encode(0), Err(Error::TooLarge { field: "retry_count", value: 8, bits: 3 }));
    assert_eq!(IpHeader::new(SocketAddr::new(ip("::1"), 1), ip("127.0.0.1")), None);
    assert_eq!(IpHeader::default().addresses(), None);
}
