//! Encoded commands, with real pointers, as libibat would write them.

use std::ptr::from_mut;
use std::time::Duration;

use ib_at::abi::*;
use ib_at::codec::{self, Command};
use ib_at::{Embedded, Resolver, Service, ThisProcess};
use ib_sa::abi::UserPathRec;
use ib_soft::Fabric;
use ib_types::Gid;

use crate::requests::{Gated, LONG, eventually, host, is_readable, patient};

fn at<T>(value: &mut T) -> usize {
    from_mut(value).expose_provenance()
}

/// What `write` would return, with an error as a negated errno.
fn write(service: &Service, command: Command) -> isize {
    let mut bytes = [0; Command::MAX_LEN];
    let len = command.encode(&mut bytes).unwrap();
    // SAFETY: each test's pointers are null or lead to its locals, which outlive its commands.
    let caller = unsafe { ThisProcess::new() };
    let timeout = if is_readable(service) { LONG } else { Duration::ZERO };
    match service.execute(&bytes[..len], &caller, timeout) {
        Ok(count) => count as isize,
        Err(error) => -error.raw_os_error().unwrap() as isize,
    }
}

fn event(service: &Service) -> EventResp {
    let mut event = EventResp::default();
    eventually(|| is_readable(service));
    assert_eq!(write(service, Command::Event(EventGet { response: at(&mut event) as u64 })), 0);
    event
}

fn failed(errno: i32) -> isize {
    -errno as isize
}

fn route_by_ip(ip: u32, ib_route: usize, async_comp: usize) -> RouteByIp {
    RouteByIp { dst_ip: ip.into(), ib_route, async_comp, ..RouteByIp::default() }
}

