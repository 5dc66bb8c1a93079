//! Connecting.

use std::future::poll_fn;
use std::net::SocketAddr;

use ib_verbs::{Buffer, Error, Failure, ProtectionDomain, RemoteBuffer, Request, Result};

use super::Connection;
use super::queues::{Queues, choose_pd};
use super::sender::Queue;
use crate::id::check_data;
use crate::link::{Resolved, about};
use crate::wait::{before, block_on};
use crate::wire::limits;
use crate::{Manager, Options, Route};

/// The way to a listener, from [`Manager::resolve`].
#[derive(Debug)]
pub struct Outgoing {
    resolved: Resolved,
    pd: ProtectionDomain,
}

impl Outgoing {
    pub(crate) async fn new(
        manager: &Manager,
        address: SocketAddr,
        options: &Options,
    ) -> Result<Self> {
        let resolved = Resolved::new(manager, address, options).await?;
        let pd = choose_pd(&resolved).map_err(|error| about(error, address, "reach"))?;
        Ok(Self { resolved, pd })
    }

    /// The protection domain that the connection will have.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// The addresses, the device and the path.
    pub fn route(&self) -> &Route {
        self.resolved.route()
    }

    /// Connects, with up to 56 bytes of private data.
    ///
    /// The failure holds the private data of the peer's rejection, and is otherwise empty.
    pub fn connect(self, private_data: &[u8]) -> Result<Connection, Failure<Vec<u8>>> {
        block_on(self.establish(private_data))
    }

    pub(crate) async fn establish(self, data: &[u8]) -> Result<Connection, Failure<Vec<u8>>> {
        let bare = |error: Error| error.returning(Vec::new());
        let Self { resolved, pd } = self;
        check_data(data, limits::CONNECT).map_err(|error| bare(error.during("connect")))?;
        let queues = Queues::new(&resolved, &pd, None).map_err(bare)?;
        let (qp, options) = (queues.queues.shared_control(), resolved.options.clone());
        let handshake = queues.with_params(&options, data, |params| resolved.connect(qp, params));
        let mut connection = queues.join(handshake.map_err(bare)?.await?);

        // MPA lets the passive side transmit only once the active side has (RFC 5044, 7.1.2), and
        // not every adapter sees to that. Some take the STag 0 as special, though none is checked.
        if connection.is_iwarp && matches!(connection.send.queue, Queue::Direct(_)) {
            let nowhere = RemoteBuffer { address: 0, rkey: 1, len: 0 };
            // If this fails the connection has ended, which it tells once its messages are read.
            if connection.send.post_awaited(Request::write(Buffer::default(), nowhere)).is_ok() {
                let limit = connection.watched.events.reactor.tasks.sleep(options.timeout);
                let written = before(limit, poll_fn(|cx| connection.send.poll_wait(cx))).await;
                if written.is_none() {
                    let text = "the first write did not complete within {} ms";
                    return Err(bare(crate::wait::timed_out(text, options.timeout)));
                }
            }
        }
        Ok(connection)
    }
}
