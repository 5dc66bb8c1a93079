//! Undoing what a binding must do to spell a C type in Rust: names for anonymous members, bytes
//! for bit-fields, and wrappers.

use std::collections::HashMap;

use super::exports::BitField;
use crate::types::{Field, Kind, Type};

/// The prefixes of the fields that bindgen adds to give a struct its size and alignment.
const FILLERS: [&str; 5] = [
    "_bitfield_align_",
    "__bindgen_padding_",
    "__bindgen_align",
    "_bindgen_union_align",
    "bindgen_union_field",
];

pub(super) struct Shaper<'a> {
    /// By the name of their struct, each with the type that its method returns.
    pub bit_fields: &'a HashMap<&'a str, Vec<(&'a BitField, Type)>>,
    /// The module of the item, whose structs come before their namesakes in others.
    pub module: usize,
}

impl Shaper<'_> {
    /// `rust`, as C would declare it if it meant `c`.
    pub(super) fn shape(&self, rust: &Type, c: &Type) -> Type {
        let opaque = Type { size: rust.size, kind: Kind::Opaque };
        match (&rust.kind, &c.kind, rust.wrapped()) {
            // Private storage, whose only field C does not have.
            (_, Kind::Struct { .. }, Some(Field { name, ty, .. }))
                if name == "_bindgen_opaque_blob"
                    || (matches!(ty.kind, Kind::Array { .. })
                        && !name.starts_with("_bitfield_")
                        && c.field(c_name(name, rust, c)).is_none()) =>
            {
                opaque
            }
            (Kind::Struct { .. }, Kind::Struct { tag, is_union, .. }, inner)
                if inner.is_none_or(|it| it.name != "__0") =>
            {
                let fields = self.fields(rust, c);
                Type {
                    size: rust.size,
                    kind: Kind::Struct { tag: tag.clone(), is_union: *is_union, fields },
                }
            }
            (.., Some(inner)) => self.shape(&inner.ty, c),
            (Kind::Array { element, len }, Kind::Array { element: other, .. }, _) => {
                Type::array(self.shape(element, other), *len)
            }
            (Kind::Array { .. }, Kind::Struct { is_union: false, .. }, _) => opaque,
            // Rust has no type of a function but that of a pointer to one.
            (Kind::Pointer { to, .. }, Kind::Function { .. }, _) => (**to).clone(),
            _ => rust.clone(),
        }
    }

    fn fields(&self, rust: &Type, c: &Type) -> Vec<Field> {
        let mut fields = Vec::new();
        for field in rust.fields() {
            let (name, bits) = (c_name(&field.name, rust, c), self.bits_of(rust, field, c));
            if let Some(other) = c.field(name) {
                let ty = self.shape(&field.ty, &other.ty);
                fields.push(Field { name: name.into(), offset: field.offset, ty });
            } else if !bits.is_empty() {
                fields.extend(bits);
            } else if self.is_anonymous(field, rust, c) {
                let members = self.fields(&field.ty, c).into_iter();
                fields.extend(members.map(|it| Field { offset: field.offset + it.offset, ..it }));
            } else if name.starts_with("_bitfield_") && field.ty.size > 0 {
                // C's are all unnamed.
                fields.push(Field { name: "padding".into(), ..field.clone() });
            } else if field.ty.size > 0 && !FILLERS.iter().any(|it| name.starts_with(it)) {
                let namesake = c.fields().iter().find(|it| it.offset == field.offset);
                let ty = namesake.map_or(field.ty.clone(), |it| self.shape(&field.ty, &it.ty));
                fields.push(Field { ty, ..field.clone() });
            }
        }
        fields
    }

    /// Whether `field` of `outer`, which `c` lacks, only groups some of `c`'s fields.
    fn is_anonymous(&self, field: &Field, outer: &Type, c: &Type) -> bool {
        let is_c_s = |it: &Field| {
            !it.is_padding() && c.field(&it.name).is_some() && outer.field(&it.name).is_none()
        };
        field.name.starts_with("__bindgen_anon_") || self.fields(&field.ty, c).iter().any(is_c_s)
    }

    /// The bit-fields in `unit`.
    fn bits_of(&self, owner: &Type, unit: &Field, c: &Type) -> Vec<Field> {
        let all = owner.tag().and_then(|it| self.bit_fields.get(it)).map_or(&[][..], Vec::as_slice);
        let near = all.iter().find(|it| it.0.module == self.module).or(all.first());
        let own = all.iter().filter(|it| Some(it.0.module) == near.map(|it| it.0.module));
        let field = |(it, ty): &(&BitField, Type)| {
            Field::bits(c_name(&it.name, owner, c).into(), 8 * unit.offset + it.first, it.len, ty)
        };
        own.filter(|it| it.0.unit == unit.name).map(field).collect()
    }
}

/// C's name for the field `name` of `rust`, which may be in another case or have other underscores.
fn c_name<'a>(name: &'a str, rust: &Type, c: &'a Type) -> &'a str {
    let plain = |name: &str| name.replace("r#", "").replace('_', "").to_lowercase();
    let is_meant = |it: &&Field| plain(&it.name) == plain(name) && rust.field(&it.name).is_none();
    c.field(name).or_else(|| c.fields().iter().find(is_meant)).map_or(name, |it| &it.name)
}
