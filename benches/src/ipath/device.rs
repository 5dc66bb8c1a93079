//! The device's part.

use std::cell::RefCell;

use anyhow::{Context, Result};
use ib_provider::ring::{Geometry, Ring};
use ib_sys::Mapping;
use ib_verbs::WcOpcode;
use ib_verbs::abi::{SendFlags, SendWr, Sge, Wc};
use ib_verbs::codec::Decoder;
use ipath::{cq, rq};

use crate::device::{self, message_len};
use crate::patience::Patience;
use crate::schedule::Pick;
use crate::{Case, DEPTH, Outcome};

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

pub(crate) struct Device {
    pub(crate) cq: Shared,
    pub(crate) rqs: Vec<Shared>,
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
            cq,
            rqs,
        })
    }
}

impl device::Device for Device {
    fn complete(&mut self, picks: &[Pick]) -> Outcome {
        let (mut seen, mut sends) =
            (Outcome::default(), take_sends().expect("they are sound").into_iter());
        for (n, pick) in picks.iter().enumerate() {
            let mut wc = None;
            if !pick.is_send {
                let taken = self.receives[usize::from(pick.qp)].take(1, |it| {
                    seen.sges.extend(it.sges);
                    wc = Some(completion(n, it.id));
                });
                taken.expect("the receive ring is sound");
            } else if let Some((SendWr { wr_id, opcode, send_flags, .. }, sges)) = sends.next() {
                seen.manner += u64::from(opcode.0) + u64::from(send_flags.bits());
                seen.sges.extend(sges);
                let sent = Wc { wr_id, opcode: WcOpcode::SEND, ..Wc::default() };
                wc = send_flags.contains(SendFlags::SIGNALED).then_some(sent);
            }
            wc.inspect(|&wc| _ = self.completions.push(&[wc]).expect("the CQ has room"));
        }
        seen
    }

    fn serve(&mut self, total: usize, max: usize) {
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
    Wc { wr_id, opcode: WcOpcode::RECV, byte_len: message_len(n), ..Wc::default() }
}

/// The requests of the commands that have been [written](write) since the last call.
fn take_sends() -> Result<Vec<(SendWr, Vec<Sge>)>> {
    COMMANDS.with_borrow_mut(|all| {
        let (mut commands, mut sends) = (&all[..], Vec::new());
        // A header has the command's length in words at 4.
        while let [_, _, _, _, low, high, ..] = *commands {
            let command;
            (command, commands) =
                commands.split_at(4 * usize::from(u16::from_ne_bytes([low, high])));
            let requests = Decoder::default().decode(command)?.post_send()?.1;
            sends.extend(requests.map(|(request, sges)| (request, sges.collect())));
        }
        all.clear();
        Ok(sends)
    })
}
