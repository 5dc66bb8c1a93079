//! The text of records in the trace.

use ib_soft::trace::fields;
use ib_types::{Gid, Guid, Mtu, PKey, Qpn};
use zerocopy::big_endian::U16;

ib_types::open_enum! {
    /// An enum whose zero has a name.
    struct Phase(i32) { IDLE = 0, GONE = -2 }
}

ib_types::flags! {
    /// Flags of which one is a union of the others.
    struct Rights(u32) { READ = 1, WRITE = 2, BOTH = 3 }
}

ib_types::record! {
    #[c("inner", size = 8)]
    struct Inner { qpn: Qpn, pkey: PKey, port: U16 }

    #[c("sample", size = 96)]
    struct Sample {
        addr: u64, gid: Gid, guid: Guid, inner: [Inner; 3], pd_handle: u32, r#type: Phase,
        rights: Rights, fd: i32, src_ip: u32, reserved: u32, mtu: Mtu, data: [u8; 15],
    }
}

#[test]
fn only_handles_and_named_zeroes_show_as_zero() {
    assert_eq!(fields(&Sample { reserved: 1, ..Sample::default() }), "pd_handle=0, type=IDLE");
}

#[test]
fn each_field_is_written_in_its_types_notation() {
    let inner = Inner { qpn: Qpn::new(17), pkey: PKey::new(0x7f), port: 258.into() };
    let sample = Sample {
        addr: 4096,
        gid: Gid::link_local(Guid::new(2)),
        guid: Guid::new(0x0002_c903_00a1_b2c3),
        inner: [Inner::default(), inner, Inner::default()],
        pd_handle: 12,
        r#type: Phase::GONE,
        rights: Rights::from_bits_retain(0x13),
        fd: -1,
        src_ip: u32::from_ne_bytes([10, 0, 0, 7]),
        reserved: 0,
        mtu: Mtu(9),
        data: *b"a\n\0b\0\0\0\0\0\0\0\0\0\0\0",
    };
    let expected = "addr=0x1000, gid=fe80:0000:0000:0000:0000:0000:0000:0002, \
        guid=0002:c903:00a1:b2c3, inner=[{}, {qpn=0x000011, pkey=0x007f, port=258}], pd_handle=12, \
        type=GONE, rights=READ|WRITE|0x10, fd=-1, src_ip=10.0.0.7, mtu=9, data=\"a\\n\\x00b\"";
    assert_eq!(fields(&sample), expected);
}
