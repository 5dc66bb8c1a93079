//! Every request completes once, and no queue overflows.

use ib_verbs::{ErrorKind, QpOptions, Receive, RemoteBuffer, Request, WcOpcode, WcStatus};

use crate::rig::*;

#[test]
fn each_completion_appears_exactly_once_while_the_rings_wrap() {
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } =
            Pair::new(pd, &QpOptions::rc().send_depth(3).recv_depth(3), 7)?;
        let (mut buffers, mut next) = (pd.buffers(6, 8)?, 0u64);
        for round in 0..300 {
            let tags = next..next + 2 * (1 + round % 3);
            for tag in tags.clone().step_by(2) {
                let mut message = buffers.pop().unwrap();
                message.copy_from(&tag.to_ne_bytes())?;
                b.recv.post(&mut cq, Receive::new(buffers.pop().unwrap()).tag(tag))?;
                a.send.post(&mut cq, Request::send(message).tag(tag + 1))?;
            }
            let mut seen = Vec::new();
            for completion in drain(&mut cq)? {
                seen.push(completion.tag());
                buffers.push(completion.finish()?);
                assert_eq!(
                    buffers[buffers.len() - 1][..],
                    (seen[seen.len() - 1] & !1).to_ne_bytes()
                );
            }
            seen.sort_unstable();
            assert!(seen.into_iter().eq(tags.clone()));
            next = tags.end;
        }
        Ok(())
    });
}

#[test]
fn of_a_batch_of_12_where_8_fit_4_come_back_and_nothing_is_sent_twice() {
    each_way(|pd| {
        let mut a = pd.create_connection(&QpOptions::rc().send_depth(8))?;
        let mut b = pd.create_connection(&QpOptions::rc().recv_depth(16))?;
        connect(&a, &b)?;
        let mut receives: Vec<Receive> = pd.buffers(20, 1)?.into_iter().map(Into::into).collect();
        assert_eq!((b.recv.post_batch(&mut receives)?, receives.len()), (16, 4));
        assert_eq!(b.recv.post_batch(&mut receives).unwrap_err().kind(), ErrorKind::Full);

        let mut sends: Vec<_> =
            (0..12).map(|n| Request::send(pd.register(vec![n]).unwrap())).collect();
        assert_eq!((a.send.post_batch(&mut sends)?, sends.len()), (8, 4));
        assert_eq!(a.send.post_batch(&mut sends).unwrap_err().kind(), ErrorKind::Full);
        (0..8).try_for_each(|_| a.send.wait(PATIENCE).map(drop))?;
        assert_eq!((a.send.post_batch(&mut sends)?, a.send.post_batch(&mut sends)?), (4, 0));
        (0..4).try_for_each(|_| a.send.wait(PATIENCE).map(drop))?;

        let mut arrived = Vec::new();
        while b.recv.poll_batch(5, |completion| arrived.push(completion.finish().unwrap()[0]))? > 0
        {
        }
        assert!(arrived.into_iter().eq(0..12));
        Ok(())
    });
}

#[test]
fn two_qps_on_a_cq_of_2_are_full_until_polled_and_all_12_writes_complete() {
    each_way(|pd| {
        let Pair { mut cq, a, b } = Pair::new(pd, &QpOptions::rc(), 2)?;
        let (mut qps, window) = ([a, b], pd.buffer(12)?.expose_writable()?);
        let (mut done, mut refusals) = (Vec::new(), 0);
        for n in 0..12 {
            let mut request =
                Request::write(pd.register(vec![n + 1])?, window.remote().slice(u64::from(n)..)?)
                    .tag(n.into());
            while let Err(refused) = qps[usize::from(n % 2)].send.post(&mut cq, request) {
                assert!(
                    refused.kind() == ErrorKind::Full
                        && refused.to_string().contains("CQ is full at 2")
                );
                (request, refusals) = (refused.into_inner(), refusals + 1);
                done.extend(outcomes(&mut cq)?);
            }
        }
        done.extend(outcomes(&mut cq)?);
        done.sort_unstable_by_key(|(tag, _)| *tag);
        assert!(done.into_iter().eq((0..12).map(|tag| (tag, OK))) && refusals == 5);
        assert!(window.revoke()?.iter().copied().eq(1..=12));
        Ok(())
    });
}

