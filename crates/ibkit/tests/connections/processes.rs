//! Peers that die, and the cost of many connections. Each test runs itself again in a process of
//! its own.

use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use ibkit::{Devices, Request, WcStatus};
use nix::sys::resource::{Resource, setrlimit};

use super::*;

/// What the test's other process is told.
const ROLE: &str = "IBKIT_TEST_ROLE";

fn rerun(fabric: &Fabric, role: &str) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    command.env(Fabric::VARIABLE, fabric.name()).env(ROLE, role);
    command.stdout(Stdio::piped()).spawn().unwrap()
}

/// Runs `body` where no other test opens files or takes memory.
fn alone(body: impl FnOnce() -> Result<()>) -> Result<()> {
    if env::var_os(ROLE).is_some() {
        return body();
    }
    let output = rerun(&Fabric::private()?, "alone").wait_with_output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
    Ok(())
}

fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn resident_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn a_killed_peer_returns_every_buffer_within_two_seconds() -> Result<()> {
    if let Ok(address) = env::var(ROLE) {
        let _connection = Devices::embedded().connect(address)?;
        thread::sleep(PATIENCE);
        return Ok(());
    }
    let fabric = Fabric::private()?;
    let mut listener = fabric.manager().listen(any_port(), &Options::new().receives(8, 64))?;
    // With nothing to send, only the connection manager can tell.
    for sends in [0, 8] {
        let mut peer = rerun(&fabric, &listener.local_addr().to_string());
        let mut connection = listener.accept_within(PATIENCE).unwrap();
        for buffer in connection.pd().buffers(8, 64).unwrap().into_iter().take(sends) {
            connection.send.post(Request::send(buffer)).unwrap();
        }
        peer.kill().unwrap();
        peer.wait()?;

        // Each wait looks once more at its end, so a test that is held up is no failure.
        let deadline = Instant::now() + Duration::from_secs(2);
        let left = || deadline.saturating_duration_since(Instant::now());
        for index in 0..8 + sends {
            let completion = if index < 8 {
                connection.recv.wait(left())
            } else {
                connection.send.wait(left())
            }?;
            assert_eq!(completion.status(), WcStatus::WR_FLUSH_ERR);
            assert_eq!(completion.finish().unwrap_err().into_inner().capacity(), 64);
        }
        fails(connection.recv.wait(PATIENCE), ErrorKind::Disconnected, "the peer has disconnected");
    }
    Ok(())
}

#[test]
fn a_killed_peer_gives_one_kind_of_error() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    if let Ok(address) = env::var(ROLE) {
        return runtime.block_on(async {
            let (manager, options) = (Devices::embedded().manager()?, Options::new());
            let connection = ibkit::tokio::Connection::connect(&manager, address, &options).await?;
            loop {
                connection.recv().await?;
            }
        });
    }
    let fabric = Fabric::private()?;
    runtime.block_on(async {
        let listener =
            ibkit::tokio::Listener::bind(&fabric.manager(), any_port(), &Options::new()).await?;
        for round in 0..20 {
            let mut peer = rerun(&fabric, &listener.local_addr().to_string());
            let connection = listener.accept().await.unwrap();
            let killer = thread::spawn(move || {
                thread::sleep(Duration::from_micros(200 * round));
                peer.kill().and_then(|()| peer.wait())
            });
            let mut sent = Ok(connection.pd().buffer(4096)?);
            while let Ok(buffer) = sent {
                sent = connection.send(buffer).await;
            }
            fails(sent, ErrorKind::Disconnected, "");
            fails(connection.recv().await, ErrorKind::Disconnected, "");
            killer.join().unwrap()?;
        }
        Ok(())
    })
}

