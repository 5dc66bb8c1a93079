//! Peers that are killed in mid-transfer, and then a long exchange on the same fabric.
//!
//! The sizes here are the short form. `cargo xtask soak` sets the full ones.

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../processes/rig.rs"]
mod rig;
mod traffic;

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ib_soft::limits;
use ib_verbs::{ProtectionDomain, WcStatus};

use self::rig::{Outcome, PATIENCE, Peer, fabric_bytes, isolated, open};
use self::traffic::{Traffic, scramble};

const QUEUE_PAIRS: u64 = 64;

/// What this process holds.
#[derive(Debug, PartialEq)]
struct Footprint {
    files: usize,
    threads: usize,
    fabric_mappings: usize,
    fabric_bytes: u64,
}

impl Footprint {
    fn now() -> Outcome<Self> {
        Ok(Self {
            files: fs::read_dir("/proc/self/fd")?.count(),
            threads: fs::read_dir("/proc/self/task")?.count(),
            fabric_mappings: fs::read_to_string("/proc/self/maps")?.matches("ibkit-fabric").count(),
            fabric_bytes: fabric_bytes()?.ok_or("the fabric is not open")?,
        })
    }

    /// Waits until the process holds no more than this again, after `peers` have come and gone.
    fn is_regained(&self, peers: u64) -> Outcome<Self> {
        free_the_dead()?;
        // Peers take the fabric's slots in turn. Each slot that has been used keeps its record, and
        // two empty mappings for its next holder. A peer's own memory is 9 MiB.
        let slots = peers.min(limits::PROCESSES.into());
        let (mappings, bytes) = (2 * slots as usize, (1 << 20) + slots * (12 << 10));
        let start = Instant::now();
        loop {
            let now = Self::now()?;
            if now.files <= self.files
                && now.threads <= self.threads
                && now.fabric_mappings <= self.fabric_mappings + mappings
                && now.fabric_bytes <= self.fabric_bytes + bytes
            {
                return Ok(now);
            }
            assert!(start.elapsed() < PATIENCE, "it leaks: {self:?} has grown to {now:?}");
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// A death that is noticed while the process is still exiting leaves its memory for the next
/// process that joins to free.
fn free_the_dead() -> Outcome {
    Peer::fork(|_| open().map(drop))?.join()
}

/// Returns how many messages came from the peer before it died.
fn kill_a_peer(pd: &ProtectionDomain, round: u64) -> Outcome<u64> {
    let start = |link: &mut _, pd: &_| -> Outcome<Traffic> {
        let mut traffic = Traffic::new(link, pd, 3, 2)?;
        traffic.keep_reading().map(|()| traffic)
    };
    let mut peer = Peer::fork(|link| start(link, &open()?)?.run(u64::MAX, |_| false))?;
    let mut traffic = start(&mut peer, pd)?;
    traffic.run(u64::MAX, |it| it.counts().1 > 0 || it.has_failed())?;
    assert!(!traffic.has_failed(), "round {round} fails while the peer lives");

    // The kill comes from another thread, so that it can land while this one is in a transfer.
    thread::scope(|scope| {
        let killer = scope.spawn(move || {
            thread::sleep(Duration::from_micros(scramble(round) as u64 % 4000));
            peer.kill().unwrap();
        });
        traffic.run(u64::MAX, Traffic::has_drained).map(|()| killer.join().unwrap())
    })?;
    let (_, received) = traffic.counts();
    traffic.end(&[WcStatus::RETRY_EXC_ERR]).map(|()| received)
}

/// Returns how many messages the two sides have checked, which is at least `messages`.
fn exchange(pd: &ProtectionDomain, messages: u64) -> Outcome<u64> {
    let each = messages.div_ceil(2 * QUEUE_PAIRS);
    let side = |link: &mut _, pd: &_| -> Outcome<u64> {
        let (mut traffic, all) = (Traffic::new(link, pd, QUEUE_PAIRS, 256)?, each * QUEUE_PAIRS);
        traffic.run(each, |it| it.counts() == (all, all) || it.has_failed())?;
        let counts = traffic.counts();
        link.meet()?;
        traffic.end(&[])?;
        assert_eq!(counts, (all, all));
        Ok(counts.1)
    };
    let mut peer = Peer::fork(|link| side(link, &open()?).and_then(|count| link.say(count)))?;
    let checked = side(&mut peer, pd)? + peer.hear::<u64>()?;
    peer.join().map(|()| checked)
}

#[test]
fn nothing_is_lost_doubled_stuck_or_leaked() {
    isolated(|| {
        let size = |name, short| env::var(name).map_or(Ok(short), |text| text.parse::<u64>());
        let kills = size("IBKIT_SOAK_KILLS", 20)?;
        let messages = size("IBKIT_SOAK_MESSAGES", 100_000)?;

        // A first round makes what the device keeps for good.
        let pd = open()?;
        kill_a_peer(&pd, 0)?;
        free_the_dead()?;
        let (before, start) = (Footprint::now()?, Instant::now());
        let checked = (1..=kills).map(|round| kill_a_peer(&pd, round)).sum::<Outcome<u64>>()?;
        eprintln!("{kills} kills, after {checked} checked messages, in {:.1?}", start.elapsed());
        eprintln!("before: {before:?}\n after: {:?}", before.is_regained(kills + 1)?);

        let start = Instant::now();
        let checked = exchange(&pd, messages)?;
        let time = start.elapsed();
        eprintln!("{checked} checked messages over {QUEUE_PAIRS} queue pairs, in {time:.1?}");
        eprintln!(" after: {:?}", before.is_regained(kills + 3)?);
        Ok(())
    });
}
