//! The answers to a request for an alternate path.

ib_types::open_enum! {
    /// What became of a [`Lap`](super::Lap).
    #[doc(alias = "ib_cm_apr_status")]
    pub struct AprStatus(u8) {
        /// The path is loaded.
        SUCCESS = 0,
        INVALID_COMM_ID = 1,
        /// The receiver has no alternate paths.
        UNSUPPORTED = 2,
        REJECT = 3,
        REDIRECT = 4,
        /// It is the primary path.
        IS_CURRENT = 5,
        INVALID_QPN_EECN = 6,
        INVALID_LID = 7,
        INVALID_GID = 8,
        INVALID_FLOW_LABEL = 9,
        INVALID_TCLASS = 10,
        INVALID_HOP_LIMIT = 11,
        INVALID_PACKET_RATE = 12,
        INVALID_SL = 13,
    }
}
