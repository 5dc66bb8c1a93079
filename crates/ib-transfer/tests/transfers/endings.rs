//! Cancelling, timing out, dropping and forking, with transfers under way.

use std::hint::black_box;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

use ib_soft::Faults;
use ib_transfer::kind::Owned;
use ib_transfer::{Page, Pool, Region, Transfer};
use ib_verbs::{Error, ErrorKind, Result};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::rig::{Rig, WAIT, eventually, noise, waker};

const PAGE: usize = 4096;
const PAGES: usize = 64;

struct Slow {
    rig: Rig,
    source: Region,
    pool: Pool<Owned>,
}

impl Slow {
    /// Each request takes `delay`.
    fn new(delay: Duration) -> Result<Self> {
        let rig = Rig::new()?;
        let source = rig.there.region().readable().register(noise(PAGE))?;
        let pool = rig.here.region().allocate(PAGES * PAGE)?.into_pool(PAGE)?;
        rig.fabric.set_faults(&Faults::new().delay(delay..=delay))?;
        Ok(Self { rig, source, pool })
    }

    fn pull(&self, count: usize) -> Transfer<Page> {
        let pages = self.pool.try_take(count).unwrap().into_iter().map(|page| (page, 0));
        Transfer::read().pages(&self.source.remote(), pages)
    }
}

