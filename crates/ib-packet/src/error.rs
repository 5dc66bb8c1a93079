//! What can be wrong with a packet.

use core::fmt;

/// The result of parsing.
pub type Result<T> = core::result::Result<T, Error>;

/// Why bytes cannot be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Error {
    /// Only `len` bytes are left of the `needed`: the capture ends there, or the packet does by its
    /// own length.
    #[error("the {header} is cut short: it has {len} bytes of {needed}")]
    Truncated { header: Header, len: usize, needed: usize },
    /// A field has a value that no sound packet has, as the `reason` says.
    #[error("the {header} is malformed: {reason}")]
    Malformed { header: Header, reason: &'static str },
    /// Frames of this [`LinkType`](crate::LinkType) cannot be read.
    #[error("link type {0} is none of Ethernet, Linux cooked, raw IP, ERF and InfiniBand")]
    UnknownLink(u32),
    /// A MAD of the connection manager's class holds no message that is known.
    #[error(transparent)]
    Cm(#[from] ib_ucma::wire::Error),
}

impl Error {
    pub(crate) fn truncated(header: Header, bytes: &[u8], needed: usize) -> Self {
        Self::Truncated { header, len: bytes.len(), needed }
    }
}

macro_rules! headers {
    ($($name:ident = $text:literal,)*) => {
        /// The part of a frame that an [`Error`] is about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Header {$(
            #[doc = concat!("The ", $text, ".")]
            $name,
        )*}

        impl fmt::Display for Header {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$name => $text,)*
                })
            }
        }
    };
}

headers! {
    Erf = "ERF header",
    Cooked = "Linux cooked header",
    Ethernet = "Ethernet header",
    Vlan = "VLAN tag",
    Ip = "IP header",
    Udp = "UDP header",
    Lrh = "LRH",
    Grh = "GRH",
    Bth = "BTH",
    Rdeth = "RDETH",
    Deth = "DETH",
    Xrceth = "XRCETH",
    Feth = "FETH",
    Reth = "RETH",
    AtomicEth = "AtomicETH",
    Aeth = "AETH",
    AtomicAckEth = "AtomicAckETH",
    ImmDt = "ImmDt",
    Ieth = "IETH",
    Mad = "MAD",
    Rmpp = "RMPP header",
    Sa = "SA header",
}

/// Takes the bytes of `header` off the front of `bytes`.
#[inline]
pub(crate) fn take<const N: usize>(bytes: &mut &[u8], header: Header) -> Result<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk().ok_or(Error::truncated(header, bytes, N))?;
    *bytes = rest;
    Ok(*first)
}
