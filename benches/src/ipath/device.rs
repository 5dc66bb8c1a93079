//! The device's part.

use std::cell::RefCell;

use anyhow::Result;
use ib_bench::stand_in::ipath::{Adapter, take_sends};
use ib_verbs::WcOpcode;
use ib_verbs::abi::{SendFlags, SendWr, Wc};

use crate::device::{self, message_len};
use crate::patience::Patience;
use crate::schedule::Pick;
use crate::{Case, DEPTH, Outcome};

thread_local! {
    /// The send commands of this round, one after another.
    static COMMANDS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Stands in for the system call that carries a send command. It only copies the bytes.
#[inline(never)]
pub(crate) fn write(command: &[u8]) {
    COMMANDS.with_borrow_mut(|commands| commands.extend_from_slice(command));
}

/// A device with the rings that `case` needs.
pub(crate) fn device(case: Case) -> Result<Adapter> {
    Ok(Adapter::new(DEPTH as u32, case.queues(), case.depth(), case.sges())?)
}

impl device::Device for Adapter {
    fn complete(&mut self, picks: &[Pick]) -> Outcome {
        let sends = COMMANDS.with_borrow_mut(take_sends).expect("they are sound");
        let (mut seen, mut sends) = (Outcome::default(), sends.into_iter());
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
