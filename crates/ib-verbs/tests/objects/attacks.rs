//! Safe programs that try to reach memory while the device has it, or to have it freed.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ib_verbs::{
    Access, Buffer, Connection, ErrorKind, ProtectionDomain, QpOptions, Receive, RemoteBuffer,
    Request, Result, WcStatus,
};

use crate::allocations::is_freed;
use crate::rig::*;

fn looped(pd: &ProtectionDomain) -> Result<Connection> {
    let connection = pd.create_connection(&QpOptions::rc())?;
    connection.connect(&connection.address()?).map(|()| connection)
}

/// How a write of ones to `target` ends, from a fresh queue pair of `pd`.
fn write_ones(pd: &ProtectionDomain, target: RemoteBuffer) -> Result<WcStatus> {
    let mut link = looped(pd)?;
    link.send.post(Request::write(pd.register(vec![1; target.len as usize])?, target))?;
    Ok(link.send.wait(PATIENCE)?.status())
}

#[test]
fn swapped_halves_keep_their_own_buffers_and_queue_pairs() {
    each_way(|pd| {
        let (mut a, mut b) = (looped(pd)?, looped(pd)?);
        a.recv.post(Receive::new(pd.buffer(1)?).tag(1))?;
        b.recv.post(Receive::new(pd.buffer(1)?).tag(2))?;
        mem::swap(&mut a.recv, &mut b.recv);
        // Each queue pair has a half left in the other connection.
        let ((mut first, second_inbox), (second, mut first_inbox)) = (a.split(), b.split());
        drop((second, second_inbox));
        first.post(pd.register(vec![7])?)?;
        let arrived = first_inbox.wait(PATIENCE)?;
        assert_eq!((arrived.tag(), &arrived.finish()?[..]), (1, &[7][..]));
        Ok(())
    });
}

#[test]
fn swapped_cqs_refuse_each_others_queues_on_the_quick_paths_too() {
    each_way(|pd| {
        let [mut x, mut y] = [(); 2].map(|()| Pair::new(pd, &QpOptions::rc(), 8).unwrap());
        // The first receive of each opens its quick path.
        for Pair { cq, a, .. } in [&mut x, &mut y] {
            a.recv.post(cq, Receive::new(pd.buffer(8)?).tag(1))?;
        }
        mem::swap(&mut x.cq, &mut y.cq);
        let (mut receives, mut sends) =
            (vec![Receive::new(pd.buffer(8)?)], vec![Request::send(pd.buffer(8)?)]);
        let kinds = [
            x.a.recv.post(&mut x.cq, pd.buffer(8)?).unwrap_err().kind(),
            x.a.recv.post_batch(&mut x.cq, &mut receives).unwrap_err().kind(),
            x.b.send.post(&mut x.cq, pd.buffer(8)?).unwrap_err().kind(),
            x.b.send.post_batch(&mut x.cq, &mut sends).unwrap_err().kind(),
        ];
        assert_eq!((kinds, receives.len(), sends.len()), ([ErrorKind::InvalidInput; 4], 1, 1));

        drop((x.a, x.b));
        assert!(x.cq.poll()?.is_none());
        assert_eq!(outcomes(&mut y.cq)?, [(1, FLUSHED)]);
        Ok(())
    });
}

#[test]
fn a_foreign_buffer_is_refused_inside_a_chain_and_inside_a_batch() {
    each_way(|pd| {
        for other in [pd.context().create_pd()?, open()?] {
            let options = QpOptions::rc().send_sges(2).recv_sges(2);
            let Pair { mut cq, mut a, .. } = Pair::new(pd, &options, 16)?;
            a.recv.post(&mut cq, pd.buffer(8)?)?;
            let own = || pd.buffer(8).unwrap();
            let strays: [&dyn Fn() -> Buffer; 3] =
                [&|| other.buffer(8).unwrap(), &|| own().chain(other.buffer(8).unwrap()), &|| {
                    other.buffer(8).unwrap().chain(own())
                }];
            for stray in strays {
                let mut receives = Vec::from([own(), stray(), own()].map(Receive::new));
                let mut sends = Vec::from([stray(), own()].map(Request::send));
                assert_eq!(a.recv.post_batch(&mut cq, &mut receives)?, 1);
                for error in [
                    a.recv.post_batch(&mut cq, &mut receives).unwrap_err(),
                    a.send.post_batch(&mut cq, &mut sends).unwrap_err(),
                    a.recv.post(&mut cq, stray()).unwrap_err().into(),
                    a.send.post(&mut cq, stray()).unwrap_err().into(),
                ] {
                    assert!(error.to_string().contains("another protection domain"), "{error}");
                }
                assert_eq!((receives.len(), sends.len()), (2, 2));
            }
            assert_eq!(cq.outstanding(), 4);
        }
        Ok(())
    });
}

#[test]
fn another_devices_cq_serves_no_queue() -> Result<()> {
    let (pd, mut cq) = (open()?, open()?.context().create_cq(4)?);
    for error in [
        pd.create_qp(&QpOptions::rc(), &mut cq).unwrap_err(),
        pd.create_srq(1, 1, &mut cq).unwrap_err(),
    ] {
        assert!(error.to_string().contains("another context"), "{error}");
    }
    Ok(())
}