#[test]
fn when_the_third_of_six_fails_every_buffer_returns_once() {
    for signalled in [true, false] {
        each_way(|pd| {
            let Pair { mut cq, mut a, b: _b } = Pair::new(pd, &QpOptions::rc(), 8)?;
            let window = pd.buffer(8)?.expose_writable()?;
            let write = |tag: u64| {
                let rkey = window.remote().rkey ^ u32::from(tag == 2);
                let write = Request::write(
                    pd.register(vec![tag as u8]).unwrap(),
                    RemoteBuffer { rkey, ..window.remote() },
                );
                if signalled { write.tag(tag) } else { write.tag(tag).unsignalled() }
            };
            assert_eq!(a.send.post_batch(&mut cq, &mut (0..6).map(write).collect())?, 6);
            let expected = [OK, OK, WcStatus::REM_ACCESS_ERR, FLUSHED, FLUSHED, FLUSHED];
            for ((tag, status), completion) in (0..).zip(expected).zip(drain(&mut cq)?) {
                assert_eq!((completion.tag(), completion.status()), (tag, status));
                assert_eq!(
                    (completion.opcode(), completion.qp_number()),
                    (WcOpcode::RDMA_WRITE, a.number())
                );
                let buffer = completion.finish().unwrap_or_else(|failure| {
                    assert_eq!(failure.kind(), ErrorKind::Completion(status));
                    failure.into_inner()
                });
                assert_eq!(buffer[..], [tag as u8]);
            }
            Ok(())
        });
    }
}

#[test]
fn a_write_with_a_wrong_rkey_yields_its_buffer_only_through_an_error() {
    each_way(|pd| {
        let Pair { mut cq, mut a, b: _b } = Pair::new(pd, &QpOptions::rc(), 1)?;
        let window = pd.buffer(8)?.expose_writable()?;
        let stale = window.remote();
        let untouched = window.revoke()?;
        a.send.post(&mut cq, Request::write(pd.register(vec![1; 8])?, stale))?;
        let failure = cq.wait(PATIENCE)?.finish().unwrap_err();
        assert!(
            failure.to_string().starts_with("the write failed: the peer refused access"),
            "{failure}"
        );
        assert_eq!((&failure.into_inner()[..], &untouched[..]), (&[1; 8][..], &[0; 8][..]));
        Ok(())
    });
}

#[test]
fn unsignalled_sends_alone_never_wedge_a_queue() {
    each_way(|pd| {
        let Pair { mut cq, mut a, b: _b } = Pair::new(pd, &QpOptions::rc().send_depth(8), 64)?;
        let window = pd.buffer(8)?.expose_writable()?;
        let mut free = pd.buffers(8, 8)?;
        for tag in 0..100 {
            let buffer = free
                .pop()
                .map_or_else(|| Ok::<_, ib_verbs::Error>(cq.wait(PATIENCE)?.finish()?), Ok)?;
            a.send.post(&mut cq, Request::write(buffer, window.remote()).tag(tag).unsignalled())?;
        }
        assert!(outcomes(&mut cq)?.into_iter().eq((92..100).map(|tag| (tag, OK))));
        Ok(())
    });
}

