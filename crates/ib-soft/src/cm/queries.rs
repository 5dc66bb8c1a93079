//! What an id reports: its addresses, its path, and the attributes for its queue pair.

use ib_cm::abi::{
    Address, Family, PathRecData, PathUse, QueryAddrResp, QueryRouteResp, SockaddrIb, SockaddrIn6,
    SockaddrStorage, UDP_QKEY, UserPathRec,
};
use ib_sa::{PathRecord, Record, Selector};
use ib_types::{PKey, Rate};
use ib_verbs::abi::{QpAttr, QpAttrMask as Mask};
use ib_verbs::{Access, QpState, QpType, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::ids::{Id, Stage};
use super::message::refuse;

/// The kernel's wait for an acknowledgement is one more than the path's packet lifetime.
const PACKET_LIFETIME: u8 = 16;

/// As much of an address as the older response has room for.
fn cut_short(address: Address) -> SockaddrIn6 {
    let whole = SockaddrStorage::from(address);
    SockaddrIn6::read_from_prefix(whole.as_bytes()).map(|(it, _)| it).unwrap_or_default()
}

impl Id {
    fn has_path(&self) -> bool {
        self.stage >= Stage::RouteResolved
    }

    fn path(&self) -> UserPathRec {
        let (sgid, dgid) = (self.gid(self.source), self.gid(self.destination));
        let pkey = PKey::DEFAULT.get().into();
        let ends = UserPathRec { dgid, sgid, pkey, ..UserPathRec::default() };
        if !self.has_path() {
            return ends;
        }
        UserPathRec {
            dlid: self.port.lid.get().into(),
            slid: self.port.lid.get().into(),
            hop_limit: if self.port.is_roce() { self.route_to(dgid).hop_limit } else { 0 },
            reversible: 1,
            numb_path: 1,
            traffic_class: self.tos,
            mtu_selector: Selector::EXACTLY,
            mtu: self.port.mtu.0.into(),
            rate_selector: Selector::EXACTLY,
            rate: Rate::GBPS_100,
            packet_life_time_selector: Selector::EXACTLY,
            packet_life_time: PACKET_LIFETIME,
            ..ends
        }
    }

    pub(super) fn route(&self) -> QueryRouteResp {
        let (node_guid, port_num) = (self.port.guid, self.port.number);
        let [src_addr, dst_addr] =
            [self.source, self.destination].map(|it| it.map(cut_short).unwrap_or_default());
        let addresses = QueryRouteResp { src_addr, dst_addr, ..QueryRouteResp::default() };
        if !self.has_device {
            return addresses;
        }
        let (ib_route, num_paths) = ([self.path(), UserPathRec::default()], self.has_path().into());
        QueryRouteResp { node_guid, ib_route, num_paths, port_num, ..addresses }
    }

    /// Its addresses, as GIDs and service IDs if `as_gids`.
    pub(super) fn addresses(&self, as_gids: bool) -> QueryAddrResp {
        let encode = |address: Option<Address>| {
            let gid = self.gid(address.filter(|_| self.has_device));
            let as_gid = SockaddrIb::new(gid, self.space, address.map_or(0, |it| it.port()));
            let is_ip = address.and_then(Address::to_ib).is_none();
            let address = if as_gids && is_ip { Some(Address::Ib(as_gid)) } else { address };
            let size = address.map_or(Family::UNSPEC, |it| it.family()).address_len();
            (size as u16, address.map(Into::into).unwrap_or_default())
        };
        let mut response = QueryAddrResp::default();
        (response.src_size, response.src_addr) = encode(self.source);
        (response.dst_size, response.dst_addr) = encode(self.destination);
        if self.has_device {
            (response.node_guid, response.port_num) = (self.port.guid, self.port.number);
            response.pkey = PKey::DEFAULT.get().into();
        }
        response
    }

    /// Its path in the subnet administrator's form, if it has one.
    pub(super) fn sa_path(&self) -> Option<PathRecData> {
        let record = PathRecord::from(self.path()).to_wire().ok().filter(|_| self.has_path())?;
        let flags = PathUse::GMP | PathUse::PRIMARY | PathUse::BIDIRECTIONAL;
        Some(PathRecData::new(flags, record))
    }

    /// The attributes that take its queue pair to `state`.
    pub(super) fn qp_attributes(&self, state: QpState) -> Result<QpAttr> {
        let (peer, reliable) = (&self.peer.param, self.qp_type == QpType::RC);
        let base = QpAttr { qp_state: state.0.into(), ..QpAttr::default() };
        let port_num = self.port.number;
        let init = Mask::STATE | Mask::PKEY_INDEX | Mask::PORT;
        let init = |more: Mask| QpAttr { qp_attr_mask: init | more, port_num, ..base };
        let if_reliable = |mask| if reliable { mask } else { Mask::empty() };
        let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN;
        let responder = if_reliable(Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER);
        let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
        let requester = if_reliable(retries | Mask::MAX_QP_RD_ATOMIC);
        Ok(match (self.stage, state) {
            _ if self.qp_type == QpType::UD => QpAttr { qkey: UDP_QKEY, ..init(Mask::QKEY) },
            (stage, _) if stage < Stage::RequestSent => init(Mask::ACCESS_FLAGS),
            (stage, _) if stage > Stage::Established => return refuse(libc::EINVAL),
            (_, QpState::INIT) => {
                let fetches = Access::REMOTE_READ | Access::REMOTE_ATOMIC;
                let qp_access_flags = Access::REMOTE_WRITE
                    | if peer.responder_resources > 0 { fetches } else { Access::empty() };
                QpAttr { qp_access_flags, ..init(Mask::ACCESS_FLAGS) }
            }
            (Stage::RequestSent, _) => return refuse(libc::EINVAL),
            (_, QpState::RTR) => QpAttr {
                qp_attr_mask: Mask::STATE | Mask::RQ_PSN | path | responder,
                ah_attr: self.path_to_peer().into(),
                path_mtu: self.port.mtu.0.into(),
                dest_qp_num: peer.qp_num,
                rq_psn: self.psn,
                max_dest_rd_atomic: peer.responder_resources,
                ..base
            },
            (_, QpState::RTS) => QpAttr {
                qp_attr_mask: Mask::STATE | Mask::SQ_PSN | requester,
                sq_psn: self.peer.psn,
                timeout: self.ack_timeout.unwrap_or(PACKET_LIFETIME + 1),
                retry_cnt: peer.retry_count,
                rnr_retry: peer.rnr_retry_count,
                max_rd_atomic: peer.initiator_depth,
                ..base
            },
            _ => return refuse(libc::EINVAL),
        })
    }
}
