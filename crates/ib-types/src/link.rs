//! The attributes of a link, in the codes that the kernel and the protocol use.

#![allow(missing_debug_implementations, reason = "zerocopy derives a marker type for each field")]

use core::fmt;
use core::str::FromStr;

use crate::text::{self, ParseError};

crate::open_enum! {
    /// The largest payload of a packet. It prints in bytes, and parses from that or from
    /// `ibv_devinfo`'s `4096 (5)`.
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
    /// It prints as `100 Gb/sec`, and parses from that, from `ibstat`'s `100` or from sysfs's
    /// `100 Gb/sec (4X EDR)`.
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

    /// The number of lanes in a link. It prints as `4X`, and parses from that or from
    /// `ibv_devinfo`'s `4X (2)`.
    #[doc(alias = "ib_port_width")]
    pub struct LinkWidth(u8) {
        X1 = 1,
        X2 = 16,
        X4 = 2,
        X8 = 4,
        X12 = 8,
    }

    /// The speed of one lane. It prints as `EDR`, and parses from that or from `ibv_devinfo`'s
    /// `25.0 Gbps (32)`.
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
}

/// Prints a known code as the `match` arms say, and another by its number.
macro_rules! display {
    ($($name:ident: |$it:ident| $meaning:expr, $($known:pat => $text:expr),+;)*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $it = *self;
                match $meaning {
                    $($known => text::pad(f, $text),)+
                    None => text::pad(f, format_args!("unknown ({})", self.0)),
                }
            }
        }
    )*};
}

display! {
    Mtu: |mtu| mtu.bytes(), Some(bytes) => bytes;
    LinkWidth: |width| width.lanes(), Some(lanes) => format_args!("{lanes}X");
    LinkSpeed: |speed| speed.name(), Some(name) => name;
    Rate: |rate| rate.mbps().or((rate == Self::MAX).then_some(0)),
        Some(0) => "max",
        Some(2500) => "2.5 Gb/sec",
        Some(mbps) => format_args!("{} Gb/sec", mbps / 1000);
}

/// Splits `4X (2)` into `4X` and `2`.
fn split_note(text: &str) -> (&str, Option<&str>) {
    let text = text.trim();
    match text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        Some((value, note)) => (value.trim_end(), Some(note)),
        None => (text, None),
    }
}

fn decimal<T: TryFrom<u128>>(text: &str) -> Option<T> {
    text::digits(text, 10)?.try_into().ok()
}

/// Parses a value that may be followed by its code in brackets, and returns the code. The two must
/// mean the same, unless the tool that printed them did not know the code.
fn coded<T: TryFrom<u128> + Copy>(
    text: &str,
    code_of: impl Fn(&str) -> Option<T>,
    same: impl Fn(T, T) -> bool,
) -> Option<T> {
    let (value, Some(code)) = split_note(text) else {
        return code_of(text.trim());
    };
    let code = decimal(code)?;
    let unknown = value == "unknown" || value.starts_with("invalid");
    (unknown || same(code_of(value)?, code)).then_some(code)
}

/// Parses `2.5`, `25.0 Gbps` or `100 Gb/sec` as Mb/s.
fn parse_gbps(text: &str) -> Option<u32> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    ["", "G", "Gbps", "Gb/s", "Gb/sec"]
        .iter()
        .find(|known| known.eq_ignore_ascii_case(unit.trim()))?;
    let (whole, tenths) = number.split_once('.').unwrap_or((number, "0"));
    let tenths: u32 = decimal(tenths).filter(|_| tenths.len() == 1)?;
    Some(u32::from(decimal::<u16>(whole)?) * 1000 + tenths * 100)
}

impl FromStr for Mtu {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let code = coded(text, |bytes| Some(Self::from_bytes(decimal(bytes)?)?.0), |a, b| a == b);
        let expected = "256, 512, 1024, 2048 or 4096, or on Omni-Path 8192 or 10240";
        code.map(Self).ok_or(ParseError::new("MTU", expected))
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rate = match split_note(text) {
            ("unknown", Some(code)) => decimal(code).map(Self),
            (max, None) if max.eq_ignore_ascii_case("max") => Some(Self::MAX),
            (gbps, _) => parse_gbps(gbps).and_then(Self::from_mbps),
        };
        rate.ok_or(ParseError::new("rate", "an InfiniBand rate in Gb/s, such as 2.5, 56 or 400"))
    }
}

impl FromStr for LinkWidth {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let code_of = |text: &str| {
            Some(Self::from_lanes(decimal(text.strip_suffix(['X', 'x']).unwrap_or(text))?)?.0)
        };
        coded(text, code_of, |a, b| a == b)
            .map(Self)
            .ok_or(ParseError::new("link width", "1X, 2X, 4X, 8X or 12X"))
    }
}

impl FromStr for LinkSpeed {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let code_of = |text: &str| {
            let mut names = <Self as crate::layout::Named>::NAMES.iter();
            let named = names
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|(_, code)| *code as u16);
            named.or_else(|| Some(1 << position(&LANE_MBPS, parse_gbps(text)?)?))
        };
        // QDR and FDR10 both print as 10.0 Gbps, so only the code tells them apart.
        let code = coded(text, code_of, |a, b| Self(a).lane_mbps() == Self(b).lane_mbps());
        code.map(Self)
            .ok_or(ParseError::new("link speed", "a name from SDR to XDR, or a lane's Gb/s"))
    }
}
