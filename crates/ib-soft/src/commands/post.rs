//! The three posting commands.

use std::slice;
use std::sync::PoisonError;

use ib_provider::rarely;
use ib_verbs::abi::*;
use ib_verbs::codec::{Destination, Opcode, Request};
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::reply::memory;
use super::{DeviceFile, Objects, invalid, stalled, unknown};
use crate::limits;
use crate::wire::Host;
use crate::wire::{HeadStart, Post, Posts, Requester, Settings, fetches, is_atomic, prefetch};

/// The layout of the usual command, which posts one send request with one scatter entry.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Lone {
    header: CmdHdr,
    post: PostSend,
    pub(super) wr: SendWr,
    sge: Sge,
}

/// Gives each request to `post` until one is refused, and responds with that one's number from 1,
/// or with 0. The three commands have the same response.
fn post_each<W>(
    out: &mut [u8],
    requests: impl Iterator<Item = W>,
    mut post: impl FnMut(W) -> Result<()>,
) -> Result<()> {
    let outcome = (1u32..)
        .zip(requests)
        .try_for_each(|(number, request)| post(request).map_err(|error| (number, error)));
    respond(out, outcome.as_ref().map_or_else(|(number, _)| *number, |()| 0));
    outcome.map_err(|(_, error)| error)
}

#[inline(always)]
fn respond(out: &mut [u8], bad_wr: u32) {
    if let Some(out) = out.first_chunk_mut() {
        *out = bad_wr.to_ne_bytes();
    }
}

/// What rdmavt holds against a send when it is posted, as a text and its number. The rest shows in
/// the completion.
#[inline(always)]
fn objection(qp: &Settings, state: QpState, post: Post<'_>) -> Option<(&'static str, u32)> {
    let (Settings { kind, attributes, .. }, Post { wr, sges }) = (qp, post);
    if wr.opcode.0 > WrOpcode::ATOMIC_FETCH_AND_ADD.0 {
        Some(("the embedded device has no opcode {}", wr.opcode.0))
    } else if wr.num_sge > attributes.max_send_sge {
        Some(("the queue pair does not take {} scatter entries", wr.num_sge))
    } else if !fetches(wr.opcode) {
        None
    } else if is_atomic(wr.opcode) && sges.first().is_none_or(|first| first.length < 8) {
        Some(("an atomic's first scatter entry must have {} bytes", 8))
    } else if *kind == QpType::RC && state != QpState::ERR && attributes.max_rd_atomic == 0 {
        Some(("reads and atomics need an initiator depth above {}", 0))
    } else {
        None
    }
}

fn check_send(qp: &Requester, state: QpState, post: Post<'_>) -> Result<()> {
    if matches!(state, QpState::RESET | QpState::INIT | QpState::RTR) {
        Err(Error::new(ErrorKind::InvalidState, "the queue pair is not ready to send"))
    } else if let Some((text, number)) = objection(&qp.settings, state, post) {
        Err(unknown(text, number))
    } else if qp.is_full() {
        Err(Error::new(ErrorKind::Full, "the send queue is full"))
    } else {
        Ok(())
    }
}

impl DeviceFile {
    /// Runs any command of the right length, and a [`Lone`] one with this opcode quickly: the
    /// compiler leaves out the loops and whatever concerns other opcodes.
    ///
    /// # Safety
    ///
    /// As for [`Channel::command`](ib_provider::uverbs::Channel::command).
    #[inline(never)]
    pub(super) unsafe fn post_lone<const OPCODE: u32>(&self, command: &Lone) -> Result<()> {
        let Lone { post, wr, sge, .. } = command;
        if OPCODE == WrOpcode::RDMA_WRITE.0 {
            prefetch::target_of_write(wr.rdma().remote_addr);
        }
        let usual = (post.wr_count, post.sge_count, wr.num_sge, wr.opcode.0) == (1, 1, 1, OPCODE)
            && self.decoder.plain_post_send(command.as_bytes()).is_some()
            && self.member.process.is_current();
        // SAFETY: the contract is the same.
        unsafe {
            if usual {
                return self.post(post, Posts::new(slice::from_ref(wr), slice::from_ref(sge)));
            }
            rarely();
            self.decode_and_run(command.as_bytes())
        }
    }

