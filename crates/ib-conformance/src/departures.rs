//! Where drivers depart from the rule. `docs/conformance.md` has the same table.
//!
//! A device may always follow the rule, so a kernel that mends a departure fails nothing. A case
//! that sees something else goes on only if that is a departure which this driver may make.

use std::fmt;

use anyhow::{Context, Result};
use ibkit::Device;
use ibkit::abi::DriverId;
use serde::{Deserialize, Serialize, Serializer};

/// What implements the verbs behind a device, whichever provider reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Driver {
    Embedded,
    Rxe,
    Rdmavt,
    Siw,
    Other,
}

/// A kernel's major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Series(u32, u32);

/// What departures are keyed by, and the kernel that the report names.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Platform {
    pub(super) driver: Driver,
    pub(super) kernel: Series,
    /// The version of a kernel driver's own data.
    #[serde(skip)]
    provider_abi: Option<u32>,
}

impl Platform {
    pub(super) fn of(device: &Device) -> Result<Self> {
        let name = nix::sys::utsname::uname()?;
        let release = name.release().to_string_lossy();
        let kernel = Series::of(&release)
            .with_context(|| format!("cannot read the kernel's release, {release:?}"))?;
        let Some(found) = device.kernel().filter(|_| device.name() != ibkit::soft::NAME) else {
            return Ok(Self::embedded(kernel));
        };
        Ok(Self {
            driver: match found.driver() {
                DriverId::RXE => Driver::Rxe,
                DriverId::QIB | DriverId::HFI1 => Driver::Rdmavt,
                DriverId::SIW => Driver::Siw,
                _ => Driver::Other,
            },
            kernel,
            provider_abi: Some(found.file()?.version()),
        })
    }

    fn embedded(kernel: Series) -> Self {
        Self { driver: Driver::Embedded, kernel, provider_abi: None }
    }

