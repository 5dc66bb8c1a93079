//! Completion queues.

use std::sync::Arc;

use ib_fabric::{EventRoute, Mirror, Queue, Shape};
use ib_provider::ring::Ring;
use ib_verbs::abi::*;
use ib_verbs::codec::Request;
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::IntoBytes;

use super::device::COMPLETION_VECTORS;
use super::errors::{check_capacity, check_size, check_unused, gone, refuse_if};
use super::objects::{Objects, SharedQueue};
use super::reply::{WithRing, memory};
use crate::rings::{Adapters, cq_geometry};

/// The plain command for an extended one, if that has only `known` flags.
pub(super) fn plain_cq(create: &ExCreateCq, known: CqFlags) -> Result<CreateCq> {
    let ExCreateCq { user_handle, cqe, comp_vector, comp_channel, .. } = *create;
    refuse_if(
        create.comp_mask | create.reserved != 0,
        "comp_mask and the reserved field must be 0",
    )?;
    if !known.contains(create.flags) {
        return Err(Error::new(ErrorKind::Unsupported, "this model lacks one of the CQ's flags"));
    }
    Ok(CreateCq { user_handle, cqe, comp_vector, comp_channel, ..Default::default() })
}

impl Objects {
    fn cq_shape(&self, entries: u32) -> Result<Shape> {
        check_size("a CQ has 1 to {} entries, not {}", entries, 1..=self.model.cq_entries)?;
        Ok(self.model.shape(entries, 0))
    }

    /// Makes a CQ, and returns its handle.
    pub(super) fn add_cq(
        &mut self,
        create: &CreateCq,
        shape: Shape,
        mirror: Option<Arc<dyn Mirror>>,
    ) -> Result<u32> {
        let text = "the embedded device has only completion vector 0";
        refuse_if(create.comp_vector >= COMPLETION_VECTORS, text)?;
        let channel = match create.comp_channel {
            ..0 => self.sole_channel.clone(),
            fd => {
                let channel = self.event_files.get(&fd).and_then(|(it, _)| it.upgrade());
                Some(channel.ok_or_else(|| Error::from_errno(libc::EBADF))?)
            }
        };
        let route = EventRoute { channel, mirror, ..self.route(create.user_handle)? };
        let queue = Queue::<Adapters>::completions(&self.node, shape, route)?;
        let handle = queue.index();
        self.cqs.insert(handle, SharedQueue { queue, pd: 0, users: 0 });
        Ok(handle)
    }

    pub(super) fn create_cq(&mut self, create: CreateCq) -> WithRing<CreateCqResp> {
        let cq_handle = self.add_cq(&create, self.cq_shape(create.cqe)?, None)?;
        let ring = self.cq(cq_handle)?.ring().clone();
        let offset = self.announce(&ring);
        // The size is granted exactly, because stock ipathverbs maps the ring by what it asked for.
        Ok((CreateCqResp { cq_handle, cqe: create.cqe }, offset))
    }

    pub(super) fn create_cq_ex(&mut self, create: ExCreateCq) -> WithRing<ExCreateCqResp> {
        let (base, offset) = self.create_cq(plain_cq(&create, CqFlags::empty())?)?;
        Ok((ExCreateCqResp { base, ..Default::default() }, offset))
    }

    pub(super) fn resize_cq(&mut self, resize: ResizeCq) -> WithRing<ResizeCqResp> {
        let (shape, cq) = (self.cq_shape(resize.cqe), self.cq(resize.cq_handle)?);
        let (from, to) = (cq_geometry(cq.shape()), cq_geometry(shape?));
        cq.resize(resize.cqe, |old, new| {
            let (old, new) = (Ring::new(old, from)?, Ring::new(new, to)?);
            // SAFETY: a client does not poll while it resizes, and no one else has the new ring yet.
            let (mut old, mut new) =
                unsafe { (ipath::cq::Reader::new(old)?, ipath::cq::Writer::new(new)?) };
            check_capacity(old.waiting()?, resize.cqe)?;
            old.poll(usize::MAX, |wc| _ = new.push(&[*wc]))?;
            Ok(new.cursor())
        })?;
        let ring = cq.ring().clone();
        Ok((ResizeCqResp { cqe: resize.cqe, reserved: 0 }, self.announce(&ring)))
    }

    pub(super) fn create_channel(&mut self) -> Result<CreateCompChannelResp> {
        Ok(CreateCompChannelResp { fd: self.event_file()?.1 as u32 })
    }

    pub(super) fn arm_cq(&mut self, arm: ReqNotifyCq) -> Result<()> {
        self.cq(arm.cq_handle).map(|cq| cq.arm(arm.solicited_only != 0))
    }

    pub(super) fn destroy_cq(&mut self, handle: u32) -> Result<DestroyCqResp> {
        let cq = self.cqs.get_mut(&handle).ok_or_else(|| gone(handle))?;
        check_unused(cq.users)?;
        let (async_events_reported, comp_events_reported) = cq.queue.destroy()?;
        self.cqs.remove(&handle);
        Ok(DestroyCqResp { comp_events_reported, async_events_reported })
    }

    /// # Safety
    ///
    /// The request's response must be valid, and the client must not be reading the ring itself.
    pub(super) unsafe fn poll_cq(&mut self, request: &Request<'_>) -> Result<()> {
        let poll: PollCq = request.command()?;
        let cq = self.cq(poll.cq_handle)?;
        let ring = Ring::new(cq.ring().mapping(), cq_geometry(cq.shape()))?;
        // SAFETY: the caller says so; and the lock on the objects keeps out resizes and other polls.
        let (out, mut reader) =
            unsafe { (memory(request.response())?, ipath::cq::Reader::new(ring)?) };
        let mut slots = out[size_of::<PollCqResp>()..].chunks_exact_mut(size_of::<Wc>());
        let count = reader.poll(slots.len().min(poll.ne as usize), |wc| {
            slots.next().into_iter().for_each(|slot| slot.copy_from_slice(wc.as_bytes()));
        })?;
        let response = PollCqResp { count: count as u32, reserved: 0 };
        Ok(request.encode_response::<PollCq>(&response, out)?)
    }
}
