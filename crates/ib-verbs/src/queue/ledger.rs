//! The accounts of one CQ: which buffers are with the device, and how much room is left.
//!
//! Every request takes a slot, and with it a CQ entry, because even an unsignalled one completes
//! if it fails. Its id is the slot's index under a stamp that is never repeated while it matters,
//! so an id that the device reports is either the slot's current one or matches nothing.

use std::sync::{Arc, Weak};

use ib_types::Qpn;

use super::Completion;
use crate::abi::{QpState, Wc, WcFlags, WcOpcode, WcStatus};
use crate::control::KnownState;
use crate::{Buffer, Error, ErrorKind, QpControl, Result};

const INDEX_BITS: u32 = 24;
/// The most requests that one CQ tracks. The index of all ones is left unused.
pub(super) const MAX_SLOTS: u32 = (1 << INDEX_BITS) - 1;
/// The id of a free slot, whose index is no slot's.
const FREE: u64 = u64::MAX;
const NONE: u32 = u32::MAX;

struct Slot {
    id: u64,
    /// The caller's tag; in a free slot, the index of the next free one.
    tag: u64,
    buffer: Buffer,
    account: u32,
    is_send: bool,
}

/// What a send's completion reports, since the device gives none for an unsignalled one.
#[derive(Clone, Copy, Default)]
pub(super) struct SendNote {
    pub(super) opcode: WcOpcode,
    pub(super) len: u32,
    /// The slot of the queue's next send.
    next: u32,
}

impl SendNote {
    pub(super) fn new(opcode: WcOpcode, len: u32) -> Self {
        Self {
            opcode,
            len,
            next: NONE,
        }
    }
}

/// One work queue that completes on this CQ.
pub(super) struct Account {
    depth: u32,
    outstanding: u32,
    /// The ends of the list of outstanding sends.
    oldest: u32,
    newest: u32,
    /// Whether the newest send is unsignalled, so that it takes another to release it.
    open_ended: bool,
    /// Whether the queue is destroyed, so that its requests are flushed and it is then reused.
    closed: bool,
    /// The stamp of the last sweep that visited it.
    swept: u64,
    owner: Option<Owner>,
}

/// The queue pair of an account. An SRQ has none.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) number: Qpn,
    pub(super) state: KnownState,
    pub(super) reliable: bool,
    pub(super) control: Weak<QpControl>,
}

/// What [`Ledger::settle`] made of a completion.
pub(super) enum Settled {
    /// It completes this request.
    Own(Completion),
    /// It shows that this earlier, unsignalled send succeeded. Present it again.
    Earlier(Completion),
    /// It names no outstanding request.
    Stale,
}

#[derive(Default)]
pub(super) struct Ledger {
    slots: Vec<Slot>,
    /// Runs parallel to `slots`.
    notes: Vec<SendNote>,
    first_free: u32,
    capacity: u32,
    /// How many more requests may be posted. At least that many slots are free.
    credits: u32,
    stamp: u64,
    /// The stamp as it was at the last [`sweep`](Self::sweep).
    swept: u64,
    /// How many accounts are open-ended. While any is, receives leave it the last credit.
    open_ended: u32,
    accounts: Vec<Account>,
    closed: Vec<u32>,
}

impl Ledger {
    pub(super) fn capacity(&self) -> u32 {
        self.capacity
    }

    pub(super) fn outstanding(&self) -> u32 {
        self.capacity - self.credits
    }

    /// `capacity` must not be below what is outstanding. Slots are kept when it shrinks.
    pub(super) fn set_capacity(&mut self, capacity: u32) {
        let capacity = capacity.min(MAX_SLOTS);
        self.credits = capacity - self.outstanding();
        self.capacity = capacity;
        let added = self.slots.len() as u32..capacity;
        self.slots.extend(added.clone().map(|index| Slot {
            id: FREE,
            tag: u64::from(if index + 1 < capacity {
                index + 1
            } else {
                self.first_free
            }),
            buffer: Buffer::default(),
            account: NONE,
            is_send: false,
        }));
        self.notes.resize(self.slots.len(), SendNote::default());
        if !added.is_empty() {
            self.first_free = added.start;
        }
    }

