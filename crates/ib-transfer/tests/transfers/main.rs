//! Transfers between two domains on the embedded device.

mod connecting;
mod descriptors;
mod endings;
mod failover;
mod memory;
mod messages;
mod pools;
mod ranges;
mod rig;
mod sinks;

#[test]
fn unsound_programs_do_not_compile() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    trybuild::TestCases::new().compile_fail("tests/rejected/*.rs");
}
