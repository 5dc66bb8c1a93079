//! A snapshot of headers in a file, to commit and to verify later headers against.

mod file;
mod lines;
mod notation;

use std::io::Write;
use std::path::Path;
use std::{fmt, fs, io};

use crate::accepted::Accepted;
use crate::diff::{self, Diff};
use crate::error::{Error, Result};
use crate::finding::count;
use crate::snapshot::{Snapshot, selectors};
use crate::target::Target;
use crate::tree::Tree;

/// What some headers declare for one target, and the later changes that have been accepted.
///
/// `Display` says how much it holds.
///
/// ```
/// use compat_harness::{Baseline, Target};
///
/// let dir = tempfile::tempdir()?;
/// let (include, file) = (dir.path(), dir.path().join("abi.toml"));
/// std::fs::write(include.join("port.h"), "struct port { short lid; };")?;
/// Baseline::take(include, &["port.h".into()], &Target::host())?.write(&file)?;
///
/// std::fs::write(include.join("port.h"), "struct port { int lid; };")?;
/// let diff = Baseline::read(&file)?.verify(include)?;
/// assert_eq!(diff.breaking[0].1.to_string(), "port.lid: i16 in OLD, i32 in NEW");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Baseline {
    target: Target,
    selectors: Vec<String>,
    pointer_size: usize,
    accepted: Accepted,
    snapshot: Snapshot,
}

impl Baseline {
    /// Reads `headers` from `tree`, both as for [`diff`](crate::diff()). The tree must have each.
    ///
    /// # Errors
    ///
    /// [`Error::NotInTree`] if it lacks one, and [`Error::NoDeclarations`] if they declare nothing.
    /// For the tree and the compiler, as [`Check::run`](crate::Check::run).
    pub fn take(tree: &Path, headers: &[String], target: &Target) -> Result<Self> {
        let selectors = selectors(headers)?;
        let tree = Tree::open(tree, &selectors, target)?;
        for selector in &selectors {
            if tree.select(selector)?.is_empty() {
                return Err(Error::NotInTree { tree: tree.name, header: selector.clone() });
            }
        }
        let (snapshot, machine) = Snapshot::take(&tree, &selectors, target, |_, _| false)?;
        if snapshot.items().next().is_none() {
            return Err(Error::NoDeclarations(selectors));
        }
        let (pointer_size, accepted) = (machine.pointer_size, Accepted::default());
        Ok(Self { target: target.clone(), selectors, pointer_size, accepted, snapshot })
    }

    /// Reads a file that [`write`](Self::write) made, in this release or an earlier one.
    ///
    /// # Errors
    ///
    /// [`Error::Unusable`] if the file cannot be read, is no baseline, or is of a later version.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = fs::read_to_string(path).map_err(|cause| Error::unusable(path, cause))?;
        file::parse(&text).map_err(|cause| Error::unusable(path, cause))
    }

    /// Writes it whole or not at all. A baseline that is there keeps its accepted differences and
    /// their comments.
    ///
    /// # Errors
    ///
    /// [`Error::Unwritable`] if the file cannot be written, or is neither empty nor a baseline.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let given = path.as_ref();
        let path = given.canonicalize().unwrap_or_else(|_| given.into());
        let write = || -> Result<(), Box<dyn std::error::Error>> {
            let earlier = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
                text => text?,
            };
            let text = file::print(self, &earlier)?;
            let dir = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
            fs::create_dir_all(dir)?;
            let mut file = tempfile::Builder::new().make_in(dir, |it| fs::File::create_new(it))?;
            file.write_all(text.as_bytes())?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(|cause| Error::unwritable(given, cause))
    }

    /// Compares the same headers of `tree` with it, on its target. The baseline is `OLD`.
    ///
    /// # Errors
    ///
    /// For the tree and the compiler, as [`Check::run`](crate::Check::run). A change is no error:
    /// it is in the diff.
    pub fn verify(&self, tree: &Path) -> Result<Diff> {
        let Self { target, selectors, accepted, snapshot, .. } = self;
        let tree = Tree::open(tree, selectors, target)?;
        Ok(diff::against(snapshot, &tree, selectors, target)?.accept(accepted))
    }

    /// The target that it was taken for, with the macros that were defined.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The headers as they were asked for, with any directory and pattern.
    pub fn selection(&self) -> &[String] {
        &self.selectors
    }

    /// The names of its headers.
    pub fn headers(&self) -> impl Iterator<Item = &str> {
        self.snapshot.headers.keys().map(String::as_str)
    }

    /// The number of its structs and unions.
    pub fn structs(&self) -> usize {
        self.snapshot.counts().0
    }

    /// The number of its constants.
    pub fn constants(&self) -> usize {
        self.snapshot.counts().1
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (structs, constants) =
            (count(self.structs(), "struct"), count(self.constants(), "constant"));
        let headers = count(self.snapshot.headers.len(), "header");
        write!(f, "{}: {headers}, {structs}, {constants}", self.target.triple())
    }
}
