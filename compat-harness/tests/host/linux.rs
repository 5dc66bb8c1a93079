//! Numbers that only the kernel's internal headers name, and what its inline functions compute.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use ib_packet::{Class, Opcode, Operation, Transport};
use ib_sa::abi::{SA_HEADERS, WELL_KNOWN_GUID};
use ib_sa::{PathRecord, Record};
use ib_sys::abi::IP_DF;
use ib_types::layout::Named;
use ib_types::{Grh, Lid, LinkSpeed, LinkWidth, Mtu, PKey, PhysState, QKey, Qpn, Rate};
use ib_ucma::abi::{PortSpace, RejectReason, SidrStatus};
use ib_ucma::wire::{AprStatus, IpHeader, MAD_LEN, group_gid, limits};
use ib_uverbs::abi::FLOW_SPEC_SUPPORT_LAYERS;
use ibkit_testing::require;

use crate::c::{Claims, Program, kernel_available};

#[test]
fn the_numbers_are_the_kernel_s() -> Result<()> {
    require!(kernel_available(), Ok(()));
    let mut claims = Claims::default();
    links(&mut claims);
    addresses(&mut claims);
    management(&mut claims);
    groups(&mut claims);
    packets(&mut claims);
    claims.equal("IB_FLOW_SPEC_SUPPORT_LAYERS", FLOW_SPEC_SUPPORT_LAYERS);
    claims.check(&Program::in_kernel(&[
        "rdma/ib_cm.h",
        "rdma/ib_hdrs.h",
        "rdma/ib_pack.h",
        "net/ip.h",
    ])?)
}

fn links(claims: &mut Claims) {
    claims
        .constants::<LinkSpeed>("IB_SPEED_")
        .constants::<PhysState>("IB_PORT_PHYS_STATE_")
        .equal("IB_GRH_BYTES", Grh::LEN)
        .equal("IB_GRH_NEXT_HDR", Grh::NEXT_HDR)
        .equal("IP_DF", IP_DF);
    for &(name, code) in LinkWidth::NAMES {
        let lanes = LinkWidth(code as u8).lanes().unwrap();
        claims.equal(format_args!("IB_WIDTH_{}X", &name[1..]), code);
        claims.equal(format_args!("ib_width_enum_to_int({code})"), lanes);
    }
    for &(name, code) in Mtu::NAMES {
        let mtu = Mtu(code as u8);
        let family = if mtu > Mtu::MTU_4096 { "OPA" } else { "IB" };
        claims.equal(format_args!("{family}_{name}"), code);
        claims.equal(format_args!("opa_mtu_enum_to_int({code})"), mtu.bytes().unwrap());
    }
    // The kernel's name for a rate gives its speed. This one has none above 800 Gb/s.
    for (code, mbps) in (0..=u8::MAX).filter_map(|code| Some((code, Rate(code).mbps()?))) {
        match mbps {
            2500 => claims.equal("IB_RATE_2_5_GBPS", code),
            ..=800_000 => claims.equal(format_args!("IB_RATE_{}_GBPS", mbps / 1000), code),
            _ => continue,
        };
    }
    // Either side of each step, and the usual sizes.
    let of = |bytes| Mtu::within_ethernet(bytes).map_or(0, |mtu| mtu.0);
    let steps = (1..9000).filter(|&bytes| of(bytes) != of(bytes - 1));
    for bytes in steps.flat_map(|bytes| [bytes - 1, bytes]).chain([0, 1500, 9000, 65536]) {
        claims.equal(format_args!("iboe_get_mtu({bytes})"), of(bytes));
    }
}

