//! GID tables: in one ioctl where the kernel has it (5.10), and otherwise a file at a time.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use ib_sys::sysfs;
use ib_types::Gid;

use crate::{GidEntry, GidKind, GidOwner, Result};
use ib_uverbs::abi::DriverId;
use ib_uverbs::abi::ioctl::{Attr, GidTableAttr, GidTableEntry as Entry, GidType, IoctlHdr};
use ib_uverbs::abi::ioctl::{OBJECT_DEVICE, QUERY_GID_TABLE, VERBS_IOCTL};

/// A path names its source GID in one byte, so later entries are out of reach.
const USABLE: usize = 256;

/// Asks an open uverbs file. The kernel refuses if it has more GIDs than there is room for here.
pub(super) fn by_ioctl(
    file: BorrowedFd<'_>,
    driver_id: DriverId,
    port: u8,
) -> io::Result<Vec<GidEntry>> {
    #[repr(C)]
    struct Query(IoctlHdr, [Attr; 3]);

    let (mut entries, mut count) = (vec![Entry::default(); USABLE], 0u64);
    let attribute = |id: GidTableAttr, len: usize, data: usize| Attr {
        attr_id: id.0,
        len: len as u16,
        data: data as u64,
        ..Attr::default()
    };
    let header = IoctlHdr {
        length: size_of::<Query>() as u16,
        object_id: OBJECT_DEVICE,
        method_id: QUERY_GID_TABLE,
        num_attrs: 3,
        driver_id,
        ..IoctlHdr::default()
    };
    let (table, counter) = (entries.as_mut_ptr(), &raw mut count);
    let room = size_of_val(&*entries);
    let attributes = [
        attribute(GidTableAttr::ENTRY_SIZE, 8, size_of::<Entry>()),
        attribute(GidTableAttr::RESP_ENTRIES, room, table.expose_provenance()),
        attribute(GidTableAttr::RESP_NUM_ENTRIES, 8, counter.expose_provenance()),
    ];
    let mut query = Query(header, attributes);
    // SAFETY: the query is as long as its header says, and both outputs have the room that it
    // claims.
    if unsafe { libc::ioctl(file.as_raw_fd(), VERBS_IOCTL as _, &raw mut query) } != 0 {
        return Err(io::Error::last_os_error());
    }

    let on_port = |entry: &&Entry| entry.port_num == u32::from(port);
    let convert = |entry: &Entry| {
        let interface = interface_name(entry.netdev_ifindex);
        let is_foreign = entry.netdev_ifindex != 0 && interface.is_none();
        Some(GidEntry {
            index: entry.gid_index.try_into().ok()?,
            gid: zerocopy::transmute!(entry.gid),
            kind: match entry.gid_type {
                GidType::IB => GidKind::InfiniBand,
                GidType::ROCE_V1 => GidKind::RoceV1,
                GidType::ROCE_V2 => GidKind::RoceV2,
                _ => return None,
            },
            interface,
            owner: if is_foreign { GidOwner::Foreign } else { GidOwner::Local },
        })
    };
    let entries = entries.iter().take(count as usize).filter(on_port);
    Ok(entries.filter_map(convert).collect())
}

fn interface_name(index: u32) -> Option<String> {
    // nix gives an empty name, and no error, for an index that does not exist.
    let name = nix::net::if_::if_indextoname(index).ok().filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().into_owned())
}

/// Reads a port's directory.
pub(super) fn from_sysfs(port: &Path) -> Result<Vec<GidEntry>> {
    let gids = sysfs::table::<Gid>(&port.join("gids"), USABLE)?;
    let ethernet = sysfs::is_ethernet(port);
    let entry = |(index, gid): (u8, Gid)| {
        let read = |what| sysfs::text(&port.join(format!("gid_attrs/{what}/{index}"))).ok();
        // An unused slot of an InfiniBand port may show the subnet's prefix.
        if gid.is_zero() || (!ethernet && gid.interface_id().get() == 0) {
            return None;
        }
        let kind = match read("types").as_deref() {
            Some("RoCE v2") => GidKind::RoceV2,
            _ if ethernet => GidKind::RoceV1,
            _ => GidKind::InfiniBand,
        };
        Some(GidEntry { interface: read("ndevs"), ..GidEntry::new(index, gid, kind) })
    };
    Ok((0..=u8::MAX).zip(gids).filter_map(entry).collect())
}
