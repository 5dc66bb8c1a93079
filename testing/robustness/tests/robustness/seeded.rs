//! Each fuzz target on mutants of its own samples.

use std::panic::catch_unwind;

use ibkit_testing::generated;
use robustness::fuzz::TARGETS;

/// It also fails if so few inputs get past the first checks that the rest would prove little.
fn feed(name: &str, inputs: u64) {
    let target = TARGETS.iter().find(|target| target.name == name).expect("a target's name");
    let deep = (0..inputs).filter(|&seed| {
        let bytes = target.mutant(&mut fastrand::Rng::with_seed(seed));
        catch_unwind(|| (target.run)(&bytes))
            .unwrap_or_else(|_| panic!("seed {seed} fails: b\"{}\"", bytes.escape_ascii()))
    });
    let deep = deep.count() as u64;
    println!("{name}: {deep} of {inputs} got past the first checks");
    assert!(deep > inputs / 10);
}

macro_rules! tests {
    ($($name:ident: $inputs:literal,)*) => {
        const _: () = assert!([$($inputs),*].len() == TARGETS.len(), "each target has a test");
        $(
            #[test]
            fn $name() {
                feed(&stringify!($name).replace('_', "-"), $inputs);
            }
        )*
    };
}

tests! {
    text: 5000,
    dat_conf: 2000,
    faults: 500,
    uverbs: 10_000,
    ucma: 5000,
    cm_wire: 2000,
    sa: 5000,
    packet: 10_000,
    capture: 500,
    at: 2000,
    trace: 2000,
    verbs_device: 300,
    cm_device: 200,
}

#[test]
fn the_table_of_targets_is_current() -> anyhow::Result<()> {
    let rows =
        TARGETS.iter().map(|it| [format!("`{}`", it.name), it.input.into(), it.holds.into()]);
    let table = generated::table(["`TARGET`", "Input", "What must hold, besides no panic"], rows);
    generated::check("docs/robustness.md", "targets", &table)
}
