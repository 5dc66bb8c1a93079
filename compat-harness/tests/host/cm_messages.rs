//! The connection manager's messages, against the accessors with which Linux reads and writes them:
//! `IBA_GET` and `IBA_SET` over the fields of `<rdma/ibta_vol1_c12.h>`.
//!
//! C fills a message with noise, reads each field from it, and writes each to an empty message.
//! Rust must read the same values from the first, and encode them as the second.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};
use ib_types::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn, Rate, ServiceId};
use ib_ucma::abi::{RejectReason, SidrStatus};
use ib_ucma::wire::*;
use ibkit_testing::require;

use crate::c::{LINUX, Program, kernel_available};

/// With so many messages of each kind, a field that is one bit off cannot agree by chance.
const ROUNDS: usize = 32;

/// A field's value, as `cm_messages.c` prints it.
trait Value {
    fn hex(&self) -> String;
}

impl<const N: usize> Value for [u8; N] {
    fn hex(&self) -> String {
        self.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Value for Gid {
    fn hex(&self) -> String {
        self.get().hex()
    }
}

macro_rules! numbers {
    ($($($ty:ty),+ => $number:expr;)*) => {$($(
        impl Value for $ty {
            fn hex(&self) -> String {
                let number: fn(Self) -> u64 = $number;
                format!("{:x}", number(*self))
            }
        }
    )+)*};
}

numbers! {
    bool, u8, u16, u32 => u64::from;
    Lid, PKey, Psn, QKey, Qpn => |it| it.get().into();
    Guid, ServiceId => |it| it.get();
    AprStatus, Mtu, Rate, RejectReason, SidrStatus => |it| it.0.into();
}

/// A kind of message.
struct Kind {
    /// As in `CM_REQ_ATTR_ID`.
    name: &'static str,
    /// The macro of `cm_messages.c` that copies each field, and the field's name after the kind's.
    fields: &'static [(&'static str, &'static str)],
    /// Their values, if the message is of this kind.
    values: fn(&Message) -> Option<Vec<String>>,
}

macro_rules! messages {
    ($($kind:ident = $name:ident { $($($field:ident).+ = $how:ident($c:ident)),* $(,)? })*) => {
        [$(Kind {
            name: stringify!($name),
            fields: &[$((stringify!($how), stringify!($c))),*],
            values: |message| match message {
                Message::$kind(it) => Some(vec![$(it.$($field).+.hex()),*]),
                _ => None,
            },
        }),*]
    };
}

const KINDS: [Kind; 11] = messages! {
    Req = REQ {
        local_comm_id = BITS(LOCAL_COMM_ID),
        vendor_id = BITS(VENDOR_ID),
        service_id = BITS(SERVICE_ID),
        local_ca_guid = BITS(LOCAL_CA_GUID),
        local_qkey = BITS(LOCAL_Q_KEY),
        local_qpn = BITS(LOCAL_QPN),
        responder_resources = BITS(RESPONDER_RESOURCES),
        local_eecn = BITS(LOCAL_EECN),
        initiator_depth = BITS(INITIATOR_DEPTH),
        remote_eecn = BITS(REMOTE_EECN),
        remote_cm_response_timeout = BITS(REMOTE_CM_RESPONSE_TIMEOUT),
        transport_service_type = BITS(TRANSPORT_SERVICE_TYPE),
        end_to_end_flow_control = BITS(END_TO_END_FLOW_CONTROL),
        starting_psn = BITS(STARTING_PSN),
        local_cm_response_timeout = BITS(LOCAL_CM_RESPONSE_TIMEOUT),
        retry_count = BITS(RETRY_COUNT),
        pkey = BITS(PARTITION_KEY),
        path_mtu = BITS(PATH_PACKET_PAYLOAD_MTU),
        rdc_exists = BITS(RDC_EXISTS),
        rnr_retry_count = BITS(RNR_RETRY_COUNT),
        max_cm_retries = BITS(MAX_CM_RETRIES),
        srq = BITS(SRQ),
        extended_transport_type = BITS(EXTENDED_TRANSPORT_TYPE),
        primary.local_lid = BITS(PRIMARY_LOCAL_PORT_LID),
        primary.remote_lid = BITS(PRIMARY_REMOTE_PORT_LID),
        primary.local_gid = BYTES(PRIMARY_LOCAL_PORT_GID),
        primary.remote_gid = BYTES(PRIMARY_REMOTE_PORT_GID),
        primary.flow_label = BITS(PRIMARY_FLOW_LABEL),
        primary.packet_rate = BITS(PRIMARY_PACKET_RATE),
        primary.traffic_class = BITS(PRIMARY_TRAFFIC_CLASS),
        primary.hop_limit = BITS(PRIMARY_HOP_LIMIT),
        primary.sl = BITS(PRIMARY_SL),
        primary.subnet_local = BITS(PRIMARY_SUBNET_LOCAL),
        primary.local_ack_timeout = BITS(PRIMARY_LOCAL_ACK_TIMEOUT),
        alternate.local_lid = BITS(ALTERNATE_LOCAL_PORT_LID),
        alternate.remote_lid = BITS(ALTERNATE_REMOTE_PORT_LID),
        alternate.local_gid = BYTES(ALTERNATE_LOCAL_PORT_GID),
        alternate.remote_gid = BYTES(ALTERNATE_REMOTE_PORT_GID),
        alternate.flow_label = BITS(ALTERNATE_FLOW_LABEL),
        alternate.packet_rate = BITS(ALTERNATE_PACKET_RATE),
        alternate.traffic_class = BITS(ALTERNATE_TRAFFIC_CLASS),
        alternate.hop_limit = BITS(ALTERNATE_HOP_LIMIT),
        alternate.sl = BITS(ALTERNATE_SL),
        alternate.subnet_local = BITS(ALTERNATE_SUBNET_LOCAL),
        alternate.local_ack_timeout = BITS(ALTERNATE_LOCAL_ACK_TIMEOUT),
        private_data = BYTES(PRIVATE_DATA),
    }
    Mra = MRA {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        message_mraed = BITS(MESSAGE_MRAED),
        service_timeout = BITS(SERVICE_TIMEOUT),
        private_data = BYTES(PRIVATE_DATA),
    }
    Rej = REJ {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        message_rejected = BITS(MESSAGE_REJECTED),
        info_length = BITS(REJECTED_INFO_LENGTH),
        reason = BITS(REASON),
        info = BYTES(ARI),
        private_data = BYTES(PRIVATE_DATA),
    }
    Rep = REP {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        local_qkey = BITS(LOCAL_Q_KEY),
        local_qpn = BITS(LOCAL_QPN),
        vendor_id_high = BITS(VENDOR_ID_H),
        local_eecn = BITS(LOCAL_EE_CONTEXT_NUMBER),
        vendor_id_middle = BITS(VENDOR_ID_M),
        starting_psn = BITS(STARTING_PSN),
        vendor_id_low = BITS(VENDOR_ID_L),
        responder_resources = BITS(RESPONDER_RESOURCES),
        initiator_depth = BITS(INITIATOR_DEPTH),
        target_ack_delay = BITS(TARGET_ACK_DELAY),
        failover_accepted = BITS(FAILOVER_ACCEPTED),
        end_to_end_flow_control = BITS(END_TO_END_FLOW_CONTROL),
        rnr_retry_count = BITS(RNR_RETRY_COUNT),
        srq = BITS(SRQ),
        local_ca_guid = BITS(LOCAL_CA_GUID),
        private_data = BYTES(PRIVATE_DATA),
    }
    Rtu = RTU {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        private_data = BYTES(PRIVATE_DATA),
    }
    Dreq = DREQ {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        remote_qpn = BITS(REMOTE_QPN_EECN),
        private_data = BYTES(PRIVATE_DATA),
    }
    Drep = DREP {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        private_data = BYTES(PRIVATE_DATA),
    }
    Lap = LAP {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        remote_qpn = BITS(REMOTE_QPN_EECN),
        remote_cm_response_timeout = BITS(REMOTE_CM_RESPONSE_TIMEOUT),
        local_lid = BITS(ALTERNATE_LOCAL_PORT_LID),
        remote_lid = BITS(ALTERNATE_REMOTE_PORT_LID),
        local_gid = BYTES(ALTERNATE_LOCAL_PORT_GID),
        remote_gid = BYTES(ALTERNATE_REMOTE_PORT_GID),
        flow_label = BITS(ALTERNATE_FLOW_LABEL),
        traffic_class = BITS(ALTERNATE_TRAFFIC_CLASS),
        hop_limit = BITS(ALTERNATE_HOP_LIMIT),
        packet_rate = BITS(ALTERNATE_PACKET_RATE),
        sl = BITS(ALTERNATE_SL),
        subnet_local = BITS(ALTERNATE_SUBNET_LOCAL),
        local_ack_timeout = BITS(ALTERNATE_LOCAL_ACK_TIMEOUT),
        private_data = BYTES(PRIVATE_DATA),
    }
    Apr = APR {
        local_comm_id = BITS(LOCAL_COMM_ID),
        remote_comm_id = BITS(REMOTE_COMM_ID),
        info_length = BITS(ADDITIONAL_INFORMATION_LENGTH),
        status = BITS(AR_STATUS),
        info = BYTES(ADDITIONAL_INFORMATION),
        private_data = BYTES(PRIVATE_DATA),
    }
    SidrReq = SIDR_REQ {
        request_id = BITS(REQUESTID),
        pkey = BITS(PARTITION_KEY),
        service_id = BITS(SERVICEID),
        private_data = BYTES(PRIVATE_DATA),
    }
    SidrRep = SIDR_REP {
        request_id = BITS(REQUESTID),
        status = BITS(STATUS),
        info_length = BITS(ADDITIONAL_INFORMATION_LENGTH),
        vendor_id_high = BITS(VENDOR_ID_H),
        qpn = BITS(QPN),
        vendor_id_low = BITS(VENDOR_ID_L),
        service_id = BITS(SERVICEID),
        qkey = BITS(Q_KEY),
        info = BYTES(ADDITIONAL_INFORMATION),
        private_data = BYTES(PRIVATE_DATA),
    }
};

#[test]
fn each_message_is_read_and_written_as_linux_does() -> Result<()> {
    require!(kernel_available(), Ok(()));
    let mut code = format!("{}int main(void) {{\n", include_str!("cm_messages.c"));
    for Kind { name, fields, .. } in KINDS {
        let tag = name.to_lowercase();
        writeln!(code, "for (int round = 0; round < {ROUNDS}; round++) {{")?;
        writeln!(code, "START(struct cm_{tag}_msg, CM_{name}_ATTR_ID);")?;
        for (how, field) in fields {
            writeln!(code, "{how}(CM_{name}_{field});")?;
        }
        writeln!(code, "FINISH(); }}")?;
    }
    let program = Program::in_kernel(&["rdma/ib_cm.h", "rdma/ibta_vol1_c12.h"])?;
    let output = program.run(&(code + "}\n"))?;

    let mut lines = output.lines();
    for kind in KINDS.iter().flat_map(|kind| [kind; ROUNDS]) {
        let words: Vec<_> = lines.next().context("C printed too little")?.split(' ').collect();
        let [noisy, transaction, values @ .., clean] = &words[..] else { panic!("{words:?}") };
        let byte = |at| u8::from_str_radix(&noisy[at..at + 2], 16);
        let noisy = (0..noisy.len()).step_by(2).map(byte).collect::<Result<Vec<_>, _>>()?;
        assert_eq!(noisy.len(), MAD_LEN);

        let (tid, message) = Message::decode(&noisy)?;
        let ours = (kind.values)(&message).with_context(|| format!("no {}", kind.name))?;
        assert_eq!(message.name(), kind.name);
        assert_eq!((format!("{tid:x}").as_str(), ours.len()), (*transaction, values.len()));
        for ((rust, c), (_, field)) in ours.iter().zip(values).zip(kind.fields) {
            assert_eq!(rust, c, "CM_{}_{field}", kind.name);
        }
        assert_eq!(message.encode(tid)?.hex(), *clean, "{}", kind.name);
    }
    Ok(())
}

#[test]
fn no_field_of_linux_s_is_left_out() -> Result<()> {
    require!(LINUX.available(), Ok(()));
    let header = fs::read_to_string(LINUX.source_tree()?.join("include/rdma/ibta_vol1_c12.h"))?;
    let is_left_out = |name: &&str| {
        KINDS.iter().any(|kind| {
            let field = name.strip_prefix(&format!("CM_{}_", kind.name));
            field.is_some_and(|field| kind.fields.iter().all(|it| it.1 != field))
        })
    };
    let macros = header.lines().filter_map(|line| line.strip_prefix("#define ")?.split(' ').next());
    // It offers SAP and SPR, which suggest an alternate path. Linux does not have those either.
    assert_eq!(macros.filter(is_left_out).collect::<Vec<_>>(), ["CM_REQ_SAP_SUPPORTED"]);
    Ok(())
}
