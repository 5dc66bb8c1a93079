//! The fast path does just what the queued one does, with sound requests and with faulty ones.

use std::ops::RangeInclusive;
use std::time::Instant;

use ib_soft::{Fabric, Faults};
use ib_verbs::abi::{SendFlags, Sge, Wc};
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{Access, CqOptions, QpChange, QpOptions, QpState, RemoteBuffer, WcStatus};

use crate::rig::*;

const LEN: usize = 8 << 10;
const REQUESTS: u64 = 12;

/// Xorshift.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 32) as usize % sides
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len())]
    }

    fn seldom(&mut self) -> bool {
        self.roll(40) == 0
    }

    /// A range of the first region, but now and then of another, past an end or with a wrong key.
    fn range(&mut self, regions: &[raw::MemoryRegion], len: u32) -> Sge {
        let region = &regions[if self.seldom() { self.roll(regions.len()) } else { 0 }];
        let offset = if self.seldom() { LEN - 4 } else { 8 * self.roll(LEN / 16) };
        let sge = region.sge(offset + usize::from(self.seldom()), len);
        Sge { lkey: sge.lkey ^ u32::from(self.seldom()), ..sge }
    }

    fn list(&mut self, regions: &[raw::MemoryRegion], lens: &[u32]) -> Vec<Sge> {
        let count = self.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 0]);
        let lens: Vec<_> = (0..count).map(|_| self.pick(lens)).collect();
        lens.into_iter().map(|len| self.range(regions, len)).collect()
    }
}

/// All that a program could see afterwards.
#[derive(PartialEq)]
struct Trace {
    completions: [Vec<Wc>; 2],
    states: [QpState; 2],
    memory: [Vec<u8>; 2],
}

fn drain(cq: &mut raw::CompletionQueue, into: &mut Vec<Wc>) -> Outcome {
    let mut wcs = [Wc::default(); 2 * REQUESTS as usize];
    let count = cq.poll(&mut wcs)?;
    // Queue pair numbers differ from one play to the next.
    let plain = |wc: &Wc| Wc { qp_num: Default::default(), src_qp: Default::default(), ..*wc };
    into.extend(wcs[..count].iter().map(plain));
    Ok(())
}

