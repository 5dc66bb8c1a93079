//! What can be wrong with a datagram.

/// The length of a management datagram.
pub const MAD_LEN: usize = 256;

/// Why a message cannot be encoded or decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Error {
    /// There are only `len` bytes.
    #[error("a datagram has {MAD_LEN} bytes, but there are {len}")]
    Short { len: usize },
    /// The datagram, of this management `class` and `version`, is no message of version 2 of
    /// communication management.
    #[error("the datagram, of class {class:#x} version {version}, is no CM message")]
    OtherClass { class: u8, version: u8 },
    /// The `attribute` is none of [`Message`](super::Message)'s.
    #[error("CM attribute {attribute:#x} is unknown")]
    UnknownAttribute { attribute: u16 },
    /// The `value` of a `field` takes more than its `bits`.
    #[error("`{field}` is {value}, but has {bits} bits")]
    TooLarge { field: &'static str, value: u64, bits: usize },
}