fn addresses(claims: &mut Claims) {
    claims
        .equal("be16_to_cpu(IB_LID_PERMISSIVE)", Lid::PERMISSIVE.get())
        .equal("be16_to_cpu(IB_MULTICAST_LID_BASE)", Lid::MULTICAST_BASE.get())
        .equal("IB_DEFAULT_PKEY_FULL", PKey::DEFAULT.get())
        .equal("IB_DEFAULT_PKEY_PARTIAL", PKey::DEFAULT.partition())
        .equal("IB_QP1_QKEY", QKey::GSI.get())
        .equal("IB_QP0", Qpn::SMI.get())
        .equal("be32_to_cpu(IB_QP1)", Qpn::GSI.get())
        .equal("IB_MULTICAST_QPN", Qpn::MULTICAST.get())
        .equal("RDMA_IB_IP_PS_TCP | 7471", PortSpace::TCP.service_id(7471).get())
        .equal("RDMA_IB_IP_PS_UDP | 7471", PortSpace::UDP.service_id(7471).get())
        .equal("RDMA_IB_IP_PS_IB | 7471", PortSpace::IB.service_id(7471).get());
}

fn management(claims: &mut Claims) {
    let ip = size_of::<IpHeader>();
    claims
        .constants::<RejectReason>("IB_CM_REJ_")
        .constants::<AprStatus>("IB_CM_APR_")
        .constants::<SidrStatus>("IB_SIDR_")
        .equal("IB_CM_REQ_PRIVATE_DATA_SIZE", ip + limits::CONNECT)
        .equal("IB_CM_REP_PRIVATE_DATA_SIZE", limits::ACCEPT)
        .equal("IB_CM_REJ_PRIVATE_DATA_SIZE", limits::REJECT)
        .equal("IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE", ip + limits::LOOKUP)
        .equal("IB_CM_SIDR_REP_PRIVATE_DATA_SIZE", limits::LOOKUP_REPLY)
        .equal("sizeof(struct ib_mad)", MAD_LEN)
        .equal("IB_MGMT_SA_HDR", SA_HEADERS)
        .equal("IB_SA_WELL_KNOWN_GUID", WELL_KNOWN_GUID.get())
        // OpenSM's header, which has the other masks, lacks this one.
        .equal("be64_to_cpu(IB_SA_PATH_REC_PREFERENCE)", PathRecord::query().preference(0).mask());
}

fn packets(claims: &mut Claims) {
    claims.constants::<Class>("IB_MGMT_CLASS_");
    // The kernel names neither XRC nor RD's resynchronisation. tshark has their numbers.
    let is_named = |name: &str| !name.contains("XRC") && !name.contains("RESYNC");
    let opcodes = (0..=u8::MAX).map(Opcode).filter(|it| it.operation().is_some());
    let parts = Transport::NAMES.iter().chain(Operation::NAMES).map(|it| (it.0.to_owned(), it.1));
    for (name, code) in opcodes.map(|it| (it.to_string(), it.0.into())).chain(parts) {
        if is_named(&name) {
            claims.equal(format_args!("IB_OPCODE_{name}"), code);
        }
    }
}

/// The kernel maps an IP group to a hardware address, which ends in the group's GID.
fn groups(claims: &mut Claims) {
    let start = "u8 broadcast[20] = { [5] = 0x12, [8] = 0xff, [9] = 0xff }; char address[20];";
    let v4 = Ipv4Addr::new(239, 0xa1, 0xb2, 0xc3);
    let map = format!("{start} ip_ib_mc_map(htonl({}u), broadcast, address);", v4.to_bits());
    claims.bytes(&map, "address + 4", &group_gid(v4.into(), PortSpace::IPOIB).get());

    let v6 = Ipv6Addr::from_bits(0xff05_1122_3344_5566_7788_99aa_bbcc_ddee);
    let bytes = v6.octets().map(|byte| byte.to_string()).join(", ");
    let map =
        format!("{start} u8 ip[] = {{ {bytes} }}; ipv6_ib_mc_map((void *)ip, broadcast, address);");
    claims.bytes(&map, "address + 4", &group_gid(v6.into(), PortSpace::IPOIB).get());
}
