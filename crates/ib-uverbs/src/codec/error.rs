//! Why a command cannot be encoded or decoded.

use core::fmt;

use super::{AbiVersion, Opcode};

const EINVAL: i32 = 22;
const ENOSPC: i32 = 28;
const EOPNOTSUPP: i32 = if cfg!(any(target_arch = "mips", target_arch = "mips64")) {
    122
} else if cfg!(any(target_arch = "sparc", target_arch = "sparc64")) {
    45
} else {
    95
};

/// Why a command cannot be encoded or decoded. Lengths are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Error {
    /// No version of the ABI has this `number`.
    UnknownVersion { number: u32 },
    /// The header's `command` names nothing that `version` handles.
    UnknownCommand { command: u32, version: AbiVersion },
    /// `version` does not have the command.
    NotInVersion { opcode: Opcode, version: AbiVersion },
    /// The header's `command` has bits set that are neither its number nor the extended flag.
    StrayFlags { command: u32 },
    /// The command's `len` does not cover its headers.
    ShortHeader { len: usize, needed: usize },
    /// The headers count `declared` bytes, but the command has `len`.
    LengthMismatch { opcode: Opcode, declared: usize, len: usize },
    /// The request, with what its counts say follows it, takes more than its `len`.
    ShortRequest { opcode: Opcode, len: usize, needed: u64 },
    /// The response takes more than the `len` that there is for it.
    ShortResponse { opcode: Opcode, len: usize, needed: usize },
    /// Bytes after the request are not zero, so they ask for something unknown.
    TrailingBytes { opcode: Opcode, len: usize },
    /// The request has a `field` whose `value` breaks a rule of framing.
    InvalidField { opcode: Opcode, field: &'static str, value: u64 },
    /// The work requests claim more SGEs than the `sge_count` that the command carries.
    TooFewSges { opcode: Opcode, claimed: u64, sge_count: u32 },
    /// The command was read as the record of the `expected` command.
    WrongCommand { opcode: Opcode, expected: Opcode },
    /// The caller's buffer, of `len`, cannot hold the command.
    BufferTooSmall { opcode: Opcode, len: usize, needed: usize },
    /// A `part` of the command is longer than its header can count.
    TooLong { opcode: Opcode, part: &'static str, len: usize, max: usize },
}

impl Error {
    /// The errno that Linux gives for the same fault. Faults that only a caller can make give
    /// `EINVAL`.
    pub const fn errno(&self) -> i32 {
        match self {
            Self::UnknownVersion { .. }
            | Self::UnknownCommand { .. }
            | Self::NotInVersion { .. }
            | Self::TrailingBytes { .. } => EOPNOTSUPP,
            Self::ShortRequest { .. } | Self::ShortResponse { .. } => ENOSPC,
            _ => EINVAL,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UnknownVersion { number } => {
                write!(f, "uverbs ABI version {number} is unknown: 1 to 6 are supported")
            }
            Self::UnknownCommand { command, version } => {
                write!(f, "uverbs ABI version {version} has no command {command:#x}")
            }
            Self::NotInVersion { opcode, version } => {
                write!(f, "uverbs ABI version {version} has no {opcode:?}")
            }
            Self::StrayFlags { command } => write!(f, "command {command:#x} has unknown flag bits"),
            Self::ShortHeader { len, needed } => {
                write!(f, "the command has {len} bytes, but its headers take {needed}")
            }
            Self::LengthMismatch { opcode, declared, len } => {
                write!(f, "{opcode:?} has {len} bytes, but its header counts {declared}")
            }
            Self::ShortRequest { opcode, len, needed } => {
                write!(f, "the request of {opcode:?} has {len} bytes, but takes {needed}")
            }
            Self::ShortResponse { opcode, len, needed } => {
                write!(f, "the response of {opcode:?} has {len} bytes, but takes {needed}")
            }
            Self::TrailingBytes { opcode, len } => {
                write!(f, "{opcode:?} ends in {len} unknown bytes that are not all zero")
            }
            Self::InvalidField { opcode, field, value } => {
                write!(f, "{opcode:?} cannot have {field} = {value}")
            }
            Self::TooFewSges { opcode, claimed, sge_count } => {
                write!(
                    f,
                    "the requests of {opcode:?} claim {claimed} SGEs, but it carries {sge_count}"
                )
            }
            Self::WrongCommand { opcode, expected } => {
                write!(f, "the command is {opcode:?}, not {expected:?}")
            }
            Self::BufferTooSmall { opcode, len, needed } => {
                write!(f, "{opcode:?} takes {needed} bytes, but the buffer has {len}")
            }
            Self::TooLong { opcode, part, len, max } => {
                write!(f, "the {part} of {opcode:?} has {len} bytes, but at most {max} fit")
            }
        }
    }
}

impl core::error::Error for Error {}
