//! Multicast groups by IP address or GID. Every group exists, so a join only has to name it.

use ib_cm::abi::{Address, EventKind, EventResp, UDP_QKEY, UdParam};
use ib_cm::wire::group_gid;
use ib_types::{Gid, Lid, Qpn};
use ib_verbs::{Path, QpType, Result};

use super::exchange::Exchange;
use super::ids::{Event, Group, Stage};
use super::message::refuse;

/// Groups may share a LID, since the device delivers by GID too.
fn group_lid(gid: Gid) -> Lid {
    let hash =
        gid.get().iter().fold(0u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    Lid::new(Lid::MULTICAST_BASE.get() + (hash % 0x3fff) as u16)
}

impl Exchange<'_> {
    /// Returns the membership's number. With a wildcard address, the group is a new one.
    pub(super) fn join(&mut self, number: u32, uid: u64, address: Address) -> Result<u32> {
        let (group, id) = (self.ids.next_number(), self.ids.at(number));
        let (ip, by_gid) = (address.socket_addr().ip(), address.to_ib().is_some());
        let is_ready = matches!(id.stage, Stage::Bound | Stage::AddressResolved);
        if id.qp_type != QpType::UD || !is_ready || (by_gid && id.port.is_roce()) {
            return refuse(libc::EINVAL);
        }
        let fresh =
            0xff12_a01b_ffff << 80 | u128::from(self.member.id().0) << 32 | u128::from(group);
        let gid = if ip.is_unspecified() {
            Gid::new(fresh.to_be_bytes())
        } else if by_gid || id.port.is_roce() {
            // As in `cma_set_mgid`, and in `cma_iboe_set_mgid` for RoCE v2.
            ip.into()
        } else {
            group_gid(ip, id.space)
        };
        let lid = if id.port.is_roce() { Lid::default() } else { group_lid(gid) };
        let ah_attr = Path::new(id.port.number, lid).via(id.route_to(gid)).into();
        let param =
            UdParam { qp_num: Qpn::MULTICAST, qkey: UDP_QKEY, ah_attr, ..UdParam::default() };
        let record = match self.member.port_is_active(id.port.adapter) {
            true => EventResp { event: EventKind::MULTICAST_JOIN, param, ..EventResp::default() },
            false => {
                let status = -libc::ETIMEDOUT as u32;
                EventResp { event: EventKind::MULTICAST_ERROR, status, ..EventResp::default() }
            }
        };
        self.ids.groups.insert(group, Group { id: number, events_reported: 0 });
        let record = EventResp { uid, id: group, ..record };
        self.ids.queue(Event { id: number, group: Some(group), record });
        Ok(group)
    }

    /// Returns how many of the membership's events were read.
    pub(super) fn leave(&mut self, channel: i32, group: u32) -> Result<u32> {
        let Some(&Group { id, events_reported }) = self.ids.groups.get(&group) else {
            return refuse(libc::ENOENT);
        };
        self.ids.find(channel, id)?;
        self.ids.groups.remove(&group);
        self.ids.withdraw(channel, |event| event.group == Some(group));
        Ok(events_reported)
    }
}
