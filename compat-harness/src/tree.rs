//! The trees of headers that the user names, and the proof that the compiler read them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::rules::matches;
use crate::target::Target;

/// Where a tree may keep its headers. A kernel's `include` has internal headers under the names of
/// exported ones, so `uapi` comes first.
const LAYOUTS: [&str; 5] = ["include/uapi", "uapi", "", "usr/include", "include"];

/// A header that only a whole copy of a kernel's directory has, and a directory that the tree must
/// then supply alone. Any other tree is a few edited headers, laid over the system's.
const WHOLE: [(&str, &str); 3] =
    [("linux/types.h", "linux/"), ("linux/types.h", "rdma/"), ("rdma/rdma_netlink.h", "rdma/")];

/// What a kernel's `uapi` includes without having it.
const NOT_IN_UAPI: [&str; 3] = ["linux/version.h", "linux/compiler.h", "linux/compiler_types.h"];

/// An include directory, or a tree that has one.
#[derive(Debug)]
pub(crate) struct Tree {
    /// As the user gave it.
    pub name: PathBuf,
    /// The include directory, and then the one with the target's `asm/` if that lies apart.
    pub dirs: Vec<PathBuf>,
    /// The version of a kernel's source, which has no `<linux/version.h>`.
    pub linux: Option<(u64, u64)>,
    /// The `arch` directory of a kernel's source.
    pub architectures: Option<PathBuf>,
}

impl Tree {
    /// Finds the directory of `name` that has any of `headers`, or else takes `name` itself.
    pub(crate) fn open(name: &Path, headers: &[String], target: &Target) -> Result<Self> {
        let root = path::absolute(name).ok().filter(|root| root.is_dir());
        let root = root.ok_or_else(|| Error::NotADirectory(name.into()))?;
        let mut include = root.clone();
        'search: for layout in LAYOUTS.map(Path::new) {
            for header in headers {
                if !select(&root, layout, header)?.is_empty() {
                    include.extend(layout);
                    break 'search;
                }
            }
        }
        let real = include.canonicalize().ok().filter(|it| it.ends_with("include/uapi"));
        let source = real.as_deref().and_then(|it| it.ancestors().nth(2));
        let arch = match source {
            Some(source) => {
                Some(source.join("arch").join(target.kernel_arch()).join("include/uapi"))
            }
            None => target.multiarch()?.map(|name| include.join(name)),
        };
        let dirs = [include].into_iter().chain(arch.filter(|dir| dir.is_dir())).collect();
        let (linux, architectures) = (source.and_then(version), source.map(|it| it.join("arch")));
        Ok(Self { name: name.into(), dirs, linux, architectures })
    }

    /// The names of its headers that `selector` means: one, those under a directory, or those that
    /// match a pattern.
    pub(crate) fn select(&self, selector: &str) -> Result<BTreeSet<String>> {
        let each = self.dirs.iter().map(|dir| select(dir, "".as_ref(), selector));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Its file for `#include <header>`.
    pub(crate) fn find(&self, header: &str) -> Result<Option<PathBuf>> {
        self.dirs.iter().find_map(|dir| file(dir, header.as_ref()).transpose()).transpose()
    }

    /// Whether it has any of `headers`.
    pub(crate) fn has_any(&self, headers: &[String]) -> Result<bool> {
        headers.iter().try_fold(false, |found, it| Ok(found || !self.select(it)?.is_empty()))
    }

    fn must_have(&self, header: &str) -> bool {
        let is_whole = |(mark, dir): &(&str, &str)| {
            header.starts_with(dir) && self.dirs[0].join(mark).exists()
        };
        !NOT_IN_UAPI.contains(&header) && WHOLE.iter().any(is_whole)
    }
}

