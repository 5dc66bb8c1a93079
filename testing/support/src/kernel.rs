//! Debian's stock kernels and their headers, unpacked into the cache and never installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};

use crate::apt::Archive;
use crate::cache;
use crate::needs::{self, Missing};
use crate::process::Run;

/// The suite with the newest kernel.
const BACKPORTS: &str = "trixie-backports";
/// The suite whose own kernel is 6.12.
const STABLE: &str = "trixie";

/// A series of Linux. The release is whichever Debian ships when the cache is filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Kernel {
    /// Debian 12's default kernel
    #[value(name = "6.1")]
    V6_1,
    /// Debian 12's newer kernel
    #[value(name = "6.12")]
    V6_12,
    /// The newest kernel that Debian offers, from its backports
    Newest,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::Newest => "newest",
        })
    }
}

impl Kernel {
    /// All of Debian 12's own series, oldest first. Only these come with headers, and so with the
    /// modules that are built from source.
    pub const ALL: [Self; 2] = [Self::V6_1, Self::V6_12];

    /// For [`crate::require!`]: the kernel is cached, or this is `cargo xtask test`, which may
    /// download it.
    pub fn available(self) -> Result<(), Missing> {
        needs::download(&self.entry(), format_args!("Linux {self}"))
    }

    /// As [`available`](Self::available), for [`exported_headers`](Self::exported_headers).
    pub fn headers_available(self) -> Result<(), Missing> {
        needs::download(&format!("exported-{self}"), format_args!("the headers of Linux {self}"))
    }

    /// An include directory with all that this series exports: Debian's `linux-libc-dev`. That of
    /// 6.1 has `asm/` only for this machine.
    pub fn exported_headers(self) -> Result<PathBuf> {
        let archive = || match self {
            Self::V6_1 => Archive::open(),
            Self::V6_12 => Archive::open_suite(STABLE),
            Self::Newest => Archive::open_suite(BACKPORTS),
        };
        let unpack = |root: &Path| archive()?.unpack("linux-libc-dev", root);
        Ok(cache::entry(&format!("exported-{self}"), unpack)?.join("usr/include"))
    }

    /// The part of this kernel's source tree that holds its headers.
    pub fn source_tree(self) -> Result<PathBuf> {
        Ok(self.unpack_with_headers()?.common_headers())
    }

    /// An include directory that holds this kernel's `rdma/*.h`, as `make headers_install` exports
    /// them. They take `linux/types.h` and the like from the target's own headers.
    /// The newest kernel's directory has all that it exports.
    pub fn uapi_headers(self) -> Result<PathBuf> {
        if self == Self::Newest {
            return self.exported_headers();
        }
        let source = self.source_tree()?;
        cache::entry(&cache::keyed(&format!("uapi-{self}"), &source), |include| {
            let uapi = source.join("include/uapi");
            for header in files_under(&uapi.join("rdma"))? {
                let exported = include.join(header.strip_prefix(&uapi)?);
                fs::create_dir_all(exported.parent().unwrap_or(include))?;
                Command::new("sh")
                    .arg("scripts/headers_install.sh")
                    .args([header, exported])
                    .current_dir(&source)
                    .read()?;
            }
            Ok(())
        })
    }

    pub(crate) fn unpack_with_headers(self) -> Result<Release> {
        ensure!(
            self != Self::Newest,
            "the newest kernel comes without headers, which need a newer Debian's compiler; \
             loopback devices need Linux 6.1 or 6.12"
        );
        self.unpack()
    }

    pub(crate) fn unpack(self) -> Result<Release> {
        let root = cache::entry(&self.entry(), |root| match self {
            Self::Newest => download_newest(root),
            _ => self.download(root),
        })?;
        let name = fs::read_to_string(root.join("release"))?;
        Ok(Release { name, root })
    }

    fn entry(self) -> String {
        format!("linux-{self}")
    }

    fn download(self, root: &Path) -> Result<()> {
        let archive = Archive::open()?;
        let series = format!("linux-headers-{self}.");
        let headers = [&format!("linux-headers-{self}-amd64"), "linux-headers-amd64"]
            .into_iter()
            .flat_map(|meta| archive.dependencies(meta).unwrap_or_default())
            .find(|package| package.starts_with(&series))
            .with_context(|| format!("apt offers no Linux {self}; Debian 12's sources have it"))?;
        let name = headers.trim_start_matches("linux-headers-");

        let mut packages = archive.dependencies(&headers)?;
        packages.retain(|p| p.starts_with("linux-headers-") || p.starts_with("linux-kbuild-"));
        packages.extend([headers.clone(), format!("linux-image-{name}")]);
        for package in packages {
            archive.unpack(&package, root)?;
        }
        Ok(fs::write(root.join("release"), name)?)
    }
}

fn download_newest(root: &Path) -> Result<()> {
    let archive = Archive::open_suite(BACKPORTS)?;
    let packages = archive.dependencies("linux-image-amd64")?;
    let name = packages.iter().find_map(|package| package.strip_prefix("linux-image-"));
    let name = name.with_context(|| format!("{BACKPORTS} has no kernel"))?;
    for part in ["binary", "modules"] {
        archive.unpack(&format!("linux-{part}-{name}"), root)?;
    }
    Ok(fs::write(root.join("release"), name)?)
}

/// One unpacked kernel.
#[derive(Hash)]
pub(crate) struct Release {
    /// As `uname -r` prints it.
    pub(crate) name: String,
    root: PathBuf,
}

impl Release {
    pub(crate) fn image(&self) -> PathBuf {
        let beside_modules = self.root.join(format!("usr/lib/modules/{}/vmlinuz", self.name));
        match beside_modules.is_file() {
            true => beside_modules,
            false => self.root.join(format!("boot/vmlinuz-{}", self.name)),
        }
    }

    /// Every module's file, compressed or not.
    pub(crate) fn modules(&self) -> Result<Vec<PathBuf>> {
        let dirs = ["lib/modules", "usr/lib/modules"].map(|dir| self.root.join(dir));
        let dir =
            dirs.iter().map(|dir| dir.join(&self.name).join("kernel")).find(|dir| dir.is_dir());
        files_under(&dir.context("the kernel package has no modules")?)
    }

    /// Builds the out-of-tree module whose sources and `Kbuild` are in `dir`.
    pub(crate) fn build_module(&self, dir: &Path) -> Result<()> {
        let is_plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
        ensure!(
            dir.to_str().is_some_and(|dir| dir.chars().all(is_plain)),
            "the kernel's makefiles cannot work in this path; set IBKIT_CACHE to one \
             without spaces or punctuation"
        );
        // Debian's own Makefile there only includes the common one, by its installed path.
        let objects = self.headers(&self.name);
        let makefile = self.common_headers().join("Makefile");
        fs::write(objects.join("Makefile"), format!("include {}\n", makefile.display()))?;
        Command::new("make")
            .current_dir(objects)
            .env_remove("MAKEFLAGS")
            .arg(format!("M={}", dir.display()))
            // Type information would need pahole.
            .args(["-j2", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
            .read()
            .map(drop)
    }

    fn common_headers(&self) -> PathBuf {
        self.headers(&self.name.replace("-amd64", "-common"))
    }

    fn headers(&self, flavour: &str) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{flavour}"))
    }
}

fn files_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    Ok(files)
}
