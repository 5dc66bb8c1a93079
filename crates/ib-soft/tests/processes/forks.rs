//! What a forked child can and cannot do with what it inherits.

use std::time::Duration;

use ib_soft::Fabric;
use ib_verbs::{ErrorKind, Notify, QpOptions, QpState, Request};

use crate::rig::*;

#[test]
fn a_child_cannot_disturb_its_parent_and_can_open_the_device_afresh() {
    isolated(|| {
        let fabric = Fabric::current()?;
        let pd = fabric.device().open()?.create_pd()?;
        let (a, mut b) =
            (pd.create_connection(&QpOptions::rc())?, pd.create_connection(&QpOptions::rc())?);
        a.connect(&b.address()?)?;
        b.connect(&a.address()?)?;
        let mut a = a;
        let mut message = pd.buffer(6)?;
        message.copy_from(b"parent")?;
        pd.buffers(2, 8)?.into_iter().try_for_each(|buffer| b.recv.post(buffer))?;
        let message = finish(&mut a, message)?;
        let window = pd.buffer(8)?.expose_writable()?;

        let mut inherited = Some((a, b, message, window));
        let mut child = Peer::fork(|link| {
            let (mut a, mut b, mut message, window) = inherited.take().unwrap();
            assert_eq!(&message[..], b"parent");
            message.fill(0xee);
            window.write_at(0, &[0xee; 8])?;
            let refused = a.send.post(message).unwrap_err();
            let kinds = [
                refused.kind(),
                b.recv.post(refused.into_inner().into_buffer()).unwrap_err().kind(),
                b.recv.poll().unwrap_err().kind(),
                b.recv.cq().arm(Notify::Next).unwrap_err().kind(),
                b.modify(&ib_verbs::QpChange::to(QpState::ERR)).unwrap_err().kind(),
                window.revoke().unwrap_err().kind(),
                pd.buffer(8).unwrap_err().kind(),
                pd.context().next_event(Duration::ZERO).unwrap_err().kind(),
                fabric.set_port_active(false).unwrap_err().kind(),
                fabric.channel().map(drop).unwrap_err().kind(),
            ];
            assert_eq!(kinds, [ErrorKind::Forked; 10]);
            drop((a, b));

            let pd = open()?;
            Ok(finish(
                &mut link.connection(&pd, &QpOptions::rc())?,
                pd.register(b"child".to_vec())?,
            )
            .map(drop)?)
        })?;
        let mut fresh = child.connection(&pd, &QpOptions::rc())?;
        fresh.recv.post(pd.buffer(8)?)?;
        assert_eq!(&fresh.recv.wait(PATIENCE)?.finish()?[..], b"child");
        child.join()?;

        let (mut a, mut b, message, window) = inherited.unwrap();
        let message = finish(&mut a, Request::write(message, window.remote()))?;
        assert_eq!(&window.revoke()?[..], b"parent\0\0");
        finish(&mut a, message)?;
        for _ in 0..2 {
            assert_eq!(&b.recv.wait(PATIENCE)?.finish()?[..], b"parent");
        }
        assert!(b.recv.poll()?.is_none());
        Ok(())
    });
}

#[test]
fn a_child_that_outlives_its_parent_keeps_neither_it_nor_the_fabric_alive() {
    isolated(|| {
        // Orphans come to this process, which can then wait for them.
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut parent = Peer::fork(|link| {
            let _pd = open()?;
            let mut child = Peer::fork(|link| {
                nix::sys::prctl::set_pdeathsig(None)?;
                link.say("forked")?;
                std::thread::sleep(PATIENCE);
                Ok(())
            })?;
            child.pause()?;
            link.say(child.pid())?;
            link.pause()
        })?;
        let orphan = nix::unistd::Pid::from_raw(parent.hear()?);
        parent.kill()?;
        let socket = fabric_socket();
        nix::sys::signal::kill(orphan, nix::sys::signal::Signal::SIGKILL)?;
        nix::sys::wait::waitpid(orphan, None)?;
        assert_eq!(socket?, None);
        Ok(())
    });
}
