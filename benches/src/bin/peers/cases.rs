//! What is compared with what, and the ratio that each comparison aims for.

use anyhow::Result;

use crate::cores::Cores;
use crate::{floors, programs};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Something that moves messages of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entrant {
    /// `ibkit perf`, with these arguments.
    Ibkit(&'static [&'static str], usize),
    /// This test of `ucx_perftest`.
    Ucx(&'static str, usize),
    /// `fi_pingpong -p shm`.
    Libfabric(usize),
    Memcpy(usize),
    /// A word each way, with nothing around it.
    Line,
    /// A word each way, through the ipath rings with no device.
    Rings,
}

impl Entrant {
    /// Runs it for about a tenth of a second, and returns its mean time for a message in ns.
    pub(crate) fn time(self, cores: Cores) -> Result<f64> {
        match self {
            Self::Ibkit(args, size) => programs::ibkit(cores, args, size, count(args[0], size)),
            Self::Ucx(test, size) => programs::ucx(cores, test, size, count(test, size)),
            Self::Libfabric(size) => programs::libfabric(cores, size, count("lat", size)),
            Self::Memcpy(size) => cores.on_first(|| Ok(floors::memcpy(size, count("bw", size)))),
            Self::Line => floors::line(cores),
            Self::Rings => floors::rings(cores),
        }
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Ibkit(..) => "ibkit".into(),
            Self::Ucx(test, _) => format!("UCX {test}"),
            Self::Libfabric(_) => "libfabric shm".into(),
            Self::Memcpy(_) => "memcpy".into(),
            Self::Line => "one cache line".into(),
            Self::Rings => "bare rings".into(),
        }
    }
}

/// How many messages or round trips a run has.
fn count(test: &str, size: usize) -> usize {
    if test.ends_with("lat") { 50_000 } else { (1024 * MIB / size).min(500_000) }
}

/// How a time for one message is shown.
#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Nanoseconds,
    MillionsASecond,
    /// For messages of this size.
    Gigabytes(usize),
}

impl Unit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "ns",
            Self::MillionsASecond => "M msg/s",
            Self::Gigabytes(_) => "GB/s",
        }
    }

    pub(crate) fn of(self, ns: f64) -> f64 {
        match self {
            Self::Nanoseconds => ns,
            Self::MillionsASecond => 1e3 / ns,
            Self::Gigabytes(size) => size as f64 / ns,
        }
    }
}

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) unit: Unit,
    pub(crate) ours: Entrant,
    /// Each peer, and the least ratio wanted against it, if there is one.
    pub(crate) peers: &'static [(Entrant, Option<f64>)],
}

impl Case {
    pub(crate) fn entrants(&self) -> impl Iterator<Item = Entrant> {
        [self.ours].into_iter().chain(self.peers.iter().map(|&(peer, _)| peer))
    }
}

pub(crate) const CASES: &[Case] = {
    use Entrant::*;
    &[
        Case {
            name: "send-lat-8",
            unit: Unit::Nanoseconds,
            ours: Ibkit(&["send-lat"], 8),
            peers: &[(Libfabric(8), Some(1.0)), (Ucx("tag_lat", 8), None), (Rings, None)],
        },
        Case {
            name: "write-lat-8",
            unit: Unit::Nanoseconds,
            ours: Ibkit(&["write-lat"], 8),
            peers: &[(Ucx("ucp_put_lat", 8), Some(1.0 / 1.25)), (Line, None)],
        },
        Case {
            name: "send-rate-8",
            unit: Unit::MillionsASecond,
            ours: Ibkit(&["send-bw"], 8),
            peers: &[(Ucx("tag_bw", 8), Some(1.0))],
        },
        Case {
            name: "send-rate-8-singly",
            unit: Unit::MillionsASecond,
            ours: Ibkit(&["send-bw", "--one-by-one"], 8),
            peers: &[(Ucx("tag_bw", 8), None)],
        },
        Case {
            name: "send-bw-64K",
            unit: Unit::Gigabytes(64 * KIB),
            ours: Ibkit(&["send-bw"], 64 * KIB),
            peers: &[(Ucx("tag_bw", 64 * KIB), Some(2.0))],
        },
        Case {
            name: "send-bw-1M",
            unit: Unit::Gigabytes(MIB),
            ours: Ibkit(&["send-bw"], MIB),
            peers: &[(Ucx("tag_bw", MIB), Some(2.0))],
        },
        Case {
            name: "write-bw-1M",
            unit: Unit::Gigabytes(MIB),
            ours: Ibkit(&["write-bw"], MIB),
            peers: &[(Memcpy(MIB), Some(0.85)), (Ucx("ucp_put_bw", MIB), None)],
        },
    ]
};
