//! Rust against C.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{panic, thread};

use compat_probe::Abi;

use crate::bytes::CBytes;
use crate::compare::{Change, Comparison, Sides};
use crate::compiler::Compiler;
use crate::declarations::Declarations;
use crate::error::{Error, Result};
use crate::finding::{Finding, once};
use crate::listing::{Listing, Probe};
use crate::report::{Coverage, Report};
use crate::target::Target;
use crate::tree::Tree;
use crate::value::number;

/// A comparison of Rust with C, and its settings.
///
/// ```
/// use compat_harness::{Check, describe};
/// use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian::U16};
///
/// #[derive(Default, FromBytes, IntoBytes, Immutable)]
/// #[repr(C)]
/// struct Listen {
///     backlog: u32,
///     port: U16,
///     reserved: u16,
/// }
/// describe!(Listen = "widget_listen" { backlog: u32, port: U16, reserved: u16 });
///
/// # let include = tempfile::tempdir()?;
/// # std::fs::write(include.path().join("widget.h"), "#include <linux/types.h>
/// # #define WIDGET_VERSION 3
/// # struct widget_listen { __u32 backlog; __be16 port; __u16 reserved; };
/// # struct widget_debug { int level; };")?;
/// let report = Check::new().headers(include.path()).run(|abi| {
///     abi.header("widget.h")
///         .record::<Listen>()
///         .constant("WIDGET_VERSION", 3)
///         .exempt("widget_debug", "only the driver's own tools use it");
/// })?;
/// assert!(report.is_ok(), "{report}");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Check {
    target: Target,
    search: Vec<PathBuf>,
    allow_additions: bool,
}

/// What C says of one listing, before Rust has seen C's bytes.
struct Answer {
    c: Declarations,
    values: BTreeMap<String, i128>,
    bytes: CBytes,
    /// Why the encodings have no bytes. A header that differs from Rust may well be the cause.
    broken: Option<Error>,
}

impl Check {
    /// A check on this machine, against its installed headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Searches `dir` for headers, after the directories added before and ahead of the system's.
    ///
    /// It is an include directory, or has one as `include/uapi`, `uapi`, `usr/include` or `include`.
    /// The check fails unless it was read: if it has no header that is needed, if the compiler
    /// takes another in place of one that it has, or if it is a kernel's and lacks one.
    pub fn headers(mut self, dir: impl Into<PathBuf>) -> Self {
        self.search.push(dir.into());
        self
    }

    /// Builds and runs the C side for `target`, which must be the target of the Rust side.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Takes every header as newer than the list, so that what it merely adds is no failure.
    pub fn allow_additions(mut self, allow: bool) -> Self {
        self.allow_additions = allow;
        self
    }

    /// Checks what `list` lists. It is called twice, and must list the same both times.
    ///
    /// # Errors
    ///
    /// A difference is no error: it is in the report.
    ///
    /// | [`Error`] | Cause |
    /// |---|---|
    /// | `CannotStart`, `Failed` | the compiler or the emulator is missing, or a program has failed |
    /// | `MissingHeader`, `BadHeader`, `BadProgram` | a header is missing, or C does not compile |
    /// | `NotADirectory`, `Unread`, `Incomplete`, `Shadowed`, `Hidden` | a [directory of headers](Self::headers) was not read as given |
    /// | `NoHeader`, `InvalidName` | the list does not start with a header, or has a name that is not C's |
    /// | `Scratch` | there is no room for temporary files |
    pub fn run(&self, list: impl Fn(&mut Abi<'_>)) -> Result<Report> {
        self.check(Probe::Function(&list))
    }

    /// Checks what the program `probe`, built for the target, lists.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), and [`Error::Unreadable`] if the output is no probe's.
    pub fn run_program(&self, probe: &Path) -> Result<Report> {
        self.check(Probe::Program(probe, &self.target))
    }

    fn check(&self, probe: Probe<'_>) -> Result<Report> {
        let listings = probe.list(&[])?;
        let installed = listings.iter().map(|it| &it.header).filter(|it| it.source.is_none());
        let headers: Vec<_> = installed.map(|it| it.name.clone()).collect();
        let open = |dir: &PathBuf| Tree::open(dir, &headers, &self.target);
        let trees = &self.search.iter().map(open).collect::<Result<Vec<_>>>()?;
        let answers = thread::scope(|scope| {
            let threads: Vec<_> =
                listings.iter().map(|listing| scope.spawn(|| self.ask_c(listing, trees))).collect();
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|p| panic::resume_unwind(p))
            };
            threads.into_iter().map(join).collect::<Result<Vec<_>>>()
        })?;
        all_read(trees, headers, &answers)?;