    pub(super) fn open(&mut self, depth: u32, owner: Option<Owner>) -> u32 {
        let (oldest, newest) = (NONE, NONE);
        let account = Account {
            depth,
            outstanding: 0,
            oldest,
            newest,
            open_ended: false,
            closed: false,
            swept: self.swept,
            owner,
        };
        let idle = self
            .closed
            .iter()
            .rposition(|&n| self.accounts[n as usize].outstanding == 0);
        let Some(index) = idle.map(|at| self.closed.swap_remove(at)) else {
            self.accounts.push(account);
            self.closed.reserve(self.accounts.len());
            return self.accounts.len() as u32 - 1;
        };
        self.accounts[index as usize] = account;
        index
    }

    /// Closes the accounts of destroyed queues, and lists their requests' ids, the oldest last.
    pub(super) fn close(&mut self, accounts: impl Iterator<Item = u32>, ids: &mut Vec<u64>) {
        let mut orphans = 0;
        for index in accounts {
            let account = &mut self.accounts[index as usize];
            account.closed = true;
            orphans += account.outstanding;
            self.closed.push(index);
        }
        if orphans > 0 {
            let orphaned =
                |slot: &&Slot| slot.id != FREE && self.accounts[slot.account as usize].closed;
            ids.clear();
            ids.extend(self.slots.iter().filter(orphaned).map(|slot| slot.id));
            ids.sort_unstable_by_key(|id| self.stamp.wrapping_sub(id >> INDEX_BITS << INDEX_BITS));
        }
    }

    /// Calls `visit` once for each queue pair that has a receive outstanding which no earlier
    /// sweep has seen.
    pub(super) fn sweep(&mut self, visit: impl Fn(Arc<QpControl>)) {
        let since = std::mem::replace(&mut self.swept, self.stamp);
        let age = |id: u64| self.stamp.wrapping_sub(id >> INDEX_BITS << INDEX_BITS);
        let is_new = |slot: &&Slot| slot.id != FREE && !slot.is_send && age(slot.id) < age(since);
        for slot in self.slots.iter().filter(is_new) {
            let account = &mut self.accounts[slot.account as usize];
            if std::mem::replace(&mut account.swept, self.stamp) != self.stamp {
                let owner = account.owner.as_ref();
                owner.and_then(|it| it.control.upgrade()).map(&visit);
            }
        }
    }

    /// Whether anything has been posted since the last [`sweep`](Self::sweep).
    pub(super) fn is_unswept(&self) -> bool {
        self.swept != self.stamp
    }

    pub(super) fn outstanding_on(&self, account: u32) -> u32 {
        self.accounts[account as usize].outstanding
    }

    pub(super) fn set_depth(&mut self, account: u32, depth: u32) {
        self.accounts[account as usize].depth = depth;
    }

    /// How many sends `account` may post.
    #[inline]
    pub(super) fn send_room(&self, account: u32) -> usize {
        let account = &self.accounts[account as usize];
        (account.depth - account.outstanding).min(self.credits) as usize
    }

    /// How many receives `account` may post.
    #[inline]
    pub(super) fn recv_room(&self, account: u32) -> usize {
        let spare = self.credits.saturating_sub((self.open_ended > 0).into());
        self.send_room(account).min(spare as usize)
    }

    /// Says which queue has no room for `account`'s next request, once `pending` more are entered.
    #[cold]
    pub(super) fn full(&self, account: u32, pending: usize) -> Error {
        let Account {
            depth, outstanding, ..
        } = self.accounts[account as usize];
        let (text, limit) = if outstanding as usize + pending >= depth as usize {
            (
                "the queue is full at {} requests; poll for completions first",
                depth,
            )
        } else {
            (
                "the CQ is full at {} requests; poll for completions first",
                self.capacity,
            )
        };
        Error::with_numbers(ErrorKind::Full, text, [limit.into(), 0])
    }

    /// The ids that the next entries will get, as far as there is room.
    #[inline]
    pub(super) fn next_ids(&self) -> impl Iterator<Item = u64> {
        let (mut stamp, mut index) = (self.stamp, self.first_free);
        std::iter::from_fn(move || {
            let next = self.slots.get(index as usize)?.tag as u32;
            stamp = stamp.wrapping_add(1 << INDEX_BITS);
            Some(stamp | u64::from(std::mem::replace(&mut index, next)))
        })
    }

    /// The id that the next entry will get.
    #[inline]
    pub(super) fn next_id(&self) -> u64 {
        self.stamp.wrapping_add(1 << INDEX_BITS) | u64::from(self.first_free)
    }

