//! Builds and loads `verbs.c`, and makes a sysfs that lists its adapters.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use ib_verbs::system::{KernelDevice, System};
use ib_verbs::{CompletionQueue, ProtectionDomain, QpChange, QpOptions, QpState, QueuePair};
use ibkit_testing::needs::{self, Missing};
use ibkit_testing::process::Run;

/// The name, the PCI driver and the node type of each, in the order of their uverbs files.
const ADAPTERS: [(&str, &str, &str); 5] = [
    ("bnxt_re", "bnxt_en", "1: CA"),
    ("erdma", "erdma", "4: RNIC"),
    ("irdma", "ice", "4: RNIC"),
    ("mana", "mana", "1: CA"),
    ("mlx5", "mlx5_core", "1: CA"),
];

pub(crate) fn available() -> Result<(), Missing> {
    needs::program("cc")?;
    needs::file("/usr/include/infiniband/mlx5dv.h").map(drop)
}

pub(crate) fn open(name: &str) -> Result<ProtectionDomain> {
    static DEVICES: OnceLock<Vec<KernelDevice>> = OnceLock::new();
    let devices = DEVICES.get_or_init(|| install().unwrap());
    let device = devices.iter().find(|it| it.name() == name).context("no such adapter")?;
    Ok(ib_verbs::Device::of_kernel(device, ib_rdmacore::NAME, ib_rdmacore::open)
        .open()?
        .create_pd()?)
}

/// A queue pair that is connected to itself, and its CQ.
pub(crate) fn looped(pd: &ProtectionDomain, entries: u32) -> Result<(QueuePair, CompletionQueue)> {
    let mut cq = pd.context().create_cq(entries)?;
    let qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
    qp.modify(&QpChange::to(QpState::RTS))?;
    Ok((qp, cq))
}

fn install() -> Result<Vec<KernelDevice>> {
    let root =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("adapters-{}", std::process::id()));
    fs::create_dir_all(root.join("dev/infiniband"))?;
    load(&root, "libibverbs.so.1", &[])?;
    load(&root, "libmlx5.so.1", &["-DLIBMLX5", "libibverbs.so.1"])?;

    let write = |path: String, text: &str| -> Result<()> {
        let path = root.join("sys/class").join(path);
        fs::create_dir_all(path.parent().context("no parent")?)?;
        Ok(fs::write(path, text)?)
    };
    write("infiniband_verbs/abi_version".into(), "6")?;
    for (index, (name, driver, node_type)) in ADAPTERS.into_iter().enumerate() {
        for (file, text) in [("ibdev", name), ("abi_version", "1"), ("dev", "1:3")] {
            write(format!("infiniband_verbs/uverbs{index}/{file}"), text)?;
        }
        symlink("/dev/null", root.join(format!("dev/infiniband/uverbs{index}")))?;
        write(format!("infiniband/{name}/node_type"), node_type)?;
        write(format!("infiniband/{name}/device/uevent"), "")?;
        symlink(driver, root.join(format!("sys/class/infiniband/{name}/device/driver")))?;
    }
    let devices = System::at(root.join("sys"), root.join("dev")).devices()?;
    fs::remove_dir_all(root)?;
    Ok(devices)
}

/// Once it is loaded, this is the library that anyone gets who asks for `soname`.
fn load(directory: &Path, soname: &str, arguments: &[&str]) -> Result<()> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/adapters/verbs.c");
    let mut cc = Command::new("cc");
    cc.current_dir(directory).args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o", soname]);
    cc.arg(concat!(
        "-Wl,--version-script=",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/adapters/versions.map"
    ));
    cc.arg(format!("-Wl,-soname,{soname}")).args(arguments).read()?;
    let path = CString::new(directory.join(soname).into_os_string().into_encoded_bytes())?;
    // SAFETY: the path is a C string, and the library has no constructor.
    ensure!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null(), "{soname} fails");
    Ok(())
}
