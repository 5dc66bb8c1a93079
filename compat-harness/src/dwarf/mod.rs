//! Reading types from the debugging information that a C compiler or rustc wrote for them.

#![allow(non_upper_case_globals, reason = "gimli spells its constants as DWARF does")]

mod entry;
mod ty;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use gimli::{EndianSlice, RunTimeEndian, constants::*};

use self::entry::Entry;
use self::ty::Depth;
use crate::elf::Elf;
use crate::error::{Error, Result};
use crate::finding::Location;
use crate::types::Type;

/// The stem of each file that the harness writes for a compiler.
pub(crate) const STEM: &str = "compat-harness.";

/// What a C translation unit declares at file scope.
#[derive(Debug, Default)]
pub(crate) struct Types {
    pub big_endian: bool,
    /// By tag, or by typedef where there is no tag.
    pub structs: BTreeMap<String, CStruct>,
    /// Those that do not stand in for a tag.
    pub typedefs: BTreeMap<String, (Location, Type)>,
    /// The enums that have a tag.
    pub enums: BTreeMap<String, (Location, Type)>,
    pub enumerators: BTreeMap<String, Enumerator>,
}

#[derive(Debug)]
pub(crate) struct CStruct {
    /// How C names the type, as in `struct foo`.
    pub spelling: String,
    pub at: Location,
    pub ty: Type,
}

#[derive(Debug)]
pub(crate) struct Enumerator {
    /// Where its enum starts.
    pub at: Location,
    /// The tag of its enum, or else the name of that enum's first enumerator.
    pub group: String,
    /// Its place in the enum.
    pub index: usize,
}

/// The types that C declares.
pub(crate) fn types(elf: &Elf<'_>) -> Result<Types> {
    read(elf, |root| {
        let mut types = Types { big_endian: elf.is_big_endian(), ..Types::default() };
        let mut files = HashMap::<_, PathBuf>::new();
        for entry in root.children()? {
            let index = entry.number(DW_AT_decl_file)?;
            let file = match files.get(&index) {
                Some(file) => file,
                None => files.entry(index).or_insert(entry.file()?),
            };
            let line = entry.number(DW_AT_decl_line)?.unwrap_or(0);
            declare(entry, Location { file: file.clone(), line }, &mut types)?;
        }
        Ok(types)
    })
}

fn declare(entry: Entry<'_>, at: Location, types: &mut Types) -> gimli::Result<()> {
    let keyword = match entry.tag {
        DW_TAG_structure_type => "struct ",
        DW_TAG_union_type => "union ",
        DW_TAG_typedef => "",
        DW_TAG_enumeration_type => {
            let mut group = entry.name()?;
            if let Some(tag) = &group {
                types.enums.insert(tag.clone(), (at.clone(), entry.ty(Depth::Whole)?));
            }
            for (index, enumerator) in entry.children()?.into_iter().enumerate() {
                let name = enumerator.name()?.unwrap_or_default();
                let group = group.get_or_insert_with(|| name.clone()).clone();
                types.enumerators.insert(name, Enumerator { at: at.clone(), group, index });
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    let Some(name) = entry.name()? else { return Ok(()) };
    let ty = entry.ty(Depth::Whole)?;
    let is_typedef = entry.tag == DW_TAG_typedef;
    if !ty.fields().is_empty() && (!is_typedef || ty.tag().is_none()) {
        types
            .structs
            .insert(name.clone(), CStruct { spelling: format!("{keyword}{name}"), at, ty });
    } else if is_typedef {
        types.typedefs.insert(name, (at, ty));
    }
    Ok(())
}

/// The type of each variable `compat_N`, or the argument of each generic function of that name.
pub(crate) fn variables(elf: &Elf<'_>) -> Result<HashMap<usize, Type>> {
    read(elf, |root| {
        let (mut variables, mut entries) = (HashMap::new(), vec![root]);
        while let Some(entry) = entries.pop() {
            let typed = match entry.tag {
                DW_TAG_variable => Some(entry),
                DW_TAG_subprogram => entry.children_tagged(DW_TAG_template_type_parameter)?.next(),
                DW_TAG_compile_unit | DW_TAG_namespace => {
                    entries.extend(entry.children()?);
                    continue;
                }
                _ => continue,
            };
            let name = entry.name()?.unwrap_or_default();
            let index =
                name.strip_prefix("compat_").and_then(|it| it.split('<').next()?.parse().ok());
            if let Some((index, typed)) = index.zip(typed) {
                variables.insert(index, typed.target(Depth::Whole)?);
            }
        }
        Ok(variables)
    })
}

/// Hands `visit` the root of the unit that the harness wrote.
fn read<T>(elf: &Elf<'_>, visit: impl FnOnce(Entry<'_>) -> gimli::Result<T>) -> Result<T> {
    let endian = if elf.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little };
    let read = || {
        let sections = gimli::DwarfSections::load(|id| gimli::Result::Ok(elf.section(id.name())))?;
        let dwarf = sections.borrow(|section| EndianSlice::new(section, endian));
        let mut units = dwarf.units();
        while let Some(header) = units.next()? {
            let unit = dwarf.unit(header)?;
            if unit.name.is_some_and(|name| name.to_string_lossy().contains(STEM)) {
                return visit(Entry::root(unit.unit_ref(&dwarf))?).map(Some);
            }
        }
        Ok(None)
    };
    let what = "the compiler's DWARF";
    let found = read().map_err(|cause| Error::unreadable(what, cause))?;
    found.ok_or_else(|| Error::unreadable(what, "there is none; do not turn it off in its flags"))
}
