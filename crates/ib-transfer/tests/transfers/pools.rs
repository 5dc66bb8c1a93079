//! Taking and returning pages.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use ib_transfer::{Domain, Pool};
use ib_verbs::{ErrorKind, Result};

use crate::rig::WAIT;

fn pool(pages: usize) -> Result<Pool> {
    let domain = Domain::open("test", &ib_soft::Fabric::private()?.devices())?;
    Ok(domain.region().register(vec![0u8; pages * 100 + 99])?.into_pool(100)?)
}

#[test]
fn pages_do_not_overlap_and_make_the_owner_whole_again() -> Result<()> {
    let pool = pool(5)?;
    let mut pages = pool.try_take(5)?;
    (1..).zip(&mut pages).for_each(|(n, page)| page.fill(n));
    assert_eq!(pool.try_take(1).unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(
        pool.take(6).wait(WAIT).unwrap_err().to_string(),
        "6 pages were asked of a pool of 5"
    );
    let pool = pool.into_region().unwrap_err().into_inner();
    drop(pages);
    let bytes: Vec<u8> = pool.into_region()?.into_owner()?;
    assert!(
        bytes.chunks(100).zip([1, 2, 3, 4, 5, 0]).all(|(page, n)| page.iter().all(|it| *it == n))
    );
    Ok(())
}

#[test]
fn a_pool_needs_a_page() -> Result<()> {
    let mut region = pool(1)?.into_region()?;
    for page_len in [0, 200] {
        let failure = region.into_pool(page_len).unwrap_err();
        assert_eq!(
            failure.to_string(),
            format!("pages of {page_len} bytes make no pool of a region of 199")
        );
        region = failure.into_inner();
    }
    Ok(())
}

#[test]
fn a_large_request_is_not_passed_by_small_ones() -> Result<()> {
    let (pool, cx) = (pool(4)?, &mut Context::from_waker(Waker::noop()));
    let held = pool.try_take(2)?;
    let (mut large, mut small) = (Box::pin(pool.take(4)), pin!(pool.take(1)));
    assert!(large.as_mut().poll(cx).is_pending() && small.as_mut().poll(cx).is_pending());
    assert_eq!(pool.try_take(1).unwrap_err().kind(), ErrorKind::Full);
    drop(held);
    assert!(small.as_mut().poll(cx).is_pending());
    // One that gives up lets the next go on.
    drop(large);
    assert!(matches!(small.poll(cx), Poll::Ready(Ok(_))));
    Ok(())
}

#[test]
fn threads_that_wait_and_give_up_share_every_page() -> Result<()> {
    let pool = pool(8)?;
    let work = |id: u8| {
        let mut random = fastrand::Rng::with_seed(id.into());
        for _ in 0..1000 {
            let limit = if random.bool() { WAIT } else { Duration::from_micros(random.u64(..100)) };
            match pool.take(random.usize(..=8)).wait(limit) {
                Ok(mut pages) => {
                    pages.iter_mut().for_each(|page| page.fill(id));
                    thread::yield_now();
                    assert!(pages.iter().all(|page| page[..] == [id; 100]));
                }
                Err(error) => assert!(limit != WAIT, "{error}"),
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|id| _ = scope.spawn(move || work(id))));
    assert_eq!(pool.available(), 8);
    Ok(())
}
