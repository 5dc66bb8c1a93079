//! One fault as text, in both directions: `NAME[=VALUE][@KEY=VALUE]...`.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use ib_types::Qpn;
use ib_types::layout::Named;
use ib_uverbs::abi::WcStatus;

use super::aim::Opcode;
use super::fault::{ConnectFault, Direction, Effect, Fault, When};
use crate::limits;

const OPCODES: [(&str, Opcode); 5] = [
    ("send", Opcode::Send),
    ("write", Opcode::Write),
    ("read", Opcode::Read),
    ("cas", Opcode::CompareSwap),
    ("fetch-add", Opcode::FetchAdd),
];

const PARTITIONS: [(&str, Direction); 3] = [
    ("partition", Direction::Both),
    ("partition-out", Direction::Outbound),
    ("partition-in", Direction::Inbound),
];

fn by_name<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|it| it.0 == name).map(|it| it.1)
}

fn name_of<T: PartialEq>(table: &[(&'static str, T)], value: &T) -> &'static str {
    table.iter().find(|it| it.1 == *value).map_or("", |it| it.0)
}

pub(super) fn parse(item: &str) -> Result<Fault, String> {
    let mut parts = item.split('@');
    let fault = unaimed(parts.next().unwrap_or_default())?;
    parts.try_fold(fault, qualified)
}

fn unaimed(item: &str) -> Result<Fault, String> {
    let (name, value) = item.split_once('=').unwrap_or((item, ""));
    let pause = |default| if value.is_empty() { Ok(default) } else { time(value) };
    let when_or_all = || if value.is_empty() { Ok(When::Always) } else { when(value) };
    let refusal = |fault| Ok::<_, String>(Fault::new(Effect::Refuse(fault)).nth(number(value)?));
    if let Some(direction) = by_name(&PARTITIONS, name) {
        return partition(direction, value);
    }
    Ok(match name {
        "chaos" if value.is_empty() => Fault::chaos(Fault::CHAOS_RATE),
        "chaos" => Fault::chaos(probability(value)?),
        "request" => {
            let (nth, status) = value.split_once(':').ok_or("expected request=N:STATUS")?;
            Fault { when: when(nth)?, ..Fault::fail(named_status(status)?) }
        }
        "lost-ack" => Fault { when: when_or_all()?, ..Fault::lost_ack() },
        "partial-write" => Fault { when: when_or_all()?, ..Fault::partial_write() },
        "adapter-down" => {
            let expected = "expected adapter-down=DEVICE:N, as in adapter-down=soft1:5000";
            let (device, nth) = value.split_once(':').ok_or(expected)?;
            Fault::new(Effect::AdapterDown(named_device(device)?)).nth(number(nth)?)
        }
        "drop" => Fault::lost_datagram().chance(probability(value)?),
        "delay" => Fault::delay(times(value)?),
        "packets" => Fault::packets(pause(Duration::from_micros(100))?),
        "torn" => Fault::torn(pause(Duration::from_millis(1))?),
        "reorder" => Fault::reorder(pause(Duration::from_millis(1))?),
        "late-reads" if value.is_empty() => Fault::late_read(),
        "memlock" if value.is_empty() => Fault::new(Effect::Memlock),
        "reject" => refusal(ConnectFault::Rejection)?,
        "timeout" => refusal(ConnectFault::Timeout)?,
        "port-down" => outage(value, Effect::PortDown)?,
        "remove" => Fault { when: When::At(time(value)?), ..Fault::new(Effect::Remove) },
        _ => {
            return Err(format!(
                "{item:?} is no fault; there are request=N:STATUS, lost-ack=N, partial-write=N, \
                 chaos[=RATE], delay=TIME[..TIME], packets[=TIME], torn[=TIME], reorder[=TIME], \
                 late-reads, drop=PROBABILITY, partition[-in|-out]=TIME[..TIME], \
                 adapter-down=DEVICE:N, port-down=TIME[..TIME], remove=TIME, memlock, reject=N \
                 and timeout=N"
            ));
        }
    })
}

/// One from a time, and perhaps until another.
fn outage(value: &str, lasting: impl Fn(Duration) -> Effect) -> Result<Fault, String> {
    let (from, until) = times(value)?.into_inner();
    let length = if value.contains("..") { until - from } else { Duration::MAX };
    Ok(Fault { when: When::At(from), ..Fault::new(lasting(length)) })
}

fn partition(direction: Direction, value: &str) -> Result<Fault, String> {
    let (start, length) = match value.split_once(':') {
        Some((start, length)) => (start, time(length)?),
        None if value.ends_with('s') => {
            return outage(value, |length| Effect::Partition(direction, length));
        }
        None => (value, Duration::MAX),
    };
    let expected = "expected partition=TIME[..TIME], or partition=N[:TIME] from the Nth request";
    Ok(Fault { when: when(start).or(Err(expected))?, ..Fault::partition(direction, length) })
}

fn qualified(fault: Fault, text: &str) -> Result<Fault, String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    let has_own_when = !fault.strikes_requests() || matches!(fault.effect, Effect::AdapterDown(_));
    Ok(match key {
        "nth" | "chance" if has_own_when => return Err(format!("this fault takes no @{key}")),
        "nth" => fault.nth(number(value)?),
        "chance" => fault.chance(probability(value)?),
        "op" => value.to_ascii_lowercase().split('+').try_fold(
            fault,
            |fault, name| match by_name(&OPCODES, name) {
                Some(opcode) => Ok(fault.opcode(opcode)),
                None if name == "atomic" => {
                    Ok(fault.opcode(Opcode::CompareSwap).opcode(Opcode::FetchAdd))
                }
                None => Err(format!(
                    "{name:?} is no opcode; there are send, write, read, cas, fetch-add and atomic"
                )),
            },
        )?,
        "qp" => fault.qp(number(value)?),
        "qpn" => fault.qpn(value.parse::<Qpn>().map_err(|error| error.to_string())?),
        "peer" => fault.peer(value),
        "process" => fault.process(value),
        _ => {
            return Err(format!(
                "\"@{text}\" is no aim; there are @op=OPCODE, @qp=N, @qpn=N, @peer=NAME, \
                 @process=NAME, @nth=N and @chance=PROBABILITY"
            ));
        }
    })
}

pub(super) fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("expected a number, not {text:?}"))
}

