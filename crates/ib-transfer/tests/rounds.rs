//! Seeded rounds of cancelling, timing out and killing the peer, on the embedded device.
//!
//! This is a program of its own because it counts its descriptors and threads. The peers are the
//! same program. `IBKIT_TEST_SEED` gives other rounds.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ib_soft::{Fabric, Faults, Model};
use ib_transfer::{Domain, Options, Outcome, Page, Peer, Pool, RemoteRegion, Transfer};
use ib_verbs::{ErrorKind, QpOptions};
use ibkit_testing::needs;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::runtime::Runtime;

/// Set for a peer, to the place of its model in [`MODELS`].
const PEER: &str = "IBKIT_TEST_PEER";
const MODELS: [Model; 2] = [Model::IPATH, Model::CONNECTX];
const WAIT: Duration = Duration::from_secs(60);
const PAGE: usize = 4096;
/// The most in one transfer. The pool has twice as many, for those of the round before.
const PAGES: usize = 32;

/// What the peer offers, what a page holds as it leaves, and what it is given as it comes back.
const THEIRS: [u8; PAGE] = [0x55; PAGE];
const OURS: [u8; PAGE] = [0xaa; PAGE];
const POISON: u8 = 0xdd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Cancel,
    Drop,
    Timeout,
    Kill,
    StopAndKill,
}

const ENDINGS: [Ending; 5] =
    [Ending::Cancel, Ending::Drop, Ending::Timeout, Ending::Kill, Ending::StopAndKill];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    ending: Ending,
    model: usize,
    is_read: bool,
    under_tokio: bool,
}

impl Kind {
    const COUNT: usize = 8 * ENDINGS.len();

    /// Each comes once in [`COUNT`](Self::COUNT) rounds.
    fn all(rng: &mut Rng) -> Vec<Self> {
        let mut all = Vec::from_iter((0..Self::COUNT).map(|n| Self {
            ending: ENDINGS[n / 8],
            model: n & 1,
            is_read: n & 2 != 0,
            under_tokio: n & 4 != 0,
        }));
        rng.shuffle(&mut all);
        all
    }

    fn kills(self) -> bool {
        matches!(self.ending, Ending::Kill | Ending::StopAndKill)
    }
}

fn open(fabric: &Fabric, model: usize) -> Result<Domain> {
    let options = Options::new().qp(QpOptions::rc().ack_timeout(8).retries(1)).timeout(WAIT);
    let devices = fabric.with_model(MODELS[model]).with_devices(2)?.devices();
    Ok(Domain::open_with("rounds", &devices, &options)?)
}

/// A peer's whole life. It reads whatever it is sent the descriptor of, so that it too can be struck
/// in mid-transfer.
fn serve(model: usize) -> Result<()> {
    let domain = open(&Fabric::current()?, model)?;
    // One that is registered where it lies, and one in the device's own memory.
    let source = domain.region().readable().register(THEIRS)?;
    let sink = domain.region().writable().allocate(PAGES * PAGE)?;
    let mut memory = vec![domain.region().allocate(PAGE)?];
    let peer = domain.connect_over(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?))?;
    peer.send(&source.remote().to_bytes()).and(peer.send(&sink.remote().to_bytes()))?;
    loop {
        let remote = RemoteRegion::from_bytes(&peer.recv().wait(Duration::MAX)?)?;
        let ranges = (0..4096).map(|_| (0..PAGE, 0));
        memory = peer.run(Transfer::read().ranges(memory.remove(0), &remote, ranges), WAIT)?;
    }
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

struct Victim {
    process: Process,
    peer: Peer,
    source: RemoteRegion,
    sink: RemoteRegion,
}

impl Victim {
    fn start(fabric: &Fabric, domain: &Domain, model: usize) -> Result<Self> {
        let (near, far) = UnixStream::pair()?;
        let process = Command::new(env::current_exe()?)
            .args(["--exact", thread::current().name().context("the test has no name")?])
            .envs([(Fabric::VARIABLE, fabric.name()), (PEER, &model.to_string())])
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null())
            .spawn();
        let (process, peer) = (Process(process?), domain.connect_over(near)?);
        let next = || RemoteRegion::from_bytes(&peer.recv().wait(WAIT)?);
        Ok(Self { source: next()?, sink: next()?, process, peer })
    }

    fn carried(&self) -> u64 {
        self.peer.lanes().iter().map(|lane| lane.bytes).sum()
    }

    /// Kills it, once more than `carried` bytes have moved.
    fn strike(&self, carried: u64, stopped_for: Option<Duration>) -> Result<()> {
        let pid = Pid::from_raw(self.process.0.id().try_into()?);
        eventually("the transfer is under way", || self.carried() > carried)?;
        if let Some(pause) = stopped_for {
            kill(pid, Signal::SIGSTOP)?;
            waitpid(pid, Some(WaitPidFlag::WUNTRACED))?;
            thread::sleep(pause);
        }
        Ok(kill(pid, Signal::SIGKILL)?)
    }
}

