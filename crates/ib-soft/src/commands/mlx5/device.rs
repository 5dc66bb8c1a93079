//! What a ConnectX says of itself, and its address handles.

use std::mem::offset_of;

use ib_fabric::{limits, page_size};
use ib_verbs::Result;
use ib_verbs::abi::*;
use ib_verbs::codec::Request;
use mlx5::abi as driver;

use super::context::filled;
use crate::commands::objects::Objects;
use crate::connectx::{DMAC, KHZ};

impl Objects {
    /// Those of a ConnectX-6, without what the model lacks.
    pub(in crate::commands) fn mlx5_attributes(&self) -> QueryDeviceResp {
        let base = self.attributes();
        let lacking = DeviceCaps::SRQ_RESIZE | DeviceCaps::CURR_QP_STATE_MOD;
        let windows = DeviceCaps::MEM_WINDOW
            | DeviceCaps::MEM_WINDOW_TYPE_2B
            | DeviceCaps::MEM_MGT_EXTENSIONS;
        QueryDeviceResp {
            fw_ver: 20 << 32 | 39 << 16 | 1002,
            vendor_id: 0x02c9,
            vendor_part_id: 0x101b,
            page_size_cap: !(page_size() - 1),
            device_cap_flags: (base.device_cap_flags - lacking) | windows,
            atomic_cap: AtomicCap::HCA,
            max_mw: limits::MEMORY_REGIONS,
            max_srq_sge: base.max_sge + 1,
            local_ca_ack_delay: 16,
            ..base
        }
    }

    pub(in crate::commands) fn mlx5_extended_attributes(
        &self,
        query: ExQueryDevice,
        request: &Request<'_>,
    ) -> Result<(ExQueryDeviceResp, driver::QueryDeviceResp)> {
        let mut core = self.extended_attributes(query, self.mlx5_attributes())?;
        let datagrams = OdpOperations::SEND | OdpOperations::SRQ_RECV;
        let one_sided = OdpOperations::WRITE | OdpOperations::READ | OdpOperations::ATOMIC;
        core.odp_caps.general_caps = (OdpSupport::SUPPORT | OdpSupport::SUPPORT_IMPLICIT).bits();
        let transports = &mut core.odp_caps.per_transport_caps;
        transports.rc_odp_caps = (datagrams | OdpOperations::RECV | one_sided).bits();
        transports.ud_odp_caps = datagrams.bits();
        (core.timestamp_mask, core.hca_core_clock) = (u64::MAX >> 1, KHZ);
        let response_length = filled::<driver::QueryDeviceResp>(request);
        Ok((core, driver::QueryDeviceResp { response_length, ..Default::default() }))
    }

    pub(in crate::commands) fn mlx5_create_ah(
        &mut self,
        create: CreateAh,
    ) -> Result<(CreateAhResp, driver::CreateAhResp)> {
        let response_length = offset_of!(driver::CreateAhResp, reserved) as u32;
        let next_hop = driver::CreateAhResp { response_length, dmac: DMAC, ..Default::default() };
        Ok((
            self.create_ah(create)?,
            if self.model.port.is_roce() { next_hop } else { Default::default() },
        ))
    }
}
