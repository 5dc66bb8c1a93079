//! One fault: what it does, when, and to which requests.

use std::ops::RangeInclusive;
use std::time::Duration;

use ib_provider::{Error, ErrorKind, Result};
use ib_types::Qpn;
use ib_uverbs::abi::WcStatus;

use super::aim::{Aim, Opcode};
use crate::limits;
use crate::shared::{INBOUND, OUTBOUND};

const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// Which packets a partition loses, as the process that has it sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// All of them.
    Both,
    /// Those that it sends. Its peers' requests are carried out, but not acknowledged.
    Outbound,
    /// Those that are sent to it. Its own requests are carried out, but not acknowledged.
    Inbound,
}

impl Direction {
    pub(crate) fn flags(self) -> u32 {
        match self {
            Self::Both => OUTBOUND | INBOUND,
            Self::Outbound => OUTBOUND,
            Self::Inbound => INBOUND,
        }
    }
}

/// How an attempt to connect is made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectFault {
    /// The listener rejects it.
    Rejection,
    /// Nothing answers it.
    Timeout,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    /// With the probability of each failure.
    Chaos(f64),
    Delay(RangeInclusive<Duration>),
    Packets(Duration),
    Torn(Duration),
    Reorder(Duration),
    LateReads,
    Drop,
    LostAck,
    PartialWrite,
    Fail(WcStatus),
    /// For so long. `Duration::MAX` is for good, here and for a port.
    Partition(Direction, Duration),
    AdapterDown(u8),
    Refuse(ConnectFault),
    Memlock,
    PortDown(Duration),
    Remove,
}

/// An effect without the values that a later fault may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Chaos,
    Delay,
    Packets,
    Torn,
    Reorder,
    LateReads,
    Drop,
    LostAck,
    PartialWrite,
    Fail,
    Partition(Direction),
    AdapterDown(u8),
    Refuse,
    Memlock,
    PortDown,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum When {
    Always,
    Nth(u64),
    Chance(f64),
    /// So long after the process first opens the device.
    At(Duration),
}

/// One thing that goes wrong, for [`Faults::with`](crate::Faults::with). It strikes every request
/// that it can, unless it is aimed, or given an [`nth`](Self::nth) or a [`chance`](Self::chance).
///
/// ```
/// # use ib_fabric::{Fault, Opcode};
/// let fault = Fault::lost_ack().nth(3).opcode(Opcode::CompareSwap).peer("server");
/// assert_eq!(fault.to_string(), "lost-ack=3@op=cas@peer=server");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Fault {
    pub(super) effect: Effect,
    pub(super) when: When,
    pub(super) aim: Aim,
}

impl Fault {
    /// The probability of each failure in [`Faults::chaos`](crate::Faults::chaos).
    pub const CHAOS_RATE: f64 = 0.01;

    pub(super) fn new(effect: Effect) -> Self {
        Self { effect, when: When::Always, aim: Aim::default() }
    }

    /// All that the InfiniBand specification allows of a fabric, and that correct code must
    /// therefore survive.
    ///
    /// Some requests are [delayed](Self::delay), [torn](Self::torn), moved in
    /// [packets](Self::packets) or [reordered](Self::reorder). Each of these has the probability
    /// `rate`: a [lost acknowledgement](Self::lost_ack), a [partial write](Self::partial_write), a
    /// request that never arrives, a lost datagram, and a [partition](Self::partition) of 2 ms. The
    /// first three end their connection with `RETRY_EXC_ERR`. With a `rate` of 0 only the timing
    /// changes, and nothing fails.
    pub fn chaos(rate: f64) -> Self {
        Self::new(Effect::Chaos(rate))
    }

    /// Fails a request with `status`, as [`Faults::fail_request`](crate::Faults::fail_request) does.
    pub fn fail(status: WcStatus) -> Self {
        Self::new(Effect::Fail(status))
    }

    /// Carries an RC request out, and then fails it with `RETRY_EXC_ERR`, as if every
    /// acknowledgement were lost from there on. A read or an atomic fetches nothing.
    ///
    /// The failure comes after 1 ms. Requests that are behind it by then are carried out too, up to
    /// a fence that waits for a read or an atomic, and are flushed all the same. The peer's queue
    /// pair notices nothing.
    pub fn lost_ack() -> Self {
        Self::new(Effect::LostAck)
    }

