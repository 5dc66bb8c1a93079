//! Prints the bytes of a struct that belong to no field on this target. Such bytes are
//! uninitialised, and move when the target changes, so a record of an ABI spells them out.
//!
//!     cargo run -p compat-probe --example padding_holes

use compat_probe::{Spans, spans};

#[repr(C)]
struct Request {
    opcode: u8,
    address: u64,
    length: u32,
}

/// The fields must be listed in their order in memory.
fn print_holes(Spans { c_name, layout, fields }: Spans<'_>) {
    let mut end = 0;
    for (name, span) in fields.iter().chain(&[("its end", layout.size()..layout.size())]) {
        if span.start > end {
            println!("{c_name}: {} bytes of padding before {name}", span.start - end);
        }
        end = span.end;
    }
}

fn main() {
    print_holes(spans!(Request = "request" { opcode, address, length }));
}
