//! Flow steering: rules that direct packets to a queue pair.
//!
//! A spec matches the bits of a packet that are set in `mask` against `val`.

use ib_types::record;
use zerocopy::big_endian::{U16, U32};

use super::FlowSpecType;

record! {
    /// Creates a rule; its specs follow.
    #[c("ib_uverbs_create_flow", size = 24)]
    pub struct CreateFlow {
        pub comp_mask: u32,
        pub qp_handle: u32,
        pub flow_attr: FlowAttr,
    }

    /// The response to [`CreateFlow`].
    #[c("ib_uverbs_create_flow_resp", size = 8)]
    pub struct CreateFlowResp {
        pub comp_mask: u32,
        pub flow_handle: u32,
    }

    /// Destroys a rule.
    #[c("ib_uverbs_destroy_flow", size = 8)]
    pub struct DestroyFlow {
        pub comp_mask: u32,
        pub flow_handle: u32,
    }

    /// A rule, without its specs.
    #[c("ib_uverbs_flow_attr", size = 16, align = 8)]
    pub struct FlowAttr {
        pub r#type: u32,
        /// The bytes of all specs that follow.
        pub size: u16,
        pub priority: u16,
        pub num_of_specs: u8,
        pub reserved: [u8; 2],
        pub port: u8,
        pub flags: u32,
    }

    /// The start of every spec.
    #[c("ib_uverbs_flow_spec_hdr", size = 8, align = 8)]
    pub struct FlowSpecHdr {
        pub r#type: FlowSpecType,
        /// The bytes of this spec, header included.
        pub size: u16,
        pub reserved: u16,
    }

    /// What a rule can see of an Ethernet header.
    #[c("ib_uverbs_flow_eth_filter", size = 16, align = 2)]
    pub struct FlowEthFilter {
        pub dst_mac: [u8; 6],
        pub src_mac: [u8; 6],
        pub ether_type: U16,
        pub vlan_tag: U16,
    }

    /// Matches an Ethernet header.
    #[c("ib_uverbs_flow_spec_eth", size = 40)]
    pub struct FlowSpecEth {
        pub hdr: FlowSpecHdr,
        pub val: FlowEthFilter,
        pub mask: FlowEthFilter,
    }

    /// What a rule can see of an IPv4 header.
    #[c("ib_uverbs_flow_ipv4_filter", size = 12, align = 4)]
    pub struct FlowIpv4Filter {
        pub src_ip: U32,
        pub dst_ip: U32,
        pub proto: u8,
        pub tos: u8,
        pub ttl: u8,
        pub flags: u8,
    }

    /// Matches an IPv4 header.
    #[c("ib_uverbs_flow_spec_ipv4", size = 32)]
    pub struct FlowSpecIpv4 {
        pub hdr: FlowSpecHdr,
        pub val: FlowIpv4Filter,
        pub mask: FlowIpv4Filter,
    }

    /// What a rule can see of an IPv6 header.
    #[c("ib_uverbs_flow_ipv6_filter", size = 40, align = 4)]
    pub struct FlowIpv6Filter {
        pub src_ip: [u8; 16],
        pub dst_ip: [u8; 16],
        pub flow_label: U32,
        pub next_hdr: u8,
        pub traffic_class: u8,
        pub hop_limit: u8,
        pub reserved: u8,
    }

    /// Matches an IPv6 header.
    #[c("ib_uverbs_flow_spec_ipv6", size = 88)]
    pub struct FlowSpecIpv6 {
        pub hdr: FlowSpecHdr,
        pub val: FlowIpv6Filter,
        pub mask: FlowIpv6Filter,
    }

    /// What a rule can see of TCP or UDP ports.
    #[c("ib_uverbs_flow_tcp_udp_filter", size = 4, align = 2)]
    pub struct FlowTcpUdpFilter {
        pub dst_port: U16,
        pub src_port: U16,
    }

    /// Matches TCP or UDP ports.
    #[c("ib_uverbs_flow_spec_tcp_udp", size = 16)]
    pub struct FlowSpecTcpUdp {
        pub hdr: FlowSpecHdr,
        pub val: FlowTcpUdpFilter,
        pub mask: FlowTcpUdpFilter,
    }

    /// What a rule can see of a VXLAN header.
    #[c("ib_uverbs_flow_tunnel_filter", size = 4, align = 4)]
    pub struct FlowTunnelFilter {
        pub tunnel_id: U32,
    }

    /// Matches a VXLAN header.
    #[c("ib_uverbs_flow_spec_tunnel", size = 16)]
    pub struct FlowSpecTunnel {
        pub hdr: FlowSpecHdr,
        pub val: FlowTunnelFilter,
        pub mask: FlowTunnelFilter,
    }

    /// What a rule can see of an IPsec ESP header.
    #[c("ib_uverbs_flow_spec_esp_filter", size = 8)]
    pub struct FlowSpecEspFilter {
        pub spi: u32,
        pub seq: u32,
    }

    /// Matches an IPsec ESP header.
    #[c("ib_uverbs_flow_spec_esp", size = 24)]
    pub struct FlowSpecEsp {
        pub hdr: FlowSpecHdr,
        pub val: FlowSpecEspFilter,
        pub mask: FlowSpecEspFilter,
    }

    /// What a rule can see of a GRE header.
    #[c("ib_uverbs_flow_gre_filter", size = 8, align = 4)]
    pub struct FlowGreFilter {
        pub c_ks_res0_ver: U16,
        pub protocol: U16,
        pub key: U32,
    }

    /// Matches a GRE header.
    #[c("ib_uverbs_flow_spec_gre", size = 24)]
    pub struct FlowSpecGre {
        pub hdr: FlowSpecHdr,
        pub val: FlowGreFilter,
        pub mask: FlowGreFilter,
    }

    /// What a rule can see of an MPLS label.
    #[c("ib_uverbs_flow_mpls_filter", size = 4, align = 4)]
    pub struct FlowMplsFilter {
        pub label: U32,
    }

    /// Matches an MPLS label.
    #[c("ib_uverbs_flow_spec_mpls", size = 16)]
    pub struct FlowSpecMpls {
        pub hdr: FlowSpecHdr,
        pub val: FlowMplsFilter,
        pub mask: FlowMplsFilter,
    }

    /// Tags the completions of matching packets.
    #[c("ib_uverbs_flow_spec_action_tag", size = 16)]
    pub struct FlowSpecActionTag {
        pub hdr: FlowSpecHdr,
        pub tag_id: u32,
        pub reserved1: u32,
    }

    /// Drops matching packets.
    #[c("ib_uverbs_flow_spec_action_drop", size = 8)]
    pub struct FlowSpecActionDrop {
        pub hdr: FlowSpecHdr,
    }

    /// Applies a flow action to matching packets.
    #[c("ib_uverbs_flow_spec_action_handle", size = 16)]
    pub struct FlowSpecActionHandle {
        pub hdr: FlowSpecHdr,
        pub handle: u32,
        pub reserved1: u32,
    }

    /// Counts matching packets.
    #[c("ib_uverbs_flow_spec_action_count", size = 16)]
    pub struct FlowSpecActionCount {
        pub hdr: FlowSpecHdr,
        pub handle: u32,
        pub reserved1: u32,
    }
}
