//! The two ends of a ring, in every interleaving and with every stale load that loom can find.
//!
//! This compiles the ring's own source files, with a shared index that loom can watch.

#[allow(dead_code, unreachable_pub, reason = "it is written for the library")]
#[path = "../../src/ring"]
mod ring {
    mod consumer;
    mod memory;
    mod producer;

    pub(crate) use self::{consumer::Consumer, memory::*, producer::Producer};
    use crate::sys as index;
}
mod sys;
mod ways;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ib_provider::rarely;

use crate::ring::{Consumer, Producer, RingError};
use crate::sys::{Memory, Weakened};
use crate::ways::{POSTS, Post, TAKES, Take};

/// The ring holds one fewer.
const SLOTS: u32 = 3;
/// Enough to fill the ring, and to use a slot twice.
const IDS: [u64; 4] = [1, 2, 3, 4];

/// Races some tries to post [`IDS`] against two to take them, on a ring whose indices start at
/// `start`. Returns each number of ids that the ring accepted in some interleaving.
fn race(post: Post, take: Take, start: u32, weakened: Option<Weakened>) -> BTreeSet<usize> {
    let counts = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = counts.clone();
    loom::model(move || {
        let memory = Memory::new(SLOTS, start, weakened);
        // SAFETY: these are the ring's only ends, and each thread keeps the memory.
        let (producer, consumer) =
            unsafe { (Producer::new(memory.ring()), Consumer::new(memory.ring())) };
        let (mut producer, mut consumer) = (producer.unwrap(), consumer.unwrap());

        let slots = memory.clone();
        let poster = loom::thread::spawn(move || {
            let mut posted = 0;
            while posted < IDS.len()
                && let accepted @ 1.. = post(&mut producer, &IDS[posted..])
            {
                posted += accepted;
            }
            slots.note_writes();
            posted
        });

        let mut ids = Vec::new();
        let mut take_twice =
            || (0..2).for_each(|_| take(&mut consumer, &mut |slot| ids.push(memory.read(slot))));
        take_twice();
        let posted = poster.join().unwrap();
        take_twice();
        assert_eq!(ids, IDS[..posted]);
        seen.lock().unwrap().insert(posted);
    });
    counts.lock().unwrap().clone()
}

#[test]
fn every_way_to_post_meets_every_way_to_take() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    // From the last slot, the first batch is split by the ring's end.
    for start in [0, SLOTS - 1] {
        for ((poster, post), (taker, take)) in POSTS.iter().flat_map(|p| TAKES.map(|t| (*p, t))) {
            println!("{poster} against {taker}, from slot {start}");
            let counts = race(post, take, start, None);
            assert!(counts.contains(&2), "the ring was never found full");
            assert!(counts.contains(&IDS.len()), "no slot was used twice");
        }
    }
}

#[test]
fn a_full_ring_refuses_and_an_empty_one_gives_nothing() {
    loom::model(|| {
        let memory = Memory::new(SLOTS, SLOTS - 1, None);
        for ((_, post), (_, take)) in POSTS.iter().flat_map(|p| TAKES.map(|t| (*p, t))) {
            // SAFETY: the last round's ends are gone, and the memory outlives these.
            let (producer, consumer) =
                unsafe { (Producer::new(memory.ring()), Consumer::new(memory.ring())) };
            let (mut producer, mut consumer) = (producer.unwrap(), consumer.unwrap());
            let (mut posted, mut ids) = (0, Vec::new());
            for _ in IDS {
                posted += post(&mut producer, &IDS[posted..]);
            }
            assert_eq!((posted, producer.claim()), (2, Err(RingError::Full)));
            for _ in IDS {
                take(&mut consumer, &mut |slot| ids.push(memory.read(slot)));
            }
            assert_eq!(ids, IDS[..2]);
        }
    });
}

/// The model can fail: with any one ordering relaxed, it finds a race on a slot.
macro_rules! needed {
    ($($name:ident: $weakened:ident, $post:path;)*) => {$(
        #[test]
        #[should_panic(expected = "Causality violation")]
        fn $name() {
            race($post, ways::one, 0, Some(Weakened::$weakened));
        }
    )*};
}

needed! {
    a_single_post_must_release_the_head: HeadStore, ways::single;
    a_batch_must_release_the_head: HeadStore, ways::batch;
    the_consumer_must_acquire_the_head: HeadLoad, ways::single;
    the_consumer_must_release_the_tail: TailStore, ways::single;
    the_producer_must_acquire_the_tail: TailLoad, ways::single;
}
