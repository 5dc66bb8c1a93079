//! Building and running C that includes one header.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::target::Target;
use crate::tree::Tree;

/// The name of every file that is compiled.
pub(crate) const SOURCE: &str = "compat-harness.c";

/// What the uapi headers of a kernel's source tree use, until `make headers_install` cleans them.
const ANNOTATIONS: &str = "\
#define __attribute_const__
#define __force
#define __iomem
#define __packed __attribute__((packed))
#define __user
";

/// How the compiler and the linker say that they could not write a file.
const NO_ROOM: [(&str, io::ErrorKind); 4] = [
    ("No space left on device", io::ErrorKind::StorageFull),
    ("Disk quota exceeded", io::ErrorKind::QuotaExceeded),
    ("File size limit exceeded", io::ErrorKind::FileTooLarge),
    ("File too large", io::ErrorKind::FileTooLarge),
];

/// A header, and what it takes to include it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    pub name: String,
    /// Its text, if it is not installed.
    pub source: Option<String>,
    pub after: Vec<String>,
    pub as_of_linux: Option<(u64, u64)>,
}

impl Header {
    pub(crate) fn named(name: &str) -> Result<Self> {
        Ok(Self { name: plain(name)?, ..Self::default() })
    }

    /// The headers to include, this one last.
    pub(crate) fn includes(&self) -> impl Iterator<Item = &String> {
        self.after.iter().chain([&self.name])
    }
}

/// A header's name without any `./` or doubled slash, if it is safe to put in an `#include`.
pub(crate) fn plain(name: &str) -> Result<String> {
    normalised(name, "")
}

/// As [`plain`], for a name that may `also` have these characters.
pub(crate) fn normalised(name: &str, also: &str) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-+.".contains(c) || also.contains(c);
    let parts: Vec<_> = name.split('/').filter(|part| !["", "."].contains(part)).collect();
    let is_plain = |part: &&str| *part != ".." && part.chars().all(is_allowed);
    if parts.is_empty() || name.starts_with('/') || !parts.iter().all(is_plain) {
        let what = "header name; give it as `#include` would, like rdma/ib_user_sa.h";
        return Err(Error::InvalidName { what, name: name.into() });
    }
    Ok(parts.join("/"))
}

/// The compiler's complaints.
pub(crate) struct Diagnostics(pub String);

/// An error if the compiler could not be asked, and otherwise its verdict.
pub(crate) type Compiled<T> = Result<Result<T, Diagnostics>>;

/// A compiler, with a scratch directory of its own.
pub(crate) struct Compiler<'a> {
    target: &'a Target,
    pub trees: &'a [Tree],
    pub header: &'a Header,
    dir: TempDir,
}

impl<'a> Compiler<'a> {
    /// `trees` are searched before any other headers.
    pub(crate) fn new(target: &'a Target, trees: &'a [Tree], header: &'a Header) -> Result<Self> {
        let compiler = Self { target, trees, header, dir: tempfile::tempdir()? };
        compiler.write("fallback/linux/compiler_types.h", ANNOTATIONS)?;
        compiler.write("fallback/linux/compiler.h", ANNOTATIONS)?;
        if let Some(source) = &header.source {
            compiler.write(&format!("own/{}", header.name), source)?;
        }
        Ok(compiler)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        // One level at a time, so that a scratch directory that was removed does not come back.
        let mut dir = self.dir.path().to_owned();
        for part in Path::new(name).parent().into_iter().flatten() {
            dir.push(part);
            if !dir.is_dir() {
                fs::create_dir(&dir)?;
            }
        }
        Ok(fs::write(self.dir.path().join(name), text)?)
    }

    /// Puts the trees first. `-I` would not: the compiler ignores it for a directory such as
    /// `/usr/include`, which it searches anyway, but later.
    fn search_trees(&self, cc: &mut Command) {
        if self.trees.is_empty() {
            return;
        }
        for dir in self.trees.iter().flat_map(|tree| &tree.dirs) {
            cc.arg("-isystem").arg(dir);
        }
        // `CPATH` comes before `-isystem`, and `C_INCLUDE_PATH` after it.
        let lists = ["CPATH", "C_INCLUDE_PATH"].into_iter().filter_map(env::var_os);
        let lists: Vec<_> = lists.filter(|list| !list.is_empty()).collect();
        cc.env_remove("CPATH").env("C_INCLUDE_PATH", lists.join(":".as_ref()));
    }

