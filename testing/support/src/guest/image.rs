//! What a guest boots: the kernel, and an initramfs with busybox, the agent and some modules.

use std::fs::{self, File, Permissions};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::apt::Archive;
use crate::cache;
use crate::kernel::{Kernel, Release};
use crate::process::{Run, workspace};

/// Busybox, as the guest sees it.
pub(super) const BUSYBOX: &str = "/ibkit/busybox";

const SCRIPTS: [(&str, &str); 2] =
    [("init", include_str!("init")), ("ibkit/modprobe", include_str!("modprobe"))];
const AGENT: [&str; 2] = [include_str!("../bin/guest-agent.rs"), include_str!("frame.rs")];

/// Sets of modules, each with those that it depends on. `init` loads the first two, and `modprobe`
/// the others when the kernel asks for them by these names.
const MODULES: [(&str, &[&str]); 5] = [
    (
        "base",
        &["virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "dummy", "veth"],
    ),
    (
        "rdma",
        &[
            "crc32_generic",
            "crc32c_generic",
            "libcrc32c",
            "rdma_rxe",
            "rdma_ucm",
            "ib_umad",
            "rdmavt",
        ],
    ),
    ("rtnl-link-bond", &["bonding"]),
    ("rtnl-link-ipoib", &["ib_ipoib"]),
    ("rtnl-link-macvlan", &["macvlan"]),
];

#[derive(Debug)]
pub(super) struct Image {
    pub(super) kernel: PathBuf,
    pub(super) initramfs: PathBuf,
}

impl Image {
    pub(super) fn of(kernel: Kernel) -> Result<Self> {
        let release = kernel.unpack()?;
        let recipe = (&release, SCRIPTS, AGENT, include_str!("image.rs"));
        let name = cache::keyed(&format!("boot-{kernel}"), recipe);
        let dir = cache::entry(&name, |dir| {
            copy_kernel(&release.image(), &dir.join("kernel"))?;
            let root = dir.join("root");
            populate(&root, &release)?;
            pack(&root, &dir.join("initramfs"))?;
            Ok(fs::remove_dir_all(root)?)
        })?;
        Ok(Self { kernel: dir.join("kernel"), initramfs: dir.join("initramfs") })
    }
}

/// An emulated CPU spends seconds on xz, so such a kernel is unpacked here, for QEMU to boot as ELF.
fn copy_kernel(image: &Path, to: &Path) -> Result<()> {
    let bytes = fs::read(image)?;
    let is_xz = |&at: &usize| bytes.get(at..).is_some_and(|b| b.starts_with(b"\xfd7zXZ\0"));
    let Some(payload) = payload_offset(&bytes).filter(is_xz) else {
        return Ok(fs::write(to, bytes)?);
    };
    let mut image = File::open(image)?;
    image.seek(SeekFrom::Start(payload as u64))?;
    let mut xz = Command::new("xz");
    xz.args(["-dc", "--single-stream"]).stdin(image);
    xz.stdout(File::create(to)?).read().map(drop)
}

/// From the fields `setup_sects` and `payload_offset` of the x86 boot protocol.
fn payload_offset(image: &[u8]) -> Option<usize> {
    let setup_sectors = usize::from(*image.get(0x1f1)?);
    let offset = u32::from_le_bytes(*image.get(0x248..)?.first_chunk()?);
    Some((1 + setup_sectors) * 512 + offset as usize)
}

fn populate(root: &Path, release: &Release) -> Result<()> {
    for dir in ["dev", "proc", "sys", "root", "run", "ibkit"] {
        fs::create_dir_all(root.join(dir))?;
    }
    fs::copy(busybox()?, root.join("ibkit/busybox"))?;
    fs::copy(agent()?, root.join("ibkit/agent"))?;
    for (path, text) in SCRIPTS {
        fs::write(root.join(path), text)?;
        fs::set_permissions(root.join(path), Permissions::from_mode(0o755))?;
    }

    let files = release.modules()?;
    let mut order = Vec::new();
    for (set, names) in MODULES {
        let dir = root.join("ibkit").join(set);
        fs::create_dir(&dir)?;
        let first = order.len();
        for name in names {
            add_module(name, &files, &mut order)?;
        }
        for (position, file) in order.iter().enumerate().skip(first) {
            let copy = File::create(dir.join(format!("{position:02}-{}.ko", module_name(file))))?;
            Command::new("xz").arg("-dcf").arg(file).stdout(copy).read()?;
        }
    }
    Ok(())
}

/// Appends a module to `order`, after those that it depends on. One with no file is built in.
fn add_module<'a>(name: &str, files: &'a [PathBuf], order: &mut Vec<&'a Path>) -> Result<()> {
    let name = name.replace('-', "_");
    let file = files.iter().find(|file| module_name(file) == name);
    if let Some(file) = file.filter(|file| !order.contains(&file.as_path())) {
        let mut modinfo = Command::new(crate::needs::program("modinfo")?);
        let dependencies = modinfo.arg("--field=depends").arg(file).read()?;
        for dependency in dependencies.trim().split_terminator(',') {
            add_module(dependency, files, order)?;
        }
        order.push(file);
    }
    Ok(())
}

fn module_name(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".xz").trim_end_matches(".ko").replace('-', "_")
}

fn pack(root: &Path, archive: &Path) -> Result<()> {
    let list = archive.with_extension("list");
    fs::write(&list, Command::new("find").current_dir(root).read()?)?;
    Command::new(busybox()?)
        .args(["cpio", "-o", "-H", "newc", "-R", "0:0"])
        .current_dir(root)
        .stdin(File::open(list)?)
        .stdout(File::create(archive)?)
        .read()
        .map(drop)
}

/// Installing `busybox-static` would displace the system's `busybox`, so it is only unpacked.
fn busybox() -> Result<PathBuf> {
    let root = cache::entry("busybox", |root| Archive::open()?.unpack("busybox-static", root))?;
    let paths = ["bin/busybox", "usr/bin/busybox"].map(|path| root.join(path));
    let found = paths.into_iter().find(|path| path.exists());
    found.context("the package busybox-static has no busybox")
}

fn agent() -> Result<PathBuf> {
    let dir = cache::entry(&cache::keyed("agent", AGENT), |dir| {
        Command::new("rustc")
            .current_dir(workspace())
            .args(["testing/support/src/bin/guest-agent.rs", "--edition=2024"])
            .args(["-Copt-level=1", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"])
            .arg("--out-dir")
            .arg(dir)
            .read()
            .map(drop)
    })?;
    Ok(dir.join("guest-agent"))
}
