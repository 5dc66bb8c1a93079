//! What the adapter shows a trace.

use ib_types::Qpn;
use ib_verbs::abi::Sge;
use mlx5::cqe::Cqe;
use mlx5::device::Wqe;

pub(crate) enum Observed<'a> {
    /// A send WQE as it is fetched, with its payload. Inline data has the key that follows.
    Wqe(Qpn, &'a Wqe, &'a [Sge], u32),
    /// A CQE of the CQ with this handle, and how many bytes are scattered to it.
    Cqe(u32, &'a Cqe, usize),
}

pub(crate) type Observer = Option<fn(Observed<'_>)>;
