//! Many objects, large ones, the limits, and doing nothing.

use std::thread::sleep;
use std::time::Duration;

use ib_soft::{Fabric, Faults, limits};
use ib_verbs::{ErrorKind, QpOptions, Receive, RemoteBuffer, Request};
use nix::sys::resource::{Resource, setrlimit};

use crate::rig::*;

#[test]
fn ten_thousand_qps_and_regions_work_under_1024_descriptors() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    const COUNT: u64 = 10_000;
    isolated(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024)?;
        let side = |link: &mut Link| -> Outcome {
            let pd = open()?;
            let mut cq = pd.context().create_cq(2 * COUNT as u32)?;
            let mut qps = Vec::new();
            for tag in 0..COUNT {
                let mut qp = pd.create_qp(&QpOptions::rc().send_depth(1).recv_depth(1), &mut cq)?;
                qp.recv.post(&mut cq, Receive::new(pd.buffer(8)?).tag(tag))?;
                link.connect(&qp)?;
                qps.push(qp);
            }
            for (tag, qp) in (0u64..).zip(&mut qps) {
                qp.send.post(
                    &mut cq,
                    Request::send(pd.register(tag.to_ne_bytes().into())?).tag(tag),
                )?;
            }
            for _ in 0..2 * COUNT {
                let completion = cq.wait(PATIENCE)?;
                assert_eq!(completion.tag(), word(&completion.finish()?));
            }
            link.meet()
        };
        let mut peer = Peer::fork(side)?;
        side(&mut peer)?;
        peer.join()
    });
}

#[test]
fn a_region_above_4_gib_is_reached_at_both_ends() {
    const SIZE: usize = (5 << 30) + 4096;
    const PLACES: [usize; 3] = [0, (4 << 30) - 3, SIZE - 8];
    isolated(|| {
        for memory in [Memory::Device, Memory::Heap] {
            let mut owner = Peer::fork(|link| {
                let pd = open()?;
                let _connection = link.connection(&pd, &QpOptions::rc())?;
                let region = memory.buffer(&pd, SIZE)?.expose_writable()?;
                link.say(region.remote())?;
                link.pause()?;
                let region = region.revoke()?;
                assert_eq!(PLACES.map(|at| word(&region[at..]) as usize), PLACES.map(|at| !at));
                Ok(())
            })?;
            let pd = open()?;
            let mut connection = owner.connection(&pd, &QpOptions::rc())?;
            let region: RemoteBuffer = owner.hear()?;
            assert_eq!(region.len, SIZE as u64);
            for at in PLACES {
                let marker = pd.register((!at).to_ne_bytes().into())?;
                finish(&mut connection, Request::write(marker, region.slice(at as u64..)?))?;
            }
            owner.say("written")?;
            owner.join()?;
        }
        Ok(())
    });
}

/// Makes objects until that fails, which must be at `limit`, name it, and leave room once one is dropped.
fn exhaust<T>(limit: u32, mut make: impl FnMut() -> ib_verbs::Result<T>) -> Outcome {
    let mut all = (0..limit).map(|_| make()).collect::<Result<Vec<_>, _>>()?;
    let error = make().map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    assert!(error.to_string().contains(&limit.to_string()), "{error}");
    all.pop();
    Ok(make().map(drop)?)
}

