//! The lifetimes of memory windows, and rxe's faults with them. `ibkit check` has their data path.

use std::any::Any;

use anyhow::Result;
use ibkit::raw::{self, Operation, SendRequest};
use ibkit::{Access, ErrorKind, MwType, QpOptions, RemoteBuffer, Request, WcStatus};

use crate::rig::*;

/// The objects of `rxe0` that the kernel counts, and the pages that this process has pinned.
fn in_use() -> Result<(String, String)> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let pinned = status.lines().find(|line| line.starts_with("VmPin:"));
    Ok((shell("rdma resource show rxe0")?, pinned.unwrap().into()))
}

#[test]
fn a_bound_window_can_be_dropped_in_any_order() -> Result<()> {
    const ORDERS: [[usize; 3]; 6] =
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

    in_guests(|| {
        for provider in ON_RXE {
            let pd = open("rxe0", provider)?.create_pd()?;
            let before = in_use()?;
            for kind in [MwType::TYPE_1, MwType::TYPE_2] {
                for order in ORDERS {
                    let mut links = connected(&pd, &QpOptions::rc())?;
                    let memory = pd.buffer(64)?.expose_by_window()?;
                    let mut window = memory.window(kind)?;
                    links[0].send.bind(&mut window, 0..8, Access::REMOTE_WRITE, 0)?;
                    links[0].send.wait(PATIENCE)?.finish()?;
                    assert!(order != ORDERS[0] || in_use()? != before, "the count sees nothing");

                    let parts: [Box<dyn Any>; 3] =
                        [Box::new(links), Box::new(memory), Box::new(window)];
                    let mut parts = parts.map(Some);
                    order.into_iter().for_each(|next| parts[next] = None);
                }
            }
            assert_eq!(in_use()?, before);
        }
        Ok(())
    })
}

#[test]
fn a_device_without_windows_says_so_and_returns_the_buffer() -> Result<()> {
    in_guests(|| {
        for provider in ["ipath", "rdmacore"] {
            let pd = open("rvt_qib", provider)?.create_pd()?;
            let (error, buffer) = pd.buffer(64)?.expose_by_window().unwrap_err().into_parts();
            assert_eq!((error.kind(), buffer.len()), (ErrorKind::Unsupported, 64));
            let window = raw::MemoryWindow::new(&pd, MwType::TYPE_2);
            refused(window, ErrorKind::Unsupported, &["no memory windows"]);
        }
        Ok(())
    })
}

const WRITE: Access = Access::REMOTE_WRITE;

fn each_provider_and_kind() -> impl Iterator<Item = (&'static str, MwType)> {
    ON_RXE.into_iter().flat_map(|provider| [(provider, MwType::TYPE_1), (provider, MwType::TYPE_2)])
}

#[test]
fn a_window_opens_only_its_range() -> Result<()> {
    in_guests(|| {
        for (provider, kind) in each_provider_and_kind() {
            let pd = open("rxe0", provider)?.create_pd()?;
            let [mut owner, mut peer] = connected(&pd, &QpOptions::rc())?;
            let memory = pd.buffer(4)?.expose_by_window()?;
            let mut window = memory.window(kind)?;
            let remote = owner.send.bind(&mut window, 1..3, WRITE, 0)?;
            owner.send.wait(PATIENCE)?.finish()?;
            for (offset, status) in [(1, WcStatus::SUCCESS), (2, WcStatus::REM_ACCESS_ERR)] {
                let target = RemoteBuffer { address: remote.address + offset, ..remote };
                peer.send.post(Request::write(pd.register(vec![1])?, target))?;
                assert_eq!(peer.send.wait(PATIENCE)?.status(), status);
            }
            drop(window);
            assert_eq!(memory.revoke()?[..], [0, 0, 1, 0]);
        }
        Ok(())
    })
}

