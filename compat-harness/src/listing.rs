//! The Rust side: running a probe, and reading what it lists.

use std::io::{Seek, Write};
use std::path::Path;

use compat_probe::Abi;
use compat_probe::stream::{Port, Tag};

use crate::compiler::{Header, plain};
use crate::error::{Error, Result};
use crate::rules::Rules;
use crate::target::Target;
use crate::types::{ByteOrder, Field, Kind, Type};

/// Where the Rust side runs.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Probe<'a> {
    /// In this process.
    Function(&'a dyn Fn(&mut Abi<'_>)),
    /// In a program such as `compat-probe`, built for the target.
    Program(&'a Path, &'a Target),
}

/// The layout of a Rust struct.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The name of the C struct that it mirrors.
    pub name: String,
    /// The size in bytes.
    pub size: usize,
    /// The alignment in bytes.
    pub align: usize,
    /// The name, offset and size of each field.
    pub fields: Vec<(String, usize, usize)>,
}

impl Probe<'_> {
    /// The layout of each struct that is listed. It takes no C compiler.
    ///
    /// # Errors
    ///
    /// `NoHeader` unless the list starts with one. For a program, `CannotStart` or `Failed` if it
    /// does not run, and `Unreadable` if its output is no probe's.
    pub fn layouts(self) -> Result<Vec<Layout>> {
        let layout = |RustStruct { name, align, ty, .. }| {
            let fields =
                ty.fields().iter().map(|f| (f.name.clone(), f.offset, f.ty.size)).collect();
            Layout { name, size: ty.size, align, fields }
        };
        Ok(self.list(&[])?.into_iter().flat_map(|listing| listing.structs).map(layout).collect())
    }

    /// Runs the probe, with C's bytes for its records and encodings if they are known yet.
    pub(crate) fn list(self, c_bytes: &[&[u8]]) -> Result<Vec<Listing>> {
        let counted = |bytes: &&[u8]| [&(bytes.len() as u64).to_le_bytes(), *bytes].concat();
        let input: Vec<u8> = c_bytes.iter().flat_map(counted).collect();
        let output = match self {
            Self::Function(list) => {
                let (mut input, mut output) = (input.into_iter(), Vec::new());
                let send = &mut |bytes: &[u8]| output.extend(bytes);
                list(&mut Abi::new(Port { send, receive: &mut || input.next().unwrap_or(0) }));
                output
            }
            Self::Program(path, target) => {
                let mut stdin = tempfile::tempfile()?;
                stdin.write_all(&input)?;
                stdin.rewind()?;
                target.run(&std::path::absolute(path)?, stdin.into())?
            }
        };
        Reader(&output).listings()
    }
}

impl std::fmt::Debug for Probe<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Function(_) => f.write_str("Function"),
            Self::Program(path, target) => {
                f.debug_tuple("Program").field(path).field(target).finish()
            }
        }
    }
}

/// What Rust lists under one header.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub header: Header,
    pub partial: bool,
    /// A constant that only newer headers declare.
    pub newer_if: Option<String>,
    pub rules: Rules,
    pub constants: Vec<(String, u64)>,
    pub structs: Vec<RustStruct>,
    pub encodings: Vec<Encoding>,
}

#[derive(Debug)]
pub(crate) struct RustStruct {
    pub name: String,
    pub align: usize,
    pub ty: Type,
    pub filled: Option<Filled>,
}

/// A record whose fields Rust has filled.
#[derive(Debug)]
pub(crate) struct Filled {
    /// Its place among the items that take C's bytes.
    pub slot: usize,
    pub values: Vec<u64>,
    /// Empty, as is `blank`, if it has implicit padding.
    pub bytes: Vec<u8>,
    /// The bytes of its `Default`.
    pub blank: Vec<u8>,
    /// What Rust reads from C's bytes.
    pub decoded: Vec<u64>,
}

#[derive(Debug)]
pub(crate) struct Encoding {
    pub slot: usize,
    pub name: String,
    pub members: String,
    pub code: String,
    pub input: Type,
    pub values: Vec<u64>,
    /// Empty if Rust refused.
    pub bytes: Vec<u8>,
    /// What Rust encodes after decoding C's bytes; empty if it refused.
    pub recoded: Vec<u8>,
}

struct Reader<'a>(&'a [u8]);

fn garbled() -> Error {
    Error::unreadable(
        "the probe's output",
        "it is cut short, or from another version of the harness",
    )
}

