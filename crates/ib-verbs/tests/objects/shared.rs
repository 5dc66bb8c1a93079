//! Sending from read-only memory that many requests share.

use std::io::Write;
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use ib_verbs::{Access, Buffer, ErrorKind, QpOptions, Request, Result, SharedBuffer, WcStatus};
use memmap2::Mmap;

use crate::rig::*;
use crate::scripted::{REMOTE, Script, ready_qp};

/// A mapping that not even `mprotect` could make writable, as its file is open for reading only.
fn map_read_only(contents: &[u8]) -> Result<Mmap> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(contents)?;
    // SAFETY: the file is this function's own, and is removed as it returns.
    Ok(unsafe { Mmap::map(&std::fs::File::open(&file)?) }?)
}

#[test]
fn any_read_only_owner_is_sent_written_and_read() {
    let long = Vec::from_iter((0..100_000).map(|n| (n % 251) as u8));
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } = Pair::new(pd, &QpOptions::rc(), 4)?;
        for (shared, expected) in [
            (pd.register_shared(Bytes::from(long.clone()))?, &long[..]),
            (pd.register_shared(Arc::<[u8]>::from(*b"arc"))?, b"arc"),
            (pd.register_shared(&b"static"[..])?, b"static"),
            (pd.register_shared(map_read_only(&long)?)?.slice(5..)?, &long[5..]),
            (pd.register_shared(Bytes::new())?, b""),
        ] {
            let len = expected.len();
            let target = pd.buffer(len)?.expose_writable()?;
            let source = shared.clone().expose_readable()?;
            b.recv.post(&mut cq, pd.buffer(len)?)?;
            a.send.post(&mut cq, Request::send(shared.clone()).tag(1).unsignalled())?;
            a.send.post(&mut cq, Request::write(shared, target.remote()).tag(1))?;
            a.send.post(&mut cq, Request::read(pd.buffer(len)?, source.remote()))?;
            for completion in drain(&mut cq)? {
                assert_eq!(completion.byte_len() as usize, len);
                let filled = if completion.tag() == 0 { expected } else { &[] };
                let buffer = completion.finish()?;
                assert!(buffer[..] == *filled && buffer.capacity() == filled.len());
            }
            assert!(target.revoke()?[..] == *expected && source.revoke()?[..] == *expected);
        }
        Ok(())
    });
}

#[test]
fn threads_write_slices_of_one_registration_on_their_own_queues() -> Result<()> {
    let pd = open()?;
    let shared = pd.register_shared(Vec::from_iter(0..=255u8))?;
    let write_all = || -> Result<Buffer> {
        let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc(), 32)?;
        let target = pd.buffer(256)?.expose_writable()?;
        let mut batch = Vec::new();
        for at in (0..256).step_by(8) {
            let (part, to) = (shared.slice(at..at + 8)?, target.remote().slice(at as u64..)?);
            // Ordinary buffers among them make the batch change paths.
            batch.push(match at % 24 {
                0 => Request::write(pd.register(part.to_vec())?, to),
                _ => Request::write(part, to),
            });
        }
        assert_eq!(a.send.post_batch(&mut cq, &mut batch)?, 32);
        assert_eq!(outcomes(&mut cq)?, [(0, OK); 32]);
        Ok(target.revoke()?)
    };
    thread::scope(|scope| {
        for writer in [scope.spawn(write_all), scope.spawn(write_all)] {
            assert_eq!(writer.join().unwrap()?[..], shared[..]);
        }
        Ok(())
    })
}

#[test]
fn no_registration_of_it_allows_a_write() -> Result<()> {
    let script = Script::default();
    let shared = script.open()?.register_shared("secret, public")?;
    let _public = shared.slice(8..)?.expose_readable()?;
    let start = shared.as_ptr().addr() as u64;
    let regions = Vec::from_iter(script.state().regions.values().copied());
    assert_eq!(regions, [(start, 14, Access::empty()), (start + 8, 6, Access::REMOTE_READ)]);

    let pd = open()?;
    let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc(), 1)?;
    let public = pd.register_shared(vec![7u8])?.expose_readable()?;
    a.send.post(&mut cq, Request::write(pd.buffer(1)?, public.remote()))?;
    assert_eq!((outcomes(&mut cq)?, public[0]), (vec![(0, WcStatus::REM_ACCESS_ERR)], 7));
    Ok(())
}

#[test]
fn each_request_keeps_the_owner_until_it_has_ended() -> Result<()> {
    let script = Script::default();
    script.state().quirks.reads_need_remote_write = true;
    let pd = script.open()?;
    let (mut qp, mut cq) = ready_qp(&pd, 8)?;
    let owners = [(); 4].map(|()| Arc::<[u8]>::from(*b"abc"));
    let held = || owners.each_ref().map(|owner| Arc::strong_count(owner) > 1);
    let send = |n: usize| Request::send(pd.register_shared(owners[n].clone()).unwrap());
    let read = Request::read(pd.buffer(1)?, REMOTE);
    let mut batch = vec![send(0).unsignalled(), read, send(1), send(2), send(3)];
    script.state().accepts = Some(4);
    assert_eq!(qp.send.post_batch(&mut cq, &mut batch)?, 4);
    assert_eq!(held(), [true; 4]);

    let refused = qp.send.post(&mut cq, batch.pop().unwrap()).unwrap_err();
    assert_eq!(held(), [true; 4]);
    assert_eq!(refused.into_inner().into_buffer().capacity(), 0);
    assert_eq!(held(), [true, true, true, false]);

    script.complete(1, OK);
    (0..2).try_for_each(|_| cq.wait(PATIENCE).map(drop))?;
    assert_eq!(held(), [false, true, true, false]);
    script.complete(2, WcStatus::REM_OP_ERR);
    assert_eq!(cq.wait(PATIENCE)?.finish().unwrap_err().into_inner().capacity(), 0);
    assert_eq!(held(), [false, false, true, false]);

    drop(cq);
    assert_eq!(held(), [false, false, true, false]);
    drop(qp);
    assert_eq!(held(), [false; 4]);
    assert!(script.state().regions.is_empty());
    Ok(())
}

#[test]
fn a_deferred_request_keeps_its_shared_bytes() -> Result<()> {
    let script = Script::default();
    let pd = script.open()?;
    let (mut qp, mut cq) = ready_qp(&pd, 1)?;
    let deferred = qp.send.defer(pd.register_shared("abc")?.into())?;
    qp.send.post_deferred(&mut cq, deferred)?;
    let state = script.state();
    let sge = state.sends[0].sges[0];
    assert_eq!((state.regions[&sge.lkey], sge.length), ((sge.addr, 3, Access::empty()), 3));
    Ok(())
}

#[test]
fn mistakes_with_it_are_refused() -> Result<()> {
    let (pd, other) = (open()?, open()?);
    let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc(), 1)?;
    let (own, foreign) = (pd.register_shared("abc")?, other.register_shared("abc")?);
    assert!(own.is_in(&pd) && !foreign.is_in(&pd) && SharedBuffer::default().is_in(&pd));
    for (request, cause) in [
        (Request::send(foreign), "another protection domain"),
        (Request::write(own.clone(), REMOTE.slice(..2)?), "moves 3 bytes"),
    ] {
        let refused = a.send.post(&mut cq, request).unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
    }
    let (start, end) = (2, 1);
    for outside in [own.slice(..4), own.slice(start..end), own.slice(..=usize::MAX)] {
        assert_eq!(outside.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(&own.slice(1..)?.slice(..=0)?[..], b"b");
    assert!(own.slice(3..)?.is_empty());
    Ok(())
}
