//! The three posting commands.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use ib_verbs::abi::*;
use ib_verbs::codec::{Array, Opcode, Request};
use ib_verbs::{Error, ErrorKind, Result};

use super::reply::memory;
use super::{DeviceFile, Objects, invalid, stalled, unknown};
use crate::limits;
use crate::wire::visit::Host;
use crate::wire::{Requester, Settings, fetches};

/// Gives each request to `post` until one is refused, and responds with that one's number from 1,
/// or with 0. The three commands have the same response.
#[inline]
fn post_each<W>(
    out: &mut [u8],
    requests: impl Iterator<Item = W>,
    mut post: impl FnMut(W) -> Result<()>,
) -> Result<()> {
    let outcome = (1u32..)
        .zip(requests)
        .try_for_each(|(number, request)| post(request).map_err(|error| (number, error)));
    if let Some(bad_wr) = out.first_chunk_mut() {
        *bad_wr = outcome.as_ref().map_or_else(|(number, _)| *number, |()| 0).to_ne_bytes();
    }
    outcome.map_err(|(_, error)| error)
}

/// Checks what rdmavt checks when a send is posted. The rest shows in the completion.
#[inline]
fn check_send(qp: &Requester, state: QpState, wr: &SendWr, mut sges: Array<'_, Sge>) -> Result<()> {
    let Settings { kind, attributes, .. } = &qp.settings;
    let atomic = matches!(wr.opcode, WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD);
    Err(if matches!(state, QpState::RESET | QpState::INIT | QpState::RTR) {
        Error::new(ErrorKind::InvalidState, "the queue pair is not ready to send")
    } else if wr.opcode.0 > WrOpcode::ATOMIC_FETCH_AND_ADD.0 {
        unknown("the embedded device has no opcode {}", wr.opcode.0)
    } else if wr.num_sge > attributes.max_send_sge {
        unknown("the queue pair does not take {} scatter entries", wr.num_sge)
    } else if atomic && sges.next().is_none_or(|first| first.length < 8) {
        invalid("an atomic's first scatter entry must have 8 bytes")
    } else if fetches(wr.opcode)
        && *kind == QpType::RC
        && state != QpState::ERR
        && attributes.max_rd_atomic == 0
    {
        invalid("reads and atomics need an initiator depth above 0")
    } else if qp.is_full() {
        Error::new(ErrorKind::Full, "the send queue is full")
    } else {
        return Ok(());
    })
}

impl DeviceFile {
    /// # Safety
    ///
    /// The request's response must be valid, and so must the memory that it posts.
    #[inline]
    pub(super) unsafe fn post_send(&self, request: &Request<'_>) -> Result<()> {
        self.check_present()?;
        let (node, (post, requests)) = (self.node(), request.post_send()?);
        // SAFETY: the caller says so.
        let out = unsafe { memory(request.response()) }?;
        self.with_qp(post.qp_handle, |qp| {
            let state = node.tables().qp(post.qp_handle).status().state();
            let posted = post_each(out, requests, |(wr, sges)| {
                let ah = if qp.settings.kind == QpType::UD {
                    self.destination(qp, &wr)?
                } else {
                    AhAttr::default()
                };
                check_send(qp, state, &wr, sges.clone())?;
                qp.push(node, wr, sges, ah);
                Ok(())
            });
            qp.kick(node);
            posted
        })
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
    /// As for [`post_send`](Self::post_send); and the client must not be writing the ring itself.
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
        let record = tables.rq(index);
        let geometry =
            ipath::rq::geometry(record.depth.load(Relaxed), record.max_sge.load(Relaxed) as u8);
        let ring =
            Host::own(self.node()).ring(record.ring.load(Relaxed), geometry).ok_or_else(stalled)?;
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
