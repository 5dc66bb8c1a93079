//! Each way to fill a ring and to empty one.

use std::ptr::NonNull;

use crate::ring::{Consumer, Producer};

/// Posts what it can from the front of some ids, and counts them.
pub(crate) type Post = fn(&mut Producer, &[u64]) -> usize;
/// Shows some of the published slots to a reader, and passes them.
pub(crate) type Take = fn(&mut Consumer, &mut dyn FnMut(NonNull<u8>));

pub(crate) const POSTS: [(&str, Post); 3] =
    [("single", single), ("batch", batch), ("claimed", claimed)];
pub(crate) const TAKES: [(&str, Take); 3] =
    [("one", one), ("batches", batches), ("peeked", peeked)];

pub(crate) fn single(producer: &mut Producer, ids: &[u64]) -> usize {
    batch(producer, &ids[..1])
}

pub(crate) fn batch(producer: &mut Producer, ids: &[u64]) -> usize {
    let (count, outcome) = producer.fill(ids.iter(), |&id, slot| {
        // SAFETY: the slot is free, aligned and larger than an id.
        unsafe { slot.cast().write(id) };
        true
    });
    assert_eq!(outcome.is_ok(), count == ids.len());
    producer.publish();
    count
}

/// As rxe writes its sends.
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
    consumer.batch(1).unwrap().advance().map(read);
}

/// A batch of one, and then the longest.
fn batches(consumer: &mut Consumer, read: &mut dyn FnMut(NonNull<u8>)) {
    for max in [1, usize::MAX] {
        let mut batch = consumer.batch(max).unwrap();
        while let Some(slot) = batch.advance() {
            read(slot);
        }
    }
}

/// As the loop of a batch poll does.
fn peeked(consumer: &mut Consumer, read: &mut dyn FnMut(NonNull<u8>)) {
    let ((first, count), stride) = (consumer.peek(usize::MAX).unwrap(), consumer.ring().stride());
    // SAFETY: `peek` has counted this many slots from the first, one after another.
    unsafe {
        (0..count).for_each(|index| read(first.add(index * stride)));
        consumer.consume(count);
    }
}
