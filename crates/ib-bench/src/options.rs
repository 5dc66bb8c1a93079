//! The choices made when a rig is set up.

use std::time::Duration;

use ib_verbs::{Error, Result};

/// The deepest work queue of a ConnectX.
const MAX_DEPTH: u32 = 1 << 15;

/// Whose rings, and so which provider's code, a [`Rig`](crate::Rig) has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rings {
    /// A ConnectX's.
    #[default]
    Mlx5,
    /// Those of qib and hfi1, which have no inline data and no ring for sends. A copy of the command,
    /// under a lock, takes the place of a send's system call.
    Ipath,
}

/// How to make a [`Rig`](crate::Rig).
///
/// ```
/// use ib_bench::{Options, Rig, Rings};
///
/// let options = Options::default().rings(Rings::Ipath).depth(1024).buffer_len(4096);
/// assert_eq!(Rig::new(&options)?.pd().context().device().provider(), "ipath");
/// # Ok::<(), ib_bench::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) rings: Rings,
    pub(crate) depth: u32,
    pub(crate) buffer_len: usize,
    pub(crate) sges: u8,
    pub(crate) max_inline: u32,
    pub(crate) timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let (rings, timeout) = (Rings::default(), Duration::from_secs(10));
        Self { rings, depth: 256, buffer_len: 64, sges: 1, max_inline: 0, timeout }
    }
}

impl Options {
    ib_types::setters! {
        /// The format of the rings. The default is [`Rings::Mlx5`].
        rings(Rings) => rings;
        /// The depth of each work queue, and so the most requests in a round. The default is 256.
        depth(u32) => depth;
        /// The length of each of the [`buffers`](crate::Queues::buffers). The default is 64.
        buffer_len(usize) => buffer_len;
        /// The most buffers in one request's chain. The default is 1.
        sges(u8) => sges;
        /// The inline capacity to ask for. The default is 0.
        max_inline(u32) => max_inline;
        /// How long a round may last before the rig takes it for a hang, and
        /// [ends the process](crate::Rig#hangs). The default is 10 s, and `Duration::MAX` is for ever.
        timeout(Duration) => timeout;
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_DEPTH).contains(&self.depth) {
            let text = "the depth is {}, but must be from 1 to {}";
            return Err(Error::out_of_bounds(text, self.depth as usize, MAX_DEPTH as usize));
        } else if self.buffer_len == 0 || self.sges == 0 || self.timeout.is_zero() {
            return Err(Error::invalid("buffer_len, sges and timeout must be above 0"));
        }
        Ok(())
    }

    /// Both work queues may be full, and unsignalled sends hold one more entry back.
    pub(crate) fn cq_entries(&self) -> u32 {
        2 * self.depth + 1
    }
}
