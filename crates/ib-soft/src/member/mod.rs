//! This process as a member of a fabric.

mod agent;
mod door;
pub(crate) mod events;
mod liveness;
mod node;
mod registry;
mod responder;

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;

use ib_sys::spawn_service;
use ib_sys::{Mapping, Process};
use ib_verbs::{Error, ErrorKind, Result};
use nix::unistd::{SysconfVar, sysconf};
pub(crate) use node::{Held, Node};
pub(crate) use registry::Uninherited;

use crate::shared::heap::{Heap, Indices};
use crate::shared::records::RECEIVE_QUEUES;
use crate::{environment, limits};

/// No code panics while it holds one of this crate's mutexes with its data half changed.
#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64
}

/// The membership: while it lives, so do the process's slot and its three sleeping threads.
pub(crate) struct Member {
    pub(crate) node: Arc<Node>,
    pub(crate) name: String,
    pub(crate) process: Process,
    threads: Vec<JoinHandle<()>>,
    /// A fourth, once the connection manager has been opened.
    cm_thread: Mutex<Option<JoinHandle<()>>>,
    heap: Mutex<Heap>,
    indices: Mutex<[Indices; 5]>,
}

/// The tables whose entries a process hands out.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    Qp,
    Cq,
    Mr,
    Srq,
    Attachment,
}

impl Table {
    const ALL: [Self; 5] = [Self::Qp, Self::Cq, Self::Mr, Self::Srq, Self::Attachment];

    /// A queue pair's own receive queue has the queue pair's index, so SRQs come after those.
    fn indices(self) -> Range<u32> {
        match self {
            Self::Qp => 0..limits::QUEUE_PAIRS,
            Self::Cq => 0..limits::COMPLETION_QUEUES,
            Self::Mr => 0..limits::MEMORY_REGIONS,
            Self::Srq => limits::QUEUE_PAIRS..RECEIVE_QUEUES,
            Self::Attachment => 0..limits::MULTICAST_ATTACHMENTS,
        }
    }

    fn exhausted(self) -> Error {
        let text = match self {
            Self::Qp => "the embedded device allows a process {} queue pairs",
            Self::Cq => "the embedded device allows a process {} CQs",
            Self::Mr => "the embedded device allows a process {} memory regions",
            Self::Srq => "the embedded device allows a process {} SRQs",
            Self::Attachment => "the embedded device allows a process {} multicast attachments",
        };
        Error::with_numbers(ErrorKind::Exhausted, text, [self.indices().len() as u64, 0])
    }
}

impl Member {
    /// This process's membership of the fabric `name`, which it joins or starts if it has none.
    pub(crate) fn of(name: &str) -> Result<Arc<Self>> {
        registry::find_or_join(name, || {
            let progress = environment::progress()?;
            let (file, listener) = door::enter(name)?;
            let mut member = Self {
                node: Arc::new(Node::new(file, listener, progress)?),
                name: name.into(),
                process: Process::current(),
                threads: Vec::new(),
                cm_thread: Mutex::default(),
                heap: Mutex::default(),
                indices: Mutex::new(Table::ALL.map(|table| Indices::new(table.indices()))),
            };
            member.node.outages.iter().for_each(|outages| _ = outages.catch_up(&member.node));
            member.start_threads()?;
            Ok(member)
        })
    }

    fn start_threads(&mut self) -> Result<()> {
        let (alive, is_alive) = mpsc::channel();
        self.threads.push(self.spawn("ibkit-door", move |node| {
            // SAFETY: the member keeps the node until it has joined this thread, which uses no
            // robust mutex.
            unsafe { node.come_alive() };
            let _ = alive.send(());
            door::serve(node);
        })?);
        let _ = is_alive.recv();
        self.threads.push(self.spawn("ibkit-responder", responder::run)?);
        self.threads.push(self.spawn("ibkit-agent", agent::run)?);
        Ok(())
    }

    pub(crate) fn start_connection_manager(&self) -> Result<()> {
        let mut thread = lock(&self.cm_thread);
        if thread.is_none() {
            *thread = Some(self.spawn("ibkit-cm", crate::cm::serve)?);
        }
        Ok(())
    }

    fn spawn(
        &self,
        name: &str,
        run: impl FnOnce(&Node) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let node = self.node.clone();
        Ok(spawn_service(name, move || run(&node))?)
    }

    pub(crate) fn take_index(&self, table: Table) -> Result<u32> {
        lock(&self.indices)[table as usize].take().ok_or_else(|| table.exhausted())
    }

    pub(crate) fn give_back(&self, table: Table, index: u32) {
        lock(&self.indices)[table as usize].give_back(index);
    }

    /// Whole zeroed pages that every member can reach.
    pub(crate) fn allocate(self: &Arc<Self>, len: usize) -> Result<Arc<Block>> {
        let pages = sysconf(SysconfVar::_PHYS_PAGES).ok().flatten().map_or(u64::MAX, |n| n as u64);
        let limit = pages.saturating_mul(page_size()).min(limits::REGION_BYTES);
        let refuse = |text| Error::with_numbers(ErrorKind::Exhausted, text, [len as u64, limit]);
        if len as u64 > limit {
            return Err(refuse("{} bytes were asked for, but the machine has {}"));
        }
        let size = (len as u64).max(1).next_multiple_of(page_size());
        let no_room = || refuse("there is no address space left for {} bytes");
        let places = lock(&self.heap).take(size).ok_or_else(no_room)?;
        let block = Block { member: self.clone(), places };
        block.start().ok_or_else(no_room)?;
        Ok(Arc::new(block))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let cm_thread = self.cm_thread.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        let threads = std::mem::take(&mut self.threads).into_iter().chain(cm_thread);
        if !self.process.is_current() {
            return std::mem::forget((threads, self.node.clone()));
        }
        self.node.stop();
        threads.for_each(|thread| drop(thread.join()));
        self.node.leave();
    }
}

/// Pages of the member's heap, which go back to the system on drop.
pub(crate) struct Block {
    member: Arc<Member>,
    places: Range<u64>,
}

impl Block {
    pub(crate) fn place(&self) -> u64 {
        self.places.start
    }

    pub(crate) fn size(&self) -> usize {
        (self.places.end - self.places.start) as usize
    }

    fn start(&self) -> Option<NonNull<u8>> {
        self.member.node.space.bytes(self.member.node.slot(), self.place(), self.size())
    }

    pub(crate) fn into_mapping(self: Arc<Self>) -> Mapping {
        let start = self.start().expect("a block's segment is mapped when it is allocated");
        // SAFETY: a block is whole pages of a segment, which it keeps mapped through its member.
        unsafe { Mapping::from_owner(start, self.size(), self) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Member { node, process, heap, .. } = &*self.member;
        // Pages that were not zeroed are never handed out again.
        if process.is_current() && node.space.discard(node.slot(), self.places.clone()).is_ok() {
            lock(heap).give_back(self.places.clone());
        }
    }
}
