//! Doorbell records. The kernel pins the whole page of each, so a context's queues share pages.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ib_provider::{Mapping, Result};
use ib_sys::{lock, page_size};

/// Each record has a cache line of its own, on any processor.
const STRIDE: usize = 128;

/// The records that are free, by page and offset.
#[derive(Clone, Debug, Default)]
pub(super) struct Records(Arc<Mutex<Vec<(Mapping, usize)>>>);

/// Eight bytes for a queue's counters.
#[derive(Debug)]
pub(super) struct Record {
    page: Mapping,
    offset: usize,
    home: Records,
}

impl Records {
    /// A record of zeroes.
    pub(super) fn take(&self) -> Result<Record> {
        let mut free = lock(&self.0);
        let (page, offset) = loop {
            if let Some(place) = free.pop() {
                break place;
            }
            let page = Mapping::for_queue(page_size())?;
            free.extend((0..page.size()).step_by(STRIDE).rev().map(|it| (page.clone(), it)));
        };
        let record = Record { page, offset, home: self.clone() };
        // SAFETY: the record lies within its page, and nothing else has it.
        unsafe { record.start::<u64>().write(0) };
        Ok(record)
    }
}

impl Record {
    pub(super) fn start<T>(&self) -> NonNull<T> {
        // SAFETY: the offset lies within the page.
        unsafe { self.page.start().add(self.offset) }.cast()
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        lock(&self.home.0).push((self.page.clone(), self.offset));
    }
}

/// The memory of a queue pair or an SRQ, which the adapter uses until that is destroyed.
#[derive(Debug)]
pub(super) struct QueueMemory {
    pub(super) wqes: Mapping,
    pub(super) record: Record,
}

impl QueueMemory {
    pub(super) fn new(len: usize, records: &Records) -> Result<Arc<Self>> {
        // A ring that holds nothing is still given one WQE, which the adapter is not told of.
        let wqes = Mapping::for_queue((len + 1).next_multiple_of(page_size()))?;
        Ok(Arc::new(Self { wqes, record: records.take()? }))
    }
}

/// The number by which a command names `pointer`.
pub(super) fn address(pointer: NonNull<u8>) -> u64 {
    pointer.as_ptr().expose_provenance() as u64
}
