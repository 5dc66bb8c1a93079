//! One side of a run: a connection, its memory, and the tally of what arrived intact.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;
use std::{hint, thread};

use anyhow::{Context, Result, ensure};
use ibkit::verbs::Connection;
use ibkit::{Buffer, Completion, ProtectionDomain, RemoteBuffer, RemoteWritable, Request, cm};

use super::connector::Connector;
use super::control::{Control, Message, Offer};
use super::payload::Payload;
use super::plan::{PATIENCE, Run, Test};
use super::pool::Pool;

/// How often a wait polls before it starts to yield, in case the peer needs this core.
const SPINS: u32 = 200;
/// The same while the peer has been answering from a core of its own. On a busy machine, a yield
/// would turn each short hiccup into a whole time slice.
const LONG_SPINS: u32 = 50_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Leader,
    Follower,
}

/// What one side keeps from run to run.
pub(super) struct Side {
    pub(super) pd: ProtectionDomain,
    pub(super) connector: Connector,
}

pub(super) struct Link<'a> {
    pub(super) control: &'a mut Control,
    pub(super) connection: Connection,
    /// What holds an iWARP connection up.
    managed: Option<cm::link::Link>,
    pub(super) run: Run,
    payload: Payload,
    step: u64,
    spins: u32,
    pub(super) pool: Pool,
    /// What the peer writes or reads here: a place for each message of the window.
    memory: Option<RemoteWritable>,
    /// The same at the peer.
    remote: Option<RemoteBuffer>,
    /// How many requests have been made.
    pub(super) sent: u64,
    /// How many of the peer's messages have arrived.
    pub(super) received: u64,
    /// How many sends the follower has had receives ready for.
    pub(super) credit: u64,
    /// Whether all that has arrived was right.
    verified: bool,
}

impl<'a> Link<'a> {
    /// Makes the connection and its memory, and posts the receives.
    pub(super) fn new(
        control: &'a mut Control,
        Side { pd, connector }: &Side,
        run: Run,
        role: Role,
    ) -> Result<Self> {
        let (size, window, payload) = (run.size.bytes(), run.window(), Payload::of(run));
        let depth = window.max(2) as u32;
        let options = connector.qp.clone().send_depth(depth).recv_depth(depth);
        let mut connection = pd.create_connection(&options)?;

        let receives = match (run.test, role) {
            (Test::SendLat, _) | (Test::SendBw, Role::Follower) => pd.buffers(window, size)?,
            // Credits are empty messages.
            (Test::SendBw, Role::Leader) => pd.buffers(window, 0)?,
            _ => Vec::new(),
        };
        for buffer in receives {
            connection.recv.post(buffer)?;
        }

        let memory = match (run.test, role) {
            (Test::WriteLat, _) | (Test::WriteBw, Role::Follower) => {
                Some(pd.buffer(window * run.stride())?.expose_writable()?)
            }
            (Test::ReadLat | Test::ReadBw, Role::Follower) => {
                let mut buffer = pd.buffer(window * run.stride())?;
                for (number, place) in (0..).zip(buffer.chunks_mut(run.stride())) {
                    payload.write(number, &mut place[..size]);
                }
                Some(buffer.expose_writable()?)
            }
            (Test::AtomicLat, Role::Follower) => {
                let counter = pd.buffer(size)?.expose_writable()?;
                counter.atomic(0)?.store(run.seed, Release);
                Some(counter)
            }
            _ => None,
        };

        let makes_requests =
            role == Role::Leader || matches!(run.test, Test::SendLat | Test::WriteLat);
        Ok(Self {
            control,
            connection,
            managed: None,
            run,
            payload,
            step: run.step() as u64,
            spins: SPINS,
            pool: Pool::new(run, pd.buffers(if makes_requests { window } else { 0 }, size)?),
            memory,
            remote: None,
            sent: 0,
            received: 0,
            credit: window as u64,
            verified: true,
        })
    }

    /// Whether everything checked so far was right.
    pub(super) fn is_verified(&self) -> bool {
        self.verified && self.pool.verified
    }

