//! The compiler and the emulator for a target.

use std::env;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::error::{Error, Result};

/// How to build and run C for a target.
///
/// ```
/// let target = compat_harness::Target::from_triple("powerpc-unknown-linux-gnu")?.define("NDEBUG");
/// assert_eq!(target.triple(), "powerpc-unknown-linux-gnu");
/// assert_eq!(target.defines(), ["NDEBUG"]);
/// # Ok::<(), compat_harness::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    name: String,
    /// The program and its first arguments.
    compiler: Vec<String>,
    /// The variable that picks another compiler.
    variable: String,
    emulator: Option<String>,
    defines: Vec<String>,
}

impl Target {
    /// This machine, with the compiler in `CC`, or else `cc`.
    pub fn host() -> Self {
        Self::new(env::consts::ARCH, "CC".into(), "cc", None)
    }

    /// A Linux target such as `s390x-unknown-linux-gnu`, with Debian's cross compiler (or the one
    /// in `CC_s390x_unknown_linux_gnu`) and qemu-user. This machine's own triple gives
    /// [`host`](Self::host).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] unless it has the form `ARCH-unknown-linux-gnu`, perhaps with an ABI
    /// after that.
    pub fn from_triple(triple: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (arch, abi) = triple
            .split_once("-unknown-linux-gnu")
            .filter(|(arch, abi)| !arch.is_empty() && arch.chars().chain(abi.chars()).all(is_plain))
            .ok_or_else(|| Error::InvalidName {
                what: "target; give one like aarch64-unknown-linux-gnu",
                name: triple.into(),
            })?;
        if arch == env::consts::ARCH && abi.is_empty() {
            return Ok(Self { name: triple.into(), ..Self::host() });
        }
        let (gnu, qemu) = match arch {
            "i586" | "i686" => ("i686", "i386".into()),
            "armv7" => ("arm", "arm".into()),
            "riscv64gc" => ("riscv64", "riscv64".into()),
            _ => (arch, arch.replace("powerpc", "ppc")),
        };
        let (variable, compiler) =
            (format!("CC_{}", triple.replace('-', "_")), format!("{gnu}-linux-gnu{abi}-gcc"));
        Ok(Self::new(triple, variable, &compiler, Some(format!("qemu-{qemu}"))))
    }

    fn new(name: &str, variable: String, compiler: &str, emulator: Option<String>) -> Self {
        let chosen = env::var(&variable).ok().filter(|words| !words.trim().is_empty());
        let compiler =
            chosen.as_deref().unwrap_or(compiler).split_whitespace().map(Into::into).collect();
        Self { name: name.into(), compiler, variable, emulator, defines: Vec::new() }
    }

    /// Adds an argument for the compiler, such as `-DFEATURE=1`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.compiler.push(flag.into());
        self
    }

    /// Defines a macro, as `-D` does: `NAME` or `NAME=VALUE`. A baseline records it.
    pub fn define(mut self, definition: impl Into<String>) -> Self {
        self.defines.push(definition.into());
        self
    }

    /// The macros that [`define`](Self::define) has added.
    pub fn defines(&self) -> &[String] {
        &self.defines
    }

    /// The triple, also for [`host`](Self::host).
    pub fn triple(&self) -> String {
        match self.name.as_str() {
            "x86" => "i686-unknown-linux-gnu".into(),
            arch if !arch.contains('-') => format!("{arch}-unknown-linux-gnu"),
            triple => triple.into(),
        }
    }

    /// The triple, or for [`host`](Self::host) the architecture.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The C compiler's program, which also links Rust for this target.
    pub fn compiler(&self) -> &str {
        &self.compiler[0]
    }

    /// Whether its programs run under an emulator.
    pub fn is_foreign(&self) -> bool {
        self.emulator.is_some()
    }

    /// Checks that the compiler and the emulator start.
    ///
    /// # Errors
    ///
    /// [`Error::CannotStart`] if either does not, and [`Error::Failed`] if the emulator then fails.
    pub fn verify(&self) -> Result<()> {
        self.compile(|cc| cc.arg("--version"))?;
        match self.emulator {
            Some(_) => self.run(Path::new("--version"), Stdio::null()).map(drop),
            None => Ok(()),
        }
    }

    /// The kernel's name for the architecture, as under `arch/`.
    pub(crate) fn kernel_arch(&self) -> &str {
        let arch = self.name.split('-').next().unwrap_or_default();
        kernel_arch(arch).unwrap_or(arch)
    }

    /// The subdirectory in which Debian keeps the target's own headers, such as `asm/`.
    pub(crate) fn multiarch(&self) -> Result<Option<String>> {
        let output = self.compile(|cc| cc.arg("-print-multiarch"))?;
        let name = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        Ok((output.status.success() && !name.is_empty()).then_some(name))
    }

    /// Runs the compiler with the arguments that `add` gives it.
    pub(crate) fn compile(&self, add: impl FnOnce(&mut Command) -> &mut Command) -> Result<Output> {
        let mut compiler = Command::new(self.compiler());
        compiler.args(&self.compiler[1..]).args(self.defines.iter().flat_map(|it| ["-D", it]));
        add(&mut compiler).output().map_err(|cause| Error::CannotStart {
            role: "C compiler",
            program: self.compiler().into(),
            cause,
            advice: format!("install it, or name another in {}", self.variable),
        })
    }

    /// Runs a program of this target, and returns what it prints.
    pub(crate) fn run(&self, path: &Path, stdin: Stdio) -> Result<Vec<u8>> {
        let mut command = Command::new(self.emulator.as_ref().map_or(path, Path::new));
        command.args(self.emulator.as_ref().map(|_| path));
        let output = command.stdin(stdin).output().map_err(|cause| {
            let (role, advice) = match self.emulator {
                Some(_) => ("emulator", "install qemu-user"),
                None => ("program", "TMPDIR must allow programs to run"),
            };
            let program = command.get_program().display().to_string();
            Error::CannotStart { role, program, cause, advice: advice.into() }
        })?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr).trim_end().into();
            return Err(Error::Failed {
                program: path.display().to_string(),
                status: output.status,
                stderr,
            });
        }
        Ok(output.stdout)
    }
}

/// The kernel's name for the architecture that `word` names, as `i686` or `ppc` does.
pub(crate) fn kernel_arch(word: &str) -> Option<&'static str> {
    match word {
        "x86" | "x86_64" | "i386" | "i586" | "i686" => Some("x86"),
        "aarch64" | "arm64" => Some("arm64"),
        "arm" | "armv7" => Some("arm"),
        "ppc" | "ppc64" => Some("powerpc"),
        _ => ["loongarch", "mips", "powerpc", "riscv", "s390", "sparc"]
            .into_iter()
            .find(|family| word.starts_with(family)),
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::host()
    }
}
