//! Waiting for the device: by spinning and then yielding, or asleep on a completion channel.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Context, Result, ensure};
use ibkit::verbs::{CompletionChannel, Notify};

use super::Worker;
use crate::perf::options::Transport;
use crate::perf::run::PATIENCE;

/// How often a wait polls before it starts to yield, in case the peer needs this core.
const SPINS: u32 = 200;
/// The same while the peer of a ping-pong has been answering from a core of its own. On a busy machine, a yield
/// would turn each short hiccup into a whole time slice.
const LONG_SPINS: u32 = 50_000;
/// How often a sleeper looks whether it is to stop.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

pub(super) struct Waiter {
    spins: u32,
    channel: Option<CompletionChannel>,
    /// For the send CQ and the receive CQ.
    armed: [bool; 2],
}

impl Waiter {
    pub(super) fn new(channel: Option<CompletionChannel>) -> Self {
        Self { spins: if channel.is_some() { 0 } else { SPINS }, channel, armed: [false; 2] }
    }
}

impl Worker {
    /// Polls until there is a result, or gives `None` if `stop` is set while there is none.
    #[inline(always)]
    pub(super) fn wait_or_stop<T>(
        &mut self,
        (stop, patience): (&AtomicBool, Duration),
        mut poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (mut spins, mut start) = (0, None);
        loop {
            if let Some(found) = poll(self)? {
                if spins > 0 && start.is_none() && self.traffic.run.test.is_ping_pong() {
                    self.waiter.spins = LONG_SPINS;
                }
                return Ok(Some(found));
            }
            hint::spin_loop();
            spins += 1;
            if spins >= self.waiter.spins {
                if stop.load(Relaxed) {
                    return Ok(None);
                }
                self.pause(*start.get_or_insert_with(Instant::now), patience)?;
                spins = 0;
            }
        }
    }

    /// Polls until there is a result, which must come within [`PATIENCE`].
    #[inline(always)]
    pub(super) fn wait<T>(
        &mut self,
        stop: &AtomicBool,
        poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_or_stop((stop, PATIENCE), poll)?.context("the run was stopped")
    }

    /// Gives up the core, in a wait that has dragged on since `start`. A poll must follow.
    #[cold]
    fn pause(&mut self, start: Instant, patience: Duration) -> Result<()> {
        let run = &self.traffic.run;
        let is_reliable = run.options.connection == Transport::Rc;
        let hint = if is_reliable { "" } else { ", so a message was probably lost" };
        ensure!(start.elapsed() < patience, "nothing has arrived for {patience:?}{hint}");
        // A request that fails brings no reply, so its completion is watched too.
        if run.test.is_ping_pong() && self.reap()? > 0 {
            return Ok(());
        }
        let Waiter { spins, channel, armed } = &mut self.waiter;
        let cqs = [&self.send_cq, &self.recv_cq];
        match channel {
            None => {
                *spins = SPINS;
                thread::yield_now();
            }
            Some(channel) if *armed == [true; 2] => {
                if let Some(id) = channel.next_event(LONGEST_SLEEP)? {
                    *armed = cqs.map(|cq| cq.id() != id);
                }
            }
            Some(_) => {
                for (cq, armed) in cqs.into_iter().zip(armed).filter(|it| !*it.1) {
                    cq.arm(Notify::Next)?;
                    *armed = true;
                }
            }
        }
        Ok(())
    }
}
