//! What has been made through one opening of the device.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock, Weak};

use ib_fabric::{AddressVector, Block, EventQueue, EventRoute, QpSpec, Queue, QueuePair, Region};
use ib_verbs::abi::RegMr;
use ib_verbs::{Error, GidEntry, Result};

use super::errors::unknown;
use super::memlock::Charge;
use crate::connectx::{CqMirror, Observer, RqMirror, Watcher};
use crate::gids;
use crate::model::Model;
use crate::rings::{Adapters, Node};

/// Each with its protection domain. A post reads them without the lock on the other objects.
pub(super) type AddressHandles = Arc<RwLock<HashMap<u32, (u32, AddressVector)>>>;

/// Each kind of object by its handle, which is its index or key on the fabric.
pub(super) struct Objects {
    pub(super) node: Arc<Node>,
    pub(super) model: Model,
    /// The port's GID table, as it was when the file was opened.
    pub(super) gids: Vec<GidEntry>,
    /// The file's number among the process's.
    pub(super) id: u64,
    /// There once `GET_CONTEXT` has been given.
    pub(super) events: Option<Arc<EventQueue>>,
    /// The context's only completion channel, before ABI 3.
    pub(super) sole_channel: Option<Arc<EventQueue>>,
    /// Event files by descriptor. The file holds one until the client adopts it.
    pub(super) event_files: HashMap<RawFd, (Weak<EventQueue>, Option<Arc<EventQueue>>)>,
    /// Rings that a response has announced, by offset.
    pub(super) unmapped: HashMap<u64, Weak<Block<Adapters>>>,
    /// How many objects use each protection domain.
    pub(super) pds: HashMap<u32, u32>,
    pub(super) mrs: HashMap<u32, Mr>,
    pub(super) cqs: HashMap<u32, SharedQueue>,
    pub(super) srqs: HashMap<u32, SharedQueue>,
    pub(super) qps: HashMap<u32, Qp>,
    pub(super) ahs: AddressHandles,
    pub(super) next_ah: u32,
    /// Windows, each with its protection domain.
    pub(super) mws: HashMap<u32, (Region, u32)>,
    pub(super) observer: Observer,
    /// There once a ConnectX has had `GET_CONTEXT`.
    pub(super) connectx: Option<Connectx>,
}

/// What the mlx5 driver keeps of a context.
pub(super) struct Connectx {
    pub(super) watcher: Arc<Watcher>,
    /// Its static BlueFlame registers, each with a reference for each queue pair that uses it.
    pub(super) bfregs: Vec<Arc<()>>,
    /// How many of those, the last, serve one queue pair each.
    pub(super) low_latency: usize,
    /// Whether CQEs name a queue pair by its `uidx`.
    pub(super) has_uidx: bool,
    /// The pages of doorbell records that are charged, by address.
    pub(super) record_pages: HashMap<u64, Weak<Charge>>,
    pub(super) cqs: HashMap<u32, (Arc<CqMirror>, Pinned)>,
    pub(super) srqs: HashMap<u32, (Arc<RqMirror>, Pinned)>,
    pub(super) qps: HashMap<u32, ConnectxQp>,
}

/// A queue's doorbell record, and the charges for its ring and for that record's page.
pub(super) struct Pinned {
    pub(super) record: u64,
    pub(super) _charges: (Charge, Arc<Charge>),
}

pub(super) struct ConnectxQp {
    /// Its send queue's ring, registered for the sake of inline data.
    pub(super) ring: Region,
    pub(super) _pinned: Pinned,
    pub(super) _bfreg: Option<Arc<()>>,
}

pub(super) struct Mr {
    pub(super) region: Region,
    pub(super) registered: RegMr,
    pub(super) _charge: Charge,
}

/// A CQ or an SRQ.
pub(super) struct SharedQueue {
    pub(super) queue: Queue<Adapters>,
    /// An SRQ's protection domain.
    pub(super) pd: u32,
    /// How many queue pairs use it.
    pub(super) users: u32,
}

pub(super) struct Qp {
    pub(super) pair: QueuePair<Adapters>,
    pub(super) spec: QpSpec,
    pub(super) srq: Option<u32>,
}

impl Objects {
    pub(super) fn new(node: Arc<Node>, model: Model, observer: Observer) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self {
            node,
            model,
            gids: gids::table(&model.port),
            id: OPENED.fetch_add(1, Relaxed),
            events: None,
            sole_channel: None,
            event_files: HashMap::new(),
            unmapped: HashMap::new(),
            pds: HashMap::new(),
            mrs: HashMap::new(),
            cqs: HashMap::new(),
            srqs: HashMap::new(),
            qps: HashMap::new(),
            ahs: Arc::default(),
            next_ah: 0,
            mws: HashMap::new(),
            observer,
            connectx: None,
        }
    }

    pub(super) fn route(&self, user_handle: u64) -> Result<EventRoute> {
        let events = self.events.clone().ok_or(Error::invalid("GET_CONTEXT must come first"))?;
        Ok(EventRoute::new(user_handle, events))
    }

    pub(super) fn pd(&mut self, handle: u32) -> Result<&mut u32> {
        let text = "no protection domain has handle {}";
        self.pds.get_mut(&handle).ok_or_else(|| unknown(text, handle))
    }

    pub(super) fn release_pd(&mut self, handle: u32) {
        self.pds.entry(handle).and_modify(|users| *users -= 1);
    }

    pub(super) fn cq(&mut self, handle: u32) -> Result<&mut Queue<Adapters>> {
        let cq = self.cqs.get_mut(&handle).map(|it| &mut it.queue);
        cq.ok_or_else(|| unknown("no CQ has handle {}", handle))
    }

    pub(super) fn srq(&mut self, handle: u32) -> Result<&mut Queue<Adapters>> {
        let srq = self.srqs.get_mut(&handle).map(|it| &mut it.queue);
        srq.ok_or_else(|| unknown("no SRQ has handle {}", handle))
    }

    pub(super) fn qp(&mut self, handle: u32) -> Result<&mut QueuePair<Adapters>> {
        let qp = self.qps.get_mut(&handle).map(|it| &mut it.pair);
        qp.ok_or_else(|| unknown("no queue pair has handle {}", handle))
    }

    /// The offset at which the client can map `ring`, once.
    pub(super) fn announce(&mut self, ring: &Arc<Block<Adapters>>) -> u64 {
        self.unmapped.insert(ring.place(), Arc::downgrade(ring));
        ring.place()
    }

    /// A new event file, and its descriptor.
    pub(super) fn event_file(&mut self) -> Result<(Arc<EventQueue>, RawFd)> {
        let file = EventQueue::new()?;
        let fd = file.as_fd().as_raw_fd();
        self.event_files.insert(fd, (Arc::downgrade(&file), Some(file.clone())));
        Ok((file, fd))
    }
}
