//! The thread that other processes wake: it queues their events and runs their errands. It also
//! keeps to the schedule of outages.
//!
//! It never waits for another process, so two members cannot block each other through it.

use std::sync::atomic::Ordering::Acquire;

use super::Node;
use crate::shared::futex;
use crate::shared::records::Kind;
use crate::wire::errand;

pub(super) fn run(node: &Node) {
    let doorbell = &node.record().doorbell.0;
    loop {
        // Pairs with the release in `Node::ring`.
        let rung = doorbell.load(Acquire);
        if node.is_stopping() {
            return;
        }
        errand::serve_all(node);
        for kind in [Kind::Qp, Kind::Cq, Kind::Rq] {
            node.tables().flagged[kind as usize].drain(|index| node.collect(kind, index));
        }
        node.collect_port_events();
        let next_outage = node.outages.as_ref().and_then(|outages| outages.catch_up(node));
        futex::wait(doorbell, rung, next_outage);
    }
}
