//! The report of the faults that fired, and their replay.

use ib_soft::{Fault, FaultReport, Faults, Script};
use ib_verbs::WcStatus;

use crate::looped::{Step::*, *};
use crate::rig::*;

/// Posts requests one by one until one fails. Returns how many succeeded, and what they left.
fn run(faults: &Faults) -> Outcome<(usize, Vec<u64>, FaultReport)> {
    let mut it = Loop::new(faults)?;
    let steps = (0..10).flat_map(|at| [Add(1, 2), WriteMany(at, 200, 4 * PACKET), Read(1, 3)]);
    let succeeds = |step: &Step| it.start(&[*step]).is_ok() && it.statuses() == [WcStatus::SUCCESS];
    let done = steps.take_while(succeeds).count();
    Ok((done, (0..512).map(|at| it.word(at)).collect(), it.fabric.fault_report()?))
}

#[test]
fn a_sweep_ends_with_the_first_fault_that_never_fires() -> Outcome {
    for (fault, places) in [(Fault::lost_ack(), 30), (Fault::partial_write(), 10)] {
        let report = |nth| run(&Faults::new().with(fault.clone().nth(nth))).unwrap().2;
        assert_eq!((1..).find(|nth| report(*nth).require_all().is_err()), Some(places + 1));
        assert_eq!(report(places + 1).unfired(), [fault.clone().nth(places + 1)]);
    }
    Ok(())
}

#[test]
fn a_fault_whose_request_is_flushed_has_not_fired() -> Outcome {
    let faults = Faults::new().fail_request(1, WcStatus::LOC_PROT_ERR).lose_ack(2);
    let mut it = Loop::new(&faults.drop_datagrams(0.5).seed(3))?;
    it.start(&[Write(1, 2), Write(3, 4)])?;
    assert_eq!(it.statuses(), [WcStatus::LOC_PROT_ERR, WcStatus::WR_FLUSH_ERR]);
    assert_eq!(
        it.fabric.fault_report()?.to_string(),
        "faults that fired: request=1:LOC_PROT_ERR,seed=3\n\
         faults that never fired: drop=0.5,lost-ack=2"
    );
    Ok(())
}

#[test]
fn the_text_of_a_report_replays_what_chaos_did() -> Outcome {
    let mut texts = String::new();
    for seed in 0..40 {
        let (done, words, report) = run(&Faults::new().with(Fault::chaos(0.05)).seed(seed))?;
        let text = report.replay().to_string();
        let again = run(text.parse::<Script>()?.faults())?;
        assert_eq!((again.0, again.1, again.2.replay()), (done, words, report.replay()), "{text}");
        again.2.require_all()?;
        texts += &text;
    }
    for name in [
        "delay=",
        "packets=",
        "torn=",
        "reorder=",
        "lost-ack=",
        "partial-write=",
        "request=",
        "partition",
    ] {
        assert!(texts.contains(name), "{name} never fired");
    }
    Ok(())
}

#[test]
fn a_log_of_another_version_is_refused() {
    let error = FaultReport::from_log(&Script::default(), "ibkit-faults-2 7 1 a\n").unwrap_err();
    assert!(error.to_string().contains("not ibkit-faults-1"), "{error}");
}
