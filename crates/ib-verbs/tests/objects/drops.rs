//! Dropping and forgetting, with work pending.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use ib_provider::uverbs::{Channel, EventFile};
use ib_soft::Fabric;
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::codec::{AbiVersion, Decoder, Opcode};
use ib_verbs::{
    Context, CqOptions, Device, Error, ErrorKind, GidEntry, QpOptions, Receive, Request, Result,
};

use crate::allocations::is_freed;
use crate::rig::*;

/// The embedded device's file, with a count of live objects and destroys that can be made to fail.
struct Watched {
    file: Arc<dyn Channel>,
    live: AtomicI32,
    stuck: Option<Opcode>,
    went_wrong: AtomicBool,
}

// SAFETY: it passes everything on, or fails a destroy without doing it.
unsafe impl Channel for Watched {
    fn version(&self) -> AbiVersion {
        self.file.version()
    }

    fn driver_version(&self) -> u32 {
        self.file.driver_version()
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        use Opcode::*;
        let opcode = Decoder::new(self.version()).decode(bytes)?.opcode();
        if Some(opcode) == self.stuck {
            return Err(Error::new(ErrorKind::Busy, "stuck"));
        }
        // SAFETY: the contract is the same.
        unsafe { self.file.command(bytes) }
            .inspect_err(|_| self.went_wrong.store(true, Relaxed))?;
        match opcode {
            AllocPd | RegMr | CreateCq | CreateQp | CreateSrq => self.live.fetch_add(1, Relaxed),
            DeallocPd | DeregMr | DestroyCq | DestroyQp | DestroySrq => {
                self.live.fetch_sub(1, Relaxed)
            }
            _ => 0,
        };
        Ok(())
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.file.map(offset, len)
    }

    unsafe fn adopt(&self, fd: i32) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the contract is the same.
        unsafe { self.file.adopt(fd) }
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.file.gids(port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.file.pkeys(port)
    }
}

impl Watched {
    fn open(fabric: &Fabric, stuck: Option<Opcode>) -> Result<(Context, Arc<Self>)> {
        let watched = Arc::new(Self {
            file: fabric.channel()?,
            live: 0.into(),
            stuck,
            went_wrong: false.into(),
        });
        let channel = watched.clone();
        // SAFETY: it is the embedded device, opened once.
        let device =
            Device::new("watched", ipath::NAME, move || unsafe { ipath::open(channel.clone()) });
        Ok((device.open()?, watched))
    }
}

#[test]
fn every_order_of_drops_with_work_pending_leaves_no_object() -> Result<()> {
    ibkit_testing::require!(ibkit_testing::needs::slow(), Ok(()));
    let fabric = Fabric::private()?;
    for order in 0..5040 {
        let (context, watched) = Watched::open(&fabric, None)?;
        let pd = context.create_pd()?;
        let mut cq = context.create_cq(8)?;
        let mut srq = pd.create_srq(2, 1, &mut cq)?;
        let (mut a, mut b) =
            (pd.create_qp(&QpOptions::rc(), &mut cq)?, srq.create_qp(&QpOptions::rc(), &mut cq)?);
        connect(&a, &b)?;
        let mut memory = pd.buffer(64)?;
        srq.post(&mut cq, memory.split_off(56)?)?;
        srq.post(&mut cq, memory.split_off(48)?)?;
        // One send completes and is not polled; the other waits for a receive for ever.
        a.send.post(&mut cq, memory.split_off(40)?)?;
        b.send.post(&mut cq, memory.split_off(32)?)?;

        let mut objects: Vec<Box<dyn Any>> = vec![
            Box::new(context),
            Box::new(pd),
            Box::new(memory),
            Box::new(cq),
            Box::new(srq),
            Box::new(a),
            Box::new(b),
        ];
        let mut digits = order;
        for left in (1..=objects.len()).rev() {
            drop(objects.remove(digits % left));
            digits /= left;
        }
        assert_eq!(
            (watched.live.load(Relaxed), watched.went_wrong.load(Relaxed)),
            (0, false),
            "order {order}"
        );
        assert_eq!(Arc::strong_count(&watched), 1, "order {order} left the context open");
    }
    Ok(())
}

