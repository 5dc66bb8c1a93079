//! The safe objects on the embedded device, through rings and through commands alone.

mod allocations;
mod attacks;
mod batches;
mod buffers;
mod completions;
mod counters;
mod drops;
mod exposed_bytes;
mod mistakes;
mod model;
mod order;
mod owners;
mod quirks;
mod refusals;
mod rig;
mod scripted;
mod shared;
mod text;

/// Programs that would race with the device.
#[test]
fn unsound_programs_do_not_compile() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    trybuild::TestCases::new().compile_fail("tests/rejected/*.rs");
}
