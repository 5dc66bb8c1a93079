//! Completion queues and receive queues.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ib_provider::ring::Cursor;
use ib_provider::{Error, Result};
use ib_sys::Mapping;

use super::handle::{Node, Table, stalled};
use super::memory::Block;
use crate::format::{DeviceEnd, RingFormat, Shape};
use crate::limits;
use crate::member::EventRoute;
use crate::shared::{BRIEFLY, Kind, MIRRORED, RingRecord};
use crate::transport::cq::{self, LockedCq};
use crate::transport::rq::LockedRq;
use crate::transport::view::View;

/// A queue with a ring: a CQ, an SRQ, or a queue pair's own receive queue. Unless it is
/// [destroyed](Self::destroy) it leaks, since peers may be using the ring.
///
/// ```
#[doc = include_str!("doctest_node.txt")]
/// # let node = Node::<Toy>::join("doctest", || Ok(Playback::default()))?;
/// let route = EventRoute::new(1, EventQueue::new()?);
/// let mut cq = Queue::completions(&node, SHAPE, route)?;
///
/// // A model hands this memory to its program, which polls it.
/// assert!(cq.ring().mapping().size() >= SHAPE.entries as usize * size_of::<abi::Wc>());
/// assert_eq!(cq.destroy()?, (0, 0));
/// # Ok::<(), ib_fabric::Error>(())
/// ```
#[derive(Debug)]
pub struct Queue<F> {
    node: Arc<Node<F>>,
    kind: Kind,
    index: u32,
    ring: ManuallyDrop<Option<Arc<Block<F>>>>,
}

/// An empty ring for a queue of this kind.
pub(super) fn new_ring<F: RingFormat>(
    node: &Arc<Node<F>>,
    kind: Kind,
    shape: Shape,
) -> Result<Arc<Block<F>>> {
    let (size, most) = match kind {
        Kind::Cq => (F::Cq::size(shape), limits::CQ_ENTRIES),
        _ => (F::Rq::size(shape), limits::SRQ_DEPTH),
    };
    let size = size.filter(|_| shape.entries <= most);
    Block::new(node, size.ok_or(Error::invalid("the fabric has no ring of that shape"))?)
}

impl<F: RingFormat> Queue<F> {
    /// A CQ.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the format or the fabric has no ring of that shape. `Exhausted` past
    /// [`COMPLETION_QUEUES`](limits::COMPLETION_QUEUES), or without memory for the ring.
    #[doc(alias = "ibv_create_cq")]
    pub fn completions(node: &Arc<Node<F>>, shape: Shape, route: EventRoute) -> Result<Self> {
        let (ring, index) = (new_ring(node, Kind::Cq, shape)?, node.take_index(Table::Cq)?);
        let tables = node.member().tables();
        tables.cq(index).notify.store(if route.mirror.is_some() { MIRRORED } else { 0 }, Relaxed);
        tables.cq(index).overflowed.store(0, Relaxed);
        Ok(Self::open(node, (Kind::Cq, index), (ring, shape), route))
    }

    /// An SRQ in the protection domain `pd`.
    ///
    /// # Errors
    ///
    /// As [`completions`](Self::completions), with the limit on SRQs.
    #[doc(alias = "ibv_create_srq")]
    pub fn receives(node: &Arc<Node<F>>, shape: Shape, pd: u32, route: EventRoute) -> Result<Self> {
        let (ring, index) = (new_ring(node, Kind::Rq, shape)?, node.take_index(Table::Srq)?);
        Ok(Self::open(node, (Kind::Rq, index), (ring, shape), route).in_pd(pd))
    }

    pub(super) fn open(
        node: &Arc<Node<F>>,
        (kind, index): (Kind, u32),
        (ring, shape): (Arc<Block<F>>, Shape),
        route: EventRoute,
    ) -> Self {
        let place = ring.place();
        let queue = Self { node: node.clone(), kind, index, ring: ManuallyDrop::new(Some(ring)) };
        queue.record().mirrored.store(route.mirror.is_some().into(), Relaxed);
        queue.record().set(place, shape, Cursor::default());
        node.member().events.connect(node.member().tables(), (kind, index), route);
        queue
    }

