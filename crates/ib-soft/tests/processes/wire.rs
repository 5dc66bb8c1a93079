//! Lost acknowledgements, partial writes, torn transfers and reordering, as memory shows them.
//!
//! The order that is allowed is that of table 79, "Work Request Operation Ordering", in the
//! InfiniBand specification.

use std::collections::BTreeSet;
use std::time::Duration;

use ib_soft::{Fault, Faults};
use ib_verbs::abi::SendFlags;
use ib_verbs::{QpChange, QpOptions, QpState, WcStatus};

use crate::looped::{Step::*, *};
use crate::rig::*;

const SUCCESS: WcStatus = WcStatus::SUCCESS;
const RETRIES: WcStatus = WcStatus::RETRY_EXC_ERR;
const FLUSH: WcStatus = WcStatus::WR_FLUSH_ERR;
/// A pause that outlasts the test, which can then look at what has happened before it.
const FOR_GOOD: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(1);

fn only(fault: Fault) -> Faults {
    Faults::new().with(fault)
}

#[test]
fn a_request_whose_acknowledgement_is_lost_is_carried_out_and_fetches_nothing() -> Outcome {
    for (step, words) in [(Write(1, 2), [1, 1]), (Add(1, 2), [1001, 2]), (Read(1, 2), [1, 2])] {
        let mut it = Loop::new(&Faults::new().lose_ack(2))?;
        it.start(&[Write(5, 6), step])?;
        assert_eq!((it.statuses(), it.qp.query()?.state), ([SUCCESS, RETRIES], QpState::ERR));
        assert_eq!([it.word(1), it.word(2)], words);
    }
    Ok(())
}

#[test]
fn requests_behind_a_lost_acknowledgement_are_carried_out_up_to_a_fence() -> Outcome {
    let mut it = Loop::new(&Faults::new().lose_ack(1))?;
    it.receive_into(5)?;
    let fenced = (Write(7, 8), SIGNALED | SendFlags::FENCE);
    it.post(&[(Add(1, 2), SIGNALED), (Send(4), SIGNALED), (Add(1, 3), SIGNALED), fenced])?;
    assert_eq!(it.statuses(), [RETRIES, FLUSH, FLUSH, FLUSH]);
    assert_eq!([1, 2, 3, 5, 8].map(|at| it.word(at)), [2001, 2, 3, 4, 8]);
    Ok(())
}

#[test]
fn a_partial_write_lands_its_first_packets_and_no_immediate_data() -> Outcome {
    let mut landed = BTreeSet::new();
    for seed in 0..24 {
        let mut it = Loop::new(&only(Fault::partial_write().nth(1)).seed(seed))?;
        it.receive_into(0)?;
        // A write of one packet cannot land in part, and is not counted.
        it.start(&[WriteMany(0, 400, PACKET), Notify(0, 200, 4 * PACKET), Write(1, 500)])?;
        assert_eq!((it.statuses(), it.word(500)), ([SUCCESS, RETRIES, FLUSH], 500));
        assert_eq!(it.next_receive().status, FLUSH);
        landed.insert(it.copied(0, 200, 4 * PACKET));
    }
    assert!(landed.into_iter().eq([PACKET, 2 * PACKET, 3 * PACKET]));
    Ok(())
}

#[test]
fn reads_and_writes_move_packet_by_packet() -> Outcome {
    let count = 3 * PACKET + 1;
    for step in [ReadMany(0, 200, count), WriteMany(0, 200, count), Notify(0, 200, count)] {
        let mut it = Loop::new(&only(Fault::packets(FOR_GOOD)))?;
        it.receive_into(500)?;
        it.start(&[step])?;
        assert_eq!((it.is_quiet(), it.copied(0, 200, count)), (true, PACKET));

        let mut it = Loop::new(&only(Fault::packets(BRIEF)))?;
        it.receive_into(500)?;
        it.start(&[step, Write(1, 400)])?;
        assert_eq!((it.statuses(), it.copied(0, 200, count)), ([SUCCESS; 2], count));
        if let Notify(..) = step {
            assert_eq!(it.next_receive().byte_len as usize, 8 * count);
        }
    }
    Ok(())
}

#[test]
fn a_record_within_one_packet_is_torn_at_a_cache_line_of_the_remote_memory() -> Outcome {
    let mut tears = BTreeSet::new();
    for seed in 0..24 {
        let mut it = Loop::new(&only(Fault::torn(FOR_GOOD)).seed(seed))?;
        it.start(&[WriteMany(0, 203, 20)])?;
        assert!(it.is_quiet());
        tears.insert(203 + it.copied(0, 203, 20));
    }
    assert!(tears.into_iter().eq([208, 216]));
    Ok(())
}

#[test]
fn a_queue_pair_drains_only_after_the_last_packet() -> Outcome {
    let mut it = Loop::new(&only(Fault::packets(20 * BRIEF)))?;
    it.start(&[WriteMany(0, 200, 3 * PACKET)])?;
    eventually("the first packet", || it.word(200) == 0);
    it.qp.modify(&QpChange::to(QpState::SQD))?;
    assert_eq!((it.statuses(), it.copied(0, 200, 3 * PACKET)), ([SUCCESS], 3 * PACKET));
    Ok(())
}

#[test]
fn an_unfenced_request_passes_a_read_and_completes_after_it() -> Outcome {
    let fence = SIGNALED | SendFlags::FENCE;
    // Each changes the word that is being read.
    for (step, new) in [(Write(5, 1), 5), (Send(5), 5), (Add(1, 3), 1001)] {
        for (flags, read) in [(SIGNALED, new), (fence, 1)] {
            let mut it = Loop::new(&only(Fault::reorder(BRIEF)))?;
            it.receive_into(1)?;
            it.post(&[(Read(1, 2), SIGNALED), (step, flags)])?;
            assert_eq!((it.statuses(), it.word(2), it.word(1)), ([SUCCESS; 2], read, new));
            assert_eq!(it.word(3), if let Add(..) = step { 1 } else { 3 });
        }
    }
    Ok(())
}

#[test]
fn nothing_passes_more_reads_than_the_initiator_depth_lets_out() -> Outcome {
    for (depth, words) in [(1, [1, 5]), (2, [5, 5])] {
        let options = QpOptions::rc().read_depth(depth);
        let mut it = Loop::with(&only(Fault::reorder(BRIEF)), options)?;
        it.start(&[Read(1, 2), Read(1, 3), Write(5, 1)])?;
        assert_eq!((it.statuses(), [it.word(2), it.word(3)]), ([SUCCESS; 3], words));
    }
    Ok(())
}

#[test]
fn a_refusal_comes_in_its_turn_and_nothing_passes_it() -> Outcome {
    let (refused, outside) = (WcStatus::REM_ACCESS_ERR, 511);
    for step in [ReadMany(outside, 8, 2), WriteMany(8, outside, 2), Notify(8, outside, 2)] {
        let mut it = Loop::new(&only(Fault::reorder(BRIEF)))?;
        it.receive_into(9)?;
        it.start(&[Read(1, 2), step, Write(5, 6)])?;
        assert_eq!((it.statuses(), it.word(2), it.word(6)), ([SUCCESS, refused, FLUSH], 1, 6));
    }
    Ok(())
}

#[test]
fn a_send_that_finds_no_receive_lets_the_read_complete() -> Outcome {
    let mut it = Loop::new(&only(Fault::reorder(BRIEF)))?;
    it.start(&[Read(1, 2), Send(4)])?;
    assert_eq!(it.order(), [1]);
    it.receive_into(3)?;
    assert_eq!((it.order(), it.word(3)), ([2], 4));
    Ok(())
}
