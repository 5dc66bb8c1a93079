//! The old uverbs versions at work, on the embedded device posing as their kernels.

use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ib_provider::uverbs::{Channel, EventFile};
use ib_soft::Fabric;
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::codec::AbiVersion;
use ib_verbs::{CqOptions, Device, ErrorKind, GidEntry, Notify, QpOptions, Result};

const PATIENCE: Duration = Duration::from_secs(30);

/// The number and the length of each command.
type Log = Arc<Mutex<Vec<(u32, usize)>>>;

struct Tap(Arc<dyn Channel>, Log);

// SAFETY: it passes everything on to a channel.
unsafe impl Channel for Tap {
    fn version(&self) -> AbiVersion {
        self.0.version()
    }

    fn driver_version(&self) -> u32 {
        self.0.driver_version()
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let number = u32::from_ne_bytes(*bytes.first_chunk().unwrap());
        self.1.lock().unwrap().push((number, bytes.len()));
        // SAFETY: the contract is the same.
        unsafe { self.0.command(bytes) }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.0.map(offset, len)
    }

    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the contract is the same.
        unsafe { self.0.adopt(fd) }
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.0.gids(port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.0.pkeys(port)
    }
}

/// Sends a message, waits for its completion event, and returns the commands that it took.
fn send_and_wake(version: AbiVersion) -> Result<Vec<(u32, usize)>> {
    let (fabric, log) = (Fabric::private()?.posing_as(version, 2), Log::default());
    let tapped = log.clone();
    // SAFETY: the embedded device speaks the ipath ABI, and each channel is fresh.
    let open = move || unsafe { ipath::open(Arc::new(Tap(fabric.channel()?, tapped.clone()))) };
    let context = Device::new(ib_soft::NAME, ipath::NAME, open).open()?;

    let channel = context.create_channel()?;
    let second = context.create_channel().map(drop).map_err(|error| error.kind());
    assert_eq!(second, if version.get() > 2 { Ok(()) } else { Err(ErrorKind::Busy) });

    let pd = context.create_pd()?;
    let mut cq = context.create_cq_with(&CqOptions::new(8).channel(&channel))?;
    let mut qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
    qp.connect(&qp.address()?)?;
    qp.recv.post(&mut cq, pd.buffer(64)?)?;
    cq.arm(Notify::Next)?;
    assert_eq!(channel.next_event(Duration::ZERO)?, None);

    qp.send.post(&mut cq, pd.register(b"hello".to_vec())?)?;
    assert_eq!(channel.next_event(PATIENCE)?, Some(cq.id()));
    for _ in 0..2 {
        assert_eq!(&cq.wait(PATIENCE)?.finish()?[..], b"hello");
    }
    drop((qp, cq));
    Ok(log.lock().unwrap().clone())
}

/// The numbers and lengths are those of libibverbs's `kern-abi.h` of September 2005.
#[test]
fn version_2_sends_and_reports_a_completion_event() -> Result<()> {
    let sent = send_and_wake(AbiVersion::V2)?;
    assert_eq!(sent[0], (1, 24), "GET_CONTEXT, with the address for the completion file");
    let expected = [
        ("CREATE_CQ", (20, 32)),
        ("REQ_NOTIFY_CQ", (25, 16)),
        ("POST_SEND", (30, 104)),
        ("DESTROY_CQ", (22, 24)),
    ];
    for (name, command) in expected {
        assert!(sent.contains(&command), "no {name} in {sent:?}");
    }
    Ok(())
}

#[test]
fn every_version_does() -> Result<()> {
    AbiVersion::ALL.iter().try_for_each(|version| send_and_wake(*version).map(drop))
}
