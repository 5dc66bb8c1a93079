//! Ports.

use ib_types::{Lid, LinkSpeed, LinkWidth, Mtu, PhysState, PortState, Rate};

use super::fields::{self, record};
use crate::abi::WirePortInfoRecord;

record! {
    /// A port of an adapter, switch or router, as the manager last saw it.
    ///
    /// A switch has its LIDs, keys and capabilities at port 0, and its links at the others.
    /// [`speed`](Self::speed) and [`rate`](Self::rate) make one value of the speed's three fields.
    ///
    /// ```
    /// use ib_sa::{LinkWidth, PortInfoRecord, Rate};
    ///
    /// let port = PortInfoRecord {
    ///     link_width_active: LinkWidth::X4,
    ///     link_speed_active: 4,
    ///     link_speed_ext_active: 2,
    ///     ..PortInfoRecord::default()
    /// };
    /// assert_eq!(port.rate(), Some(Rate::GBPS_100));
    /// ```
    #[doc(alias = "ib_portinfo_record_t")]
    pub struct PortInfoRecord: PORT_INFO_REC as WirePortInfoRecord {
        /// The port's first LID, or its switch's.
        lid: Lid = 1, in lid;
        /// The port's number.
        port_num: u8 = 1 << 1, in port_num;
        /// Unless a query sets 0x80, a port with an extended speed also reports QDR.
        options: u8 = 1 << 2, in options;
        /// The key that guards the port's settings. Only trusted requests get to read it.
        m_key: u64 = 1 << 3, in port_info.m_key;
        /// The upper half of its GIDs.
        subnet_prefix: u64 = 1 << 4, in port_info.subnet_prefix;
        /// Its first LID.
        base_lid: Lid = 1 << 5, in port_info.base_lid;
        /// The master subnet manager's LID.
        master_sm_base_lid: Lid = 1 << 6, in port_info.master_sm_base_lid;
        /// Its optional features, as in sysfs's `cap_mask`.
        capability_mask: u32 = 1 << 7, in port_info.capability_mask;
        /// 0, or the vendor's code for a fault.
        diag_code: u16 = 1 << 8, in port_info.diag_code;
        /// The seconds for which a challenged M_Key stays in force, or 0 for ever.
        m_key_lease_period: u16 = 1 << 9, in port_info.m_key_lease_period;
        /// The port at which the manager's request entered the node.
        local_port_num: u8 = 1 << 10, in port_info.local_port_num;
        /// The widths that it may use, as the OR of their [`LinkWidth`] codes.
        link_width_enabled: u8 = 1 << 11, in port_info.link_width_enabled;
        /// The widths that it can use.
        link_width_supported: u8 = 1 << 12, in port_info.link_width_supported;
        /// The width in use.
        link_width_active: LinkWidth = 1 << 13, in port_info.link_width_active[0..8];
        /// The speeds that it can use: 1 for SDR, 2 for DDR and 4 for QDR.
        link_speed_supported: u8 = 1 << 14, in port_info.state_info1[4..8];
        /// The logical state.
        port_state: PortState = 1 << 15, in port_info.state_info1[0..4];
        /// The physical state.
        phys_state: PhysState = 1 << 16, in port_info.state_info2[4..8];
        /// The physical state that it takes when the link goes down.
        link_down_def_state: PhysState = 1 << 17, in port_info.state_info2[0..4];
        /// How far the M_Key also guards reading, from 0 to 3.
        m_key_protect_bits: u8 = 1 << 18, in port_info.mkey_lmc[6..8];
        /// It answers to 2 to this power of LIDs.
        lmc: u8 = 1 << 20, in port_info.mkey_lmc[0..3];
        /// The speed in use, unless an extended one is.
        link_speed_active: u8 = 1 << 21, in port_info.link_speed[4..8];
        /// The speeds that it may use.
        link_speed_enabled: u8 = 1 << 22, in port_info.link_speed[0..4];
        /// The MTU in use.
        neighbor_mtu: Mtu = 1 << 23, in port_info.mtu_smsl[4..8];
        /// The service level on which to reach the manager.
        master_sm_sl: u8 = 1 << 24, in port_info.mtu_smsl[0..4];
        /// The data lanes that it has: 1 to 5 stand for 1, 2, 4, 8 and 15.
        vl_cap: u8 = 1 << 25, in port_info.vl_cap[4..8];
        /// How it asks to be initialised.
        init_type: u8 = 1 << 26, in port_info.vl_cap[0..4];
        /// How much it sends at high priority before low priority gets a turn, in 4 KiB.
        vl_high_limit: u8 = 1 << 27, in port_info.vl_high_limit;
        /// The size of the arbitration table for high priority.
        vl_arb_high_cap: u8 = 1 << 28, in port_info.vl_arb_high_cap;
        /// The size of that for low priority.
        vl_arb_low_cap: u8 = 1 << 29, in port_info.vl_arb_low_cap;
        /// How the manager has initialised it.
        init_type_reply: u8 = 1 << 30, in port_info.mtu_cap[4..8];
        /// The largest MTU that it can use.
        mtu_cap: Mtu = 1 << 31, in port_info.mtu_cap[0..4];
        /// How many packets in a row must expire for a lane to count as stalled.
        vl_stall_count: u8 = 1 << 32, in port_info.vl_stall_life[5..8];
        /// A packet waits at the head of a queue for at most 4.096 µs times 2 to this power.
        hoq_life: u8 = 1 << 33, in port_info.vl_stall_life[0..5];
        /// The data lanes in use, coded as `vl_cap` is.
        operational_vls: u8 = 1 << 34, in port_info.vl_enforce[4..8];
        /// Whether a switch checks the P_Keys of the packets that enter here.
        partition_enforcement_inbound: bool = 1 << 35, in port_info.vl_enforce[3..4];
        /// Whether it checks those that leave.
        partition_enforcement_outbound: bool = 1 << 36, in port_info.vl_enforce[2..3];
        /// Whether a switch drops the raw packets that enter here.
        filter_raw_inbound: bool = 1 << 37, in port_info.vl_enforce[1..2];
        /// Whether it drops those that leave.
        filter_raw_outbound: bool = 1 << 38, in port_info.vl_enforce[0..1];
        /// How many packets had a wrong M_Key.
        m_key_violations: u16 = 1 << 39, in port_info.m_key_violations;
        /// How many had a wrong P_Key.
        p_key_violations: u16 = 1 << 40, in port_info.p_key_violations;
        /// How many had a wrong Q_Key.
        q_key_violations: u16 = 1 << 41, in port_info.q_key_violations;
        /// The size of its table of GUIDs.
        guid_cap: u8 = 1 << 42, in port_info.guid_cap;
        /// Whether the manager asks its programs to join and register again.
        client_reregister: bool = 1 << 43, in port_info.subnet_timeout[7..8];
        /// Whether multicast packets with a wrong P_Key raise no trap, in 2 bits.
        mcast_pkey_trap_suppress: u8 = 1 << 44, in port_info.subnet_timeout[5..7];
        /// A packet crosses the subnet in at most 4.096 µs times 2 to this power.
        subnet_timeout: u8 = 1 << 45, in port_info.subnet_timeout[0..5];
        /// It answers the manager in at most 4.096 µs times 2 to this power.
        resp_time_value: u8 = 1 << 47, in port_info.resp_time_value[0..5];
        /// The count of physical errors above which it reports them.
        local_phy_errors: u8 = 1 << 48, in port_info.error_threshold[4..8];
        /// The same for buffer overruns.
        overrun_errors: u8 = 1 << 49, in port_info.error_threshold[0..4];
        /// The most credits that a lane may be given.
        max_credit_hint: u16 = 1 << 50, in port_info.max_credit_hint;
        /// The link's round trip, in units of 4 ns.
        link_rt_latency: u32 = 1 << 52, in port_info.link_rt_latency[0..24];
        /// More optional features.
        capability_mask2: u16 = 1 << 53, in port_info.capability_mask2;
        /// The extended speed in use: 1 for FDR, 2 for EDR, 4 for HDR, 8 for NDR, or else 0.
        link_speed_ext_active: u8 = 1 << 54, in port_info.link_speed_ext[4..8];
        /// The extended speeds that it can use.
        link_speed_ext_supported: u8 = 1 << 55, in port_info.link_speed_ext[0..4];
        /// The extended speeds that it may use.
        link_speed_ext_enabled: u8 = 1 << 57, in port_info.link_speed_ext_enabled[0..5];
        /// Not 0 if XDR is in use. A query cannot match on this or the next two.
        link_speed_ext_active2: u8, in port_info.link_rt_latency[29..31];
        /// Not 0 if it can use XDR.
        link_speed_ext_supported2: u8, in port_info.link_rt_latency[27..29];
        /// Not 0 if it may use XDR.
        link_speed_ext_enabled2: u8, in port_info.link_rt_latency[24..27];
    }
}

impl PortInfoRecord {
    /// The speed of a lane. FDR10, which only a vendor's attribute shows, reads as QDR.
    pub fn speed(&self) -> LinkSpeed {
        match (self.link_speed_ext_active2, self.link_speed_ext_active) {
            (0, 0) => LinkSpeed(self.link_speed_active.into()),
            (0, extended) => LinkSpeed(u16::from(extended) * LinkSpeed::FDR.0),
            _ => LinkSpeed::XDR,
        }
    }

    /// The rate of the link, if its width and speed make a known one. It means nothing while the
    /// port is down.
    pub fn rate(&self) -> Option<Rate> {
        Rate::of_link(self.link_width_active, self.speed())
    }
}
