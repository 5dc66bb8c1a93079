//! Comparing the bytes that Rust and C make of the same values.

use crate::compiler::Compiler;
use crate::declarations::Declarations;
use crate::dump::{self, Row};
use crate::dwarf;
use crate::elf::Elf;
use crate::error::Result;
use crate::finding::Finding;
use crate::listing::{Encoding, Filled, Listing};
use crate::program::{self, Leaf, Program};
use crate::report::{Dump, Report};

/// What C made of the records and encodings under one header.
#[derive(Default)]
pub(crate) struct CBytes {
    /// Each with its index in the listing.
    records: Vec<(usize, Vec<Leaf>, Vec<u8>)>,
    encodings: Vec<(usize, Vec<Row>, Vec<u8>)>,
    big_endian: bool,
}

impl CBytes {
    pub(crate) fn of_records(
        compiler: &Compiler<'_>,
        rust: &Listing,
        c: &Declarations,
    ) -> Result<Self> {
        let (mut program, mut records) = (Program::default(), Vec::new());
        for (index, record) in rust.structs.iter().enumerate() {
            let (Some(filled), Some((spelling, ty))) = (&record.filled, c.find(&record.name))
            else {
                continue;
            };
            let leaves = program::leaves(&record.name, &record.ty, ty, &rust.rules);
            program.record(&spelling, &leaves, &filled.values);
            records.push((index, leaves));
        }
        if records.is_empty() {
            return Ok(Self::default());
        }
        let (_, bytes) =
            program.run(compiler)?.map_err(|diagnostics| compiler.bad_program(diagnostics))?;
        let records =
            records.into_iter().zip(bytes).map(|((index, leaves), bytes)| (index, leaves, bytes));
        Ok(Self {
            records: records.collect(),
            encodings: Vec::new(),
            big_endian: c.types.big_endian,
        })
    }

    pub(crate) fn add_encodings(
        &mut self,
        compiler: &Compiler<'_>,
        rust: &Listing,
        c: &Declarations,
    ) -> Result<()> {
        // One that is optional is about a struct, or a member of a union, that C may lack.
        let is_absent = |it: &Encoding| {
            let subject = it.input.tag().unwrap_or(&it.name);
            rust.rules.optional.get(subject).is_some() && c.find(subject).is_none()
        };
        let mut program = Program::default();
        let tags: Vec<_> = (rust.encodings.iter().enumerate())
            .filter(|(_, encoding)| !is_absent(encoding))
            .map(|(index, encoding)| (index, program.encoding(encoding, c, &rust.rules)))
            .collect();
        if tags.is_empty() {
            return Ok(());
        }
        let (elf, bytes) =
            program.run(compiler)?.map_err(|diagnostics| compiler.bad_program(diagnostics))?;
        let types = dwarf::types(&Elf::parse(&elf)?)?;
        let rows =
            |tag: &str| types.structs.get(tag).map(|out| dump::rows(&out.ty, types.big_endian));
        let encoding = |((index, tag), bytes): ((_, String), _)| {
            (index, rows(&tag).unwrap_or_default(), bytes)
        };
        self.encodings = tags.into_iter().zip(bytes).map(encoding).collect();
        Ok(())
    }

    /// C's bytes for each item, with the item's slot.
    pub(crate) fn slots<'a>(
        &'a self,
        rust: &'a Listing,
    ) -> impl Iterator<Item = (usize, &'a [u8])> {
        let records = self.records.iter().filter_map(|(index, _, bytes)| {
            Some((rust.structs[*index].filled.as_ref()?.slot, bytes.as_slice()))
        });
        let encodings = self.encodings.iter();
        records.chain(encodings.map(|(index, _, bytes)| (rust.encodings[*index].slot, &bytes[..])))
    }

    /// Compares with a listing from the probe's second run, in which it has decoded C's bytes.
    pub(crate) fn compare(&self, rust: &Listing, report: &mut Report) {
        let mut dumps = Vec::new();
        for (index, leaves, c) in &self.records {
            let Some((record, filled)) =
                rust.structs.get(*index).and_then(|r| Some((r, r.filled.as_ref()?)))
            else {
                continue;
            };
            compare_record(&record.name, leaves, filled, c, &mut report.mismatches);
            let bytes = if filled.bytes.is_empty() { c } else { &filled.bytes };
            dumps.push((
                &record.name,
                dump::annotate(&dump::rows(&record.ty, self.big_endian), bytes),
            ));
        }
        for (index, rows, c) in &self.encodings {
            let Some(encoding) = rust.encodings.get(*index) else { continue };
            compare_encoding(encoding, rows, c, &mut report.mismatches);
            dumps.push((&encoding.name, dump::annotate(rows, &encoding.bytes)));
        }
        report.encodings += dumps.len();
        let header = &rust.header.name;
        report.dumps.extend(dumps.into_iter().map(|(name, text)| Dump {
            header: header.clone(),
            name: name.clone(),
            text,
        }));
    }
}

fn compare_record(
    name: &str,
    leaves: &[Leaf],
    rust: &Filled,
    c: &[u8],
    mismatches: &mut Vec<Finding>,
) {
    let mut last_field = None;
    for ((leaf, wrote), read) in leaves.iter().zip(&rust.values).zip(&rust.decoded) {
        let range = leaf.offset..leaf.offset + leaf.size;
        let unsigned = |value: &u64| value & (u64::MAX >> (64 - 8 * leaf.size));
        let same_bytes =
            rust.bytes.is_empty() || c.get(range.clone()) == rust.bytes.get(range.clone());
        let blank = rust.blank.get(range).unwrap_or_default();
        let dirt = blank.iter().find(|byte| leaf.is_padding && **byte != 0);
        let detail = if leaf.is_in_c() && (wrote != read || !same_bytes) {
            format!(
                "both sides store {:#x}, but Rust reads C's bytes as {:#x}",
                unsigned(wrote),
                unsigned(read)
            )
        } else if let Some(dirt) = dirt {
            format!("padding must be 0x0, but Rust's default has {dirt:#x}")
        } else {
            continue;
        };
        // One element speaks for a whole array.
        let field = leaf
            .path
            .strip_suffix(']')
            .and_then(|path| path.rsplit_once('['))
            .map(|(array, _)| array);
        if field.is_none() || field != last_field {
            mismatches.push(Finding::new(&format!("{name}{}", leaf.path), detail));
        }
        last_field = field;
    }
}

fn compare_encoding(rust: &Encoding, rows: &[Row], c: &[u8], mismatches: &mut Vec<Finding>) {
    let name = &rust.name;
    let (bytes, verb, refusal) = if rust.bytes != c {
        (&rust.bytes, "writes", "Rust refuses to encode it")
    } else {
        (&rust.recoded, "decodes", "Rust refuses to decode C's bytes")
    };
    if bytes.is_empty() {
        return mismatches.push(Finding::new(name, refusal.into()));
    }
    if bytes.len() != c.len() {
        mismatches.push(Finding::new(
            name,
            format!("Rust {verb} {} bytes where C has {}", bytes.len(), c.len()),
        ));
    }
    for row in rows.iter().filter(|row| bytes.get(row.range.clone()) != c.get(row.range.clone())) {
        let detail = format!("Rust {verb} {} where C has {}", row.value(bytes), row.value(c));
        mismatches.push(Finding::new(&format!("{name}: {}", row.path), detail));
    }
}
