//! Which faults have fired.
//!
//! Each process logs a line when it gets its faults, and one as each fires, so that a crash loses
//! nothing. A line has these fields, with a space between two: [`VERSION`], the process's id, its
//! number on the fabric, its name or `?`, the item that was asked for, and the item that replays it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use ib_provider::{Error, ErrorKind, Result};

use super::aim::check_process_name;
use super::fault::Fault;
use super::script::Script;
use super::set::Faults;
use super::syntax;
use crate::member::Member;

const VERSION: &str = "ibkit-faults-1";

/// The line for a fault that was asked for and what replays it, or for the process's start.
pub(super) fn line(member: &Member, fired: Option<(&Fault, &Fault)>) -> String {
    let name = Some(member.name()).filter(|name| check_process_name(name).is_ok());
    let (pid, number, name) = (std::process::id(), member.number(), name.unwrap_or("?".into()));
    let items = fired.map(|(asked, replay)| format!(" {asked} {replay}")).unwrap_or_default();
    format!("{VERSION} {pid} {number} {name}{items}\n")
}

/// Which of the faults that were asked for have fired, and how to have the same happen again.
///
/// A fault has fired once it has had its effect. One that was drawn for a request which was then
/// flushed has not. A read that is held back counts, whether or not anything passes it.
///
/// ```
/// let asked = "lost-ack=0.5,reject=9".parse()?;
/// let log = "ibkit-faults-1 4711 1 client lost-ack=0.5 lost-ack=3\n";
/// let report = ib_fabric::FaultReport::from_log(&asked, log)?;
/// assert_eq!(report.replay().to_string(), "lost-ack=3");
/// assert_eq!(report.unfired()[0].to_string(), "reject=9");
/// # Ok::<(), ib_fabric::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct FaultReport {
    replay: Script,
    unfired: Vec<Fault>,
}

impl FaultReport {
    /// The environment variable that names a file, to which each process appends as the faults of
    /// [its script](Script::VARIABLE) fire. It must exist.
    pub const VARIABLE: &str = "IBKIT_FAULT_LOG";

    /// Reads the `log` of the processes that were given `asked`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a line that is malformed, or of another version.
    pub fn from_log(asked: &Script, log: &str) -> Result<Self> {
        let malformed = |line: &str| {
            let text = format!("the fault log has a line that is not {VERSION}: {line:?}");
            Error::new(ErrorKind::InvalidInput, text)
        };
        let (mut names, mut firings) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        for line in log.lines() {
            let fields = Vec::from_iter(line.split(' '));
            let [VERSION, pid, number, name, ref items @ ..] = fields[..] else {
                return Err(malformed(line));
            };
            names.entry(name).or_default().insert(pid);
            match *items {
                [] => {}
                [item, replay] => {
                    let replay = syntax::parse(replay).map_err(|_| malformed(line))?;
                    firings.push((item, replay, number, name));
                }
                _ => return Err(malformed(line)),
            }
        }
        let is_alone = names.values().flatten().collect::<BTreeSet<_>>().len() == 1;
        let mut unfired = BTreeMap::from_iter(asked.items().map(|it| (it.to_string(), Some(it))));
        let mut replay = Script::from(Faults::new().seed(asked.faults().seed));
        for (item, mut fault, number, name) in firings {
            // A process may have been given other faults by the one that started it.
            let Some(entry) = unfired.get_mut(item) else { continue };
            *entry = None;
            if !is_alone && fault.is_pinned() && fault.to_string() != item {
                let is_unique = name != "?" && names[name].len() == 1;
                fault = fault.process(if is_unique { name } else { number });
            }
            replay = replay.with(fault);
        }
        let unfired = asked.items().filter_map(|it| unfired[&it.to_string()].cloned()).collect();
        Ok(Self { replay, unfired })
    }

    /// The faults that fired, with the seed. Each failure that was left to chance is an item of its
    /// own, aimed at its request, so items can be taken out to find those that matter.
    pub fn replay(&self) -> &Script {
        &self.replay
    }

    /// The faults that were asked for and have never fired.
    pub fn unfired(&self) -> &[Fault] {
        &self.unfired
    }

    /// Checks that there are none such. Once that fails, a sweep over [`nth`](Fault::nth) is done.
    ///
    /// # Errors
    ///
    /// `NotFound`, which names them, if there are any.
    pub fn require_all(&self) -> Result<()> {
        match self.never_fired() {
            Some(text) => Err(Error::new(ErrorKind::NotFound, text)),
            None => Ok(()),
        }
    }

    fn never_fired(&self) -> Option<String> {
        let items = Vec::from_iter(self.unfired.iter().map(Fault::to_string));
        (!items.is_empty()).then(|| format!("faults that never fired: {}", items.join(",")))
    }
}

/// A line for the faults that fired, and one for any that did not.
impl Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.replay.items().next() {
            Some(_) => write!(f, "faults that fired: {}", self.replay)?,
            None => f.write_str("no fault fired")?,
        }
        self.never_fired().iter().try_for_each(|text| write!(f, "\n{text}"))
    }
}
