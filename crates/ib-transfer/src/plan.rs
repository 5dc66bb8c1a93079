//! A transfer's ranges as work requests: neighbours merged, and split where they must be.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ib_verbs::{Error, ErrorKind, Result};

use crate::RemoteRegion;
use crate::adapter::Adapters;
use crate::memory::Registration;
use crate::remote::Rights;

pub(crate) struct Plan {
    pub(crate) is_read: bool,
    pub(crate) parts: Vec<Part>,
    /// The parts by their two regions, once there are several.
    index: HashMap<[usize; 2], usize>,
    /// The part of the latest range.
    latest: usize,
    pub(crate) ranges: usize,
    pub(crate) notice: Option<u64>,
    /// The first thing that was wrong with it.
    error: Option<Error>,
}

/// What moves between one local region and one remote region.
pub(crate) struct Part {
    pub(crate) local: Arc<Registration>,
    pub(crate) remote: RemoteRegion,
    pub(crate) chunks: Vec<Chunk>,
    /// The chunks that have arrived.
    pub(crate) done: Vec<Range<usize>>,
    limits: Limits,
}

/// One work request. It is not empty, and lies within one piece of each region.
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    /// Offsets in the two regions.
    pub(crate) local: u64,
    pub(crate) remote: u64,
    pub(crate) len: u32,
    /// The first and the last of the ranges that it has bytes of.
    first: u32,
    last: u32,
}

#[derive(Clone, Copy)]
struct Limits {
    longest: u64,
    remote_len: u64,
    /// The offsets within a piece, here and there.
    masks: [u64; 2],
}

impl Limits {
    /// How long a chunk from these offsets may be.
    #[inline(always)]
    fn room(&self, local: u64, remote: u64) -> u64 {
        let [here, there] = self.masks;
        self.longest.min((!local & here).min(!remote & there) + 1)
    }
}

impl Plan {
    pub(crate) fn new(is_read: bool) -> Self {
        let (parts, index) = Default::default();
        Self { is_read, parts, index, latest: 0, ranges: 0, notice: None, error: None }
    }

