//! The steps of a sequence, and how proptest draws them.

use proptest::prelude::*;
use serde::{Deserialize, Serialize};

/// The most steps that a sequence has.
pub(super) const MAX_STEPS: usize = 300;

/// One operation on one queue pair. It means something after any other steps, so a sequence can be
/// shrunk by leaving steps out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step {
    pub(super) action: Action,
    /// Which of the two newest pairs it acts on: 0 is the newest.
    pub(super) age: usize,
    /// Which end of that pair.
    pub(super) side: usize,
    /// The seed of its lengths, opcodes and faults, which depend on the queue pair's type.
    pub(super) details: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Action {
    Poll(u32),
    Receive,
    Send,
    Create,
    ResizeCq(u32),
    ResizeSrq(u32),
    ArmSrq(u32),
    ChangeAttribute,
    Move(u8),
    Reset,
    Destroy,
}

/// Sequences of 150 steps on average, most of them posts.
pub fn sequences() -> impl Strategy<Value = Vec<Step>> {
    let action = prop_oneof![
        10 => (0..9_u32).prop_map(Action::Poll),
        24 => Just(Action::Receive),
        28 => Just(Action::Send),
        2 => Just(Action::Create),
        2 => (0..9_u32).prop_map(Action::ResizeCq),
        // rdmavt takes a depth of 0 here, though not for a new SRQ.
        2 => (1..9_u32).prop_map(Action::ResizeSrq),
        2 => (0..9_u32).prop_map(Action::ArmSrq),
        4 => Just(Action::ChangeAttribute),
        2 => (1..7_u8).prop_map(Action::Move),
        2 => Just(Action::Reset),
        1 => Just(Action::Destroy),
    ];
    // A smaller seed is no simpler.
    let step = (action, 0..2_usize, 0..2_usize, any::<u64>().no_shrink())
        .prop_map(|(action, age, side, details)| Step { action, age, side, details });
    prop::collection::vec(step, 1..=MAX_STEPS)
}
