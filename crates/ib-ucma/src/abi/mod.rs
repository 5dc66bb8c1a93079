//! The records and numbers of the kernel's rdma_cm device: `<rdma/rdma_user_cm.h>` as of Linux
//! 7.3, and the socket addresses in it.
//!
//! A record has its C name without `rdma_ucm_`, and fields keep their C names. Padding is spelled
//! out and must be sent as zero, which [`Default`] does.

mod address;
mod enums;
mod records;
mod text;

pub use ib_sa::abi::{PathRecData, PathUse, UserPathRec, UserServiceRec};

pub use self::{address::*, enums::*, records::*, text::AddressError};

/// The version of the ABI, unchanged since Linux 2.6.25.
pub const ABI_VERSION: u32 = 4;
/// The room for private data in a command or an event. A message carries less.
pub const MAX_PRIVATE_DATA: usize = 256;
/// The room for a service's name, which needs no terminating zero.
pub const IB_SERVICE_NAME_SIZE: usize = 64;
/// The Q_Key of every id in the [`UDP`](PortSpace::UDP) port space.
#[doc(alias = "RDMA_UDP_QKEY")]
pub const UDP_QKEY: ib_types::QKey = ib_types::QKey::new(0x0123_4567);
