//! Where a driver differs from the verbs' rules, so that the objects must make up for it.

use ib_uverbs::abi::DriverId;

/// The ways of a driver that would otherwise lose buffers, corrupt data or hide a cause.
/// [`KernelDevice::quirks`] knows them.
///
/// [`KernelDevice::quirks`]: crate::system::KernelDevice::quirks
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quirks {
    /// A queue pair flushes its receives only as it enters ERR. Once a move to ERR has returned,
    /// it neither completes nor touches any other.
    pub abandons_late_receives: bool,
    /// The same holds for its send queue.
    pub abandons_late_sends: bool,
    /// A request that is posted in ERR is flushed unprompted, so no poll need ask for the state.
    pub flushes_late_requests: bool,
    /// Resizing an SRQ discards the receives in it.
    pub srq_resize_discards: bool,
    /// An unsignalled send's memory may still be read after a later request has completed.
    pub unsignalled_sends_linger: bool,
    /// The memory that a read fills needs `REMOTE_WRITE`.
    pub reads_need_remote_write: bool,
    /// A read of no bytes has its remote key checked.
    pub empty_reads_need_key: bool,
    /// A read beyond the read depth holds up the responses to the peer's reads, so two peers that
    /// both post such reads wait for each other for ever.
    pub waiting_reads_block_responses: bool,
    /// A window opens its whole region. A bind fails if an earlier request is retried. Invalidating
    /// a window that a peer has closed crashes the driver. In return, an invalidation waits until
    /// every earlier request has completed.
    pub windows_are_fragile: bool,
    /// Its queues count against the limit on locked memory.
    pub locks_queues: bool,
}

impl Quirks {
    /// Those of a kernel `driver`, whose own data has the version `abi` if that is known.
    pub fn of(driver: DriverId, abi: Option<u32>, iwarp: bool) -> Self {
        let rdmavt = matches!(driver, DriverId::QIB | DriverId::HFI1);
        let (rxe, siw) = (driver == DriverId::RXE, driver == DriverId::SIW);
        Self {
            // `rvt_error_qp` and `siw_qp_modify` do nothing in ERR, and a post to the ring has no
            // doorbell.
            abandons_late_receives: siw || (rdmavt && abi == Some(2)),
            // In ERR, `siw_post_send` flushes the doorbell's empty list and not the ring.
            abandons_late_sends: siw,
            // The adapter does it, and a query is a slow command to its firmware.
            flushes_late_requests: matches!(driver, DriverId::MLX4 | DriverId::MLX5),
            // `rvt_modify_srq` goes by the ring's indices, which posts by command do not move.
            srq_resize_discards: rdmavt && abi == Some(1),
            // `siw_qp_prepare_tx` lends an unsignalled send's pages to TCP, and waits for no ACK.
            unsignalled_sends_linger: siw,
            // An RNIC places a read response as it does a write, which is why `rdma_rw_ctx_init`
            // registers the sink anew. `siw_proc_rresp` checks the response against the request.
            reads_need_remote_write: iwarp && !siw,
            // `rvt_ruc_loopback` does so, between queue pairs of one port.
            empty_reads_need_key: rdmavt,
            // `siw_activate_tx_from_sq` gives it the one slot for transmitting.
            waiting_reads_block_responses: siw,
            // See `check_rkey`, `req_retry`, `rxe_do_invalidate_mw` and `rxe_wqe_is_fenced`.
            windows_are_fragile: rxe,
            // These three allocate their queues in the kernel, and the others pin the program's.
            locks_queues: !(rdmavt || rxe || siw),
        }
    }
}
