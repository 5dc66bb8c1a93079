//! The context, the device and its port.

use ib_fabric::{limits, page_size};
use ib_types::{LinkSpeed, LinkWidth};
use ib_verbs::Result;
use ib_verbs::abi::*;
use ib_verbs::codec::Request;

use super::errors::{check_port, refuse_if};
use super::objects::Objects;
use super::reply::{answer, memory};

pub(super) const COMPLETION_VECTORS: u32 = 1;

impl Objects {
    pub(super) fn attributes(&self) -> QueryDeviceResp {
        let (model, guid) = (&self.model, self.model.port.guid);
        let (sges, read_depth) = (model.sges.into(), model.read_depth.into());
        QueryDeviceResp {
            node_guid: guid,
            sys_image_guid: guid,
            // An adapter gives the start of its GUID, and programs take 0 for a fault.
            vendor_id: (guid.get() >> 40) as u32,
            max_mr_size: model.largest_region(),
            page_size_cap: page_size(),
            device_cap_flags: DeviceCaps::BAD_QKEY_CNTR
                | DeviceCaps::CURR_QP_STATE_MOD
                | DeviceCaps::PORT_ACTIVE_EVENT
                | DeviceCaps::SYS_IMAGE_GUID
                | DeviceCaps::RC_RNR_NAK_GEN
                | DeviceCaps::SRQ_RESIZE,
            max_qp: limits::QUEUE_PAIRS,
            max_qp_wr: model.queue_depth,
            max_sge: sges,
            max_sge_rd: sges,
            max_cq: limits::COMPLETION_QUEUES,
            max_cqe: model.cq_entries,
            max_mr: limits::MEMORY_REGIONS,
            max_pd: model.protection_domains,
            max_qp_rd_atom: read_depth,
            max_res_rd_atom: read_depth * limits::QUEUE_PAIRS,
            max_qp_init_rd_atom: read_depth,
            atomic_cap: AtomicCap::GLOB,
            max_mcast_grp: limits::MULTICAST_ATTACHMENTS,
            max_mcast_qp_attach: limits::MULTICAST_ATTACHMENTS,
            max_total_mcast_qp_attach: limits::MULTICAST_ATTACHMENTS,
            max_ah: model.address_handles,
            max_srq: limits::SHARED_RECEIVE_QUEUES,
            max_srq_wr: model.srq_depth,
            max_srq_sge: sges,
            max_pkeys: 1,
            phys_port_cnt: 1,
            ..Default::default()
        }
    }

    pub(super) fn extended_attributes(
        &self,
        query: ExQueryDevice,
        base: QueryDeviceResp,
    ) -> Result<ExQueryDeviceResp> {
        refuse_if(query != ExQueryDevice::default(), "comp_mask and the reserved field must be 0")?;
        let device_cap_flags_ex =
            DeviceCapsEx::from_bits_retain(base.device_cap_flags.bits().into());
        Ok(ExQueryDeviceResp { base, device_cap_flags_ex, ..Default::default() })
    }

    /// # Safety
    ///
    /// The request's addresses must be valid.
    pub(super) unsafe fn get_context(&mut self, request: &Request<'_>) -> Result<()> {
        // SAFETY: the caller says so.
        unsafe {
            let completion_fd = request.completion_fd().map(|at| memory(at)).transpose()?;
            answer(request, |_: GetContext| {
                if let Some(out) = completion_fd {
                    let (channel, fd) = self.event_file()?;
                    self.sole_channel = Some(channel);
                    out.copy_from_slice(&fd.to_ne_bytes());
                }
                self.add_context()
            })
        }
    }

    pub(super) fn add_context(&mut self) -> Result<GetContextResp> {
        let (events, fd) = self.event_file()?;
        self.node.add_context(self.events.insert(events), self.model.port);
        Ok(GetContextResp { async_fd: fd as u32, num_comp_vectors: COMPLETION_VECTORS })
    }

    pub(super) fn query_port(&self, port: u8) -> Result<QueryPortResp> {
        check_port(self.model.port, port)?;
        let port = self.model.port;
        let active = self.node.member().port_is_active(port.adapter);
        Ok(QueryPortResp {
            port_cap_flags: if port.is_roce() {
                PortCaps::CM_SUP | PortCaps::IP_BASED_GIDS
            } else {
                PortCaps::SYS_IMAGE_GUID_SUP
            },
            max_msg_sz: port.max_message,
            qkey_viol_cntr: self.node.member().bad_qkeys(),
            gid_tbl_len: self.model.gid_table_len().into(),
            pkey_tbl_len: 1,
            lid: port.lid,
            sm_lid: if port.is_roce() { port.lid } else { crate::LID },
            state: if active { PortState::ACTIVE } else { PortState::DOWN },
            phys_state: if active { PhysState::LINK_UP.0 } else { PhysState::POLLING.0 },
            max_mtu: port.mtu,
            active_mtu: port.mtu,
            max_vl_num: 1,
            active_width: LinkWidth::X4,
            active_speed: LinkSpeed::EDR.0 as u8,
            link_layer: port.link,
            flags: if port.is_roce() { PortFlags::GRH_REQUIRED } else { PortFlags::empty() },
            ..Default::default()
        })
    }
}
