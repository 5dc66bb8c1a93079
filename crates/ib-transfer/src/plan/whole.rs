//! The parts of a transfer, and what is checked and reported of it as a whole.

use std::sync::Arc;

use foldhash::HashMap;
use ib_verbs::{Error, ErrorKind, Result};

use super::part::Part;
use crate::adapter::Adapters;
use crate::memory::Registration;
use crate::remote::{RemoteRegion, Rights};

pub(crate) struct Plan {
    pub(crate) is_read: bool,
    pub(crate) parts: Vec<Part>,
    /// The parts by their [`key`]s, once there are several.
    index: HashMap<[usize; 4], usize>,
    pub(crate) ranges: usize,
    pub(crate) notice: Option<u64>,
    /// The first thing that was wrong with it.
    error: Option<Error>,
}

/// A part keeps its two regions, so no others can have their addresses.
fn key(local: &Arc<Registration>, remote: &RemoteRegion, [here, there]: [usize; 2]) -> [usize; 4] {
    [Arc::as_ptr(local).addr(), Arc::as_ptr(&remote.0).addr(), here, there]
}

impl Plan {
    #[inline]
    pub(crate) fn new(is_read: bool) -> Self {
        let (parts, index) = Default::default();
        Self { is_read, parts, index, ranges: 0, notice: None, error: None }
    }

    /// The index of the part for these two offsets, which lie within their regions.
    pub(super) fn part_at(
        &mut self,
        (local, here): (&Arc<Registration>, u64),
        (remote, there): (&RemoteRegion, u64),
    ) -> usize {
        let pieces = [here >> local.layout.shift, there >> remote.0.shift].map(|it| it as usize);
        let (wanted, count) = (key(local, remote, pieces), self.parts.len());
        if let [only] = &self.parts[..] {
            match key(&only.local, &only.remote, only.pieces) {
                first if first == wanted => return 0,
                first => self.index.insert(first, 0),
            };
        }
        let index = if count == 0 { 0 } else { *self.index.entry(wanted).or_insert(count) };
        if index == count {
            let (local, remote) = (local.clone(), remote.clone());
            self.parts.push(Part { local, remote, pieces, chunks: Vec::new(), done: Vec::new() });
        }
        index
    }

    /// Notes what is wrong with a range, if it is the first such.
    #[cold]
    pub(super) fn refuse<T>(&mut self, number: usize, fault: impl FnOnce() -> String) -> Option<T> {
        let error = || Error::new(ErrorKind::InvalidInput, format!("range {number} {}", fault()));
        self.error.get_or_insert_with(error);
        None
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
