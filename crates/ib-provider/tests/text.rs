//! The values that print read back.

#![cfg(feature = "serde")]

use ib_provider::system::PcieLink;
use ib_provider::{GidKind, QpAddress, RemoteBuffer};

/// Postcard does not describe itself, so a field that is left out cannot be told.
#[test]
fn values_read_back_from_text_json_and_a_binary_format() {
    macro_rules! read_back {
        ($($type:ty = $text:literal),*) => {$(
            let (value, mut buffer): ($type, _) = ($text.parse().unwrap(), [0; 64]);
            assert_eq!(value.to_string(), $text);
            assert_eq!(serde_json::from_value(serde_json::json!(value)).ok(), Some(value));
            let bytes = postcard::to_slice(&value, &mut buffer).unwrap();
            assert_eq!(postcard::from_bytes(bytes), Ok(value));
        )*};
    }
    read_back! {
        GidKind = "InfiniBand", GidKind = "RoCE v1", GidKind = "RoCE v2",
        PcieLink = "2.5 GT/s x16", RemoteBuffer = "0x1000/0x20/0x3",
        QpAddress = "17/0x000012/0x000013/1024/fe80::1/4",
        QpAddress = "17/0x000012/0x000013/1024/fe80::1"
    }
    let error = "IB/RoCE v1".parse::<GidKind>().unwrap_err();
    assert!(error.is_ambiguous() && error.to_string().contains("link layer"));
}

/// The first release derived serde for these five fields, in this order.
#[cfg(feature = "serde")]
#[test]
fn a_binary_format_holds_an_address_as_the_first_release_did() {
    let address: QpAddress = "3/0x123448/0x1234/4096/fe80::2:c903:1:2".parse().unwrap();
    let fields = (address.lid, address.gid, address.qpn, address.psn, address.mtu);
    let (mut old, mut new) = ([0; 64], [0; 64]);
    let old = postcard::to_slice(&fields, &mut old).unwrap();
    assert_eq!(postcard::from_bytes(old), Ok(address));
    assert_eq!(postcard::to_slice(&address, &mut new).unwrap(), old);
}