#[test]
fn a_thousand_connections_need_no_more_descriptors_than_one() -> Result<()> {
    alone(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 64, 64).unwrap();
        let mut listener = Devices::embedded().listen(any_port())?;
        let (address, mut files) = (listener.local_addr(), 0);
        let server =
            thread::spawn(move || (0..1000).map(|_| listener.accept_within(PATIENCE)).collect());
        let mut clients = Vec::new();
        for count in 0..1000 {
            clients.push(Devices::embedded().connect(address)?);
            files = if count == 0 { open_files() } else { files };
        }
        let servers: Result<Vec<_>> = server.join().unwrap();
        assert_eq!(open_files(), files);
        for (client, mut server) in clients.iter_mut().zip(servers?) {
            assert_eq!(server.peer_addr(), client.local_addr());
            transfer(client, &mut server, client.local_addr().to_string().as_bytes())?;
        }
        Ok(())
    })
}

#[test]
fn ten_thousand_cycles_leave_descriptors_and_memory_flat() -> Result<()> {
    ibkit_testing::require!(ibkit_testing::needs::slow(), Ok(()));
    const WARM_UP: usize = 500;
    const CYCLES: usize = 10_000;
    alone(|| {
        let (manager, options) = (Devices::embedded().manager()?, Options::new().receives(1, 64));
        let mut listener = manager.listen(any_port(), &options)?;
        let address = listener.local_addr();
        let server = thread::spawn(move || {
            for _ in 0..WARM_UP + CYCLES {
                let ended = listener.accept_within(PATIENCE)?.recv.wait(PATIENCE)?;
                assert_eq!(ended.status(), WcStatus::WR_FLUSH_ERR);
            }
            Result::<_>::Ok(listener)
        });
        let cycle = |_| manager.connect(address, &options).map(drop);
        (0..WARM_UP).try_for_each(cycle)?;
        let (files, kib) = (open_files(), resident_kib());
        (0..CYCLES).try_for_each(cycle)?;
        let (files_after, kib_after) = (open_files(), resident_kib());
        println!("{files} and {files_after} descriptors, {kib} and {kib_after} KiB");
        assert_eq!(files_after, files);
        // A leak of 64 bytes for each end would exceed this.
        assert!(kib_after < kib + 1024, "it grew from {kib} to {kib_after} KiB");
        server.join().unwrap().map(drop)
    })
}

#[test]
fn a_library_call_never_uses_the_embedded_device_unasked() -> Result<()> {
    alone(|| {
        let before = open_files();
        let mut listener = Devices::embedded().listen(any_port())?;
        if Devices::system().list()?.is_empty() {
            fails(ibkit::connect(listener.local_addr()), ErrorKind::NotFound, "no RDMA device");
            fails(ibkit::listen(any_port()), ErrorKind::NotFound, "no RDMA device");
        }
        fails(listener.accept_within(Duration::ZERO), ErrorKind::TimedOut, "nobody");
        drop(listener);
        assert_eq!(open_files(), before, "the last listener takes its manager with it");
        Ok(())
    })
}

#[test]
fn idle_futures_use_no_processor() -> Result<()> {
    fn switches() -> Vec<String> {
        let threads = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
        let own = fs::canonicalize("/proc/thread-self").unwrap();
        let others = threads.filter(|path| path.file_name() != own.file_name());
        let status = others.map(|path| fs::read_to_string(path.join("status")).unwrap_or_default());
        let telling = |line: &&str| line.contains("ctxt_switches") || line.starts_with("State");
        status.map(|it| it.lines().filter(telling).collect()).collect()
    }
    alone(|| {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build()?;
        let (client, server) = runtime.block_on(super::futures::pair(&Options::new()))?;
        let receiving = runtime.spawn(async move { server.recv().await.map(|it| it.to_vec()) });
        // It has settled once no other thread runs, or is switched to, for a while.
        let start = Instant::now();
        loop {
            let before = switches();
            thread::sleep(Duration::from_millis(300));
            if switches() == before && !before.concat().contains("running") {
                break;
            }
            assert!(start.elapsed() < PATIENCE, "the threads never rest: {before:?}");
        }
        runtime.block_on(client.send(client.pd().register(b"wake".into())?))?;
        assert_eq!(runtime.block_on(receiving).unwrap()?, b"wake");
        Ok(())
    })
}
