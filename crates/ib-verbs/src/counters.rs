//! What a queue has done, and what it holds.

use std::fmt;

/// The requests of a CQ, whichever queues they were posted to. Each half of a
/// [`Connection`](crate::Connection) has a CQ to itself, so there they are that half's.
///
/// They are worked out from what the CQ keeps anyway, or counted where a post or a request has
/// failed, so they cost a post and a poll nothing. The library's own requests are left out.
///
/// ```
/// use ib_verbs::QpOptions;
///
/// let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let mut connection = pd.create_connection(&QpOptions::rc())?;
/// connection.recv.post(pd.buffer(64)?)?;
/// let counters = connection.recv.counters();
/// assert_eq!((counters.posted, counters.completed, counters.outstanding), (1, 0, 1));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests that posts have accepted: the completed ones and the outstanding ones.
    pub posted: u64,
    /// Requests that polls have handed back, whatever their status.
    pub completed: u64,
    /// Of the completed ones, those that failed for a reason of their own.
    pub failed: u64,
    /// Of the completed ones, those that were flushed, as their queue pair had failed or gone.
    pub flushed: u64,
    /// Posts that were refused as [`Full`](crate::ErrorKind::Full), and batches that were cut short
    /// for that reason.
    pub refused: u64,
    /// Requests that have been posted and not handed back.
    pub outstanding: u32,
    /// Completions that wait to be polled. While there are any, it is the program that is behind,
    /// and not the peer. Unsignalled sends are not among them until a poll has come to them.
    ///
    /// It is `None` where only a poll could tell, as through libibverbs.
    pub unpolled: Option<u32>,
    /// Of the outstanding ones, those that wait on this side until the peer has posted receives.
    /// Only the connection manager holds any back, on iWARP.
    pub held: u32,
    /// How many requests can be outstanding.
    pub capacity: u32,
}

/// The requests of one work queue, among the others of its CQ.
///
/// Posts and completions are counted only for [the whole CQ](Counters), since a count for each
/// queue would add to every post.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueCounters {
    /// As [`Counters::failed`].
    pub failed: u64,
    /// As [`Counters::flushed`].
    pub flushed: u64,
    /// As [`Counters::refused`], whether it was this queue or the CQ that was full.
    pub refused: u64,
    /// As [`Counters::outstanding`].
    pub outstanding: u32,
    /// The queue's depth.
    pub capacity: u32,
}

/// One line, as in `9 posted, 5 completed, 4 of 64 outstanding, 3 unpolled`. It leaves out the
/// other counts while they are 0.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { posted, completed, failed, flushed, refused, outstanding, capacity, .. } = *self;
        let queue = QueueCounters { failed, flushed, refused, outstanding, capacity };
        write!(f, "{posted} posted, {completed} completed, {queue}")?;
        write_any(f, [(self.unpolled.unwrap_or(0).into(), "unpolled"), (self.held.into(), "held")])
    }
}

/// One line, as in `4 of 64 outstanding, 2 refused`.
impl fmt::Display for QueueCounters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { failed, flushed, refused, outstanding, capacity } = *self;
        write!(f, "{outstanding} of {capacity} outstanding")?;
        write_any(f, [(failed, "failed"), (flushed, "flushed"), (refused, "refused")])
    }
}

fn write_any<const N: usize>(f: &mut fmt::Formatter<'_>, counts: [(u64, &str); N]) -> fmt::Result {
    counts.iter().filter(|it| it.0 > 0).try_for_each(|(count, name)| write!(f, ", {count} {name}"))
}
