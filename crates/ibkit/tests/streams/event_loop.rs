//! Descriptors, of streams and of the connection manager's own connections.

use std::os::fd::BorrowedFd;

use ibkit::cm::{self, Connecting};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::*;

const LEVEL: EpollFlags = EpollFlags::EPOLLIN;
const EDGE: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLET);

struct Watch(Epoll);

impl Watch {
    fn new(descriptor: BorrowedFd<'_>, flags: EpollFlags) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(descriptor, EpollEvent::new(flags, 0))?;
        Ok(Self(epoll))
    }

    fn fires(&self, within: Duration) -> Result<bool> {
        Ok(self.0.wait(&mut [EpollEvent::empty()], within.as_millis() as u16)? == 1)
    }

    /// Makes a call each time that the descriptor fires, until that gives something.
    fn until<T>(&self, mut call: impl FnMut() -> Option<T>) -> Result<T> {
        loop {
            ensure!(self.fires(PATIENCE)?, "a wake-up was lost");
            if let Some(outcome) = call() {
                return Ok(outcome);
            }
        }
    }
}

fn finish<T: 'static>(mut connecting: Connecting<T>, flags: EpollFlags) -> Result<T> {
    let outcome = Watch::new(connecting.descriptor()?, flags)?.until(|| connecting.try_finish());
    assert!(connecting.try_finish().is_none());
    outcome
}

#[test]
fn one_thread_connects_accepts_and_misses_no_message_or_end() -> Result<()> {
    for flags in [LEVEL, EDGE] {
        let (manager, options) = (manager()?, cm::Options::new().receives(4, 64));
        let mut listener = manager.listen(any_port(), &options)?;
        let mut connecting = manager.start_connect(listener.local_addr(), &options);
        let both = Watch::new(listener.descriptor()?, flags)?;
        both.0.add(connecting.descriptor()?, EpollEvent::new(flags, 0))?;
        let (mut client, mut server) = (None, None);
        both.until(|| {
            client = connecting.try_finish().or(client.take());
            server = listener.try_accept().transpose().or(server.take());
            (client.is_some() && server.is_some()).then_some(())
        })?;
        let (mut client, mut server) = (client.unwrap()?, server.unwrap()?);

        let (sends, receives) =
            (Watch::new(client.descriptor()?, flags)?, Watch::new(server.descriptor()?, flags)?);
        let mut buffer = client.pd().buffer(1)?;
        for number in 0..50 {
            assert!(server.recv.try_wait()?.is_none() && client.recv.try_wait()?.is_none());
            assert!(client.send.try_wait()?.is_none());
            buffer[0] = number;
            client.send.post(buffer)?;
            let received = receives.until(|| server.recv.try_wait().transpose())??.finish()?;
            assert_eq!(received[..], [number]);
            server.recv.post(received)?;
            buffer = sends.until(|| client.send.try_wait().transpose())??.finish()?;
        }
        eventually(|| Ok(server.recv.try_wait()?.is_none() && !receives.fires(MOMENT)?))?;
        drop(client);
        let end = receives.until(|| {
            std::iter::from_fn(|| server.recv.try_wait().transpose()).find_map(Result::err)
        })?;
        assert_eq!(end.kind(), ibkit::ErrorKind::Disconnected);

        // The manager's thread would take the announcements of this CQ.
        assert!(server.recv.cq().channel().is_none());
        let refusal = server.recv.cq().arm(ibkit::Notify::Next).unwrap_err();
        assert!(refusal.to_string().contains("`descriptor`"), "{refusal}");
    }
    Ok(())
}

#[test]
fn a_streams_descriptor_announces_bytes_room_and_the_end() -> Result<()> {
    for (flags, options) in [(LEVEL, Options::new()), (EDGE, Options::new().shared(1))] {
        let (manager, options) = (manager()?, options.frame_len(256));
        let listener = RdmaListener::bind_with(&manager, any_port(), &options)?;
        listener.set_nonblocking(true)?;
        let arrivals = Watch::new(listener.descriptor()?, flags)?;
        fails(listener.accept(), ErrorKind::WouldBlock, "");
        assert!(!arrivals.fires(MOMENT)?);
        let connecting = RdmaStream::start_connect(&manager, listener.local_addr()?, &options);
        let mut ours = finish(connecting, flags)??;
        let (mut peer, _) = arrivals.until(|| unblocked(listener.accept()))??;

        let (watch, mut byte) = (Watch::new(ours.descriptor()?, flags)?, [0]);
        for number in 0..50 {
            fails(ours.read(&mut byte), ErrorKind::WouldBlock, "");
            peer.write_all(&[number])?;
            assert_eq!((watch.until(|| unblocked(ours.read(&mut byte)))??, byte), (1, [number]));
        }
        eventually(|| Ok(unblocked(ours.read(&mut byte)).is_none() && !watch.fires(MOMENT)?))?;

        let mut written = 0;
        while written < 8 * 256 {
            match unblocked(ours.write(&[7; 256])) {
                Some(len) => written += len?,
                None => ensure!(watch.fires(PATIENCE)?),
            }
        }
        eventually(|| Ok(unblocked(ours.write(&[7; 256])).is_none() && !watch.fires(MOMENT)?))?;
        peer.read_exact(&mut vec![0; written])?;
        // A read that finds nothing must not take back the news of room.
        watch
            .until(|| unblocked(ours.read(&mut byte)).or_else(|| unblocked(ours.write(b"x"))))??;

        fails(ours.read(&mut byte), ErrorKind::WouldBlock, "");
        drop(peer);
        assert_eq!(watch.until(|| unblocked(ours.read(&mut byte)))??, 0);
    }
    Ok(())
}

#[test]
fn more_bytes_are_announced_after_a_short_peek_and_none_without_interest() -> Result<()> {
    let [ours, mut peer] = pair(&Options::new())?;
    ours.set_nonblocking(true)?;
    let (edge, level) =
        (Watch::new(ours.descriptor()?, EDGE)?, Watch::new(ours.descriptor()?, LEVEL)?);
    for len in 1..=8 {
        peer.write_all(b"x")?;
        edge.until(|| ours.peek(&mut [0; 8]).ok().filter(|it| *it == len))?;
    }
    ours.set_read_interest(false);
    peer.write_all(b"x")?;
    assert!(!level.fires(MOMENT)?);
    ours.set_read_interest(true);
    assert!(level.fires(Duration::ZERO)? && edge.fires(Duration::ZERO)?);
    Ok(())
}

#[test]
fn a_refusal_comes_through_the_descriptor() -> Result<()> {
    let manager = manager()?;
    let address = RdmaListener::bind(&manager, any_port())?.local_addr()?;
    let connecting = RdmaStream::start_connect(&manager, address, &Options::new());
    fails(finish(connecting, EDGE)?, ErrorKind::ConnectionRefused, &address.to_string());
    Ok(())
}
