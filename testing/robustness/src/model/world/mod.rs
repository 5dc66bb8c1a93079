//! The objects that a sequence works on, and what each step does with them.

mod posts;

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use ib_verbs::{Context, EventType, ProtectionDomain, QpChange, QpState, QpType, raw};

use super::end::End;
use super::memory::Memory;
use super::outcome::{errno, wait};
use super::step::{Action, Step};

pub(super) struct World {
    /// The two ends of a pair are of one type, and connect to each other.
    pairs: Vec<[Option<End>; 2]>,
    srq: raw::SharedReceiveQueue,
    srq_memory: Memory,
    srq_is_armed: bool,
    has_had_bad_receive: bool,
    /// Those that have been read, and that no step has waited for.
    events: Vec<EventType>,
    rng: Rng,
    last_id: u64,
    pd: ProtectionDomain,
}

impl World {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let pd = context.create_pd()?;
        Ok(Self {
            pairs: Vec::new(),
            srq: raw::SharedReceiveQueue::new(&pd, 6, 2)?,
            srq_memory: Memory::new(&pd, 0)?,
            srq_is_armed: false,
            has_had_bad_receive: false,
            events: Vec::new(),
            rng: Rng::with_seed(0),
            last_id: 0,
            pd,
        })
    }

    /// Gives no line if the step does not apply. Where no queue pair is usable, it creates a pair.
    pub(super) fn step(
        &mut self,
        Step { action, age, side, details }: Step,
    ) -> Result<Option<String>> {
        self.rng.seed(details);
        let is_usable = |end: &Option<End>| end.as_ref().is_some_and(|it| it.state != QpState::ERR);
        if matches!(action, Action::Create) || !self.pairs.iter().flatten().any(is_usable) {
            return self.create().map(Some);
        }
        let index = self.pairs.len().saturating_sub(1 + age);
        // The pair is out of the list while the step works on it.
        let mut pair = std::mem::take(&mut self.pairs[index]);
        pair.rotate_left(side);
        let line = self.act(action, &mut pair);
        pair.rotate_left(side);
        let after = self.observe(&mut pair);
        self.pairs[index] = pair;
        let after = after?;
        Ok(line?.map(|line| format!("{index}{}: {line}; {after}", ['a', 'b'][side])))
    }

    fn act(&mut self, action: Action, pair: &mut [Option<End>; 2]) -> Result<Option<String>> {
        let [Some(end), peer] = pair else { return Ok(None) };
        let rng = &mut self.rng.fork();
        Ok(Some(match action {
            _ if end.next_move().is_some() && rng.bool() => end.advance(rng),
            Action::Send => return self.send(end, peer.as_ref()),
            Action::Receive => return Ok(self.receive(end)),
            Action::Poll(size) => format!("poll {size} = {:?}", end.poll_receives(size as usize)?),
            Action::ResizeCq(size) => {
                format!("resize the CQ to {size} = {:?}", end.resize_cq(size)?)
            }
            Action::ResizeSrq(size) => {
                let outcome = errno(self.srq.resize(size));
                format!("resize the SRQ to {size} = {outcome:?}, to {:?}", self.srq.query()?)
            }
            Action::ArmSrq(size) => {
                let outcome = errno(self.srq.arm(size));
                self.srq_is_armed = if outcome.is_ok() { size > 0 } else { self.srq_is_armed };
                format!("arm the SRQ at {size} = {outcome:?}")
            }
            Action::ChangeAttribute => end.change_attribute(rng)?,
            Action::Move(state) => {
                let state = QpState(state);
                format!("move to {state:?} = {:?}", errno(end.qp.modify(&QpChange::to(state))))
            }
            // Not with receives of their own (`reset-keeps-receives`), and both together, since
            // rdmavt's loopback has no packet numbers to fall out of step.
            Action::Reset
                if !end.has_had_receives && peer.as_ref().is_none_or(|it| !it.has_had_receives) =>
            {
                pair.iter_mut().flatten().try_for_each(End::reset)?;
                "reset both".into()
            }
            Action::Destroy => {
                let left = end.poll_receives(End::CQ_ENTRIES as usize)?;
                pair[0] = None;
                format!("destroy, after polling {left:?}")
            }
            Action::Create | Action::Reset => return Ok(None),
        }))
    }

    fn create(&mut self) -> Result<String> {
        let kind = [QpType::RC, QpType::RC, QpType::UC, QpType::UD][self.rng.usize(..4)];
        let mut end = || End::new(&self.pd, kind, &self.srq, &mut self.rng);
        let (mut a, mut b) = (end()?, end()?);
        (a.peer, b.peer) = (b.qp.number(), a.qp.number());
        for end in [&mut a, &mut b] {
            for _ in 0..self.rng.u8(..16).min(3) {
                end.qp.modify(&end.next_move().expect("there are three moves").into())?;
                end.state = end.qp.query()?.state;
            }
        }
        let line = format!("{}: create {kind:?}, {a} and {b}", self.pairs.len());
        self.pairs.push([Some(a), Some(b)]);
        Ok(line)
    }

    /// The states, the memory and the events after a step.
    fn observe(&mut self, pair: &mut [Option<End>; 2]) -> Result<String> {
        let mut seen = Vec::new();
        for end in pair.iter_mut().flatten() {
            let before = std::mem::replace(&mut end.state, end.qp.query()?.state);
            if end.state == QpState::ERR && before != QpState::ERR {
                // It takes the queue pair's locks, and so returns only once a flush has ended.
                end.qp.modify(&QpChange::to(QpState::ERR))?;
                if end.has_srq {
                    self.expect(EventType::QP_LAST_WQE_REACHED)?;
                }
            }
            seen.push(format!("{:?} {:08x}", end.state, end.memory.digest()));
        }
        if self.srq_is_armed && self.srq.query()?.limit == 0 {
            self.srq_is_armed = false;
            self.expect(EventType::SRQ_LIMIT_REACHED)?;
            seen.push("limit reached".into());
        }
        self.read_events()?;
        seen.extend(self.events.drain(..).map(|kind| format!("stray {kind:?}")));
        Ok(format!("{}, SRQ {:08x}", seen.join(", "), self.srq_memory.digest()))
    }

    fn expect(&mut self, kind: EventType) -> Result<()> {
        wait(&format!("{kind:?}"), || {
            self.read_events()?;
            let at = self.events.iter().position(|it| *it == kind);
            Ok(at.map(|at| self.events.remove(at)).is_some())
        })
    }

    fn read_events(&mut self) -> Result<()> {
        // `no-comm-est` and `no-responder-event`.
        let embedded_only = [EventType::COMM_EST, EventType::QP_ACCESS_ERR, EventType::QP_REQ_ERR];
        while let Some(event) = self.pd.context().next_event(Duration::ZERO)? {
            self.events.extend(Some(event.kind).filter(|kind| !embedded_only.contains(kind)));
        }
        Ok(())
    }
}
