//! Posting to a send queue.

use std::time::Duration;

use ib_provider::{Error, ErrorKind, Refusal, Result};
use ib_sys::{lock, lock_within};
use ib_uverbs::abi::{QpState, QpType, SendWr, Sge, WrOpcode};

use super::handle::Node;
use crate::format::RingFormat;
use crate::limits;
use crate::port::AddressVector;
use crate::transport::protection::objection;
use crate::transport::request::{Posts, is_basic, is_local};
use crate::transport::requester::{PathCounts, Requester};

impl<F: RingFormat> Node<F> {
    /// Posts work requests to the queue pair with this `index`, and carries out what it can at
    /// once. `None` if there is no such queue pair of this [`owner`](crate::QpSpec::owner).
    ///
    /// For a datagram, `destination` looks up an address handle in a protection domain.
    ///
    /// # Errors
    ///
    /// A refusal counts the requests that were accepted. It is `InvalidState` before RTS, `Full` if
    /// the send queue is, `InvalidInput` for a request that the queue pair cannot take, or that of
    /// `destination`.
    ///
    /// # Safety
    ///
    /// The scatter entries of an inline send or write must hold addresses that can be read.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub unsafe fn post(
        &self,
        (owner, index): (u64, u32),
        posts: Posts<'_>,
        destination: impl Fn(u32, u32) -> Result<AddressVector>,
    ) -> Option<Result<(), Refusal>> {
        let mut cell = lock(self.runtime.qp(index)?);
        let qp = cell.as_mut().filter(|qp| qp.settings.spec.owner == owner)?;
        // While there are faults every request is queued, where they are drawn.
        let mut is_plain = !self.faults().is_active();
        for post in posts.iter() {
            is_plain &=
                is_basic(post.wr.opcode) && objection(&qp.settings, QpState::RTS, post).is_none();
        }
        // SAFETY: the contract is the same.
        unsafe {
            match if is_plain { qp.try_fast_path::<F>(posts) } else { Err(0) } {
                Ok(()) => Some(Ok(())),
                // The slices go apart, or `posts` would have to be in memory on the fast path too.
                Err(done) => Some(self.enqueue(qp, posts.requests, posts.sges, done, destination)),
            }
        }
    }

    /// Queues requests until one is refused. The first `done` lack only their completions.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[cold]
    #[inline(never)]
    unsafe fn enqueue(
        &self,
        qp: &mut Requester,
        requests: &[SendWr],
        sges: &[Sge],
        done: usize,
        destination: impl Fn(u32, u32) -> Result<AddressVector>,
    ) -> Result<(), Refusal> {
        let state = self.state_of(qp.settings.index);
        let posted =
            Posts { requests, sges }.iter().enumerate().try_for_each(|(accepted, post)| {
                let opcode = post.wr.opcode;
                let ah = match (qp.settings.spec.kind, opcode) {
                    (QpType::UD, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM) => {
                        destination(post.wr.ud().ah, qp.settings.spec.pd)
                    }
                    (QpType::UD, _) if !is_local(opcode) => {
                        Err(Error::invalid("a UD queue pair only sends"))
                    }
                    _ => Ok(AddressVector::default()),
                };
                let ah = ah.map_err(|error| Refusal { accepted, error })?;
                let error = if matches!(state, QpState::RESET | QpState::INIT | QpState::RTR) {
                    Error::new(ErrorKind::InvalidState, "the queue pair is not ready to send")
                } else if let Some((text, number)) = objection(&qp.settings, state, post) {
                    Error::out_of_bounds(text, number as usize, 0)
                } else if qp.is_full() {
                    Error::new(ErrorKind::Full, "the send queue is full")
                } else {
                    let faults = self.faults().next_request(self.member(), || qp.describe(post));
                    // SAFETY: the contract is the same.
                    unsafe { qp.push(post, ah, faults, accepted < done) };
                    return Ok(());
                };
                Err(Refusal { accepted, error })
            });
        qp.kick::<F>(self.member());
        posted
    }

    /// Carries out the work that the process has posted, so far as that waits only for threads and
    /// processes that are runnable. Hardware would have done so long before any command.
    pub fn settle(&self) {
        self.settle_within(Duration::MAX);
    }

    /// Likewise for an exit, which may come from a signal handler that has interrupted a lock's holder.
    pub(super) fn settle_at_exit(&self) {
        self.settle_within(Duration::from_secs(1));
    }

    /// Passes over what stays locked for `patience`.
    fn settle_within(&self, patience: Duration) {
        if self.process().is_current() {
            self.member().services().for_each(|service| service.catch_up(patience));
            let stalled = lock_within(&self.member().stalled, patience).map(|it| it.clone());
            let cells = stalled.into_iter().flatten().filter_map(|index| self.runtime.qp(index));
            for mut cell in cells.filter_map(|cell| lock_within(cell, patience)) {
                cell.iter_mut().for_each(|qp| qp.settle::<F>(self.member()));
            }
        }
    }

    /// The state of the queue pair with this `index`.
    pub fn state_of(&self, index: u32) -> QpState {
        self.member().tables().qp(index).status().state()
    }

    /// How many of the requests that the process has posted on the fabric took each path.
    pub fn path_counts(&self) -> PathCounts {
        // The lock keeps a queue pair from being counted both here and as retired, or as neither.
        let retired = lock(&self.retired);
        let mut total = *retired;
        for cell in (0..limits::QUEUE_PAIRS).filter_map(|index| self.runtime.qp(index)) {
            lock(cell).iter().for_each(|qp| total.add(qp.counts));
        }
        total
    }
}
