//! The floors of `ibkit perf transfer`: its scattered pages, moved by `memcpy` and by bare system
//! calls. Times are in nanoseconds a page.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, IoSlice, Read};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;

use benches::Cores;

/// The bytes on each side.
pub(crate) const REGION: usize = 64 << 20;
/// How often every page moves on the clock, after once to warm up.
pub(crate) const ROUNDS: usize = 16;
/// `UIO_MAXIOV`.
pub(crate) const MOST_IOVECS: usize = 1024;
const ALIGNMENT: usize = 4096;

/// How many pages a run times.
pub(crate) fn count(size: usize) -> usize {
    REGION / size * ROUNDS
}

/// Heap memory that has been touched, and starts at a page.
struct Region(Vec<u8>);

impl Region {
    fn new(fill: u8) -> Self {
        Self(vec![fill; REGION + ALIGNMENT])
    }

    fn bytes(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        &mut self.0[start..][..REGION]
    }
}

/// Times `round`, which gets the offsets of the sources and of their destinations. As in `ibkit
/// perf`, both are shuffled, and each round shifts the second by one place.
fn time(size: usize, mut round: impl FnMut(&[usize], &[usize]) -> Result<()>) -> Result<f64> {
    let [from, mut to] = [(); 2].map(|()| {
        let mut offsets = Vec::from_iter((0..REGION).step_by(size));
        fastrand::shuffle(&mut offsets);
        offsets
    });
    round(&from, &to)?;
    let start = Instant::now();
    for _ in 0..ROUNDS {
        to.rotate_left(1);
        round(&from, &to)?;
    }
    Ok(start.elapsed().as_nanos() as f64 / count(size) as f64)
}

pub(crate) fn memcpy(size: usize) -> Result<f64> {
    let mut regions = [1, 2].map(Region::new);
    let [source, destination] = regions.each_mut().map(Region::bytes);
    time(size, |from, to| {
        for (&from, &to) in from.iter().zip(to) {
            black_box(&mut destination[to..][..size]).copy_from_slice(&source[from..][..size]);
        }
        Ok(())
    })
}

/// Into a process that [holds](hold) a region, with up to so many pages `at_once` in a call.
pub(crate) fn writev(cores: Cores, size: usize, at_once: usize) -> Result<f64> {
    let mut holder = Command::new(std::env::current_exe()?);
    holder.arg("hold").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = cores.on_second(|| Ok(holder.spawn()?))?;
    let (pid, output) = (Pid::from_raw(holder.id() as i32), holder.stdout.take());
    let ns = cores.on_first(|| {
        let line = output.and_then(|it| BufReader::new(it).lines().next());
        let address: usize = line.context("the holder has given no address")??.parse()?;
        let mut region = Region::new(1);
        let (source, mut local, mut remote) = (&*region.bytes(), Vec::new(), Vec::new());
        time(size, |from, to| {
            for (from, to) in from.chunks(at_once).zip(to.chunks(at_once)) {
                local.clear();
                remote.clear();
                local.extend(from.iter().map(|&at| IoSlice::new(&source[at..][..size])));
                remote.extend(to.iter().map(|at| RemoteIoVec { base: address + at, len: size }));
                let moved = process_vm_writev(pid, &local, &remote)?;
                ensure!(moved == from.len() * size, "process_vm_writev has stopped short");
            }
            Ok(())
        })
    });
    // This closes its input.
    let status = holder.wait()?;
    ns.and_then(|ns| status.success().then_some(ns).context("the holder has failed"))
}

/// Prints the address of a region, and checks that all of it has been written once the input ends.
pub(crate) fn hold() -> Result<()> {
    let mut region = Region::new(2);
    let bytes = region.bytes();
    println!("{}", bytes.as_mut_ptr().expose_provenance());
    io::stdin().read_to_end(&mut Vec::new())?;
    ensure!(!black_box(bytes).contains(&2), "a page has not been written");
    Ok(())
}
