//! The rings alone. Offsets and index rules are those of rdmavt, as read from running kernels.

use std::ptr::NonNull;

use ib_provider::Mapping;
use ib_provider::RecvRequest;
use ib_provider::ring::{Cursor, Geometry, Ring, RingError};
use ib_uverbs::abi::{Sge, Wc};
use ipath::{cq, rq};

/// Memory that a test reads and writes as the other end would.
struct Memory(Mapping);

impl Memory {
    /// Dirty but for the two indices.
    fn new(geometry: Geometry) -> (Self, Ring) {
        let memory = Self(Mapping::anonymous(geometry.size().unwrap()).unwrap());
        (8..memory.0.size()).for_each(|offset| memory.set(offset, 0xaau8));
        let ring = Ring::new(memory.0.clone(), geometry).unwrap();
        (memory, ring)
    }

    fn at<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.0.size());
        // SAFETY: checked just above.
        unsafe { self.0.start().add(offset) }.cast()
    }

    fn get<T: zerocopy::FromBytes>(&self, offset: usize) -> T {
        // SAFETY: it is in range, and these tests use one thread for a `Memory`.
        unsafe { self.at(offset).read_unaligned() }
    }

    fn set<T: zerocopy::IntoBytes>(&self, offset: usize, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.at(offset).write_unaligned(value) }
    }

    /// The head and the tail.
    fn indices(&self) -> [u32; 2] {
        self.get(0)
    }
}

fn completion(wr_id: u64) -> Wc {
    Wc { wr_id, ..Wc::default() }
}

fn sge(n: u32) -> Sge {
    Sge { addr: 0x1000 + u64::from(n), length: 0x200 + n, lkey: 0x30 + n }
}

#[test]
fn sizes_are_the_kernels() {
    assert_eq!(cq::geometry(64).size(), Some(8 + 48 * 65));
    assert_eq!(rq::geometry(8, 3).size(), Some(8 + (16 + 16 * 3) * 9));
    assert!(cq::pair(u32::MAX).is_err());
    assert!(Ring::new(Mapping::anonymous(100).unwrap(), cq::geometry(1)).is_err());
}

#[test]
fn a_reader_takes_what_the_kernel_wrote_across_the_wrap() {
    let (memory, ring) = Memory::new(cq::geometry(3));
    memory.set(0, [1u32, 3]);
    for (slot, id) in [(3, 30u64), (0, 40)] {
        memory.set(8 + 48 * slot, id);
        memory.set(8 + 48 * slot + 20, id as u32 + 1);
    }
    // SAFETY: the test is the only other user of the ring.
    let mut reader = unsafe { cq::Reader::new(ring) }.unwrap();
    let mut seen = Vec::new();
    let polled = reader.poll(8, |wc| seen.push((wc.wr_id, wc.byte_len, memory.indices()[1])));
    assert_eq!((polled, memory.indices()), (Ok(2), [1, 1]));
    assert_eq!(seen, [(30, 31, 3), (40, 41, 0)], "the tail moves only past what has been read");
}

#[test]
fn a_receive_has_the_kernels_bytes_and_a_batch_moves_the_head_once() {
    let (memory, ring) = Memory::new(rq::geometry(2, 2));
    // SAFETY: the test is the only other user of the ring, and follows no address.
    let mut writer = unsafe { rq::Writer::new(ring) }.unwrap();
    let sges = [sge(1), sge(2)];
    let requests = [7, 8, 9].map(|id| RecvRequest { id, sges: &sges[..9 - id as usize] });
    assert_eq!((writer.post_batch(&requests), memory.indices()), (Ok(2), [2, 0]));
    assert_eq!((memory.get(8), memory.get(16)), (7u64, [2u8, 0, 0, 0, 0, 0, 0, 0]));
    assert_eq!((memory.get(24), memory.get(32)), (0x1001u64, [0x201u32, 0x31]));
    assert_eq!((memory.get(40), memory.get(48)), (0x1002u64, [0x202u32, 0x32]));
    assert_eq!((memory.get(56), memory.get(64)), (8u64, 1u8));

    assert_eq!(writer.post_batch(&requests[2..]), Err(RingError::Full));
    memory.set(4, 1u32);
    assert_eq!(writer.post(1, &[sge(0); 3]), Err(RingError::TooManySges(3)));
    assert_eq!((writer.post(9, &[]), memory.indices()), (Ok(()), [0, 1]));
}

