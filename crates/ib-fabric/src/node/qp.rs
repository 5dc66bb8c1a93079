//! Making, changing and destroying queue pairs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use ib_provider::{Error, ErrorKind, Result};
use ib_sys::lock;
use ib_types::{Gid, Lid, Psn, Qpn};
use ib_uverbs::abi::{ModifyQp, QpAttrMask as Mask, QpState, QpType, QueryQpResp};
use ib_uverbs::state;

use super::handle::{Node, Table, stalled};
use super::queue::{Queue, new_ring};
use crate::format::{RingFormat, Shape};
use crate::limits::SCATTER_BYTES;
use crate::member::EventRoute;
use crate::shared::{BRIEFLY, Kind, QpRecord};
use crate::transport::requester::Requester;
use crate::transport::rq::LockedRq;
use crate::transport::settings::{QpSpec, Settings};
use crate::transport::view::View;

/// How long a queue pair that is closing waits for one-sided requests that found it open. Their
/// regions' own checks keep memory safe, so it goes on afterwards either way.
const DRAIN_TIME: Duration = Duration::from_millis(100);

/// Where a new queue pair takes its receives from.
#[derive(Clone, Copy, Debug)]
pub enum Receives {
    /// A ring of its own.
    Own(Shape),
    /// The SRQ with this [index](Queue::index).
    Shared(u32),
}

/// A queue pair. Requests go to [`Node::post`]. It leaks unless it is [destroyed](Self::destroy),
/// and afterwards most calls panic.
///
/// ```
#[doc = include_str!("doctest_node.txt")]
/// # let node = Node::<Toy>::join("doctest", || Ok(Playback::default()))?;
/// # let route = || EventQueue::new().map(|events| EventRoute::new(0, events));
/// # let cq = Queue::completions(&node, SHAPE, route()?)?;
/// use abi::{ModifyQp, QpAttrMask, QpState, QpType};
///
/// let spec = QpSpec::new(Port::default(), QpType::RC, cq.index());
/// let mut qp = QueuePair::new(&node, spec, Receives::Own(SHAPE), route()?)?;
///
/// // The state table has no step from RESET to RTS.
/// let leap = ModifyQp { qp_state: QpState::RTS, attr_mask: QpAttrMask::STATE, ..Default::default() };
/// assert_eq!(qp.modify(&leap, || Ok(())).unwrap_err().kind(), ErrorKind::InvalidInput);
/// qp.destroy()?;
/// # Ok::<(), ib_fabric::Error>(())
/// ```
#[derive(Debug)]
pub struct QueuePair<F> {
    node: Arc<Node<F>>,
    index: u32,
    rq: Option<Queue<F>>,
    /// The indices of its multicast attachments.
    attachments: Vec<u32>,
}

impl<F: RingFormat> QueuePair<F> {
    /// A queue pair in RESET. A mirror in the `route` is that of its own receive queue.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the format has no receive ring of that shape. `Exhausted` past
    /// [`QUEUE_PAIRS`](crate::limits::QUEUE_PAIRS), or without memory for the ring.
    #[doc(alias = "ibv_create_qp")]
    pub fn new(
        node: &Arc<Node<F>>,
        spec: QpSpec,
        from: Receives,
        route: EventRoute,
    ) -> Result<Self> {
        let (ring, srq) = match from {
            Receives::Own(shape) => (Some((new_ring(node, Kind::Rq, shape)?, shape)), None),
            Receives::Shared(srq) => (None, Some(srq)),
        };
        let (member, index) = (node.member(), node.take_index(Table::Qp)?);
        let own_route = EventRoute::new(route.user_handle, route.events.clone());
        let open = |ring| Queue::open(node, (Kind::Rq, index), ring, route).in_pd(spec.pd);
        let (rq, record) = (ring.map(open), member.tables().qp(index));
        let settings = Settings::new(spec, member.slot(), index, srq.unwrap_or(index));
        record.kind.store(spec.kind.0.into(), Relaxed);
        record.pd.store(spec.pd, Relaxed);
        record.recv_cq.store(spec.recv_cq, Relaxed);
        record.rq.store(settings.rq, Relaxed);
        record.scatter.store(spec.scatter_to_cqe.min(SCATTER_BYTES as u32), Relaxed);
        record.set_port(&spec.port);
        record.psn.store(0, Relaxed);
        member.events.connect(member.tables(), (Kind::Qp, index), own_route);
        let ordinal = node.runtime.created_qps.fetch_add(1, Relaxed).wrapping_add(1);
        node.runtime.install_qp(index, Requester::new(settings, ordinal));
        Ok(Self { node: node.clone(), index, rq, attachments: Vec::new() })
    }