    #[inline]
    fn enter(&mut self, account: u32, buffer: Buffer, tag: u64, is_send: bool) -> u32 {
        let (id, index) = (self.next_id(), self.first_free);
        let slot = &mut self.slots[index as usize];
        self.first_free = slot.tag as u32;
        // A free slot's buffer is empty, so there is nothing to drop.
        std::mem::forget(std::mem::replace(
            slot,
            Slot {
                id,
                tag,
                buffer,
                account,
                is_send,
            },
        ));
        self.stamp = self.stamp.wrapping_add(1 << INDEX_BITS);
        self.credits -= 1;
        self.accounts[account as usize].outstanding += 1;
        index
    }

    /// Records a receive that the device has accepted. There must have been room for it.
    #[inline]
    pub(super) fn enter_receive(&mut self, account: u32, buffer: Buffer, tag: u64) {
        self.enter(account, buffer, tag, false);
    }

    /// Records a send likewise.
    #[inline]
    pub(super) fn enter_send(
        &mut self,
        account: u32,
        buffer: Buffer,
        tag: u64,
        note: SendNote,
        signalled: bool,
    ) {
        let index = self.enter(account, buffer, tag, true);
        self.notes[index as usize] = note;
        let account = &mut self.accounts[account as usize];
        match account.oldest {
            NONE => account.oldest = index,
            _ => self.notes[account.newest as usize].next = index,
        }
        account.newest = index;
        self.open_ended = self.open_ended + u32::from(!signalled) - u32::from(account.open_ended);
        account.open_ended = !signalled;
    }

    /// Releases the request that `wc` completes, or first an earlier one that it implies.
    #[inline(always)]
    pub(super) fn settle(&mut self, mut wc: Wc) -> Settled {
        let named = wc.wr_id as u32 & MAX_SLOTS;
        let Some(slot) = self
            .slots
            .get(named as usize)
            .filter(|slot| slot.id == wc.wr_id)
        else {
            return Settled::Stale;
        };
        let (account, is_send) = (&mut self.accounts[slot.account as usize], slot.is_send);
        let mut index = named;
        if is_send {
            // Sends finish in order and every failure is reported, so an earlier one has succeeded.
            index = account.oldest;
            if index != named {
                wc.status = WcStatus::SUCCESS;
            }
            let note = self.notes[index as usize];
            (wc.opcode, wc.byte_len, wc.wc_flags) = (note.opcode, note.len, WcFlags::empty());
            account.oldest = note.next;
            if note.next == NONE && std::mem::take(&mut account.open_ended) {
                self.open_ended -= 1;
            }
        }
        if wc.status != WcStatus::SUCCESS {
            // The device defines no other field of a failed completion.
            wc.opcode = if is_send { wc.opcode } else { WcOpcode::RECV };
            (wc.byte_len, wc.wc_flags) = (0, WcFlags::empty());
            wc.qp_num = account
                .note_failure(is_send, wc.status)
                .unwrap_or(wc.qp_num);
        }
        account.outstanding -= 1;
        let slot = &mut self.slots[index as usize];
        slot.id = FREE;
        wc.wr_id = std::mem::replace(&mut slot.tag, self.first_free.into());
        self.first_free = index;
        self.credits += 1;
        let completion = Completion {
            wc,
            is_send,
            buffer: std::mem::take(&mut slot.buffer),
        };
        if index == named {
            Settled::Own(completion)
        } else {
            Settled::Earlier(completion)
        }
    }

    /// Fails unless the queue may be cut to `capacity`.
    pub(super) fn check_shrink(outstanding: u32, capacity: u32) -> Result<()> {
        if capacity < outstanding {
            let text = "{} entries cannot hold the {} requests outstanding";
            return Err(Error::out_of_bounds(
                text,
                capacity as usize,
                outstanding as usize,
            ));
        }
        Ok(())
    }
}

impl Account {
    /// Notes a failure that puts the queue pair in ERR, and returns the queue pair's number.
    #[cold]
    fn note_failure(&self, is_send: bool, status: WcStatus) -> Option<Qpn> {
        let owner = self.owner.as_ref()?;
        if owner.reliable || (!is_send && status == WcStatus::WR_FLUSH_ERR) {
            owner.state.set(QpState::ERR);
        }
        Some(owner.number)
    }
}
