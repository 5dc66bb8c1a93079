//! Addresses as text and as bytes.

use ib_verbs::{QpAddress, RemoteBuffer};

#[test]
fn a_qp_address_is_one_word_and_takes_the_tools_spellings() {
    let address: QpAddress = " 0x0011 / 0x00048A / 77 / 1024 / 192.0.2.1\n".parse().unwrap();
    assert_eq!(address.to_string(), "17/0x00048a/0x00004d/1024/::ffff:192.0.2.1");
    assert_eq!(address.to_string().parse::<QpAddress>().unwrap(), address);
    for (text, cause) in [("1/2/3", "expected LID/QPN/PSN/MTU/GID"), ("1/2/3/1000/::1", "\"1000\"")]
    {
        assert!(text.parse::<QpAddress>().unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_remote_buffer_travels_as_text_or_bytes_and_slices_within_itself() {
    let buffer = RemoteBuffer { address: 0x7f00_0000_1000, len: 0x20, rkey: 0xabcd };
    assert_eq!(buffer.to_string(), "0x7f0000001000/0x20/0xabcd");
    assert_eq!("7F0000001000/0X20/abcd".parse::<RemoteBuffer>().unwrap(), buffer);
    assert!("0/0/0x100000000".parse::<RemoteBuffer>().is_err());

    let bytes = *b"\0\0\x7f\0\0\0\x10\0\0\0\0\0\0\0\0\x20\0\0\xab\xcd";
    assert_eq!((buffer.to_bytes(), RemoteBuffer::from_bytes(&bytes).unwrap()), (bytes, buffer));
    assert!(RemoteBuffer::from_bytes(&bytes[1..]).is_err());

    assert_eq!(
        buffer.slice(8..=15).unwrap(),
        RemoteBuffer { address: 0x7f00_0000_1008, len: 8, ..buffer }
    );
    assert!(buffer.slice(..33).is_err() && buffer.slice(33..).is_err());
}

#[test]
fn addresses_are_read_from_padded_bytes() {
    let address: QpAddress = "17/0x48a/77/1024/fe80::1".parse().unwrap();
    let bytes = b"\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\x04\x8a\0\0\0\x4d\0\x11\x03\0";
    assert_eq!(&address.to_bytes(), bytes);
    assert!(QpAddress::from_bytes(&bytes[1..]).is_err());

    let buffer = RemoteBuffer { address: 1, len: 2, rkey: 3 };
    let data = [&bytes[..], &buffer.to_bytes(), &[0; 8]].concat();
    assert_eq!(QpAddress::from_bytes(&data).unwrap(), address);
    assert_eq!(RemoteBuffer::from_bytes(&data[QpAddress::LEN..]).unwrap(), buffer);
}

#[test]
fn an_address_says_its_read_depth_only_if_that_is_not_16() {
    let usual: QpAddress = "17/0x48a/77/1024/fe80::1".parse().unwrap();
    assert_eq!(usual.read_depth, 16);
    for (depth, byte) in [(0, 16), (4, 20), (128, 144)] {
        let text = format!("{usual}/{depth}");
        let address: QpAddress = text.parse().unwrap();
        assert_eq!((address.read_depth, address.to_string()), (depth, text));
        let bytes = [&usual.to_bytes()[..27], &[byte]].concat();
        assert_eq!(address.to_bytes()[..], bytes);
        assert_eq!(QpAddress::from_bytes(&bytes).unwrap(), address);
    }
    for tail in ["", "256", "4/4"] {
        assert!(format!("{usual}/{tail}").parse::<QpAddress>().is_err());
    }
}

#[cfg(feature = "serde")]
#[test]
fn addresses_serialise_by_field() {
    let pair: (QpAddress, RemoteBuffer) =
        ("17/18/19/1024/fe80::1".parse().unwrap(), "1/2/3".parse().unwrap());
    let gid = "fe80:0000:0000:0000:0000:0000:0000:0001";
    let json = serde_json::json!([
        { "lid": 17, "gid": gid, "qpn": 18, "psn": 19, "mtu": "1024" },
        { "address": 1, "len": 2, "rkey": 3 },
    ]);
    assert_eq!(serde_json::to_value(pair).unwrap(), json);
    assert_eq!(serde_json::from_value::<(_, _)>(json).ok(), Some(pair));
}
