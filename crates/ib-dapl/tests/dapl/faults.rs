//! What only the embedded device can be made to do.

use std::time::Duration;

use ibkit::WcStatus;
use ibkit::soft::{Fabric, Faults};

use crate::rig::*;

fn rig() -> Result<(Rig, Fabric, Dispatcher)> {
    let rig = Rig::new()?;
    let (fabric, reports) = (rig.fabric.clone().unwrap(), rig.adapter.create_dispatcher(8)?);
    rig.adapter.report_to(&reports)?;
    Ok((rig, fabric, reports))
}

fn next_report(reports: &mut Dispatcher) -> Result<(EventNumber, Subject, Option<EventType>)> {
    match reports.wait(PATIENCE)? {
        Event::Async(it) => Ok((it.number, it.subject, it.cause)),
        other => anyhow::bail!("{other:?} is no report"),
    }
}

#[test]
fn a_broken_endpoint_is_an_async_event() -> Result<()> {
    let (rig, _, mut reports) = rig()?;
    let (mut a, mut b) = rig.pair()?;
    a.post(Transfer::write(a.buffer(b"x")?, RemoteBuffer { address: 8, len: 1, rkey: 0xbad }), 0)?;
    let (subject, cause) = (Subject::Endpoint(b.endpoint.id()), Some(EventType::QP_ACCESS_ERR));
    assert_eq!(next_report(&mut reports)?, (EventNumber::ASYNC_ERROR_EP_BROKEN, subject, cause));
    assert_eq!(b.rest()?, (vec![], BROKEN));
    Ok(())
}

#[test]
fn each_failure_has_the_status_that_linux_gives_it() -> Result<()> {
    let (rig, fabric, _) = rig()?;
    for (fault, status) in [
        (WcStatus::LOC_LEN_ERR, Status::ERR_LOCAL_LENGTH),
        (WcStatus::LOC_QP_OP_ERR, Status::ERR_LOCAL_EP),
        (WcStatus::LOC_PROT_ERR, Status::ERR_LOCAL_PROTECTION),
        (WcStatus::BAD_RESP_ERR, Status::ERR_BAD_RESPONSE),
        (WcStatus::RETRY_EXC_ERR, Status::ERR_TRANSPORT),
        (WcStatus::RNR_RETRY_EXC_ERR, Status::ERR_RECEIVER_NOT_READY),
        (WcStatus::MW_BIND_ERR, Status::RMR_OPERATION_FAILED),
    ] {
        let (mut a, mut b) = rig.pair()?;
        fabric.set_faults(&Faults::new().fail_request(1, fault))?;
        a.send(b"x", 1)?;
        assert_eq!(a.rest()?, (vec![(1, status)], BROKEN));
        assert_eq!(b.rest()?, (vec![], DISCONNECTED));
    }
    Ok(())
}

#[test]
fn a_port_that_is_down_is_reported_and_reaches_nobody() -> Result<()> {
    let (rig, fabric, mut reports) = rig()?;
    let mut client = rig.end()?;
    fabric.set_port_active(false)?;
    let down =
        (EventNumber::ASYNC_ERROR_IA_CATASTROPHIC, Subject::Adapter, Some(EventType::PORT_ERR));
    assert_eq!(next_report(&mut reports)?, down);
    client.endpoint.connect(rig.adapter.address(), 7, b"", Duration::from_millis(500))?;
    assert_eq!(client.next()?.number(), EventNumber::CONNECTION_EVENT_UNREACHABLE);
    Ok(())
}

#[test]
fn a_removed_device_breaks_every_endpoint() -> Result<()> {
    let (rig, fabric, mut reports) = rig()?;
    let ((mut a, _b), mut idle) = (rig.pair()?, rig.end()?);
    a.expect(0..3)?;
    idle.expect([3])?;
    fabric.remove_device()?;
    let (number, subject, _) = next_report(&mut reports)?;
    assert_eq!((number, subject), (EventNumber::ASYNC_ERROR_IA_CATASTROPHIC, Subject::Adapter));
    assert_eq!([a.rest()?, idle.rest()?], [(flushed(0..3), BROKEN), (flushed([3]), BROKEN)]);
    is_quiet(&mut reports);
    refused(rig.adapter.create_zone(), ReturnType::ABORT, "protection domain");
    Ok(())
}

#[test]
fn late_completions_still_precede_the_end() -> Result<()> {
    let (rig, fabric, _) = rig()?;
    let (mut a, mut b) = rig.pair()?;
    fabric.set_faults(&Faults::new().delay(Duration::from_millis(1)..=Duration::from_millis(3)))?;
    b.expect(0..10)?;
    (0..10).try_for_each(|cookie| a.send(b"x", cookie))?;
    a.endpoint.disconnect(&mut a.events, PATIENCE)?;
    let all = (Vec::from_iter((0..10).map(|cookie| (cookie, Status::SUCCESS))), DISCONNECTED);
    assert_eq!([a.rest()?, b.rest()?], [all.clone(), all]);
    Ok(())
}

#[test]
fn a_read_that_ends_late_keeps_its_cookie_its_buffer_and_its_place() -> Result<()> {
    let (rig, fabric, _) = rig()?;
    let (mut a, mut b) = rig.pair()?;
    fabric.set_faults(&Faults::new().late_reads())?;
    let source = b.zone.expose(b.buffer(b"the data")?, Privileges::REMOTE_READ)?;
    let (read, send) = (Transfer::read(a.zone.allocate(8)?, source.remote()), a.buffer(b"note")?);
    b.expect([0])?;
    a.post(read, 1)?;
    a.post(send, 2)?;
    assert_eq!(&a.done(1)?[..], b"the data");
    assert_eq!(&a.done(2)?[..], b"note");
    Ok(())
}

#[test]
fn a_forked_child_is_kept_out_and_harms_nothing() -> Result<()> {
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, fork};

    alone(|| {
        let rig = Rig::new()?;
        let (mut a, mut b) = rig.pair()?;
        // SAFETY: the child takes no lock that another thread may hold, which is what is tested.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            let errors = [
                a.events.dequeue().err(),
                a.endpoint.abort().err(),
                a.events.waker().post(1).err(),
            ];
            let is_out =
                errors.map(|it| it.map(|it| it.kind())) == [Some(ReturnType::INVALID_HANDLE); 3];
            drop((a, b, rig));
            std::process::exit(if is_out { 0 } else { 1 });
        };
        assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
        b.expect([1])?;
        a.send(b"alive", 2)?;
        assert_eq!(&b.done(1)?[..], b"alive");
        rig.pair().map(drop)
    })
}
