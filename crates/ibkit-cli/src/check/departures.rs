//! Where kernel drivers depart from the rule. `docs/conformance.md` has the same table.
//!
//! A departure excuses nothing: the case that names it asserts that driver's own exact values.

use std::fmt;

use anyhow::{Context, Result};
use ibkit::Device;
use ibkit::abi::DriverId;
use ibkit::system::System;
use serde::{Deserialize, Serialize, Serializer};

/// What implements the verbs behind a device, whichever provider reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Driver {
    Embedded,
    Rxe,
    Rdmavt,
    Other,
}

/// A kernel's major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Series(u32, u32);

/// What departures are keyed by.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Platform {
    pub(super) driver: Driver,
    pub(super) kernel: Series,
    /// The version of a kernel driver's own data.
    #[serde(skip)]
    provider_abi: Option<u32>,
    /// Whether a kernel's device is reached by commands written to its file.
    #[serde(skip)]
    native: bool,
}

impl Platform {
    pub(super) fn of(device: &Device) -> Result<Self> {
        let name = nix::sys::utsname::uname()?;
        let release = name.release().to_string_lossy();
        let kernel = Series::of(&release)
            .with_context(|| format!("cannot read the kernel's release, {release:?}"))?;
        if device.name() == ibkit::soft::device().name() {
            return Ok(Self::embedded(kernel));
        }
        let all = System::host().devices()?;
        let found = all.iter().find(|it| it.name() == device.name());
        let found = found.with_context(|| format!("{} has been removed", device.name()))?;
        Ok(Self {
            driver: match found.driver() {
                DriverId::RXE => Driver::Rxe,
                DriverId::QIB | DriverId::HFI1 => Driver::Rdmavt,
                _ => Driver::Other,
            },
            kernel,
            provider_abi: Some(found.file()?.version()),
            native: device.provider() != "rdmacore",
        })
    }

    fn embedded(kernel: Series) -> Self {
        Self { driver: Driver::Embedded, kernel, provider_abi: None, native: false }
    }

    fn is(self, maker: Maker) -> bool {
        match maker {
            Maker::Rxe => self.driver == Driver::Rxe,
            Maker::Rdmavt => self.driver == Driver::Rdmavt,
            Maker::RdmavtAbi1 => self.is(Maker::Rdmavt) && self.provider_abi == Some(1),
            Maker::RdmavtAbi2 => self.is(Maker::Rdmavt) && self.provider_abi == Some(2),
            Maker::Native => self.native,
        }
    }
}

impl Series {
    fn of(release: &str) -> Option<Self> {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?))
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The devices that make a departure.
#[derive(Clone, Copy)]
enum Maker {
    Rxe,
    Rdmavt,
    RdmavtAbi1,
    RdmavtAbi2,
    /// Any kernel driver under a native provider.
    Native,
}

/// The kernels that make a departure. Only 6.1 and 6.12 have been run.
#[derive(Clone, Copy)]
enum Kernels {
    All,
    /// Seen on 6.1, and gone in 6.12.
    Before6_12,
    /// Seen on 6.12, and not on 6.1.
    Since6_12,
}

macro_rules! departures {
    ($($name:ident: $($maker:ident)|+, $kernels:ident, $text:literal;)*) => {
        /// A way in which a kernel driver differs from the rule.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum Departure {
            $(#[doc = $text] $name,)*
        }

        impl Departure {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$name),*];

            fn row(self) -> (&'static [Maker], Kernels, &'static str) {
                match self {
                    $(Self::$name => (&[$(Maker::$maker),+], Kernels::$kernels, $text),)*
                }
            }
        }
    };
}

