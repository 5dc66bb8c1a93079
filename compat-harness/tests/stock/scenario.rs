//! The scenario of `scenario.c`, through ibkit's raw layer.

use ib_types::{Lid, Mtu, Psn, QKey, Rate};
use ib_verbs::abi::{Access, QpState, SendFlags, Wc, WcStatus};
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{Context, CqOptions, GlobalRoute, Notify, Path, QpChange, QpOptions, Result};

/// Both sides map their memory here, so that their commands hold the same addresses.
const PAGE: usize = 0x1000_0000;
const QKEY: QKey = QKey::new(0x1234);

fn wait(cq: &mut raw::CompletionQueue, mut count: usize) -> Result<()> {
    while count > 0 {
        let mut wc = [Wc::default()];
        count -= cq.poll(&mut wc)?;
        assert_eq!(wc[0].status, WcStatus::SUCCESS);
    }
    Ok(())
}

pub(crate) fn run(context: &Context, gid_index: u8) -> Result<()> {
    let mut route = GlobalRoute::new(context.gid(1, gid_index)?.gid, gid_index);
    (route.flow_label, route.hop_limit, route.traffic_class) = (5, 6, 8);
    let mut path = Path::new(1, context.port(1)?.lid).via(route);
    (path.sl, path.rate) = (3, Rate::GBPS_10);

    let pd = context.create_pd()?;
    let channel = context.create_channel()?;
    let mut cq = raw::CompletionQueue::new(context, &CqOptions::new(40).channel(&channel))?;
    cq.resize(70)?;
    cq.arm(Notify::Solicited)?;

    let remote = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let (rights, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without `MAP_FIXED` the address is a hint, and replaces no mapping.
    let memory = unsafe { libc::mmap(PAGE as _, 4096, rights, kind, -1, 0) };
    assert_eq!(memory.addr(), PAGE);
    // SAFETY: the page is never unmapped, and only the device touches it.
    let mr =
        unsafe { raw::MemoryRegion::new(&pd, memory.cast(), 4096, Access::LOCAL_WRITE | remote) }?;
    let (inbox, word, parts) =
        ([mr.sge(1024, 512)], [mr.sge(512, 8)], [mr.sge(0, 10), mr.sge(100, 20)]);
    let receive = [RecvRequest { id: 9, sges: &inbox }];

    let options = QpOptions::rc().send_depth(17).recv_depth(19).send_sges(2).recv_sges(3);
    let mut rc = raw::QueuePair::new(&pd, &options, &cq, &cq, None)?;
    let psn = Psn::new(0xabcde);
    rc.modify(&QpChange::to(QpState::INIT).port(1).pkey_index(0).access(remote))?;
    let to_itself = QpChange::to(QpState::RTR).path(path).mtu(Mtu::MTU_512).peer(rc.number());
    rc.modify(&to_itself.recv_psn(psn).responder_resources(4).rnr_timer(12))?;
    let ready = QpChange::to(QpState::RTS).send_psn(psn).initiator_depth(2);
    rc.modify(&ready.ack_timeout(20).retries(5).rnr_retries(6))?;

    let target = mr.remote().slice(3072..)?;
    let send = |id, operation, sges, flags| SendRequest::new(id, operation, sges).with_flags(flags);
    let (quiet, last) = (SendFlags::empty(), SendFlags::FENCE | SendFlags::SIGNALED);
    let chain = [
        send(0, Operation::Send, &parts[..], SendFlags::SOLICITED).with_immediate(0x0102_0304),
        send(1, Operation::Write(mr.remote().slice(2048..)?), &parts, quiet),
        send(2, Operation::Read(mr.remote().slice(2056..)?), &word, quiet),
        send(3, Operation::FetchAdd { target, add: 11 }, &word, quiet),
        send(4, Operation::CompareSwap { target, expected: 11, new: 12 }, &word, last),
    ];
    // SAFETY: all of it is in the page.
    unsafe {
        rc.recv.post(&receive)?;
        rc.send.post(&chain)?;
    }
    wait(&mut cq, 2)?;

    let mut srq = raw::SharedReceiveQueue::new(&pd, 20, 2)?;
    // ibkit refuses this with ipath ABI 1, where rdmavt would discard the posted receives.
    if !context.device().name().ends_with("_v1") {
        srq.resize(40)?;
    }
    srq.arm(3)?;
    srq.query()?;
    // SAFETY: it is in the page.
    unsafe { srq.post(&receive) }?;
    let options = QpOptions::ud(QKEY).send_depth(7).recv_depth(0).recv_sges(0);
    let mut ud = raw::QueuePair::new(&pd, &options, &cq, &cq, Some(&srq))?;
    ud.modify(&QpChange::to(QpState::INIT).port(1).pkey_index(0).qkey(QKEY))?;
    ud.modify(&QpChange::to(QpState::RTR))?;
    ud.modify(&QpChange::to(QpState::RTS).send_psn(Psn::new(77)))?;
    let ah = pd.create_ah(&path)?;
    let datagram = Operation::Datagram { ah: ah.handle(), qpn: ud.number(), qkey: QKEY };
    let datagram = SendRequest::new(100, datagram, &parts[..1]).with_flags(SendFlags::SIGNALED);
    // SAFETY: it is in the page.
    unsafe { ud.send.post(&[datagram]) }?;
    wait(&mut cq, 2)?;
    let (group, lid) = ("ff0e::42".parse().unwrap(), Lid::new(0xc001));
    ud.attach_multicast(group, lid)?;
    ud.detach_multicast(group, lid)?;

    println!("\nchosen key {}", mr.lkey());
    println!("chosen rc {}\nchosen ud {}", rc.number().get(), ud.number().get());
    drop((ah, ud, srq, rc, mr, cq, pd));
    Ok(())
}
