//! Posting sends by command.

use ib_uverbs::abi::{SendWr, Sge, WrOpcode};
use ib_uverbs::codec::{Encoder, Opcode};
use zerocopy::IntoBytes;

use super::client::Client;
use super::ends::Poster;
use crate::{Operation, PostSend, Refusal, SendBatch, SendRequest, WriteSends, rarely};

/// An end that posts to a queue pair with `POST_SEND`.
#[derive(Debug)]
pub struct SendCommands(Poster);

impl Client {
    /// [`SendCommands`] for a queue pair of this depth and scatter limit. The command carries inline
    /// data only where the channel [says so](super::Channel::takes_inline).
    pub fn send_commands(&self, qp: u32, depth: u32, max_sge: u32) -> Box<dyn PostSend> {
        Box::new(SendCommands(Poster::new::<SendWr>(self, qp, depth, max_sge.max(1))))
    }
}

#[inline(always)]
fn send_wr<'a>(request: &'a SendRequest<'_>) -> (SendWr, &'a [Sge]) {
    let mut wr = SendWr {
        wr_id: request.id,
        num_sge: request.sges.len() as u32,
        opcode: WrOpcode::SEND,
        send_flags: request.flags,
        ..SendWr::default()
    };
    // Plain sends and writes are spared two jump tables.
    match (request.operation, request.immediate) {
        (Operation::Send, None) => return (wr, request.sges),
        (Operation::Write(remote), None) => {
            wr.opcode = WrOpcode::RDMA_WRITE;
            wr.set_rdma(remote.address, remote.rkey);
            return (wr, request.sges);
        }
        _ => {}
    }
    wr.opcode = request.opcode();
    wr.set_imm_data(request.immediate.unwrap_or(0));
    match request.operation {
        // The kernel refuses a binding in this command.
        Operation::Send | Operation::Bind(_) => {}
        Operation::Invalidate { rkey } | Operation::SendAndInvalidate { rkey } => {
            wr.set_invalidate_rkey(rkey)
        }
        Operation::Write(remote) | Operation::Read(remote) => {
            wr.set_rdma(remote.address, remote.rkey)
        }
        Operation::FetchAdd { target, add } => wr.set_atomic(target.address, target.rkey, add, 0),
        Operation::CompareSwap { target, expected, new } => {
            wr.set_atomic(target.address, target.rkey, expected, new);
        }
        Operation::Datagram { ah, qpn, qkey } => wr.set_ud(ah.0 as u32, qpn, qkey),
    }
    (wr, request.sges)
}

// SAFETY: the kernel queues exactly the requests before the one that it reports as bad.
unsafe impl PostSend for SendCommands {
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        // SAFETY: the contract is the same.
        unsafe { self.0.post(Opcode::PostSend, requests, send_wr) }
    }
}

// SAFETY: likewise, and a declined request is in no command.
unsafe impl WriteSends for SendCommands {
    type Batch<'a> = CommandBatch<'a>;

    #[inline(always)]
    fn batch(&mut self, len: usize) -> CommandBatch<'_> {
        // The poster has room for one request or more, which a `len` of 1 then need not test.
        let len = if len == 1 { 1 } else { len.min(self.0.batch) };
        CommandBatch { start: self.0.command.as_mut_ptr(), poster: &mut self.0, len, count: 0 }
    }
}

/// A `POST_SEND` that is being written, of requests with one scatter entry each.
#[derive(Debug)]
pub struct CommandBatch<'a> {
    poster: &'a mut Poster,
    /// The poster's command.
    start: *mut u64,
    /// The entries follow the requests, and are laid out for so many.
    len: usize,
    count: usize,
}

// SAFETY: it takes any request of one entry while the count is below `len`.
unsafe impl SendBatch for CommandBatch<'_> {
    #[inline(always)]
    fn room(&self) -> usize {
        self.len - self.count
    }

    #[inline(always)]
    unsafe fn push(&mut self, request: &SendRequest<'_>) -> bool {
        let ((wr, &[sge]), true) = (send_wr(request), self.count < self.len) else { return false };
        // SAFETY: the command has room for `len` requests with an entry each, and every part of it is
        // a multiple of 8 bytes.
        unsafe {
            let requests = self.start.byte_add(Encoder::post_len::<SendWr>(0, 0)).cast::<SendWr>();
            requests.add(self.count).write(wr);
            requests.add(self.len).cast::<Sge>().add(self.count).write(sge);
        }
        self.count += 1;
        true
    }

    #[inline(always)]
    unsafe fn submit(self) -> Result<(), Refusal> {
        let (Self { poster, len, count, .. }, offset) = (self, Encoder::post_len::<SendWr>);
        if count == 0 {
            return Ok(());
        } else if count < len {
            rarely();
            poster
                .command
                .as_mut_bytes()
                .copy_within(offset(len, 0)..offset(len, count), offset(count, 0));
        }
        // SAFETY: the contract is the same.
        unsafe {
            poster.run(
                count,
                #[inline(always)]
                |encoder, command, qp, response| {
                    Ok(encoder.frame_post::<SendWr>(
                        Opcode::PostSend,
                        command,
                        qp,
                        [count; 2],
                        response,
                    )?)
                },
            )
        }
    }
}
