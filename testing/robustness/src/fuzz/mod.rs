//! The fuzz targets. libFuzzer and the seeded tests run the same bodies.

mod cm_device;
mod input;
mod records;
mod text;
mod trace;
mod uverbs;
mod verbs_device;

use fastrand::Rng;

/// Something to feed with bytes.
#[derive(Debug)]
pub struct Target {
    /// What it is called on the command line.
    pub name: &'static str,
    /// Panics if the bytes show a bug. Otherwise it tells whether they got past the first checks:
    /// a decoder accepted them, or the device completed a request or raised an event.
    pub run: fn(&[u8]) -> bool,
    /// Makes bytes that are likely to get that far.
    pub sample: fn(&mut Rng) -> Vec<u8>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target { name: "text", run: text::values, sample: text::sample_value },
    Target { name: "dat-conf", run: text::registry, sample: text::sample_registry },
    Target { name: "faults", run: text::faults, sample: text::sample_faults },
    Target { name: "uverbs", run: uverbs::run, sample: uverbs::sample },
    Target { name: "ucma", run: records::ucma, sample: records::sample_ucma },
    Target { name: "cm-wire", run: records::cm_wire, sample: records::sample_cm_wire },
    Target { name: "sa", run: records::sa, sample: records::sample_sa },
    Target { name: "at", run: records::at, sample: records::sample_at },
    Target { name: "trace", run: trace::run, sample: trace::sample },
    Target { name: "verbs-device", run: verbs_device::run, sample: input::sample_choices },
    Target { name: "cm-device", run: cm_device::run, sample: input::sample_choices },
];

impl Target {
    /// A sample with up to three random edits, for use without libFuzzer.
    pub fn mutant(&self, rng: &mut Rng) -> Vec<u8> {
        let mut bytes = (self.sample)(rng);
        for _ in 0..rng.u8(..4) {
            let (at, from) = (rng.usize(..=bytes.len()), rng.usize(..=bytes.len()));
            let byte = bytes.get(from).copied().filter(|_| rng.bool()).unwrap_or(rng.u8(..));
            match rng.u8(..8) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, byte),
                _ if at == bytes.len() => bytes.push(byte),
                2 => _ = bytes.remove(at),
                _ => bytes[at] = byte,
            }
        }
        bytes
    }
}

thread_local! {
    /// Starting a fabric for each input would take most of the time.
    static FABRIC: ib_soft::Fabric = ib_soft::Fabric::private().expect("a private fabric");
}
