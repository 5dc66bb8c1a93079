//! The attributes of a link, in the codes that the kernel and the protocol use.

#![allow(missing_debug_implementations, reason = "zerocopy derives a marker type for each field")]

crate::open_enum! {
    /// The largest payload of a packet.
    ///
    /// It prints in bytes, and parses from that, from `4K`, `ibv_devinfo`'s `4096 (5)`, perftest's
    /// `4096[B]` and `saquery`'s `0x85`. A code alone, such as `5`, is refused.
    ///
    /// ```
    /// use ib_types::Mtu;
    ///
    /// assert_eq!("4096 (5)".parse(), Ok(Mtu::MTU_4096));
    /// assert_eq!(Mtu::within_ethernet(1500).and_then(Mtu::bytes), Some(1024));
    /// ```
    #[doc(alias = "ibv_mtu")]
    #[derive(PartialOrd, Ord)]
    pub struct Mtu(u8) {
        MTU_256 = 1,
        MTU_512 = 2,
        MTU_1024 = 3,
        MTU_2048 = 4,
        MTU_4096 = 5,
        /// Only on Omni-Path.
        MTU_8192 = 6,
        /// Only on Omni-Path.
        MTU_10240 = 7,
    }

    /// The rate of a path. The codes are not in order of speed: compare [`mbps`](Self::mbps).
    ///
    /// It prints as `100 Gb/sec`, and parses from that, from `ibstat`'s `100`, sysfs's
    /// `100 Gb/sec (4X EDR)`, `ibnetdiscover`'s `4xEDR` and `saquery`'s `0x90`. A decimal number is
    /// always Gb/s, never a code.
    ///
    /// ```
    /// use ib_types::{LinkSpeed, LinkWidth, Rate};
    ///
    /// let rate: Rate = "200 Gb/sec (4X HDR)".parse()?;
    /// assert_eq!(Rate::of_link(LinkWidth::X2, LinkSpeed::NDR), Some(rate));
    /// assert_eq!(rate.mbps(), Some(200_000));
    /// # Ok::<(), ib_types::ParseError>(())
    /// ```
    #[doc(alias = "ibv_rate")]
    pub struct Rate(u8) {
        /// Whatever the port can do.
        MAX = 0,
        GBPS_2_5 = 2,
        GBPS_5 = 5,
        GBPS_10 = 3,
        GBPS_14 = 11,
        GBPS_20 = 6,
        GBPS_25 = 15,
        GBPS_28 = 19,
        GBPS_30 = 4,
        GBPS_40 = 7,
        GBPS_50 = 20,
        GBPS_56 = 12,
        GBPS_60 = 8,
        GBPS_80 = 9,
        GBPS_100 = 16,
        GBPS_112 = 13,
        GBPS_120 = 10,
        GBPS_168 = 14,
        GBPS_200 = 17,
        GBPS_300 = 18,
        GBPS_400 = 21,
        GBPS_600 = 22,
        GBPS_800 = 23,
        GBPS_1200 = 24,
        GBPS_1600 = 25,
    }

    /// The number of lanes in a link. It prints as `4X`, and parses from that, from
    /// `ibv_devinfo`'s `4X (2)` and sysfs's `100 Gb/sec (4X EDR)`.
    #[doc(alias = "ib_port_width")]
    pub struct LinkWidth(u8) {
        X1 = 1,
        X2 = 16,
        X4 = 2,
        X8 = 4,
        X12 = 8,
    }

    /// The speed of one lane.
    ///
    /// It prints as `EDR`, and parses from that, from `ibv_devinfo`'s `25.0 Gbps (32)`, `saquery`'s
    /// `25.78125 Gbps`, OpenSM's `25` and sysfs's `100 Gb/sec (4X EDR)`. `10` is QDR, as in those
    /// tools: FDR10 needs its name or its code.
    #[doc(alias = "ib_port_speed")]
    #[derive(PartialOrd, Ord)]
    pub struct LinkSpeed(u16) {
        /// 2.5 Gb/s.
        SDR = 1,
        /// 5 Gb/s.
        DDR = 2,
        /// 10 Gb/s.
        QDR = 4,
        /// 10 Gb/s, with the leaner encoding of FDR.
        FDR10 = 8,
        /// 14 Gb/s.
        FDR = 16,
        /// 25 Gb/s.
        EDR = 32,
        /// 50 Gb/s.
        HDR = 64,
        /// 100 Gb/s.
        NDR = 128,
        /// 200 Gb/s.
        XDR = 256,
    }
}

