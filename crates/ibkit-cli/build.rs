//! Links the binary `ibkit-preload` as a shared object, since `cargo install` installs nothing but
//! binaries.

use std::env;

/// The functions that `ib-preload` replaces for the object's own calls.
const WRAPPED: &str =
    "accept4 close epoll_create1 eventfd memfd_create recvmsg socket __cxa_thread_atexit_impl";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=preload.map");
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let is_static = target("FEATURE").split(',').any(|feature| feature == "crt-static");
    if is_static || ["OS", "ENV", "POINTER_WIDTH"].map(target) != ["linux", "gnu", "64"] {
        return;
    }
    println!("cargo::rustc-cfg=preload");
    let link = |argument: &str| println!("cargo::rustc-link-arg-bin=ibkit-preload={argument}");
    let exports = format!("--version-script={}/preload.map", env!("CARGO_MANIFEST_DIR"));
    ["-shared", "-Xlinker", &exports].into_iter().for_each(link);
    WRAPPED.split(' ').for_each(|name| link(&format!("-Wl,--wrap={name}")));
}
