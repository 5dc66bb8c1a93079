//! The channels of connections beyond a context's first few, which share a descriptor.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use ib_verbs::{
    CompletionChannel, Connection, CqOptions, ErrorKind, Notify, ProtectionDomain, QpChange,
    QpOptions, QpState, Result,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::stand_in::*;

/// Uses up the channels that have descriptors of their own.
fn crowd(pd: &ProtectionDomain) -> Result<Vec<Connection>> {
    (0..8).map(|_| pd.create_connection(&QpOptions::rc())).collect()
}

fn is_readable(channel: &CompletionChannel, wait: Duration) -> bool {
    let mut fds = [PollFd::new(channel.as_fd(), PollFlags::POLLIN)];
    poll(&mut fds, PollTimeout::try_from(wait).unwrap()).unwrap() == 1
}

#[test]
fn each_channel_has_only_its_own_announcements() -> Result<()> {
    let pd = embedded()?;
    let _crowd = crowd(&pd)?;
    let [mut a, mut b] = pair(&pd)?;
    let [sends, receives] = [a.send.cq(), b.recv.cq()].map(|cq| cq.channel().unwrap().clone());
    // The first round asks for the descriptor of `receives` only after the announcement.
    for _ in 0..3 {
        b.recv.cq().arm(Notify::Next)?;
        b.recv.post(pd.buffer(8)?)?;
        a.send.post(pd.buffer(8)?)?;
        b.recv.wait(PATIENCE)?.finish()?;
        assert_eq!(sends.next_event(Duration::from_millis(5))?, None);
        assert!(is_readable(&receives, PATIENCE) && !is_readable(&sends, Duration::ZERO));
        assert_eq!(receives.next_event(Duration::ZERO)?, Some(b.recv.cq().id()));
        assert!(!is_readable(&receives, Duration::ZERO));
    }

    // Other CQs can be put on it, and a dropped one's announcements go with it.
    let mut cq = pd.context().create_cq_with(&CqOptions::new(1).channel(&sends))?;
    let mut qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
    qp.recv.post(&mut cq, pd.buffer(8)?)?;
    cq.arm(Notify::Next)?;
    drop(qp);
    assert!(is_readable(&sends, PATIENCE));
    drop(cq);
    assert!(!is_readable(&sends, Duration::ZERO));
    Ok(())
}

/// Each message is sent only once the last has been announced, so one lost wake-up would stop it.
#[test]
fn sleepers_on_many_threads_all_wake() -> Result<()> {
    let pd = embedded()?;
    let _crowd = crowd(&pd)?;
    let links = (0..4).map(|_| pair(&pd)).collect::<Result<Vec<_>>>()?;
    let play = |(number, mut link): (usize, Connection)| -> Result<()> {
        let channel = link.recv.cq().channel().unwrap().clone();
        let (mut out, mut inbox) = (link.pd().buffer(8)?, link.pd().buffer(8)?);
        for round in 0..500 {
            link.recv.cq().arm(Notify::Next)?;
            link.recv.post(inbox)?;
            link.send.post(out)?;
            assert!(number % 2 == 0 || is_readable(&channel, PATIENCE), "round {round}");
            assert_eq!(channel.next_event(PATIENCE)?, Some(link.recv.cq().id()), "round {round}");
            inbox = link.recv.wait(PATIENCE)?.finish()?;
            out = link.send.wait(PATIENCE)?.finish()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let ends = links.into_iter().flatten().enumerate();
        let threads: Vec<_> = ends.map(|end| scope.spawn(move || play(end))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn the_devices_removal_wakes_a_sleeper() -> Result<()> {
    let (device, adapter) = StandIn::device(&[Port::UP])?;
    let pd = device.open()?.create_pd()?;
    let _crowd = crowd(&pd)?;
    let link = pd.create_connection(&QpOptions::rc())?;
    let channel = link.recv.cq().channel().unwrap().clone();
    let sleeper = thread::spawn(move || channel.next_event(PATIENCE));
    thread::sleep(Duration::from_millis(50));
    adapter.removed.store(true, std::sync::atomic::Ordering::SeqCst);
    // Another connection's flush makes the shared descriptor readable.
    let mut other = pd.create_connection(&QpOptions::rc())?;
    other.recv.post(pd.buffer(8)?)?;
    other.recv.cq().arm(Notify::Next)?;
    other.modify(&QpChange::to(QpState::ERR))?;
    assert_eq!(sleeper.join().unwrap().unwrap_err().kind(), ErrorKind::DeviceRemoved);
    assert!(is_readable(link.send.cq().channel().unwrap(), PATIENCE));
    Ok(())
}

#[test]
fn the_last_drop_closes_the_device() -> Result<()> {
    let (device, adapter) = StandIn::device(&[Port::UP])?;
    let pd = device.open()?.create_pd()?;
    drop((crowd(&pd)?, pair(&pd)?, pd, device));
    assert_eq!(std::sync::Arc::strong_count(&adapter), 1);
    Ok(())
}

/// It runs itself again under the limit, which is the whole process's.
#[test]
fn a_limit_of_64_descriptors_holds_520_connections() -> Result<()> {
    use nix::sys::resource::{Resource, getrlimit};

    if getrlimit(Resource::RLIMIT_NOFILE).unwrap().0 <= 64 {
        let pd = embedded()?;
        return (0..260).map(|_| pair(&pd)).collect::<Result<Vec<_>>>().map(drop);
    }
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"ulimit -n 64 && exec "$0" --exact "$1""#]).arg(std::env::current_exe()?);
    let output = shell.arg(thread::current().name().unwrap()).output()?;
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    Ok(())
}
