//! One tree of headers against another.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::Path;

use crate::check::number;
use crate::compare::{Change, Comparison};
use crate::compiler::{Compiler, Header, plain};
use crate::declarations::Declarations;
use crate::error::{Error, Result};
use crate::report::Finding;
use crate::rules::Rules;
use crate::target::Target;
use crate::tree::Tree;

/// What changed between two trees of headers. `Display` gives it as the command prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// The headers that were compared.
    pub headers: Vec<String>,
    /// The changes that break a program built with the old headers, each with its header.
    pub breaking: Vec<(String, Finding)>,
    /// The other changes, each with its header.
    pub compatible: Vec<(String, Finding)>,
}

/// Compares `headers`, each of which must be in one of the trees. Each tree must have one of them.
///
/// A tree is an include directory, or has one as `include/uapi`, `uapi`, `usr/include` or `include`.
pub fn diff(old: &Path, new: &Path, headers: &[String], target: &Target) -> Result<Diff> {
    let headers = names(headers)?;
    let trees = open([old, new], &headers, target)?;
    for name in &headers {
        if trees[0].find(name)?.or(trees[1].find(name)?).is_none() {
            return Err(Error::UnknownHeader(name.clone()));
        }
    }
    compare_trees(&trees, &headers, target)
}

/// As [`diff`], but passes over those of `headers` that neither tree has. Each tree must have the
/// first, or another of them from the same directory.
pub fn diff_available(old: &Path, new: &Path, headers: &[String], target: &Target) -> Result<Diff> {
    let headers = names(headers)?;
    let mut needed = headers.clone();
    needed.retain(|name| Path::new(name).parent() == Path::new(&headers[0]).parent());
    compare_trees(&open([old, new], &needed, target)?, &headers, target)
}

/// Each of `headers` once, in its plain form.
fn names(headers: &[String]) -> Result<Vec<String>> {
    let mut names = headers.iter().map(|name| plain(name)).collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

fn open([old, new]: [&Path; 2], headers: &[String], target: &Target) -> Result<[Tree; 2]> {
    let trees = [Tree::open(old, headers, target)?, Tree::open(new, headers, target)?];
    let empty = match [trees[0].has_any(headers)?, trees[1].has_any(headers)?] {
        [true, true] => return Ok(trees),
        [false, false] => return Err(Error::NothingToCompare(headers.into())),
        [false, true] => old,
        [true, false] => new,
    };
    Err(Error::NoHeaders { tree: empty.into(), headers: headers.into() })
}

fn compare_trees(trees: &[Tree; 2], headers: &[String], target: &Target) -> Result<Diff> {
    let (mut diff, rules) = (Diff::default(), Rules::default());
    for name in headers {
        let header = Header::named(name)?;
        let mut comparison = Comparison::of_old_and_new(&rules);
        match (Side::read(&trees[0], &header, target)?, Side::read(&trees[1], &header, target)?) {
            (Some(old), Some(new)) => compare(&old, &new, &mut comparison),
            (Some(_), None) => comparison.only(Change::Removed, name, "the whole header"),
            (None, Some(_)) => comparison.only(Change::Added, name, "the whole header"),
            (None, None) => continue,
        }
        diff.headers.push(name.clone());
        let mut seen = HashSet::new();
        for (change, finding) in comparison.differences {
            let breaks = matches!(change, Change::Altered | Change::Removed);
            let list = if breaks { &mut diff.breaking } else { &mut diff.compatible };
            list.extend(seen.insert(finding.clone()).then(|| (name.clone(), finding)));
        }
    }
    Ok(diff)
}

struct Side {
    c: Declarations,
    values: BTreeMap<String, i128>,
}

impl Side {
    fn read(tree: &Tree, header: &Header, target: &Target) -> Result<Option<Self>> {
        if tree.find(&header.name)?.is_none() {
            return Ok(None);
        }
        let compiler = Compiler::new(target, std::slice::from_ref(tree), header)?;
        let c = Declarations::read(&compiler)?;
        let values = c.evaluate(&compiler, c.own_constants(), c.own_structs())?;
        Ok(Some(Self { c, values }))
    }
}

fn compare(old: &Side, new: &Side, comparison: &mut Comparison<'_>) {
    // What has moved to an included header is still found, and so is no change.
    for name in old.c.own_structs().union(&new.c.own_structs()) {
        match (old.c.find(name), new.c.find(name)) {
            (Some((_, old)), Some((_, new))) => comparison.types(name, old, new),
            (Some((_, old)), None) => comparison.only(Change::Removed, name, old),
            (None, Some((_, new))) => comparison.only(Change::Added, name, new),
            (None, None) => {}
        }
    }
    for name in old.values.keys().chain(new.values.keys()).collect::<BTreeSet<_>>() {
        let is_alignment = name.starts_with("alignof(");
        match (old.values.get(name), new.values.get(name)) {
            (Some(old), Some(new)) if old != new => {
                comparison.differs(Change::Altered, name, number(*old), number(*new))
            }
            (Some(value), None) if !is_alignment && !new.c.has_constant(name) => {
                // An enumerator is a value that a program may still send. A macro is often a helper
                // for other definitions, and if it mattered, those have changed too.
                let is_enumerator = old.c.types.enumerators.contains_key(name);
                let change = if is_enumerator { Change::Removed } else { Change::Retired };
                comparison.only(change, name, number(*value));
            }
            (None, Some(value)) if !is_alignment && !old.c.has_constant(name) => {
                comparison.only(Change::Added, name, number(*value));
            }
            _ => {}
        }
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for header in &self.headers {
            let lines = [("BREAKS    ", &self.breaking), ("compatible", &self.compatible)]
                .into_iter()
                .flat_map(|(label, list)| {
                    list.iter().map(move |(header, finding)| (header, label, finding))
                });
            let mut lines = lines.filter(|(of, ..)| *of == header).peekable();
            writeln!(f, "{header}{}", if lines.peek().is_none() { ": no change" } else { "" })?;
            lines.try_for_each(|(_, label, finding)| writeln!(f, "  {label}  {finding}"))?;
        }
        write!(f, "changes: {} breaking, {} compatible", self.breaking.len(), self.compatible.len())
    }
}