#[test]
fn past_a_limit_the_refusal_names_it() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    isolated(|| {
        let pd = open()?;
        let context = pd.context();
        exhaust(limits::COMPLETION_QUEUES, || context.create_cq(1))?;
        exhaust(limits::MEMORY_REGIONS, || Ok(pd.register(vec![0])?))?;
        let other = context.device().open()?;
        exhaust(limits::PROTECTION_DOMAINS, || other.create_pd())?;
        let path = ib_verbs::Path::new(1, context.port(1)?.lid);
        exhaust(limits::ADDRESS_HANDLES, || pd.create_ah(&path))?;
        let mut cq = context.create_cq(1)?;
        exhaust(limits::QUEUE_PAIRS, || {
            pd.create_qp(&QpOptions::rc().send_depth(1).recv_depth(1), &mut cq)
        })?;
        exhaust(limits::SHARED_RECEIVE_QUEUES, || pd.create_srq(1, 1, &mut cq))?;

        let too_deep = QpOptions::rc().send_depth(limits::QUEUE_DEPTH + 1);
        let refusals = [
            (context.create_cq(limits::CQ_ENTRIES + 1).map(drop), limits::CQ_ENTRIES.to_string()),
            (pd.create_qp(&too_deep, &mut cq).map(drop), limits::QUEUE_DEPTH.to_string()),
            (
                pd.create_srq(limits::SRQ_DEPTH + 1, 1, &mut cq).map(drop),
                limits::SRQ_DEPTH.to_string(),
            ),
            (pd.buffer(1 << 50).map(drop), "the machine has".into()),
        ];
        for (refusal, names) in refusals {
            let error = refusal.unwrap_err().to_string();
            assert!(error.contains(&names), "{error}");
        }
        Ok(())
    });
}

#[test]
fn a_fabric_refuses_one_process_too_many_and_takes_it_when_another_dies() {
    isolated(|| {
        let member = || {
            let mut peer = Peer::fork(|link| {
                let _fabric = Fabric::current()?;
                link.meet().and_then(|()| link.pause())
            })?;
            peer.meet().map(|()| peer)
        };
        let mut members = (0..limits::PROCESSES).map(|_| member()).collect::<Outcome<Vec<_>>>()?;
        let error = Fabric::current().unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("the fabric is full: it takes {} processes", limits::PROCESSES)
        );
        members.swap_remove(7).kill()?;
        Ok(Fabric::current().map(drop)?)
    });
}

#[test]
fn the_limit_on_locked_memory_applies_only_when_asked_for() {
    isolated(|| {
        setrlimit(Resource::RLIMIT_MEMLOCK, 65_536, 65_536)?;
        let (pd, fabric) = (open()?, Fabric::current()?);
        pd.buffer(1 << 20)?;
        fabric.set_faults(&Faults::new().enforce_memlock())?;
        let error = pd.buffer(1 << 20).unwrap_err();
        assert_eq!((error.kind(), error.errno()), (ErrorKind::MemoryLock, Some(libc::ENOMEM)));
        assert!(
            ["1048576", "65536", "ulimit -l"].iter().all(|part| error.to_string().contains(part)),
            "{error}"
        );
        Ok(pd.buffer(4096).map(drop)?)
    });
}

/// How often the threads of a process have been switched out, which one that runs at all will be.
fn switches(peer: &Peer) -> Outcome<u64> {
    let mut total = 0;
    for task in std::fs::read_dir(format!("/proc/{}/task", peer.pid()))? {
        let status = std::fs::read_to_string(task?.path().join("status"))?;
        for (_, count) in status.lines().filter_map(|line| line.split_once("ctxt_switches:")) {
            total += count.trim().parse::<u64>()?;
        }
        assert!(status.contains("State:\tS"), "a thread is awake");
    }
    Ok(total)
}

#[test]
fn an_idle_process_never_runs() {
    isolated(|| {
        let mut idler = Peer::fork(|link| {
            let pd = open()?;
            let mut connection = link.connection(&pd, &QpOptions::rc())?;
            // This send has to be retried, so every thread of the device has had work.
            finish(&mut connection, pd.buffer(8)?)?;
            connection.recv.post(pd.buffer(8)?)?;
            link.say("waiting")?;
            Ok(connection.recv.wait(Duration::MAX)?.finish().map(drop)?)
        })?;
        let pd = open()?;
        let mut connection = idler.connection(&pd, &QpOptions::rc())?;
        sleep(Duration::from_millis(50));
        connection.recv.post(pd.buffer(8)?)?;
        idler.pause()?;
        sleep(Duration::from_secs(1));

        let before = switches(&idler)?;
        sleep(Duration::from_secs(1));
        assert_eq!(switches(&idler)?, before);
        finish(&mut connection, pd.buffer(8)?)?;
        idler.join()
    });
}
