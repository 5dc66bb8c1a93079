//! Sizes: what is granted, what is refused, and what a full queue does.

use nix::sys::mman::{ProtFlags, mprotect};

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("limit/too-many-sges", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        let one_more = |end: &End, limit: u32| vec![end.memory.sge(0..1); limit as usize + 1];
        let sends = one_more(&a, a.capacity().send_sges);
        refused("the send", a.post_list(Operation::Send, &sends), EINVAL)?;
        refused("the receive", b.recv_list(&one_more(&b, b.capacity().recv_sges)), EINVAL)?;
        a.reaches(&mut b)
    }),
    ("limit/inline-too-long", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        let (len, flags) = (a.capacity().max_inline + 1, SIGNALLED | SendFlags::INLINE);
        refused("the send", a.post_with(Operation::Send, len, flags), EINVAL)?;
        a.reaches(&mut b)
    }),
    ("limit/create-past-limits", |t| {
        let (sges, depth) = (t.device.max_sge + 1, t.device.max_qp_wr + 1);
        let cq = raw::CompletionQueue::new(&t.context, &CqOptions::new(1))?;
        for (what, options) in [
            ("too many send SGEs", rc().send_sges(sges)),
            ("too many receive SGEs", rc().recv_sges(sges)),
            ("too many sends", rc().send_depth(depth)),
            ("too many receives", rc().recv_depth(depth)),
        ] {
            let made = raw::QueuePair::new(&t.pd, &options, &cq, &cq, None);
            t.refuses_unless(LimitsAreLoose, what, made, EINVAL)?;
        }
        for (what, options) in [
            ("a CQ of no entries", CqOptions::new(0)),
            ("a CQ of 2^30 entries", CqOptions::new(1 << 30)),
            ("a vector past the last", CqOptions::new(1).vector(t.context.completion_vectors())),
        ] {
            t.refuses_unless(LimitsAreLoose, what, t.context.create_cq_with(&options), EINVAL)?;
        }
        Ok(())
    }),
    ("limit/granted-sizes", |t| {
        let qp = t.fresh(&rc())?.capacity();
        t.granted("the send queue", qp.send_depth, 8)?;
        t.granted("the receive queue", qp.recv_depth, 8)?;
        t.granted("the inline bytes", qp.max_inline, 0)?;
        t.granted("the CQ", t.context.create_cq(64)?.capacity(), 64)?;
        if t.device.max_srq > 0 {
            t.granted("the SRQ", raw::SharedReceiveQueue::new(&t.pd, 8, 1)?.depth(), 8)?;
        }
        Ok(())
    }),
    // The refused request is not queued, and those before it are unharmed.
    ("limit/send-queue-full", |t| {
        let (mut a, mut b) = t.pair(&t.patient()?)?;
        for _ in 0..a.fill(a.capacity().send_depth, |a| a.send(8))? {
            b.recv(64)?;
            b.got(WcOpcode::RECV, 8, None)?;
            a.sent_one()?;
        }
        a.reaches(&mut b)
    }),
    ("limit/receive-queue-full", |t| {
        let capacity = CqOptions::new(End::DEEPEST.min(t.device.max_cqe));
        let (_a, mut b) = t.pair_with(&rc(), &rc(), &capacity)?;
        let taken = b.fill(b.capacity().recv_depth, |b| b.recv(64))?;
        b.move_to(ERR)?;
        b.received(&vec![FLUSH; taken as usize]).map(drop)
    }),
    // Their slots stay taken, although the messages have arrived.
    ("limit/only-unsignalled-sends", |t| {
        let (mut a, mut b) = t.pair(&rc())?;
        for _ in 0..a.capacity().send_depth {
            b.recv(64)?;
            a.post_with(Operation::Send, 8, UNSIGNALLED)?;
            b.received_one()?;
        }
        a.stays_quiet()?;
        let posted = a.post_with(Write(b.memory.at(0)), 8, UNSIGNALLED);
        t.refuses_unless(UnsignalledSlotsFree, "one send more", posted, ENOMEM)
    }),
    ("limit/signalled-send-frees-the-rest", |t| {
        let (mut a, b) = t.pair(&rc())?;
        for _ in 0..4 {
            for _ in 1..a.capacity().send_depth {
                a.post_with(Write(b.memory.at(0)), 8, UNSIGNALLED)?;
            }
            a.post(Write(b.memory.at(0)), 16)?;
            a.moved(WcOpcode::RDMA_WRITE, 16)?;
        }
        Ok(())
    }),
    ("reg-mr/remote-write-without-local", |t| {
        for access in (t.all_access() & (Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)).iter() {
            let registered = register(t, Some(WRITABLE), 64, access)?;
            refused(format!("{access:?}"), registered, EINVAL)?;
        }
        Ok(())
    }),
    ("reg-mr/zero-length", |t| {
        let registered = register(t, Some(WRITABLE), 0, Access::LOCAL_WRITE)?;
        t.refuses_unless(LimitsAreLoose, "a region of no bytes", registered, EINVAL)
    }),
    ("reg-mr/read-only-page", |t| {
        let page = Some(ProtFlags::PROT_READ);
        t.refuses("a writable region", register(t, page, 64, Access::LOCAL_WRITE)?, Errno::EFAULT)?;
        gives("a readable region", register(t, page, 64, Access::REMOTE_READ)?, None)
    }),
    ("reg-mr/unmapped", |t| {
        let registered = register(t, None, 64, Access::LOCAL_WRITE)?;
        t.refuses("a region", registered, Errno::EFAULT)
    }),
];

const WRITABLE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// Registers the start of a page with this protection, or of one that is not mapped.
fn register(t: &Test, page: Option<ProtFlags>, len: usize, access: Access) -> Outcome<Result<()>> {
    let mapping = ib_sys::Mapping::anonymous(1)?;
    // Linux maps nothing at the lowest addresses, and a hole anywhere else might be filled.
    let start = page.map_or(std::ptr::without_provenance_mut(4096), |_| mapping.start().as_ptr());
    // SAFETY: nothing refers to the page.
    unsafe { mprotect(mapping.start().cast(), 1, page.unwrap_or(WRITABLE)) }?;
    // SAFETY: nothing refers to the page, and no request or peer is given the region's keys.
    Ok(unsafe { raw::MemoryRegion::new(&t.pd, start, len, access) }.map(drop))
}
