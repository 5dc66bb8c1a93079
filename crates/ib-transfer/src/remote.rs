//! The descriptor of a peer's region.

use std::sync::Arc;

use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::adapter::MOST_ADAPTERS;

const MAGIC: [u8; 4] = *b"IBRR";
const VERSION: u8 = 1;
/// In place of a distance.
const ABSENT: u8 = u8::MAX;

/// What a peer needs in order to reach a [`Region`](crate::Region): its address, and its keys on
/// each adapter. It is cheap to clone, and holds across reconnections for as long as the region lives.
///
/// With the `serde` feature it is serialised as its [bytes](Self::to_bytes).
///
/// ```
/// # let domain = ib_transfer::Domain::open("", &ib_soft::Fabric::private()?.devices())?;
/// let region = domain.region().readable().allocate(8192)?;
/// let remote = ib_transfer::RemoteRegion::from_bytes(&region.remote().to_bytes())?;
/// assert!(remote.size() == 8192 && !remote.is_writable());
/// # Ok::<(), ib_transfer::Error>(())
/// ```
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
#[debug("RemoteRegion({} bytes, {:?})", self.size(), _0.rights)]
pub struct RemoteRegion(pub(crate) Arc<Layout>);

/// How a region is registered, with its local keys or its remote ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) domain: u64,
    pub(crate) address: u64,
    pub(crate) len: u64,
    /// Each piece but the last has 2 to the power of this many bytes.
    pub(crate) shift: u8,
    pub(crate) rights: Rights,
    /// An adapter that had been removed has none.
    pub(crate) adapters: Vec<Option<Keys>>,
}

/// What peers may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Rights {
    Nothing,
    Read,
    ReadAndWrite,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Keys {
    /// From the memory to this adapter.
    pub(crate) distance: u8,
    pub(crate) by_piece: Vec<u32>,
}

impl Layout {
    pub(crate) fn pieces(&self) -> u64 {
        self.len.div_ceil(1 << self.shift)
    }

    pub(crate) fn on(&self, adapter: usize) -> Option<&Keys> {
        self.adapters.get(adapter)?.as_ref()
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: u8,
    rights: u8,
    shift: u8,
    adapters: u8,
    domain: U64,
    address: U64,
    len: U64,
}

impl RemoteRegion {
    /// The length in bytes.
    pub fn size(&self) -> u64 {
        self.0.len
    }

    /// Whether peers may write it, and not only read it.
    pub fn is_writable(&self) -> bool {
        self.0.rights == Rights::ReadAndWrite
    }

    /// Its byte form, at version 1. Numbers are big-endian.
    ///
    /// | Bytes | Hold |
    /// |--:|---|
    /// | 4, 1 | `IBRR`, and the version |
    /// | 1 | what peers may do: 0 nothing, 1 read, 2 read and write |
    /// | 1 | the binary logarithm of a piece's length |
    /// | 1 | the number of adapters |
    /// | 8, 8, 8 | the domain's id, the address and the length |
    /// | for each adapter: 1 | its distance from the memory, or 255 if it has no keys |
    /// | then for each piece: 4 | the key |
    pub fn to_bytes(&self) -> Vec<u8> {
        let Layout { domain, address, len, shift, rights, ref adapters } = *self.0;
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            rights: rights as u8,
            shift,
            adapters: adapters.len() as u8,
            domain: domain.into(),
            address: address.into(),
            len: len.into(),
        };
        let mut bytes = header.as_bytes().to_vec();
        for keys in adapters {
            bytes.push(keys.as_ref().map_or(ABSENT, |it| it.distance));
            bytes.extend(keys.iter().flat_map(|it| &it.by_piece).flat_map(|key| key.to_be_bytes()));
        }
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Further bytes are ignored.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if they are no whole descriptor, and `Unsupported` for a later version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let short = || Error::invalid("the region's descriptor is cut short");
        match bytes.strip_prefix(&MAGIC) {
            None => return Err(Error::invalid("the bytes are no descriptor of a region")),
            Some(&[version, ..]) if version != VERSION => {
                let text = "the region's descriptor has version {}, but this program reads {}";
                let versions = [version.into(), VERSION.into()];
                return Err(Error::with_numbers(ErrorKind::Unsupported, text, versions));
            }
            Some(_) => {}
        }
        let (header, mut rest) = Header::read_from_prefix(bytes).map_err(|_| short())?;
        let mut layout =
            header.layout().ok_or(Error::invalid("the region's descriptor is damaged"))?;
        let pieces = usize::try_from(layout.pieces()).map_err(|_| short())?;
        for _ in 0..header.adapters {
            let distance = *rest.split_off_first().ok_or_else(short)?;
            let count = if distance == ABSENT { 0 } else { pieces };
            let keys;
            (keys, rest) = <[U32]>::ref_from_prefix_with_elems(rest, count).map_err(|_| short())?;
            let by_piece = keys.iter().map(|key| key.get()).collect();
            layout.adapters.push((distance != ABSENT).then_some(Keys { distance, by_piece }));
        }
        Ok(Self(Arc::new(layout)))
    }
}

impl Header {
    fn layout(&self) -> Option<Layout> {
        let (domain, address, len) = (self.domain.get(), self.address.get(), self.len.get());
        let rights =
            *[Rights::Nothing, Rights::Read, Rights::ReadAndWrite].get(self.rights as usize)?;
        let is_sane = (12..64).contains(&self.shift)
            && usize::from(self.adapters) <= MOST_ADAPTERS
            && address.checked_add(len).is_some();
        is_sane.then(|| Layout {
            domain,
            address,
            len,
            shift: self.shift,
            rights,
            adapters: vec![],
        })
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for RemoteRegion {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_bytes().serialize(serializer)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for RemoteRegion {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(&Vec::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
