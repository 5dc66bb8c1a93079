//! The result of one test at one size.

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use serde::Serialize;

use super::cores::Scheduling;
use super::figures::Figures;
use super::message::Checked;
use super::options::Test;
use super::run::{Queues, Run};
use super::size::Size;
use super::statistics::{Comparison, Estimate};
use super::transfer::Carried;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Row {
    pub(super) test: Test,
    pub(super) size: Size,
    #[serde(flatten)]
    pub(super) queues: Queues,
    /// The bytes that a transfer's pages lie in, on each side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) region: Option<u64>,
    /// In the leader's row of a transfer, what each of its adapters has done.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) adapters: Vec<Carried>,
    pub(super) verified: bool,
    /// The sends that never arrived, on UC or UD.
    pub(super) lost: u64,
    /// The [cost](Self::cost_ns) over all of a run's repeats. The other figures are of one of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) repeated: Option<Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) comparison: Option<Comparison>,
    #[serde(flatten)]
    pub(super) figures: Figures,
    /// This side's, and the peer's.
    #[serde(skip)]
    pub(super) threads: [Vec<Scheduling>; 2],
}

impl Row {
    /// The `figures` are the leader's and the follower's. `checked` has this side first.
    pub(super) fn new(
        run: &Run,
        figures: [Option<Figures>; 2],
        checked: [Checked; 2],
    ) -> Result<Self> {
        let [leaders, followers] = figures;
        let mut figures = leaders.context("the leader has timed nothing")?;
        followers.inspect(|it| figures.add_rates(it));
        Ok(Self {
            test: run.test,
            size: run.size,
            queues: run.queues,
            region: (run.test == Test::Transfer).then(|| run.region()),
            adapters: Vec::new(),
            verified: checked.iter().all(|it| it.verified),
            lost: checked[0].lost.saturating_add(checked[1].lost),
            repeated: None,
            comparison: None,
            figures,
            threads: checked.map(|it| it.threads),
        })
    }

    /// The one figure by which runs are compared: the median latency, or a stream's time for a message.
    pub(super) fn cost_ns(&self) -> f64 {
        if self.test.is_stream() { 1e9 / self.figures.msg_per_s } else { self.figures.median_ns }
    }
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.test, self.size)
    }
}
