//! What a member's threads share, and what each of them does.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, OnceLock};

use ib_provider::Result;
use ib_sys::lock;
use nix::errno::Errno;

use super::rendezvous::{self, failed};
use crate::faults::{Injector, Outages, Playback};
use crate::format::RingFormat;
use crate::limits;
use crate::member::{Member, event_fd};
use crate::shared::{Kind, Space, Uninherited, futex};
use crate::transport::proxy;
use crate::transport::requester::Requester;

const CHUNK: usize = 256;

/// The requester's side of a queue pair, if its index is in use.
type QpCell = Mutex<Option<Box<Requester>>>;

pub(super) struct Runtime {
    pub(super) member: Member,
    pub(super) faults: Injector,
    pub(super) outages: Outages,
    pub(super) created_qps: AtomicU32,
    /// Allocated in chunks that never move, so that a post finds its queue pair without a lock.
    qps: [OnceLock<Box<[QpCell; CHUNK]>>; limits::QUEUE_PAIRS as usize / CHUNK],
    listener: Uninherited,
    stop_signal: Uninherited,
    /// Declared last, so that it is dropped once the file has been closed.
    pub(super) open: Arc<()>,
}

impl Runtime {
    /// No fork may come between the opening of the file and the socket, and this.
    pub(super) fn new(fds: [OwnedFd; 2], schedule: Playback) -> Result<Self> {
        let [file, listener] = fds.map(|fd| Uninherited::new(|| Ok(fd)).map_err(failed));
        let (space, listener) = (Space::open(file?).map_err(failed)?, listener?);
        let (stop_signal, spare) = (event_fd().map_err(failed)?, event_fd().map_err(failed)?);
        let id = space.take_slot()?;
        space.window(id.slot()).ok_or_else(|| failed(Errno::ENOMEM))?;
        let member = Member::new(space, id, spare);
        Ok(Self {
            faults: schedule.injector(&member)?,
            member,
            created_qps: AtomicU32::new(0),
            outages: Outages::new(schedule),
            qps: std::array::from_fn(|_| OnceLock::new()),
            listener,
            stop_signal,
            open: Arc::default(),
        })
    }

    /// The cell of a queue pair, if any in its chunk has ever been made.
    #[inline(always)]
    pub(super) fn qp(&self, index: u32) -> Option<&QpCell> {
        self.qps.get(index as usize / CHUNK)?.get()?.get(index as usize % CHUNK)
    }

    pub(super) fn install_qp(&self, index: u32, requester: Requester) {
        let chunk = &self.qps[index as usize / CHUNK];
        let cells = chunk.get_or_init(|| Box::new(std::array::from_fn(|_| Mutex::default())));
        *lock(&cells[index as usize % CHUNK]) = Some(Box::new(requester));
    }

    /// Has every thread end.
    pub(super) fn stop(&self) {
        self.member.stop();
        let _ = nix::unistd::write(&self.stop_signal, &1u64.to_ne_bytes());
    }

    pub(super) fn listen(&self) {
        rendezvous::serve(&self.member, &self.listener, self.stop_signal.as_fd());
    }

    /// The thread that other processes wake: it queues their events, runs their proxied operations,
    /// and keeps to the schedule of outages. It never waits for another process, so two members
    /// cannot block each other through it.
    pub(super) fn respond(&self) {
        let (member, waker) = (&self.member, &self.member.record().waker.0);
        loop {
            // Pairs with the release in `Member::wake`.
            let seen = waker.load(Acquire);
            if member.is_stopping() {
                return;
            }
            proxy::serve_all(member);
            for kind in [Kind::Qp, Kind::Cq, Kind::Rq] {
                member.collect_flagged(kind);
            }
            member.collect_port_events();
            futex::wait(waker, seen, self.outages.catch_up(member));
        }
    }

    pub(super) fn run_timers<F: RingFormat>(&self) {
        while let Some(index) = self.member.timers.next(|| self.member.is_stopping()) {
            if let Some(qp) = self.qp(index).map(lock).as_mut().and_then(|cell| cell.as_mut()) {
                qp.on_timer::<F>(&self.member);
            }
        }
    }
}
