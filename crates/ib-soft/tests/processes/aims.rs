//! Aiming faults, writing them as text, and handing them to child processes.

use std::time::Duration;

use ib_soft::{Direction, Fabric, Fault, Faults, Opcode, Script};
use ib_types::Qpn;
use ib_verbs::{QpOptions, WcStatus};

use crate::looped::{Step::*, *};
use crate::partitions::Counter;
use crate::rig::*;

const LOST: Result<u64, WcStatus> = Err(WcStatus::RETRY_EXC_ERR);

#[test]
fn a_fault_counts_only_the_opcodes_that_it_is_aimed_at() -> Outcome {
    let fault = Fault::lost_ack().nth(2).opcode(Opcode::FetchAdd).opcode(Opcode::Read);
    let mut it = Loop::new(&Faults::new().with(fault))?;
    it.start(&[Write(1, 2), Read(1, 2), Write(1, 2), Add(1, 2)])?;
    let [.., last] = it.statuses::<4>();
    assert_eq!((last, it.word(1)), (WcStatus::RETRY_EXC_ERR, 1001));
    Ok(())
}

#[test]
fn a_fault_strikes_only_the_queue_pair_or_the_peer_that_it_is_aimed_at() {
    let aims: [fn(Fault, Qpn) -> Fault; 4] = [
        |fault, _| fault.qp(2),
        |fault, qpn| fault.qpn(qpn),
        |fault, _| fault.peer("second"),
        |fault, _| fault.peer(3).process(1),
    ];
    isolated(|| {
        // Each time the fabric starts anew, and so do its counts.
        for aim in aims {
            let fabric = Fabric::current()?;
            let mut counters = ["first", "second", "third"]
                .map(|name| Counter::start(name, &QpOptions::rc()).unwrap());
            let elsewhere = Fault::lost_ack().process("first");
            let fault = aim(Fault::lost_ack(), counters[1].connection.number());
            fabric.set_faults(&Faults::new().with(fault).with(elsewhere))?;
            let ends = counters.each_mut().map(|it| it.add().map(|()| it.fetched()).unwrap());
            assert_eq!(ends, [Ok(0), LOST, Ok(0)]);
        }
        Ok(())
    });
}

/// Has a child that joins the fabric as `name` post one request, and says how that ended.
fn status_in_child(name: &str) -> Outcome<WcStatus> {
    let mut child = Peer::fork(|link| {
        let pd = open()?;
        Fabric::current()?.set_process_name(name)?;
        let mut connection = pd.create_connection(&QpOptions::rc())?;
        connection.connect(&connection.address()?)?;
        connection.recv.post(pd.buffer(8)?)?;
        connection.send.post(pd.buffer(8)?)?;
        link.say(connection.send.wait(PATIENCE)?.status().0)
    })?;
    let status = WcStatus(child.hear()?);
    child.join().map(|()| status)
}

#[test]
fn children_inherit_shared_faults_and_report_them() {
    isolated(|| {
        let fabric = Fabric::current()?;
        let faults = Faults::new().with(Fault::lost_ack().nth(1).process("client")).lose_ack(9);
        fabric.share_faults(&faults)?;
        assert_eq!(status_in_child("server")?, WcStatus::SUCCESS);
        assert_eq!(fabric.fault_report()?.unfired().len(), 2);
        for _ in 0..2 {
            assert_eq!(status_in_child("client")?, WcStatus::RETRY_EXC_ERR);
        }
        assert_eq!(
            fabric.fault_report()?.to_string(),
            "faults that fired: lost-ack=1@process=client\nfaults that never fired: lost-ack=9"
        );

        fabric.share_faults(&Faults::new().with(Fault::lost_ack().chance(1.0)))?;
        ["one", "twin", "twin"].into_iter().try_for_each(|it| status_in_child(it).map(drop))?;
        assert_eq!(
            fabric.fault_report()?.replay().to_string(),
            "lost-ack=1@qp=1@process=6,lost-ack=1@qp=1@process=7,lost-ack=1@qp=1@process=one"
        );

        fabric.set_faults(&faults)?;
        assert_eq!(status_in_child("client")?, WcStatus::SUCCESS);
        Ok(())
    });
}

#[test]
fn shared_faults_end_with_their_process() {
    isolated(|| {
        let _fabric = Fabric::current()?;
        let mut sharer = Peer::fork(|link| {
            let fabric = Fabric::current()?;
            fabric.share_faults(&Faults::new().lose_ack(1))?;
            link.meet().and(link.pause())
        })?;
        sharer.meet()?;
        assert_eq!(status_in_child("client")?, WcStatus::RETRY_EXC_ERR);
        sharer.kill()?;
        assert_eq!(status_in_child("client")?, WcStatus::SUCCESS);
        Ok(())
    });
}

#[test]
fn each_item_of_a_script_stands_for_its_fault() -> Outcome {
    let (micros, cas) = (Duration::from_micros, Opcode::CompareSwap);
    for (text, fault) in [
        ("chaos", Fault::chaos(0.01)),
        ("chaos=0@qp=2", Fault::chaos(0.0).qp(2)),
        ("lost-ack", Fault::lost_ack()),
        (
            "lost-ack=5%@op=atomic",
            Fault::lost_ack().chance(0.05).opcode(cas).opcode(Opcode::FetchAdd),
        ),
        ("partial-write=3@peer=db@process=2", Fault::partial_write().nth(3).peer("db").process(2)),
        ("request=1.0:FATAL_ERR@op=CAS", Fault::fail(WcStatus::FATAL_ERR).chance(1.0).opcode(cas)),
        ("packets", Fault::packets(micros(100))),
        ("torn=2.5us@chance=0.5", Fault::torn(Duration::from_nanos(2500)).chance(0.5)),
        ("reorder@nth=4@qpn=0x8001", Fault::reorder(micros(1000)).nth(4).qpn(Qpn::new(0x8001))),
        ("drop=1@nth=2", Fault::lost_datagram().nth(2)),
        ("partition-in=7:1.5ms", Fault::partition(Direction::Inbound, micros(1500)).nth(7)),
        ("partition-out=7", Fault::partition(Direction::Outbound, Duration::MAX).nth(7)),
    ] {
        let script: Script = text.parse()?;
        assert_eq!(*script.faults(), Faults::new().with(fault), "{text}");
        assert_eq!(script.to_string().parse::<Script>()?, script);
    }
    Ok(())
}

#[test]
fn a_script_that_makes_no_sense_is_refused() {
    for (text, cause) in [
        ("lost-ack=0", "count from 1"),
        ("lost-ack=150%", "between 0 and 1, and 1.5"),
        ("lost-ack@op=swap", "\"swap\" is no opcode"),
        ("lost-ack@qp=0", "queue pairs count from 1"),
        ("lost-ack@peer=", "letters, digits"),
        ("lost-ack@process=0", "processes count from 1"),
        ("lost-ack@host=a", "\"@host=a\" is no aim"),
        ("chaos=2", "between 0 and 1"),
        ("chaos@nth=2", "takes a rate"),
        ("torn=2", "expected a time"),
        ("reorder=3601s", "up to 3600s"),
        ("partition", "expected partition=TIME[..TIME]"),
        ("partition=1s@op=read", "only at a process or a peer"),
        ("reject=1@peer=server", "only at a process"),
        ("remove=1s@nth=2", "takes no @nth"),
    ] {
        let error = text.parse::<Script>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