    /// Its number among the process's queue pairs.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its number on the fabric.
    pub fn number(&self) -> Qpn {
        self.node.member().slot().qpn(self.index)
    }

    /// Its own receive queue, unless it has an SRQ.
    pub fn receives(&self) -> Option<&Queue<F>> {
        self.rq.as_ref()
    }

    /// Its state now, which a peer may change at any time.
    pub fn state(&self) -> QpState {
        self.record().status().state()
    }

    /// Its state and attributes.
    #[doc(alias = "ibv_query_qp")]
    pub fn query(&self) -> QueryQpResp {
        let (max_recv_wr, max_recv_sge) =
            self.rq.as_ref().map_or((0, 0), |rq| (rq.shape().entries, rq.shape().max_sge.into()));
        self.with_requester(|qp| {
            let state = self.state();
            QueryQpResp {
                qp_state: state,
                cur_qp_state: state,
                rq_psn: Psn::new(self.record().psn.load(Relaxed)),
                sq_draining: (state == QpState::SQD && qp.is_under_way()).into(),
                max_recv_wr,
                max_recv_sge,
                max_send_wr: qp.settings.spec.max_send_wr,
                max_send_sge: qp.settings.spec.max_send_sge,
                max_inline_data: qp.settings.spec.max_inline,
                sq_sig_all: qp.settings.spec.signals_all.into(),
                ..qp.settings.attributes
            }
        })
    }

    /// Changes its state and attributes, if `check` accepts the values.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the state table forbids it, or the queue pair is not in the state that it
    /// assumes. Those of `check`. For a reset, `TimedOut` while a process that is stopped holds the
    /// receive queue; [try again](crate::patiently).
    #[doc(alias = "ibv_modify_qp")]
    pub fn modify(&self, change: &ModifyQp, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let (member, record, mask) = (self.node.member(), self.record(), change.attr_mask);
        self.with_requester(|qp| {
            let status = record.status();
            let from = status.state();
            let to = if mask.contains(Mask::STATE) { change.qp_state } else { from };
            state::check(qp.settings.spec.kind, from, to, mask)
                .map_err(|cause| Error::new(ErrorKind::InvalidInput, cause.to_string()))?;
            if mask.contains(Mask::CUR_STATE) && change.cur_qp_state != from {
                let text = "the queue pair is not in the state that the command assumes";
                return Err(Error::invalid(text));
            }
            check()?;
            if to == QpState::RESET {
                return self.reset(qp);
            }
            qp.settings.apply(change, record);
            if to == QpState::RTR {
                record.established.store(0, Relaxed);
            }
            // If a peer has just failed the queue pair, it is as if that came a moment later.
            record.change(to, |now| now == status);
            if from != to {
                qp.owes_drain_event =
                    mask.contains(Mask::EN_SQD_ASYNC_NOTIFY) && change.en_sqd_async_notify != 0;
            }
            if to == QpState::ERR {
                View::own(member).wait_for_requesters(self.index, DRAIN_TIME);
            }
            qp.find_route(member);
            qp.run::<F>(member);
            Ok(())
        })
    }

