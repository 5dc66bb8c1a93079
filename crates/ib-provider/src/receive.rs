//! Receive work requests.

use ib_uverbs::abi::Sge;

/// A request for a receive queue.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ibv_recv_wr")]
pub struct RecvRequest<'a> {
    /// What its completion carries.
    pub id: u64,
    /// Where the message goes.
    pub sges: &'a [Sge],
}
