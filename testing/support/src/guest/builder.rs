//! Choosing what a guest has, and booting it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use super::image::Image;
use super::loopback::{self, Loopback};
use super::machine::{Machine, QEMU};
use super::running::{Guest, NETDEV, RXE, SIW};
use super::share::{self, Share};
use super::siw;
use crate::kernel::Kernel;

/// An oops or a panic ends QEMU at once, so that it is reported and not waited out.
/// The second line saves time under emulation.
const KERNEL_ARGS: &str = "console=ttyS0 loglevel=4 panic=-1 oops=panic \
                           mitigations=off cryptomgr.notests no_timer_check acpi=noirq";

/// The settings of a guest that has yet to boot.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    kernel: Kernel,
    cpus: u8,
    memory_mib: u32,
    rdma: bool,
    siw: bool,
    loopbacks: BTreeSet<Loopback>,
    loopback_cm: bool,
    shares: Vec<Share>,
}

impl Guest {
    /// The settings for a guest with Soft-RoCE.
    pub fn builder(kernel: Kernel) -> Builder {
        Builder::new(kernel)
    }
}

impl Builder {
    pub(super) fn new(kernel: Kernel) -> Self {
        let builder = Self {
            kernel,
            cpus: 2,
            memory_mib: 1024,
            rdma: true,
            siw: false,
            loopbacks: BTreeSet::new(),
            loopback_cm: false,
            shares: Vec::new(),
        };
        builder.share("/usr").share("/etc")
    }

    /// Sets the number of CPUs. The default is 2, so that two polling processes both make headway.
    pub fn cpus(mut self, cpus: u8) -> Self {
        self.cpus = cpus;
        self
    }

    /// Sets the size of memory. The default is 1024 MiB.
    pub fn memory_mib(mut self, memory_mib: u32) -> Self {
        self.memory_mib = memory_mib;
        self
    }

    /// Adds loopback rdmavt devices, beside Soft-RoCE.
    pub fn loopback(mut self, devices: impl IntoIterator<Item = Loopback>) -> Self {
        self.loopbacks.extend(devices);
        self
    }

    /// Lets the loopback devices carry MADs, so that the kernel's connection manager runs on them
    /// as on InfiniBand. A stand-in for the subnet administrator knows each port's path to itself.
    pub fn loopback_cm(mut self) -> Self {
        self.loopback_cm = true;
        self
    }

    /// Gives the guest Soft-iWARP, as [`SIW`], in place of Soft-RoCE. The kernel must be 6.12.
    pub fn siw(mut self) -> Self {
        self.siw = true;
        self
    }

    /// Loads no RDMA module at all.
    pub fn without_rdma(mut self) -> Self {
        self.rdma = false;
        self
    }

    /// Shows a file or a directory of the host at the same path, read-only. The guest caches it,
    /// and may miss later changes.
    pub fn share(self, path: impl Into<PathBuf>) -> Self {
        self.add_share(path.into(), true)
    }

    /// Shows a file or a directory of the host at the same path, and lets the guest change it.
    pub fn share_writable(self, path: impl Into<PathBuf>) -> Self {
        self.add_share(path.into(), false)
    }

    /// Shows a program. One in cargo's `deps` or `examples` brings the whole profile directory,
    /// since tests start the binaries there.
    pub fn share_program(self, program: &Path) -> Self {
        let is_cargos = |dir: &&Path| dir.ends_with("deps") || dir.ends_with("examples");
        let profile = program.parent().filter(is_cargos).and_then(Path::parent);
        self.share(profile.unwrap_or(program))
    }

    fn add_share(mut self, path: PathBuf, read_only: bool) -> Self {
        self.shares.push(Share { path, read_only });
        self
    }

    /// Boots a guest with no link to anything, at 192.0.2.1.
    pub fn boot(&self) -> Result<Guest> {
        self.boot_host(1, None)
    }

    /// Boots two guests, at 192.0.2.1 and 192.0.2.2, whose RDMA devices share an Ethernet link.
    pub fn boot_pair(&self) -> Result<[Guest; 2]> {
        let (one, other) = UnixStream::pair()?;
        thread::scope(|scope| {
            let second = scope.spawn(|| self.boot_host(2, Some(other)));
            let first = self.boot_host(1, Some(one));
            Ok([first?, second.join().expect("booting does not panic")?])
        })
    }

