//! The sorts of safe queue, and the two ways to hold them, so that one workload serves them all.

use std::ops::DerefMut;
use std::sync::Mutex;

use ib_verbs::{Buffer, CompletionQueue, QueuePair, Receive, Request, SharedReceiveQueue};

/// A CQ and the work queues that complete on it.
pub(super) struct Queues {
    pub(super) qps: Vec<QueuePair>,
    pub(super) srqs: Vec<SharedReceiveQueue>,
    pub(super) cq: CompletionQueue,
}

/// A sort of work queue. Its methods panic if the queue refuses a request.
pub(super) trait Target {
    type Request;

    fn request(buffer: Buffer, tag: u64) -> Self::Request;
    fn post(queues: &mut Queues, index: usize, request: Self::Request);
    /// Posts to the first queue.
    fn post_batch(queues: &mut Queues, requests: &mut Vec<Self::Request>);
}

macro_rules! targets {
    ($($name:ident: $list:ident $(.$half:ident)? takes $request:ty;)*) => {$(
        pub(super) struct $name;

        impl Target for $name {
            type Request = $request;

            #[inline(always)]
            fn request(buffer: Buffer, tag: u64) -> $request {
                <$request>::from(buffer).tag(tag)
            }

            #[inline(always)]
            fn post(Queues { $list, cq, .. }: &mut Queues, index: usize, request: $request) {
                $list[index]$(.$half)?.post(cq, request).expect("the queue has room");
            }

            #[inline(always)]
            fn post_batch(Queues { $list, cq, .. }: &mut Queues, requests: &mut Vec<$request>) {
                $list[0]$(.$half)?.post_batch(cq, requests).expect("the queue has room");
            }
        }
    )*};
}

targets! {
    Receives: qps.recv takes Receive;
    SharedReceives: srqs takes Receive;
    Sends: qps.send takes Request<'static>;
}

/// What a call goes through to reach the queues.
pub(super) trait Holder: 'static {
    fn hold(&mut self) -> impl DerefMut<Target = Queues>;
}

impl Holder for Queues {
    #[inline(always)]
    fn hold(&mut self) -> impl DerefMut<Target = Self> {
        self
    }
}

impl Holder for Mutex<Queues> {
    #[inline(always)]
    #[expect(clippy::mut_mutex_lock, reason = "the lock is what is measured")]
    fn hold(&mut self) -> impl DerefMut<Target = Queues> {
        self.lock().expect("nothing has panicked")
    }
}
