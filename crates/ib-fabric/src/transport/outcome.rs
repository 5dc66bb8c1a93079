//! Why an attempt did not carry a request out.

use ib_uverbs::abi::WcStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The requester is at fault.
    Local(WcStatus),
    /// The responder refuses it.
    Remote(WcStatus),
    /// Something that may pass is in the way.
    Wait(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// Nothing that would answer is at the address.
    Unreachable,
    /// The responder's process has died.
    Dead,
    /// The responder has no receive, and asks for the pause with this code.
    NoReceive(u8),
    /// A lock or a hazard slot is taken.
    Busy,
    /// The responder's process has yet to run a proxied operation. The attempt resumes there.
    Proxy,
    /// The responder's process has yet to show which receives it has posted.
    Mirror,
}

impl Obstacle {
    /// Whether it passes as soon as another process runs.
    pub(super) fn is_stall(self) -> bool {
        matches!(self, Self::Busy | Self::Proxy | Self::Mirror)
    }
}

pub(super) const BUSY: Stop = Stop::Wait(Obstacle::Busy);
pub(super) const DEAD: Stop = Stop::Wait(Obstacle::Dead);
pub(super) const UNREACHABLE: Stop = Stop::Wait(Obstacle::Unreachable);
pub(super) const INVALID: Stop = Stop::Remote(WcStatus::REM_INV_REQ_ERR);
pub(super) const LOCAL_FAULT: Stop = Stop::Local(WcStatus::LOC_PROT_ERR);
pub(super) const REMOTE_FAULT: Stop = Stop::Remote(WcStatus::REM_ACCESS_ERR);