/// A number is the nth request. A fraction or a percentage is a probability.
fn when(text: &str) -> Result<When, String> {
    match text {
        "all" => Ok(When::Always),
        _ if text.contains(['.', '%', 'e']) => probability(text).map(When::Chance),
        _ => number(text).map(When::Nth),
    }
}

fn probability(text: &str) -> Result<f64, String> {
    text.strip_suffix('%').map_or_else(|| number(text), |it| Ok(number::<f64>(it)? / 100.0))
}

fn named_device(text: &str) -> Result<u8, String> {
    let last = limits::ADAPTERS - 1;
    let found = (0..=last).find(|index| text == format!("soft{index}"));
    found.ok_or_else(|| format!("{text:?} is no embedded device; those are soft0 to soft{last}"))
}

fn named_status(text: &str) -> Result<WcStatus, String> {
    let upper = text.to_ascii_uppercase();
    let wanted = upper.strip_prefix("IBV_WC_").unwrap_or(&upper);
    let found = WcStatus::NAMES.iter().find(|(name, _)| *name == wanted);
    let found = found.map(|(_, number)| *number as u32).or_else(|| text.parse().ok());
    found.map(WcStatus).ok_or_else(|| {
        format!("{text:?} is no completion status, as RETRY_EXC_ERR and REM_ACCESS_ERR are")
    })
}

fn time(text: &str) -> Result<Duration, String> {
    let read = |(unit, per_second): (&str, f64)| {
        let count: f64 = text.strip_suffix(unit)?.parse().ok()?;
        Duration::try_from_secs_f64(count / per_second).ok()
    };
    let time = [("us", 1e6), ("µs", 1e6), ("ms", 1e3), ("s", 1.0)].into_iter().find_map(read);
    time.ok_or_else(|| format!("expected a time such as 100us, 2ms or 1.5s, not {text:?}"))
}

