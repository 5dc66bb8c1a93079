//! The type that an entry describes.

use gimli::{AttributeValue, Result, constants::*};

use super::entry::Entry;
use crate::types::{ByteOrder, Field, Kind, Type};

const VOID: Type = Type { size: 0, kind: Kind::Void };

/// How much of a struct to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Whole,
    /// Only its name and size, as behind a pointer.
    Name,
}

impl Entry<'_> {
    pub(super) fn ty(self, depth: Depth) -> Result<Type> {
        let (size, name) = (self.number(DW_AT_byte_size)?.unwrap_or(0), self.name()?);
        let is_named = |it| name.as_deref() == Some(it);
        Ok(match self.tag {
            DW_TAG_base_type if size == 0 => VOID,
            DW_TAG_base_type => match self.attribute(DW_AT_encoding)? {
                Some(AttributeValue::Encoding(DW_ATE_float)) => Type { size, kind: Kind::Float },
                Some(AttributeValue::Encoding(DW_ATE_complex_float)) => {
                    Type::array(Type { size: size / 2, kind: Kind::Float }, 2)
                }
                _ if is_named("char") => Type::int(size, None),
                Some(AttributeValue::Encoding(DW_ATE_signed | DW_ATE_signed_char)) => {
                    Type::int(size, Some(true))
                }
                _ => Type::int(size, Some(false)),
            },
            DW_TAG_enumeration_type if is_named("c_void") => VOID,
            DW_TAG_enumeration_type if size > 0 => Type::int(size, None),
            DW_TAG_enumeration_type => Type { size, kind: Kind::Named(name.unwrap_or_default()) },
            DW_TAG_pointer_type => self.pointer(name)?,
            DW_TAG_subroutine_type => self.function()?,
            DW_TAG_array_type => {
                let mut ty = self.target(depth)?;
                for range in self.children()?.into_iter().rev() {
                    let bound = range.number(DW_AT_upper_bound)?.map(|last| last.wrapping_add(1));
                    ty = Type::array(ty, range.number(DW_AT_count)?.or(bound).unwrap_or(0));
                }
                ty
            }
            DW_TAG_structure_type | DW_TAG_union_type => self.record(name, size, depth)?,
            // A typedef or a qualifier. The kernel states a byte order only in a typedef's name.
            _ => {
                let mut ty = self.target(depth)?;
                match (&mut ty.kind, name) {
                    (Kind::Int { order, .. }, Some(name)) => {
                        match name.trim_start_matches('_').trim_end_matches("_t") {
                            "be16" | "be32" | "be64" => *order = ByteOrder::Big,
                            "le16" | "le32" | "le64" => *order = ByteOrder::Little,
                            _ => {}
                        }
                    }
                    (Kind::Named(tag), Some(name)) if tag.is_empty() => *tag = name,
                    _ => {}
                }
                ty
            }
        })
    }

    /// The type that this entry refers to.
    pub(super) fn target(self, depth: Depth) -> Result<Type> {
        self.referent()?.map_or(Ok(VOID), |entry| entry.ty(depth))
    }

    /// rustc says in a pointer's `name` what a C compiler says in entries.
    fn pointer(self, name: Option<String>) -> Result<Type> {
        let (mut to, name) = (self.target(Depth::Name)?, name.unwrap_or_default());
        let mut is_const =
            name.starts_with("*const") || (name.starts_with('&') && !name.starts_with("&mut"));
        let mut next = self.referent()?;
        let qualifiers = [DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_typedef];
        while let Some(entry) = next.filter(|it| qualifiers.contains(&it.tag)) {
            is_const |= entry.tag == DW_TAG_const_type;
            next = entry.referent()?;
        }
        if let (Kind::Function { is_variadic, .. }, Some((abi, rest))) =
            (&mut to.kind, name.split_once("fn("))
        {
            let mut depth = 1;
            let end = rest.find(|c| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                depth == 0
            });
            *is_variadic = rest[..end.unwrap_or(0)].ends_with("...");
            if !abi.contains("extern") {
                to.kind = Kind::Named("a function with Rust's calling convention".into());
            }
        }
        Ok(Type { size: self.pointer_size(), kind: Kind::Pointer { to: to.into(), is_const } })
    }

    fn function(self) -> Result<Type> {
        let parameters = self.children_tagged(DW_TAG_formal_parameter)?;
        let parameters: Vec<_> =
            parameters.map(|it| it.target(Depth::Name)).collect::<Result<_>>()?;
        // Without any parameter, this is C's `f()`, which says nothing of them.
        let is_variadic = self.children_tagged(DW_TAG_unspecified_parameters)?.next().is_some()
            && !parameters.is_empty();
        let result = self.target(Depth::Name)?.into();
        Ok(Type { size: 0, kind: Kind::Function { parameters, result, is_variadic } })
    }

    fn record(self, tag: Option<String>, size: usize, depth: Depth) -> Result<Type> {
        if let Some(ty) = self.rust_wrapper(tag.as_deref().unwrap_or_default(), size, depth)? {
            return Ok(ty);
        }
        if depth == Depth::Name || self.attribute(DW_AT_declaration)?.is_some() {
            return Ok(Type { size, kind: Kind::Named(tag.unwrap_or_default()) });
        }
        let mut fields = Vec::new();
        for member in self.children_tagged(DW_TAG_member)? {
            let offset = member.number(DW_AT_data_member_location)?.unwrap_or(0);
            let (name, ty) = (member.name()?.unwrap_or_default(), member.target(depth)?);
            let field = match member.number(DW_AT_bit_size)? {
                Some(len) => {
                    let bit = member.number(DW_AT_data_bit_offset)?.unwrap_or(8 * offset);
                    Field::bits(name, bit, len, &ty)
                }
                None => Field { name, offset, ty },
            };
            // The kernel puts an empty struct in front of a flexible array, to satisfy C.
            let is_empty = field.ty.size == 0
                && field.ty.fields().is_empty()
                && !matches!(field.ty.kind, Kind::Array { .. });
            if field.name.is_empty() {
                fields.extend(field.members());
            } else if !is_empty {
                fields.push(field);
            }
        }
        let is_union = self.tag == DW_TAG_union_type;
        Ok(Type { size, kind: Kind::Struct { tag, is_union, fields } })
    }

    /// What a Rust struct stands for, if it is only a spelling of a C type.
    fn rust_wrapper(self, name: &str, size: usize, depth: Depth) -> Result<Option<Type>> {
        let first = |of: Self, tag| Ok::<_, gimli::Error>(of.children_tagged(tag)?.next());
        let argument = || {
            let parameter = first(self, DW_TAG_template_type_parameter)?;
            parameter.map(|it| it.target(depth)).transpose()
        };
        match name.split_once('<').unwrap_or_default().0 {
            "__IncompleteArrayField" => Ok(argument()?.map(|it| Type::array(it, 0))),
            "__BindgenUnionField" | "MaybeUninit" | "ManuallyDrop" | "UnsafeCell" | "Cell" => {
                argument()
            }
            "NonNull" => first(self, DW_TAG_member)?.map(|it| it.target(depth)).transpose(),
            // Its variants are nested structs, and a nullable pointer is as large as its payload.
            "Option" => {
                for variant in self.children_tagged(DW_TAG_structure_type)? {
                    if let Some(payload) = first(variant, DW_TAG_member)? {
                        return Ok(Some(payload.target(depth)?).filter(|it| it.size == size));
                    }
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}
