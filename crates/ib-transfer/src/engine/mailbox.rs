//! Messages and notices between two peers: in order, exactly once, and across a change of lane.
//!
//! Packets are numbered, and kept until the peer acknowledges them. When their lane fails they are
//! sent again on another, and the peer drops those that it has. This does no I/O.

use std::collections::VecDeque;
use std::ops::RangeBounds;

use foldhash::HashMap;
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bytes of a packet, with its header.
pub(super) const PACKET: usize = 1024;
/// How many packets may be unacknowledged.
const WINDOW: u64 = 16;
/// The receives that a lane needs, since iWARP does not send again when it finds none. A window of
/// packets may follow a window of repeats. The rest are for an acknowledgement of each half window,
/// the close, and word of five failed lanes, past which this lane could fail too.
pub(super) const RECEIVES: usize = 2 * WINDOW as usize + 8;

/// Also what may wait at either end before no more is taken.
pub(crate) const LONGEST_MESSAGE: usize = 16 << 20;
/// What a packet, a message or a notice counts for besides its bytes.
const OVERHEAD: usize = 64;

mod kind {
    /// A part of a message that another follows, and the last part.
    pub(super) const PART: u8 = 0;
    pub(super) const MESSAGE: u8 = 1;
    pub(super) const NOTICE: u8 = 2;
    /// These two have no number.
    pub(super) const ACK: u8 = 3;
    pub(super) const CLOSE: u8 = 4;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    kind: u8,
    reserved: [u8; 7],
    number: U64,
    /// How many of the receiver's packets have been taken.
    acknowledged: U64,
    /// The lanes that the sender has given up.
    failed: U64,
}

/// What a program can wait for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    Message,
    Notice(u64),
    /// That every message and notice has reached the peer's adapter.
    Flush,
    /// Only the end of the connection.
    End,
}

/// What a packet says about the connection.
pub(super) struct News {
    pub(super) failed_lanes: u64,
    pub(super) is_close: bool,
    pub(super) arrival: Option<Awaited>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// The packets from number `acknowledged` on.
    outbox: VecDeque<(u8, Vec<u8>)>,
    pub(super) acknowledged: u64,
    next_to_send: u64,
    outbox_bytes: usize,
    /// How many of the peer's packets have come, how many it may be told of, and has been.
    received: u64,
    granted: u64,
    told: u64,
    must_acknowledge: bool,
    must_close: bool,
    pub(super) has_heard: bool,
    partial: Vec<u8>,
    messages: VecDeque<Vec<u8>>,
    notices: HashMap<u64, usize>,
    inbox_bytes: usize,
}

impl Mailbox {
    pub(super) fn check_room(&self) -> Result<()> {
        if self.outbox_bytes < LONGEST_MESSAGE {
            return Ok(());
        }
        let text = "the peer has yet to take {} MiB of messages and notices";
        Err(Error::with_numbers(ErrorKind::Full, text, [LONGEST_MESSAGE as u64 >> 20, 0]))
    }

    pub(super) fn send(&mut self, mut message: &[u8]) -> Result<()> {
        if message.len() > LONGEST_MESSAGE {
            let text = "the message has {} bytes, but may have {}";
            return Err(Error::out_of_bounds(text, message.len(), LONGEST_MESSAGE));
        }
        self.check_room()?;
        const PAYLOAD: usize = PACKET - size_of::<Header>();
        while let Some((part, rest @ [_, ..])) = message.split_at_checked(PAYLOAD) {
            self.push(kind::PART, part);
            message = rest;
        }
        self.push(kind::MESSAGE, message);
        Ok(())
    }

    pub(super) fn notify(&mut self, tag: u64) {
        self.push(kind::NOTICE, &tag.to_be_bytes());
    }

    fn push(&mut self, kind: u8, payload: &[u8]) {
        self.outbox_bytes += OVERHEAD + payload.len();
        self.outbox.push_back((kind, payload.into()));
    }

    /// The close follows every packet.
    pub(super) fn close(&mut self) {
        self.must_close = true;
    }

    /// Whether a numbered packet has yet to be handed to a lane.
    pub(super) fn has_unsent(&self) -> bool {
        self.next_to_send - self.acknowledged < self.outbox.len() as u64
    }

    /// Whether the peer has taken every numbered packet.
    pub(super) fn is_acknowledged(&self) -> bool {
        self.outbox.is_empty()
    }

