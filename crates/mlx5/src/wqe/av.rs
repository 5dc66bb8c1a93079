//! The address vector: a datagram's destination, which its WQE holds in full.

use ib_types::{Gid, QKey, Qpn, Rate, record};
use ib_uverbs::abi::{AhAttr, GlobalRoute};
use zerocopy::big_endian::{U16, U32};

/// The bit of [`Av::dqp_dct`] that says that the vector has all its 48 bytes. Without it, it ends
/// after `rlid`, at 16.
#[doc(alias = "MLX5_EXTENDED_UD_AV")]
pub const EXTENDED_UD_AV: u32 = 0x8000_0000;

const FLOW_LABEL: u32 = 0xf_ffff;
const GRH: u32 = 1 << 30;

/// The adapter's code for each [`Rate`], by its number: libmlx5's `ib_to_mlx5_rate_table`. It has
/// codes for the first nine rates. A later one gets the next faster of those, or 0 for no limit.
const RATES: [u8; 21] = [0, 0, 7, 8, 9, 10, 11, 12, 13, 14, 15, 11, 13, 15, 0, 9, 15, 0, 0, 9, 13];

record! {
    /// The destination of a datagram.
    #[c("mlx5_wqe_av", size = 48, align = 8)]
    pub struct Av {
        /// The Q_Key, and a reserved word. For DC it is the key of the target.
        pub key: [u8; 8],
        /// The remote queue pair, with [`EXTENDED_UD_AV`].
        pub dqp_dct: U32,
        pub stat_rate_sl: u8,
        /// The source's path bits.
        pub fl_mlid: u8,
        /// The remote LID, or on RoCE v2 the UDP source port.
        pub rlid: U16,
        pub reserved0: [u8; 4],
        pub rmac: [u8; 6],
        pub tclass: u8,
        pub hop_limit: u8,
        /// Whether there is a GRH on InfiniBand, the source GID's index and the flow label.
        pub grh_gid_fl: U32,
        pub rgid: Gid,
    }
}

impl Av {
    /// The vector for `attr` on InfiniBand, as libmlx5's `mlx5_create_ah` makes it.
    pub fn infiniband(attr: &AhAttr) -> Self {
        let mut av = Self::routed(attr, attr.sl & 0xf, GRH);
        av.fl_mlid = attr.src_path_bits & 0x7f;
        av.rlid.set(attr.dlid.get());
        av
    }

    /// The vector for `attr` on RoCE, whose next hop has the address `dmac`. `udp_sport` is 0 for
    /// RoCE v1.
    pub fn roce(attr: &AhAttr, dmac: [u8; 6], udp_sport: u16) -> Self {
        // Every packet has a GRH, so the bit for it is reserved.
        Self { rmac: dmac, rlid: udp_sport.into(), ..Self::routed(attr, (attr.sl & 7) << 1, 0) }
    }

    fn routed(attr: &AhAttr, sl: u8, grh: u32) -> Self {
        let rate = RATES.get(usize::from(attr.static_rate.0)).unwrap_or(&0);
        let mut av = Self { stat_rate_sl: rate << 4 | sl, ..Self::default() };
        if attr.is_global != 0 {
            let route = &attr.grh;
            (av.tclass, av.hop_limit, av.rgid) = (route.traffic_class, route.hop_limit, route.dgid);
            let source = u32::from(route.sgid_index) << 20;
            av.grh_gid_fl.set(grh | source | route.flow_label & FLOW_LABEL);
        }
        av
    }

    /// The way that it describes from port `port_num`, whose link is Ethernet if `roce`.
    pub fn attr(&self, port_num: u8, roce: bool) -> AhAttr {
        let rate = RATES.iter().position(|&code| code == self.stat_rate_sl >> 4);
        let static_rate = Rate(rate.unwrap_or(0) as u8);
        let mut attr = AhAttr { static_rate, port_num, ..AhAttr::default() };
        if roce {
            attr.sl = self.stat_rate_sl >> 1 & 7;
        } else {
            attr.sl = self.stat_rate_sl & 0xf;
            (attr.dlid, attr.src_path_bits) = (self.rlid.get().into(), self.fl_mlid & 0x7f);
        }
        let word = self.grh_gid_fl.get();
        if roce || word & GRH != 0 {
            attr.is_global = 1;
            attr.grh = GlobalRoute {
                dgid: self.rgid,
                flow_label: word & FLOW_LABEL,
                sgid_index: (word >> 20) as u8,
                hop_limit: self.hop_limit,
                traffic_class: self.tclass,
                reserved: 0,
            };
        }
        attr
    }

    /// The same way, to this queue pair at its end.
    #[inline]
    pub fn to(mut self, qpn: Qpn, qkey: QKey) -> Self {
        self.key = (u64::from(qkey.get()) << 32).to_be_bytes();
        self.dqp_dct.set(qpn.get() | EXTENDED_UD_AV);
        self
    }

    /// The remote queue pair.
    #[inline]
    pub const fn qpn(&self) -> Qpn {
        Qpn::new(self.dqp_dct.get() & Qpn::MULTICAST.get())
    }

    /// The Q_Key that the datagram carries.
    #[inline]
    pub const fn qkey(&self) -> QKey {
        QKey::new((u64::from_be_bytes(self.key) >> 32) as u32)
    }

    /// Whether the fields after `rlid` are in the WQE.
    #[inline]
    pub const fn is_extended(&self) -> bool {
        self.dqp_dct.get() & EXTENDED_UD_AV != 0
    }
}
