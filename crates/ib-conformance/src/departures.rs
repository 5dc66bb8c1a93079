//! Where drivers depart from the rule.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) const RXE: &str = "rxe";
pub(crate) const RDMAVT: &str = "rdmavt";
pub(crate) const RDMAVT_1: &str = "rdmavt ABI 1";
pub(crate) const RDMAVT_2: &str = "rdmavt ABI 2";
pub(crate) const SIW: &str = "siw";
pub(crate) const CONNECTX: &str = "connectx";
pub(crate) const UNKNOWN: &str = "unknown";

macro_rules! departures {
    ($($name:ident: $($driver:ident)|+, $text:literal;)*) => {
        /// A way in which a driver differs from the rule. It prints in kebab case.
        ///
        /// A device may always follow the rule, so a kernel that fixes a departure fails nothing.
        /// A case that sees something else goes on only if the device may make that departure.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Departure {
            $(#[doc = $text] $name,)*
        }

        impl Departure {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The drivers that may make it, such as `rxe`, `rdmavt ABI 1` and `unknown`.
            pub fn drivers(self) -> &'static [&'static str] {
                [$(&[$($driver),+] as &[_]),*][self as usize]
            }

            /// What the driver does, in a sentence.
            pub fn description(self) -> &'static str {
                [$($text),*][self as usize]
            }
        }
    };
}

