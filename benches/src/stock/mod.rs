//! The C side. The loops are in C, so a call costs what it costs a C program.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use anyhow::{Context, Result};
use ib_verbs::abi::Sge;

use crate::rounds::{Program, scatter_lists};
use crate::schedule::Pick;
use crate::{Case, DEPTH, Kind, Queue, ipath, mlx5};

type Handle = NonNull<c_void>;

#[repr(C)]
struct Shape {
    lists: *const Sge,
    depth: u32,
    sges: u32,
    queues: u32,
    queue_depth: u32,
    max_inline: u32,
    is_shared: bool,
}

unsafe extern "C" {
    fn stock_open_ipath(
        shape: &Shape,
        cq_ring: NonNull<u8>,
        rq_rings: *const NonNull<u8>,
        write: unsafe extern "C" fn(*const u8, usize),
    ) -> Handle;
    fn stock_open_mlx5(shape: &Shape, is_extended: bool) -> Option<Handle>;
    fn stock_close(stock: Handle);
    fn stock_poll(stock: Handle, kind: Kind, calls: u32, max: u32) -> u64;
    fn stock_next_id(stock: Handle, id: &mut u64) -> bool;
    fn stock_post(stock: Handle, queue: Queue, batch: u32, picks: *const Pick);
    fn stock_post_pick(stock: Handle, id: u32, pick: Pick);
    #[cfg(feature = "timed")]
    fn stock_post_pages(stock: Handle, is_read: bool, pages: *const [Sge; 2], count: u32);
    fn stock_stream(stock: Handle, total: u32, max: u32) -> u64;
}

/// # Safety
///
/// The `len` bytes at `command` must be readable.
unsafe extern "C" fn write(command: *const u8, len: usize) {
    // SAFETY: the contract is the same.
    ipath::write(unsafe { std::slice::from_raw_parts(command, len) });
}

pub(crate) struct Stock(Handle);

fn shape(case: Case) -> Shape {
    Shape {
        lists: scatter_lists(case).as_ptr(),
        depth: DEPTH as u32,
        sges: case.sges().into(),
        queues: case.queues() as u32,
        queue_depth: case.depth(),
        max_inline: case.max_inline(),
        is_shared: case.is_shared(),
    }
}

impl Stock {
    /// # Safety
    ///
    /// The `device` must be made for `case`, have no other program, and outlive the result.
    pub(crate) unsafe fn on_ipath(case: Case, device: &ipath::Device) -> Self {
        let rqs = Vec::from_iter(device.rqs.iter().map(|it| it.memory.start()));
        // SAFETY: the rings and the lists have the shape's sizes.
        Self(unsafe {
            stock_open_ipath(&shape(case), device.cq.memory.start(), rqs.as_ptr(), write)
        })
    }

    /// libmlx5 has these `settings` in its environment.
    pub(crate) fn on_mlx5(
        case: Case,
        device: &mlx5::Device,
        is_extended: bool,
        settings: &[(&'static CStr, &CStr)],
    ) -> Result<Self> {
        // SAFETY: the lists have the shape's size, and the only device is the stand-in.
        let open = |_: &_| Ok(unsafe { stock_open_mlx5(&shape(case), is_extended) });
        let handle = device.adapter.pose(settings, open)?;
        Ok(Self(handle.context("libibverbs has no mlx5 provider; install ibverbs-providers")?))
    }
}

#[cfg(feature = "timed")]
impl Stock {
    /// Reads or writes each page, which is a local entry and a remote one. The queue must have room.
    pub(crate) fn post_pages(&mut self, is_read: bool, pages: &[[Sge; 2]]) {
        // SAFETY: the handle is open, and the list has that length.
        unsafe { stock_post_pages(self.0, is_read, pages.as_ptr(), pages.len() as u32) }
    }
}

impl Program for Stock {
    fn poll(&mut self, kind: Kind, calls: usize, max: usize) -> u64 {
        // SAFETY: the handle is open.
        unsafe { stock_poll(self.0, kind, calls as u32, kind.cqes(max) as u32) }
    }

    fn next_id(&mut self) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the handle is open.
        unsafe { stock_next_id(self.0, &mut id) }.then_some(id)
    }

    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]) {
        // SAFETY: the handle is open, and there is a pick of one of its queues for each request.
        unsafe { stock_post(self.0, queue, batch as u32, picks.as_ptr()) }
    }

    fn post_pick(&mut self, id: usize, pick: Pick) {
        // SAFETY: likewise.
        unsafe { stock_post_pick(self.0, id as u32, pick) }
    }

    fn stream(&mut self, total: usize, max: usize) -> u64 {
        // SAFETY: the handle is open, and the device completes only the ids that were posted.
        unsafe { stock_stream(self.0, total as u32, max as u32) }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { stock_close(self.0) }
    }
}
