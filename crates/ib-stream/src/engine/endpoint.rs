//! The program's handle on a connection, from its queue pair's making to its close.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use ib_cm::link::End;
use ib_cm::{Interest, Link};
use ib_types::Qpn;
use ib_verbs::{Access, Error, ErrorKind, QpControl, Result};

use super::connection::{Connection, Stage};
use super::inbox::Frame;
use super::poller::Poller;
use super::queues::Queues;
use super::set::{Set, State};
use crate::counters::Counters;
use crate::exit::Closing;
use crate::wire::{Kind, Terms};

/// How long a queue pair on an SRQ stays after its end. An adapter takes a moment to complete the
/// receive that it was filling, and mlx5 discards what is unpolled when the queue pair is destroyed.
const SRQ_GRACE: Duration = Duration::from_millis(100);
/// The first pause before an iWARP peer that has not answered is nudged.
const NUDGE: Duration = Duration::from_millis(4);

/// What an operation does if it cannot go on.
#[derive(Clone, Copy)]
pub(crate) enum Wait<'a> {
    No,
    /// Leaves this waker.
    Sleep(&'a Waker),
    /// The same, also after taking the last frame: a descriptor must announce the next one.
    Watch(&'a Waker),
    /// Leaves this waker, and if nobody is polling the CQ, it hands the function that duty.
    Polled(&'a Waker, fn(Poller)),
}

impl Wait<'_> {
    /// For the further steps of an operation that has something to give already.
    pub(crate) fn no_longer(self) -> Self {
        if let Self::Watch(_) = self { self } else { Self::No }
    }
}

/// Dropping it closes the connection, in the background.
#[derive(derive_more::Debug)]
#[debug("{} -> {}", addresses[0], addresses[1])]
pub(crate) struct Endpoint {
    pub(super) set: Arc<Set>,
    qpn: Qpn,
    /// This end's and the peer's.
    pub(crate) addresses: [SocketAddr; 2],
    pub(crate) own: Terms,
    pub(crate) peer: Terms,
    linger: Duration,
    /// Until then a drop resets the connection.
    is_open: bool,
}

impl Endpoint {
    /// Makes a queue pair in `set`, and gives it too. The accepting end knows its `peer` already.
    pub(super) fn new(
        set: Arc<Set>,
        end: &End,
        (own, peer): (Terms, Option<Terms>),
        linger: Duration,
    ) -> Result<(Self, Arc<QpControl>)> {
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let access = match own.allows_remote_access {
            true => rights,
            // For the peer's nudges. The protection domain is not shared there.
            false if end.context().device().is_iwarp() => Access::REMOTE_WRITE,
            false => Access::empty(),
        };
        let options = end.qp_options()?.access(access);
        let qp = set.with(|state| {
            let qp = state.queues.create_qp(options)?;
            // An earlier queue pair may have had this number, and left completions.
            state.drain();
            let control = qp.shared_control();
            state.connections.insert(qp.number(), Box::new(Connection::new(qp, own, peer)));
            Ok::<_, Error>(control)
        })?;
        let (addresses, peer) = ([end.peer_addr(); 2], peer.unwrap_or(own));
        Ok((Self { set, qpn: qp.number(), addresses, own, peer, linger, is_open: false }, qp))
    }

    /// Exchanges the first credits, once the manager's handshake has given a `link`.
    pub(crate) async fn open(&mut self, link: Link, peer: Terms, limit: Duration) -> Result<()> {
        (self.addresses, self.peer) = ([link.local_addr(), link.peer_addr()], peer);
        let (link, set, qpn) = (Arc::new(link), self.set.clone(), self.qpn);
        self.with(|connection, queues| connection.attach(queues, link.clone(), peer))?;
        self.set.executor.spawn(async move {
            let reason = poll_fn(|cx| link.poll_ended(cx)).await;
            set.with(|state| state.end(qpn, reason));
        });

        let executor = &self.set.executor;
        let heard = || {
            poll_fn(|cx| {
                self.poll(Interest::Output, Wait::Sleep(cx.waker()), |it, _| it.poll_open())
            })
        };
        let opened = async {
            let mut pause =
                if self.set.pd.context().device().is_iwarp() { NUDGE } else { Duration::MAX };
            loop {
                if let Some(outcome) = executor.timeout(pause, heard()).await {
                    return outcome;
                }
                self.with(Connection::nudge)?;
                pause = pause.saturating_mul(2);
            }
        };
        let late = || Err(Error::timed_out("the peer sent no credits within {} ms", limit));
        executor.timeout(limit, opened).await.unwrap_or_else(late)?;
        self.is_open = true;
        Ok(())
    }

    /// Fails in a forked child, which must not touch the locks.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        Ok(self.set.process.check()?)
    }

    /// Calls `work` under the set's lock.
    pub(super) fn with<T>(
        &self,
        work: impl FnOnce(&mut Connection, &mut Queues) -> T,
    ) -> Result<T> {
        self.check_process()?;
        Ok(self.set.with(|State { connections, queues, .. }| {
            work(connections.get_mut(&self.qpn).expect(STAYS), queues)
        }))
    }

    /// Polls the CQ, and then tries `operation`.
    #[inline]
    pub(super) fn poll<T, E: From<Error>>(
        &self,
        side: Interest,
        wait: Wait<'_>,
        operation: impl FnOnce(&mut Connection, &mut Queues) -> Poll<Result<T, E>>,
    ) -> Poll<Result<T, E>> {
        self.check_process()?;
        let mut duty = None;
        let outcome = self.set.with(|state| {
            state.poll();
            let connection = state.connections.get_mut(&self.qpn).expect(STAYS);
            let outcome = operation(connection, &mut state.queues);
            let is_drained = side == Interest::Input && !connection.has_unread();
            let place = match side {
                Interest::Input => &mut connection.reader,
                Interest::Output => &mut connection.writer,
            };
            match wait {
                Wait::Watch(waker) if is_drained => state.sleepers.register(place, waker),
                _ if outcome.is_ready() => {}
                Wait::No => {}
                Wait::Sleep(waker) | Wait::Watch(waker) => state.sleepers.register(place, waker),
                Wait::Polled(waker, start) => {
                    state.sleepers.register(place, waker);
                    duty = (state.pollers == 0).then(|| (start, Poller::new(&self.set, state)));
                }
            }
            outcome
        });
        duty.into_iter().for_each(|(start, poller)| start(poller));
        outcome
    }

    /// Whether its receives come from an SRQ.
    pub(crate) fn is_shared(&self) -> bool {
        self.set.is_shared
    }

    /// For a caller who will try its operation again and again, for a while.
    pub(crate) fn poller(&self) -> Poller {
        self.set.with(|state| Poller::new(&self.set, state))
    }

    /// The next frame and whether another follows, or `None` at the end of the stream. It must be
    /// [released](Self::release).
    pub(crate) fn poll_frame(&self, wait: Wait<'_>) -> Poll<io::Result<Option<(Frame, bool)>>> {
        self.poll(Interest::Input, wait, |connection, _| connection.poll_frame())
    }

    /// Gives up a frame that has been read, which earns the peer a credit.
    pub(crate) fn release(&self, frame: Frame) {
        let _ = self.with(|connection, queues| {
            connection.release(queues, frame);
            connection.send_control(queues);
        });
    }

    /// As [`Connection::poll_send`].
    pub(crate) fn poll_send(
        &self,
        wait: Wait<'_>,
        parts: &[IoSlice<'_>],
        last: Kind,
    ) -> Poll<io::Result<usize>> {
        self.poll(Interest::Output, wait, |connection, queues| {
            connection.poll_send(queues, parts, last)
        })
    }

    /// Writes as much of `bytes` as there is credit for.
    pub(crate) fn poll_write(&self, wait: Wait<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let send =
            |wait, from: usize| self.poll_send(wait, &[IoSlice::new(&bytes[from..])], Kind::Data);
        let mut written = std::task::ready!(send(wait, 0))?;
        while written < bytes.len()
            && let Poll::Ready(Ok(more)) = send(Wait::No, written)
        {
            written += more;
        }
        Poll::Ready(Ok(written))
    }

    /// As [`Connection::poll_writable`].
    pub(crate) fn poll_writable(&self, wait: Wait<'_>) -> Poll<io::Result<()>> {
        self.poll(Interest::Output, wait, |connection, queues| connection.poll_writable(queues))
    }

    /// As [`Connection::poll_flush`].
    pub(crate) fn poll_flush(&self, wait: Wait<'_>) -> Poll<io::Result<()>> {
        self.poll(Interest::Output, wait, |connection, queues| connection.poll_flush(queues))
    }

    /// Ends one direction, and wakes whoever waits on it.
    pub(crate) fn shut_down(&self, side: Interest) -> io::Result<()> {
        self.check_process()?;
        self.set.with(|State { connections, queues, sleepers, .. }| {
            let connection = connections.get_mut(&self.qpn).expect(STAYS);
            match side {
                Interest::Input => {
                    connection.has_stopped_reading = true;
                    sleepers.wake(&mut connection.reader);
                }
                // A task that waits for its shutdown calls this again, and must not wake itself.
                Interest::Output if connection.stage > Stage::Open => {}
                Interest::Output => {
                    connection.advance(queues, Stage::ShutDown);
                    sleepers.wake(&mut connection.writer);
                }
            }
        });
        Ok(())
    }

    /// Breaks the connection, so that the peer gets an error and not the end of the stream.
    pub(crate) fn reset(&self) {
        let reason = Error::new(ErrorKind::Disconnected, "this side has disconnected");
        let _ = self.with(|connection, _| connection.fail(reason));
    }

    pub(crate) fn counters(&self) -> Counters {
        let counted = self.poll(Interest::Input, Wait::No, |it, _| Poll::Ready(Ok(it.counters())));
        if let Poll::<Result<_>>::Ready(Ok(counters)) = counted {
            counters
        } else {
            Counters::default()
        }
    }
}

const STAYS: &str = "a connection stays in its set until its endpoint is dropped";

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.is_open {
            self.reset();
        }
        let Ok(link) = self.with(|connection, queues| {
            connection.advance(queues, Stage::Closed);
            connection.link.clone().filter(|_| connection.failure().is_none() || self.is_shared())
        }) else {
            // The parent's buffers and wakers are not a forked child's to drop.
            return std::mem::forget(self.set.clone());
        };
        let (set, qpn, linger) = (self.set.clone(), self.qpn, self.linger);
        let Some(link) = link else {
            return drop(set.with(|state| state.remove(qpn)));
        };
        // Those who slept on it are gone.
        set.with(|state| state.connections.get_mut(&qpn).expect(STAYS).wake(&mut state.sleepers));
        let closing = Closing::new(linger);
        // The peer disconnects when it has the close, and so all that came before. This task takes
        // the place of the one that waited for the end.
        self.set.executor.spawn(async move {
            set.executor.timeout(linger, poll_fn(|cx| link.poll_ended(cx))).await;
            link.disconnect();
            drop(closing);
            if set.is_shared {
                set.executor.sleep(SRQ_GRACE).await;
            }
            drop(set.with(|state| state.remove(qpn)));
        });
    }
}
