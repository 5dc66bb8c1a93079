//! The sending half of a connection.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ib_verbs::{
    Access, Buffer, Completion, CompletionQueue, Failure, QpControl, QpState, RemoteBuffer,
};
use ib_verbs::{Request, Result, Window};

use super::credits::Credits;
use super::half::{Half, depth_of, explain_failure, explain_refusal};
use crate::Link;
use crate::watcher::CqWaker;

/// The sending half of a [`Connection`](super::Connection). Requests complete in the order of
/// their posting.
///
/// ```
#[doc = include_str!("doctest_pair.txt")]
/// let inbox = server.pd().buffer(5)?.expose_writable()?;
/// let hello = client.pd().register(b"hello".to_vec())?;
/// client.send.post(ib_cm::Request::write(hello, inbox.remote()).tag(7))?;
///
/// let completion = client.send.wait(WAIT)?;
/// assert_eq!(completion.tag(), 7);
/// completion.finish()?;
/// assert_eq!(&inbox.revoke()?[..], b"hello");
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
pub struct Sender {
    pub(super) queue: Queue,
    pub(super) control: Arc<QpControl>,
    pub(super) waker: CqWaker,
    pub(super) link: Arc<Link>,
    pub(super) drain: Drain,
}

/// An unsignalled request that has succeeded comes back only with a later one, and after the end
/// the user can post none. So the sender posts an empty one, and keeps its completion to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Drain {
    NotPosted,
    Posted,
    Done,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would put a load on the hot path")]
pub(super) enum Queue {
    Direct(ib_verbs::Sender),
    /// On iWARP, where a send must wait for the peer's receive.
    Credited(Arc<Credits>),
}

