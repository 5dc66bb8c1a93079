//! `ibkit devices --watch`: the ports' counters, as rates.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ibkit::system::{Change, PortCounter, PortCounters};
use ibkit::{Device, Devices, ErrorKind};
use serde::Serialize;

use crate::output::print_json;

/// One port's counters at one time.
struct Reading {
    device: String,
    /// A device that is made anew may have the old one's name, but not its index.
    index: Option<u32>,
    port: u8,
    is_active: bool,
    counters: PortCounters,
}

#[derive(Serialize)]
struct Report {
    /// From the first reading to the end of this interval.
    seconds: f64,
    ports: Vec<Port>,
    /// Those that had counters at the start of the interval, as `mlx5_0:1`.
    gone: Vec<String>,
}

#[derive(Serialize)]
struct Port {
    device: String,
    port: u8,
    active: bool,
    counters: Vec<Counter>,
}

#[derive(Serialize)]
struct Counter {
    name: String,
    /// `counters` or `hw_counters`.
    directory: &'static str,
    /// `bytes`, `count`, or `level` for one that has no rate.
    unit: &'static str,
    total: u64,
    /// None for a level, and for a counter that is saturated or has been reset.
    per_second: Option<f64>,
    saturated: bool,
}

/// With `json`, the reports are one array, so there must be a last.
pub(super) fn run(
    devices: &Devices,
    interval: Duration,
    count: Option<u64>,
    json: bool,
) -> Result<()> {
    let (start, listed) = (Instant::now(), devices.list()?);
    let (mut last, mut read_at) = (read(&listed)?, start);
    let mut without = listed.iter().filter(|it| last.iter().all(|own| own.device != it.name()));
    if last.is_empty() {
        bail!("{}", Vec::from_iter(without.map(why_no_counters)).join("; "));
    }
    // The embedded device is listed after any adapter, and nobody has asked to watch it.
    without.try_for_each(|device| match device.kernel() {
        Some(_) => writeln!(io::stderr(), "{}", why_no_counters(device)),
        None => Ok(()),
    })?;

    let mut reports = Vec::new();
    for _ in 0..count.unwrap_or(if json { 1 } else { u64::MAX }) {
        thread::sleep(interval.saturating_sub(read_at.elapsed()));
        read_at = Instant::now();
        // Devices come, go and are renamed.
        let next = read(&devices.list()?)?;
        let report = Report::between(&last, &next, read_at - start);
        if json {
            reports.push(report);
        } else {
            write!(io::stdout(), "{report}")?;
        }
        last = next;
    }
    if json { print_json(&reports) } else { Ok(()) }
}

fn why_no_counters(device: &Device) -> String {
    let name = device.name();
    match (device.kernel(), device.port().and(device.problem())) {
        (_, Some(problem)) => problem.to_string(),
        (None, _) => format!(
            "{name} is the embedded device, which has no port counters; a program reads its own \
             with `counters()` on a connection or a CQ"
        ),
        (Some(_), _) => format!(
            "the driver of {name} has no port counters; `ip -s link` has those of its interface"
        ),
    }
}

/// The ports that have any counters. It opens no device, so it reads unusable ones too.
fn read(devices: &[Device]) -> Result<Vec<Reading>> {
    let mut readings = Vec::new();
    for (device, kernel) in devices.iter().filter_map(|it| Some((it, it.kernel()?))) {
        let is_chosen = |port: &u8| device.port().is_none_or(|it| it == *port);
        for port in kernel.ports()?.into_iter().filter(is_chosen) {
            let counters = match kernel.counters(port) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                counters => counters?,
            };
            let (device, is_active) = (device.name().into(), kernel.is_active(port));
            readings.push(Reading { device, index: kernel.index(), port, is_active, counters });
        }
    }
    readings.retain(|it| !it.counters.counters.is_empty());
    Ok(readings)
}

impl Reading {
    fn is_of_same_port(&self, other: &Self) -> bool {
        let is_same_device = match self.index.zip(other.index) {
            Some((own, other)) => own == other,
            None => self.device == other.device,
        };
        is_same_device && self.port == other.port
    }
}

impl Report {
    /// A port that is new has its first report after the next interval.
    fn between(last: &[Reading], next: &[Reading], time: Duration) -> Self {
        let port = |now: &Reading| {
            let before = last.iter().find(|it| it.is_of_same_port(now))?;
            let counters = now.counters.since(&before.counters).map(Counter::of).collect();
            Some(Port {
                device: now.device.clone(),
                port: now.port,
                active: now.is_active,
                counters,
            })
        };
        let gone = last.iter().filter(|before| !next.iter().any(|it| it.is_of_same_port(before)));
        Self {
            seconds: time.as_secs_f64(),
            ports: next.iter().filter_map(port).collect(),
            gone: gone.map(|it| format!("{}:{}", it.device, it.port)).collect(),
        }
    }
}

impl Counter {
    fn of((counter, change): (&PortCounter, Change)) -> Self {
        Self {
            name: counter.name.clone(),
            directory: if counter.is_standard { "counters" } else { "hw_counters" },
            unit: match change {
                Change::Level => "level",
                _ if counter.counts_bytes() => "bytes",
                _ => "count",
            },
            total: counter.total(),
            per_second: if let Change::Rate(rate) = change { Some(rate) } else { None },
            saturated: change == Change::Saturated,
        }
    }

    /// What there is to say of it, unless it has stood still.
    fn news(&self) -> Option<String> {
        let bytes = self.unit == "bytes";
        let total = if bytes { scaled(self.total as f64, "B") } else { self.total.to_string() };
        let rate = match self.per_second {
            _ if self.saturated => "saturated".into(),
            None if self.unit == "level" => return None,
            None => "no rate".into(),
            Some(0.0) => return None,
            Some(rate) if bytes => scaled(rate * 8.0, "b/s"),
            Some(rate) => scaled(rate, "/s"),
        };
        Some(format!("{:<32} {rate:>11}   {total} in all", self.name))
    }
}

/// Three digits, with a decimal prefix before the unit.
fn scaled(mut value: f64, unit: &str) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while let Some(next) = prefixes.next().filter(|_| value >= 999.5) {
        (value, prefix) = (value / 1e3, next);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {prefix}{unit}")
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The times of a short interval differ only in their fractions.
        let time = format!("at {:.2} s", self.seconds);
        for Port { device, port, active, counters } in &self.ports {
            let news = Vec::from_iter(counters.iter().filter_map(Counter::news));
            let state = match (active, news.is_empty()) {
                (false, _) => ", not active",
                (true, true) => ", idle",
                (true, false) => "",
            };
            writeln!(f, "{device}:{port} {time}{state}")?;
            news.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        self.gone.iter().try_for_each(|port| writeln!(f, "{port} {time}, gone"))
    }
}

#[cfg(test)]
mod tests {
    use super::scaled;

    #[test]
    fn a_figure_has_three_digits_whichever_way_it_rounds() {
        for (value, text) in [
            (0.5, "0.50 b/s"),
            (9.996, "10.0 b/s"),
            (999.4, "999 b/s"),
            (999.6, "1.00 kb/s"),
            (97.24e9, "97.2 Gb/s"),
            (99.96e9, "100 Gb/s"),
            (u64::MAX as f64, "18.4 Eb/s"),
        ] {
            assert_eq!(scaled(value, "b/s"), text);
        }
    }
}
