//! What a rig's code sees, and what a rig refuses. Nothing here depends on speed.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Duration;
use std::{env, mem, thread};

use ib_bench::{Fill, Options, Queues, Rig, Rings};
use ib_verbs::{Completion, ErrorKind, Payload, QpOptions, RemoteBuffer, Request, Result};
use ib_verbs::{WcOpcode, WcStatus};

const DEPTH: u32 = 8;
/// Many laps of every ring, and a last round that is short.
const CALLS: u64 = 101;
const REMOTE: RemoteBuffer = RemoteBuffer { address: 4096, len: 128, rkey: 1 };

fn options() -> Options {
    Options::default().depth(DEPTH)
}

fn rigs_with(options: Options) -> [Rig; 2] {
    [Rings::Mlx5, Rings::Ipath].map(|rings| Rig::new(&options.clone().rings(rings)).unwrap())
}

fn rigs() -> [Rig; 2] {
    rigs_with(options())
}

fn next(it: &mut Queues) -> Result<Completion> {
    Ok(it.cq.poll()?.expect("the CQ was filled"))
}

fn send(it: &mut Queues) -> Result<()> {
    let buffer = it.buffer()?;
    Ok(it.send.post(&mut it.cq, buffer)?)
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

#[track_caller]
fn assert_invalid<T: Debug>(outcome: Result<T>, text: &str) {
    assert_fails(outcome, ErrorKind::InvalidInput, text);
}

#[track_caller]
fn assert_works(rig: &mut Rig) {
    rig.time_posts(CALLS, 1, send).unwrap();
    let code = |it: &mut Queues| {
        assert_eq!(&next(it)?.finish()?[..], b"again");
        Ok(())
    };
    rig.time_polls(CALLS, Fill::receives(1, b"again"), code).unwrap();
}

#[test]
fn the_real_providers_drive_the_queues() {
    let provider = |rig: Rig| rig.pd().context().device().provider();
    assert_eq!(rigs().map(provider), ["mlx5", "ipath"]);
    assert_eq!(provider(Rig::new(&Options::default()).unwrap()), "mlx5");
}

#[test]
fn receives_hold_the_payload_and_the_immediate_data() {
    for mut rig in rigs() {
        // A ConnectX has up to 32 bytes in the CQE.
        for (len, immediate) in
            [0, 1, 32, 33, 64].into_iter().flat_map(|it| [(it, None), (it, Some(7))])
        {
            let (payload, mut tags) = (Vec::from_iter((1..=len).map(|n: u8| n + len)), Vec::new());
            let fill = Fill::receives(1, &payload);
            let code = |it: &mut Queues| {
                let completion = next(it)?;
                tags.push(completion.tag());
                assert_eq!(completion.opcode(), WcOpcode::RECV);
                assert_eq!(completion.qp_number(), it.recv.control().number());
                assert_eq!(
                    (completion.byte_len(), completion.immediate()),
                    (len.into(), immediate)
                );
                let mut message = completion.finish()?;
                assert_eq!(message[..], payload);
                // The next round must write it anew.
                message.fill(0);
                it.buffers.push(message);
                Ok(())
            };
            rig.time_polls(CALLS, immediate.map_or(fill, |it| fill.immediate(it)), code).unwrap();
            let depth = u64::from(DEPTH);
            assert_eq!(tags, Vec::from_iter((0..depth + CALLS).map(|n| n % depth)));
        }
    }
}

#[test]
fn sends_complete_in_batches_that_need_not_divide_the_depth() {
    for mut rig in rigs() {
        let mut count = 0;
        let code = |it: &mut Queues| {
            it.cq.poll_batch(3, |completion| {
                assert_eq!((completion.opcode(), completion.tag()), (WcOpcode::SEND, count % 6));
                assert_eq!(completion.finish().unwrap().len(), 64);
                count += 1;
            })
        };
        rig.time_polls(CALLS, Fill::sends(3), code).unwrap();
        assert_eq!(count, 3 * (2 + CALLS));
    }
}

#[test]
fn completions_have_the_chosen_status() {
    for mut rig in rigs() {
        for status in [WcStatus::WR_FLUSH_ERR, WcStatus::RETRY_EXC_ERR, WcStatus::GENERAL_ERR] {
            for fill in [Fill::sends(1), Fill::receives(1, b"lost").immediate(1)] {
                let code = |it: &mut Queues| {
                    assert_eq!(
                        next(it)?.finish().unwrap_err().kind(),
                        ErrorKind::Completion(status)
                    );
                    Ok(())
                };
                rig.time_polls(CALLS, fill.status(status), code).unwrap();
                assert_works(&mut rig);
            }
        }
    }
}

#[test]
fn every_sort_of_post_is_drained_and_none_completes_in_its_round() {
    let posts: [fn(&mut Queues) -> Result<Request<'static>>; 6] = [
        |it| Ok(Request::send(it.buffer()?).unsignalled()),
        |it| Ok(Request::send(it.buffer()?.chain(it.buffer()?))),
        |it| Ok(Request::send(it.send.control().pd().register(vec![1; 5])?)),
        |it| Ok(Request::write(it.buffer()?, REMOTE).immediate(1)),
        |it| Ok(Request::read(it.buffer()?, REMOTE)),
        |it| {
            let mut buffer = it.buffer()?;
            buffer.set_len(8).map(|()| Request::fetch_add(buffer, REMOTE, 1))
        },
    ];
    for mut rig in rigs_with(options().sges(2)) {
        for post in posts {
            let mut call = 0;
            let code = |it: &mut Queues| {
                assert_eq!(it.cq.outstanding(), 2 * call % DEPTH);
                assert!(it.buffers.iter().all(|it| it.segments().map(<[u8]>::len).eq([64])));
                let (request, buffer) = (post(it)?, it.buffer()?);
                it.send.post(&mut it.cq, request)?;
                it.recv.post(&mut it.cq, buffer)?;
                assert!(it.cq.poll()?.is_none());
                call += 1;
                Ok(())
            };
            rig.time_posts(CALLS, 2, code).unwrap();
        }
    }
}

#[test]
fn inline_sends_outlast_the_counters_of_a_connectx() {
    let mut rig = Rig::new(&Options::default().max_inline(200)).unwrap();
    let code = |it: &mut Queues| {
        Ok(it.send.post(&mut it.cq, Request::send(Payload::Inline(&[1; 200])))?)
    };
    rig.time_posts(20_000, 1, code).unwrap();
}

#[test]
fn a_poll_may_answer_and_post_its_receive_again() {
    for depth in [1, DEPTH, 100] {
        for mut rig in rigs_with(options().depth(depth)) {
            let code = |it: &mut Queues| {
                let (request, answer) = (next(it)?.finish()?, it.buffer()?);
                assert_eq!(&request[..], b"ping");
                it.recv.post(&mut it.cq, request)?;
                Ok(it.send.post(&mut it.cq, Request::send(answer).unsignalled())?)
            };
            rig.time_polls(CALLS, Fill::receives(1, b"ping"), code).unwrap();
        }
    }
}

#[test]
fn the_time_is_that_of_the_calls_asked_for() {
    const NAP: Duration = Duration::from_millis(1);
    for mut rig in rigs() {
        let code = |it: &mut Queues| {
            thread::sleep(NAP);
            it.cq.poll().inspect(|polled| assert!(polled.is_none()))
        };
        assert_eq!(rig.time_polls(0, Fill::nothing(), code).unwrap(), Duration::ZERO);
        assert!(rig.time_polls(20, Fill::nothing(), code).unwrap() >= 20 * NAP);
    }
}

#[test]
fn another_number_of_requests_than_was_stated_is_refused() {
    for mut rig in rigs() {
        let poll = |max| move |it: &mut Queues| it.cq.poll_batch(max, drop);
        assert_invalid(rig.time_polls(CALLS, Fill::sends(4), poll(3)), "polled 4, but polled 3");
        // The round's total would be right, with every other call finding nothing.
        assert_invalid(rig.time_polls(CALLS, Fill::sends(2), poll(4)), "polled 2, but polled 4");
        assert_invalid(rig.time_posts(CALLS, 2, send), "posted 2, but posted 1");
        assert_invalid(rig.time_posts(CALLS, 1, |it| send(it).and(send(it))), "but posted 2");
        assert_fails(
            rig.time_posts(1, 1, |it| (0..=DEPTH).try_for_each(|_| send(it))),
            ErrorKind::Full,
            "full",
        );

        let mut call = 0;
        let tires = |it: &mut Queues| {
            call += 1;
            if call == 50 { Ok(()) } else { send(it) }
        };
        assert_invalid(rig.time_posts(CALLS, 1, tires), "posted 8, but posted 7");
        assert_works(&mut rig);
    }
}

#[test]
fn what_no_round_could_do_is_refused() {
    for mut rig in rigs() {
        assert_invalid(rig.time_posts(1, DEPTH + 1, send), "9 requests, but the depth is 8");
        assert_invalid(rig.time_posts(1, 0, send), "at least one");
        assert_invalid(rig.time_polls(1, Fill::sends(u32::MAX), next), "the depth is 8");
        assert_invalid(rig.time_polls(1, Fill::receives(1, &[0; 65]), next), "65 bytes");
        assert_invalid(rig.time_polls(1, Fill::sends(1).immediate(1), next), "only receives");
        let hoard = |it: &mut Queues| (0..1000).try_for_each(|_| it.buffer().map(drop));
        assert_fails(rig.time_posts(1, 1, hoard), ErrorKind::Exhausted, "used up its buffers");
        assert_works(&mut rig);
    }
    let fatal = rigs()[0].time_polls(1, Fill::sends(1).status(WcStatus::FATAL_ERR), next);
    assert_fails(fatal, ErrorKind::Unsupported, "FATAL_ERR");
    for options in
        [options().depth(0), options().depth(u32::MAX), options().sges(0), options().buffer_len(0)]
    {
        assert_invalid(Rig::new(&options), "must be");
    }
}

#[test]
fn a_rig_outlives_a_panic_of_its_code() {
    for mut rig in rigs() {
        let code = |it: &mut Queues| send(it).map(|()| panic!("on purpose"));
        assert!(catch_unwind(AssertUnwindSafe(|| rig.time_posts::<()>(1, 1, code))).is_err());
        assert_works(&mut rig);
    }
}

#[test]
fn a_replaced_queue_is_refused() {
    let swaps: [fn(&mut Queues, &mut Queues); 4] = [
        |a, b| mem::swap(&mut a.send, &mut b.send),
        |a, b| mem::swap(&mut a.recv, &mut b.recv),
        |a, b| mem::swap(&mut a.cq, &mut b.cq),
        mem::swap,
    ];
    for swap in swaps {
        for (mut rig, mut other) in rigs().into_iter().zip(rigs()) {
            let outcome = rig.time_polls(1, Fill::receives(1, &[1; 64]), |ours| {
                let code = |theirs: &mut Queues| {
                    swap(ours, theirs);
                    Ok(())
                };
                assert_invalid(other.time_posts(1, 1, code), "replaced");
                Ok(())
            });
            assert_invalid(outcome, "replaced");
            drop(other);
            assert_invalid(rig.time_posts(1, 1, send), "replaced");
        }
    }
}

#[test]
fn the_context_makes_no_further_queues() {
    const TEXT: &str = "only the queues that it was set up with";
    for mut rig in rigs() {
        let pd = rig.pd().clone();
        let (context, sizes) = (pd.context(), QpOptions::rc().send_depth(DEPTH).recv_depth(DEPTH));
        let code = |it: &mut Queues| {
            assert_fails(context.create_cq(it.cq.capacity()), ErrorKind::Unsupported, TEXT);
            assert_fails(pd.create_qp(&sizes, &mut it.cq), ErrorKind::Unsupported, TEXT);
            assert_fails(pd.create_srq(DEPTH, 1, &mut it.cq), ErrorKind::Unsupported, TEXT);
            assert_fails(it.cq.resize(1000), ErrorKind::Unsupported, TEXT);
            let reopened =
                context.device().open().and_then(|again| again.create_cq(it.cq.capacity()));
            assert_fails(reopened, ErrorKind::Unsupported, TEXT);
            Ok(())
        };
        rig.time_polls(1, Fill::nothing(), code).unwrap();
        assert_works(&mut rig);
    }
    assert_eq!(
        rigs()[1].pd().context().create_channel().unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn code_that_waits_for_its_own_post_ends_the_process() {
    const CHILD: &str = "IB_BENCH_TEST_HANGS";
    if env::var_os(CHILD).is_some() {
        let mut rig = Rig::new(&options().timeout(Duration::from_millis(100))).unwrap();
        rig.time_posts(1, 1, |it| send(it).and(it.cq.wait(Duration::from_secs(60)))).unwrap();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.arg("waits_for_its_own_post").env(CHILD, "1").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("must not wait for its own posts"));
}
