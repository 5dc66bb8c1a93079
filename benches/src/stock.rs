//! The C side. The loops are in stock.c, so a call costs what it costs a C program.

use std::ffi::c_void;
use std::ptr::NonNull;

use anyhow::Result;
use ib_verbs::abi::Sge;

use crate::device::{Bare, Program, scatter_lists};
use crate::{Case, DEPTH, Workload};

type Handle = NonNull<c_void>;

unsafe extern "C" {
    fn stock_open(
        cq_ring: NonNull<u8>,
        rq_ring: NonNull<u8>,
        depth: u32,
        batch: u32,
        sges: u32,
        lists: *const Sge,
    ) -> Handle;
    fn stock_close(stock: Handle);
    fn stock_poll(stock: Handle, calls: u32, max: u32) -> u64;
    fn stock_post(stock: Handle, calls: u32, batch: u32);
}

struct Stock {
    handle: Handle,
    _lists: Vec<Sge>,
}

pub(crate) fn open(case: Case) -> Result<impl Workload> {
    let lists = scatter_lists(case);
    Bare::new(case, |device| {
        let (cq, rq) = (device.cq.memory.start(), device.rq.memory.start());
        let (batch, sges) = (case.batch() as u32, case.sges().into());
        // SAFETY: the rings and the lists have these sizes, and are kept for as long as the handle.
        let handle = unsafe { stock_open(cq, rq, DEPTH as u32, batch, sges, lists.as_ptr()) };
        Ok(Stock { handle, _lists: lists })
    })
}

impl Program for Stock {
    fn poll(&mut self, case: Case) -> u64 {
        // SAFETY: the handle is open.
        unsafe { stock_poll(self.handle, case.calls() as u32, case.batch() as u32) }
    }

    fn post(&mut self, case: Case) {
        // SAFETY: the handle is open, and the product of the two counts is at most its depth.
        unsafe { stock_post(self.handle, case.calls() as u32, case.batch() as u32) }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { stock_close(self.handle) }
    }
}
