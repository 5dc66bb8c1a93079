//! What the cases use.

pub(super) use std::net::SocketAddr;
pub(super) use std::thread;
pub(super) use std::time::Duration;

pub(super) use ib_cm::{Event, EventKind as Cm, Id, JoinFlag, Options, Params, PortSpace};
pub(super) use ib_types::*;
pub(super) use ib_verbs::abi::{DeviceCaps, SendFlags, Sge, WcFlags};
pub(super) use ib_verbs::raw::Operation::{self, Read, Write};
pub(super) use ib_verbs::raw::RecvRequest;
pub(super) use ib_verbs::*;
pub(super) use nix::errno::Errno::{self, EINVAL, ENOMEM};

pub(super) use crate::departures::Departure::*;
pub(super) use crate::fixture::rig::*;
pub(super) use crate::fixture::*;
pub(super) use crate::verdict::*;

pub(super) type OneSided = fn(RemoteBuffer) -> Operation<'static>;

/// A name, and what to run.
pub(crate) type Case = (&'static str, fn(&Test) -> Outcome);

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
