//! Posting sends through the driver's own functions.

use std::{fmt, slice};

use ib_provider::{Binding, Error, Operation, PostSend, Refusal, RemoteBuffer, Result};
use ib_provider::{SendBatch, SendRequest, WriteSends};
use ib_uverbs::abi::MwType;

use crate::abi::{AtomicWr, BindMwWr, Mw, MwBind, MwBindInfo, RdmaWr, SendWr, UdWr};
use crate::context::{Bind, pointer};
use crate::doorbell::Doorbell;
use crate::library::status;
use crate::list::{Entry, List, is_doorbells, refusal};
use crate::workarounds::Workarounds;

/// The posting end of a send queue.
#[doc(alias = "ibv_post_send")]
pub struct Sender {
    list: List<SendWr>,
    bind_mw: Bind,
}

impl Sender {
    pub(crate) fn new(doorbell: Doorbell, workarounds: Workarounds, depth: u32) -> Self {
        let operations = doorbell.opened.operations;
        let list =
            List::new((doorbell.qp, operations.post_send), workarounds, depth, Some(doorbell));
        Self { list, bind_mw: operations.bind_mw }
    }

    /// Posts a binding alone, since the driver reads the old key from the window's struct.
    ///
    /// # Safety
    ///
    /// As for [`PostSend::post`].
    unsafe fn bind(&mut self, request: &SendRequest<'_>, binding: &Binding) -> Result<(), Refusal> {
        let window = pointer::<Mw>(binding.window);
        // SAFETY: the caller promises that the window and the region are live and this provider's.
        unsafe {
            (*window).rkey = binding.old_rkey;
            if binding.kind == MwType::TYPE_2 {
                return self.list.post(slice::from_ref(request), write);
            }
            self.list.check(0)?;
            // The driver picks the next key of a type 1 window itself, as `binding` did.
            let mut bind = MwBind {
                wr_id: request.id,
                send_flags: request.flags,
                bind_info: bind_info(binding),
            };
            let code = (self.bind_mw)(pointer(self.list.queue), window, &mut bind);
            match status(code) {
                // This call blames no request.
                Err(error) if is_doorbells(&error) => {
                    self.list.recover(error);
                    Ok(())
                }
                outcome => outcome.map_err(|error| refusal(0, error)),
            }
        }
    }
}

// SAFETY: a driver queues exactly the requests before the one that it blames.
unsafe impl PostSend for Sender {
    fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        let workarounds = self.list.workarounds;
        if workarounds.lacks(request) {
            return Err(workarounds.explain(request, Error::from_errno(libc::EINVAL)));
        }
        workarounds.check(request)
    }

    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let workarounds = self.list.workarounds;
        let is_plain = |request: &SendRequest<'_>| {
            !matches!(request.operation, Operation::Bind(_)) && workarounds.takes(request)
        };
        let mut done = 0;
        for run in requests.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            workarounds.check(&run[0]).map_err(|error| Refusal { accepted: done, error })?;
            // SAFETY: the contract is the same.
            let posted = unsafe {
                match run[0].operation {
                    Operation::Bind(binding) => self.bind(&run[0], binding),
                    _ => self.list.post(run, write),
                }
            };
            posted.map_err(|Refusal { accepted, error }| Refusal {
                accepted: done + accepted,
                error: workarounds.explain(&run[accepted], error),
            })?;
            done += run.len();
        }
        Ok(())
    }
}

// SAFETY: likewise, and a declined request is in no list.
unsafe impl WriteSends for Sender {
    type Batch<'a> = Batch<'a>;

    #[inline(always)]
    fn batch(&mut self, len: usize) -> Batch<'_> {
        let (workarounds, entries) = (self.list.workarounds, self.list.entries(len));
        Batch {
            len: entries.len(),
            entries: entries.as_mut_ptr(),
            workarounds,
            list: &mut self.list,
            count: 0,
        }
    }
}

