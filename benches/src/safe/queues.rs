//! The sorts of safe queue, and the two ways to hold them, so that one workload serves them all.

use std::mem::take;
use std::ops::DerefMut;
use std::sync::Mutex;

use ib_verbs::{Buffer, CompletionQueue, Payload, QueuePair, Receive, Request, SharedReceiveQueue};

use crate::case::SEGMENT;
use crate::rounds::{MEMORY, remote};

/// A CQ and the work queues that complete on it.
pub(super) struct Queues {
    pub(super) qps: Vec<QueuePair>,
    pub(super) srqs: Vec<SharedReceiveQueue>,
    pub(super) cq: CompletionQueue,
}

/// Where a program gathers its batches.
#[derive(Default)]
pub(super) struct Batches {
    sends: Vec<Request<'static>>,
    receives: Vec<Receive>,
}

/// A sort of request and its work queue. Its methods panic if the queue refuses a request.
pub(super) trait Target {
    type Request;

    fn request(place: &mut Buffer, tag: u64) -> Self::Request;
    fn batch(batches: &mut Batches) -> &mut Vec<Self::Request>;
    fn post(queues: &mut Queues, index: usize, request: Self::Request);
    /// Posts to the first queue.
    fn post_batch(queues: &mut Queues, requests: &mut Vec<Self::Request>);
}

macro_rules! targets {
    ($($name:ident: $list:ident $(.$half:ident)? takes $batch:ident of $request:ty,
        |$place:pat_param, $tag:ident| $make:expr;)*) => {$(
        pub(super) struct $name;

        impl Target for $name {
            type Request = $request;

            #[inline(always)]
            fn request($place: &mut Buffer, $tag: u64) -> $request {
                $make.tag($tag)
            }

            fn batch(batches: &mut Batches) -> &mut Vec<$request> {
                &mut batches.$batch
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
    Receives: qps.recv takes receives of Receive, |place, tag| Receive::new(take(place));
    SharedReceives: srqs takes receives of Receive, |place, tag| Receive::new(take(place));
    Sends: qps.send takes sends of Request<'static>, |place, tag| Request::send(take(place));
    InlineSends: qps.send takes sends of Request<'static>,
        |_, tag| Request::send(Payload::Inline(inline_data(tag)));
    Writes: qps.send takes sends of Request<'static>, |place, tag| Request::write(take(place), remote(tag));
    Reads: qps.send takes sends of Request<'static>, |place, tag| Request::read(take(place), remote(tag));
}

/// The compiler does not know its length, as it does not on the other layers.
#[inline(always)]
fn inline_data(tag: u64) -> &'static [u8] {
    let (bytes, mut len) = (&MEMORY[tag as usize], SEGMENT);
    // SAFETY: it has no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) len, options(pure, nomem, nostack, preserves_flags))
    };
    &bytes[..len]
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
