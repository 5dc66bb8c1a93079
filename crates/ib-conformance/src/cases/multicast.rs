//! Multicast groups, within one port.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use nix::unistd::gettid;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    // Attaching twice gives one copy, and a queue pair that is not attached gets none.
    ("multicast/every-member-gets-a-copy", |t| {
        let group = Group::new(t)?;
        let ((mut a, mut b), (mut c, mut outsider)) = (t.pair(&t.ud()?)?, t.pair(&t.ud()?)?);
        for member in [&b, &b, &c] {
            member.attach_multicast(group.gid, LID)?;
        }
        for end in [&mut b, &mut c, &mut outsider] {
            end.recv_many(2, 64)?;
        }
        group.send(&mut a, 16)?;
        for member in [&mut b, &mut c] {
            let wc = member.received_one()?;
            same("the length and the sender", (wc.byte_len, wc.src_qp), (56, a.number()))?;
            let payload = member.memory.read(Grh::LEN..56);
            same_bytes("the payload", &payload, a.memory.pattern(0..16))?;
        }
        outsider.stays_quiet()
    }),
    ("multicast/detach", |t| {
        let group = Group::new(t)?;
        let ((mut a, mut stays), (mut leaves, _)) = (t.pair(&t.ud()?)?, t.pair(&t.ud()?)?);
        for member in [&mut stays, &mut leaves] {
            member.attach_multicast(group.gid, LID)?;
            member.recv(64)?;
        }
        leaves.detach_multicast(group.gid, LID)?;
        t.refuses("a second detach", leaves.detach_multicast(group.gid, LID), EINVAL)?;
        group.send(&mut a, 16)?;
        stays.got(WcOpcode::RECV, 56, None)?;
        leaves.stays_quiet()
    }),
    ("multicast/only-ud-and-only-groups", |t| {
        let group = Group::new(t)?;
        let ((rc, _), (ud, _)) = (t.pair(&rc())?, t.pair(&t.ud()?)?);
        refused("an RC member", rc.attach_multicast(group.gid, LID), EINVAL)?;
        refused("a port's GID", ud.attach_multicast(ud.address()?.gid, LID), EINVAL)
    }),
];

const LID: Lid = Lid::MULTICAST_BASE;

/// A group that no other run of the suite uses.
struct Group {
    gid: Gid,
    ah: AddressHandle,
    /// On RoCE a port joins by IP, which is what makes its own datagrams come back to it.
    _membership: Option<UdpSocket>,
}

impl Group {
    fn new(t: &Test) -> Outcome<Self> {
        t.needs_datagrams()?;
        needs(t.device.max_multicast_groups > 0, "the device has no multicast")?;
        let unique = gettid().as_raw() as u32;
        let own = t.context.default_gid(t.port_number)?;
        let (gid, _membership) = match own.gid.to_ip() {
            IpAddr::V4(interface) => {
                let group = Ipv4Addr::from(0xefff_0000 | unique & 0x7fff);
                let socket = UdpSocket::bind((interface, 0))?;
                socket.join_multicast_v4(&group, &interface)?;
                (group.to_ipv6_mapped().to_bits(), Some(socket))
            }
            IpAddr::V6(_) => {
                needs(own.kind == GidKind::InfiniBand, "on RoCE this takes an IPv4 address")?;
                (0xff12_401b_ffff << 80 | u128::from(unique), None)
            }
        };
        let gid = Gid::new(gid.to_be_bytes());
        let mut route = GlobalRoute::new(gid, own.index);
        route.hop_limit = 1;
        let ah = t.pd.create_ah(&Path::new(t.port_number, LID).via(route))?;
        Ok(Self { gid, ah, _membership })
    }

    fn send(&self, from: &mut End, len: u32) -> Outcome {
        from.post(datagram(&self.ah, Qpn::MULTICAST, QKEY), len)?;
        from.sent_one().map(drop)
    }
}
