//! Reading an object file as a linker would, so that no target needs a linker or an emulator.

use std::borrow::Cow;
use std::collections::HashMap;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, Relocation, RelocationKind,
    RelocationTarget, SectionIndex,
};

use crate::error::{Error, Result};

/// An object file or a program.
pub(crate) struct Elf<'a> {
    file: object::File<'a>,
    symbols: HashMap<&'a str, Address>,
}

/// A byte of an object file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    section: SectionIndex,
    offset: usize,
}

impl Address {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    fn of<'a>(symbol: &impl ObjectSymbol<'a>) -> Option<Self> {
        Some(Self { section: symbol.section_index()?, offset: symbol.address() as usize })
    }
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = object::File::parse(bytes)
            .map_err(|cause| Error::unreadable("the compiler's output", cause))?;
        let symbols = file.symbols().filter_map(|it| it.name().ok().zip(Address::of(&it)));
        Ok(Self { symbols: symbols.collect(), file })
    }

    pub(crate) fn is_big_endian(&self) -> bool {
        !self.file.is_little_endian()
    }

    pub(crate) fn architecture(&self) -> Architecture {
        self.file.architecture()
    }

    pub(crate) fn pointer_size(&self) -> usize {
        if self.file.is_64() { 8 } else { 4 }
    }

    /// The section `name` with its relocations applied, or nothing if there is none.
    pub(crate) fn section(&self, name: &str) -> Cow<'a, [u8]> {
        let Some(section) = self.file.section_by_name(name) else { return Cow::default() };
        let mut data = Cow::from(section.data().unwrap_or_default());
        for (offset, relocation) in section.relocations() {
            let at = Address { section: section.index(), offset: offset as usize };
            let Some(target) = self.target(at, &relocation) else { continue };
            let size = usize::from(relocation.size() / 8);
            if let Some(place) = data.to_mut().get_mut(at.offset..at.offset + size) {
                place.copy_from_slice(&(target.offset as u64).to_le_bytes()[..size]);
                if self.is_big_endian() {
                    place.reverse();
                }
            }
        }
        data
    }

    pub(crate) fn symbol(&self, name: &str) -> Option<Address> {
        self.symbols.get(name).copied()
    }

    /// The bytes from `at` to the end of its section.
    pub(crate) fn bytes(&self, at: Address) -> Option<&'a [u8]> {
        self.file.section_by_index(at.section).ok()?.data().ok()?.get(at.offset..)
    }

    /// The unsigned integer of `size` bytes at `at`.
    pub(crate) fn integer(&self, at: Address, size: usize) -> Option<u128> {
        let bytes = self.bytes(at)?.get(..size).filter(|_| size <= 16)?.iter();
        let push = |value: u128, byte: &u8| value << 8 | u128::from(*byte);
        Some(if self.is_big_endian() { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    /// Whether the linker would fill in the word at `at`, and if so, where in this file it leads.
    pub(crate) fn pointer(&self, at: Address) -> Option<Option<Address>> {
        let section = self.file.section_by_index(at.section).ok()?;
        let (_, relocation) = section.relocations().find(|it| it.0 == at.offset as u64)?;
        Some(self.target(at, &relocation))
    }

    fn target(&self, at: Address, relocation: &Relocation) -> Option<Address> {
        let (RelocationKind::Absolute, RelocationTarget::Symbol(symbol)) =
            (relocation.kind(), relocation.target())
        else {
            return None;
        };
        let addend = match relocation.has_implicit_addend() {
            true => self.integer(at, usize::from(relocation.size() / 8))? as usize,
            false => relocation.addend() as usize,
        };
        Some(Address::of(&self.file.symbol_by_index(symbol).ok()?)?.plus(addend))
    }
}
