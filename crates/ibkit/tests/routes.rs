//! `ibkit` gives the connection manager the resolver's paths.

#![cfg(feature = "soft")]

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::Duration;

use ibkit::at::acm::{Acm, abi::EpInfo};
use ibkit::cm::abi::{PathRecData, PathUse};
use ibkit::cm::{Lookup, Options};
use ibkit::sa::{PathRecord, Record};
use ibkit::{Devices, Result};
use zerocopy::IntoBytes;

#[test]
fn a_lookup_has_the_path_that_the_manager_would_find() -> Result<()> {
    let (manager, address) = (Devices::embedded().manager()?, "127.0.0.1:7471");
    let resolved =
        || Ok::<_, ibkit::Error>(manager.resolve(address, &Options::new())?.route().path);
    let own = resolved()?.unwrap();
    let found = manager.lookup(address, Lookup::RouteOnly)?[0].path.unwrap();
    for path in [found, resolved()?.unwrap()] {
        assert_eq!(
            (path.sgid, path.dgid, path.dlid, path.mtu, path.pkey),
            (own.sgid, own.dgid, own.dlid, own.mtu, own.pkey)
        );
    }
    assert_eq!(manager.lookup("203.0.113.254:7471", Lookup::RouteOnly)?, []);
    Ok(())
}

/// `ib-at` has the tests against the daemon itself, whose subnet has no connection manager.
#[test]
fn a_chosen_daemon_is_asked_for_lookups_and_connections() -> anyhow::Result<()> {
    let (directory, options) = (tempfile::tempdir()?, Options::new());
    let (socket, address) = (directory.path().join("ibacm.sock"), "127.0.0.1:7471");
    let own = Devices::embedded().manager()?.resolve(address, &options)?.route().path.unwrap();
    let (marked, daemon) = (PathRecord { sl: 5, ..own }, UnixListener::bind(&socket)?);
    let acm = Acm::at(socket).timeout(Duration::from_secs(60));
    let manager = Devices::embedded().with_acm(acm).manager()?;
    let questions = thread::spawn(move || {
        [(); 3].map(|()| {
            let (mut stream, mut message) = (daemon.accept().unwrap().0, [0; 1024]);
            let len = stream.read(&mut message).unwrap();
            let kind = u16::from_ne_bytes([message[20], message[21]]);
            let flags = PathUse::GMP | PathUse::PRIMARY | PathUse::BIDIRECTIONAL;
            message[6..8].copy_from_slice(&88_u16.to_ne_bytes());
            message[16..88]
                .copy_from_slice(PathRecData::new(flags, marked.to_wire().unwrap()).as_bytes());
            message[20..22].copy_from_slice(&EpInfo::PATH.0.to_ne_bytes());
            stream.write_all(&message[..88]).unwrap();
            (len, EpInfo(kind))
        })
    });
    assert_eq!(manager.lookup(address, Lookup::RouteOnly)?[0].path, Some(marked));
    manager.resolve(address, &options)?;
    manager.resolve((own.dgid, 7471), &options)?;
    let asked = [(88, EpInfo::ADDRESS_IP), (160, EpInfo::ADDRESS_IP), (88, EpInfo::PATH)];
    assert_eq!(questions.join().unwrap(), asked);

    // The daemon has gone.
    assert_eq!(manager.lookup(address, Lookup::RouteOnly)?[0].path.map(|it| it.sl), Some(0));
    manager.resolve(address, &options)?;
    Ok(())
}
