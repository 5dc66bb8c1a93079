//! The front door to ibkit: it finds devices, picks their providers and re-exports the layers.
//!
//! ```
//! use ibkit::{Devices, QpOptions};
//!
//! let context = Devices::system_or_embedded().open()?;
//! println!("using {}", context.device().name());
//! let connection = context.create_pd()?.create_connection(&QpOptions::rc())?;
//! println!("connect to {}", connection.address()?);
//! # Ok::<(), ibkit::Error>(())
//! ```
//!
//! The objects are those of [`ib_verbs`], whose documentation shows them in use.

mod devices;
mod providers;

pub use devices::Devices;
pub use ib_at as at;
#[cfg(feature = "rdmacore")]
pub use ib_rdmacore as rdmacore;
pub use ib_sa as sa;
#[cfg(feature = "soft")]
pub use ib_soft as soft;
pub use ib_types::{Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PKey, Psn, QKey, Qpn, Rate};
pub use ib_verbs::*;
