//! Which adapter to pose as, so that the program's libibverbs has a provider for it.
//!
//! Two of rdma-core's providers drive the device's rings. Most distributions have both, and RHEL
//! has only the second.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Each provider's name, and the PCI id of an adapter that it takes.
const PROVIDERS: [(&str, &str); 2] = [
    ("ipathverbs", "pci:v00001FC1d00000010sv00001FC1sd00000010bc02sc07i00"),
    ("hfi1verbs", "pci:v00008086d000024F0sv00008086sd00002628bc02sc08i00"),
];

/// The paths of the process's shared objects.
fn loaded() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader gives a record with a name, and `paths` is the vector below.
        let (name, paths) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *paths.cast::<Vec<PathBuf>>()) };
        paths.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut paths = Vec::new();
    // SAFETY: the callback takes the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
}

/// The process's libibverbs, unless it has none.
fn library() -> Option<PathBuf> {
    loaded().into_iter().find(|path| is_named(path, "libibverbs"))
}

/// Whether `library` has loaded the provider or will find it. `None` if there is no telling.
///
/// It reads the PCI id before it loads any provider if the program is linked to one, as perftest
/// is. No call gives the directory that it will search, so that comes from its format strings.
fn has(library: &Path, provider: &str) -> Option<bool> {
    if loaded().iter().any(|path| is_named(path, &format!("lib{provider}-rdmav"))) {
        return Some(true);
    }
    let (bytes, beside) = (std::fs::read(library).ok()?, library.parent()?);
    let strings = bytes.split(|byte| *byte == 0).filter_map(|it| str::from_utf8(it).ok());
    let patterns = strings.filter(|it| it.contains("lib%s-rdmav"));
    patterns.map(|it| beside.join(it.replace("%s", provider)).exists()).reduce(|a, b| a || b)
}

/// The PCI id, as sysfs has it.
pub(crate) fn modalias() -> String {
    let found = |library: PathBuf| {
        PROVIDERS.into_iter().find(|(name, _)| has(&library, name) == Some(true))
    };
    library().and_then(found).unwrap_or(PROVIDERS[0]).1.into()
}

/// Says why libibverbs is about to list no device, if it is. It would not say so itself.
pub(crate) fn warn_if_missing() {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if let Some(library) = library()
        && !HAS_LOOKED.swap(true, Relaxed)
        && PROVIDERS.iter().all(|(name, _)| has(&library, name) == Some(false))
    {
        let _ = writeln!(
            io::stderr(),
            "ibkit run: {} has neither its ipathverbs nor its hfi1verbs provider, so it cannot \
             drive {}; install ibverbs-providers on Debian or Ubuntu, or libibverbs on RHEL",
            library.display(),
            ib_soft::NAME
        );
    }
}
