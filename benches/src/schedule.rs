//! Which queue each request of a round goes to.

use crate::{Case, DEPTH, Kind, Queue};

/// After this many rounds the choices repeat.
const ROUNDS: usize = 32;

/// Where one request goes. The C side reads these too.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pick {
    pub(crate) qp: u16,
    pub(crate) is_send: bool,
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
                Case::Poll { kind: Kind::Mixed, .. } => n % 2 == 1,
                Case::Poll { kind: Kind::Sends, .. } | Case::Post { queue: Queue::Send, .. } => {
                    true
                }
                _ => false,
            },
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
