//! `Faults::late_reads` on the raw layer, which shows completions in the device's order.

use std::time::Duration;

use ib_soft::{Faults, Script};
use ib_verbs::WcStatus;
use ib_verbs::abi::SendFlags;

use crate::looped::{Step::*, *};
use crate::rig::*;

fn late() -> Faults {
    Faults::new().late_reads()
}

#[test]
fn a_send_completes_before_an_earlier_read_has_its_data() -> Outcome {
    assert_eq!(*"late-reads".parse::<Script>()?.faults(), late());
    // The send carries the very word that the read fills, so it shows what was there at its time.
    for (faults, order, sent) in [(Faults::new(), [1, 2], 1), (late(), [2, 1], 2)] {
        let mut it = Loop::new(&faults)?;
        it.receive_into(3)?;
        it.post(&[(Read(1, 2), SIGNALED), (Send(2), SIGNALED)])?;
        assert_eq!((it.order(), it.word(3), it.word(2)), (order, sent, 1));
    }
    Ok(())
}

#[test]
fn reads_keep_their_order_and_so_do_the_requests_that_pass_them() -> Outcome {
    let mut it = Loop::new(&late())?;
    it.post(&[Read(1, 8), Write(5, 1), Read(2, 9), Write(6, 10)].map(|step| (step, SIGNALED)))?;
    let order: [u64; 4] = it.order();
    // The second write passes unless the machine has held this thread up for the first read's time.
    assert!(order == [2, 4, 1, 3] || order == [2, 1, 4, 3], "{order:?}");
    assert_eq!([8, 9, 10].map(|index| it.word(index)), [5, 2, 6]);
    Ok(())
}

#[test]
fn a_fenced_request_waits_for_the_read() -> Outcome {
    let mut it = Loop::new(&late())?;
    it.post(&[(Read(1, 2), SIGNALED), (Write(2, 3), SIGNALED | SendFlags::FENCE)])?;
    assert_eq!((it.order(), it.word(3)), ([1, 2], 1));
    Ok(())
}

#[test]
fn a_send_that_finds_no_receive_does_not_hold_the_read_up() -> Outcome {
    let delayed = late().delay(Duration::from_millis(1)..=Duration::from_millis(2));
    for faults in [late(), delayed] {
        let mut it = Loop::new(&faults)?;
        it.post(&[(Read(1, 2), SIGNALED), (Send(4), SIGNALED)])?;
        assert_eq!((it.order(), it.word(2)), ([1], 1));
        it.receive_into(3)?;
        assert_eq!((it.order(), it.word(3)), ([2], 4));
    }
    Ok(())
}

#[test]
fn a_read_is_flushed_after_the_failure_of_a_request_that_passed_it() -> Outcome {
    let mut it = Loop::new(&late().fail_request(2, WcStatus::REM_ACCESS_ERR))?;
    it.post(&[(Read(1, 2), SIGNALED), (Write(4, 3), SIGNALED)])?;
    let ends = [(); 2].map(|()| it.next()).map(|wc| (wc.wr_id, wc.status));
    assert_eq!(ends, [(2, WcStatus::REM_ACCESS_ERR), (1, WcStatus::WR_FLUSH_ERR)]);
    assert_eq!(it.word(2), 2);
    Ok(())
}

#[test]
fn an_unsignalled_read_that_has_been_passed_takes_no_room() -> Outcome {
    let mut it = Loop::new(&late())?;
    for _ in 0..3 {
        let read = (Read(1, 2), SendFlags::empty());
        it.post(&[read, read, read, (Write(4, 3), SIGNALED)])?;
        assert_eq!(it.order(), [4]);
    }
    Ok(())
}