impl<'a> Reader<'a> {
    fn listings(mut self) -> Result<Vec<Listing>> {
        let (mut listings, mut slots) = (Vec::<Listing>::new(), 0..);
        while !self.0.is_empty() {
            let tag = Tag(self.number()?);
            if tag == Tag::HEADER {
                listings
                    .push(Listing { header: Header::named(&self.text()?)?, ..Listing::default() });
                continue;
            }
            tag.name().ok_or_else(garbled)?;
            let listing = listings.last_mut().ok_or(Error::NoHeader)?;
            self.item(tag, listing, &mut || slots.next().unwrap_or_default())?;
        }
        if listings.is_empty() { Err(Error::NoHeader) } else { Ok(listings) }
    }

    fn item(
        &mut self,
        tag: Tag,
        listing: &mut Listing,
        slot: &mut dyn FnMut() -> usize,
    ) -> Result<()> {
        let Listing { header, rules, .. } = listing;
        match tag {
            Tag::PARTIAL => listing.partial = true,
            Tag::SOURCE => header.source = Some(self.text()?),
            Tag::AFTER => header.after.push(plain(&self.text()?)?),
            Tag::AS_OF_LINUX => header.as_of_linux = Some((self.number()?, self.number()?)),
            Tag::NEWER_IF => listing.newer_if = Some(self.text()?),
            Tag::EXEMPT => rules.exempt.0.push((self.text()?, self.text()?)),
            Tag::OPTIONAL => rules.optional.0.push((self.text()?, self.text()?)),
            Tag::ALIAS => rules.aliases.extend([(self.text()?, self.text()?)]),
            Tag::BIG_ENDIAN => rules.big_endian.extend([self.text()?]),
            Tag::PREFIX => rules.prefixes.extend([self.text()?]),
            Tag::CONSTANT => listing.constants.push((self.text()?, self.number()?)),
            Tag::LAYOUT | Tag::RECORD => {
                let (name, align, ty) = (self.text()?, self.size()?, self.ty()?);
                let mut filled = || {
                    let (values, bytes, blank) = (self.values(&ty)?, self.bytes()?, self.bytes()?);
                    Ok::<_, Error>(Filled {
                        slot: slot(),
                        values,
                        bytes,
                        blank,
                        decoded: self.values(&ty)?,
                    })
                };
                let filled = (tag == Tag::RECORD).then(&mut filled).transpose()?;
                listing.structs.push(RustStruct { name, align, ty, filled });
            }
            Tag::ENCODING => {
                let (name, members, code, input) =
                    (self.text()?, self.text()?, self.text()?, self.ty()?);
                let (values, bytes, recoded) = (self.values(&input)?, self.bytes()?, self.bytes()?);
                listing.encodings.push(Encoding {
                    slot: slot(),
                    name,
                    members,
                    code,
                    input,
                    values,
                    bytes,
                    recoded,
                });
            }
            _ => return Err(garbled()),
        }
        Ok(())
    }

    fn ty(&mut self) -> Result<Type> {
        Ok(match Tag(self.number()?) {
            Tag::INT => {
                let (size, signed, order) =
                    (self.size()?, Some(self.number()? != 0), self.number()?);
                let orders = [ByteOrder::Host, ByteOrder::Big, ByteOrder::Little];
                let order =
                    orders.into_iter().find(|known| *known as u64 == order).ok_or_else(garbled)?;
                Type { size, kind: Kind::Int { signed, order } }
            }
            Tag::FLOAT => Type { size: self.size()?, kind: Kind::Float },
            Tag::OPAQUE => Type { size: self.size()?, kind: Kind::Opaque },
            Tag::ARRAY => {
                let len = self.size()?;
                Type::array(self.ty()?, len)
            }
            Tag::STRUCT => {
                let (tag, size, count) = (Some(self.text()?), self.size()?, self.size()?);
                let field =
                    |_| Ok(Field { name: self.text()?, offset: self.size()?, ty: self.ty()? });
                let fields = (0..count).map(field).collect::<Result<_>>()?;
                Type { size, kind: Kind::Struct { tag, is_union: false, fields } }
            }
            _ => return Err(garbled()),
        })
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(garbled)
    }

    fn number(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.take(8)?.try_into().map_err(|_| garbled())?))
    }

    fn size(&mut self) -> Result<usize> {
        self.number()?.try_into().map_err(|_| garbled())
    }

    fn values(&mut self, ty: &Type) -> Result<Vec<u64>> {
        (0..ty.count_ints()).map(|_| self.number()).collect()
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let len = self.size()?;
        Ok(self.take(len)?.into())
    }

    fn text(&mut self) -> Result<String> {
        let len = self.0.iter().position(|byte| *byte == 0).ok_or_else(garbled)?;
        Ok(String::from_utf8_lossy(&self.take(len + 1)?[..len]).into())
    }
}
