//! std's threads hold a global lock for a moment as they start and end. The child of a fork at that
//! moment can start no more of those, but must still be able to join a fabric.
//!
//! They allocate and free with the lock held. So this program's allocator halts them at each call,
//! and the test forks meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use ib_soft::Fabric;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};

/// Enough for std's map of the living ones to grow.
const THREADS: usize = 12;
const PATIENCE_SECONDS: u32 = 30;

static IS_HALTING: AtomicBool = AtomicBool::new(false);
/// How many calls have halted, and how many of those may go on.
static HALTED: AtomicUsize = AtomicUsize::new(0);
static RELEASED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

struct Halting;

#[global_allocator]
static ALLOCATOR: Halting = Halting;

fn halt() {
    if IS_HALTING.load(SeqCst) && !IS_EXEMPT.get() {
        let earlier = HALTED.fetch_add(1, SeqCst);
        while IS_HALTING.load(SeqCst) && RELEASED.load(SeqCst) <= earlier {
            pause();
        }
    }
}

fn pause() {
    thread::sleep(std::time::Duration::from_micros(200));
}

// SAFETY: it passes each call on to the system's allocator, and `halt` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Halting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        halt();
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        halt();
        // SAFETY: the contract is the same, and every block is the system's.
        unsafe { System.dealloc(address, layout) }
    }
}

fn start_and_end_threads() {
    IS_EXEMPT.set(true);
    let all_live = Barrier::new(THREADS);
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().name("brief".into());
        let started = (0..THREADS).map(start).map(|it| it.spawn_scoped(scope, || all_live.wait()));
        // The scope itself would not wait for what they do after they return.
        Vec::from_iter(started).into_iter().for_each(|it| _ = it.unwrap().join());
    });
}

fn child_joins_a_fabric() -> nix::Result<bool> {
    // SAFETY: glibc's allocator works in a child, and a lock that it has inherited can only hang it.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(waitpid(child, None)? == WaitStatus::Exited(child, 0));
    }
    IS_HALTING.store(false, SeqCst);
    alarm::set(PATIENCE_SECONDS);
    let has_failed = Fabric::private().is_err();
    // SAFETY: the child must not return into the harness, or run its exit handlers.
    unsafe { libc::_exit(has_failed.into()) }
}

#[test]
fn a_child_joins_a_fabric_though_its_parent_was_starting_or_ending_a_thread() {
    IS_EXEMPT.set(true);
    IS_HALTING.store(true, SeqCst);
    let (starter, mut outcome) = (thread::spawn(start_and_end_threads), Ok(true));
    while outcome == Ok(true) && !starter.is_finished() {
        let halted = HALTED.load(SeqCst);
        if halted > RELEASED.load(SeqCst) {
            outcome = child_joins_a_fabric();
            RELEASED.store(halted, SeqCst);
        }
        pause();
    }
    IS_HALTING.store(false, SeqCst);
    starter.join().unwrap();
    assert_eq!(outcome, Ok(true));
    assert!(RELEASED.load(SeqCst) > 0, "no thread was halted");
}
