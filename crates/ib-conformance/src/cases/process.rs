//! Forks, resource limits and credentials. Each case needs a process to itself.

use std::io::{BufRead, BufReader, Read as _, Write as _};
use std::os::unix::net::UnixStream;

use ib_soft::Faults;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, Uid, geteuid, seteuid, sysconf};

use super::prelude::*;
use crate::isolate::Alone;
use crate::subject::Driver;

pub(super) const CASES: &[Case] = &[
    // Nothing that the child tries or drops shows in the parent, whose regions still track its
    // memory.
    ("fork/child-is-kept-out", |t| {
        let (alone, mut ends) = (t.own_process()?, Some(t.pair(&rc())?));
        let child = alone.fork(|| {
            let (mut a, mut b) = ends.take().expect("the child has a copy");
            for (what, result) in [
                ("making a PD", t.context.create_pd().map(drop)),
                ("a write", a.post(Write(b.memory.at(1000)), 64)),
                ("a receive", b.recv(8)),
                ("a poll", a.cq.poll(&mut [Default::default()]).map(drop)),
                ("a move to ERR", a.move_to(ERR)),
            ] {
                same(what, result.map_err(|it| it.kind()), Err(ErrorKind::Forked))?;
            }
            Outcome::Ok(())
        })?;
        child.join(PATIENCE)??;
        let (mut a, mut b) = ends.expect("only the child took them");
        a.memory.write(0, &[9; 24]);
        b.memory.write(0, &[1; 24]);
        a.reaches(&mut b)?;
        b.memory.holds(&[(0, &[9; 24])])
    }),
    // The child's own queue pair sends to the parent's.
    ("fork/child-opens-afresh", |t| {
        let alone = t.own_process()?;
        if t.is_iwarp() {
            return child_connects_afresh(t, alone);
        }
        let mut parent = t.pd.create_connection(&rc())?;
        parent.recv.post(t.pd.buffer(64)?)?;
        let address = parent.address()?;
        let (mut near, mut far) = UnixStream::pair()?;
        near.set_read_timeout(Some(PATIENCE))?;
        let device = t.context.device();
        let child = alone.fork(|| {
            let pd = device.open()?.create_pd()?;
            let mut child = pd.create_connection(&rc())?;
            child.connect(&address)?;
            writeln!(far, "{}", child.address()?)?;
            far.read_exact(&mut [0])?;
            carry_out(&mut child, pd.register(b"from the child".into())?)?;
            Outcome::Ok(())
        })?;
        drop(far);
        let mut line = String::new();
        if BufReader::new(&near).read_line(&mut line)? > 0 {
            parent.connect(&line.parse()?)?;
            near.write_all(&[0])?;
        }
        child.join(PATIENCE * 2)??;
        same_bytes("the message", &parent.recv.wait(PATIENCE)?.finish()?, b"from the child")
    }),
    // The error names the size, the limit and the fix.
    ("memlock/large-region", |t| {
        let registered = limited(t)?.create_pd()?.buffer(1 << 20).map(drop);
        let text = registered.as_ref().err().map(Error::to_string).unwrap_or_default();
        let seen = registered.map_err(|it| (it.kind(), it.errno()));
        same("1 MiB", seen, Err((ErrorKind::MemoryLock, Some(ENOMEM as i32))))?;
        match ["1048576", "65536", "ulimit -l"].iter().find(|it| !text.contains(**it)) {
            Some(word) => Err(Stop::mismatch("the error", format!("a text with {word:?}"), text)),
            None => Ok(()),
        }
    }),
    // Deregistering gives the page back.
    ("memlock/a-page-for-each-region", |t| {
        let (pd, page) = (limited(t)?.create_pd()?, sysconf(SysconfVar::PAGE_SIZE)?);
        let fit = LIMIT / page.unwrap_or(4096) as usize;
        let mut held: Vec<_> = (0..=fit).map_while(|_| pd.register(vec![0]).ok()).collect();
        match held.len() {
            count @ 1.. if count < fit && t.departs(QueuesAreLocked) => {}
            count => same("the number of one-byte regions", count, fit)?,
        }
        held.pop();
        gives("one in the place of another", pd.register(vec![0]), None)
    }),
    ("memlock/cq-is-not-counted", |t| {
        let made = limited(t)?.create_cq(10_000);
        let is_counted = |error: &Error| error.errno() == Some(ENOMEM as i32);
        if made.as_ref().is_err_and(is_counted) && t.departs(QueuesAreLocked) {
            return Ok(());
        }
        gives("a CQ of 10000 entries", made, None)
    }),
    // An open device goes on working, as another user and as root again.
    ("seteuid-after-open", |t| {
        let alone = t.own_process()?;
        needs(geteuid().is_root(), "changing the user takes root")?;
        for users in [&[65534][..], &[65534, 0]] {
            let child = alone.fork(|| {
                let t = Test::new(t.subject, Some(alone))?;
                works_as(&t, users).map(|()| t.departures())
            })?;
            child.join(PATIENCE * 3)??.into_iter().for_each(|departure| _ = t.departs(departure));
        }
        Ok(())
    }),
];

