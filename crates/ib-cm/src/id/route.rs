//! Where an id is, and what that means for its queue pair.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use ib_sa::PathRecord;
use ib_types::{Guid, Mtu};
use ib_verbs::abi::{MigState, ModifyQp, QpAttr, QpAttrMask};
use ib_verbs::{Context, QpAddress, QpState, QpType, Result};
use ib_verbs::{Error, ErrorKind, Path, ProtectionDomain, QpChange, QpControl, QpOptions};
use zerocopy::FromZeros;

use super::handle::{Id, out_of_order};
use super::params::Depths;
use crate::abi::*;
use crate::codec::Command;
use crate::host::{Adapter, DeviceKey};

/// An id's addresses, device and path, as far as it has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "rdma_route")]
#[non_exhaustive]
pub struct Route {
    /// The local address, once bound or resolved.
    pub source: Option<Address>,
    /// The peer's address, once resolved or requested.
    pub destination: Option<Address>,
    /// The device's node GUID and the port. An id on a wildcard or loopback address has none.
    pub device: Option<(Guid, u8)>,
    /// The device's [index](ib_verbs::Device::index), which Linux gives since 5.8.
    pub device_index: Option<u32>,
    /// The path, once resolved or requested. iWARP has none.
    pub path: Option<PathRecord>,
}

impl Route {
    /// The source and the destination, with a GID in the form of an IPv6 address.
    pub(crate) fn ips(&self) -> [SocketAddr; 2] {
        let nowhere = (Ipv6Addr::UNSPECIFIED, 0).into();
        [self.source, self.destination].map(|it| it.map_or(nowhere, Address::socket_addr))
    }

    pub(crate) fn is_by_gid(&self) -> bool {
        matches!(self.source, Some(Address::Ib(_)))
    }

    pub(crate) fn device_key(&self) -> Option<DeviceKey> {
        self.device.map(|(guid, _)| DeviceKey { guid, index: self.device_index })
    }
}

impl Id {
    /// Its addresses, device and path.
    ///
    /// # Errors
    ///
    /// Only what [any call](Self#errors) can give.
    #[doc(alias = "rdma_get_local_addr", alias = "rdma_get_peer_addr")]
    pub fn route(&self) -> Result<Route> {
        let query = |response| Query { response, id: self.handle, option: QueryOption::ADDR };
        let during = |error: Error| error.during("query the id");
        let blank = QueryRouteResp { ibdev_index: u32::MAX, ..FromZeros::new_zeroed() };
        let it = self.channel.ask_into(blank, |response| Command::QueryRoute(query(response)));
        let it = it.map_err(during)?;
        let mut route = Route {
            source: it.src_addr.get().map(Address::Ip),
            destination: it.dst_addr.get().map(Address::Ip),
            device: (it.port_num != 0).then_some((it.node_guid, it.port_num)),
            device_index: Some(it.ibdev_index).filter(|&at| it.port_num != 0 && at != u32::MAX),
            path: (it.num_paths > 0).then(|| it.ib_route[0].into()),
        };
        // That response has no room for an address by GID.
        if it.src_addr.sin6_family == Family::IB {
            let it: QueryAddrResp =
                self.channel.ask(|response| Command::Query(query(response))).map_err(during)?;
            (route.source, route.destination) = (it.src_addr.get(), it.dst_addr.get());
        }
        Ok(route)
    }

    /// The two ports that the kernel has resolved its addresses to.
    pub(super) fn gids(&self) -> Result<Option<(SockaddrIb, SockaddrIb)>> {
        let (id, option) = (self.handle, QueryOption::GID);
        let it: QueryAddrResp =
            self.channel.ask(|response| Command::Query(Query { response, id, option }))?;
        let [source, destination] = [it.src_addr, it.dst_addr].map(|it| it.get()?.to_ib());
        Ok(source.zip(destination))
    }

