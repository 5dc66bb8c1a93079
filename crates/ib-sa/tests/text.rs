//! The records, names and enums read back what they print, and read what the tools print.

#![cfg(feature = "serde")]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use ib_sa::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zerocopy::FromBytes;

/// Postcard is a binary format that does not describe itself.
fn through_serde<T: Serialize + DeserializeOwned + Debug + PartialEq>(value: &T) {
    let json = serde_json::to_string(value).unwrap();
    assert_eq!(serde_json::from_str::<T>(&json).unwrap(), *value);
    let mut buffer = [0; 1024];
    let bytes = postcard::to_slice(value, &mut buffer).unwrap();
    assert_eq!(postcard::from_bytes::<T>(bytes).unwrap(), *value);
}

fn read_back<T>(values: impl IntoIterator<Item = T>)
where
    T: Serialize + DeserializeOwned + FromStr + Display + Debug + PartialEq + Copy,
{
    for value in values {
        assert_eq!(value.to_string().parse().ok(), Some(value));
        assert_eq!(serde_json::from_value(value.to_string().into()).ok(), Some(value));
        through_serde(&value);
    }
}

#[test]
fn records_of_any_bytes_deserialise() {
    fn check<R: Record + Serialize + DeserializeOwned + Debug + PartialEq>() {
        for step in 0..=u8::MAX {
            let bytes: Vec<_> = (1..=200).map(|at: u8| at.wrapping_mul(step)).collect();
            through_serde(&R::from_wire(&R::Wire::read_from_prefix(&bytes).unwrap().0));
        }
    }
    check::<PathRecord>();
    check::<MultiPathRecord>();
    check::<McMemberRecord>();
    check::<ServiceRecord>();
    check::<NodeRecord>();
    check::<PortInfoRecord>();
    check::<LinkRecord>();
    check::<SmInfoRecord>();
}

#[test]
fn enums_read_back() {
    let codes = || 0..=u8::MAX;
    read_back(codes().map(Selector));
    read_back(codes().map(NodeType));
    read_back(codes().map(SmState));
    read_back(codes().map(Method));
    read_back(codes().map(JoinState::from_bits_retain));
    read_back((0..0x100).map(Attribute));
    read_back((0..0x900).map(Status));
    assert!("0035".parse::<Attribute>().is_err(), "it may be decimal or hex");
    let numbers = (Selector::EXACTLY, NodeType::SWITCH, JoinState::FULL_MEMBER);
    assert_eq!(serde_json::to_string(&numbers).unwrap(), "[2,2,1]");
}

#[test]
fn enums_read_what_the_tools_print() {
    // saquery, sysfs and ibnetdiscover; then sysfs and OpenSM.
    assert_eq!(["Channel Adapter", "1: CA", "Ca"].map(str::parse), [Ok(NodeType::CA); 3]);
    assert_eq!(["2: switch", "SW"].map(str::parse), [Ok(NodeType::SWITCH); 2]);
    assert_eq!(["3", "MASTER", "SMINFO_MASTER"].map(str::parse), [Ok(SmState::MASTER); 3]);
    let both = JoinState::FULL_MEMBER | JoinState::NON_MEMBER;
    assert_eq!(["0x3", "full-member, non-member"].map(str::parse), [Ok(both); 2]);
    assert!("member".parse::<JoinState>().is_err() && "2: CA".parse::<NodeType>().is_err());
}

#[test]
fn a_name_prints_nothing_that_a_terminal_obeys() {
    for (bytes, printed) in [
        (&b"node7 mlx5_0"[..], "node7 mlx5_0"),
        ("größe C:\\dir".as_bytes(), r"größe C:\dir"),
        (b"\x1b]0;title\x07\r\n\x7f", r"\x1b]0;title\x07\x0d\x0a\x7f"),
        ("\u{9b}2J\u{202e}".as_bytes(), r"\xc2\x9b2J\xe2\x80\xae"),
        (b"\x9b\xff\\x41", r"\x9b\xff\x5cx41"),
        (b"before\0after", "before"),
        (&[1; 64], &r"\x01".repeat(64)),
    ] {
        let mut name = Name::default();
        name.0[..bytes.len()].copy_from_slice(bytes);
        assert_eq!(name.to_string(), printed);
        read_back([name]);
    }
    let error = "x".repeat(65).parse::<Name>().unwrap_err();
    assert_eq!(error.to_string(), "the name's length is 65, and can be at most 64");
}
