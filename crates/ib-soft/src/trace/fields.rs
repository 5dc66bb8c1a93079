//! Any record as text, from [its description](ib_types::layout) and its bytes.

use std::net::Ipv4Addr;

use ib_cm::Address;
use ib_types::layout::{ByteOrder, Describe, Field, Notation, Shape};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One of the ABI's records, which describes its own layout.
pub trait Record: Describe + FromBytes + IntoBytes + Immutable {}
impl<T: Describe + FromBytes + IntoBytes + Immutable> Record for T {}

/// Fields that say nothing, by the start of their names.
const HIDDEN: [&str; 5] = ["reserved", "pad", "__pad", "response", "wqe_size"];
/// Fields that are addresses or keys, by the end of their names.
const HEX: &str = "addr start hca_va key user_handle uid element optval wr_id ib_route async_comp \
                   path_arr dst_ips gid callback context size_cap max_mr_size";

/// The record as `name=value` pairs, without its padding and its zeroes.
pub fn fields<R: Record>(record: &R) -> String {
    members(&R::SHAPE, record.as_bytes())
}

fn members(shape: &Shape, bytes: &[u8]) -> String {
    let Shape::Record { fields, .. } = shape else { return String::new() };
    let member = |&Field { name, offset, shape, notation }: &Field| {
        let (name, bytes) = (name.trim_start_matches("r#"), &bytes[offset..][..shape.size()]);
        // A zero says something if it is a handle, or if it has a name.
        let is_named = matches!((shape, notation), (Shape::Int { .. }, Notation::Enum(names))
            if name_of(0, names).is_some());
        let is_handle = name.ends_with("_handle") || matches!(name, "id" | "wr_id" | "bad_wr");
        let says_something = is_handle || is_named || bytes.iter().any(|byte| *byte != 0);
        let is_shown = says_something && !HIDDEN.iter().any(|start| name.starts_with(start));
        is_shown.then(|| format!("{name}={}", value(name, shape, notation, bytes)))
    };
    join(fields.iter().filter_map(member), ", ")
}

fn value(name: &str, shape: &Shape, notation: Notation, bytes: &[u8]) -> String {
    let is_bytes = !matches!(shape, Shape::Array { element, .. } if element.size() > 1);
    let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    match *shape {
        _ if notation == Notation::Groups && is_bytes => {
            join(bytes.chunks(2).map(|it| format!("{:04x}", load(it, false, ByteOrder::Big))), ":")
        }
        Shape::Record { c_name, .. } => match Address::from_bytes(bytes) {
            Some(Address::Ip(address)) if c_name.contains("sockaddr") => address.to_string(),
            Some(Address::Ib(it)) if c_name.ends_with("storage") => format!("{{{}}}", fields(&it)),
            _ => format!("{{{}}}", members(shape, bytes)),
        },
        Shape::Array { element, .. } if !is_bytes => {
            let elements = bytes.chunks(element.size()).take(used.div_ceil(element.size()));
            format!("[{}]", join(elements.map(|it| value(name, element, notation, it)), ", "))
        }
        Shape::Array { .. } | Shape::Float { .. } => {
            format!("\"{}\"", bytes[..used].escape_ascii())
        }
        Shape::Int { signed, order, .. } => match <[u8; 4]>::try_from(bytes) {
            Ok(ip) if name.ends_with("_ip") || name.starts_with("net") => {
                Ipv4Addr::from(ip).to_string()
            }
            _ => number(name, notation, load(bytes, signed, order)),
        },
    }
}

fn load(bytes: &[u8], signed: bool, order: ByteOrder) -> i128 {
    let is_big = order == ByteOrder::Big || order == ByteOrder::Host && cfg!(target_endian = "big");
    let push = |number, &byte| number << 8 | i128::from(byte);
    let number = if is_big { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) };
    let unused = if signed { 128 - 8 * bytes.len() } else { 0 };
    number << unused >> unused
}

fn number(name: &str, notation: Notation, number: i128) -> String {
    match notation {
        Notation::Hex(digits) => format!("0x{number:0digits$x}"),
        Notation::Enum(names) => name_of(number as u64, names).unwrap_or(number.to_string()),
        Notation::Flags(names) => {
            let (all, mut rest, mut set) = (number as u64, number as u64, Vec::new());
            for &(name, bits) in names {
                if all & bits == bits && rest & bits != 0 {
                    rest &= !bits;
                    set.push(name.into());
                }
            }
            join(set.into_iter().chain((rest != 0).then(|| format!("{rest:#x}"))), "|")
        }
        _ if number > 9 && HEX.split(' ').any(|end| name.ends_with(end)) => format!("{number:#x}"),
        _ => number.to_string(),
    }
}

fn name_of(value: u64, names: &[(&str, u64)]) -> Option<String> {
    names.iter().find(|(_, number)| *number == value).map(|(name, _)| name.to_string())
}

pub(super) fn join(items: impl Iterator<Item = String>, between: &str) -> String {
    items.collect::<Vec<_>>().join(between)
}
