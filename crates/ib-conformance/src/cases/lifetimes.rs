//! Objects that are dropped while others use them. Where C gets `EBUSY`, here they live on.

use std::any::Any;
use std::fs;

use super::prelude::*;
use crate::subject::Driver;

pub(super) const CASES: &[Case] = &[
    // The context, PD, channel, send CQ and SRQ are all dropped, and the queue pair still receives.
    ("lifetime/destroy-in-use", |t| {
        t.needs_srq()?;
        leaves_nothing(t, |context| {
            let (pd, channel) = (context.create_pd()?, context.create_channel()?);
            let mut sends = context.create_cq_with(&CqOptions::new(1).channel(&channel))?;
            let mut receives = context.create_cq(1)?;
            let mut srq = pd.create_srq(1, 1, &mut receives)?;
            let b = srq.create_qp_on(&rc(), &mut sends, &mut receives)?;
            srq.post(&mut receives, pd.buffer(64)?)?;
            drop((context, pd, channel, sends, srq));

            let mut a = t.pd.create_connection(&rc())?;
            t.link(&a, &b)?;
            a.send.post(t.pd.register(b"still here".into())?)?;
            same_bytes("the message", &receives.wait(PATIENCE)?.finish()?, b"still here")
        })
    }),
    // The context, PD, MR, CQ, SRQ and QP go in each of their 720 orders, with work pending.
    ("lifetime/any-drop-order", |t| {
        t.needs_srq()?;
        // A kernel can take tens of milliseconds to close a context, so it gets a sample.
        let embedded = t.subject.driver == Driver::Embedded;
        for mut order in (0..720).step_by(if embedded { 1 } else { 65 }) {
            leaves_nothing(t, |context| {
                let mut objects = with_work_pending(t, context)?;
                while let count @ 1.. = objects.len() {
                    drop(objects.remove(order % count));
                    order /= count;
                }
                Ok(())
            })?;
        }
        Ok(())
    }),
    // The kernel refuses to destroy a queue pair that is still attached.
    ("lifetime/drop-while-in-a-group", |t| {
        needs(t.device.max_multicast_groups > 0, "the device has no multicast")?;
        leaves_nothing(t, |context| {
            let member = context.create_pd()?.create_connection(&t.ud()?)?;
            Ok(member.attach_multicast("ff12:401b:ffff::1".parse()?, Lid::MULTICAST_BASE)?)
        })
    }),
];

/// Where the queue pair is its own peer, one of its two sends finds a receive and the other waits.
fn with_work_pending(t: &Test, context: Context) -> Outcome<Vec<Box<dyn Any>>> {
    let (pd, mut cq) = (context.create_pd()?, context.create_cq(4)?);
    let mut srq = pd.create_srq(2, 1, &mut cq)?;
    let mut qp = srq.create_qp(&rc().rnr_retries(7), &mut cq)?;
    let mut peer = t.loop_back(&qp)?;
    if let Some(peer) = &mut peer {
        peer.recv.post_batch(&mut pd.buffers(2, 16)?.into_iter().map(Receive::new).collect())?;
    }
    let mut region = pd.buffer(64)?;
    srq.post(&mut cq, region.split_off(48)?)?;
    for at in [32, 16] {
        qp.send.post(&mut cq, region.split_off(at)?)?;
    }
    Ok(vec![
        Box::new(context),
        Box::new(pd),
        Box::new(region),
        Box::new(cq),
        Box::new(srq),
        Box::new((qp, peer)),
    ])
}

/// Runs `work` on a second context. An object that could not be destroyed would keep that open.
fn leaves_nothing(t: &Test, work: impl FnOnce(Context) -> Outcome) -> Outcome {
    t.own_process()?;
    let open_files = || Outcome::Ok(fs::read_dir("/proc/self/fd")?.count());
    let before = open_files()?;
    work(t.context.device().open()?)?;
    t.unlink();
    eventually("the number of open files", before, open_files)
}
