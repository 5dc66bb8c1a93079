//! Any crate's bindings against the headers that they mirror.

mod cargo;
mod exports;
mod judge;
mod probe;
mod report;
mod scopes;
mod shape;
mod source;

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use self::cargo::{Features, Package};
use self::exports::Exports;
use self::judge::Pairs;
pub use self::report::BindingsReport;
use crate::accepted::Accepted;
use crate::compiler::{Compiler, Header, plain};
use crate::declarations::Declarations;
use crate::error::{Error, Result};
use crate::finding::{Location, count};
use crate::interface::{Class, Interface, Item, What};
use crate::target::Target;
use crate::tree::{self, Tree};
use crate::types::Type;

/// A comparison of what a crate exports with C headers. The crate needs no change, and nothing
/// that is built is run, so any target will do that has a C compiler and Rust's standard library.
///
/// In a test of the crate itself:
///
/// ```no_run
/// compat_harness::Bindings::new(env!("CARGO_MANIFEST_DIR")).header("linux/kvm.h").assert();
/// ```
///
/// Items are paired by name, with bindgen's habits allowed for. Cargo builds the crate, so its
/// build script and its procedural macros run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bindings {
    dir: PathBuf,
    headers: Vec<PathBuf>,
    search: Vec<PathBuf>,
    features: Features,
    target: Target,
    accepted: Accepted,
    is_strict: bool,
}

impl Bindings {
    /// The crate whose `Cargo.toml` is in `dir`, with its default features, on this machine.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            headers: Vec::new(),
            search: Vec::new(),
            features: Features::default(),
            target: Target::host(),
            accepted: Accepted::default(),
            is_strict: false,
        }
    }

    /// Adds a header, after those added before: the path of a file, or else a name as in `#include`.
    pub fn header(mut self, header: impl Into<PathBuf>) -> Self {
        self.headers.push(header.into());
        self
    }

    /// Searches `dir` for headers, as [`Check::headers`](crate::Check::headers) does.
    pub fn headers(mut self, dir: impl Into<PathBuf>) -> Self {
        self.search.push(dir.into());
        self
    }

    /// Turns on these features of the crate.
    pub fn features(mut self, features: impl IntoIterator<Item: Into<String>>) -> Self {
        self.features.named.extend(features.into_iter().map(Into::into));
        self
    }

    /// Whether to turn on the crate's default features.
    pub fn default_features(mut self, on: bool) -> Self {
        self.features.no_default = !on;
        self
    }

    /// Compiles both sides for `target`.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Sets the mismatches that are no failure.
    pub fn accept(mut self, accepted: Accepted) -> Self {
        self.accepted = accepted;
        self
    }

    /// Whether it is a mismatch too if only one side has an item, or the two only spell it
    /// differently.
    pub fn strict(mut self, strict: bool) -> Self {
        self.is_strict = strict;
        self
    }

    /// Runs the comparison.
    ///
    /// # Errors
    ///
    /// A difference is no error: it is in the report. [`Error::NotACrate`], [`Error::BadCrate`] or
    /// [`Error::MissingTarget`] if the Rust side does not build, and [`Error::NoBindings`] if the
    /// two sides have no name in common. For the headers and the compiler, as
    /// [`Check::run`](crate::Check::run).
    pub fn run(&self) -> Result<BindingsReport> {
        let (header, trees) = self.locate_headers()?;
        let compiler = Compiler::new(&self.target, &trees, &header)?;
        let mut c = Declarations::read(&compiler)?;
        c.widen();
        if let Some(index) = (0..self.search.len()).find(|it| !c.text.trees.contains(it)) {
            return Err(Error::Unread(self.search[index].clone()));
        }
        let package = Package::open(&self.dir, &self.features, &self.target)?;
        let exports = Exports::parse(&package.expand()?)?;

        let names: HashSet<&str> =
            exports.items.iter().flat_map(|it| &it.c_names).map(String::as_str).collect();
        let is_wanted = |class, name: &str| class == Class::Struct || names.contains(name);
        let interface = Interface::of(&c, &compiler, is_wanted)?;
        let typedef = |(name, (at, ty)): (&String, &(Location, Type))| Item {
            name: name.clone(),
            what: What::Typedef(ty.clone()),
            at: Some(at.clone()),
        };
        let enums: Vec<_> = c.types.enums.iter().map(typedef).collect();
        let pairs = Pairs::new(&exports, &c, &interface, &enums);
        let mut report = pairs.judge(&probe::ask(&package, pairs.questions(), c.architecture)?);
        (report.package, report.target) = (package.to_string(), self.target.name().into());
        report.headers.clone_from(&c.text.paths);
        if report.structs + report.constants + report.typedefs + report.functions == 0 {
            let (rust, c) =
                (count(exports.items.len(), "item"), count(interface.own.len(), "item"));
            let what = format!("{package} exports {rust} and the headers declare {c}, none alike");
            return Err(Error::NoBindings(what));
        }
        if self.is_strict {
            for list in [&mut report.missing, &mut report.unmatched, &mut report.notes] {
                report.mismatches.append(list);
            }
        }
        report.accepted = self.accepted.apply(&mut report.mismatches, |finding| finding);
        Ok(report)
    }

    /// Runs the comparison, for a test.
    ///
    /// # Panics
    ///
    /// On a mismatch, and on any error of [`run`](Self::run).
    #[track_caller]
    pub fn assert(&self) {
        match self.run() {
            Ok(report) => assert!(report.is_ok(), "{report}"),
            Err(error) => panic!("{error}"),
        }
    }

    /// The headers as one translation unit, and the trees to search, those that were given first.
    fn locate_headers(&self) -> Result<(Header, Vec<Tree>)> {
        let (mut names, mut roots) = (Vec::new(), self.search.clone());
        for header in &self.headers {
            let (root, name) = split_path(header)?;
            roots.extend(root.filter(|it| !roots.contains(it)));
            names.push(plain(&name.to_string_lossy())?);
        }
        let trees = roots.iter().map(|root| Tree::open(root, &names, &self.target));
        let trees = trees.collect::<Result<Vec<_>>>()?;
        for (header, name) in self.headers.iter().zip(&names).filter(|it| it.0.is_file()) {
            let Some((_, found)) = tree::locate(&trees, name)? else { continue };
            if found.canonicalize().ok() != header.canonicalize().ok() {
                return Err(Error::Hidden { path: header.clone(), by: found });
            }
        }
        let name = names.pop().ok_or_else(|| Error::NoBindings("no header was given".into()))?;
        Ok((Header { name, after: names, ..Header::default() }, trees))
    }
}

/// The include directory of a header that is given by its path, and its name there.
fn split_path(header: &Path) -> Result<(Option<PathBuf>, PathBuf)> {
    if !header.is_file() {
        let is_path = header.is_absolute() || header.starts_with("..");
        let missing = || Error::unusable(header, "there is no such file");
        return if is_path { Err(missing()) } else { Ok((None, header.into())) };
    }
    let absolute = path::absolute(header).map_err(|cause| Error::unusable(header, cause))?;
    let dir = absolute.parent().unwrap_or(&absolute);
    let dir = dir.canonicalize().map_err(|cause| Error::unusable(dir, cause))?;
    let is_root = |it: &&Path| it.ends_with("include") || it.ends_with("uapi");
    let root = dir.ancestors().find(is_root).unwrap_or(&dir);
    let name = dir.strip_prefix(root).unwrap_or(&dir).join(header.file_name().unwrap_or_default());
    // A cross compiler searches that anyway, but after its own C library's headers.
    Ok(((root != Path::new("/usr/include")).then(|| root.into()), name))
}
