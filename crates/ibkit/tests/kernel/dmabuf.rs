//! dma-buf registration, as far as it goes without a device that has it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use ibkit::transfer::{Domain, Transfer};
use ibkit::{Access, Devices, ErrorKind, ProtectionDomain, QpOptions, Request, raw};
use ibkit_testing::process::Run;

use crate::rig::*;

/// Registers the 64 bytes from 4100 of `file`, at an address of our choosing.
fn register(pd: &ProtectionDomain, file: &File) -> ibkit::Result<raw::MemoryRegion> {
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
    // SAFETY: no reference is made to the file's pages.
    unsafe { raw::MemoryRegion::from_dmabuf(pd, file.as_fd(), 4100, 64, 0x7_0000_0004, access) }
}

#[test]
fn a_device_without_dma_bufs_says_so() -> Result<()> {
    in_guests(|| {
        for (device, provider) in PAIRINGS {
            let region = register(&open(device, provider)?.create_pd()?, &File::open("/dev/zero")?);
            refused(
                region,
                ErrorKind::Unsupported,
                &["no dma-buf support", "register its address"],
            );
        }
        Ok(())
    })
}

/// Builds `dmabuf.c`. The real library has the same soname, so a stub lends it its full path.
fn build_stand_in(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    // The drivers will look for every version of the real library in this one.
    let real = fs::read(LIBIBVERBS)?;
    let names = real.split(|&byte| byte == 0).filter_map(|it| str::from_utf8(it).ok());
    let versions: BTreeSet<_> = names.filter(|it| it.starts_with("IBVERBS_")).collect();
    let node = |version| match version {
        "IBVERBS_1.12" => format!("{version} {{ ibv_reg_dmabuf_mr; }};"),
        _ => format!("{version} {{}};"),
    };
    fs::write(directory.join("versions"), versions.into_iter().map(node).collect::<String>())?;
    let cc = || {
        let mut cc = Command::new("cc");
        cc.current_dir(directory).args(["-shared", "-fPIC", "-Wall", "-Werror"]);
        cc
    };
    let soname = format!("-Wl,-soname,{LIBIBVERBS}");
    cc().args([&soname, "-xc", "/dev/null", "-o", "stub.so"]).read()?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernel/dmabuf.c");
    let link = ["-Wl,--version-script=versions,--no-as-needed", "stub.so"];
    cc().arg(source).args(link).args(["-o", "libibverbs.so.1"]).read()?;
    Ok(())
}

#[test]
fn the_call_reaches_libibverbs_as_its_header_declares() -> Result<()> {
    let directory = env::current_exe()?.with_file_name("dmabuf-stand-in");
    if !is_inside() {
        ibkit_testing::require!(
            ibkit_testing::needs::file("/usr/include/infiniband/verbs.h"),
            Ok(())
        );
        build_stand_in(&directory)?;
    }
    in_guests_with(&[("LD_LIBRARY_PATH", &directory)], || {
        let pd = open("rxe0", "rdmacore")?.create_pd()?;
        let words = ["is no dma-buf"];
        refused(register(&pd, &File::open("/dev/null")?), ErrorKind::InvalidInput, &words);

        fs::write("/tmp/dmabuf", [0; 8192])?;
        let region = register(&pd, &File::options().read(true).write(true).open("/tmp/dmabuf")?)?;
        assert_eq!((region.remote().address, region.remote().len), (0x7_0000_0004, 64));
        let [mut a, _b] = connected(&pd, &QpOptions::rc())?;
        a.send
            .post(Request::write(pd.register(b"hello".to_vec())?, region.remote().slice(59..)?))?;
        a.send.wait(PATIENCE)?.finish()?;
        assert_eq!(&fs::read("/tmp/dmabuf")?[4158..4165], b"\0hello\0");
        transfers_reach_it()
    })
}

/// A peer writes to one part of the file, and a transfer reads into another and writes from both.
fn transfers_reach_it() -> Result<()> {
    let devices = Devices::system().named("rxe0").through("rdmacore").list()?;
    let (here, there) = (Domain::open("", &devices)?, Domain::open("", &devices)?);
    let (near, far) = UnixStream::pair()?;
    let (out, back) = thread::scope(|scope| {
        let back = scope.spawn(|| there.connect_over(far));
        anyhow::Ok((here.connect_over(near)?, back.join().unwrap()?))
    })?;
    fs::write("/tmp/tensor", [b'.'; 8192])?;
    let file = File::options().read(true).write(true).open("/tmp/tensor")?;
    // SAFETY: no reference is made to the file's pages.
    let tensor = unsafe { here.region().writable().register_dmabuf(file.as_fd(), 4100, 8) }?;
    drop(file);

    let text = there.region().readable().register_shared(*b"abc")?;
    back.run(Transfer::write().pages(&tensor.remote(), [(text.clone(), 0)]), PATIENCE)?;
    out.run(Transfer::read().ranges(tensor.clone(), &text.remote(), [(5..8, 0)]), PATIENCE)?;
    assert_eq!(&fs::read("/tmp/tensor")?[4099..4109], b".abc..abc.");
    let copy = there.region().writable().register([0u8; 8])?;
    out.run(Transfer::write().pages(&copy.remote(), [(tensor, 0)]), PATIENCE)?;
    assert_eq!(&copy.into_owner::<[u8; 8]>()?, b"abc..abc");
    Ok(())
}
