//! Adapters that are not at hand, through a libibverbs that has their drivers' ways.

mod stand_in;

use std::time::Duration;

use anyhow::Result;
use ib_verbs::abi::Wc;
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{
    Access, Buffer, CqOptions, ErrorKind, QpChange, QpOptions, QpState, RemoteBuffer, Request,
    WcStatus,
};
use ibkit_testing::require;
use stand_in::{available, looped, open};

/// A stand-in completes a request as it is posted.
const NOW: Duration = Duration::ZERO;

#[test]
fn an_empty_request_moves_nothing_though_the_driver_reads_its_first_entry() -> Result<()> {
    require!(available(), Ok(()));
    for adapter in ["irdma", "erdma"] {
        let pd = open(adapter)?;
        let (mut qp, mut cq) = looped(&pd, 8)?;
        let target = pd.buffer(4)?.expose_writable()?;
        // A batch leaves its scatter entries where the next request's would go.
        let write = Request::write(pd.register(b"old!".to_vec())?, target.remote());
        qp.send.post_batch(&mut cq, &mut vec![write])?;
        let mut old = cq.wait(NOW)?.finish()?;
        old.copy_from(b"mine")?;

        let nothing = Buffer::default;
        qp.recv.post(&mut cq, nothing())?;
        qp.send.post(&mut cq, Request::write(nothing(), target.remote()))?;
        qp.send.post(&mut cq, Request::read(nothing(), target.remote()))?;
        (0..2).try_for_each(|_| Ok::<_, anyhow::Error>(cq.wait(NOW)?.finish().map(drop)?))?;
        // The receive has no room for it.
        qp.send.post(&mut cq, pd.register(b"new!".to_vec())?)?;
        assert_eq!(cq.wait(NOW)?.status(), WcStatus::LOC_LEN_ERR, "{adapter}");
        assert_eq!((&old[..], &target.revoke()?[..]), (&b"mine"[..], &b"old!"[..]), "{adapter}");
    }
    Ok(())
}

#[test]
fn a_read_on_an_rnic_opens_its_buffer_only_while_it_lasts() -> Result<()> {
    require!(available(), Ok(()));
    let pd = open("irdma")?;
    let (mut qp, mut cq) = looped(&pd, 8)?;
    let source = pd.register(b"data".to_vec())?.expose_readable()?;
    let mut buffer = pd.buffer(4)?;
    // The stand-in has 64 keys, so this also shows that each read returns its own.
    for _ in 0..100 {
        buffer.fill(0);
        qp.send.post(&mut cq, Request::read(buffer, source.remote()))?;
        buffer = cq.wait(NOW)?.finish()?;
        assert_eq!(&buffer[..], b"data");
    }
    for rkey in 0..64 {
        let target = RemoteBuffer { address: buffer.as_ptr().addr() as u64, len: 4, rkey };
        qp.send.post(&mut cq, Request::write(pd.buffer(4)?, target))?;
        assert_eq!(cq.wait(NOW)?.status(), WcStatus::REM_ACCESS_ERR, "key {rkey}");
    }
    Ok(())
}

#[test]
fn what_an_rnic_cannot_do_is_refused_with_the_reason() -> Result<()> {
    require!(available(), Ok(()));
    let pd = open("erdma")?;
    let (mut qp, mut cq) = looped(&pd, 8)?;
    let target = pd.buffer(8)?.expose_writable()?;
    let (write, remote) = (|| Request::write(Buffer::default(), target.remote()), target.remote());
    for (request, words) in [
        (Request::read(pd.buffer(4)?.chain(pd.buffer(4)?), remote), "the device takes 1"),
        (write().immediate(7), "no immediate data"),
    ] {
        let mut batch = vec![write(), request];
        assert_eq!(qp.send.post_batch(&mut cq, &mut batch)?, 1);
        let error = qp.send.post_batch(&mut cq, &mut batch).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        cq.wait(NOW)?.finish()?;
    }
    assert_eq!(cq.outstanding(), 0);
    Ok(())
}

