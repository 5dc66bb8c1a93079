//! Transfers between two processes allocate nothing and make no system call, by count.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ib_verbs::{Buffer, Connection, QpOptions, RemoteBuffer, Request};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::rig::*;

const SIZES: [usize; 5] = [8, 100, 4 << 10, 64 << 10, 1 << 20];
const ROUNDS: u8 = 8;
const BATCH: usize = 3;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static SYSTEM_CALLS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    /// The default would touch every page, and other tests ask for gigabytes.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(ptr, layout) }
    }
}

/// From now on, this thread's system calls are counted instead of made, except for those that a
/// [`Link`] needs. The device's own threads sleep until such a call wakes them.
fn count_system_calls() -> Outcome {
    extern "C" fn count(_: i32) {
        SYSTEM_CALLS.fetch_add(1, SeqCst);
    }
    // SAFETY: the handler only adds to an atomic.
    unsafe { signal(Signal::SIGSYS, SigHandler::Handler(count)) }?;
    let let_through = [libc::SYS_sendto, libc::SYS_recvfrom, libc::SYS_rt_sigreturn];
    filter_system_calls(&let_through, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_TRAP)
}

/// The allocations and the system calls that some work has come to.
#[derive(Debug, Default)]
struct Tally([u64; 2]);

impl Tally {
    fn add<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let read = || [&ALLOCATIONS, &SYSTEM_CALLS].map(|count| count.load(SeqCst));
        let (before, result, after) = (read(), work(), read());
        self.0 = [0, 1].map(|kind| self.0[kind] + after[kind] - before[kind]);
        result
    }
}

struct Side {
    connection: Connection,
    theirs: RemoteBuffer,
    free: Vec<Buffer>,
    batch: Vec<Request<'static>>,
}

impl Side {
    fn take(&mut self, len: usize, fill: u8) -> Buffer {
        let mut buffer = self.free.pop().expect("there is one for each request");
        buffer.set_len(len).expect("it holds the largest size");
        buffer.fill(fill);
        buffer
    }

    fn post_receives(&mut self) -> Outcome {
        for _ in 0..1 + BATCH {
            let buffer = self.take(0, 0);
            self.connection.recv.post(buffer)?;
        }
        Ok(())
    }

    /// A send, a write and a read, one by one, and then a batch of sends.
    fn post_requests(&mut self, len: usize, fill: u8) -> Outcome {
        let [message, source, sink] = [fill, fill, !fill].map(|fill| self.take(len, fill));
        self.connection.send.post(message)?;
        self.connection.send.post(Request::write(source, self.theirs).unsignalled())?;
        self.connection.send.post(Request::read(sink, self.theirs))?;
        for _ in 0..BATCH {
            let message = self.take(len, fill);
            self.batch.push(Request::send(message));
        }
        self.connection.send.post_batch(&mut self.batch)?;
        Ok(())
    }

    /// Counts the buffers that come back holding `len` bytes of `fill`.
    fn poll(&mut self, len: usize, fill: u8) -> Outcome<usize> {
        let (Connection { send, recv, .. }, mut right) = (&mut self.connection, 0);
        while let Some(completion) = send.poll()?.map_or_else(|| recv.poll(), |it| Ok(Some(it)))? {
            let buffer = completion.finish()?;
            right += usize::from(buffer.len() == len && [buffer[0], buffer[len - 1]] == [fill; 2]);
            self.free.push(buffer);
        }
        Ok(right)
    }

    /// The sides meet between the steps, so that neither has to wait within one.
    fn round(
        &mut self,
        link: &mut Link,
        tally: &mut Tally,
        len: usize,
        fill: u8,
    ) -> Outcome<usize> {
        tally.add(|| self.post_receives())?;
        link.meet()?;
        tally.add(|| self.post_requests(len, fill))?;
        link.meet()?;
        tally.add(|| self.poll(len, fill))
    }
}

fn exchange(link: &mut Link) -> Outcome {
    let (pd, largest) = (open()?, SIZES[SIZES.len() - 1]);
    let connection = link.connection(&pd, &QpOptions::rc())?;
    let mine = pd.buffer(largest)?.expose_writable()?;
    link.say(mine.remote())?;
    let (theirs, free) = (link.hear()?, pd.buffers(4 + 2 * BATCH, largest)?);
    let mut side = Side { connection, theirs, free, batch: Vec::with_capacity(BATCH) };
    // The first transfers map the peer's memory.
    side.round(link, &mut Tally::default(), 8, 0)?;

    count_system_calls()?;
    let (mut transfers, mut control, mut right) = (Tally::default(), Tally::default(), 0);
    for len in SIZES {
        for fill in 1..=ROUNDS {
            right += side.round(link, &mut transfers, len, fill)?;
        }
    }
    control.add(|| black_box(Box::new(nix::unistd::getppid())));
    link.say(format_args!("{right} {transfers:?} {control:?}"))?;
    // It could not exit, or drop anything.
    link.pause()
}

#[test]
fn sends_receives_writes_reads_and_polls_allocate_nothing_and_make_no_system_call() {
    isolated(|| {
        let mut sides = [Peer::fork(exchange)?, Peer::fork(exchange)?];
        // An address, a meeting and a region, and then two meetings a round.
        for _ in 0..3 + 2 * (1 + SIZES.len() * usize::from(ROUNDS)) {
            let lines: [String; 2] = [sides[0].hear()?, sides[1].hear()?];
            sides.iter_mut().rev().zip(lines).try_for_each(|(side, line)| side.say(line))?;
        }
        let buffers = (4 + 2 * BATCH) * SIZES.len() * usize::from(ROUNDS);
        for mut side in sides {
            assert_eq!(side.hear::<String>()?, format!("{buffers} Tally([0, 0]) Tally([1, 1])"));
            side.kill()?;
        }
        Ok(())
    });
}
