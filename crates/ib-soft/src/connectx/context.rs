//! The adapter's side of one context: its doorbell pages, and the queues that they serve.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_fabric::{Block, Port};
use ib_sys::Mapping;
use ib_verbs::{GidEntry, Result};
use mlx5::device::CompletionQueue;
use mlx5::doorbell::{BF_OFFSET, CQ_DOORBELL, NON_FP_BFREGS_PER_UAR};

use super::clock::Clock;
use super::cq::CqMirror;
use super::observer::Observer;
use super::pace::Pace;
use super::sq::{Batch, Engine, Sender};
use crate::rings::Node;

/// The bytes of a BlueFlame register, both halves together.
pub(crate) const BF_REG_SIZE: u32 = 512;

pub(crate) struct Context {
    engine: Engine,
    pub(crate) clock: Arc<Clock>,
    pace: Arc<Pace>,
    /// By their number in the context. Those that are allocated on demand follow the others.
    uars: HashMap<u32, Mapping>,
    /// By the queue pair's handle.
    pub(crate) senders: HashMap<u32, Sender>,
    /// The CQs that have a completion channel, by handle.
    pub(crate) armable: HashMap<u32, Arc<CqMirror>>,
    /// Whether WQEs may be waiting whose doorbell has been seen.
    pub(crate) has_backlog: bool,
}

impl Context {
    /// The context of the file with the number `owner`.
    pub(super) fn new(
        (node, owner): (&Arc<Node>, u64),
        (port, gids): (Port, Vec<GidEntry>),
        pace: Arc<Pace>,
        observer: Observer,
    ) -> Result<Self> {
        let engine =
            Engine { node: node.clone(), owner, port, gids, observer, batch: Batch::default() };
        let (uars, senders, armable) = Default::default();
        Ok(Self {
            engine,
            clock: Clock::new(node)?,
            pace,
            uars,
            senders,
            armable,
            has_backlog: false,
        })
    }

    pub(crate) fn has_uar(&self, number: u32) -> bool {
        self.uars.contains_key(&number)
    }

    /// The doorbell page with this number, which is watched from now on.
    pub(crate) fn uar(&mut self, number: u32) -> Result<Mapping> {
        Ok(match self.uars.entry(number) {
            Entry::Occupied(page) => page.get().clone(),
            Entry::Vacant(place) => {
                place.insert(Block::new(&self.engine.node, 1)?.mapping()).clone()
            }
        })
    }

    /// The mirror of a new CQ.
    pub(crate) fn mirror(&self, ring: CompletionQueue, ignores_overrun: bool) -> Arc<CqMirror> {
        let shared = (self.clock.clone(), self.pace.clone(), self.engine.observer);
        CqMirror::new(shared, ring, ignores_overrun)
    }

    /// Acts on the doorbells that have been rung, and says whether that led to any work.
    ///
    /// Queues share registers, and a later doorbell overwrites an earlier one. So a register says
    /// only that there is news, and the doorbell records say whose.
    pub(super) fn step(&mut self) -> bool {
        self.clock.tick();
        let half = BF_REG_SIZE as usize / 2;
        let registers =
            (0..2 * NON_FP_BFREGS_PER_UAR as usize).map(|index| BF_OFFSET + index * half);
        let mut is_rung = mem::take(&mut self.has_backlog);
        let mut is_armed = false;
        for page in self.uars.values() {
            is_rung |= registers.clone().filter(|&offset| take(page, offset)).count() > 0;
            is_armed |= take(page, CQ_DOORBELL);
        }
        if is_armed {
            let due = self.armable.iter().filter(|(_, cq)| cq.notice_arming());
            due.for_each(|(&handle, _)| self.engine.node.member().sync_cq(handle));
        }
        let mut has_worked = is_armed;
        for sender in self.senders.values_mut().take_while(|_| is_rung) {
            has_worked |= self.engine.serve(sender);
            self.has_backlog |= sender.ring.waiting() > 0;
        }
        has_worked
    }
}

/// Whether a doorbell has been rung at this offset since the last call. None is all zeroes.
fn take(page: &Mapping, offset: usize) -> bool {
    // SAFETY: each offset here is aligned and lies within a page, which the mapping keeps.
    let register = unsafe { page.start().add(offset).cast::<AtomicU64>().as_ref() };
    // Pairs with the barrier between a program's doorbell record and its doorbell.
    register.load(Relaxed) != 0 && register.swap(0, Acquire) != 0
}
