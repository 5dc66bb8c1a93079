//! Many futures on one send queue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};

use ::tokio::sync::{Semaphore, oneshot};
use ib_sys::lock;
use ib_verbs::{Buffer, Error, ErrorKind, Failure, Request, WcStatus};

use crate::Sender;

type Outcome = Result<Buffer, Failure<Buffer>>;

/// Hands each completion to the future that posted its request.
///
/// Whoever wakes it does that work, so a future that is cancelled or never polled again holds up
/// no other.
#[derive(Debug)]
pub(super) struct Sends {
    state: Mutex<State>,
    /// One permit for each free place in the queue.
    free: Semaphore,
    waker: Waker,
}

#[derive(Debug)]
struct State {
    sender: Sender,
    /// In the order of posting, which is that of completion.
    waiting: VecDeque<oneshot::Sender<Outcome>>,
    /// Set once a future has been failed without its completion, which would put any later
    /// completion out of step.
    broken: Option<Error>,
}

struct Dispatcher(Weak<Sends>);

impl Wake for Dispatcher {
    fn wake(self: Arc<Self>) {
        if let Some(sends) = self.0.upgrade() {
            sends.dispatch();
        }
    }
}

impl Sends {
    pub(super) fn new(sender: Sender) -> Arc<Self> {
        let depth = sender.depth();
        Arc::new_cyclic(|sends| Self {
            state: Mutex::new(State { sender, waiting: VecDeque::new(), broken: None }),
            // With a depth of 0, the post is to fail rather than wait.
            free: Semaphore::new(depth.max(1) as usize),
            waker: Arc::new(Dispatcher(sends.clone())).into(),
        })
    }

    /// Carries out the signalled request that `build` makes of `buffer`, once there is room.
    pub(super) async fn submit(
        &self,
        buffer: Buffer,
        build: impl FnOnce(Buffer) -> Request<'static>,
    ) -> Outcome {
        let permit = self.free.acquire().await.expect("the semaphore is never closed");
        let outcome = {
            let mut state = lock(&self.state);
            if let Err(failure) = state.sender.post_awaited(build(buffer)) {
                let (error, request) = failure.into_parts();
                return Err(error.returning(request.into_buffer()));
            }
            permit.forget();
            let (result, outcome) = oneshot::channel();
            state.waiting.push_back(result);
            outcome
        };
        self.dispatch();
        outcome.await.expect("a waiting future is told before the queue is dropped")
    }

    pub(super) fn counters(&self) -> ib_verbs::Counters {
        lock(&self.state).sender.counters()
    }

    fn dispatch(&self) {
        // Futures are told outside the lock, since a waker may run any code.
        while let Some((result, outcome)) = self.next_outcome() {
            self.free.add_permits(1);
            let _ = result.send(outcome);
        }
    }

    fn next_outcome(&self) -> Option<(oneshot::Sender<Outcome>, Outcome)> {
        let State { sender, waiting, broken } = &mut *lock(&self.state);
        waiting.front()?;
        let next = match broken {
            Some(error) => Poll::Ready(Err(error.clone())),
            None => sender.poll_wait(&mut Context::from_waker(&self.waker)),
        };
        let outcome = match next {
            Poll::Pending => return None,
            Poll::Ready(Ok(completion)) => completion.finish().map_err(|failure| {
                let (error, buffer) = failure.into_parts();
                explain(error, sender.link().ended()).returning(buffer)
            }),
            // The device will not give the buffer back, so it stays with the queue.
            Poll::Ready(Err(error)) => {
                Err(broken.insert(error).clone().returning(Buffer::default()))
            }
        };
        Some((waiting.pop_front()?, outcome))
    }
}

/// A flush only follows from the end of the connection, and a peer's silence is one. So a peer
/// that has gone gives one error, whichever way the news comes first.
pub(super) fn explain(error: Error, ending: Option<&Error>) -> Error {
    match (error.kind(), ending) {
        (ErrorKind::Completion(WcStatus::WR_FLUSH_ERR | WcStatus::RETRY_EXC_ERR), Some(reason)) => {
            reason.clone()
        }
        _ => error,
    }
}
