//! Turning CQEs into completions, as libmlx5's `mlx5_parse_cqe` does.

use std::num::NonZeroU64;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ib_provider::{Error, ErrorKind, PollCq, Result, rarely};
use ib_uverbs::abi::{Wc, WcFlags, WcOpcode, WcStatus};
use zerocopy::IntoBytes;

use super::cq::Cq;
use super::directory::{Directory, Key, Table};
use super::tags::{Kind, Tags};
use crate::cqe::{Cqe, CqeOpcode, ErrCqe, OpOwn, Scatter};
use crate::ring::CqRing;
use crate::wqe::Opcode;

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Poller {
    ring: CqRing,
    /// The number of the next CQE.
    index: u64,
    directory: Directory,
    cq: Arc<Cq>,
    clock_khz: Option<NonZeroU64>,
}

impl Poller {
    /// The one poller of a new CQ.
    pub(super) fn new(cq: Arc<Cq>, clock_khz: Option<NonZeroU64>) -> Self {
        Self { ring: cq.ring(), index: 0, directory: cq.directory.clone(), cq, clock_khz }
    }

    /// As [`Cq::resize`]. There is no command if the ring has that size already.
    pub(super) fn resize(
        &mut self,
        size: u32,
        command: impl FnOnce(u64) -> Result<()>,
    ) -> Result<Result<()>> {
        if size == self.ring.size() {
            return Ok(Ok(()));
        }
        let moved = self.cq.resize(self.index, size, command)?;
        Ok(moved.map(|moved| (self.ring, self.index) = moved))
    }

    /// Whether the CQ has no CQE.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.ring.has(self.index as u32)
    }

    /// Starts on up to `max` of the usual CQEs, which are read where they lie. It stops at any other,
    /// such as a failure, and [`poll`](PollCq::poll) takes that.
    #[inline(always)]
    pub fn cursor(&mut self, max: usize) -> Cursor<'_> {
        let (ring, index, table) = (self.ring, self.index, self.directory.table());
        Cursor { poller: self, ring, table, index, left: max, max, mark: None, is_drained: false }
    }

    /// Takes the next CQE, whatever it is. One that makes no sense is taken only if `skips`.
    #[cold]
    fn take_any(&mut self, skips: bool) -> Result<Option<Wc>> {
        // SAFETY: it has not been consumed.
        let Some(cqe) = (unsafe { self.ring.get(self.index as u32) }) else { return Ok(None) };
        let decoded = self.decode_any(&cqe);
        if decoded.is_some() || skips {
            self.index += 1;
            self.cq.consume(&self.ring, self.index);
        }
        decoded.map(Some).ok_or_else(|| {
            let text =
                "the adapter wrote a CQE with opcode {} for queue pair {}, which fits no request";
            let numbers = [cqe.op_own.opcode().0.into(), cqe.qpn().get().into()];
            Error::with_numbers(ErrorKind::Protocol, text, numbers)
        })
    }

    fn decode_any(&self, cqe: &Cqe) -> Option<Wc> {
        let (opcode, counter) = (cqe.op_own.opcode(), cqe.wqe_counter.get());
        let key =
            Key::new(cqe.srqn_uidx.get(), !matches!(opcode, CqeOpcode::REQ | CqeOpcode::REQ_ERR));
        let mut kept = None;
        // SAFETY: the CQ keeps the tags until this CQE has been consumed.
        let tags = unsafe { self.directory.entry(key).load(Acquire).as_ref() };
        let tags = tags.or_else(|| Some(&**kept.insert(self.cq.find(key)?)))?;
        let mut wc = match opcode {
            CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR => {
                let ErrCqe { syndrome, vendor_err_synd, .. } = (*cqe).into();
                let (status, vendor_err) = (syndrome.status(), vendor_err_synd.into());
                Wc { status, vendor_err, qp_num: cqe.qpn(), ..Wc::default() }
            }
            CqeOpcode::REQ if !cqe.op_own.scatter().is_empty() => return None,
            CqeOpcode::REQ if cqe.wqe_opcode() == Opcode::UMR && tags.invalidates(counter) => {
                Wc { opcode: WcOpcode::LOCAL_INV, ..sent(cqe) }
            }
            CqeOpcode::REQ => sent(cqe),
            _ if opcode.0 > CqeOpcode::RESP_SEND_INV.0 => return None,
            _ if cqe.op_own.scatter().is_empty() || scatter(cqe, tags) => received(cqe, opcode),
            _ => Wc { status: WcStatus::LOC_LEN_ERR, qp_num: cqe.qpn(), ..Wc::default() },
        };
        wc.wr_id = tags.id(counter).load(Relaxed);
        tags.mark(counter).store(u32::from(counter) + 1, Release);
        Some(wc)
    }
}

