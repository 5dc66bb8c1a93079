//! Running a program's server and client on loopback, and reading its mean time for a message.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use benches::{Cores, Running, converse};
use serde_json::Value;

use crate::features::Feature;
use crate::pages;

/// Likewise for a program that is told a TCP port by the first of `flags`, and its client by the second.
fn converse_by_tcp(
    cores: Cores,
    program: impl Fn() -> Command,
    flags: [&str; 2],
) -> Result<String> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let listening = format!(":{port:04X} 00000000:0000 0A");
    converse(cores, program().args([flags[0], &port.to_string()]), |server| {
        server.wait_until(|child| {
            let sockets = fs::read_to_string("/proc/net/tcp")?;
            Ok(sockets.contains(&listening) || child.try_wait()?.is_some())
        })?;
        let mut client = program();
        client.args([flags[1], &port.to_string(), "127.0.0.1"]);
        Ok(client)
    })
}

/// Runs the `ibkit` that lies beside this program.
pub(crate) fn ibkit(
    cores: Cores,
    args: &[&str],
    on_connectx: bool,
    size: usize,
    count: usize,
) -> Result<f64> {
    let program = env::current_exe()?.with_file_name("ibkit");
    let perf = |role: &str, address: &str| {
        let mut perf = Command::new(&program);
        perf.env(ib_soft::Fabric::VARIABLE, format!("peers-{}", process::id()));
        perf.env("IBKIT_MODEL", if on_connectx { "connectx" } else { "ipath" });
        perf.args(["perf", "--json", "--device", ib_soft::NAME, role, address]);
        perf
    };
    let output = converse(cores, &mut perf("--listen", "127.0.0.1:0"), |server| {
        let line = server.first_message()?;
        let address = line.trim().strip_prefix("listening at ");
        let mut client = perf("--connect", address.with_context(|| format!("ibkit: {line}"))?);
        client.args(args).args(["--size", &size.to_string(), "--iters", &count.to_string()]);
        Ok(client)
    })?;
    read_ibkit(&output).with_context(|| format!("ibkit gave no verified rate:\n{output}"))
}

/// Runs Debian's perftest on the ConnectX model.
pub(crate) fn perftest(cores: Cores, test: &str, size: usize, count: usize) -> Result<f64> {
    let ibkit = env::current_exe()?.with_file_name("ibkit");
    let program = || {
        let mut run = Command::new(&ibkit);
        run.env(ib_soft::Fabric::VARIABLE, format!("peers-{}", process::id()));
        run.args(["run", "--model", "connectx", "--", &format!("ib_{}", test.replace('-', "_"))]);
        run.args(["-F", "-n", &count.to_string()]);
        // Its atomic tests take no size, and its search for the peak takes longer than its run.
        run.args((!test.starts_with("atomic")).then(|| format!("-s{size}")));
        run.args(test.ends_with("bw").then_some("-N"));
        run
    };
    let output = converse_by_tcp(cores, program, ["-p", "-p"])?;
    let row = ibkit_testing::perftest::rows(&output).into_iter().next().unwrap_or_default();
    let ns = row.get("mean_ns").copied().or(row.get("msg_per_s").map(|rate| 1e9 / rate));
    ns.with_context(|| format!("perftest gave no figure:\n{output}"))
}

/// Compiles `source` into the program with this `name`, unless that is `built`.
fn compile(
    built: &'static OnceLock<PathBuf>,
    name: &str,
    source: &str,
    libraries: &[&str],
) -> Result<&'static Path> {
    if let Some(program) = built.get() {
        return Ok(program);
    }
    let program = env::current_exe()?.with_file_name(name);
    let file = program.with_extension("c");
    fs::write(&file, source)?;
    Running::start(
        Command::new("cc").arg("-O2").arg(file).args(libraries).arg("-o").arg(&program),
    )?
    .finish()?;
    Ok(built.get_or_init(|| program))
}

fn features_in_c() -> Result<&'static Path> {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    compile(&PROGRAM, "features-in-c", include_str!("features.c"), &["-lrdmacm", "-libverbs"])
}

/// Runs the two sides of a feature, which are this program unless they are `in_c`.
pub(crate) fn feature(
    cores: Cores,
    feature: Feature,
    in_c: bool,
    size: usize,
    count: usize,
) -> Result<f64> {
    let (this, c) = (env::current_exe()?, in_c.then(features_in_c).transpose()?);
    let side = |role: &str| {
        let mut side = Command::new(c.map_or(this.clone(), |_| this.with_file_name("ibkit")));
        side.arg(if in_c { "run" } else { "play" }).args(c);
        side.args([
            &format!("{feature:?}").to_lowercase(),
            role,
            &size.to_string(),
            &count.to_string(),
        ]);
        side.env(ib_soft::Fabric::VARIABLE, format!("peers-{}", process::id()));
        side
    };
    let output = converse(cores, &mut side("server"), |server| {
        let line = server.first_message()?;
        ensure!(line.trim() == "listening", "{feature:?}: {line}");
        Ok(side("client"))
    });
    let output = output.with_context(|| format!("in {feature:?}"))?;
    output.trim().parse().with_context(|| format!("{feature:?} gave no time:\n{output}"))
}

