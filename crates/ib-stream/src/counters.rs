//! What a connection has done, and what it is waiting for.

/// A connection's counters, from its `counters` method.
///
/// | If | Then |
/// |---|---|
/// | `credits` is 0, and `credit_waits` grows | the peer reads too slowly, or its window is too small |
/// | `sends_outstanding` stays above 0 | the network or the peer's receive queue holds frames up |
/// | `unread` stays high | this end reads too slowly |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes that writes have accepted.
    pub bytes_sent: u64,
    /// Bytes that have arrived, read or not.
    pub bytes_received: u64,
    /// Sends, with those that only return credits.
    pub frames_sent: u64,
    /// Receives, likewise.
    pub frames_received: u64,
    /// Frames that were copied out of their receives, to free those for others.
    pub frames_copied: u64,
    /// How often a writer has had to wait for a credit.
    pub credit_waits: u64,
    /// How many more frames the peer takes now.
    pub credits: u32,
    /// Sends that have not completed.
    pub sends_outstanding: u32,
    /// Bytes in the frames that no read has begun on.
    pub unread: usize,
}
