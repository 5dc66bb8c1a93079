//! What moves between one piece of a local region and one piece of a remote region.

use std::ops::Range;
use std::sync::Arc;

use crate::memory::Registration;
use crate::remote::{Layout, RemoteRegion};

/// On any one lane, all of its requests have the same two keys.
pub(crate) struct Part {
    pub(crate) local: Arc<Registration>,
    pub(crate) remote: RemoteRegion,
    /// The local piece and the remote one.
    pub(super) pieces: [usize; 2],
    pub(crate) chunks: Vec<Chunk>,
    /// The chunks that have arrived.
    pub(crate) done: Vec<Range<usize>>,
}

/// One work request. It is not empty, and lies within its part's two pieces.
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    /// Offsets in the two regions.
    pub(crate) local: u64,
    pub(crate) remote: u64,
    /// The first and the last of the ranges that it has bytes of.
    pub(super) first: u32,
    pub(super) last: u32,
    pub(crate) len: u32,
}

impl Part {
    /// The local key and the remote one, between these two adapters.
    pub(crate) fn keys(&self, [here, there]: [usize; 2]) -> Option<[u32; 2]> {
        let [local, remote] = self.pieces;
        Some([
            self.local.layout.on(here)?.by_piece[local],
            self.remote.0.on(there)?.by_piece[remote],
        ])
    }

    /// The offsets that its two pieces span.
    pub(super) fn bounds(&self) -> [Range<u64>; 2] {
        let bounds = |layout: &Layout, piece| {
            let start = (piece as u64) << layout.shift;
            start..start + (layout.len - start).min(1 << layout.shift)
        };
        [bounds(&self.local.layout, self.pieces[0]), bounds(&self.remote.0, self.pieces[1])]
    }
}

impl Chunk {
    /// Whether the range with this `number` and these offsets continues it.
    #[inline(always)]
    pub(super) fn precedes(&self, local: u64, remote: u64, number: u32) -> bool {
        let len = u64::from(self.len);
        self.local + len == local
            && self.remote + len == remote
            && self.last.wrapping_add(1) == number
    }
}
