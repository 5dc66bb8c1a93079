//! A side's region: making it, filling it and checking it.

use std::ops::Range;

use anyhow::{Context, Result};
use ibkit::transfer::kind::PeerWritable;
use ibkit::transfer::{Domain, Region, RegionBuilder, RemoteRegion};

use crate::perf::run::{Role, Run};
use crate::perf::worker::Payload;

/// A program's own pages start at a multiple of this, as those that a device allocates do.
const ALIGNMENT: usize = 4096;

pub(super) enum Memory {
    /// The leader's, or the follower's if that is read.
    Owned(Region),
    Written(Region<PeerWritable>),
}

impl Memory {
    /// In the source, each page is the message that has its number.
    pub(super) fn new(domain: &Domain, run: &Run, role: Role) -> Result<Self> {
        let mut region = match (role, run.options.pull) {
            (Role::Follower, false) => {
                return make(domain.region().writable(), run).map(Self::Written);
            }
            (Role::Leader, true) => return make(domain.region(), run).map(Self::Owned),
            (Role::Follower, true) => make(domain.region().readable(), run)?,
            (Role::Leader, false) => make(domain.region(), run)?,
        };
        let (payload, size) = (Payload::of(run), run.size.bytes());
        payload.write_body(&mut region[..size]);
        for page in 0..run.pages as usize {
            region.copy_within(..size, page * size);
            payload.write_ends(page as u64, &mut region[page * size..][..size]);
        }
        Ok(Self::Owned(region))
    }

    pub(super) fn remote(&self) -> RemoteRegion {
        match self {
            Self::Owned(region) => region.remote(),
            Self::Written(region) => region.remote(),
        }
    }

    /// Whether every byte of each page is that of the source's page in `origins`.
    pub(super) fn holds(&self, run: &Run, origins: &[usize]) -> Result<bool> {
        let (payload, size) = (Payload::of(run), run.size.bytes());
        let (mut expected, mut found) = (vec![0; size], vec![0; size]);
        payload.write_body(&mut expected);
        for (page, &origin) in origins.iter().enumerate() {
            match self {
                Self::Owned(region) => found.copy_from_slice(&region[page * size..][..size]),
                Self::Written(region) => region.read_at(page * size, &mut found)?,
            }
            payload.write_ends(origin as u64, &mut expected);
            if found != expected {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn make<K>(builder: RegionBuilder<K>, run: &Run) -> Result<Region<K>> {
    let len = usize::try_from(run.region())?;
    Ok(if run.options.own_memory {
        builder.register(Aligned::zeroed(len)?).map_err(ibkit::Error::from)?
    } else if run.options.huge_pages {
        builder.allocate_huge(len)?
    } else {
        builder.allocate(len)?
    })
}

/// Bytes from the program's allocator.
struct Aligned(Vec<u8>, Range<usize>);

impl Aligned {
    fn zeroed(len: usize) -> Result<Self> {
        let mut bytes = Vec::<u8>::new();
        let reserved = bytes.try_reserve_exact(len.saturating_add(ALIGNMENT));
        reserved.with_context(|| format!("cannot allocate {len} bytes"))?;
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        while bytes.len() < start + len {
            bytes.extend_from_slice(&[0; ALIGNMENT][..ALIGNMENT.min(start + len - bytes.len())]);
        }
        Ok(Self(bytes, start..start + len))
    }
}

impl AsMut<[u8]> for Aligned {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0[self.1.clone()]
    }
}
