//! Completion queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ib_provider::ring::{Geometry, Ring};
use ib_verbs::abi::*;
use ib_verbs::codec::Request;
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::IntoBytes;

use super::device::COMPLETION_VECTORS;
use super::reply::memory;
use super::{DeviceFile, Objects, Queue, gone, in_use, invalid, stalled};
use crate::limits;
use crate::member::events::Route;
use crate::member::{Block, Table};
use crate::shared::records::Kind;
use crate::wire::BRIEFLY;
use crate::wire::Host;
use crate::wire::cq::LockedCq;

pub(super) fn check_size(
    text: &'static str,
    size: u32,
    sizes: std::ops::RangeInclusive<u32>,
) -> Result<()> {
    if sizes.contains(&size) {
        return Ok(());
    }
    Err(Error::with_numbers(ErrorKind::InvalidInput, text, [(*sizes.end()).into(), size.into()]))
}

/// Refuses to resize a ring to less than it holds.
pub(super) fn check_room(held: u32, size: u32) -> Result<()> {
    check_size("{} entries cannot hold the {} that are there", held, 0..=size)
}

impl DeviceFile {
    /// An empty ring, and the block that it is in.
    pub(super) fn new_ring(&self, geometry: Geometry) -> Result<(Arc<Block>, Ring)> {
        let block = self.member.allocate(geometry.size().unwrap_or(usize::MAX))?;
        Ok((block.clone(), Ring::new(block.into_mapping(), geometry)?))
    }

    fn new_cq_ring(&self, entries: u32) -> Result<(Arc<Block>, Ring)> {
        check_size("a CQ has 1 to {} entries, not {}", entries, 1..=limits::CQ_ENTRIES)?;
        self.new_ring(ipath::cq::geometry(entries))
    }

    fn lock_cq(&self, index: u32) -> Result<LockedCq<'_>> {
        LockedCq::new(Host::own(self.node()), index, BRIEFLY).ok_or_else(stalled)
    }

    pub(super) fn create_cq(
        &self,
        objects: &mut Objects,
        create: CreateCq,
    ) -> Result<(CreateCqResp, u64)> {
        if create.comp_vector >= COMPLETION_VECTORS {
            return Err(invalid("the embedded device has only completion vector 0"));
        }
        let channel = match create.comp_channel {
            ..0 => objects.sole_channel.clone(),
            fd => {
                let channel =
                    objects.event_files.get(&fd).and_then(|(channel, _)| channel.upgrade());
                Some(channel.ok_or_else(|| Error::from_errno(libc::EBADF))?)
            }
        };
        let route = Route { channel, ..objects.route(create.user_handle)? };
        let (ring, _) = self.new_cq_ring(create.cqe)?;
        let index = self.member.take_index(Table::Cq)?;

        let node = self.node();
        let record = node.tables().cq(index);
        record.notify.store(0, Relaxed);
        record.overflowed.store(0, Relaxed);
        record.entries.store(create.cqe, Relaxed);
        record.bookmark.forget();
        record.ring.store(ring.place(), Relaxed);
        // This drops any event left from the index's last use, since there is no route yet.
        node.collect(Kind::Cq, index);
        node.switchboard.connect((Kind::Cq, index), route);
        let offset = objects.announce(&ring);
        objects.cqs.insert(index, Queue { ring, users: 0 });
        // The size is granted exactly, because stock ipathverbs maps the ring by what it asked for.
        Ok((CreateCqResp { cq_handle: index, cqe: create.cqe }, offset))
    }

    pub(super) fn create_cq_ex(
        &self,
        objects: &mut Objects,
        create: ExCreateCq,
    ) -> Result<(ExCreateCqResp, u64)> {
        let ExCreateCq { user_handle, cqe, comp_vector, comp_channel, comp_mask, flags, reserved } =
            create;
        if comp_mask != 0 || reserved != 0 {
            return Err(invalid("comp_mask and the reserved field must be 0"));
        }
        if !flags.is_empty() {
            return Err(Error::new(ErrorKind::Unsupported, "the embedded device has no CQ flags"));
        }
        let create = CreateCq { user_handle, cqe, comp_vector, comp_channel, ..Default::default() };
        let (base, offset) = self.create_cq(objects, create)?;
        Ok((ExCreateCqResp { base, ..Default::default() }, offset))
    }

    pub(super) fn resize_cq(
        &self,
        objects: &mut Objects,
        resize: ResizeCq,
    ) -> Result<(ResizeCqResp, u64)> {
        let queue = objects.cq(resize.cq_handle)?;
        let (block, ring) = self.new_cq_ring(resize.cqe)?;
        let cq = self.lock_cq(resize.cq_handle)?;
        // SAFETY: a client does not poll while it resizes, and no one else has the new ring yet.
        let (mut old, mut new) = unsafe {
            (ipath::cq::Reader::new(cq.ring().ok_or_else(stalled)?)?, ipath::cq::Writer::new(ring)?)
        };
        check_room(old.waiting()?, resize.cqe)?;
        old.poll(usize::MAX, |wc| _ = new.push(&[*wc]))?;
        cq.record.entries.store(resize.cqe, Relaxed);
        cq.record.bookmark.forget();
        cq.record.ring.store(block.place(), Relaxed);
        drop(cq);
        queue.ring = block.clone();
        Ok((ResizeCqResp { cqe: resize.cqe, reserved: 0 }, objects.announce(&block)))
    }

    pub(super) fn destroy_cq(&self, objects: &mut Objects, index: u32) -> Result<DestroyCqResp> {
        in_use(objects.cqs.get(&index).ok_or_else(|| gone(index))?.users)?;
        self.lock_cq(index)?.record.ring.store(0, Relaxed);
        let (async_events_reported, comp_events_reported) =
            self.node().switchboard.disconnect((Kind::Cq, index));
        objects.cqs.remove(&index);
        self.member.give_back(Table::Cq, index);
        Ok(DestroyCqResp { comp_events_reported, async_events_reported })
    }

    pub(super) fn arm_cq(&self, objects: &mut Objects, arm: ReqNotifyCq) -> Result<()> {
        objects.cq(arm.cq_handle)?;
        Host::own(self.node()).arm(arm.cq_handle, arm.solicited_only != 0);
        Ok(())
    }

    /// # Safety
    ///
    /// The request's response must be valid, and the client must not be reading the ring itself.
    pub(super) unsafe fn poll_cq(
        &self,
        objects: &mut Objects,
        request: &Request<'_>,
    ) -> Result<()> {
        let poll: PollCq = request.command()?;
        objects.cq(poll.cq_handle)?;
        let record = self.node().tables().cq(poll.cq_handle);
        let ring = Host::own(self.node()).cq_ring(record).ok_or_else(stalled)?.ring();
        // SAFETY: the caller says so; and the lock on the objects keeps out resizes and other polls.
        let (out, mut reader) =
            unsafe { (memory(request.response())?, ipath::cq::Reader::new(ring)?) };
        let mut slots = out[size_of::<PollCqResp>()..].chunks_exact_mut(size_of::<Wc>());
        let count = reader.poll(slots.len().min(poll.ne as usize), |wc| {
            slots.next().into_iter().for_each(|slot| slot.copy_from_slice(wc.as_bytes()));
        })?;
        Ok(request
            .encode_response::<PollCq>(&PollCqResp { count: count as u32, reserved: 0 }, out)?)
    }
}
