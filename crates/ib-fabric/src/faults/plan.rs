//! A process's faults, how far it has got through them, and which have fired.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ib_provider::Result;
use ib_uverbs::abi::{QpType, WcStatus};

use super::aim::{Opcode, Posted};
use super::fault::{Effect, Fault, Kind, When};
use super::report::{self, FaultReport};
use super::script::Script;
use super::sharing::Sharing;
use crate::member::Member;
use crate::shared::{Adapters, hash};

/// Where the lines of the [report] go, besides the process's own log.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Sink {
    #[default]
    None,
    Function(fn(&str)),
    Shared(Sharing),
}

/// A fault that is not chaos.
#[derive(Debug)]
pub(super) struct Rule {
    pub(super) fault: Fault,
    /// The index of the script's item that it comes from.
    item: usize,
    /// Keeps its draws apart from those of other effects.
    salt: u64,
    /// How many times it could have struck, in all and on each queue pair.
    seen: u64,
    seen_on: HashMap<u32, u64>,
    has_fired: bool,
}

/// A rule that is to strike the `nth` request that it could on a queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Strike {
    pub(super) rule: usize,
    qp: u32,
    nth: u64,
}

impl Strike {
    /// Of a rule that strikes no request.
    pub(super) fn of(rule: usize) -> Self {
        Self { rule, ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    script: Script,
    pub(super) rules: Vec<Rule>,
    requests: u64,
    log: String,
    sink: Sink,
}

pub(super) type SharedPlan = Arc<Mutex<Plan>>;

impl Plan {
    pub(super) fn new(script: Script, sink: Sink) -> SharedPlan {
        let rule = |item, fault: Fault| {
            let salt = hash(&Fault::new(fault.effect.clone()).to_string());
            Rule { fault, item, salt, seen: 0, seen_on: HashMap::new(), has_fired: false }
        };
        let parts = |(item, fault): (_, &Fault)| {
            fault.parts().into_iter().map(move |part| rule(item, part))
        };
        let rules = script.items().enumerate().flat_map(parts).collect();
        Arc::new(Mutex::new(Self { script, rules, sink, ..Self::default() }))
    }

    pub(super) fn script(&self) -> &Script {
        &self.script
    }

    /// Counts a request, and has `each` see every fault that strikes it, with two numbers in
    /// `[0, 1)` for the fault's own choices.
    ///
    /// A draw depends on the seed and on the request's place in its own queue pair, so that the
    /// order among queue pairs and threads makes no difference.
    pub(super) fn draw(
        &mut self,
        (member, request): (&Member, &Posted),
        mut each: impl FnMut(&Fault, Strike, [f64; 2]),
    ) {
        self.requests += 1;
        let seed = self.script.faults().seed;
        for (index, rule) in self.rules.iter_mut().enumerate() {
            let fault = &rule.fault;
            if !can_strike(fault, request) || !fault.aim.is_at(member, request) {
                continue;
            }
            let nth = rule.seen_on.entry(request.qp).or_default();
            (rule.seen, *nth) = (rule.seen + 1, *nth + 1);
            // The seeds of these two have always gone by the process's count.
            let is_by_process = fault.aim.is_at_all()
                && matches!(
                    (fault.kind(), fault.when),
                    (Kind::Drop, _) | (Kind::Delay, When::Always)
                );
            let (stream, place) = match is_by_process {
                true => (seed, self.requests),
                false => (mix(mix(seed, 1) ^ rule.salt, request.qp.into()), *nth),
            };
            let [chance, first, second] = [0, 1, 2].map(|n| uniform(stream, place * 3 + n));
            let strikes = match fault.when {
                When::Nth(nth) => nth == rule.seen,
                When::Chance(probability) => chance < probability && is_plausible(fault, request),
                _ => true,
            };
            if strikes {
                each(fault, Strike { rule: index, qp: request.qp, nth: *nth }, [first, second]);
            }
        }
    }

    /// Counts an event that faults of this `kind` are for, and fires the last that strikes it.
    pub(super) fn count(&mut self, member: &Member, kind: Kind) -> Option<Effect> {
        let mut struck = None;
        for (index, rule) in self.rules.iter_mut().enumerate() {
            if rule.fault.kind() == kind && rule.fault.aim.is_at_process(member) {
                rule.seen += 1;
                if [When::Always, When::Nth(rule.seen)].contains(&rule.fault.when) {
                    struck = Some(index);
                }
            }
        }
        self.fire(member, Strike::of(struck?));
        Some(self.rules[struck?].fault.effect.clone())
    }

    /// The adapters whose request has been posted.
    pub(super) fn lost_adapters(&self) -> Adapters {
        self.rules.iter().filter_map(Rule::lost_adapter).fold(Adapters::default(), Adapters::with)
    }

    /// Whether it has nothing to do but fail adapters, and their requests have all been posted.
    pub(super) fn is_spent(&self) -> bool {
        let mut rules = self.rules.iter().filter(|it| !matches!(it.fault.when, When::At(_)));
        rules.clone().next().is_some() && rules.all(|rule| rule.lost_adapter().is_some())
    }

    /// Logs that `member` has the faults.
    pub(super) fn announce(&mut self, member: &Member) {
        if !self.rules.is_empty() {
            self.write(member, report::line(member, None));
        }
    }

    pub(super) fn fire(&mut self, member: &Member, Strike { rule, qp, nth }: Strike) {
        let Rule { fault, item, has_fired, .. } = &mut self.rules[rule];
        let pinned = fault.clone().nth(nth).qp(qp);
        let is_pinned = matches!(fault.when, When::Chance(_)) && pinned.is_pinned();
        if !std::mem::replace(has_fired, true) || is_pinned {
            let asked = self.script.items().nth(*item).expect("each rule comes from an item");
            let line = report::line(member, Some((asked, if is_pinned { &pinned } else { fault })));
            self.write(member, line);
        }
    }

    fn write(&mut self, member: &Member, line: String) {
        match self.sink {
            Sink::None => {}
            Sink::Function(write) => write(&line),
            Sink::Shared(sharing) => sharing.append(member, &line),
        }
        self.log += &line;
    }

    /// With a `member`, it covers every process that shares the faults.
    pub(super) fn report(&self, member: Option<&Member>) -> Result<FaultReport> {
        let shared = match (self.sink, member) {
            (Sink::Shared(sharing), Some(member)) => sharing.log(member)?,
            _ => None,
        };
        FaultReport::from_log(&self.script, shared.as_ref().unwrap_or(&self.log))
    }
}

impl Rule {
    fn lost_adapter(&self) -> Option<u8> {
        match (&self.fault.effect, self.fault.when) {
            (Effect::AdapterDown(index), When::Nth(nth)) if nth <= self.seen => Some(*index),
            _ => None,
        }
    }
}

/// Only a request that waits for an acknowledgement can run out of retries.
fn is_plausible(fault: &Fault, request: &Posted) -> bool {
    fault.effect != Effect::Fail(WcStatus::RETRY_EXC_ERR)
        || (request.transport == QpType::RC && request.opcode().is_some())
}

/// A fault counts only the requests that it would make a difference to, so a sweep has no gaps.
fn can_strike(fault: &Fault, request: &Posted) -> bool {
    let (opcode, is_reliable) = (request.opcode(), request.transport == QpType::RC);
    let is_one_sided = matches!(opcode, Some(Opcode::Read | Opcode::Write));
    fault.strikes_requests()
        && match fault.kind() {
            Kind::Drop => !is_reliable && opcode.is_some(),
            Kind::LostAck => is_reliable && opcode.is_some(),
            Kind::PartialWrite => {
                is_reliable && opcode == Some(Opcode::Write) && request.packets() > 1
            }
            Kind::Packets => is_one_sided && request.packets() > 1,
            Kind::Torn => is_one_sided && request.line_breaks().len() > 0,
            Kind::Reorder | Kind::LateReads => opcode == Some(Opcode::Read),
            _ => true,
        }
}

/// The `n`th number of SplitMix64. It is spelled out so that a seed means the same in every release.
fn mix(seed: u64, n: u64) -> u64 {
    let mut z = seed.wrapping_add(n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

/// The same in `[0, 1)`.
fn uniform(seed: u64, n: u64) -> f64 {
    (mix(seed, n) >> 11) as f64 / (1u64 << 53) as f64
}
