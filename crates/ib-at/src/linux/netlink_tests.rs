//! Every netlink request that ibkit makes, for routing and for RDMA, against C.
//!
//! `netlink_tests.c` stands at the other end of a socket pair. It ends at a request whose bytes are
//! not those that it builds from Linux's headers, and it builds the replies from them too.

use std::cell::RefCell;
use std::net::IpAddr;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};
use ib_sys::netlink::Netlink;
use ib_types::{Gid, PKey};
use ibkit_testing::process::Run;
use netlink_packet_core::Emitable;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::rtnetlink::{self, IpStack};
use crate::RouteQuery;

impl IpStack for RefCell<Netlink> {
    fn rtnetlink(&self, kind: u16, is_dump: bool, body: &dyn Emitable) -> io::Result<Vec<Vec<u8>>> {
        self.borrow_mut().request(kind, is_dump, body)
    }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn each_request_is_c_s_and_c_s_replies_are_understood() -> Result<()> {
    ibkit_testing::require!(ibkit_testing::needs::program("cc"), Ok(()));
    let dir = tempfile::tempdir()?;
    let (source, program) = (dir.path().join("kernel.c"), dir.path().join("kernel"));
    fs::write(&source, include_str!("netlink_tests.c"))?;
    Command::new("cc").arg(source).arg("-o").arg(&program).read()?;

    let (ours, theirs) =
        socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
    let mut kernel = Command::new(program).stdin(theirs).spawn()?;
    let stack = RefCell::new(Netlink::from(ours));
    let outcome = routes(&stack)
        .and_then(|()| links(&stack))
        .and_then(|()| addresses(&stack))
        .and_then(|()| rdma(stack.into_inner()));
    assert!(kernel.wait()?.success(), "C has printed the request that differs: {outcome:?}");
    outcome
}

fn routes(stack: &dyn IpStack) -> Result<()> {
    let route = |query: RouteQuery| {
        rtnetlink::route(stack, &query).map(|it| (it.interface, it.source, it.next_hop))
    };
    let to = |address| RouteQuery::to(ip(address));
    let full = RouteQuery { tos: 0x6b, ..to("198.51.100.4").from(ip("192.0.2.1")).scope(7) };
    assert_eq!(route(full)?, (7, ip("192.0.2.1"), Some(ip("192.0.2.2"))));
    assert_eq!(route(to("198.51.100.5"))?, (8, ip("192.0.2.9"), Some(ip("fe80::2"))));
    assert_eq!(route(to("2001:db8::1"))?, (1, ip("2001:db8::1"), None));
    let refusal = route(to("2001:db8::2")).unwrap_err().to_string();
    let cause = io::Error::from_raw_os_error(libc::ENETUNREACH).to_string();
    assert!(refusal.contains(&cause), "{refusal}");
    Ok(())
}

fn links(stack: &dyn IpStack) -> Result<()> {
    let links = rtnetlink::links(stack)?;
    let seen = links.iter().map(|it| (it.index, &*it.name, it.mtu, it.has_neighbours, it.ipoib));
    let ipoib = Some((Gid::new(*b"a port's own GID"), PKey::new(0x8005)));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            (1, "lo", 65536, false, None),
            (2, "tun0", 1420, false, None),
            (4, "ib0.8005", 2044, true, ipoib)
        ]
    );
    let found = rtnetlink::neighbour(stack, &links[2], ip("192.0.2.2"))?.context("no neighbour")?;
    assert_eq!((found.state, &found.address[..]), (libc::NUD_STALE, &b"its hardware address"[..]));
    Ok(())
}

fn addresses(stack: &dyn IpStack) -> Result<()> {
    assert_eq!(rtnetlink::addresses(stack)?, [(2, ip("192.0.2.1")), (4, ip("2001:db8::1"))]);
    Ok(())
}

fn rdma(mut netlink: Netlink) -> Result<()> {
    let devices = netlink.devices()?;
    let seen: Vec<_> = devices.iter().map(|it| (&*it.name, it.index, it.driver)).collect();
    // `RDMA_DRIVER_MLX5` is 1.
    assert_eq!(seen, [("mlx5_0", 3, Some(1)), ("rxe0", 5, None)]);
    assert_eq!([netlink.copies_on_fork()?, netlink.copies_on_fork()?], [false, true]);
    let refusal = netlink.char_device("rdma_cm", None).unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(libc::ENOENT));
    Ok(())
}
