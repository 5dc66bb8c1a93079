//! The C side: what a header declares, according to the compiler.

mod evaluate;
mod preprocess;
mod symbols;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use object::Architecture;

pub(crate) use self::evaluate::Answers;
use self::preprocess::{Preprocessed, resolve};
use crate::compiler::Compiler;
use crate::dwarf::{self, Types};
use crate::elf::Elf;
use crate::error::Result;
use crate::finding::Location;
use crate::types::Type;

#[derive(Debug)]
pub(crate) struct Declarations {
    pub text: Preprocessed,
    pub types: Types,
    pub architecture: Architecture,
    pub pointer_size: usize,
    /// The files whose declarations count as the header's own.
    own: BTreeSet<PathBuf>,
}

impl Declarations {
    pub(crate) fn read(compiler: &Compiler<'_>) -> Result<Self> {
        let text = Preprocessed::read(compiler)?;
        let source = compiler.after_header("int compat_anchor;\n");
        let object = compiler.object(&source, &["-fno-eliminate-unused-debug-types"])?;
        let object = fs::read(object.map_err(|diagnostics| compiler.bad_header(diagnostics))?)?;
        let elf = Elf::parse(&object)?;
        Ok(Self {
            own: text.paths.last().map(|path| resolve(path)).into_iter().collect(),
            text,
            types: dwarf::types(&elf)?,
            architecture: elf.architecture(),
            pointer_size: elf.pointer_size(),
        })
    }

    /// Counts as its own every header that was asked for, their parts, what one that declares
    /// nothing includes, and their namesakes, as `asm/kvm.h` is of `linux/kvm.h`.
    pub(crate) fn widen(&mut self) {
        let Self { text, types, .. } = &*self;
        let declaring: BTreeSet<&Path> = (text.macros.values().map(|it| &it.at))
            .chain(text.symbols.values().map(|it| &it.at))
            .chain(types.structs.values().map(|it| &it.at))
            .chain(types.typedefs.values().map(|it| &it.0))
            .chain(types.enumerators.values().map(|it| &it.at))
            .map(|at| at.file.as_path())
            .collect();
        let (mut own, mut pending) = (BTreeSet::new(), Vec::new());
        pending.extend(text.paths.iter().map(|path| resolve(path)));
        while let Some(file) = pending.pop() {
            if own.insert(file.clone()) {
                let is_umbrella = !declaring.contains(file.as_path());
                let included = text.includers.iter().filter(|(it, from)| {
                    **from == file
                        && (is_umbrella
                            || text.parts.contains(*it)
                            || it.file_name() == file.file_name())
                });
                pending.extend(included.map(|(it, _)| it.clone()));
            }
        }
        self.own = own;
    }

    pub(crate) fn is_own(&self, at: &Location) -> bool {
        self.own.contains(&at.file)
    }

    /// The structs and unions that the header itself declares.
    pub(crate) fn own_structs(&self) -> BTreeSet<&str> {
        let own = self.types.structs.iter().filter(|(_, declared)| self.is_own(&declared.at));
        own.map(|(name, _)| name.as_str()).collect()
    }

    /// The enumerators and the macros without parameters. Not every macro has a value.
    pub(crate) fn constants(&self) -> impl Iterator<Item = (&str, &Location)> {
        let enumerators = &self.types.enumerators;
        let macros = self.text.macros.iter().filter(|(_, it)| it.parameters.is_none());
        let macros = macros.filter(|(name, _)| !enumerators.contains_key(*name));
        let macros = macros.map(|(name, it)| (name.as_str(), &it.at));
        enumerators.iter().map(|(name, it)| (name.as_str(), &it.at)).chain(macros)
    }

    pub(crate) fn own_constants(&self) -> BTreeSet<&str> {
        self.constants().filter(|(_, at)| self.is_own(at)).map(|(name, _)| name).collect()
    }

    pub(crate) fn has_constant(&self, name: &str) -> bool {
        self.types.enumerators.contains_key(name)
            || self.text.macros.get(name).is_some_and(|it| it.parameters.is_none())
    }

    /// The type of a struct, or of a member such as `wr.wr.rdma`, and how C names it.
    ///
    /// Only names that the compiler reported get through here, so the spelling is safe to compile.
    pub(crate) fn find(&self, name: &str) -> Option<(String, &Type)> {
        let Some((owner, path)) = name.split_once('.') else {
            let declared = self.types.structs.get(name)?;
            return Some((declared.spelling.clone(), &declared.ty));
        };
        let owner = self.types.structs.get(owner)?;
        let ty = path.split('.').try_fold(&owner.ty, |ty, name| Some(&ty.field(name)?.ty))?;
        Some((format!("__typeof__((({} *)0)->{path})", owner.spelling), ty))
    }

    /// The expression for the alignment of what [`find`](Self::find) finds.
    pub(crate) fn alignment(&self, name: &str) -> Option<String> {
        Some(format!("_Alignof({})", self.find(name)?.0))
    }

    /// Evaluates those of `expressions` that are constant. Each is made of names that the compiler
    /// reported.
    pub(crate) fn evaluate(
        &self,
        compiler: &Compiler<'_>,
        expressions: impl IntoIterator<Item = String>,
    ) -> Result<Answers> {
        evaluate::evaluate(compiler, &self.text, expressions.into_iter().collect())
    }
}
