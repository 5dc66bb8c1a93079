//! Tells what a host or a container lacks for RDMA: locked memory, huge pages and device files.
//!
//!     cargo run -p ib-sys --example host_readiness

use std::path::Path;

use ib_sys::{DeviceFile, Mapping, Result, memlock, sysfs};

fn main() -> Result<()> {
    match memlock::limit() {
        Some(limit) => println!("locked memory: {} KiB; raise it with `ulimit -l`", limit >> 10),
        None => println!("locked memory: unlimited"),
    }
    report("huge pages", Mapping::huge(1).map(drop));

    let class = Path::new("/sys/class/infiniband_verbs");
    let mut nodes = sysfs::names(class)?;
    nodes.retain(|name| name.starts_with("uverbs"));
    nodes.sort();
    if nodes.is_empty() {
        println!("device files: none; load an adapter's driver, and `modprobe ib_uverbs`");
    }
    for node in nodes {
        let (directory, path) = (class.join(&node), Path::new("/dev/infiniband").join(&node));
        let device = sysfs::text(&directory.join("ibdev"))?;
        report(&device, DeviceFile::described_by(&directory, path).and_then(|file| file.check()));
    }
    Ok(())
}

fn report(what: &str, outcome: Result<()>) {
    match outcome {
        Ok(()) => println!("{what}: usable"),
        Err(error) => println!("{what}: {error}"),
    }
}