#[test]
fn a_callback_that_drops_the_queue_pairs_and_panics_loses_no_other_request() {
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } = Pair::new(pd, &QpOptions::rc(), 16)?;
        for tag in 0..6 {
            a.recv.post(&mut cq, Receive::new(pd.buffer(8)?).tag(tag))?;
        }
        for tag in 10..13 {
            b.send.post(&mut cq, Request::send(pd.buffer(8)?).tag(tag))?;
        }
        let (mut pairs, mut tags) = (Some((a, b)), Vec::new());
        let start = std::time::Instant::now();
        while pairs.is_some() {
            let each = |completion: ib_verbs::Completion| {
                tags.push(completion.tag());
                pairs = None;
                resume_unwind(Box::new(()));
            };
            let _ = catch_unwind(AssertUnwindSafe(|| cq.poll_batch(16, each)));
            assert!(start.elapsed() < PATIENCE, "nothing completed");
        }
        tags.extend(outcomes(&mut cq)?.iter().map(|(tag, _)| tag));
        tags.sort_unstable();
        assert_eq!(tags, [0, 1, 2, 3, 4, 5, 10, 11, 12]);
        Ok(())
    });
}

#[test]
fn a_new_queue_gets_none_of_a_dropped_ones_receives() {
    each_way(|pd| {
        let mut cq = pd.context().create_cq(8)?;
        let mut old = pd.create_qp(&QpOptions::rc(), &mut cq)?;
        old.recv.post(&mut cq, Receive::new(pd.buffer(1)?).tag(1))?;
        drop(old);
        let mut new = pd.create_qp(&QpOptions::rc(), &mut cq)?;
        new.connect(&new.address()?)?;
        new.recv.post(&mut cq, Receive::new(pd.buffer(1)?).tag(2))?;
        new.send.post(&mut cq, Request::send(pd.buffer(1)?).tag(3))?;
        let mut ended = outcomes(&mut cq)?;
        ended.sort_by_key(|(tag, _)| *tag);
        assert_eq!(ended, [(1, FLUSHED), (2, OK), (3, OK)]);
        Ok(())
    });
}

#[test]
fn a_vector_does_not_come_back_while_a_part_is_posted_or_exposed() -> Result<()> {
    let pd = open()?;
    let (mut link, mut whole) = (looped(&pd)?, pd.register(vec![0; 24])?);
    link.recv.post(whole.split_off(16)?)?;
    let exposed = whole.split_off(8)?.expose_writable()?;
    for holder in [Box::new(link) as Box<dyn Send>, Box::new(exposed)] {
        let refused = whole.into_vec().unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Busy);
        whole = refused.into_inner();
        drop(holder);
    }
    assert_eq!(whole.into_vec()?.len(), 24);
    Ok(())
}

#[test]
fn a_grant_on_another_device_keeps_the_memory_and_opens_only_its_range() -> Result<()> {
    let (pd, other, bytes) = (open()?, open()?, vec![0; 16]);
    let freed = is_freed(&bytes);
    let memory = pd.register(bytes)?.expose_by_grant()?;
    let grant = memory.grant(&other, 4..8, Access::REMOTE_WRITE)?;
    let remote = grant.remote();
    assert_eq!(write_ones(&other, remote)?, OK);
    for (from, target) in [(&other, RemoteBuffer { len: 5, ..remote }), (&pd, memory.remote())] {
        assert_eq!(write_ones(from, target)?, WcStatus::REM_ACCESS_ERR);
    }
    let mut copy = [9; 16];
    memory.read_at(0, &mut copy)?;
    assert_eq!(copy, [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0]);

    let refused = memory.revoke().unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Busy);
    drop((refused, pd));
    assert_eq!((write_ones(&other, remote)?, freed()), (OK, false));
    drop(grant);
    assert!(freed());
    assert_eq!(write_ones(&other, remote)?, WcStatus::REM_ACCESS_ERR);
    Ok(())
}

#[test]
fn forgetting_a_cq_an_exposure_or_a_grant_only_leaks() -> Result<()> {
    let attacks: [fn(&ProtectionDomain, Buffer) -> Result<()>; 3] = [
        |pd, buffer| {
            let Pair { mut cq, mut a, .. } = Pair::new(pd, &QpOptions::rc(), 2)?;
            a.recv.post(&mut cq, buffer)?;
            mem::forget(cq);
            Ok(())
        },
        |_, buffer| Ok(buffer.expose_writable().map(mem::forget)?),
        |pd, buffer| {
            buffer.expose_by_grant()?.grant(pd, 0..8, Access::REMOTE_WRITE).map(mem::forget)
        },
    ];
    for attack in attacks {
        let (pd, bytes) = (open()?, vec![0; 8]);
        let freed = is_freed(&bytes);
        attack(&pd, pd.register(bytes)?)?;
        drop(pd);
        assert!(!freed());
    }
    Ok(())
}
