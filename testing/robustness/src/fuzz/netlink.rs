//! What the kernel answers over netlink.

use std::io;
use std::net::IpAddr;

use fastrand::Rng;
use ib_at::RouteQuery;
use ib_at::rtnetlink::{self, IpStack};
use ib_sys::netlink::abi::Header;
use ib_sys::netlink::{append, attribute, collect};
use zerocopy::IntoBytes;

use super::input::sparse;

const PEER: [u8; 4] = [10, 0, 0, 2];

/// The attributes of a reply. One of another type in front must change nothing.
pub(super) fn attributes(bytes: &[u8]) -> bool {
    let mut longer = Vec::new();
    append(&mut longer, 99, &bytes[..bytes.len() % 7]);
    longer.extend(bytes);
    let found = (0..8).filter(|&kind| {
        assert_eq!(attribute(&longer, kind), attribute(bytes, kind));
        attribute(bytes, kind).is_some_and(|value| {
            let mut alone = Vec::new();
            append(&mut alone, kind, value);
            let unpadded = &alone[..4 + value.len()];
            assert!(bytes.windows(unpadded.len()).step_by(4).any(|it| it == unpadded));
            true
        })
    });
    found.count() > 0
}

pub(super) fn sample_attributes(rng: &mut Rng) -> Vec<u8> {
    let mut reply = Vec::new();
    for len in [(); 4].map(|()| rng.usize(..20)) {
        append(&mut reply, rng.u16(..8), &sparse(rng, len, 2));
    }
    reply
}

/// Gives one datagram for every request.
struct Answering<'a>(&'a [u8]);

impl IpStack for Answering<'_> {
    fn rtnetlink(&self, _: u16, _: i32, _: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut replies = Vec::new();
        collect(self.0, &mut replies)?;
        let framed: usize = replies.iter().map(|body| size_of::<Header>() + body.len()).sum();
        assert!(framed <= self.0.len(), "the messages overlap");
        Ok(replies)
    }
}

/// A datagram, read as routes, interfaces, addresses and neighbours. No address is made up.
pub(super) fn tables(bytes: &[u8]) -> bool {
    let (stack, peer) = (Answering(bytes), IpAddr::from(PEER));
    let is_given = |part: &[u8]| part.is_empty() || bytes.windows(part.len()).any(|it| it == part);

    let mut addresses = Vec::new();
    if let Ok(route) = rtnetlink::route(&stack, &RouteQuery::to(peer)) {
        addresses.push(route.source);
        addresses.extend(route.next_hop.filter(|&hop| hop != peer));
    }
    addresses.extend(rtnetlink::addresses(&stack).into_iter().flatten().map(|(_, ip)| ip));
    for address in &addresses {
        assert!(match address {
            IpAddr::V4(ip) => is_given(&ip.octets()),
            IpAddr::V6(ip) => is_given(&ip.octets()),
        });
    }
    let links = rtnetlink::links(&stack).unwrap_or_default();
    for link in &links {
        assert!(link.ipoib.is_none_or(|(gid, _)| is_given(gid.as_bytes())));
        if let Ok(Some(neighbour)) = rtnetlink::neighbour(&stack, link, peer) {
            assert!(is_given(&PEER) && is_given(&neighbour.address));
        }
    }
    !addresses.is_empty() || !links.is_empty()
}

pub(super) fn sample_tables(rng: &mut Rng) -> Vec<u8> {
    let (index, mut datagram) = (4_u32.to_ne_bytes(), Vec::new());
    for _ in 0..rng.u8(1..5) {
        // The head of a route, an IPoIB interface, an address or a neighbour, and the type and the
        // length of each attribute.
        let (mut body, attributes): (_, &[(u16, usize)]) = match rng.u8(..4) {
            0 => (vec![2, 32, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0], &[(4, 4), (7, 4), (18, 18)]),
            1 => (
                [&[0, 0], 32_u16.as_bytes(), &index, &[0; 8]].concat(),
                &[(3, 9), (4, 4), (1, 20), (2, 20)],
            ),
            2 => ([[10, 64, 0, 0], index].concat(), &[(1, 16)]),
            _ => ([[2, 0, 0, 0], index, [0; 4]].concat(), &[(2, 20)]),
        };
        for &(kind, len) in attributes {
            append(&mut body, kind, &sparse(rng, len, 2));
        }
        append(&mut body, 1, &PEER);
        let nlmsg_len = (size_of::<Header>() + body.len()) as u32;
        datagram.extend(Header { nlmsg_len, nlmsg_type: 16, ..Header::default() }.as_bytes());
        datagram.extend(body);
    }
    datagram
}
