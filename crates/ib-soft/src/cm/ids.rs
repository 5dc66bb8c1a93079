//! Ids, and the events that wait on their channels.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use ib_cm::abi::{Address, ConnParam, EventKind, EventResp, PortSpace};
use ib_cm::abi::{UDP_QKEY, UdParam, UserServiceRec};
use ib_fabric::{Port, Reader, ports::is_any};
use ib_types::{Gid, Psn, QKey};
use ib_verbs::{GlobalRoute, Path, QpType, Result};
use nix::sys::eventfd::EventFd;

use super::links::LinkId;
use super::message::{Unsent, refuse};
use crate::gids;

/// Where an id is in its life. From `RequestSent` on, these are the InfiniBand CM's states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Idle,
    Bound,
    Listening,
    ServiceResolved,
    AddressResolved,
    RouteResolved,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    TimeWait,
    Over,
    Removed,
}

/// The other end of a connection, and what has been agreed with it.
#[derive(Clone, Copy, Default)]
pub(super) struct Peer {
    pub(super) link: LinkId,
    /// Its id, or 0 until it has answered.
    pub(super) id: u32,
    /// What it sent, with the two read depths as this end must use them.
    pub(super) param: ConnParam,
    pub(super) psn: Psn,
}

#[derive(Default)]
pub(super) struct Id {
    /// The descriptor of its channel.
    pub(super) channel: RawFd,
    pub(super) uid: u64,
    pub(super) space: PortSpace,
    pub(super) qp_type: QpType,
    pub(super) stage: Stage,
    /// The port of the device that it has, or would have.
    pub(super) port: Port,
    pub(super) has_device: bool,
    pub(super) source: Option<Address>,
    pub(super) destination: Option<Address>,
    /// What its lookup of a service has found.
    pub(super) services: Vec<UserServiceRec>,
    /// Its entry in the fabric's table of ports.
    pub(super) binding: Option<u32>,
    pub(super) reuses_address: bool,
    pub(super) one_family: Option<bool>,
    pub(super) tos: u8,
    pub(super) ack_timeout: Option<u8>,
    /// How many more requests may wait unread.
    pub(super) backlog: u32,
    pub(super) peer: Peer,
    /// The first packet number that it expects.
    pub(super) psn: Psn,
    pub(super) deadline: Option<Instant>,
    pub(super) unsent: Option<Box<Unsent>>,
    pub(super) events_reported: u32,
}

impl Id {
    pub(super) fn is_datagram(&self) -> bool {
        self.qp_type == QpType::UD
    }

    /// The GID of its source or its destination, or zeroes if it has none.
    pub(super) fn gid(&self, address: Option<Address>) -> Gid {
        match address {
            None => Gid::ZERO,
            Some(Address::Ip(it)) => gids::of_address(&self.port, it.ip()),
            Some(it) if is_any(it.socket_addr().ip()) => self.port.gid,
            Some(Address::Ib(it)) => it.sib_addr,
        }
    }

    pub(super) fn is_by_gid(&self) -> bool {
        matches!(self.source, Some(Address::Ib(_)))
    }

    /// The route from its source to `dgid`.
    pub(super) fn route_to(&self, dgid: Gid) -> GlobalRoute {
        let mut route =
            GlobalRoute::new(dgid, gids::source_index(&self.port, self.gid(self.source), dgid));
        route.traffic_class = if self.port.is_roce() { self.tos } else { 0 };
        route
    }

    pub(super) fn path_to_peer(&self) -> Path {
        let path = Path::new(self.port.number, self.port.lid);
        if self.port.is_roce() { path.via(self.route_to(self.gid(self.destination))) } else { path }
    }

    /// An event with the peer's parameters, in the form for this id's type.
    pub(super) fn event(&self, event: EventKind, status: i32, param: ConnParam) -> EventResp {
        let mut record = EventResp { event, status: status as u32, ..EventResp::default() };
        let ConnParam { qp_num, qkey, private_data, private_data_len, .. } = param;
        let data = UdParam { private_data, private_data_len, ..UdParam::default() };
        match (self.is_datagram(), event) {
            (false, _) => record.set_conn(ConnParam { qkey: QKey::default(), ..param }),
            (true, EventKind::ESTABLISHED) => {
                let ah_attr = self.path_to_peer().into();
                let qkey = if qkey == QKey::default() { UDP_QKEY } else { qkey };
                record.param = UdParam { qp_num, qkey, ah_attr, ..data };
            }
            (true, _) => record.param = data,
        }
        record
    }
}

/// A multicast membership.
pub(super) struct Group {
    pub(super) id: u32,
    pub(super) events_reported: u32,
}

pub(super) struct Event {
    /// The id that it counts against: for a request, the listener.
    pub(super) id: u32,
    pub(super) group: Option<u32>,
    pub(super) record: EventResp,
}

/// A channel's unread events. Its eventfd is set while there are any.
struct Queue {
    signal: Arc<EventFd>,
    events: VecDeque<Event>,
    reader: Option<Reader>,
}

#[derive(Default)]
pub(super) struct Ids {
    pub(super) all: HashMap<u32, Id>,
    pub(super) groups: HashMap<u32, Group>,
    queues: HashMap<RawFd, Queue>,
    deadlines: BTreeSet<(Instant, u32)>,
    last_number: u32,
}

