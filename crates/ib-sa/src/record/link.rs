//! Links.

use ib_types::Lid;

use super::fields::{self, record};
use crate::abi::WireLink;

record! {
    /// One direction of a cable. All the ports of a switch go by the LID of its port 0.
    ///
    /// OpenSM masks the LIDs of a query with the subnet's LMC. Where that is not 0, it finds no
    /// link of a switch whose LID has any of those bits set: fetch them all, and filter.
    #[doc(alias = "ib_link_record_t")]
    pub struct LinkRecord: LINK_REC as WireLink {
        /// The LID at the near end.
        from_lid: Lid = 1, in from_lid;
        /// The port's number there.
        from_port_num: u8 = 1 << 1, in from_port_num;
        /// The port's number at the far end.
        to_port_num: u8 = 1 << 2, in to_port_num;
        /// The LID there.
        to_lid: Lid = 1 << 3, in to_lid;
    }
}
