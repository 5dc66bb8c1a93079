//! What is kept about an outstanding send, in the eight bytes beside its buffer and its tag.

use crate::abi::{Wc, WcOpcode, WcStatus};

/// What can end a send, or that something has.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Progress {
    /// Only its own completion ends it.
    #[default]
    Signalled,
    /// The completion of any later request ends it too. It is never a read or an atomic.
    Unsignalled,
    /// It has ended, and waits for the requests before it.
    Ended,
}

/// What a send's completion reports, since the device gives none for an unsignalled one, and may
/// give that of a signalled one too early.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct SendNote {
    /// The length, or after a failure the vendor's code.
    detail: u32,
    opcode: u8,
    pub(super) progress: Progress,
    status: u16,
}

impl SendNote {
    #[inline(always)]
    pub(super) fn new(opcode: WcOpcode, len: u32, signalled: bool) -> Self {
        let progress = if signalled { Progress::Signalled } else { Progress::Unsignalled };
        Self { detail: len, opcode: opcode.0 as u8, progress, status: 0 }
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
        self.progress = Progress::Ended;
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