    /// # Safety
    ///
    /// The response must be valid for a word, and the memory that is posted must be valid too.
    #[inline(never)]
    pub(super) unsafe fn post_sends(
        &self,
        post: &PostSend,
        wrs: &[SendWr],
        sges: &[Sge],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.post(post, Posts::new(wrs, sges)) }
    }

    /// # Safety
    ///
    /// As for [`post_sends`](Self::post_sends).
    #[inline(always)]
    unsafe fn post(&self, post: &PostSend, posts: Posts<'_>) -> Result<()> {
        let response = Destination { addr: post.response, len: size_of::<PostSendResp>() };
        self.check_present()?;
        // SAFETY: the caller says so.
        let (node, out) = (self.node(), unsafe { memory(response) }?);
        self.with_qp(
            post.qp_handle,
            #[inline(always)]
            |qp| {
                let mut sound = true;
                for post in posts {
                    sound &= objection(&qp.settings, QpState::RTS, post).is_none();
                }
                match if sound { qp.try_express(node, posts) } else { Err(HeadStart::NONE) } {
                    Ok(()) => {
                        respond(out, 0);
                        Ok(())
                    }
                    Err(head_start) => self.queue_sends(qp, posts, head_start, out),
                }
            },
        )
    }

    /// Posts sends that cannot be read where they lie, since they are misaligned or padded.
    ///
    /// # Safety
    ///
    /// As for [`post_sends`](Self::post_sends).
    pub(super) unsafe fn post_send_of_any_layout(&self, request: &Request<'_>) -> Result<()> {
        self.check_present()?;
        let (post, requests) = request.post_send()?;
        let sges: Vec<_> = requests.clone().flat_map(|(_, sges)| sges).collect();
        let requests: Vec<_> = requests.map(|(wr, _)| wr).collect();
        // SAFETY: the contract is the same.
        unsafe { self.post_sends(&post, &requests, &sges) }
    }

    #[cold]
    #[inline(never)]
    fn queue_sends(
        &self,
        qp: &mut Requester,
        posts: Posts<'_>,
        head_start: HeadStart,
        out: &mut [u8],
    ) -> Result<()> {
        let node = self.node();
        let state = node.tables().qp(qp.settings.index).status().state();
        let posted = post_each(out, posts, |post| {
            let ah = match qp.settings.kind {
                QpType::UD => self.destination(qp, post.wr)?,
                _ => AhAttr::default(),
            };
            check_send(qp, state, post)?;
            qp.push(node, post, ah);
            Ok(())
        });
        qp.kick(node, head_start);
        posted
    }

    fn destination(&self, qp: &Requester, wr: &SendWr) -> Result<AhAttr> {
        if !matches!(wr.opcode, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM) {
            return Err(invalid("a UD queue pair only sends"));
        }
        let (ahs, handle) = (self.ahs.read().unwrap_or_else(PoisonError::into_inner), wr.ud().ah);
        let ah = ahs.get(&handle).filter(|ah| ah.pd == qp.settings.pd);
        ah.map(|ah| ah.attr)
            .ok_or_else(|| unknown("the queue pair's domain has no address handle {}", handle))
    }

    /// Posts to a ring on behalf of a client that has not mapped it.
    ///
    /// # Safety
    ///
    /// As for [`post_sends`](Self::post_sends); and the client must not be writing the ring itself.
    pub(super) unsafe fn post_receives(
        &self,
        objects: &mut Objects,
        request: &Request<'_>,
    ) -> Result<()> {
        let tables = self.node().tables();
        let (index, requests, fault) = if request.opcode() == Opcode::PostSrqRecv {
            let (post, requests) = request.post_srq_recv()?;
            objects.srq(post.srq_handle)?;
            (post.srq_handle, requests, None)
        } else {
            let (post, requests) = request.post_recv()?;
            let fault = match self.with_qp(post.qp_handle, |qp| Ok(qp.settings.has_srq()))? {
                true => Some("the queue pair takes its receives from an SRQ"),
                false => (tables.qp(post.qp_handle).status().state() == QpState::RESET)
                    .then_some("a queue pair takes no receive in the RESET state"),
            };
            (post.qp_handle, requests, fault)
        };
        // SAFETY: the caller says so.
        let out = unsafe { memory(request.response()) }?;
        if let Some(fault) = fault {
            return post_each(out, requests, |_| Err(invalid(fault)));
        }
        let ring = Host::own(self.node()).rq_ring(tables.rq(index)).ok_or_else(stalled)?.ring();
        // SAFETY: the caller says so; and the lock on the objects keeps out resizes and other posts.
        let mut writer = unsafe { ipath::rq::Writer::new(ring) }?;
        let mut list = [Sge::default(); limits::SGES as usize];
        post_each(out, requests, |(wr, sges)| {
            let list = list
                .get_mut(..sges.len())
                .ok_or_else(|| invalid("it has too many scatter entries"))?;
            list.iter_mut().zip(sges).for_each(|(entry, sge)| *entry = sge);
            Ok(writer.post(wr.wr_id, list)?)
        })
    }
}