    /// Starts the run as the leader, and connects.
    pub(super) fn start(&mut self, connector: &Connector) -> Result<()> {
        let offer =
            Offer { address: connector.offer(&self.connection)?, memory: self.offered_memory() };
        self.control.send(&Message::Start { run: self.run, offer })?;
        let peer = match self.control.receive(PATIENCE)? {
            Message::Ready { offer } => offer,
            other => return Err(other.out_of_turn()),
        };
        self.remote = peer.memory.as_deref().map(str::parse).transpose()?;
        self.managed = connector.join(&self.connection, &peer.address)?;
        // siw leaves a message unread if it arrives before the accepting call has returned.
        match self.managed.as_ref().map(|_| self.control.receive(PATIENCE)).transpose()? {
            None | Some(Message::Accepted) => Ok(()),
            Some(other) => Err(other.out_of_turn()),
        }
    }

    /// Connects as the follower.
    pub(super) fn answer(&mut self, connector: &Connector, peer: &Offer) -> Result<()> {
        self.remote = peer.memory.as_deref().map(str::parse).transpose()?;
        let memory = self.offered_memory();
        let ready =
            |address| self.control.send(&Message::Ready { offer: Offer { address, memory } });
        self.managed = connector.accept(&self.connection, &peer.address, ready)?;
        if self.managed.is_some() {
            self.control.send(&Message::Accepted)?;
        }
        Ok(())
    }

    /// Waits until a stream's writes have landed. On iWARP they complete once TCP has taken them,
    /// and only a later read shows more.
    pub(super) fn await_writes(&mut self) -> Result<()> {
        if let (Test::WriteBw, Some(_), Some(remote)) = (self.run.test, &self.managed, self.remote)
        {
            let byte = self.connection.pd().buffer(1)?;
            self.connection.send.post(Request::read(byte, remote))?;
            self.connection.send.wait(PATIENCE)?.finish()?;
        }
        Ok(())
    }

    fn offered_memory(&self) -> Option<String> {
        self.memory.as_ref().map(|memory| memory.remote().to_string())
    }

    /// Reaps, and succeeds if there is then a buffer for another request.
    #[inline]
    pub(super) fn has_idle_buffer(&mut self) -> Result<Option<()>> {
        self.reap()?;
        Ok((!self.pool.idle.is_empty()).then_some(()))
    }

