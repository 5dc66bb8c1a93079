//! Posting and polling through the driver's own functions.

use std::ffi::c_int;
use std::ptr;

use ib_provider::{Binding, Operation, RecvRequest, Refusal, SendRequest};
use ib_provider::{Error, ErrorKind, Result};
use ib_provider::{Handle, PollCq, PostRecv, PostSend};
use ib_uverbs::abi::{MwType, Wc};

use crate::abi::prefix::Qp;
use crate::abi::{AtomicWr, BindMwWr, Mw, MwBind, MwBindInfo, RdmaWr, RecvWr, SendWr, UdWr};
use crate::context::{Bind, Poll, Post, pointer};
use crate::doorbell::Doorbell;
use crate::library::status;
use crate::workarounds::Workarounds;

/// The most requests in one call. It bounds the memory that an end sets aside.
const BATCH: usize = 64;

/// A work request, which C links into lists.
trait Linked: Copy + Default + Send + Sync {
    fn link(&mut self, next: usize);
}

impl Linked for SendWr {
    fn link(&mut self, next: usize) {
        self.next = next;
    }
}

impl Linked for RecvWr {
    fn link(&mut self, next: usize) {
        self.next = next;
    }
}

struct Poster<Q, W> {
    queue: Handle,
    post: Post<Q, W>,
    workarounds: Workarounds,
    list: Box<[W]>,
    /// A send queue's.
    doorbell: Option<Doorbell>,
    /// Why a doorbell failed. The queue takes nothing more after that.
    poison: Option<Error>,
}

impl<Q, W: Linked> Poster<Q, W> {
    fn new(queue: Handle, post: Post<Q, W>, workarounds: Workarounds, depth: u32) -> Self {
        let list = vec![W::default(); (depth as usize).clamp(1, BATCH)].into();
        Self { queue, post, workarounds, list, doorbell: None, poison: None }
    }

    /// # Safety
    ///
    /// The queue must be live, and what `convert` makes of each request fit to be posted to it.
    #[inline]
    unsafe fn post<R>(
        &mut self,
        requests: &[R],
        convert: impl Fn(&R, Workarounds) -> W,
    ) -> Result<(), Refusal> {
        let mut accepted = 0;
        while accepted < requests.len() {
            if let Some(error) = self.poison.clone() {
                return Err(Refusal { accepted, error });
            }
            let chunk = &requests[accepted..requests.len().min(accepted + self.list.len())];
            let (first, mut bad) = (self.list.as_mut_ptr(), ptr::null_mut());
            // SAFETY: the chunk is no longer than the list, and the caller answers for the
            // requests.
            let code = unsafe {
                for (index, request) in chunk.iter().enumerate() {
                    let mut wr = convert(request, self.workarounds);
                    if index + 1 < chunk.len() {
                        wr.link(first.add(index + 1).expose_provenance());
                    }
                    first.add(index).write(wr);
                }
                (self.post)(pointer(self.queue), first, &mut bad)
            };
            if code == 0 && !self.workarounds.hides_refusals() {
                accepted += chunk.len();
                continue;
            }
            // The device can see every request before the one that is blamed, if any is.
            let seen = chunk.len().min(bad.addr().wrapping_sub(first.addr()) / size_of::<W>());
            match status(code) {
                // The next round posts a request that was refused in silence first, to learn why.
                Ok(()) if seen > 0 => {}
                Ok(()) => return Err(refusal(accepted, Error::from_errno(libc::EINVAL))),
                Err(error)
                    if seen == chunk.len()
                        || (seen > 0 && self.doorbell.is_some() && is_doorbells(&error)) =>
                {
                    // SAFETY: the queue is live.
                    unsafe { self.recover(error) }
                }
                Err(error) => return Err(refusal(accepted + seen, error)),
            }
            accepted += seen;
        }
        Ok(())
    }

    /// Deals with a doorbell that has failed with `error`.
    ///
    /// # Safety
    ///
    /// The queue must be live.
    #[cold]
    unsafe fn recover(&mut self, error: Error) {
        self.poison = match &self.doorbell {
            // SAFETY: the doorbell is this queue's.
            Some(doorbell) => unsafe { doorbell.recover(error) }.err(),
            None => Some(error.during("post after a failed doorbell")),
        };
    }
}

/// Only a doorbell fails in these ways.
fn is_doorbells(error: &Error) -> bool {
    matches!(error.errno(), Some(libc::EACCES | libc::EIO | libc::ENOTCONN))
}

