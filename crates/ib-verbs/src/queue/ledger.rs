//! The accounts of one CQ: which buffers are with the device, and how much room is left.
//!
//! Every request takes a CQ entry, because even an unsignalled one completes if it fails.

use std::mem;
use std::sync::Arc;

use super::account::{Account, Intake, Limit, Role, Run, index_of};
use super::{Attachment, Completion};
use crate::abi::{QpState, Wc, WcFlags, WcOpcode, WcStatus};
use crate::ring::rarely;
use crate::sys::Calm;
use crate::{Error, ErrorKind, QpControl, Result};

/// What [`Ledger::settle`] made of a completion.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Settled {
    /// It releases a request, and is used up.
    Own,
    /// It releases a send, and has more to release. Present it again.
    Again,
    /// It completes a send that is hidden, or is held back until those before it have ended.
    Held,
    /// It names no outstanding request.
    Stale,
}

/// Most CQs serve one receive queue, so account 0 is kept for that and needs no lookup.
#[derive(Default)]
struct Accounts {
    first: Account,
    rest: Vec<Account>,
}

impl Accounts {
    #[inline(always)]
    fn get(&mut self, index: u32) -> Option<&mut Account> {
        if index == 0 {
            return Some(&mut self.first);
        }
        self.rest.get_mut(index as usize - 1)
    }

    /// An account that has been opened.
    #[inline]
    fn at(&mut self, index: u32) -> &mut Account {
        self.get(index).expect("a seat's account exists")
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: Accounts,
    capacity: u32,
    /// How many requests are outstanding on the accounts other than 0, and how many they have had.
    others: u32,
    others_posted: u64,
    /// Account 0 surely has room while it stays within this, which spares its posts the arithmetic.
    /// Whatever else takes room must [`restrain`](Self::restrain) it.
    first_limit: Limit,
    /// How many accounts are open-ended. While any is, receives leave it the last credit.
    open_ended: u32,
    /// How many requests are the library's own.
    hidden: u32,
    /// [`posts`](Self::posts) at the last [`sweep`](Self::sweep), and a calm that holds if that left
    /// no account for later and no queue pair has failed since.
    swept: ((u64, u64), Calm),
    first_is_open: bool,
    /// Accounts whose requests the device will never complete, and those that are free for reuse.
    orphaned: Vec<u32>,
    closed: Vec<u32>,
}

impl Ledger {
    pub(super) fn capacity(&self) -> u32 {
        self.capacity
    }

    #[inline]
    fn credits(&self) -> u32 {
        self.capacity - self.outstanding()
    }

    #[inline]
    pub(super) fn outstanding(&self) -> u32 {
        self.others + self.accounts.first.outstanding() as u32
    }

    /// How many of those the program has posted.
    #[inline]
    pub(super) fn visible(&self) -> u32 {
        self.outstanding() - self.hidden
    }

    /// Gives the send `id`, which has just been entered, what it must keep until it has ended.
    pub(super) fn attach(&mut self, id: u64, attachment: Attachment) {
        self.hidden += u32::from(attachment.hidden);
        self.accounts.at(index_of(id)).attach(id, attachment);
    }

    /// Changes with every post.
    fn posts(&self) -> (u64, u64) {
        (self.accounts.first.next_id(), self.others_posted)
    }

    /// Makes account 0 work its room out afresh.
    #[inline(always)]
    fn restrain(&mut self) {
        self.first_limit = Limit::default();
    }

    /// Counts requests that `account` has been given.
    #[inline(always)]
    fn count_posts(&mut self, account: u32, count: u32) {
        if account != 0 {
            self.others += count;
            self.others_posted += u64::from(count);
            self.restrain();
        }
    }

    /// `capacity` must not be below what is outstanding.
    pub(super) fn set_capacity(&mut self, capacity: u32) {
        self.restrain();
        self.capacity = capacity;
    }

