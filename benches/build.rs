//! Links the stock C provider and sets `cfg(stock)`, if its static archive is installed.

use std::fs;
use std::path::PathBuf;

const PROVIDER: &str = "libipathverbs-rdmav34.a";
const LIBRARIES: [&str; 4] = [PROVIDER, "libibverbs.a", "libnl-route-3.so", "libnl-3.so"];

fn main() {
    println!("cargo::rustc-check-cfg=cfg(stock)");
    println!("cargo::rerun-if-changed=src/stock");
    let mut build = cc::Build::new();
    let paths = LIBRARIES.map(|name| locate(&build, name));
    for path in &paths {
        // Cargo counts a missing file as changed, so installing it later is noticed.
        println!("cargo::rerun-if-changed={}", path.display());
    }
    let prefix = fs::read(&paths[0]).ok().and_then(|bytes| prefix(&bytes));
    let Some(prefix) = prefix.filter(|_| paths.iter().all(|path| path.exists())) else {
        return;
    };
    let sources = ["ipath", "loops", "mlx5", "pages"].map(|name| format!("src/stock/{name}.c"));
    build.files(sources).define("PREFIX", &*prefix).compile("stock");
    for path in &paths {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            unreachable!("{} is a file", path.display());
        };
        let is_archive = path.extension().is_some_and(|extension| extension == "a");
        let kind = if is_archive { "static:-bundle," } else { "dylib:" };
        println!("cargo::rustc-link-search={}", directory.display());
        println!("cargo::rustc-link-lib={kind}+verbatim={}", name.display());
    }
    println!("cargo::rustc-link-arg=-Wl,--wrap={prefix}_execute_cmd_write");
    println!("cargo::rustc-cfg=stock");
}

/// Where the C compiler finds a library. It answers with the bare name if it finds none.
fn locate(build: &cc::Build, name: &str) -> PathBuf {
    let mut compiler = build.get_compiler().to_command();
    match compiler.arg(format!("-print-file-name={name}")).output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim().into(),
        Err(_) => name.into(),
    }
}

/// What rdma-core puts before each private symbol of a static build, such as `rdmacore44_0_`.
fn prefix(archive: &[u8]) -> Option<String> {
    archive
        .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .find_map(|symbol| symbol.strip_suffix(b"ipath_poll_cq"))
        .map(|prefix| String::from_utf8_lossy(prefix).into())
}
