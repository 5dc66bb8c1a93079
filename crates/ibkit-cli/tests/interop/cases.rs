//! The terms of sharing, each with C code in the same process. They run on the system's first device.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each case keeps the terms that it tests, and C's objects live until it destroys them"
)]

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{ptr, thread};

use anyhow::{Context as _, Result};
use ibkit::cm::Options;
use ibkit::{Buffer, CompletionQueue, Connection, Context, Devices, Error, ErrorKind, EventSource};
use ibkit::{EventType, ObjectId, ProtectionDomain, QpChange, QpOptions, QpState, QueuePair};
use ibkit::{Request, SharedBuffer, SharedReceiveQueue, raw};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::program as c;

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn all(address: &str) -> Result<()> {
    wrong_pointers_are_refused()?;
    owners_go_before_their_parents()?;
    connections_move_the_programs_memory(address)?;
    a_connection_lends_its_domain(address)?;
    a_forked_child_gives_nothing_back()?;
    // These connect by hand.
    if !Devices::system().first()?.is_iwarp() {
        the_program_reads_the_events_of_its_context()?;
        the_program_works_on_a_lent_context()?;
    }
    Ok(())
}

/// Tells when an owner has been dropped.
struct Loan(mpsc::Receiver<()>);

impl Loan {
    fn new() -> (mpsc::Sender<()>, Self) {
        let (owner, returned) = mpsc::channel();
        (owner, Self(returned))
    }

    fn is_back_within(&self, timeout: Duration) -> bool {
        self.0.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }

    fn is_back(&self) -> bool {
        self.is_back_within(Duration::ZERO)
    }
}

#[track_caller]
fn fails<T>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("expected {kind:?}, but it succeeded") };
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
}

fn pair(devices: &Devices, address: &str, options: &Options) -> Result<[Connection; 2]> {
    let manager = devices.manager()?;
    let mut listener = manager.listen((address, 0), options)?;
    let address = listener.local_addr();
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept_within(PATIENCE));
        Ok([manager.connect(address, options)?, server.join().unwrap()?])
    })
}

/// An SRQ that has just reached its limit, and what it needs.
fn drained_srq(pd: &ProtectionDomain) -> Result<(SharedReceiveQueue, QueuePair, CompletionQueue)> {
    let mut cq = pd.context().create_cq(8)?;
    let mut srq = pd.create_srq(4, 1, &mut cq)?;
    let mut qp = srq.create_qp(&QpOptions::rc(), &mut cq)?;
    qp.connect(&qp.address()?)?;
    srq.post(&mut cq, pd.buffer(8)?)?;
    srq.arm(1)?;
    qp.send.post(&mut cq, pd.buffer(8)?)?;
    for _ in 0..2 {
        cq.wait(PATIENCE)?.finish()?;
    }
    Ok((srq, qp, cq))
}

fn owners_go_before_their_parents() -> Result<()> {
    struct Owner(mpsc::Sender<&'static str>, &'static str);
    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.send(self.1).unwrap();
        }
    }

    let ((sender, dropped), mut memory) = (mpsc::channel(), [0u8; 8]);
    let owner = |name| Owner(sender.clone(), name);
    unsafe {
        let context = c::open_context();
        let pd = c::alloc_pd(context);
        let mr = c::reg_mr(pd, memory.as_mut_ptr(), memory.len());
        let ours =
            Context::borrow_ibv(context, owner("context"))?.borrow_ibv_pd(pd, owner("pd"))?;
        let region = raw::MemoryRegion::borrow_ibv(&ours, mr, None, owner("mr"))?;
        drop((ours, region));
        assert_eq!(Vec::from_iter(dropped.try_iter()), ["mr", "pd", "context"]);
        assert_eq!([c::dereg_mr(mr), c::dealloc_pd(pd), c::close_context(context)], [0; 3]);
    }
    Ok(())
}

