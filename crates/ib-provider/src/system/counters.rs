//! A port's counters in sysfs, and what they have counted between two readings.

use std::path::Path;
use std::time::Instant;

use ib_sys::sysfs;

use crate::Result;

/// One reading of a port's counters, from [`KernelDevice::counters`](super::KernelDevice::counters).
///
/// ```
/// use ib_provider::system::{Change, System};
///
/// for device in System::host().devices()? {
///     let (before, after) = (device.counters(1)?, device.counters(1)?);
///     for (counter, change) in after.since(&before) {
///         if let Change::Rate(rate) = change {
///             println!("{}: {rate} a second", counter.name);
///         }
///     }
/// }
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortCounters {
    /// The standard ones and then the driver's, each in the order of their names.
    pub counters: Vec<PortCounter>,
}

/// One of a port's counters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortCounter {
    /// The name of its file, such as `port_xmit_data`.
    pub name: String,
    /// Whether it is InfiniBand's own, in `counters`, and not the driver's, in `hw_counters`.
    pub is_standard: bool,
    /// The number in its file.
    pub raw: u64,
    /// When it was read. Each standard one takes a request to the adapter, which may be slow.
    pub time: Instant,
}

/// What a counter has done between two readings.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// It has grown by so much a second: bytes, if it [counts those](PortCounter::counts_bytes).
    Rate(f64),
    /// It stands at its greatest value, and counts no more until it is reset, as by `perfquery -R`.
    Saturated,
    /// It has been reset, or was not in the earlier reading.
    Unknown,
    /// It is a level, such as the number of queue pairs, and has no rate.
    Level,
}

impl PortCounters {
    /// Leaves out a file that holds no number, as when the adapter does not answer.
    pub(super) fn read(port: &Path) -> Result<Self> {
        let mut counters = Vec::new();
        for (directory, is_standard) in [("counters", true), ("hw_counters", false)] {
            let directory = port.join(directory);
            let mut names = sysfs::names(&directory)?;
            // That is for how long the kernel keeps the driver's values.
            names.retain(|name| name != "lifespan");
            names.sort_unstable();
            counters.extend(names.into_iter().filter_map(|name| {
                let raw = sysfs::value(&directory.join(&name)).ok()?;
                Some(PortCounter { name, is_standard, raw, time: Instant::now() })
            }));
        }
        Ok(Self { counters })
    }

    /// Each counter, with what it has done since an `earlier` reading of the same port.
    pub fn since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a PortCounter, Change)> {
        self.counters.iter().map(|now| {
            let is_same =
                |it: &&PortCounter| it.is_standard == now.is_standard && it.name == now.name;
            (now, now.since(earlier.counters.iter().find(is_same)))
        })
    }
}

impl PortCounter {
    /// Whether it counts bytes, and not packets or events.
    pub fn counts_bytes(&self) -> bool {
        self.counts_words() || self.name.ends_with("_bytes") || self.name.ends_with("Octets")
    }

    /// What it has counted in all: bytes, if it counts those.
    pub fn total(&self) -> u64 {
        self.raw.saturating_mul(self.scale())
    }

    fn counts_words(&self) -> bool {
        self.is_standard && matches!(&*self.name, "port_xmit_data" | "port_rcv_data")
    }

    /// The standard data counters are in units of 4 bytes, whatever the link's width.
    fn scale(&self) -> u64 {
        if self.counts_words() { 4 } else { 1 }
    }

    /// Where a standard one stops, by the widths in the kernel's `core/sysfs.c`. Those of data and of
    /// packets have 64 bits on most adapters, and then stand at this value only in passing.
    fn limit(&self) -> Option<u64> {
        let bits = match &*self.name {
            _ if !self.is_standard => return None,
            "local_link_integrity_errors" | "excessive_buffer_overrun_errors" => 4,
            "link_error_recovery" | "link_downed" => 8,
            "port_xmit_constraint_errors" | "port_rcv_constraint_errors" => 8,
            "symbol_error" | "port_rcv_errors" | "port_xmit_discards" | "VL15_dropped" => 16,
            "port_rcv_remote_physical_errors" | "port_rcv_switch_relay_errors" => 16,
            "port_xmit_data" | "port_rcv_data" | "port_xmit_packets" | "port_rcv_packets" => 32,
            "port_xmit_wait" => 32,
            _ => return None,
        };
        Some((1 << bits) - 1)
    }

    fn since(&self, earlier: Option<&Self>) -> Change {
        // These are bnxt_re's.
        if self.name.starts_with("active_") || self.name.starts_with("watermark_") {
            return Change::Level;
        } else if self.limit() == Some(self.raw) {
            return Change::Saturated;
        }
        let rate = earlier.and_then(|earlier| {
            let growth = self.raw.checked_sub(earlier.raw).or_else(|| self.wrapped(earlier))?;
            let time = self.time.checked_duration_since(earlier.time).filter(|it| !it.is_zero())?;
            Some(growth as f64 * self.scale() as f64 / time.as_secs_f64())
        });
        rate.map_or(Change::Unknown, Change::Rate)
    }

    /// Most of mlx5's own counters have 32 bits, and wrap. A fall from the last quarter of that range
    /// to the first is taken for a wrap, and any other for a reset.
    fn wrapped(&self, earlier: &Self) -> Option<u64> {
        const QUARTER: u64 = 1 << 30;
        let is_wrap = (3 * QUARTER..4 * QUARTER).contains(&earlier.raw) && self.raw < QUARTER;
        (is_wrap && !self.is_standard).then(|| self.raw + 4 * QUARTER - earlier.raw)
    }
}
