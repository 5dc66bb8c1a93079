//! Asking the subnet administrator.

mod calls;
mod error;
mod members;
mod nodes;
mod port;
mod transport;
mod umad;

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ib_sys::lock;
use ib_types::Gid;

pub use error::{Error, Result};
pub use port::Port;
pub use transport::{Options, Transport};

use crate::{
    JoinState, McMemberRecord, MultiPathRecord, PathRecord, Query, Record, Reply, ReplyError,
    Request, Status,
};
use calls::Calls;
use members::{Key, Members};
use transport::A_YEAR;

/// A client of the subnet administrator, which threads may share.
///
/// It has no thread of its own: whoever waits for a reply reads and retries for everyone.
///
/// ```no_run
/// use ib_sa::{Client, LinkRecord, Port, Record};
///
/// let client = Client::open(&Port::find(None, None)?)?;
/// for node in client.nodes_named(&"node7".parse()?)? {
///     let link = client.get(&LinkRecord::query().from_lid(node.lid))?;
///     println!("{} is on port {} of LID {}", node.node_desc, link.to_port_num, link.to_lid);
/// }
/// # Ok::<(), ib_sa::Error>(())
/// ```
///
/// # Errors
///
/// Any request may fail in these ways:
///
/// | [`Error`] | When |
/// |---|---|
/// | `Field` | A value of the query is too large for its bit-field. |
/// | `Reply` | The administrator refuses, with a [`status`](Error::status), or its reply is malformed. |
/// | `TimedOut` | No reply comes within the [timeout](Options::timeout). |
/// | `NoManager`, `Sysfs` | The port has lost its manager, or is gone. |
/// | `Io` | The umad device cannot be written or read. |
pub struct Client {
    transport: Box<dyn Transport>,
    state: Mutex<State>,
    progress: Condvar,
    members: Mutex<Members>,
}

#[derive(Default)]
struct State {
    calls: Calls,
    has_reader: bool,
    has_failed: bool,
}

impl Client {
    /// Opens the port's umad device.
    ///
    /// # Errors
    ///
    /// [`Error::NoManager`] if the port knows no manager, [`Error::Sysfs`] if it is gone, and
    /// [`Error::Io`] if the device cannot be opened (by default `EACCES` for all but root) or
    /// refuses an agent.
    #[doc(alias = "umad_open_port")]
    pub fn open(port: &Port) -> Result<Self> {
        let umad = umad::Umad::open(port)?;
        let device = umad.for_locks()?;
        let client = Self::over(umad);
        lock(&client.members).device = device;
        Ok(client)
    }

    /// A client that uses another transport.
    pub fn over(transport: impl Transport + 'static) -> Self {
        let (state, progress, members) = Default::default();
        Self { transport: Box::new(transport), state, progress, members }
    }

    /// The same client with other options.
    #[must_use]
    pub fn with(self, options: Options) -> Self {
        lock(&self.state).calls.options = options;
        self
    }

    /// The one record that matches.
    ///
    /// # Errors
    ///
    /// Those of [any request](Self#errors). The status is `NO_RECORDS` if none matches, and
    /// `TOO_MANY_RECORDS` if several do.
    pub fn get<R: Record>(&self, query: &Query<R>) -> Result<R> {
        self.one(Request::get(query)?)
    }

    /// All the records that match, which may be none.
    ///
    /// # Errors
    ///
    /// Those of [any request](Self#errors).
    #[doc(alias = "sa_call")]
    pub fn get_table<R: Record>(&self, query: &Query<R>) -> Result<Vec<R>> {
        or_none(self.submit(&Request::get_table(query)?).wait())
    }

    /// Paths between two sets of ports, which may be none.
    ///
    /// # Errors
    ///
    /// Those of [any request](Self#errors).
    pub fn get_multi(&self, query: &Query<MultiPathRecord>) -> Result<Vec<PathRecord>> {
        or_none(self.submit(&Request::get_multi(query)?).wait())
    }

    /// Adds or changes a record, and returns it as it is stored.
    ///
    /// # Errors
    ///
    /// Those of [any request](Self#errors). The status is `INSUF_COMPS` if a field that
    /// the record needs is not set.
    pub fn set<R: Record>(&self, query: &Query<R>) -> Result<R> {
        self.one(Request::set(query)?)
    }

