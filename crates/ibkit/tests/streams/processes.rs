//! Peers that exit, die, stop or fork. Each test runs itself again in a process of its own.

use std::env;
use std::process::{Child, Command, Stdio};

use ibkit::soft::Faults;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use super::*;

/// The address that the test's other process connects to.
const SERVER: &str = "IBKIT_TEST_SERVER";

/// In the other process, its stream.
fn as_client_with(options: &Options) -> Result<Option<RdmaStream>> {
    let Ok(address) = env::var(SERVER) else { return Ok(None) };
    let devices = if is_in_guest() { ibkit::Devices::system() } else { ibkit::Devices::embedded() };
    Ok(Some(RdmaStream::connect_with(&devices.manager()?, address, options)?))
}

fn as_client() -> Result<Option<RdmaStream>> {
    as_client_with(&Options::new())
}

struct Server {
    fabric: Fabric,
    manager: Manager,
    listener: RdmaListener,
}

impl Server {
    fn new(options: &Options) -> Result<Self> {
        let fabric = Fabric::private()?;
        let manager = if is_in_guest() { manager()? } else { fabric.manager() };
        let listener = RdmaListener::bind_with(&manager, any_port(), options)?;
        Ok(Self { fabric, manager, listener })
    }

    fn start_client(&self, faults: &str) -> Result<(Child, RdmaStream)> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--exact", thread::current().name().unwrap()]).stdout(Stdio::null());
        command.env(Fabric::VARIABLE, self.fabric.name()).env("IBKIT_FAULTS", faults);
        let client = command.env(SERVER, self.listener.local_addr()?.to_string()).spawn()?;
        Ok((client, accept(&self.listener)?))
    }
}

#[test]
fn a_program_that_writes_drops_and_exits_delivers_everything() -> Result<()> {
    if let Some(mut stream) = as_client()? {
        stream.write_all(&noise(1, 200_000))?;
        drop(stream);
        std::process::exit(0);
    }
    let (mut client, stream) = Server::new(&Options::new())?.start_client("delay=20ms..40ms")?;
    ensure!(client.wait()?.success() && read_all(stream)? == noise(1, 200_000));
    Ok(())
}

#[test]
fn a_killed_peer_is_an_error_after_its_bytes_and_never_the_end() -> Result<()> {
    if let Some(mut stream) = as_client()? {
        stream.write_all(b"half a sentence")?;
        thread::sleep(PATIENCE);
        return Ok(());
    }
    for options in [Options::new(), Options::new().shared(1)] {
        let (mut client, mut stream) = Server::new(&options)?.start_client("")?;
        eventually(|| Ok(stream.counters().unread > 0))?;
        client.kill().and(client.wait())?;
        let mut bytes = Vec::new();
        fails(
            stream.read_to_end(&mut bytes),
            ErrorKind::ConnectionReset,
            "the peer has disconnected",
        );
        assert_eq!(bytes, b"half a sentence");
        fails(stream.read(&mut [0]), ErrorKind::ConnectionReset, "");
        fails(stream.write(b"x"), ErrorKind::ConnectionReset, "");
        fails(stream.flush(), ErrorKind::ConnectionReset, "");
    }
    Ok(())
}

#[test]
fn a_stopped_peer_delays_no_drop_and_reads_everything_later() -> Result<()> {
    if let Some(stream) = as_client()? {
        nix::sys::signal::raise(Signal::SIGSTOP)?;
        ensure!(read_all(stream)? == noise(2, 50_000));
        return Ok(());
    }
    let (mut client, mut stream) =
        Server::new(&Options::new().linger(10 * MOMENT))?.start_client("")?;
    let pid = Pid::from_raw(client.id() as i32);
    waitpid(pid, Some(WaitPidFlag::WUNTRACED))?;
    stream.write_all(&noise(2, 50_000))?;
    drop(stream);
    thread::sleep(3 * MOMENT);
    kill(pid, Signal::SIGCONT)?;
    ensure!(client.wait()?.success());
    Ok(())
}

#[test]
fn a_forked_child_gets_errors_and_leaves_the_connection_alone() -> Result<()> {
    let Some(mut stream) = as_client()? else {
        let (mut client, stream) = Server::new(&Options::new())?.start_client("")?;
        ensure!(read_all(stream)? == b"parent" && client.wait()?.success());
        return Ok(());
    };
    // SAFETY: no other test runs in this process, and the child touches only the stream.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let is_refused = stream.write(b"child").is_err() && stream.read(&mut [0]).is_err();
        drop(stream);
        std::process::exit(if is_refused { 0 } else { 1 });
    };
    assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
    Ok(stream.write_all(b"parent")?)
}

#[test]
fn a_limit_on_locked_memory_gives_fewer_sets_and_then_a_clear_refusal() -> Result<()> {
    if env::var_os(SERVER).is_none() {
        let mut again = Command::new(env::current_exe()?);
        let output =
            again.args(["--exact", thread::current().name().unwrap()]).env(SERVER, "").output()?;
        ensure!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
        return Ok(());
    }
    setrlimit(Resource::RLIMIT_MEMLOCK, 7 << 20, 7 << 20)?;
    let fabric = Fabric::private()?;
    fabric.set_faults(&Faults::new().enforce_memlock())?;
    let (manager, small) = (fabric.manager(), Options::new().frame_len(64));
    let listener = RdmaListener::bind_with(&manager, "127.0.0.1:0", &Options::new().shared(4))?;
    let pairs = (0..5).map(|_| join(&manager, &listener, &small)).collect::<Result<Vec<_>>>()?;

    let second = RdmaListener::bind_with(&manager, "127.0.0.1:0", &Options::new().shared(1))?;
    let refused = RdmaStream::connect_with(&manager, second.local_addr()?, &small);
    fails(refused, ErrorKind::ConnectionRefused, "the listener cannot make the queues");
    fails(second.accept(), ErrorKind::OutOfMemory, "ulimit -l");
    pairs.into_iter().try_for_each(|[a, b]| greet(a, b))
}

/// Soft-RoCE never completes the receive that a dead peer was filling.
#[test]
fn peers_that_die_in_mid_frame_do_not_use_up_a_shared_queue() -> Result<()> {
    let options = Options::new().frame_len(4 << 20).window(4);
    if let Some(mut stream) = as_client_with(&options)? {
        let frame = vec![1; 4 << 20];
        loop {
            stream.write_all(&frame)?;
        }
    }
    let server = Server::new(&options.shared(1).shared_receives(4))?;
    let [bystander, its_server] = join(&server.manager, &server.listener, &Options::new())?;
    for _ in 0..8 {
        let (mut client, mut stream) = server.start_client("")?;
        let clone = stream.try_clone()?;
        let reader = thread::spawn(move || io::copy(&mut stream, &mut io::sink()));
        eventually(|| Ok(clone.counters().bytes_received > 0))?;
        client.kill().and(client.wait())?;
        assert!(reader.join().unwrap().is_err());
    }
    greet(bystander, its_server)
}
