//! Address handles and multicast groups.

use ib_types::{Gid, Lid, Rate, record};

record! {
    /// The fields of a global route header.
    #[c("ib_uverbs_global_route", size = 24)]
    pub struct GlobalRoute {
        pub dgid: Gid,
        pub flow_label: u32,
        pub sgid_index: u8,
        pub hop_limit: u8,
        pub traffic_class: u8,
        pub reserved: u8,
    }

    /// The way to a remote port.
    #[c("ib_uverbs_ah_attr", size = 32)]
    pub struct AhAttr {
        pub grh: GlobalRoute,
        pub dlid: Lid,
        pub sl: u8,
        pub src_path_bits: u8,
        pub static_rate: Rate,
        /// Non-zero if packets carry a global route header, as they must on RoCE.
        pub is_global: u8,
        pub port_num: u8,
        pub reserved: u8,
    }

    /// Creates an address handle, for UD sends.
    #[c("ib_uverbs_create_ah", size = 56, align = 8)]
    pub struct CreateAh {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The caller's own name for the object, which its events carry.
        pub user_handle: u64,
        pub pd_handle: u32,
        pub reserved: u32,
        pub attr: AhAttr,
    }

    /// The response to [`CreateAh`].
    #[c("ib_uverbs_create_ah_resp", size = 4)]
    pub struct CreateAhResp {
        pub ah_handle: u32,
    }

    /// Destroys an address handle.
    #[c("ib_uverbs_destroy_ah", size = 4)]
    pub struct DestroyAh {
        pub ah_handle: u32,
    }

    /// Makes a UD queue pair receive a group's messages.
    #[c("ib_uverbs_attach_mcast", size = 24, align = 8)]
    pub struct AttachMcast {
        pub gid: Gid,
        pub qp_handle: u32,
        pub mlid: Lid,
        pub reserved: u16,
    }

    /// Undoes [`AttachMcast`].
    #[c("ib_uverbs_detach_mcast", size = 24, align = 8)]
    pub struct DetachMcast {
        pub gid: Gid,
        pub qp_handle: u32,
        pub mlid: Lid,
        pub reserved: u16,
    }
}
