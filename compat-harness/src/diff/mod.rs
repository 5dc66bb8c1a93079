//! One tree of headers against another, or against a snapshot of it.

mod constants;
mod items;
mod moved;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::Path;

use self::items::Versions;
use crate::accepted::{Acceptance, Accepted};
use crate::compare::Change;
use crate::error::{Error, Result};
use crate::finding::{Finding, count, once};
use crate::interface::{Class, Item};
use crate::snapshot::{Snapshot, selectors};
use crate::target::Target;
use crate::tree::Tree;

/// What changed between two trees of headers. `Display` gives it as the command prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "a diff may hold breaking changes"]
#[non_exhaustive]
pub struct Diff {
    /// The headers that were compared.
    pub headers: Vec<String>,
    /// The number of the old headers' structs and unions.
    pub structs: usize,
    /// The number of their constants.
    pub constants: usize,
    /// The changes that break a program built with the old headers, each with its header.
    pub breaking: Vec<(String, Finding)>,
    /// The other changes, each with its header.
    pub compatible: Vec<(String, Finding)>,
    /// The breaking changes that were accepted.
    pub accepted: Acceptance,
}

/// Compares the trees `old` and `new`.
///
/// Each of `headers` is a name as in `#include`, a directory such as `rdma`, or a pattern with `*`.
/// One of the trees must have it, and each tree must have one of them. A tree is an include
/// directory, or has one as `include/uapi`, `uapi`, `usr/include` or `include`.
///
/// ```
/// use compat_harness::{Target, diff};
///
/// let [old, new] = [tempfile::tempdir()?, tempfile::tempdir()?];
/// std::fs::write(old.path().join("op.h"), "enum { OP_READ, OP_WRITE, OP_MAX };")?;
/// std::fs::write(new.path().join("op.h"), "enum { OP_READ, OP_FLUSH, OP_WRITE, OP_MAX };")?;
/// let diff = diff(old.path(), new.path(), &["op.h".into()], &Target::host())?;
/// assert_eq!(diff.breaking.len(), 1);
/// assert_eq!(diff.breaking[0].1.to_string(), "OP_WRITE: 1 in OLD, 2 in NEW");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// [`Error::NothingToCompare`], [`Error::NoHeaders`] or [`Error::UnknownHeader`] if the trees lack
/// the headers, and [`Error::NoDeclarations`] if those declare nothing. For the trees and the
/// compiler, as [`Check::run`](crate::Check::run).
pub fn diff(old: &Path, new: &Path, headers: &[String], target: &Target) -> Result<Diff> {
    let headers = selectors(headers)?;
    let trees = [Tree::open(old, &headers, target)?, Tree::open(new, &headers, target)?];
    match [trees[0].has_any(&headers)?, trees[1].has_any(&headers)?] {
        [true, true] => {}
        [false, false] => return Err(Error::NothingToCompare(headers)),
        [in_old, _] => {
            return Err(Error::NoHeaders { tree: if in_old { new } else { old }.into(), headers });
        }
    }
    for name in &headers {
        if trees[0].select(name)?.is_empty() && trees[1].select(name)?.is_empty() {
            return Err(Error::UnknownHeader(name.clone()));
        }
    }
    let (old, _) = Snapshot::take(&trees[0], &headers, target, |_, _| false)?;
    against(&old, &trees[1], &headers, target)
}

/// Compares `old` with what `selectors` select of `tree`.
pub(crate) fn against(
    old: &Snapshot,
    tree: &Tree,
    selectors: &[String],
    target: &Target,
) -> Result<Diff> {
    let known: HashSet<_> = old.items().map(Item::key).collect();
    // A struct of another header may be an old one under a new name.
    let is_wanted = |class, name: &str| class == Class::Struct || known.contains(&(class, name));
    let (new, machine) = Snapshot::take(tree, selectors, target, is_wanted)?;
    if known.is_empty() && new.items().next().is_none() {
        return Err(Error::NoDeclarations(selectors.into()));
    }
    let found = new.headers.values().flat_map(|it| it.included.iter().chain(&it.own));
    let found: BTreeMap<_, _> = found.map(|item| (item.key(), item)).collect();
    let lost: Vec<_> = old.items().filter(|item| !found.contains_key(&item.key())).collect();
    let moved = moved::search(tree, &lost, target)?;
    let versions = Versions { known: &known, found: &found, moved: &moved, machine };

    let (structs, constants) = old.counts();
    let (mut diff, mut is_first) = (Diff { structs, constants, ..Diff::default() }, once());
    let mut names = BTreeSet::from_iter(old.headers.keys());
    names.extend(new.headers.keys());
    for name in names {
        for (change, finding) in versions.header(name, old.headers.get(name), new.headers.get(name))
        {
            let breaks = matches!(change, Change::Altered | Change::Removed);
            let list = if breaks { &mut diff.breaking } else { &mut diff.compatible };
            list.extend(is_first(&finding).then(|| (name.clone(), finding)));
        }
        diff.headers.push(name.clone());
    }
    // Those that were named come first, in the order in which they were.
    diff.headers
        .sort_by_key(|name| selectors.iter().position(|it| it == name).unwrap_or(usize::MAX));
    Ok(diff)
}

impl Diff {
    /// Whether no change breaks the ABI, but for those that were accepted.
    pub fn is_ok(&self) -> bool {
        self.breaking.is_empty()
    }

    /// Moves the breaking changes that `accepted` names to [`accepted`](Self::accepted).
    pub fn accept(mut self, accepted: &Accepted) -> Self {
        let Acceptance { findings, unused } = accepted.apply(&mut self.breaking, |it| &it.1);
        self.accepted.findings.extend(findings);
        self.accepted.unused.extend(unused);
        self
    }

    fn summary(&self) -> String {
        let accepted = match self.accepted.findings.len() {
            0 => String::new(),
            accepted => format!(", {accepted} accepted"),
        };
        format!(
            "{}, {}, {}; changes: {} breaking, {} compatible{accepted}",
            count(self.headers.len(), "header"),
            count(self.structs, "struct"),
            count(self.constants, "constant"),
            self.breaking.len(),
            self.compatible.len()
        )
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
            let quiet = if self.accepted.findings.is_empty() { ": no change" } else { "" };
            writeln!(f, "{header}{}", if lines.peek().is_none() { quiet } else { "" })?;
            lines.try_for_each(|(_, label, finding)| writeln!(f, "  {label}  {finding}"))?;
        }
        write!(f, "{}{}", self.accepted, self.summary())
    }
}
