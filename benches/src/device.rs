//! The device's ends of the rings, which are the same code under every layer.

use std::cell::RefCell;

use anyhow::{Context, Result};
use ib_provider::ring::{Geometry, Ring};
use ib_sys::Mapping;
use ib_verbs::WcOpcode;
use ib_verbs::abi::{Sge, Wc};
use ib_verbs::codec::Decoder;
use ipath::{cq, rq};

use crate::patience::Patience;
use crate::schedule::{Pick, Schedule};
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
    schedule: Schedule,
    completions: cq::Writer,
    receives: Vec<rq::Reader>,
}

impl Device {
    pub(crate) fn new(case: Case) -> Result<Self> {
        let cq = Shared::new(cq::geometry(DEPTH as u32))?;
        let rqs = (0..case.queues()).map(|_| Shared::new(rq::geometry(case.depth(), case.sges())));
        let rqs = rqs.collect::<Result<Vec<_>>>()?;
        // SAFETY: the ring is new and has this module's geometry, and this is its one reader.
        let reader = |rq: &Shared| unsafe { rq::Reader::new(rq.ring.clone()) };
        Ok(Self {
            // SAFETY: likewise, and this is its one writer.
            completions: unsafe { cq::Writer::new(cq.ring.clone()) }?,
            receives: rqs.iter().map(reader).collect::<Result<_, _>>()?,
            schedule: Schedule::new(case),
            cq,
            rqs,
        })
    }

    /// Goes on to the next round, and returns where its requests go.
    pub(crate) fn begin_round(&mut self) -> Vec<Pick> {
        self.schedule.advance();
        self.schedule.picks().into()
    }

    /// Takes the round's requests, in the order of their posting.
    pub(crate) fn drain(&mut self) -> Outcome {
        let (mut seen, mut sends) = (Outcome::default(), Outcome::default());
        COMMANDS.with_borrow_mut(|commands| {
            decode_sends(commands, &mut sends).expect("the commands are sound");
            commands.clear();
        });
        seen.manner = sends.manner;
        let mut sends = sends.ids.into_iter().zip(sends.sges);
        for pick in self.schedule.picks() {
            let mut note = |id, sges: &[Sge]| {
                seen.ids.push(id);
                seen.sges.extend(sges);
            };
            if pick.is_send {
                sends.next().into_iter().for_each(|(id, sge)| note(id, &[sge]));
            } else {
                let taken = self.receives[usize::from(pick.qp)].take(1, |it| note(it.id, it.sges));
                taken.expect("the receive ring is sound");
            }
        }
        let base = seen.sges.first().map_or(0, |sge| sge.addr);
        seen.sges.iter_mut().for_each(|sge| sge.addr = sge.addr.wrapping_sub(base));
        seen
    }

    /// Completes the round's requests: sends whole, and receives with lengths that vary.
    pub(crate) fn complete(&mut self, ids: impl IntoIterator<Item = u64>) {
        for (n, (id, pick)) in ids.into_iter().zip(self.schedule.picks()).enumerate() {
            let send = Wc { opcode: WcOpcode::SEND, byte_len: SEGMENT as u32, ..completion(n, id) };
            let wc = if pick.is_send { send } else { completion(n, id) };
            self.completions.push(&[wc]).expect("the CQ has room");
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
