//! Reading C's types from the debugging information that the compiler wrote for them.

#![allow(non_upper_case_globals, reason = "gimli spells its constants as DWARF does")]

use std::collections::BTreeMap;
use std::path::PathBuf;

use gimli::{AttributeValue, DwAt, EndianSlice, RunTimeEndian, UnitOffset, UnitRef, constants::*};
use object::{Object, ObjectSection};

use crate::compiler::SOURCE;
use crate::error::{Error, Result};
use crate::types::{ByteOrder, Field, Kind, Type};

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// The types that a translation unit declares at file scope.
#[derive(Debug, Default)]
pub(crate) struct Types {
    pub big_endian: bool,
    /// By tag, or by typedef where there is no tag.
    pub structs: BTreeMap<String, CStruct>,
    /// Each with the file that declares it.
    pub enumerators: BTreeMap<String, PathBuf>,
}

#[derive(Debug)]
pub(crate) struct CStruct {
    /// How C names the type, as in `struct foo`.
    pub spelling: String,
    pub file: PathBuf,
    pub ty: Type,
}

pub(crate) fn read(elf: &[u8]) -> Result<Types> {
    let unreadable =
        |cause: &dyn ToString| Error::unreadable("the compiler's DWARF", cause.to_string());
    let elf = object::File::parse(elf).map_err(|cause| unreadable(&cause))?;
    let big_endian = !elf.is_little_endian();
    let endian = if big_endian { RunTimeEndian::Big } else { RunTimeEndian::Little };
    let read = || {
        let dwarf = gimli::Dwarf::load(|id| {
            let data = elf.section_by_name(id.name()).and_then(|section| section.data().ok());
            Ok::<_, gimli::Error>(Slice::new(data.unwrap_or_default(), endian))
        })?;
        let mut units = dwarf.units();
        while let Some(header) = units.next()? {
            let unit = dwarf.unit(header)?;
            if unit.name.is_some_and(|name| name.ends_with(SOURCE.as_bytes())) {
                return Unit(unit.unit_ref(&dwarf)).types(big_endian).map(Some);
            }
        }
        Ok(None)
    };
    read().map_err(|cause| unreadable(&cause))?.ok_or_else(|| unreadable(&"there is none"))
}

struct Unit<'a>(UnitRef<'a, Slice<'a>>);

impl<'a> Unit<'a> {
    fn types(&self, big_endian: bool) -> gimli::Result<Types> {
        let mut types = Types { big_endian, ..Types::default() };
        for entry in self.children(None)? {
            let (tag, name) = (self.tag(entry)?, self.name(entry)?);
            if tag == DW_TAG_enumeration_type {
                for enumerator in self.children(Some(entry))? {
                    types
                        .enumerators
                        .insert(self.name(enumerator)?.unwrap_or_default(), self.file(entry)?);
                }
            }
            let keyword = match tag {
                DW_TAG_structure_type => "struct ",
                DW_TAG_union_type => "union ",
                DW_TAG_typedef => "",
                _ => continue,
            };
            let (Some(name), ty) = (name, self.ty(entry)?) else {
                continue;
            };
            let is_new = if tag == DW_TAG_typedef { ty.tag().is_none() } else { true };
            if is_new && !ty.fields().is_empty() {
                let declared =
                    CStruct { spelling: format!("{keyword}{name}"), file: self.file(entry)?, ty };
                types.structs.insert(name, declared);
            }
        }
        Ok(types)
    }

    fn ty(&self, entry: UnitOffset) -> gimli::Result<Type> {
        let size = self.number(entry, DW_AT_byte_size)?.unwrap_or(0);
        let int = |size, signed| Type { size, kind: Kind::Int { signed, order: ByteOrder::Host } };
        Ok(match self.tag(entry)? {
            DW_TAG_base_type => match self.attr(entry, DW_AT_encoding)? {
                Some(AttributeValue::Encoding(DW_ATE_float)) => Type { size, kind: Kind::Float },
                _ if self.name(entry)?.is_some_and(|name| name == "char") => int(size, None),
                Some(AttributeValue::Encoding(DW_ATE_signed | DW_ATE_signed_char)) => {
                    int(size, Some(true))
                }
                _ => int(size, Some(false)),
            },
            DW_TAG_enumeration_type => int(size, None),
            DW_TAG_pointer_type => int(self.0.encoding().address_size.into(), None),
            DW_TAG_array_type => {
                let mut ty = self.target(entry)?;
                for range in self.children(Some(entry))?.into_iter().rev() {
                    let bound =
                        self.number(range, DW_AT_upper_bound)?.map(|last| last.wrapping_add(1));
                    ty = Type::array(ty, self.number(range, DW_AT_count)?.or(bound).unwrap_or(0));
                }
                ty
            }
            tag @ (DW_TAG_structure_type | DW_TAG_union_type) => {
                let (is_union, fields) = (tag == DW_TAG_union_type, self.fields(entry)?);
                Type { size, kind: Kind::Struct { tag: self.name(entry)?, is_union, fields } }
            }
            // A typedef or a qualifier. The kernel states a byte order only in a typedef's name.
            _ => {
                let mut ty = self.target(entry)?;
                if let (Kind::Int { order, .. }, Some(name)) = (&mut ty.kind, self.name(entry)?) {
                    match name.trim_start_matches('_').trim_end_matches("_t") {
                        "be16" | "be32" | "be64" => *order = ByteOrder::Big,
                        "le16" | "le32" | "le64" => *order = ByteOrder::Little,
                        _ => {}
                    }
                }
                ty
            }
        })
    }

