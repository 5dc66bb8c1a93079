//! Memory that peers can reach.

mod region;
mod window;

use ib_verbs::abi::DeviceCaps;
use ib_verbs::{Access, DeviceAttributes};

pub use self::region::Region;
pub(crate) use self::region::SharedRegions;
pub(crate) use self::window::Opening;
pub use self::window::Window;
use crate::Privileges;

/// Whether the device has windows of type 1, which serve a whole zone as DAT's do.
pub(crate) fn has_windows(device: &DeviceAttributes) -> bool {
    device.max_mw > 0 && device.capabilities.contains(DeviceCaps::MEM_WINDOW)
}

fn access(privileges: Privileges) -> Access {
    let mut access = Access::empty();
    access.set(Access::REMOTE_READ, privileges.contains(Privileges::REMOTE_READ));
    access.set(Access::REMOTE_WRITE, privileges.contains(Privileges::REMOTE_WRITE));
    access
}