        let mut c_bytes: Vec<&[u8]> = Vec::new();
        for (slot, bytes) in
            listings.iter().zip(&answers).flat_map(|(rust, answer)| answer.bytes.slots(rust))
        {
            c_bytes.resize(c_bytes.len().max(slot + 1), &[]);
            c_bytes[slot] = bytes;
        }
        let listings = probe.list(&c_bytes)?;

        let mut report = Report { target: self.target.name().into(), ..Report::default() };
        report.coverage = coverage(&listings, &answers);
        let mut broken = None;
        for (rust, answer) in listings.iter().zip(answers) {
            let path = answer.c.text.paths.last().filter(|_| rust.header.source.is_none());
            report.headers.extend(path.cloned());
            let differences = compare(rust, &answer, &mut report);
            self.judge(rust, &answer.c, differences, &mut report);
            answer.bytes.compare(rust, &mut report);
            broken = broken.or(answer.broken);
        }
        match broken {
            Some(error) if report.is_ok() => return Err(error),
            Some(_) => {
                let detail = "not compared, since their C code does not compile with these headers";
                report.mismatches.push(Finding::new("encodings", detail.into()));
            }
            None => {}
        }
        for findings in
            [&mut report.mismatches, &mut report.additions, &mut report.absent, &mut report.exempt]
        {
            findings.retain(once());
        }
        Ok(report)
    }

    fn ask_c(&self, rust: &Listing, trees: &[Tree]) -> Result<Answer> {
        let compiler = Compiler::new(&self.target, trees, &rust.header)?;
        let c = Declarations::read(&compiler)?;
        let mut constants = c.own_constants();
        constants.extend(rust.constants.iter().map(|(name, _)| c_constant(name, rust, &c)));
        constants.retain(|name| c.has_constant(name));
        let alignments = rust.structs.iter().filter_map(|record| c.alignment(&record.name));
        let answers =
            c.evaluate(&compiler, alignments.chain(constants.into_iter().map(Into::into)))?;
        let integers =
            answers.into_iter().filter_map(|(it, (_, value))| Some((it, value?.integer()?)));
        let values = integers.collect();
        let mut bytes = CBytes::of_records(&compiler, rust, &c)?;
        let broken = match bytes.add_encodings(&compiler, rust, &c) {
            Err(error @ Error::BadProgram { .. }) => Some(error),
            other => other.map(|()| None)?,
        };
        Ok(Answer { c, values, bytes, broken })
    }

    /// Sorts the differences into the report.
    fn judge(
        &self,
        rust: &Listing,
        c: &Declarations,
        differences: Vec<(Change, Finding)>,
        report: &mut Report,
    ) {
        let newer = self.allow_additions
            || c.text.newer
            || rust.newer_if.as_ref().is_some_and(|name| c.has_constant(name));
        let listed = rust.structs.iter().map(|record| &record.name);
        let listed: HashSet<_> =
            listed.chain(rust.encodings.iter().map(|encoding| &encoding.name)).collect();
        for (change, finding) in differences {
            let because = |reason: &str| Finding::new(&finding.subject, reason.into());
            let optional = rust.rules.optional.get(&finding.subject);
            match (change, rust.rules.exempt.get(&finding.subject), optional) {
                (Change::Added, ..) if listed.contains(&finding.subject) => {}
                (_, Some(reason), _) => report.exempt.push(because(reason)),
                (Change::Removed | Change::Retired, _, Some(reason)) => {
                    report.absent.push(because(reason))
                }
                (Change::Added, ..) if newer => report.additions.push(finding),
                _ => report.mismatches.push(finding),
            }
        }
    }
}

