//! The tests, and the options that shape them on both sides. perftest's names are kept as aliases.

use std::fmt::{self, Display};

use clap::{ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

use super::size::Bytes;

/// As in perftest.
pub(super) const MOST_QPS: u32 = 16_384;
pub(super) const MOST_THREADS: u32 = 256;
/// The most queue pairs with which a transfer joins two adapters.
const MOST_LANES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Test {
    /// Half a round trip of sends
    #[value(alias = "send_lat")]
    SendLat,
    /// A stream of sends
    #[value(alias = "send_bw")]
    SendBw,
    /// Half a round trip of RDMA writes
    #[value(alias = "write_lat")]
    WriteLat,
    /// A stream of RDMA writes
    #[value(alias = "write_bw")]
    WriteBw,
    /// One whole RDMA read
    #[value(alias = "read_lat")]
    ReadLat,
    /// A stream of RDMA reads
    #[value(alias = "read_bw")]
    ReadBw,
    /// One whole atomic, of 8 bytes
    #[value(alias = "atomic_lat")]
    AtomicLat,
    /// A stream of atomics, which runs only if it is named
    #[value(alias = "atomic_bw")]
    AtomicBw,
    /// Bulk transfers of scattered pages, which run only if they are named
    Transfer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Send,
    Write,
    Read,
    Atomic,
}

impl Test {
    /// A transfer counts as writes, even under `--pull`.
    #[inline(always)]
    pub(super) fn verb(self) -> Verb {
        match self {
            Self::SendLat | Self::SendBw => Verb::Send,
            Self::WriteLat | Self::WriteBw | Self::Transfer => Verb::Write,
            Self::ReadLat | Self::ReadBw => Verb::Read,
            Self::AtomicLat | Self::AtomicBw => Verb::Atomic,
        }
    }

    pub(super) fn is_stream(self) -> bool {
        matches!(
            self,
            Self::SendBw | Self::WriteBw | Self::ReadBw | Self::AtomicBw | Self::Transfer
        )
    }

    pub(super) fn is_ping_pong(self) -> bool {
        matches!(self, Self::SendLat | Self::WriteLat)
    }

    /// Whether its requests bring data back.
    pub(super) fn fetches(self) -> bool {
        matches!(self.verb(), Verb::Read | Verb::Atomic)
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.pad(value.get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Transport {
    Rc,
    Uc,
    Ud,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Atomic {
    #[value(alias = "FETCH_AND_ADD")]
    FetchAdd,
    #[value(alias = "CMP_AND_SWAP")]
    CompareSwap,
}

const TRANSFERS: &str = "The transfer test";

/// A client sends these to its server, and every report and baseline records them.
#[derive(Clone, Copy, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[group(id = "options")]
#[command(next_help_heading = "Queues, on both sides")]
pub(super) struct Options {
    /// The transport
    #[arg(short, long, default_value = "rc", ignore_case = true)]
    pub(super) connection: Transport,
    /// Stream in both directions at once, and report the sum
    #[arg(short, long)]
    pub(super) bidirectional: bool,
    /// How many queue pairs in all, or in a transfer on each adapter [default: one for each
    /// thread, or 2]
    #[arg(short, long, alias = "qp", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST_QPS)))]
    pub(super) qps: Option<u32>,
    /// How many threads share out the queue pairs, each with its own CQs
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST_THREADS)))]
    pub(super) threads: u32,
    /// The most requests in flight on a queue pair, or the pages in a transfer [default: 128, and
    /// fewer of large ones; or the whole region]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) tx_depth: Option<u32>,
    /// The receives that a queue pair keeps posted [default: 512, and fewer of large ones]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) rx_depth: Option<u32>,
    /// How many requests a stream posts at once [default: a quarter of --tx-depth]
    #[arg(short = 'l', long, alias = "post_list", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) post_list: Option<u32>,
    /// Signal one request in so many [default: a quarter of --tx-depth, or --post-list if longer]
    #[arg(short = 'Q', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) cq_mod: Option<u32>,
    /// Post and signal each request by itself, as -l 1 -Q 1 do
    #[arg(long, conflicts_with_all = ["post_list", "cq_mod"])]
    pub(super) one_by_one: bool,
    /// Post sends and writes of up to so many bytes inline [default: 220 for latency on an adapter
    /// that can, or else 0]
    #[arg(short = 'I', long, alias = "inline_size", value_name = "N")]
    pub(super) inline_size: Option<u32>,
    /// Receive through one shared receive queue for each thread
    #[arg(long, alias = "use-srq")]
    pub(super) srq: bool,
    /// Sleep on a completion channel, and do not spin
    #[arg(short, long)]
    pub(super) events: bool,
    /// Offer so many messages a second, whether or not earlier ones have completed
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) rate: Option<u32>,
    /// The operation of the atomic tests [default: fetch-add]
    #[arg(short = 'A', long, alias = "atomic_type")]
    pub(super) atomic: Option<Atomic>,
    /// Put the buffers in huge pages of 2 MiB
    #[arg(long, alias = "use_hugepages")]
    pub(super) huge_pages: bool,
    /// The path MTU: 256, 512, 1024, 2048 or 4096 [default: the largest that the path takes]
    #[arg(short, long, value_name = "BYTES", value_parser = mtu)]
    pub(super) mtu: Option<u32>,
    /// The traffic class, which on RoCE v2 is four times the DSCP
    #[arg(long, value_name = "N")]
    pub(super) tclass: Option<u8>,
    /// The service level
    #[arg(short = 'S', long, value_name = "N", value_parser = value_parser!(u8).range(..=15))]
    pub(super) sl: Option<u8>,
    /// The index into the P_Key table
    #[arg(long, alias = "pkey_index", value_name = "N")]
    pub(super) pkey_index: Option<u16>,
    /// How many reads or atomics a queue pair has on the wire [default: 16, or the adapter's limit]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    pub(super) outs: Option<u8>,
    /// Wait 4.096 us × 2^N for an acknowledgement [default: 14]
    #[arg(short = 'u', long, value_name = "N", value_parser = value_parser!(u8).range(..=31))]
    pub(super) qp_timeout: Option<u8>,
    /// How often to send again when none comes [default: 6]
    #[arg(long, alias = "retry_count", value_name = "N")]
    #[arg(value_parser = value_parser!(u8).range(..=7))]
    pub(super) retry_count: Option<u8>,
    /// Read the peer's pages, and do not write them
    #[arg(long, help_heading = TRANSFERS)]
    pub(super) pull: bool,
    /// Register memory of the program's own, and do not have the device allocate it
    #[arg(long, conflicts_with = "huge_pages", help_heading = TRANSFERS)]
    pub(super) own_memory: bool,
    /// Scatter the pages over so many bytes on each side [default: twice the last-level cache, and
    /// at least 64M]
    #[arg(long, value_name = "BYTES", help_heading = TRANSFERS)]
    pub(super) region: Option<Bytes>,
}

