//! Links the binary `libibat-so` as a shared object. A `cdylib` cannot have versioned symbols: rustc
//! gives it an unnamed version, and GNU ld takes no named one beside that.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=versions.map");
    let versions = format!("--version-script={}/versions.map", env!("CARGO_MANIFEST_DIR"));
    // With `nodelete`, `dlclose` does not unmap the code of the resolver's threads.
    for argument in ["-shared", "-Wl,-soname,libibat.so.1,-z,nodelete", "-Xlinker", &versions] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
