//! Everything about a queue pair but posting to it.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ib_sys::{Epoch, lock, trace};
use ib_types::{Gid, Lid, Mtu, Psn, Qpn};

use crate::abi::{QpAttrMask, QpState, QpType};
use crate::object::Object;
use crate::{
    Capacity, Error, ErrorKind, GidEntry, ObjectId, ProtectionDomain, QpAddress, QpChange,
    QpOptions, QpStatus, Result, state,
};

/// The state that a queue pair was last known to be in. The device may since have failed it.
#[derive(Clone, Debug)]
pub(crate) struct KnownState(Arc<AtomicU8>);

impl KnownState {
    pub(crate) fn new(state: QpState) -> Self {
        Self(Arc::new(state.0.into()))
    }

    #[inline]
    pub(crate) fn get(&self) -> QpState {
        QpState(self.0.load(Relaxed))
    }

    pub(crate) fn set(&self, state: QpState) {
        if self.0.swap(state.0, Relaxed) != state.0 && state == QpState::ERR {
            Epoch::end();
        }
    }
}

/// The identity, state and attributes of a queue pair, which both of its queues share.
///
/// Queue pairs and connections dereference to this.
///
/// ```
/// use ib_verbs::{QpChange, QpOptions, QpState};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let (a, b) = (pd.create_connection(&QpOptions::rc())?, pd.create_connection(&QpOptions::rc())?);
/// assert_eq!(a.query()?.state, QpState::INIT);
/// a.connect(&b.address()?)?;
/// assert_eq!((a.query()?.state, a.query()?.peer), (QpState::RTS, b.number()));
/// a.modify(&QpChange::to(QpState::ERR))?; // This flushes whatever is posted.
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct QpControl {
    pub(crate) object: Object,
    pub(crate) state: KnownState,
    pub(crate) options: QpOptions,
    pd: ProtectionDomain,
    id: ObjectId,
    number: Qpn,
    port: AtomicU8,
    capacity: Capacity,
    first_psn: Psn,
    /// The GID that its address last named.
    source: Mutex<Option<GidEntry>>,
    groups: Mutex<Vec<(Gid, Lid)>>,
    /// Whether to go through ERR before being destroyed, which wakes a thread that waits on a CQ.
    flush_on_drop: bool,
}

impl QpControl {
    pub(crate) fn new(
        object: Object,
        pd: &ProtectionDomain,
        options: &QpOptions,
        id: ObjectId,
        number: Qpn,
        capacity: Capacity,
        flush_on_drop: bool,
    ) -> Self {
        Self {
            object,
            state: KnownState::new(QpState::RESET),
            options: options.clone(),
            pd: pd.clone(),
            id,
            number,
            port: options.port.unwrap_or_else(|| pd.context().default_port()).into(),
            capacity,
            // A random start keeps stray packets for an earlier owner of the number from fitting.
            first_psn: Psn::default().wrapping_add(RandomState::new().hash_one(id) as u32),
            source: Mutex::default(),
            groups: Mutex::default(),
            flush_on_drop,
        }
    }

    /// The protection domain whose buffers it takes.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// The number by which peers and completions name it.
    #[inline]
    #[doc(alias = "qp_num")]
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// The id by which events name it.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// The local port.
    pub fn port(&self) -> u8 {
        self.port.load(Relaxed)
    }

    /// The transport.
    #[inline]
    pub fn kind(&self) -> QpType {
        self.options.kind
    }

    /// What its queues hold, which may be more than was asked for.
    #[inline]
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// The most that a peer may do through it, as [`QpOptions::access`] has said.
    pub fn access(&self) -> crate::Access {
        self.options.access
    }

    /// Holds `value` until the queue pair has been destroyed, and so has done with the memory that
    /// its requests name. If that cannot be established, the value leaks.
    pub fn keep(&self, value: impl Send + 'static) {
        self.object.keep(value);
    }

    /// What a peer needs in order to [`connect`](Self::connect) to it, or to send it datagrams.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on iWARP, where only the connection manager
    /// connects. [`NotFound`](crate::ErrorKind::NotFound) if the port has no usable GID, or none at
    /// the options' index. Otherwise as [any command](crate::Error#commands).
    pub fn address(&self) -> Result<QpAddress> {
        self.check_transport()?;
        let context = self.pd.context();
        let mut address = QpAddress::new(
            context.port(self.port())?.lid,
            self.source_gid()?.gid,
            self.number,
            self.first_psn,
            self.mtu()?,
        );
        if self.kind() == QpType::RC {
            address.read_depth = self.read_depth(context.attributes()?.max_responder_resources);
        }
        Ok(address)
    }