/// Fails unless one of `trees` had one of `headers`, and each of them gave some file.
fn all_read(trees: &[Tree], headers: Vec<String>, answers: &[Answer]) -> Result<()> {
    let has_any =
        trees.iter().try_fold(false, |any, it| it.has_any(&headers).map(|it| any || it))?;
    if let Some(tree) = trees.first().filter(|_| !has_any && !headers.is_empty()) {
        return Err(Error::NoHeaders { tree: tree.name.clone(), headers });
    }
    let is_read = |index| answers.iter().any(|it| it.c.text.trees.contains(&index));
    match (0..trees.len()).find(|index| !is_read(*index)) {
        Some(index) => Err(Error::Unread(trees[index].name.clone())),
        None => Ok(()),
    }
}

/// C's name for the constant that Rust calls `name`.
fn c_constant<'a>(name: &'a str, rust: &'a Listing, c: &Declarations) -> &'a str {
    rust.rules.aliases.get(name).filter(|_| !c.has_constant(name)).map_or(name, String::as_str)
}

/// Compares and counts the layouts and the constants, and looks for what Rust left out.
fn compare(
    rust: &Listing,
    Answer { c, values, .. }: &Answer,
    report: &mut Report,
) -> Vec<(Change, Finding)> {
    let mut comparison = Comparison::new(Sides::Record, &rust.rules);
    let (mut structs, mut constants) = (c.own_structs(), c.own_constants());

    for record in &rust.structs {
        structs.remove(record.name.as_str());
        comparison.at = c.types.structs.get(&record.name).map(|it| it.at.clone());
        let Some((_, ty)) = c.find(&record.name) else {
            comparison.only(Change::Removed, &record.name, &record.ty);
            continue;
        };
        report.structs += 1;
        if rust.rules.prefixes.contains(&record.name) {
            comparison.types(&record.name, &record.ty, &ty.cut_to(&record.ty));
            continue;
        }
        comparison.types(&record.name, &record.ty, ty);
        let align = c.alignment(&record.name).and_then(|it| values.get(&it));
        if let Some(align) = align.filter(|align| **align != record.align as i128) {
            let subject = format!("alignof({})", record.name);
            comparison.differs(Change::Altered, &subject, record.align, align);
        }
    }
    comparison.at = None;
    for (name, value) in &rust.constants {
        let c_name = c_constant(name, rust, c);
        constants.remove(c_name);
        let Some(&c_value) = values.get(c_name) else {
            if c.has_constant(c_name) {
                comparison.differs(Change::Altered, name, number((*value).into()), "no integer");
            } else {
                comparison.only(Change::Removed, name, number((*value).into()));
            }
            continue;
        };
        report.constants += 1;
        // An enumerator such as `1 << 31` is a negative `int`, and the same bits as Rust's `u32`.
        let as_u32 = i32::try_from(c_value).map(|value| u64::from(value as u32));
        if c_value as u64 != *value && as_u32 != Ok(*value) {
            comparison.differs(Change::Altered, name, number((*value).into()), number(c_value));
        }
    }
    if !rust.partial {
        for (name, (_, ty)) in structs.into_iter().filter_map(|name| Some((name, c.find(name)?))) {
            comparison.only(Change::Added, name, ty);
        }
        for (name, value) in
            constants.into_iter().filter_map(|name| Some((name, values.get(name)?)))
        {
            comparison.only(Change::Added, name, number(*value));
        }
    }
    comparison.differences
}

/// What each installed header declares, and how much of that is listed under any header.
fn coverage(listings: &[Listing], answers: &[Answer]) -> Vec<Coverage> {
    let all = || listings.iter().zip(answers).filter(|(rust, _)| rust.header.source.is_none());
    let structs: HashSet<_> = all().flat_map(|it| &it.0.structs).map(|it| &*it.name).collect();
    let constants: HashSet<_> = all()
        .flat_map(|(rust, answer)| {
            rust.constants.iter().map(|it| c_constant(&it.0, rust, &answer.c))
        })
        .collect();
    let share = |own: BTreeSet<&str>, listed: &HashSet<&str>| {
        (own.iter().filter(|name| listed.contains(*name)).count(), own.len())
    };
    let of = |(rust, Answer { c, values, .. }): (&Listing, &Answer)| {
        let mut integers = c.own_constants();
        integers.retain(|name| values.contains_key(*name));
        Coverage {
            header: rust.header.name.clone(),
            structs: share(c.own_structs(), &structs),
            constants: share(integers, &constants),
        }
    };
    all().map(of).collect()
}
