//! Building the crate, as the dependency of a package that is made for the purpose. Nothing is
//! written among the crate's sources.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fmt};

use serde_json::Value;
use tempfile::TempDir;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use crate::dwarf::STEM;
use crate::error::{Error, Result};
use crate::target::Target;

/// The crate's name in the probe.
pub(super) const ALIAS: &str = "bindings";

/// Each error of rustc's in the probe: a line that it points to, and its message.
pub(super) type Blame = Vec<(usize, String)>;

#[derive(Clone, Debug, Default)]
pub(super) struct Features {
    pub named: Vec<String>,
    pub no_default: bool,
}

pub(super) struct Package<'a> {
    name: String,
    version: String,
    /// The name of its library, as rustc knows it.
    library: String,
    /// Where its manifest is. Cargo runs there, and so reads its configuration and its toolchain.
    dir: PathBuf,
    target: &'a Target,
    /// The directory of the probe's package, and of all that is built.
    work: PathBuf,
    _lock: File,
    _scratch: TempDir,
}

impl<'a> Package<'a> {
    pub(super) fn open(given: &Path, features: &Features, target: &'a Target) -> Result<Self> {
        let not_a_crate = |cause: &str| Error::NotACrate { dir: given.into(), cause: cause.into() };
        let dir =
            if given.ends_with("Cargo.toml") { given.with_file_name(".") } else { given.into() };
        let dir = dir.canonicalize().map_err(|cause| not_a_crate(&cause.to_string()))?;
        let manifest = fs::read_to_string(dir.join("Cargo.toml"));
        let manifest =
            manifest.map_err(|cause| not_a_crate(&format!("its Cargo.toml: {cause}")))?;
        let manifest =
            manifest.parse::<DocumentMut>().map_err(|it| not_a_crate(&it.to_string()))?;
        let setting = |table: &str, key: &str| manifest.get(table)?.get(key)?.as_str();
        let name = setting("package", "name")
            .ok_or_else(|| not_a_crate("it is no package; name a member of the workspace"))?;
        let kinds = manifest.get("lib").and_then(|it| it.get("crate-type")?.as_array());
        if kinds.is_some_and(|it| {
            it.iter().all(|kind| !matches!(kind.as_str(), Some("lib" | "rlib" | "dylib")))
        }) {
            return Err(not_a_crate("Rust cannot link it; add \"lib\" to its `crate-type`"));
        }

        // This fails for a crate that lies in a workspace and is no member, as a vendored one does.
        let output = run(cargo(&dir).args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let workspace = metadata["workspace_root"].as_str().map_or(dir.clone(), PathBuf::from);
        let member = list(&metadata["packages"]).find(|it| it["name"] == name);
        let version =
            member.and_then(|it| it["version"].as_str()).or(setting("package", "version"));

        // Builds are kept where cargo keeps them already.
        let scratch = tempfile::tempdir()?;
        let builds =
            metadata["target_directory"].as_str().map(PathBuf::from).filter(|it| it.is_dir());
        let work = builds_by_choice().or(builds).unwrap_or_else(|| scratch.path().into());
        let work = work.join("compat-harness");
        let lock = fs::create_dir_all(&work).and_then(|()| File::create(work.join("lock")));
        let lock = lock.and_then(|file| file.lock().map(|()| file));
        let package = Self {
            name: name.into(),
            version: version.unwrap_or("0.0.0").into(),
            library: setting("lib", "name").unwrap_or(name).replace('-', "_"),
            _lock: lock.map_err(|cause| Error::unwritable(&work, cause))?,
            _scratch: scratch,
            dir,
            target,
            work,
        };
        package.write_probe_package(features, &workspace)?;
        Ok(package)
    }

    /// The probe depends on the crate, with the locked versions and the patches of its `workspace`.
    fn write_probe_package(&self, features: &Features, workspace: &Path) -> Result<()> {
        let mut manifest = DocumentMut::new();
        manifest["workspace"] = Table::new().into();
        manifest["package"]["name"] = value("compat-harness-probe");
        manifest["package"]["edition"] = value("2021");
        manifest["lib"]["path"] = value(format!("{STEM}rs"));
        let dependency = &mut manifest["dependencies"][ALIAS];
        dependency["package"] = value(&self.name);
        dependency["path"] = value(&*self.dir.to_string_lossy());
        dependency["default-features"] = value(!features.no_default);
        dependency["features"] = value(Array::from_iter(&features.named));

        let root = fs::read_to_string(workspace.join("Cargo.toml")).unwrap_or_default();
        if let Some(mut patches) =
            root.parse().ok().and_then(|mut it: DocumentMut| it.remove("patch"))
        {
            for patch in tables(&mut patches).flat_map(tables) {
                if let Some(path) = patch.get("path").and_then(Item::as_str) {
                    patch["path"] = value(&*workspace.join(path).to_string_lossy());
                }
            }
            manifest["patch"] = patches;
        }
        self.write("Cargo.toml", &manifest.to_string())?;
        self.write(
            "Cargo.lock",
            &fs::read_to_string(workspace.join("Cargo.lock")).unwrap_or_default(),
        )?;
        self.write(&format!("{STEM}rs"), "")
    }

    /// The crate's source for the target, as one file with its macros expanded.
    pub(super) fn expand(&self) -> Result<String> {
        let mut rustc = self.rustc(&["--package", &format!("{}@{}", self.name, self.version)]);
        // Only this crate may use unstable options, or build scripts would turn on their own.
        if env::var_os("RUSTC_BOOTSTRAP").is_none_or(|it| it != "1") {
            rustc.env("RUSTC_BOOTSTRAP", &self.library);
        }
        let output = run(rustc.arg("-Zunpretty=expanded"))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(self.failure(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Compiles the probe `source` to an object file with DWARF.
    pub(super) fn compile(&self, source: &str) -> Result<Result<Vec<u8>, Blame>> {
        self.write(&format!("{STEM}rs"), source)?;
        let object = self.work.join("probe.o");
        let _ = fs::remove_file(&object);
        let mut rustc = self.rustc(&["--message-format=json"]);
        rustc.args(["--emit=obj=probe.o", "-Cdebuginfo=2", "-Copt-level=0", "-Ccodegen-units=1"]);
        let output = run(rustc.args(["-Csplit-debuginfo=off", "-Cpanic=abort"]))?;
        if output.status.success() {
            return Ok(Ok(fs::read(&object).map_err(|cause| Error::unusable(&object, cause))?));
        }
        let (mut blame, mut rendered) = (Blame::new(), String::new());
        for line in
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten()
        {
            let message = Some(&line["message"]).filter(|it| it["level"] == "error");
            let Some(message) = message else { continue };
            rendered += text(&message["rendered"]);
            let spans = list(&message["spans"]).filter(|it| text(&it["file_name"]).contains(STEM));
            let lines = spans.filter_map(|it| it["line_start"].as_u64());
            blame.extend(lines.map(|line| (line as usize, text(&message["message"]).into())));
        }
        match blame.is_empty() {
            true => Err(self.failure(&(rendered + &String::from_utf8_lossy(&output.stderr)))),
            false => Ok(Err(blame)),
        }
    }

    /// `cargo rustc` with `options`, up to rustc's own. It only checks the dependencies.
    fn rustc(&self, options: &[&str]) -> Command {
        let mut rustc = cargo(&self.dir);
        rustc.args(["rustc", "--quiet", "--lib", "--profile=check"]).args(options);
        rustc.arg("--manifest-path").arg(self.work.join("Cargo.toml"));
        rustc.arg("--target-dir").arg(self.work.join("target")).env("CARGO_INCREMENTAL", "0");
        rustc.args(self.target.is_foreign().then(|| format!("--target={}", self.target.name())));
        rustc.args(["--", "--cap-lints=allow"]);
        rustc
    }

    pub(super) fn failure(&self, diagnostics: &str) -> Error {
        if diagnostics.contains("target may not be installed") {
            return Error::MissingTarget(self.target.triple());
        }
        let lines = diagnostics.lines().skip_while(|line| !line.starts_with("error"));
        let errors = lines.take(40).collect::<Vec<_>>().join("\n");
        let diagnostics = if errors.is_empty() { diagnostics.trim().into() } else { errors };
        Error::BadCrate { name: self.name.clone(), diagnostics }
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.work.join(name);
        fs::write(&path, text).map_err(|cause| Error::unwritable(path, cause))
    }
}

impl fmt::Display for Package<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

fn cargo(dir: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(dir).env("CARGO_TERM_COLOR", "never");
    cargo.envs(builds_by_choice().map(|dir| ("CARGO_TARGET_DIR", dir)));
    cargo
}

/// `CARGO_TARGET_DIR`, which is relative to where the user is, while cargo runs elsewhere.
fn builds_by_choice() -> Option<PathBuf> {
    std::path::absolute(env::var_os("CARGO_TARGET_DIR")?).ok()
}

fn run(cargo: &mut Command) -> Result<Output> {
    cargo.output().map_err(|cause| Error::CannotStart {
        role: "Rust build tool",
        program: cargo.get_program().display().to_string(),
        cause,
        advice: "install it, or name another in CARGO".into(),
    })
}

fn tables(table: &mut Item) -> impl Iterator<Item = &mut Item> {
    table.as_table_like_mut().into_iter().flat_map(|it| it.iter_mut()).map(|(_, item)| item)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
