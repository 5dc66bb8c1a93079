//! Messages and notices between two peers: in order, exactly once, and across a change of lane.
//!
//! Packets are numbered, and kept until the peer acknowledges them. When their lane fails they are
//! sent again on another, and the peer drops those that it has. This does no I/O.

use std::collections::VecDeque;

use foldhash::HashMap;
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bytes of a packet, with its header.
pub(super) const PACKET: usize = 1024;
/// How many packets may be unacknowledged.
const WINDOW: u64 = 16;
/// The receives that a lane needs, since iWARP does not send again when it finds none. A window of
/// packets may follow a window of repeats. Then there are an acknowledgement for each half window
/// and one for a change of lane, and the close.
pub(super) const RECEIVES: usize = 2 * WINDOW as usize + 4;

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

/// What a packet says about the connection.
pub(super) struct News {
    pub(super) failed_lanes: u64,
    pub(super) is_close: bool,
    /// What has become complete: a notice with its tag, or else a message.
    pub(super) arrival: Option<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// The packets from number `acknowledged` on.
    outbox: VecDeque<(u8, Vec<u8>)>,
    acknowledged: u64,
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

    /// The lane that carried the packets has failed, and may have lost any of them.
    pub(super) fn rewind(&mut self) {
        (self.next_to_send, self.must_acknowledge) = (self.acknowledged, true);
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
                news.arrival = Some(None);
            }
            kind::NOTICE => {
                let tag = u64::from_be_bytes(payload.try_into().map_err(|_| wrong())?);
                *self.notices.entry(tag).or_default() += 1;
                self.inbox_bytes += OVERHEAD;
                news.arrival = Some(Some(tag));
            }
            _ => return Err(wrong()),
        }
        self.received += 1;
        self.grant();
        Ok(news)
    }

    /// Whether a notice with this tag waits, or without one a message.
    pub(super) fn has(&self, tag: Option<u64>) -> bool {
        tag.map_or(!self.messages.is_empty(), |tag| self.notices.contains_key(&tag))
    }

    /// Takes such a notice, as no bytes, or such a message.
    pub(super) fn take(&mut self, tag: Option<u64>) -> Option<Vec<u8>> {
        let bytes = match tag {
            None => self.messages.pop_front()?,
            Some(tag) => {
                if let count @ 2.. = self.notices.remove(&tag)? {
                    self.notices.insert(tag, count - 1);
                }
                Vec::new()
            }
        };
        self.inbox_bytes -= OVERHEAD + bytes.len();
        self.grant();
        Some(bytes)
    }

    /// A full inbox holds the acknowledgements back, and so the peer.
    fn grant(&mut self) {
        if self.inbox_bytes < LONGEST_MESSAGE {
            self.granted = self.received;
        }
    }
}