    /// Lands the first packets of an RC write that has several, and then fails it with
    /// `RETRY_EXC_ERR`. The seed chooses how many. The last never lands, nor does immediate data.
    pub fn partial_write() -> Self {
        Self::new(Effect::PartialWrite)
    }

    /// Loses a UD or UC message. Its sender sees success.
    pub fn lost_datagram() -> Self {
        Self::new(Effect::Drop).chance(1.0)
    }

    /// Delays a request, as [`Faults::delay`](crate::Faults::delay) does.
    pub fn delay(range: RangeInclusive<Duration>) -> Self {
        Self::new(Effect::Delay(range))
    }

    /// Moves a read or a write one packet of the path's MTU at a time, with at least `gap` between
    /// two. Whoever races with it sees, or leaves, a mixture of old and new bytes.
    pub fn packets(gap: Duration) -> Self {
        Self::new(Effect::Packets(gap))
    }

    /// Moves a read or a write in two parts, with at least `gap` between them. The seed chooses the
    /// 64-byte cache line of the remote memory at which the second starts. Not even one packet is
    /// placed atomically, so this tears records that are smaller than the MTU.
    pub fn torn(gap: Duration) -> Self {
        Self::new(Effect::Torn(gap))
    }

    /// Has the responder accept a read, and fetch its data only `hold` later. Meanwhile the sends,
    /// writes and atomics behind it are carried out, up to a fence and within the initiator depth.
    /// Completions keep their order, as InfiniBand requires.
    pub fn reorder(hold: Duration) -> Self {
        Self::new(Effect::Reorder(hold))
    }

    /// Holds a read back as [`Faults::late_reads`](crate::Faults::late_reads) does.
    pub fn late_read() -> Self {
        Self::new(Effect::LateReads)
    }

    /// Cuts the process off for `length`, from when a request's turn comes: from the
    /// [`peer`](Self::peer) that the fault is aimed at, or else from all, itself included.
    /// `Duration::MAX` lasts until the faults are replaced.
    ///
    /// Ports stay up, and no event tells of it. Datagrams are lost. An RC request goes through if the
    /// partition heals within its retry budget, and is never carried out twice. The connection
    /// manager's messages wait, so a disconnection shows only afterwards.
    pub fn partition(direction: Direction, length: Duration) -> Self {
        Self::new(Effect::Partition(direction, length))
    }

    /// Strikes only the `nth` of the requests that it is aimed at and can strike, counting from 1.
    pub fn nth(self, nth: u64) -> Self {
        Self { when: When::Nth(nth), ..self }
    }

    /// Strikes each of those with this probability, from 0 to 1.
    pub fn chance(self, probability: f64) -> Self {
        Self { when: When::Chance(probability), ..self }
    }

    /// Aims it at requests of this sort. Call it again for more sorts.
    pub fn opcode(mut self, opcode: Opcode) -> Self {
        self.aim.opcodes.insert(opcode);
        self
    }

    /// Aims it at the `nth` queue pair that the process has created on the fabric, counting from 1.
    pub fn qp(mut self, nth: u32) -> Self {
        self.aim.qp = Some(nth);
        self
    }

    /// Aims it at the queue pair with this number.
    pub fn qpn(mut self, qpn: Qpn) -> Self {
        self.aim.qpn = Some(qpn.get());
        self
    }

    /// Aims it at requests to a process, which is named as for [`process`](Self::process).
    pub fn peer(mut self, name: impl ToString) -> Self {
        self.aim.peer = Some(name.to_string());
        self
    }

    /// Aims it at the processes with this name, among those that have the faults. A process has its
    /// program's name unless it is given another. A number stands for one process, by the order in
    /// which they have joined the fabric, from 1.
    pub fn process(mut self, name: impl ToString) -> Self {
        self.aim.process = Some(name.to_string());
        self
    }

