//! The address translation service: IP addresses, published as service records in the subnet
//! administrator. It serves fabrics without IPoIB. Linux publishes nothing by itself.
//!
//! ```no_run
//! use ib_at::PKey;
//! use ib_at::sa::{Client, Port};
//!
//! let port = Port::find(None, None)?;
//! ib_at::ats::publish(&Client::open(&port)?, port.gid(), PKey::DEFAULT, "192.0.2.7".parse()?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::net::{IpAddr, Ipv6Addr};

use ib_sa::{Client, Name, Query, Record, Request, ServiceRecord, Status};
use ib_types::{Gid, PKey, ServiceId};

use crate::error::error;
use crate::{Job, Result};

/// The ID of a port's first address.
pub const SERVICE_ID: ServiceId = ServiceId::new(0x1000_0ce1_0041_5453);
/// The name of the records.
pub const SERVICE_NAME: &str = "DAPL Address Translation Service";

/// The byte of the ID that numbers a port's addresses.
const SLOT_SHIFT: u32 = 24;

/// Publishes `ip` as an address of the port `gid` until it is withdrawn, and returns the record.
///
/// A port can have 256 addresses. The administrator has no way to claim a free place, so publish
/// one port's addresses one at a time.
///
/// # Errors
///
/// `InvalidInput` for an address that no port can have, such as loopback. `Other` if the port has
/// 256 already, or the administrator refuses. `TimedOut` if it does not answer.
pub fn publish(client: &Client, gid: Gid, pkey: PKey, ip: IpAddr) -> Result<ServiceRecord> {
    let ip = ip.to_canonical();
    if ip.is_multicast() || ip.is_unspecified() || ip.is_loopback() || address(data(ip)) != ip {
        return Err(error!(InvalidInput, "{ip} cannot be the address of a port"));
    }
    if let Some(record) = published(client, gid, pkey, ip)?.pop() {
        return Ok(record);
    }
    for slot in 0..=u8::MAX {
        let id = ServiceId::new(SERVICE_ID.get() | u64::from(slot) << SLOT_SHIFT);
        let place = identity(id, gid, pkey);
        match client.get(&place) {
            Ok(_) => {}
            Err(error) if error.status() == Some(Status::NO_RECORDS) => {
                let name: Name = SERVICE_NAME.parse().map_err(ib_sa::Error::from)?;
                let record = place.lease(ServiceRecord::FOREVER).name(name).data8(data(ip));
                return Ok(client.set(&record)?);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Err(error!(Other, "{gid} already has the 256 addresses that a port can"))
}

/// Undoes [`publish`], and returns whether the address was published.
///
/// # Errors
///
/// `TimedOut` if the administrator does not answer, and `Other` if it refuses.
pub fn withdraw(client: &Client, gid: Gid, pkey: PKey, ip: IpAddr) -> Result<bool> {
    let records = published(client, gid, pkey, ip.to_canonical())?;
    for record in &records {
        client.delete(&identity(record.id, record.gid, record.pkey))?;
    }
    Ok(!records.is_empty())
}

fn published(client: &Client, gid: Gid, pkey: PKey, ip: IpAddr) -> Result<Vec<ServiceRecord>> {
    let query = ServiceRecord::query().gid(gid).pkey(pkey).data8(data(ip));
    client.get_table(&query).map(ours).map_err(Into::into)
}

/// The records that claim `ip`.
pub(crate) fn owners(client: &Client, ip: IpAddr, job: &Job) -> Result<Vec<ServiceRecord>> {
    table(client, ServiceRecord::query().data8(data(ip)), job)
}

/// The addresses of a port, its first one first.
pub(crate) fn addresses(client: &Client, gid: Gid, job: &Job) -> Result<Vec<IpAddr>> {
    let records = table(client, ServiceRecord::query().gid(gid), job)?;
    Ok(records.iter().map(|record| address(record.data8)).collect())
}

fn table(client: &Client, query: Query<ServiceRecord>, job: &Job) -> Result<Vec<ServiceRecord>> {
    let request = Request::get_table(&query).map_err(ib_sa::Error::from)?;
    job.wait(client.submit(&request)).map(ours)
}

/// A query can match one ID but not a range, so other services are dropped here.
fn ours(mut records: Vec<ServiceRecord>) -> Vec<ServiceRecord> {
    records.retain(|record| record.id.get() & !(0xff << SLOT_SHIFT) == SERVICE_ID.get());
    records.sort_by_key(|record| record.id.get());
    records
}

fn identity(id: ServiceId, gid: Gid, pkey: PKey) -> Query<ServiceRecord> {
    ServiceRecord::query().id(id).gid(gid).pkey(pkey)
}

/// An IPv4 address follows twelve zeroes.
fn data(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_compatible().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn address(data: [u8; 16]) -> IpAddr {
    let ip = Ipv6Addr::from(data);
    ip.to_ipv4().map_or(ip.into(), IpAddr::V4)
}
