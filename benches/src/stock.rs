//! The C side. The loops are in stock.c, so a call costs what it costs a C program.

use std::ffi::c_void;
use std::ptr::NonNull;

use anyhow::Result;
use ib_verbs::abi::Sge;

use crate::bare::{Bare, Program, scatter_lists};
use crate::schedule::Pick;
use crate::{Case, DEPTH, Queue, Workload, device};

type Handle = NonNull<c_void>;

unsafe extern "C" {
    fn stock_open(
        cq_ring: NonNull<u8>,
        depth: u32,
        rq_rings: *const NonNull<u8>,
        queues: u32,
        queue_depth: u32,
        sges: u32,
        lists: *const Sge,
        write: unsafe extern "C" fn(*const u8, usize),
    ) -> Handle;
    fn stock_close(stock: Handle);
    fn stock_poll(stock: Handle, calls: u32, max: u32) -> u64;
    fn stock_post(stock: Handle, batch: u32, picks: *const Pick);
    fn stock_post_srq(stock: Handle, batch: u32);
    fn stock_post_send(stock: Handle, batch: u32);
    fn stock_stream(stock: Handle, total: u32, max: u32) -> u64;
}

/// # Safety
///
/// The `len` bytes at `command` must be readable.
unsafe extern "C" fn write(command: *const u8, len: usize) {
    // SAFETY: the contract is the same.
    device::write(unsafe { std::slice::from_raw_parts(command, len) });
}

struct Stock {
    handle: Handle,
    _lists: Vec<Sge>,
}

pub(crate) fn open(case: Case) -> Result<impl Workload> {
    let lists = scatter_lists(case);
    Bare::new(case, |device| {
        let rqs: Vec<_> = device.rqs.iter().map(|it| it.memory.start()).collect();
        let (cq, queues, sges) = (device.cq.memory.start(), rqs.len() as u32, case.sges().into());
        // SAFETY: the rings and the lists have these sizes, and are kept for as long as the handle.
        let handle = unsafe {
            stock_open(
                cq,
                DEPTH as u32,
                rqs.as_ptr(),
                queues,
                case.depth(),
                sges,
                lists.as_ptr(),
                write,
            )
        };
        Ok(Stock { handle, _lists: lists })
    })
}

impl Program for Stock {
    fn poll(&mut self, case: Case) -> u64 {
        // SAFETY: the handle is open.
        unsafe { stock_poll(self.handle, case.calls() as u32, case.batch() as u32) }
    }

    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]) {
        // SAFETY: the handle is open, and there is a pick of one of its queues for each request.
        unsafe {
            match queue {
                Queue::Receive => stock_post(self.handle, batch as u32, picks.as_ptr()),
                Queue::Shared => stock_post_srq(self.handle, batch as u32),
                Queue::Send => stock_post_send(self.handle, batch as u32),
            }
        }
    }

    fn stream(&mut self, total: usize, max: usize) -> u64 {
        // SAFETY: the handle is open, and the device completes only the ids that were posted.
        unsafe { stock_stream(self.handle, total as u32, max as u32) }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { stock_close(self.handle) }
    }
}
