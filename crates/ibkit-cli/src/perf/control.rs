//! The stream on which the two sides agree: a line of JSON for each message, over pipes or a
//! connection of their own.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ib_conformance::preflight::explain_limit;
use ibkit::{Device, cm};
use serde_json::Value;

use super::message::Message;
use super::run::PATIENCE;
use super::stream;
use crate::output::is_output_closed;

/// How long a failure waits for the peer's report of it.
const GRACE: Duration = Duration::from_millis(200);
const KEEP_ALIVE: Duration = Duration::from_secs(4);
/// Room for the addresses of the most queue pairs.
const LONGEST_LINE: u64 = 2 << 20;
const GONE: &str = "the peer has gone away";

pub(super) struct Control {
    _peer: Option<Peer>,
    writer: Box<dyn Write>,
    /// A thread does the reading, and unparks the one that made this for each message.
    inbox: mpsc::Receiver<Result<Message>>,
    /// A message that has been noticed but not yet received.
    noticed: Option<Message>,
    /// Whether the stream itself has already explained a failure.
    broken: bool,
    last_sent: Instant,
    last_heard: Instant,
}

/// A peer that this process has started.
struct Peer(Child);

impl Control {
    fn new(reader: impl Read + Send + 'static, mut writer: impl Write + 'static) -> Result<Self> {
        let (sender, inbox) = mpsc::sync_channel(1);
        let (owner, now) = (thread::current(), Instant::now());
        let read = move || {
            let mut reader = BufReader::new(reader);
            while sender.send(read_message(&mut reader)).is_ok() {
                owner.unpark();
            }
        };
        if let Err(error) = thread::Builder::new().spawn(read).map_err(explain_limit) {
            let text = format!("cannot start a thread: {error}");
            let _ = write_message(&mut writer, &Message::Failed(text.clone()));
            bail!(text);
        }
        Ok(Self {
            writer: Box::new(writer),
            inbox,
            noticed: None,
            broken: false,
            last_sent: now,
            last_heard: now,
            _peer: None,
        })
    }

    /// Starts a peer on the port that `context` is on, with `others` for its transfers. It is killed
    /// when this is dropped, and if this process is killed first, the peer finds its input closed
    /// and exits.
    pub(super) fn spawn(context: &ibkit::Context, others: &[Device]) -> Result<Self> {
        let device = context.device();
        let port = format!("{}:{}", device.name(), context.default_port());
        let flag = |other: &Device| match other.port() {
            Some(port) => format!("--device={}:{port}", other.name()),
            None => format!("--device={}", other.name()),
        };
        let mut child = Command::new(env::current_exe()?)
            .args(["perf", "--peer", "--device", &port, "--provider", device.provider()])
            .args(others.iter().map(flag))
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
    pub(super) fn conduct<T>(mut self, session: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let error = match session(&mut self) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        if self.broken || is_output_closed(&error) {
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
        self.last_sent = Instant::now();
        if write_message(&mut self.writer, message).is_err() {
            self.notice_within(GRACE)?;
            bail!(GONE);
        }
        Ok(())
    }

    pub(super) fn receive(&mut self, timeout: Duration) -> Result<Message> {
        self.notice_within(timeout)?;
        self.noticed.take().with_context(|| silence(timeout))
    }

    /// Takes a message if one is waiting. Two sides that call this for long keep each other
    /// informed, so it fails if the peer has stopped, as well as if it has failed or gone.
    pub(super) fn try_receive(&mut self) -> Result<Option<Message>> {
        self.notice_within(Duration::ZERO)?;
        ensure!(self.last_heard.elapsed() < PATIENCE, silence(PATIENCE));
        if self.last_sent.elapsed() > KEEP_ALIVE {
            self.send(&Message::Alive)?;
        }
        Ok(self.noticed.take())
    }

    fn notice_within(&mut self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        while self.noticed.is_none() {
            let message = match self.inbox.recv_timeout(timeout.saturating_sub(start.elapsed())) {
                Ok(message) => message,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => Err(anyhow!(GONE)),
            };
            (self.broken, self.last_heard) = (self.broken || message.is_err(), Instant::now());
            self.noticed = Some(message?).filter(|it| !matches!(it, Message::Alive));
        }
        Ok(())
    }
}

fn silence(time: Duration) -> String {
    format!("the peer has said nothing for {time:?}")
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn write_message(writer: &mut impl Write, message: &Message) -> io::Result<()> {
    writer.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    writer.flush()
}

fn read_message(reader: &mut impl BufRead) -> Result<Message> {
    let mut line = Vec::new();
    match reader.take(LONGEST_LINE).read_until(b'\n', &mut line) {
        Ok(0) => bail!(GONE),
        Err(error) => bail!("{GONE}: {error}"),
        Ok(_) => {}
    }
    let decoded = serde_json::from_slice(&line).map(plain).and_then(serde_json::from_value);
    match decoded.context("the peer is not this version of `ibkit perf`")? {
        Message::Failed(why) => bail!("the peer failed: {why}"),
        message => Ok(message),
    }
}

/// The peer's texts end up on a terminal, so they lose their control characters.
fn plain(value: Value) -> Value {
    let text = |text: String| text.replace(char::is_control, " ");
    match value {
        Value::String(it) => text(it).into(),
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Object(fields) => fields.into_iter().map(|(k, v)| (text(k), plain(v))).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_hears_of_a_failure_of_the_system() -> Result<()> {
        let ((hears, tell), (told, tells)) = (io::pipe()?, io::pipe()?);
        let failure = anyhow!(io::Error::from(io::ErrorKind::WouldBlock)).context("no thread");
        assert!(Control::new(hears, tells)?.conduct::<()>(|_| Err(failure)).is_err());
        let heard = Control::new(told, tell)?.receive(PATIENCE).unwrap_err();
        assert!(heard.to_string().starts_with("the peer failed: no thread"), "{heard}");
        Ok(())
    }
}