#[test]
fn the_embedded_fabric_answers_every_command() {
    let context = Fabric::private().unwrap().device().open().unwrap();
    let (mut gid, lid) = (context.gid(1, 0).unwrap().gid, context.port(1).unwrap().lid);
    let service = Service::new(Resolver::new(Embedded::new(context), patient()).unwrap());
    let mut completion = Completion { r#fn: 0x1111, context: 0x2222, req_id: 0 };
    let (mut route, async_comp) = (IbRoute::default(), at(&mut completion));

    let command = Command::RouteByIp(route_by_ip(0x7f00_0001, at(&mut route), async_comp));
    assert_eq!(write(&service, command), 0);
    let done = event(&service);
    assert_eq!((done.callback, done.context, done.rec_num), (0x1111, 0x2222, 1));
    assert_eq!(
        (done.req_id, route.sgid, route.dgid, route.out_port),
        (completion.req_id, gid, gid, 1)
    );
    assert_eq!(write(&service, command), 1);
    assert_eq!(write(&service, Command::Status(GetStatus { req_id: done.req_id })), 2);

    let (mut paths, mut response) = ([UserPathRec::default(); 2], PathsByRouteResp::default());
    let command = Command::PathsByRoute(PathsByRoute {
        ib_route: at(&mut route),
        path_arr: at(&mut paths),
        npath: 2,
        async_comp: at(&mut completion),
        response: at(&mut response) as u64,
        ..PathsByRoute::default()
    });
    assert_eq!(write(&service, command), 0);
    let done = event(&service);
    assert_eq!((done.req_id, done.rec_num), (response.req_id, 1));
    assert_eq!((paths[0].dgid, paths[0].dlid.get(), paths[0].mtu), (gid, lid.get(), 5));
    assert_eq!(paths[1], UserPathRec::default());
    for (ib_route, count) in [(at(&mut route), 1), (0, 0)] {
        assert_eq!(write(&service, Command::InvalidatePaths(InvalidatePaths { ib_route })), count);
    }

    let mut ips = [[0u8; 4]; 2];
    let (gid, dst_ips, async_comp) = (at(&mut gid), at(&mut ips), at(&mut completion));
    let command = IpsByGid { gid, dst_ips, nips: 1, async_comp, ..IpsByGid::default() };
    assert_eq!(write(&service, Command::IpsByGid(command)), 0);
    assert_eq!((event(&service).rec_num, ips), (1, [[127, 0, 0, 1], [0; 4]]));

    let elsewhere = route_by_ip(0xcb00_71fe, at(&mut route), async_comp);
    assert_eq!(write(&service, Command::RouteByIp(elsewhere)), 0);
    assert_eq!(event(&service).rec_num, -libc::ENETUNREACH);
}

#[test]
fn pending_requests_and_mistakes_get_at_h_s_codes() {
    let (resolver, source) = Gated::resolver(patient());
    let (service, shut) = (Service::new(resolver), source.gate.write());
    let (mut route, mut completion) = (IbRoute::default(), Completion::default());
    let command = route_by_ip(0x0a00_0002, at(&mut route), at(&mut completion));
    assert_eq!(write(&service, Command::RouteByIp(command)), 0);
    let req_id = completion.req_id;
    let (cancel, status) =
        (Command::Cancel(Cancel { req_id }), Command::Status(GetStatus { req_id }));
    assert_eq!(
        [status, cancel, status, cancel].map(|it| write(&service, it)),
        [1, 0, 4, failed(libc::EINVAL)]
    );
    assert_eq!((event(&service).rec_num, route), (-libc::EINTR, IbRoute::default()));

    let command = route_by_ip(0x0a00_0002, at(&mut route), 0);
    let both = RouteFlags::FORCE_ARP | RouteFlags::FORCE_ATS;
    for (command, errno) in [
        (Command::RouteByIp(command), libc::EWOULDBLOCK),
        (Command::RouteByIp(RouteByIp { ib_route: 0, ..command }), libc::EFAULT),
        (Command::RouteByIp(RouteByIp { flags: both, ..command }), libc::EINVAL),
        (Command::RouteByIp(RouteByIp { tos: 256, ..command }), libc::EINVAL),
        (Command::Status(GetStatus { req_id: 99 }), libc::EINVAL),
        (Command::Event(EventGet { response: command.ib_route as u64 }), libc::EAGAIN),
    ] {
        assert_eq!(write(&service, command), failed(errno), "{command:?}");
    }
    drop(shut);
    eventually(|| write(&service, Command::RouteByIp(command)) == 1);
    assert_eq!(route.dgid, Gid::from(host(2)));

    let unknown = route_by_ip(0x0a00_0000, at(&mut route), at(&mut completion));
    assert_eq!((write(&service, Command::RouteByIp(unknown)), event(&service).rec_num), (0, 0));

    for (network, netmask, count) in [(0, 0, 2), (!0, !0, 2), (0x0a00_0100, 0xffff_ff00, 1)] {
        let mut ips = [[0u8; 4]; 3];
        let (network, netmask, dst_ips) = (u32::into(network), u32::into(netmask), at(&mut ips));
        let command = IpsBySubnet { network, netmask, dst_ips, nips: 3, ..IpsBySubnet::default() };
        assert_eq!(write(&service, Command::IpsBySubnet(command)), count);
        assert_eq!(ips[count as usize - 1], [10, 0, 1, 1]);
    }
}

#[test]
fn malformed_commands_do_not_decode() {
    let mut bytes = [0; Command::MAX_LEN];
    let len = Command::Event(EventGet::default()).encode(&mut bytes).unwrap();
    for cut in 0..len {
        assert!(matches!(Command::decode(&bytes[..cut]), Err(codec::Error::Short { .. })));
    }
    let with = |at: std::ops::Range<usize>, value: &[u8]| {
        let mut bytes = bytes;
        bytes[at].copy_from_slice(value);
        Command::decode(&bytes).unwrap_err().to_string()
    };
    assert_eq!(with(0..4, &8u32.to_ne_bytes()), "there is no command 8");
    assert_eq!(with(4..6, &4u16.to_ne_bytes()), "EVENT has 8 bytes here, not 4");
    assert!(with(6..8, &[0, 0]).ends_with("but has room for 0"));
}
