//! Polling a ConnectX's CQ without libmlx5's lock.
//!
//! `ibv_start_poll` on a single-threaded CQ takes none. But any thread may destroy or reset a queue
//! pair, and libmlx5 then rewrites the ring under that lock. Such a thread first turns the poller to
//! `ibv_poll_cq`, which does take it. The handshake costs the poller two plain stores and a load,
//! because the other side has the kernel supply its fence, with `membarrier`.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::sync::{Arc, Mutex};

use ib_provider::{Error, ErrorKind, Handle, Result};
use ib_sys::lock;
use ib_uverbs::abi::{Wc, WcFlags, WcOpcode, WcStatus};

use crate::abi::extended::{CqEx, VerbsContext};
use crate::abi::prefix::{Context, Cq, Qp};
use crate::abi::{CQ_INIT_ATTR_MASK_FLAGS, CREATE_CQ_ATTR_SINGLE_THREADED, CqInitAttrEx, WcFields};
use crate::context::{handle, pointer};

fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// What the poller of such a CQ shares with other threads.
#[derive(Debug, Default)]
pub(crate) struct Handshake {
    is_polling: AtomicBool,
    /// How many reasons the poller has to take the lock.
    holds: AtomicU32,
}

/// While it lasts, polls take the lock.
#[derive(Debug)]
pub(crate) struct Hold(Arc<Handshake>);

/// The CQs of one of libmlx5's contexts that can be polled both ways.
pub(crate) struct UnlockedCqs {
    verbs: VerbsContext,
    cqs: Mutex<HashMap<Handle, Arc<Handshake>>>,
}

impl UnlockedCqs {
    pub(crate) fn new(verbs: VerbsContext) -> Self {
        Self { verbs, cqs: Mutex::default() }
    }

    /// Makes one, if the kernel has `membarrier` and the library agrees.
    ///
    /// # Safety
    ///
    /// The `context` must be that of the verbs, and the channel in `attr` live.
    pub(crate) unsafe fn create(
        &self,
        context: *mut Context,
        attr: CqInitAttrEx,
    ) -> Option<(NonNull<Cq>, Arc<Handshake>)> {
        let mut attr = CqInitAttrEx {
            wc_flags: WcFields::BYTE_LEN | WcFields::IMM | WcFields::QP_NUM,
            comp_mask: CQ_INIT_ATTR_MASK_FLAGS,
            flags: CREATE_CQ_ATTR_SINGLE_THREADED,
            ..attr
        };
        let is_possible = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        // SAFETY: the contract is the same.
        let cq = NonNull::new(
            is_possible.then(|| unsafe { (self.verbs.create_cq_ex)(context, &mut attr) })?,
        )?;
        let handshake = Arc::<Handshake>::default();
        lock(&self.cqs).insert(handle(cq), handshake.clone());
        Some((cq, handshake))
    }

    /// For a CQ that is about to be destroyed. If that fails, its poller keeps to the lock.
    pub(crate) fn remove(&self, cq: Handle) {
        lock(&self.cqs).remove(&cq).inspect(|it| it.hold_for_good());
    }

    /// Has `cq` polled by `ibv_poll_cq` from now on, which also reads the sender of a datagram.
    pub(crate) fn expect_datagrams(&self, cq: Handle) -> Result<()> {
        self.hold(cq).map(|hold| hold.iter().for_each(|it| it.0.hold_for_good()))
    }

    /// Holds the CQs of a queue pair.
    ///
    /// # Safety
    ///
    /// It must be live.
    pub(crate) unsafe fn hold_cqs_of(&self, qp: Handle) -> Result<[Option<Hold>; 2]> {
        // SAFETY: the contract is the same, and these members never change.
        let (send, recv) = unsafe { ((*pointer::<Qp>(qp)).send_cq, (*pointer::<Qp>(qp)).recv_cq) };
        Ok([self.hold(Handle(send as u64))?, self.hold(Handle(recv as u64))?])
    }

    fn hold(&self, cq: Handle) -> Result<Option<Hold>> {
        let handshake = lock(&self.cqs).get(&cq).cloned();
        handshake.map(Handshake::hold).transpose()
    }
}

impl Handshake {
    fn hold_for_good(&self) {
        self.holds.fetch_or(1 << 31, Relaxed);
    }

    /// Returns once no poll is running without the lock.
    fn hold(self: Arc<Self>) -> Result<Hold> {
        self.holds.fetch_add(1, SeqCst);
        let hold = Hold(self.clone());
        // After this, a poller has either seen the count or shows that it is polling.
        if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
            let text = "a filter now refuses this process the system call membarrier; allow it";
            return Err(Error::from_errno(libc::EPERM).explained(ErrorKind::Unsupported, text));
        }
        // Pairs with the poller's release, which follows its last access to the ring.
        while self.is_polling.load(Acquire) {
            std::thread::yield_now();
        }
        Ok(hold)
    }

    /// Polls for one completion, with the result of `ibv_poll_cq`. `None` if that must do it.
    ///
    /// # Safety
    ///
    /// `cq` must be the live one that came with this, and have no other poller.
    #[inline(always)]
    pub(crate) unsafe fn poll(&self, cq: Handle, wc: &mut Wc) -> Option<c_int> {
        self.is_polling.store(true, Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: the contract is the same, and no thread is rewriting the ring. The acquire pairs with
        // the end of a hold.
        let count = (self.holds.load(Acquire) == 0).then(|| unsafe { poll(pointer(cq), wc) });
        self.is_polling.store(false, Release);
        count
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Release);
    }
}

/// Reads what a completion of a connected queue pair has.
///
/// # Safety
///
/// Nothing else may be using the live CQ's ring.
#[inline(always)]
unsafe fn poll(cq: *mut CqEx, wc: &mut Wc) -> c_int {
    // SAFETY: the contract is the same. Each reader was asked for, and is called where it is defined.
    unsafe {
        match ((*cq).start_poll)(cq, &mut 0) {
            0 => {}
            libc::ENOENT => return 0,
            error => return -error.saturating_abs(),
        }
        *wc = Wc {
            wr_id: (*cq).wr_id,
            status: (*cq).status,
            qp_num: ((*cq).read_qp_num)(cq).into(),
            ..Wc::default()
        };
        if wc.status != WcStatus::SUCCESS {
            wc.vendor_err = ((*cq).read_vendor_err)(cq);
        } else {
            wc.opcode = WcOpcode(((*cq).read_opcode)(cq));
            match wc.opcode {
                WcOpcode::RECV | WcOpcode::RECV_RDMA_WITH_IMM => {
                    wc.byte_len = ((*cq).read_byte_len)(cq);
                    wc.wc_flags = WcFlags::from_bits_retain(((*cq).read_wc_flags)(cq));
                    if wc.wc_flags.intersects(WcFlags::WITH_IMM | WcFlags::WITH_INV) {
                        wc.ex = ((*cq).read_imm_data)(cq).to_ne_bytes();
                    }
                }
                WcOpcode::RDMA_READ => wc.byte_len = ((*cq).read_byte_len)(cq),
                WcOpcode::FETCH_ADD | WcOpcode::COMP_SWAP => wc.byte_len = 8,
                _ => {}
            }
        }
        ((*cq).end_poll)(cq);
        1
    }
}