/// A list of requests with one scatter entry each, which is being written.
pub struct Batch<'a> {
    list: &'a mut List<SendWr>,
    workarounds: Workarounds,
    /// `len` of the list's.
    entries: *mut Entry<SendWr>,
    len: usize,
    count: usize,
}

// SAFETY: a driver can be trusted with any plain request, and each has an entry.
unsafe impl SendBatch for Batch<'_> {
    #[inline(always)]
    fn room(&self) -> usize {
        self.len - self.count
    }

    #[inline(always)]
    unsafe fn push(&mut self, request: &SendRequest<'_>) -> bool {
        let workarounds = self.workarounds;
        let (&[entry], true) =
            (request.sges, self.count < self.len && workarounds.is_plain(request))
        else {
            return false;
        };
        // SAFETY: it is one of the entries, which the batch has borrowed.
        let Entry { wr, sge } = unsafe { &mut *self.entries.add(self.count) };
        (*sge, self.count) = (entry, self.count + 1);
        write(wr, &SendRequest { sges: slice::from_ref(sge), ..*request }, workarounds);
        true
    }

    #[inline(always)]
    unsafe fn submit(self) -> Result<(), Refusal> {
        // SAFETY: the queue outlives its end, and the caller answers for the requests.
        if self.count == 0 { Ok(()) } else { unsafe { self.list.submit(self.count) } }
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("count", &self.count).finish_non_exhaustive()
    }
}

fn bind_info(binding: &Binding) -> MwBindInfo {
    MwBindInfo {
        mr: binding.region.0 as usize,
        addr: binding.remote.address,
        length: binding.remote.len,
        mw_access_flags: binding.access,
    }
}

#[inline(always)]
fn write(wr: &mut SendWr, request: &SendRequest<'_>, workarounds: Workarounds) {
    (wr.wr_id, (wr.sg_list, wr.num_sge)) = (request.id, workarounds.list(request.sges));
    (wr.opcode, wr.send_flags) = (request.opcode(), request.flags);
    wr.invalidate_rkey = request.immediate.unwrap_or(0).to_be();
    if let Operation::Read(_) = request.operation {
        wr.send_flags = workarounds.read_flags(request.flags);
    }
    let atomic = |target: RemoteBuffer, compare_add, swap| AtomicWr {
        remote_addr: target.address,
        compare_add,
        swap,
        rkey: target.rkey,
    };
    match request.operation {
        Operation::Write(remote) | Operation::Read(remote) => {
            let rdma = (&raw mut wr.wr).cast::<RdmaWr>();
            // SAFETY: this is a smaller member of the union. Its padding is left as it is.
            unsafe { ((*rdma).remote_addr, (*rdma).rkey) = (remote.address, remote.rkey) };
        }
        Operation::FetchAdd { target, add } => wr.wr = atomic(target, add, 0),
        Operation::CompareSwap { target, expected, new } => wr.wr = atomic(target, expected, new),
        Operation::Datagram { ah, qpn, qkey } => {
            let ud = UdWr { ah: ah.0 as usize, remote_qpn: qpn, remote_qkey: qkey };
            // SAFETY: this is a smaller member of the union, and has no padding.
            unsafe { (&raw mut wr.wr).cast::<UdWr>().write(ud) };
        }
        Operation::Bind(binding) => {
            wr.bind_mw = BindMwWr {
                mw: binding.window.0 as usize,
                rkey: binding.remote.rkey,
                bind_info: bind_info(binding),
            };
        }
        Operation::Invalidate { rkey } | Operation::SendAndInvalidate { rkey } => {
            wr.invalidate_rkey = rkey;
            // SAFETY: this is a smaller member of the union, which siw takes the key from.
            unsafe { (*(&raw mut wr.wr).cast::<RdmaWr>()).rkey = rkey };
        }
        _ => {}
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.list.queue).finish()
    }
}
