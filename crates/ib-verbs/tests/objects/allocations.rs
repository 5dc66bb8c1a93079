//! Posts and polls allocate nothing, as an allocator that counts shows.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ib_soft::Fabric;
use ib_verbs::codec::AbiVersion;
use ib_verbs::{ErrorKind, QpOptions, Receive, Request, Result};

use crate::rig::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// An address to watch, which is cleared when this thread frees it.
    static WATCHED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        if WATCHED.get() == ptr.addr() {
            WATCHED.set(0);
        }
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(ptr, layout) }
    }
}

/// Watches `memory`, and returns a function that says whether this thread has freed it since.
pub(crate) fn is_freed(memory: &[u8]) -> impl Fn() -> bool + use<> {
    WATCHED.set(memory.as_ptr().addr());
    || WATCHED.get() == 0
}

#[test]
fn shared_memory_is_sent_without_allocating_once_the_queue_has_been_full() -> Result<()> {
    let pd = open()?;
    let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc().send_depth(4), 4)?;
    let (shared, target) = (pd.register_shared("abc")?, pd.buffer(3)?.expose_writable()?);
    let mut round = || -> Result<u64> {
        while a.send.post(&mut cq, Request::write(shared.clone(), target.remote())).is_ok() {}
        assert_eq!(cq.outstanding(), 4);
        while cq.outstanding() > 0 {
            cq.poll_batch(4, |completion| assert_eq!(completion.byte_len(), 3))?;
        }
        Ok(ALLOCATIONS.get())
    };
    assert_eq!(round()?, round()?);
    Ok(())
}

#[test]
fn posting_polling_and_being_refused_allocate_nothing() -> Result<()> {
    for driver_version in [2, 1] {
        let pd = Fabric::private()?
            .posing_as(AbiVersion::V6, driver_version)
            .device()
            .open()?
            .create_pd()?;
        let options = QpOptions::rc().send_depth(4).recv_depth(4).send_sges(2).recv_sges(2);
        let Pair { mut cq, mut a, mut b } = Pair::new(&pd, &options, 8)?;
        let mut free = pd.buffers(11, 8)?;
        let (mut sends, mut receives) = (Vec::with_capacity(4), Vec::with_capacity(4));

        let before = ALLOCATIONS.get();
        for _ in 0..50 {
            let mut take = || free.pop().unwrap();
            b.recv.post(&mut cq, take().chain(take()))?;
            receives.extend([(); 3].map(|()| Receive::new(take())));
            b.recv.post_batch(&mut cq, &mut receives)?;
            let refused = b.recv.post(&mut cq, take()).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::Full);
            a.send.post(&mut cq, refused.into_inner().into_buffer().chain(take()))?;
            sends.extend([(); 3].map(|()| Request::send(take()).unsignalled()));
            a.send.post_batch(&mut cq, &mut sends)?;
            while cq.outstanding() > 0 {
                cq.poll_batch(3, |completion| {
                    let mut buffer = completion.finish().unwrap();
                    free.extend(buffer.unchain());
                    free.push(buffer);
                })?;
            }
        }
        assert_eq!(ALLOCATIONS.get(), before, "provider ABI {driver_version}");
    }
    Ok(())
}