/// The file `name` under `dir`. The compiler passes over a dangling link or a directory in silence,
/// and takes the next header of that name, so those are errors.
fn file(dir: &Path, name: &Path) -> Result<Option<PathBuf>> {
    let mut path = dir.to_path_buf();
    for part in name {
        path.push(part);
        let Err(error) = path.metadata() else { continue };
        return match (fs::read_link(&path), error.kind()) {
            (Ok(to), _) => Err(Error::unusable(
                path,
                format_args!("it is a dangling link to {}", to.display()),
            )),
            (_, io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            _ => Err(Error::unusable(path, error)),
        };
    }
    if path.is_file() { Ok(Some(path)) } else { Err(Error::unusable(path, "it is not a file")) }
}

/// The headers of `root`'s include directory `layout` that `selector` means.
fn select(root: &Path, layout: &Path, selector: &str) -> Result<Vec<String>> {
    let (include, is_pattern) = (root.join(layout), selector.contains('*'));
    if !is_pattern && (selector.ends_with(".h") || !include.join(selector).is_dir()) {
        return Ok(file(root, &layout.join(selector))?
            .map(|_| selector.into())
            .into_iter()
            .collect());
    }
    let dir = match selector.split_once('*') {
        Some((start, _)) => start.rsplit_once('/').unwrap_or_default().0,
        None => selector,
    };
    let mut names = Vec::new();
    for path in headers_under(&include.join(dir)) {
        let name = path.strip_prefix(&include).unwrap_or(&path).to_string_lossy();
        if !is_pattern || matches(selector, &name) {
            file(root, &layout.join(&*name))?;
            names.push(name.into());
        }
    }
    Ok(names)
}

/// Each `*.h` under `dir`, with links followed. One that dangles is listed too.
pub(crate) fn headers_under(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
    let paths = entries.filter_map(|entry| match entry {
        Ok(entry) => Some(entry.into_path()),
        Err(error) => error.path().map(Into::into),
    });
    paths.filter(|path| path.extension().is_some_and(|it| it == "h"))
}

/// The version at the top of a kernel's Makefile.
fn version(source: &Path) -> Option<(u64, u64)> {
    let makefile = fs::read_to_string(source.join("Makefile")).ok()?;
    let number = |name| {
        let mut settings = makefile.lines().filter_map(|line| line.split_once('='));
        settings.find(|it| it.0.trim() == name)?.1.trim().parse().ok()
    };
    number("VERSION").zip(number("PATCHLEVEL"))
}

/// The first of `trees` that has `header`, by index, and its file.
pub(crate) fn locate(trees: &[Tree], header: &str) -> Result<Option<(usize, PathBuf)>> {
    let found = |(index, tree): (usize, &Tree)| {
        tree.find(header).map(|file| Some((index, file?))).transpose()
    };
    trees.iter().enumerate().find_map(found).transpose()
}

/// What the preprocessor did for one header.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    /// Every file that it opened, as it spells them.
    pub files: BTreeSet<PathBuf>,
    /// Every `#include`: the file that it is in, unless that is our own source, and its operand.
    pub includes: BTreeSet<(Option<PathBuf>, String)>,
}

impl Reading {
    /// The compiler's spelling of `file`, if it opened that.
    pub(crate) fn spelling(&self, file: &Path) -> Option<&PathBuf> {
        self.files.get(file).or_else(|| {
            let real = file.canonicalize().ok()?;
            self.files.iter().find(|it| it.canonicalize().is_ok_and(|it| it == real))
        })
    }

    /// Fails unless each include came from the first of `trees` that has it, or should have it.
    /// Returns the indices of the trees that gave a file. `own` is a header that we wrote ourselves.
    pub(crate) fn prove(&self, trees: &[Tree], own: Option<&str>) -> Result<BTreeSet<usize>> {
        // The compiler may spell a file by where a link leads, which is outside its tree.
        let (mut homes, mut elsewhere) = (BTreeMap::new(), Vec::new());
        for (from, operand) in &self.includes {
            let header = operand.trim_matches(['<', '>', '"']);
            let beside =
                from.as_deref().and_then(Path::parent).filter(|_| operand.starts_with('"'));
            let is_beside = beside.map(|dir| file(dir, header.as_ref())).transpose()?.flatten();
            if own == Some(header) || is_beside.is_some() {
                continue;
            }
            let Some((index, path)) = locate(trees, header)? else {
                elsewhere.push((from, header));
                continue;
            };
            let Some(spelling) = self.spelling(&path) else {
                let instead = self.files.iter().find(|it| it.ends_with(header));
                let instead = instead.cloned().unwrap_or_else(|| "another file".into());
                return Err(Error::Shadowed { path, instead });
            };
            homes.insert(spelling, index);
        }
        // The system's own headers may want what a tree of another age never had.
        elsewhere.retain(|(from, _)| from.as_ref().is_none_or(|it| homes.contains_key(it)));
        for (_, header) in elsewhere {
            if let Some(tree) = trees.iter().find(|it| it.must_have(header)) {
                return Err(Error::Incomplete { tree: tree.name.clone(), header: header.into() });
            }
        }
        Ok(homes.into_values().collect())
    }
}
