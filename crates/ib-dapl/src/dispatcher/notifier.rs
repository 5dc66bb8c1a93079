//! Waiting on several dispatchers.

use std::time::Duration;

use super::wait::Waiting;
use crate::{Dispatcher, DispatcherId, Error, Result, ReturnType};

/// One wait over several dispatchers, which may be of different adapters.
///
/// It holds them while they are attached, and lends them for posts.
///
/// ```
/// # use std::time::Duration;
/// # let adapter = ib_dapl::Adapter::open(&ib_soft::Fabric::private()?.manager(), "lo")?;
/// let (quiet, busy) = (adapter.create_dispatcher(8)?, adapter.create_dispatcher(8)?);
/// busy.waker().post(7)?;
///
/// let mut notifier = ib_dapl::Notifier::new();
/// notifier.attach(quiet);
/// let busy = notifier.attach(busy);
///
/// let fired = notifier.wait(Duration::from_secs(10))?;
/// assert_eq!(fired.id(), busy);
/// assert!(matches!(fired.dequeue()?, Some(ib_dapl::Event::Software(7))));
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Debug, Default)]
#[doc(alias = "DAT_CNO_HANDLE")]
pub struct Notifier {
    dispatchers: Vec<Dispatcher>,
    /// Where the next look starts.
    turn: usize,
}

impl Notifier {
    /// One without dispatchers.
    #[doc(alias = "dat_cno_create", alias = "dapls_ib_cno_alloc")]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a dispatcher, with the events that it has.
    #[doc(alias = "dat_evd_modify_cno", alias = "dapls_ib_modify_cno")]
    pub fn attach(&mut self, dispatcher: Dispatcher) -> DispatcherId {
        let id = dispatcher.id();
        self.dispatchers.push(dispatcher);
        id
    }

    /// Takes a dispatcher out again, if it is attached.
    pub fn detach(&mut self, id: DispatcherId) -> Option<Dispatcher> {
        let index = self.dispatchers.iter().position(|it| it.id() == id)?;
        Some(self.dispatchers.remove(index))
    }

    /// Lends a dispatcher, if it is attached.
    pub fn get_mut(&mut self, id: DispatcherId) -> Option<&mut Dispatcher> {
        self.dispatchers.iter_mut().find(|it| it.id() == id)
    }

    /// Waits until a dispatcher has reached its [threshold](Dispatcher::notify_after), and lends
    /// it. Those that have take turns.
    ///
    /// # Errors
    ///
    /// As [`Dispatcher::wait`], and `INVALID_STATE` if none is attached.
    #[doc(alias = "dat_cno_wait", alias = "dapls_ib_cno_wait")]
    pub fn wait(&mut self, timeout: Duration) -> Result<&mut Dispatcher> {
        let (count, mut waiting) = (self.dispatchers.len(), Waiting::new(timeout));
        if count == 0 {
            return Err(Error::new(ReturnType::INVALID_STATE, "the notifier has no dispatcher"));
        }
        loop {
            for index in (self.turn..self.turn + count).map(|turn| turn % count) {
                let dispatcher = &mut self.dispatchers[index];
                if dispatcher.has_reached(dispatcher.threshold)? {
                    self.turn = index + 1;
                    return Ok(&mut self.dispatchers[index]);
                }
            }
            waiting.pause(&mut self.dispatchers)?;
        }
    }
}