    pub(super) fn in_pd(self, pd: u32) -> Self {
        self.node.member().tables().rq(self.index).pd.store(pd, Relaxed);
        self.set_limit(0);
        self
    }

    /// Its number among the process's queues of its kind.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The memory of its ring.
    ///
    /// # Panics
    ///
    /// Once the queue has been destroyed.
    pub fn ring(&self) -> &Arc<Block<F>> {
        self.ring.as_ref().expect("the queue has been destroyed")
    }

    /// What its ring was made with.
    pub fn shape(&self) -> Shape {
        self.record().shape()
    }

    /// Has a CQ without a mirror raise one completion event, for its next completion or its next solicited one.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self, solicited_only: bool) {
        cq::arm::<F>(self.node.member(), self.index, solicited_only);
    }

    /// The number of receives below which an SRQ raises `SRQ_LIMIT_REACHED`, or 0 once it has.
    pub fn limit(&self) -> u32 {
        self.node.member().tables().rq(self.index).limit.load(Relaxed)
    }

    /// Sets that number.
    pub fn set_limit(&self, limit: u32) {
        self.node.member().tables().rq(self.index).limit.store(limit, Relaxed);
    }

    /// Replaces the ring with one for this many `entries`. While no peer can use either, `carry`
    /// gets the old one and the new, moves the entries, and returns the device's cursor in the new.
    ///
    /// # Errors
    ///
    /// As [`completions`](Self::completions) for the new ring, and those of `carry`. `TimedOut`
    /// while a process that is stopped holds the ring; [try again](crate::patiently).
    ///
    /// # Panics
    ///
    /// Once the queue has been destroyed.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(
        &mut self,
        entries: u32,
        carry: impl FnOnce(Mapping, Mapping) -> Result<Cursor>,
    ) -> Result<()> {
        let shape = Shape { entries, ..self.shape() };
        let ring = new_ring(&self.node, self.kind, shape)?;
        self.locked(|| {
            let cursor = carry(self.ring().mapping(), ring.mapping());
            cursor.map(|cursor| self.record().set(ring.place(), shape, cursor))
        })??;
        *self.ring = Some(ring);
        Ok(())
    }

    /// Takes the ring from every peer, and counts the asynchronous and the completion events that
    /// were read.
    ///
    /// # Errors
    ///
    /// `TimedOut` while a process that is stopped holds the ring; [try again](crate::patiently).
    #[doc(alias = "ibv_destroy_cq", alias = "ibv_destroy_srq")]
    pub fn destroy(&mut self) -> Result<(u32, u32)> {
        if self.ring.is_none() {
            return Ok((0, 0));
        }
        self.locked(|| self.record().place.store(0, Relaxed))?;
        *self.ring = None;
        let reported = self.node.member().events.disconnect((self.kind, self.index));
        match self.kind {
            Kind::Cq => self.node.give_back(Table::Cq, self.index),
            _ if self.index >= limits::QUEUE_PAIRS => self.node.give_back(Table::Srq, self.index),
            // The index is the queue pair's.
            _ => {}
        }
        Ok(reported)
    }

    fn record(&self) -> &RingRecord {
        let tables = self.node.member().tables();
        match self.kind {
            Kind::Cq => &tables.cq(self.index).ring,
            _ => &tables.rq(self.index).ring,
        }
    }

    fn locked<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let view = View::own(self.node.member());
        let done = match self.kind {
            Kind::Cq => LockedCq::<F>::new(view, self.index, BRIEFLY).map(|_locked| work()),
            _ => LockedRq::<F>::new(view, self.index, BRIEFLY).map(|_locked| work()),
        };
        done.ok_or_else(stalled)
    }
}
