//! What is kept about an outstanding send, in the eight bytes beside its buffer and its tag.

use crate::abi::{SendFlags, Wc, WcOpcode, WcStatus};

/// Beside a request's own flags: it has ended, and waits for the requests before it.
const ENDED: u8 = 0x80;
const SIGNALLED: u8 = SendFlags::SIGNALED.bits() as u8;
const _: () = assert!(SendFlags::all().bits() < ENDED as u32);

/// What a send's completion reports, since the device gives none for an unsignalled one, and may
/// give that of a signalled one too early.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct SendNote {
    /// The length, or after a failure the vendor's code.
    detail: u32,
    opcode: u8,
    flags: u8,
    status: u16,
}

impl SendNote {
    #[inline(always)]
    pub(super) fn new(opcode: WcOpcode, len: u32, flags: SendFlags) -> Self {
        Self { detail: len, opcode: opcode.0 as u8, flags: flags.bits() as u8, status: 0 }
    }

    /// Whether it is under way and unsignalled, so that the completion of any later request ends
    /// it. A read or an atomic never is.
    #[inline(always)]
    pub(super) fn ends_with_a_later_one(self) -> bool {
        self.flags & (SIGNALLED | ENDED) == 0
    }

    pub(super) fn has_ended(self) -> bool {
        self.flags & ENDED != 0
    }

    #[inline(always)]
    pub(super) fn opcode(self) -> WcOpcode {
        WcOpcode(self.opcode.into())
    }

    /// The length of a send that has not failed.
    #[inline(always)]
    pub(super) fn len(self) -> u32 {
        self.detail
    }

    /// Records how it has ended.
    pub(super) fn end(&mut self, status: WcStatus, vendor_err: u32) {
        self.flags |= ENDED;
        if status != WcStatus::SUCCESS {
            self.status = status.0.try_into().unwrap_or(WcStatus::GENERAL_ERR.0 as u16);
            self.detail = vendor_err;
        }
    }

    /// The completion of one that has ended.
    pub(super) fn completion(self) -> Wc {
        let wc =
            Wc { status: WcStatus(self.status.into()), opcode: self.opcode(), ..Wc::default() };
        match wc.status {
            WcStatus::SUCCESS => Wc { byte_len: self.detail, ..wc },
            _ => Wc { vendor_err: self.detail, ..wc },
        }
    }
}
