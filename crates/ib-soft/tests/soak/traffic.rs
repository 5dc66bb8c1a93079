//! Numbered messages in both directions, of which every byte is checked.

use std::sync::LazyLock;
use std::time::Instant;

use ib_verbs::{
    Buffer, Completion, Connection, ProtectionDomain, QpOptions, RemoteBuffer, RemoteReadable,
    Request, WcStatus,
};

use crate::rig::{Link, Memory, Outcome, PATIENCE, pattern};

/// How far a side may send ahead of what it has received.
const WINDOW: u64 = 128;
/// The tag of a flow's read.
const READ: u64 = u64::MAX;
const HEADER: usize = 8;
const LONGEST: usize = 8 << 10;
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(0, 2 * LONGEST));

pub(crate) fn scramble(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
}

/// One queue pair's share.
struct Flow {
    connection: Connection,
    /// The number of its first message, which differs from flow to flow.
    first: u64,
    spare: Vec<Buffer>,
    posted: u64,
    sent: u64,
    received: u64,
    /// How many buffers it has, and how many of them it has given up after a failure.
    buffers: usize,
    retired: usize,
    /// The statuses of its failures, other than flushes.
    causes: Vec<WcStatus>,
}

/// One process's side of the exchange.
pub(crate) struct Traffic {
    flows: Vec<Flow>,
    /// One message in so many is long.
    long_one_in: usize,
    /// What the peer reads, and what this side does.
    _shown: RemoteReadable,
    source: RemoteBuffer,
}

/// What follows the number in a message: mostly under 256 bytes.
fn body(number: u64, long_one_in: usize) -> &'static [u8] {
    let (choice, start) = (scramble(number), scramble(!number) % LONGEST);
    let most = if choice.is_multiple_of(long_one_in) { LONGEST - HEADER } else { 256 };
    &PATTERN[start..][..(choice >> 12) % most]
}

impl Traffic {
    /// Connects `flows` queue pairs to those that the other side makes likewise.
    pub(crate) fn new(
        link: &mut Link,
        pd: &ProtectionDomain,
        flows: u64,
        long_one_in: usize,
    ) -> Outcome<Self> {
        let depth = 2 * WINDOW as u32;
        // The timeout lets a busy machine keep the peer waiting for half a minute.
        let options =
            QpOptions::rc().send_depth(depth).recv_depth(depth).ack_timeout(10).rnr_timer(1);
        let connections: Vec<_> =
            (0..flows).map(|_| pd.create_connection(&options)).collect::<Result<_, _>>()?;
        let mut shown = pd.buffer(LONGEST)?;
        shown.copy_from(&PATTERN[..LONGEST])?;
        let shown = shown.expose_readable()?;
        connections.iter().try_for_each(|it| link.say(it.address()?))?;
        link.say(shown.remote())?;

        let flow = |(index, mut connection): (u64, Connection)| -> Outcome<Flow> {
            connection.connect(&link.hear()?)?;
            // Some flows use the heap, and some run out of receives.
            let memory = if index % 16 == 1 { Memory::Heap } else { Memory::Device };
            let receives = if index % 16 == 2 { 3 * WINDOW / 2 } else { 2 * WINDOW };
            let buffers = (receives + WINDOW) as usize;
            let (mut rest, mut spare) = (memory.buffer(pd, buffers * LONGEST)?, Vec::new());
            for n in (1..buffers).rev() {
                spare.push(rest.split_off(n * LONGEST)?);
            }
            spare.push(rest);
            spare.drain(WINDOW as usize..).try_for_each(|it| connection.recv.post(it))?;
            let (first, causes) = (index << 40, Vec::new());
            let (posted, sent, received, retired) = Default::default();
            Ok(Flow { connection, first, spare, posted, sent, received, buffers, retired, causes })
        };
        let flows = (0..).zip(connections).map(flow).collect::<Outcome<_>>()?;
        let source = link.hear()?;
        link.meet()?;
        Ok(Self { flows, long_one_in, _shown: shown, source })
    }

