//! The host's files that a guest sees, each at its own path, over 9p.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::machine::option;
use super::running::Guest;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share {
    pub(super) path: PathBuf,
    pub(super) read_only: bool,
}

/// Resolves links, drops the shares that another already covers, and puts parents first.
pub(super) fn resolve(wanted: &[Share]) -> Result<Vec<Share>> {
    let mut sorted = wanted.iter().map(Share::canonical).collect::<Result<Vec<_>>>()?;
    sorted.sort();
    let mut shares: Vec<Share> = Vec::new();
    for share in sorted {
        if !shares.iter().any(|outer| outer.covers(&share)) {
            shares.push(share);
        }
    }
    Ok(shares)
}

impl Share {
    fn canonical(&self) -> Result<Self> {
        let refusal = || format!("cannot share {} with a guest", self.path.display());
        let path = self.path.canonicalize().with_context(refusal)?;
        let is_own = |own| path.starts_with(own) && !path.starts_with("/dev/shm");
        ensure!(
            path != Path::new("/") && !["/proc", "/sys", "/dev", "/ibkit"].into_iter().any(is_own),
            "{}, which needs its own",
            refusal()
        );
        Ok(Self { path, ..*self })
    }

    fn covers(&self, inner: &Self) -> bool {
        inner.path.starts_with(&self.path) && (inner.read_only || !self.read_only)
    }

    /// 9p exports only directories.
    fn directory(&self) -> &Path {
        match self.path.parent() {
            Some(parent) if !self.path.is_dir() => parent,
            _ => &self.path,
        }
    }

    pub(super) fn qemu_args(&self, index: usize) -> [OsString; 4] {
        let read_only = if self.read_only { "on" } else { "off" };
        let export = format!(
            "local,id=share{index},security_model=none,multidevs=remap,readonly={read_only},path="
        );
        [
            "-fsdev".into(),
            option(&export, self.directory()),
            "-device".into(),
            format!("virtio-9p-pci,fsdev=share{index},mount_tag=share{index}").into(),
        ]
    }

    pub(super) fn mount(&self, index: usize, guest: &Guest) -> Result<()> {
        let tag = format!("share{index}");
        let mode = if self.read_only { "ro,cache=loose" } else { "cache=mmap" };
        let options = format!("trans=virtio,version=9p2000.L,msize=512000,{mode}");
        let mount_at = |point: &Path| {
            guest.busybox(["mkdir", "-p"]).arg(point).read()?;
            let mount = ["mount", "-t", "9p", "-o", &options, &tag];
            guest.busybox(mount).arg(point).read().map(drop)
        };
        let Some(name) = self.path.file_name().filter(|_| !self.path.is_dir()) else {
            return mount_at(&self.path);
        };
        // Mounting a file's whole directory in place could hide one such as /tmp.
        let aside = Path::new("/ibkit").join(&tag);
        mount_at(&aside)?;
        guest.busybox(["mkdir", "-p"]).arg(self.directory()).read()?;
        guest.busybox(["touch"]).arg(&self.path).read()?;
        let bind = guest.busybox(["mount", "-o", "bind"]);
        bind.arg(aside.join(name)).arg(&self.path).read().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(path: &str, read_only: bool) -> Share {
        let path = path.into();
        Share { path, read_only }
    }

    #[test]
    fn a_share_inside_another_is_kept_only_if_it_allows_more() {
        let wanted = [
            share("/usr/lib", false),
            share("/usr/bin/../bin", true),
            share("/usr/lib", true),
            share("/usr", true),
        ];
        let kept = [share("/usr", true), share("/usr/lib", false)];
        assert_eq!(resolve(&wanted).unwrap(), kept);
    }

    #[test]
    fn absent_paths_and_the_guests_own_are_refused() {
        for path in ["/", "/proc/sys", "/dev", "/no/such/path"] {
            let error = resolve(&[share(path, true)]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("cannot share {path} ")), "{error}");
        }
    }
}
