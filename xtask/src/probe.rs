//! `cargo xtask probe`: builds the Rust side of compat-harness for a foreign target.

use anyhow::Result;
use ibkit_testing::process::Run;
use ibkit_testing::{cache, foreign};

/// What `compat-harness check --target` needs for the four foreign targets that are tested.
pub(crate) const PACKAGES: &[&str] = &[
    "gcc-aarch64-linux-gnu",
    "gcc-i686-linux-gnu",
    "gcc-powerpc-linux-gnu",
    "gcc-s390x-linux-gnu",
    "libc6-dev-arm64-cross",
    "libc6-dev-i386-cross",
    "libc6-dev-powerpc-cross",
    "libc6-dev-s390x-cross",
    "qemu-user",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The target
    triple: String,
    /// The target's C compiler
    linker: String,
}

/// Builds the probe and prints its path.
pub(crate) fn run(Args { triple, linker }: &Args) -> Result<()> {
    // Its flags differ from every other build's, so it shares no directory with them.
    let dir = cache::path("probe");
    let mut cargo = foreign::cargo("build", triple)?;
    if cargo.get_args().any(|arg| arg == "-Zbuild-std") {
        cargo.arg("-Zbuild-std=core");
    }
    let linker = format!("-Clinker={linker}");
    let flags = [
        "--cfg=freestanding",
        "-Cpanic=abort",
        "-Cdefault-linker-libraries",
        "-Clink-arg=-Wl,-Bstatic",
        "-Crelocation-model=static",
        "-Ctarget-feature=+crt-static",
        &linker,
    ];
    cargo
        .args(["--quiet", "--package=compat-probe", "--features=ibkit", "--target-dir"])
        .arg(&dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
        .run()?;
    println!("{}", dir.join(triple).join("debug/compat-probe").display());
    Ok(())
}
