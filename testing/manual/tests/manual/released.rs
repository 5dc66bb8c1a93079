//! The Rust blocks of the release 87aa725, letter for letter, each inside the context that its page
//! left out. A line that differs is marked `UPGRADE`, and applies a row of the changelog.
//!
//! One block is not here. That of `docs/conformance.md` was an excerpt from the private source of
//! `ibkit-cli`, which no program could name.

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// `README.md`
#[rustfmt::skip]
mod readme {
    use ibkit::{Devices, RemoteBuffer, Request};
    use std::time::Duration;

    const WAIT: Duration = Duration::from_secs(10);

    fn main() -> ibkit::Result<()> {
        // With hardware, `ibkit::listen` and `ibkit::connect` do the same.
        let mut listener = Devices::embedded().listen("127.0.0.1:0")?;
        let address = listener.local_addr();
        let accepting = std::thread::spawn(move || listener.accept());
        let mut client = Devices::embedded().connect(address)?;
        let mut server = accepting.join().unwrap()?;

        // The server sends the key to its inbox, and the client writes there.
        let inbox = server.pd().buffer(5)?.expose_writable()?;
        client.recv.post(client.pd().buffer(64)?)?;
        server.send.post(server.pd().register(inbox.remote().to_bytes().into())?)?;
        let target = RemoteBuffer::from_bytes(&client.recv.wait(WAIT)?.finish()?)?;
        client.send.post(Request::write(client.pd().register(b"hello".into())?, target))?;
        client.send.wait(WAIT)?.finish()?;
        assert_eq!(&inbox.revoke()?[..], b"hello");
        Ok(())
    }

    #[test]
    fn runs() -> ibkit::Result<()> {
        main()
    }
}

/// `docs/addresses.md`
#[rustfmt::skip]
mod addresses {
    use super::Outcome;
    use ibkit::sa::{Client, PathRecord, Port, Record, Selector};
    use ibkit::{Gid, Mtu};

    fn resolver() -> Outcome {
        use ibkit::at::{Multipath, PathQuery, RouteQuery};

        let resolver = ibkit::Devices::system().resolver()?;
        let route = resolver.resolve(RouteQuery::to("192.0.2.7".parse()?))?;
        let paths = resolver.resolve(PathQuery::along(&route).up_to(2, Multipath::SAME_HCA))?;
        Ok(())
    }

    fn client(peer: Gid) -> Outcome {
        let port = Port::find(None, None)?;
        let client = Client::open(&port)?;
        let query = PathRecord::query().sgid(port.gid()).dgid(peer).mtu(Selector::GREATER_THAN, Mtu::MTU_1024);
        let paths = client.get_table(&query)?;
        Ok(())
    }
}

/// `docs/connections.md`
#[rustfmt::skip]
mod connections {
    use super::Outcome;
    use std::time::Duration;

    fn blocking() -> Outcome {
        // The server.
        let mut listener = ibkit::listen("0.0.0.0:7471")?;
        let mut connection = listener.accept()?;
        connection.recv.post(connection.pd().buffer(4096)?)?;
        let message = connection.recv.wait(Duration::MAX)?.finish()?;

        // The client.
        let mut connection = ibkit::connect("192.0.2.1:7471")?;
        connection.send.post(connection.pd().register(b"hello".into())?)?;
        connection.send.wait(Duration::from_secs(5))?.finish()?;
        Ok(())
    }

    async fn futures() -> Outcome {
        let connection = ibkit::tokio::connect("192.0.2.1:7471").await?;
        let buffer = connection.send(connection.pd().register(b"hello".into())?).await?;
        let reply = connection.recv().await?;
        Ok(())
    }
}

/// `docs/dapl.md`
#[rustfmt::skip]
mod dapl {
    use super::Outcome;
    use ibkit::Devices;
    use ibkit::dapl::{Adapter, EndpointAttributes, Registry};
    use std::time::Duration;

    const WAIT: Duration = Duration::from_secs(10);

    fn client(cookie: u64) -> Outcome {
        let registry = Registry::load()?;
        let adapter = Adapter::open(&Devices::system().manager()?, &registry.find("ofa-v2-ib0")?.parameters)?;
        let (zone, mut events) = (adapter.create_zone()?, adapter.create_dispatcher(64)?);
        let endpoint = zone.create_endpoint(&EndpointAttributes::new(), &mut events)?;

        endpoint.connect("192.0.2.1".parse()?, 45248, b"", WAIT)?;
        events.wait(WAIT)?.into_established()?;
        endpoint.post(&mut events, zone.register(b"hello".into())?, cookie)?;
        let buffer = events.wait(WAIT)?.into_completion()?.finish()?;
        endpoint.disconnect(&mut events, WAIT)?;
        Ok(())
    }
}

