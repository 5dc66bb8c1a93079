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
    /// Makes a queue pair of any transport with completion queues of its own.
    ///
    /// Each queue has a [channel](CompletionQueue::channel) to itself. Beyond a context's first
    /// eight connections, a channel takes a file descriptor only once one is asked of it.
    ///
    /// # Errors
    ///
    /// As [`create_qp`](Self::create_qp) and
    /// [`Context::create_channel`](crate::Context::create_channel).
    pub fn create_connection(&self, options: &QpOptions) -> Result<Connection> {
        Connection::new(self, options, || self.context().create_light_channel())
    }

    /// Makes a connection whose completion queues both announce on `channel`, so that an event
    /// loop can watch many through one descriptor.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a channel of another context, and as
    /// [`create_qp`](Self::create_qp).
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
///
/// ```
/// use ib_verbs::QpOptions;
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut client = pd.create_connection(&QpOptions::rc())?;
/// let server = pd.create_connection(&QpOptions::rc())?;
/// client.connect(&server.address()?)?;
/// server.connect(&client.address()?)?;
///
/// let (_sender, mut receiver) = server.split();
/// receiver.post(pd.buffer(64)?)?;
/// let receiving = std::thread::spawn(move || receiver.wait(wait));
/// client.send.post(pd.register(b"hello".to_vec())?)?;
/// assert_eq!(&receiving.join().unwrap()?.finish()?[..], b"hello");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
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
///
/// ```
/// use ib_verbs::{QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let inbox = pd.buffer(64)?.expose_writable()?;
/// let write = |buffer| Request::write(buffer, inbox.remote());
///
/// // One doorbell and one CQE serve both, and each still gives its buffer back.
/// let mut batch = vec![write(pd.buffer(8)?).tag(1).unsignalled(), write(pd.buffer(8)?).tag(2)];
/// assert_eq!(link.send.post_batch(&mut batch)?, 2);
/// assert_eq!([link.send.wait(wait)?.tag(), link.send.wait(wait)?.tag()], [1, 2]);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Sender {
    queue: SendQueue,
    cq: CompletionQueue,
}

/// The receiving half of a [`Connection`]. Receives complete in the order of their posting.
///
/// ```
/// use ib_verbs::QpOptions;
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// link.recv.post(pd.buffer(4096)?)?;
/// for text in ["one", "three"] {
///     link.send.post(pd.register(text.into())?)?;
///     let message = link.recv.wait(wait)?.finish()?;
///     assert_eq!(&message[..], text.as_bytes());
///     link.recv.post(message)?; // It takes the whole capacity again.
/// }
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Receiver {
    queue: RecvQueue,
    cq: CompletionQueue,
}

impl Sender {
    /// Posts a request, and holds its buffer until it completes.
    ///
    /// # Errors
    ///
    /// As [`SendQueue::post`].
    #[inline]
    #[doc(alias = "ibv_post_send")]
    pub fn post<'a>(
        &mut self,
        request: impl Into<Request<'a>>,
    ) -> Result<(), Failure<Request<'static>>> {
        self.queue.post(&mut self.cq, request)
    }

    /// Posts as many as it can from the front of `requests`, and removes and counts those.
    ///
    /// # Errors
    ///
    /// As [`SendQueue::post_batch`].
    #[inline]
    pub fn post_batch(&mut self, requests: &mut Vec<Request<'_>>) -> Result<usize> {
        self.queue.post_batch(&mut self.cq, requests)
    }

    /// Checks a request now, to be [posted later](Self::post_deferred).
    ///
    /// # Errors
    ///
    /// As [`SendQueue::defer`].
    pub fn defer(&self, request: Request<'_>) -> Result<Deferred, Failure<Request<'static>>> {
        self.queue.defer(request)
    }

    /// Posts a request that was [deferred](Self::defer).
    ///
    /// # Errors
    ///
    /// As [`SendQueue::post_deferred`].
    pub fn post_deferred(&mut self, deferred: Deferred) -> Result<(), Failure<Deferred>> {
        self.queue.post_deferred(&mut self.cq, deferred)
    }

    /// As [`SendQueue::flush_deferred`].
    pub fn flush_deferred(&self, deferred: Deferred) -> Completion {
        self.queue.flush_deferred(deferred)
    }

    /// Posts a request that opens `window` onto `range`, and returns what a peer needs.
    ///
    /// # Errors
    ///
    /// As [`SendQueue::bind`].
    #[doc(alias = "ibv_bind_mw")]
    pub fn bind(
        &mut self,
        window: &mut Window,
        range: Range<usize>,
        access: Access,
        tag: u64,
    ) -> Result<RemoteBuffer> {
        self.queue.bind(&mut self.cq, window, range, access, tag)
    }

    /// Posts a request that closes `window`.
    ///
    /// # Errors
    ///
    /// As [`SendQueue::unbind`].
    pub fn unbind(&mut self, window: &mut Window, tag: u64) -> Result<()> {
        self.queue.unbind(&mut self.cq, window, tag)
    }
}

impl Receiver {
    /// Posts a receive, and holds its buffer until it completes.
    ///
    /// # Errors
    ///
    /// As [`RecvQueue::post`].
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub fn post(&mut self, receive: impl Into<Receive>) -> Result<(), Failure<Receive>> {
        self.queue.post(&mut self.cq, receive)
    }

    /// Posts as many as it can from the front of `receives`, and removes and counts those.
    ///
    /// # Errors
    ///
    /// As [`RecvQueue::post_batch`].
    #[inline]
    pub fn post_batch(&mut self, receives: &mut Vec<Receive>) -> Result<usize> {
        self.queue.post_batch(&mut self.cq, receives)
    }
}

macro_rules! completing_half {
    ($($half:ty: $depth:ident),*) => {$(
        impl $half {
            /// Takes the next completion, if there is one.
            ///
            /// # Errors
            ///
            /// As [`CompletionQueue::poll`].
            #[inline(always)]
            #[doc(alias = "ibv_poll_cq")]
            pub fn poll(&mut self) -> Result<Option<Completion>> {
                self.cq.poll()
            }

            /// Hands up to `max` completions to `each`, and counts them.
            ///
            /// # Errors
            ///
            /// As [`CompletionQueue::poll_batch`].
            #[inline]
            pub fn poll_batch(&mut self, max: usize, each: impl FnMut(Completion)) -> Result<usize> {
                self.cq.poll_batch(max, each)
            }

            /// Waits up to `timeout` for the next completion.
            ///
            /// # Errors
            ///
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
