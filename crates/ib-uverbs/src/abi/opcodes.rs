//! The numbers of the commands.

/// The bits of [`CmdHdr::command`](super::CmdHdr::command) that hold the number.
pub const CMD_COMMAND_MASK: u32 = 0xff;
/// The bit of [`CmdHdr::command`](super::CmdHdr::command) that marks an extended command.
pub const CMD_FLAG_EXTENDED: u32 = 1 << 31;

ib_types::open_enum! {
    /// The number of a plain command, from ABI version 3 on. Some were never given a record or a
    /// handler.
    #[doc(alias = "ib_uverbs_write_cmds")]
    pub struct Cmd(u32) {
        GET_CONTEXT = 0,
        QUERY_DEVICE = 1,
        QUERY_PORT = 2,
        ALLOC_PD = 3,
        DEALLOC_PD = 4,
        CREATE_AH = 5,
        MODIFY_AH = 6,
        QUERY_AH = 7,
        DESTROY_AH = 8,
        REG_MR = 9,
        REG_SMR = 10,
        REREG_MR = 11,
        QUERY_MR = 12,
        DEREG_MR = 13,
        ALLOC_MW = 14,
        BIND_MW = 15,
        DEALLOC_MW = 16,
        CREATE_COMP_CHANNEL = 17,
        CREATE_CQ = 18,
        RESIZE_CQ = 19,
        DESTROY_CQ = 20,
        POLL_CQ = 21,
        PEEK_CQ = 22,
        REQ_NOTIFY_CQ = 23,
        CREATE_QP = 24,
        QUERY_QP = 25,
        MODIFY_QP = 26,
        DESTROY_QP = 27,
        POST_SEND = 28,
        POST_RECV = 29,
        ATTACH_MCAST = 30,
        DETACH_MCAST = 31,
        CREATE_SRQ = 32,
        MODIFY_SRQ = 33,
        QUERY_SRQ = 34,
        DESTROY_SRQ = 35,
        POST_SRQ_RECV = 36,
        OPEN_XRCD = 37,
        CLOSE_XRCD = 38,
        CREATE_XSRQ = 39,
        OPEN_QP = 40,
    }

    /// The number of an extended command, without [`CMD_FLAG_EXTENDED`].
    pub struct ExCmd(u32) {
        QUERY_DEVICE = 1,
        CREATE_CQ = 18,
        CREATE_QP = 24,
        MODIFY_QP = 26,
        CREATE_FLOW = 50,
        DESTROY_FLOW = 51,
        CREATE_WQ = 52,
        MODIFY_WQ = 53,
        DESTROY_WQ = 54,
        CREATE_RWQ_IND_TBL = 55,
        DESTROY_RWQ_IND_TBL = 56,
        MODIFY_CQ = 57,
    }
}
