//! The three posting commands.

use std::sync::PoisonError;

use ib_fabric::{AddressVector, Posts};
use ib_provider::Refusal;
use ib_provider::ring::Ring;
use ib_verbs::abi::*;
use ib_verbs::codec::{Destination, Opcode, Request};
use ib_verbs::{Error, Result};

use super::errors::unknown;
use super::file::DeviceFile;
use super::objects::Objects;
use super::reply::memory;
use crate::rings::rq_geometry;

/// Responds with the number from 1 of the request that was refused, or with 0. The three commands
/// have the same response.
#[inline(always)]
fn respond(out: &mut [u8], outcome: Result<(), Refusal>) -> Result<()> {
    let bad_wr = outcome.as_ref().map_or_else(|refusal| refusal.accepted as u32 + 1, |()| 0);
    if let Some(out) = out.first_chunk_mut() {
        *out = bad_wr.to_ne_bytes();
    }
    outcome.map_err(|refusal| refusal.error)
}

impl DeviceFile {
    /// # Safety
    ///
    /// The response must be valid for a word, and inline data must be readable.
    #[inline(always)]
    pub(super) unsafe fn post_sends(&self, post: &PostSend, posts: Posts<'_>) -> Result<()> {
        let response = Destination { addr: post.response, len: size_of::<PostSendResp>() };
        self.check_present()?;
        // SAFETY: the caller says so.
        let out = unsafe { memory(response) }?;
        let destination = |ah, pd| self.destination(ah, pd);
        // SAFETY: likewise.
        match unsafe { self.node.post((self.id, post.qp_handle), posts, destination) } {
            Some(outcome) => respond(out, outcome),
            None => Err(unknown("no queue pair has handle {}", post.qp_handle)),
        }
    }

    fn destination(&self, handle: u32, pd: u32) -> Result<AddressVector> {
        let ahs = self.ahs.read().unwrap_or_else(PoisonError::into_inner);
        let ah = ahs.get(&handle).filter(|ah| ah.0 == pd).map(|ah| ah.1);
        ah.ok_or_else(|| unknown("the queue pair's domain has no address handle {}", handle))
    }
}

impl Objects {
    /// Posts to a ring on behalf of a client that has not mapped it.
    ///
    /// # Safety
    ///
    /// The response must be valid for a word, and the client must not be writing the ring itself.
    pub(super) unsafe fn post_receives(&mut self, request: &Request<'_>) -> Result<()> {
        let (rq, requests) = if request.opcode() == Opcode::PostSrqRecv {
            let (post, requests) = request.post_srq_recv()?;
            (Ok(&*self.srq(post.srq_handle)?), requests)
        } else {
            let (post, requests) = request.post_recv()?;
            let qp = self.qp(post.qp_handle)?;
            let rq = qp.receives().ok_or("the queue pair takes its receives from an SRQ");
            let early = Err("a queue pair takes no receive in the RESET state");
            (if qp.state() == QpState::RESET { rq.and(early) } else { rq }, requests)
        };
        let ring = rq.map_err(Error::invalid);
        let ring = ring.and_then(|rq| Ok(Ring::new(rq.ring().mapping(), rq_geometry(rq.shape()))?));
        // SAFETY: the caller says so; and the lock on the objects keeps out resizes and other posts.
        let (out, mut writer) = unsafe {
            (memory(request.response())?, ring.and_then(|it| Ok(ipath::rq::Writer::new(it)?)))
        };
        let mut list = [Sge::default(); u8::MAX as usize];
        let outcome = requests.enumerate().try_for_each(|(accepted, (wr, sges))| {
            let refuse = |error| Refusal { accepted, error };
            let writer = writer.as_mut().map_err(|error| refuse(error.clone()))?;
            let too_many = || refuse(Error::invalid("it has too many scatter entries"));
            let list = list.get_mut(..sges.len()).ok_or_else(too_many)?;
            list.iter_mut().zip(sges).for_each(|(entry, sge)| *entry = sge);
            writer.post(wr.wr_id, list).map_err(|error| refuse(error.into()))
        });
        respond(out, outcome)
    }
}
