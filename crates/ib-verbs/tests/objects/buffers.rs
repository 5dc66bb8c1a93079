//! Splitting, chaining and exposing memory.

use ib_verbs::{Buffer, ErrorKind, QpOptions, Request, Result};

use crate::rig::*;

#[test]
fn a_split_shares_out_the_capacity_and_the_length() -> Result<()> {
    let mut head = open()?.register((0..10).collect())?;
    head.set_len(6)?;
    let mut middle = head.split_off(4)?;
    let tail = middle.split_off(3)?;
    let shape = |buffer: &Buffer| (buffer.to_vec(), buffer.capacity());
    assert_eq!(
        [&head, &middle, &tail].map(shape),
        [(vec![0, 1, 2, 3], 4), (vec![4, 5], 3), (vec![], 3)]
    );
    assert_eq!(head.split_off(5).unwrap_err().to_string(), "5 bytes do not fit a buffer of 4");
    assert_eq!(
        (head.split_off(4)?.capacity(), head.split_off(0)?.capacity(), head.capacity()),
        (0, 4, 0)
    );
    assert!(
        middle.set_len(4).is_err() && middle.copy_from(&[0; 4]).is_err() && middle[..] == [4, 5]
    );
    Ok(())
}

#[test]
fn a_registered_vector_comes_back_when_no_other_part_is_left() -> Result<()> {
    let pd = open()?;
    let mut buffer = pd.register(vec![1, 2, 3])?;
    let mut part = buffer.split_off(2)?;
    part[0] = 9;
    let refused = buffer.into_vec().unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Busy);
    drop(part);
    assert_eq!(refused.into_inner().into_vec()?, [1, 2, 9]);
    assert_eq!(pd.buffer(1)?.into_vec().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(
        [0, 2].iter().all(|&len| pd.buffers(usize::MAX, len).is_err())
            && pd.buffers(3, 0)?.len() == 3
    );
    Ok(())
}

#[test]
fn a_message_is_gathered_from_one_chain_and_scattered_over_another() {
    each_way(|pd| {
        let Pair { mut cq, mut a, mut b } =
            Pair::new(pd, &QpOptions::rc().send_sges(2).recv_sges(3), 2)?;
        let mut empty = pd.buffer(4)?;
        empty.set_len(0)?;
        b.recv
            .post(&mut cq, pd.buffers(3, 4)?.into_iter().fold(Buffer::default(), Buffer::chain))?;
        a.send.post(
            &mut cq,
            pd.register(b"abc".to_vec())?.chain(empty).chain(pd.register(b"def".to_vec())?),
        )?;
        let received =
            drain(&mut cq)?.into_iter().find(|it| it.opcode().is_recv()).unwrap().finish()?;
        assert_eq!(received.segments().collect::<Vec<_>>(), [&b"abcd"[..], b"ef", b""]);
        Ok(())
    });
}

#[test]
fn a_long_chain_drops_without_overflowing_the_stack() -> Result<()> {
    let chain = open()?
        .buffers(100_000, 1)?
        .into_iter()
        .fold(Buffer::default(), |rest, first| first.chain(rest));
    assert_eq!(chain.segments().count(), 100_000);
    Ok(())
}

#[test]
fn copies_to_and_from_writable_memory_match_a_plain_slice_at_every_alignment() -> Result<()> {
    let pd = open()?;
    for skew in 0..8 {
        let window = pd.buffer(skew + 21)?.split_off(skew)?.expose_writable()?;
        let (mut model, mut counter) = ([0; 21], 0u8);
        for (start, end) in (0..=21).flat_map(|start| (start..=21).map(move |end| (start, end))) {
            model[start..end].fill_with(|| (counter = counter.wrapping_add(1), counter).1);
            window.write_at(start, &model[start..end])?;
            let mut copy = [0xff; 21];
            window.read_at(21 - end, &mut copy[21 - end..21 - start])?;
            assert_eq!(copy[21 - end..21 - start], model[21 - end..21 - start]);
        }
        assert!(
            window.write_at(20, &[0; 2]).is_err() && window.read_at(usize::MAX, &mut [0]).is_err()
        );
        let words = (0..30).filter(|&offset| window.atomic(offset).is_ok());
        assert!(words.eq((0..=13).filter(|offset| (skew + offset) % 8 == 0)));
        assert_eq!(window.revoke()?[..], model);
    }
    Ok(())
}

