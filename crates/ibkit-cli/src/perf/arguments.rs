//! The command line.

use super::cores::Cores;
use super::host::Local;
use super::options::{Options, Test};
use super::size::Bytes;
use super::{gate, plan, report};
use crate::arguments::address;

/// The arguments of `ibkit perf`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) plan: plan::Args,
    /// Wait at HOST:PORT for an `ibkit perf --connect`, and run what it asks for
    #[arg(long, value_name = "ADDR", value_parser = address, conflicts_with_all = LEADING)]
    pub(super) listen: Option<String>,
    /// Serve one client after another, whatever becomes of each
    #[arg(long, requires = "listen")]
    pub(super) keep_listening: bool,
    /// Use the `ibkit perf --listen` at HOST:PORT as the peer, instead of starting one
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub(super) connect: Option<String>,
    /// Be the peer of the process at the other end of standard input and output
    #[arg(long, hide = true, conflicts_with = "listen", conflicts_with_all = LEADING)]
    pub(super) peer: bool,
    #[command(flatten)]
    pub(super) options: Options,
    #[command(flatten)]
    pub(super) local: Local,
    /// Pin the peer's threads to these cores, unless it has its own --cores
    #[arg(long, value_name = "LIST")]
    peer_cores: Option<Cores>,
    /// Refuse a run that needs more on this side [default: 2G for a server, or else half the RAM]
    #[arg(long, value_name = "BYTES")]
    pub(super) max_memory: Option<Bytes>,
    #[command(flatten)]
    pub(super) report: report::Args,
    #[command(flatten)]
    pub(super) gate: gate::Args,
    #[command(flatten)]
    pub(crate) setup: crate::setup::Args,
}

/// The arguments that only a leader has a use for.
const LEADING: [&str; 8] =
    ["plan", "options", "gate", "connect", "peer_cores", "histogram", "csv", "plot"];

impl Args {
    /// Whether it runs transfers, or may be asked to.
    pub(crate) fn takes_several_devices(&self) -> bool {
        self.plan.test == Some(Test::Transfer) || self.listen.is_some() || self.peer
    }

    pub(super) fn peers_local(&self) -> Local {
        Local { cores: self.peer_cores.clone(), ..self.local.clone() }
    }
}
