//! From the arguments and both sides' limits to a list of runs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};

use super::limits::{Limits, MOST_ITERS, MOST_SECONDS};
use super::options::{Options, Test, Verb};
use super::run::{Length, PAGES, Queues, Role, Run};
use super::size::{Bytes, KIB, MIB, Size};
use crate::arguments::seconds;

const ROLES: [Role; 2] = [Role::Leader, Role::Follower];
/// By default a transfer's region has at least so many bytes, unless that takes more than so many pages.
const USUAL_REGION: u64 = 64 * MIB as u64;
const USUAL_PAGES: u64 = 1 << 18;

#[derive(Debug, clap::Args)]
#[group(id = "plan")]
pub(super) struct Args {
    /// The test to run [default: all that the options allow]
    pub(super) test: Option<Test>,
    /// The size of a message or of a transfer's page, such as 100, 64K or 1MiB [default: 8 and 1MiB,
    /// or 64K for a page]
    #[arg(short, long, value_name = "N")]
    size: Option<Size>,
    /// Run every power of two from 2 B to 8 MiB, or on UD to the MTU
    #[arg(short, long, conflicts_with = "size")]
    all: bool,
    /// How many messages to time on each queue pair, or how many pages in all transfers
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = value_parser!(u64).range(1..=MOST_ITERS))]
    iters: Option<u64>,
    /// How long to time each run [default: 0.3, or 0.03 if runs are repeated]
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = duration)]
    #[arg(conflicts_with = "iters")]
    duration: Option<Duration>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = Some(seconds(text)?).filter(|it| it.as_secs() <= MOST_SECONDS);
    time.ok_or("a run lasts 30 days at most")
}

pub(super) struct Plan {
    pub(super) runs: Vec<Run>,
    /// What was left out or cut down.
    pub(super) warnings: Vec<String>,
}

impl Args {
    /// The tests that were asked for, or why there can be none.
    pub(super) fn tests(&self, options: &Options) -> Result<Vec<Test>, String> {
        let is_atomic = self.test.is_some_and(|test| test.verb() == Verb::Atomic);
        if is_atomic && self.size.is_some_and(|size| size != Size::WORD) {
            return Err("an atomic is always 8 bytes; drop --size".into());
        }
        if self.test == Some(Test::Transfer) && !self.all {
            asked_pages(self.size.unwrap_or(Size::PAGE), options)?;
        }
        let is_usual = |test: &Test| !matches!(test, Test::AtomicBw | Test::Transfer);
        let usual = Test::value_variants().iter().copied().filter(is_usual);
        let mut tests = self.test.map_or_else(|| usual.collect(), |test| vec![test]);
        let conflict = options.conflict(tests[0]);
        tests.retain(|&test| options.conflict(test).is_none());
        conflict.filter(|_| tests.is_empty()).map_or(Ok(tests), Err)
    }

    /// `sides` are the leader's limits and the follower's. Each run lasts `time` by default.
    pub(super) fn plan(
        &self,
        options: &Options,
        sides: [&Limits; 2],
        time: Duration,
    ) -> Result<Plan> {
        let length = self.iters.map_or(Length::Time(self.duration.unwrap_or(time)), Length::Iters);
        let longest = sides[0].longest(options).min(sides[1].longest(options));
        let mut plan = Plan { runs: Vec::new(), warnings: Vec::new() };
        for test in self.tests(options).map_err(anyhow::Error::msg)? {
            if test == Test::Transfer {
                let mut sizes = vec![self.size.unwrap_or(Size::PAGE)];
                if self.all {
                    sizes = Size::all().filter(|&it| asked_pages(it, options).is_ok()).collect();
                    ensure!(
                        !sizes.is_empty(),
                        "no size of page suits this --region and --tx-depth"
                    );
                }
                sizes
                    .into_iter()
                    .try_for_each(|it| plan.add_transfer(it, length, options, sides))?;
                continue;
            }
            let sizes = match (test.verb(), self.size) {
                (Verb::Atomic, _) => vec![Size::WORD],
                (_, Some(size)) => vec![size],
                _ if self.all => Size::all().filter(|it| it.bytes() <= longest as usize).collect(),
                _ => vec![Size::WORD, Size::LARGE.at_most(longest)],
            };
            if let Some(Limits { name, .. }) = sides.iter().find(|it| !it.has_atomics)
                && (test.verb(), self.test) == (Verb::Atomic, None)
            {
                plan.warnings.push(format!("{test} is left out: {name} has no atomics"));
                continue;
            }
            for size in sizes {
                plan.add(test, size, length, options, sides)?;
            }
        }
        ensure!(!plan.runs.is_empty(), "no size fits a message of {longest} bytes");
        Ok(plan)
    }
}

impl Plan {
    fn add(
        &mut self,
        test: Test,
        size: Size,
        length: Length,
        options: &Options,
        sides: [&Limits; 2],
    ) -> Result<()> {
        let most_inline = if test.is_stream() { 0 } else { sides[0].inline.min(sides[1].inline) };
        let inline = size.bytes() <= options.inline_size.unwrap_or(most_inline) as usize;
        let with_depth = |depth| {
            let queues = queues((test, size), options, depth, inline && !test.fetches());
            Run { test, size, length, options: *options, queues, pages: 0, seed: 0 }
        };

        let mut depth = usual_depth(test, size, options);
        let (usual, cause) = (with_depth(depth), misfit(&with_depth(depth), sides));
        while depth > 2 && misfit(&with_depth(depth), sides).is_some() {
            depth /= 2;
        }
        let run = with_depth(depth);
        check(&run, sides)?;
        let kept = run.queues.tx_depth;
        if let Some(cause) = cause.filter(|_| test.is_stream() && kept < usual.queues.tx_depth) {
            let text =
                format!("{run} keeps only {kept} requests in flight, to stay within {cause}");
            self.warnings.push(text);
        }
        self.runs.push(run);
        Ok(())
    }