pub(crate) fn ucx(cores: Cores, test: &str, size: usize, count: usize) -> Result<f64> {
    let program = || {
        let mut ucx = Command::new("ucx_perftest");
        ucx.env("UCX_TLS", "posix,cma,self").args(["-f", "-v", "-t", test]);
        ucx.args(["-s", &size.to_string(), "-n", &count.to_string()]);
        ucx.args(["-w", &(count / 10).to_string()]);
        ucx
    };
    let output = converse_by_tcp(cores, program, ["-p", "-p"])?;
    read_ucx(&output).with_context(|| format!("ucx_perftest gave no rate:\n{output}"))
}

/// Runs the two sides of puts.c, which meet at a socket in the abstract namespace.
pub(crate) fn scattered_puts(cores: Cores, size: usize) -> Result<f64> {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let program = compile(&PROGRAM, "puts-in-c", include_str!("puts.c"), &["-lucp", "-lucs"]);
    let program = program.context("UCX's puts need its headers, from libucx-dev")?;
    let side = |role: &str| {
        let mut side = Command::new(program);
        side.env("UCX_TLS", "posix,cma,self").args([role, &format!("peers-{}", process::id())]);
        side.args([size, pages::REGION, pages::ROUNDS].map(|it| it.to_string()));
        side
    };
    let output = converse(cores, &mut side("server"), |server| {
        let line = server.first_message()?;
        ensure!(line.trim() == "listening", "UCX's puts: {line}");
        Ok(side("client"))
    })?;
    let time = output.lines().last().and_then(|line| line.parse().ok());
    time.with_context(|| format!("UCX's puts gave no time:\n{output}"))
}

pub(crate) fn libfabric(cores: Cores, size: usize, count: usize) -> Result<f64> {
    let program = || {
        let mut pingpong = Command::new("fi_pingpong");
        pingpong.env("FI_PROVIDER", "shm").args(["-p", "shm", "-e", "rdm"]);
        pingpong.args(["-S", &size.to_string(), "-I", &count.to_string()]);
        pingpong
    };
    let output = converse_by_tcp(cores, program, ["-B", "-P"])?;
    read_libfabric(&output).with_context(|| format!("fi_pingpong gave no time:\n{output}"))
}

fn read_ibkit(output: &str) -> Option<f64> {
    let row = &serde_json::from_str::<Value>(output).ok()?["results"][0];
    row["msg_per_s"].as_f64().filter(|_| row["verified"] == true).map(|rate| 1e9 / rate)
}

/// In a ping-pong, UCX counts each way as a message, as the others do.
fn read_ucx(output: &str) -> Option<f64> {
    column(output, "overall_mr", |line| line.split(',').collect()).map(|rate| 1e9 / rate)
}

fn read_libfabric(output: &str) -> Option<f64> {
    column(output, "usec/xfer", |line| line.split_whitespace().collect()).map(|us| 1e3 * us)
}

/// The positive number under the heading `name`.
fn column(table: &str, name: &str, cells: fn(&str) -> Vec<&str>) -> Option<f64> {
    let mut lines = table.lines().map(cells);
    let index = lines.find_map(|heading| heading.iter().position(|cell| *cell == name))?;
    lines.next()?.get(index)?.parse().ok().filter(|number| *number > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From UCX 1.13.1 and libfabric 1.17.0.
    const UCX: &str = "\
iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
100000,0.566,0.579,0.579,13.18,13.18,1726996,1726996
";
    const LIBFABRIC: &str = "\
bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec
8       100k    =100k    1.5m        0.25s      6.39       1.25       0.80
";

    #[test]
    fn each_programs_output_comes_to_its_own_mean_latency() {
        assert_eq!(read_ucx(UCX).map(f64::round), Some(579.0));
        assert_eq!(read_ucx(&format!("[1.2] UCX WARN a, b\n{UCX}")).map(f64::round), Some(579.0));
        assert_eq!(read_libfabric(LIBFABRIC), Some(1250.0));
        let ours = r#"{"results": [{"msg_per_s": 4e6, "verified": true}]}"#;
        assert_eq!(read_ibkit(ours), Some(250.0));
        assert_eq!(read_ibkit(&ours.replace("true", "false")), None);
    }

    #[test]
    fn output_without_a_figure_gives_none() {
        for output in ["", "{}", UCX.lines().next().unwrap(), &LIBFABRIC.replace("1.25", "0.00")] {
            assert_eq!([read_ucx(output), read_libfabric(output), read_ibkit(output)], [None; 3]);
        }
    }
}
