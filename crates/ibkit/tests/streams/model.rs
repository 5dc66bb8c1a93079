//! Seeded runs against a model: what a reader gets is a prefix of what the writer's calls accepted,
//! and its end is clean only if it is all of that.

use std::cell::Cell;
use std::io::IoSlice;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{FutureExt, SinkExt, StreamExt};
use ibkit::WcStatus;
use ibkit::soft::{Fault, Faults};
use ibkit::stream::tokio::{MessageListener, Messages, OwnedReadHalf, OwnedWriteHalf};
use ibkit::stream::tokio::{RdmaListener, RdmaStream};
use ibkit_testing::needs;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::{Duration, Fabric, Manager, Options, PATIENCE, Result, any_port, ensure, io};
use super::{is_in_guest, noise};

/// What happens to the device during a run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    /// Requests are late or move in pieces, and nothing may be lost.
    Delays,
    /// A request may fail, before or after it is carried out, and the connection with it.
    Failure,
}

struct Run {
    rng: Rng,
    trouble: Trouble,
    fabric: Option<Fabric>,
    manager: Manager,
    options: [Options; 2],
    frame_len: usize,
    /// The most that a writer may be ahead of its reader.
    limit: usize,
}

impl Run {
    fn new(seed: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let fabric = (!is_in_guest()).then(Fabric::private).transpose()?;
        let manager = fabric.as_ref().map_or_else(super::manager, |it| Ok(it.manager()))?;
        let trouble = [Trouble::None, Trouble::Delays, Trouble::Failure][seed as usize % 3];
        let (mut frame_len, mut limit) = (usize::MAX, 0);
        let options = [(); 2].map(|()| {
            let (len, window) = (64 << rng.usize(..5) | rng.usize(..3), rng.usize(4..12));
            (frame_len, limit) = (frame_len.min(len), limit.max(len * (window * 3 / 2 + 4)));
            let options = Options::new().frame_len(len).window(window);
            if rng.bool() { options.shared(1).shared_receives(rng.usize(2..20)) } else { options }
        });
        let trouble = if fabric.is_some() { trouble } else { Trouble::None };
        Ok(Self { rng, trouble, fabric, manager, options, frame_len, limit })
    }

    /// Once the ends are connected.
    fn set_faults(&mut self) -> Result<()> {
        let faults = Faults::new().seed(self.rng.u64(..));
        let (nth, delayed) = (self.rng.u64(1..120), faults.clone().with(Fault::chaos(0.0)));
        let status = [WcStatus::RETRY_EXC_ERR, WcStatus::REM_OP_ERR, WcStatus::LOC_PROT_ERR];
        let faults = match (self.trouble, self.rng.u8(..4)) {
            (Trouble::None, _) => return Ok(()),
            (Trouble::Delays, _) => delayed,
            (Trouble::Failure, 0) => faults.fail_request(nth, status[self.rng.usize(..3)]),
            (Trouble::Failure, 1) => delayed.fail_request(nth, status[self.rng.usize(..3)]),
            (Trouble::Failure, 2) => faults.lose_ack(nth),
            (Trouble::Failure, _) => faults.chaos(),
        };
        Ok(self.fabric.iter().try_for_each(|fabric| fabric.set_faults(&faults))?)
    }

    /// Says whether an error came.
    fn judge(&self, outcomes: &[io::Result<()>]) -> Result<bool> {
        let error = outcomes.iter().find_map(|outcome| outcome.as_ref().err());
        ensure!(error.is_none() || self.trouble == Trouble::Failure, "{error:?}");
        Ok(error.is_some())
    }
}

/// Mostly short, and often at the edge of a frame.
fn size(rng: &mut Rng, frame_len: usize) -> usize {
    match rng.u8(..4) {
        0 => rng.usize(..4),
        1 => rng.usize(..frame_len),
        2 => rng.usize(1..4) * frame_len + rng.usize(..3) - 1,
        _ => rng.usize(..3 * frame_len),
    }
}

/// Waits for `future`, or cancels it at its first wait or a little later.
async fn or_cancel<T>(rng: &mut Rng, future: impl Future<Output = T>) -> Option<T> {
    match rng.u8(..40) {
        0 => tokio::time::sleep(Duration::from_millis(1)).await,
        1..10 => tokio::task::yield_now().await,
        _ => {}
    }
    match rng.u8(..4) {
        0 => future.now_or_never(),
        1 => {
            tokio::select! { value = future => Some(value), () = tokio::task::yield_now() => None }
        }
        _ => Some(future.await),
    }
}

/// One direction of a stream.
struct Flow {
    bytes: Vec<u8>,
    accepted: Cell<usize>,
    read: Cell<usize>,
}

