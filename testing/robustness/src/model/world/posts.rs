//! The steps that post requests, good and bad.

use anyhow::Result;
use ib_types::QKey;
use ib_verbs::abi::{SendFlags, Wc};
use ib_verbs::raw::{Operation, RecvRequest, SendRequest};
use ib_verbs::{QpState, QpType, RemoteBuffer, WcStatus};

use super::World;
use crate::model::end::{End, LID, QKEY};
use crate::model::memory::Memory;
use crate::model::outcome::{errno, wait};

/// The length of a receive that holds any message.
const ROOMY: u32 = 1500;

impl World {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn receive(&mut self, end: &mut End) -> Option<String> {
        // `late-receive-is-abandoned`.
        if end.state == QpState::ERR && !end.has_srq {
            return None;
        }
        let (id, is_rc) = (self.next_id(), end.qp.kind() == QpType::RC);
        let (rng, memory) =
            (&mut self.rng, if end.has_srq { &self.srq_memory } else { &end.memory });
        // Only RC is held to its faults, since the loopback treats UC's as if they were RC's.
        let len = if is_rc && rng.u8(..12) == 0 { rng.u32(..64) } else { ROOMY };
        let mut sges = memory.list(rng, len);
        if end.qp.kind() == QpType::UD {
            let grh = memory.open.sge(Memory::GRH.start, Memory::GRH.len() as u32);
            sges = vec![grh, memory.open.sge(rng.usize(..512), len)];
        }
        let fault = match rng.u8(..48) {
            // Not a short one too, since the devices differ in which fault they report.
            0 if is_rc && len == ROOMY => {
                sges = vec![memory.closed.sge(0, len)];
                self.has_had_bad_receive = true;
                " that is read-only"
            }
            1 => {
                sges = vec![sges[0]; 3];
                " in three parts"
            }
            _ => "",
        };
        let requests = [RecvRequest { id, sges: &sges }];
        // SAFETY: the memory outlives the queues, and is read only between steps.
        let outcome = errno(unsafe {
            if end.has_srq { self.srq.post(&requests) } else { end.qp.recv.post(&requests) }
        });
        end.has_had_receives |= outcome.is_ok() && !end.has_srq;
        Some(format!("receive #{id} of {len}{fault} = {outcome:?}"))
    }

    /// Posts up to three requests at once, and waits for them. Their local memory is always good
    /// (`local-fault-is-refused`), and the last is signalled (`unsignalled-slots-free`).
    pub(super) fn send(&mut self, end: &mut End, peer: Option<&End>) -> Result<Option<String>> {
        // `held-send-waits`.
        if end.state == QpState::SQD {
            return Ok(None);
        }
        let (kind, context) = (end.qp.kind(), self.pd.context());
        let ah = (kind == QpType::UD)
            .then(|| self.pd.create_ah(&context.path_to(1, LID, context.default_gid(1)?.gid)?));
        let ah = ah.transpose()?;
        // On UC the loopback stops at a message that it drops, until the next post.
        let count = if kind == QpType::UC { 1 } else { self.rng.usize(..6).max(3) - 2 };
        let (mut plans, mut names) = (Vec::new(), Vec::new());
        for n in 1..=count {
            let (id, rng) = (self.next_id(), &mut self.rng);
            let mut len = [0, 1, 8, 256, 257, rng.u32(..1400)][rng.usize(..6)];
            let (target, mut fault) = target(rng, kind, &peer.unwrap_or(end).memory);
            // rdmavt refuses reads and atomics, where the embedded device flushes them, if the
            // queue pair failed before it was given an initiator depth.
            let choices = if kind == QpType::RC && end.state != QpState::ERR { 7 } else { 4 };
            let (name, operation) = match (&ah, rng.u8(..choices)) {
                (Some(ah), choice) => {
                    let qkey = [QKEY, QKEY, QKey::new(1 << 31), QKey::new(7)][usize::from(choice)];
                    fault = if choice == 3 { " with a wrong Q_Key" } else { "" };
                    ("datagram", Operation::Datagram { ah: ah.handle(), qpn: end.peer, qkey })
                }
                (_, 0 | 1) => {
                    // `empty-message-needs-key`.
                    len = len.max(self.has_had_bad_receive.into());
                    ("send", Operation::Send)
                }
                (_, 2 | 3) => ("write", Operation::Write(target)),
                (_, 4) => {
                    // `zero-length-read-needs-key`.
                    len = len.max(1);
                    ("read", Operation::Read(target))
                }
                (_, 5) => ("add", Operation::FetchAdd { target, add: id }),
                _ => ("swap", Operation::CompareSwap { target, expected: 0, new: id }),
            };
            let sges = match name {
                "add" | "swap" => vec![end.memory.open.sge(8 * rng.usize(..64), 8)],
                _ => end.memory.list(rng, len),
            };
            let immediate = matches!(name, "datagram" | "send" | "write") && rng.u8(..3) == 0;
            let is_signalled = n == count || rng.bool();
            names.push(format!(
                "{name} #{id} of {:?}{}{}{}",
                Vec::from_iter(sges.iter().map(|sge| sge.length)),
                if name == "send" { "" } else { fault },
                if immediate { " with immediate" } else { "" },
                if is_signalled { "" } else { " unsignalled" },
            ));
            plans.push((id, operation, sges, immediate, is_signalled));
        }
        let requests =
            Vec::from_iter(plans.iter().map(|(id, operation, sges, immediate, signal)| {
                let flags = if *signal { SendFlags::SIGNALED } else { SendFlags::empty() };
                let request = SendRequest::new(*id, *operation, sges).with_flags(flags);
                if *immediate { request.with_immediate(*id as u32) } else { request }
            }));
        // SAFETY: the memory is left alone until the last request has completed.
        let posted = errno(unsafe { end.qp.send.post(&requests) });
        let outcome = match posted {
            Ok(()) => Ok(finish(end, self.last_id)?),
            Err(errno) => Err(errno),
        };
        Ok(Some(format!("{} = {outcome:?}", names.join(" + "))))
    }
}

/// A place in `memory`, and what is wrong with it: nothing on UC (`uc-denial-is-reported`).
fn target(rng: &mut fastrand::Rng, kind: QpType, memory: &Memory) -> (RemoteBuffer, &'static str) {
    let start = memory.open.remote();
    let at = |offset: u32| RemoteBuffer { address: start.address + u64::from(offset), ..start };
    match rng.u8(..48) {
        0 if kind == QpType::RC => (memory.closed.remote(), " without the right"),
        1 if kind == QpType::RC => (at(Memory::LEN - 8), " at the last word"),
        2 if kind == QpType::RC => (RemoteBuffer { rkey: !start.rkey, ..start }, " with a bad key"),
        3 => (at(4), " out of alignment"),
        _ => (at(8 * rng.u32(..256)), ""),
    }
}

/// The completions up to that of request `last`.
fn finish(end: &mut End, last: u64) -> Result<Vec<String>> {
    let mut wcs: Vec<Wc> = Vec::new();
    wait("the last request", || {
        let mut batch = [Wc::default(); 4];
        let count = end.send_cq.poll(&mut batch)?;
        wcs.extend(&batch[..count]);
        Ok(wcs.last().is_some_and(|wc| wc.wr_id == last))
    })?;
    // A completion may come just ahead of the change of state.
    if wcs.iter().any(|wc| wc.status != WcStatus::SUCCESS) {
        wait("an error state", || {
            Ok([QpState::ERR, QpState::SQE].contains(&end.qp.query()?.state))
        })?;
    }
    Ok(wcs.iter().map(|wc| end.show(wc)).collect())
}