    fn add_transfer(
        &mut self,
        size: Size,
        length: Length,
        options: &Options,
        sides: [&Limits; 2],
    ) -> Result<()> {
        let with_pages = |pages| {
            let tx_depth = options.tx_depth.unwrap_or(pages);
            let queues = Queues { tx_depth, rx_depth: 0, post_list: 0, cq_mod: 0, inline: false };
            Run { test: Test::Transfer, size, length, options: *options, queues, pages, seed: 0 }
        };
        let asked = asked_pages(size, options).map_err(anyhow::Error::msg)?;
        let fewest = asked.unwrap_or(options.tx_depth.unwrap_or(0).max(*PAGES.start()));
        let region = sides[0].cache.max(sides[1].cache).saturating_mul(2).max(USUAL_REGION);
        let usual = (region / size.bytes() as u64).min(USUAL_PAGES) as u32;
        let usual = with_pages(asked.unwrap_or(usual.max(fewest)));

        let mut run = usual;
        while run.pages > fewest && misfit(&run, sides).is_some() {
            run = with_pages(fewest.max(run.pages / 2));
        }
        check(&run, sides)?;
        if let Some(cause) = misfit(&usual, sides).filter(|_| run.pages < usual.pages) {
            let region = Bytes(run.region());
            let text = format!(
                "{run} has a region of only {region}, to stay within {cause}, so its pages may \
                 stay in the cache"
            );
            self.warnings.push(text);
        }
        self.runs.push(run);
        Ok(())
    }
}

/// The first limit of either side that `run` does not stay well within.
fn misfit(run: &Run, sides: [&Limits; 2]) -> Option<String> {
    ROLES.into_iter().zip(sides).find_map(|(role, side)| {
        // Each adapter of a transfer pins the region for itself.
        let pins = if run.test == Test::Transfer { side.rails.max(1) } else { 1 };
        let locked = side.locked_memory.filter(|&it| run.memory(role) > it / 4 * 3 / pins);
        let limit = locked.map(|_| format!("`ulimit -l` for {}", side.name));
        limit.or(side.check(run, role).err().map(|_| format!("a limit of {}", side.name)))
    })
}

fn check(run: &Run, sides: [&Limits; 2]) -> Result<()> {
    let checked = ROLES.into_iter().zip(sides).try_for_each(|(role, side)| side.check(run, role));
    checked.with_context(|| format!("cannot run {run}"))
}

/// The pages of this size in `--region`, if that is given, or why the options allow no such pages.
fn asked_pages(size: Size, options: &Options) -> Result<Option<u32>, String> {
    let (depth, most) = (options.tx_depth.unwrap_or(0), *PAGES.end());
    if depth > most {
        return Err(format!("a transfer has at most {most} pages; lower --tx-depth"));
    }
    let Some(region) = options.region else { return Ok(None) };
    let (pages, fewest) = (region.0 / size.bytes() as u64, depth.max(*PAGES.start()));
    let fitting = u32::try_from(pages).ok().filter(|it| (fewest..=most).contains(it));
    fitting.map(Some).ok_or_else(|| {
        format!("a --region of {region} has room for {pages} of the pages of {size}, but needs {fewest} to {most}")
    })
}

/// How many messages of each queue pair fit so many bytes.
fn fit(bytes: usize, size: Size, options: &Options) -> usize {
    bytes / size.bytes() / options.qps() as usize
}

/// Each request in flight has a buffer of its own, so large ones are fewer. A power of two.
fn usual_depth(test: Test, size: Size, options: &Options) -> u32 {
    let fit = |bytes| fit(bytes, size, options);
    let depth = match options.rate {
        _ if test.is_stream() => fit(2 * MIB).max(fit(64 * MIB).min(8)).clamp(2, 128),
        Some(_) => fit(2 * MIB).clamp(2, 128),
        None if test.is_ping_pong() => fit(4 * KIB).clamp(2, 64),
        None => 1,
    };
    1 << depth.ilog2()
}

/// Fills in the defaults around `depth`.
fn queues((test, size): (Test, Size), options: &Options, depth: u32, inline: bool) -> Queues {
    let asked = options.post_list.max(options.cq_mod).unwrap_or(1);
    let tx_depth = options.tx_depth.unwrap_or(depth.max(asked));
    let quarter = if options.one_by_one { 1 } else { (tx_depth / 4).max(1) };
    let post_list = options.post_list.unwrap_or(if test.is_stream() { quarter } else { 1 });
    let cq_mod = options.cq_mod.unwrap_or(quarter.max(post_list));
    // Spare receives keep a stream going while its credits are on their way.
    let spare = if test == Test::SendBw { fit(4 * MIB, size, options).min(512) as u32 } else { 0 };
    Queues {
        tx_depth,
        rx_depth: options.rx_depth.unwrap_or(tx_depth.max(2).max(spare.min(4 * depth))),
        post_list,
        // The safe API signals every request that brings data back.
        cq_mod: if test.fetches() { 1 } else { cq_mod },
        inline,
    }
}