#[tokio::test]
async fn a_timeout_under_tokio_leaves_every_page_in_the_pool() -> Result<()> {
    let slow = Slow::new(Duration::from_millis(20))?;
    let pulls = Vec::from_iter((0..PAGES).map(|_| slow.rig.out.start(slow.pull(1))));
    for pull in pulls {
        let _ = tokio::time::timeout(Duration::ZERO, pull).await;
    }
    let pages = tokio::time::timeout(WAIT, slow.pool.take(PAGES)).await.unwrap()?;
    assert_eq!(pages.len(), PAGES);
    assert!(slow.rig.out.ended().is_none());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_share_a_peer_and_a_pool() -> Result<()> {
    let slow = Slow::new(Duration::from_micros(10))?;
    let task = |tag: u64| {
        let (peer, pool, remote) = (slow.rig.out.clone(), slow.pool.clone(), slow.source.remote());
        tokio::spawn(async move {
            let mut pages = pool.take(1 + tag as usize % 9).await?;
            pages.iter_mut().for_each(|page| page.fill(0));
            let pull = Transfer::read().pages(&remote, pages.into_iter().map(|it| (it, 0)));
            Result::<_>::Ok(
                peer.start(pull.notify(tag)).await?.iter().all(|it| it[..] == noise(PAGE)),
            )
        })
    };
    let tasks = Vec::from_iter((0..200).map(task));
    for (tag, task) in (0..200).rev().zip(tasks) {
        tokio::time::timeout(WAIT, slow.rig.back.landed(tag)).await.unwrap()?;
        assert!(task.await.unwrap()?);
    }
    Ok(())
}

#[test]
fn a_page_stays_out_for_as_long_as_a_request_may_fill_it() -> Result<()> {
    let slow = Slow::new(WAIT)?;
    let (dropped, timed_out) = (slow.rig.out.start(slow.pull(8)), slow.pull(8));
    drop(dropped);
    let (error, rest) =
        slow.rig.out.run(timed_out, Duration::from_millis(5)).unwrap_err().into_parts();
    assert_eq!(
        error.to_string(),
        "the transfer did not end within 5 ms; 0 of its 8 ranges are known to have arrived"
    );
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(
        rest.reclaim().wait(Duration::from_millis(5)).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    assert_eq!(slow.pool.available(), PAGES - 16);

    slow.rig.out.disconnect();
    assert!(slow.rig.out.lanes().iter().all(|lane| lane.failure.is_none()));
    eventually("the pages are back", || slow.pool.available() == PAGES);
    assert!(slow.pool.try_take(PAGES)?.iter().all(|page| page[..] == [0; PAGE]));
    Ok(())
}

#[test]
fn a_cancelled_transfer_posts_no_more_and_sends_no_notice() -> Result<()> {
    const LEN: usize = 64 << 20;
    let slow = Slow::new(Duration::from_millis(100))?;
    let sink = slow.rig.there.region().writable().allocate(LEN)?;
    let push =
        Transfer::write().pages(&sink.remote(), [(slow.rig.here.region().allocate(LEN)?, 0)]);
    let rest = slow.rig.out.start(push.notify(1)).cancel().unwrap_err().into_inner();
    assert_eq!(rest.reclaim().wait(WAIT)?[0].size(), LEN);
    let moved: u64 = slow.rig.out.lanes().iter().map(|it| it.bytes).sum();
    assert!((1..LEN as u64).contains(&moved), "{moved}");
    slow.rig.out.send(b"")?;
    slow.rig.back.recv().wait(WAIT)?;
    assert_eq!(
        slow.rig.back.landed(1).wait(Duration::ZERO).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    Ok(())
}

#[test]
fn a_transfer_goes_on_unattended_when_all_else_has_been_dropped() -> Result<()> {
    let slow = Slow::new(Duration::from_millis(1))?;
    let pull = slow.rig.out.start(slow.pull(PAGES).notify(1));
    let Slow { rig: Rig { here, out, there, back, .. }, pool, source } = slow;
    drop((here, out, there, pool));
    back.landed(1).wait(WAIT)?;
    assert!(pull.cancel()?.iter().all(|page| page[..] == source[..]));
    assert_eq!(back.recv().wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
    Ok(())
}

#[test]
fn forgetting_a_transfer_only_leaks_its_pages() -> Result<()> {
    let slow = Slow::new(Duration::from_millis(1))?;
    std::mem::forget(slow.rig.out.start(slow.pull(8).notify(1)));
    slow.rig.back.landed(1).wait(WAIT)?;
    assert_eq!(slow.pool.available(), PAGES - 8);
    assert_eq!(slow.pool.into_region().unwrap_err().kind(), ErrorKind::Busy);
    Ok(())
}

/// With a delay, the domain's thread may see a flushed receive before the request that failed.
#[test]
fn a_dropped_region_is_refused_and_named() -> Result<()> {
    for round in 0..20 {
        let slow = Slow::new(Duration::from_millis(round % 2))?;
        let pull = slow.pull(4);
        drop(slow.source);
        let error = Error::from(slow.rig.out.run(pull, WAIT).unwrap_err());
        assert!(
            error.kind() == ErrorKind::PermissionDenied
                && error.to_string().contains("dropped the region"),
            "{error}"
        );
        eventually("the pages are back", || slow.pool.available() == PAGES);
    }
    Ok(())
}

#[test]
fn a_panic_in_an_owners_drop_or_a_waker_does_not_stop_the_domain() -> Result<()> {
    struct Panics(Vec<u8>, mpsc::Sender<()>);
    impl AsMut<[u8]> for Panics {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Panics {
        fn drop(&mut self) {
            self.1.send(()).unwrap();
            resume_unwind(Box::new(()));
        }
    }
    let (slow, (tell, told)) = (Slow::new(Duration::from_millis(20))?, mpsc::channel());
    let owner = slow
        .rig
        .here
        .region()
        .register(Panics(vec![0; PAGE], tell.clone()))
        .map_err(Error::from)?;
    drop(slow.rig.out.start(Transfer::read().pages(&slow.source.remote(), [(owner, 0)])));
    told.recv_timeout(WAIT).unwrap();

    let panics = waker(move || drop(Panics(Vec::new(), tell.clone())));
    let mut pull = slow.rig.out.start(slow.pull(1));
    if Pin::new(&mut pull).poll(&mut Context::from_waker(&panics)).is_pending() {
        told.recv_timeout(WAIT).unwrap();
    }
    let _unattended = slow.rig.out.start(slow.pull(8).notify(1));
    slow.rig.back.landed(1).wait(WAIT)
}

#[test]
fn a_waker_that_is_replaced_may_own_a_transfer_or_a_page() -> Result<()> {
    let slow = Slow::new(WAIT)?;
    let owning = || {
        let owned = (slow.rig.out.start(slow.pull(1)), slow.pool.try_take(1).unwrap());
        waker(move || _ = black_box(&owned))
    };
    let (wakers, mut pull) = ([(); 3].map(|()| owning()), slow.rig.out.start(slow.pull(1)));
    let (mut message, mut pages) = (slow.rig.out.recv(), slow.pool.take(PAGES));
    for wakers in [wakers, [(); 3].map(|()| Waker::noop().clone())] {
        let [first, second, third] = &mut wakers.each_ref().map(Context::from_waker);
        assert!(Pin::new(&mut pull).poll(first).is_pending());
        assert!(Pin::new(&mut message).poll(second).is_pending());
        assert!(Pin::new(&mut pages).poll(third).is_pending());
    }
    assert_eq!(slow.pool.available(), PAGES - 4);
    Ok(())
}

#[test]
fn a_forked_child_is_kept_out_and_disturbs_nothing() -> Result<()> {
    let slow = Slow::new(Duration::from_millis(5))?;
    let (pending, unstarted) = (slow.rig.out.start(slow.pull(8)), slow.pull(8));
    // SAFETY: the child reads no inherited page, and leaves by `_exit`.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let kinds = [
            pending.wait(WAIT).err().map(|it| it.kind()),
            slow.rig.out.run(unstarted, WAIT).err().map(|it| it.kind()),
            slow.rig.out.recv().wait(WAIT).err().map(|it| it.kind()),
            slow.pool.try_take(1).err().map(|it| it.kind()),
            slow.rig.here.region().allocate(8).err().map(|it| it.kind()),
        ];
        drop(slow);
        // SAFETY: it runs none of the parent's handlers.
        unsafe { nix::libc::_exit((kinds != [Some(ErrorKind::Forked); 5]).into()) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    assert!(pending.wait(WAIT)?.iter().all(|page| page[..] == slow.source[..]));
    slow.rig.out.run(unstarted, WAIT)?;
    Ok(())
}
