//! The requests in flight: what to send when, and whose a reply is. It reads no clock.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use super::{Error, Options, Result, Transport};
use crate::abi::SaPacket;
use crate::{Reply, ReplyError, Status};

/// The lower half of a transaction ID is ours: 24 bits of the call's number, and 8 of the attempt.
/// The kernel refuses an ID that is still waiting, and this way a late reply to any attempt counts.
const CALL_BITS: u64 = 0xff_ffff;

struct Call {
    number: u64,
    packet: SaPacket,
    deadline: Instant,
    next_send: Instant,
    attempts: u8,
    was_busy: bool,
    strays_before: u64,
}

#[derive(Default)]
pub(super) struct Calls {
    pub(super) options: Options,
    issued: u64,
    strays: u64,
    /// Those for which the window has no room yet, oldest first.
    waiting: VecDeque<Call>,
    sent: Vec<Call>,
    ended: HashMap<u64, Result<Vec<u8>>>,
}

impl Calls {
    pub(super) fn add(&mut self, mut packet: SaPacket, now: Instant) -> u64 {
        self.issued += 1;
        packet.sm_key = self.options.sm_key.to_be_bytes();
        self.waiting.push_back(Call {
            number: self.issued,
            packet,
            deadline: now + self.options.timeout,
            next_send: now,
            attempts: 0,
            was_busy: false,
            strays_before: self.strays,
        });
        self.issued
    }

    pub(super) fn take(&mut self, number: u64) -> Option<Result<Vec<u8>>> {
        self.ended.remove(&number)
    }

    pub(super) fn forget(&mut self, number: u64) {
        self.ended.remove(&number);
        self.sent.retain(|call| call.number != number);
        if let Ok(at) = self.waiting.binary_search_by_key(&number, |it| it.number) {
            self.waiting.remove(at);
        }
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub(super) fn next_timer(&self) -> Option<Instant> {
        let timers = self.sent.iter().map(|it| it.next_send.min(it.deadline));
        timers.min()
    }

    /// Sends the waiting calls for which the window has room.
    pub(super) fn start(&mut self, now: Instant, transport: &dyn Transport) -> bool {
        self.attend_from(self.sent.len(), now, transport)
    }

    /// Also sends the retries that are due, and ends the calls whose time is up.
    pub(super) fn advance(&mut self, now: Instant, transport: &dyn Transport) -> bool {
        self.attend_from(0, now, transport)
    }

    /// Returns whether any call ended.
    fn attend_from(&mut self, mut at: usize, now: Instant, transport: &dyn Transport) -> bool {
        let ended = self.ended.len();
        loop {
            if at == self.sent.len() {
                let has_room = at < self.options.window;
                match has_room.then(|| self.waiting.pop_front()).flatten() {
                    Some(call) => self.sent.push(call),
                    None => return self.ended.len() > ended,
                }
            }
            match self.attend(at, now, transport) {
                Ok(()) => at += 1,
                Err(error) => self.end(at, Err(error)),
            }
        }
    }

    fn attend(&mut self, at: usize, now: Instant, transport: &dyn Transport) -> Result<()> {
        let call = &mut self.sent[at];
        if now >= call.deadline && call.was_busy {
            return Err(ReplyError::Refused(Status::BUSY).into());
        }
        if now >= call.deadline {
            return Err(Error::TimedOut {
                after: self.options.timeout,
                attempts: call.attempts,
                strays: self.strays - call.strays_before,
            });
        }
        if now >= call.next_send {
            let tid = (call.number & CALL_BITS) << 8 | u64::from(call.attempts);
            call.packet.mad_hdr.tid = tid.into();
            let doubled = 2u32.saturating_pow(call.attempts.into());
            let pause = self.options.first_retry.saturating_mul(doubled);
            call.next_send = now + pause.min(self.options.timeout);
            call.attempts = call.attempts.saturating_add(1);
            transport.send(&call.packet, call.deadline - now)?;
        }
        Ok(())
    }

    /// Gives a MAD to the call that it answers.
    pub(super) fn deliver(&mut self, mad: Vec<u8>) {
        let Ok(reply) = Reply::new(&mad) else {
            self.strays += 1;
            return;
        };
        let header = reply.header();
        let number = header.tid.get() >> 8 & CALL_BITS;
        let is_asker =
            |call: &Call| call.number & CALL_BITS == number && reply.answers(&call.packet.mad_hdr);
        match self.sent.iter().position(is_asker) {
            Some(at) if header.status.get() & Status::BUSY.0 != 0 => self.sent[at].was_busy = true,
            Some(at) => self.end(at, Ok(mad)),
            None => self.strays += 1,
        }
    }

    /// Ends every call that has been sent, since no reply can be read.
    pub(super) fn fail(&mut self, error: &Error) {
        let failed = self.sent.drain(..).map(|it| (it.number, Err(error.clone())));
        self.ended.extend(failed);
    }

    fn end(&mut self, at: usize, outcome: Result<Vec<u8>>) {
        self.ended.insert(self.sent.swap_remove(at).number, outcome);
    }
}
