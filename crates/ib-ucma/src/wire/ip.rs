//! The IP addresses in a request.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use zerocopy::FromBytes;
use zerocopy::big_endian::{U16, U32};

ib_types::record! {
    /// What starts the private data of a request by IP address. The destination's port is in the
    /// service ID.
    ///
    /// ```
    /// use ib_ucma::wire::IpHeader;
    ///
    /// let (source, destination) = ("192.0.2.2:40000".parse()?, "192.0.2.1".parse()?);
    /// let header = IpHeader::new(source, destination).expect("both are IPv4");
    /// assert_eq!((header.ip_version, header.port.get()), (0x40, 40000));
    /// assert_eq!(header.addresses(), Some((source, destination)));
    /// # Ok::<(), core::net::AddrParseError>(())
    /// ```
    #[c("ib_connect_hdr", size = 36, align = 4)]
    pub struct IpHeader {
        /// Always 0.
        pub cma_version: u8,
        /// 4 or 6, in the high four bits.
        pub ip_version: u8,
        /// The source's port.
        pub port: U16,
        /// An IPv4 address is the last word, after zeroes.
        pub src_addr: [U32; 4],
        pub dst_addr: [U32; 4],
    }
}

impl IpHeader {
    /// The header for these addresses, if they are of one IP version.
    pub fn new(source: SocketAddr, destination: IpAddr) -> Option<Self> {
        let words = |ip| match ip {
            IpAddr::V4(ip) => zerocopy::transmute!(ip.to_ipv6_compatible().octets()),
            IpAddr::V6(ip) => zerocopy::transmute!(ip.octets()),
        };
        (source.is_ipv4() == destination.is_ipv4()).then(|| Self {
            cma_version: 0,
            ip_version: if source.is_ipv4() { 4 << 4 } else { 6 << 4 },
            port: source.port().into(),
            src_addr: words(source.ip()),
            dst_addr: words(destination),
        })
    }

    /// Splits a request's private data into the header and the program's part.
    pub fn split(private_data: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(private_data).ok()
    }

    /// The source and the destination, unless either version is unknown.
    pub fn addresses(&self) -> Option<(SocketAddr, IpAddr)> {
        let ip = |words: [U32; 4]| match (self.cma_version, self.ip_version >> 4) {
            (0, 4) => Some(IpAddr::from(Ipv4Addr::from_bits(words[3].get()))),
            (0, 6) => {
                Some(Ipv6Addr::from_bits(u128::from_be_bytes(zerocopy::transmute!(words))).into())
            }
            _ => None,
        };
        Some(((ip(self.src_addr)?, self.port.get()).into(), ip(self.dst_addr)?))
    }
}
