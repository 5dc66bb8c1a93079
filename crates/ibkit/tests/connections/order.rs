//! Sends wait for receives, and completions keep the order of posting, on every transport.

use ibkit::soft::Faults;
use ibkit::{Request, WcStatus};

use super::*;

/// A manager on whose device a read ends after a later send. On siw a long read does so by itself.
fn with_late_reads() -> Result<Manager> {
    if is_in_guest() {
        return manager();
    }
    let fabric = Fabric::private()?;
    fabric.set_faults(&Faults::new().late_reads())?;
    Ok(fabric.manager())
}

fn pattern() -> Vec<u8> {
    (0..1_u32 << 20).flat_map(|n| n.wrapping_mul(0x9e37_79b9).to_ne_bytes()).collect()
}

#[test]
fn a_read_that_ends_late_comes_first_and_has_its_data() -> Result<()> {
    let [mut client, server] = pair(&with_late_reads()?, &Options::new().receives(1, 8))?;
    let source = server.pd().register(pattern())?.expose_readable()?;
    let mut both = vec![
        Request::read(client.pd().buffer(source.len())?, source.remote()).tag(1).unsignalled(),
        Request::send(client.pd().buffer(8)?).tag(2),
    ];
    assert_eq!(client.send.post_batch(&mut both)?, 2);
    let read = client.send.wait(PATIENCE)?;
    assert!(read.tag() == 1 && read.finish()?[..] == source[..]);
    assert_eq!(client.send.wait(PATIENCE)?.tag(), 2);
    Ok(())
}

#[tokio::test]
async fn futures_get_their_own_buffers_when_a_read_ends_late() -> Result<()> {
    let (client, server) = futures::pair_on(&with_late_reads()?, &Options::new()).await?;
    let source = server.pd().register(pattern())?.expose_readable()?;
    let (sink, note) = (client.pd().buffer(source.len())?, client.pd().register(b"note".into())?);
    let (read, sent) = tokio::join!(client.read(sink, source.remote()), client.send(note));
    assert!(read?[..] == source[..]);
    assert_eq!(&sent?[..], b"note");
    Ok(())
}

#[test]
fn the_server_may_speak_first_and_before_any_receive_is_posted() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let mut listener = manager.listen(any_port(), &options)?;
    let address = listener.local_addr();
    let server = thread::spawn(move || {
        let mut server = listener.accept_within(PATIENCE)?;
        server.send.post(server.pd().register(b"welcome".into())?)?;
        // It waits on the other half, so nothing that it calls moves the send along.
        server.recv.post(server.pd().buffer(8)?)?;
        assert_eq!(&server.recv.wait(PATIENCE)?.finish()?[..], b"thanks");
        Result::<_>::Ok(server)
    });
    let mut client = manager.connect(address, &options)?;
    thread::sleep(Duration::from_millis(100));
    client.recv.post(client.pd().buffer(8)?)?;
    assert_eq!(&client.recv.wait(PATIENCE)?.finish()?[..], b"welcome");
    client.send.post(client.pd().register(b"thanks".into())?)?;
    server.join().unwrap().map(drop)
}

#[test]
fn a_full_queue_of_sends_waits_for_a_slow_receiver() -> Result<()> {
    const COUNT: u64 = 100;
    let [mut client, mut server] = pair(&manager()?, &Options::new().send_depth(7))?;
    let receiver = thread::spawn(move || {
        let mut buffer = server.pd().buffer(8)?;
        for number in 0..COUNT {
            server.recv.post(buffer)?;
            buffer = server.recv.wait(PATIENCE)?.finish()?;
            assert_eq!(buffer[..], number.to_ne_bytes());
        }
        Result::<_>::Ok(server)
    });
    let mut completed = 0;
    let mut complete = |client: &mut Connection| {
        let completion = client.send.wait(PATIENCE).unwrap();
        assert_eq!((completion.tag(), completion.status()), (completed, WcStatus::SUCCESS));
        completed += 1;
    };
    for (number, mut buffer) in (0..COUNT).zip(client.pd().buffers(COUNT as usize, 8)?) {
        buffer.copy_from(&number.to_ne_bytes())?;
        let mut request = Request::send(buffer).tag(number);
        // Only the last, and each that fills the queue, is signalled.
        if number + 1 < COUNT {
            request = request.unsignalled();
        }
        if let Err(refusal) = client.send.post(request) {
            assert_eq!(
                (refusal.kind(), client.send.outstanding()),
                (ErrorKind::Full, client.send.depth())
            );
            complete(&mut client);
            client.send.post(refusal.into_inner())?;
        }
    }
    while client.send.outstanding() > 0 {
        complete(&mut client);
    }
    assert_eq!(completed, COUNT);
    receiver.join().unwrap().map(drop)
}

#[test]
fn the_first_message_arrives_without_flow_control_too() -> Result<()> {
    let (manager, eager) = (manager()?, Options::new().rnr_retries(0).receives(1, 8));
    let mut listener = manager.listen(any_port(), &Options::new().receives(1, 8))?;
    let [mut client, mut server] = join(&manager, &mut listener, &eager)?;
    assert_eq!((client.private_data().len(), server.private_data().len()), (196, 56));
    assert_eq!(client.send.outstanding(), 0);
    server.send.post(server.pd().register(b"first".into())?)?;
    assert_eq!(&client.recv.wait(PATIENCE)?.finish()?[..], b"first");
    Ok(())
}