    /// Compiles `source` to an object file with DWARF, and returns its path.
    pub(crate) fn object(&self, source: &str, flags: &[&str]) -> Compiled<PathBuf> {
        self.compile(source, &[&["-c", "-gdwarf-5", "-fno-lto"], flags].concat())
    }

    /// Only looks for errors in `source`.
    pub(crate) fn check(&self, source: &str) -> Compiled<Vec<u8>> {
        self.invoke(source, |cc| cc.arg("-fsyntax-only"))
    }

    /// Compiles `source` with `flags`, and returns the path of the output.
    fn compile(&self, source: &str, flags: &[&str]) -> Compiled<PathBuf> {
        let output = self.dir.path().join("output");
        let printed = self.invoke(source, |cc| cc.args(flags).arg("-o").arg(&output))?;
        // The linker does not notice that its last writes failed.
        if printed.is_ok() && is_cut_short(&fs::read(&output)?) {
            let (words, kind) = NO_ROOM[0];
            return Err(io::Error::new(kind, format!("{words} for the linker's output")).into());
        }
        Ok(printed.map(|_| output))
    }

    /// `source` preprocessed, with its definitions and includes left in.
    pub(crate) fn preprocess(&self, source: &str) -> Compiled<Vec<u8>> {
        self.invoke(source, |cc| cc.args(["-E", "-dD", "-dI"]))
    }

    /// Runs the compiler on `source`, and returns what it prints. All that can goes through pipes,
    /// since GCC gives the wrong cause for some files that it cannot write.
    fn invoke(
        &self,
        source: &str,
        add: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Compiled<Vec<u8>> {
        self.write(SOURCE, source)?;
        let [source, own, fallback] =
            [SOURCE, "own", "fallback"].map(|name| self.dir.path().join(name));
        let result = self.target.compile(|cc| {
            cc.env("TMPDIR", self.dir.path()).env("LC_ALL", "C").arg("-I").arg(own);
            self.search_trees(cc);
            add(cc.arg("-idirafter").arg(fallback).args(["-w", "-gz=none", "-pipe"])).arg(source)
        })?;
        if result.status.success() {
            return Ok(Ok(result.stdout));
        }
        let text = String::from_utf8_lossy(&result.stderr);
        if let Some((words, kind)) = NO_ROOM.into_iter().find(|it| text.contains(it.0)) {
            return Err(io::Error::new(kind, words).into());
        }
        let text = text.replace(&format!("{}/", self.dir.path().display()), "");
        let text = if text.trim().is_empty() {
            format!("`{}` failed ({})", self.target.compiler(), result.status)
        } else {
            text
        };
        Ok(Err(Diagnostics(text)))
    }

    /// `body` after the header.
    pub(crate) fn after_header(&self, body: &str) -> String {
        let mut source = String::new();
        for name in self.header.includes() {
            let _ = writeln!(source, "#include <{name}>");
        }
        source + body
    }

    /// Builds a program from the header and `body`, runs it, and returns it with its lines of
    /// output.
    pub(crate) fn run(&self, body: &str) -> Compiled<(Vec<u8>, Vec<String>)> {
        let flags: &[_] = if self.target.is_foreign() { &["-g", "-static"] } else { &["-g"] };
        let program = match self.compile(&self.after_header(body), flags)? {
            Ok(program) => program,
            Err(diagnostics) => return Ok(Err(diagnostics)),
        };
        let output = self.target.run(&program, Stdio::null())?;
        Ok(Ok((
            fs::read(program)?,
            String::from_utf8_lossy(&output).lines().map(Into::into).collect(),
        )))
    }

    pub(crate) fn bad_header(&self, diagnostics: Diagnostics) -> Error {
        Error::BadHeader { header: self.header.name.clone(), diagnostics: diagnostics.excerpt() }
    }

    pub(crate) fn bad_program(&self, diagnostics: Diagnostics) -> Error {
        Error::BadProgram { header: self.header.name.clone(), diagnostics: diagnostics.excerpt() }
    }
}

fn is_cut_short(output: &[u8]) -> bool {
    matches!(output.first(), None | Some(0 | 0x7f)) && object::File::parse(output).is_err()
}

impl Diagnostics {
    /// The first lines, which name the cause.
    fn excerpt(&self) -> String {
        self.0.lines().take(20).collect::<Vec<_>>().join("\n")
    }
}