// SAFETY: each CQE is read once, and gives the id that was stored for its WQE. That id stays until
// the mark is set, and after a reset the old ids are kept for the old CQEs.
unsafe impl PollCq for Poller {
    #[inline]
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        let mut count = 0;
        loop {
            let mut cursor = self.cursor(out.len() - count);
            while let Some(wc) = cursor.front() {
                out[count] = wc;
                count += 1;
                cursor.advance();
            }
            if cursor.consume().1 || count == out.len() {
                return Ok(count);
            }
            out[count] = match self.take_any(count == 0) {
                Ok(Some(wc)) => wc,
                Err(error) if count == 0 => return Err(error),
                // The completions in hand must not be lost. The next poll meets any error again.
                _ => return Ok(count),
            };
            count += 1;
        }
    }

    fn unread(&self) -> Option<usize> {
        let written = |ahead: &u32| self.ring.has((self.index as u32).wrapping_add(*ahead));
        Some((0..self.ring.size()).take_while(written).count())
    }

    fn timestamp(&self) -> Option<Duration> {
        // SAFETY: a CQ holds one completion fewer than its ring, so this place is the last that the
        // adapter may come round to, and only after another poll.
        let cqe = unsafe { self.ring.get(self.index.checked_sub(1)? as u32) }?;
        // The CQE of a failure has other fields there.
        let cycles =
            (cqe.op_own.opcode().0 <= CqeOpcode::RESP_SEND_INV.0).then_some(cqe.timestamp)?;
        let nanos = u128::from(cycles.get()) * 1_000_000 / u128::from(self.clock_khz?.get());
        Some(Duration::from_nanos(nanos as u64))
    }
}

/// Moves over the CQEs that report the success of a send, a write, a read, an atomic or a receive.
/// A loop keeps it in registers, and computes only the fields that it uses.
#[derive(Debug)]
pub struct Cursor<'a> {
    poller: &'a mut Poller,
    ring: CqRing,
    table: Table,
    index: u64,
    left: usize,
    max: usize,
    /// What tells the poster that the front one has completed.
    mark: Option<(NonNull<AtomicU32>, u32)>,
    is_drained: bool,
}

impl Cursor<'_> {
    /// The oldest completion that has not been passed.
    #[inline(always)]
    pub fn front(&mut self) -> Option<Wc> {
        const SEND: u8 = CqeOpcode::REQ.0 << 4;
        const MESSAGE: u8 = CqeOpcode::RESP_SEND.0 << 4;
        if self.left == 0 {
            return None;
        }
        let op_own = self.ring.op_own(self.index as u32);
        let cqe = || {
            // SAFETY: each use below is of a CQE that has been written, and is not consumed.
            unsafe { self.ring.place(self.index as u32).as_ref() }
        };
        let find = |receives| {
            let key = Key::new(cqe().srqn_uidx.get(), receives);
            // SAFETY: the poller keeps the table, and the CQ the tags until this CQE has been consumed.
            unsafe { self.table.entry(key).load(Acquire).as_ref() }
        };
        let (tags, mut wc) = match op_own.0 & !OpOwn::SOLICITED {
            MESSAGE => (find(true)?, received(cqe(), CqeOpcode::RESP_SEND)),
            SEND if cqe().wqe_opcode() == Opcode::UMR => return None,
            SEND => (find(false)?, sent(cqe())),
            _ if op_own.owner() || op_own.opcode() == CqeOpcode::INVALID => {
                self.is_drained = true;
                return None;
            }
            _ => {
                rarely();
                let opcode = op_own.opcode();
                if !(CqeOpcode::RESP_WR_IMM.0..=CqeOpcode::RESP_SEND_INV.0).contains(&opcode.0) {
                    return None;
                }
                let tags =
                    find(true).filter(|it| op_own.scatter().is_empty() || scatter(cqe(), it));
                (tags?, received(cqe(), opcode))
            }
        };
        let counter = cqe().wqe_counter.get();
        wc.wr_id = tags.id(counter).load(Relaxed);
        self.mark = Some((tags.mark(counter).into(), u32::from(counter) + 1));
        Some(wc)
    }

    /// Passes the [`front`](Self::front) one, and frees its WQE.
    #[inline(always)]
    pub fn advance(&mut self) {
        if let Some((mark, value)) = self.mark.take() {
            // SAFETY: the CQ keeps the tags until this CQE has been consumed.
            unsafe { mark.as_ref() }.store(value, Release);
            (self.index, self.left) = (self.index + 1, self.left - 1);
            self.poller.index = self.index;
        }
    }

    /// Gives the CQEs that have been passed back to the adapter, and counts them. It also says
    /// whether the CQ was seen to have no more.
    #[inline(always)]
    pub fn consume(&mut self) -> (usize, bool) {
        let count = self.max - self.left;
        if count > 0 {
            self.poller.cq.consume(&self.ring, self.index);
        }
        (count, self.is_drained)
    }
}

