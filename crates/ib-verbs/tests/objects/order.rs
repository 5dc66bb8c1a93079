//! A request ends only when the device says so, and completions come in the order of posting.

use ib_verbs::{
    Completion, CompletionQueue, ProtectionDomain, Request, Result, WcOpcode, WcStatus,
};

use crate::rig::{FLUSHED, OK};
use crate::scripted::{NUMBER, REMOTE, Script, ready_qp};

type Take = fn(&mut CompletionQueue) -> Vec<Completion>;

/// Runs `test` on a ring and on calls, with both ways to take all that a CQ has.
fn each_way(test: impl Fn(&Script, &ProtectionDomain, Take) -> Result<()>) {
    let singly: Take = |cq| std::iter::from_fn(|| cq.poll().unwrap()).collect();
    let in_pairs: Take = |cq| {
        let mut all = Vec::new();
        while cq.poll_batch(2, |completion| all.push(completion)).unwrap() > 0 {}
        all
    };
    for (has_ring, take) in [(true, singly), (true, in_pairs), (false, singly), (false, in_pairs)] {
        let script = Script::default();
        script.state().has_ring = has_ring;
        test(&script, &script.open().unwrap(), take).unwrap();
    }
}

/// A read for `r`, a signalled write for `s` and an unsignalled one for `u`. Each is tagged with its
/// index, and is one byte longer than that.
fn requests(pd: &ProtectionDomain, kinds: &str) -> Vec<Request<'static>> {
    let request = |(index, kind)| {
        let buffer = pd.buffer(index + 1).unwrap();
        let request = match kind {
            'r' => Request::read(buffer, REMOTE),
            's' => Request::write(buffer, REMOTE),
            _ => Request::write(buffer, REMOTE).unsignalled(),
        };
        request.tag(index as u64)
    };
    kinds.chars().enumerate().map(request).collect()
}

fn outcomes(completions: &[Completion]) -> Vec<(u64, WcStatus)> {
    completions.iter().map(|completion| (completion.tag(), completion.status())).collect()
}

#[test]
fn in_every_order_of_completion_a_request_returns_as_soon_as_it_and_those_before_it_have_ended() {
    // The last takes the last place, so it is signalled too.
    let (kinds, signalled) = ("urusrsuu", [1, 3, 4, 5, 7]);
    each_way(|script, pd, take| {
        let (mut qp, mut cq) = ready_qp(pd, 8)?;
        for permutation in 0..120 {
            script.state().sends.clear();
            let mut batch = requests(pd, kinds);
            match permutation % 2 {
                0 => assert_eq!(qp.send.post_batch(&mut cq, &mut batch)?, 8),
                _ => batch.into_iter().try_for_each(|request| qp.send.post(&mut cq, request))?,
            }
            let (mut left, mut digits) = (signalled.to_vec(), permutation);
            let (mut returned, mut newest) = (Vec::new(), 0);
            while let count @ 1.. = left.len() {
                let index = left.remove(digits % count);
                (digits, newest) = (digits / count, newest.max(index));
                script.complete(index, OK);
                returned.extend(take(&mut cq));
                let ended = (newest + 1).min(left.first().copied().unwrap_or(8));
                assert_eq!((returned.len(), cq.outstanding() as usize), (ended, 8 - ended));
            }
            for ((index, kind), completion) in kinds.chars().enumerate().zip(returned) {
                let opcode = if kind == 'r' { WcOpcode::RDMA_READ } else { WcOpcode::RDMA_WRITE };
                assert_eq!((completion.tag(), completion.opcode()), (index as u64, opcode));
                let len = completion.byte_len() as usize;
                assert_eq!((len, completion.qp_number()), (index + 1, NUMBER));
                assert_eq!(completion.finish()?.len(), len);
            }
        }
        Ok(())
    });
}

/// A program that sleeps after an empty poll would otherwise never wake.
#[test]
fn a_poll_looks_past_the_completions_that_it_holds_back() {
    each_way(|script, pd, take| {
        let (mut qp, mut cq) = ready_qp(pd, 8)?;
        qp.send.post_batch(&mut cq, &mut requests(pd, "srsss"))?;
        [0, 2].into_iter().for_each(|index| script.complete(index, OK));
        assert_eq!(cq.poll()?.map(|completion| completion.tag()), Some(0));
        [3, 4, 1].into_iter().for_each(|index| script.complete(index, OK));
        assert_eq!(outcomes(&take(&mut cq)), [(1, OK), (2, OK), (3, OK), (4, OK)]);
        Ok(())
    });
}

#[test]
fn an_early_failure_keeps_its_cause_and_says_nothing_of_the_read() {
    each_way(|script, pd, take| {
        let (mut qp, mut cq) = ready_qp(pd, 8)?;
        qp.send.post_batch(&mut cq, &mut requests(pd, "ruuu"))?;
        script.complete(2, WcStatus::LOC_QP_OP_ERR);
        assert!(take(&mut cq).is_empty());
        [0, 3].into_iter().for_each(|index| script.complete(index, FLUSHED));
        let all = take(&mut cq);
        assert_eq!(
            outcomes(&all),
            [(0, FLUSHED), (1, OK), (2, WcStatus::LOC_QP_OP_ERR), (3, FLUSHED)]
        );
        assert!(all.iter().map(Completion::vendor_error).eq([100, 0, 102, 103]));
        Ok(())
    });
}

#[test]
fn a_drop_flushes_the_read_and_keeps_the_success_of_what_overtook_it() {
    for polled in [true, false] {
        each_way(|script, pd, take| {
            let (mut qp, mut cq) = ready_qp(pd, 8)?;
            qp.send.post_batch(&mut cq, &mut requests(pd, "rusu"))?;
            script.complete(2, OK);
            assert!(!polled || take(&mut cq).is_empty());
            drop(qp);
            assert_eq!(outcomes(&take(&mut cq)), [(0, FLUSHED), (1, OK), (2, OK), (3, FLUSHED)]);
            Ok(())
        });
    }
}

#[test]
fn reads_and_atomics_are_signalled_whatever_is_asked() -> Result<()> {
    let script = Script::default();
    let pd = script.open()?;
    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    for request in [
        Request::read(pd.buffer(8)?, REMOTE),
        Request::fetch_add(pd.buffer(8)?, REMOTE, 1),
        Request::compare_swap(pd.buffer(8)?, REMOTE, 0, 1),
        Request::write(pd.buffer(8)?, REMOTE),
    ] {
        qp.send.post(&mut cq, request.unsignalled())?;
    }
    let posted =
        script.state().sends.iter().map(|it| (it.sges[0].length, it.signalled)).collect::<Vec<_>>();
    assert_eq!(posted, [(8, true), (8, true), (8, true), (8, false)]);
    Ok(())
}
