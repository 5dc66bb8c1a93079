//! The cases. A is the requester and B the responder, on RC unless the name says otherwise.
//!
//! Every case also asserts that no completion or event came but those that it names.

mod accounts;
mod cm;
mod cq;
mod faults;
mod lifetimes;
mod limits;
mod multicast;
mod process;
mod srq;
mod states;
mod transfers;
mod unreliable;
mod windows;

use super::fixture::Test;
use super::verdict::Outcome;

/// A name, and what to run.
pub(super) type Case = (&'static str, fn(&Test) -> Outcome);

pub(super) fn all() -> impl Iterator<Item = Case> {
    let groups = [
        transfers::CASES,
        faults::CASES,
        states::CASES,
        limits::CASES,
        cq::CASES,
        srq::CASES,
        unreliable::CASES,
        windows::CASES,
        multicast::CASES,
        accounts::CASES,
        lifetimes::CASES,
        process::CASES,
        cm::CASES,
    ];
    groups.into_iter().flatten().copied()
}

/// What most cases use.
mod prelude {
    pub(super) use ibkit::abi::{SendFlags, Sge, WcFlags};
    pub(super) use ibkit::raw::Operation::{self, Read, Write};
    pub(super) use ibkit::raw::{self, SendRequest};
    pub(super) use ibkit::{
        Access, CqOptions, ErrorKind, EventType, QpChange, QpState, QpType, Receive, RemoteBuffer,
        Request, WcOpcode, WcStatus,
    };
    pub(super) use nix::errno::Errno::{self, EINVAL, ENOMEM};

    pub(super) use super::Case;
    pub(super) use crate::check::departures::Departure::*;
    pub(super) use crate::check::fixture::*;
    pub(super) use crate::check::verdict::*;

    pub(super) const SUCCESS: WcStatus = WcStatus::SUCCESS;
    pub(super) const FLUSH: WcStatus = WcStatus::WR_FLUSH_ERR;
    pub(super) const LOC_LEN: WcStatus = WcStatus::LOC_LEN_ERR;
    pub(super) const LOC_PROT: WcStatus = WcStatus::LOC_PROT_ERR;
    pub(super) const LOC_QP_OP: WcStatus = WcStatus::LOC_QP_OP_ERR;
    pub(super) const REM_ACCESS: WcStatus = WcStatus::REM_ACCESS_ERR;
    pub(super) const REM_INV_REQ: WcStatus = WcStatus::REM_INV_REQ_ERR;
    pub(super) const REM_OP: WcStatus = WcStatus::REM_OP_ERR;
    pub(super) const RETRY_EXC: WcStatus = WcStatus::RETRY_EXC_ERR;
    pub(super) const RNR_RETRY_EXC: WcStatus = WcStatus::RNR_RETRY_EXC_ERR;

    pub(super) const RESET: QpState = QpState::RESET;
    pub(super) const INIT: QpState = QpState::INIT;
    pub(super) const RTR: QpState = QpState::RTR;
    pub(super) const RTS: QpState = QpState::RTS;
    pub(super) const ERR: QpState = QpState::ERR;

    pub(super) const RC: QpType = QpType::RC;
    pub(super) const UC: QpType = QpType::UC;

    pub(super) const SIGNALLED: SendFlags = SendFlags::SIGNALED;
    pub(super) const UNSIGNALLED: SendFlags = SendFlags::empty();

    /// Immediate data whose bytes all differ, so that a wrong byte order shows.
    pub(super) const IMMEDIATE: u32 = 0x0102_0304;

    /// A key that no region has.
    pub(super) const BAD_KEY: u32 = 0x00de_ad01;

    pub(super) fn fetch_add(target: RemoteBuffer) -> Operation<'static> {
        Operation::FetchAdd { target, add: 5 }
    }

    pub(super) fn bad_lkey(sge: Sge) -> Sge {
        Sge { lkey: BAD_KEY, ..sge }
    }

    pub(super) fn bad_rkey(remote: RemoteBuffer) -> RemoteBuffer {
        RemoteBuffer { rkey: BAD_KEY, ..remote }
    }
}

#[test]
fn names_are_unique() {
    let names: std::collections::BTreeSet<_> = all().map(|(name, _)| name).collect();
    assert_eq!(names.len(), all().count());
}