#[test]
fn binds_behind_a_send_that_is_retried_succeed() -> Result<()> {
    in_guests(|| {
        for (provider, kind) in each_provider_and_kind() {
            let pd = open("rxe0", provider)?.create_pd()?;
            let before = in_use()?;
            let [mut owner, mut peer] = connected(&pd, &QpOptions::rc())?;
            let memory = pd.buffer(4)?.expose_by_window()?;
            let mut window = memory.window(kind)?;
            // The peer has no receive yet.
            owner.send.post(Request::send(pd.buffer(1)?).tag(0))?;
            let old = owner.send.bind(&mut window, 0..2, WRITE, 1)?;
            owner.send.unbind(&mut window, 2)?;
            let new = owner.send.bind(&mut window, 2..4, WRITE, 3)?;
            assert_eq!(owner.send.cq().outstanding(), 4);
            std::thread::sleep(std::time::Duration::from_millis(100));
            peer.recv.post(pd.buffer(1)?)?;
            for tag in 0..4 {
                let done = owner.send.wait(PATIENCE)?;
                assert_eq!((done.tag(), done.status()), (tag, WcStatus::SUCCESS));
            }
            assert!(owner.send.poll()?.is_none() && owner.send.cq().outstanding() == 0);
            for (target, status) in [(new, WcStatus::SUCCESS), (old, WcStatus::REM_ACCESS_ERR)] {
                peer.send.post(Request::write(pd.register(vec![1, 2])?, target))?;
                assert_eq!(peer.send.wait(PATIENCE)?.status(), status);
            }
            drop(window);
            assert_eq!(memory.revoke()?[..], [0, 0, 1, 2]);
            drop((owner, peer));
            assert_eq!(in_use()?, before);
        }
        Ok(())
    })
}

#[test]
fn a_window_that_the_peer_has_closed_is_unbound_and_bound_again() -> Result<()> {
    in_guests(|| {
        for provider in ON_RXE {
            let (pd, mut cq, mut peer) = raw_qp("rxe0", provider)?;
            let mut owner = pd.create_connection(&QpOptions::rc())?;
            owner.connect(&peer.address()?)?;
            peer.connect(&owner.address()?)?;
            let memory = pd.buffer(4)?.expose_by_window()?;
            let mut window = memory.window(MwType::TYPE_2)?;
            for _ in 0..2 {
                let RemoteBuffer { rkey, .. } = owner.send.bind(&mut window, 0..4, WRITE, 0)?;
                owner.send.wait(PATIENCE)?.finish()?;
                owner.recv.post(pd.buffer(1)?)?;
                let close = SendRequest::new(0, Operation::SendAndInvalidate { rkey }, &[]);
                // SAFETY: it names no memory.
                unsafe { peer.send.post(&[close]) }?;
                assert_eq!(completions(&mut cq)?.map(|wc| wc.status), [WcStatus::SUCCESS]);
                owner.recv.wait(PATIENCE)?.finish()?;
                owner.send.unbind(&mut window, 0)?;
                owner.send.wait(PATIENCE)?.finish()?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_bind_that_finds_one_place_is_refused_until_a_poll_and_takes_none() -> Result<()> {
    in_guests(|| {
        let pd = open("rxe0", "rxe")?.create_pd()?;
        let [mut owner, _peer] = connected(&pd, &QpOptions::rc().send_depth(3))?;
        let (memory, target) =
            (pd.buffer(4)?.expose_by_window()?, pd.buffer(0)?.expose_writable()?);
        let mut window = memory.window(MwType::TYPE_1)?;
        let write = || Request::write(ibkit::Buffer::default(), target.remote());
        owner.send.post_batch(&mut vec![write(), write()])?;
        refused(owner.send.bind(&mut window, 0..4, WRITE, 0), ErrorKind::Full, &["poll"]);
        owner.send.post(write())?;
        (0..3).try_for_each(|_| owner.send.wait(PATIENCE).map(drop))?;

        // Nothing else would release these two.
        owner.send.post_batch(&mut vec![write().unsignalled(), write().unsignalled()])?;
        refused(owner.send.bind(&mut window, 0..4, WRITE, 0), ErrorKind::Full, &["poll"]);
        (0..2).try_for_each(|_| owner.send.wait(PATIENCE).map(drop))?;
        owner.send.bind(&mut window, 0..4, WRITE, 7)?;
        let bound = owner.send.wait(PATIENCE)?;
        assert_eq!((bound.tag(), bound.status()), (7, WcStatus::SUCCESS));
        Ok(())
    })
}
