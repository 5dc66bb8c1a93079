//! Bytes, a field a line.

use std::fmt::Write;
use std::ops::Range;

use crate::types::{ByteOrder, Kind, Type};

/// A line of a dump: an integer, a run of bytes, or padding.
pub(crate) struct Row {
    pub path: String,
    pub range: Range<usize>,
    /// For an integer, whether its most significant byte comes first.
    big_endian: Option<bool>,
}

/// The rows that cover `ty`, on a target of this byte order.
pub(crate) fn rows(ty: &Type, big_endian: bool) -> Vec<Row> {
    let mut rows = Rows { rows: Vec::new(), big_endian };
    rows.add(ty, "", 0);
    rows.pad_to(ty.size);
    rows.rows
}

struct Rows {
    rows: Vec<Row>,
    big_endian: bool,
}

impl Rows {
    fn end(&self) -> usize {
        self.rows.last().map_or(0, |row| row.range.end)
    }

    fn pad_to(&mut self, offset: usize) {
        if self.end() < offset {
            self.rows.push(Row {
                path: "(padding)".into(),
                range: self.end()..offset,
                big_endian: None,
            });
        }
    }

    fn add(&mut self, ty: &Type, path: &str, offset: usize) {
        // Of the members of an anonymous union, the first is shown.
        if ty.size == 0 || offset < self.end() {
            return;
        }
        let big_endian = match &ty.kind {
            Kind::Struct { is_union: false, fields, .. } => {
                let dot = if path.is_empty() { "" } else { "." };
                return fields.iter().for_each(|f| {
                    self.add(&f.ty, &format!("{path}{dot}{}", f.name), offset + f.offset)
                });
            }
            Kind::Array { element, len } if !element.fields().is_empty() => {
                return (0..*len).for_each(|i| {
                    self.add(element, &format!("{path}[{i}]"), offset + i * element.size)
                });
            }
            Kind::Int { order: ByteOrder::Host, .. } | Kind::Pointer { .. } => {
                Some(self.big_endian)
            }
            Kind::Int { order, .. } => Some(*order == ByteOrder::Big),
            _ => None,
        };
        self.pad_to(offset);
        self.rows.push(Row { path: path.into(), range: offset..offset + ty.size, big_endian });
    }
}

impl Row {
    /// What `bytes` holds in this row: a number if it is an integer, and otherwise the bytes.
    pub(crate) fn value(&self, bytes: &[u8]) -> String {
        let Some(bytes) = bytes.get(self.range.clone()) else {
            return "nothing".into();
        };
        let push = |value: u128, byte: &u8| value << 8 | u128::from(*byte);
        match self.big_endian {
            Some(true) => format!("{:#x}", bytes.iter().fold(0, push)),
            Some(false) => format!("{:#x}", bytes.iter().rev().fold(0, push)),
            None => format!("[{}]", hex(bytes)),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

/// Each row's offset, bytes, name and value. Runs of more than 8 bytes go on over further lines.
pub(crate) fn annotate(rows: &[Row], bytes: &[u8]) -> String {
    let mut text = String::new();
    for row in rows {
        let value = row.big_endian.map(|_| format!(" = {}", row.value(bytes))).unwrap_or_default();
        for (index, chunk) in bytes.get(row.range.clone()).unwrap_or_default().chunks(8).enumerate()
        {
            let offset = row.range.start + 8 * index;
            let _ = match index {
                0 => writeln!(text, "{offset:5}  {:23}  {}{value}", hex(chunk), row.path),
                _ => writeln!(text, "{offset:5}  {}", hex(chunk)),
            };
        }
    }
    text
}
