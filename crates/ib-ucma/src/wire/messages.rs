//! The messages. Positions count from the end of the datagram's header, and timeouts are
//! exponents: 4.096 µs × 2^value.

#![allow(clippy::erasing_op, clippy::identity_op, reason = "positions are computed alike")]

use ib_types::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn, Rate, ServiceId};

use super::error::{Error, MAD_LEN};
use super::field::{Field, Place, packed};
use super::status::AprStatus;
use crate::abi::{RejectReason, SidrStatus};

packed! {
    /// Asks for a connection. "Local" is the sender throughout.
    #[doc(alias = "cm_req_msg")]
    pub struct Req {
        /// The sender's name for the connection.
        local_comm_id: u32 = 0;
        /// Whose enhanced connection establishment the sender speaks.
        vendor_id: u32 = 5, 24;
        /// The port space and port.
        service_id: ServiceId = 8;
        local_ca_guid: Guid = 16;
        local_qkey: QKey = 28;
        local_qpn: Qpn = 32, 24;
        /// How many reads and atomics the sender serves at once.
        responder_resources: u8 = 35;
        local_eecn: u32 = 36, 24;
        /// How many it has under way at once.
        initiator_depth: u8 = 39;
        remote_eecn: u32 = 40, 24;
        /// How long the receiver may take to answer.
        remote_cm_response_timeout: u8 = 43, 5;
        /// 0 for RC, 1 for UC, 2 for RD, and 3 if the extended type says.
        transport_service_type: u8 = 43 + 5, 2;
        end_to_end_flow_control: bool = 43 + 7, 1;
        /// The first packet number that the sender expects.
        starting_psn: Psn = 44, 24;
        /// How long the sender may take to answer.
        local_cm_response_timeout: u8 = 47, 5;
        retry_count: u8 = 47 + 5, 3;
        pkey: PKey = 48;
        path_mtu: Mtu = 50, 4;
        rdc_exists: bool = 50 + 4, 1;
        /// How often the receiver is to send again when the sender has no receive.
        rnr_retry_count: u8 = 50 + 5, 3;
        max_cm_retries: u8 = 51, 4;
        srq: bool = 51 + 4, 1;
        /// 1 for XRC.
        extended_transport_type: u8 = 51 + 5, 3;
        primary: ReqPath = 52;
        /// All zero if there is none.
        alternate: ReqPath = 96;
        /// By IP address, it starts with an [`IpHeader`](super::IpHeader).
        private_data: [u8; 92] = 140;
    }

    /// A path in a [`Req`]. Positions count from its own start.
    pub struct ReqPath {
        local_lid: Lid = 0;
        remote_lid: Lid = 2;
        local_gid: Gid = 4;
        remote_gid: Gid = 20;
        flow_label: u32 = 36, 20;
        packet_rate: Rate = 39 + 2, 6;
        traffic_class: u8 = 40;
        hop_limit: u8 = 41;
        sl: u8 = 42, 4;
        /// Whether no router lies on it.
        subnet_local: bool = 42 + 4, 1;
        local_ack_timeout: u8 = 43, 5;
    }

    /// Says that a message has arrived and that its answer will take a while.
    #[doc(alias = "cm_mra_msg")]
    pub struct Mra {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        /// 0 for a request, 1 for a reply, 2 for an alternate path.
        message_mraed: u8 = 8, 2;
        /// How much longer to wait.
        service_timeout: u8 = 9, 5;
        private_data: [u8; 222] = 10;
    }

    /// Refuses a connection.
    #[doc(alias = "cm_rej_msg")]
    pub struct Rej {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        /// 0 for a request, 1 for a reply, 2 for neither.
        message_rejected: u8 = 8, 2;
        /// How many bytes of `info` count.
        info_length: u8 = 9, 7;
        reason: RejectReason = 10;
        /// More about the reason.
        info: [u8; 72] = 12;
        private_data: [u8; 148] = 84;
    }

    /// Accepts a connection.
    #[doc(alias = "cm_rep_msg")]
    pub struct Rep {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        local_qkey: QKey = 8;
        local_qpn: Qpn = 12, 24;
        vendor_id_high: u8 = 15;
        local_eecn: u32 = 16, 24;
        vendor_id_middle: u8 = 19;
        /// The first packet number that the sender expects.
        starting_psn: Psn = 20, 24;
        vendor_id_low: u8 = 23;
        responder_resources: u8 = 24;
        initiator_depth: u8 = 25;
        /// How long the sender's device takes to acknowledge.
        target_ack_delay: u8 = 26, 5;
        /// 0 if the alternate path is accepted.
        failover_accepted: u8 = 26 + 5, 2;
        end_to_end_flow_control: bool = 26 + 7, 1;
        rnr_retry_count: u8 = 27, 3;
        srq: bool = 27 + 3, 1;
        local_ca_guid: Guid = 28;
        private_data: [u8; 196] = 36;
    }

    /// Confirms a [`Rep`]: "ready to use".
    #[doc(alias = "cm_rtu_msg")]
    pub struct Rtu {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        private_data: [u8; 224] = 8;
    }

    /// Ends a connection.
    #[doc(alias = "cm_dreq_msg")]
    pub struct Dreq {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        remote_qpn: Qpn = 8, 24;
        private_data: [u8; 220] = 12;
    }

    /// Answers a [`Dreq`].
    #[doc(alias = "cm_drep_msg")]
    pub struct Drep {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        private_data: [u8; 224] = 8;
    }

    /// Proposes a path for a connection to fail over to: "load alternate path".
    #[doc(alias = "cm_lap_msg")]
    pub struct Lap {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        remote_qpn: Qpn = 12, 24;
        /// How long the receiver may take to answer.
        remote_cm_response_timeout: u8 = 15, 5;
        local_lid: Lid = 20;
        remote_lid: Lid = 22;
        local_gid: Gid = 24;
        remote_gid: Gid = 40;
        flow_label: u32 = 56, 20;
        traffic_class: u8 = 59;
        hop_limit: u8 = 60;
        packet_rate: Rate = 61 + 2, 6;
        sl: u8 = 62, 4;
        /// Whether no router lies on the path.
        subnet_local: bool = 62 + 4, 1;
        local_ack_timeout: u8 = 63, 5;
        private_data: [u8; 168] = 64;
    }

    /// Answers a [`Lap`]: "alternate path response".
    #[doc(alias = "cm_apr_msg")]
    pub struct Apr {
        local_comm_id: u32 = 0;
        remote_comm_id: u32 = 4;
        /// How many bytes of `info` count.
        info_length: u8 = 8;
        status: AprStatus = 9;
        /// More about the status.
        info: [u8; 72] = 12;
        private_data: [u8; 148] = 84;
    }

    /// Asks where a service takes datagrams.
    #[doc(alias = "cm_sidr_req_msg")]
    pub struct SidrReq {
        request_id: u32 = 0;
        pkey: PKey = 4;
        service_id: ServiceId = 8;
        /// By IP address, it starts with an [`IpHeader`](super::IpHeader).
        private_data: [u8; 216] = 16;
    }

    /// Answers a [`SidrReq`].
    #[doc(alias = "cm_sidr_rep_msg")]
    pub struct SidrRep {
        request_id: u32 = 0;
        status: SidrStatus = 4;
        /// How many bytes of `info` count.
        info_length: u8 = 5;
        vendor_id_high: u16 = 6;
        qpn: Qpn = 8, 24;
        vendor_id_low: u8 = 11;
        service_id: ServiceId = 12;
        qkey: QKey = 20;
        /// Where to ask instead, after a redirection.
        info: [u8; 72] = 24;
        private_data: [u8; 136] = 96;
    }
}