/// A model's domain and its pool, which last through all the rounds.
struct Side {
    domain: Domain,
    pool: Pool,
    /// The pages of the round before, which have been poisoned.
    watched: Vec<Page>,
    victim: Option<Victim>,
}

struct Rounds {
    fabric: Fabric,
    sides: [Side; 2],
    runtime: Runtime,
    rng: Rng,
}

impl Rounds {
    fn new(seed: u64) -> Result<Self> {
        let fabric = Fabric::private()?;
        let side = |model| {
            let domain = open(&fabric, model)?;
            let pool = domain.region().readable().allocate(2 * PAGES * PAGE)?.into_pool(PAGE)?;
            anyhow::Ok(Side { domain, pool, watched: Vec::new(), victim: None })
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let (sides, runtime) = ([side(0)?, side(1)?], runtime.enable_time().build()?);
        Ok(Self { fabric, sides, runtime, rng: Rng::with_seed(seed) })
    }

    /// Says whether the transfer was cut short in the way that was meant, or had ended before.
    fn play(&mut self, kind: Kind) -> Result<bool> {
        let Self { fabric, sides, runtime, rng } = self;
        let Side { domain, pool, watched, victim: slot } = &mut sides[kind.model];
        let victim = slot.take().map_or_else(|| Victim::start(fabric, domain, kind.model), Ok)?;
        let slow = Faults::new().seed(rng.u64(..)).delay(Duration::ZERO..=micros(rng, 40));
        fabric.set_faults(&if rng.bool() { slow } else { Faults::new() })?;

        // Each page moves many times over, so that there is time to interfere.
        let (count, ranges) = (rng.usize(1..=PAGES), 8192);
        let (mut transfer, remote) = match kind.is_read {
            true => (Transfer::read(), &victim.source),
            false => (Transfer::write(), &victim.sink),
        };
        for (n, mut page) in pool.try_take(count)?.into_iter().enumerate() {
            page.copy_from_slice(&OURS);
            let range = (0..PAGE, if kind.is_read { 0 } else { (n * PAGE) as u64 });
            transfer = transfer.ranges(page, remote, vec![range; ranges / count]);
        }
        // The others wait, so that whatever is free has been in this transfer.
        let others = pool.try_take(pool.available())?;
        if kind.kills() && rng.bool() {
            victim.peer.send(&pool.remote().to_bytes())?;
        }

        let (pause, reclaims, carried) = (micros(rng, 1000), rng.bool(), victim.carried());
        let stopped_for = (kind.ending == Ending::StopAndKill).then_some(pause);
        let (was_cut_short, back) = thread::scope(|scope| {
            let killer = kind.kills().then(|| scope.spawn(|| victim.strike(carried, stopped_for)));
            let outcome = match kind.under_tokio {
                true => runtime.block_on(end_as_a_task(&victim.peer, transfer, kind.ending, pause)),
                false => end(&victim.peer, transfer, kind.ending, pause),
            };
            let was_cut_short = outcome.map(|it| settle(it, kind, reclaims)).transpose()?;
            let take = || match kind.under_tokio {
                true => Ok(runtime
                    .block_on(async { tokio::time::timeout(WAIT, pool.take(1)).await })??),
                false => anyhow::Ok(pool.take(1).wait(WAIT)?),
            };
            let poison = |_| {
                let mut page = take().context("a page has not come back")?.remove(0);
                page.copy_from_slice(&[POISON; PAGE]);
                anyhow::Ok(page)
            };
            let back = (0..count).map(poison).collect::<Result<Vec<_>>>()?;
            killer.map_or(Ok(()), |it| it.join().unwrap())?;
            let whole = (ranges / count * count * PAGE) as u64;
            anyhow::Ok((was_cut_short.unwrap_or(victim.carried() - carried < whole), back))
        })?;

        // No page was written, or read, after it had come back.
        check_poison(watched)?;
        *watched = back;
        drop(others);
        ensure!(pool.available() + watched.len() == pool.capacity());
        if !kind.kills() {
            let copy = [(domain.region().allocate(PAGES * PAGE)?, 0)];
            let copy = victim.peer.run(Transfer::read().pages(&victim.sink, copy), WAIT)?;
            ensure!(!copy[0].contains(&POISON), "a page was read after it had come back");
            *slot = Some(victim);
        }
        check_poison(watched).map(|()| was_cut_short)
    }

    /// Lets the peers go, and checks that the pools are whole.
    fn rest(&mut self) -> Result<()> {
        for side in &mut self.sides {
            side.victim = None;
            check_poison(&side.watched)?;
            side.watched.clear();
            ensure!(side.pool.available() == side.pool.capacity());
        }
        Ok(())
    }
}

/// Nothing is left of a transfer that has been dropped.
fn end(
    peer: &Peer,
    transfer: Transfer<Page>,
    how: Ending,
    pause: Duration,
) -> Option<Outcome<Page>> {
    match how {
        Ending::Kill | Ending::StopAndKill => Some(peer.run(transfer, WAIT)),
        Ending::Timeout => Some(peer.run(transfer, pause)),
        Ending::Cancel | Ending::Drop => {
            let pending = peer.start(transfer);
            thread::sleep(pause);
            (how == Ending::Cancel).then(|| pending.cancel())
        }
    }
}

async fn end_as_a_task(
    peer: &Peer,
    transfer: Transfer<Page>,
    how: Ending,
    pause: Duration,
) -> Option<Outcome<Page>> {
    let mut pending = peer.start(transfer);
    match how {
        Ending::Kill | Ending::StopAndKill => {
            Some(tokio::time::timeout(WAIT, pending).await.expect("the death went unnoticed"))
        }
        Ending::Timeout => tokio::time::timeout(pause, pending).await.ok(),
        Ending::Cancel => Some(
            tokio::time::timeout(pause, &mut pending).await.unwrap_or_else(|_| pending.cancel()),
        ),
        Ending::Drop => {
            let task = tokio::spawn(pending);
            tokio::time::sleep(pause).await;
            task.abort();
            task.await.ok()
        }
    }
}

/// Checks an outcome and lets its pages go. It says whether that was a failure.
fn settle(outcome: Outcome<Page>, kind: Kind, reclaims: bool) -> Result<bool> {
    let expected = if kind.is_read { THEIRS } else { OURS };
    let (error, rest) = match outcome {
        Ok(pages) => {
            ensure!(pages.iter().all(|page| page[..] == expected), "a page is wrong");
            return Ok(false);
        }
        Err(failure) => failure.into_parts(),
    };
    let cause = match kind.ending {
        Ending::Cancel | Ending::Drop => ErrorKind::Other,
        Ending::Timeout => ErrorKind::TimedOut,
        Ending::Kill | Ending::StopAndKill => ErrorKind::Disconnected,
    };
    ensure!(error.kind() == cause, "{:?}: {error}", error.kind());
    if reclaims {
        let arrived = rest.arrived().to_vec();
        let pages = rest.reclaim().wait(WAIT)?;
        for (page, ranges) in pages.iter().zip(arrived.chunks(arrived.len() / pages.len())) {
            // A repeat that is cut short leaves the same bytes.
            ensure!(!ranges.contains(&true) || page[..] == expected, "a range has not arrived");
        }
    }
    Ok(true)
}

fn check_poison(pages: &[Page]) -> Result<()> {
    let is_intact = pages.iter().all(|page| page[..] == [POISON; PAGE]);
    ensure!(is_intact, "a page has changed after it had come back");
    Ok(())
}

fn micros(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_micros(rng.u64(..=most))
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < WAIT, "it never came true that {what}");
        thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

fn descriptors_and_threads() -> [usize; 2] {
    ["/proc/self/fd", "/proc/self/task"].map(|path| fs::read_dir(path).unwrap().count())
}

#[test]
fn every_page_comes_back_and_stays_as_it_is() -> Result<()> {
    if let Ok(model) = env::var(PEER) {
        return serve(model.parse()?);
    }
    ibkit_testing::require!(needs::slow(), Ok(()));
    let seed = env::var("IBKIT_TEST_SEED").map_or(Ok(1), |it| it.parse())?;
    let (least, least_of_each) = if needs::is_long() { (10_000, 100) } else { (160, 2) };
    let (mut rounds, start) = (Rounds::new(seed)?, Instant::now());
    let (mut played, mut cut_short, mut at_first) = (0, BTreeMap::new(), None);

    // On a busy machine more transfers end before they are interfered with.
    while played < least || cut_short.values().any(|&count| count < least_of_each) {
        ensure!(played < 20 * least, "some endings hardly happen: {cut_short:#?}");
        for kind in Kind::all(&mut rounds.rng) {
            let context = || format!("in round {played} of seed {seed}, {kind:?}");
            *cut_short.entry(kind).or_insert(0) +=
                usize::from(rounds.play(kind).with_context(context)?);
            played += 1;
        }
        if at_first.is_none() {
            rounds.rest()?;
            at_first = Some(descriptors_and_threads());
        }
    }
    rounds.rest()?;

    // The device starts a few of each when it first needs them. A leak would be of dozens.
    let at_first = at_first.context("no round was played")?;
    let is_level = || descriptors_and_threads().iter().zip(at_first).all(|(&n, was)| n <= was + 2);
    let counts =
        || format!("descriptors and threads: {at_first:?}, then {:?}", descriptors_and_threads());
    eventually("nothing has grown", is_level).with_context(counts)?;
    println!("{played} rounds took {:.1?}; {}", start.elapsed(), counts());
    for ending in ENDINGS {
        let counts = cut_short.iter().filter(|it| it.0.ending == ending).map(|it| *it.1);
        println!("{ending:?}: {} = {:?}", counts.clone().sum::<usize>(), Vec::from_iter(counts));
    }
    Ok(())
}
