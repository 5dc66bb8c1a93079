//! What is compared with what, and the ratio that each comparison aims for.

use anyhow::Result;

use crate::features::Feature;
use crate::{floors, pages, programs};
use benches::Cores;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Something that moves messages of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entrant {
    /// `ibkit perf`, with these arguments.
    Ibkit(&'static [&'static str], usize),
    /// `ibkit perf` on the ConnectX model.
    Connectx(&'static str, usize),
    /// The same test of perftest's, there too.
    Perftest(&'static str, usize),
    /// A program that uses this feature of the API, and then one that does the same in C.
    Rust(Feature, usize),
    C(Feature, usize),
    /// This test of `ucx_perftest`.
    Ucx(&'static str, usize),
    /// `fi_pingpong -p shm`.
    Libfabric(usize),
    Memcpy(usize),
    /// `ibkit perf transfer` over the region of [`pages`], with these arguments.
    Transfer(&'static [&'static str], usize),
    /// The same scattered pages, by `memcpy` within a process.
    ScatteredMemcpy(usize),
    /// By UCX's puts, into memory that UCX has allocated in another.
    ScatteredPuts(usize),
    /// By `process_vm_writev`, with so many pages in each call.
    ScatteredWritev(usize, usize),
    /// A word each way, with nothing around it.
    Line,
    /// A word each way, through the ipath rings with no device.
    Rings,
}

impl Entrant {
    /// Runs it for about a tenth of a second, and returns its mean time for a message in ns.
    pub(crate) fn time(self, cores: Cores) -> Result<f64> {
        match self {
            Self::Ibkit(args, size) => {
                programs::ibkit(cores, args, false, size, count(args[0], size))
            }
            Self::Connectx(test, size) => {
                programs::ibkit(cores, &[test], true, size, count_on_model(test, size))
            }
            Self::Perftest(test, size) => {
                programs::perftest(cores, test, size, count_on_model(test, size))
            }
            Self::Rust(feature, size) => {
                programs::feature(cores, feature, false, size, repeats(feature, size))
            }
            Self::C(feature, size) => {
                programs::feature(cores, feature, true, size, repeats(feature, size))
            }
            Self::Ucx(test, size) => programs::ucx(cores, test, size, count(test, size)),
            Self::Libfabric(size) => programs::libfabric(cores, size, count("lat", size)),
            Self::Memcpy(size) => cores.on_first(|| Ok(floors::memcpy(size, count("bw", size)))),
            Self::Transfer(flags, size) => {
                let region = format!("--region={}", pages::REGION);
                let args = [&["transfer", &region], flags].concat();
                programs::ibkit(cores, &args, false, size, pages::count(size))
            }
            Self::ScatteredMemcpy(size) => cores.on_first(|| pages::memcpy(size)),
            Self::ScatteredPuts(size) => programs::scattered_puts(cores, size),
            Self::ScatteredWritev(size, at_once) => pages::writev(cores, size, at_once),
            Self::Line => floors::line(cores),
            Self::Rings => floors::rings(cores),
        }
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Ibkit(..) | Self::Rust(..) | Self::Transfer(..) => "ibkit".into(),
            Self::Connectx(..) => "connectx model".into(),
            Self::Perftest(..) => "perftest".into(),
            Self::C(..) => "C under run".into(),
            Self::Ucx(test, _) => format!("UCX {test}"),
            Self::Libfabric(_) => "libfabric shm".into(),
            Self::Memcpy(_) | Self::ScatteredMemcpy(_) => "memcpy".into(),
            Self::ScatteredPuts(_) => "UCX puts".into(),
            Self::ScatteredWritev(_, 1) => "writev, singly".into(),
            Self::ScatteredWritev(..) => "writev, batched".into(),
            Self::Line => "one cache line".into(),
            Self::Rings => "bare rings".into(),
        }
    }
}

/// How many messages or round trips a run has.
fn count(test: &str, size: usize) -> usize {
    if test.ends_with("lat") { 50_000 } else { (1024 * MIB / size).min(500_000) }
}

fn count_on_model(test: &str, size: usize) -> usize {
    if test.ends_with("lat") { 500 } else { (count(test, size) / 20).max(500) }
}

