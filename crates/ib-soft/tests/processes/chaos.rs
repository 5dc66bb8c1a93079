//! Chaos against a model of what the InfiniBand specification promises of an RC connection.

use ib_soft::{Fabric, Fault, Faults};
use ib_types::Mtu;
use ib_verbs::{Connection, ProtectionDomain, QpOptions, RemoteBuffer, Request, WcStatus};
use ibkit_testing::needs;

use crate::rig::*;

const LEN: usize = 2048;
const MTU: usize = 256;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// At an offset, of so many bytes, with this pattern.
    Write(usize, usize, u8),
    Read(usize, usize),
    Add(usize),
}

impl Step {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let (at, len) = (rng.usize(..LEN / 2), rng.usize(1..LEN / 2));
        [Self::Write(at, len, rng.u8(..)), Self::Read(at, len), Self::Add(at & !7)][rng.usize(..3)]
    }

    fn request(self, pd: &ProtectionDomain, remote: RemoteBuffer) -> Outcome<Request<'static>> {
        let from = |at: usize| remote.slice(at as u64..);
        Ok(match self {
            Self::Write(at, len, seed) => {
                Request::write(pd.register(pattern(seed, len))?, from(at)?)
            }
            Self::Read(at, len) => Request::read(pd.buffer(len)?, from(at)?),
            Self::Add(at) => Request::fetch_add(pd.buffer(8)?, from(at)?, 1),
        })
    }

    /// Changes up to `most` bytes of the memory, and returns what the request's buffer then holds.
    fn apply(self, memory: &mut [u8], most: usize) -> Vec<u8> {
        match self {
            Self::Write(at, len, seed) => {
                let (bytes, len) = (pattern(seed, len), len.min(most));
                memory[at..][..len].copy_from_slice(&bytes[..len]);
                bytes
            }
            Self::Read(at, len) => memory[at..][..len].into(),
            Self::Add(at) => {
                let old = word(&memory[at..]);
                memory[at..][..8].copy_from_slice(&old.wrapping_add(1).to_ne_bytes());
                old.to_ne_bytes().into()
            }
        }
    }
}

/// Each state that the memory passes through from `steps` on, packet by packet.
fn states(mut memory: Vec<u8>, steps: &[Step]) -> Vec<Vec<u8>> {
    let mut states = vec![memory.clone()];
    for step in steps {
        for packets in 1..=LEN / MTU {
            states.push(memory.clone());
            step.apply(states.last_mut().unwrap(), packets * MTU);
        }
        step.apply(&mut memory, LEN);
    }
    states
}

/// Posts a batch in which some requests are fenced, and checks it against the `model`. Returns the
/// steps from the first that failed.
fn batch(
    (connection, remote): (&mut Connection, RemoteBuffer),
    model: &mut [u8],
    rng: &mut fastrand::Rng,
) -> Outcome<Vec<Step>> {
    let steps = [(); 12].map(|()| (Step::random(rng), rng.bool()));
    let mut requests = Vec::new();
    for (step, is_fenced) in steps {
        let request = step.request(connection.pd(), remote)?;
        requests.push(if is_fenced { request.fenced() } else { request });
    }
    connection.send.post_batch(&mut requests)?;
    let mut failed = Vec::new();
    for (index, (step, _)) in steps.into_iter().enumerate() {
        let completion = connection.send.wait(PATIENCE)?;
        if !failed.is_empty() || completion.status() != WcStatus::SUCCESS {
            let expected = [WcStatus::RETRY_EXC_ERR, WcStatus::WR_FLUSH_ERR][failed.len().min(1)];
            assert_eq!(completion.status(), expected);
            failed.push(step);
            continue;
        }
        let (bytes, expected) = (completion.finish()?, step.apply(model, LEN));
        let Step::Read(at, _) = step else {
            assert_eq!(*bytes, *expected, "{step:?}");
            continue;
        };
        // A read may see any of what follows it, up to a fence.
        let unfenced = steps[index + 1..].iter().take_while(|it| !it.1).map(|it| it.0);
        let states = states(model.into(), &Vec::from_iter(unfenced));
        let was_there = |(at, byte): (usize, &u8)| states.iter().any(|state| state[at] == *byte);
        assert!((at..).zip(bytes.iter()).all(was_there), "{step:?}");
    }
    Ok(failed)
}

fn survives(memory: Memory, rate: f64) -> Outcome<usize> {
    let options = QpOptions::rc().mtu(Mtu::from_bytes(MTU as u32).unwrap());
    let mut peer = Peer::fork(|link| {
        let pd = open()?;
        let exposed = memory.buffer(&pd, LEN)?.expose_writable()?;
        link.say(exposed.remote())?;
        loop {
            let _connection = link.connection(&pd, &options)?;
            link.pause()?;
        }
    })?;
    let (fabric, pd, remote) = (Fabric::current()?, open()?, peer.hear()?);
    let (mut connection, mut model) = (peer.connection(&pd, &options)?, vec![0; LEN]);
    let mut failures = 0;
    for seed in 0..if needs::is_long() { 2000 } else { 100 } {
        fabric.set_faults(&Faults::new().with(Fault::chaos(rate)).seed(seed))?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let failed = batch((&mut connection, remote), &mut model, &mut rng)?;
        fabric.set_faults(&Faults::new())?;
        if !failed.is_empty() {
            failures += 1;
            peer.say("again")?;
            connection = peer.connection(&pd, &options)?;
        }
        let found = finish(&mut connection, Request::read(pd.buffer(LEN)?, remote))?.to_vec();
        assert!(states(model, &failed).contains(&found), "seed {seed}: {failed:?}");
        model = found;
    }
    Ok(failures)
}

#[test]
fn requests_take_effect_once_in_order_and_up_to_some_point_after_a_failure() {
    isolated(|| {
        assert!(survives(Memory::Device, 0.02)? > 10);
        assert!(survives(Memory::Heap, 0.02)? > 10);
        refuse_process_vm()?;
        assert!(survives(Memory::Heap, 0.02)? > 10);
        Ok(())
    });
}

#[test]
fn at_a_rate_of_0_nothing_fails() {
    isolated(|| survives(Memory::Heap, 0.0).map(|failures| assert_eq!(failures, 0)));
}
