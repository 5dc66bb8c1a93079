//! The device's ends of the rings, which are the same code under every layer.

use std::cell::RefCell;

use anyhow::{Context, Result};
use ib_provider::ring::{Geometry, Ring};
use ib_sys::Mapping;
use ib_verbs::WcOpcode;
use ib_verbs::abi::Wc;
use ib_verbs::codec::Decoder;
use ipath::{cq, rq};

use crate::stream::Patience;
use crate::{Case, DEPTH, Outcome};

/// The size of the memory that one scatter entry names.
pub(crate) const SEGMENT: usize = 64;
/// The key of all memory.
pub(crate) const LKEY: u32 = 0x1234;

/// A ring and the memory that it is in.
pub(crate) struct Shared {
    pub(crate) memory: Mapping,
    pub(crate) ring: Ring,
}

impl Shared {
    fn new(geometry: Geometry) -> Result<Self> {
        let memory = Mapping::anonymous(geometry.size().context("the ring is too large")?)?;
        let ring = Ring::new(memory.clone(), geometry)?;
        Ok(Self { memory, ring })
    }
}

thread_local! {
    /// The send commands of this round, one after another.
    static COMMANDS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Stands in for the system call that carries a send command. It only copies the bytes.
#[inline(never)]
pub(crate) fn write(command: &[u8]) {
    COMMANDS.with_borrow_mut(|commands| commands.extend_from_slice(command));
}

/// Completes requests without touching their memory.
pub(crate) struct Device {
    pub(crate) cq: Shared,
    pub(crate) rqs: Vec<Shared>,
    completions: cq::Writer,
    receives: Vec<rq::Reader>,
}

impl Device {
    pub(crate) fn new(case: Case) -> Result<Self> {
        let cq = Shared::new(cq::geometry(DEPTH as u32))?;
        let rqs =
            (0..case.queues().1).map(|_| Shared::new(rq::geometry(DEPTH as u32, case.sges())));
        let rqs = rqs.collect::<Result<Vec<_>>>()?;
        // SAFETY: the ring is new and has this module's geometry, and this is its one reader.
        let reader = |rq: &Shared| unsafe { rq::Reader::new(rq.ring.clone()) };
        Ok(Self {
            // SAFETY: likewise, and this is its one writer.
            completions: unsafe { cq::Writer::new(cq.ring.clone()) }?,
            receives: rqs.iter().map(reader).collect::<Result<_, _>>()?,
            cq,
            rqs,
        })
    }

    /// Takes every posted request: a receive from each queue in turn, and then the sends.
    pub(crate) fn drain(&mut self) -> Outcome {
        let mut seen = Outcome::default();
        let mut take = |ring: &mut rq::Reader| {
            let taken = ring.take(1, |request| {
                seen.ids.push(request.id);
                seen.sges.extend(request.sges);
            });
            taken.expect("the receive ring is sound")
        };
        while self.receives.iter_mut().map(&mut take).sum::<usize>() > 0 {}
        COMMANDS.with_borrow_mut(|commands| {
            decode_sends(commands, &mut seen).expect("the commands are sound");
            commands.clear();
        });
        let base = seen.sges.first().map_or(0, |sge| sge.addr);
        seen.sges.iter_mut().for_each(|sge| sge.addr -= base);
        seen
    }

    /// Completes requests, with lengths that vary.
    pub(crate) fn complete(&mut self, ids: impl IntoIterator<Item = u64>) {
        for (n, id) in ids.into_iter().enumerate() {
            self.completions.push(&[completion(n, id)]).expect("the CQ has room");
        }
    }

    /// Completes `total` receives as they are posted, up to `max` at a time.
    pub(crate) fn serve(&mut self, total: usize, max: usize) {
        let (mut wcs, mut served, mut patience) = (Vec::new(), 0, Patience::default());
        while served < total {
            wcs.clear();
            let taken =
                self.receives[0].take(max, |it| wcs.push(completion(served + wcs.len(), it.id)));
            patience.note(taken.expect("the receive ring is sound"));
            // The program frees a batch's entries before it posts those receives again.
            assert!(
                wcs.is_empty() || self.completions.push(&wcs) == Ok(wcs.len()),
                "the CQ has room"
            );
            served += wcs.len();
        }
    }
}

/// The `n`th completion of a round.
fn completion(n: usize, wr_id: u64) -> Wc {
    Wc { wr_id, opcode: WcOpcode::RECV, byte_len: (n % SEGMENT) as u32 + 1, ..Wc::default() }
}

fn decode_sends(mut commands: &[u8], seen: &mut Outcome) -> Result<()> {
    // A header has the command's length in words at 4.
    while let [_, _, _, _, low, high, ..] = *commands {
        let command;
        (command, commands) = commands.split_at(4 * usize::from(u16::from_ne_bytes([low, high])));
        for (request, sges) in Decoder::default().decode(command)?.post_send()?.1 {
            seen.manner += u64::from(request.opcode.0) + u64::from(request.send_flags.bits());
            seen.ids.push(request.wr_id);
            seen.sges.extend(sges);
        }
    }
    Ok(())
}
