//! The records through which one process's faults reach the others.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use nix::time::ClockId;

/// The bits of [`Cut::flags`]: packets from its member are lost, or those to it.
pub(crate) const OUTBOUND: u32 = 1;
pub(crate) const INBOUND: u32 = 2;
/// The cut ends when its member's faults are replaced.
pub(crate) const OF_PLAN: u32 = 4;

/// A partition between its member and some peers.
#[repr(C)]
pub(crate) struct Cut {
    /// When it heals, on the monotonic clock. It is stored last.
    until: AtomicU64,
    /// The [key](process_key) of the peers, or 0 for all.
    pub(crate) peer: AtomicU64,
    pub(crate) flags: AtomicU32,
}

/// Unlike an `Instant`, this means the same to every process.
fn nanoseconds_in(time: Duration) -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
    now.saturating_add(time).as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Cut {
    pub(crate) fn is_in_force(&self) -> bool {
        // Pairs with the release in `start`.
        let until = self.until.load(Acquire);
        until != 0 && nanoseconds_in(Duration::ZERO) < until
    }

    pub(crate) fn start(&self, peer: u64, flags: u32, length: Duration) {
        self.peer.store(peer, Relaxed);
        self.flags.store(flags, Relaxed);
        self.until.store(nanoseconds_in(length), Release);
    }

    pub(crate) fn heal(&self) {
        self.until.store(0, Relaxed);
    }
}

/// FNV-1a. It is spelled out so that every process and every release agree on it.
pub(crate) fn hash(text: &str) -> u64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// What stands for a process's number or its name.
pub(crate) fn process_key(name: &str) -> u64 {
    name.parse::<u32>().map_or_else(|_| hash(name) | 1 << 63, u64::from)
}

/// Text that any process may append to.
#[repr(C)]
pub(crate) struct Text<const N: usize> {
    len: AtomicU32,
    bytes: [AtomicU8; N],
}

/// Each call needs the lock that guards the text.
impl<const N: usize> Text<N> {
    pub(crate) fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    /// False if it does not fit.
    pub(crate) fn append(&self, text: &str) -> bool {
        let start = self.len.load(Relaxed) as usize;
        let Some(room) = self.bytes.get(start..start + text.len()) else { return false };
        room.iter().zip(text.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
        // A writer that dies before this has appended nothing.
        self.len.store((start + text.len()) as u32, Release);
        true
    }

    pub(crate) fn read(&self) -> String {
        let used = self.bytes.iter().take(self.len.load(Acquire) as usize);
        String::from_utf8_lossy(&Vec::from_iter(used.map(|byte| byte.load(Relaxed)))).into()
    }
}
