//! A side's threads through one run. The calling thread only talks to the peer, and sleeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use super::control::Control;
use super::cores::{Alone, Cores, Scheduling, join, pin, spawn};
use super::figures::{Figures, Tally};
use super::message::{Done, Message};
use super::run::{Role, Run};
use super::work::Work;

/// How often the progress is shown.
const TICK: Duration = Duration::from_millis(100);

/// What a thread tells the calling one.
enum Note {
    Warm,
    Timed { thread: usize, tally: Tally, requests: Vec<u64> },
    Failed(Error),
}

struct Shared {
    /// Every thread of both sides is warm.
    go: Alone<AtomicBool>,
    stop: Alone<AtomicBool>,
    caller: Thread,
}

pub(super) struct Outcome {
    pub(super) own: Done,
    pub(super) peers: Done,
    pub(super) threads: Vec<Scheduling>,
}

/// Runs until both sides are done. `show` gets the count of timed messages now and then.
pub(super) fn drive(
    control: &mut Control,
    (run, role): (&Run, Role),
    (workers, cores): (&mut [impl Work], &Cores),
    show: &dyn Fn(u64),
) -> Result<Outcome> {
    let is_timed = run.is_timed_by(role);
    let shared =
        &Shared { go: Alone::default(), stop: Alone::default(), caller: thread::current() };
    let counts = Vec::from_iter(workers.iter().map(|_| Alone(AtomicU64::new(0))));
    let (sender, notes) = mpsc::channel();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        let busy = workers.iter_mut().zip(&counts).filter(|it| is_timed || it.0.serves());
        let started = busy.enumerate().try_for_each(|(number, (worker, count))| {
            let notes = Notes { sender: sender.clone(), shared };
            let (core, timed) = (cores.of_thread(number), is_timed.then_some((number, &count.0)));
            spawn(scope, move || Ok(notes.work(worker, core, timed))).map(|it| threads.push(it))
        });
        let tick = || show(counts.iter().map(|it| it.0.load(Relaxed)).sum());
        let done = started
            .and_then(|()| converse(control, (run, role), shared, (&notes, threads.len()), tick));
        shared.stop.0.store(true, Relaxed);
        shared.go.0.store(true, Relaxed);
        let threads = Vec::from_iter(threads.into_iter().map(join));
        let [own, peers] = done?;
        if let Some(Note::Failed(error)) = notes.try_iter().last() {
            return Err(error);
        }
        Ok(Outcome { own, peers, threads: threads.into_iter().collect::<Result<_>>()? })
    })
}

/// Passes the news between so many `threads` and the peer, and returns each side's results.
fn converse(
    control: &mut Control,
    (run, role): (&Run, Role),
    shared: &Shared,
    (notes, threads): (&Receiver<Note>, usize),
    tick: impl Fn(),
) -> Result<[Done; 2]> {
    let (mut warm, mut peer_is_warm) = (0, !run.tells_when_warm(role.other()));
    let timed = if run.is_timed_by(role) { threads } else { 0 };
    let (mut tallies, mut requests) = (Vec::new(), vec![Vec::new(); timed]);
    let (mut own, mut peers) = (None, None);
    loop {
        for note in notes.try_iter() {
            match note {
                Note::Warm => {
                    warm += 1;
                    if warm == threads && run.tells_when_warm(role) {
                        control.send(&Message::Warm)?;
                    }
                }
                Note::Timed { thread, tally, requests: made } => {
                    tallies.push(tally);
                    requests[thread] = made;
                }
                Note::Failed(error) => return Err(error),
            }
        }
        if own.is_none() && tallies.len() == timed {
            let figures = (timed > 0).then(|| Figures::of(run, &tallies)).transpose()?;
            let done = own.insert(Done { requests: std::mem::take(&mut requests), figures });
            control.send(&Message::Done(done.clone()))?;
        }
        if own.is_some() && peers.is_some() {
            return Ok([own, peers].map(Option::unwrap_or_default));
        }
        let message = control.try_receive()?;
        let is_quiet = message.is_none();
        match message {
            Some(Message::Warm) if !peer_is_warm => peer_is_warm = true,
            Some(Message::Done(done)) if peers.is_none() => peers = Some(done),
            Some(other) => return Err(other.out_of_turn()),
            None => {}
        }
        if warm == threads && peer_is_warm {
            shared.go.0.store(true, Relaxed);
        }
        if is_quiet {
            tick();
            thread::park_timeout(TICK);
        }
    }
}

struct Notes<'a> {
    sender: Sender<Note>,
    shared: &'a Shared,
}

impl Notes<'_> {
    fn send(&self, note: Note) {
        let _ = self.sender.send(note);
        self.shared.caller.unpark();
    }

    /// A thread that is `timed` has a number, and a count for the progress bar.
    fn work(
        self,
        worker: &mut impl Work,
        core: Option<usize>,
        timed: Option<(usize, &AtomicU64)>,
    ) -> Scheduling {
        let (stop, scheduling) = (&self.shared.stop.0, Scheduling::watch());
        let mut work = || {
            pin(core)?;
            worker.warm_up(stop)?;
            self.send(Note::Warm);
            if let Some((thread, count)) = timed {
                worker.serve(&self.shared.go.0)?;
                let tally = worker.time(stop, count)?;
                self.send(Note::Timed { thread, tally, requests: worker.requests() });
            }
            if worker.serves() { worker.serve(stop) } else { Ok(()) }
        };
        work().unwrap_or_else(|error| self.send(Note::Failed(error)));
        scheduling()
    }
}

/// A thread that panics must not be waited for.
impl Drop for Notes<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.send(Note::Failed(anyhow!("a thread has panicked")));
        }
    }
}