    fn fields(&self, entry: UnitOffset) -> gimli::Result<Vec<Field>> {
        let mut fields = Vec::new();
        for member in self.children(Some(entry))? {
            if self.tag(member)? != DW_TAG_member {
                continue;
            }
            let mut offset = self.number(member, DW_AT_data_member_location)?.unwrap_or(0);
            let mut ty = self.target(member)?;
            if let Some(len) = self.number(member, DW_AT_bit_size)? {
                let bit = self.number(member, DW_AT_data_bit_offset)?.unwrap_or(8 * offset);
                offset = bit / 8;
                ty = Type {
                    size: (bit % 8 + len).div_ceil(8),
                    kind: Kind::Bits { first: bit % 8, len },
                };
            }
            match (self.name(member)?, ty.kind) {
                // The kernel puts an empty struct in front of a flexible array, to satisfy C.
                (Some(_), Kind::Struct { fields, .. }) if fields.is_empty() => {}
                (None, Kind::Struct { fields: inner, .. }) => {
                    fields.extend(
                        inner
                            .into_iter()
                            .map(|field| Field { offset: offset + field.offset, ..field }),
                    );
                }
                (Some(name), kind) => {
                    fields.push(Field { name, offset, ty: Type { size: ty.size, kind } })
                }
                (None, _) => {}
            }
        }
        Ok(fields)
    }

    /// The type that `entry` refers to. `void` is an empty array.
    fn target(&self, entry: UnitOffset) -> gimli::Result<Type> {
        match self.attr(entry, DW_AT_type)? {
            Some(AttributeValue::UnitRef(target)) => self.ty(target),
            _ => Ok(Type::array(
                Type { size: 1, kind: Kind::Int { signed: None, order: ByteOrder::Host } },
                0,
            )),
        }
    }

    fn file(&self, entry: UnitOffset) -> gimli::Result<PathBuf> {
        let index = self.number(entry, DW_AT_decl_file)?;
        let lines = self.0.line_program.as_ref().map(|program| program.header());
        let mut path = PathBuf::new();
        if let Some((lines, file)) =
            lines.and_then(|lines| Some((lines, lines.file(index? as u64)?)))
        {
            for part in file.directory(lines).into_iter().chain([file.path_name()]) {
                path.push(&*self.0.attr_string(part)?.to_string_lossy());
            }
        }
        Ok(path)
    }

    fn children(&self, parent: Option<UnitOffset>) -> gimli::Result<Vec<UnitOffset>> {
        let mut tree = self.0.entries_tree(parent)?;
        let (mut children, mut offsets) = (tree.root()?.children(), Vec::new());
        while let Some(child) = children.next()? {
            offsets.push(child.entry().offset());
        }
        Ok(offsets)
    }

    fn tag(&self, entry: UnitOffset) -> gimli::Result<DwTag> {
        Ok(self.0.entry(entry)?.tag())
    }

    fn attr(
        &self,
        entry: UnitOffset,
        name: DwAt,
    ) -> gimli::Result<Option<AttributeValue<Slice<'a>>>> {
        self.0.entry(entry)?.attr_value(name)
    }

    fn number(&self, entry: UnitOffset, name: DwAt) -> gimli::Result<Option<usize>> {
        let number = self.attr(entry, name)?.and_then(|value| match value {
            AttributeValue::FileIndex(index) => Some(index),
            value => value.udata_value(),
        });
        Ok(number.map(|number| number as usize))
    }

    fn name(&self, entry: UnitOffset) -> gimli::Result<Option<String>> {
        let name =
            self.attr(entry, DW_AT_name)?.map(|name| self.0.attr_string(name)).transpose()?;
        Ok(name.map(|name| name.to_string_lossy().into()))
    }
}