    /// The manager's context on the id's device.
    ///
    /// # Errors
    ///
    /// `InvalidState` while it has no device, `NotFound` (`ENODEV`) if that is not among the
    /// manager's devices and ports, or why it does not open.
    pub fn context(&self) -> Result<Context> {
        Ok(self.adapter(&self.route()?)?.context.clone())
    }

    /// A protection domain on the id's device. It is the id's own, so that what is exposed in it is
    /// open to one peer only.
    ///
    /// # Errors
    ///
    /// As [`context`](Self::context), or the device has no room for another.
    pub fn pd(&self) -> Result<ProtectionDomain> {
        if let Some(pd) = self.pd.get() {
            return Ok(pd.clone());
        }
        let pd = self.context()?.create_pd()?;
        Ok(self.pd.get_or_init(|| pd).clone())
    }

    /// The protection domain that the manager has on the id's device for those who
    /// [ask to share](crate::Options::shared_pd) one.
    ///
    /// # Errors
    ///
    /// As [`pd`](Self::pd).
    pub fn shared_pd(&self) -> Result<ProtectionDomain> {
        self.adapter(&self.route()?)?.shared_pd()
    }

    /// The most requests that a queue on its device holds. While it has no device, that is the
    /// least over all the manager's.
    ///
    /// # Errors
    ///
    /// `NotFound` if it has no device and none opens, or as [`context`](Self::context).
    #[doc(alias = "ucma_max_qpsize")]
    pub fn max_queue_depth(&self) -> Result<u32> {
        let route = self.route()?;
        if route.device.is_some() {
            return Ok(self.adapter(&route)?.attributes.max_qp_wr);
        }
        let devices = self.channel.host().current_devices().into_iter();
        let depths = devices.filter_map(|it| Some(it.open().ok()?.attributes().ok()?.max_qp_wr));
        depths.min().ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no usable device"))
    }

    /// The options for its queue pair: the transport, the port, the partition and any Q_Key.
    ///
    /// # Errors
    ///
    /// `InvalidState` while it has no device.
    #[doc(alias = "rdma_create_qp")]
    pub fn qp_options(&self) -> Result<QpOptions> {
        let init = self.qp_attributes(QpState::INIT)?;
        let options = match self.key.kind() {
            QpType::UD => QpOptions::ud(init.qkey),
            QpType::UC => QpOptions::uc(),
            _ => QpOptions::rc(),
        };
        Ok(options.port(init.port_num).pkey_index(init.pkey_index))
    }

    /// The change that takes its queue pair to INIT, RTR or RTS.
    ///
    /// # Errors
    ///
    /// `InvalidState` while it has no device, and beyond INIT unless a peer is waiting.
    #[doc(alias = "rdma_init_qp_attr")]
    pub fn qp_change(&self, state: QpState) -> Result<QpChange> {
        Ok(change(&self.qp_attributes(state)?, state))
    }

    /// Takes a connected queue pair from INIT to RTS, as the peer's request or response has it.
    /// Do so before [`accept`](Self::accept) or [`establish`](Self::establish).
    ///
    /// The peer gets no more [access](QpControl::access) than the queue pair was made with.
    /// The RNR timer is 0.64 ms, and the reads are within the device's limits. The passive side
    /// issues no more than [`Params::new`](super::Params::new) announces; to announce fewer, use
    /// [`qp_change`](Self::qp_change). On iWARP the last step is the kernel's, as it connects.
    ///
    /// # Errors
    ///
    /// As [`qp_change`](Self::qp_change), and as [`QpControl::modify`].
    pub fn ready(&self, qp: &QpControl) -> Result<()> {
        let initiator = if self.request.is_some() { QpAddress::READ_DEPTH } else { u8::MAX };
        let depths = Depths { initiator, ..Depths::ANY }.within(&qp.pd().context().attributes()?);
        self.ready_for(qp, depths, QpOptions::RNR_TIMER)
    }