impl Sender {
    /// The connection that this is half of. A clone keeps that alive, and lets another thread
    /// [`disconnect`](Link::disconnect).
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        &self.control
    }

    /// How many requests can be outstanding at once.
    pub fn depth(&self) -> u32 {
        match &self.queue {
            Queue::Direct(queue) => depth_of(queue),
            Queue::Credited(credits) => credits.depth,
        }
    }

    /// How many requests have been posted and have not come back.
    pub fn outstanding(&self) -> u32 {
        self.with_cq(|_, outstanding| outstanding)
    }

    /// Posts a request, whose buffer comes back in its completion. A refusal hands it back,
    /// [borrowing nothing](Request::into_owned).
    ///
    /// # Errors
    ///
    /// [The reason](Link::ended) once the connection has ended. Until then as
    /// [`SendQueue::post`](ib_verbs::SendQueue::post): `Full` until a completion has been taken,
    /// and `InvalidInput` for a buffer of another protection domain.
    #[inline]
    #[doc(alias = "rdma_post_send", alias = "rdma_post_write", alias = "rdma_post_read")]
    pub fn post<'a>(
        &mut self,
        request: impl Into<Request<'a>>,
    ) -> Result<(), Failure<Request<'static>>> {
        self.watch_for_failure();
        self.post_awaited(request.into())
    }

    /// [`post`](Self::post), for a caller who is sure to wait for the completion.
    #[inline(always)]
    pub(crate) fn post_awaited(
        &mut self,
        request: Request<'_>,
    ) -> Result<(), Failure<Request<'static>>> {
        let posted = match (self.link.ended(), &mut self.queue) {
            (Some(reason), _) => return Err(reason.clone().returning(request.into_owned())),
            (None, Queue::Direct(queue)) => queue.post(request),
            (None, Queue::Credited(credits)) => credits.post(request),
        };
        posted.map_err(|failure| explain_failure(&self.link, failure))
    }

    /// Posts as many as it can from the front of `requests`. Those are removed and counted, and the
    /// rest stay.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but only if it can post none.
    #[inline]
    pub fn post_batch(&mut self, requests: &mut Vec<Request<'_>>) -> Result<usize> {
        self.watch_for_failure();
        let posted = match (self.link.ended(), &mut self.queue) {
            (Some(reason), _) => return Err(reason.clone()),
            (None, Queue::Direct(queue)) => queue.post_batch(requests),
            (None, Queue::Credited(credits)) => credits.post_batch(requests),
        };
        posted.map_err(|error| explain_refusal(&self.link, error))
    }

    /// As [`SendQueue::bind`](ib_verbs::SendQueue::bind).
    ///
    /// # Errors
    ///
    /// As there, and [the reason](Link::ended) once the connection has ended.
    pub fn bind(
        &mut self,
        window: &mut Window,
        range: Range<usize>,
        access: Access,
        tag: u64,
    ) -> Result<RemoteBuffer> {
        self.post_local(|queue| queue.bind(window, range, access, tag))
    }

    /// As [`SendQueue::unbind`](ib_verbs::SendQueue::unbind).
    ///
    /// # Errors
    ///
    /// As there, and [the reason](Link::ended) once the connection has ended.
    pub fn unbind(&mut self, window: &mut Window, tag: u64) -> Result<()> {
        self.post_local(|queue| queue.unbind(window, tag))
    }

    /// As [`CompletionQueue::poll`].
    ///
    /// # Errors
    ///
    /// As there. The end of the connection is no error here: [`Link::ended`] tells of it.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let (Queue::Direct(queue), None) = (&mut self.queue, self.link.ended()) else {
            return self.poll_slowly();
        };
        let next = queue.poll()?;
        Ok(next.inspect(|completion| self.link.observe(completion)))
    }

    /// Polls under flow control, or after the end.
    #[cold]
    #[inline(never)]
    fn poll_slowly(&mut self) -> Result<Option<Completion>> {
        let queue = match &mut self.queue {
            Queue::Direct(queue) => queue,
            Queue::Credited(credits) => return credits.poll(),
        };
        match (queue.poll()?, self.drain, queue.cq().outstanding()) {
            (Some(_), Drain::Posted, 0) => self.drain = Drain::Done,
            (Some(completion), ..) => {
                self.link.observe(&completion);
                return Ok(Some(completion));
            }
            // In a full queue the last request is signalled, and a refusal would count as the user's.
            (None, Drain::NotPosted, count @ 1..)
                if count < depth_of(queue) && queue.post(Buffer::default()).is_ok() =>
            {
                self.drain = Drain::Posted;
            }
            (None, ..) => {}
        }
        Ok(None)
    }

    /// As [`CompletionQueue::poll_batch`].
    ///
    /// # Errors
    ///
    /// As there. The end of the connection is no error here: [`Link::ended`] tells of it.
    #[inline]
    pub fn poll_batch(&mut self, max: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        let link = &*self.link;
        if let (Queue::Direct(queue), None) = (&mut self.queue, link.ended()) {
            return queue.poll_batch(max, |completion| {
                link.observe(&completion);
                each(completion);
            });
        }
        for count in 0..max {
            match self.poll() {
                Ok(Some(completion)) => each(completion),
                Err(error) if count == 0 => return Err(error),
                _ => return Ok(count),
            }
        }
        Ok(max)
    }

    /// Waits for the next completion. `Duration::MAX` waits for ever. It polls for a moment and
    /// then sleeps.
    ///
    /// # Errors
    ///
    /// `TimedOut` after `timeout`, and [the reason](Link::ended) once the connection has ended and
    /// every request is back. A request that has failed is no error: its completion says so.
    #[doc(alias = "rdma_get_send_comp")]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        Half::wait(self, timeout)
    }

    /// [`wait`](Self::wait) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Result<Completion>> {
        Half::poll_wait(self, cx)
    }

    #[inline(always)]
    fn watch_for_failure(&self) {
        if let Queue::Direct(queue) = &self.queue {
            self.waker.watch_for_failure(queue.cq());
        }
    }

    fn post_local<T>(
        &mut self,
        post: impl FnOnce(&mut ib_verbs::Sender) -> Result<T>,
    ) -> Result<T> {
        self.watch_for_failure();
        let posted = match (self.link.ended(), &mut self.queue) {
            (Some(reason), _) => return Err(reason.clone()),
            (None, Queue::Direct(queue)) => post(queue),
            (None, Queue::Credited(credits)) => credits.post_local(post),
        };
        // A window too can be in the wrong state, which harms nothing.
        posted.map_err(|error| match self.control.query() {
            Ok(status) if status.state == QpState::RTS => error,
            _ => explain_refusal(&self.link, error),
        })
    }
}

impl Half for Sender {
    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Completion>> {
        self.poll()
    }

    fn parts(&self) -> (&Arc<Link>, &CqWaker) {
        (&self.link, &self.waker)
    }

    fn after_sleep(&self) {
        if self.outstanding() > 0 {
            self.watch_for_failure();
        } else {
            self.waker.stop_watching();
        }
    }

    fn with_cq<T>(&self, look: impl FnOnce(&CompletionQueue, u32) -> T) -> T {
        match &self.queue {
            Queue::Direct(queue) => {
                look(queue.cq(), queue.cq().outstanding() - u32::from(self.drain == Drain::Posted))
            }
            Queue::Credited(credits) => credits.with_cq(look),
        }
    }
}
