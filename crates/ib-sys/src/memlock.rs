//! The limit on locked memory, against which the kernel counts registered pages.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// The soft limit in bytes, unless there is none.
#[doc(alias = "RLIMIT_MEMLOCK")]
pub fn limit() -> Option<u64> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    #[allow(clippy::useless_conversion, reason = "rlim_t has 32 bits on some targets")]
    (limit != RLIM_INFINITY).then_some(limit.into())
}

/// The bytes that the kernel counts against the limit.
#[doc(alias = "VmPin")]
pub fn pinned() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}