    /// Adds the next range, which must lie within `local`. About `more` others may follow.
    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        (local, offset, len): (&Arc<Registration>, u64, u64),
        (remote, remote_offset): (&RemoteRegion, u64),
        more: usize,
    ) {
        let number = self.ranges;
        self.ranges += 1;
        let part = match self.parts.get_mut(self.latest) {
            Some(part) if part.key() == key(local, remote) => part,
            _ => self.turn_to(local, remote, more),
        };
        let limits = part.limits;
        if remote_offset.checked_add(len).is_none_or(|end| end > limits.remote_len) {
            return self.refuse_range(number, (remote_offset, len), "remote", limits.remote_len);
        }
        // `check` refuses a plan with more ranges than this can number.
        let number = number as u32;
        let follows = |last: &Chunk| last.local + u64::from(last.len) == offset;
        if len.wrapping_sub(1) < limits.room(offset, remote_offset)
            && !part.chunks.last().is_some_and(follows)
        {
            let (len, first, last) = (len as u32, number, number);
            part.chunks.push(Chunk { local: offset, remote: remote_offset, len, first, last });
        } else {
            part.merge_and_split(offset, remote_offset, len, number);
        }
    }

    /// Counts a range that lies outside the local memory.
    pub(crate) fn add_misfit(&mut self, range: &Range<usize>, size: usize) {
        let len = range.end.saturating_sub(range.start) as u64;
        if range.start > range.end {
            self.refuse(format!("range {} ends before it starts", self.ranges));
        }
        self.refuse_range(self.ranges, (range.start as u64, len), "local", size as u64);
        self.ranges += 1;
    }

    #[cold]
    fn refuse_range(&mut self, number: usize, (at, len): (u64, u64), side: &str, size: u64) {
        if self.error.is_none() {
            self.refuse(format!(
                "range {number} has {len} bytes from offset {at}, but the {side} memory has {size}"
            ));
        }
    }

    fn refuse(&mut self, text: String) {
        self.error.get_or_insert(Error::new(ErrorKind::InvalidInput, text));
    }

    #[inline(never)]
    fn turn_to(
        &mut self,
        local: &Arc<Registration>,
        remote: &RemoteRegion,
        more: usize,
    ) -> &mut Part {
        let count = self.parts.len();
        if let [only] = &self.parts[..] {
            self.index.insert(only.key(), 0);
        }
        self.latest =
            if count == 0 { 0 } else { *self.index.entry(key(local, remote)).or_insert(count) };
        if self.latest == count {
            let masks = [local.layout.shift, remote.0.shift].map(|shift| (1 << shift) - 1);
            let longest = local.adapters.longest_request.into();
            let limits = Limits { longest, remote_len: remote.size(), masks };
            // Most plans have one part.
            let mut chunks = Vec::new();
            let _ = chunks.try_reserve(if count == 0 { more } else { 0 });
            let (local, remote) = (local.clone(), remote.clone());
            self.parts.push(Part { local, remote, chunks, done: Vec::new(), limits });
        }
        &mut self.parts[self.latest]
    }

    /// Fails unless it can run between the domain of these `adapters` and the peer's.
    pub(crate) fn check(&self, adapters: &Arc<Adapters>, peers_domain: u64) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)?;
        if u32::try_from(self.ranges).is_err() {
            let text = "the transfer has {} ranges, but may have {}";
            return Err(Error::out_of_bounds(text, self.ranges, u32::MAX as usize));
        }
        self.parts.iter().try_for_each(|Part { local, remote: RemoteRegion(remote), .. }| {
            let (kind, text) = match remote.rights {
                _ if !Arc::ptr_eq(&local.adapters, adapters) => {
                    (ErrorKind::InvalidInput, "the local memory belongs to another domain than the peer")
                }
                _ if remote.domain != peers_domain => (
                    ErrorKind::InvalidInput,
                    "the remote region is not this peer's; if the peer has restarted, get a new descriptor",
                ),
                Rights::Nothing => {
                    (ErrorKind::PermissionDenied, "the peer has made its region neither `readable` nor `writable`")
                }
                Rights::Read if !self.is_read => {
                    (ErrorKind::PermissionDenied, "the peer has not made its region `writable`")
                }
                _ => return Ok(()),
            };
            Err(Error::new(kind, text))
        })
    }

    /// For each range, whether all of its chunks are done.
    pub(crate) fn arrived(&self) -> Vec<bool> {
        let mut arrived = vec![true; self.ranges];
        for part in &self.parts {
            let mut is_done = vec![false; part.chunks.len()];
            part.done.iter().for_each(|chunks| is_done[chunks.clone()].fill(true));
            for (chunk, _) in part.chunks.iter().zip(is_done).filter(|(_, is_done)| !is_done) {
                arrived[chunk.first as usize..=chunk.last as usize].fill(false);
            }
        }
        arrived
    }
}

/// A part keeps both, so no other can have their addresses.
#[inline(always)]
fn key(local: &Arc<Registration>, remote: &RemoteRegion) -> [usize; 2] {
    [Arc::as_ptr(local).addr(), Arc::as_ptr(&remote.0).addr()]
}

impl Part {
    #[inline(always)]
    fn key(&self) -> [usize; 2] {
        key(&self.local, &self.remote)
    }

    fn merge_and_split(&mut self, mut local: u64, mut remote: u64, mut len: u64, number: u32) {
        while len > 0 {
            let is_neighbour = |last: &&mut Chunk| {
                let len = u64::from(last.len);
                (last.local + len, last.remote + len, last.last.wrapping_add(1))
                    == (local, remote, number)
                    && len < self.limits.room(last.local, last.remote)
            };
            let taken = if let Some(last) = self.chunks.last_mut().filter(is_neighbour) {
                let taken =
                    len.min(self.limits.room(last.local, last.remote) - u64::from(last.len));
                (last.len, last.last) = (last.len + taken as u32, number);
                taken
            } else {
                let taken = len.min(self.limits.room(local, remote));
                self.chunks.push(Chunk {
                    local,
                    remote,
                    len: taken as u32,
                    first: number,
                    last: number,
                });
                taken
            };
            (local, remote, len) = (local + taken, remote + taken, len - taken);
        }
    }
}
