//! The records and numbers of the Linux uverbs ABI: `<rdma/ib_user_verbs.h>` as of Linux 7.3.
//!
//! A record has its C name without `ib_uverbs_`, and searching these docs for the C name finds it.
//! Fields keep their C names. Padding is spelled out and must be sent as zero, which [`Default`]
//! does. A flexible array at the end of a C struct has no field here: [`codec`](crate::codec)
//! handles what follows a record.
//!
//! Enums and flags keep the numbers that they do not know, so nothing is lost between a decode and
//! an encode.

mod address;
mod cq;
mod device;
mod enums;
mod flags;
mod flow;
mod header;
pub mod ioctl;
pub mod legacy;
mod memory;
mod opcodes;
mod qp;
mod srq;
mod work;
mod wq;

pub use self::{address::*, cq::*, device::*, enums::*, flags::*, flow::*, header::*};
pub use self::{memory::*, opcodes::*, qp::*, srq::*, work::*, wq::*};

/// The longest name of a device, with its terminating zero.
pub const DEVICE_NAME_MAX: usize = 64;
/// The largest `log_ind_tbl_size` of an [`ExCreateRwqIndTable`].
pub const MAX_LOG_IND_TBL_SIZE: u32 = 13;
/// The most specs in one flow rule.
pub const FLOW_SPEC_SUPPORT_LAYERS: u8 = 10;
/// The bits of [`Access`] that a driver may ignore.
pub const ACCESS_OPTIONAL_RANGE: u32 = 0x3ff << 20;
