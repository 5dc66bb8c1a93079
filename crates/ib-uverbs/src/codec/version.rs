//! The versions of the uverbs ABI.

use core::fmt;

use super::Error;

/// A version of the uverbs ABI, as `/sys/class/infiniband_verbs/abi_version` gives it. Linux has
/// had 6 since 2006.
///
/// ```
/// use ib_uverbs::codec::AbiVersion;
///
/// assert_eq!(AbiVersion::new(6), Ok(AbiVersion::V6));
/// assert!(!AbiVersion::V2.has_completion_channels());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[doc(alias = "IB_USER_VERBS_ABI_VERSION", alias = "abi_ver")]
pub enum AbiVersion {
    /// The first.
    V1 = 1,
    /// Destroying a CQ, QP or SRQ reports how many of its events were read.
    V2,
    /// The commands are renumbered, and completion channels replace a context's one completion
    /// file.
    V3,
    /// Creating a QP reports its capacities, and modifying an SRQ loses `max_sge`.
    V4,
    /// The response to creating a QP is padded to 32 bytes.
    V5,
    /// Creating an SRQ reports its capacities. XRC and the extended commands were added without a
    /// new number.
    #[default]
    V6,
}

impl AbiVersion {
    /// Every version, oldest first.
    pub const ALL: &[Self] = &[Self::V1, Self::V2, Self::V3, Self::V4, Self::V5, Self::V6];

    /// The version with this number.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownVersion`] unless it is from 1 to 6.
    pub const fn new(number: u32) -> Result<Self, Error> {
        match number {
            1..=6 => Ok(Self::ALL[number as usize - 1]),
            _ => Err(Error::UnknownVersion { number }),
        }
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self as u32
    }

    /// Whether completion channels exist. Without them, all CQs of a context report to one file
    /// that comes with it.
    #[inline]
    pub const fn has_completion_channels(self) -> bool {
        self.get() > 2
    }
}

impl fmt::Display for AbiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
