//! Which adapter to pose as, so that the program's libibverbs has a provider for it.
//!
//! Two of rdma-core's providers drive the ipath rings. Most distributions have both, and RHEL has
//! only the second.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ib_soft::Rings;

use crate::objects::Object;

/// An adapter's PCI ids, and the provider that takes it.
pub(crate) struct Adapter {
    provider: &'static str,
    pub(crate) vendor: u16,
    pub(crate) device: u16,
    pub(crate) subsystem: u16,
}

/// A ConnectX-6.
pub(crate) const MLX5: Adapter =
    Adapter { provider: "mlx5", vendor: 0x15b3, device: 0x101b, subsystem: 0x0007 };
const IPATH: Adapter =
    Adapter { provider: "ipathverbs", vendor: 0x1fc1, device: 0x0010, subsystem: 0x0010 };
const HFI1: Adapter =
    Adapter { provider: "hfi1verbs", vendor: 0x8086, device: 0x24f0, subsystem: 0x2628 };

impl Adapter {
    /// Its `modalias`, as far as the class.
    pub(crate) fn alias(&self) -> String {
        let Self { vendor, device, subsystem, .. } = self;
        format!("pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd{subsystem:08X}")
    }
}

/// Those with these rings, the best first.
fn candidates(rings: Rings) -> &'static [Adapter] {
    if rings == Rings::Mlx5 { &[MLX5] } else { &[IPATH, HFI1] }
}

/// The process's libibverbs, unless it has none.
fn library() -> Option<PathBuf> {
    let path = |it: &Object| OsStr::from_bytes(it.path.to_bytes()).into();
    Object::all(|it| it.is_named("libibverbs").then(|| path(it))).into_iter().flatten().next()
}

/// Whether `library` has loaded the provider or will find it. `None` if there is no telling.
///
/// It reads the PCI id before it loads any provider if the program is linked to one, as perftest
/// is. No call gives the directory that it will search, so that comes from its format strings.
fn has(library: &Path, provider: &str) -> Option<bool> {
    let names = [format!("lib{provider}-rdmav"), format!("lib{provider}.so")];
    if Object::find(|it| names.iter().any(|name| it.is_named(name))).is_some() {
        return Some(true);
    }
    let (bytes, beside) = (std::fs::read(library).ok()?, library.parent()?);
    let strings = bytes.split(|byte| *byte == 0).filter_map(|it| str::from_utf8(it).ok());
    let patterns = strings.filter(|it| it.contains("lib%s-rdmav"));
    patterns.map(|it| beside.join(it.replace("%s", provider)).exists()).reduce(|a, b| a || b)
}

/// The adapter that a device with these rings poses as.
pub(crate) fn adapter(rings: Rings) -> &'static Adapter {
    let all = candidates(rings);
    let found = |library: PathBuf| all.iter().find(|it| has(&library, it.provider) == Some(true));
    library().and_then(found).unwrap_or(&all[0])
}

/// Says why libibverbs is about to list no device, if it is. It would not say so itself.
pub(crate) fn warn_if_missing(name: &str, rings: Rings) {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if let Some(library) = library()
        && !HAS_LOOKED.swap(true, Relaxed)
        && candidates(rings).iter().all(|it| has(&library, it.provider) == Some(false))
    {
        let lack = match Vec::from_iter(candidates(rings).iter().map(|it| it.provider))[..] {
            [only] => format!("no {only} provider"),
            ref several => format!("neither its {} provider", several.join(" nor its ")),
        };
        let _ = writeln!(
            io::stderr(),
            "ibkit run: {} has {lack}, so it cannot drive {name}; install ibverbs-providers on \
             Debian or Ubuntu, or libibverbs on RHEL",
            library.display(),
        );
    }
}
