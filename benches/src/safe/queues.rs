//! The sorts of safe queue, and the two ways to hold one, so that one workload serves them all.

use std::ops::DerefMut;
use std::sync::Mutex;

use ib_verbs::{
    Buffer, CompletionQueue, Receive, RecvQueue, Request, SendQueue, SharedReceiveQueue,
};

/// A queue that takes buffers. Its methods panic if it refuses them.
pub(super) trait Inlet: 'static {
    type Request;

    fn request(buffer: Buffer, tag: u64) -> Self::Request;
    fn post(&mut self, cq: &mut CompletionQueue, request: Self::Request);
    fn post_batch(&mut self, cq: &mut CompletionQueue, requests: &mut Vec<Self::Request>);
}

macro_rules! inlets {
    ($($queue:ident takes $request:ty;)*) => {$(
        impl Inlet for $queue {
            type Request = $request;

            #[inline(always)]
            fn request(buffer: Buffer, tag: u64) -> $request {
                <$request>::from(buffer).tag(tag)
            }

            #[inline(always)]
            fn post(&mut self, cq: &mut CompletionQueue, request: $request) {
                $queue::post(self, cq, request).expect("the queue has room");
            }

            #[inline(always)]
            fn post_batch(&mut self, cq: &mut CompletionQueue, requests: &mut Vec<$request>) {
                $queue::post_batch(self, cq, requests).expect("the queue has room");
            }
        }
    )*};
}

inlets! {
    RecvQueue takes Receive;
    SharedReceiveQueue takes Receive;
    SendQueue takes Request<'static>;
}

/// A queue and its CQ.
pub(super) struct Queues<I> {
    pub(super) inlet: I,
    pub(super) cq: CompletionQueue,
}

/// What a call goes through to reach the queues.
pub(super) trait Holder: 'static {
    type Inlet: Inlet;

    fn hold(&mut self) -> impl DerefMut<Target = Queues<Self::Inlet>>;
}

impl<I: Inlet> Holder for Queues<I> {
    type Inlet = I;

    #[inline(always)]
    fn hold(&mut self) -> impl DerefMut<Target = Self> {
        self
    }
}

impl<I: Inlet> Holder for Mutex<Queues<I>> {
    type Inlet = I;

    #[inline(always)]
    #[expect(clippy::mut_mutex_lock, reason = "the lock is what is measured")]
    fn hold(&mut self) -> impl DerefMut<Target = Queues<I>> {
        self.lock().expect("nothing has panicked")
    }
}
