//! A partition that the program starts and heals itself.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ib_provider::{Error, ErrorKind, Result};
use ib_sys::Process;

use super::handle::Node;
use super::runtime::Runtime;
use crate::faults::{Direction, check_process};
use crate::limits;

/// A [partition](crate::Fault::partition) that lasts until this is dropped, or until its process
/// leaves the fabric.
#[must_use = "the partition heals when this is dropped"]
pub struct Partition {
    runtime: Weak<Runtime>,
    process: Process,
    index: usize,
}

impl Partition {
    /// Cuts the process off from the `peer` with this [name](crate::Fault::process), or from all.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `peer` is neither [a name](Node::set_process_name) nor a number from 1,
    /// and `Exhausted` past [`PARTITIONS`](limits::PARTITIONS).
    pub fn new<F>(node: &Node<F>, direction: Direction, peer: Option<&str>) -> Result<Self> {
        peer.map(check_process).transpose()?;
        let text = "the embedded device allows a process {} partitions at a time";
        let full =
            || Error::with_numbers(ErrorKind::Exhausted, text, [limits::PARTITIONS as u64, 0]);
        let index = node.member().cut(peer, direction.flags(), Duration::MAX).ok_or_else(full)?;
        Ok(Self { runtime: Arc::downgrade(&node.runtime), process: node.process(), index })
    }

    /// Ends it, as a drop does.
    pub fn heal(self) {}
}

impl Drop for Partition {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.upgrade().filter(|_| self.process.is_current()) {
            runtime.member.heal(Some(self.index));
        }
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").finish_non_exhaustive()
    }
}