#[test]
fn a_device_end_shows_nothing_until_it_publishes_and_resumes_at_its_cursor() {
    let (_memory, cq_ring) = Memory::new(cq::geometry(2));
    let (_memory, rq_ring) = Memory::new(rq::geometry(2, 0));
    // SAFETY: these are the only program ends, and no receive has an address.
    let (mut polls, mut posts) = unsafe {
        (cq::Reader::new(cq_ring.clone()).unwrap(), rq::Writer::new(rq_ring.clone()).unwrap())
    };
    let mut cursors = [Cursor::default(); 2];
    for id in 0..20 {
        posts.post(id, &[]).unwrap();
        // The first holder gives up half way, and the second does the same work again.
        for publishes in [false, true] {
            // SAFETY: each pair of ends is dropped before the next is made, at the latest cursors.
            let (mut cq, mut rq) = unsafe {
                let cq = cq::Writer::resume(cq_ring.clone(), cursors[0]);
                (cq, rq::Reader::resume(rq_ring.clone(), cursors[1]))
            };
            cq.stage(&completion(rq.front().unwrap().unwrap().id)).unwrap();
            rq.advance();
            assert!(rq.front().unwrap().is_none());
            assert_eq!(polls.waiting(), Ok(0));
            if publishes {
                rq.publish();
                cq.publish();
                cursors = [cq.cursor(), rq.cursor()];
            }
        }
        assert_eq!(polls.poll(2, |wc| assert_eq!(wc.wr_id, id)), Ok(1));
        if id % 4 == 0 {
            cursors = cursors.map(|cursor| Cursor { seen: u32::MAX, ..cursor });
        }
    }
}

#[test]
fn a_resumed_end_follows_no_wild_index() {
    let (memory, ring) = Memory::new(rq::geometry(1, 0));
    // SAFETY: the test is the only other user of the ring.
    let resume = |own, seen| unsafe { rq::Reader::resume(ring.clone(), Cursor { own, seen }) };
    assert_eq!(resume(2, 0).cursor(), Cursor::default());
    memory.set(0, 2u32);
    assert_eq!(resume(0, 0).front().unwrap_err(), RingError::BadIndex(2));

    let (memory, ring) = Memory::new(cq::geometry(1));
    // SAFETY: as above.
    let resume = |own, seen| unsafe { cq::Writer::resume(ring.clone(), Cursor { own, seen }) };
    assert_eq!(resume(2, 0).cursor(), Cursor::default());
    memory.set(0, [0u32, 2]);
    assert_eq!(resume(0, u32::MAX).stage(&completion(1)), Err(RingError::BadIndex(2)));
    assert_eq!(resume(1, 0).stage(&completion(1)), Err(RingError::BadIndex(2)));
}

#[test]
fn a_wild_index_or_count_is_an_error() {
    let (memory, ring) = Memory::new(cq::geometry(1));
    // SAFETY: the test is the only other user of the ring.
    let (mut writer, mut reader) =
        unsafe { (cq::Writer::new(ring.clone()).unwrap(), cq::Reader::new(ring).unwrap()) };
    writer.push(&[completion(1)]).unwrap();
    memory.set(0, [2, u32::MAX]);
    assert_eq!(reader.poll(1, |_| unreachable!()), Err(RingError::BadIndex(2)));
    assert_eq!(writer.push(&[completion(2)]), Err(RingError::BadIndex(u32::MAX)));

    let (memory, ring) = Memory::new(rq::geometry(1, 2));
    memory.set(0, 1u32);
    // SAFETY: as above.
    let mut reader = unsafe { rq::Reader::new(ring) }.unwrap();
    assert_eq!(reader.take(1, |_| unreachable!()), Err(RingError::TooManySges(0xaa)));
}

#[test]
fn a_panic_in_a_poll_repeats_no_completion() {
    let (mut writer, mut reader) = cq::pair(4).unwrap();
    writer.push(&[1, 2, 3].map(completion)).unwrap();
    let poll = std::panic::AssertUnwindSafe(|| reader.poll(4, |wc| assert_ne!(wc.wr_id, 2)));
    std::panic::catch_unwind(poll).unwrap_err();
    let mut rest = [Wc::default(); 4];
    assert_eq!((reader.poll_into(&mut rest), rest[0].wr_id), (Ok(1), 3));
}

#[test]
fn two_threads_pass_every_entry_once_through_both_rings() {
    const COUNT: u64 = 20_000;
    let ((mut post, mut take), (mut complete, mut poll)) =
        (rq::pair(37, 1).unwrap(), cq::pair(50).unwrap());
    let device = std::thread::spawn(move || {
        let mut left = COUNT;
        while left > 0 {
            let echo = |request: RecvRequest<'_>| {
                let wc = Wc { byte_len: request.sges[0].length, ..completion(request.id) };
                assert_eq!(complete.push(&[wc]), Ok(1));
            };
            left -= take.take(5, echo).unwrap() as u64;
            std::thread::yield_now();
        }
    });
    let (mut posted, mut polled) = (0, 0);
    while polled < COUNT {
        while posted < COUNT.min(polled + 50) && post.post(posted, &[sge(posted as u32)]).is_ok() {
            posted += 1;
        }
        let check = |wc: &Wc| {
            assert_eq!((wc.wr_id, wc.byte_len), (polled, sge(polled as u32).length));
            polled += 1;
        };
        if poll.poll(7, check).unwrap() == 0 {
            assert!(!device.is_finished() || poll.waiting().unwrap() > 0 || polled == COUNT);
            std::thread::yield_now();
        }
    }
    device.join().unwrap();
}
