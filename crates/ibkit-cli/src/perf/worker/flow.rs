//! One queue pair of a run: the requests that it makes, and its count of what has arrived.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result};
use ibkit::verbs::{AddressHandle, Payload as Bytes};
use ibkit::{Buffer, CompletionQueue, Qpn, QueuePair, Receive, RemoteBuffer, Request};

use super::payload::Payload;
use crate::perf::connector::QKEY;
use crate::perf::options::{Atomic, Verb};
use crate::perf::run::{Pieces, Run};

/// Marks the tag of a credit message. The rest of a tag is the flow's index.
pub(super) const CREDIT: u64 = 1 << 63;

pub(super) struct Flow {
    pub(super) qp: QueuePair,
    pub(super) peer: Peer,
    pub(super) requests: Requests,
    pub(super) arrivals: Arrivals,
}

/// Where requests go.
#[derive(Default)]
pub(super) struct Peer {
    pub(super) datagrams: Option<(AddressHandle, Qpn)>,
    pub(super) places: Option<RemoteBuffer>,
}

#[derive(Default)]
pub(super) struct Requests {
    /// Its place among the thread's flows.
    pub(super) index: u64,
    /// The buffers that are not posted.
    pub(super) idle: VecDeque<Buffer>,
    pub(super) made: u64,
    pub(super) completed: u64,
    /// How many a stream is to have made at its end. The last is signalled.
    pub(super) goal: u64,
    /// How many have been made since the last signalled one.
    pub(super) unsignalled: u32,
    /// How many sends the peer has had receives ready for.
    pub(super) credit: u64,
    /// Since when it has had no credit.
    pub(super) starved: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Arrivals {
    pub(super) count: u64,
    /// One past the highest number. It is ahead of the count by those that were lost.
    pub(super) next: u64,
    /// How far the peer has been given credit for.
    pub(super) credited: u64,
    /// The credit messages that have yet to complete.
    pub(super) credits_posted: u32,
    /// Whether a credit message has come since the receives were last posted again.
    pub(super) took_credit: bool,
    /// Receives to post again.
    pub(super) spent: Vec<Receive>,
}

/// What the flows of a run have in common.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub(super) run: Run,
    pub(super) payload: Payload,
    pub(super) places: Pieces,
}

impl Traffic {
    /// The number that decides the ends of a flow's message, so that no other flow's passes for it.
    /// Writes that may be lost are all alike.
    #[inline(always)]
    pub(super) fn stamp(&self, flow: u64, number: u64) -> u64 {
        let is_alike = self.run.test.verb() == Verb::Write && self.run.is_lossy();
        flow << 48 | if is_alike { 0 } else { number }
    }

    /// The place that a request writes or reads.
    #[inline(always)]
    pub(super) fn place(&self, number: u64) -> u64 {
        number & (self.places.count as u64).wrapping_sub(1)
    }

    /// Where that lies among its flow's places.
    #[inline(always)]
    pub(super) fn offset(&self, number: u64) -> usize {
        self.place(number) as usize * self.places.stride
    }

    /// Whether a message is one of the warm-up, whose every byte is checked.
    #[inline(always)]
    pub(super) fn is_warm_up(&self, number: u64) -> bool {
        number < self.run.queues.tx_depth.into()
    }
}

impl Peer {
    #[inline(always)]
    pub(super) fn send<'a>(&'a self, bytes: Bytes<'a>) -> Request<'a> {
        match &self.datagrams {
            Some((ah, qpn)) => Request::datagram(bytes, ah, *qpn, QKEY),
            None => Request::send(bytes),
        }
    }
}

impl Requests {
    /// Makes the next request. An inline one is made in `staging`, which holds the payload's body.
    #[inline(always)]
    pub(super) fn next<'a>(
        &mut self,
        traffic: &Traffic,
        peer: &'a Peer,
        staging: &'a mut [u8],
    ) -> Result<Request<'a>> {
        let (Traffic { run, payload, .. }, number) = (traffic, self.made);
        let mut buffer = self.idle.pop_front().context("every buffer is in flight")?;
        let place = || {
            let places = peer.places.context("the peer offered no memory")?;
            anyhow::Ok(places.slice(traffic.offset(number) as u64..)?)
        };
        let stamp = traffic.stamp(self.index, number);
        let request = match run.test.verb() {
            verb @ (Verb::Send | Verb::Write) => {
                let bytes = if run.queues.inline {
                    payload.write_ends(stamp, staging);
                    Bytes::Inline(staging)
                } else {
                    payload.write_ends(stamp, &mut buffer);
                    Bytes::Buffer(buffer)
                };
                match verb {
                    Verb::Write => Request::write(bytes, place()?),
                    // The number lets the receiver tell what was lost.
                    _ if run.is_lossy() => peer.send(bytes).immediate(number as u32),
                    _ => peer.send(bytes),
                }
            }
            Verb::Read => {
                payload.spoil(&mut buffer);
                Request::read(buffer, place()?)
            }
            Verb::Atomic => match (run.options.atomic, run.seed.wrapping_add(number)) {
                (None | Some(Atomic::FetchAdd), _) => Request::fetch_add(buffer, place()?, 1),
                (Some(Atomic::CompareSwap), old) => {
                    Request::compare_swap(buffer, place()?, old, old.wrapping_add(1))
                }
            },
        };
        (self.made, self.unsignalled) = (number + 1, self.unsignalled + 1);
        if self.unsignalled < run.queues.cq_mod && self.made != self.goal {
            return Ok(request.tag(self.index).unsignalled());
        }
        self.unsignalled = 0;
        Ok(request.tag(self.index))
    }

    /// Takes back the oldest request's buffer, and says whether what it fetched is right.
    #[inline(always)]
    pub(super) fn take_back(&mut self, traffic: &Traffic, buffer: Buffer) -> bool {
        let number = self.completed;
        let is_right = match traffic.run.test.verb() {
            Verb::Read => {
                let stamp = traffic.stamp(self.index, traffic.place(number));
                traffic.payload.is_in(stamp, traffic.is_warm_up(number), &buffer)
            }
            Verb::Atomic => buffer[..] == traffic.run.seed.wrapping_add(number).to_ne_bytes(),
            Verb::Send | Verb::Write => true,
        };
        self.completed += 1;
        self.idle.push_back(buffer);
        is_right
    }
}

impl Flow {
    /// Makes the next request, and posts it.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        traffic: &Traffic,
        cq: &mut CompletionQueue,
        staging: &mut [u8],
    ) -> Result<()> {
        let request = self.requests.next(traffic, &self.peer, staging)?;
        Ok(self.qp.send.post(cq, request).map_err(ibkit::Error::from)?)
    }
}

/// The whole number whose low bits are `low`, and that is nearest to `near`.
#[inline(always)]
pub(super) fn widen(low: u32, near: u64) -> u64 {
    near.saturating_add_signed((low.wrapping_sub(near as u32) as i32).into())
}
