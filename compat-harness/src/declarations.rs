//! The C side: what a header declares, according to the compiler.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use crate::compiler::{Compiler, SOURCE};
use crate::dwarf::{self, Types};
use crate::error::{Error, Result};
use crate::tree::{self, Reading};
use crate::types::Type;

#[derive(Debug)]
pub(crate) struct Declarations {
    /// Where the header was found.
    pub path: PathBuf,
    /// That file, as the compiler spells it.
    spelling: PathBuf,
    /// The indices of the trees from which anything was read.
    pub trees: BTreeSet<usize>,
    /// Whether it is from a later Linux than the list was written for.
    pub newer: bool,
    pub types: Types,
    /// The macros that have a body and no parameters, each with its file.
    macros: BTreeMap<String, PathBuf>,
}

impl Declarations {
    pub(crate) fn read(compiler: &Compiler<'_>) -> Result<Self> {
        let mut declarations = Self::preprocess(compiler)?;
        let flags = ["-g", "-fno-eliminate-unused-debug-types", "-shared", "-nostdlib"];
        let library = compiler.compile(&compiler.after_header("int compat_anchor;\n"), &flags)?;
        let library = library.map_err(|diagnostics| compiler.bad_header(diagnostics))?;
        declarations.types = dwarf::read(&fs::read(library)?)?;
        Ok(declarations)
    }

    fn preprocess(compiler: &Compiler<'_>) -> Result<Self> {
        let header = compiler.header;
        let own = header.source.as_ref().map(|_| header.name.as_str());
        let home = tree::locate(compiler.trees, &header.name)?.filter(|_| own.is_none());
        let linux = home.as_ref().and_then(|(index, _)| compiler.trees[*index].linux);
        let mut newer = linux.zip(header.as_of_linux).is_some_and(|(it, listed)| it > listed);
        let mut source = String::new();
        for name in header.includes() {
            let _ = writeln!(
                source,
                "#if __has_include(<{name}>)\n#include <{name}>\n\
                 #else\ncompat_missing \"{name}\"\n#endif"
            );
        }
        if let Some((major, minor)) = header.as_of_linux.filter(|_| linux.is_none()) {
            let _ = writeln!(
                source,
                "#include <linux/version.h>\n\
                 #if LINUX_VERSION_CODE >> 8 > {}\ncompat_newer\n#endif",
                major << 8 | minor
            );
        }
        let output = compiler.preprocess(&source)?;
        let output = output.map_err(|diagnostics| compiler.bad_header(diagnostics))?;

        let (mut file, mut macros) = (PathBuf::new(), BTreeMap::new());
        let mut reading = Reading::default();
        // Files of the header's name, with those that our source includes itself in front.
        let mut candidates = Vec::new();
        for line in String::from_utf8_lossy(&output).lines() {
            match line.trim().split_once(' ').unwrap_or((line.trim(), "")) {
                ("#", marker) => {
                    let Some(next) = marked_file(marker) else {
                        continue;
                    };
                    if next.ends_with(&header.name) {
                        candidates.push((!file.ends_with(SOURCE), next.clone()));
                    }
                    reading.files.insert(next.clone());
                    file = next;
                }
                ("#include", operand) => {
                    // Clang adds a comment.
                    let operand = operand.split(" /*").next().unwrap_or(operand).into();
                    let from = (!file.ends_with(SOURCE)).then(|| file.clone());
                    reading.includes.insert((from, operand));
                }
                ("#define", definition) => {
                    if let Some((name, _)) =
                        definition.split_once(' ').filter(|(name, _)| !name.contains('('))
                    {
                        macros.insert(name.into(), file.clone());
                    }
                }
                ("#undef", name) => drop(macros.remove(name)),
                ("compat_missing", name) => {
                    return Err(Error::MissingHeader { header: name.trim_matches('"').into() });
                }
                ("compat_newer", _) => newer = true,
                _ => {}
            }
        }
        let trees = reading.prove(compiler.trees, own)?;
        let spelling = match &home {
            Some((_, path)) => reading.spelling(path).cloned(),
            None => candidates.into_iter().min_by_key(|(indirect, _)| *indirect).map(|it| it.1),
        };
        let spelling = spelling.filter(|_| !reading.includes.is_empty()).ok_or_else(|| {
            Error::unreadable("the preprocessor's output", "it does not show what was included")
        })?;
        let path = home.map_or_else(|| spelling.clone(), |(_, path)| path);
        Ok(Self { path, spelling, trees, newer, types: Types::default(), macros })
    }

