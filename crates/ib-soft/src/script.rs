//! Faults as text.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use ib_fabric::{Faults, Outage, Playback};
use ib_types::layout::Named;
use ib_verbs::{Error, ErrorKind, Result, WcStatus};

use crate::model::NAMES;

/// [`Faults`], and outages at set times, read from a list with commas between its items.
///
/// | Item | Stands for |
/// |---|---|
/// | `request=N:STATUS` | [`Faults::fail_request`] |
/// | `adapter-down=DEVICE:N`, as in `adapter-down=soft1:5000` | [`Faults::fail_adapter`] |
/// | `drop=PROBABILITY` | [`Faults::drop_datagrams`] |
/// | `delay=TIME`, `delay=TIME..TIME` | [`Faults::delay`] |
/// | `late-reads` | [`Faults::late_reads`] |
/// | `memlock` | [`Faults::enforce_memlock`] |
/// | `reject=N`, `timeout=N` | [`Faults::reject_connection`], [`Faults::time_out_connection`] |
/// | `seed=N` | [`Faults::seed`] |
/// | `port-down=TIME`, `port-down=TIME..TIME` | [taking the port down](crate::Fabric::set_port_active), on every device and for this process alone |
/// | `remove=TIME` | [removing the device](crate::Fabric::remove_device), likewise |
///
/// An outage ends with its process. Other processes keep their port, and cannot reach that one.
///
/// ```
/// # use {ib_soft::{Faults, Script}, ib_verbs::WcStatus};
/// let script: Script = "request=3:REM_ACCESS_ERR,port-down=500us..1.5s,seed=7".parse()?;
/// assert_eq!(*script.faults(), Faults::new().seed(7).fail_request(3, WcStatus::REM_ACCESS_ERR));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    faults: Faults,
    changes: Vec<(Duration, Outage)>,
}

impl Script {
    /// The environment variable whose script applies to every fabric that the process joins.
    ///
    /// The process has one count of requests and one of connections for them all, and its clock
    /// starts when it first opens the device.
    pub const VARIABLE: &str = "IBKIT_FAULTS";

    /// The part that concerns requests and connections.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Whether it takes the ports down or removes the device at a set time.
    pub fn has_outages(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(crate) fn playback(&self) -> Playback {
        Playback::new(&self.faults, self.changes.clone())
    }

    fn add(&mut self, item: &str) -> Result<(), String> {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let faults = self.faults.clone();
        self.faults = match name {
            "request" => {
                let (nth, status) = value.split_once(':').ok_or("expected request=N:STATUS")?;
                faults.fail_request(number(nth)?, named_status(status)?)
            }
            "adapter-down" => {
                let expected = "expected adapter-down=DEVICE:N, as in adapter-down=soft1:5000";
                let (device, nth) = value.split_once(':').ok_or(expected)?;
                faults.fail_adapter(named_device(device)?, number(nth)?)
            }
            "drop" => faults.drop_datagrams(number(value)?),
            "delay" => faults.delay(times(value)?),
            "late-reads" if value.is_empty() => faults.late_reads(),
            "memlock" if value.is_empty() => faults.enforce_memlock(),
            "reject" => faults.reject_connection(number(value)?),
            "timeout" => faults.time_out_connection(number(value)?),
            "seed" => faults.seed(number(value)?),
            "port-down" => {
                let (from, until) = times(value)?.into_inner();
                self.changes.push((from, Outage::PortDown));
                let ends = value.contains("..");
                self.changes.extend(ends.then_some((until, Outage::PortUp)));
                faults
            }
            "remove" => {
                self.changes.push((time(value)?, Outage::Removal));
                faults
            }
            _ => {
                return Err(format!(
                    "{item:?} is no fault; there are request=N:STATUS, adapter-down=DEVICE:N, \
                     drop=PROBABILITY, delay=TIME[..TIME], late-reads, memlock, reject=N, \
                     timeout=N, port-down=TIME[..TIME] and remove=TIME"
                ));
            }
        };
        Ok(())
    }
}

impl FromStr for Script {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut script = Self::default();
        let read = text.split(',').try_for_each(|item| script.add(item.trim()));
        read.map_err(|text| Error::new(ErrorKind::InvalidInput, text))?;
        script.faults.check().map(|()| script)
    }
}

fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("expected a number, not {text:?}"))
}

fn named_device(text: &str) -> Result<u8, String> {
    let found = (0..).zip(NAMES).find_map(|(index, name)| (name == text).then_some(index));
    let [first, .., last] = NAMES;
    found.ok_or_else(|| format!("{text:?} is no embedded device; those are {first} to {last}"))
}

fn named_status(text: &str) -> Result<WcStatus, String> {
    let upper = text.to_ascii_uppercase();
    let wanted = upper.strip_prefix("IBV_WC_").unwrap_or(&upper);
    let found = WcStatus::NAMES.iter().find(|(name, _)| *name == wanted);
    found.map(|(_, number)| WcStatus(*number as u32)).ok_or_else(|| {
        format!("{text:?} is no completion status, as RETRY_EXC_ERR and REM_ACCESS_ERR are")
    })
}

fn time(text: &str) -> Result<Duration, String> {
    let read = |(unit, per_second): (&str, f64)| {
        let count: f64 = text.strip_suffix(unit)?.parse().ok()?;
        Duration::try_from_secs_f64(count / per_second).ok()
    };
    let time = [("us", 1e6), ("ms", 1e3), ("s", 1.0)].into_iter().find_map(read);
    time.ok_or_else(|| format!("expected a time such as 100us, 2ms or 1.5s, not {text:?}"))
}

fn times(text: &str) -> Result<RangeInclusive<Duration>, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let range = time(first)?..=time(last)?;
    if range.is_empty() { Err(format!("{text} ends before it starts")) } else { Ok(range) }
}
