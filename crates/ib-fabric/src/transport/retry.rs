//! How long a request may wait, and when to try it again.

use std::time::{Duration, Instant};

use ib_uverbs::abi::{QpType, WcStatus};

use super::outcome::Obstacle;
use super::settings::Settings;

/// The least that a request waits for a process that is alive but does not run. Hardware would not
/// notice such a thing at all, so a short retry budget must not fail a test on a busy machine.
const STALL: Duration = Duration::from_secs(5);

/// The longest that a request waits for a process that has died, whatever its retry budget.
const SILENCE: Duration = Duration::from_secs(1);

/// What the request at the front of a send queue has been waiting for.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub(super) obstacle: Obstacle,
    since: Instant,
    /// How far it had got then. Getting further starts the wait anew.
    mark: (u32, u32),
}

pub(super) enum Verdict {
    RetryAt(Instant),
    Ended(WcStatus),
}

/// Notes that an attempt met `obstacle`. `started` is when the attempt began, so that a request
/// is given up only after a try that began past its budget.
pub(super) fn judge(
    waiting: &mut Option<Waiting>,
    qp: &Settings,
    obstacle: Obstacle,
    mark: (u32, u32),
    started: Option<Instant>,
) -> Verdict {
    let (now, attributes) = (Instant::now(), &qp.attributes);
    // Each try that follows an RNR NAK asks the responder's mirror again, within the same budget.
    let refused = waiting.map(|it| it.obstacle).filter(|it| matches!(it, Obstacle::NoReceive(_)));
    let (obstacle, grace) = match (obstacle, refused) {
        (Obstacle::Mirror, Some(refused)) => (refused, STALL),
        _ => (obstacle, Duration::ZERO),
    };
    let same = waiting.filter(|it| it.obstacle == obstacle && it.mark == mark);
    let since = waiting.insert(same.unwrap_or(Waiting { obstacle, since: now, mark })).since;

    let tries = u32::from(attributes.retry_cnt) + 1;
    let transport = match attributes.timeout {
        0 => Duration::MAX,
        exponent => Duration::from_nanos(4096 << exponent) * tries,
    };
    let (budget, status) = match (obstacle, qp.spec.kind == QpType::RC) {
        (Obstacle::Busy | Obstacle::Proxy | Obstacle::Mirror, true) => {
            (transport.max(STALL), WcStatus::RETRY_EXC_ERR)
        }
        (Obstacle::Unreachable, true) => (transport, WcStatus::RETRY_EXC_ERR),
        // Hardware learns of a death only by running out of retries. By then a connection manager
        // has reported it, and a program that has sent more than its peer waited for has left.
        (Obstacle::Dead, true) => (transport.min(SILENCE), WcStatus::RETRY_EXC_ERR),
        (Obstacle::NoReceive(_), true) if attributes.rnr_retry == 7 => {
            (Duration::MAX, WcStatus::RNR_RETRY_EXC_ERR)
        }
        (Obstacle::NoReceive(code), true) => {
            (rnr_pause(code) * attributes.rnr_retry.into() + grace, WcStatus::RNR_RETRY_EXC_ERR)
        }
        // An unreliable message is lost, and its sender does not learn of that.
        (Obstacle::Busy | Obstacle::Proxy | Obstacle::Mirror, false) => (STALL, WcStatus::SUCCESS),
        (_, false) => (Duration::ZERO, WcStatus::SUCCESS),
    };
    if started.map_or(Duration::ZERO, |started| started.saturating_duration_since(since)) >= budget
    {
        return Verdict::Ended(status);
    }
    // A receive has no doorbell, so the only way to notice one is to look.
    let waited = now - since;
    let pause = (waited / 8).clamp(Duration::from_micros(20), Duration::from_millis(20));
    Verdict::RetryAt(now + pause.min(budget.saturating_sub(waited)))
}

/// The pause that an RNR timer's code stands for. From code 2, each is 1.5 or 1.33 times the last.
fn rnr_pause(code: u8) -> Duration {
    let tens_of_micros: u64 = match code % 32 {
        0 => 65_536,
        1 => 1,
        code => u64::from(2 + code % 2) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

#[test]
fn rnr_pauses_are_those_of_the_kernels_table() {
    // From `ib_rvt_rnr_table` in Linux's rdmavt.
    let expected =
        [(0, 655_360), (1, 10), (2, 20), (3, 30), (5, 60), (12, 640), (21, 15_360), (31, 491_520)];
    for (code, micros) in expected {
        assert_eq!(rnr_pause(code), Duration::from_micros(micros), "code {code}");
    }
}