fn wrong_pointers_are_refused() -> Result<()> {
    use ErrorKind::{InvalidInput, NotFound, Unsupported};
    let (null, mut memory) = (ptr::null_mut(), vec![0u8; 128]);
    unsafe {
        let (context, other, start) = (c::open_context(), c::open_context(), memory.as_mut_ptr());
        let [own, beside, elsewhere] = [context, context, other].map(|it| c::alloc_pd(it));
        let [mr, beside_mr] = [own, beside].map(|pd| c::reg_mr(pd, start.add(32), 64));

        let (owner, loan) = Loan::new();
        fails(Context::borrow_ibv(null, owner.clone()), InvalidInput, "ibv_context is null");
        fails(ProtectionDomain::borrow_ibv(null, owner.clone()), InvalidInput, "ibv_pd is null");
        let copy = c::as_of_another_library(context);
        fails(Context::borrow_ibv(copy, owner.clone()), NotFound, "a libibverbs of its own");

        let pd = ProtectionDomain::borrow_ibv(own, ())?;
        assert_eq!((pd.as_ibv()?, pd.context().as_ibv()?), (own, context));
        let refused = pd.context().borrow_ibv_pd(elsewhere, owner.clone());
        fails(refused, InvalidInput, "another ibv_context");
        let part = |mr, at, len| Buffer::borrow_ibv(&pd, mr, start.add(at), len, owner.clone());
        fails(part(null, 32, 8), InvalidInput, "ibv_mr is null");
        fails(part(beside_mr, 32, 8), InvalidInput, "another ibv_pd");
        for (at, len) in [(31, 8), (32, 65), (96, 1), (97, 1), (33, usize::MAX)] {
            fails(part(mr, at, len), InvalidInput, "do not lie within the ibv_mr, which has 64");
        }
        assert_eq!((part(mr, 32, 64)?.len(), part(mr, 95, 1)?.as_ibv()?), (64, mr));
        fails(part(mr, 0, 0)?.as_ibv(), InvalidInput, "empty");
        fails(part(mr, 32, 8)?.into_vec().map_err(Error::from), InvalidInput, "borrowed");

        let region = raw::MemoryRegion::borrow_ibv(&pd, mr, Some(32), owner)?;
        assert_eq!((region.remote().address, region.remote().rkey), (32, c::rkey_of(mr)));
        region.deregister()?;
        assert!(loan.is_back() && pd.context().ibv_event(null).is_none());

        let native = ibkit::soft::Fabric::private()?.device().open()?.create_pd()?;
        fails(native.as_ibv(), Unsupported, "through(\"rdmacore\")");
        fails(native.buffer(8)?.as_ibv(), Unsupported, "through(\"rdmacore\")");
        fails(native.context().borrow_ibv_pd(own, ()), Unsupported, "through(\"rdmacore\")");

        drop(pd);
        assert_eq!([mr, beside_mr].map(|it| c::dereg_mr(it)), [0; 2]);
        assert_eq!([own, beside, elsewhere].map(|it| c::dealloc_pd(it)), [0; 3]);
        assert_eq!([context, other].map(|it| c::close_context(it)), [0; 2]);
    }
    Ok(())
}

fn connections_move_the_programs_memory(address: &str) -> Result<()> {
    let mut memory = *b"message.........................";
    unsafe {
        let (context, start) = (c::open_context(), memory.as_mut_ptr());
        let own = c::alloc_pd(context);
        let mr = c::reg_mr(own, start, 32);
        let ((owner, domain), (lender, bytes)) = (Loan::new(), Loan::new());
        let pd = ProtectionDomain::borrow_ibv(own, owner)?;
        let message = SharedBuffer::borrow_ibv(&pd, mr, start, 7, lender.clone())?;
        let mut inbox = Buffer::borrow_ibv(&pd, mr, start.add(8), 24, lender)?;
        let (sink, unused) = (inbox.split_off(16)?, inbox.split_off(8)?);

        let options = Options::new().pd(pd).timeout(PATIENCE);
        let [mut client, mut server] = pair(&Devices::system(), address, &options)?;
        drop(options);
        server.recv.post(inbox)?;
        server.recv.post(unused)?;
        client.send.post(message)?;
        client.send.wait(PATIENCE)?.finish()?;
        assert_eq!(&server.recv.wait(PATIENCE)?.finish()?[..], b"message");
        let source = server.pd().register(b"the read".into())?.expose_readable()?;
        client.send.post(Request::read(sink, source.remote()))?;
        client.send.wait(PATIENCE)?.finish()?;

        // Only a receive that is still posted has any of the bytes.
        drop((source, client));
        assert!(!bytes.is_back() && !domain.is_back());
        drop(server);
        assert!(bytes.is_back_within(PATIENCE) && domain.is_back_within(PATIENCE));
        assert_eq!(&start.cast::<[u8; 32]>().read(), b"message.message.........the read");
        assert_eq!((c::dereg_mr(mr), c::dealloc_pd(own)), (0, 0));
        assert_eq!((c::dealloc_pd(c::alloc_pd(context)), c::close_context(context)), (0, 0));
    }
    Ok(())
}

fn a_connection_lends_its_domain(address: &str) -> Result<()> {
    let (devices, mut memory) = (Devices::system().through("rdmacore"), *b"from C");
    let [mut client, mut server] = pair(&devices, address, &Options::new().timeout(PATIENCE))?;
    server.recv.post(server.pd().buffer(8)?)?;
    unsafe {
        let (start, (owner, loan)) = (memory.as_mut_ptr(), Loan::new());
        let mr = c::reg_mr(client.pd().as_ibv()?, start, 6);
        client.send.post(Buffer::borrow_ibv(client.pd(), mr, start, 6, owner)?)?;
        client.send.wait(PATIENCE)?.finish()?;
        assert!(loan.is_back());
        assert_eq!(c::dereg_mr(mr), 0);
    }
    assert_eq!(&server.recv.wait(PATIENCE)?.finish()?[..], b"from C");
    Ok(())
}

