//! The C that fills structs by name and prints their bytes.

use std::fmt::Write;

use crate::compiler::{Compiled, Compiler};
use crate::declarations::Declarations;
use crate::error::Error;
use crate::listing::Encoding;
use crate::rules::Rules;
use crate::types::{ByteOrder, Kind, Type};

/// Includes nothing, since the C library's headers can clash with the kernel's.
const SUPPORT: &str = r#"
#define COMPAT_HOST_IS_BIG (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#define COMPAT_SWAP(size, value) (__builtin_bswap64(value) >> (64 - 8 * (size)))
#define COMPAT_Host(size, value) (value)
#define COMPAT_Big(size, value) (COMPAT_HOST_IS_BIG ? (value) : COMPAT_SWAP(size, value))
#define COMPAT_Little(size, value) (COMPAT_HOST_IS_BIG ? COMPAT_SWAP(size, value) : (value))
#define BIG_ENDIAN_OF(value) ((__typeof__(value))COMPAT_Big(sizeof(value), value))
#define COMPAT_PUT(place, type, order, value) \
    __builtin_memcpy((void *)(place), \
        &(type){ (type)COMPAT_##order(sizeof(type), value) }, sizeof(type))
static void compat_print(const void *bytes, unsigned long len) {
    for (unsigned long i = 0; i < len; i++)
        __builtin_printf("%02x", ((const unsigned char *)bytes)[i]);
    __builtin_printf("\n");
}
"#;

/// One integer of a Rust record.
#[derive(Debug)]
pub(crate) struct Leaf {
    /// Its path from the record, such as `.dest.dgid[3]`.
    pub path: String,
    pub offset: usize,
    pub size: usize,
    pub is_padding: bool,
    /// The arguments of `COMPAT_PUT` but the value, if C has a place for it.
    store: Option<String>,
}

impl Leaf {
    pub(crate) fn is_in_c(&self) -> bool {
        self.store.is_some()
    }
}

/// Where a part of a Rust record is in C.
#[derive(Clone)]
enum Place<'a> {
    /// C has it by name, as the object `expression`.
    Named {
        expression: String,
        subject: String,
        ty: &'a Type,
    },
    /// It is inside the object `expression`, which starts at `start` in the Rust record.
    Inside {
        expression: String,
        start: usize,
        size: usize,
    },
    Nowhere,
}

/// Pairs each integer of the Rust type with its place in the C variable `in`, of the struct `name`.
pub(crate) fn leaves(name: &str, rust: &Type, c: &Type, rules: &Rules) -> Vec<Leaf> {
    let mut walk = Walk { rules, leaves: Vec::new() };
    let place = Place::Named { expression: "in".into(), subject: name.into(), ty: c };
    walk.visit(rust, String::new(), 0, false, place);
    walk.leaves
}

struct Walk<'a> {
    rules: &'a Rules,
    leaves: Vec<Leaf>,
}

impl Walk<'_> {
    fn visit(
        &mut self,
        rust: &Type,
        path: String,
        offset: usize,
        is_padding: bool,
        place: Place<'_>,
    ) {
        let place = settle(rust, offset, place);
        match &rust.kind {
            Kind::Struct { fields, .. } => {
                for field in fields {
                    let place = match &place {
                        Place::Named { expression, subject, ty } => {
                            let owner = ty.tag().unwrap_or(subject);
                            let c = self.rules.counterpart(owner, field, ty);
                            // Padding that has given way to a new field is no longer the same
                            // thing.
                            let c = c.filter(|c| {
                                !field.is_padding()
                                    || (c.offset, c.ty.size) == (field.offset, field.ty.size)
                            });
                            c.map_or(Place::Nowhere, |c| Place::Named {
                                expression: format!("{expression}.{}", c.name),
                                subject: format!("{owner}.{}", field.name),
                                ty: &c.ty,
                            })
                        }
                        other => other.clone(),
                    };
                    let path = format!("{path}.{}", field.name);
                    self.visit(&field.ty, path, offset + field.offset, field.is_padding(), place);
                }
            }
            Kind::Array { element, len } => {
                for index in 0..*len {
                    let place = match &place {
                        Place::Named { expression, subject, ty } => match &ty.kind {
                            Kind::Array { element, len } if index < *len => Place::Named {
                                expression: format!("{expression}[{index}]"),
                                subject: subject.clone(),
                                ty: element,
                            },
                            _ => Place::Nowhere,
                        },
                        other => other.clone(),
                    };
                    self.visit(
                        element,
                        format!("{path}[{index}]"),
                        offset + index * element.size,
                        is_padding,
                        place,
                    );
                }
            }
            _ => {
                let store = match place {
                    Place::Named { expression, subject, ty } => {
                        let order = self.rules.order(&subject, order_of(ty));
                        Some(format!("&{expression}, __typeof__({expression}), {order:?}"))
                    }
                    Place::Inside { expression, start, size }
                        if offset + rust.size <= start + size =>
                    {
                        let (ty, order) = (unsigned(rust.size), order_of(rust));
                        Some(format!("(char *)&{expression} + {}, {ty}, {order:?}", offset - start))
                    }
                    _ => None,
                };
                self.leaves.push(Leaf { path, offset, size: rust.size, is_padding, store });
            }
        }
    }
}

