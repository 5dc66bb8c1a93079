//! GID tables: in one ioctl where the kernel has it (5.10), and otherwise a file at a time.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use ib_types::Gid;

use super::sysfs;
use crate::abi::DriverId;
use crate::abi::ioctl::{Attr, IoctlHdr, OBJECT_DEVICE, VERBS_IOCTL};
use crate::{GidEntry, GidKind, GidOwner, Result};
use abi::{Entry, GidType, TableAttribute};

/// The parts of the uverbs ioctl that read a GID table: `<rdma/ib_user_ioctl_cmds.h>` and
/// `<rdma/ib_user_ioctl_verbs.h>`.
pub mod abi {
    ib_types::record! {
        /// A GID in use.
        #[c("ib_uverbs_gid_entry", size = 32, align = 8)]
        pub struct Entry {
            pub gid: [u64; 2],
            pub gid_index: u32,
            pub port_num: u32,
            pub gid_type: GidType,
            pub netdev_ifindex: u32,
        }
    }

    ib_types::open_enum! {
        /// `IB_UVERBS_GID_TYPE_*`.
        pub struct GidType(u32) {
            IB = 0,
            ROCE_V1 = 1,
            ROCE_V2 = 2,
        }

        /// `UVERBS_ATTR_QUERY_GID_TABLE_*`.
        pub struct TableAttribute(u16) {
            ENTRY_SIZE = 0,
            RESP_ENTRIES = 2,
            RESP_NUM_ENTRIES = 3,
        }
    }

    /// `UVERBS_METHOD_QUERY_GID_TABLE`, a method of the device object.
    pub const QUERY_GID_TABLE: u16 = 5;
}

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
    let attribute = |id: TableAttribute, len: usize, data: usize| Attr {
        attr_id: id.0,
        len: len as u16,
        data: data as u64,
        ..Attr::default()
    };
    let header = IoctlHdr {
        length: size_of::<Query>() as u16,
        object_id: OBJECT_DEVICE,
        method_id: abi::QUERY_GID_TABLE,
        num_attrs: 3,
        driver_id,
        ..IoctlHdr::default()
    };
    let (table, counter) = (entries.as_mut_ptr(), &raw mut count);
    let room = size_of_val(&*entries);
    let attributes = [
        attribute(TableAttribute::ENTRY_SIZE, 8, size_of::<Entry>()),
        attribute(TableAttribute::RESP_ENTRIES, room, table.expose_provenance()),
        attribute(TableAttribute::RESP_NUM_ENTRIES, 8, counter.expose_provenance()),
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
    let mut name = [0u8; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the function requires.
    if index == 0 || unsafe { libc::if_indextoname(index, name.as_mut_ptr().cast()) }.is_null() {
        return None;
    }
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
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
