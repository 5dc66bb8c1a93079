//! Many queues on one CQ against a model, while the device ends requests in any order that it may.

use std::collections::{BTreeMap, VecDeque};

use ib_verbs::abi::Wc;
use ib_verbs::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::rig::{FLUSHED, OK};
use crate::scripted::{NUMBER, REMOTE, Script};

const ENTRIES: u32 = 13;
/// Each buffer's length, or that of a chain of two.
const LEN: usize = 16;

#[derive(Clone, Debug)]
enum Step {
    Create {
        sends: u32,
        receives: u32,
    },
    Destroy(Index),
    /// The device takes at most `accepts` of the requests.
    Post {
        queue: Index,
        requests: Vec<Shape>,
        accepts: usize,
    },
    Complete {
        queue: Index,
        request: Index,
        len: usize,
    },
    Fail(Index),
    /// The device flushes a request that has been handed out.
    Repeat(Index),
    ResizeSrq(u32),
    ResizeCq,
    Poll(usize),
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    is_chain: bool,
    is_signalled: bool,
}

fn step() -> impl Strategy<Value = Step> {
    let (index, odds) = (any::<Index>, proptest::bool::weighted);
    let shape = (odds(0.2), odds(0.6))
        .prop_map(|(is_chain, is_signalled)| Shape { is_chain, is_signalled });
    prop_oneof![
        3 => (1..6u32, 1..6u32).prop_map(|(sends, receives)| Step::Create { sends, receives }),
        1 => index().prop_map(Step::Destroy),
        12 => (index(), vec(shape, 1..5), 0..12usize)
            .prop_map(|(queue, requests, accepts)| Step::Post { queue, requests, accepts }),
        24 => (index(), index(), 0..=LEN)
            .prop_map(|(queue, request, len)| Step::Complete { queue, request, len }),
        1 => index().prop_map(Step::Fail),
        1 => index().prop_map(Step::Repeat),
        1 => (1..8u32).prop_map(Step::ResizeSrq),
        2 => Just(Step::ResizeCq),
        8 => (1..6usize).prop_map(Step::Poll),
    ]
}

/// A request that has not been handed out.
struct Outstanding {
    tag: u64,
    wr_id: u64,
    is_signalled: bool,
    /// Its status and its length, once the device has ended it.
    end: Option<(WcStatus, usize)>,
}

/// A queue pair's number in the order of creation, and which of its queues. The SRQ has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Sends(usize),
    Receives(usize),
    Shared,
}

#[derive(Default)]
struct Queue {
    depth: u32,
    /// Whether it takes no more posts, since it has failed or is destroyed.
    is_closed: bool,
    requests: VecDeque<Outstanding>,
}

impl Queue {
    fn pending(&mut self) -> impl Iterator<Item = &mut Outstanding> {
        self.requests.iter_mut().filter(|it| it.end.is_none())
    }
}

struct Model {
    script: Script,
    pd: ProtectionDomain,
    cq: CompletionQueue,
    srq: SharedReceiveQueue,
    qps: BTreeMap<usize, QueuePair>,
    queues: BTreeMap<Name, Queue>,
    handed_out: Vec<u64>,
    tags: u64,
}

impl Model {
    fn new(has_ring: bool) -> Result<Self> {
        let script = Script::default();
        script.state().has_ring = has_ring;
        script.state().quirks.flushes_late_requests = true;
        let pd = script.open()?;
        let mut cq = pd.context().create_cq(ENTRIES)?;
        let srq = pd.create_srq(4, 2, &mut cq)?;
        let queues = [(Name::Shared, Queue { depth: 4, ..Queue::default() })].into();
        let (qps, handed_out) = Default::default();
        Ok(Self { script, pd, cq, srq, qps, queues, handed_out, tags: 0 })
    }

    fn outstanding(&self) -> usize {
        self.queues.values().map(|queue| queue.requests.len()).sum()
    }

