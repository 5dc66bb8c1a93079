//! The choices made for a listener or a connection.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Sets;
use crate::settings::Settings;

/// How to listen or connect. A listener's options apply to each connection that it accepts, and the
/// two ends of a connection need not agree.
///
/// Clones are the same options: their connections count towards one
/// [`max_connections`](Self::max_connections), and [share](Self::shared) the same queues. A setter
/// makes new ones. A value that is out of bounds fails the `bind` or the `connect`.
///
/// ```
/// # use ib_stream::{Options, RdmaListener, RdmaStream};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let options = Options::new().shared(4).max_connections(1);
/// let listener = RdmaListener::bind_with(&manager, "127.0.0.1:0", &options)?;
/// let _first = RdmaStream::connect(&manager, listener.local_addr()?)?;
/// let second = RdmaStream::connect(&manager, listener.local_addr()?);
/// assert_eq!(second.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) cm: ib_cm::Options,
    pub(crate) sets: Arc<Sets>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self { cm: ib_cm::Options::new(), sets: Arc::new(Sets::new(Settings::DEFAULT)) }
    }

    /// Has the connections share a protection domain, and a receive queue and a CQ for each of
    /// `threads` threads that will use them. A new connection joins the queues that have the fewest.
    /// An idle connection then holds no buffer.
    ///
    /// On iWARP, where an empty receive queue would end a connection, and on an adapter that has no
    /// shared receive queues, each connection still gets queues of its own.
    pub fn shared(self, threads: usize) -> Self {
        self.with(|it| it.threads = Some(threads))
    }

    /// How many receives each [shared](Self::shared) queue has. The default is 128.
    pub fn shared_receives(self, count: usize) -> Self {
        self.with(|it| it.shared_receives = count)
    }

    /// The most bytes in one send, and so the length of a receive: from 64 to 16 MiB. The default
    /// is 32 KiB. A message that is no longer than both ends' arrives without a copy.
    pub fn frame_len(self, bytes: usize) -> Self {
        self.with(|it| it.frame_len = bytes)
    }

    /// How many frames the peer may send ahead of the reader: from 4 to 4096. The default is 8.
    pub fn window(self, frames: usize) -> Self {
        self.with(|it| it.window = frames)
    }

    /// The longest message that this end takes, below 4 GiB. The default is 16 MiB. The peer
    /// refuses to send a longer one.
    pub fn max_message(self, bytes: usize) -> Self {
        self.with(|it| it.max_message = bytes)
    }

    /// How many connections may exist at once, with those that are being made or closed. More are
    /// refused. The default is 16,384.
    pub fn max_connections(self, count: usize) -> Self {
        self.with(|it| it.max_connections = count)
    }

    /// How many connections a listener makes ahead of `accept`. The default is 128. Further requests
    /// wait without queues, up to the [manager's backlog](ib_cm::Options::backlog).
    pub fn backlog(self, count: usize) -> Self {
        self.with(|it| it.backlog = count)
    }

    /// How long a dropped connection waits in the background for its peer's host to take the last
    /// bytes. The process's exit waits for that too. The default is 10 seconds.
    #[doc(alias = "SO_LINGER")]
    pub fn linger(self, limit: Duration) -> Self {
        self.with(|it| it.linger = limit)
    }

    /// Whether peers may read and write memory that is exposed in the protection domain. The
    /// default is that the queue pairs refuse both, but for writes on iWARP. With [`shared`](Self::shared), memory that is
    /// exposed for one peer is open to any other that has or guesses its key.
    pub fn remote_access(self, is_allowed: bool) -> Self {
        self.with(|it| it.remote_access = is_allowed)
    }

    /// The connection manager's options, for the timeout, the source address, the keepalive, the
    /// type of service or a protection domain of your own. Its queues' sizes, its receives and its
    /// private data play no part.
    pub fn connection(self, cm: ib_cm::Options) -> Self {
        Self { cm, ..self.with(|_| {}) }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.sets.settings;
        change(&mut settings);
        Self { sets: Arc::new(Sets::new(settings)), ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
