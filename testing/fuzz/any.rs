//! Runs the target that `TARGET` names. One program serves them all, since each takes long to link.

#![no_main]

use std::sync::LazyLock;

use robustness::fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
        eprintln!("error: set TARGET to one of {}", names.join(", "));
        std::process::exit(2)
    })
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |bytes: &[u8]| {
    (CHOSEN.run)(bytes);
});

// Samples take the place of a corpus on disk.
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, most: usize, seed: u32| {
    if !seed.is_multiple_of(16) {
        return libfuzzer_sys::fuzzer_mutate(bytes, len, most);
    }
    let sample = (CHOSEN.sample)(&mut fastrand::Rng::with_seed(seed.into()));
    let len = sample.len().min(most);
    bytes[..len].copy_from_slice(&sample[..len]);
    len
});
