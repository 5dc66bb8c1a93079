//! The multicast group that stands for an IP address.

use core::net::IpAddr;

use ib_types::Gid;

use crate::abi::PortSpace;

/// The GID of the group `ip` in the default partition, as RFC 4391 maps it for IP over InfiniBand.
#[doc(alias = "cma_set_mgid")]
pub fn group_gid(ip: IpAddr, space: PortSpace) -> Gid {
    let (signature, group) = match ip {
        IpAddr::V4(ip) => (0x401b, u128::from(ip.to_bits() & 0x0fff_ffff)),
        // The subnet administrator assigns GIDs of this form, and they stand for themselves.
        IpAddr::V6(ip) if ip.to_bits() >> 96 & 0xfff0_ffff == 0xff10_a01b => return ip.into(),
        IpAddr::V6(ip) => (0x601b, ip.to_bits() << 48 >> 48),
    };
    // The kernel marks rdma_cm's own groups, to keep them apart from IPoIB's.
    let signature: u128 = if space == PortSpace::UDP { signature & 0xff00 | 1 } else { signature };
    Gid::new((0xff12 << 112 | signature << 96 | 0xffff << 80 | group).to_be_bytes())
}

#[test]
fn groups_map_as_the_kernel_maps_them() {
    // From `ip_ib_mc_map`, `ipv6_ib_mc_map` and `cma_set_mgid`.
    let cases = [
        ("239.1.2.3", PortSpace::IPOIB, "ff12:401b:ffff::f01:203"),
        ("239.1.2.3", PortSpace::UDP, "ff12:4001:ffff::f01:203"),
        ("ff05:1:2:3::7", PortSpace::IPOIB, "ff12:601b:ffff:3::7"),
        ("ff15:a01b::9", PortSpace::UDP, "ff15:a01b::9"),
    ];
    for (ip, space, gid) in cases {
        assert_eq!(group_gid(ip.parse().unwrap(), space), gid.parse().unwrap());
    }
}