    /// Whether `file` is the header itself. A compiler may spell one path in several ways.
    fn is_own(&self, file: &Path) -> bool {
        file.file_name() == self.spelling.file_name()
            && (file == self.spelling
                || file
                    .canonicalize()
                    .is_ok_and(|file| Some(file) == self.spelling.canonicalize().ok()))
    }

    /// The structs and unions that the header itself declares.
    pub(crate) fn own_structs(&self) -> BTreeSet<&str> {
        let own = self.types.structs.iter().filter(|(_, declared)| self.is_own(&declared.file));
        own.map(|(name, _)| name.as_str()).collect()
    }

    /// The enumerators and macros that the header itself declares. Not every macro is a number.
    pub(crate) fn own_constants(&self) -> BTreeSet<&str> {
        let own =
            self.types.enumerators.iter().chain(&self.macros).filter(|(_, file)| self.is_own(file));
        own.map(|(name, _)| name.as_str()).collect()
    }

    pub(crate) fn has_constant(&self, name: &str) -> bool {
        self.types.enumerators.contains_key(name) || self.macros.contains_key(name)
    }

    /// The type of a struct, or of a member such as `wr.wr.rdma`, and how C names it.
    ///
    /// Only names that the compiler reported get through here, so the spelling is safe to compile.
    pub(crate) fn find(&self, name: &str) -> Option<(String, &Type)> {
        let Some((owner, path)) = name.split_once('.') else {
            return self
                .types
                .structs
                .get(name)
                .map(|declared| (declared.spelling.clone(), &declared.ty));
        };
        let owner = self.types.structs.get(owner)?;
        let ty = path.split('.').try_fold(&owner.ty, |ty, name| Some(&ty.field(name)?.ty))?;
        Some((format!("__typeof__((({} *)0)->{path})", owner.spelling), ty))
    }

    /// The values of those `constants` that are integers, and the alignments of `structs`, under
    /// `alignof(NAME)`.
    pub(crate) fn evaluate<'a>(
        &self,
        compiler: &Compiler<'_>,
        constants: impl IntoIterator<Item = &'a str>,
        structs: impl IntoIterator<Item = &'a str>,
    ) -> Result<BTreeMap<String, i128>> {
        let constants = constants.into_iter().filter(|name| self.has_constant(name));
        let alignment =
            |name| Some((format!("alignof({name})"), format!("_Alignof({})", self.find(name)?.0)));
        let mut expressions: BTreeMap<String, String> = constants
            .map(|name| (name.into(), name.into()))
            .chain(structs.into_iter().filter_map(alignment))
            .collect();
        loop {
            let (mut functions, mut calls) = (String::new(), String::new());
            for (index, (name, expression)) in expressions.iter().enumerate() {
                // The enumerator admits only an integer constant, and `#line` names what is not
                // one.
                let _ = writeln!(
                    functions,
                    "#line 1 \"<{name}>\"\nstatic void compat_{index}(void) {{ \
                     enum {{ compat = !({expression}) + ({expression}) % 2 }}; \
                     __builtin_printf(({expression}) < 0 ? \"%lld\\n\" : \"%llu\\n\", \
                     (long long)({expression})); }}"
                );
                let _ = write!(calls, "compat_{index}();");
            }
            match compiler
                .run(&format!("{functions}#line 1 \"main\"\nint main(void) {{ {calls} }}\n"))?
            {
                Ok((_, lines)) => {
                    let values = lines.iter().map(|line| line.parse::<i128>());
                    let values = values.collect::<Result<Vec<_>, _>>();
                    let values = values
                        .map_err(|cause| Error::unreadable("the C program's output", cause))?;
                    return Ok(expressions.into_keys().zip(values).collect());
                }
                Err(diagnostics) => {
                    let before = expressions.len();
                    let is_blamed = |name: &str| diagnostics.0.contains(&format!("<{name}>:1:"));
                    // An unbalanced macro can drag its neighbours in, but an enumerator is always
                    // sound.
                    expressions
                        .retain(|name, _| !(self.macros.contains_key(name) && is_blamed(name)));
                    if expressions.len() == before {
                        return Err(compiler.bad_program(diagnostics));
                    }
                }
            }
        }
    }
}

/// The file in a line marker such as `12 "/usr/include/stdio.h" 1 3`.
fn marked_file(marker: &str) -> Option<PathBuf> {
    let quoted = marker.split_once('"')?.1.rsplit_once('"')?.0;
    let (mut chars, mut path) = (quoted.chars(), String::new());
    while let Some(c) = chars.next() {
        path.push(match c {
            '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
            c => c,
        });
    }
    Some(path.into())
}