    /// Makes the next request of a ping-pong. One in each [step](Run::step) is signalled.
    #[inline(always)]
    pub(super) fn next_ping_pong(&mut self) -> Result<Request<'static>> {
        let request = self.next_request()?;
        let signalled = self.sent & (self.step - 1) == 0;
        Ok(if signalled { request } else { request.unsignalled() })
    }

    /// Makes the next request, in the buffer whose turn it is.
    #[inline(always)]
    pub(super) fn next_request(&mut self) -> Result<Request<'static>> {
        let mut buffer = self.pool.idle.pop_front().context("every buffer is in flight")?;
        let number = self.sent;
        self.sent += 1;
        let place = || {
            let remote = self.remote.context("the peer offered no memory")?;
            anyhow::Ok(remote.slice(self.offset(number) as u64..)?)
        };
        Ok(match self.run.test {
            Test::SendLat | Test::SendBw => {
                self.payload.write(number, &mut buffer);
                Request::send(buffer)
            }
            Test::WriteLat | Test::WriteBw => {
                self.payload.write(number, &mut buffer);
                Request::write(buffer, place()?)
            }
            Test::ReadLat | Test::ReadBw => {
                self.payload.spoil(&mut buffer);
                Request::read(buffer, place()?)
            }
            Test::AtomicLat => Request::fetch_add(buffer, place()?, 1),
        })
    }

    /// Takes back the buffer of every request that has ended.
    pub(super) fn reap(&mut self) -> Result<()> {
        let mut failure = None;
        self.connection.send.poll_batch(usize::MAX, |completion| match completion.finish() {
            Ok(buffer) => self.pool.take_back(buffer),
            Err(error) => _ = failure.get_or_insert(error),
        })?;
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Checks the peer's next send, and returns its buffer.
    #[inline(always)]
    pub(super) fn check_send(&mut self, completion: Completion) -> Result<Buffer> {
        let (buffer, number) = (completion.finish()?, self.received);
        self.verified &= self.payload.is_in(number, self.payload.is_first(number), &buffer);
        self.received += 1;
        Ok(buffer)
    }

    /// Whether the last byte of the peer's next write has landed.
    #[inline(always)]
    pub(super) fn write_has_landed(&self) -> Result<bool> {
        let last = self.offset(self.received) + self.run.size.bytes() - 1;
        let word = self.memory()?.atomic(last / 8 * 8)?.load(Acquire);
        Ok(word.to_ne_bytes()[last % 8] == Payload::last_byte(self.received))
    }

    /// Checks the peer's next write.
    pub(super) fn accept_write(&mut self) -> Result<()> {
        self.check_written(self.received, self.payload.is_first(self.received))?;
        self.received += 1;
        Ok(())
    }

    /// Checks what the follower should have, now that the leader has made so many `requests`.
    pub(super) fn check_end(&mut self, requests: u64) -> Result<()> {
        match self.run.test {
            Test::SendLat | Test::SendBw => {
                // A send can complete for its sender a moment before it does here.
                while self.received < requests {
                    let completion = self.connection.recv.wait(PATIENCE)?;
                    self.check_send(completion)?;
                }
                self.verified &= self.received == requests;
            }
            Test::WriteLat | Test::WriteBw => {
                for number in requests.saturating_sub(self.run.window() as u64)..requests {
                    self.check_written(number, true)?;
                }
            }
            Test::ReadLat | Test::ReadBw => {}
            Test::AtomicLat => {
                let counter = self.memory()?.atomic(0)?.load(Acquire);
                self.verified &= counter == self.run.seed.wrapping_add(requests);
            }
        }
        Ok(())
    }

    /// Polls until there is a result, or gives `None` once the peer has sent a control message.
    #[inline(always)]
    pub(super) fn wait_or_stop<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (mut spins, mut start) = (0, None);
        loop {
            if let Some(found) = poll(self)? {
                if spins > 0 && start.is_none() {
                    self.spins = LONG_SPINS;
                }
                return Ok(Some(found));
            }
            hint::spin_loop();
            spins += 1;
            if spins >= self.spins {
                (spins, self.spins) = (0, SPINS);
                if !self.look_around(&mut start)? {
                    return Ok(None);
                }
            }
        }
    }

    /// Says whether to go on with a wait that has dragged on since `start`.
    #[cold]
    fn look_around(&mut self, start: &mut Option<Instant>) -> Result<bool> {
        // A request that fails brings no reply, so its completion is watched too.
        if matches!(self.run.test, Test::SendLat | Test::WriteLat) {
            self.reap()?;
        }
        if self.control.has_message()? {
            return Ok(false);
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        ensure!(waited < PATIENCE, "nothing has arrived for {PATIENCE:?}");
        thread::yield_now();
        Ok(true)
    }

    /// Polls until there is a result.
    #[inline(always)]
    pub(super) fn wait<T>(
        &mut self,
        poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_or_stop(poll)?.context("the peer ended the run early")
    }

    fn check_written(&mut self, number: u64, whole: bool) -> Result<()> {
        let (memory, start) = (self.memory()?, self.offset(number));
        self.verified &= match self.payload.end_words(number).filter(|_| !whole) {
            Some((last, end)) => {
                let word = |offset| memory.atomic(offset).map(|word| word.load(Acquire));
                [word(start)?, word(start + last)?] == [u64::from_ne_bytes(end); 2]
            }
            None => {
                let read = |offset, out: &mut [u8]| memory.read_at(start + offset, out);
                self.payload.matches(number, whole, read)?
            }
        };
        Ok(())
    }

    #[inline(always)]
    fn memory(&self) -> Result<&RemoteWritable> {
        self.memory.as_ref().context("this side exposes no memory")
    }

    /// Where message `number` lies in either side's memory.
    #[inline(always)]
    fn offset(&self, number: u64) -> usize {
        self.payload.turn(number) as usize * self.run.stride()
    }
}