    fn is(self, maker: Maker) -> bool {
        match maker {
            Maker::Rxe => self.driver == Driver::Rxe,
            Maker::Rdmavt => self.driver == Driver::Rdmavt,
            Maker::RdmavtAbi1 => self.is(Maker::Rdmavt) && self.provider_abi == Some(1),
            Maker::RdmavtAbi2 => self.is(Maker::Rdmavt) && self.provider_abi == Some(2),
            Maker::Siw => self.driver == Driver::Siw,
            Maker::Unknown => self.driver == Driver::Other,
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

/// The devices that may make a departure.
#[derive(Clone, Copy)]
enum Maker {
    Rxe,
    Rdmavt,
    RdmavtAbi1,
    RdmavtAbi2,
    Siw,
    /// Any driver that the suite has never met. It may make the departures that lose no data,
    /// open no memory and hang no program.
    Unknown,
}

macro_rules! departures {
    ($($name:ident: $($maker:ident)|+, $text:literal;)*) => {
        /// A way in which a driver differs from the rule.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum Departure {
            $(#[doc = $text] $name,)*
        }

        impl Departure {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$name),*];

            fn row(self) -> (&'static [Maker], &'static str) {
                match self {
                    $(Self::$name => (&[$(Maker::$maker),+], $text),)*
                }
            }
        }
    };
}

departures! {
    ExtraCompletionFlags: Rxe | Unknown,
        "An RC receive has the GRH flag, or a send with immediate data has WITH_IMM.";
    SendLengthIsUndefined: Unknown,
        "The completion of a send, a write or an atomic does not give the length posted.";
    OtherErrorStatus: Siw | Unknown,
        "A request that fails completes with another error than the rule's.";
    OtherErrorEvents: Siw | Unknown,
        "A queue pair that fails raises events that the rule does not.";
    OtherErrno: Unknown,
        "A call is refused with another errno than the rule's.";
    ZeroLengthReadNeedsKey: Rdmavt | Unknown,
        "A read of no bytes has its key checked, and fails with REM_ACCESS_ERR.";
    ZeroLengthWriteNeedsKey: Unknown,
        "A write of no bytes has its key checked.";
    EmptyEntryNeedsKey: Unknown,
        "A send whose entry has no bytes and a bad key fails.";
    EmptyMessageNeedsKey: Rdmavt | Unknown,
        "A receive with a bad key fails even for a message of no bytes.";
    RnrWaitUsesRetries: Rxe,
        "An RNR pause longer than the timeout uses up the retries, and ends in RETRY_EXC_ERR.";
    NoCommEst: Rxe | Rdmavt | Unknown,
        "The first message to a queue pair in RTR raises no COMM_EST.";
    ShortReceiveIsOpError: Rxe,
        "A receive that is too small gives the sender REM_OP_ERR.";
    ShortReceiveIsQpOpError: Rxe | Rdmavt,
        "A receive that is too small completes with LOC_QP_OP_ERR.";
    BadReceiveIsQpOpError: Rxe,
        "A receive with a bad key completes with LOC_QP_OP_ERR.";
    BadLkeyIsQpOpError: Rxe,
        "A send with a bad key or range, or a read on UC, completes with LOC_QP_OP_ERR.";
    LocalFaultIsFlush: Rxe,
        "A send with a bad key or range, or a read on UC, completes as flushed.";
    LocalFaultIsRefused: Rdmavt | Unknown,
        "The post refuses a bad key or range, a read on UC or an oversized datagram with EINVAL.";
    DeniedImmediateIsProtError: Rdmavt,
        "The receive of a denied write with immediate data completes with LOC_PROT_ERR.";
    RangeIsCheckedByPacket: Siw | Unknown,
        "A read or a write that runs past its region moves the packets that lie inside it.";
    FailedSenderKeepsState: Siw,
        "A queue pair that cannot transmit a request or a read's response stays in RTS, and flushes only once it is moved to ERR.";
    QpRightsAreIgnored: Unknown,
        "A queue pair's access flags deny nothing that the region allows.";
    NoResponderEvent: Rxe | Rdmavt | Siw | Unknown,
        "A responder that fails raises no QP_ACCESS_ERR or QP_REQ_ERR.";
    MisalignedAtomicIsRefused: Rxe | Unknown,
        "The post refuses a misaligned atomic with EINVAL.";
    AtomicLengthIsExact: Unknown,
        "An atomic whose buffer is not of 8 bytes fails in its completion.";
    SevenRetriesAreEndless: Rxe,
        "With a retry count of 7, a request to a silent peer is retried for ever.";
    LateSendIsAbandoned: Siw | Unknown,
        "On the raw layer, a send posted in ERR is refused, or never flushed.";
    LateReceiveWaits: Rxe | Unknown,
        "On the raw layer, a receive posted in ERR waits for another move to ERR.";
    LateReceiveIsAbandoned: RdmavtAbi2 | Siw | Unknown,
        "On the raw layer, a receive posted in ERR is never flushed.";
    ResetKeepsReceives: Rdmavt,
        "Receives survive a move to RESET, which only the raw layer makes.";
    ResetIsFinal: Unknown,
        "A move to RESET flushes, and the queue pair cannot be used again.";
    OldCompletionIsRemoved: Unknown,
        "Resetting or destroying a queue pair takes its completions out of the CQ.";
    OldCompletionLosesQpn: RdmavtAbi1,
        "A completion polled after its queue pair was destroyed has an arbitrary queue pair number.";
    DestroyFlushes: Siw | Unknown,
        "Destroying a queue pair completes its pending requests as flushed.";
    NoDrainedEvent: Rdmavt | Unknown,
        "A move to SQD raises no SQ_DRAINED.";
    HeldSendWaits: Rxe | Rdmavt | Unknown,
        "A send posted in SQD goes out only with the next post in RTS.";
    GidIndexPastTable: Rdmavt | Unknown,
        "The GID table has no empty entry, so an unused index gives EINVAL.";
    InitiatorDepthUnchecked: Rdmavt | Unknown,
        "An initiator depth above the device's limit is accepted.";
    ResponderResourcesUnchecked: Rxe | Unknown,
        "Responder resources above the device's limit are accepted.";
    ResponderResourcesExact: Rdmavt | Unknown,
        "Responder resources are not rounded up to a power of two.";
    MtuIsChecked: Unknown,
        "A path MTU above the port's is refused, or cut to the port's.";
    TimersAreAdjusted: Unknown,
        "Timers and retry counts are not read back as they were set.";
    RoundedSizes: Rxe | Siw | Unknown,
        "A queue is granted more entries or more inline data than was asked for.";
    UnreportedSlots: Rxe | Siw | Unknown,
        "A queue takes more requests than the depth that it reports.";
    UnsignalledSlotsFree: Rxe | Rdmavt | Siw | Unknown,
        "An unsignalled send frees its slot without a later completion.";
    LimitsAreLoose: Unknown,
        "A size outside the limits that the device reports is accepted.";
    OverflowIsNotFatal: Rxe | Rdmavt | Siw,
        "A CQ overflow raises CQ_ERR but no QP_FATAL.";
    OverflowIsAcknowledged: Rdmavt,
        "The send whose receive overflows the CQ succeeds.";
    OldEntryWakes: Unknown,
        "Arming a CQ that holds a completion gives an event at once.";
    SolicitedIsAny: Siw,
        "The driver never wakes a CQ for a solicited message, so the library arms it for any.";
    FlushIsNotSolicited: Rxe | Unknown,
        "A flush does not wake a CQ that is armed for solicited completions.";
    NoLastWqeEvent: Rxe | Siw | Unknown,
        "A queue pair on an SRQ fails without QP_LAST_WQE_REACHED.";
    SrqLimitIsKept: Unknown,
        "An SRQ still reports its limit after the event.";
    SrqResizeIsRefused: RdmavtAbi1,
        "A resize would empty an SRQ, so the library refuses it with EOPNOTSUPP.";
    LiteralQkey: Rxe,
        "A Q_Key with the high bit set is sent as it is.";
    ShortDatagramReceiveFails: Rxe | Unknown,
        "A UD receive that is too small completes with LOC_QP_OP_ERR.";
    NoSqe: Rxe | Unknown,
        "A failed send on UD or UC leads to ERR, not SQE, and flushes the receives.";
    UnreliableReceiverGoesOn: Unknown,
        "A UD or UC queue pair stays in RTS after a receive has failed.";
    UcDenialIsReported: Rdmavt,
        "A UC write with a bad key completes with REM_ACCESS_ERR, and the responder fails.";
    QueuesAreLocked: Unknown,
        "Queues count against the limit on locked memory.";
    CommandsNeedCredentials: Unknown,
        "After a change of user, the kernel refuses the provider's commands with EACCES.";
}

impl Departure {
    pub(super) fn is_open_to(self, platform: Platform) -> bool {
        self.row().0.iter().any(|&maker| platform.is(maker))
    }

    pub(super) fn description(self) -> &'static str {
        self.row().1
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
            let (makers, text) = departure.row();
            let makers = makers.iter().map(|maker| match maker {
                Maker::Rxe => "rxe",
                Maker::Rdmavt => "rdmavt",
                Maker::RdmavtAbi1 => "rdmavt ABI 1",
                Maker::RdmavtAbi2 => "rdmavt ABI 2",
                Maker::Siw => "siw",
                Maker::Unknown => "unknown",
            });
            let makers = makers.collect::<Vec<_>>().join(", ");
            let row = format!("| `{departure}` | {makers} | {text} |");
            assert!(manual.contains(&row), "{path} lacks this row:\n{row}");
        }
    }

    #[test]
    fn the_embedded_device_is_the_rule() {
        let embedded = Platform::embedded(Series(6, 12));
        assert!(!Departure::ALL.iter().any(|it| it.is_open_to(embedded)));
    }
}