    fn pick(&self, index: Index) -> Name {
        let open = self.queues.iter().filter(|(_, queue)| !queue.is_closed);
        *index.get(&open.map(|(name, _)| *name).collect::<Vec<_>>())
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Create { sends, receives } => {
                let options = QpOptions::rc().send_depth(sends).recv_depth(receives);
                let qp = self.pd.create_qp(&options.send_sges(2).recv_sges(2), &mut self.cq)?;
                qp.modify(&QpChange::to(QpState::RTS))?;
                let n = self.queues.len();
                self.qps.insert(n, qp);
                for (name, depth) in [(Name::Sends(n), sends), (Name::Receives(n), receives)] {
                    self.queues.insert(name, Queue { depth, ..Queue::default() });
                }
            }
            Step::Destroy(index) => {
                if let Name::Sends(n) | Name::Receives(n) = self.pick(index) {
                    self.qps.remove(&n);
                    self.close(n, false);
                }
            }
            Step::Fail(index) => {
                if let Name::Sends(n) | Name::Receives(n) = self.pick(index) {
                    self.close(n, true);
                }
            }
            Step::Post { queue, requests, accepts } => {
                self.post(self.pick(queue), &requests, accepts)?
            }
            Step::Complete { queue, request, len } => self.complete(self.pick(queue), request, len),
            Step::Repeat(index) if !self.handed_out.is_empty() => {
                // A CQ has no entry for it unless all the others have been polled.
                self.drain()?;
                self.script.push(cqe(*index.get(&self.handed_out), FLUSHED, 0));
                assert!(self.cq.poll()?.is_none());
            }
            Step::Repeat(_) => {}
            Step::ResizeSrq(depth) => {
                let queue = self.queues.get_mut(&Name::Shared).unwrap();
                let fits = queue.requests.len() <= depth as usize;
                assert_eq!(self.srq.resize(&mut self.cq, depth).is_ok(), fits);
                queue.depth = if fits { depth } else { queue.depth };
            }
            Step::ResizeCq => self.cq.resize(ENTRIES)?,
            Step::Poll(max) => drop(self.poll(max)?),
        }
        assert_eq!(self.cq.outstanding() as usize, self.outstanding());
        for (&n, qp) in &self.qps {
            let counts = [qp.send.outstanding(&self.cq), qp.recv.outstanding(&self.cq)];
            let names = [Name::Sends(n), Name::Receives(n)];
            assert_eq!(counts, names.map(|name| self.queues[&name].requests.len() as u32));
        }
        Ok(())
    }

    /// Flushes a queue pair's requests. The device reports those only if the queue pair is live.
    fn close(&mut self, n: usize, is_live: bool) {
        for name in [Name::Sends(n), Name::Receives(n)] {
            let queue = self.queues.get_mut(&name).unwrap();
            queue.is_closed = true;
            for request in queue.pending() {
                request.end = Some((FLUSHED, 0));
                is_live.then(|| self.script.push(cqe(request.wr_id, FLUSHED, 0)));
            }
        }
    }

    fn post(&mut self, name: Name, shapes: &[Shape], accepts: usize) -> Result<()> {
        let mut offered = Vec::new();
        for (tag, shape) in (self.tags..).zip(shapes) {
            let mut buffer = self.pd.register(vec![tag as u8; LEN])?;
            let rest = buffer.split_off(if shape.is_chain { 5 } else { LEN })?;
            offered.push((if shape.is_chain { buffer.chain(rest) } else { buffer }, tag, shape));
        }
        // While a queue's newest send waits for a signalled one, receives leave that an entry.
        let waits = |queue: &Queue| queue.requests.back().is_some_and(|it| !it.is_signalled);
        let may_reserve = !matches!(name, Name::Sends(_)) && self.queues.values().any(waits);
        let (queue, free) = (&self.queues[&name], ENTRIES as usize - self.outstanding());
        let most = shapes.len().min(accepts).min(queue.depth as usize - queue.requests.len());
        self.script.state().accepts = Some(accepts);

        let cq = &mut self.cq;
        macro_rules! post {
            ($queue:expr, $make:expr) => {{
                let mut requests: Vec<_> = offered.into_iter().map($make).collect();
                match requests.len() {
                    1 => $queue.post(cq, requests.remove(0)).map_or(0, |()| 1),
                    _ => {
                        let count = $queue.post_batch(cq, &mut requests).unwrap_or(0);
                        // Each of the rest still has its own buffer.
                        for (tag, request) in (self.tags + count as u64..).zip(requests) {
                            let bytes =
                                request.into_buffer().segments().collect::<Vec<_>>().concat();
                            assert_eq!(bytes, [tag as u8; LEN]);
                        }
                        count
                    }
                }
            }};
        }
        let receive = |(buffer, tag, _)| Receive::new(buffer).tag(tag);
        let write = |(buffer, tag, shape): (_, _, &Shape)| {
            let write = Request::write(buffer, REMOTE).tag(tag);
            if shape.is_signalled { write } else { write.unsignalled() }
        };
        let count = match name {
            Name::Sends(n) => post!(self.qps.get_mut(&n).unwrap().send, write),
            Name::Receives(n) => post!(self.qps.get_mut(&n).unwrap().recv, receive),
            Name::Shared => post!(self.srq, receive),
        };
        let least = most.min(free.saturating_sub(may_reserve.into()));
        assert!((least..=most.min(free)).contains(&count), "{count} of {most} with {free} free");

        let mut state = self.script.state();
        // One that takes the last room must be signalled, since no later one could end it.
        let is_last = count == free
            || count + self.queues[&name].requests.len() == self.queues[&name].depth as usize;
        assert!(!is_last || state.sends.last().is_none_or(|it| it.signalled));
        let mut posted: Vec<_> = state.sends.drain(..).map(|it| (it.id, it.signalled)).collect();
        posted.extend(state.receives.drain(..).map(|id| (id, true)));
        assert_eq!(posted.len(), count);
        let requests = (self.tags..).zip(posted).map(|(tag, (wr_id, is_signalled))| Outstanding {
            tag,
            wr_id,
            is_signalled,
            end: None,
        });
        self.queues.get_mut(&name).unwrap().requests.extend(requests);
        self.tags += shapes.len() as u64;
        Ok(())
    }

    /// Ends a request that gets a CQE, and with a send the unsignalled ones before it.
    fn complete(&mut self, name: Name, index: Index, len: usize) {
        let mut pending: Vec<_> = self.queues.get_mut(&name).unwrap().pending().collect();
        let signalled: Vec<_> = (0..pending.len()).filter(|&at| pending[at].is_signalled).collect();
        if signalled.is_empty() {
            return;
        }
        // An SRQ's receives go to several queue pairs, and on iWARP a send may overtake a read.
        let (at, len) = match name {
            Name::Sends(_) => (*index.get(&signalled), LEN),
            Name::Receives(_) => (0, len),
            Name::Shared => (*index.get(&signalled), len),
        };
        let opcode = if let Name::Sends(_) = name { WcOpcode::RDMA_WRITE } else { WcOpcode::RECV };
        self.script.push(Wc { opcode, ..cqe(pending[at].wr_id, OK, len) });
        pending[at].end = Some((OK, len));
        for earlier in pending[..at].iter_mut().filter(|it| !it.is_signalled) {
            earlier.end = Some((OK, LEN));
        }
    }

    fn poll(&mut self, max: usize) -> Result<usize> {
        let mut completions = Vec::new();
        match max {
            1 => completions.extend(self.cq.poll()?),
            _ => assert_eq!(self.cq.poll_batch(max, |it| completions.push(it))?, completions.len()),
        }
        let count = completions.len();
        assert!(count <= max);
        for completion in completions {
            let (tag, status) = (completion.tag(), completion.status());
            let (at, name, queue) = (self.queues.iter_mut())
                .find_map(|(name, queue)| {
                    Some((queue.requests.iter().position(|it| it.tag == tag)?, name, queue))
                })
                .expect("the request is outstanding");
            assert!(at == 0 || !matches!(name, Name::Sends(_)), "a send has overtaken another");
            let request = queue.requests.remove(at).unwrap();
            assert_eq!(Some((status, completion.byte_len() as usize)), request.end);
            let len = completion.byte_len() as usize;
            let buffer = completion.finish().unwrap_or_else(Failure::into_inner);
            let bytes: Vec<u8> = buffer.segments().flatten().copied().collect();
            assert_eq!(bytes, vec![tag as u8; if let Name::Sends(_) = name { LEN } else { len }]);
            self.handed_out.push(request.wr_id);
        }
        Ok(count)
    }

    /// Polls until the CQ is empty. Then only sends behind a pending one may have ended.
    fn drain(&mut self) -> Result<()> {
        while self.poll(4)? > 0 {}
        for (name, queue) in &self.queues {
            let due = if let Name::Sends(_) = name { 1 } else { usize::MAX };
            assert!(queue.requests.iter().take(due).all(|it| it.end.is_none()), "{name:?}");
        }
        Ok(())
    }
}

