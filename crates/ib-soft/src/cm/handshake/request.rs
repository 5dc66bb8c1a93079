//! Making a request, and finding its listener.

use std::time::{Duration, Instant};

use ib_cm::abi::{ConnParam, Ece, RejectReason};
use ib_verbs::Result;

use super::ANSWER_TIME;
use super::message::{Kind, LOOKUP_DATA, Message, REQUEST_DATA, padded};
use crate::cm::ids::{Peer, Stage};
use crate::cm::links::LinkId;
use crate::cm::ports::Ports;
use crate::cm::{Exchange, refuse};
use crate::faults::Refusal;
use crate::shared::records::Slot;

/// How long an [`Unsent`] request looks for its listener, and how often.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// Whoever listens at an id's destination.
#[derive(Clone, Copy)]
struct Listener {
    link: LinkId,
    slot: Slot,
    number: u32,
}

/// A request that has found no listener yet, or no port to carry it there.
pub(in crate::cm) struct Unsent {
    request: Message,
    /// When it stops looking for a listener.
    until: Instant,
    /// When it stops waiting for a port, as the kernel stops retransmitting.
    expires: Instant,
}

impl Exchange<'_> {
    pub(in crate::cm) fn connect(&mut self, number: u32, param: ConnParam, ece: Ece) -> Result<()> {
        let (node, id) = (self.node, self.ids.at(number));
        let (Stage::RouteResolved, Some(source), Some(destination)) =
            (id.stage, id.source, id.destination)
        else {
            return refuse(libc::EINVAL);
        };
        let is_lookup = id.is_datagram();
        let param = padded(param, if is_lookup { LOOKUP_DATA } else { REQUEST_DATA })?;
        let request = Message {
            kind: Kind::REQUEST,
            from: number,
            qp_type: id.qp_type.0.into(),
            psn: id.psn,
            ece,
            param,
            source: source.into(),
            destination: destination.into(),
            ..Message::default()
        };
        let listener = self.find_listener(number)?;
        self.manage(&param);
        // A lookup that nobody serves is no attempt to connect: hosts are probed with those.
        let is_probe = is_lookup && listener.is_none();
        let fault = (!is_probe).then(|| node.faults.next_connection()).flatten();
        // Until the reply, its own numbers stand for what is agreed.
        self.ids.at(number).peer = Peer { param, ..Peer::default() };
        self.enter(number, Stage::RequestSent);
        match fault {
            Some(Refusal::Timeout) => self.time_out(number),
            Some(Refusal::Rejection) => self.rejected(number, RejectReason::CONSUMER_DEFINED, None),
            None => {
                let is_connected =
                    || self.ids.all.values().any(|id| id.stage == Stage::Established);
                let waits = listener.is_none() && !is_probe && node.is_patient() && is_connected();
                let until = Instant::now() + if waits { GRACE } else { Duration::ZERO };
                let expires = Instant::now() + ANSWER_TIME;
                self.deliver(number, Unsent { request, until, expires }, listener);
            }
        }
        Ok(())
    }

    /// Looks for an unsent request's listener once more.
    pub(super) fn resend(&mut self, number: u32, unsent: Unsent) {
        self.enter(number, Stage::RequestSent);
        let listener = self.find_listener(number).ok().flatten();
        self.deliver(number, unsent, listener);
    }

    fn find_listener(&mut self, number: u32) -> Result<Option<Listener>> {
        let (node, id) = (self.node, self.ids.at(number));
        let ports = Ports::lock(node)?;
        let listener = id.destination.and_then(|destination| ports.listener(id.space, destination));
        drop(ports);
        let Some((member, to)) = listener else { return Ok(None) };
        Ok(self.links.reach(node.id, member)?.map(|link| Listener {
            link,
            slot: member.slot(),
            number: to,
        }))
    }

    fn deliver(&mut self, number: u32, unsent: Unsent, listener: Option<Listener>) {
        let (node, now) = (self.node, Instant::now());
        let has_way =
            node.port_is_active() && listener.is_none_or(|it| node.is_plugged_in(it.slot));
        match listener {
            _ if !has_way && now >= unsent.expires => self.time_out(number),
            Some(Listener { link, number: to, .. }) if has_way => {
                self.ids.at(number).peer.link = link;
                self.links.send(link, Message { to, ..unsent.request });
            }
            None if has_way && now >= unsent.until => {
                self.rejected(number, RejectReason::INVALID_SERVICE_ID, None);
            }
            _ => {
                self.ids.at(number).unsent = Some(Box::new(unsent));
                self.ids.advance(number, Stage::RequestSent, Some(now + LOOK_AGAIN));
                self.links.wake();
            }
        }
    }
}
