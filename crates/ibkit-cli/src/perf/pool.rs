//! The buffers of one side's requests.

use std::collections::VecDeque;

use ibkit::Buffer;

use super::payload::Payload;
use super::plan::{Run, Test};

pub(super) struct Pool {
    run: Run,
    payload: Payload,
    /// Those that are not posted, in the order of their turns.
    pub(super) idle: VecDeque<Buffer>,
    /// How many requests have completed.
    pub(super) completed: u64,
    /// Whether all that they fetched was right.
    pub(super) verified: bool,
}

impl Pool {
    pub(super) fn new(run: Run, buffers: Vec<Buffer>) -> Self {
        Self { run, payload: Payload::of(run), idle: buffers.into(), completed: 0, verified: true }
    }

    /// Takes back the oldest request's buffer, and checks what it fetched.
    #[inline(always)]
    pub(super) fn take_back(&mut self, buffer: Buffer) {
        let (payload, number) = (self.payload, self.completed);
        match self.run.test {
            Test::ReadLat | Test::ReadBw => {
                self.verified &=
                    payload.is_in(payload.turn(number), payload.is_first(number), &buffer);
            }
            Test::AtomicLat => {
                self.verified &= buffer[..] == self.run.seed.wrapping_add(number).to_ne_bytes();
            }
            _ => {}
        }
        self.completed += 1;
        self.idle.push_back(buffer);
    }
}