/// Stops going by name where C's type is of another kind than Rust's, as a union is.
fn settle<'a>(rust: &Type, start: usize, place: Place<'a>) -> Place<'a> {
    let Place::Named { expression, subject, ty } = place else {
        return place;
    };
    match (&rust.kind, &ty.kind, ty.wrapped()) {
        (Kind::Int { .. }, Kind::Int { .. } | Kind::Pointer { .. }, _)
        | (Kind::Array { .. }, Kind::Array { .. }, _)
        | (Kind::Struct { .. }, Kind::Struct { is_union: false, .. }, _) => {
            Place::Named { expression, subject, ty }
        }
        (_, Kind::Bits { .. }, _) => Place::Nowhere,
        (_, _, Some(inner)) => {
            let expression = format!("{expression}.{}", inner.name);
            settle(rust, start, Place::Named { expression, subject, ty: &inner.ty })
        }
        _ => Place::Inside { expression, start, size: ty.size },
    }
}

fn order_of(ty: &Type) -> ByteOrder {
    match ty.kind {
        Kind::Int { order, .. } => order,
        _ => ByteOrder::Host,
    }
}

fn unsigned(size: usize) -> String {
    format!("__UINT{}_TYPE__", 8 * size)
}

/// A program that prints one line of bytes for each thing added to it.
#[derive(Default)]
pub(crate) struct Program {
    types: String,
    main: String,
    lines: usize,
}

impl Program {
    /// Adds a record of the C type `spelling`.
    pub(crate) fn record(&mut self, spelling: &str, leaves: &[Leaf], values: &[u64]) {
        self.block(spelling, leaves, values, "compat_print(&in, sizeof in);");
    }

    /// Adds an encoding, and returns the tag of the struct that it fills.
    pub(crate) fn encoding(
        &mut self,
        encoding: &Encoding,
        c: &Declarations,
        rules: &Rules,
    ) -> String {
        let Encoding { input, members, code, values, .. } = encoding;
        let name = input.tag().unwrap_or_default();
        // An input that C has no struct for is an integer, or else bytes, filled as a union is.
        let kind = Kind::Struct { tag: None, is_union: true, fields: Vec::new() };
        let opaque = Type { size: input.size, kind };
        let (spelling, ty) = c.find(name).unwrap_or_else(|| match input.kind {
            Kind::Int { .. } => (unsigned(input.size), input),
            _ => (format!("__typeof__(unsigned char[{}])", input.size), &opaque),
        });
        let tag = format!("compat_out_{}", self.lines);
        let _ = writeln!(self.types, "struct __attribute__((packed)) {tag} {{ {members} }};");
        let rest = format!(
            "struct {tag} out; __builtin_memset(&out, 0, sizeof out);\n\
             {code}\ncompat_print(&out, sizeof out);"
        );
        self.block(&spelling, &leaves(name, input, ty, rules), values, &rest);
        tag
    }

    fn block(&mut self, spelling: &str, leaves: &[Leaf], values: &[u64], rest: &str) {
        let dirt = compat_probe::stream::DIRT;
        let _ = writeln!(self.main, "{{ {spelling} in; __builtin_memset(&in, {dirt}, sizeof in);");
        for (store, value) in leaves
            .iter()
            .zip(values)
            .filter_map(|(leaf, value)| Some((leaf.store.as_ref()?, value)))
        {
            let _ = writeln!(self.main, "COMPAT_PUT({store}, {value:#x}ull);");
        }
        let _ = writeln!(self.main, "{rest} }}");
        self.lines += 1;
    }

    /// Returns the program's file, and the bytes of each thing in it.
    pub(crate) fn run(&self, compiler: &Compiler<'_>) -> Compiled<(Vec<u8>, Vec<Vec<u8>>)> {
        let (elf, lines) = match compiler
            .run(&format!("{SUPPORT}{}int main(void) {{\n{}}}\n", self.types, self.main))?
        {
            Ok(output) => output,
            Err(diagnostics) => return Ok(Err(diagnostics)),
        };
        let from_hex = |line: &String| -> Option<Vec<u8>> {
            (0..line.len())
                .step_by(2)
                .map(|at| u8::from_str_radix(line.get(at..at + 2)?, 16).ok())
                .collect()
        };
        let bytes: Option<Vec<_>> = lines.iter().map(from_hex).collect();
        let bytes = bytes.filter(|bytes| bytes.len() == self.lines);
        Ok(Ok((
            elf,
            bytes.ok_or_else(|| {
                Error::unreadable("the C program's output", "it has lines of its own")
            })?,
        )))
    }
}
