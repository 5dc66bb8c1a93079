//! Throw-away virtual machines with real RDMA devices, on Debian's stock kernels.
//!
//! A guest is emulated in software, has no outside network and needs no root. It sees the host's
//! `/usr`, `/etc`, current directory and running program, read-only and at the same paths. Booting
//! takes seconds and a command milliseconds, so tests should share one: [`Guest`] is `Sync`.
//!
//! ```no_run
//! use ibkit_testing::guest::{Guest, Loopback};
//! use ibkit_testing::kernel::Kernel;
//!
//! let guest = Guest::builder(Kernel::V6_12).loopback([Loopback::Qib]).boot()?;
//! let pingpong = guest.command("ibv_rc_pingpong").args(["-d", "rvt_qib", "-n", "10"]);
//! let mut server = pingpong.clone().spawn()?;
//! server.wait_for_port(18515)?;
//! println!("{}", pingpong.arg("localhost").user(1000).read()?);
//! server.read()?;
//! # anyhow::Ok(())
//! ```

mod builder;
mod command;
mod frame;
mod image;
mod loopback;
mod machine;
mod running;
mod share;
mod siw;

use anyhow::Result;

pub use builder::Builder;
pub use command::{Child, Command, PATH, TimedOut};
pub use loopback::Loopback;
pub use running::{Guest, NETDEV, RXE, SIW};

use crate::apt;
use crate::kernel::Kernel;
use crate::needs::Missing;

/// The Debian packages that guests need, with the stock programs that tests run in them.
pub const PACKAGES: &[&str] = &[
    "gcc-12",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "libc6-dev",
    "libelf1",
    "make",
    "qemu-system-x86",
    "rdmacm-utils",
    "xz-utils",
];

/// For [`crate::require!`]: whether this machine can boot `kernel`.
pub fn available(kernel: Kernel) -> Result<(), Missing> {
    crate::needs::unless_quick("a guest")?;
    if !cfg!(target_arch = "x86_64") {
        return Err(Missing::new("an x86-64 host, whose programs a guest runs"));
    }
    match apt::missing(PACKAGES).as_deref() {
        Ok([]) => kernel.available(),
        Ok(missing) => Err(Missing::new(format!("the packages {}", missing.join(" ")))),
        Err(_) => Err(Missing::new("a Debian host")),
    }
}

/// For [`crate::require!`]: whether this machine can boot a guest with [Soft-iWARP](Builder::siw).
pub fn siw_available() -> Result<(), Missing> {
    available(siw::KERNEL).and(siw::available())
}

/// Downloads and builds all that a guest on `kernel` can need. Booting otherwise does so itself.
pub fn prepare(kernel: Kernel) -> Result<()> {
    image::Image::of(kernel)?;
    if kernel != Kernel::Newest {
        loopback::module(kernel)?;
    }
    if kernel == siw::KERNEL {
        siw::module(kernel)?;
    }
    Ok(())
}
