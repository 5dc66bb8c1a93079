//! The course of a session and of each run in it, from each side.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{slice, thread};

use anyhow::{Context, Result, ensure};
use ibkit::QpOptions;

use super::connector::Connector;
use super::control::Control;
use super::cores::{join, pin, spawn};
use super::host::{Host, Local};
use super::limits::Limits;
use super::message::{Checked, Message, Offer, PROTOCOL};
use super::options::{Options, Test};
use super::row::Row;
use super::run::{PATIENCE, Role, Run};
use super::size::Bytes;
use super::threads::{self, Outcome};
use super::transfer::{End, Rails};
use super::work::Work;
use super::worker::Worker;

/// One side, with the options of a session.
pub(super) struct Side {
    connector: Connector,
    rails: Rails,
    qp: QpOptions,
    pub(super) options: Options,
    pub(super) host: Host,
    pub(super) limits: Limits,
}

impl Side {
    pub(super) fn new(
        (connector, rails): (Connector, Rails),
        (options, role): (Options, Role),
        local: &Local,
        max_memory: Option<Bytes>,
    ) -> Result<Self> {
        let Connector { pd, port, mtu, .. } = &connector;
        let (qp, mtu) = (connector.qp_options(&options, local.gid_index)?, mtu.bytes());
        let mtu = mtu.context("the path has no MTU")?;
        let limits = Limits::find(pd, (&qp, *port, mtu), (&options, rails.0.len()), max_memory)?;
        let used = (*port, options.mtu.unwrap_or(mtu));
        let host = Host::find(pd.context(), used, rails.names(), local, role == Role::Follower)?;
        Ok(Self { connector, rails, qp, options, host, limits })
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
        adapters: (Connector, Rails),
        own: &Local,
        max_memory: Option<Bytes>,
    ) -> Result<(Self, Host)> {
        let (protocol, options, local, host) = match control.receive(PATIENCE)? {
            Message::Hello { protocol, options, local, host } => (protocol, options, local, host),
            other => return Err(other.out_of_turn()),
        };
        ensure!(protocol == PROTOCOL, "the client has protocol {protocol}, the server {PROTOCOL}");
        let side = Self::new(adapters, (options, Role::Follower), &own.or(local), max_memory)?;
        let limits = side.limits.clone();
        control.send(&Message::Welcome { host: side.host.clone().into(), limits })?;
        Ok((side, *host))
    }

    /// Leads one run. `show` gets the count of timed messages now and then.
    pub(super) fn lead(&self, control: &mut Control, run: Run, show: &dyn Fn(u64)) -> Result<Row> {
        let run = Run { seed: RandomState::new().hash_one(()), ..run };
        let mut lead = || {
            if run.test == Test::Transfer {
                control.send(&Message::Start { run, offers: Vec::new() })?;
                return self.transfer(control, (run, Role::Leader), show);
            }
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
        if run.test == Test::Transfer {
            return self.transfer(control, (run, Role::Follower), &|_| ()).map(Some);
        }
        let mut workers = self.workers(run, Role::Follower)?;
        self.connect(&mut workers, &offers)?;
        let offers = self.offers(&workers)?;
        let ready = |port| control.send(&Message::Ready { offers, port });
        let _links = self.connector.accept(workers.iter().flat_map(Worker::qps), ready)?;
        self.measure(control, (&run, Role::Follower), &mut workers, &|_| ()).map(Some)
    }

    /// Either side's part in a run of transfers, once it has started.
    fn transfer(
        &self,
        control: &mut Control,
        (run, role): (Run, Role),
        show: &dyn Fn(u64),
    ) -> Result<Row> {
        let (rails, qp) = (&self.rails, &self.qp);
        let end = self.on_core(0, || End::new(rails, qp, run, role))?;
        let mut mover = end.connect(control, patience(&run))?;
        let row = self.measure(control, (&run, role), slice::from_mut(&mut mover), show)?;
        Ok(if role == Role::Leader { Row { adapters: mover.carried(rails), ..row } } else { row })
    }

    fn workers(&self, run: Run, role: Role) -> Result<Vec<Worker>> {
        let (pd, qp) = (&self.connector.pd, &self.qp);
        let make = |number| self.on_core(number, || Worker::new(pd, qp, (run, role), number));
        (0..run.options.threads).map(make).collect()
    }

    /// Makes what a thread needs on that thread's core, and so in its NUMA node.
    fn on_core<T: Send>(&self, thread: u32, make: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let core = self.host.pinned.of_thread(thread as usize);
        thread::scope(|scope| join(spawn(scope, move || pin(core).and_then(|()| make()))?))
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
        workers: &mut [impl Work],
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
        for (number, worker) in workers.iter_mut().enumerate() {
            let requests = peers.requests.get(number).map(Vec::as_slice);
            lost = lost.saturating_add(worker.check_end(requests)?);
        }
        let checked = Checked { verified: workers.iter().all(Work::is_verified), lost, threads };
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