    /// Connects an RC or UC queue pair to `peer`, which must connect to this one's
    /// [`address`](Self::address) in turn. It moves from INIT through RTR to RTS.
    ///
    /// The two use the smaller of their MTUs, and neither starts more reads than the other serves.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) unless it is in INIT, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a UD queue pair. Otherwise as
    /// [`address`](Self::address), [`path_to`](Self::path_to) and [`modify`](Self::modify). It
    /// sends nothing, so a wrong address shows only as a request's `RETRY_EXC_ERR`.
    pub fn connect(&self, peer: &QpAddress) -> Result<()> {
        let (options, context) = (&self.options, self.pd.context());
        if options.kind == QpType::UD {
            return Err(Error::invalid("a UD queue pair has no connection").during("connect"));
        }
        self.check_transport()?;
        let own_mtu = self.mtu()?;
        let mut receiving = QpChange::to(QpState::RTR)
            .path(self.path_to(peer)?)
            .mtu(if peer.mtu.0 < own_mtu.0 { peer.mtu } else { own_mtu })
            .peer(peer.qpn)
            .recv_psn(peer.psn);
        let mut sending = QpChange::to(QpState::RTS).send_psn(self.first_psn);
        if options.kind == QpType::RC {
            let device = context.attributes()?;
            receiving = receiving
                .responder_resources(self.read_depth(device.max_responder_resources))
                .rnr_timer(options.rnr_timer);
            sending = sending
                .initiator_depth(self.read_depth(device.max_initiator_depth).min(peer.read_depth))
                .ack_timeout(options.ack_timeout)
                .retries(options.retries)
                .rnr_retries(options.rnr_retries);
        }
        self.modify(&receiving)?;
        self.modify(&sending)
    }

