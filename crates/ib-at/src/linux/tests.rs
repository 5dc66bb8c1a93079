//! IPoIB and machines with several adapters, which the simulator lacks. The routing messages are
//! written byte by byte from Linux's headers, and the hardware addresses as `ib_addr.h` has them.

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ib_provider::GidEntry;
use ib_sa::abi::SaPacket;
use ib_sa::{Attribute, Client, NodeRecord, NodeType, Record, ServiceRecord, Transport};
use ib_types::{Guid, PKey, ServiceId};
use netlink_packet_core::Emitable;
use zerocopy::{FromBytes, IntoBytes};

use super::*;
use crate::{ErrorKind, Lookup, Multipath};

const IB0: u32 = 4;
const OWN_IP: [u8; 4] = [10, 0, 0, 1];
const PEER_IP: [u8; 4] = [10, 0, 0, 2];
/// Every route has the peer as its gateway.
const FAR_IP: [u8; 4] = [10, 0, 0, 4];

/// A port's GUID has a digit each for its machine, its adapter and its number. Machine 1 is ours.
fn gid(guid: u64) -> Gid {
    Gid::link_local(Guid::new(guid))
}

fn message(head: &[&[u8]], attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = head.concat();
    for (kind, value) in attributes {
        bytes.extend([(4 + value.len() as u16).as_bytes(), kind.as_bytes(), value].concat());
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}

fn hardware(guid: u64) -> Vec<u8> {
    [&[0x80, 0, 0x02, 0x48], gid(guid).as_bytes()].concat()
}

/// A machine with IPoIB in partition 0x8005, whose one neighbour goes through these states, a step
/// for each look.
struct Scripted {
    states: Mutex<Vec<u16>>,
    solicited: Arc<Mutex<Vec<IpAddr>>>,
}

impl rtnetlink::IpStack for Scripted {
    fn rtnetlink(&self, kind: u16, _: bool, _: &dyn Emitable) -> io::Result<Vec<Vec<u8>>> {
        let index = IB0.as_bytes();
        let broadcast = *b"\0\xff\xff\xff\xff\x12\x40\x1b\x80\x05\0\0\0\0\0\0\xff\xff\xff\xff";
        Ok(vec![match kind {
            libc::RTM_GETROUTE => message(
                &[&[2, 32, 0, 0, 254, 0, 0, 1], &[0; 4]],
                &[(15, 254u32.as_bytes()), (4, index), (7, &OWN_IP), (5, &PEER_IP)],
            ),
            libc::RTM_GETLINK => message(
                &[&[0, 0], 32u16.as_bytes(), index, 0x11043u32.as_bytes(), &[0; 4]],
                &[
                    // Statistics of a size that no kernel has, and an attribute of a later one.
                    (23, &[1, 2, 3]),
                    (999, &[4]),
                    (3, b"ib0.8005\0"),
                    (4, 2044u32.as_bytes()),
                    (1, &hardware(0x112)),
                    (2, &broadcast),
                ],
            ),
            libc::RTM_GETADDR => {
                message(&[&[2, 24, 0x80, 0], index], &[(1, &OWN_IP), (2, &OWN_IP)])
            }
            _ => {
                let mut states = self.states.lock().unwrap();
                let state = if states.len() > 1 { states.remove(0) } else { states[0] };
                let attributes: [(u16, &[u8]); 2] = [(1, &PEER_IP), (2, &hardware(0x211))];
                let is_valid = state & (libc::NUD_INCOMPLETE | libc::NUD_FAILED) == 0;
                let head: [&[u8]; 4] = [&[2, 0, 0, 0], index, state.as_bytes(), &[0, 1]];
                message(&head, &attributes[..1 + usize::from(is_valid)])
            }
        }])
    }
}

impl Machine for Scripted {
    fn ports(&self) -> Result<Vec<Port>> {
        let port = |guid: u64| Port {
            device: format!("mlx{}", guid >> 4 & 0xf),
            number: guid as u8 & 0xf,
            is_active: true,
            is_iwarp: false,
            gids: vec![GidEntry::new(0, gid(guid), GidKind::InfiniBand)],
        };
        Ok([0x111, 0x112, 0x121, 0x122].map(port).into())
    }

    fn administrator(&self, _: &Port) -> Result<Arc<Client>> {
        let (sender, receiver) = mpsc::channel();
        Ok(Arc::new(Client::over(Administrator(sender, Mutex::new(receiver)))))
    }

    fn solicit(&self, _: IpAddr, to: IpAddr, _: u32) -> io::Result<()> {
        self.solicited.lock().unwrap().push(to);
        Ok(())
    }

    fn sysctl(&self, _: &str) -> Option<u8> {
        None
    }
}

/// Knows two machines of two adapters with two ports each, and gives whole tables.
struct Administrator(mpsc::Sender<Vec<u8>>, Mutex<mpsc::Receiver<Vec<u8>>>);

fn answer<R: Record>(request: &SaPacket, table: impl Fn(R) -> Vec<R>) -> Vec<u8> {
    let mut reply = *request;
    reply.mad_hdr.method = request.mad_hdr.method.response();
    reply.rmpp_hdr.rmpp_rtime_flags = 1;
    reply.attr_offset = (size_of::<R::Wire>() as u16 / 8).into();
    let mut mad = reply.as_bytes()[..56].to_vec();
    for record in table(R::from_wire(&R::Wire::read_from_prefix(&request.data).unwrap().0)) {
        mad.extend(record.to_wire().unwrap().as_bytes());
    }
    mad
}

fn nodes(asked: NodeRecord) -> Vec<NodeRecord> {
    let node = |guid: u64| NodeRecord {
        node_type: NodeType::CA,
        num_ports: 2,
        port_num: guid as u8 & 0xf,
        port_guid: Guid::new(guid),
        node_guid: Guid::new(guid & 0xff0),
        sys_guid: Guid::new(guid & 0xf00),
        ..NodeRecord::default()
    };
    let matches = |it: &NodeRecord| {
        it.port_guid == asked.port_guid
            || it.sys_guid == asked.sys_guid
            || (it.node_guid, it.port_num) == (asked.node_guid, asked.port_num)
    };
    let all = [0x111, 0x112, 0x121, 0x122, 0x211, 0x212, 0x221, 0x222].map(node);
    all.into_iter().filter(matches).collect()
}

fn services(asked: ServiceRecord) -> Vec<ServiceRecord> {
    let service = |(id, pkey, last): (u64, u16, u8)| ServiceRecord {
        id: ServiceId::new(id),
        gid: gid(0x220 + u64::from(last)),
        pkey: PKey::new(pkey),
        data8: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, last],
        ..ServiceRecord::default()
    };
    if asked.data8.ends_with(&FAR_IP) {
        return vec![service((0x1000_0ce1_0041_5453, 0x8005, 4))];
    }
    let records =
        [(0x1000_0ce1_ff41_5453, 0x8005, 2), (7, 0x8005, 3), (0x1000_0ce1_0041_5453, 0xffff, 1)];
    records.map(service).into()
}

