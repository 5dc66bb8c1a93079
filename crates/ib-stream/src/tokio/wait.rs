//! How a task waits.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::task::{coop, yield_now};

use crate::engine::{Poller, SPIN, Wait};

/// The fewest empty polls before a poller stops. On a busy runtime one turn takes longer than
/// [`SPIN`], and these cost less than one wake-up.
const TURNS: u32 = 8;

/// Tries `operation` for the task of `cx`. One whose peer always has more still lets others run.
#[inline]
pub(super) fn poll<T>(
    cx: &mut Context<'_>,
    operation: impl FnOnce(Wait<'_>) -> Poll<T>,
) -> Poll<T> {
    let budget = ready!(coop::poll_proceed(cx));
    let outcome = ready!(operation(Wait::Polled(cx.waker(), start)));
    budget.made_progress();
    Poll::Ready(outcome)
}

/// For a call that does not wait.
pub(super) fn at_once<T>(outcome: Poll<io::Result<T>>) -> io::Result<T> {
    let Poll::Ready(outcome) = outcome else { return Err(io::ErrorKind::WouldBlock.into()) };
    outcome
}

/// Without a runtime the poller is dropped, which arms the CQ.
fn start(poller: Poller) {
    let Ok(runtime) = Handle::try_current() else { return };
    runtime.spawn(async move {
        let (mut seen, mut since, mut turns) = (0, Instant::now(), 0);
        while let Some(completions) = poller.poll() {
            turns += 1;
            if std::mem::replace(&mut seen, completions) != completions {
                (since, turns) = (Instant::now(), 0);
            } else if turns >= TURNS && since.elapsed() >= SPIN {
                break;
            }
            yield_now().await;
        }
    });
}
