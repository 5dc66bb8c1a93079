//! The byte form of a `RemoteRegion`, and serde.

use ib_transfer::RemoteRegion;
use ib_verbs::{ErrorKind, Result};

/// Written from the documented format: a writable region of 8,193 bytes in pieces of 8,192, with
/// keys on the second of two adapters. Every later release must read it.
const VERSION_1: &[u8] = b"IBRR\x01\x02\x0d\x02\
    \x11\x22\x33\x44\x55\x66\x77\x88\0\0\x7f\0\0\0\x10\0\0\0\0\0\0\0\x20\x01\
    \xff\
    \x04\0\0\x01\x23\0\0\x04\x56";

#[test]
fn version_1_is_read_and_written() -> Result<()> {
    let remote = RemoteRegion::from_bytes(VERSION_1)?;
    assert!(remote.size() == 8193 && remote.is_writable());
    assert_eq!(remote.to_bytes(), VERSION_1);
    assert_eq!(RemoteRegion::from_bytes(&[VERSION_1, &[0; 9]].concat())?, remote);

    let json = serde_json::to_string(&remote).unwrap();
    assert_eq!(serde_json::from_str::<Vec<u8>>(&json).unwrap(), VERSION_1);
    assert_eq!(serde_json::from_str::<RemoteRegion>(&json).unwrap(), remote);
    assert!(
        serde_json::from_str::<RemoteRegion>("[1]")
            .unwrap_err()
            .to_string()
            .contains("no descriptor")
    );
    Ok(())
}

#[test]
fn damage_is_named() {
    for len in 0..VERSION_1.len() {
        assert_eq!(
            RemoteRegion::from_bytes(&VERSION_1[..len]).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
    for (at, byte, text) in [
        (0, b'X', "no descriptor"),
        (4, 2, "has version 2, but this program reads 1"),
        (5, 3, "damaged"),
        (6, 64, "damaged"),
        (7, 17, "damaged"),
        // So many keys must not be allocated before they are seen.
        (24, 0x7f, "cut short"),
    ] {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] = byte;
        let error = RemoteRegion::from_bytes(&bytes).unwrap_err().to_string();
        assert!(error.contains(text), "byte {at}: {error}");
    }
}
