//! The accounts of one CQ: which buffers are with the device, and how much room is left.
//!
//! Every request takes a slot, and with it a CQ entry, because even an unsignalled one completes
//! if it fails.

use std::mem;
use std::sync::{Arc, Weak};

use ib_types::Qpn;

use super::Completion;
use super::slots::{Slots, Vacancy, index_of};
use crate::abi::{QpState, Wc, WcFlags, WcOpcode, WcStatus};
use crate::control::KnownState;
use crate::ring::rarely;
use crate::{Buffer, Error, ErrorKind, QpControl, Result};

const NONE: u32 = u32::MAX;
/// Added to the account in a send's slot. That puts it past every account, so on the way to a
/// receive's account the bounds check is also the test for a send.
const SEND: u32 = 1 << 31;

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
    /// Whether it is a receive queue whose outstanding requests the device will never complete.
    abandoned: bool,
    /// Boxed so that an account has 32 bytes, and a shift finds it.
    owner: Option<Box<Owner>>,
}

/// The queue pair of an account. An SRQ has none.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) number: Qpn,
    pub(super) state: KnownState,
    pub(super) reliable: bool,
    pub(super) control: Weak<QpControl>,
    /// The stamp of the last sweep that visited it.
    pub(super) swept: Option<u64>,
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
    slots: Slots,
    /// Runs parallel to `slots`.
    notes: Vec<SendNote>,
    /// The stamp as it was at the last [`sweep`](Self::sweep).
    swept: u64,
    /// How many accounts are open-ended. While any is, receives leave it the last credit.
    open_ended: u32,
    accounts: Vec<Account>,
    closed: Vec<u32>,
}

impl Ledger {
    pub(super) fn capacity(&self) -> u32 {
        self.slots.capacity()
    }

    pub(super) fn outstanding(&self) -> u32 {
        self.capacity() - self.slots.credits()
    }

