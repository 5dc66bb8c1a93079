//! Any record as `name=value` pairs, without its padding and its zeroes.
//!
//! Its shape gives the fields and their bytes, and its `Debug` text the names of constants.

use std::fmt::Debug;
use std::net::Ipv4Addr;

use ib_cm::Address;
use ib_types::layout::{Describe, Field, Shape};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One of the ABI's records, which describes its own layout.
pub trait Record: Debug + Describe + FromBytes + IntoBytes + Immutable {}
impl<T: Debug + Describe + FromBytes + IntoBytes + Immutable> Record for T {}

/// Fields that say nothing, by the start of their names.
const HIDDEN: [&str; 5] = ["reserved", "pad", "__pad", "response", "wqe_size"];
/// Fields that are addresses or keys, by the end of their names.
const HEX: [&str; 18] = [
    "addr",
    "start",
    "hca_va",
    "key",
    "user_handle",
    "uid",
    "element",
    "optval",
    "wr_id",
    "ib_route",
    "async_comp",
    "path_arr",
    "dst_ips",
    "gid",
    "callback",
    "context",
    "size_cap",
    "max_mr_size",
];

/// The record as `name=value` pairs, without its padding and its zeroes.
pub fn fields<R: Record>(record: &R) -> String {
    members(&R::SHAPE, record.as_bytes(), &format!("{record:?}"))
}

fn members(shape: &Shape, bytes: &[u8], debug: &str) -> String {
    let Shape::Record { fields, .. } = shape else { return String::new() };
    let member = |(field, debug): (&Field, &str)| {
        let (name, debug) = (field.name.trim_start_matches("r#"), debug.split_once(": ")?.1);
        let bytes = &bytes[field.offset..][..field.shape.size()];
        // A zero says something if it is a handle, or if it has a name.
        let is_named = debug.bytes().all(|byte| !b"([{".contains(&byte)) && debug != "0";
        let is_handle = name.ends_with("_handle") || matches!(name, "id" | "wr_id" | "bad_wr");
        let says_something = is_handle || is_named || bytes.iter().any(|byte| *byte != 0);
        let is_shown = says_something && !HIDDEN.iter().any(|start| name.starts_with(start));
        is_shown.then(|| format!("{name}={}", value(name, field.shape, bytes, debug)))
    };
    fields.iter().zip(items(debug)).filter_map(member).collect::<Vec<_>>().join(", ")
}

fn value(name: &str, shape: &Shape, bytes: &[u8], debug: &str) -> String {
    let is_socket_address = |c_name: &str| c_name.contains("sockaddr");
    match *shape {
        Shape::Record { c_name, .. } => match Address::from_bytes(bytes) {
            Some(Address::Ip(address)) if is_socket_address(c_name) => address.to_string(),
            Some(Address::Ib(it)) if c_name.ends_with("storage") => format!("{{{}}}", fields(&it)),
            _ => format!("{{{}}}", members(shape, bytes, debug)),
        },
        Shape::Array { element, .. } if debug.starts_with('[') => {
            let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            if element.size() == 1 {
                return format!("\"{}\"", bytes[..used].escape_ascii());
            }
            let elements = bytes.chunks(element.size()).take(used.div_ceil(element.size()));
            let values =
                elements.zip(items(debug)).map(|(it, text)| value(name, element, it, text));
            format!("[{}]", values.collect::<Vec<_>>().join(", "))
        }
        _ => {
            // A number or a set of flags has its type's name around it.
            let text = debug.strip_suffix(')').and_then(|it| it.split_once('('));
            let text = text.map_or(debug, |(_, inner)| inner);
            match (text.parse::<u64>(), <[u8; 4]>::try_from(bytes)) {
                (_, Ok(octets)) if name.ends_with("_ip") || name.starts_with("net") => {
                    Ipv4Addr::from(octets).to_string()
                }
                (Ok(number @ 10..), _) if HEX.iter().any(|end| name.ends_with(end)) => {
                    format!("{number:#x}")
                }
                _ => text.replace(" | ", "|"),
            }
        }
    }
}

/// The items between the outermost brackets of a struct's or an array's `Debug` text.
fn items(debug: &str) -> impl Iterator<Item = &str> {
    let inner = debug.find(['{', '[']).and_then(|open| debug.get(open + 1..debug.len() - 1));
    let mut depth = 0;
    let ends_an_item = move |letter| {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        letter == ',' && depth == 0
    };
    inner.unwrap_or_default().split(ends_an_item).map(str::trim)
}