impl Ids {
    pub(super) fn open_channel(&mut self, signal: Arc<EventFd>) {
        let channel = signal.as_raw_fd();
        self.queues.insert(channel, Queue { signal, events: VecDeque::new(), reader: None });
    }

    pub(super) fn has_channel(&self, channel: RawFd) -> bool {
        self.queues.contains_key(&channel)
    }

    /// How many events an id has, if they are all that make its channel readable, or else 0.
    pub(super) fn unread_events(&self, channel: RawFd, number: u32) -> usize {
        let events = self.queues.get(&channel).map(|queue| &queue.events);
        events.filter(|it| it.iter().all(|event| event.id == number)).map_or(0, VecDeque::len)
    }

    /// The thread that last asked the channel for an event.
    pub(super) fn reader(&self, channel: RawFd) -> Option<Reader> {
        self.queues.get(&channel)?.reader
    }

    /// Until it asks again, that thread counts as any other.
    pub(super) fn forget_reader(&mut self, channel: RawFd) {
        self.queues.entry(channel).and_modify(|queue| queue.reader = None);
    }

    pub(super) fn close_channel(&mut self, channel: RawFd) {
        self.queues.remove(&channel);
    }

    /// A number for an id or a group. It is not 0, and goes round so that late messages meet nothing.
    pub(super) fn next_number(&mut self) -> u32 {
        loop {
            self.last_number = self.last_number % i32::MAX as u32 + 1;
            let number = self.last_number;
            if !self.all.contains_key(&number) && !self.groups.contains_key(&number) {
                return number;
            }
        }
    }

    /// The id `number`, if it is `channel`'s.
    pub(super) fn find(&mut self, channel: RawFd, number: u32) -> Result<&mut Id> {
        match self.all.get_mut(&number) {
            Some(id) if id.channel == channel => Ok(id),
            Some(_) => refuse(libc::EINVAL),
            None => refuse(libc::ENOENT),
        }
    }

    /// An id that is known to exist.
    pub(super) fn at(&mut self, number: u32) -> &mut Id {
        self.all.get_mut(&number).expect("the id has just been found")
    }

    /// The numbers of the ids that `wanted` picks, the oldest first.
    pub(super) fn select(&self, wanted: impl Fn(&Id) -> bool) -> Vec<u32> {
        let mut numbers: Vec<_> =
            self.all.iter().filter(|(_, id)| wanted(id)).map(|(&n, _)| n).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Moves an id to `stage`, which ends by itself at `deadline` if there is one.
    pub(super) fn advance(&mut self, number: u32, stage: Stage, deadline: Option<Instant>) {
        let id = self.at(number);
        id.stage = stage;
        if let Some(old) = std::mem::replace(&mut id.deadline, deadline) {
            self.deadlines.remove(&(old, number));
        }
        self.deadlines.extend(deadline.map(|at| (at, number)));
    }

    pub(super) fn next_deadline(&self) -> Option<(Instant, u32)> {
        self.deadlines.first().copied()
    }

    /// Queues an event without parameters. `status` is a reason, or a negated errno.
    pub(super) fn raise(&mut self, number: u32, event: EventKind, status: i32) {
        self.raise_with(number, EventResp { event, status: status as u32, ..EventResp::default() });
    }

    /// As in the kernel, an id without a uid has no events.
    pub(super) fn raise_with(&mut self, number: u32, record: EventResp) {
        let uid = self.at(number).uid;
        if uid != 0 {
            let record = EventResp { uid, id: number, ..record };
            self.queue(Event { id: number, group: None, record });
        }
    }

    pub(super) fn queue(&mut self, event: Event) {
        let channel = self.at(event.id).channel;
        if let Some(queue) = self.queues.get_mut(&channel) {
            if queue.events.is_empty() {
                queue.reader.iter_mut().for_each(Reader::expect_waking);
            }
            queue.events.push_back(event);
            let _ = queue.signal.write(1);
        }
    }

    pub(super) fn next_event(&mut self, channel: RawFd) -> Option<EventResp> {
        let queue = self.queues.get_mut(&channel)?;
        queue.reader = Reader::current();
        let Event { id, group, record } = queue.events.pop_front()?;
        queue.clear_if_empty();
        let id = self.at(id);
        id.events_reported += 1;
        id.backlog += u32::from(record.event == EventKind::CONNECT_REQUEST);
        group.map(|group| self.groups.entry(group).and_modify(|it| it.events_reported += 1));
        Some(record)
    }

    /// Takes the unread events that `wanted` picks off a channel.
    pub(super) fn withdraw(
        &mut self,
        channel: RawFd,
        wanted: impl Fn(&Event) -> bool,
    ) -> VecDeque<Event> {
        let Some(queue) = self.queues.get_mut(&channel).filter(|it| it.events.iter().any(&wanted))
        else {
            return VecDeque::new();
        };
        let taken;
        (taken, queue.events) = queue.events.drain(..).partition(wanted);
        queue.clear_if_empty();
        taken
    }
}

impl Queue {
    fn clear_if_empty(&self) {
        if self.events.is_empty() {
            let _ = self.signal.read();
        }
    }
}