fn cqe(wr_id: u64, status: WcStatus, len: usize) -> Wc {
    let (opcode, byte_len) = (WcOpcode::RECV, len as u32);
    Wc { wr_id, status, opcode, byte_len, qp_num: NUMBER, ..Wc::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_request_is_handed_out_once_with_its_buffer_after_it_has_ended(
        has_ring: bool,
        takes_commands: bool,
        steps in vec(step(), 0..200),
    ) {
        let mut model = Model::new(has_ring)?;
        model.script.state().takes_commands = takes_commands;
        steps.into_iter().try_for_each(|step| model.take(step))?;
        model.drain()?;
    }
}

#[test]
fn the_success_of_a_request_that_is_not_outstanding_is_an_error_and_takes_no_buffer() -> Result<()>
{
    let mut model = Model::new(true)?;
    let shape = [Shape { is_chain: false, is_signalled: true }];
    model.take(Step::ResizeSrq(1))?;
    model.post(Name::Shared, &shape, 1)?;
    let stale = model.queues[&Name::Shared].requests[0].wr_id;
    model.script.push(cqe(stale, OK, 0));
    model.queues.get_mut(&Name::Shared).unwrap().requests[0].end = Some((OK, 0));
    model.drain()?;
    // This one has the same slot.
    model.post(Name::Shared, &shape, 1)?;
    for wr_id in [stale, 0, 32, u64::MAX] {
        model.script.push(cqe(wr_id, OK, 0));
        assert_eq!(model.cq.poll().unwrap_err().kind(), ErrorKind::Protocol);
        assert_eq!((model.cq.poll()?.is_none(), model.cq.outstanding()), (true, 1));
    }
    Ok(())
}

#[test]
fn queues_that_are_too_deep_for_one_cq_are_refused() -> Result<()> {
    let Model { pd, mut cq, mut srq, .. } = Model::new(false)?;
    let made = pd.create_qp(&QpOptions::rc().send_depth(1 << 27), &mut cq).map(drop);
    for outcome in [made, srq.resize(&mut cq, u32::MAX)] {
        assert!(outcome.unwrap_err().to_string().contains("the limit is 134217727"));
    }
    Ok(srq.post(&mut cq, pd.register(vec![0; 8])?)?)
}
