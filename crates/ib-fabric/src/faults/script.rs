//! A list of faults as text.

use std::fmt::{self, Display};
use std::str::FromStr;

use ib_provider::{Error, ErrorKind, Result};

use super::fault::{Fault, When};
use super::set::Faults;
use super::syntax;

/// [`Faults`], and outages at set times, as a list with commas between its items.
///
/// | Item | Stands for |
/// |---|---|
/// | `chaos`, `chaos=RATE` | [`Faults::chaos`], [`Fault::chaos`] |
/// | `request=N:STATUS` | [`Faults::fail_request`] |
/// | `lost-ack=N` | [`Fault::lost_ack`] |
/// | `partial-write=N` | [`Fault::partial_write`] |
/// | `delay=TIME`, `delay=TIME..TIME` | [`Faults::delay`] |
/// | `packets=TIME`, by default 100 µs | [`Fault::packets`] |
/// | `torn=TIME`, by default 1 ms | [`Fault::torn`] |
/// | `reorder=TIME`, by default 1 ms | [`Fault::reorder`] |
/// | `late-reads` | [`Faults::late_reads`] |
/// | `drop=PROBABILITY` | [`Faults::drop_datagrams`] |
/// | `partition=N`, `partition=N:TIME` | [`Fault::partition`]; for one way, `partition-in` and `partition-out` |
/// | `partition=TIME`, `partition=TIME..TIME` | the same from a set time |
/// | `adapter-down=DEVICE:N`, as in `adapter-down=soft1:5000` | [`Faults::fail_adapter`] |
/// | `port-down=TIME`, `port-down=TIME..TIME` | taking the port down, on every device and for this process alone |
/// | `remove=TIME` | removing the device, likewise |
/// | `memlock` | [`Faults::enforce_memlock`] |
/// | `reject=N`, `timeout=N` | [`Faults::reject_connection`], [`Faults::time_out_connection`] |
/// | `seed=N` | [`Faults::seed`] |
///
/// For `request`, `lost-ack`, `partial-write` and `partition`, N may also be `all`, or a probability
/// such as `0.05` or `5%`. Any of these may follow an item:
///
/// | Suffix | Stands for |
/// |---|---|
/// | `@op=send`, `write`, `read`, `cas`, `fetch-add` or `atomic`; several with `+` | [`Fault::opcode`] |
/// | `@qp=N`, `@qpn=N` | [`Fault::qp`], [`Fault::qpn`] |
/// | `@peer=NAME`, `@process=NAME` | [`Fault::peer`], [`Fault::process`] |
/// | `@nth=N`, `@chance=PROBABILITY` | [`Fault::nth`], [`Fault::chance`] |
///
/// An outage ends with its process. Other processes keep their port, and cannot reach that one.
///
/// ```
/// # use ib_fabric::{Faults, Script, abi::WcStatus};
/// let script: Script = "request=3:REM_ACCESS_ERR,port-down=500us..1.5s,seed=7".parse()?;
/// assert_eq!(*script.faults(), Faults::new().seed(7).fail_request(3, WcStatus::REM_ACCESS_ERR));
/// # Ok::<(), ib_fabric::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    faults: Faults,
    outages: Vec<Fault>,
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

    /// Whether it takes the ports down, partitions the process or removes the device at a set time.
    pub fn has_outages(&self) -> bool {
        !self.outages.is_empty()
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &Fault> {
        self.faults.list.iter().chain(&self.outages)
    }

    pub(super) fn with(mut self, fault: Fault) -> Self {
        match fault.when {
            When::At(_) if self.outages.contains(&fault) => {}
            When::At(_) => self.outages.push(fault),
            _ => self.faults = self.faults.with(fault),
        }
        self
    }

    fn with_item(self, item: &str) -> Result<Self, String> {
        match item.strip_prefix("seed=") {
            Some(seed) => Ok(Self { faults: self.faults.seed(syntax::number(seed)?), ..self }),
            None => Ok(self.with(syntax::parse(item)?)),
        }
    }
}

impl From<Faults> for Script {
    fn from(faults: Faults) -> Self {
        Self { faults, outages: Vec::new() }
    }
}

impl FromStr for Script {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = text.split(',').map(str::trim).try_fold(Self::default(), Self::with_item);
        let script = read.map_err(|text| Error::new(ErrorKind::InvalidInput, text))?;
        script.items().try_for_each(Fault::check)?;
        Ok(script)
    }
}

/// The text parses to the same script. It is never empty: with nothing else, it has the seed.
impl Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = Vec::from_iter(self.items().map(Fault::to_string));
        if self.faults.seed != 0 || items.is_empty() {
            items.push(format!("seed={}", self.faults.seed));
        }
        f.write_str(&items.join(","))
    }
}

/// As a [`Script`].
impl Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Script::from(self.clone()).fmt(f)
    }
}
