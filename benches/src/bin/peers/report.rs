//! The table and the JSON.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};

use crate::Sample;
use crate::cases::{Case, Entrant};
use crate::crowd::{Crowd, IDLE};
use benches::Placement;

/// One case against one peer, with the cores in one placement.
struct Row {
    case: &'static Case,
    peer: Entrant,
    placement: Placement,
    /// The two medians, in the case's unit.
    ours: f64,
    theirs: f64,
    /// The peer's time over ours.
    ratio: f64,
    target: Option<f64>,
    /// Of the side that has fewer.
    samples: usize,
}

pub(crate) struct Report {
    rows: Vec<Row>,
    crowd: Option<Crowd>,
}

impl Report {
    /// A placement in which either side has no sample has no row.
    pub(crate) fn new(cases: &[&'static Case], samples: &[Sample], crowd: Option<Crowd>) -> Self {
        let row = |case: &'static Case, (peer, target), placement| {
            let [ours, theirs] = [case.ours, peer].map(|entrant| {
                let own = samples.iter().filter(|it| it.entrant == entrant);
                own.filter(|it| it.placement == placement).map(|it| it.ns).collect::<Vec<_>>()
            });
            let samples = ours.len().min(theirs.len());
            let (ours, theirs) = (benches::median(ours)?, benches::median(theirs)?);
            let (ratio, ours, theirs) = (theirs / ours, case.unit.of(ours), case.unit.of(theirs));
            Some(Row { case, peer, placement, ours, theirs, ratio, target, samples })
        };
        let mut rows = Vec::new();
        for &case in cases {
            for &peer in case.peers {
                rows.extend(Placement::ALL.into_iter().filter_map(|it| row(case, peer, it)));
            }
        }
        Self { rows, crowd }
    }

    pub(crate) fn print(&self, json: bool) -> Result<()> {
        let mut out = io::stdout().lock();
        if json {
            return Ok(writeln!(out, "{:#}", self.to_json())?);
        }
        let heading = "case                    peer             cores    ibkit     peer";
        writeln!(out, "{heading}           samples  ratio  target")?;
        for Row { case, peer, placement, ours, theirs, ratio, target, samples } in &self.rows {
            write!(out, "{:<24}{:<17}{:<5}", case.name, peer.name(), placement.name())?;
            write!(
                out,
                "{ours:>9.1}{theirs:>9.1} {:<8}{samples:>9}{ratio:>7.2}",
                case.unit.name()
            )?;
            match target {
                Some(target) if ratio < target => writeln!(out, "{target:>8.2}  missed"),
                Some(target) => writeln!(out, "{target:>8.2}  met"),
                None => writeln!(out),
            }?;
        }
        if let Some(Crowd { alone_ns, crowded_ns, bytes_per_qp }) = self.crowd {
            writeln!(
                out,
                "\nA send, its receive and a write take {alone_ns:.0} ns on one thread."
            )?;
            write!(out, "Among {IDLE} idle queue pairs and as many regions, they take ")?;
            writeln!(out, "{:.2} times as long (target: up to 1.20).", crowded_ns / alone_ns)?;
            writeln!(out, "Each of those queue pairs takes {bytes_per_qp} bytes.")?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let round = |number: f64| (number * 100.0).round() / 100.0;
        let results = self.rows.iter().map(|row| {
            json!({
                "case": row.case.name,
                "peer": row.peer.name(),
                "cores": row.placement.name(),
                "unit": row.case.unit.name(),
                "ours": round(row.ours),
                "theirs": round(row.theirs),
                "ratio": round(row.ratio),
                "target": row.target,
                "samples": row.samples,
            })
        });
        let idle = self.crowd.as_ref().map(|crowd| {
            json!({
                "qps_and_regions": IDLE,
                "alone_ns": round(crowd.alone_ns),
                "crowded_ns": round(crowd.crowded_ns),
                "bytes_per_qp": crowd.bytes_per_qp,
            })
        });
        json!({ "results": Value::from_iter(results), "idle": idle })
    }
}

#[test]
fn only_samples_in_the_same_placement_are_compared() {
    use Placement::{Far, Near};
    let case = crate::case("send-rate-8").unwrap();
    let (ours, peer) = (case.ours, case.peers[0].0);
    let samples = [(ours, Near, 900.0), (ours, Near, 40.0), (ours, Near, 50.0), (ours, Far, 70.0)]
        .into_iter()
        .chain([(peer, Near, 100.0)])
        .map(|(entrant, placement, ns)| Sample { entrant, placement, ns });
    let results = &Report::new(&[case], &samples.collect::<Vec<_>>(), None).to_json()["results"];
    let expected = json!([{
        "case": "send-rate-8", "peer": "UCX tag_bw", "cores": "near", "unit": "M msg/s",
        "ours": 20.0, "theirs": 10.0, "ratio": 2.0, "target": 1.0, "samples": 1,
    }]);
    assert_eq!(*results, expected);
}