/// The same through the connection manager.
fn child_connects_afresh(t: &Test, alone: Alone) -> Outcome {
    let rig = Rig::new(t)?;
    let (listener, address) = rig.listener(PortSpace::TCP)?;
    // siw leaves a message unread if it arrives before the accepting call has returned.
    let (mut accepted, mut tell) = std::io::pipe()?;
    let child = alone.fork(|| {
        let mut child = rig.afresh(t)?.client(PortSpace::TCP, address)?;
        child.connect(&[])?;
        child.confirm()?;
        accepted.read_exact(&mut [0])?;
        child.qp.send.post(child.qp.pd().register(b"from the child".into())?)?;
        // The connection must outlive the message.
        next(&child.id, Cm::DISCONNECTED, 0).map(drop)
    })?;
    let mut parent = Side::new(rig.request(&listener)?.0)?;
    parent.qp.recv.post(parent.qp.pd().buffer(64)?)?;
    rig::accept(&parent.id, &parent.qp, &[])?;
    tell.write_all(&[0])?;
    same_bytes("the message", &parent.qp.recv.wait(PATIENCE)?.finish()?, b"from the child")?;
    parent.id.disconnect()?;
    child.join(PATIENCE * 2)?
}

const LIMIT: usize = 64 << 10;

/// A context that is held to [`LIMIT`] bytes of locked memory.
fn limited(t: &Test) -> Outcome<Context> {
    t.own_process()?;
    let charges = t.subject.driver == Driver::Embedded || t.context.device().kernel().is_some();
    needs(charges, "the device is not the kernel's, which counts locked memory")?;
    let (_, hard) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    needs(hard >= LIMIT as _, "the hard limit on locked memory is below 64 KiB")?;
    setrlimit(Resource::RLIMIT_MEMLOCK, LIMIT as _, hard)?;
    // With CAP_IPC_LOCK there is no limit. This drops it on this thread.
    let (mut header, none) = ([ib_sys::abi::LINUX_CAPABILITY_VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the two arrays have the layouts of the call's header and of its two data records.
    let dropped = unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) };
    needs(dropped == 0, "the process cannot drop its capabilities")?;
    Ok(t.subject.open(Faults::new().enforce_memlock())?)
}

fn works_as(t: &Test, users: &[u32]) -> Outcome {
    let (mut a, b) = t.pair(&rc())?;
    for &user in users {
        needs(seteuid(Uid::from_raw(user)).is_ok(), "there is no other user to become")?;
    }
    // A provider that writes its commands is refused, but its posts need none.
    let made = t.context.create_pd();
    match made.is_err() && t.departs(CommandsNeedCredentials) {
        true => refused("making a PD", made, Errno::EACCES)?,
        false => gives("making a PD", made, None)?,
    }
    a.post(Read(b.memory.at(0)), 8)?;
    a.sent_one()?;
    a.memory.holds(&[(0, b.memory.pattern(0..8))])
}
