//! Multicast memberships.

use ib_types::{Gid, Lid, Mtu, PKey, QKey, Rate};

use super::fields::{self, record};
use crate::abi::{JoinState, WireMcMember};

record! {
    /// A multicast group, and one port's membership of it.
    #[doc(alias = "ib_sa_mcmember_rec", alias = "ibv_sa_mcmember_rec", alias = "MCMemberRecord")]
    pub struct McMemberRecord: MCMEMBER_REC as WireMcMember {
        /// The group. Joining with zero makes a new one.
        mgid: Gid = 1, in mgid;
        /// The member.
        port_gid: Gid = 1 << 1, in portgid;
        /// The key that the group's datagrams carry.
        qkey: QKey = 1 << 2, in qkey;
        /// The group's LID.
        mlid: Lid = 1 << 3, in mlid;
        /// The largest payload.
        mtu: Mtu = 0b11 << 4, selected by mtu_selector, in mtu;
        /// The traffic class.
        traffic_class: u8 = 1 << 6, in tclass;
        /// The partition.
        pkey: PKey = 1 << 7, in pkey;
        /// The rate that every member must sustain.
        rate: Rate = 0b11 << 8, selected by rate_selector, in rate;
        /// A packet takes at most 4.096 µs times 2 to this power.
        packet_life_time: u8 = 0b11 << 10, selected by packet_life_time_selector, in pkt_life;
        /// The service level, of 4 bits.
        sl: u8 = 1 << 12, in sl_flow_hop[28..32];
        /// The flow label, of 20 bits.
        flow_label: u32 = 1 << 13, in sl_flow_hop[8..28];
        /// The hop limit.
        hop_limit: u8 = 1 << 14, in sl_flow_hop[0..8];
        /// How far the group reaches, as in IPv6: 2 is the subnet.
        scope: u8 = 1 << 15, in scope_state[4..8];
        /// How the port belongs to it.
        join_state: JoinState = 1 << 16, in scope_state[0..4];
        /// Whether another port joined on its behalf.
        proxy_join: bool = 1 << 17, in proxy_join[7..8];
    }
}
