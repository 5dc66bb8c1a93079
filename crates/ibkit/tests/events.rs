//! The events that a `tracing` subscriber gets. There is one subscriber for the process, since the
//! manager's thread records some of them.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use ibkit::cm::Options;
use ibkit::soft::Fabric;
use ibkit::{QpOptions, RemoteBuffer, Request, Result};

const PATIENCE: Duration = Duration::from_secs(30);
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives the log to one test at a time.
fn listen() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static START: Once = Once::new();
    let events = tracing_subscriber::fmt().with_ansi(false).without_time().with_target(false);
    START.call_once(|| events.with_max_level(tracing::Level::TRACE).with_writer(|| Log).init());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    take();
    turn
}

fn take() -> String {
    String::from_utf8(std::mem::take(&mut LOG.lock().unwrap())).unwrap()
}

/// Checks that the events since the last call have these beginnings, among others and in this order.
#[track_caller]
fn saw(expected: &[&str]) -> String {
    let log = take();
    let mut lines = log.lines();
    for start in expected {
        assert!(lines.any(|it| it.trim_start().starts_with(start)), "no {start:?} in:\n{log}");
    }
    log
}

#[test]
fn objects_and_failures_have_events_and_successful_requests_none() -> Result<()> {
    let (_turn, fabric) = (listen(), Fabric::private()?);
    let pd = fabric.device().open()?.create_pd()?;
    let mut it = pd.create_connection(&QpOptions::rc().send_depth(8).recv_depth(4))?;
    it.connect(&it.address()?)?;
    let qp = format!("qp={}", it.number());
    saw(&[
        "INFO opened the device device=soft0 provider=ipath",
        "DEBUG created a protection domain",
        "DEBUG created a CQ",
        "DEBUG created a queue pair",
        &format!("DEBUG changed state {qp} from=RESET to=INIT"),
        &format!("DEBUG changed state {qp} from=INIT to=RTR"),
        &format!("DEBUG changed state {qp} from=RTR to=RTS"),
    ]);

    let exposed = pd.buffer(4000)?.expose_writable()?;
    let log = saw(&["DEBUG registered memory"]);
    assert!(log.contains("len=4000") && log.contains("REMOTE_WRITE") && !log.contains("key"));

    let [mut receive, mut send] = [pd.buffer(8)?, pd.buffer(8)?];
    take();
    for _ in 0..10 {
        it.recv.post(receive)?;
        it.send.post(send)?;
        (receive, send) = (it.recv.wait(PATIENCE)?.finish()?, it.send.wait(PATIENCE)?.finish()?);
    }
    assert_eq!(take(), "");

    it.recv.post(ibkit::Receive::new(receive).tag(6))?;
    let wrong = RemoteBuffer { rkey: !exposed.remote().rkey, ..exposed.remote() };
    it.send.post(Request::write(send, wrong).tag(7))?;
    assert!(it.send.wait(PATIENCE)?.finish().is_err() && it.recv.wait(PATIENCE)?.finish().is_err());
    saw(&[
        &format!("WARN a request failed {qp} opcode=RDMA_WRITE tag=7 status=REM_ACCESS_ERR"),
        &format!("TRACE a request was flushed {qp} opcode=RECV tag=6"),
    ]);

    fabric.set_port_active(false)?;
    fabric.set_port_active(true)?;
    while pd.context().next_event(Duration::ZERO)?.is_some() {}
    saw(&[
        "WARN asynchronous event device=soft0 kind=PORT_ERR source=Port(1)",
        "INFO asynchronous event device=soft0 kind=PORT_ACTIVE source=Port(1)",
    ]);

    drop((exposed, it, pd));
    saw(&[
        "DEBUG deregistered memory",
        "DEBUG destroyed object=Qp",
        "DEBUG destroyed object=Cq",
        "DEBUG destroyed object=Pd",
        "INFO closing the device device=soft0",
    ]);
    Ok(())
}

#[test]
fn a_connection_has_events_from_its_request_to_the_reason_for_its_end() -> Result<()> {
    let (_turn, manager, options) = (listen(), Fabric::private()?.manager(), Options::new());
    let mut listener = manager.listen("127.0.0.1:7471", &options)?;
    saw(&["INFO listening address=127.0.0.1:7471"]);

    thread::scope(|scope| {
        scope.spawn(|| manager.connect("127.0.0.1:7471", &options).unwrap_err());
        listener.incoming(PATIENCE)?.reject(b"busy")
    })?;
    let log = saw(&["INFO connecting", "INFO connection request peer=", "INFO rejected a request"]);
    assert!(log.contains("reason=the peer rejected the request"), "{log}");

    let (client, mut server) = thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept_within(PATIENCE));
        Result::<_>::Ok((manager.connect("127.0.0.1:7471", &options)?, server.join().unwrap()?))
    })?;
    let (log, [near, far]) = (take(), [&client, &server].map(|it| it.control().number()));
    for (qp, it) in [(near, &client), (far, &server)] {
        let line = format!("established qp={qp} local={} peer={}", it.local_addr(), it.peer_addr());
        assert!(log.contains(&line), "{log}");
    }

    drop(client);
    server.recv.wait(PATIENCE).unwrap_err();
    drop(server);
    let log = saw(&[
        &format!("INFO ended qp={near} reason=this side dropped it"),
        &format!("INFO ended qp={far} reason=the peer has disconnected"),
    ]);
    assert_eq!(log.matches("INFO ended").count(), 2, "{log}");
    Ok(())
}
