//! What the preprocessor's output shows: the files that were read, the macros, and the names of
//! functions and variables.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::symbols::{Scanner, Symbol};
use crate::compiler::{Compiler, SOURCE};
use crate::error::{Error, Result};
use crate::finding::Location;
use crate::tokens::{is_identifier, tokens};
use crate::tree::{self, Reading};

#[derive(Debug, Default)]
pub(crate) struct Preprocessed {
    /// Where each header that was asked for was found, in their order.
    pub paths: Vec<PathBuf>,
    /// Each file that was read, with the file that first included it. Links are resolved.
    pub includers: BTreeMap<PathBuf, PathBuf>,
    /// Those that are a part of their includer: in quotes, or among the C library's `bits/`.
    pub parts: BTreeSet<PathBuf>,
    /// The indices of the trees from which anything was read.
    pub trees: BTreeSet<usize>,
    /// Whether it is from a later Linux than the list was written for.
    pub newer: bool,
    /// The macros that have a body.
    pub macros: BTreeMap<String, Macro>,
    pub symbols: BTreeMap<String, Symbol>,
}

#[derive(Debug)]
pub(crate) struct Macro {
    pub at: Location,
    /// What is between its parentheses, if it is like a function.
    pub parameters: Option<String>,
    pub body: String,
}

impl Preprocessed {
    pub(super) fn read(compiler: &Compiler<'_>) -> Result<Self> {
        let header = compiler.header;
        let own = header.source.as_ref().map(|_| header.name.as_str());
        let home = |name| {
            Result::<_>::Ok(tree::locate(compiler.trees, name)?.filter(|_| own != Some(name)))
        };
        let linux = home(&header.name)?.and_then(|(index, _)| compiler.trees[index].linux);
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
        let mut parser = Parser::default();
        String::from_utf8_lossy(&output).lines().try_for_each(|line| parser.line(line.trim()))?;
        let Parser { mut found, reading, entered, scanner, .. } = parser;

        found.trees = reading.prove(compiler.trees, own)?;
        found.newer |= linux.zip(header.as_of_linux).is_some_and(|(it, listed)| it > listed);
        found.symbols = scanner.symbols;
        for name in header.includes() {
            // Of several files with that name, the one that our source includes itself.
            let named = entered.iter().filter(|(_, file)| file.ends_with(name));
            let named = named.min_by_key(|(from, _)| !from.ends_with(SOURCE)).map(|it| &it.1);
            let path = home(name)?.map(|it| it.1).or(named.cloned());
            found.paths.push(path.filter(|_| !reading.includes.is_empty()).ok_or_else(|| {
                Error::unreadable("the preprocessor's output", "it does not show what was included")
            })?);
        }
        Ok(found)
    }

    /// `names`, and the macros whose expansion has one of them.
    pub(crate) fn users_of<'a>(
        &'a self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> HashSet<&'a str> {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (name, definition) in &self.macros {
            for token in tokens(&definition.body).filter(|it| is_identifier(it)) {
                users.entry(token).or_default().push(&**name);
            }
        }
        let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(names));
        while let Some(name) = pending.pop() {
            found.insert(name);
            pending.extend(users.remove(name).unwrap_or_default());
        }
        found
    }
}

#[derive(Default)]
struct Parser {
    found: Preprocessed,
    reading: Reading,
    scanner: Scanner,
    /// The current file, as the compiler spells it.
    file: PathBuf,
    at: Location,
    /// Each change of file, from and to.
    entered: Vec<(PathBuf, PathBuf)>,
    /// The name in the last `#include`, if that is of a part.
    part: Option<PathBuf>,
    resolved: HashMap<PathBuf, PathBuf>,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<()> {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("#", marker) => {
                self.marker(marker);
                return Ok(());
            }
            ("#include", operand) => {
                // Clang adds a comment.
                let operand: String = operand.split(" /*").next().unwrap_or(operand).into();
                let is_part = operand.starts_with('"') || operand.starts_with("<bits/");
                self.part = is_part.then(|| operand.trim_matches(['<', '>', '"']).into());
                let from = (!self.file.ends_with(SOURCE)).then(|| self.file.clone());
                self.reading.includes.insert((from, operand));
            }
            ("#define", definition) => self.define(definition),
            ("#undef", name) => drop(self.found.macros.remove(name)),
            ("compat_missing", name) => {
                return Err(Error::MissingHeader { header: name.trim_matches('"').into() });
            }
            ("compat_newer", _) => self.found.newer = true,
            _ if line.starts_with('#') => {}
            _ => self.scanner.line(line, &self.at),
        }
        self.at.line += 1;
        Ok(())
    }

    /// Follows a line marker such as `12 "/usr/include/stdio.h" 1 3`.
    fn marker(&mut self, marker: &str) {
        let Some(next) = marked_file(marker) else { return };
        self.at.line = marker.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        if next == self.file {
            return;
        }
        let real = self.resolved.entry(next.clone()).or_insert_with(|| resolve(&next)).clone();
        self.found.includers.entry(real.clone()).or_insert_with(|| self.at.file.clone());
        if self.part.take().is_some_and(|it| it.file_name() == next.file_name()) {
            self.found.parts.insert(real.clone());
        }
        self.reading.files.insert(next.clone());
        self.entered.push((std::mem::replace(&mut self.file, next.clone()), next));
        self.at.file = real;
    }

    fn define(&mut self, definition: &str) {
        let end = definition.find([' ', '(']).unwrap_or(definition.len());
        let (name, rest) = definition.split_at(end);
        let (parameters, body) = match rest.strip_prefix('(').and_then(|it| it.split_once(')')) {
            Some((parameters, body)) => (Some(parameters.into()), body.trim()),
            None => (None, rest.trim()),
        };
        let is_guard = body == "1" && name.trim_end_matches('_').ends_with("_H");
        if !body.is_empty() && !is_guard {
            let at = self.at.clone();
            self.found.macros.insert(name.into(), Macro { at, parameters, body: body.into() });
        }
    }
}

/// `path` with its links resolved. A compiler may spell one file in several ways.
pub(super) fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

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