    /// The next packet to send, if the window allows one.
    pub(super) fn next_packet(&mut self, failed_lanes: u64) -> Option<(Header, &[u8])> {
        let (number, index) = (self.next_to_send, self.next_to_send - self.acknowledged);
        let (kind, payload) = match self.outbox.get(index as usize) {
            Some((kind, payload)) if index < WINDOW => {
                self.next_to_send += 1;
                (*kind, &payload[..])
            }
            None if std::mem::take(&mut self.must_close) => (kind::CLOSE, &[][..]),
            _ if self.must_acknowledge || self.granted - self.told >= WINDOW / 2 => {
                (kind::ACK, &[][..])
            }
            _ => return None,
        };
        (self.told, self.must_acknowledge) = (self.granted, false);
        let [number, acknowledged, failed] = [number, self.granted, failed_lanes].map(U64::new);
        Some((Header { kind, reserved: [0; 7], number, acknowledged, failed }, payload))
    }

    /// A lane has failed, of which the peer must hear. If it `carried` the packets, it may have lost
    /// any of them.
    pub(super) fn lose_lane(&mut self, carried: bool) {
        self.must_acknowledge = true;
        if carried {
            self.next_to_send = self.acknowledged;
        }
    }

    /// Takes a packet of the peer's.
    pub(super) fn receive(&mut self, packet: &[u8]) -> Result<News> {
        let wrong = || Error::new(ErrorKind::Protocol, "the peer has sent a malformed packet");
        let (header, payload) = Header::read_from_prefix(packet).map_err(|_| wrong())?;
        self.has_heard = true;
        let newly = header.acknowledged.get().saturating_sub(self.acknowledged);
        if newly > WINDOW.min(self.outbox.len() as u64) {
            return Err(wrong());
        }
        let freed =
            self.outbox.drain(..newly as usize).map(|(_, payload)| OVERHEAD + payload.len());
        self.outbox_bytes -= freed.sum::<usize>();
        self.acknowledged += newly;
        self.next_to_send = self.next_to_send.max(self.acknowledged);

        let is_close = header.kind == kind::CLOSE;
        let mut news = News { failed_lanes: header.failed.get(), is_close, arrival: None };
        if is_close || header.kind == kind::ACK || header.number.get() < self.received {
            return Ok(news);
        } else if header.number.get() > self.received
            || self.received - self.told >= WINDOW
            || self.partial.len() + payload.len() > LONGEST_MESSAGE
        {
            return Err(wrong());
        }
        match header.kind {
            kind::PART => self.partial.extend(payload),
            kind::MESSAGE => {
                self.partial.extend(payload);
                self.inbox_bytes += OVERHEAD + self.partial.len();
                self.messages.push_back(std::mem::take(&mut self.partial));
                news.arrival = Some(Awaited::Message);
            }
            kind::NOTICE => {
                let tag = u64::from_be_bytes(payload.try_into().map_err(|_| wrong())?);
                *self.notices.entry(tag).or_default() += 1;
                self.inbox_bytes += OVERHEAD;
                news.arrival = Some(Awaited::Notice(tag));
            }
            _ => return Err(wrong()),
        }
        self.received += 1;
        self.grant();
        Ok(news)
    }

    /// Whether such a message or notice waits.
    pub(super) fn has(&self, awaited: Awaited) -> bool {
        match awaited {
            Awaited::Message => !self.messages.is_empty(),
            Awaited::Notice(tag) => self.notices.contains_key(&tag),
            Awaited::Flush | Awaited::End => false,
        }
    }

    /// Takes one that it [has](Self::has). Only a message has bytes.
    pub(super) fn take(&mut self, awaited: Awaited) -> Vec<u8> {
        let taken = match awaited {
            Awaited::Message => self.messages.pop_front(),
            Awaited::Notice(tag) => self.notices.remove(&tag).map(|count| {
                self.notices.extend((count > 1).then_some((tag, count - 1)));
                Vec::new()
            }),
            Awaited::Flush | Awaited::End => None,
        };
        self.inbox_bytes -= taken.as_ref().map_or(0, |bytes| OVERHEAD + bytes.len());
        self.grant();
        taken.unwrap_or_default()
    }

    /// Drops the notices with these tags, and counts them.
    pub(super) fn discard(&mut self, tags: &impl RangeBounds<u64>) -> usize {
        let count = self.notices.extract_if(|tag, _| tags.contains(tag)).map(|it| it.1).sum();
        self.inbox_bytes -= count * OVERHEAD;
        self.grant();
        count
    }

    /// A full inbox holds the acknowledgements back, and so the peer.
    fn grant(&mut self) {
        if self.inbox_bytes < LONGEST_MESSAGE {
            self.granted = self.received;
        }
    }
}
