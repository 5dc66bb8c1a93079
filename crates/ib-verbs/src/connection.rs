//! A queue pair bundled with its completion queues.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use crate::{
    Access, Completion, CompletionChannel, CompletionQueue, Counters, CqOptions, Deferred, Failure,
    ProtectionDomain, QpControl, QpOptions, Receive, RecvQueue, RemoteBuffer, Request, Result,
    SendQueue, Window,
};

impl ProtectionDomain {
    /// Makes a reliable or unreliable connection with completion queues of its own.
    ///
    /// Each queue has a [channel](CompletionQueue::channel) to itself. Beyond a context's first
    /// eight connections, a channel takes a file descriptor only once one is asked of it.
    pub fn create_connection(&self, options: &QpOptions) -> Result<Connection> {
        Connection::new(self, options, || self.context().create_light_channel())
    }

    /// Makes a connection whose completion queues both announce on `channel`, so that an event
    /// loop can watch many through one descriptor.
    pub fn create_connection_on(
        &self,
        options: &QpOptions,
        channel: &CompletionChannel,
    ) -> Result<Connection> {
        Connection::new(self, options, || Ok(channel.clone()))
    }
}

/// The everyday queue pair: each half has a completion queue and a channel to itself.
///
/// The halves share nothing that a post or a poll touches, so they can be moved to two threads.
/// The [crate's example](crate) shows one in use.
#[derive(Debug)]
#[non_exhaustive]
pub struct Connection {
    /// Sends, writes, reads and atomics.
    pub send: Sender,
    /// Receives.
    pub recv: Receiver,
}

impl Connection {
    fn new(
        pd: &ProtectionDomain,
        options: &QpOptions,
        channel: impl Fn() -> Result<CompletionChannel>,
    ) -> Result<Self> {
        let create_cq = |depth: u32| {
            pd.context().create_cq_with(&CqOptions::new(depth.max(1)).channel(&channel()?))
        };
        let mut send_cq = create_cq(options.capacity.send_depth)?;
        let mut recv_cq = create_cq(options.capacity.recv_depth)?;
        let (send, recv) = pd.create_qp_on(options, &mut send_cq, &mut recv_cq)?.split();
        Ok(Self {
            send: Sender { queue: send, cq: send_cq },
            recv: Receiver { queue: recv, cq: recv_cq },
        })
    }

    /// A handle by which another thread can change the queue pair's state. It too keeps the queue
    /// pair alive.
    pub fn shared_control(&self) -> Arc<QpControl> {
        self.send.queue.raw.control.clone()
    }

    /// Parts the two halves. The queue pair lives while either does.
    pub fn split(self) -> (Sender, Receiver) {
        (self.send, self.recv)
    }
}

impl Deref for Connection {
    type Target = QpControl;

    fn deref(&self) -> &QpControl {
        self.send.control()
    }
}

/// The sending half of a [`Connection`]. Requests complete in the order of their posting.
#[derive(Debug)]
pub struct Sender {
    queue: SendQueue,
    cq: CompletionQueue,
}

/// The receiving half of a [`Connection`]. Receives complete in the order of their posting.
#[derive(Debug)]
pub struct Receiver {
    queue: RecvQueue,
    cq: CompletionQueue,
}

impl Sender {
    /// As [`SendQueue::post`].
    #[inline]
    pub fn post<'a>(
        &mut self,
        request: impl Into<Request<'a>>,
    ) -> Result<(), Failure<Request<'static>>> {
        self.queue.post(&mut self.cq, request)
    }

    /// As [`SendQueue::post_batch`].
    #[inline]
    pub fn post_batch(&mut self, requests: &mut Vec<Request<'_>>) -> Result<usize> {
        self.queue.post_batch(&mut self.cq, requests)
    }

    /// As [`SendQueue::defer`].
    pub fn defer(&self, request: Request<'_>) -> Result<Deferred, Failure<Request<'static>>> {
        self.queue.defer(request)
    }

    /// As [`SendQueue::post_deferred`].
    pub fn post_deferred(&mut self, deferred: Deferred) -> Result<(), Failure<Deferred>> {
        self.queue.post_deferred(&mut self.cq, deferred)
    }

    /// As [`SendQueue::flush_deferred`].
    pub fn flush_deferred(&self, deferred: Deferred) -> Completion {
        self.queue.flush_deferred(deferred)
    }

    /// As [`SendQueue::bind`].
    pub fn bind(
        &mut self,
        window: &mut Window,
        range: Range<usize>,
        access: Access,
        tag: u64,
    ) -> Result<RemoteBuffer> {
        self.queue.bind(&mut self.cq, window, range, access, tag)
    }

    /// As [`SendQueue::unbind`].
    pub fn unbind(&mut self, window: &mut Window, tag: u64) -> Result<()> {
        self.queue.unbind(&mut self.cq, window, tag)
    }
}

impl Receiver {
    /// As [`RecvQueue::post`].
    #[inline(always)]
    pub fn post(&mut self, receive: impl Into<Receive>) -> Result<(), Failure<Receive>> {
        self.queue.post(&mut self.cq, receive)
    }

    /// As [`RecvQueue::post_batch`].
    #[inline]
    pub fn post_batch(&mut self, receives: &mut Vec<Receive>) -> Result<usize> {
        self.queue.post_batch(&mut self.cq, receives)
    }
}

macro_rules! completing_half {
    ($($half:ty: $depth:ident),*) => {$(
        impl $half {
            /// As [`CompletionQueue::poll`].
            #[inline(always)]
            pub fn poll(&mut self) -> Result<Option<Completion>> {
                self.cq.poll()
            }

            /// As [`CompletionQueue::poll_batch`].
            #[inline]
            pub fn poll_batch(&mut self, max: usize, each: impl FnMut(Completion)) -> Result<usize> {
                self.cq.poll_batch(max, each)
            }

            /// As [`CompletionQueue::wait`].
            pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
                self.cq.wait(timeout)
            }

            /// As [`CompletionQueue::counters`].
            pub fn counters(&self) -> Counters {
                let counters = self.cq.counters();
                let depth = self.control().capacity().$depth;
                Counters { capacity: counters.capacity.min(depth), ..counters }
            }

            /// Its completion queue, to arm for an event loop or to count what is outstanding.
            pub fn cq(&self) -> &CompletionQueue {
                &self.cq
            }

            /// The queue pair that this belongs to.
            pub fn control(&self) -> &QpControl {
                self.queue.control()
            }
        }
    )*};
}

completing_half!(Sender: send_depth, Receiver: recv_depth);
