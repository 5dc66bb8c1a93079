//! The file that holds a baseline.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::perf::host::Host;
use crate::perf::options::Test;
use crate::perf::run::{Length, Queues, Run};
use crate::perf::size::Size;
use crate::perf::statistics::{Estimate, Sample};

const VERSION: u32 = 1;
const LONGEST_FILE: u64 = 64 << 20;
const MOST_SAMPLES: usize = 10_000;

/// Its fields are its own, so that what the two sides tell each other can change freely.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Baseline {
    version: u32,
    /// Figures with another of any of these mean something else.
    conditions: Vec<String>,
    /// Figures with another of these are comparable, and that may be the very point.
    circumstances: Vec<String>,
    pub(super) runs: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    test: Test,
    size: Size,
    conditions: Vec<String>,
    pub(super) samples: Vec<Sample>,
}

impl Baseline {
    /// One with no samples yet. `hosts` has this side first.
    pub(super) fn new(runs: &[Run], hosts: [&Host; 2], is_local: bool) -> Self {
        let mut conditions = runs.first().map_or(Vec::new(), |run| run.options.words());
        let mut circumstances = Vec::new();
        conditions.push(format!("peer={}", if is_local { "local" } else { "remote" }));
        let [own, peers] = hosts.map(|it| &it.pinned.0);
        conditions.push(String::from(match is_local && own.iter().any(|it| peers.contains(it)) {
            _ if own.is_empty() || peers.is_empty() => "cores=unpinned",
            true => "cores=shared",
            false => "cores=separate",
        }));
        for (side, Host { machine, adapter, optimised, .. }) in ["", "peer-"].iter().zip(hosts) {
            conditions.extend([
                format!("{side}adapter={}", adapter.part),
                format!("{side}provider={}", adapter.provider),
                format!("{side}build={}", if *optimised { "release" } else { "debug" }),
            ]);
            circumstances.extend([
                format!("{side}cpu={}", machine.cpu),
                format!("{side}kernel={}", machine.kernel),
                format!("{side}firmware={}", adapter.firmware),
                format!("{side}link={}", adapter.link),
                format!("{side}mtu={}", adapter.mtu),
            ]);
        }
        let entry = |run: &Run| {
            let Queues { tx_depth, inline, .. } = run.queues;
            let length = match run.length {
                Length::Iters(count) => format!("iters={count}"),
                Length::Time(time) => format!("duration={}", time.as_secs_f64()),
            };
            let mut conditions =
                vec![length, format!("depth={tx_depth}"), format!("inline={inline}")];
            if run.test == Test::Transfer {
                let [own, peers] = hosts.map(|it| it.rails.len());
                conditions.push(format!("region={}", run.region()));
                conditions.extend([format!("adapters={own}"), format!("peer-adapters={peers}")]);
            }
            Entry { test: run.test, size: run.size, conditions, samples: Vec::new() }
        };
        Self { version: VERSION, conditions, circumstances, runs: runs.iter().map(entry).collect() }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let read = || {
            #[derive(Deserialize)]
            struct Header {
                version: u32,
            }
            const FOREIGN: &str = "it is not a file of --save-baseline";
            ensure!(fs::metadata(path)?.len() <= LONGEST_FILE, "it is longer than 64 MiB");
            let bytes = fs::read(path)?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            let Header { version } = serde_json::from_str(&text).context(FOREIGN)?;
            ensure!(version == VERSION, "it has version {version}, and this ibkit reads {VERSION}");
            let baseline: Self = serde_json::from_str(&text).context(FOREIGN)?;
            for Entry { test, size, samples, .. } in &baseline.runs {
                let is_time = |it: &Sample| it.ns > 0.0 && it.line_ns.is_none_or(|it| it > 0.0);
                ensure!(samples.iter().all(is_time), "{test} at {size} has a time of 0 or less");
                ensure!(samples.len() <= MOST_SAMPLES, "{test} at {size} has too many samples");
                ensure!(Estimate::of(samples).is_some(), "{test} at {size} has too few samples");
            }
            Ok(baseline)
        };
        read().with_context(|| format!("cannot use the baseline {}", path.display()))
    }

    /// The samples for each of `current`'s runs, unless they were taken under other conditions.
    pub(super) fn samples_for(&self, current: &Self) -> Result<Vec<&[Sample]>> {
        let find = |Entry { test, size, conditions, .. }: &Entry| {
            let Some(entry) = self.runs.iter().find(|it| (it.test, it.size) == (*test, *size))
            else {
                let known = self.runs.iter().map(|it| format!("{} at {}", it.test, it.size));
                bail!("the baseline lacks {test} at {size}; it has {}", joined(known));
            };
            let change = difference(&self.conditions, &current.conditions);
            if let Some(change) = change.or(difference(&entry.conditions, conditions)) {
                bail!("cannot compare {test} at {size}: {change}");
            }
            Ok(&entry.samples[..])
        };
        current.runs.iter().map(find).collect()
    }

    /// What else has changed.
    pub(super) fn warning(&self, current: &Self) -> Option<String> {
        difference(&self.circumstances, &current.circumstances)
    }
}

fn difference(then: &[String], now: &[String]) -> Option<String> {
    let only = |these: &[String], those: &[String]| {
        joined(
            these.iter().filter(|it| !those.contains(it)).map(|it| it.escape_debug().to_string()),
        )
    };
    let (was, is) = (only(then, now), only(now, then));
    (was != is).then(|| format!("the baseline has {was} where this run has {is}"))
}

fn joined(items: impl Iterator<Item = String>) -> String {
    Some(Vec::from_iter(items).join(", ")).filter(|it| !it.is_empty()).unwrap_or("nothing".into())
}