departures! {
    ExtraCompletionFlags: Rxe, All,
        "An RC receive has the GRH flag, and a send with immediate data has WITH_IMM.";
    ZeroLengthReadNeedsKey: Rdmavt, All,
        "A read of no bytes has its key checked, and fails with REM_ACCESS_ERR.";
    EmptyMessageNeedsKey: Rdmavt, All,
        "A receive with a bad key fails even for a message of no bytes.";
    RnrWaitUsesRetries: Rxe, All,
        "An RNR pause longer than the timeout uses up the retries, and ends in RETRY_EXC_ERR.";
    NoCommEst: Rxe | Rdmavt, All,
        "The first message to a queue pair in RTR raises no COMM_EST.";
    ShortReceiveIsOpError: Rxe, All,
        "A receive that is too small gives the sender REM_OP_ERR.";
    ShortReceiveIsQpOpError: Rxe | Rdmavt, All,
        "A receive that is too small completes with LOC_QP_OP_ERR.";
    BadReceiveIsQpOpError: Rxe, All,
        "A receive with a bad key completes with LOC_QP_OP_ERR.";
    BadLkeyIsQpOpError: Rxe, Before6_12,
        "A send with a bad key, or a read on UC, completes with LOC_QP_OP_ERR.";
    LocalFaultIsFlush: Rxe, Since6_12,
        "A send with a bad key or range, or a read on UC, completes as flushed.";
    LocalFaultIsRefused: Rdmavt, All,
        "The post refuses a bad key or range, a read on UC and an oversized datagram with EINVAL.";
    DeniedImmediateIsProtError: Rdmavt, All,
        "The receive of a denied write with immediate data completes with LOC_PROT_ERR.";
    NoResponderEvent: Rxe | Rdmavt, All,
        "A responder that fails raises no QP_ACCESS_ERR or QP_REQ_ERR.";
    MisalignedAtomicIsRefused: Rxe, All,
        "Both providers refuse a misaligned atomic with EINVAL.";
    SevenRetriesAreEndless: Rxe, All,
        "With a retry count of 7, a request to a silent peer is retried for ever.";
    LateReceiveWaits: Rxe, All,
        "On the raw layer, a receive posted in ERR waits for another move to ERR.";
    LateReceiveIsAbandoned: RdmavtAbi2, All,
        "On the raw layer, a receive posted in ERR is never flushed.";
    ResetKeepsReceives: Rdmavt, All,
        "Receives survive a move to RESET, which only the raw layer makes.";
    OldCompletionLosesQpn: RdmavtAbi1, All,
        "A completion polled after its queue pair was destroyed has an arbitrary queue pair number.";
    NoDrainedEvent: Rdmavt, All,
        "A move to SQD raises no SQ_DRAINED.";
    HeldSendWaits: Rxe | Rdmavt, All,
        "A send posted in SQD goes out only with the next post in RTS.";
    GidIndexPastTable: Rdmavt, All,
        "The GID table has no empty entry, so an unused index gives EINVAL.";
    InitiatorDepthUnchecked: Rdmavt, All,
        "An initiator depth above the device's limit is accepted.";
    ResponderResourcesUnchecked: Rxe, All,
        "Responder resources above the device's limit are accepted.";
    ResponderResourcesExact: Rdmavt, All,
        "Responder resources are not rounded up to a power of two.";
    RoundedSizes: Rxe, All,
        "Queues grow to one less than a power of two, and each SGE brings 16 bytes of inline data.";
    UnreportedSlots: Rxe, Before6_12,
        "A queue pair reports the depths that were asked for, not the rounded ones that it has.";
    UnsignalledSlotsFree: Rxe | Rdmavt, All,
        "An unsignalled send frees its slot without a later completion.";
    OverflowIsNotFatal: Rxe | Rdmavt, All,
        "A CQ overflow raises CQ_ERR but no QP_FATAL.";
    OverflowIsAcknowledged: Rdmavt, All,
        "The send whose receive overflows the CQ succeeds.";
    FlushIsNotSolicited: Rxe, Since6_12,
        "A flush does not wake a CQ that is armed for solicited completions.";
    NoLastWqeEvent: Rxe, Before6_12,
        "A queue pair on an SRQ fails without QP_LAST_WQE_REACHED.";
    SrqResizeIsRefused: RdmavtAbi1, All,
        "A resize would empty an SRQ, so the library refuses it with EOPNOTSUPP.";
    LiteralQkey: Rxe, All,
        "A Q_Key with the high bit set is sent as it is.";
    ShortDatagramReceiveFails: Rxe, Before6_12,
        "A UD receive that is too small completes with LOC_QP_OP_ERR, and the queue pair fails.";
    NoSqe: Rxe, All,
        "A failed send on UD or UC leads to ERR, not SQE, and flushes the receives.";
    UcDenialIsReported: Rdmavt, All,
        "A UC write with a bad key completes with REM_ACCESS_ERR, and the responder fails.";
    WindowRangeIsUnchecked: Rxe, All,
        "A window's key opens the whole region under it, whatever range was bound.";
    CommandsNeedCredentials: Native, All,
        "After a change of user, the kernel refuses a native provider's commands with EACCES.";
    DoorbellNeedsCredentials: Rxe, All,
        "After a change of user, one send is accepted and not sent, and the rest get EACCES.";
}

impl Departure {
    pub(super) fn applies_to(self, platform: Platform) -> bool {
        let ((makers, kernels, _), new) = (self.row(), platform.kernel >= Series(6, 12));
        makers.iter().any(|&maker| platform.is(maker))
            && match kernels {
                Kernels::All => true,
                Kernels::Before6_12 => !new,
                Kernels::Since6_12 => new,
            }
    }

    pub(super) fn description(self) -> &'static str {
        self.row().2
    }
}

/// The name, as JSON has it.
impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_gives_its_series() {
        assert_eq!(Series::of("6.1.0-41-amd64"), Some(Series(6, 1)));
        assert_eq!(Series::of("6.12-rc3"), Some(Series(6, 12)));
        assert_eq!(Series::of("six"), None);
    }

    #[test]
    fn the_manual_has_each_row() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/conformance.md");
        let manual = std::fs::read_to_string(path).unwrap();
        for departure in Departure::ALL {
            let (makers, kernels, text) = departure.row();
            let makers = makers.iter().map(|maker| match maker {
                Maker::Rxe => "rxe",
                Maker::Rdmavt => "rdmavt",
                Maker::RdmavtAbi1 => "rdmavt ABI 1",
                Maker::RdmavtAbi2 => "rdmavt ABI 2",
                Maker::Native => "any, natively",
            });
            let makers = makers.collect::<Vec<_>>().join(", ");
            let linux = match kernels {
                Kernels::All => "both",
                Kernels::Before6_12 => "6.1",
                Kernels::Since6_12 => "6.12",
            };
            let row = format!("| `{departure}` | {makers} | {linux} | {text} |");
            assert!(manual.contains(&row), "{path} lacks this row:\n{row}");
        }
    }

    #[test]
    fn the_embedded_device_is_the_rule() {
        for kernel in [Series(6, 1), Series(6, 12)] {
            let applies = |it: &Departure| it.applies_to(Platform::embedded(kernel));
            assert!(!Departure::ALL.iter().any(applies));
        }
    }
}