/// Copies a message that came in its CQE to its buffers, and says whether it fit.
///
/// It cannot unwind, so a loop that may call it can keep its state in registers.
#[inline(never)]
extern "C" fn scatter(cqe: &Cqe, tags: &Tags) -> bool {
    let message = cqe.as_bytes()[..32].get(..cqe.byte_cnt.get() as usize);
    match (&tags.kind, message, cqe.op_own.scatter()) {
        // SAFETY: the adapter does this only for a queue pair whose addresses are pointers. The
        // receive has not completed, so its memory is valid and its WQE is as it was posted.
        (Kind::Receives(ring), Some(message), Scatter::SCATTER_32) => unsafe {
            ring.scatter(cqe.wqe_counter.get().into(), message)
        },
        _ => false,
    }
}

/// The completion of a send WQE, but for its id.
#[inline(always)]
fn sent(cqe: &Cqe) -> Wc {
    /// By a WQE's opcode, in 6 bits.
    const OPCODES: [u8; 64] = {
        let mut table = [WcOpcode::SEND.0 as u8; 64];
        table[Opcode::RDMA_WRITE.0 as usize] = WcOpcode::RDMA_WRITE.0 as u8;
        table[Opcode::RDMA_WRITE_IMM.0 as usize] = WcOpcode::RDMA_WRITE.0 as u8;
        table[Opcode::RDMA_READ.0 as usize] = WcOpcode::RDMA_READ.0 as u8;
        table[Opcode::ATOMIC_CS.0 as usize] = WcOpcode::COMP_SWAP.0 as u8;
        table[Opcode::ATOMIC_FA.0 as usize] = WcOpcode::FETCH_ADD.0 as u8;
        table[Opcode::UMR.0 as usize] = WcOpcode::BIND_MW.0 as u8;
        table
    };
    let wqe = cqe.wqe_opcode();
    // The mask tells the compiler that this is no receive.
    let opcode = WcOpcode(u32::from(OPCODES[usize::from(wqe.0 % 64)] & 7));
    let is_atomic = matches!(wqe, Opcode::ATOMIC_CS | Opcode::ATOMIC_FA);
    let byte_len =
        if wqe == Opcode::RDMA_READ { cqe.byte_cnt.get() } else { 8 * u32::from(is_atomic) };
    let has_immediate = matches!(wqe, Opcode::SEND_IMM | Opcode::RDMA_WRITE_IMM);
    let wc_flags = if has_immediate { WcFlags::WITH_IMM } else { WcFlags::empty() };
    Wc { opcode, byte_len, wc_flags, qp_num: cqe.qpn(), ..Wc::default() }
}

/// The completion of a receive, but for its id.
#[inline(always)]
fn received(cqe: &Cqe, opcode: CqeOpcode) -> Wc {
    let extra = cqe.imm_inval_pkey.get();
    let mut wc = Wc {
        opcode: WcOpcode::RECV,
        byte_len: cqe.byte_cnt.get(),
        qp_num: cqe.qpn(),
        src_qp: cqe.src_qp(),
        wc_flags: if cqe.has_grh() { WcFlags::GRH } else { WcFlags::empty() },
        pkey_index: extra as u16,
        slid: cqe.slid.get().into(),
        sl: cqe.sl(),
        dlid_path_bits: cqe.ml_path & 0x7f,
        ..Wc::default()
    };
    if !cqe.op_own.scatter().is_empty() {
        // The message lies where those fields would.
        let Wc { opcode, byte_len, qp_num, pkey_index, .. } = wc;
        wc = Wc { opcode, byte_len, qp_num, pkey_index, ..Wc::default() };
    }
    if opcode == CqeOpcode::RESP_SEND_INV {
        wc.wc_flags |= WcFlags::WITH_INV;
        wc.set_invalidate_rkey(extra);
    } else if opcode != CqeOpcode::RESP_SEND {
        wc.wc_flags |= WcFlags::WITH_IMM;
        wc.set_imm_data(extra);
    }
    if opcode == CqeOpcode::RESP_WR_IMM {
        wc.opcode = WcOpcode::RECV_RDMA_WITH_IMM;
    }
    wc
}
