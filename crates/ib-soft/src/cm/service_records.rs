//! Looking a service up in the subnet administrator's records, which the environment supplies.

use ib_cm::abi::{EventKind, Family, IbService, IbServiceFlags, SockaddrIb, UserServiceRec};
use ib_types::PKey;
use ib_verbs::Result;

use super::exchange::Exchange;
use super::ids::Stage;
use super::message::refuse;
use crate::ServiceEntry;
use crate::environment::ENVIRONMENT;

/// A lease that never ends.
const FOR_EVER: u32 = u32::MAX;

fn matches(entry: &ServiceEntry, wanted: &IbService) -> bool {
    // The kernel ends the name within its field.
    let name = wanted.service_name[..ServiceEntry::MAX_NAME].split(|byte| *byte == 0).next();
    (!wanted.flags.contains(IbServiceFlags::ID) || entry.id().get() == wanted.service_id)
        && (!wanted.flags.contains(IbServiceFlags::NAME) || name == Some(entry.name().as_bytes()))
}

impl Exchange<'_> {
    /// As `rdma_resolve_ib_service`. The first record becomes the id's destination.
    pub(super) fn resolve_service(&mut self, number: u32, wanted: &IbService) -> Result<()> {
        let id = self.ids.at(number);
        if id.stage != Stage::Bound {
            return refuse(libc::EINVAL);
        } else if id.port.is_roce() {
            return refuse(libc::EOPNOTSUPP);
        }
        let record = |entry: &ServiceEntry| {
            let mut record = UserServiceRec {
                id: entry.id(),
                gid: id.port.gid,
                pkey: PKey::DEFAULT.get().into(),
                lease: FOR_EVER.into(),
                ..UserServiceRec::default()
            };
            record.name[..entry.name().len()].copy_from_slice(entry.name().as_bytes());
            record
        };
        let known = ENVIRONMENT.services.as_ref().map_err(Clone::clone)?;
        let found = Vec::from_iter(known.iter().filter(|it| matches(it, wanted)).map(record));
        let (event, status) = match found.first() {
            _ if !self.member.port_is_active(id.port.adapter) => {
                (EventKind::ADDRINFO_ERROR, -libc::ETIMEDOUT)
            }
            None => (EventKind::ADDRINFO_ERROR, -libc::ENODATA),
            Some(&UserServiceRec { id: sib_sid, gid: sib_addr, pkey: sib_pkey, .. }) => {
                let blank = SockaddrIb { sib_family: Family::IB, ..SockaddrIb::default() };
                id.destination = Some(SockaddrIb { sib_sid, sib_addr, sib_pkey, ..blank }.into());
                (id.stage, id.services) = (Stage::ServiceResolved, found);
                (EventKind::ADDRINFO_RESOLVED, 0)
            }
        };
        self.ids.raise(number, event, status);
        Ok(())
    }
}
