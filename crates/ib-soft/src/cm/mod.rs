//! The kernel's half of rdma_cm: ids, ports, and the exchange that sets a connection up.
//!
//! Ports are entries in the fabric's file. Messages go over one socket for each pair of processes,
//! so a peer's death shows as a hang-up and nothing has to poll for it.

mod addressing;
mod file;
mod handshake;
mod ids;
mod links;
mod multicast;
mod ports;
mod queries;

use std::sync::Mutex;

pub(crate) use file::CmFile;
use ib_verbs::{Error, Result};
pub(crate) use links::serve;

use crate::member::{Node, lock};

/// A process's connection manager. It has no socket and no thread until it is first opened.
#[derive(Default)]
pub(crate) struct Cm(Mutex<State>);

#[derive(Default)]
struct State {
    ids: ids::Ids,
    links: links::Links,
}

/// The locked connection manager, and the node that it belongs to.
struct Exchange<'a> {
    node: &'a Node,
    ids: &'a mut ids::Ids,
    links: &'a mut links::Links,
}

impl Cm {
    /// Runs `work`, and then delivers whatever that has sent to this same process.
    fn with<T>(&self, node: &Node, work: impl FnOnce(&mut Exchange<'_>) -> T) -> T {
        let State { ids, links } = &mut *lock(&self.0);
        let mut exchange = Exchange { node, ids, links };
        let result = work(&mut exchange);
        while let Some(message) = exchange.links.next_local() {
            exchange.receive(links::LinkId::LOCAL, &message);
        }
        result
    }

    /// Has the thread look at the node again.
    pub(crate) fn wake(&self) {
        lock(&self.0).links.wake();
    }

    /// Tells every id that has the device that it is gone.
    pub(crate) fn remove_device(&self, node: &Node) {
        self.with(node, |exchange| exchange.remove_device());
    }
}

fn refuse<T>(errno: i32) -> Result<T> {
    Err(Error::from_errno(errno))
}