/// The nominal Mb/s of the rates from code 2 on.
const RATE_MBPS: [u32; 24] = [
    2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000, 14_000, 56_000, 112_000,
    168_000, 25_000, 100_000, 200_000, 300_000, 28_000, 50_000, 400_000, 600_000, 800_000,
    1_200_000, 1_600_000,
];
/// The nominal Mb/s of a lane, by the position of the speed's bit.
const LANE_MBPS: [u32; 9] =
    [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000];
/// The number of lanes, by the position of the width's bit.
const LANES: [u32; 5] = [1, 4, 8, 12, 2];

fn by_bit(table: &[u32], code: u16) -> Option<u32> {
    table.get(code.trailing_zeros() as usize).copied().filter(|_| code.is_power_of_two())
}

fn position(table: &[u32], value: u32) -> Option<u8> {
    table.iter().position(|entry| *entry == value).map(|index| index as u8)
}

impl Mtu {
    /// The size in bytes, if the code is known.
    #[doc(alias = "ib_mtu_enum_to_int")]
    pub const fn bytes(self) -> Option<u32> {
        match self.0 {
            1..=6 => Some(128 << self.0),
            7 => Some(10240),
            _ => None,
        }
    }

    /// The MTU of exactly this many bytes.
    pub const fn from_bytes(bytes: u32) -> Option<Self> {
        match bytes {
            256 | 512 | 1024 | 2048 | 4096 | 8192 => Some(Self(bytes.ilog2() as u8 - 7)),
            10240 => Some(Self::MTU_10240),
            _ => None,
        }
    }

    /// The largest at which RoCE's packets fit an interface whose MTU is `bytes`, if any does.
    #[doc(alias = "iboe_get_mtu")]
    pub fn within_ethernet(bytes: u32) -> Option<Self> {
        // The GRH, the UDP header, the BTH, the XRC and atomic headers, and the CRC.
        let payload = bytes.saturating_sub(40 + 8 + 12 + 4 + 28 + 4).clamp(1, 4096);
        Self::from_bytes(1 << payload.ilog2())
    }
}

impl Rate {
    /// The nominal rate in Mb/s, such as 56 000 for 4X FDR. [`MAX`](Self::MAX) and unknown codes
    /// have none.
    pub fn mbps(self) -> Option<u32> {
        RATE_MBPS.get(usize::from(self.0.checked_sub(2)?)).copied()
    }

    /// The rate of exactly this nominal Mb/s.
    pub fn from_mbps(mbps: u32) -> Option<Self> {
        position(&RATE_MBPS, mbps).map(|index| Self(index + 2))
    }

    /// The rate of a link, if there is a code for it.
    pub fn of_link(width: LinkWidth, speed: LinkSpeed) -> Option<Self> {
        Self::from_mbps(width.lanes()? * speed.lane_mbps()?)
    }
}

impl LinkWidth {
    /// The number of lanes, if the code is known.
    #[doc(alias = "ib_width_enum_to_int")]
    pub fn lanes(self) -> Option<u32> {
        by_bit(&LANES, self.0.into())
    }

    /// The width of exactly this many lanes.
    pub fn from_lanes(lanes: u32) -> Option<Self> {
        position(&LANES, lanes).map(|bit| Self(1 << bit))
    }
}

impl LinkSpeed {
    /// The nominal Mb/s of one lane, if the code is known.
    pub fn lane_mbps(self) -> Option<u32> {
        by_bit(&LANE_MBPS, self.0)
    }

    /// The speed of exactly this nominal Mb/s a lane. 10 000 is QDR, not FDR10.
    pub fn from_lane_mbps(mbps: u32) -> Option<Self> {
        position(&LANE_MBPS, mbps).map(|bit| Self(1 << bit))
    }
}
