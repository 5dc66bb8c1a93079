//! The receiving half of a connection.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ib_verbs::{Completion, CompletionQueue, Failure, QpControl, Receive, Result};

use super::credits::Credits;
use super::half::{Half, explain_failure, explain_refusal};
use crate::Link;
use crate::watcher::CqWaker;

/// The receiving half of a [`Connection`](super::Connection). Receives complete in the order of
/// their posting.
///
/// ```
#[doc = include_str!("doctest_pair.txt")]
/// let (_sender, mut receiver) = server.split();
/// receiver.post(receiver.control().pd().buffer(64)?)?;
/// let reading = std::thread::spawn(move || receiver.wait(WAIT));
///
/// client.send.post(client.pd().register(b"hello".to_vec())?)?;
/// assert_eq!(&reading.join().unwrap()?.finish()?[..], b"hello");
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
pub struct Receiver {
    pub(super) queue: ib_verbs::Receiver,
    /// On iWARP, what tells the peer of each receive.
    pub(super) credits: Option<Arc<Credits>>,
    pub(super) waker: CqWaker,
    pub(super) link: Arc<Link>,
}

impl Receiver {
    /// The connection that this is half of. A clone keeps that alive, and lets another thread
    /// [`disconnect`](Link::disconnect).
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        self.queue.control()
    }

    /// Its completion queue, to count what is outstanding.
    pub fn cq(&self) -> &CompletionQueue {
        self.queue.cq()
    }

    /// Posts a receive, whose buffer comes back in its completion. A refusal hands it back.
    ///
    /// # Errors
    ///
    /// [The reason](Link::ended) once the connection has ended. Until then as
    /// [`RecvQueue::post`](ib_verbs::RecvQueue::post): `Full` until a completion has been taken,
    /// and `InvalidInput` for a buffer of another protection domain.
    #[inline]
    #[doc(alias = "rdma_post_recv")]
    pub fn post(&mut self, receive: impl Into<Receive>) -> Result<(), Failure<Receive>> {
        if let Some(reason) = self.link.ended() {
            return Err(reason.clone().returning(receive.into()));
        }
        self.queue.post(receive).map_err(|failure| explain_failure(&self.link, failure))?;
        self.grant(1);
        Ok(())
    }

    /// Posts as many as it can from the front of `receives`. Those are removed and counted, and the
    /// rest stay.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but only if it can post none.
    #[inline]
    pub fn post_batch(&mut self, receives: &mut Vec<Receive>) -> Result<usize> {
        if let Some(reason) = self.link.ended() {
            return Err(reason.clone());
        }
        let posted = self.queue.post_batch(receives);
        posted.map_err(|it| explain_refusal(&self.link, it)).inspect(|&count| self.grant(count))
    }

    /// As [`CompletionQueue::poll`].
    ///
    /// # Errors
    ///
    /// As there. The end of the connection is no error here: [`Link::ended`] tells of it.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let Some(completion) = self.queue.poll()? else {
            // The message may be the answer to a send that still waits here.
            if let Some(credits) = &self.credits {
                credits.release();
            }
            return Ok(None);
        };
        self.link.observe(&completion);
        Ok(Some(completion))
    }

    /// As [`CompletionQueue::poll_batch`].
    ///
    /// # Errors
    ///
    /// As there. The end of the connection is no error here: [`Link::ended`] tells of it.
    #[inline]
    pub fn poll_batch(&mut self, max: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        let link = &*self.link;
        self.queue.poll_batch(max, |completion| {
            link.observe(&completion);
            each(completion);
        })
    }

    /// Waits for the next completion. `Duration::MAX` waits for ever. It polls for a moment and
    /// then sleeps.
    ///
    /// # Errors
    ///
    /// `TimedOut` after `timeout`, and [the reason](Link::ended) once the connection has ended and
    /// every receive is back. A receive that has failed is no error: its completion says so.
    #[doc(alias = "rdma_get_recv_comp")]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        Half::wait(self, timeout)
    }

    /// [`wait`](Self::wait) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Result<Completion>> {
        Half::poll_wait(self, cx)
    }

    #[inline(always)]
    fn grant(&self, receives: usize) {
        if let Some(credits) = &self.credits {
            credits.grant(receives as u32);
        }
    }
}

impl Half for Receiver {
    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Completion>> {
        self.poll()
    }

    fn parts(&self) -> (&Arc<Link>, &CqWaker) {
        (&self.link, &self.waker)
    }

    fn with_cq<T>(&self, look: impl FnOnce(&CompletionQueue, u32) -> T) -> T {
        look(self.cq(), self.cq().outstanding())
    }
}