    /// Keeps a read under way on each flow from now on, so that this side is never idle.
    pub(crate) fn keep_reading(&mut self) -> Outcome {
        self.flows.iter_mut().try_for_each(|flow| {
            let mut buffer = flow.spare.pop().expect("nothing has been sent");
            buffer.set_len(LONGEST)?;
            Ok(flow.connection.send.post(Request::read(buffer, self.source).tag(READ))?)
        })
    }

    /// Exchanges up to `each` messages each way on each flow, until `is_done`.
    pub(crate) fn run(&mut self, each: u64, mut is_done: impl FnMut(&Self) -> bool) -> Outcome {
        let mut last_progress = Instant::now();
        while !is_done(self) {
            let mut has_moved = false;
            for flow in &mut self.flows {
                has_moved |= flow.turn(each, self.long_one_in, self.source)?;
            }
            if has_moved {
                last_progress = Instant::now();
            } else {
                assert!(last_progress.elapsed() < 2 * PATIENCE, "it hangs at {:?}", self.counts());
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// How many messages are known to have been sent, and how many have been received and checked.
    pub(crate) fn counts(&self) -> (u64, u64) {
        self.flows.iter().fold((0, 0), |sum, flow| (sum.0 + flow.sent, sum.1 + flow.received))
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.flows.iter().any(|flow| flow.retired > 0)
    }

    /// Whether every flow has failed, and has had each of its buffers back.
    pub(crate) fn has_drained(&self) -> bool {
        self.flows.iter().all(|flow| flow.retired + flow.spare.len() == flow.buffers)
    }

    /// Fails if a completion is left over, or a flow has failed otherwise than for these causes.
    pub(crate) fn end(mut self, causes: &[WcStatus]) -> Outcome {
        self.flows.iter_mut().try_for_each(|Flow { connection, causes: seen, .. }| {
            assert!(connection.send.poll()?.is_none() && connection.recv.poll()?.is_none());
            assert_eq!(seen, causes);
            Ok(())
        })
    }
}

impl Flow {
    /// Whether anything completed.
    fn turn(&mut self, each: u64, long_one_in: usize, source: RemoteBuffer) -> Outcome<bool> {
        let mut has_moved = false;
        while let Some(completion) = self.connection.recv.poll()? {
            has_moved = true;
            let Some(buffer) = self.settle(completion) else { continue };
            let number = self.first + self.received;
            assert_eq!(buffer[..HEADER], number.to_ne_bytes(), "a message is lost or doubled");
            assert!(buffer[HEADER..] == *body(number, long_one_in), "{number:#x} is damaged");
            self.received += 1;
            self.retired += usize::from(self.connection.recv.post(buffer).is_err());
        }
        let mut read = None;
        while let Some(completion) = self.connection.send.poll()? {
            has_moved = true;
            let tag = completion.tag();
            match self.settle(completion) {
                Some(buffer) if tag == READ => read = Some(buffer),
                Some(buffer) => {
                    assert_eq!(tag, self.sent, "a send's completion is lost or doubled");
                    self.sent += 1;
                    self.spare.push(buffer);
                }
                None => {}
            }
        }
        if let Some(mut buffer) = read {
            assert!(*buffer == PATTERN[..LONGEST], "a read is damaged");
            buffer.fill(0);
            let posted = self.connection.send.post(Request::read(buffer, source).tag(READ));
            self.retired += usize::from(posted.is_err());
        }
        while self.posted < each.min(self.received + WINDOW)
            && self.retired == 0
            && let Some(mut buffer) = self.spare.pop()
        {
            let number = self.first + self.posted;
            let body = body(number, long_one_in);
            buffer.set_len(HEADER + body.len())?;
            buffer[..HEADER].copy_from_slice(&number.to_ne_bytes());
            buffer[HEADER..].copy_from_slice(body);
            let posted = self.connection.send.post(Request::send(buffer).tag(self.posted));
            self.retired += usize::from(posted.is_err());
            self.posted += 1;
        }
        Ok(has_moved)
    }

    /// The buffer, if the request succeeded.
    fn settle(&mut self, completion: Completion) -> Option<Buffer> {
        let status = completion.status();
        if status != WcStatus::SUCCESS {
            self.retired += 1;
            self.causes.extend(Some(status).filter(|it| *it != WcStatus::WR_FLUSH_ERR));
        }
        completion.finish().ok()
    }
}
