//! The headers in front of every command, and the events that are read from file descriptors.

use ib_types::record;

use super::EventType;

record! {
    /// The start of every command.
    #[c("ib_uverbs_cmd_hdr", size = 8)]
    pub struct CmdHdr {
        pub command: u32,
        /// Plain: the whole command in 4-byte words. Extended: the core request alone in 8-byte
        /// words.
        pub in_words: u16,
        /// Plain: the whole response in 4-byte words. Extended: the core response alone in 8-byte
        /// words.
        pub out_words: u16,
    }

    /// The second header of an extended command.
    #[c("ib_uverbs_ex_cmd_hdr", size = 16, align = 8)]
    pub struct ExCmdHdr {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The driver's data in 8-byte words.
        pub provider_in_words: u16,
        /// The driver's response in 8-byte words.
        pub provider_out_words: u16,
        pub cmd_hdr_reserved: u32,
    }

    /// One read from the asynchronous event file.
    #[c("ib_uverbs_async_event_desc", size = 16, align = 8)]
    pub struct AsyncEventDesc {
        /// The `user_handle` of the object, or the number of the port.
        pub element: u64,
        pub event_type: EventType,
        pub reserved: u32,
    }

    /// One read from a completion channel.
    #[c("ib_uverbs_comp_event_desc", size = 8, align = 8)]
    pub struct CompEventDesc {
        /// The `user_handle` of the CQ.
        pub cq_handle: u64,
    }
}
