//! Fetching a queue pair's send WQEs, and posting them to the fabric.

use std::sync::Arc;

use ib_fabric::{AddressVector, Mirror, Port, Posts};
use ib_provider::Refusal;
use ib_types::Qpn;
use ib_verbs::abi::{QpState, SendFlags, SendWr, Sge, WrOpcode};
use ib_verbs::{ErrorKind, GidEntry};
use mlx5::device::{Segment, SendQueue, Work};

use super::observer::{Observed, Observer};
use super::request::{WqeId, destination, malformed, translate};
use super::rq::RqMirror;
use crate::rings::Node;

/// The most WQEs that one queue pair has fetched before the others get their turn.
const BATCH: usize = 64;

pub(crate) struct Sender {
    pub(crate) ring: SendQueue,
    /// The queue pair's index and number.
    pub(crate) qp: (u32, Qpn),
    /// The key of the ring itself, where inline data stays until its WQE has completed.
    pub(crate) ring_key: u32,
    /// The longest read whose data goes into its CQE, or 0.
    pub(crate) scatter_bytes: u32,
    pub(crate) receives: Option<Arc<RqMirror>>,
}

/// What the send queues of one context have in common.
pub(super) struct Engine {
    pub(super) node: Arc<Node>,
    pub(super) owner: u64,
    pub(super) port: Port,
    pub(super) gids: Vec<GidEntry>,
    pub(super) observer: Observer,
    pub(super) batch: Batch,
}

#[derive(Default)]
pub(super) struct Batch {
    requests: Vec<SendWr>,
    sges: Vec<Sge>,
    destinations: Vec<AddressVector>,
}

impl Engine {
    /// Posts a batch of the sender's WQEs, and says whether the fabric took any. Until its queue
    /// pair is ready to send, they wait.
    pub(super) fn serve(&mut self, sender: &mut Sender) -> bool {
        let (index, is_early) = (sender.qp.0, [QpState::RESET, QpState::INIT, QpState::RTR]);
        if sender.ring.waiting() == 0 || is_early.contains(&self.node.state_of(index)) {
            return false;
        }
        // The answer to a send often needs a receive that was posted just before it.
        sender.receives.as_deref().map(RqMirror::sync);
        self.fetch(sender);
        let Batch { requests, sges, destinations } = &mut self.batch;
        let (mut next, mut first_sge) = (0, 0);
        loop {
            let posts = Posts { requests: &requests[next..], sges: &sges[first_sge..] };
            let destination = |ah: u32, _| Ok(destinations[ah as usize]);
            // SAFETY: no send or write is marked as inline.
            let posted = unsafe { self.node.post((self.owner, index), posts, destination) };
            let Some(Err(Refusal { accepted, error })) = posted else { return true };
            let taken = requests[next..][..=accepted].iter().map(|wr| wr.num_sge as usize);
            (next, first_sge) = (next + accepted, first_sge + taken.sum::<usize>());
            let wr_id = requests[next].wr_id;
            if error.kind() != ErrorKind::InvalidInput {
                sender.ring.rewind(WqeId::from(wr_id).counter);
                return next > 0;
            }
            // What a driver would have refused, an adapter fails.
            requests[next] = SendWr { wr_id, ..malformed() };
        }
    }

    fn fetch(&mut self, sender: &mut Sender) {
        let Batch { requests, sges, destinations } = &mut self.batch;
        requests.clear();
        sges.clear();
        destinations.clear();
        let lkey = sender.ring_key;
        let entry = |segment| match segment {
            Segment::Data(data) if data.byte_count == 0 => Sge { length: 1 << 31, ..data.into() },
            Segment::Data(data) => data.into(),
            Segment::Inline(bytes) => {
                Sge { addr: bytes.addr().get() as u64, length: bytes.len() as u32, lkey }
            }
        };
        while requests.len() < BATCH {
            let first = sges.len();
            let Some(wqe) = sender.ring.fetch(|segment| sges.push(entry(segment))) else { return };
            sges.truncate(if wqe.work.is_ok() { sges.len() } else { first });
            self.observer
                .inspect(|show| show(Observed::Wqe(sender.qp.1, &wqe, &sges[first..], lkey)));
            let mut wr = translate(&wqe, destinations.len() as u32, sges);
            if let Ok(Work::Datagram(av)) = wqe.work {
                destinations.push(destination(&av, &self.port, &self.gids));
            }
            let len: u64 = sges[first..].iter().map(|sge| u64::from(sge.length)).sum();
            let fetches =
                wr.opcode == WrOpcode::RDMA_READ || matches!(wqe.work, Ok(Work::Atomic(..)));
            // Without a CQE there is nowhere to scatter to.
            if fetches
                && wr.send_flags.contains(SendFlags::SIGNALED)
                && (1..=sender.scatter_bytes.into()).contains(&len)
            {
                wr.send_flags |= SendFlags::INLINE;
            }
            requests.push(SendWr { num_sge: (sges.len() - first) as u32, ..wr });
        }
    }
}
