use zerocopy::big_endian::U16;

const VERSION: u32 = 3;

#[derive(Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
struct Listen {
    backlog: u32,
    port: U16,
    reserved: u16,
}
