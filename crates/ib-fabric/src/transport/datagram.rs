//! Requests on UD queue pairs.

use std::net::IpAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ib_provider::Grh;
use ib_types::Qpn;
use ib_uverbs::abi::{Wc, WcFlags, WrOpcode};
use zerocopy::transmute;

use super::outcome::{Stop, UNREACHABLE};
use super::protection;
use super::transfer::Attempt;
use crate::format::RingFormat;
use crate::limits::MULTICAST_ATTACHMENTS;
use crate::port::{Address, AddressVector};
use crate::shared::{Slot, Window};

impl Attempt<'_> {
    pub(super) fn datagram<F: RingFormat>(&mut self, av: &AddressVector) -> Result<(), Stop> {
        let (port, qpn, ah) = (self.qp.spec.port, self.wr.ud().remote_qpn, &av.attr);
        let dgid = (ah.is_global != 0).then_some(ah.grh.dgid);
        self.header = Some(dgid.map_or([0; Grh::LEN], |_| self.network_header(av)));
        let is_up = self.home.view.member.port_is_active(port.adapter);
        if Some(self.len) > port.mtu.bytes() || !is_up {
            Err(UNREACHABLE)
        } else if dgid.is_some_and(|gid| port.is_group(gid, ah.dlid)) && qpn == Qpn::MULTICAST {
            self.multicast::<F>(av)
        } else {
            self.deliver::<F>(av, Slot::of_qpn(qpn), Some(port.address_of(ah.dlid, dgid)))
        }
    }

    /// Delivers to every attached queue pair, the sender included, going on from the last attempt.
    fn multicast<F: RingFormat>(&mut self, av: &AddressVector) -> Result<(), Stop> {
        let member = self.home.view.member;
        let (gid, lid) = (av.attr.grh.dgid, self.qp.spec.port.group_lid(av.attr.dlid));
        for slot in member.space.slots().filter(|&slot| member.is_alive(slot)) {
            let Some(tables) = member.space.window(slot).map(Window::tables) else { continue };
            let used = tables.attachments_used.load(Acquire) as usize;
            let numbers = slot.index() as u32 * MULTICAST_ATTACHMENTS..;
            for (number, attachment) in numbers.zip(tables.attachments.iter().take(used)) {
                // Pairs with the release that completes an attachment.
                let Some(qp) = attachment.qp.load(Acquire).checked_sub(1) else { continue };
                if number < self.progress.attachments || !attachment.is_for(gid, lid) {
                    continue;
                }
                if number > self.progress.attachments {
                    // The queue pair that a proxied write was out to has left the group since.
                    self.progress.abandon(member);
                }
                self.progress.attachments = number;
                match self.deliver::<F>(av, (slot, qp), None) {
                    Err(stop @ Stop::Local(_)) => return Err(stop),
                    Err(stop @ Stop::Wait(obstacle)) if obstacle.is_stall() => return Err(stop),
                    _ => self.progress.attachments = number + 1,
                }
            }
        }
        Ok(())
    }

    /// Unless it goes to a group, the queue pair must be at the `address`.
    fn deliver<F: RingFormat>(
        &mut self,
        av: &AddressVector,
        to: (Slot, u32),
        address: Option<Address>,
    ) -> Result<(), Stop> {
        let (member, len, ah) = (self.home.view.member, Grh::LEN as u32 + self.len, &av.attr);
        // RoCE has no service level. A ConnectX gives the kind of IP header there, and UCX reads it.
        let sl = if self.qp.spec.port.is_roce() {
            1 + u8::from(av.sgid.to_ip().is_ipv4())
        } else {
            ah.sl
        };
        let wc_flags = if ah.is_global != 0 { WcFlags::GRH } else { WcFlags::empty() };
        let wc = Wc { sl, wc_flags, ..self.qp.arrival(WrOpcode::SEND, len) };
        self.with_responder(to, |this, responder| {
            if address.is_some_and(|address| !responder.record.is_at(&address)) {
                return Err(UNREACHABLE);
            } else if !protection::has_qkey(responder.record, this.qp, this.wr) {
                member.space.header().bad_qkeys.0.fetch_add(1, Relaxed);
                return Err(UNREACHABLE);
            }
            responder.receive::<F>((this.wr, this.question), wc, |sges, rights| {
                match protection::holds(sges, len) {
                    true => this.fill((responder.guard, sges, rights), len),
                    // A datagram that does not fit is dropped, and the receive waits for the next.
                    false => Err(UNREACHABLE),
                }
            })
        })
    }

    /// The first 40 bytes of a receive: a GRH or an IPv6 header, or an IPv4 header after 20 others.
    fn network_header(&self, AddressVector { attr, sgid }: &AddressVector) -> [u8; Grh::LEN] {
        const UDP: u8 = libc::IPPROTO_UDP as u8;
        let (route, is_roce) = (attr.grh, self.qp.spec.port.is_roce());
        // Any UDP header, the two transport headers, any immediate data, the padded payload and
        // the checksum.
        let immediate = if self.wr.opcode == WrOpcode::SEND_WITH_IMM { 4 } else { 0 };
        let udp = if is_roce { 8 } else { 0 };
        let paylen = (udp + 12 + 8 + immediate + self.len.next_multiple_of(4) + 4) as u16;
        if let (true, IpAddr::V4(from), IpAddr::V4(to)) =
            (is_roce, sgid.to_ip(), route.dgid.to_ip())
        {
            let halves = |ip: u32| [(ip >> 16) as u16, ip as u16];
            let ([a, b], [c, d]) = (halves(from.to_bits()), halves(to.to_bits()));
            let (first, hops) = ([0x45, route.traffic_class], [route.hop_limit, UDP]);
            let [first, hops] = [first, hops].map(u16::from_be_bytes);
            let mut words = [first, 20 + paylen, 0, ib_sys::abi::IP_DF, hops, 0, a, b, c, d];
            let sum: u32 = words.iter().copied().map(u32::from).sum();
            words[5] = (0xffff - (sum - 1) % 0xffff - 1) as u16;
            return transmute!([[0; 10], words.map(u16::to_be)]);
        }
        let class = u32::from(route.traffic_class);
        transmute!(Grh {
            version_tclass_flow: (6 << 28 | class << 20 | route.flow_label & 0xf_ffff).into(),
            paylen: paylen.into(),
            next_hdr: if is_roce { UDP } else { Grh::NEXT_HDR },
            hop_limit: route.hop_limit,
            sgid: *sgid,
            dgid: route.dgid,
        })
    }
}