fn mtu(text: &str) -> Result<u32, &'static str> {
    let bytes = text.parse::<ibkit::Mtu>().ok().and_then(ibkit::Mtu::bytes);
    bytes.ok_or("expected 256, 512, 1024, 2048 or 4096")
}

impl Options {
    pub(super) fn qps(&self) -> u32 {
        self.qps.unwrap_or(self.threads)
    }

    /// Why no adapter could run `test` with these, if that is so.
    pub(super) fn conflict(&self, test: Test) -> Option<String> {
        let exceeds_depth = |it: Option<u32>| it.zip(self.tx_depth).is_some_and(|it| it.0 > it.1);
        let reason = match self.connection {
            _ if test == Test::Transfer => self.conflict_with_transfer()?,
            _ if self.pull || self.own_memory || self.region.is_some() => {
                "--pull, --own-memory and --region are for `ibkit perf transfer`"
            }
            _ if self.threads > self.qps() => "each of --threads needs one of --qps",
            _ if self.rate.is_some_and(|rate| rate < self.qps()) => {
                "--rate must give each queue pair a message a second"
            }
            _ if exceeds_depth(self.post_list) => "--post-list cannot exceed --tx-depth",
            _ if exceeds_depth(self.cq_mod) => "--cq-mod cannot exceed --tx-depth",
            Transport::Ud if test.verb() != Verb::Send => "UD has only sends",
            Transport::Uc if test.fetches() => "UC has only sends and writes",
            _ if self.bidirectional && !test.is_stream() => "--bidirectional is for streams",
            _ if self.post_list > Some(1) && !test.is_stream() => "--post-list is for streams",
            _ if self.srq && test.verb() != Verb::Send => "only sends use --srq",
            _ if self.events && test == Test::WriteLat => {
                "a write gives its target no completion, so --events has none to sleep on"
            }
            _ if self.rx_depth == Some(1) && test == Test::SendLat => {
                "a ping-pong needs an --rx-depth of 2 or more"
            }
            _ => return None,
        };
        Some(format!("cannot run {test}: {reason}"))
    }

    fn conflict_with_transfer(&self) -> Option<&'static str> {
        let shapes_posts = self.post_list.or(self.cq_mod).or(self.inline_size).is_some();
        let conflicts = [
            (self.connection != Transport::Rc, "it runs only on RC"),
            (self.bidirectional, "it goes one way, so drop --bidirectional; --pull reverses it"),
            (self.threads > 1, "one thread drives all its queue pairs, so drop --threads"),
            (self.qps() > MOST_LANES, "--qps is for each adapter, and at most 4"),
            (
                shapes_posts || self.one_by_one,
                "the library chooses how to post, so drop -l, -Q, -I and --one-by-one; -t sets \
                 the pages in a transfer",
            ),
            (self.srq || self.rx_depth.is_some(), "it has no receives, so drop --srq and -r"),
            (self.events, "the library chooses how to wait, so drop --events"),
            (self.rate.is_some(), "each transfer follows the last at once, so drop --rate"),
            (self.atomic.is_some(), "it has no atomics, so drop --atomic"),
        ];
        conflicts.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// Each option that has a value, as `name=value`, or as its name if it is a switch.
    pub(super) fn words(&self) -> Vec<String> {
        let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(self) else {
            return Vec::new();
        };
        let word = |(name, value): (String, serde_json::Value)| {
            let name = name.replace('_', "-");
            match &*value.to_string().replace('"', "") {
                "null" | "false" => None,
                "true" => Some(name),
                value => Some(format!("{name}={value}")),
            }
        };
        fields.into_iter().filter_map(word).collect()
    }
}
