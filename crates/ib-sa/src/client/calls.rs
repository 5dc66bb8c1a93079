//! The requests in flight: what to send when, and whose a reply is. It reads no clock.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::error::{Error, Result};
use super::transport::{Options, Transport};
use crate::abi::SaPacket;
use crate::{Reply, ReplyError, Status};

/// The lower half of a transaction ID is ours, and holds the call's number. All attempts share it,
/// so that a late reply to one counts for the next, and the kernel passes on only one reply.
const CALL_BITS: u64 = 0xffff_ffff;

/// How soon a retry is offered again while the kernel, whose timers are coarse, still has the
/// attempt before it.
const LAG: Duration = Duration::from_millis(5);

struct Call {
    number: u64,
    packet: SaPacket,
    deadline: Instant,
    next_send: Instant,
    attempts: u8,
    was_busy: bool,
    /// Nobody waits for it, but its attempt takes up room in the kernel until `next_send`.
    is_forgotten: bool,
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
            is_forgotten: false,
            strays_before: self.strays,
        });
        self.issued
    }

    pub(super) fn take(&mut self, number: u64) -> Option<Result<Vec<u8>>> {
        self.ended.remove(&number)
    }

    pub(super) fn forget(&mut self, number: u64) {
        self.ended.remove(&number);
        self.sent.iter_mut().for_each(|call| call.is_forgotten |= call.number == number);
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
        self.drop_forgotten(now);
        self.attend_from(self.sent.len(), now, transport)
    }

    /// Also sends the retries that are due, and ends the calls whose time is up.
    pub(super) fn advance(&mut self, now: Instant, transport: &dyn Transport) -> bool {
        self.drop_forgotten(now);
        self.attend_from(0, now, transport)
    }

    fn drop_forgotten(&mut self, now: Instant) {
        self.sent.retain(|call| !call.is_forgotten || now < call.next_send);
    }

    /// Returns whether any call ended.
    fn attend_from(&mut self, mut at: usize, now: Instant, transport: &dyn Transport) -> bool {
        let (ended, window) = (self.ended.len(), self.options.window.min(transport.capacity()));
        loop {
            if at == self.sent.len() {
                let is_open = at < window.max(1);
                match is_open.then(|| self.waiting.pop_front()).flatten() {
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
            call.packet.mad_hdr.tid = (call.number & CALL_BITS).into();
            let doubled = 2u32.saturating_pow(call.attempts.into());
            let pause = self.options.first_retry.saturating_mul(doubled).min(call.deadline - now);
            match transport.send(&call.packet, pause) {
                Err(error) if call.attempts > 0 && error.is_errno(libc::EINVAL) => {
                    call.next_send = now + LAG;
                }
                sent => {
                    call.next_send = now + pause;
                    call.attempts = call.attempts.saturating_add(1);
                    sent?;
                }
            }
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
        let number = header.tid.get() & CALL_BITS;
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
        while !self.sent.is_empty() {
            self.end(0, Err(error.clone()));
        }
    }

    fn end(&mut self, at: usize, outcome: Result<Vec<u8>>) {
        let call = self.sent.swap_remove(at);
        if !call.is_forgotten {
            self.ended.insert(call.number, outcome);
        }
    }
}
