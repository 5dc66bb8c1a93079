//! Which queue each request of a round goes to.

use ib_verbs::abi::SendFlags;

use crate::case::SIGNAL_EVERY;
use crate::{Case, DEPTH, Kind};

/// After this many rounds the choices repeat.
const ROUNDS: usize = 32;

/// Where one request goes. The C side reads these too.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pick {
    pub(crate) qp: u16,
    pub(crate) is_send: bool,
    pub(crate) is_signalled: bool,
}

impl Pick {
    pub(crate) fn flags(self) -> SendFlags {
        if self.is_signalled { SendFlags::SIGNALED } else { SendFlags::empty() }
    }
}

/// Random choices, which are the same for every layer.
pub(crate) struct Schedule {
    picks: Vec<Pick>,
    round: usize,
}

impl Schedule {
    pub(crate) fn new(case: Case) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let pick = |n: usize| Pick {
            qp: random.u16(..case.queues() as u16),
            is_send: match case {
                Case::Poll { kind, .. } => !kind.has_length(n as u64),
                Case::Post { queue, .. } => queue.takes_sends(),
                _ => false,
            },
            is_signalled: !matches!(case, Case::Poll { kind: Kind::Unsignalled, .. })
                || (n + 1).is_multiple_of(SIGNAL_EVERY),
        };
        Self { picks: (0..ROUNDS * DEPTH).map(pick).collect(), round: 0 }
    }

    /// This round's choices.
    pub(crate) fn picks(&self) -> &[Pick] {
        &self.picks[self.round * DEPTH..][..DEPTH]
    }

    pub(crate) fn advance(&mut self) {
        self.round = (self.round + 1) % ROUNDS;
    }
}
