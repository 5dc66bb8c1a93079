//! The thread that reads a manager's events, so that a disconnection is answered whatever the
//! program is doing, and so that connections need no descriptors of their own.

mod completions;
mod device_events;
mod executor;
mod id_state;
mod keepalive;
mod reactor;
mod tasks;
mod watched;

use std::sync::Arc;

use ib_sys::{ServiceThread, spawn_service};
use ib_verbs::Result;

pub use self::completions::CqWaker;
pub(crate) use self::completions::{Channel, Channels};
pub use self::device_events::DeviceEvents;
pub(crate) use self::device_events::Reader;
pub use self::executor::Executor;
pub(crate) use self::id_state::{failed, in_error};
pub(crate) use self::keepalive::Hosts;
use self::reactor::Reactor;
pub(crate) use self::reactor::Registration;
pub use self::tasks::Timer;
pub(crate) use self::watched::{Events, Watched};
use crate::EventChannel;

/// Stops the thread when it is dropped.
#[derive(Debug)]
pub(crate) struct Watcher {
    pub(crate) events: Arc<Events>,
    thread: Option<ServiceThread>,
}

impl Watcher {
    pub(crate) fn start(channel: EventChannel) -> Result<Self> {
        let start = || {
            let events = Events::new(channel, Reactor::new()?)?;
            let shared = events.clone();
            let thread = spawn_service("ib-cm", move || {
                let reason = shared.reactor.run();
                shared.end_all(&reason);
                shared.reactor.tasks.turn();
            })?;
            Ok(Self { events, thread: Some(thread) })
        };
        start().map_err(|error: ib_verbs::Error| error.during("start the connection watcher"))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // A child has no such thread, and must not stop its parent's.
        if !self.events.channel.host().process.is_current() {
            return;
        }
        self.events.reactor.tasks.stop();
        // A task or a waker that the thread calls may hold the last connection, and then this
        // does not wait.
        self.thread.take().into_iter().for_each(ServiceThread::join);
    }
}