    pub(super) fn open(&mut self, depth: u32, role: Role) -> u32 {
        let index = match role {
            Role::Receives(_) | Role::SharedReceives if !self.first_is_open => 0,
            _ => self.closed.pop().unwrap_or_else(|| {
                let index = self.accounts.rest.len() as u32 + 1;
                self.accounts.rest.push(Account::unused(index));
                // So that no poll allocates.
                self.orphaned.reserve(index as usize + 1);
                self.closed.reserve(index as usize);
                index
            }),
        };
        self.orphaned.reserve(1);
        self.first_is_open |= index == 0;
        self.accounts.at(index).open(depth, role);
        self.restrain();
        index
    }

    /// Closes the accounts of destroyed queues.
    pub(super) fn close(&mut self, accounts: impl Iterator<Item = u32>) {
        for index in accounts {
            let account = self.accounts.at(index);
            account.closed = true;
            match account.outstanding() {
                0 => self.retire(index),
                _ => self.orphaned.push(index),
            }
        }
    }

    fn retire(&mut self, index: u32) {
        match index {
            0 => self.first_is_open = false,
            _ => self.closed.push(index),
        }
    }

    /// The id of the next request that the device will never complete.
    pub(super) fn next_orphan(&mut self) -> Option<u64> {
        while let Some(&index) = self.orphaned.last() {
            if let Some(id) = self.accounts.at(index).oldest() {
                return Some(id);
            }
            self.orphaned.pop();
            if self.accounts.at(index).closed {
                self.retire(index);
            }
        }
        None
    }

    /// Calls `abandons` for each queue pair that has a receive outstanding which no earlier sweep
    /// has taken in, or a send if `sends_too`. If it says that the device has abandoned those, they
    /// become orphans. A `patient` sweep passes over the queues that were posted to since the last.
    pub(super) fn sweep(
        &mut self,
        patient: bool,
        sends_too: bool,
        abandons: impl Fn(Arc<QpControl>) -> bool,
    ) {
        let calm = Calm::renew(|| {
            let mut finished = true;
            let accounts = [&mut self.accounts.first].into_iter().chain(&mut self.accounts.rest);
            for (index, account) in (0..).zip(accounts) {
                if account.is_for_sends() && !sends_too {
                    continue;
                }
                if account.sweep(patient)
                    && let Some(owner) = &account.owner
                    && owner.control.upgrade().is_some_and(&abandons)
                    && !self.orphaned.contains(&index)
                {
                    self.orphaned.push(index);
                }
                finished &= !account.is_unswept();
            }
            finished
        });
        self.swept = (self.posts(), calm);
    }

    /// Whether a [`sweep`](Self::sweep) might find anything.
    pub(super) fn is_unswept(&self) -> bool {
        self.outstanding() > 0 && (self.swept.0 != self.posts() || !self.swept.1.holds())
    }

    /// How many requests of the program's are outstanding on `account`.
    pub(super) fn outstanding_on(&self, account: u32) -> u32 {
        let Accounts { first, rest } = &self.accounts;
        let account = account.checked_sub(1).map_or(first, |index| &rest[index as usize]);
        (account.outstanding() - if self.hidden > 0 { account.hidden() } else { 0 }) as u32
    }

    pub(super) fn set_depth(&mut self, account: u32, depth: u32) {
        self.accounts.at(account).set_depth(depth);
        self.restrain();
    }

    /// Whether the newest send of `account` is unsignalled.
    pub(super) fn is_open_ended(&mut self, account: u32) -> bool {
        self.accounts.at(account).open_ended
    }

    /// How many sends `account` may post.
    #[inline]
    pub(super) fn send_room(&mut self, account: u32) -> usize {
        self.accounts.at(account).room().min(self.credits() as usize)
    }

    /// How many receives `account` may post.
    #[inline]
    pub(super) fn recv_room(&mut self, account: u32) -> usize {
        let spare = self.credits().saturating_sub((self.open_ended > 0).into());
        let room = self.accounts.at(account).room().min(spare as usize);
        if account == 0 {
            self.first_limit = self.accounts.first.limit(room);
        }
        room
    }

