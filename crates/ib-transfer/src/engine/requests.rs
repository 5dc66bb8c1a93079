//! A batch of a transfer as work requests on a lane.

use ib_verbs::abi::{SendFlags, Sge};
use ib_verbs::raw::{MemoryRegion, Operation, PlainRequest};
use ib_verbs::{Error, ErrorKind, RemoteBuffer};

use super::jobs::Work;
use super::lane::{Lane, Load};
use crate::adapter::Adapter;
use crate::plan::{Chunk, Part, Plan};

/// Why a batch of a transfer has not been posted.
pub(super) enum Unposted {
    /// The batch is among the lane's [`batches`](Lane::batches).
    LaneFailed(Error),
    /// The lane is as it was. These are the sinks that had been registered.
    SinkRefused(Error, Vec<MemoryRegion>),
}

impl From<Error> for Unposted {
    fn from(error: Error) -> Self {
        Self::LaneFailed(error)
    }
}

impl Lane {
    /// Posts a batch of a transfer.
    ///
    /// # Safety
    ///
    /// The local memory must stay registered, and lend no reference, until the batch has been
    /// [reaped](Self::reap) and its sinks deregistered. If the lane fails first, that holds for a
    /// read until the queue pair has been destroyed.
    pub(super) unsafe fn post_work(
        &mut self,
        (adapter, ends): (&Adapter, [usize; 2]),
        (work, plan, bytes): (Work, &Plan, u64),
    ) -> Result<(), Unposted> {
        let part @ Part { local, remote, chunks, .. } = &plan.parts[work.part];
        let chunks = &chunks[work.chunks.clone()];
        let (needs_sinks, mut sinks) = (plan.is_read && local.needs_sinks_on(adapter), Vec::new());
        let opened = chunks.iter().take_while(|_| needs_sinks).try_for_each(|chunk| {
            // SAFETY: a chunk lies within the local memory, for which the caller answers.
            unsafe { local.sink(adapter, chunk.local, chunk.len) }.map(|sink| sinks.push(sink))
        });
        let opened = match opened {
            // A lack of memory is not to pass for a failed adapter.
            Err(error) if error.kind() != ErrorKind::DeviceRemoved => {
                return Err(Unposted::SinkRefused(error, sinks));
            }
            opened => opened,
        };
        // No later completion shows that a read has ended.
        let signals_each = plan.is_read || adapter.quirks.unsignalled_sends_linger;
        let requests = chunks.len() + usize::from(!plan.is_read);
        let id =
            self.begin(Load::Work(work), requests, if signals_each { requests } else { 1 }, bytes);
        let batch = self.batches.back_mut().expect("it has just been added");
        batch.sinks = sinks;
        opened?;

        let [lkey, rkey] =
            part.keys(ends).ok_or_else(|| Error::invalid("a region has no keys here"))?;
        let (here, there) = (local.layout.address, remote.0.address);
        let sge = move |chunk: &Chunk| Sge { addr: here + chunk.local, length: chunk.len, lkey };
        let remote = move |offset: u64| RemoteBuffer { address: there + offset, len: 0, rkey };
        let read = move |chunk: &Chunk, sge| {
            let operation = Operation::Read(remote(chunk.remote));
            PlainRequest { id, operation, sge, flags: SendFlags::SIGNALED }
        };
        let queue = &mut self.qp.send;
        // SAFETY: a chunk is not empty, has at most 1 MiB and lies within the local memory, for which
        // the caller answers. The batch keeps the sinks, and `begin` has counted the room.
        unsafe {
            if needs_sinks {
                queue.post_each(chunks.len(), |n| {
                    read(&chunks[n], batch.sinks[n].sge(0, chunks[n].len))
                })
            } else if plan.is_read {
                queue.post_each(chunks.len(), move |n| read(&chunks[n], sge(&chunks[n])))
            } else {
                let flags = if signals_each { SendFlags::SIGNALED } else { SendFlags::empty() };
                queue.post_each(chunks.len(), move |n| {
                    let operation = Operation::Write(remote(chunks[n].remote));
                    PlainRequest { id, operation, sge: sge(&chunks[n]), flags }
                })
            }
        }
        .map_err(Error::from)?;
        // A write's completion says that the peer's adapter has it, or on iWARP only that TCP has.
        // A read that follows is answered once the write is in memory.
        if let Some(last) = chunks.last().filter(|_| !plan.is_read) {
            self.post_read(adapter, id, remote(last.remote + u64::from(last.len) - 1))?;
        }
        Ok(())
    }
}
