//! Each way to fill a ring and to empty one.

use std::iter;
use std::ptr::NonNull;

use crate::abi::Sge;
use crate::raw::RecvRequest;
use crate::ring::{Consumer, Producer};

/// Posts what it can from the front of some ids, and counts them.
pub(crate) type Post = fn(&mut Producer, &[u64]) -> usize;
/// Shows some of the published slots to a reader, and passes them.
pub(crate) type Take = fn(&mut Consumer, &mut dyn FnMut(NonNull<u8>));

pub(crate) const POSTS: [(&str, Post); 4] =
    [("single", single), ("listed", listed), ("batch", batch), ("claimed", claimed)];
pub(crate) const TAKES: [(&str, Take); 4] =
    [("one", one), ("all", all), ("stretches", stretches), ("lane", lane)];

const SGE: Sge = Sge { addr: 8, length: 8, lkey: 8 };

pub(crate) fn single(producer: &mut Producer, ids: &[u64]) -> usize {
    producer.post_receive(ids[0], &[SGE]).is_ok().into()
}

fn listed(producer: &mut Producer, ids: &[u64]) -> usize {
    producer.post_listed(ids[0], 1, iter::once(Some(&SGE))).into()
}

pub(crate) fn batch(producer: &mut Producer, ids: &[u64]) -> usize {
    let requests: Vec<_> = ids.iter().map(|&id| RecvRequest { id, sges: &[SGE] }).collect();
    let (count, outcome) = producer.post_receives(&requests);
    assert_eq!(outcome.is_ok(), count == ids.len());
    count
}

/// As a device writes completions, or a driver its sends.
fn claimed(producer: &mut Producer, ids: &[u64]) -> usize {
    // SAFETY: the slot is claimed, aligned and larger than an id.
    let write = |&id| producer.claim().ok().map(|slot| unsafe { slot.cast::<u64>().write(id) });
    let count = ids.iter().map_while(write).count();
    if count > 0 {
        producer.publish();
    }
    count
}

/// As a single poll does.
pub(crate) fn one(consumer: &mut Consumer, read: &mut dyn FnMut(NonNull<u8>)) {
    let batch = consumer.batch(1).unwrap();
    if let Some(slot) = batch.peek() {
        read(slot);
        batch.finish_one();
    }
}

fn all(consumer: &mut Consumer, read: &mut dyn FnMut(NonNull<u8>)) {
    let mut batch = consumer.batch(usize::MAX).unwrap();
    for _ in 0..batch.remaining() {
        read(batch.peek().unwrap());
        batch.advance();
    }
    assert_eq!(batch.peek(), None);
}

/// A stretch of one, and then the longest.
fn stretches(consumer: &mut Consumer, read: &mut dyn FnMut(NonNull<u8>)) {
    let mut batch = consumer.batch(usize::MAX).unwrap();
    for max in [1, usize::MAX] {
        batch.stretch(max).for_each(&mut *read);
    }
}

/// As the loop of a batch poll does.
fn lane(consumer: &mut Consumer, read: &mut dyn FnMut(NonNull<u8>)) {
    let (first, count) = consumer.ahead().unwrap();
    if count > 0 {
        let stride = consumer.ring().stride();
        // SAFETY: `ahead` has counted this many slots from the first, one after another.
        unsafe {
            (0..count).for_each(|index| read(first.add(index * stride)));
            consumer.pass(count as u32);
        }
    }
}