#[cold]
fn refusal(accepted: usize, error: Error) -> Refusal {
    let error = match error.errno() {
        Some(libc::ENOMEM) => Error::new(ErrorKind::Full, "the device's queue is full"),
        _ => error.during("post the request"),
    };
    Refusal { accepted, error }
}

pub(crate) struct Sends {
    poster: Poster<Qp, SendWr>,
    bind_mw: Bind,
}

impl Sends {
    pub(crate) fn new(doorbell: Doorbell, workarounds: Workarounds, depth: u32) -> Self {
        let operations = doorbell.opened.operations;
        let poster = Poster::new(doorbell.qp, operations.post_send, workarounds, depth);
        Self { poster: Poster { doorbell: Some(doorbell), ..poster }, bind_mw: operations.bind_mw }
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
            if binding.kind == MwType::TYPE_2 || self.poster.poison.is_some() {
                return self.poster.post(std::slice::from_ref(request), send_wr);
            }
            // The driver picks the next key of a type 1 window itself, as `binding` did.
            let mut bind = MwBind {
                wr_id: request.id,
                send_flags: request.flags,
                bind_info: bind_info(binding),
            };
            let code = (self.bind_mw)(pointer(self.poster.queue), window, &mut bind);
            match status(code) {
                // This call blames no request.
                Err(error) if is_doorbells(&error) => {
                    self.poster.recover(error);
                    Ok(())
                }
                outcome => outcome.map_err(|error| refusal(0, error)),
            }
        }
    }
}

// SAFETY: a driver queues exactly the requests before the one that it blames.
unsafe impl PostSend for Sends {
    fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        let workarounds = self.poster.workarounds;
        if workarounds.lacks(request) {
            return Err(workarounds.explain(request, Error::from_errno(libc::EINVAL)));
        }
        workarounds.check(request)
    }

    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let workarounds = self.poster.workarounds;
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
                    _ => self.poster.post(run, send_wr),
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

fn bind_info(binding: &Binding) -> MwBindInfo {
    MwBindInfo {
        mr: binding.region.0 as usize,
        addr: binding.remote.address,
        length: binding.remote.len,
        mw_access_flags: binding.access,
    }
}

#[inline]
fn send_wr(request: &SendRequest<'_>, workarounds: Workarounds) -> SendWr {
    let (sg_list, num_sge) = workarounds.list(request.sges);
    let mut wr = SendWr {
        wr_id: request.id,
        sg_list,
        num_sge,
        opcode: request.opcode(),
        send_flags: request.flags,
        invalidate_rkey: request.immediate.unwrap_or(0).to_be(),
        ..SendWr::default()
    };
    if let Operation::Read(_) = request.operation {
        wr.send_flags = workarounds.read_flags(request.flags);
    }
    let atomic = |target: ib_provider::RemoteBuffer, compare_add, swap| AtomicWr {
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
    wr
}

/// The polling end of a CQ.
pub(crate) struct Poller(pub(crate) Handle, pub(crate) Poll);

// SAFETY: it passes on the driver's completions, each once.
unsafe impl PollCq for Poller {
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        let mut taken = 0;
        // A provider that polls by command gets no response of more than 64 KiB.
        for part in out.chunks_mut(1024) {
            // SAFETY: the CQ outlives its end, and `part` has that room for entries of the
            // library's layout.
            let count =
                unsafe { (self.1)(pointer(self.0), part.len() as c_int, part.as_mut_ptr()) };
            match usize::try_from(count) {
                Ok(count) if count == part.len() => taken += count,
                Ok(count) => return Ok(taken + count),
                Err(_) if taken > 0 => break,
                Err(_) => {
                    let text = "the driver failed to poll the CQ, with code -{}";
                    let numbers = [count.unsigned_abs().into(), 0];
                    return Err(Error::with_numbers(ErrorKind::Other, text, numbers));
                }
            }
        }
        Ok(taken)
    }
}

/// The end for the receives of a queue pair or an SRQ.
pub(crate) fn receives<Q: 'static>(
    queue: Handle,
    post: Post<Q, RecvWr>,
    workarounds: Workarounds,
    depth: u32,
) -> Box<dyn PostRecv> {
    Box::new(Poster::new(queue, post, workarounds, depth))
}

// SAFETY: as for sends.
unsafe impl<Q: 'static> PostRecv for Poster<Q, RecvWr> {
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        let convert = |request: &RecvRequest<'_>, workarounds: Workarounds| {
            let (sg_list, num_sge) = workarounds.list(request.sges);
            RecvWr { wr_id: request.id, next: 0, sg_list, num_sge }
        };
        // SAFETY: the queue outlives its end, and the caller answers for the requests.
        unsafe { Poster::post(self, requests, convert) }
    }
}
