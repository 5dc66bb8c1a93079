//! Against Debian's ibacm on a simulated subnet, and against a stand-in that answers wrongly.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ib_at::acm::Acm;
use ib_at::*;
use ib_sa::{PathRecord, Record};
use ib_types::{Gid, Lid, Mtu, PKey};
use ibkit_testing::ibacm::{self, Ibacm};
use ibkit_testing::process::Run;
use ibkit_testing::subnet::on_host;
use zerocopy::IntoBytes;

use crate::opensm::{PATIENCE, gid, open};

const BRIEFLY: Duration = Duration::from_millis(200);

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: ib_at::Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// As `ib_acme` prints it.
fn shown(it: &PathRecord) -> String {
    let PathRecord { dgid, sgid, flow_label, hop_limit, traffic_class, .. } = it;
    let (dlid, slid, reversible) = (it.dlid.get(), it.slid.get(), u8::from(it.reversible));
    let (pkey, sl, mtu, rate, life) =
        (it.pkey.get(), it.sl, it.mtu.0, it.rate.0, it.packet_life_time);
    format!(
        "  dgid: {dgid:#}\n  sgid: {sgid:#}\n  dlid: {dlid}\n  slid: {slid}\n  \
         flow label: {flow_label:#x}\n  hop limit: {hop_limit}\n  tclass: {traffic_class}\n  \
         reversible: {reversible}\n  pkey: {pkey:#x}\n  sl: {sl}\n  mtu: {mtu}\n  rate: {rate}\n  \
         packet lifetime: {life}\n"
    )
}

#[test]
fn the_daemon_s_answers_are_those_of_ib_acme_and_saquery() -> Result<()> {
    ibkit_testing::require!(ibacm::available(), Ok(()));
    on_host("alpha", |subnet| {
        let (client, _) = open()?;
        let (own, beta) = (gid(&client, "alpha", 1)?, gid(&client, "beta", 2)?);
        let pairs = [["127.0.0.1", "127.0.0.7"], ["2001:db8::1", "2001:db8::7"]];
        let hosts = String::from_iter(pairs.map(|[_, to]| format!("{to} {beta:#}\n")));
        let mut daemon = Ibacm::start(subnet, "alpha", &pairs.map(|it| it[0]), &hosts)?;
        let acm = Acm::at(daemon.socket()).timeout(PATIENCE);

        for [from, to] in pairs {
            let path = acm.resolve(Some(from.parse()?), to.parse()?)?.path;
            assert_eq!((path.sgid, path.dgid), (own, beta));
            let theirs = daemon.acme(&["-f", "i", "-s", from, "-d", to])?;
            ensure!(theirs.contains(&shown(&path)), "{theirs}\n{}", shown(&path));
        }
        let (peer, path) = (IpAddr::from([127, 0, 0, 7]), acm.path(own, beta, PKey::DEFAULT)?);
        assert_eq!(acm.resolve(None, peer)?.source, Some([127, 0, 0, 1].into()));
        assert_eq!(acm.path(Gid::ZERO, beta, PKey::DEFAULT)?, path);
        let lids = format!("{}:{}", path.slid.get(), path.dlid.get());
        let theirs = subnet
            .stock("gamma", "saquery")?
            .args(["-t", "30000", "--src-to-dst", &lids])
            .read()?;
        let theirs = theirs.replace('.', "");
        let (mtu, rate) = (0x80 | path.mtu.0, 0x80 | path.rate.0);
        for field in [
            format!("dgid{beta:#}"),
            format!("sgid{own:#}"),
            format!("mtu{mtu:#X}"),
            format!("rate{rate:#X}"),
        ] {
            ensure!(theirs.contains(&field), "no {field} in {theirs}");
        }
        let nobody = Gid::link_local(0x7777.into());
        fails(acm.path(own, nobody, PKey::DEFAULT), ErrorKind::NotFound, "knows no path");
        fails(acm.resolve(Some([127, 0, 0, 2].into()), peer), ErrorKind::Unreachable, "no port");

        // No other source leads that address to `beta`, and the subnet administrator knows the paths.
        let resolver = |acm: Acm| {
            let options = Options::default().timeout(PATIENCE).lifetime(Duration::ZERO);
            Resolver::new(acm.or(Linux::new()), options)
        };
        let route = resolver(acm.clone())?.resolve(RouteQuery::to(peer))?;
        assert_eq!((&*route.device, route.port, route.sgid, route.dgid), ("ibsim0", 1, own, beta));
        assert_eq!(*resolver(acm.clone())?.resolve(PathQuery::along(&route))?, [path]);
        let elsewhere =
            Resolver::new(acm.clone().or(Linux::new()).only("mlx5_0"), Options::default())?;
        ensure!(!elsewhere.resolve(RouteQuery::to(peer)).is_ok_and(|it| it.dgid == beta));

        let hasty = resolver(acm.clone().timeout(BRIEFLY))?;
        daemon.freeze()?;
        // The first connections fill its backlog, and the later ones wait to connect.
        for _ in 0..3 {
            fails(acm.clone().timeout(BRIEFLY).resolve(None, peer), ErrorKind::TimedOut, "200ms");
        }
        assert_eq!(hasty.resolve(PathQuery::along(&route))?[0].dgid, beta);
        daemon.kill();
        fails(acm.resolve(None, peer), ErrorKind::Other, "refused");
        assert_eq!(hasty.resolve(PathQuery::along(&route))?[0].dgid, beta);
        let both = hasty.resolve(RouteQuery::to(pairs[1][1].parse()?)).unwrap_err().to_string();
        ensure!(both.contains("; cannot ask ibacm at "), "{both}");
        Ok(())
    })
}

#[test]
fn a_wrong_answer_is_an_error() -> Result<()> {
    type Spoil = fn(&mut Vec<u8>);
    let (sgid, dgid) = (Gid::link_local(1.into()), Gid::link_local(2.into()));
    let (slid, dlid, pkey) = (Lid::new(1), Lid::new(2), PKey::DEFAULT);
    let path =
        PathRecord { sgid, dgid, slid, dlid, pkey, mtu: Mtu::MTU_2048, ..Default::default() };
    // The request has the length of its answer, and the path at the same place.
    let ask = |spoil: Spoil| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let acm = Acm::on_port(listener.local_addr().unwrap().port()).timeout(PATIENCE);
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, mut message) = (listener.accept().unwrap().0, vec![0; 88]);
                stream.read_exact(&mut message).unwrap();
                message[16..20].copy_from_slice(&0x2b_u32.to_ne_bytes());
                message[24..].copy_from_slice(path.to_wire().unwrap().as_bytes());
                spoil(&mut message);
                message.chunks(7).for_each(|part| _ = stream.write_all(part));
            });
            acm.path(sgid, dgid, pkey)
        })
    };
    assert_eq!(ask(|_| ())?, path);
    let cases: [(Spoil, &str); 11] = [
        (|it| it[0] = 2, "malformed"),
        (|it| it[1] = 2, "malformed"),
        (|it| it[8] ^= 1, "malformed"),
        (|it| it[6..8].fill(0), "malformed"),
        (|it| it[6..8].fill(0xff), "malformed"),
        (|it| it[2] = 99, "refuses"),
        (|it| it.truncate(50), "hung up"),
        (|it| it[16..20].fill(0), "no usable path"),
        (|it| it[24 + 23] = 9, "no usable path"),
        (|it| it[24 + 40] = 0xc0, "no usable path"),
        (|it| it[24 + 54] = 0, "no usable path"),
    ];
    cases.into_iter().for_each(|(spoil, words)| fails(ask(spoil), ErrorKind::Other, words));
    Ok(())
}
