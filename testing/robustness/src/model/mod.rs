//! Seeded sequences of operations, whose outcomes must be the same on the embedded device and on
//! rdmavt.
//!
//! A step is chosen from the seed and from what the device has shown so far, so two transcripts
//! agree up to the first difference between the devices. Each step waits for all of its effects.
//!
//! Comments name the departures of `docs/conformance.md` that a sequence keeps clear of.

mod end;
mod posts;

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use ib_verbs::abi::Sge;
use ib_verbs::{Access, Context, EventType, ProtectionDomain, QpChange, QpState, QpType, raw};

use self::end::End;
use crate::arena::Arena;

/// How many steps a sequence has.
pub const STEPS: usize = 120;
/// Only a device that is wrong makes a step wait so long.
const PATIENCE: Duration = Duration::from_secs(30);

/// What each step of the sequence did on this device, and what came of it: one line for each.
pub fn transcript(context: &Context, seed: u64) -> Result<Vec<String>> {
    let pd = context.create_pd()?;
    let mut world = World {
        pairs: Vec::new(),
        srq: raw::SharedReceiveQueue::new(&pd, 6, 2)?,
        srq_memory: Memory::new(&pd, 0)?,
        srq_is_armed: false,
        has_had_bad_receive: false,
        events: Vec::new(),
        rng: Rng::with_seed(seed),
        last_id: 0,
        pd,
    };
    let mut lines = Vec::new();
    while lines.len() < STEPS {
        match world.step() {
            Ok(line) => lines.extend(line),
            Err(error) => return Ok([lines, vec![format!("stopped: {error:#}")]].concat()),
        }
    }
    Ok(lines)
}

/// If two transcripts differ: the seed, the steps that they share, and the first that they do not.
pub fn difference(seed: u64, embedded: &[String], rdmavt: &[String]) -> Option<String> {
    let at = (0..embedded.len().max(rdmavt.len())).find(|&n| embedded.get(n) != rdmavt.get(n))?;
    let [ours, theirs] = [embedded, rdmavt].map(|it| it.get(at).map_or("nothing", String::as_str));
    let steps = embedded[..at].join("\n");
    Some(format!(
        "seed {seed} differs at step {at}:\n{steps}\nembedded: {ours}\n  rdmavt: {theirs}"
    ))
}

struct World {
    /// The two ends of a pair are of one type, and connect to each other.
    pairs: Vec<[Option<End>; 2]>,
    srq: raw::SharedReceiveQueue,
    srq_memory: Memory,
    srq_is_armed: bool,
    has_had_bad_receive: bool,
    /// Those that have been read, and that no step has waited for.
    events: Vec<EventType>,
    rng: Rng,
    last_id: u64,
    pd: ProtectionDomain,
}

/// An arena under two keys, of which the second lets peers do nothing and the device only read.
struct Memory {
    open: raw::MemoryRegion,
    closed: raw::MemoryRegion,
    arena: Arena,
}

impl Memory {
    const LEN: u32 = 4096;
    /// Where a datagram's receive has its room for a GRH, whose bytes are undefined without one.
    const GRH: Range<usize> = 4000..4040;

    fn new(pd: &ProtectionDomain, salt: u8) -> Result<Self> {
        let (len, arena) = (Self::LEN as usize, Arena::new(Self::LEN as usize, salt));
        // SAFETY: the regions are dropped before the arena, whose bytes are never borrowed.
        let region = |access| unsafe { raw::MemoryRegion::new(pd, arena.start(), len, access) };
        let (open, closed) = (region(Access::LOCAL_WRITE | end::REMOTE)?, region(Access::empty())?);
        Ok(Self { open, closed, arena })
    }

    /// One or two ranges that do not overlap, with `len` bytes in all.
    fn list(&self, rng: &mut Rng, len: u32) -> Vec<Sge> {
        let (offset, first) = (8 * rng.usize(..64), rng.u32(..=len));
        match rng.u8(..4) {
            0 => vec![self.open.sge(offset + 1920, first), self.open.sge(offset, len - first)],
            _ => vec![self.open.sge(offset, len)],
        }
    }

    fn digest(&self) -> u32 {
        let (mut hasher, bytes) = (DefaultHasher::new(), self.arena.snapshot());
        hasher.write(&bytes[..Self::GRH.start]);
        hasher.write(&bytes[Self::GRH.end..]);
        hasher.finish() as u32
    }
}

/// Errors are compared by their errno.
fn errno<T>(outcome: Result<T, impl Into<ib_verbs::Error>>) -> Result<T, Option<i32>> {
    outcome.map_err(|error| error.into().errno())
}

