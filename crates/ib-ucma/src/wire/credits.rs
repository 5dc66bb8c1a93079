//! How two ends on iWARP agree on flow control. This is ibkit's own, and no part of any standard.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An offer to count receives, which follows the program's private data once that is padded to
/// [`limits::CONNECT`](super::limits::CONNECT) or [`limits::ACCEPT`](super::limits::ACCEPT) bytes.
///
/// Its 20 bytes are `ibkitcr`, the version 1, and the address and the key, big-endian. The passive
/// side makes an offer only in answer to one, and flow control is on if both have made one.
///
/// ```
/// use ib_ucma::wire::CreditOffer;
///
/// let offer = CreditOffer { address: 0x1000, rkey: 7 };
/// assert!(offer.to_bytes().starts_with(b"ibkitcr\x01"));
/// assert_eq!(CreditOffer::from_bytes(&offer.to_bytes()), Some(offer));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreditOffer {
    /// Where the peer is to RDMA-write each [`word`](Self::word).
    pub address: u64,
    /// The key for that.
    pub rkey: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Bytes {
    signature: [u8; 8],
    address: U64,
    rkey: U32,
}

const SIGNATURE: [u8; 8] = *b"ibkitcr\x01";

impl CreditOffer {
    /// Its bytes.
    pub fn to_bytes(self) -> [u8; 20] {
        let (address, rkey) = (self.address.into(), self.rkey.into());
        zerocopy::transmute!(Bytes { signature: SIGNATURE, address, rkey })
    }

    /// The offer that `bytes` begin with, if they begin with one of this version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (it, _) = Bytes::read_from_prefix(bytes).ok()?;
        (it.signature == SIGNATURE).then(|| Self { address: it.address.get(), rkey: it.rkey.get() })
    }

    /// The word for a count of receives: the count and then its complement, big-endian.
    pub fn word(count: u32) -> [u8; 8] {
        (u64::from(count) << 32 | u64::from(!count)).to_be_bytes()
    }

    /// The count in a word. There is none in one that is zero, or written only in part.
    pub fn count(word: [u8; 8]) -> Option<u32> {
        let count = (u64::from_be_bytes(word) >> 32) as u32;
        (Self::word(count) == word).then_some(count)
    }
}
