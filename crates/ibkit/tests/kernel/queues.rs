//! The faults of the kernels that the providers and the safe layer mask, and what only some have.

use std::time::Duration;

use anyhow::Result;
use ibkit::abi::{SendFlags, WcFlags};
use ibkit::raw::{self, Operation, RecvRequest, SendRequest};
use ibkit::{
    Access, ErrorKind, MwType, QpOptions, QpState, Receive, RemoteBuffer, Request, WcOpcode,
    WcStatus,
};

use crate::rig::*;

#[test]
fn a_refused_request_never_goes_out() -> Result<()> {
    in_guests(|| {
        for provider in ON_RXE {
            let (pd, mut cq, mut qp) = raw_qp("rxe0", provider)?;
            let mut memory = [0u64; 2];
            let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
            // SAFETY: the memory outlives the region, and is read only once that is deregistered.
            unsafe {
                let region = raw::MemoryRegion::new(&pd, memory.as_mut_ptr().cast(), 16, access)?;
                let (word, short) = ([region.sge(8, 8)], [region.sge(8, 4)]);
                let add = |id, at, add, sges| {
                    let target = region.remote().slice(at..).unwrap();
                    SendRequest::new(id, Operation::FetchAdd { target, add }, sges)
                };
                refused(
                    qp.send.post(&[add(1, 0, 100, &word)]),
                    ErrorKind::InvalidState,
                    &["not ready"],
                );
                qp.connect(&qp.address()?)?;
                for bad in [add(3, 4, 100, &word), add(3, 0, 100, &short)] {
                    let refusal = qp
                        .send
                        .post(&[add(2, 0, 1, &word), bad, add(4, 0, 100, &word)])
                        .unwrap_err();
                    assert_eq!(
                        (refusal.accepted, refusal.error.kind()),
                        (1, ErrorKind::InvalidInput)
                    );
                }
                qp.send.post(&[add(5, 0, 1, &word)])?;
                let done = completions(&mut cq)?.map(|wc| (wc.wr_id, wc.status));
                assert_eq!(done, [2, 2, 5].map(|id| (id, WcStatus::SUCCESS)));
                region.deregister()?;
            }
            assert_eq!(memory, [3, 2]);
        }
        Ok(())
    })
}

#[test]
fn a_receive_posted_after_a_silent_failure_comes_back() -> Result<()> {
    in_guests(|| {
        for ((device, provider), waits) in
            PAIRINGS.into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            let context = open(device, provider)?;
            let (pd, mut cq) = (context.create_pd()?, context.create_cq(4)?);
            let mut victim = pd.create_qp(&QpOptions::rc(), &mut cq)?;
            let mut peer = pd.create_connection(&QpOptions::rc())?;
            victim.connect(&peer.address()?)?;
            peer.connect(&victim.address()?)?;

            // A write with a wrong key fails its target, which has no request to tell it by.
            let nowhere = RemoteBuffer { address: 4096, len: 8, rkey: 0x1234_5678 };
            peer.send.post(Request::write(pd.buffer(8)?, nowhere))?;
            assert_eq!(peer.send.wait(PATIENCE)?.status(), WcStatus::REM_ACCESS_ERR);
            eventually(|| Ok(victim.query()?.state == QpState::ERR))?;
            std::thread::sleep(Duration::from_millis(50));
            victim.recv.post(&mut cq, Receive::new(pd.buffer(64)?).tag(7))?;
            let mut flushed = waits.then(|| cq.wait(PATIENCE)).transpose()?;
            eventually(|| {
                Ok(flushed.is_some() || cq.poll()?.map(|it| flushed = Some(it)).is_some())
            })?;
            let flushed = flushed.unwrap();
            assert_eq!((flushed.tag(), flushed.status()), (7, WcStatus::WR_FLUSH_ERR));
            assert_eq!(flushed.finish().unwrap_err().into_inner().capacity(), 64);
        }
        Ok(())
    })
}

#[test]
fn empty_memory_takes_requests_of_nothing_and_no_other() -> Result<()> {
    in_guests(|| {
        for (device, provider) in PAIRINGS {
            let pd = open(device, provider)?.create_pd()?;
            let [mut a, _b] = connected(&pd, &QpOptions::rc())?;
            let empty = pd.buffer(0)?.expose_writable()?;
            for (request, opcode, status) in [
                (
                    Request::write(pd.buffer(0)?, empty.remote()),
                    WcOpcode::RDMA_WRITE,
                    WcStatus::SUCCESS,
                ),
                (
                    Request::read(pd.buffer(0)?, empty.remote()),
                    WcOpcode::RDMA_READ,
                    WcStatus::SUCCESS,
                ),
                (
                    Request::write(pd.buffer(1)?, RemoteBuffer { len: 1, ..empty.remote() }),
                    WcOpcode::RDMA_WRITE,
                    WcStatus::REM_ACCESS_ERR,
                ),
            ] {
                a.send.post(request)?;
                let done = a.send.wait(PATIENCE)?;
                assert_eq!((done.opcode(), done.status()), (opcode, status));
            }
        }
        Ok(())
    })
}

#[test]
fn a_send_closes_the_peers_window() -> Result<()> {
    in_guests(|| {
        for provider in ON_RXE {
            let (pd, mut cq, mut qp) = raw_qp("rxe0", provider)?;
            qp.connect(&qp.address()?)?;
            let mut memory = *b"ping........";
            // SAFETY: the memory outlives the region, and is read only once that is deregistered.
            unsafe {
                let access = Access::LOCAL_WRITE | Access::MW_BIND;
                let region = raw::MemoryRegion::new(&pd, memory.as_mut_ptr(), 12, access)?;
                let window = raw::MemoryWindow::new(&pd, MwType::TYPE_2)?;
                let binding = window.binding(&region, 4, 8, Access::REMOTE_WRITE);
                let (remote, ping) = (binding.remote, [region.sge(0, 4)]);
                qp.recv.post(&[RecvRequest { id: 4, sges: &[] }])?;
                qp.send.post(&[
                    SendRequest::new(1, Operation::Bind(&binding), &[]),
                    SendRequest::new(2, Operation::Write(remote), &ping)
                        .with_flags(SendFlags::empty()),
                    SendRequest::new(3, Operation::SendAndInvalidate { rkey: remote.rkey }, &[]),
                ])?;
                window.commit(&binding);
                let wcs = completions(&mut cq)?;
                assert_eq!(
                    wcs.map(|wc| (wc.wr_id, wc.status)),
                    [1, 3, 4].map(|id| (id, WcStatus::SUCCESS))
                );
                // rxe reports the kernel's bit for WITH_INV, which to programs is IP_CSUM_OK.
                assert_eq!(wcs[2].wc_flags, WcFlags::GRH | WcFlags::IP_CSUM_OK);
                assert_eq!(wcs[2].invalidate_rkey(), window.rkey());

                qp.send.post(&[SendRequest::new(
                    5,
                    Operation::Write(remote.slice(4..)?),
                    &ping,
                )])?;
                let [late] = completions(&mut cq)?;
                assert_ne!(late.status, WcStatus::SUCCESS);
                drop(window);
                region.deregister()?;
            }
            assert_eq!(&memory, b"pingping....");
        }
        Ok(())
    })
}
