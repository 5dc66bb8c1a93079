//! Subnet managers.

use ib_types::{Guid, Lid};

use super::fields::{self, record};
use crate::abi::{SmState, WireSmInfoRecord};

record! {
    /// A subnet manager: the master, or one that stands by.
    #[doc(alias = "ib_sminfo_record_t", alias = "SMInfoRecord")]
    pub struct SmInfoRecord: SM_INFO_REC as WireSmInfoRecord {
        /// The LID of its port.
        lid: Lid = 1, in lid;
        /// The GUID of its port.
        guid: Guid = 1 << 2, in sm_info.guid;
        /// The key by which managers trust each other, or 0 where the administrator hides it.
        sm_key: u64 = 1 << 3, in sm_info.sm_key;
        /// A count that rises while it works.
        act_count: u32 = 1 << 4, in sm_info.act_count;
        /// Up to 15. The highest becomes the master.
        priority: u8 = 1 << 5, in sm_info.pri_state[4..8];
        /// Its part in the subnet.
        state: SmState = 1 << 6, in sm_info.pri_state[0..4];
    }
}
