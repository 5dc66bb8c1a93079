//! Batches on two receive queues that share a CQ.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use ib_verbs::{Buffer, Completion, CompletionQueue, Connection, ErrorKind, ProtectionDomain};
use ib_verbs::{QpOptions, QueuePair, Receive, Request, Result};

use crate::rig::{PATIENCE, connect, each_way};

/// Neither is a power of two, so the rings and the slots wrap at different places. The CQ is too
/// small for both queues at once.
const DEPTH: u32 = 21;
const ENTRIES: u32 = 37;

/// A receive queue, its peer, and what they have been given.
struct Link {
    qp: QueuePair,
    peer: Connection,
    /// The tags of the receives without a message, and of those with one, with its bytes.
    posted: VecDeque<u64>,
    sent: VecDeque<(u64, Vec<u8>)>,
}

struct Rig {
    pd: ProtectionDomain,
    cq: CompletionQueue,
    links: [Link; 2],
    tags: u64,
}

impl Rig {
    fn new(pd: &ProtectionDomain) -> Result<Self> {
        let mut cq = pd.context().create_cq(ENTRIES)?;
        let mut link = || -> Result<Link> {
            let qp = pd.create_qp(&QpOptions::rc().recv_depth(DEPTH).recv_sges(2), &mut cq)?;
            let peer = pd.create_connection(&QpOptions::rc())?;
            connect(&qp, &peer)?;
            Ok(Link { qp, peer, posted: VecDeque::new(), sent: VecDeque::new() })
        };
        Ok(Self { links: [link()?, link()?], pd: pd.clone(), cq, tags: 0 })
    }

    /// Offers `count` receives of 16 bytes, of which some are chains, and checks how many fit.
    fn post(&mut self, link: usize, count: usize) -> Result<()> {
        let Link { qp, posted, sent, .. } = &mut self.links[link];
        let room = (DEPTH as usize - posted.len() - sent.len())
            .min((ENTRIES - self.cq.outstanding()) as usize);
        let receive = |(tag, mut buffer): (u64, Buffer)| {
            let rest = buffer.split_off(if tag % 11 == 0 { 5 } else { 16 })?;
            Ok(Receive::new(buffer.chain(rest)).tag(tag))
        };
        let receives = (self.tags..).zip(self.pd.buffers(count, 16)?).map(receive);
        let mut receives = receives.collect::<Result<Vec<_>>>()?;
        let outcome = match count {
            1 => qp.recv.post(&mut self.cq, receives.remove(0)).map(|()| 1).map_err(Into::into),
            _ => qp.recv.post_batch(&mut self.cq, &mut receives),
        };
        let accepted = count.min(room);
        let expected = if room == 0 { Err(ErrorKind::Full) } else { Ok(accepted) };
        assert_eq!(outcome.map_err(|error| error.kind()), expected);
        assert!(count == 1 || receives.len() == count - accepted);
        posted.extend((self.tags..).take(accepted));
        self.tags += count as u64;
        Ok(())
    }

    /// Fills up to `count` receives, with messages of 0 to 16 bytes.
    fn send(&mut self, link: usize, count: usize) -> Result<()> {
        let Link { peer, posted, sent, .. } = &mut self.links[link];
        for tag in posted.drain(..count.min(posted.len())) {
            let bytes: Vec<_> = (tag..).map(|it| it as u8).take(tag as usize % 17).collect();
            peer.send.post(Request::send(self.pd.register(bytes.clone())?))?;
            peer.send.wait(PATIENCE)?.finish()?;
            sent.push_back((tag, bytes));
        }
        Ok(())
    }

    /// Polls a batch whose callback panics after so many completions, and counts those that it saw.
    fn poll(&mut self, max: usize, panic_after: usize) -> Result<usize> {
        let mut seen = Vec::new();
        let polled = panic::catch_unwind(AssertUnwindSafe(|| {
            self.cq.poll_batch(max, |completion| {
                seen.push(completion);
                if seen.len() > panic_after {
                    panic::resume_unwind(Box::new(()));
                }
            })
        }));
        let count = seen.len();
        assert_eq!(polled.unwrap_or(Ok(panic_after + 1))?, count);
        assert!(count <= max);
        seen.into_iter().for_each(|completion| self.check(completion));
        Ok(count)
    }

    fn check(&mut self, completion: Completion) {
        let link = self.links.iter_mut().find(|it| it.qp.number() == completion.qp_number());
        let (tag, buffer) = (completion.tag(), completion.finish().unwrap());
        let bytes = buffer.segments().collect::<Vec<_>>().concat();
        assert_eq!(Some((tag, bytes)), link.unwrap().sent.pop_front());
    }

    fn waiting(&self) -> usize {
        self.links.iter().map(|link| link.sent.len()).sum()
    }
}

#[test]
fn any_mix_of_posts_and_polls_gives_each_message_once_and_in_order() {
    each_way(|pd| {
        let (mut rig, mut state) = (Rig::new(pd)?, 1_u64);
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for _ in 0..1500 {
            // Mostly the first queue, so that it has long runs.
            let link = usize::from(below(5) == 0);
            match below(6) {
                0 => rig.post(link, 1)?,
                1 => rig.post(link, 2 + below(24))?,
                2 | 3 => rig.send(link, below(16))?,
                4 => rig.cq.poll()?.into_iter().for_each(|completion| rig.check(completion)),
                _ => {
                    let (max, waiting) = (below(40), rig.waiting());
                    assert_eq!(rig.poll(max, usize::MAX - 1)?, max.min(waiting));
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_panic_in_the_callback_loses_only_its_own_completion() {
    each_way(|pd| {
        let (mut rig, start) = (Rig::new(pd)?, Instant::now());
        for round in 0..60 {
            let link = round % 2;
            rig.post(link, 20)?;
            rig.send(link, 20)?;
            while rig.waiting() > 0 {
                rig.poll(1 + round % 19, round % 7)?;
                assert_eq!(rig.cq.outstanding() as usize, rig.waiting());
                if round % 3 == 0 {
                    rig.cq.poll()?.into_iter().for_each(|completion| rig.check(completion));
                }
                assert!(start.elapsed() < 4 * PATIENCE, "{} messages are lost", rig.waiting());
            }
        }
        Ok(())
    });
}
