//! Who can meet whom.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Barrier;

use ib_soft::Fabric;
use ib_types::QKey;
use ib_verbs::{ErrorKind, Grh, QpOptions, Request};

use crate::rig::*;

fn as_user(id: u32, run: impl FnOnce(&mut Link) -> Outcome) -> Outcome<Peer> {
    Peer::fork(|link| become_user(id).and_then(|()| run(link)))
}

/// Connects to a fabric's socket, and says whether the answer was the byte that carries its file.
fn is_let_in(path: &str) -> Outcome<bool> {
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(path)?)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket.read(&mut [0])? == 1)
}

#[test]
fn another_user_is_refused_and_cannot_pose_as_the_fabric() {
    let root = nix::unistd::geteuid().is_root();
    ibkit_testing::require!(
        root.then_some(()).ok_or(ibkit_testing::needs::Missing::new("root, to act as two users"))
    );
    isolated_as_is(|| {
        let mut owner =
            as_user(USER, |link| open().and_then(|_pd| link.meet().and_then(|()| link.pause())))?;
        owner.meet()?;
        let path = fabric_socket()?.expect("the owner has started it");
        for (user, welcome) in [(USER, true), (USER - 1, false)] {
            as_user(user, |_| is_let_in(&path).map(|answer| assert_eq!(answer, welcome)))?
                .join()?;
        }
        owner.kill()?;

        let mut squatter = as_user(USER - 1, |link| {
            let _socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&path)?)?;
            link.meet().and_then(|()| link.pause())
        })?;
        squatter.meet()?;
        let victim = as_user(USER, |_| {
            let error = Fabric::current().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
            assert!(
                error.to_string().contains(&format!("user {} holds the name", USER - 1)),
                "{error}"
            );
            Ok(())
        })?;
        victim.join()
    });
}

/// Every fabric's first queue pair has the same address, so only the fabric keeps them apart.
fn talk_to_oneself(number: u8, all_ready: &dyn Fn() -> Outcome) -> Outcome {
    let (pd, qkey) = (Fabric::private()?.device().open()?.create_pd()?, QKey::new(1));
    let mut qp = pd.create_connection(&QpOptions::ud(qkey))?;
    let me = qp.address()?;
    assert_eq!(me.qpn.get(), 1 << 15);
    let ah = pd.create_ah(&pd.context().path_to(1, me.lid, me.gid)?)?;
    pd.buffers(64, 64)?.into_iter().try_for_each(|buffer| qp.recv.post(buffer))?;
    all_ready()?;
    for _ in 0..20 {
        finish(&mut qp, Request::datagram(pd.register(vec![number])?, &ah, me.qpn, qkey))?;
    }
    all_ready()?;
    let mut heard = Vec::new();
    qp.recv.poll_batch(64, |completion| heard.push(completion.finish().unwrap()[Grh::LEN]))?;
    assert_eq!(heard, [number; 20]);
    Ok(())
}

#[test]
fn sixteen_private_fabrics_in_sixteen_processes_never_meet() {
    isolated(|| {
        let talker = |number| {
            Peer::fork(move |link| {
                let link = std::cell::RefCell::new(link);
                talk_to_oneself(number, &|| link.borrow_mut().meet())
            })
        };
        let mut talkers = (0..16).map(talker).collect::<Outcome<Vec<_>>>()?;
        for _ in 0..2 {
            talkers.iter_mut().try_for_each(|talker| talker.pause())?;
            talkers.iter_mut().try_for_each(|talker| talker.say("go on"))?;
        }
        talkers.into_iter().try_for_each(Peer::join)
    });
}

#[test]
fn sixteen_private_fabrics_in_one_process_never_meet() {
    isolated(|| {
        let barrier = &Barrier::new(16);
        std::thread::scope(|scope| {
            for number in 0..16 {
                scope.spawn(move || talk_to_oneself(number, &|| Ok(_ = barrier.wait())).unwrap());
            }
        });
        Ok(())
    });
}

#[test]
fn processes_that_start_and_end_a_fabric_at_once_always_end_up_together() {
    isolated(|| {
        let churner = || Peer::fork(|_| (0..100).try_for_each(|_| open().map(drop)));
        [churner()?, churner()?, churner()?, churner()?].into_iter().try_for_each(Peer::join)?;
        for _ in 0..20 {
            let side = |link: &mut Link| -> Outcome {
                link.meet()?;
                let pd = open()?;
                let mut connection = link.connection(&pd, &QpOptions::rc())?;
                connection.recv.post(pd.buffer(1)?)?;
                finish(&mut connection, pd.buffer(1)?)?;
                link.meet()
            };
            let mut peer = Peer::fork(side)?;
            side(&mut peer)?;
            peer.join()?;
        }
        Ok(())
    });
}

#[test]
fn a_name_is_any_text_up_to_the_limit() {
    let name = format!("a/b c\n$(é){}", std::process::id());
    assert_eq!(Fabric::named(&name).unwrap().name(), name);
    for (name, len) in [(String::new(), "has 0"), ("x".repeat(65), "has 65")] {
        let error = Fabric::named(&name).unwrap_err().to_string();
        assert!(error.contains("1 to 64 bytes") && error.contains(len), "{error}");
    }
}