    pub(super) fn kind(&self) -> Kind {
        match self.effect {
            Effect::Chaos(_) => Kind::Chaos,
            Effect::Delay(_) => Kind::Delay,
            Effect::Packets(_) => Kind::Packets,
            Effect::Torn(_) => Kind::Torn,
            Effect::Reorder(_) => Kind::Reorder,
            Effect::LateReads => Kind::LateReads,
            Effect::Drop => Kind::Drop,
            Effect::LostAck => Kind::LostAck,
            Effect::PartialWrite => Kind::PartialWrite,
            Effect::Fail(_) => Kind::Fail,
            Effect::Partition(direction, _) => Kind::Partition(direction),
            Effect::AdapterDown(index) => Kind::AdapterDown(index),
            Effect::Refuse(_) => Kind::Refuse,
            Effect::Memlock => Kind::Memlock,
            Effect::PortDown(_) => Kind::PortDown,
            Effect::Remove => Kind::Remove,
        }
    }

    /// Whether it is drawn for requests, and not for connections, registrations or a time.
    pub(super) fn strikes_requests(&self) -> bool {
        !matches!((self.kind(), self.when), (Kind::Refuse | Kind::Memlock, _) | (_, When::At(_)))
    }

    /// Whether it is a failure of one request of one queue pair, as a replay lists them.
    pub(super) fn is_pinned(&self) -> bool {
        matches!(self.kind(), Kind::LostAck | Kind::PartialWrite | Kind::Fail | Kind::Partition(_))
            && matches!((self.when, self.aim.qp), (When::Nth(_), Some(_)))
    }

    /// The faults that it stands for: itself, unless it is chaos.
    pub(super) fn parts(&self) -> Vec<Self> {
        let Effect::Chaos(rate) = self.effect else { return vec![self.clone()] };
        let micros = Duration::from_micros;
        let timing = [
            Self::delay(Duration::ZERO..=micros(300)).chance(0.25),
            Self::packets(micros(20)).chance(0.05),
            Self::torn(micros(300)).chance(0.25),
            Self::reorder(micros(300)).chance(0.25),
        ];
        let failures = [
            Self::lost_datagram(),
            Self::lost_ack(),
            Self::partial_write(),
            Self::fail(WcStatus::RETRY_EXC_ERR),
        ];
        let partitions = [Direction::Both, Direction::Outbound, Direction::Inbound]
            .map(|direction| Self::partition(direction, micros(2000)).chance(rate / 3.0));
        let failures = failures.map(|it| it.chance(rate)).into_iter().chain(partitions);
        let all = timing.into_iter().chain(failures.filter(|_| rate > 0.0));
        all.map(|part| Self { aim: self.aim.clone(), ..part }).collect()
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_partition = matches!(self.effect, Effect::Partition(..));
        let fault = match (&self.effect, self.when) {
            (&Effect::Chaos(chance), _) | (_, When::Chance(chance))
                if !(0.0..=1.0).contains(&chance) =>
            {
                format!("a probability lies between 0 and 1, and {chance} does not")
            }
            (_, When::Nth(0)) => {
                "requests and connections count from 1, so there is no number 0 to fail".into()
            }
            (Effect::Chaos(_), When::Nth(_) | When::Chance(_)) => {
                "chaos chooses its own requests, so it takes a rate and no nth or chance".into()
            }
            (Effect::AdapterDown(index), _) if *index >= limits::ADAPTERS => {
                format!("an adapter's index is below {}, and {index} is not", limits::ADAPTERS)
            }
            (Effect::Fail(WcStatus::SUCCESS), _) => "a request cannot fail with SUCCESS".into(),
            (Effect::Delay(range), _) if range.is_empty() || *range.end() > LONGEST_DELAY => {
                format!("the delay {range:?} must run from short to long, up to {LONGEST_DELAY:?}")
            }
            (Effect::Packets(pause) | Effect::Torn(pause) | Effect::Reorder(pause), _)
                if *pause > LONGEST_DELAY =>
            {
                format!("a pause lasts up to {LONGEST_DELAY:?}, and {pause:?} is longer")
            }
            _ if !self.strikes_requests()
                && (self.aim.picks_requests() || (self.aim.peer.is_some() && !is_partition)) =>
            {
                let aims = if is_partition { "a process or a peer" } else { "a process" };
                format!("this fault strikes no single request, so it can be aimed only at {aims}")
            }
            _ => return self.aim.check(),
        };
        Err(Error::new(ErrorKind::InvalidInput, fault))
    }
}
