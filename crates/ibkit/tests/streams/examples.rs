//! The examples, as a user would run them.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use ibkit::stream::tokio::RdmaStream;
use ibkit_testing::{built, needs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use super::*;

/// The directory of the built examples, which a guest is told since it cannot build them.
pub(super) const DIRECTORY: &str = "IBKIT_TEST_EXAMPLES";
pub(super) const NAMES: [&str; 4] = ["echo", "echo_mio", "http", "http_tcp"];

fn example(name: &str, fabric: &Fabric) -> Result<Command> {
    let known = std::env::var_os(DIRECTORY).map(|it| Ok(PathBuf::from(it).join(name)));
    let mut command = Command::new(known.unwrap_or_else(|| built::example("ibkit", name))?);
    command.env(Fabric::VARIABLE, fabric.name()).arg(any_port());
    Ok(command)
}

fn source(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name))?)
}

#[test]
fn the_examples_are_as_short_as_the_manual_says() -> Result<()> {
    let (rdma, tcp) = (source("http.rs")?, source("http_tcp.rs")?);
    let only_in =
        |a: &str, b: &str| a.lines().filter(|line| !b.lines().any(|it| it == *line)).count();
    assert_eq!((only_in(&rdma, &tcp), only_in(&tcp, &rdma)), (4, 3));
    assert!(source("echo.rs")?.lines().count() < 40);
    Ok(())
}

#[test]
fn hyper_does_over_the_stream_what_it_does_over_tcp() -> Result<()> {
    let fabric = Fabric::private()?;
    let [rdma, tcp] =
        [example("http", &fabric)?.output()?, example("http_tcp", &fabric)?.output()?];
    ensure!(
        rdma == tcp && rdma.status.success() && rdma.stdout.starts_with(b"100 requests"),
        "{rdma:?}"
    );
    Ok(())
}

#[test]
fn the_echo_server_serves_a_thousand_clients() -> Result<()> {
    serve_clients("echo", if is_in_guest() && !needs::is_long() { 60 } else { 1000 })
}

#[test]
fn the_server_on_mio_serves_many_clients() -> Result<()> {
    serve_clients("echo_mio", if is_in_guest() { 20 } else { 300 })
}

/// All are connected before any sends, and one sends far more than its window.
fn serve_clients(name: &str, count: u64) -> Result<()> {
    let (fabric, mut line) = (Fabric::private()?, String::new());
    let mut server =
        example(name, &fabric)?.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    BufReader::new(server.stdout.as_mut().context("no pipe")?).read_line(&mut line)?;
    let manager = if is_in_guest() { manager()? } else { fabric.manager() };
    let clients = async {
        let address = line.trim().strip_prefix("listening at ").context(line.clone())?;
        let (options, mut streams) = (Options::new().shared(1).frame_len(4096), Vec::new());
        for number in 0..count {
            let connected = RdmaStream::connect_with(&manager, address, &options).await;
            streams.push(connected.with_context(|| format!("client {number}"))?);
        }
        let clients = (0..).zip(streams).map(|(number, mut stream)| async move {
            let bytes = noise(number, if number == 0 { 1 << 20 } else { 5000 });
            let ((reader, writer), mut back) = (stream.split(), Vec::new());
            let writing = async { writer.write_all(&bytes).await.and(writer.shutdown().await) };
            tokio::try_join!(writing, reader.read_to_end(&mut back))?;
            ensure!(back == bytes, "client {number} got other bytes");
            Ok(())
        });
        JoinSet::from_iter(clients).join_all().await.into_iter().collect::<Result<()>>()
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(10 * PATIENCE, clients).await });
    server.kill()?;
    let complaints = String::from_utf8(server.wait_with_output()?.stderr)?;
    outcome?.context(complaints.clone())?;
    ensure!(complaints.is_empty(), "{complaints}");
    Ok(())
}
