//! The context, the device and its port.

use std::sync::atomic::Ordering::Relaxed;

use ib_types::LinkWidth;
use ib_verbs::Result;
use ib_verbs::abi::*;
use ib_verbs::codec::Request;

use super::reply::{answer, memory};
use super::{DeviceFile, Objects, check_port, invalid};
use crate::member::page_size;
use crate::{GUID, LID, MTU, PORT, limits};

pub(super) const COMPLETION_VECTORS: u32 = 1;

pub(super) fn attributes() -> QueryDeviceResp {
    QueryDeviceResp {
        node_guid: GUID,
        sys_image_guid: GUID,
        // An adapter gives the start of its GUID, and programs take 0 for a fault.
        vendor_id: (GUID.get() >> 40) as u32,
        max_mr_size: limits::REGION_BYTES,
        page_size_cap: page_size(),
        device_cap_flags: DeviceCaps::BAD_QKEY_CNTR
            | DeviceCaps::CURR_QP_STATE_MOD
            | DeviceCaps::PORT_ACTIVE_EVENT
            | DeviceCaps::SYS_IMAGE_GUID
            | DeviceCaps::RC_RNR_NAK_GEN
            | DeviceCaps::SRQ_RESIZE,
        max_qp: limits::QUEUE_PAIRS,
        max_qp_wr: limits::QUEUE_DEPTH,
        max_sge: limits::SGES,
        max_sge_rd: limits::SGES,
        max_cq: limits::COMPLETION_QUEUES,
        max_cqe: limits::CQ_ENTRIES,
        max_mr: limits::MEMORY_REGIONS,
        max_pd: limits::PROTECTION_DOMAINS,
        max_qp_rd_atom: limits::READ_DEPTH,
        max_res_rd_atom: limits::READ_DEPTH * limits::QUEUE_PAIRS,
        max_qp_init_rd_atom: limits::READ_DEPTH,
        atomic_cap: AtomicCap::GLOB,
        max_mcast_grp: limits::MULTICAST_ATTACHMENTS,
        max_mcast_qp_attach: limits::MULTICAST_ATTACHMENTS,
        max_total_mcast_qp_attach: limits::MULTICAST_ATTACHMENTS,
        max_ah: limits::ADDRESS_HANDLES,
        max_srq: limits::SHARED_RECEIVE_QUEUES,
        max_srq_wr: limits::SRQ_DEPTH,
        max_srq_sge: limits::SGES,
        max_pkeys: 1,
        phys_port_cnt: PORT,
        ..Default::default()
    }
}

pub(super) fn extended_attributes(query: ExQueryDevice) -> Result<ExQueryDeviceResp> {
    if query != ExQueryDevice::default() {
        return Err(invalid("comp_mask and the reserved field must be 0"));
    }
    let base = attributes();
    let device_cap_flags_ex = DeviceCapsEx::from_bits_retain(base.device_cap_flags.bits().into());
    Ok(ExQueryDeviceResp { base, device_cap_flags_ex, ..Default::default() })
}

impl DeviceFile {
    /// # Safety
    ///
    /// The request's addresses must be valid.
    pub(super) unsafe fn get_context(
        &self,
        objects: &mut Objects,
        request: &Request<'_>,
    ) -> Result<()> {
        if objects.events.is_some() {
            return Err(invalid("this file already has a context"));
        }
        // SAFETY: the caller says so.
        unsafe {
            let completion_fd = request.completion_fd().map(|at| memory(at)).transpose()?;
            answer(request, |_: GetContext| {
                if let Some(out) = completion_fd {
                    let (channel, fd) = objects.event_file()?;
                    objects.sole_channel = Some(channel);
                    out.copy_from_slice(&fd.to_ne_bytes());
                }
                let (events, fd) = objects.event_file()?;
                // Changes from before now are not this context's news.
                self.node().collect_port_events();
                self.node().switchboard.add_context(objects.events.insert(events));
                self.node().outages.iter().for_each(|outages| outages.start(self.node()));
                Ok(GetContextResp { async_fd: fd as u32, num_comp_vectors: COMPLETION_VECTORS })
            })
        }
    }

    pub(super) fn query_port(&self, port: u8) -> Result<QueryPortResp> {
        const EDR: u8 = 32;
        const POLLING: u8 = 2;
        const LINK_UP: u8 = 5;
        check_port(port)?;
        let active = self.node().port_is_active();
        Ok(QueryPortResp {
            port_cap_flags: PortCaps::SYS_IMAGE_GUID_SUP,
            max_msg_sz: limits::MESSAGE_BYTES,
            qkey_viol_cntr: self.node().space.hub().bad_qkeys.0.load(Relaxed),
            gid_tbl_len: 1,
            pkey_tbl_len: 1,
            lid: LID,
            sm_lid: LID,
            state: if active { PortState::ACTIVE } else { PortState::DOWN },
            phys_state: if active { LINK_UP } else { POLLING },
            max_mtu: MTU,
            active_mtu: MTU,
            max_vl_num: 1,
            active_width: LinkWidth::X4,
            active_speed: EDR,
            link_layer: LinkLayer::INFINIBAND,
            ..Default::default()
        })
    }
}
