//! Addresses by GID (`AF_IB`). As in the kernel, they lead somewhere only on InfiniBand.

use std::net::Ipv6Addr;

use ib_cm::abi::{Address, EventKind, Family, PortSpace, SockaddrIb};
use ib_fabric::ports::is_any;
use ib_types::{Gid, PKey, ServiceId};
use ib_verbs::Result;

use super::exchange::Exchange;
use super::ids::{Id, Stage};
use super::message::{Message, refuse};
use crate::gids;

pub(super) fn is_wildcard(gid: Gid) -> bool {
    is_any(Ipv6Addr::from(gid).into())
}

impl Id {
    /// `address` with the port space that its service ID allows, as in `cma_select_ib_ps`.
    pub(super) fn bindable(&self, address: SockaddrIb) -> Result<SockaddrIb> {
        let gid = address.sib_addr;
        if !is_wildcard(gid) && (self.port.is_roce() || gid != self.port.gid) {
            return refuse(libc::ENODEV);
        }
        let mask = address.sib_sid_mask.get();
        let given = ServiceId::new(address.sib_sid.get() & mask);
        let spaces = [PortSpace::IB, PortSpace::TCP, PortSpace::UDP].into_iter();
        let mut ids = spaces
            .filter(|space| self.space == PortSpace::IB || self.space == *space)
            .map(|space| space.service_id(given.port()));
        match ids.find(|id| id.get() & mask == given.get()) {
            Some(sib_sid) => Ok(SockaddrIb { sib_sid, ..address }),
            None => refuse(libc::EPROTONOSUPPORT),
        }
    }

    /// Whether `cma_ib_acquire_dev` finds a port for a request to this listener. By GID it never
    /// does on RoCE, nor for a lookup that has neither an IP header nor the listener's GID to go by.
    pub(super) fn has_port_for(&self, request: &Message) -> bool {
        let is_placed = !self.is_datagram() || self.has_device || request.source.get().is_some();
        !self.is_by_gid() || (!self.port.is_roce() && is_placed)
    }

    /// Whether the subnet administrator has a path to its destination.
    pub(super) fn is_on_the_fabric(&self) -> bool {
        self.destination.and_then(Address::to_ib).is_none()
            || (self.gid(self.destination) == self.port.gid
                && self
                    .source
                    .and_then(Address::to_ib)
                    .is_none_or(|it| is_wildcard(it.sib_addr) || is_in_partition(it)))
    }
}

fn is_in_partition(address: SockaddrIb) -> bool {
    PKey::new(address.sib_pkey.get()).matches(PKey::DEFAULT)
}

impl Exchange<'_> {
    /// As `cma_resolve_ib_addr`, which only looks for a port on the destination's subnet.
    pub(super) fn resolve_gid(
        &mut self,
        number: u32,
        source: Option<Address>,
        destination: SockaddrIb,
    ) -> Result<()> {
        if self.ids.at(number).stage == Stage::Idle {
            let (sib_family, sib_pkey) = (Family::IB, destination.sib_pkey);
            let any = SockaddrIb { sib_family, sib_pkey, ..SockaddrIb::default() };
            self.bind(number, source.unwrap_or(any.into()))?;
        }
        let id = self.ids.at(number);
        let (Stage::Bound, Some(Address::Ib(mut source))) = (id.stage, id.source) else {
            return refuse(libc::EINVAL);
        };
        let dgid = destination.sib_addr;
        if !id.has_device {
            let mut own = gids::table(&id.port).into_iter().map(|entry| entry.gid);
            let found = match is_wildcard(dgid) {
                true => Some(Ipv6Addr::LOCALHOST.into()),
                false => own
                    .find(|gid| gid.subnet_prefix() == dgid.subnet_prefix())
                    .filter(|gid| *gid == dgid || self.member.port_is_active(id.port.adapter))
                    .filter(|_| is_in_partition(destination)),
            };
            let Some(sgid) = found.filter(|_| !self.member.is_removed()) else {
                return refuse(libc::ENODEV);
            };
            source.sib_addr = sgid;
        }
        (id.source, id.destination) = (Some(source.into()), Some(destination.into()));
        (id.stage, id.has_device) = (Stage::AddressResolved, true);
        self.ids.raise(number, EventKind::ADDR_RESOLVED, 0);
        Ok(())
    }
}
