//! Paths.

use ib_types::{Gid, Lid, Mtu, PKey, Rate, ServiceId};

use super::{FieldError, Record, bits, select, selected, selector};
use crate::Attribute;
use crate::abi::{UserPathRec, WirePath};
use crate::query::host_form;

host_form! {
    /// One way through the fabric from a port to another: all that a queue pair needs to know.
    #[doc(alias = "ib_sa_path_rec", alias = "ibv_sa_path_rec")]
    pub struct PathRecord {
        /// The service that the path is for, which may decide its quality of service.
        service_id: ServiceId = 0b11;
        /// The destination port.
        dgid: Gid = 1 << 2;
        /// The source port.
        sgid: Gid = 1 << 3;
        /// The destination's LID. With an LMC, each of a port's LIDs may take another way.
        dlid: Lid = 1 << 4;
        /// The source's LID.
        slid: Lid = 1 << 5;
        /// Whether it is for raw packets, which have no transport header.
        raw_traffic: bool = 1 << 6;
        /// The global route header's flow label, of 20 bits.
        flow_label: u32 = 1 << 8;
        /// The global route header's hop limit. Up to 1, the path stays in the subnet.
        hop_limit: u8 = 1 << 9;
        /// The global route header's traffic class.
        traffic_class: u8 = 1 << 10;
        /// Whether it also works backwards.
        reversible: bool = 1 << 11;
        /// In a query, the most paths to return for each pair of ports, up to 127.
        numb_path: u8 = 1 << 12;
        /// The partition.
        pkey: PKey = 1 << 13;
        /// The class of service, of 12 bits.
        qos_class: u16 = 1 << 14;
        /// The service level, of 4 bits.
        sl: u8 = 1 << 15;
        /// The largest payload.
        mtu: Mtu = 0b11 << 16, selected by mtu_selector;
        /// The rate of the slowest link.
        rate: Rate = 0b11 << 18, selected by rate_selector;
        /// A packet takes at most 4.096 µs times 2 to this power.
        packet_life_time: u8 = 0b11 << 20, selected by packet_life_time_selector;
        /// Its rank among the paths of a reply. 0 is the best.
        preference: u8 = 1 << 22;
    }
}

impl PathRecord {
    /// The same path as the destination sees it.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self { dgid: self.sgid, sgid: self.dgid, dlid: self.slid, slid: self.dlid, ..*self }
    }
}

impl Record for PathRecord {
    const ATTRIBUTE: Attribute = Attribute::PATH_REC;
    type Wire = WirePath;

    #[inline]
    fn from_wire(wire: &WirePath) -> Self {
        let (flow, qos) = (wire.flowlabel_hoplimit.get(), wire.qosclass_sl.get());
        Self {
            service_id: wire.service_id,
            dgid: wire.dgid,
            sgid: wire.sgid,
            dlid: Lid::new(wire.dlid.get()),
            slid: Lid::new(wire.slid.get()),
            raw_traffic: flow >> 31 != 0,
            flow_label: flow >> 8 & 0xf_ffff,
            hop_limit: flow as u8,
            traffic_class: wire.tclass,
            reversible: wire.reversible_numpath >> 7 != 0,
            numb_path: wire.reversible_numpath & 0x7f,
            pkey: PKey::new(wire.pkey.get()),
            qos_class: qos >> 4,
            sl: qos as u8 & 0xf,
            mtu_selector: selector(wire.mtu),
            mtu: Mtu(selected(wire.mtu)),
            rate_selector: selector(wire.rate),
            rate: Rate(selected(wire.rate)),
            packet_life_time_selector: selector(wire.packetlifetime),
            packet_life_time: selected(wire.packetlifetime),
            preference: wire.preference,
        }
    }

    fn to_wire(&self) -> Result<WirePath, FieldError> {
        let flow = u32::from(self.raw_traffic) << 31
            | bits("flow_label", self.flow_label, 20)? << 8
            | u32::from(self.hop_limit);
        let qos = bits("qos_class", self.qos_class, 12)? << 4 | u16::from(bits("sl", self.sl, 4)?);
        Ok(WirePath {
            service_id: self.service_id,
            dgid: self.dgid,
            sgid: self.sgid,
            dlid: self.dlid.get().into(),
            slid: self.slid.get().into(),
            flowlabel_hoplimit: flow.into(),
            tclass: self.traffic_class,
            reversible_numpath: u8::from(self.reversible) << 7
                | bits("numb_path", self.numb_path, 7)?,
            pkey: self.pkey.get().into(),
            qosclass_sl: qos.into(),
            mtu: select("mtu", self.mtu_selector, self.mtu.0)?,
            rate: select("rate", self.rate_selector, self.rate.0)?,
            packetlifetime: select(
                "packet_life_time",
                self.packet_life_time_selector,
                self.packet_life_time,
            )?,
            preference: self.preference,
            reserved: [0; 6],
        })
    }
}

/// The kernel's form has no service ID and no QoS class.
impl From<PathRecord> for UserPathRec {
    fn from(path: PathRecord) -> Self {
        Self {
            dgid: path.dgid,
            sgid: path.sgid,
            dlid: path.dlid.get().into(),
            slid: path.slid.get().into(),
            raw_traffic: path.raw_traffic.into(),
            flow_label: path.flow_label.into(),
            reversible: path.reversible.into(),
            mtu: path.mtu.0.into(),
            pkey: path.pkey.get().into(),
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            numb_path: path.numb_path,
            sl: path.sl,
            mtu_selector: path.mtu_selector,
            rate_selector: path.rate_selector,
            rate: path.rate,
            packet_life_time_selector: path.packet_life_time_selector,
            packet_life_time: path.packet_life_time,
            preference: path.preference,
        }
    }
}

/// An MTU code beyond a byte becomes 255, which is no MTU either.
impl From<UserPathRec> for PathRecord {
    fn from(path: UserPathRec) -> Self {
        Self {
            service_id: ServiceId::default(),
            dgid: path.dgid,
            sgid: path.sgid,
            dlid: Lid::new(path.dlid.get()),
            slid: Lid::new(path.slid.get()),
            raw_traffic: path.raw_traffic != 0,
            flow_label: path.flow_label.get(),
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            reversible: path.reversible != 0,
            numb_path: path.numb_path,
            pkey: PKey::new(path.pkey.get()),
            qos_class: 0,
            sl: path.sl,
            mtu_selector: path.mtu_selector,
            mtu: Mtu(path.mtu.try_into().unwrap_or(u8::MAX)),
            rate_selector: path.rate_selector,
            rate: path.rate,
            packet_life_time_selector: path.packet_life_time_selector,
            packet_life_time: path.packet_life_time,
            preference: path.preference,
        }
    }
}
