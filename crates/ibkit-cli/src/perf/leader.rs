//! The side that chooses the runs: a client, or the process that starts its own peer.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::arguments::Args;
use super::connector::Connector;
use super::control::Control;
use super::cores::Cores;
use super::gate::Gate;
use super::host::Local;
use super::message::Message;
use super::report::Report;
use super::row::Row;
use super::run::{Length, Role, Run};
use super::session::Side;
use super::transfer::Rails;
use super::{Choice, stream};

/// How long a run lasts by default: by itself, and as one of many repeats.
const TIME: Duration = Duration::from_millis(300);
const REPEATED_TIME: Duration = Duration::from_millis(30);
/// The progress bar's steps for one run.
const STEPS: u64 = 1000;

pub(super) fn run(args: &Args, (devices, named): Choice<'_>, json: bool) -> Result<()> {
    args.report.check_files()?;
    let gate = args.gate.gate()?;
    let (adapters, control) = match &args.connect {
        Some(address) => {
            let manager = devices.manager()?;
            let connected = manager.connect(address, &stream::options());
            let connection = connected.context("cannot reach an `ibkit perf --listen`")?;
            let connector = Connector::beside(&connection, manager)?;
            let rails = Rails::find(&connector, named)?;
            ((connector, rails), Control::over(connection)?)
        }
        None => {
            let connector = Connector::local(devices)?;
            let rails = Rails::find(&connector, named)?;
            let control = Control::spawn(connector.pd.context(), &rails.0[1..])?;
            ((connector, rails), control)
        }
    };
    control.conduct(|control| lead(args, gate.as_ref(), adapters, control, json))?
}

/// The outer error is one that the peer should hear of. The inner one comes after the session.
fn lead(
    args: &Args,
    gate: Option<&Gate<'_>>,
    adapters: (Connector, Rails),
    control: &mut Control,
    json: bool,
) -> Result<Result<()>> {
    // The embedded device's times depend on the two cores, so repeats keep to known ones.
    let is_embedded = adapters.0.pd.context().device().kernel().is_none();
    let (mut own, mut peers) = (args.local.clone(), args.peers_local());
    if gate.is_some() && is_embedded && args.connect.is_none() {
        pin_apart(&mut own, &mut peers, args.options.threads as usize)?;
    }
    let side = Side::new(adapters, (args.options, Role::Leader), &own, args.max_memory)?;
    let (peer, limits) = side.greet(control, peers)?;
    let time = if gate.is_some() { REPEATED_TIME } else { TIME };
    let plan = args.plan.plan(&args.options, [&side.limits, &limits], time)?;

    let hosts = [&side.host, &peer];
    let cores = side.host.pinned.of_thread(0).zip(peer.pinned.of_thread(0));
    let cores = cores.filter(|(own, peers)| is_embedded && own != peers).map(Into::into);
    let trial = gate.map(|it| it.trial(&plan.runs, hosts, args.connect.is_none(), cores));
    let mut trial = trial.transpose()?;
    let mut report = Report::begin((&args.report, json), hosts, args.options, args.plan.test)?;
    report.warnings = plan.warnings.clone();
    report.warnings.extend(trial.iter().flat_map(|it| it.warning()));

    let progress = Progress::new(plan.runs.len() * gate.map_or(1, |it| it.repeats))?;
    let mut measure = |run| progress.watch(run, |show| side.lead(control, run, show));
    let mut add = |row| progress.0.suspend(|| report.add(row));
    match &mut trial {
        Some(trial) => trial.repeat(measure)?.into_iter().try_for_each(add)?,
        None => plan.runs.iter().try_for_each(|&run| add(measure(run)?))?,
    }
    drop(progress);
    control.send(&Message::End)?;
    Ok(report.end().and_then(|()| trial.map_or(Ok(()), |it| it.conclude(&report.results))))
}

/// Gives each side that has no cores some that the other has not, if there are enough.
fn pin_apart(own: &mut Local, peers: &mut Local, threads: usize) -> Result<()> {
    let mut free = Cores::allowed()?.0;
    free.retain(|core| !own.cores.iter().chain(&peers.cores).any(|it| it.0.contains(core)));
    let unpinned = Vec::from_iter([own, peers].into_iter().filter(|it| it.cores.is_none()));
    if free.len() >= unpinned.len() * threads {
        for (local, cores) in unpinned.into_iter().zip(free.chunks(threads)) {
            local.cores = Some(Cores(cores.into()));
        }
    }
    Ok(())
}

/// A bar on standard error, if that is a terminal. It is erased when it is dropped.
struct Progress(ProgressBar);

impl Progress {
    fn new(runs: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg:22} {wide_bar} {percent:>3}% {elapsed:>4}")?;
        let bar = ProgressBar::new(runs as u64 * STEPS).with_style(style);
        Ok(Self(bar.with_finish(ProgressFinish::AndClear)))
    }

    fn watch(&self, run: Run, lead: impl FnOnce(&dyn Fn(u64)) -> Result<Row>) -> Result<Row> {
        let (Self(bar), start) = (self, Instant::now());
        let first = bar.position();
        // A gate may take more repeats than it had planned.
        bar.set_length(bar.length().unwrap_or(0).max(first + STEPS));
        bar.set_message(run.to_string());
        let row = lead(&|messages| {
            let share = match run.length {
                Length::Iters(each) => messages as f64 / each as f64 / f64::from(run.flows()),
                Length::Time(time) => start.elapsed().div_duration_f64(time),
            };
            bar.set_position(first + (share.min(1.0) * STEPS as f64) as u64);
        });
        bar.set_position(first + STEPS);
        row
    }
}