    /// Account 0, if it is known to have room for `count` receives.
    #[inline(always)]
    pub(super) fn first_with_room(&mut self, count: usize) -> Option<&mut Account> {
        if !self.accounts.first.stays_within(self.first_limit, count) {
            rarely();
            return None;
        }
        Some(&mut self.accounts.first)
    }

    /// Says which queue has no room for `account`'s next request, once `pending` more are entered.
    #[cold]
    pub(super) fn full(&mut self, account: u32, pending: usize) -> Error {
        let account = self.accounts.at(account);
        let (text, limit) = if account.room() <= pending {
            let depth = account.outstanding() + account.room();
            ("the queue is full at {} requests; poll for completions first", depth as u64)
        } else {
            ("the CQ is full at {} requests; poll for completions first", self.capacity.into())
        };
        Error::with_numbers(ErrorKind::Full, text, [limit, 0])
    }

    /// The id that `account`'s next request will get.
    #[inline]
    pub(super) fn next_id(&mut self, account: u32) -> u64 {
        self.accounts.at(account).next_id()
    }

    /// Lets `enter` record receives that the device accepts, and count them. There must be room.
    #[inline(always)]
    pub(super) fn enter_receives(
        &mut self,
        account: u32,
        enter: impl FnOnce(&mut Intake<'_>) -> usize,
    ) -> usize {
        let count = enter(&mut self.accounts.at(account).intake());
        self.count_posts(account, count as u32);
        count
    }

    /// Likewise for at least one send, the last of which is `signalled` or not.
    #[inline(always)]
    pub(super) fn enter_sends(
        &mut self,
        account: u32,
        signalled: bool,
        enter: impl FnOnce(&mut Intake<'_>) -> usize,
    ) {
        let sends = self.accounts.at(account);
        let was_open = mem::replace(&mut sends.open_ended, !signalled);
        let count = enter(&mut sends.intake());
        self.open_ended = self.open_ended + u32::from(!signalled) - u32::from(was_open);
        self.count_posts(account, count as u32);
    }

    /// Starts to take up to `max` receives of account 0 in their order.
    #[inline(always)]
    pub(super) fn run(&mut self, max: usize) -> Run<'_> {
        self.accounts.first.run(max)
    }

    /// The usual case of [`settle`](Self::settle), kept small enough to inline: a receive that
    /// succeeded in its turn. For any other it does nothing.
    #[inline(always)]
    pub(super) fn settle_usual(&mut self, wc: &Wc) -> Option<Completion> {
        let (wc, Accounts { first, rest }) = (*wc, &mut self.accounts);
        if wc.status != WcStatus::SUCCESS {
            rarely();
            return None;
        }
        // Where the stores go must not depend on the completion, or the next poll waits for this one.
        let entry = if first.is_due(wc.wr_id) {
            first.pop()
        } else {
            rarely();
            let account = rest.get_mut((index_of(wc.wr_id) as usize).wrapping_sub(1));
            let account = account.filter(|it| it.is_due(wc.wr_id) && !it.is_for_sends())?;
            self.others -= 1;
            account.pop()
        };
        Some(Completion::new(wc, entry.received(&wc)))
    }

    /// Releases the request that `wc` completes, or first an earlier one that it implies, into the
    /// vacant `out`.
    #[inline(always)]
    pub(super) fn settle(&mut self, wc: &Wc, out: &mut Completion) -> Settled {
        match self.settle_in_order(wc, out) {
            Settled::Stale => self.settle_unusual(wc, out),
            settled => settled,
        }
    }

    /// As [`settle`](Self::settle), without a call. It takes for stale what it cannot settle so.
    #[inline(always)]
    pub(super) fn settle_in_order(&mut self, wc: &Wc, out: &mut Completion) -> Settled {
        let (id, index) = (wc.wr_id, index_of(wc.wr_id));
        let Some(account) = self.accounts.get(index) else {
            return Settled::Stale;
        };
        let (due, mut settled) = (account.is_due(id), Settled::Own);
        if account.is_for_sends() {
            if !account.releases_due(id) {
                return Settled::Stale;
            }
            if account.open_ended && account.queued() == 1 {
                (account.open_ended, self.open_ended) = (false, self.open_ended - 1);
            }
            let note = account.due_note();
            out.fill(wc, account.pop());
            (out.wc.opcode, out.wc.byte_len) = (note.opcode(), note.len());
            out.wc.wc_flags = WcFlags::empty();
            if !due {
                // An unsignalled send ends before any later request, and would have reported a failure.
                (out.wc.status, settled) = (WcStatus::SUCCESS, Settled::Again);
            }
        } else if due {
            out.fill(wc, account.pop().received(wc));
        } else {
            // A receive that is overtaken leaves the ring, but keeps its room.
            self.first_limit = Limit::default();
            let Some(entry) = account.remove(id) else {
                return Settled::Stale;
            };
            out.fill(wc, entry.received(wc));
        }
        if wc.status != WcStatus::SUCCESS && settled == Settled::Own {
            describe_failure(account, &mut out.wc);
        }
        self.others -= u32::from(index != 0);
        settled
    }

    /// As [`settle`](Self::settle), for a send queue on which a request has an attachment or has
    /// overtaken a signalled one. `wc` stays in the CQ while it releases those that waited, in the
    /// entry of one of them.
    #[cold]
    #[inline(never)]
    fn settle_unusual(&mut self, wc: &Wc, out: &mut Completion) -> Settled {
        let account = self.accounts.get(index_of(wc.wr_id));
        let Some(account) = account.filter(|account| account.is_for_sends()) else {
            return Settled::Stale;
        };
        let (before, is_new) = (account.queued(), account.hold(wc));
        if is_new && wc.status != WcStatus::SUCCESS {
            // The requests before it may end only once the queue pair is known to have failed.
            describe_failure(account, &mut { *wc });
        }
        let ended = account.pop_ended(&mut self.hidden);
        self.others -= (before - account.queued()) as u32;
        let Some((wc, entry)) = ended else {
            return if is_new || account.queued() < before {
                Settled::Held
            } else {
                Settled::Stale
            };
        };
        out.fill(&wc, entry);
        if wc.status != WcStatus::SUCCESS {
            describe_failure(account, &mut out.wc);
        }
        if account.open_ended && account.queued() == 0 {
            (account.open_ended, self.open_ended) = (false, self.open_ended - 1);
        }
        if account.due_has_ended() { Settled::Again } else { Settled::Own }
    }

    /// The least capacity that holds what is outstanding, and the send that must release the rest.
    pub(super) fn needed(&self) -> u32 {
        self.capacity.min(self.outstanding() + u32::from(self.open_ended > 0))
    }

    /// Fails unless the queue may be cut to `capacity`.
    pub(super) fn check_shrink(outstanding: u32, capacity: u32) -> Result<()> {
        if capacity < outstanding {
            let text = "{} entries cannot hold the {} requests outstanding";
            return Err(Error::out_of_bounds(text, capacity as usize, outstanding as usize));
        }
        Ok(())
    }
}

/// Fills in the fields that the device leaves undefined in a failed completion, and notes a failure
/// that puts the queue pair in ERR.
#[cold]
fn describe_failure(account: &Account, wc: &mut Wc) {
    let is_send = account.is_for_sends();
    wc.opcode = if is_send { wc.opcode } else { WcOpcode::RECV };
    (wc.byte_len, wc.wc_flags) = (0, WcFlags::empty());
    if let Some(owner) = &account.owner {
        wc.qp_num = owner.number;
        if owner.reliable || (!is_send && wc.status == WcStatus::WR_FLUSH_ERR) {
            owner.state.set(QpState::ERR);
        }
    }
}