fn wait(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        anyhow::ensure!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

impl World {
    /// Gives no line if the step that was drawn does not apply.
    fn step(&mut self) -> Result<Option<String>> {
        let choice = self.rng.u8(..40);
        let is_usable = |end: &Option<End>| end.as_ref().is_some_and(|it| it.state != QpState::ERR);
        if choice == 0 || !self.pairs.iter().flatten().any(is_usable) {
            return self.create().map(Some);
        }
        let index = self.rng.usize(self.pairs.len().saturating_sub(2)..self.pairs.len());
        let side = self.rng.usize(..2);
        // The pair is out of the list while the step works on it.
        let mut pair = std::mem::take(&mut self.pairs[index]);
        pair.rotate_left(side);
        let line = self.act(choice, &mut pair);
        pair.rotate_left(side);
        let after = self.observe(&mut pair);
        self.pairs[index] = pair;
        let after = after?;
        Ok(line?.map(|line| format!("{index}{}: {line}; {after}", ['a', 'b'][side])))
    }

    fn act(&mut self, choice: u8, pair: &mut [Option<End>; 2]) -> Result<Option<String>> {
        let [Some(end), peer] = pair else { return Ok(None) };
        let (rng, size) = (&mut self.rng.fork(), self.rng.u32(..9));
        Ok(Some(match choice {
            _ if end.next_move().is_some() && rng.bool() => end.advance(rng),
            1..15 => return self.send(end, peer.as_ref()),
            15..27 => return Ok(self.receive(end)),
            27..32 => format!("poll {size} = {:?}", end.poll_receives(size as usize)?),
            32 => format!("resize the CQ to {size} = {:?}", end.resize_cq(size)?),
            // rdmavt takes a depth of 0 here, though not for a new SRQ.
            33 if size > 0 => {
                let outcome = errno(self.srq.resize(size));
                format!("resize the SRQ to {size} = {outcome:?}, to {:?}", self.srq.query()?)
            }
            34 => {
                let outcome = errno(self.srq.arm(size));
                self.srq_is_armed = if outcome.is_ok() { size > 0 } else { self.srq_is_armed };
                format!("arm the SRQ at {size} = {outcome:?}")
            }
            35 | 36 => end.change_attribute(rng)?,
            37 => {
                let state = QpState(rng.u8(1..7));
                format!("move to {state:?} = {:?}", errno(end.qp.modify(&QpChange::to(state))))
            }
            // Not with receives of their own (`reset-keeps-receives`), and both together, since
            // rdmavt's loopback has no packet numbers to fall out of step.
            38 if !end.has_had_receives && peer.as_ref().is_none_or(|it| !it.has_had_receives) => {
                pair.iter_mut().flatten().try_for_each(End::reset)?;
                "reset both".into()
            }
            39 if rng.bool() => {
                let left = end.poll_receives(End::CQ_ENTRIES as usize)?;
                pair[0] = None;
                format!("destroy, after polling {left:?}")
            }
            _ => return Ok(None),
        }))
    }

    fn create(&mut self) -> Result<String> {
        let kind = [QpType::RC, QpType::RC, QpType::UC, QpType::UD][self.rng.usize(..4)];
        let mut end = || End::new(&self.pd, kind, &self.srq, &mut self.rng);
        let (mut a, mut b) = (end()?, end()?);
        (a.peer, b.peer) = (b.qp.number(), a.qp.number());
        for end in [&mut a, &mut b] {
            for _ in 0..self.rng.u8(..16).min(3) {
                end.qp.modify(&end.next_move().expect("there are three moves").into())?;
                end.state = end.qp.query()?.state;
            }
        }
        let line = format!("{}: create {kind:?}, {a} and {b}", self.pairs.len());
        self.pairs.push([Some(a), Some(b)]);
        Ok(line)
    }

    /// The states, the memory and the events after a step.
    fn observe(&mut self, pair: &mut [Option<End>; 2]) -> Result<String> {
        let mut seen = Vec::new();
        for end in pair.iter_mut().flatten() {
            let before = std::mem::replace(&mut end.state, end.qp.query()?.state);
            if end.state == QpState::ERR && before != QpState::ERR {
                // It takes the queue pair's locks, and so returns only once a flush has ended.
                end.qp.modify(&QpChange::to(QpState::ERR))?;
                if end.has_srq {
                    self.expect(EventType::QP_LAST_WQE_REACHED)?;
                }
            }
            seen.push(format!("{:?} {:08x}", end.state, end.memory.digest()));
        }
        if self.srq_is_armed && self.srq.query()?.limit == 0 {
            self.srq_is_armed = false;
            self.expect(EventType::SRQ_LIMIT_REACHED)?;
            seen.push("limit reached".into());
        }
        self.read_events()?;
        seen.extend(self.events.drain(..).map(|kind| format!("stray {kind:?}")));
        Ok(format!("{}, SRQ {:08x}", seen.join(", "), self.srq_memory.digest()))
    }

    fn expect(&mut self, kind: EventType) -> Result<()> {
        wait(&format!("{kind:?}"), || {
            self.read_events()?;
            let at = self.events.iter().position(|it| *it == kind);
            Ok(at.map(|at| self.events.remove(at)).is_some())
        })
    }

    fn read_events(&mut self) -> Result<()> {
        // `no-comm-est` and `no-responder-event`.
        let embedded_only = [EventType::COMM_EST, EventType::QP_ACCESS_ERR, EventType::QP_REQ_ERR];
        while let Some(event) = self.pd.context().next_event(Duration::ZERO)? {
            self.events.extend(Some(event.kind).filter(|kind| !embedded_only.contains(kind)));
        }
        Ok(())
    }
}
