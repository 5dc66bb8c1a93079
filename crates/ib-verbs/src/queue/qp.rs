//! Queue pairs.

use std::ops::Deref;

use super::recv::Tracked;
use super::{CompletionQueue, RecvQueue, SendQueue, SharedReceiveQueue};
use crate::abi::QpType;
use crate::memory::MAX_MESSAGE;
use crate::tracker::{Owner, QueueId, Role};
use crate::{ProtectionDomain, QpControl, QpOptions, Result, raw};

/// A queue pair on completion queues that the caller manages. For one with its own, see
/// [`Connection`](crate::Connection).
///
/// Its two queues can be moved to different threads, and it lives while either does. Once it is
/// gone, its outstanding requests come back from their CQs as flushed.
///
/// ```
/// use ib_verbs::{QpOptions, Receive, Request};
/// use std::time::Duration;
///
/// let context = ib_soft::Fabric::private()?.device().open()?;
/// let pd = context.create_pd()?;
/// let mut cq = context.create_cq(16)?;
/// let mut a = pd.create_qp(&QpOptions::rc(), &mut cq)?;
/// let mut b = pd.create_qp(&QpOptions::rc(), &mut cq)?;
/// a.connect(&b.address()?)?;
/// b.connect(&a.address()?)?;
///
/// b.recv.post(&mut cq, Receive::new(pd.buffer(64)?).tag(1))?;
/// a.send.post(&mut cq, Request::send(pd.register(b"hello".to_vec())?).tag(2))?;
/// for _ in 0..2 {
///     let completion = cq.wait(Duration::from_secs(5))?;
///     assert_eq!(&completion.finish()?[..], b"hello");
/// }
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_qp")]
#[non_exhaustive]
pub struct QueuePair {
    /// Where sends are posted.
    pub send: SendQueue,
    /// Where receives are posted.
    pub recv: RecvQueue,
}

impl ProtectionDomain {
    /// Makes a queue pair whose sends and receives both complete on `cq`.
    ///
    /// It takes receives at once. A UD queue pair can send at once too; the others must
    /// [`connect`](crate::QpControl::connect) first.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for a depth or a number of segments
    ///   beyond the device's, which the text names, or a CQ of another context.
    /// - [`NotFound`](crate::ErrorKind::NotFound) for a port that does not exist.
    /// - [`MemoryLock`](crate::ErrorKind::MemoryLock) if the adapter keeps its queues in locked
    ///   memory and that is used up.
    /// - As [any command](crate::Error#commands).
    #[doc(alias = "ibv_create_qp")]
    pub fn create_qp(&self, options: &QpOptions, cq: &mut CompletionQueue) -> Result<QueuePair> {
        QueuePair::new(self, options, Cqs::One(cq), None)
    }

    /// Makes a queue pair whose sends and receives complete on different CQs.
    ///
    /// # Errors
    ///
    /// As [`create_qp`](Self::create_qp).
    pub fn create_qp_on(
        &self,
        options: &QpOptions,
        send_cq: &mut CompletionQueue,
        recv_cq: &mut CompletionQueue,
    ) -> Result<QueuePair> {
        QueuePair::new(self, options, Cqs::Two(send_cq, recv_cq), None)
    }
}

impl SharedReceiveQueue {
    /// Makes a queue pair that draws on this queue, and whose sends complete on its CQ too.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `cq` is not this queue's, and as
    /// [`ProtectionDomain::create_qp`].
    pub fn create_qp(&self, options: &QpOptions, cq: &mut CompletionQueue) -> Result<QueuePair> {
        QueuePair::new(&self.pd, options, Cqs::One(cq), Some(self))
    }

    /// Makes a queue pair that draws on this queue, whose CQ is `recv_cq`, and completes its sends
    /// on `send_cq`.
    ///
    /// # Errors
    ///
    /// As [`create_qp`](Self::create_qp), for `recv_cq`.
    pub fn create_qp_on(
        &self,
        options: &QpOptions,
        send_cq: &mut CompletionQueue,
        recv_cq: &mut CompletionQueue,
    ) -> Result<QueuePair> {
        QueuePair::new(&self.pd, options, Cqs::Two(send_cq, recv_cq), Some(self))
    }
}

/// The CQs of a new queue pair.
enum Cqs<'a> {
    One(&'a mut CompletionQueue),
    Two(&'a mut CompletionQueue, &'a mut CompletionQueue),
}

impl Cqs<'_> {
    fn both(&self) -> [&CompletionQueue; 2] {
        match self {
            Self::One(cq) => [cq, cq],
            Self::Two(send, recv) => [send, recv],
        }
    }

    fn send(&mut self) -> &mut CompletionQueue {
        let (Self::One(cq) | Self::Two(cq, _)) = self;
        cq
    }

    fn recv(&mut self) -> &mut CompletionQueue {
        let (Self::One(cq) | Self::Two(_, cq)) = self;
        cq
    }
}

impl QueuePair {
    fn new(
        pd: &ProtectionDomain,
        options: &QpOptions,
        mut cqs: Cqs<'_>,
        srq: Option<&SharedReceiveQueue>,
    ) -> Result<Self> {
        if let Some(srq) = srq {
            cqs.recv()
                .tracker
                .index(srq.tracked.id)
                .map_err(|error| error.during("create a queue pair"))?;
        }
        let raw_cqs = cqs.both().map(|cq| &cq.raw);
        let raw = raw::QueuePair::create(pd, options, raw_cqs, srq.map(|srq| &srq.raw), true)?;
        raw.start()?;

        let port = pd.context().port(raw.port())?;
        let max_message = match raw.kind() {
            QpType::UD => port.mtu.bytes().unwrap_or(port.max_message),
            _ => port.max_message.min(MAX_MESSAGE as u32),
        };
        let control = raw.send.control.clone();
        let (object, capacity) = (&control.object, control.capacity());
        let reliable = control.kind() == QpType::RC;
        let owner = Owner {
            number: control.number(),
            state: control.state.clone(),
            reliable,
            control: std::sync::Arc::downgrade(&control),
        };
        let (depth, sges) = (capacity.send_depth, capacity.send_sges);
        let sends = cqs.send().track(object, depth, sges, Role::Sends(owner.clone()))?;
        let (depth, sges) = (capacity.recv_depth, capacity.recv_sges);
        let id = match srq {
            Some(_) => QueueId::NONE,
            None => cqs.recv().track(object, depth, sges, Role::Receives(owner))?,
        };
        Ok(Self {
            send: SendQueue::new(raw.send, sends, max_message),
            recv: RecvQueue { raw: raw.recv, tracked: Tracked::new(id, depth, pd.id()), control },
        })
    }

    /// Its identity and state, for another thread. The queue pair lives while this does.
    pub fn shared_control(&self) -> std::sync::Arc<QpControl> {
        self.recv.control.clone()
    }

    /// Parts the two queues.
    pub fn split(self) -> (SendQueue, RecvQueue) {
        (self.send, self.recv)
    }
}

impl Deref for QueuePair {
    type Target = QpControl;

    fn deref(&self) -> &QpControl {
        self.send.control()
    }
}