/// Also returns how many requests must take the fast path where there is one, and how many may.
fn play(fabric: &Fabric, seed: u64) -> Outcome<(Trace, RangeInclusive<u64>)> {
    let dice = &mut Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let context = fabric.device().open()?;
    let (pd, other_pd) = (context.create_pd()?, context.create_pd()?);
    let mut memory = [pattern(1, LEN), pattern(2, LEN)];
    let remote = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    let (all, local) = (remote | Access::LOCAL_WRITE, Access::LOCAL_WRITE);
    let [here, there] = memory.each_mut().map(|bytes| {
        let start = bytes.as_mut_ptr();
        [(&pd, all), (&pd, local), (&pd, Access::empty()), (&other_pd, all)].map(|(pd, access)| {
            // SAFETY: the memory outlives the regions, and is next read once they have gone.
            unsafe { raw::MemoryRegion::new(pd, start, LEN, access) }.unwrap()
        })
    });

    let reliable = dice.roll(5) > 0;
    let options = if reliable { QpOptions::rc() } else { QpOptions::uc() };
    let options = options.send_sges(2).recv_sges(2).ack_timeout(1).retries(0).rnr_retries(0);
    let theirs = match dice.roll(12) {
        0 => options.clone().access(dice.pick(&[Access::REMOTE_READ, Access::REMOTE_WRITE])),
        _ => options.clone(),
    };
    let new_cq = |entries| raw::CompletionQueue::new(&context, &CqOptions::new(entries));
    let (mut sent, mut received) = (new_cq(32)?, new_cq(dice.pick(&[32, 32, 32, 32, 32, 2]))?);
    let mut a = raw::QueuePair::new(&pd, &options, &sent, &sent, None)?;
    let mut b = raw::QueuePair::new(&pd, &theirs, &received, &received, None)?;
    a.start().and(b.start())?;
    a.connect(&b.address()?).and(b.connect(&a.address()?))?;
    let mut plain_receives = true;
    for id in 0..dice.pick(&[REQUESTS, REQUESTS, REQUESTS, 3]) {
        let sges = &dice.list(&there, &[4096, 4096, 4096, 4096, 4096, 4096, 100]);
        plain_receives &= sges.len() == 1;
        // SAFETY: the queue pairs are dropped before the memory is read.
        unsafe { b.recv.post(&[RecvRequest { id, sges }]) }?;
    }

    let lists = [(); REQUESTS as usize].map(|()| dice.list(&here, &[8, 8, 8, 61, 0, 1024, 2000]));
    let requests = (1..).zip(&lists).map(|(id, sges)| {
        let Sge { addr, lkey, .. } = dice.range(&there, 0);
        let target = RemoteBuffer { address: addr, len: 0, rkey: lkey };
        let has_word = sges.first().is_some_and(|first| first.length >= 8);
        let request = |operation| SendRequest::new(id, operation, sges);
        let request = match dice.roll(9) {
            0 => request(Operation::Write(target)),
            1 => request(Operation::Write(target)).with_immediate(7),
            2 if reliable || dice.roll(4) == 0 => request(Operation::Read(target)),
            3 if has_word && reliable => request(Operation::FetchAdd { target, add: id }),
            4 => request(Operation::Send).with_immediate(9),
            _ => request(Operation::Send),
        };
        let silent = id < REQUESTS && dice.roll(3) == 0;
        if silent { request.with_flags(SendFlags::empty()) } else { request }
    });
    let requests: Vec<_> = requests.collect();
    for batch in requests.chunks(dice.pick(&[1, 1, 2, 5, 12])) {
        // SAFETY: as for the receives.
        unsafe { a.send.post(batch) }?;
    }

    let (mut completions, start) = ([Vec::<Wc>::new(), Vec::new()], Instant::now());
    while completions[0].last().is_none_or(|wc| wc.wr_id != REQUESTS) {
        assert!(start.elapsed() < PATIENCE, "seed {seed} hangs");
        drain(&mut sent, &mut completions[0])?;
        std::thread::yield_now();
    }
    let states = [a.query()?.state, b.query()?.state];
    b.modify(&QpChange::to(QpState::ERR))?;
    drain(&mut received, &mut completions[1])?;
    drop((a, b, here, there));

    // On RC, what precedes the first failure has succeeded. UC does not tell.
    let failed = completions[0].iter().find(|wc| wc.status != WcStatus::SUCCESS);
    let succeeded = failed.map_or(REQUESTS, |wc| wc.wr_id - 1);
    let is_plain = |request: &&SendRequest<'_>| {
        request.sges.len() <= 1 && (plain_receives || !matches!(request.operation, Operation::Send))
    };
    let plain = requests.iter().take_while(is_plain).count() as u64;
    let fast = if reliable { plain.min(succeeded) } else { 0 }..=succeeded;
    Ok((Trace { completions, states, memory }, fast))
}

/// Plays, and counts the requests that took the fast path and the queued one.
fn counted(fabric: &Fabric, seed: u64) -> Outcome<(Trace, RangeInclusive<u64>, [u64; 2])> {
    let before = fabric.path_counts()?;
    let (trace, fast) = play(fabric, seed)?;
    let after = fabric.path_counts()?;
    Ok((trace, fast, [after.fast - before.fast, after.queued - before.queued]))
}

#[test]
fn random_posts_come_to_the_same_on_either_path() -> Outcome {
    ibkit_testing::require!(ibkit_testing::needs::slow(), Ok(()));
    let (usual, queueing) = (Fabric::private()?, Fabric::private()?);
    // While there are faults every request is queued, although a seed alone injects none.
    queueing.set_faults(&Faults::new().seed(1))?;
    let (mut statuses, mut wholly_fast) = (Vec::new(), 0);
    for seed in 1..=1000 {
        let (expected, _, counts) = counted(&queueing, seed)?;
        assert_eq!(counts, [0, REQUESTS], "seed {seed}");
        let (found, due, [fast, queued]) = counted(&usual, seed)?;
        assert!(due.contains(&fast), "seed {seed}: {fast} were fast, not {due:?}");
        assert_eq!(fast + queued, REQUESTS, "seed {seed}");
        wholly_fast += u32::from(queued == 0);

        assert_eq!(found.completions, expected.completions, "seed {seed}");
        assert!(found == expected, "seed {seed}");
        statuses.extend(found.completions.concat().iter().map(|wc| wc.status));
    }
    assert!(wholly_fast >= 10, "only {wholly_fast} plays kept to the fast path");
    for status in [
        WcStatus::SUCCESS,
        WcStatus::LOC_LEN_ERR,
        WcStatus::LOC_PROT_ERR,
        WcStatus::REM_ACCESS_ERR,
        WcStatus::REM_INV_REQ_ERR,
        WcStatus::REM_OP_ERR,
        WcStatus::RETRY_EXC_ERR,
        WcStatus::RNR_RETRY_EXC_ERR,
    ] {
        assert!(statuses.contains(&status), "no play came to {status:?}");
    }
    Ok(())
}