/// Likewise for a feature.
fn repeats(feature: Feature, size: usize) -> usize {
    match feature {
        Feature::Connect => 150,
        Feature::Sleep => 150,
        _ => (256 * MIB / size).clamp(50, 5000),
    }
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
    macro_rules! feature {
        ($name:literal, $feature:ident, $size:expr) => {
            feature!($name, $feature, $size, $feature)
        };
        ($name:literal, $feature:ident, $size:expr, $in_c:ident) => {
            Case {
                name: $name,
                unit: Unit::Nanoseconds,
                ours: Rust(Feature::$feature, $size),
                peers: &[(C(Feature::$in_c, $size), Some(1.0))],
            }
        };
    }
    macro_rules! model {
        ($name:literal, $test:literal, $size:expr, $unit:expr) => {
            Case {
                name: $name,
                unit: $unit,
                ours: Connectx($test, $size),
                peers: &[(Perftest($test, $size), Some(1.0))],
            }
        };
    }
    macro_rules! transfer {
        ($name:literal, $size:expr) => {
            Case {
                name: $name,
                unit: Unit::Gigabytes($size),
                ours: Transfer(&[], $size),
                peers: &[
                    (ScatteredMemcpy($size), Some(0.85)),
                    (ScatteredPuts($size), Some(0.85)),
                    (Ucx("ucp_put_bw", $size), None),
                ],
            }
        };
    }
    macro_rules! own_memory {
        ($name:literal, $size:expr) => {
            Case {
                name: $name,
                unit: Unit::Gigabytes($size),
                ours: Transfer(&["--own-memory"], $size),
                peers: &[
                    (ScatteredWritev($size, 1), Some(0.85)),
                    (ScatteredWritev($size, pages::MOST_IOVECS), Some(0.85)),
                ],
            }
        };
    }
    &[
        Case {
            name: "send-lat-8",
            unit: Unit::Nanoseconds,
            ours: Ibkit(&["send-lat"], 8),
            peers: &[(Libfabric(8), Some(1.0)), (Ucx("tag_lat", 8), Some(1.0)), (Rings, None)],
        },
        Case {
            name: "write-lat-8",
            unit: Unit::Nanoseconds,
            ours: Ibkit(&["write-lat"], 8),
            peers: &[(Ucx("ucp_put_lat", 8), Some(1.0)), (Line, None)],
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
            peers: &[(Ucx("tag_bw", 8), Some(1.0))],
        },
        Case {
            name: "send-bw-64K",
            unit: Unit::Gigabytes(64 * KIB),
            ours: Ibkit(&["send-bw", "-t16", "-r16"], 64 * KIB),
            peers: &[(Ucx("tag_bw", 64 * KIB), Some(2.0))],
        },
        Case {
            name: "send-bw-1M",
            unit: Unit::Gigabytes(MIB),
            ours: Ibkit(&["send-bw", "-t2", "-r2"], MIB),
            peers: &[(Ucx("tag_bw", MIB), Some(2.0))],
        },
        Case {
            name: "write-bw-1M",
            unit: Unit::Gigabytes(MIB),
            ours: Ibkit(&["write-bw", "-t2"], MIB),
            peers: &[(Memcpy(MIB), Some(0.85)), (Ucx("ucp_put_bw", MIB), None)],
        },
        transfer!("transfer-4K", 4 * KIB),
        transfer!("transfer-16K", 16 * KIB),
        transfer!("transfer-64K", 64 * KIB),
        transfer!("transfer-256K", 256 * KIB),
        transfer!("transfer-1M", MIB),
        own_memory!("transfer-own-4K", 4 * KIB),
        own_memory!("transfer-own-16K", 16 * KIB),
        own_memory!("transfer-own-64K", 64 * KIB),
        own_memory!("transfer-own-256K", 256 * KIB),
        own_memory!("transfer-own-1M", MIB),
        model!("connectx-send-lat-8", "send-lat", 8, Unit::Nanoseconds),
        model!("connectx-write-lat-8", "write-lat", 8, Unit::Nanoseconds),
        model!("connectx-read-lat-8", "read-lat", 8, Unit::Nanoseconds),
        model!("connectx-atomic-lat-8", "atomic-lat", 8, Unit::Nanoseconds),
        model!("connectx-send-rate-8", "send-bw", 8, Unit::MillionsASecond),
        model!("connectx-write-rate-8", "write-bw", 8, Unit::MillionsASecond),
        model!("connectx-read-rate-8", "read-bw", 8, Unit::MillionsASecond),
        model!("connectx-send-bw-1M", "send-bw", MIB, Unit::Gigabytes(MIB)),
        model!("connectx-write-bw-1M", "write-bw", MIB, Unit::Gigabytes(MIB)),
        model!("connectx-read-bw-1M", "read-bw", MIB, Unit::Gigabytes(MIB)),
        feature!("plain-8", Plain, 8),
        feature!("plain-1M", Plain, MIB),
        feature!("tokio-8", Tokio, 8),
        feature!("tokio-1M", Tokio, MIB),
        feature!("udapl-8", Udapl, 8, Plain),
        feature!("udapl-1M", Udapl, MIB, Plain),
        feature!("datagram-8", Datagram, 8),
        feature!("datagram-4K", Datagram, 4 * KIB),
        feature!("sges-64", Sges, 64),
        feature!("sges-1M", Sges, MIB),
        feature!("registered-8", Registered, 8, Plain),
        feature!("registered-1M", Registered, MIB, Plain),
        feature!("sleep-8", Sleep, 8),
        feature!("sleep-1M", Sleep, MIB),
        feature!("register-4K", Register, 4 * KIB),
        feature!("register-64M", Register, 64 * MIB),
        feature!("connect-16", Connect, 16),
        feature!("connect-4K", Connect, 4 * KIB),
    ]
};