    /// Changes the state or the attributes.
    ///
    /// A move to RESET is refused, because the device would forget the posted buffers. Make a new
    /// queue pair instead, or use [`raw::QueuePair::reset`](crate::raw::QueuePair::reset).
    ///
    /// # Errors
    ///
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) for a move that the state table
    ///   forbids, and for one to RESET.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for an attribute that the move lacks or
    ///   does not take, a read depth beyond the device's, or a path without the global route that
    ///   its port needs.
    /// - [`NotFound`](crate::ErrorKind::NotFound) for a port or a source GID that does not exist.
    /// - As [any command](crate::Error#commands).
    #[doc(alias = "ibv_modify_qp")]
    pub fn modify(&self, change: &QpChange) -> Result<()> {
        if change.state() == Some(QpState::RESET) {
            let text = "RESET would lose the posted buffers; make a new queue pair instead";
            return Err(Error::new(ErrorKind::InvalidState, text).during("modify the queue pair"));
        }
        self.apply(change)
    }

    /// Asks the device for the state and the attributes.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_qp")]
    pub fn query(&self) -> Result<QpStatus> {
        let status = self.object.call("query the queue pair", |provider, qp| {
            // SAFETY: the handle is this live queue pair's.
            unsafe { provider.query_qp(qp) }
        })?;
        Ok(QpStatus::from(&status))
    }

    /// Makes a UD queue pair receive a multicast group's datagrams, until it detaches or is dropped.
    ///
    /// This tells the local device only. On a switched fabric the port must have joined the group.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless the queue pair is UD and the GID a
    /// group's, and as [any command](crate::Error#commands).
    #[doc(alias = "ibv_attach_mcast")]
    pub fn attach_multicast(&self, gid: Gid, lid: Lid) -> Result<()> {
        self.object.call("attach to the multicast group", |provider, qp| {
            let mut groups = lock(&self.groups);
            // SAFETY: the handle is this live queue pair's.
            unsafe { provider.attach_multicast(qp, gid, lid) }?;
            if !groups.contains(&(gid, lid)) {
                groups.push((gid, lid));
            }
            Ok(())
        })
    }

    /// Undoes [`attach_multicast`](Self::attach_multicast).
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands). The kernel gives
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a group that it is not attached to.
    #[doc(alias = "ibv_detach_mcast")]
    pub fn detach_multicast(&self, gid: Gid, lid: Lid) -> Result<()> {
        self.object.call("detach from the multicast group", |provider, qp| {
            let mut groups = lock(&self.groups);
            // SAFETY: the handle is this live queue pair's.
            unsafe { provider.detach_multicast(qp, gid, lid) }?;
            groups.retain(|group| *group != (gid, lid));
            Ok(())
        })
    }

    /// Enters ERR again if it is there, which makes a device flush what was posted since.
    /// Returns whether the device has instead abandoned those receives for good.
    pub(crate) fn flush_if_failed(&self) -> bool {
        // siw stays in RTS after a request of its own has failed.
        (self.state.get() == QpState::ERR || self.query().is_ok_and(|it| it.state == QpState::ERR))
            && self.try_apply(&QpChange::to(QpState::ERR)).is_ok()
            && self.pd.context().quirks().abandons_late_receives
    }

    /// Whether it has gone past RTR unseen. On iWARP the kernel moves a queue pair to RTS itself,
    /// as its connection is made.
    #[cold]
    pub(crate) fn was_connected_by_kernel(&self) -> bool {
        if !self.pd.context().device().is_iwarp() {
            return false;
        }
        let is_past = |state| !matches!(state, QpState::RESET | QpState::INIT | QpState::RTR);
        let state = self.query().ok().map(|it| it.state).filter(|&state| is_past(state));
        let Some(to) = state else { return false };
        trace!(DEBUG, qp = %self.number, from = ?self.state.get(), to = ?to, "changed state");
        self.state.set(to);
        true
    }

    /// Moves from RESET to INIT, and a UD queue pair on to RTS.
    pub(crate) fn start(&self) -> Result<()> {
        let options = &self.options;
        let init = QpChange::to(QpState::INIT).port(self.port()).pkey_index(options.pkey_index);
        if options.kind != QpType::UD {
            return self.apply(&init.access(options.access));
        }
        self.apply(&init.qkey(options.qkey))?;
        self.apply(&QpChange::to(QpState::RTR))?;
        self.apply(&QpChange::to(QpState::RTS).send_psn(self.first_psn))
    }

    pub(crate) fn apply(&self, change: &QpChange) -> Result<()> {
        self.try_apply(change).map_err(|error| self.explain(error, change))
    }

    fn try_apply(&self, change: &QpChange) -> Result<()> {
        self.object.call("modify the queue pair", |provider, qp| {
            // SAFETY: the handle is this live queue pair's.
            unsafe { provider.modify_qp(qp, change.command()) }
        })?;
        if let Some(to) = change.state() {
            let from = self.state.get();
            self.state.set(to);
            if from != to {
                trace!(DEBUG, qp = %self.number, from = ?from, to = ?to, "changed state");
            }
        }
        if change.command().attr_mask.contains(QpAttrMask::PORT) {
            self.port.store(change.command().port_num, Relaxed);
        }
        Ok(())
    }

    /// Finds out what the device disliked about `change`.
    fn explain(&self, error: Error, change: &QpChange) -> Error {
        let Ok(QpStatus { state: from, .. }) = self.query() else {
            return error;
        };
        let (record, context) = (change.command(), self.pd.context());
        let (to, mask) = (change.state().unwrap_or(from), record.attr_mask);
        match state::check(self.kind(), from, to, mask) {
            Err(cause @ state::TransitionError::Illegal { .. }) => {
                error.explained(ErrorKind::InvalidState, cause.to_string())
            }
            Err(cause) => error
                .explained(ErrorKind::InvalidInput, format!("from {from:?} to {to:?}, {cause}")),
            Ok(()) if mask.contains(QpAttrMask::PORT) => {
                context.explain_port(error, record.port_num)
            }
            Ok(()) => {
                let error = context.explain_sizes(error, |device| {
                    let (served, issued) = (record.max_dest_rd_atomic, record.max_rd_atomic);
                    [
                        ("responder_resources", served.into(), device.max_responder_resources),
                        ("initiator_depth", issued.into(), device.max_initiator_depth),
                    ]
                });
                if mask.contains(QpAttrMask::AV) {
                    context.explain_path(error, &record.dest.into())
                } else {
                    error
                }
            }
        }
    }

    /// Fails where queue pairs cannot be connected by hand.
    fn check_transport(&self) -> Result<()> {
        let device = self.pd.context().device();
        if !device.is_iwarp() {
            return Ok(());
        }
        let text = format!(
            "{} speaks iWARP, whose queue pairs only the connection manager can connect; use \
             `listen` and `connect` with an IP address",
            device.name()
        );
        Err(Error::new(ErrorKind::Unsupported, text))
    }

    fn mtu(&self) -> Result<Mtu> {
        let port = self.pd.context().port(self.port())?;
        Ok(self.options.mtu.filter(|mtu| mtu.0 < port.mtu.0).unwrap_or(port.mtu))
    }

    /// The read depth in a direction in which the device allows `limit`.
    fn read_depth(&self, limit: u32) -> u8 {
        self.options.read_depth.unwrap_or(limit.min(QpAddress::READ_DEPTH.into()) as u8)
    }

    /// The GID that it sends from. A peer may have been told, so it keeps that while it lasts,
    /// even if the port gains a better one.
    pub(crate) fn source_gid(&self) -> Result<GidEntry> {
        let (context, port) = (self.pd.context(), self.port());
        if let Some(index) = self.options.gid_index {
            return context.gid(port, index);
        }
        let gids = context.gids(port)?;
        let mut last = lock(&self.source);
        let kept = last.take().filter(|entry| gids.contains(entry));
        Ok(last.insert(kept.map_or_else(|| GidEntry::best(port, gids), Ok)?).clone())
    }
}

impl Drop for QpControl {
    fn drop(&mut self) {
        if self.flush_on_drop {
            let _ = self.try_apply(&QpChange::to(QpState::ERR));
        }
        // The kernel refuses to destroy a queue pair that is still in a group.
        let groups = lock(&self.groups).clone();
        for (gid, lid) in groups {
            let _ = self.detach_multicast(gid, lid);
        }
    }
}
