//! What the unit tests start from.

use std::time::Duration;

use clap::Parser;

use super::Args;
use super::connector::Connector;
use super::run::{Role, Run};
use super::session::Side;
use super::transfer::Rails;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

fn args(words: &str) -> Args {
    Command::parse_from(["perf"].into_iter().chain(words.split(' '))).args
}

/// A leader with these arguments, on a fabric of its own.
pub(super) fn side(words: &str) -> Side {
    let (args, fabric) = (args(words), ibkit::soft::Fabric::private().unwrap());
    let connector = Connector::new(fabric.device().open().unwrap().create_pd().unwrap(), 1, None);
    let adapters = (connector.unwrap(), Rails(vec![fabric.device()]));
    Side::new(adapters, (args.options, Role::Leader), &args.local, None).unwrap()
}

/// The first run of such a leader.
pub(super) fn run(words: &str) -> Run {
    let (args, side) = (args(words), side(words));
    args.plan.plan(&args.options, [&side.limits; 2], Duration::from_secs(1)).unwrap().runs[0]
}
