//! Building and running C that includes one header.

use std::fmt::Write;
use std::fs;
use std::path::{self, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::target::Target;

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
    pub(crate) fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// The headers to include, this one last.
    pub(crate) fn includes(&self) -> impl Iterator<Item = &String> {
        self.after.iter().chain([&self.name])
    }
}

/// The compiler's complaints.
pub(crate) struct Diagnostics(pub String);

/// An error if the compiler could not be asked, and otherwise its verdict.
pub(crate) type Compiled<T> = Result<Result<T, Diagnostics>>;

/// A compiler, with a scratch directory of its own.
pub(crate) struct Compiler<'a> {
    target: &'a Target,
    search: Vec<PathBuf>,
    pub header: &'a Header,
    dir: TempDir,
}

impl<'a> Compiler<'a> {
    /// `search` is searched before the system's headers.
    pub(crate) fn new(target: &'a Target, search: &[PathBuf], header: &'a Header) -> Result<Self> {
        let is_plain = |part: &str| {
            !["", ".."].contains(&part)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-+.".contains(c))
        };
        if let Some(name) = header.includes().find(|name| !name.split('/').all(is_plain)) {
            return Err(Error::InvalidName { what: "header name", name: name.clone() });
        }
        let absolute = |dir: &PathBuf| match path::absolute(dir) {
            Ok(dir) if dir.is_dir() => Ok(dir),
            _ => Err(Error::NotADirectory(dir.clone())),
        };
        let search = search.iter().map(absolute).collect::<Result<_>>()?;
        let compiler = Self { target, search, header, dir: tempfile::tempdir()? };

        compiler.write("fallback/linux/compiler_types.h", ANNOTATIONS)?;
        compiler.write("fallback/linux/compiler.h", ANNOTATIONS)?;
        if let Some(source) = &header.source {
            compiler.write(&format!("own/{}", header.name), source)?;
        }
        Ok(compiler)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(fs::write(path, text)?)
    }

    /// Compiles `source` with `flags`, and returns the path of the output.
    pub(crate) fn compile(&self, source: &str, flags: &[&str]) -> Compiled<PathBuf> {
        self.write(SOURCE, source)?;
        let [source, output, own, fallback] =
            [SOURCE, "output", "own", "fallback"].map(|name| self.dir.path().join(name));
        let result = self.target.compile(|cc| {
            for dir in [&own].into_iter().chain(&self.search) {
                cc.arg("-I").arg(dir);
            }
            cc.arg("-idirafter").arg(fallback).args(["-w", "-gz=none"]).args(flags);
            cc.arg(source).arg("-o").arg(&output)
        })?;
        if result.status.success() {
            return Ok(Ok(output));
        }
        let text = String::from_utf8_lossy(&result.stderr);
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

impl Diagnostics {
    /// The first lines, which name the cause.
    fn excerpt(&self) -> String {
        self.0.lines().take(20).collect::<Vec<_>>().join("\n")
    }
}