#[test]
fn a_posted_buffer_outlives_its_cq_and_is_freed_with_the_queue_pair() -> Result<()> {
    let pd = open()?;
    let mut sender = pd.create_connection(&QpOptions::rc())?;
    let mut cq = pd.context().create_cq(1)?;
    let mut receiver = pd.create_qp(&QpOptions::rc(), &mut cq)?;
    connect(&sender, &receiver)?;
    let memory = vec![0; 8];
    let freed = is_freed(&memory);
    receiver.recv.post(&mut cq, pd.register(memory)?)?;
    drop(cq);

    sender.send.post(pd.buffer(8)?)?;
    sender.send.wait(PATIENCE)?.finish()?;
    assert!(!freed());
    drop(receiver);
    assert!(freed());
    Ok(())
}

#[test]
fn forgetting_a_queue_pair_only_leaks() -> Result<()> {
    let pd = open()?;
    let Pair { mut cq, a, mut b } = Pair::new(&pd, &QpOptions::rc(), 2)?;
    let memory = vec![0; 8];
    let freed = is_freed(&memory);
    b.recv.post(&mut cq, pd.register(memory)?)?;
    std::mem::forget(b);
    drop((cq, a, pd));
    assert!(!freed());
    Ok(())
}

#[test]
fn memory_leaks_when_the_device_cannot_be_shown_to_be_done_with_it() -> Result<()> {
    for (stuck, leaks) in
        [(None, false), (Some(Opcode::DestroyQp), true), (Some(Opcode::DeregMr), true)]
    {
        let pd = Watched::open(&Fabric::private()?, stuck)?.0.create_pd()?;
        let mut connection = pd.create_connection(&QpOptions::rc())?;
        let memory = vec![0; 8];
        let freed = is_freed(&memory);
        connection.recv.post(pd.register(memory)?)?;
        drop((connection, pd));
        assert_eq!(freed(), !leaks, "{stuck:?}");
    }
    Ok(())
}

#[test]
fn a_dropped_qps_requests_come_back_in_order_after_its_real_completions() {
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } = Pair::new(pd, &QpOptions::rc(), 16)?;
        let window = pd.buffer(8)?.expose_writable()?;
        (1..=3).try_for_each(|tag| {
            b.recv.post(&mut cq, Receive::new(pd.buffer(8).unwrap()).tag(tag))
        })?;
        a.send.post(&mut cq, Request::send(pd.buffer(8)?).tag(10))?;
        // Once the send has completed, so has the first receive; one of the two stays unpolled.
        let first = cq.wait(PATIENCE)?.tag();
        b.send
            .post(&mut cq, Request::write(pd.buffer(8)?, window.remote()).tag(4).unsignalled())?;
        b.send.post(&mut cq, Request::send(pd.buffer(8)?).tag(5))?;
        drop(b);

        let mut rest = outcomes(&mut cq)?;
        assert!(first == 1 && rest.contains(&(10, OK)));
        rest.retain(|(tag, _)| *tag != 10);
        rest.sort_by_key(|(tag, _)| *tag >= 4);
        let write = rest[2].1;
        assert!([OK, FLUSHED].contains(&write));
        assert_eq!(rest, [(2, FLUSHED), (3, FLUSHED), (4, write), (5, FLUSHED)]);
        Ok(())
    });
}

#[test]
fn an_srqs_receives_come_back_once_it_and_its_qps_are_gone() {
    each_way(|pd| {
        let mut cq = pd.context().create_cq(4)?;
        for _ in 0..3 {
            let mut srq = pd.create_srq(4, 1, &mut cq)?;
            let qp = srq.create_qp(&QpOptions::rc(), &mut cq)?;
            (0..4).try_for_each(|tag| {
                srq.post(&mut cq, Receive::new(pd.buffer(8).unwrap()).tag(tag))
            })?;
            drop(srq);
            assert!(cq.poll()?.is_none());
            drop(qp);
            assert_eq!(outcomes(&mut cq)?, [0, 1, 2, 3].map(|tag| (tag, FLUSHED)));
        }
        Ok(())
    });
}

#[test]
fn dropping_a_qp_wakes_the_thread_that_sleeps_on_its_cq() -> Result<()> {
    let pd = open()?;
    let mut cq =
        pd.context().create_cq_with(&CqOptions::new(1).channel(&pd.context().create_channel()?))?;
    let mut qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
    qp.recv.post(&mut cq, pd.buffer(8)?)?;
    let sleeper =
        std::thread::spawn(move || cq.wait(Duration::MAX).map(|completion| completion.status()));
    std::thread::sleep(Duration::from_millis(100));
    drop(qp);
    assert_eq!(sleeper.join().unwrap()?, FLUSHED);
    Ok(())
}
