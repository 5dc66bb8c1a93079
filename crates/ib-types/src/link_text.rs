//! The attributes of a link, as text.

use core::fmt;
use core::str::FromStr;

use crate::layout::Named;
use crate::link::{LinkSpeed, LinkWidth, Mtu, Rate};
use crate::text::{self, ParseError, coded, decimal, split_note};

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

/// The signalling rates that `saquery` and `smpquery` print for the speeds beyond QDR.
const SIGNALLING: [(&str, LinkSpeed); 5] = [
    ("14.0625", LinkSpeed::FDR),
    ("25.78125", LinkSpeed::EDR),
    ("53.125", LinkSpeed::HDR),
    ("106.25", LinkSpeed::NDR),
    ("212.5", LinkSpeed::XDR),
];

/// The number in `text`, if one of `units` follows it.
fn before_unit<'a>(text: &'a str, units: &[&str]) -> Option<&'a str> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    units.iter().any(|known| known.eq_ignore_ascii_case(unit.trim())).then_some(number)
}

fn before_gbps(text: &str) -> Option<&str> {
    // Bytes are not bits.
    let units = ["", "G", "Gb", "Gbps", "Gb/s", "Gb/sec", "Gbit/s"];
    before_unit(text, &units).filter(|_| !text.contains("GB"))
}

/// Parses `2.5`, `25.0 Gbps` or `100 Gb/sec` as Mb/s.
fn parse_gbps(text: &str) -> Option<u32> {
    let number = before_gbps(text)?;
    let (whole, tenths) = number.split_once('.').unwrap_or((number, "0"));
    let tenths: u32 = decimal(tenths).filter(|_| tenths.len() == 1)?;
    Some(u32::from(decimal::<u16>(whole)?) * 1000 + tenths * 100)
}

/// The code in the byte that `saquery` and OpenSM print, such as `0x84`, if `text` is one. Its top
/// two bits are a selector, and only "exactly" makes it a value.
fn selected(text: &str, what: &'static str) -> Option<Result<u8, ParseError>> {
    let byte = u8::try_from(text::digits(text::strip_0x(text.trim())?, 16)?).ok()?;
    let why = "in hex it is a record's selector and code, and this selector is not \"exactly\" \
               (0x80); give the value in decimal";
    Some(if byte >> 6 == 2 { Ok(byte & 0x3f) } else { Err(ParseError::ambiguous(what, why)) })
}

fn speed_named(text: &str) -> Option<LinkSpeed> {
    let named = LinkSpeed::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    named.map(|(_, code)| LinkSpeed(*code as u16))
}

/// Parses a whole link: `ibnetdiscover`'s `4xEDR`, or sysfs's `100 Gb/sec (4X EDR)`, whose parts
/// must agree.
fn link(text: &str) -> Option<(LinkWidth, LinkSpeed)> {
    let (first, note) = split_note(text);
    let (lanes, speed) = note.unwrap_or(first).split_once(['X', 'x'])?;
    let speed = match speed.trim() {
        // Older kernels leave SDR out.
        "" if note.is_some() => LinkSpeed::SDR,
        name => speed_named(name)?,
    };
    let lanes = decimal(lanes)?;
    let width = LinkWidth::from_lanes(lanes)?;
    (note.is_none() || parse_gbps(first)? == lanes * speed.lane_mbps()?).then_some((width, speed))
}

impl FromStr for Mtu {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(code) = selected(text, "MTU") {
            return code.map(Self);
        }
        if let Some(1..=7) = decimal::<u8>(text.trim()) {
            let why = "a number this small is a code, as in OpenSM's mtu=5; give the bytes, such \
                       as 4096";
            return Err(ParseError::ambiguous("MTU", why));
        }
        let code_of = |text: &str| {
            let bytes = match before_unit(text, &["K", "KB", "KiB"]) {
                Some(kibibytes) => u32::from(decimal::<u8>(kibibytes)?) * 1024,
                None => decimal(before_unit(text, &["", "B", "[B]", "bytes"])?)?,
            };
            Some(Self::from_bytes(bytes)?.0)
        };
        let expected = "256, 512, 1024, 2048 or 4096, or on Omni-Path 8192 or 10240";
        coded(text, code_of, |a, b| a == b).map(Self).ok_or(ParseError::new("MTU", expected))
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(code) = selected(text, "rate") {
            return code.map(Self);
        }
        let rate = match split_note(text) {
            (word, Some(code)) if text::is_unknown(word) => decimal(code).map(Self),
            (max, None) if max.eq_ignore_ascii_case("max") => Some(Self::MAX),
            // `ibstat` prints `40 (FDR10)`.
            (gbps, None | Some("FDR10")) => parse_gbps(gbps).and_then(Self::from_mbps),
            _ => None,
        };
        let of_link = || link(text).and_then(|(width, speed)| Self::of_link(width, speed));
        let expected = "an InfiniBand rate in Gb/s, such as 2.5, 56 or 100 Gb/sec (4X EDR)";
        rate.or_else(of_link).ok_or(ParseError::new("rate", expected))
    }
}

impl FromStr for LinkWidth {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let code_of =
            |text: &str| Some(Self::from_lanes(decimal(before_unit(text, &["", "X"])?)?)?.0);
        let width = coded(text, code_of, |a, b| a == b).map(Self).or_else(|| Some(link(text)?.0));
        width.ok_or(ParseError::new("link width", "1X, 2X, 4X, 8X or 12X"))
    }
}

impl FromStr for LinkSpeed {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let code_of = |text: &str| {
            let signalling = SIGNALLING.iter().find(|it| Some(it.0) == before_gbps(text));
            let speed = speed_named(text).or(signalling.map(|it| it.1));
            Some(speed.or_else(|| Self::from_lane_mbps(parse_gbps(text)?))?.0)
        };
        // QDR and FDR10 both print as 10.0 Gbps, so only the code tells them apart.
        let code = coded(text, code_of, |a, b| Self(a).lane_mbps() == Self(b).lane_mbps());
        let speed = code.map(Self).or_else(|| Some(link(text)?.1));
        speed.ok_or(ParseError::new("link speed", "a name from SDR to XDR, or a lane's Gb/s"))
    }
}
