//! The fuzz targets. libFuzzer and the seeded tests run the same bodies.

mod cm_device;
mod fabric;
mod input;
mod packets;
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
    /// What the bytes stand for.
    pub input: &'static str,
    /// What must hold, besides no panic.
    pub holds: &'static str,
    /// Panics if the bytes show a bug. Otherwise it tells whether they got past the first checks:
    /// a decoder accepted them, or the device completed a request or raised an event.
    pub run: fn(&[u8]) -> bool,
    /// Makes bytes that are likely to get that far.
    pub sample: fn(&mut Rng) -> Vec<u8>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target {
        name: "text",
        input: "GIDs, GUIDs, numbers, rates, queue pair and buffer addresses",
        holds: "What parses prints back to the same value.",
        run: text::values,
        sample: text::sample_value,
    },
    Target {
        name: "dat-conf",
        input: "uDAPL's registry, also in UTF-16",
        holds: "Each entry, written out, reads back the same.",
        run: text::registry,
        sample: text::sample_registry,
    },
    Target {
        name: "faults",
        input: "the syntax of faults",
        holds: "A fabric takes what parses, and a post works under it.",
        run: text::faults,
        sample: text::sample_faults,
    },
    Target {
        name: "uverbs",
        input: "every command and tail, in ABI 1 to 6",
        holds: "It encodes back to the same. The short way for posts agrees with the long one. \
                A response stays in its room.",
        run: uverbs::run,
        sample: uverbs::sample,
    },
    Target {
        name: "ucma",
        input: "rdma_cm commands, events and addresses",
        holds: "It encodes back to the same, with no new bits.",
        run: records::ucma,
        sample: records::sample_ucma,
    },
    Target {
        name: "cm-wire",
        input: "CM messages and the IP header",
        holds: "Likewise.",
        run: records::cm_wire,
        sample: records::sample_cm_wire,
    },
    Target {
        name: "sa",
        input: "replies of one MAD or of several (RMPP), with five kinds of record",
        holds: "Likewise, and the records fit the reply.",
        run: records::sa,
        sample: records::sample_sa,
    },
    Target {
        name: "packet",
        input: "frames of each link type, down to their CM messages and SA records",
        holds: "The payload lies in the frame, and the records fit their MADs.",
        run: packets::frame,
        sample: packets::sample_frame,
    },
    Target {
        name: "capture",
        input: "pcap and pcapng files",
        holds: "Likewise for each frame, and reading ends.",
        run: packets::file,
        sample: packets::sample_file,
    },
    Target {
        name: "at",
        input: "address translation's commands",
        holds: "It encodes back to the same bytes.",
        run: records::at,
        sample: records::sample_at,
    },
    Target {
        name: "trace",
        input: "commands and responses, for `ibkit run --trace`",
        holds: "Just the sound commands are shown, each on one line.",
        run: trace::run,
        sample: trace::sample,
    },
    Target {
        name: "verbs-device",
        input: "sequences of commands, good and spoilt, for the embedded device",
        holds: "No byte changes outside a writable region or past a response. Only accepted \
                requests complete, each once. Every error has an errno.",
        run: verbs_device::run,
        sample: input::sample_choices,
    },
    Target {
        name: "cm-device",
        input: "the same for its connection manager, on two files",
        holds: "Each event names a live id. Closing the files frees the ports.",
        run: cm_device::run,
        sample: input::sample_choices,
    },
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