impl Transport for Administrator {
    fn send(&self, request: &SaPacket, _: Duration) -> ib_sa::Result<()> {
        let _ = self.0.send(match Attribute(request.mad_hdr.attr_id.get()) {
            Attribute::NODE_REC => answer(request, nodes),
            Attribute::SERVICE_REC => answer(request, services),
            _ => answer(request, |asked: PathRecord| vec![asked]),
        });
        Ok(())
    }

    fn receive(&self, timeout: Duration) -> ib_sa::Result<Option<Vec<u8>>> {
        Ok(self.1.lock().unwrap().recv_timeout(timeout).ok())
    }
}

fn linux(states: &[u16]) -> (Linux, Arc<Mutex<Vec<IpAddr>>>) {
    let (states, solicited) = (Mutex::new(states.into()), Arc::default());
    let machine = Box::new(Scripted { states, solicited: Arc::clone(&solicited) });
    (Linux { machine, device: None }, solicited)
}

fn job() -> Job {
    Job::new(Duration::from_secs(120))
}

#[test]
fn ipoib_takes_the_gid_from_the_neighbour_and_solicits_only_if_it_must() {
    use libc::{NUD_DELAY, NUD_FAILED, NUD_INCOMPLETE, NUD_REACHABLE, NUD_STALE};
    let query = RouteQuery::to(PEER_IP.into()).tos(0x20);
    let expected = Route {
        pkey: PKey::new(0x8005),
        qos_tag: 0x20,
        source: Some(OWN_IP.into()),
        ..Route::new("mlx1", 2, gid(0x112), gid(0x211))
    };
    for (query, states, solicitations) in [
        (query, &[NUD_STALE][..], 0),
        (query, &[NUD_FAILED, NUD_INCOMPLETE, NUD_REACHABLE], 1),
        (query.afresh(), &[NUD_STALE, NUD_DELAY, NUD_REACHABLE], 1),
    ] {
        let (linux, solicited) = linux(states);
        assert_eq!(linux.route(&query, &job()).as_ref(), Ok(&expected));
        let mut solicited = solicited.lock().unwrap();
        solicited.dedup();
        assert_eq!(*solicited, vec![IpAddr::from(PEER_IP); solicitations]);
    }

    let error = linux(&[NUD_INCOMPLETE, NUD_FAILED]).0.route(&query, &job()).unwrap_err();
    assert_eq!(error.to_string(), "10.0.0.2 does not answer on ib0.8005");
    let brief = Job::new(Duration::from_millis(5));
    let error = linux(&[NUD_INCOMPLETE]).0.route(&query, &brief).unwrap_err();
    assert_eq!(error.to_string(), "no answer from 10.0.0.2 on ib0.8005 within 5ms");
    let foreign = linux(&[NUD_STALE]).0.route(&query.from(PEER_IP.into()), &job());
    assert_eq!(foreign.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_gateway_s_gid_is_not_taken_for_the_destination_s() {
    let (linux, _) = linux(&[libc::NUD_REACHABLE]);
    let query = RouteQuery::to(FAR_IP.into());
    let route = linux.route(&query, &job()).unwrap();
    assert_eq!((route.dgid, route.source), (gid(0x224), Some(OWN_IP.into())));
    let error = linux.route(&query.by(Lookup::Arp), &job()).unwrap_err();
    assert!(error.to_string().contains("crosses a gateway on ib0.8005"), "{error}");
}

#[test]
fn ats_keeps_to_the_partition_and_to_its_own_records() {
    let (linux, _) = linux(&[libc::NUD_STALE]);
    let route = linux.route(&RouteQuery::to(PEER_IP.into()).by(Lookup::Ats), &job()).unwrap();
    assert_eq!((route.sgid, route.dgid), (gid(0x112), gid(0x222)));
    assert_eq!(linux.ips(gid(0x222), &job()), Ok(vec![OWN_IP.into(), PEER_IP.into()]));
    assert_eq!(linux.ips(gid(0x112), &job()), Ok(vec![OWN_IP.into()]));
    assert_eq!(linux.local_ips(), Ok(vec![OWN_IP.into()]));
}

#[test]
fn each_multipath_type_spreads_as_far_as_it_may() {
    let query = PathQuery::along(&Route::new("mlx1", 2, gid(0x112), gid(0x211)));
    for (kind, count, expected) in [
        (Multipath::SAME_PORT, 4, &[(0x112, 0x211)][..]),
        (Multipath::SRC_ROUTE, 4, &[(0x112, 0x211)]),
        (Multipath::SAME_HCA, 9, &[(0x112, 0x211), (0x111, 0x212), (0x112, 0x212), (0x111, 0x211)]),
        (
            Multipath::SAME_SYSTEM,
            4,
            &[(0x112, 0x211), (0x121, 0x221), (0x111, 0x212), (0x122, 0x222)],
        ),
        (Multipath::INDEPENDENT_HCA, 4, &[(0x112, 0x211), (0x121, 0x221)]),
    ] {
        let paths = linux(&[0]).0.paths(&query.up_to(count, kind), &job()).unwrap();
        let ends = |it: &PathRecord| (it.sgid.interface_id().get(), it.dgid.interface_id().get());
        assert_eq!(paths.iter().map(ends).collect::<Vec<_>>(), expected, "{kind:?}");
    }
}
