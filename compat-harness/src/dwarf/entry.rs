//! One entry of DWARF, and its attributes.

use std::path::PathBuf;

use gimli::{
    AttributeValue, EndianSlice, Result, RunTimeEndian, UnitOffset, UnitRef, constants::*,
};

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    unit: UnitRef<'a, Slice<'a>>,
    offset: UnitOffset,
    pub tag: DwTag,
}

impl<'a> Entry<'a> {
    pub(super) fn root(unit: UnitRef<'a, Slice<'a>>) -> Result<Self> {
        let offset = unit.entries_tree(None)?.root()?.entry().offset();
        Ok(Self { unit, offset, tag: DW_TAG_compile_unit })
    }

    pub(super) fn pointer_size(self) -> usize {
        self.unit.encoding().address_size.into()
    }

    pub(super) fn children(self) -> Result<Vec<Self>> {
        let mut tree = self.unit.entries_tree(Some(self.offset))?;
        let (mut nodes, mut children) = (tree.root()?.children(), Vec::new());
        while let Some(node) = nodes.next()? {
            children.push(Self { offset: node.entry().offset(), tag: node.entry().tag(), ..self });
        }
        Ok(children)
    }

    pub(super) fn children_tagged(self, tag: DwTag) -> Result<impl Iterator<Item = Self>> {
        Ok(self.children()?.into_iter().filter(move |child| child.tag == tag))
    }

    /// The entry of its type, which `void` does not have.
    pub(super) fn referent(self) -> Result<Option<Self>> {
        let Some(AttributeValue::UnitRef(offset)) = self.attribute(DW_AT_type)? else {
            return Ok(None);
        };
        Ok(Some(Self { offset, tag: self.unit.entry(offset)?.tag(), ..self }))
    }

    pub(super) fn attribute(self, name: DwAt) -> Result<Option<AttributeValue<Slice<'a>>>> {
        self.unit.entry(self.offset)?.attr_value(name)
    }

    pub(super) fn number(self, name: DwAt) -> Result<Option<usize>> {
        let number = self.attribute(name)?.and_then(|value| match value {
            AttributeValue::FileIndex(index) => Some(index),
            value => value.udata_value(),
        });
        Ok(number.map(|number| number as usize))
    }

    pub(super) fn name(self) -> Result<Option<String>> {
        let name = self.attribute(DW_AT_name)?.map(|it| self.unit.attr_string(it)).transpose()?;
        Ok(name.map(|name| name.to_string_lossy().into()))
    }

    /// The file that declares it, with links resolved.
    pub(super) fn file(self) -> Result<PathBuf> {
        let index = self.number(DW_AT_decl_file)?;
        let lines = self.unit.line_program.as_ref().map(|program| program.header());
        let mut path = PathBuf::new();
        if let Some((lines, file)) = lines.and_then(|it| Some((it, it.file(index? as u64)?))) {
            for part in file.directory(lines).into_iter().chain([file.path_name()]) {
                path.push(&*self.unit.attr_string(part)?.to_string_lossy());
            }
        }
        Ok(path.canonicalize().unwrap_or(path))
    }
}