    /// As [`ready`](Self::ready), with no more reads than `most`.
    pub(crate) fn ready_for(&self, qp: &QpControl, most: Depths, rnr_timer: u8) -> Result<()> {
        let is_iwarp = qp.pd().context().device().is_iwarp();
        let states = [QpState::INIT, QpState::RTR, QpState::RTS];
        states.into_iter().take(if is_iwarp { 2 } else { 3 }).try_for_each(|state| {
            let mut it = self.qp_attributes(state)?;
            it.max_dest_rd_atomic = it.max_dest_rd_atomic.min(most.responder);
            it.max_rd_atomic = it.max_rd_atomic.min(most.initiator);
            it.min_rnr_timer = rnr_timer;
            // The kernel always grants remote writes (`cm_init_qp_init_attr`).
            it.qp_access_flags &= qp.access();
            qp.modify(&change(&it, state))
        })
    }

    /// Ends the queue pair's work, which flushes, without a word to the peer. The kernel never
    /// does that itself, so it belongs after a rejection and with a disconnection.
    ///
    /// # Errors
    ///
    /// As [`QpControl::modify`].
    #[doc(alias = "ucma_shutdown")]
    pub fn shut_down(&self, qp: &QpControl) -> Result<()> {
        qp.modify(&QpChange::to(QpState::ERR))
    }

    pub(crate) fn adapter(&self, route: &Route) -> Result<Arc<Adapter>> {
        let text = "the id has no device yet; resolve an address or bind to a device's first";
        let key = route.device_key().ok_or_else(|| Error::new(ErrorKind::InvalidState, text))?;
        let source = route.source.and_then(Address::to_ip).map(|it| it.ip());
        let adapter = self.channel.host().adapter(self.key.0, key, source)?;
        let device = adapter.context.device();
        match device.port().zip(route.device) {
            Some((chosen, (_, port))) if chosen != port => {
                let name = device.name();
                let text = format!("the address is on port {port} of {name}, not on port {chosen}");
                Err(Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODEV))
            }
            _ => Ok(adapter),
        }
    }

    fn qp_attributes(&self, state: QpState) -> Result<QpAttr> {
        let (id, qp_state) = (self.handle, state.0.into());
        let asked =
            self.channel.ask(|response| Command::InitQpAttr(InitQpAttr { response, id, qp_state }));
        let order = "the id needs a device, and beyond INIT a peer that is still waiting";
        asked.map_err(|error| out_of_order(error, "prepare the queue pair", order))
    }
}

fn change(it: &QpAttr, state: QpState) -> QpChange {
    // Old kernels also set bits of their own, for RoCE.
    let attr_mask = QpAttrMask::from_bits_retain(it.qp_attr_mask.bits() & 0x1f_ffff);
    let change = ModifyQp {
        dest: Path::from(it.ah_attr).into(),
        alt_dest: Path::from(it.alt_ah_attr).into(),
        attr_mask,
        qkey: it.qkey,
        rq_psn: it.rq_psn,
        sq_psn: it.sq_psn,
        dest_qp_num: it.dest_qp_num,
        qp_access_flags: it.qp_access_flags,
        pkey_index: it.pkey_index,
        alt_pkey_index: it.alt_pkey_index,
        qp_state: state,
        path_mtu: Mtu(it.path_mtu as u8),
        path_mig_state: MigState(it.path_mig_state as u8),
        max_rd_atomic: it.max_rd_atomic,
        max_dest_rd_atomic: it.max_dest_rd_atomic,
        min_rnr_timer: it.min_rnr_timer,
        port_num: it.port_num,
        timeout: it.timeout,
        retry_cnt: it.retry_cnt,
        rnr_retry: it.rnr_retry,
        alt_port_num: it.alt_port_num,
        alt_timeout: it.alt_timeout,
        ..ModifyQp::default()
    };
    change.into()
}
