//! Small C programs, and claims about the values of C expressions.

use std::ffi::OsString;
use std::fmt::{Debug, Display, Write};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use compat_harness::Spans;
use ib_types::layout::Named;
use ibkit_testing::kernel::Kernel;
use ibkit_testing::needs::Missing;
use ibkit_testing::process::Run;

/// The kernel whose internal headers are read.
pub(crate) const LINUX: Kernel = Kernel::V6_12;

/// For `require!`: [`Program::in_kernel`] can be built and run.
pub(crate) fn kernel_available() -> Result<(), Missing> {
    match cfg!(target_arch = "x86_64") {
        true => LINUX.available(),
        false => Err(Missing::new("an x86-64 machine, for which the kernel is configured")),
    }
}

/// A program's headers and options.
pub(crate) struct Program {
    options: Vec<OsString>,
    includes: String,
}

impl Program {
    /// One that includes these of the system's `headers`.
    pub(crate) fn new(headers: &[&str]) -> Self {
        let includes = headers.iter().map(|name| format!("#include <{name}>\n")).collect();
        Self { options: vec!["-D_GNU_SOURCE".into()], includes }
    }

    /// One that includes the kernel's internal `headers`, as a module does. It can use their macros
    /// and those inline functions that call nothing else in the kernel.
    pub(crate) fn in_kernel(headers: &[&str]) -> Result<Self> {
        let source = LINUX.source_tree()?;
        let name = source.file_name().context("the source tree has no name")?.to_string_lossy();
        // Debian keeps what a build generates in a package of its own.
        let generated = source.with_file_name(name.replace("-common", "-amd64"));
        let mut program =
            Self::new(&[&["linux/kconfig.h", "linux/compiler_types.h"], headers].concat());
        let options = "-O1 -nostdinc -std=gnu11 -fno-strict-aliasing -fno-pie -no-pie -D__KERNEL__ \
                       -DKBUILD_MODNAME=\"compat\"";
        program.options = options.split(' ').map(Into::into).collect();
        for dir in [
            source.join("arch/x86/include"),
            generated.join("arch/x86/include/generated"),
            source.join("include"),
            generated.join("include"),
            source.join("arch/x86/include/uapi"),
            generated.join("arch/x86/include/generated/uapi"),
            source.join("include/uapi"),
            generated.join("include/generated/uapi"),
        ] {
            program = program.search(&dir);
        }
        Ok(program)
    }

    /// Searches `dir` ahead of the system's headers.
    pub(crate) fn search(mut self, dir: &Path) -> Self {
        self.options.extend(["-I".into(), dir.into()]);
        self
    }

    /// Builds `code` after the headers, runs it and returns what it prints.
    pub(crate) fn run(&self, code: &str) -> Result<String> {
        let dir = tempfile::tempdir()?;
        let (source, program) = (dir.path().join("main.c"), dir.path().join("main"));
        fs::write(&source, format!("{}{code}", self.includes))?;
        let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        cc.arg("-w").args(&self.options).arg(source).arg("-o").arg(&program).read()?;
        Command::new(program).read()
    }
}

/// C expressions, each with the value that Rust has for it.
#[derive(Default)]
pub(crate) struct Claims(Vec<(String, i128)>);

impl Claims {
    /// Claims that `expression` is `value`.
    pub(crate) fn equal(
        &mut self,
        expression: impl Display,
        value: impl TryInto<i128, Error: Debug>,
    ) -> &mut Self {
        self.0.push((expression.to_string(), value.try_into().unwrap()));
        self
    }

    /// Claims that `statements` leave `bytes` at `place`.
    pub(crate) fn bytes(&mut self, statements: &str, place: &str, bytes: &[u8]) -> &mut Self {
        for (index, byte) in bytes.iter().enumerate() {
            self.equal(
                format!("({{ {statements} ((unsigned char *)({place}))[{index}]; }})"),
                *byte,
            );
        }
        self
    }

    /// Claims each value of `T` for the constant with `prefix` before its name.
    pub(crate) fn constants<T: Named>(&mut self, prefix: &str) -> &mut Self {
        for (name, value) in T::NAMES {
            self.equal(format_args!("{prefix}{name}"), *value);
        }
        self
    }

    /// Claims the size and the alignment of the C type, and its [`fields`](Self::fields).
    pub(crate) fn whole(&mut self, spans: Spans<'_>) -> &mut Self {
        self.equal(format_args!("sizeof({})", spans.c_name), spans.layout.size())
            .equal(format_args!("_Alignof({})", spans.c_name), spans.layout.align())
            .fields("0", spans)
    }

    /// Claims the size of each field, and its distance from the offset `start` in the C type.
    pub(crate) fn fields(&mut self, start: &str, spans: Spans<'_>) -> &mut Self {
        let ty = spans.c_name;
        for (name, span) in spans.fields {
            let name = name.trim_start_matches("r#");
            self.equal(format_args!("__builtin_offsetof({ty}, {name}) - ({start})"), span.start)
                .equal(format_args!("sizeof((({ty} *)0)->{name})"), span.len());
        }
        self
    }

    /// Has `program` evaluate each expression, and fails with all that differ.
    pub(crate) fn check(&self, program: &Program) -> Result<()> {
        let mut code = String::from("int main(void) {\n");
        for (expression, _) in &self.0 {
            writeln!(code, r#"__builtin_printf("%lld\n", (long long)({expression}));"#)?;
        }
        let output = program.run(&(code + "}\n"))?;
        let values = output.lines().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
        ensure!(values.len() == self.0.len(), "C printed {} values", values.len());

        let mut mismatches = String::new();
        for ((expression, rust), c) in self.0.iter().zip(values) {
            if *rust as i64 != c {
                writeln!(mismatches, "{expression}: {rust:#x} in Rust, {c:#x} in C")?;
            }
        }
        ensure!(mismatches.is_empty(), "{mismatches}");
        Ok(())
    }
}

#[test]
fn a_false_claim_is_reported() {
    let mut claims = Claims::default();
    claims.equal("EINVAL", 22).equal("EPERM", 2).bytes("char it[] = {1, 2};", "it", &[1, 3]);
    let text = claims.check(&Program::new(&["errno.h"])).unwrap_err().to_string();
    let lines: Vec<_> = text.lines().collect();
    assert!(lines.len() == 2 && lines[0] == "EPERM: 0x2 in Rust, 0x1 in C", "{text}");
    assert!(lines[1].ends_with("[1]; }): 0x3 in Rust, 0x2 in C"), "{text}");
}