#[test]
fn a_peer_reaches_only_the_bytes_and_the_rights_exposed() -> Result<()> {
    let pd = open()?;
    let attempt = |request: Request<'_>| -> Result<Buffer> {
        let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc(), 1)?;
        a.send.post(&mut cq, request)?;
        Ok(cq.wait(PATIENCE)?.finish()?)
    };
    let mut private = pd.register(b"secretpublic".to_vec())?;
    let public = private.split_off(6)?.expose_readable()?;
    assert_eq!(attempt(Request::read(pd.buffer(6)?, public.remote()))?[..], public[..]);

    let refused = ErrorKind::Completion(ib_verbs::WcStatus::REM_ACCESS_ERR);
    let before = ib_verbs::RemoteBuffer { address: public.remote().address - 1, ..public.remote() };
    assert_eq!(attempt(Request::read(pd.buffer(6)?, before)).unwrap_err().kind(), refused);
    assert_eq!(
        attempt(Request::write(pd.buffer(6)?, public.remote())).unwrap_err().kind(),
        refused
    );
    assert_eq!(&public.revoke()?[..], b"public");
    Ok(())
}

#[test]
fn an_empty_buffer_is_exposed_in_every_way_and_opens_nothing() -> ib_verbs::Result<()> {
    let pd = open()?;
    let mut emptied = pd.register(vec![7])?;
    emptied.set_len(0)?;
    let (writable, kept) = (pd.buffer(0)?.expose_writable()?, emptied.expose_writable()?);
    let readable = pd.register(Vec::new())?.expose_readable()?;
    let (none, some) = (pd.buffer(0)?.expose_by_grant()?, pd.buffer(8)?.expose_by_grant()?);
    let access = ib_verbs::Access::REMOTE_WRITE;
    let grants = [none.grant(&pd, 0..0, access)?, some.grant(&pd, 8..8, access)?];
    let remotes = [writable.remote(), kept.remote(), readable.remote()];
    for remote in remotes.into_iter().chain(grants.iter().map(|grant| grant.remote())) {
        let Pair { mut cq, mut a, b: _b } = Pair::new(&pd, &QpOptions::rc(), 4)?;
        let byte = a.send.post(&mut cq, Request::write(pd.buffer(1)?, remote)).unwrap_err();
        assert!(byte.to_string().contains("the remote buffer has 0"), "{byte}");
        a.send.post(&mut cq, Request::write(pd.buffer(0)?, remote))?;
        a.send.post(&mut cq, Request::read(pd.buffer(0)?, remote))?;
        let forged = ib_verbs::RemoteBuffer { len: 1, ..remote };
        a.send.post(&mut cq, Request::write(byte.into_inner().into_buffer(), forged))?;
        let denied = ib_verbs::WcStatus::REM_ACCESS_ERR;
        assert_eq!(outcomes(&mut cq)?, [(0, OK), (0, OK), (0, denied)]);
    }
    writable.write_at(0, &[])?;
    assert!(writable.write_at(0, &[1]).is_err() && writable.atomic(0).is_err());
    assert_eq!((writable.size(), readable.len()), (0, 0));
    grants.into_iter().try_for_each(|grant| grant.revoke())?;
    assert_eq!([writable.revoke()?.len(), readable.revoke()?.len(), none.revoke()?.len()], [0; 3]);
    assert_eq!(kept.revoke()?.into_vec()?, [7]);
    assert_eq!(pd.buffer(0)?.expose_by_window()?.revoke()?.len(), 0);
    Ok(())
}