#[test]
fn a_receive_leaves_the_last_entry_to_the_send_that_must_release_the_others() {
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } = Pair::new(pd, &QpOptions::rc(), 3)?;
        let window = pd.buffer(8)?.expose_writable()?;
        let write = || Request::write(pd.buffer(8).unwrap(), window.remote()).unsignalled();
        a.send.post(&mut cq, write())?;
        b.recv.post(&mut cq, pd.buffer(8)?)?;
        assert!(cq.resize(2).is_err());
        let refused = b.recv.post(&mut cq, pd.buffer(8)?).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Full);
        a.send.post(&mut cq, write())?;
        (0..2).try_for_each(|_| cq.wait(PATIENCE).map(drop))?;
        b.recv.post(&mut cq, refused.into_inner())?;
        Ok(b.recv.post(&mut cq, pd.buffer(8)?)?)
    });
}

#[test]
fn resizing_keeps_what_is_outstanding_and_changes_the_room() {
    each_way(|pd| {
        let mut cq = pd.context().create_cq(4)?;
        let mut srq = pd.create_srq(2, 1, &mut cq)?;
        let (mut a, b) =
            (pd.create_qp(&QpOptions::rc(), &mut cq)?, srq.create_qp(&QpOptions::rc(), &mut cq)?);
        connect(&a, &b)?;
        let receive = |tag| Receive::new(pd.buffer(8).unwrap()).tag(tag);
        let mut receives: Vec<_> = (0..6).map(receive).collect();
        assert_eq!(srq.post_batch(&mut cq, &mut receives)?, 2);
        a.send.post(&mut cq, Request::send(pd.buffer(1)?).tag(100))?;
        assert!(
            srq.resize(&mut cq, 1).unwrap_err().to_string().contains("the 2 requests outstanding")
        );
        assert!(cq.resize(2).unwrap_err().to_string().contains("the 3 requests outstanding"));

        srq.resize(&mut cq, 6)?;
        assert_eq!(srq.post_batch(&mut cq, &mut receives)?, 1);
        cq.resize(12)?;
        assert_eq!(srq.post_batch(&mut cq, &mut receives)?, 3);
        (101..106).try_for_each(|tag| {
            a.send.post(&mut cq, Request::send(pd.buffer(1).unwrap()).tag(tag))
        })?;
        let received = outcomes(&mut cq)?.into_iter().filter(|(tag, _)| *tag < 100);
        assert!(received.eq((0..6).map(|tag| (tag, OK))));

        cq.resize(1)?;
        assert_eq!(srq.post_batch(&mut cq, &mut (0..2).map(receive).collect())?, 1);
        Ok(())
    });
}

#[test]
fn the_halves_of_a_connection_work_on_two_threads() {
    each_way(|pd| {
        let connection = pd.create_connection(&QpOptions::rc())?;
        connection.connect(&connection.address()?)?;
        let ((mut sender, mut receiver), mut buffers) = (connection.split(), pd.buffers(2, 1)?);
        let (mut out, mut into) = (buffers.remove(0), buffers.remove(0));
        let sending = std::thread::spawn(move || -> ib_verbs::Result<()> {
            for n in 0..100 {
                out[0] = n;
                sender.post(out)?;
                out = sender.wait(PATIENCE)?.finish()?;
            }
            Ok(())
        });
        for n in 0..100 {
            receiver.post(into)?;
            into = receiver.wait(PATIENCE)?.finish()?;
            assert_eq!(into[..], [n]);
        }
        sending.join().unwrap()
    });
}

#[test]
fn a_refusal_names_the_cq_when_another_queue_has_filled_it() {
    each_way(|pd| {
        let options = QpOptions::rc().send_depth(4).recv_depth(4);
        let Pair { mut cq, mut a, b: _b } = Pair::new(pd, &options, 4)?;
        (0..4).try_for_each(|_| a.recv.post(&mut cq, pd.buffer(1).unwrap()))?;
        let (send, receive) =
            (a.send.post(&mut cq, pd.buffer(1)?), a.recv.post(&mut cq, pd.buffer(1)?));
        assert!(send.unwrap_err().to_string().contains("the CQ is full at 4"));
        assert!(receive.unwrap_err().to_string().contains("the queue is full at 4"));
        Ok(())
    });
}