impl Flow {
    async fn write(&self, run: &Run, mut rng: Rng, mut half: OwnedWriteHalf) -> io::Result<()> {
        while let rest @ [_, ..] = &self.bytes[self.accepted.get()..] {
            let piece = &rest[..size(&mut rng, run.frame_len).min(rest.len())];
            let (head, tail) = piece.split_at(rng.usize(..=piece.len()));
            let written = match rng.u8(..10) {
                0 => or_cancel(&mut rng, half.flush()).await.map(|it| it.map(|()| 0)),
                1..4 => {
                    or_cancel(&mut rng, half.write_vectored(&[head, tail].map(IoSlice::new))).await
                }
                _ => or_cancel(&mut rng, half.write(piece)).await,
            };
            match written.unwrap_or(Ok(0)) {
                Ok(len) => self.accepted.set(self.accepted.get() + len),
                // Dropping the half would tell the reader that this was all.
                Err(error) => return Err(error).inspect_err(|_| half.forget()),
            }
            assert!(self.accepted.get() - self.read.get() <= run.limit, "the window is not kept");
        }
        if rng.bool() { half.shutdown().await } else { Ok(()) }
    }

    async fn read(&self, run: &Run, mut rng: Rng, mut half: OwnedReadHalf) -> io::Result<()> {
        loop {
            let (mut room, how) = (vec![0; size(&mut rng, run.frame_len).max(1)], rng.u8(..5));
            let len = match how {
                0 => or_cancel(&mut rng, half.peek(&mut room)).await,
                1 => or_cancel(&mut rng, half.fill_buf())
                    .await
                    .map(|lent| lent.and_then(|mut it| io::Read::read(&mut it, &mut room))),
                _ => or_cancel(&mut rng, half.read(&mut room)).await,
            };
            let Some(len) = len.transpose()? else { continue };
            let unread = &self.bytes[self.read.get()..self.accepted.get()];
            assert!(unread.starts_with(&room[..len]), "wrong bytes at {}", self.read.get());
            if len == 0 {
                assert_eq!(self.read.get(), self.bytes.len(), "a clean end came early");
                return Ok(());
            } else if how == 1 {
                half.consume(len);
            }
            self.read.set(self.read.get() + if how == 0 { 0 } else { len });
        }
    }
}

async fn streams(mut run: Run) -> Result<bool> {
    let listener = RdmaListener::bind_with(&run.manager, any_port(), &run.options[0]).await?;
    let client = RdmaStream::connect_with(&run.manager, listener.local_addr()?, &run.options[1]);
    let ((a_reads, a_writes), server) = (client.await?.into_split(), listener.accept().await?.0);
    let (b_reads, b_writes) = server.into_split();
    run.set_faults()?;
    let [there, back] = [(); 2].map(|()| Flow {
        bytes: noise(run.rng.u64(..), run.rng.usize(..60 * run.frame_len)),
        accepted: 0.into(),
        read: 0.into(),
    });
    let [first, second, third, fourth] = [(); 4].map(|()| run.rng.fork());
    let outcomes = tokio::join!(
        there.write(&run, first, a_writes),
        there.read(&run, second, b_reads),
        back.write(&run, third, b_writes),
        back.read(&run, fourth, a_reads),
    );
    run.judge(&<[_; 4]>::from(outcomes))
}

async fn messages(mut run: Run) -> Result<bool> {
    let listener = MessageListener::bind_with(&run.manager, any_port(), &run.options[0]).await?;
    let client = Messages::connect_with(&run.manager, listener.local_addr()?, &run.options[1]);
    let (mut client, mut server) = (client.await?, listener.accept().await?.0);
    run.set_faults()?;
    let lens = Vec::from_iter((0..run.rng.usize(..60)).map(|_| size(&mut run.rng, run.frame_len)));
    let sent = Vec::from_iter(lens.into_iter().map(|len| Bytes::from(noise(run.rng.u64(..), len))));
    let (mut first, mut second) = (run.rng.fork(), run.rng.fork());
    let sending = async {
        for message in &sent {
            client.feed(message.clone()).await?;
            or_cancel(&mut first, client.flush()).await.transpose()?;
        }
        client.close().await
    };
    let receiving = async {
        // Holding them all shows a buffer that is posted again too soon.
        let (mut held, mut outcome) = (Vec::new(), Ok(()));
        while outcome.is_ok() {
            match or_cancel(&mut second, server.next()).await {
                Some(Some(next)) => outcome = next.map(|message| held.push(Bytes::from(message))),
                Some(None) => break,
                None => {}
            }
        }
        assert!(sent.starts_with(&held) && (outcome.is_err() || held.len() == sent.len()));
        outcome
    };
    run.judge(&<[_; 2]>::from(tokio::join!(sending, receiving)))
}

/// `IBKIT_TEST_SEED` runs one seed alone.
async fn for_seeds(play: impl AsyncFn(Run) -> Result<bool>) -> Result<()> {
    let count = if is_in_guest() {
        6
    } else if needs::is_long() {
        3000
    } else {
        150
    };
    let chosen = std::env::var("IBKIT_TEST_SEED").ok().map(|seed| seed.parse()).transpose()?;
    let mut broken = 0;
    for seed in chosen.map_or(0..count, |seed| seed..seed + 1) {
        println!("seed {seed}");
        broken += u64::from(tokio::time::timeout(PATIENCE, play(Run::new(seed)?)).await??);
    }
    ensure!(
        chosen.is_some() || is_in_guest() || broken > count / 20,
        "only {broken} runs met their fault"
    );
    Ok(())
}

#[tokio::test]
async fn a_stream_follows_the_model() -> Result<()> {
    for_seeds(streams).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn messages_follow_the_model() -> Result<()> {
    for_seeds(messages).await
}
