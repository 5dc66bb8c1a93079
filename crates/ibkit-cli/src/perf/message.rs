//! What the two sides tell each other.

use anyhow::{Error, anyhow};
use serde::{Deserialize, Serialize};

use super::cores::Scheduling;
use super::figures::Figures;
use super::host::{Host, Local};
use super::limits::Limits;
use super::options::Options;
use super::run::Run;

/// Both sides must have the same.
pub(super) const PROTOCOL: u32 = 2;

/// A session is `Hello`, `Welcome`, any number of runs, and `End`. A run is the leader's `Start` and
/// the follower's `Ready`. Then each side sends `Connected`, `Warm` if the other waits for that, `Done` and
/// `Checked`. In a transfer, each side's `Handshake`s take the place of `Ready`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    Hello {
        protocol: u32,
        options: Options,
        local: Local,
        host: Box<Host>,
    },
    Welcome {
        host: Box<Host>,
        limits: Limits,
    },
    Start {
        run: Run,
        offers: Vec<Offer>,
    },
    /// On iWARP it has the TCP port to connect to.
    Ready {
        offers: Vec<Offer>,
        port: Option<u16>,
    },
    /// What one domain tells the other while they connect.
    Handshake(Vec<u8>),
    Connected,
    Warm,
    Done(Done),
    Checked(Checked),
    End,
    /// It comes every few seconds in a long run, and is passed over.
    Alive,
    Failed(String),
}

impl Message {
    pub(super) fn out_of_turn(&self) -> Error {
        let text = format!("{self:?}");
        let kind = text.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        anyhow!("the peer sent {kind} out of turn")
    }
}

/// What one thread tells its counterpart, as the library prints and parses them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    /// Those of its queue pairs, unless they are iWARP's.
    pub(super) addresses: Vec<String>,
    pub(super) memory: Option<String>,
}

/// A side that times nothing sends this at once, and empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Done {
    /// For each thread, the requests on each of its queue pairs, with those of the warm-up.
    pub(super) requests: Vec<Vec<u64>>,
    pub(super) figures: Option<Figures>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checked {
    pub(super) verified: bool,
    /// How many of the other side's sends never came.
    pub(super) lost: u64,
    /// For each thread that had work.
    pub(super) threads: Vec<Scheduling>,
}