fn times(text: &str) -> Result<RangeInclusive<Duration>, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let range = time(first)?..=time(last)?;
    if range.is_empty() { Err(format!("{text} ends before it starts")) } else { Ok(range) }
}

/// In the largest unit that leaves no fraction.
struct Time(Duration);

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_nanos() {
            nanos if nanos % 1_000_000_000 == 0 => write!(f, "{}s", self.0.as_secs()),
            nanos if nanos % 1_000_000 == 0 => write!(f, "{}ms", self.0.as_millis()),
            nanos => write!(f, "{}us", nanos as f64 / 1e3),
        }
    }
}

impl Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Always => f.write_str("all"),
            Self::Nth(nth) => nth.fmt(f),
            // Unlike `Display`, this never looks like a whole number.
            Self::Chance(probability) => write!(f, "{probability:?}"),
            Self::At(time) => Time(time).fmt(f),
        }
    }
}

/// As an item of a [`Script`](crate::Script).
impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { effect, when, aim } = self;
        let until = |length: Duration| match *when {
            _ if length == Duration::MAX => String::new(),
            When::At(from) => format!("..{}", Time(from.saturating_add(length))),
            _ => format!(":{}", Time(length)),
        };
        // The value, and whether that says when.
        let (name, value, says_when) = match *effect {
            Effect::Chaos(Self::CHAOS_RATE) => ("chaos", String::new(), false),
            Effect::Chaos(rate) => ("chaos", rate.to_string(), false),
            Effect::Delay(ref range) => {
                ("delay", format!("{}..{}", Time(*range.start()), Time(*range.end())), false)
            }
            Effect::Packets(gap) => ("packets", Time(gap).to_string(), false),
            Effect::Torn(gap) => ("torn", Time(gap).to_string(), false),
            Effect::Reorder(hold) => ("reorder", Time(hold).to_string(), false),
            Effect::LateReads => ("late-reads", String::new(), false),
            Effect::Drop if matches!(when, When::Nth(_)) => ("drop", "1".into(), false),
            Effect::Drop => ("drop", when.to_string(), true),
            Effect::LostAck => ("lost-ack", when.to_string(), true),
            Effect::PartialWrite => ("partial-write", when.to_string(), true),
            Effect::Fail(WcStatus(status)) => {
                let name = WcStatus::NAMES.iter().find(|it| it.1 as u32 == status);
                let name = name.map_or_else(|| status.to_string(), |it| it.0.into());
                ("request", format!("{when}:{name}"), true)
            }
            Effect::Partition(direction, length) => {
                (name_of(&PARTITIONS, &direction), format!("{when}{}", until(length)), true)
            }
            Effect::AdapterDown(index) => ("adapter-down", format!("soft{index}:{when}"), true),
            Effect::Refuse(ConnectFault::Rejection) => ("reject", when.to_string(), true),
            Effect::Refuse(ConnectFault::Timeout) => ("timeout", when.to_string(), true),
            Effect::Memlock => ("memlock", String::new(), false),
            Effect::PortDown(length) => ("port-down", format!("{when}{}", until(length)), true),
            Effect::Remove => ("remove", when.to_string(), true),
        };
        write!(f, "{name}{}{value}", if value.is_empty() { "" } else { "=" })?;
        match when {
            When::Nth(_) if !says_when => write!(f, "@nth={when}")?,
            When::Chance(_) if !says_when => write!(f, "@chance={when}")?,
            _ => {}
        }
        for (index, opcode) in aim.opcodes.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "@op=" } else { "+" }, name_of(&OPCODES, opcode))?;
        }
        aim.qp.iter().try_for_each(|qp| write!(f, "@qp={qp}"))?;
        aim.qpn.iter().try_for_each(|qpn| write!(f, "@qpn={qpn:#x}"))?;
        aim.peer.iter().try_for_each(|peer| write!(f, "@peer={peer}"))?;
        aim.process.iter().try_for_each(|process| write!(f, "@process={process}"))
    }
}
