//! What may have spoilt a measurement.

use super::Report;
use crate::perf::cores::Scheduling;
use crate::perf::host::Host;
use crate::perf::options::Options;
use crate::perf::row::Row;
use crate::perf::statistics::Verdict;

/// A thread's core is busy if it waits for more than this share of a run.
const BUSY: f64 = 0.1;
/// The seconds that a run needs for the skew between its two sides' starts not to matter.
const OVERLAP: f64 = 0.01;

pub(super) fn of(report: &Report<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for (side, (who, host)) in
        [("this side", report.host), ("the peer", report.peer)].into_iter().enumerate()
    {
        let threads = report.results.iter().flat_map(|row| &row.threads[side]);
        warnings.extend(
            of_host(host, &Vec::from_iter(threads.copied())).map(|it| format!("{who} {it}")),
        );
    }
    warnings.extend(report.results.iter().flat_map(|row| of_row(row, &report.options)));
    warnings
}

/// Each is the predicate of a sentence.
fn of_host(host: &Host, threads: &[Scheduling]) -> impl Iterator<Item = String> {
    let Host { machine, adapter, .. } = host;
    let busiest = threads.iter().max_by(|a, b| a.waited.total_cmp(&b.waited));
    let busy = busiest.filter(|it| it.waited > BUSY).map(|Scheduling { core, waited }| {
        let percent = waited * 100.0;
        format!("had a busy core: a thread on core {core} waited for it in {percent:.0}% of a run")
    });
    let distant = adapter.local_cores.as_ref().and_then(|local| {
        let (core, name) =
            (threads.iter().find(|it| !local.0.contains(&it.core))?.core, &adapter.device);
        Some(format!(
            "ran on core {core}, but the NUMA node of {name} has cores {local}; use --numa"
        ))
    });
    let governor = machine.governor.as_ref().filter(|it| *it != "performance");
    let governor = governor.map(|it| format!("has the frequency governor {it}, not performance"));
    let build = (!host.optimised).then(|| "is a debug build; build it with --release".into());
    [busy, distant, governor, build].into_iter().flatten()
}

fn of_row(row: &Row, options: &Options) -> impl Iterator<Item = String> {
    let (lost, reached) = (row.lost, row.figures.msg_per_s);
    let lost =
        (lost > 0).then(|| format!("{row} lost {lost} messages, which its rates still count"));
    let overloaded =
        options.rate.map(|it| f64::from(it) * if options.bidirectional { 2.0 } else { 1.0 });
    let overloaded = overloaded.filter(|it| reached < 0.95 * it);
    let overloaded =
        overloaded.map(|it| format!("{row} reached {reached:.0} of {it} messages a second"));
    let noisy = row.comparison.filter(|it| it.verdict == Verdict::Noisy);
    let noisy = noisy
        .map(|_| format!("{row} seems slower, but is too noisy to tell; raise --repeat or -D"));
    let brief = (options.bidirectional && row.figures.seconds < OVERLAP).then(|| {
        format!(
            "{row} was so short that its two directions may not have overlapped; raise -n or -D"
        )
    });
    let failed = row.adapters.iter().find_map(|it| it.failure.as_ref());
    let failed = failed.map(|cause| format!("{row} went on without a queue pair: {cause}"));
    [lost, overloaded, noisy, brief, failed].into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_core_a_distant_node_and_a_governor_are_each_named() {
        let mut host = crate::perf::testing::side("send-lat").host;
        (host.optimised, host.machine.governor) = (true, Some("performance".into()));
        host.adapter.local_cores = "8-15".parse().ok();
        let warnings = |host: &Host, core, waited| {
            Vec::from_iter(of_host(host, &[Scheduling { core, waited }])).join("\n")
        };
        assert_eq!(warnings(&host, 9, 0.02), "");
        assert!(warnings(&host, 9, 0.5).contains("core 9 waited for it in 50%"));
        assert!(
            warnings(&host, 3, 0.0).contains("core 3, but the NUMA node of soft0 has cores 8-15")
        );
        host.machine.governor = Some("powersave".into());
        assert!(warnings(&host, 9, 0.0).contains("governor powersave"));
    }
}
