//! The course of a session and of each run in it, from each side.

use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ibkit::QpOptions;

use super::connector::Connector;
use super::control::Control;
use super::cores::{join, pin, spawn};
use super::host::{Host, Local};
use super::limits::Limits;
use super::message::{Checked, Message, Offer, PROTOCOL};
use super::options::Options;
use super::row::Row;
use super::run::{PATIENCE, Role, Run};
use super::size::Bytes;
use super::threads::{self, Outcome};
use super::worker::Worker;

/// One side, with the options of a session.
pub(super) struct Side {
    connector: Connector,
    qp: QpOptions,
    pub(super) options: Options,
    pub(super) host: Host,
    pub(super) limits: Limits,
}

impl Side {
    pub(super) fn new(
        connector: Connector,
        (options, role): (Options, Role),
        local: &Local,
        max_memory: Option<Bytes>,
    ) -> Result<Self> {
        let Connector { pd, port, mtu, .. } = &connector;
        let (qp, mtu) = (connector.qp_options(&options, local.gid_index)?, mtu.bytes());
        let mtu = mtu.context("the path has no MTU")?;
        let limits = Limits::find(pd, (&qp, *port, mtu), &options, max_memory)?;
        let used = (*port, options.mtu.unwrap_or(mtu));
        let host = Host::find(pd.context(), used, local, role == Role::Follower)?;
        Ok(Self { connector, qp, options, host, limits })
    }

    /// Begins a session as its leader. `local` is for the follower.
    pub(super) fn greet(&self, control: &mut Control, local: Local) -> Result<(Host, Limits)> {
        let (options, host) = (self.options, self.host.clone().into());
        control.send(&Message::Hello { protocol: PROTOCOL, options, local, host })?;
        match control.receive(PATIENCE)? {
            Message::Welcome { host, mut limits } => {
                limits.name.insert_str(0, "the peer's ");
                Ok((*host, limits))
            }
            other => Err(other.out_of_turn()),
        }
    }

    /// Begins a session as its follower, and returns the leader's host too.
    pub(super) fn welcome(
        control: &mut Control,
        connector: Connector,
        own: &Local,
        max_memory: Option<Bytes>,
    ) -> Result<(Self, Host)> {
        let (protocol, options, local, host) = match control.receive(PATIENCE)? {
            Message::Hello { protocol, options, local, host } => (protocol, options, local, host),
            other => return Err(other.out_of_turn()),
        };
        ensure!(protocol == PROTOCOL, "the client has protocol {protocol}, the server {PROTOCOL}");
        let side = Self::new(connector, (options, Role::Follower), &own.or(local), max_memory)?;
        let limits = side.limits.clone();
        control.send(&Message::Welcome { host: side.host.clone().into(), limits })?;
        Ok((side, *host))
    }

    /// Leads one run. `show` gets the count of timed messages now and then.
    pub(super) fn lead(&self, control: &mut Control, run: Run, show: &dyn Fn(u64)) -> Result<Row> {
        let run = Run { seed: RandomState::new().hash_one(()), ..run };
        let mut lead = || {
            let mut workers = self.workers(run, Role::Leader)?;
            control.send(&Message::Start { run, offers: self.offers(&workers)? })?;
            let (offers, port) = match control.receive(patience(&run))? {
                Message::Ready { offers, port } => (offers, port),
                other => return Err(other.out_of_turn()),
            };
            self.connect(&mut workers, &offers)?;
            let _links = self.connector.join(workers.iter().flat_map(Worker::qps), port)?;
            self.measure(control, (&run, Role::Leader), &mut workers, show)
        };
        lead().with_context(|| run.to_string())
    }

    /// Follows the leader's next run, unless that ends the session.
    pub(super) fn follow(&self, control: &mut Control) -> Result<Option<Row>> {
        // The leader first frees one run's queues, and makes the next's.
        let (run, offers) = match control.receive(3 * PATIENCE)? {
            Message::Start { run, offers } => (run, offers),
            Message::End => return Ok(None),
            other => return Err(other.out_of_turn()),
        };
        ensure!(run.options == self.options, "the peer has changed its options");
        self.limits.check(&run, Role::Follower).with_context(|| format!("cannot run {run}"))?;
        let mut workers = self.workers(run, Role::Follower)?;
        self.connect(&mut workers, &offers)?;
        let offers = self.offers(&workers)?;
        let ready = |port| control.send(&Message::Ready { offers, port });
        let _links = self.connector.accept(workers.iter().flat_map(Worker::qps), ready)?;
        self.measure(control, (&run, Role::Follower), &mut workers, &|_| ()).map(Some)
    }

    /// Each is made on its own core, and so in that core's NUMA node.
    fn workers(&self, run: Run, role: Role) -> Result<Vec<Worker>> {
        let (pd, qp, cores) = (&self.connector.pd, &self.qp, &self.host.pinned);
        let make = |number| {
            let core = cores.of_thread(number as usize);
            let make = || pin(core).and_then(|()| Worker::new(pd, qp, (run, role), number));
            thread::scope(|scope| join(spawn(scope, make)?))
        };
        (0..run.options.threads).map(make).collect()
    }

    fn offers(&self, workers: &[Worker]) -> Result<Vec<Offer>> {
        workers.iter().map(|worker| worker.offer(!self.connector.is_iwarp())).collect()
    }

    fn connect(&self, workers: &mut [Worker], offers: &[Offer]) -> Result<()> {
        ensure!(offers.len() == workers.len(), "the peer has other threads than agreed");
        let by_hand = !self.connector.is_iwarp();
        workers.iter_mut().zip(offers).try_for_each(|(it, offer)| it.connect(offer, by_hand))
    }

    /// The part of a run that is alike on both sides.
    fn measure(
        &self,
        control: &mut Control,
        (run, role): (&Run, Role),
        workers: &mut [Worker],
        show: &dyn Fn(u64),
    ) -> Result<Row> {
        // siw leaves a message unread if it arrives before the accepting call has returned.
        control.send(&Message::Connected)?;
        match control.receive(patience(run))? {
            Message::Connected => {}
            other => return Err(other.out_of_turn()),
        }
        let Outcome { own, peers, threads } =
            threads::drive(control, (run, role), (workers, &self.host.pinned), show)?;

        let mut lost = 0u64;
        for (worker, requests) in workers.iter_mut().zip(&peers.requests) {
            lost = lost.saturating_add(worker.check_end(requests)?);
        }
        let checked = Checked { verified: workers.iter().all(|it| it.verified), lost, threads };
        control.send(&Message::Checked(checked.clone()))?;
        let theirs = match control.receive(2 * patience(run))? {
            Message::Checked(theirs) => theirs,
            other => return Err(other.out_of_turn()),
        };
        let figures = match role {
            Role::Leader => [own.figures, peers.figures],
            Role::Follower => [peers.figures, own.figures],
        };
        Row::new(run, figures, [checked, theirs])
    }
}

/// Making many queue pairs or registering much memory takes a while.
fn patience(run: &Run) -> Duration {
    let memory = Duration::from_nanos(run.memory(Role::Follower));
    PATIENCE + (Duration::from_millis(run.options.qps().into()) + memory) * 10
}