departures! {
    ExtraCompletionFlags: RXE | CONNECTX | UNKNOWN,
        "An RC receive has the GRH flag, or a send with immediate data has WITH_IMM.";
    SendLengthIsUndefined: CONNECTX | UNKNOWN,
        "The completion of a send, a write or an atomic does not give the length posted.";
    OtherErrorStatus: SIW | UNKNOWN,
        "A request that fails completes with another error than the rule's.";
    OtherErrorEvents: SIW | UNKNOWN,
        "A queue pair that fails raises events that the rule does not.";
    OtherErrno: UNKNOWN,
        "A call is refused with another errno than the rule's.";
    ZeroLengthReadNeedsKey: RDMAVT | UNKNOWN,
        "A read of no bytes has its key checked, and fails with REM_ACCESS_ERR.";
    ZeroLengthWriteNeedsKey: UNKNOWN,
        "A write of no bytes has its key checked.";
    EmptyEntryNeedsKey: UNKNOWN,
        "A send whose entry has no bytes and a bad key fails.";
    EmptyMessageNeedsKey: RDMAVT | UNKNOWN,
        "A receive with a bad key fails even for a message of no bytes.";
    RnrWaitUsesRetries: RXE,
        "An RNR pause longer than the timeout uses up the retries, and ends in RETRY_EXC_ERR.";
    NoCommEst: RXE | RDMAVT | UNKNOWN,
        "The first message to a queue pair in RTR raises no COMM_EST.";
    ShortReceiveIsOpError: RXE,
        "A receive that is too small gives the sender REM_OP_ERR.";
    ShortReceiveIsQpOpError: RXE | RDMAVT,
        "A receive that is too small completes with LOC_QP_OP_ERR.";
    BadReceiveIsQpOpError: RXE,
        "A receive with a bad key completes with LOC_QP_OP_ERR.";
    BadLkeyIsQpOpError: RXE,
        "A send with a bad key or range, or a read on UC, completes with LOC_QP_OP_ERR.";
    UcReadIsQpOpError: CONNECTX | UNKNOWN,
        "A read on UC completes with LOC_QP_OP_ERR.";
    LocalFaultIsFlush: RXE,
        "A send with a bad key or range, or a read on UC, completes as flushed.";
    LocalFaultIsRefused: RDMAVT | UNKNOWN,
        "The post refuses a bad key or range, a read on UC or an oversized datagram with EINVAL.";
    DeniedImmediateIsProtError: RDMAVT,
        "The receive of a denied write with immediate data completes with LOC_PROT_ERR.";
    RangeIsCheckedByPacket: SIW | UNKNOWN,
        "A read or a write that runs past its region moves the packets that lie inside it.";
    FailedSenderKeepsState: SIW,
        "A queue pair that cannot transmit a request or a read's response stays in RTS, and flushes only once it is moved to ERR.";
    QpRightsAreIgnored: UNKNOWN,
        "A queue pair's access flags deny nothing that the region allows.";
    NoResponderEvent: RXE | RDMAVT | SIW | UNKNOWN,
        "A responder that fails raises no QP_ACCESS_ERR or QP_REQ_ERR.";
    MisalignedAtomicIsRefused: RXE | UNKNOWN,
        "The post refuses a misaligned atomic with EINVAL.";
    AtomicLengthIsExact: UNKNOWN,
        "An atomic whose buffer is not of 8 bytes fails in its completion.";
    SevenRetriesAreEndless: RXE,
        "With a retry count of 7, a request to a silent peer is retried for ever.";
    LateSendIsAbandoned: SIW | UNKNOWN,
        "On the raw layer, a send posted in ERR is refused, or never flushed.";
    LateReceiveWaits: RXE | UNKNOWN,
        "On the raw layer, a receive posted in ERR waits for another move to ERR.";
    LateReceiveIsAbandoned: RDMAVT_2 | SIW | UNKNOWN,
        "On the raw layer, a receive posted in ERR is never flushed.";
    ResetKeepsReceives: RDMAVT,
        "Receives survive a move to RESET, which only the raw layer makes.";
    ResetIsFinal: UNKNOWN,
        "A move to RESET flushes, and the queue pair cannot be used again.";
    OldCompletionIsRemoved: UNKNOWN,
        "Resetting or destroying a queue pair takes its completions out of the CQ.";
    OldCompletionLosesQpn: RDMAVT_1,
        "A completion polled after its queue pair was destroyed has an arbitrary queue pair number.";
    DestroyFlushes: SIW | UNKNOWN,
        "Destroying a queue pair completes its pending requests as flushed.";
    NoDrainedEvent: RDMAVT | UNKNOWN,
        "A move to SQD raises no SQ_DRAINED.";
    HeldSendWaits: RXE | RDMAVT | UNKNOWN,
        "A send posted in SQD goes out only with the next post in RTS.";
    GidIndexPastTable: RDMAVT | UNKNOWN,
        "The GID table has no empty entry, so an unused index gives EINVAL.";
    InitiatorDepthUnchecked: RDMAVT | UNKNOWN,
        "An initiator depth above the device's limit is accepted.";
    ResponderResourcesUnchecked: RXE | UNKNOWN,
        "Responder resources above the device's limit are accepted.";
    ResponderResourcesExact: RDMAVT | UNKNOWN,
        "Responder resources are not rounded up to a power of two.";
    MtuIsChecked: UNKNOWN,
        "A path MTU above the port's is refused, or cut to the port's.";
    TimersAreAdjusted: UNKNOWN,
        "Timers and retry counts are not read back as they were set.";
    RoundedSizes: RXE | SIW | CONNECTX | UNKNOWN,
        "A queue is granted more entries or more inline data than was asked for.";
    UnreportedSlots: RXE | SIW | UNKNOWN,
        "A queue takes more requests than the depth that it reports.";
    UnsignalledSlotsFree: RXE | RDMAVT | SIW | UNKNOWN,
        "An unsignalled send frees its slot without a later completion.";
    LimitsAreLoose: UNKNOWN,
        "A size outside the limits that the device reports is accepted.";
    OverflowIsNotFatal: RXE | RDMAVT | SIW,
        "A CQ overflow raises CQ_ERR but no QP_FATAL.";
    OverflowIsAcknowledged: RDMAVT,
        "The send whose receive overflows the CQ succeeds.";
    OldEntryWakes: CONNECTX | UNKNOWN,
        "Arming a CQ that holds a completion gives an event at once.";
    SolicitedIsAny: SIW,
        "The driver never wakes a CQ for a solicited message, so the library arms it for any.";
    FlushIsNotSolicited: RXE | UNKNOWN,
        "A flush does not wake a CQ that is armed for solicited completions.";
    NoLastWqeEvent: RXE | SIW | UNKNOWN,
        "A queue pair on an SRQ fails without QP_LAST_WQE_REACHED.";
    SrqLimitIsKept: UNKNOWN,
        "An SRQ still reports its limit after the event.";
    SrqResizeIsRefused: RDMAVT_1,
        "A resize would empty an SRQ, so the library refuses it with EOPNOTSUPP.";
    LiteralQkey: RXE,
        "A Q_Key with the high bit set is sent as it is.";
    ShortDatagramReceiveFails: RXE | UNKNOWN,
        "A UD receive that is too small completes with LOC_QP_OP_ERR.";
    NoSqe: RXE | UNKNOWN,
        "A failed send on UD or UC leads to ERR, not SQE, and flushes the receives.";
    UnreliableReceiverGoesOn: UNKNOWN,
        "A UD or UC queue pair stays in RTS after a receive has failed.";
    UcDenialIsReported: RDMAVT,
        "A UC write with a bad key completes with REM_ACCESS_ERR, and the responder fails.";
    QueuesAreLocked: CONNECTX | UNKNOWN,
        "Queues count against the limit on locked memory.";
    CommandsNeedCredentials: UNKNOWN,
        "After a change of user, the kernel refuses the provider's commands with EACCES.";
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
