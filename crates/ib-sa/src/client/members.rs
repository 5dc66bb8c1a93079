//! Who else relies on a port's membership of a multicast group.
//!
//! The administrator keeps one set of join states for each port and group, and counts nothing. So a
//! join here is counted in the client, and shown to the machine's other clients as a lock on a byte
//! of the umad device file, which needs no file of its own and ends with its process.

use std::collections::HashMap;
use std::fs::File;
use std::time::{Duration, Instant};

use ib_types::Gid;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::{Error, Result};
use crate::JoinState;

/// A port and a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) port: Gid,
    pub(super) mgid: Gid,
}

/// A client's share of one join state.
#[derive(Clone, Copy, Default)]
struct Share {
    joins: usize,
    /// Whether one of these clients added the state, so that the last of them may remove it.
    is_ours: bool,
}

/// The bytes that a key has in the device file. A state's two are at the number of its bit.
#[derive(Clone, Copy)]
enum Byte {
    Turn,
    Used(u32),
    Ours(u32),
}

/// A client's memberships.
#[derive(Default)]
pub(super) struct Members {
    shares: HashMap<(Key, u32), Share>,
    /// The umad device, if the client has one.
    pub(super) device: Option<File>,
}

impl Members {
    /// Runs `change` while no other client of the device changes this membership.
    pub(super) fn in_turn<T>(
        &mut self,
        key: Key,
        timeout: Duration,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        while self.lock(key, Byte::Turn, libc::F_WRLCK) == Err(Errno::EAGAIN) {
            if start.elapsed() >= timeout {
                let action = format!("wait for another program that joins or leaves {}", key.mgid);
                return Err(Error::io(action, Errno::ETIMEDOUT.into()));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let outcome = change(self);
        let _ = self.lock(key, Byte::Turn, libc::F_UNLCK);
        outcome
    }

    /// The states that live clients have added.
    pub(super) fn ours(&self, key: Key) -> JoinState {
        let is_ours = |&(bit, _): &(u32, JoinState)| {
            self.shares.get(&(key, bit)).is_some_and(|it| it.is_ours)
                || self.is_locked(key, Byte::Ours(bit))
        };
        bits(JoinState::all()).filter(is_ours).map(|it| it.1).collect()
    }

    /// Counts a join as `how`, before which others held the states `foreign`.
    pub(super) fn add(&mut self, key: Key, how: JoinState, foreign: JoinState) {
        for (bit, state) in bits(how) {
            let is_ours = !foreign.contains(state);
            let share = self.shares.entry((key, bit)).or_default();
            *share = Share { joins: share.joins + 1, is_ours };
            let _ = self.lock(key, Byte::Used(bit), libc::F_RDLCK);
            let kind = if is_ours { libc::F_RDLCK } else { libc::F_UNLCK };
            let _ = self.lock(key, Byte::Ours(bit), kind);
        }
    }

    /// Which of the states `how` nobody else needs. It is an error to leave, without having
    /// joined, what another needs.
    pub(super) fn unneeded(&self, key: Key, how: JoinState, has_ipoib: bool) -> Result<JoinState> {
        let mut unneeded = JoinState::empty();
        for (bit, state) in bits(how) {
            let share = self.shares.get(&(key, bit));
            let joins = share.map_or(0, |it| it.joins);
            let user = if has_ipoib && is_for_ip(key.mgid) && KERNEL_STATES.contains(state) {
                "IP over InfiniBand or rdma_cm"
            } else if self.is_locked(key, Byte::Used(bit)) {
                "another client on this machine"
            } else if share.is_some_and(|it| !it.is_ours) {
                "whoever joined first"
            } else {
                unneeded.set(state, joins <= 1);
                continue;
            };
            if joins == 0 {
                return Err(Error::InUse { mgid: key.mgid, user });
            }
        }
        Ok(unneeded)
    }

    /// Takes back one join as `how`.
    pub(super) fn remove(&mut self, key: Key, how: JoinState) {
        for (bit, _) in bits(how) {
            let Some(share) = self.shares.get_mut(&(key, bit)) else { continue };
            share.joins = share.joins.saturating_sub(1);
            if share.joins > 0 {
                continue;
            }
            // Another's state is remembered, so that leaving twice does not end it either.
            if share.is_ours {
                self.shares.remove(&(key, bit));
            }
            for byte in [Byte::Used(bit), Byte::Ours(bit)] {
                let _ = self.lock(key, byte, libc::F_UNLCK);
            }
        }
    }

    fn lock(&self, key: Key, byte: Byte, kind: i32) -> nix::Result<()> {
        let Some(device) = &self.device else { return Ok(()) };
        fcntl(device, FcntlArg::F_OFD_SETLK(&range(key, byte, kind))).map(drop)
    }

    /// Whether another client has locked `byte`.
    fn is_locked(&self, key: Key, byte: Byte) -> bool {
        let mut range = range(key, byte, libc::F_WRLCK);
        let asked = self.device.as_ref().map(|it| fcntl(it, FcntlArg::F_OFD_GETLK(&mut range)));
        matches!(asked, Some(Ok(_))) && i32::from(range.l_type) != libc::F_UNLCK
    }
}

/// The states in which the kernel joins groups.
const KERNEL_STATES: JoinState = JoinState::FULL_MEMBER.union(JoinState::SEND_ONLY_FULL_MEMBER);

/// Whether the group stands for an IPv4 or IPv6 one. The kernel lists only some of its joins of
/// these, and makes more whenever a packet is sent.
fn is_for_ip(mgid: Gid) -> bool {
    matches!(mgid.get()[2..4], [0x40 | 0x60, 0x1b])
}

/// Each state of `states`, after the number of its bit.
fn bits(states: JoinState) -> impl Iterator<Item = (u32, JoinState)> {
    let all = (0..4).map(|bit| (bit, JoinState::from_bits_truncate(1 << bit)));
    all.filter(move |it| states.contains(it.1))
}

/// Programs of any version must agree on this, so the hash is FNV-1a and not the library's.
fn range(key: Key, byte: Byte, kind: i32) -> libc::flock {
    let bytes = key.port.get().into_iter().chain(key.mgid.get());
    let hash =
        bytes.fold(0x811c_9dc5_u32, |hash, it| (hash ^ u32::from(it)).wrapping_mul(0x0100_0193));
    let offset = match byte {
        Byte::Used(bit) => bit,
        Byte::Ours(bit) => 4 + bit,
        Byte::Turn => 8,
    };
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        // It fits the 31 bits of the narrowest `off_t`.
        l_start: ((hash ^ hash >> 27) << 5 >> 1 | offset) as _,
        l_len: 1,
        l_pid: 0,
    }
}
