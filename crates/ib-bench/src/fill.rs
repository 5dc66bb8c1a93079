//! What a rig puts in the CQ.

use ib_verbs::WcStatus;

/// The completions that each call of [`Rig::time_polls`](crate::Rig::time_polls) finds, and must poll.
///
/// Their tags count from 0 in each round.
///
/// ```
/// use ib_bench::{Fill, Options, Rig, WcStatus};
///
/// let failures = Fill::sends(1).status(WcStatus::RETRY_EXC_ERR);
/// Rig::new(&Options::default())?.time_polls(100, failures, |it| {
///     assert_eq!(it.cq.poll()?.map(|it| it.status()), Some(WcStatus::RETRY_EXC_ERR));
///     Ok(())
/// })?;
/// # Ok::<(), ib_bench::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Fill<'a> {
    pub(crate) count: u32,
    /// What each receive gets. Sends have none.
    pub(crate) payload: Option<&'a [u8]>,
    pub(crate) immediate: Option<u32>,
    pub(crate) status: WcStatus,
}

impl<'a> Fill<'a> {
    /// No completions, to time the poll of an empty CQ.
    pub fn nothing() -> Self {
        Self::sends(0)
    }

    /// Those of `count` signalled sends, of one buffer each.
    pub fn sends(count: u32) -> Self {
        Self { count, payload: None, immediate: None, status: WcStatus::SUCCESS }
    }

    /// Those of `count` receives, which each hold `payload`.
    ///
    /// A ConnectX leaves up to 32 bytes in the CQE, and the poll copies them to the buffer. So it is
    /// on [its rings](crate::Rings::Mlx5) here, and that copy is timed.
    pub fn receives(count: u32, payload: &'a [u8]) -> Self {
        Self { payload: Some(payload), ..Self::sends(count) }
    }

    ib_types::setters! {
        /// The immediate data that each receive brings, in host order.
        immediate(u32) => immediate;
        /// The status of every completion, whereas an adapter flushes all after the first failure. A
        /// failed receive holds nothing. The rig brings the queue pair back to RTS after each round.
        status(WcStatus) => status;
    }
}