    /// Removes a record, and returns it.
    ///
    /// # Errors
    ///
    /// Those of [any request](Self#errors). The administrator refuses if there is no such
    /// record, and so it refuses the retry if only the reply was lost.
    pub fn delete<R: Record>(&self, query: &Query<R>) -> Result<R> {
        self.one(Request::delete(query)?)
    }

    /// Joins the port `member` to a multicast group, and returns the group's parameters.
    ///
    /// `group` needs only the MGID of a group that exists. To make one, also set the Q_Key, P_Key,
    /// service level, flow label and traffic class. The membership outlives the process.
    ///
    /// # Errors
    ///
    /// Those of [any request](Self#errors). The status is `INSUF_COMPS` if the group does not
    /// exist and too little is set to make it. [`Error::Io`] with `ETIMEDOUT` if another program
    /// takes longer than the timeout to join or leave the group.
    pub fn join(
        &self,
        group: Query<McMemberRecord>,
        member: Gid,
        how: JoinState,
    ) -> Result<McMemberRecord> {
        let (mut members, query) = (lock(&self.members), group.port_gid(member).join_state(how));
        let key = Key { port: member, mgid: group.record().mgid };
        // The reply has the states of the port's other users too.
        let own = |joined| McMemberRecord { join_state: how, ..joined };
        if key.mgid == Gid::ZERO {
            let joined = self.set(&query)?;
            members.add(Key { mgid: joined.mgid, ..key }, how, JoinState::empty());
            return Ok(own(joined));
        }
        members.in_turn(key, self.timeout(), |members| {
            let foreign = self.held_by_others(key, members.ours(key))?;
            let joined = self.set(&query)?;
            members.add(key, how, foreign);
            Ok(own(joined))
        })
    }

    /// The states in which the port is a member already, apart from `ours`.
    fn held_by_others(&self, key: Key, ours: JoinState) -> Result<JoinState> {
        let query = McMemberRecord::query().mgid(key.mgid).port_gid(key.port);
        let held = match self.get_table(&query) {
            Ok(records) if records.is_empty() => return Ok(JoinState::empty()),
            Ok(records) => records.iter().map(|it| it.join_state).collect(),
            Err(error) if error.status().is_some() => JoinState::empty(),
            Err(error) => return Err(error),
        };
        // Only a trusted request is told the states.
        Ok(if held.is_empty() && ours.is_empty() { JoinState::all() } else { held - ours })
    }

    /// Takes back a [`join`](Self::join), given what that returned.
    ///
    /// A port is one member however many use it, so it stays in the group if it was a member
    /// before, if it has other joins from this client or another on this machine, or if the group
    /// is one of IP over InfiniBand and the kernel has that. [`delete`](Self::delete) ends a
    /// membership for all.
    ///
    /// # Errors
    ///
    /// [`Error::InUse`] in those cases, if this client has no join to take back. Otherwise those of
    /// [`delete`](Self::delete), and the `ETIMEDOUT` of [`join`](Self::join).
    pub fn leave(&self, membership: &McMemberRecord) -> Result<()> {
        let McMemberRecord { mgid, port_gid: port, join_state: how, .. } = *membership;
        let key = Key { port, mgid };
        lock(&self.members).in_turn(key, self.timeout(), |members| {
            let has_ipoib = members.device.is_some() && port::has_ipoib();
            let unneeded = members.unneeded(key, how, has_ipoib)?;
            let query = McMemberRecord::query().mgid(mgid).port_gid(port).join_state(unneeded);
            // A record with no state is no membership, and the administrator says so.
            let is_due = !unneeded.is_empty() || how.is_empty();
            let left = if is_due { self.delete(&query).map(drop) } else { Ok(()) };
            // After a refusal there is nothing to hold on to, but a timeout may be tried again.
            if left.as_ref().err().is_none_or(|error| error.status().is_some()) {
                members.remove(key, how);
            }
            left
        })
    }