/// `docs/devices.md`
#[rustfmt::skip]
mod devices {
    use super::Outcome;
    use ibkit::{Access, MwType, ProtectionDomain, verbs};

    fn discovery() -> Outcome {
        use ibkit::Devices;

        let first = Devices::system().open()?;
        let named = Devices::system().named("mlx5_0").open()?;
        let stock = Devices::system().named("rxe0").through("rdmacore").open()?;

        for device in Devices::system().list()? {
            println!("{} through {}: {:?}", device.name(), device.provider(), device.problem());
        }
        Ok(())
    }

    fn windows(pd: ProtectionDomain, mut link: verbs::Connection, tag: u64, mut request: [u8; 512]) -> Outcome {
        let memory = pd.buffer(4096)?.expose_by_window()?;
        let mut window = memory.window(MwType::TYPE_2)?;

        let remote = link.send.bind(&mut window, 0..512, Access::REMOTE_WRITE, tag)?;
        // Send `remote` to the peer, and wait until it says that it has written.
        link.send.unbind(&mut window, tag)?;
        // Both requests complete like any other.
        memory.read_at(0, &mut request)?;
        Ok(())
    }
}

/// `docs/embedded.md`
#[rustfmt::skip]
mod embedded {
    use super::Outcome;
    use ibkit::WcStatus;

    #[test]
    fn faults() -> Outcome {
        use ibkit::soft::{Fabric, Faults};

        let fabric = Fabric::private()?;
        fabric.set_faults(&Faults::new().seed(7).fail_request(3, WcStatus::REM_ACCESS_ERR))?;
        let context = fabric.device().open()?;
        Ok(())
    }
}

/// `docs/guests.md`
#[rustfmt::skip]
mod guests {
    use ibkit_testing::guest::{self, Guest, Loopback}; // UPGRADE: was `xtask::`
    use ibkit_testing::kernel::Kernel; // UPGRADE: was `xtask::`

    #[test]
    fn pingpong() -> anyhow::Result<()> {
        ibkit_testing::require!(guest::available(Kernel::V6_12), Ok(())); // UPGRADE: was `xtask::`
        let guest = Guest::builder(Kernel::V6_12).loopback([Loopback::Qib]).boot()?;

        let pingpong = guest.command("ibv_rc_pingpong").args(["-d", "rvt_qib", "-n", "10"]);
        let mut server = pingpong.clone().spawn()?;
        server.wait_for_port(18515)?;
        pingpong.arg("localhost").user(1000).read()?;
        assert!(server.read()?.contains("10 iters"));
        Ok(())
    }
}

/// `docs/harness.md`
#[rustfmt::skip]
mod harness {
    use zerocopy::big_endian::U16;

    const VERSION: u32 = 3;

    #[derive(Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
    #[repr(C)]
    struct Listen {
        backlog: u32,
        port: U16,
        reserved: u16,
    }

    #[cfg(test)]
    compat_harness::describe!(Listen = "widget_listen" { backlog: u32, port: U16, reserved: u16 });

    #[test]
    fn the_abi_is_c_s() -> Result<(), compat_harness::Error> {
        let report = compat_harness::Check::new().headers("include").run(|abi| {
            abi.header("widget.h")
                .record::<Listen>()
                .constant("WIDGET_VERSION", VERSION.into())
                .exempt("widget_debug", "only the driver's own tools use it");
        })?;
        assert!(report.is_ok(), "{report}");
        Ok(())
    }
}

/// `docs/testing.md`
#[rustfmt::skip]
mod testing {
    use ibkit::cm::{Manager, Options};
    use ibkit::soft::{Fabric, Faults};
    use ibkit::{Connection, ErrorKind, WcStatus};
    use std::time::Duration;

    /// The code under test.
    fn greet(connection: &mut Connection) -> ibkit::Result<()> {
        connection.send.post(connection.pd().register(b"hello".into())?)?;
        connection.send.wait(Duration::from_secs(10))?.finish()?;
        Ok(())
    }

    fn connected(manager: &Manager) -> ibkit::Result<(Connection, Connection)> {
        let mut listener = manager.listen("127.0.0.1:7471", &Options::new().receives(4, 64))?;
        let server = std::thread::spawn(move || listener.accept());
        let client = manager.connect("127.0.0.1:7471", &Options::new())?;
        Ok((client, server.join().unwrap()?))
    }

    fn main() -> ibkit::Result<()> {
        let fabric = Fabric::private()?;
        let (mut client, _server) = connected(&fabric.manager())?;
        greet(&mut client)?;

        // The next request fails as it would if the cable were pulled.
        fabric.set_faults(&Faults::new().fail_request(1, WcStatus::RETRY_EXC_ERR))?;
        let error = greet(&mut client).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Completion(WcStatus::RETRY_EXC_ERR));
        Ok(())
    }

    #[test]
    fn runs() -> ibkit::Result<()> {
        main()
    }
}
