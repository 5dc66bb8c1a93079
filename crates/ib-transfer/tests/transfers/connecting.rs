//! Opening domains and connecting them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use ib_soft::{Fabric, Link, Model};
use ib_transfer::{Domain, Location, Options, Transfer};
use ib_verbs::{ErrorKind, QpOptions, Result};

use crate::rig::{WAIT, connect, impatient};

fn refusals(here: &Domain, there: &Domain) -> [(ErrorKind, String); 2] {
    connect(here, there).map(|it| it.unwrap_err()).map(|it| (it.kind(), it.to_string()))
}

#[test]
fn domains_of_different_sizes_connect_over_tcp() -> Result<()> {
    let devices = Fabric::private()?.with_devices(3)?.devices();
    let (one, three) = (
        Domain::open_with("a", &devices[2..], &Options::new().queue_pairs(1))?,
        Domain::open("a", &devices)?,
    );
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (out, back) = thread::scope(|scope| {
        let back = scope.spawn(|| three.accept(&listener));
        (one.connect(("localhost", listener.local_addr().unwrap().port())), back.join().unwrap())
    });
    let (out, _back, source) = (out?, back?, three.region().readable().allocate(3 << 20)?);
    out.run(
        Transfer::read().pages(&source.remote(), [(one.region().allocate(3 << 20)?, 0)]),
        WAIT,
    )?;
    let lanes =
        Vec::from_iter(out.lanes().iter().map(|it| (it.adapter, it.remote_adapter, it.bytes)));
    assert_eq!(lanes, [0, 1, 2].map(|remote| (0, remote, 1 << 20)));
    Ok(())
}

#[test]
fn a_peer_must_name_the_same_domain() -> Result<()> {
    let devices = Fabric::private()?.devices();
    let [here, there] =
        refusals(&Domain::open("kv", &devices)?, &Domain::open("weights", &devices)?);
    assert_eq!(
        here,
        (ErrorKind::Rejected, r#"this domain is "kv", but the peer's is "weights""#.into())
    );
    assert_eq!(there.0, ErrorKind::Rejected);
    Ok(())
}

#[test]
fn adapters_that_cannot_reach_each_other_are_refused_at_both_ends() -> Result<()> {
    let open = |fabric: &Fabric| Domain::open_with("a", &fabric.devices(), &impatient());
    let (fabric, other) = (Fabric::private()?, Fabric::private()?);
    let [(kind, text), _] =
        refusals(&open(&fabric)?, &open(&fabric.with_model(Model::IPATH.on(Link::Roce)))?);
    assert!(
        kind == ErrorKind::Unreachable && text.contains(r#"["InfiniBand"], and its are ["RoCE"]"#),
        "{text}"
    );
    for (kind, text) in refusals(&open(&fabric)?, &open(&other)?) {
        assert!(
            kind == ErrorKind::Unreachable && text.contains("no adapter reaches the peer (soft0: "),
            "{text}"
        );
    }
    Ok(())
}

#[test]
fn a_stranger_gets_a_clear_error_and_the_listener_goes_on() -> Result<()> {
    let brief = Options::new().timeout(Duration::from_millis(100));
    let domain = Domain::open_with("a", &Fabric::private()?.devices(), &brief)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    for (greeting, kind, text) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], ErrorKind::Protocol, "no domain of ib-transfer"),
        (b"IBXF\x02", ErrorKind::Protocol, "speaks version 2 of the protocol, but this program 1"),
        (&[&b"IBXF\x01"[..], &[0; 34], b"a", &[0; 63]].concat(), ErrorKind::Protocol, "malformed"),
        (b"IBXF\x01\x02", ErrorKind::TimedOut, "did not answer in time"),
    ] {
        let mut stranger = TcpStream::connect(listener.local_addr()?)?;
        stranger.write_all(greeting)?;
        let error = domain.accept(&listener).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
        let mut magic = [0; 5];
        // Unread bytes make the close a reset, which may overtake the greeting.
        assert!(stranger.read_exact(&mut magic).is_err() || &magic == b"IBXF\x01");
    }
    drop(TcpStream::connect(listener.local_addr()?)?);
    assert_eq!(domain.accept(&listener).unwrap_err().kind(), ErrorKind::Disconnected);
    // Nobody can listen on port 0.
    assert_eq!(domain.connect("127.0.0.1:0").unwrap_err().kind(), ErrorKind::NoListener);
    Ok(())
}

#[test]
fn wrong_options_are_named() -> Result<()> {
    let (devices, long) = (Fabric::private()?.devices(), "n".repeat(65));
    for (name, devices, options, text) in [
        (&long[..], &devices[..], Options::new(), "up to 64 bytes"),
        ("a", &[], Options::new(), "1 to 16 adapters, not 0"),
        ("a", &devices, Options::new().queue_pairs(5), "1 to 4 queue pairs, not 5"),
        ("a", &devices, Options::new().timeout(Duration::ZERO), "the timeout is 0"),
        (
            "a",
            &devices,
            Options::new().locate("mlx5_0", Location::numa(0)),
            "\"mlx5_0\", which is not among",
        ),
    ] {
        let error = Domain::open_with(name, devices, &options).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(text),
            "{error}"
        );
    }
    let unreliable = Domain::open_with("a", &devices, &Options::new().qp(QpOptions::uc()))?;
    assert!(refusals(&unreliable, &unreliable)[0].1.contains("must start from `QpOptions::rc`"));
    let patient = Domain::open_with("a", &devices, &Options::new().timeout(Duration::MAX))?;
    connect(&patient, &patient).into_iter().try_for_each(|peer| peer.map(drop))
}