#[test]
fn a_short_message_reaches_memory_that_was_registered_by_iova() -> Result<()> {
    require!(available(), Ok(()));
    let pd = open("mlx5")?;
    let mut cq = raw::CompletionQueue::new(pd.context(), &CqOptions::new(2))?;
    let mut qp = raw::QueuePair::new(&pd, &QpOptions::rc(), &cq, &cq, None)?;
    assert_eq!(qp.capacity().send_sges, 2, "what libmlx5 grants is read back");
    qp.modify(&QpChange::to(QpState::RTS))?;
    // The iova is another array's address, so that a copy to it shows.
    let (mut memory, mut bystander) = (*b"ping....", *b"........");
    let iova = bystander.as_mut_ptr().expose_provenance() as u64;
    let mut wcs = [Wc::default(); 2];
    // SAFETY: both arrays outlive the region, and are left alone until it is deregistered.
    unsafe {
        let region =
            raw::MemoryRegion::with_iova(&pd, memory.as_mut_ptr(), 8, iova, Access::LOCAL_WRITE)?;
        qp.recv.post(&[RecvRequest { id: 1, sges: &[region.sge(4, 4)] }])?;
        qp.send.post(&[SendRequest::new(2, Operation::Send, &[region.sge(0, 4)])])?;
        assert_eq!(cq.poll(&mut wcs)?, 2);
        region.deregister()?;
    }
    assert_eq!(wcs.map(|wc| wc.status), [WcStatus::SUCCESS; 2]);
    assert_eq!((&memory, &bystander), (b"pingping", b"........"));
    Ok(())
}

/// The stand-in aborts if its CQ overflows.
#[test]
fn a_cq_that_reports_twice_its_room_is_full_at_what_was_asked_for() -> Result<()> {
    require!(available(), Ok(()));
    let pd = open("bnxt_re")?;
    let (mut qp, mut cq) = looped(&pd, 4)?;
    let target = pd.buffer(0)?.expose_writable()?;
    for entries in [4, 6] {
        assert_eq!(cq.capacity(), entries);
        let mut writes =
            (0..20).map(|_| Request::write(Buffer::default(), target.remote())).collect();
        assert_eq!(qp.send.post_batch(&mut cq, &mut writes)?, entries as usize);
        assert_eq!(cq.poll_batch(20, drop)?, entries as usize);
        cq.resize(6)?;
    }
    Ok(())
}

#[test]
fn memory_is_exposed_on_an_adapter_that_refuses_the_right_to_atomics() -> Result<()> {
    require!(available(), Ok(()));
    let pd = open("mana")?;
    let (mut qp, mut cq) = looped(&pd, 4)?;
    let target = pd.buffer(4)?.expose_writable()?;
    qp.send.post(&mut cq, Request::write(pd.register(b"data".to_vec())?, target.remote()))?;
    cq.wait(NOW)?.finish()?;
    let memory = target.revoke()?;
    assert_eq!(&memory[..], b"data");

    let error = memory.expose_by_grant()?.grant(&pd, 0..4, Access::REMOTE_ATOMIC).unwrap_err();
    assert_eq!((error.kind(), error.errno()), (ErrorKind::Unsupported, Some(libc::EINVAL)));
    assert!(error.to_string().contains("no atomics"), "{error}");
    Ok(())
}

#[test]
fn queues_that_pass_the_limit_on_locked_memory_name_it() -> Result<()> {
    require!(available(), Ok(()));
    // The other tests' contexts stay far below this.
    let limit = libc::rlimit { rlim_cur: 65536, rlim_max: 65536 };
    // SAFETY: the call only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    let pd = open("mlx5")?;
    let (mut cq, mut qps) = (pd.context().create_cq(4)?, Vec::new());
    let for_qp = loop {
        match pd.create_qp(&QpOptions::rc(), &mut cq) {
            Ok(qp) => qps.push(qp),
            Err(error) => break error,
        }
    };
    for error in [for_qp, pd.context().create_cq(256).unwrap_err(), cq.resize(256).unwrap_err()] {
        assert_eq!((error.kind(), error.errno()), (ErrorKind::MemoryLock, Some(libc::ENOMEM)));
        assert!(["65536", "ulimit -l"].iter().all(|it| error.to_string().contains(it)), "{error}");
    }
    Ok(())
}

#[test]
fn the_receives_after_a_refused_one_keep_their_buffers() -> Result<()> {
    require!(available(), Ok(()));
    let pd = open("erdma")?;
    let (mut qp, mut cq) = looped(&pd, 8)?;
    let mut receives = Vec::new();
    // The stand-in refuses one of 13 bytes.
    for len in [4, 5, 13, 6] {
        receives.push(ib_verbs::Receive::new(pd.buffer(len)?).tag(len as u64));
    }
    assert_eq!((qp.recv.post_batch(&mut cq, &mut receives)?, cq.outstanding()), (2, 2));
    assert!(qp.recv.post_batch(&mut cq, &mut receives).is_err());
    assert_eq!(receives.remove(0).into_buffer().len(), 13);
    assert_eq!(qp.recv.post_batch(&mut cq, &mut receives)?, 1);
    for len in [4, 5, 6] {
        qp.send.post(&mut cq, pd.register(b"ping".to_vec())?)?;
        let received = [cq.wait(NOW)?, cq.wait(NOW)?].into_iter().find(|it| it.tag() == len);
        assert_eq!(received.unwrap().finish()?.capacity() as u64, len);
    }
    Ok(())
}
