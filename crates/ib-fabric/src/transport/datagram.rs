//! Requests on UD queue pairs.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_provider::Grh;
use ib_types::Qpn;
use ib_uverbs::abi::{AhAttr, Wc, WcFlags, WrOpcode};
use zerocopy::transmute;

use super::guard::{PeerGuard, Progress};
use super::outcome::{Obstacle, Stop, UNREACHABLE};
use super::protection;
use super::responder::Responder;
use super::settings::Settings;
use super::transfer::Message;
use crate::format::RingFormat;
use crate::limits::MULTICAST_ATTACHMENTS;
use crate::shared::records::Slot;
use crate::shared::space::Window;

pub(super) struct Datagram<'a> {
    pub(super) qp: &'a Settings,
    pub(super) message: &'a Message<'a>,
    pub(super) ah: &'a AhAttr,
}

impl Datagram<'_> {
    pub(super) fn attempt<F: RingFormat>(&self, progress: &mut Progress) -> Result<(), Stop> {
        let (Self { ah, message, .. }, port) = (self, self.qp.spec.port);
        let (qpn, dgid) = (message.wr.ud().remote_qpn, (ah.is_global != 0).then_some(ah.grh.dgid));
        if Some(message.len) > port.mtu.bytes() || !message.home.view.member.port_is_active() {
            Err(UNREACHABLE)
        } else if ah.dlid.is_multicast() && dgid.is_some() && qpn == Qpn::MULTICAST {
            self.multicast::<F>(progress)
        } else if port.reaches(ah.dlid, dgid) {
            self.deliver::<F>(Slot::of_qpn(qpn), progress)
        } else {
            Err(UNREACHABLE)
        }
    }

    /// Delivers to every attached queue pair, the sender included, going on from the last attempt.
    fn multicast<F: RingFormat>(&self, progress: &mut Progress) -> Result<(), Stop> {
        let (member, ah) = (self.message.home.view.member, self.ah);
        for slot in member.space.slots().filter(|&slot| member.is_alive(slot)) {
            let Some(tables) = member.space.window(slot).map(Window::tables) else {
                continue;
            };
            let used = tables.attachments_used.load(Acquire) as usize;
            let numbers = slot.index() as u32 * MULTICAST_ATTACHMENTS..;
            for (number, attachment) in numbers.zip(tables.attachments.iter().take(used)) {
                // Pairs with the release that completes an attachment.
                let Some(qp) = attachment.qp.load(Acquire).checked_sub(1) else {
                    continue;
                };
                if number < progress.attachments || !attachment.is_for(ah.grh.dgid, ah.dlid) {
                    continue;
                }
                if number > progress.attachments {
                    // The queue pair that a proxied write was out to has left the group since.
                    progress.abandon(member);
                }
                progress.attachments = number;
                match self.deliver::<F>((slot, qp), progress) {
                    Err(stop @ (Stop::Local(_) | Stop::Wait(Obstacle::Busy | Obstacle::Proxy))) => {
                        return Err(stop);
                    }
                    _ => progress.attachments = number + 1,
                }
            }
        }
        Ok(())
    }

    fn deliver<F: RingFormat>(
        &self,
        (slot, index): (Slot, u32),
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        let (member, message) = (self.message.home.view.member, self.message);
        if progress.parked.is_none() && !member.is_plugged_in(slot) {
            return Err(UNREACHABLE);
        }
        let asked = message.wr.ud().remote_qkey;
        let qkey = if asked.is_controlled() { self.qp.attributes.qkey } else { asked };
        let global = self.ah.is_global != 0;
        let header = if global { transmute!(self.route_header()) } else { [0u8; Grh::LEN] };
        let message = Message { header: &header, len: Grh::LEN as u32 + message.len, ..*message };
        let wc_flags = if global { WcFlags::GRH } else { WcFlags::empty() };
        let wc = Wc { sl: self.ah.sl, wc_flags, ..self.qp.arrival(WrOpcode::SEND, message.len) };
        PeerGuard::attempt(member, (slot, index), progress, |guard, progress| {
            let responder =
                Responder::admit(guard, (guard.view.tables().qp(index), index), self.qp)?;
            if responder.record.qkey.load(Relaxed) != qkey.get() {
                member.space.header().bad_qkeys.0.fetch_add(1, Relaxed);
                return Err(UNREACHABLE);
            }
            responder.receive::<F>(message.wr, wc, |sges, rights| {
                // A datagram that does not fit is dropped, and the receive waits for the next.
                if !protection::holds(sges, message.len) {
                    return Err(UNREACHABLE);
                }
                message.fill((guard, sges, rights), progress)
            })
        })
    }

    fn route_header(&self) -> Grh {
        let (route, wr) = (&self.ah.grh, self.message.wr);
        // The two transport headers, any immediate data, the padded payload and the checksum.
        let immediate = if wr.opcode == WrOpcode::SEND_WITH_IMM { 4 } else { 0 };
        let paylen = 12 + 8 + immediate + self.message.len.next_multiple_of(4) + 4;
        let class = u32::from(route.traffic_class);
        Grh {
            version_tclass_flow: (6 << 28 | class << 20 | route.flow_label & 0xf_ffff).into(),
            paylen: (paylen as u16).into(),
            next_hdr: 0x1b,
            hop_limit: route.hop_limit,
            sgid: self.qp.spec.port.gid,
            dgid: route.dgid,
        }
    }
}
