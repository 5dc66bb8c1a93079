//! The ipath provider on a channel that is broken on purpose: the suite finds each fault, and goes
//! on to the next case.

use std::mem::offset_of;
use std::os::fd::RawFd;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ib_conformance::{Departure, Report, Status, Suite};
use ib_provider::uverbs::{Channel, EventFile};
use ib_soft::Fabric;
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::abi::{CmdHdr, RegMr};
use ib_verbs::codec::{AbiVersion, Decoder, Opcode};
use ib_verbs::{Access, Device, Error, GidEntry, Result};
use nix::sys::signal::{Signal, raise};

/// Sees each command first, and may change it.
type Fault = fn(Opcode, &mut [u8]);

struct Faulty {
    inner: Arc<dyn Channel>,
    fault: Fault,
}

// SAFETY: the commands are the embedded device's. No fault changes an address or a length.
unsafe impl Channel for Faulty {
    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let mut command = bytes.to_vec();
        (self.fault)(Decoder::default().decode(bytes)?.opcode(), &mut command);
        // SAFETY: the contract is the same.
        match unsafe { self.inner.command(&command) } {
            // This fault is always there.
            Err(error) if error.errno() == Some(nix::libc::EFAULT) => {
                Err(Error::from_errno(nix::libc::EIO))
            }
            outcome => outcome,
        }
    }

    fn version(&self) -> AbiVersion {
        self.inner.version()
    }

    fn driver_version(&self) -> u32 {
        self.inner.driver_version()
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.inner.map(offset, len)
    }

    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the contract is the same.
        unsafe { self.inner.adopt(fd) }
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.inner.gids(port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.inner.pkeys(port)
    }
}

fn suite(fault: Fault) -> Suite {
    Suite::on_fabric(move |fabric| {
        let name = fabric.name().to_owned();
        Device::new("faulty0", "faulty", move || {
            let inner = Fabric::named(&name)?.channel()?;
            // SAFETY: the device speaks the ipath ABI, and the channel is the provider's alone.
            unsafe { ipath::open(Arc::new(Faulty { inner, fault })) }
        })
    })
}

/// The reason of the one failure, which must be that of `case` and not the last word.
fn only_failure(report: &Report, case: &str) -> String {
    let failures: Vec<_> = report.failures().collect();
    assert_eq!(Vec::from_iter(failures.iter().map(|it| it.name)), [case], "{report}");
    assert_eq!(report.cases.last().map(|it| it.status), Some(Status::Passed), "{report}");
    failures[0].reason.clone().unwrap()
}

#[test]
fn a_right_that_was_not_asked_for_is_caught() {
    let every_region_is_readable: Fault = |opcode, command| {
        if opcode == Opcode::RegMr {
            let at = size_of::<CmdHdr>() + offset_of!(RegMr, access_flags);
            let flags: &mut [u8; 4] = command[at..].first_chunk_mut().unwrap();
            *flags = (u32::from_ne_bytes(*flags) | Access::REMOTE_READ.bits()).to_ne_bytes();
        }
    };
    let report = suite(every_region_is_readable).filter("mr-lacks-right/").run().unwrap();
    assert_eq!([&report.device, &report.provider], ["faulty0", "faulty"]);
    only_failure(&report, "mr-lacks-right/read");

    let panic = catch_unwind(|| report.assert_passed()).unwrap_err();
    let text = panic.downcast_ref::<String>().unwrap();
    let failure = "FAIL  mr-lacks-right/read\n        A's sends, at ";
    let values = "expected: [REM_ACCESS_ERR]\n            seen: [SUCCESS]\n";
    assert!(text.contains(failure) && text.contains(values) && !text.contains("ok  "), "{text}");
}

#[test]
fn a_departure_fails_until_it_is_declared() {
    let suite = suite(|_, _| {}).filter("reg-mr/unmapped").filter("srq/full");
    assert!(only_failure(&suite.run().unwrap(), "reg-mr/unmapped").contains("seen: EIO"));

    let suite = suite.allow([Departure::OtherErrno, Departure::RoundedSizes]);
    let report = suite.run().unwrap();
    report.assert_passed();
    assert_eq!(Vec::from_iter(report.departures.keys()), [&Departure::OtherErrno]);
    assert_eq!(report.cases[0].departures, [Departure::OtherErrno].into());
    assert_eq!(suite.allow_only([]).run().unwrap().failed, 1);
}

/// Why `srq/resize` fails, with a case after it that must pass.
fn resize_fails(suite: Suite) -> String {
    let suite = suite.filter("srq/resize").filter("ud/grh").time_limit(Duration::from_secs(5));
    only_failure(&suite.run().unwrap(), "srq/resize")
}

fn panics(opcode: Opcode, _: &mut [u8]) {
    assert!(opcode != Opcode::ModifySrq, "no luck");
}

fn hangs(opcode: Opcode, _: &mut [u8]) {
    if opcode == Opcode::ModifySrq {
        thread::sleep(Duration::MAX);
    }
}

#[test]
fn a_panic_on_a_thread_fails_its_case() {
    assert_eq!(resize_fails(suite(panics)), "it panicked: no luck");
}

#[test]
fn a_hang_on_a_thread_fails_its_case() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    assert_eq!(resize_fails(suite(hangs)), "it was still running after 5 s");
}

#[test]
fn a_panic_in_a_process_fails_its_case() {
    let reason = resize_fails(suite(panics).rerun_test());
    assert!(reason.starts_with("it panicked at ") && reason.ends_with("no luck"), "{reason}");
}

#[test]
fn a_hang_in_a_process_fails_its_case() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    assert_eq!(resize_fails(suite(hangs).rerun_test()), "it was still running after 5 s");
}

#[test]
fn a_crash_in_a_process_fails_its_case() {
    let dies: Fault = |opcode, _| {
        if opcode == Opcode::ModifySrq {
            raise(Signal::SIGTERM).unwrap();
        }
    };
    assert_eq!(resize_fails(suite(dies).rerun_test()), "it was ended by SIGTERM");
}
