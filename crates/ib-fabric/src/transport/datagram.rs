//! Requests on UD queue pairs.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_provider::Grh;
use ib_types::Qpn;
use ib_uverbs::abi::{AhAttr, Wc, WcFlags, WrOpcode};
use zerocopy::transmute;

use super::outcome::{Obstacle, Stop, UNREACHABLE};
use super::protection;
use super::transfer::Attempt;
use crate::format::RingFormat;
use crate::limits::MULTICAST_ATTACHMENTS;
use crate::shared::{Slot, Window};

impl Attempt<'_> {
    pub(super) fn datagram<F: RingFormat>(&mut self, ah: &AhAttr) -> Result<(), Stop> {
        let (port, qpn) = (self.qp.spec.port, self.wr.ud().remote_qpn);
        let dgid = (ah.is_global != 0).then_some(ah.grh.dgid);
        self.header = Some(dgid.map_or([0; Grh::LEN], |_| transmute!(self.route_header(ah))));
        if Some(self.len) > port.mtu.bytes() || !self.home.view.member.port_is_active() {
            Err(UNREACHABLE)
        } else if ah.dlid.is_multicast() && dgid.is_some() && qpn == Qpn::MULTICAST {
            self.multicast::<F>(ah)
        } else if port.reaches(ah.dlid, dgid) {
            self.deliver::<F>(ah, Slot::of_qpn(qpn))
        } else {
            Err(UNREACHABLE)
        }
    }

    /// Delivers to every attached queue pair, the sender included, going on from the last attempt.
    fn multicast<F: RingFormat>(&mut self, ah: &AhAttr) -> Result<(), Stop> {
        let member = self.home.view.member;
        for slot in member.space.slots().filter(|&slot| member.is_alive(slot)) {
            let Some(tables) = member.space.window(slot).map(Window::tables) else { continue };
            let used = tables.attachments_used.load(Acquire) as usize;
            let numbers = slot.index() as u32 * MULTICAST_ATTACHMENTS..;
            for (number, attachment) in numbers.zip(tables.attachments.iter().take(used)) {
                // Pairs with the release that completes an attachment.
                let Some(qp) = attachment.qp.load(Acquire).checked_sub(1) else { continue };
                if number < self.progress.attachments || !attachment.is_for(ah.grh.dgid, ah.dlid) {
                    continue;
                }
                if number > self.progress.attachments {
                    // The queue pair that a proxied write was out to has left the group since.
                    self.progress.abandon(member);
                }
                self.progress.attachments = number;
                match self.deliver::<F>(ah, (slot, qp)) {
                    Err(stop @ (Stop::Local(_) | Stop::Wait(Obstacle::Busy | Obstacle::Proxy))) => {
                        return Err(stop);
                    }
                    _ => self.progress.attachments = number + 1,
                }
            }
        }
        Ok(())
    }

    fn deliver<F: RingFormat>(&mut self, ah: &AhAttr, to: (Slot, u32)) -> Result<(), Stop> {
        let (member, len) = (self.home.view.member, Grh::LEN as u32 + self.len);
        let wc_flags = if ah.is_global != 0 { WcFlags::GRH } else { WcFlags::empty() };
        let wc = Wc { sl: ah.sl, wc_flags, ..self.qp.arrival(WrOpcode::SEND, len) };
        self.with_responder(to, |this, responder| {
            if !protection::has_qkey(responder.record, this.qp, this.wr) {
                member.space.header().bad_qkeys.0.fetch_add(1, Relaxed);
                return Err(UNREACHABLE);
            }
            responder.receive::<F>(this.wr, wc, |sges, rights| match protection::holds(sges, len) {
                true => this.fill((responder.guard, sges, rights), len),
                // A datagram that does not fit is dropped, and the receive waits for the next.
                false => Err(UNREACHABLE),
            })
        })
    }

    fn route_header(&self, AhAttr { grh: route, .. }: &AhAttr) -> Grh {
        // The two transport headers, any immediate data, the padded payload and the checksum.
        let immediate = if self.wr.opcode == WrOpcode::SEND_WITH_IMM { 4 } else { 0 };
        let paylen = 12 + 8 + immediate + self.len.next_multiple_of(4) + 4;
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
