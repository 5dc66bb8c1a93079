//! The stream on which the two sides agree: a line of JSON for each message, over pipes or a
//! connection of their own.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Error, Result, anyhow, bail};
use ib_conformance::preflight::explain_limit;
use ibkit::cm;
use serde::{Deserialize, Serialize};

use super::meter::Figures;
use super::plan::Run;
use super::stream;

/// How long a failure waits for the peer's report of it.
const GRACE: Duration = Duration::from_millis(200);
const LONGEST_LINE: u64 = 16 << 10;
const GONE: &str = "the peer has gone away";

/// A run is `Start`, `Ready`, `Done` and `Checked`, from the leader and the follower in turn.
/// On iWARP the follower's `Ready` is followed by `Accepted`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    Start { run: Run, offer: Offer },
    Ready { offer: Offer },
    Accepted,
    Done { messages: u64, figures: Figures, verified: bool },
    Checked { verified: bool },
    End,
    Failed(String),
}

impl Message {
    pub(super) fn out_of_turn(&self) -> Error {
        anyhow!("the peer sent a message out of turn: {self:?}")
    }
}

/// What one side tells the other of its link, as the library prints and parses them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    /// The queue pair's address, or on iWARP the follower's TCP port.
    pub(super) address: String,
    pub(super) memory: Option<String>,
}

pub(super) struct Control {
    _peer: Option<Peer>,
    writer: Box<dyn Write>,
    /// A thread does the reading, so that a loop which polls the device can look here cheaply.
    inbox: mpsc::Receiver<Result<Message>>,
    /// A message that has been noticed but not yet received.
    noticed: Option<Message>,
    /// Whether the stream itself has already explained a failure.
    broken: bool,
}

/// A peer that this process has started.
struct Peer(Child);

impl Control {
    fn new(reader: impl Read + Send + 'static, writer: impl Write + 'static) -> Result<Self> {
        let (sender, inbox) = mpsc::sync_channel(1);
        let read = move || {
            let mut reader = BufReader::new(reader);
            while sender.send(read_message(&mut reader)).is_ok() {}
        };
        let reading = thread::Builder::new().spawn(read);
        reading.map_err(explain_limit).context("cannot start a thread")?;
        Ok(Self { writer: Box::new(writer), inbox, noticed: None, broken: false, _peer: None })
    }

    /// Starts a peer on the port that `context` is on. It is killed when this is dropped, and if
    /// this process is killed first, the peer finds its input closed and exits.
    pub(super) fn spawn(context: &ibkit::Context) -> Result<Self> {
        let device = context.device();
        let port = format!("{}:{}", device.name(), context.default_port());
        let mut child = Command::new(env::current_exe()?)
            .args(["perf", "--peer", "--device", &port, "--provider", device.provider()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(explain_limit)
            .context("cannot start the peer")?;
        let (reader, writer) = child.stdout.take().zip(child.stdin.take()).context(GONE)?;
        let peer = Peer(child);
        Ok(Self { _peer: Some(peer), ..Self::new(reader, writer)? })
    }

    /// The other end of [`spawn`](Self::spawn).
    pub(super) fn stdio() -> Result<Self> {
        Self::new(io::stdin(), io::stdout())
    }

    /// Across hosts.
    pub(super) fn over(connection: cm::Connection) -> Result<Self> {
        let (reader, writer) = stream::split(connection)?;
        Self::new(reader, writer)
    }

    /// Runs a whole session. If that fails, it tells the peer why, and adds what the peer knows:
    /// a failed transfer is often only the first sign of trouble at the other end.
    pub(super) fn conduct(mut self, session: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Err(error) = session(&mut self) else {
            return Ok(());
        };
        if self.broken || error.is::<io::Error>() {
            return Err(error);
        }
        let cause = self.notice_within(GRACE).err();
        let _ = self.send(&Message::Failed(format!("{error:#}")));
        Err(match cause {
            Some(cause) => error.context(cause),
            None => error,
        })
    }

    pub(super) fn send(&mut self, message: &Message) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let written = self.writer.write_all(line.as_bytes());
        if written.and_then(|()| self.writer.flush()).is_err() {
            self.notice_within(GRACE)?;
            bail!(GONE);
        }
        Ok(())
    }

    /// The next message. `Duration::MAX` waits for as long as the peer lives.
    pub(super) fn receive(&mut self, timeout: Duration) -> Result<Message> {
        self.notice_within(timeout)?;
        let silent = || format!("the peer has said nothing for {timeout:?}");
        self.noticed.take().with_context(silent)
    }

    /// Whether a message is waiting. It fails if the peer has failed or gone.
    pub(super) fn has_message(&mut self) -> Result<bool> {
        self.notice_within(Duration::ZERO)?;
        Ok(self.noticed.is_some())
    }

    fn notice_within(&mut self, timeout: Duration) -> Result<()> {
        if self.noticed.is_none() {
            let message = match self.inbox.recv_timeout(timeout) {
                Ok(message) => message,
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => Err(anyhow!(GONE)),
            };
            self.broken |= message.is_err();
            self.noticed = Some(message?);
        }
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn read_message(reader: &mut impl BufRead) -> Result<Message> {
    let mut line = Vec::new();
    match reader.take(LONGEST_LINE).read_until(b'\n', &mut line) {
        Ok(0) => bail!(GONE),
        Err(error) => bail!("{GONE}: {error}"),
        Ok(_) => {}
    }
    match serde_json::from_slice(&line).context("the peer is not this version of `ibkit perf`")? {
        Message::Failed(why) => bail!("the peer failed: {}", why.replace(char::is_control, " ")),
        message => Ok(message),
    }
}