    /// `capacity` must not be below what is outstanding.
    pub(super) fn set_capacity(&mut self, capacity: u32) {
        self.slots.set_capacity(capacity);
        let slots = self.notes.len().max(self.capacity() as usize);
        self.notes.resize(slots, SendNote::default());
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
            abandoned: false,
            owner: owner.map(Box::new),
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
            self.list_orphans(ids);
        }
    }

    /// Lists the requests that the device will add no completion for, the oldest last.
    pub(super) fn list_orphans(&self, ids: &mut Vec<u64>) {
        let orphans = self.slots.outstanding().filter(|&(_, account)| {
            let account = &self.accounts[account_index(account)];
            account.closed || account.abandoned
        });
        ids.clear();
        ids.extend(orphans.map(|(id, _)| id));
        ids.sort_unstable_by_key(|&id| self.slots.age(id));
    }

    /// Calls `visit` once for each queue pair that has a receive outstanding which no earlier
    /// sweep has seen. It says whether the device has abandoned that queue pair's receives, and
    /// the result is whether any call did.
    pub(super) fn sweep(&mut self, visit: impl Fn(Arc<QpControl>) -> bool) -> bool {
        let (now, mut any) = (self.slots.stamp(), false);
        let posts = self.slots.age(mem::replace(&mut self.swept, now));
        for (id, account) in self.slots.outstanding() {
            if self.slots.age(id) <= posts
                && account < SEND
                && let Some(owner) = &mut self.accounts[account as usize].owner
                && owner.swept.replace(now) != Some(now)
            {
                let abandoned = owner.control.upgrade().is_some_and(&visit);
                self.accounts[account as usize].abandoned = abandoned;
                any |= abandoned;
            }
        }
        any
    }

    /// Whether anything has been posted since the last [`sweep`](Self::sweep).
    pub(super) fn is_unswept(&self) -> bool {
        self.swept != self.slots.stamp()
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
        (account.depth - account.outstanding).min(self.slots.credits()) as usize
    }

    /// How many receives `account` may post.
    #[inline]
    pub(super) fn recv_room(&self, account: u32) -> usize {
        let spare = self
            .slots
            .credits()
            .saturating_sub((self.open_ended > 0).into());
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
                self.capacity(),
            )
        };
        Error::with_numbers(ErrorKind::Full, text, [limit.into(), 0])
    }

    /// The ids that the next entries will get, as far as there is room.
    #[inline]
    pub(super) fn next_ids(&self) -> impl Iterator<Item = u64> {
        self.slots.next_ids()
    }

    /// The slot for the next request, if `account` has room and more than `spare` credits are left.
    /// `mark` is [`SEND`] or 0.
    #[inline(always)]
    fn vacancy(&mut self, account: u32, mark: u32, spare: u32) -> Option<Vacancy<'_>> {
        let Account {
            depth, outstanding, ..
        } = self.accounts.get_mut(account as usize)?;
        if outstanding >= depth {
            rarely();
            return None;
        }
        self.slots.vacancy(spare, account | mark, outstanding)
    }

    /// The slot for a receive, if there is plainly room. [`recv_room`](Self::recv_room) is exact.
    #[inline(always)]
    pub(super) fn recv_vacancy(&mut self, account: u32) -> Option<Vacancy<'_>> {
        self.vacancy(account, 0, self.open_ended)
    }

    /// Records a receive that the device has accepted. There must have been room for it.
    #[inline]
    pub(super) fn enter_receive(&mut self, account: u32, buffer: Buffer, tag: u64) {
        let vacancy = self.vacancy(account, 0, 0).expect("there was room");
        vacancy.fill(buffer, tag);
    }

    /// Records a send likewise, and adds it to its account's list.
    #[inline]
    pub(super) fn enter_send(
        &mut self,
        account: u32,
        buffer: Buffer,
        tag: u64,
        note: SendNote,
        signalled: bool,
    ) {
        let vacancy = self.vacancy(account, SEND, 0).expect("there was room");
        let index = index_of(vacancy.id);
        vacancy.fill(buffer, tag);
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

    /// The usual case of [`settle`](Self::settle), kept small enough to inline: a request that
    /// succeeded, with no earlier send to release. For any other it does nothing.
    #[inline(always)]
    pub(super) fn settle_usual(&mut self, wc: &Wc) -> Option<Completion> {
        let mut wc = *wc;
        let request = self.slots.find(wc.wr_id)?;
        if wc.status != WcStatus::SUCCESS {
            rarely();
            return None;
        }
        if let Some(account) = self.accounts.get_mut(request.account() as usize) {
            return Some(request.release(&mut account.outstanding, wc).received());
        }
        // Sends are not rare, but each has cost a command already, so receives get the straight path.
        rarely();
        let account = &mut self.accounts[account_index(request.account())];
        if account.oldest != request.index {
            return None;
        }
        account.pop_send(&self.notes, &mut self.open_ended, &mut wc);
        Some(request.release(&mut account.outstanding, wc))
    }

    /// Releases the request that `wc` completes, or first an earlier one that it implies.
    #[inline(never)]
    pub(super) fn settle(&mut self, wc: &Wc) -> Settled {
        let mut wc = *wc;
        let Some(request) = self.slots.find(wc.wr_id) else {
            return Settled::Stale;
        };
        let account = &mut self.accounts[account_index(request.account())];
        let is_send = request.account() >= SEND;
        if is_send {
            let oldest = account.oldest;
            account.pop_send(&self.notes, &mut self.open_ended, &mut wc);
            if oldest != request.index {
                // Sends finish in order and every failure is reported, so an earlier one has succeeded.
                wc.status = WcStatus::SUCCESS;
                return Settled::Earlier(
                    self.slots.at(oldest).release(&mut account.outstanding, wc),
                );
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
        let completion = request.release(&mut account.outstanding, wc);
        Settled::Own(if is_send {
            completion
        } else {
            completion.received()
        })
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

/// The index of the account that a slot names.
#[inline]
fn account_index(account: u32) -> usize {
    (account & !SEND) as usize
}

impl Account {
    /// Takes the oldest send off the list, and describes it in `wc`.
    #[inline(always)]
    fn pop_send(&mut self, notes: &[SendNote], open_ended: &mut u32, wc: &mut Wc) {
        let note = notes[self.oldest as usize];
        (wc.opcode, wc.byte_len, wc.wc_flags) = (note.opcode, note.len, WcFlags::empty());
        self.oldest = note.next;
        if note.next == NONE && mem::take(&mut self.open_ended) {
            *open_ended -= 1;
        }
    }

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
