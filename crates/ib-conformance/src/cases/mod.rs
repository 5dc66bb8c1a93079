//! The cases. A is the requester and B the responder, on RC unless the name says otherwise.
//!
//! Every case also asserts that no completion or event came but those that it names.

mod buffers;
mod cm;
mod cq;
mod faults;
mod lifetimes;
mod limits;
mod multicast;
mod prelude;
mod process;
mod srq;
mod states;
mod transfers;
mod unreliable;
mod windows;

pub(crate) use prelude::Case;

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
        buffers::CASES,
        lifetimes::CASES,
        process::CASES,
        cm::CASES,
    ];
    groups.into_iter().flatten().copied()
}
