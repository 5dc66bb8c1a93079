//! The BTH's opcodes, and the headers that each brings.

use core::fmt;

use crate::error::Header;

ib_types::open_enum! {
    /// The top three bits of an [`Opcode`], in place.
    pub struct Transport(u8) {
        RC = 0x00,
        UC = 0x20,
        RD = 0x40,
        UD = 0x60,
        /// A notice of congestion.
        CNP = 0x80,
        XRC = 0xa0,
    }

    /// The low five bits of an [`Opcode`].
    pub struct Operation(u8) {
        SEND_FIRST = 0x00,
        SEND_MIDDLE = 0x01,
        SEND_LAST = 0x02,
        SEND_LAST_WITH_IMMEDIATE = 0x03,
        SEND_ONLY = 0x04,
        SEND_ONLY_WITH_IMMEDIATE = 0x05,
        RDMA_WRITE_FIRST = 0x06,
        RDMA_WRITE_MIDDLE = 0x07,
        RDMA_WRITE_LAST = 0x08,
        RDMA_WRITE_LAST_WITH_IMMEDIATE = 0x09,
        RDMA_WRITE_ONLY = 0x0a,
        RDMA_WRITE_ONLY_WITH_IMMEDIATE = 0x0b,
        RDMA_READ_REQUEST = 0x0c,
        RDMA_READ_RESPONSE_FIRST = 0x0d,
        RDMA_READ_RESPONSE_MIDDLE = 0x0e,
        RDMA_READ_RESPONSE_LAST = 0x0f,
        RDMA_READ_RESPONSE_ONLY = 0x10,
        ACKNOWLEDGE = 0x11,
        ATOMIC_ACKNOWLEDGE = 0x12,
        COMPARE_SWAP = 0x13,
        FETCH_ADD = 0x14,
        /// Only RD has it.
        RESYNC = 0x15,
        SEND_LAST_WITH_INVALIDATE = 0x16,
        SEND_ONLY_WITH_INVALIDATE = 0x17,
        FLUSH = 0x1c,
        ATOMIC_WRITE = 0x1d,
    }
}

/// What a packet does, and on which transport.
///
/// ```
/// use ib_packet::{Opcode, Operation, Transport};
///
/// let opcode = Opcode(0x64);
/// assert_eq!((opcode.transport(), opcode.operation()), (Transport::UD, Some(Operation::SEND_ONLY)));
/// assert_eq!(format!("{opcode}, {}", Opcode(0xe1)), "UD_SEND_ONLY, opcode 0xe1");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(alias = "IB_OPCODE")]
pub struct Opcode(pub u8);

impl Opcode {
    /// Its transport.
    #[inline]
    pub const fn transport(self) -> Transport {
        Transport(self.0 & 0xe0)
    }

    /// Its operation. A notice of congestion has none, nor has an opcode that is reserved or a
    /// manufacturer's own.
    #[inline]
    pub const fn operation(self) -> Option<Operation> {
        let code = self.0 & 0x1f;
        let exists = match self.transport() {
            Transport::RC | Transport::XRC => matches!(code, 0..=0x14 | 0x16 | 0x17 | 0x1c | 0x1d),
            Transport::UC => code <= 0x0b,
            Transport::RD => matches!(code, 0..=0x15 | 0x1c),
            Transport::UD => matches!(code, 0x04 | 0x05),
            _ => false,
        };
        if exists { Some(Operation(code)) } else { None }
    }

    /// Whether `header` follows its BTH.
    #[inline]
    pub(crate) fn has(self, header: Header) -> bool {
        use Operation as Op;
        let (transport, Some(op)) = (self.transport(), self.operation()) else { return false };
        let is_response =
            (Op::RDMA_READ_RESPONSE_FIRST.0..=Op::ATOMIC_ACKNOWLEDGE.0).contains(&op.0);
        match header {
            Header::Rdeth => transport == Transport::RD,
            Header::Deth => matches!(transport, Transport::RD | Transport::UD) && !is_response,
            Header::Xrceth => transport == Transport::XRC && !is_response,
            Header::Feth => op == Op::FLUSH,
            Header::Reth => matches!(
                op,
                Op::RDMA_WRITE_FIRST
                    | Op::RDMA_WRITE_ONLY
                    | Op::RDMA_WRITE_ONLY_WITH_IMMEDIATE
                    | Op::RDMA_READ_REQUEST
                    | Op::FLUSH
                    | Op::ATOMIC_WRITE
            ),
            Header::AtomicEth => matches!(op, Op::COMPARE_SWAP | Op::FETCH_ADD),
            Header::Aeth => is_response && op != Op::RDMA_READ_RESPONSE_MIDDLE,
            Header::AtomicAckEth => op == Op::ATOMIC_ACKNOWLEDGE,
            Header::ImmDt => matches!(
                op,
                Op::SEND_LAST_WITH_IMMEDIATE
                    | Op::SEND_ONLY_WITH_IMMEDIATE
                    | Op::RDMA_WRITE_LAST_WITH_IMMEDIATE
                    | Op::RDMA_WRITE_ONLY_WITH_IMMEDIATE
            ),
            Header::Ieth => {
                matches!(op, Op::SEND_LAST_WITH_INVALIDATE | Op::SEND_ONLY_WITH_INVALIDATE)
            }
            _ => false,
        }
    }
}

/// As the kernel names it, without `IB_OPCODE_`.
impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.operation(), self.0) {
            (Some(operation), _) => write!(f, "{:?}_{operation:?}", self.transport()),
            // InfiniBand's, and RoCE v2's.
            (None, 0x80 | 0x81) => f.write_str("CNP"),
            (None, other) => write!(f, "opcode {other:#04x}"),
        }
    }
}
