//! Queue ends that post, poll and arm by command.

use std::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::client::Client;
use crate::{ArmCq, Completions, Error, ErrorKind, Notify, PostRecv, RecvRequest, Refusal, Result};
use ib_uverbs::abi::{PollCq, PollCqResp, RecvWr, ReqNotifyCq, Sge, Wc};
use ib_uverbs::codec::{self, Encoder, Extras, Opcode};

/// The most requests or completions in one command. It bounds the memory that an end sets aside.
const BATCH: usize = 64;

impl Client {
    /// An end that posts to a queue pair with `POST_RECV`.
    pub fn recv_commands(&self, qp: u32, depth: u32, max_sge: u32) -> Box<dyn PostRecv> {
        let poster = Poster::new::<RecvWr>(self, qp, depth, max_sge);
        Box::new(RecvPoster(poster, Opcode::PostRecv))
    }

    /// An end that posts to an SRQ with `POST_SRQ_RECV`.
    pub fn srq_commands(&self, srq: u32, depth: u32, max_sge: u32) -> Box<dyn PostRecv> {
        let poster = Poster::new::<RecvWr>(self, srq, depth, max_sge);
        Box::new(RecvPoster(poster, Opcode::PostSrqRecv))
    }

    /// An end that polls a CQ with `POLL_CQ`.
    pub fn poll_commands(&self, cq: u32) -> Completions {
        let response = vec![0; size_of::<PollCqResp>() + BATCH * size_of::<Wc>()];
        Completions::calls(Poller { client: self.clone(), cq, response })
    }

    /// Arms a CQ with `REQ_NOTIFY_CQ`.
    pub fn arm_command(&self, cq: u32) -> Box<dyn ArmCq> {
        Box::new(ArmCommand(self.clone(), cq))
    }
}

struct ArmCommand(Client, u32);

impl ArmCq for ArmCommand {
    unsafe fn arm(&self, notify: Notify) -> Result<()> {
        let solicited_only = (notify == Notify::Solicited).into();
        // SAFETY: the command holds no address.
        unsafe { self.0.call(&ReqNotifyCq { cq_handle: self.1, solicited_only }) }
    }
}

pub(super) struct Poster {
    client: Client,
    handle: u32,
    /// How many requests go into one command.
    pub(super) batch: usize,
    /// In words, so that a device in this process can read the requests where they lie.
    pub(super) command: Box<[u64]>,
}

impl Poster {
    pub(super) fn new<W>(client: &Client, handle: u32, depth: u32, max_sge: u32) -> Self {
        let batch = (depth as usize).clamp(1, BATCH);
        let len = Encoder::post_len::<W>(batch, batch * max_sge as usize);
        Self { client: client.clone(), handle, batch, command: vec![0; len.div_ceil(8)].into() }
    }

    /// # Safety
    ///
    /// The memory that the requests name must be valid as their queue requires.
    pub(super) unsafe fn post<R, W: IntoBytes + Immutable>(
        &mut self,
        opcode: Opcode,
        requests: &[R],
        convert: impl Fn(&R) -> (W, &[Sge]),
    ) -> Result<(), Refusal> {
        let mut before = 0;
        for chunk in requests.chunks(self.batch) {
            // SAFETY: the contract is the same.
            unsafe {
                self.run(chunk.len(), |encoder, command, handle, response| {
                    encoder.post_each(opcode, command, handle, chunk.iter().map(&convert), response)
                })
            }
            .map_err(|refusal| Refusal { accepted: before + refusal.accepted, ..refusal })?;
            before += chunk.len();
        }
        Ok(())
    }

    /// Runs the post of `count` requests that `encode` makes of the command's buffer, the queue's
    /// handle and the response's address.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    pub(super) unsafe fn run(
        &mut self,
        count: usize,
        encode: impl FnOnce(Encoder, &mut [u8], u32, u64) -> Result<&[u8], codec::Error>,
    ) -> Result<(), Refusal> {
        let Self { client: Client { channel, encoder, .. }, handle, command, .. } = self;
        // The kernel counts the bad request from 1, and leaves 0 if it took none.
        let mut bad = 0u32;
        let response = (&raw mut bad).expose_provenance() as u64;
        let bytes = encode(*encoder, command.as_mut_bytes(), *handle, response)
            .map_err(|error| refusal(0, error.into()))?;
        // SAFETY: `bad` outlives the call, and the caller answers for the requests.
        unsafe { channel.command(bytes) }
            .map_err(|error| refusal((bad.saturating_sub(1) as usize).min(count - 1), error))
    }
}

impl fmt::Debug for Poster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Poster").field("handle", &self.handle).finish_non_exhaustive()
    }
}

/// To a post, `ENOMEM` means that the queue is full.
#[cold]
fn refusal(accepted: usize, error: Error) -> Refusal {
    let error = match error.errno() {
        Some(libc::ENOMEM) => error.explained(ErrorKind::Full, "the device's queue is full"),
        _ => error.during("post the request"),
    };
    Refusal { accepted, error }
}

#[inline]
fn recv_wr<'a>(request: &'a RecvRequest<'_>) -> (RecvWr, &'a [Sge]) {
    (RecvWr { wr_id: request.id, num_sge: request.sges.len() as u32, reserved: 0 }, request.sges)
}

struct RecvPoster(Poster, Opcode);

// SAFETY: the kernel queues exactly the requests before the one that it reports as bad.
unsafe impl PostRecv for RecvPoster {
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        // SAFETY: the contract is the same.
        unsafe { self.0.post(self.1, requests, recv_wr) }
    }
}

struct Poller {
    client: Client,
    cq: u32,
    response: Vec<u8>,
}

impl Poller {
    /// `out` must hold no more than a batch.
    fn poll_once(&mut self, out: &mut [Wc]) -> Result<usize> {
        let poll = PollCq { cq_handle: self.cq, ne: out.len() as u32, ..PollCq::default() };
        let response = self.response.as_mut_ptr().expose_provenance() as u64;
        let mut command = [0; 32];
        let extras = Extras { response, ..Extras::default() };
        let bytes = self.client.encoder.encode(&mut command, &poll, &extras)?;
        // SAFETY: the response has room for a whole batch.
        unsafe { self.client.channel.command(bytes) }?;
        let (header, wcs) = PollCqResp::read_from_prefix(&self.response).unwrap_or_default();
        let count = out.len().min(header.count as usize);
        let polled = out[..count].as_mut_bytes();
        polled.copy_from_slice(&wcs[..polled.len()]);
        Ok(count)
    }
}

// SAFETY: it passes on the kernel's completions, each once.
unsafe impl crate::PollCq for Poller {
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        let mut total = 0;
        for chunk in out.chunks_mut(BATCH) {
            match self.poll_once(chunk) {
                Ok(BATCH) => total += BATCH,
                Ok(count) => return Ok(total + count),
                Err(error) if total == 0 => return Err(error.during("poll the CQ")),
                // The completions in hand must not be lost; the next poll meets the error again.
                Err(_) => break,
            }
        }
        Ok(total)
    }
}
