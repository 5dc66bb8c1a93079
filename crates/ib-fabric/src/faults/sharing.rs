//! Faults that one member has set for those that join after it, and the log of them all.

use std::sync::atomic::Ordering::Relaxed;

use ib_provider::{Error, ErrorKind, Result};

use super::script::Script;
use crate::limits;
use crate::member::Member;
use crate::shared::{MemberId, PATIENTLY, SharedFaults};

/// Tells one setting of the shared faults from the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sharing(u32);

fn locked<T>(member: &Member, work: impl FnOnce(&SharedFaults) -> Result<T>) -> Result<T> {
    let shared = &member.space.header().faults;
    let text = "a process that is stopped holds the fabric's shared faults";
    let held = member.acquire(&shared.lock, PATIENTLY);
    let _held = held.ok_or_else(|| Error::new(ErrorKind::TimedOut, text))?;
    work(shared)
}

impl Sharing {
    pub(super) fn start(member: &Member, script: &Script) -> Result<Self> {
        let text = script.to_string();
        if text.len() > limits::SHARED_FAULT_BYTES {
            let limit = "shared faults take up to {} bytes as text, and these take {}";
            return Err(Error::out_of_bounds(limit, limits::SHARED_FAULT_BYTES, text.len()));
        }
        locked(member, |shared| {
            shared.script.clear();
            shared.script.append(&text);
            shared.log.clear();
            shared.is_log_full.store(0, Relaxed);
            shared.owner.store(member.id.0, Relaxed);
            Ok(Self(shared.generation.fetch_add(1, Relaxed).wrapping_add(1)))
        })
    }

    /// Withdraws the faults that `member` has shared, if any.
    pub(super) fn stop(member: &Member) {
        let _ =
            member.space.header().faults.owner.compare_exchange(member.id.0, 0, Relaxed, Relaxed);
    }

    /// Those of a living member, for one that joins.
    pub(super) fn find(member: &Member) -> Result<Option<(Self, Script)>> {
        let owner = MemberId(member.space.header().faults.owner.load(Relaxed));
        if owner.0 == 0 || member.is_gone(owner) {
            return Ok(None);
        }
        locked(member, |shared| {
            Ok(Some((Self(shared.generation.load(Relaxed)), shared.script.read().parse()?)))
        })
    }

    pub(super) fn append(self, member: &Member, line: &str) {
        let appended = locked(member, |shared| {
            Ok(shared.generation.load(Relaxed) != self.0 || shared.log.append(line))
        });
        if !appended.unwrap_or(false) {
            member.space.header().faults.is_log_full.store(1, Relaxed);
        }
    }

    /// `None` if other faults have been shared since.
    pub(super) fn log(self, member: &Member) -> Result<Option<String>> {
        locked(member, |shared| {
            let is_current = shared.generation.load(Relaxed) == self.0;
            if is_current && shared.is_log_full.load(Relaxed) != 0 {
                let text = "more shared faults have fired than the fabric could log";
                return Err(Error::new(ErrorKind::Exhausted, text));
            }
            Ok(is_current.then(|| shared.log.read()))
        })
    }
}