    /// Joins a multicast group, unless it has.
    ///
    /// # Errors
    ///
    /// `InvalidInput` unless it is UD and out of RESET, and the GID and the LID are a group's.
    /// `Exhausted` past [`MULTICAST_ATTACHMENTS`](crate::limits::MULTICAST_ATTACHMENTS).
    #[doc(alias = "ibv_attach_mcast")]
    pub fn attach(&mut self, gid: Gid, lid: Lid) -> Result<()> {
        let port = self.with_requester(|qp| qp.settings.spec.port);
        let fault = if self.record().kind.load(Relaxed) != QpType::UD.0.into() {
            "only a UD queue pair joins multicast groups"
        } else if !port.is_group(gid, lid) {
            "a group's GID starts with ff, and on InfiniBand its LID is from 0xc000 to 0xfffe"
        } else if self.state() == QpState::RESET {
            "a queue pair joins no group in the RESET state"
        } else if self.position(gid, lid).is_some() {
            return Ok(());
        } else {
            let (tables, at) =
                (self.node.member().tables(), self.node.take_index(Table::Attachment)?);
            tables.attachments[at as usize].set(self.index, gid, port.group_lid(lid));
            tables.attachments_used.fetch_max(at + 1, Release);
            self.attachments.push(at);
            return Ok(());
        };
        Err(Error::invalid(fault))
    }

    /// Leaves a multicast group.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it has not joined that.
    #[doc(alias = "ibv_detach_mcast")]
    pub fn detach(&mut self, gid: Gid, lid: Lid) -> Result<()> {
        let stranger = Error::invalid("the queue pair is not attached to that group");
        self.release(self.position(gid, lid).ok_or(stranger)?);
        Ok(())
    }

    /// Leaves every multicast group.
    pub fn detach_all(&mut self) {
        (0..self.attachments.len()).rev().for_each(|position| self.release(position));
    }

    /// Forgets its requests, and counts the events that were read.
    ///
    /// # Errors
    ///
    /// `InvalidInput` (`EBUSY`) while it is in a multicast group, and `TimedOut` while a process
    /// that is stopped holds its receive queue; [try again](crate::patiently).
    #[doc(alias = "ibv_destroy_qp")]
    pub fn destroy(&mut self) -> Result<u32> {
        if !self.attachments.is_empty() {
            let text = "it is still attached to a multicast group";
            return Err(Error::invalid(text).with_errno(libc::EBUSY));
        }
        self.with_requester(|qp| self.reset(qp))?;
        self.rq.as_mut().map(Queue::destroy).transpose()?;
        let mut retired = lock(&self.node.retired);
        let requester = self.node.runtime.qp(self.index).and_then(|cell| lock(cell).take());
        retired.add(requester.map(|qp| qp.counts).unwrap_or_default());
        let (reported, _) = self.node.member().events.disconnect((Kind::Qp, self.index));
        self.node.give_back(Table::Qp, std::mem::replace(&mut self.index, u32::MAX));
        Ok(reported)
    }

    fn record(&self) -> &QpRecord {
        self.node.member().tables().qp(self.index)
    }

    fn with_requester<T>(&self, work: impl FnOnce(&mut Requester) -> T) -> T {
        let mut cell = self.node.runtime.qp(self.index).map(lock);
        work(cell.as_mut().and_then(|it| it.as_mut()).expect("the queue pair has been destroyed"))
    }

    /// Moves to RESET and forgets all requests.
    fn reset(&self, qp: &mut Requester) -> Result<()> {
        let view = View::own(self.node.member());
        self.record().change(QpState::RESET, |now| now.state() != QpState::RESET);
        qp.clear(view.member);
        // A message on its way into an SRQ sees the new generation, and leaves the receive there.
        if self.rq.is_some() {
            LockedRq::<F>::new(view, self.index, BRIEFLY).ok_or_else(stalled)?.clear();
        }
        view.wait_for_requesters(self.index, DRAIN_TIME);
        Ok(())
    }

    /// Where among its attachments the one for this group is.
    fn position(&self, gid: Gid, lid: Lid) -> Option<usize> {
        let lid = self.with_requester(|qp| qp.settings.spec.port.group_lid(lid));
        let all = &self.node.member().tables().attachments;
        self.attachments.iter().position(|&at| all[at as usize].is_for(gid, lid))
    }

    fn release(&mut self, position: usize) {
        let at = self.attachments.swap_remove(position);
        self.node.member().tables().attachments[at as usize].qp.store(0, Release);
        self.node.give_back(Table::Attachment, at);
    }
}
