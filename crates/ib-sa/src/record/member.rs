//! Multicast memberships.

use ib_types::{Gid, Lid, Mtu, PKey, QKey, Rate};

use super::{FieldError, Record, bits, select, selected, selector};
use crate::abi::WireMcMember;
use crate::query::host_form;
use crate::{Attribute, JoinState};

host_form! {
    /// A multicast group, and one port's membership of it.
    #[doc(alias = "ib_sa_mcmember_rec", alias = "MCMemberRecord")]
    pub struct McMemberRecord {
        /// The group. Joining with zero makes a new one.
        mgid: Gid = 1;
        /// The member.
        port_gid: Gid = 1 << 1;
        /// The key that the group's datagrams carry.
        qkey: QKey = 1 << 2;
        /// The group's LID.
        mlid: Lid = 1 << 3;
        /// The largest payload.
        mtu: Mtu = 0b11 << 4, selected by mtu_selector;
        /// The traffic class.
        traffic_class: u8 = 1 << 6;
        /// The partition.
        pkey: PKey = 1 << 7;
        /// The rate that every member must sustain.
        rate: Rate = 0b11 << 8, selected by rate_selector;
        /// A packet takes at most 4.096 µs times 2 to this power.
        packet_life_time: u8 = 0b11 << 10, selected by packet_life_time_selector;
        /// The service level, of 4 bits.
        sl: u8 = 1 << 12;
        /// The flow label, of 20 bits.
        flow_label: u32 = 1 << 13;
        /// The hop limit.
        hop_limit: u8 = 1 << 14;
        /// How far the group reaches, as in IPv6: 2 is the subnet.
        scope: u8 = 1 << 15;
        /// How the port belongs to it.
        join_state: JoinState = 1 << 16;
        /// Whether another port joined on its behalf.
        proxy_join: bool = 1 << 17;
    }
}

impl Record for McMemberRecord {
    const ATTRIBUTE: Attribute = Attribute::MCMEMBER_REC;
    type Wire = WireMcMember;

    fn from_wire(wire: &WireMcMember) -> Self {
        let flow = wire.sl_flow_hop.get();
        Self {
            mgid: wire.mgid,
            port_gid: wire.portgid,
            qkey: QKey::new(wire.qkey.get()),
            mlid: Lid::new(wire.mlid.get()),
            mtu_selector: selector(wire.mtu),
            mtu: Mtu(selected(wire.mtu)),
            traffic_class: wire.tclass,
            pkey: PKey::new(wire.pkey.get()),
            rate_selector: selector(wire.rate),
            rate: Rate(selected(wire.rate)),
            packet_life_time_selector: selector(wire.pkt_life),
            packet_life_time: selected(wire.pkt_life),
            sl: (flow >> 28) as u8,
            flow_label: flow >> 8 & 0xf_ffff,
            hop_limit: flow as u8,
            scope: wire.scope_state >> 4,
            join_state: JoinState::from_bits_truncate(wire.scope_state),
            proxy_join: wire.proxy_join >> 7 != 0,
        }
    }

    fn to_wire(&self) -> Result<WireMcMember, FieldError> {
        let flow = u32::from(bits("sl", self.sl, 4)?) << 28
            | bits("flow_label", self.flow_label, 20)? << 8
            | u32::from(self.hop_limit);
        Ok(WireMcMember {
            mgid: self.mgid,
            portgid: self.port_gid,
            qkey: self.qkey.get().into(),
            mlid: self.mlid.get().into(),
            mtu: select("mtu", self.mtu_selector, self.mtu.0)?,
            tclass: self.traffic_class,
            pkey: self.pkey.get().into(),
            rate: select("rate", self.rate_selector, self.rate.0)?,
            pkt_life: select(
                "packet_life_time",
                self.packet_life_time_selector,
                self.packet_life_time,
            )?,
            sl_flow_hop: flow.into(),
            scope_state: bits("scope", self.scope, 4)? << 4
                | bits("join_state", self.join_state.bits(), 4)?,
            proxy_join: u8::from(self.proxy_join) << 7,
            ..WireMcMember::default()
        })
    }
}