fn a_forked_child_gives_nothing_back() -> Result<()> {
    let mut memory = [0; 8];
    unsafe {
        let (context, start, (owner, loan)) = (c::open_context(), memory.as_mut_ptr(), Loan::new());
        let own = c::alloc_pd(context);
        let mr = c::reg_mr(own, start, 8);
        let pd = ProtectionDomain::borrow_ibv(own, ())?;
        let (buffer, again) = (Buffer::borrow_ibv(&pd, mr, start, 8, owner)?, Loan::new());
        let second = ProtectionDomain::borrow_ibv(own, again.0)?;
        let ForkResult::Parent { child } = fork()? else {
            let is_refused = pd.as_ibv().is_err_and(|it| it.kind() == ErrorKind::Forked);
            drop((buffer, pd, second));
            nix::libc::_exit((!is_refused || loan.is_back() || again.1.is_back()).into());
        };
        assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
        second.buffer(8)?;
        drop((buffer, pd, second));
        assert!(loan.is_back() && again.1.is_back());
        assert_eq!((c::dereg_mr(mr), c::dealloc_pd(own), c::close_context(context)), (0, 0, 0));
    }
    Ok(())
}

fn the_program_reads_the_events_of_its_context() -> Result<()> {
    const LIMIT: EventType = EventType::SRQ_LIMIT_REACHED;
    unsafe {
        let raw = c::open_context();
        let context = Context::borrow_ibv(raw, ())?;
        assert_eq!(c::blocks(raw), 1);
        fails(context.next_event(PATIENCE), ErrorKind::Unsupported, "reads its events");
        // Its kind and its source if it is about Rust's object, and that object's context.
        let read = |kind: EventType| {
            let mut object_context = usize::MAX;
            let event = c::read_event(raw, kind.0, &mut object_context);
            let seen = context.ibv_event(event).map(|it| (it.kind, it.source));
            c::ack_event(event);
            (seen, object_context)
        };

        let pd = context.create_pd()?;
        let (srq, qp, cq) = drained_srq(&pd)?;
        assert_eq!(read(LIMIT), (Some((LIMIT, EventSource::Object(srq.id()))), 0));
        // rxe does not raise this one.
        if context.device().name() == ibkit::soft::NAME {
            const LAST: EventType = EventType::QP_LAST_WQE_REACHED;
            qp.modify(&QpChange::to(QpState::ERR))?;
            assert_eq!(read(LAST), (Some((LAST, EventSource::Object(qp.id()))), 0));
        }

        // The context of C's SRQ is the number that Rust knows its own by.
        let (mut buffer, gid) = (pd.buffer(16)?, context.default_gid(1)?.index);
        let (mr, start) = (buffer.as_ibv()?, buffer.as_mut_ptr());
        let copier = c::copy(mr, start, mr, start.add(8), 8, gid, srq.id().0);
        assert_eq!(read(LIMIT), (None, srq.id().0 as usize));
        c::destroy_copier(copier);
        drop((srq, qp, cq, buffer, pd, context));
        assert_eq!(c::close_context(raw), 0);
    }
    Ok(())
}

fn the_program_works_on_a_lent_context() -> Result<()> {
    let context = Devices::system().through("rdmacore").open()?;
    let (pd, gid) = (context.create_pd()?, context.default_gid(1)?.index);
    let next_source = || -> Result<EventSource> {
        loop {
            let event = context.next_event(PATIENCE)?.context("no event has come")?;
            if event.kind == EventType::SRQ_LIMIT_REACHED {
                return Ok(event.source);
            }
        }
    };
    let (srq, _qp, _cq) = drained_srq(&pd)?;
    assert_eq!(next_source()?, EventSource::Object(srq.id()));

    let (text, mut inbox) = (pd.register_shared("from Rust")?, pd.buffer(9)?);
    let (public, to) = (text.clone().expose_readable()?, inbox.as_mut_ptr());
    let inbox = inbox.expose_writable()?;
    unsafe {
        assert_eq!(c::rkey_of(inbox.as_ibv()?), inbox.remote().rkey);
        assert_eq!(c::rkey_of(public.as_ibv()?), public.remote().rkey);
        let copier =
            c::copy(text.as_ibv()?, text.as_ptr(), inbox.as_ibv()?, to, 9, gid, srq.id().0);
        assert_eq!(next_source()?, EventSource::Object(ObjectId::FOREIGN));
        c::destroy_copier(copier);
        assert_eq!(&inbox.revoke()?[..], b"from Rust");

        // A domain that C makes on the lent context takes queues on the CQs of that.
        let (own, (owner, loan)) = (c::alloc_pd(context.as_ibv()?), Loan::new());
        let queues = drained_srq(&context.borrow_ibv_pd(own, owner)?)?;
        assert!(!loan.is_back());
        drop(queues);
        assert!(loan.is_back());
        assert_eq!(c::dealloc_pd(own), 0);
    }
    Ok(())
}