    fn boot_host(&self, host: u8, link: Option<UnixStream>) -> Result<Guest> {
        ensure!(
            self.rdma || (self.loopbacks.is_empty() && !self.siw),
            "a guest without RDMA cannot have Soft-iWARP or loopback devices"
        );
        let directory = env::current_dir().context("cannot find the current directory")?;
        let mut wanted = self.clone().share(&directory).share_program(&env::current_exe()?);
        let module = (!self.loopbacks.is_empty()).then(|| loopback::module(self.kernel));
        let module = module.transpose()?;
        let siw = self.siw.then(|| siw::module(self.kernel)).transpose()?;
        for module in module.iter().chain(&siw) {
            wanted = wanted.share(module);
        }
        let shares = share::resolve(&wanted.shares)?;

        let is_linked = link.is_some();
        let guest = Guest {
            machine: self.start_machine(&shares, host, link)?,
            address: Ipv4Addr::new(192, 0, 2, host),
            directory,
        };
        for (index, share) in shares.iter().enumerate() {
            share.mount(index, &guest)?;
        }
        if let Some(siw) = siw {
            guest.busybox(["insmod"]).arg(siw).read()?;
        }
        self.start_network(&guest, is_linked)?;
        if let Some(module) = module {
            let parameters = loopback::parameters(self.loopbacks.iter().copied());
            let cm = self.loopback_cm.then_some("cm=1");
            guest.busybox(["insmod"]).arg(module).args(parameters).args(cm).read()?;
        }
        Ok(guest)
    }

    /// Boots, and once more if the kernel panics first. Under TCG, one CPU can hit the `int3` that
    /// another has just patched out of the kernel's text, which the kernel does not survive.
    fn start_machine(
        &self,
        shares: &[Share],
        host: u8,
        link: Option<UnixStream>,
    ) -> Result<Machine> {
        let first_link = link.as_ref().map(UnixStream::try_clone).transpose()?;
        match Machine::boot(self.qemu(shares, host, first_link)?) {
            Err(error) if error.to_string().contains("Kernel panic") => {
                eprintln!("booting again, because {error}");
                Machine::boot(self.qemu(shares, host, link)?)
            }
            outcome => outcome,
        }
    }

    fn qemu(&self, shares: &[Share], host: u8, link: Option<UnixStream>) -> Result<Command> {
        let image = Image::of(self.kernel)?;
        let rdma = if self.rdma { "IBKIT_RDMA=1" } else { "" };
        let mut qemu = Command::new(QEMU);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        qemu.args(["-accel", "tcg", "-cpu", "max,la57=off"]);
        qemu.args(["-smp", &self.cpus.to_string(), "-m", &self.memory_mib.to_string()]);
        qemu.arg("-kernel").arg(image.kernel).arg("-initrd").arg(image.initramfs);
        qemu.args(["-append", &format!("{KERNEL_ARGS} {rdma}")]);
        for (index, share) in shares.iter().enumerate() {
            qemu.args(share.qemu_args(index));
        }
        match link {
            // Standard output is otherwise unused, and a socket passed there needs no name.
            Some(link) => qemu
                .stdout(OwnedFd::from(link))
                .args(["-netdev", "socket,id=link,fd=1", "-device"])
                .arg(format!("virtio-net-pci,netdev=link,romfile=,mac=02:00:00:00:00:{host:02x}")),
            None => qemu.stdout(Stdio::null()).args(["-nic", "none"]),
        };
        Ok(qemu)
    }

    fn start_network(&self, guest: &Guest, is_linked: bool) -> Result<()> {
        let ip = |args: &[&str]| guest.busybox(["ip"]).args(args).read();
        if !is_linked {
            ip(&["link", "add", NETDEV, "type", "dummy"])?;
        }
        ip(&["address", "add", &format!("{}/24", guest.address), "dev", NETDEV])?;
        ip(&["link", "set", "lo", "up"])?;
        ip(&["link", "set", NETDEV, "up"])?;
        if self.rdma {
            let (device, driver) = if self.siw { (SIW, "siw") } else { (RXE, "rxe") };
            let add = ["link", "add", device, "type", driver, "netdev", NETDEV];
            guest.command("rdma").args(add).read()?;
        }
        Ok(())
    }
}
