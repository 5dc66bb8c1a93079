//! Serialisation: in JSON, and in postcard, a binary format that does not describe itself.

#![cfg(feature = "serde")]

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::str::FromStr;

use ib_types::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| error.to_string())
}

fn read_back<T>(values: impl IntoIterator<Item = T>)
where
    T: Serialize + DeserializeOwned + FromStr + Display + Debug + PartialEq + Copy,
{
    for value in values {
        assert_eq!(value.to_string().parse().ok(), Some(value));
        assert_eq!(read(&serde_json::to_string(&value).unwrap()), Ok(value));
        assert_eq!(read(&format!("\"{value}\"")), Ok(value));
        let mut buffer = [0; 16];
        let bytes = postcard::to_slice(&value, &mut buffer).unwrap();
        assert_eq!(postcard::from_bytes(bytes), Ok(value));
    }
}

#[test]
fn every_value_reads_back() {
    let codes = || 0..=u8::MAX;
    read_back(codes().map(Mtu));
    read_back(codes().map(Rate));
    read_back(codes().map(LinkWidth));
    read_back((0..1024).map(LinkSpeed));
    read_back(codes().map(PortState));
    read_back(codes().map(PhysState));
    read_back(codes().map(LinkLayer));

    // Numbers of every length, in which every digit occurs.
    let wide = || (0..128).map(|shift| 0xfedc_ba98_7654_3210_0123_4567_89ab_cdef_u128 >> shift);
    let bits = |bits: u32| wide().filter(move |it| it >> bits == 0).chain([0]);
    read_back(wide().map(|it| Gid::new(it.to_be_bytes())));
    read_back(bits(64).map(|it| Guid::new(it as u64)));
    read_back(bits(64).map(|it| ServiceId::new(it as u64)));
    read_back(bits(32).map(|it| QKey::new(it as u32)));
    read_back(bits(24).map(|it| Qpn::new(it as u32)));
    read_back(bits(24).map(|it| Psn::new(it as u32)));
    read_back(bits(16).map(|it| PKey::new(it as u16)));
    read_back(bits(16).map(|it| Lid::new(it as u16)));
}

#[test]
fn json_has_text_and_numbers() {
    let port = Guid::new(0x0002_c903_00a1_b2c3);
    let values = (
        (Gid::link_local(port), port, Lid::new(26), Qpn::new(17)),
        (Mtu::MTU_4096, Rate(99), LinkSpeed::EDR, PortState::ACTIVE, PhysState::LINK_UP),
    );
    let json = r#"[["fe80:0000:0000:0000:0002:c903:00a1:b2c3","0002:c903:00a1:b2c3",26,17],["4096","unknown (99)","EDR","ACTIVE","LinkUp"]]"#;
    assert_eq!(serde_json::to_string(&values).unwrap(), json);
}

#[test]
fn json_may_be_written_by_hand() {
    assert_eq!(read("[4096, 4096.0, \"4096 (5)\"]"), Ok([Mtu::MTU_4096; 3]));
    assert_eq!(read("[2.5, 100]"), Ok([Rate::GBPS_2_5, Rate::GBPS_100]));
    assert_eq!(read("[4, 25, 4]"), Ok((LinkWidth::X4, LinkSpeed::EDR, PortState::ACTIVE)));
    assert_eq!(read(r#"[32769, "32769", "0x8001"]"#), Ok([PKey::new(0x8001); 3]));
    assert_eq!(read(r#"[17, "17", "0x11"]"#), Ok([Qpn::new(17); 3]));

    for (error, words) in [
        (read::<Mtu>("5").unwrap_err(), "ambiguous MTU"),
        (read::<Mtu>("1500").unwrap_err(), "invalid MTU: expected 256"),
        (read::<Mtu>("-4096").unwrap_err(), "invalid MTU"),
        (read::<Rate>("1e300").unwrap_err(), "expected a string or a number"),
        (read::<PKey>("\"8001\"").unwrap_err(), "put 0x before hex"),
        (read::<Lid>("65536").unwrap_err(), "up to 16 bits"),
        // A format that guesses at types takes this hex for the float 80.
        (read::<PKey>("8e01").unwrap_err(), "a whole number"),
        (read::<Guid>("100001").unwrap_err(), "expected a string"),
        (read::<Gid>("\"nonsense\"").unwrap_err(), "invalid GID"),
    ] {
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn identifiers_are_keys_of_maps() {
    let maps = (BTreeMap::from([(Lid::new(26), 0)]), BTreeMap::from([(PKey::DEFAULT, 0)]));
    assert_eq!(read(&serde_json::to_string(&maps).unwrap()), Ok(maps));
}

#[test]
fn a_map_s_keys_are_the_decimal_numbers_that_json_makes_of_them() {
    type Map = std::collections::HashMap<PKey, u8>;
    let (map, text) = (Map::from([(PKey::new(8001), 1)]), r#"{"8001":1}"#);
    assert_eq!(serde_json::to_string(&map).unwrap(), text);
    assert_eq!(serde_json::from_str::<Map>(text).unwrap(), map);
    assert_eq!(serde_json::from_value::<Map>(text.parse().unwrap()).unwrap(), map);
}