    /// Starts a request without waiting, so that many can be in flight.
    pub fn submit<R: Record>(&self, request: &Request<R>) -> Pending<'_, R> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let number = state.calls.add(*request.packet(), now);
        // Replies may lie unread, so only those who have read may declare other calls expired.
        if state.calls.start(now, &*self.transport) {
            self.progress.notify_all();
        }
        Pending { client: self, number, records: PhantomData }
    }

    /// Whether reading has failed, as it does for good once the device is removed.
    pub fn has_failed(&self) -> bool {
        lock(&self.state).has_failed
    }

    fn one<R: Record>(&self, request: Request<R>) -> Result<R> {
        let first = self.submit(&request).wait()?.pop();
        first.ok_or(ReplyError::Refused(Status::NO_RECORDS).into())
    }

    fn timeout(&self) -> Duration {
        lock(&self.state).calls.options.timeout
    }

    /// Works for all the calls until this one ends, or it is `until`.
    fn drive(&self, number: u64, until: Instant) -> Option<Result<Vec<u8>>> {
        let mut state = lock(&self.state);
        let mut is_late = false;
        loop {
            let outcome = state.calls.take(number);
            if outcome.is_some() || is_late {
                return outcome;
            }
            let now = Instant::now();
            let wake = state.calls.next_timer().unwrap_or(now).min(until);
            let sleep = wake.saturating_duration_since(now);
            if state.has_reader {
                let woken = self.progress.wait_timeout(state, sleep);
                state = woken.unwrap_or_else(PoisonError::into_inner).0;
            } else {
                state.has_reader = true;
                drop(state);
                let (replies, failure) = self.read(sleep);
                state = lock(&self.state);
                state.has_reader = false;
                replies.into_iter().for_each(|mad| state.calls.deliver(mad));
                if let Some(error) = failure {
                    state.calls.fail(&error);
                    state.has_failed = true;
                }
                self.progress.notify_all();
            }
            let now = Instant::now();
            if state.calls.advance(now, &*self.transport) {
                self.progress.notify_all();
            }
            is_late = now >= until;
        }
    }

    /// Waits for a reply, and takes those behind it too. A flood cannot hold up the deadlines.
    fn read(&self, mut timeout: Duration) -> (Vec<Vec<u8>>, Option<Error>) {
        const BATCH: usize = 1024;
        let mut replies = Vec::new();
        while replies.len() < BATCH {
            match self.transport.receive(std::mem::take(&mut timeout)) {
                Ok(Some(mad)) => replies.push(mad),
                end => return (replies, end.err()),
            }
        }
        (replies, None)
    }
}

fn or_none<R>(table: Result<Vec<R>>) -> Result<Vec<R>> {
    match table {
        Err(error) if error.status() == Some(Status::NO_RECORDS) => Ok(Vec::new()),
        table => table,
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// A request in flight. Dropping it stops the retries.
///
/// ```no_run
/// use ib_sa::{Client, Lid, NodeRecord, Port, Record, Request};
///
/// let client = Client::open(&Port::find(None, None)?)?;
/// let ask = |lid| Request::get(&NodeRecord::query().lid(Lid::new(lid)));
/// for pending in [client.submit(&ask(4)?), client.submit(&ask(8)?)] {
///     println!("{}", pending.wait()?[0].node_desc);
/// }
/// # Ok::<(), ib_sa::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Pending<'a, R> {
    client: &'a Client,
    number: u64,
    records: PhantomData<fn() -> R>,
}

impl<R: Record> Pending<'_, R> {
    /// Waits for the records, at most until the request's deadline.
    ///
    /// # Errors
    ///
    /// Those of [any request](Client#errors). Here a table with no records may be the status
    /// `NO_RECORDS`.
    pub fn wait(mut self) -> Result<Vec<R>> {
        loop {
            match self.wait_timeout(A_YEAR) {
                Ok(outcome) => return outcome,
                Err(pending) => self = pending,
            }
        }
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    ///
    /// The outer error is the request itself, if it is still open. The inner is that of `wait`.
    pub fn wait_timeout(self, timeout: Duration) -> Result<Result<Vec<R>>, Self> {
        let until = Instant::now() + timeout.min(A_YEAR);
        let decode = |mad: Vec<u8>| Ok(Reply::new(&mad)?.records()?.collect());
        match self.client.drive(self.number, until) {
            Some(outcome) => Ok(outcome.and_then(decode)),
            None => Err(self),
        }
    }
}

impl<R> Drop for Pending<'_, R> {
    fn drop(&mut self) {
        lock(&self.client.state).calls.forget(self.number);
    }
}
