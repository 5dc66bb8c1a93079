//! `ib-rdmacore` on stock libmlx5, where it does without that library's locks.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use connectx_stand_in::{Adapter, Side};
use ib_uverbs::codec::Opcode;
use ib_verbs::{Context, Device, QpChange, QpOptions, QpState, Receive, Result, WcStatus};
use ibkit_testing::require;
use mlx5::cqe::{Cqe, CqeOpcode, OpOwn, Scatter};

use crate::differential::stock;

fn open() -> Result<(Adapter, Context)> {
    let adapter = Adapter::new(false)?.with_thread_domains()?;
    let device = adapter.clone();
    Ok((
        adapter,
        Device::new("stand-in", "rdmacore", move || device.open(Side::Stock, &[])).open()?,
    ))
}

#[test]
fn the_first_queue_pairs_get_thread_domains_and_give_them_back() -> Result<()> {
    require!(stock(), Ok(()));
    let (adapter, context) = open()?;
    let (pd, mut cq) = (context.create_pd()?, context.create_cq(8)?);
    let mut make = |count| {
        (0..count).map(|_| pd.create_qp(&QpOptions::rc(), &mut cq)).collect::<Result<Vec<_>>>()
    };
    // A thread domain's queue pair names its own register to the kernel.
    let in_domains = || {
        let made = adapter.take_commands().into_iter().filter(|it| it.opcode == Opcode::CreateQp);
        made.filter(|it| it.fields.contains("BFREG_INDEX")).count()
    };
    let mut qps = make(20)?;
    assert_eq!(in_domains(), 16);
    qps.drain(..3);
    qps.extend(make(5)?);
    assert_eq!(in_domains(), 3);

    // A parent domain that was left would keep the library from freeing this one.
    drop((qps, cq, pd));
    assert!(adapter.take_commands().iter().any(|it| it.opcode == Opcode::DeallocPd));
    Ok(())
}

/// To destroy a queue pair, libmlx5 moves the CQEs of the others up over its own.
#[test]
fn a_poll_loses_nothing_while_another_thread_destroys_queue_pairs() -> Result<()> {
    const EACH: usize = 64;
    require!(stock(), Ok(()));
    let (adapter, context) = open()?;
    let (pd, mut cq) = (context.create_pd()?, context.create_cq(4 * EACH as u32)?);
    let options = QpOptions::rc().recv_depth(EACH as u32);
    let message =
        Cqe { op_own: OpOwn::new(CqeOpcode::RESP_SEND, Scatter::empty(), false), ..Cqe::default() };
    let (doomed, is_over) = (Mutex::new(None), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                drop(doomed.lock().unwrap().take());
            }
        });
        let rounds = (0..300).try_for_each(|round| {
            let mut qps = [pd.create_qp(&options, &mut cq)?, pd.create_qp(&options, &mut cq)?];
            qps.iter().try_for_each(|qp| qp.modify(&QpChange::to(QpState::INIT)))?;
            for (tag, side) in (0..2 * EACH as u64).zip([0, 1].into_iter().cycle()) {
                qps[side].recv.post(&mut cq, Receive::new(Default::default()).tag(tag))?;
                let qp = 2 * round + side;
                // SAFETY: the queue pair is live, and the other thread has none.
                unsafe {
                    adapter.complete(qp, adapter.take_receive(qp).unwrap().counter, None, message)
                };
            }
            let [_kept, other] = qps;
            *doomed.lock().unwrap() = Some(other);
            let mut kept = Vec::new();
            while cq.outstanding() > 0 {
                let ours = cq.poll()?.filter(|it| it.tag() % 2 == 0);
                kept.extend(ours.map(|it| (it.tag(), it.status())));
            }
            let expected = (0..EACH as u64).map(|it| (2 * it, WcStatus::SUCCESS));
            if !kept.iter().copied().eq(expected) {
                return Err(ib_verbs::Error::new(
                    ib_verbs::ErrorKind::Other,
                    format!("round {round} gave {kept:?}"),
                ));
            }
            while doomed.lock().unwrap().is_some() {}
            Ok(())
        });
        is_over.store(true, Relaxed);
        rounds
    })
}
