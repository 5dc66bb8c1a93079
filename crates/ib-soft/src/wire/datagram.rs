//! Requests on UD queue pairs.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_types::Qpn;
use ib_verbs::Grh;
use ib_verbs::abi::{QpType, Wc, WcFlags, WcOpcode};
use zerocopy::{IntoBytes, transmute};

use super::connected::{Exchange, fill};
use super::copy::Transfer;
use super::responder::Responder;
use super::visit::Visit;
use super::{Obstacle, Progress, Stop, UNREACHABLE};
use crate::limits::MULTICAST_ATTACHMENTS;
use crate::shared::records::Slot;
use crate::shared::space::Window;
use crate::{GID, LID, MTU};

impl Exchange<'_> {
    pub(super) fn attempt_datagram(&self, progress: &mut Progress) -> Result<(), Stop> {
        let (ah, qpn) = (self.message.ah, self.message.wr.ud().remote_qpn);
        if Some(self.message.len) > MTU.bytes() || !self.home.host.node.port_is_active() {
            Err(UNREACHABLE)
        } else if ah.dlid.is_multicast() && ah.is_global != 0 && qpn == Qpn::MULTICAST {
            self.multicast(progress)
        } else if ah.dlid == LID && (ah.is_global == 0 || ah.grh.dgid == GID) {
            self.deliver(Slot::of_qpn(qpn), progress)
        } else {
            Err(UNREACHABLE)
        }
    }

    /// Delivers to every attached queue pair, the sender included, going on from the last attempt.
    fn multicast(&self, progress: &mut Progress) -> Result<(), Stop> {
        let (node, ah) = (self.home.host.node, self.message.ah);
        for slot in node.space.slots().filter(|&slot| node.is_alive(slot)) {
            let Some(tables) = node.space.window(slot).map(Window::tables) else {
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
                    // The queue pair that an errand was out to has left the group since.
                    progress.abandon(node);
                }
                progress.attachments = number;
                match self.deliver((slot, qp), progress) {
                    Err(
                        stop @ (Stop::Local(_) | Stop::Wait(Obstacle::Busy | Obstacle::Errand)),
                    ) => return Err(stop),
                    _ => progress.attachments = number + 1,
                }
            }
        }
        Ok(())
    }

    fn deliver(&self, (slot, index): (Slot, u32), progress: &mut Progress) -> Result<(), Stop> {
        let (node, message) = (self.home.host.node, self.message);
        if progress.parked.is_none() && !node.is_plugged_in(slot) {
            return Err(UNREACHABLE);
        }
        let asked = message.wr.ud().remote_qkey;
        let qkey = if asked.is_controlled() { self.qp.attributes.qkey } else { asked };
        let global = message.ah.is_global != 0;
        let header = if global { transmute!(self.route_header()) } else { [0u8; Grh::LEN] };
        let wc = Wc {
            opcode: WcOpcode::RECV,
            byte_len: Grh::LEN as u32 + message.len,
            src_qp: self.qp.number,
            slid: LID,
            sl: message.ah.sl,
            wc_flags: if global { WcFlags::GRH } else { WcFlags::empty() },
            ..Wc::default()
        };
        Visit::attempt(node, (slot, index), progress, |visit, progress| {
            let responder = Responder::find(visit, index, QpType::UD)?;
            if responder.record.qkey.load(Relaxed) != qkey.get() {
                node.space.hub().bad_qkeys.0.fetch_add(1, Relaxed);
                return Err(UNREACHABLE);
            }
            responder.receive(message, wc, |receive| {
                // A datagram that does not fit is dropped, and the receive waits for the next.
                if u64::from(wc.byte_len) > receive.room() {
                    return Err(UNREACHABLE);
                }
                let (home, header, local, remote) =
                    (self.home, header.as_bytes(), message.sges, receive.sges);
                let transfer =
                    Transfer { home, header, local, remote, len: wc.byte_len, reads: false };
                fill(visit, &receive, &transfer, progress)
            })
        })
    }

    fn route_header(&self) -> Grh {
        let (route, wr) = (&self.message.ah.grh, self.message.wr);
        // The two transport headers, any immediate data, the padded payload and the checksum.
        let immediate = if wr.opcode == ib_verbs::abi::WrOpcode::SEND_WITH_IMM { 4 } else { 0 };
        let paylen = 12 + 8 + immediate + self.message.len.next_multiple_of(4) + 4;
        let class = u32::from(route.traffic_class);
        Grh {
            version_tclass_flow: (6 << 28 | class << 20 | route.flow_label & 0xf_ffff).into(),
            paylen: (paylen as u16).into(),
            next_hdr: 0x1b,
            hop_limit: route.hop_limit,
            sgid: GID,
            dgid: route.dgid,
        }
    }
}
