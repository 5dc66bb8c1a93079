//! The message connection.

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt, TryStreamExt};
use ibkit::stream::tokio::{MessageListener, Messages};

use super::*;

async fn pair(client: &Options, server: &Options) -> Result<[Messages; 2]> {
    let manager = manager()?;
    let listener = MessageListener::bind_with(&manager, any_port(), server).await?;
    let client = Messages::connect_with(&manager, listener.local_addr()?, client).await?;
    Ok([client, listener.accept().await?.0])
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn messages_of_any_length_come_back_whole_through_a_stream_and_a_sink() -> Result<()> {
    let options = Options::new().frame_len(1000).max_message(300_000);
    let [client, server] = pair(&options, &options.clone().shared(1)).await?;
    let (sink, stream) = server.split();
    let echo = tokio::spawn(stream.map_ok(Bytes::from).forward(sink));

    let lens = [0, 1, 999, 1000, 1001, 0, 2000, 300_000, 5];
    let sent = lens.map(|len| Bytes::from(noise(len as u64, len)));
    let (sink, stream) = client.split();
    let sending = futures_util::stream::iter(sent.clone().map(Ok)).forward(sink);
    let ((), received) =
        tokio::try_join!(sending, stream.map_ok(Bytes::from).try_collect::<Vec<_>>())?;
    ensure!(received == sent);
    Ok(echo.await??)
}

#[tokio::test]
async fn a_message_that_fits_one_receive_is_not_copied_and_any_number_may_be_held() -> Result<()> {
    for options in [Options::new(), Options::new().shared(1).shared_receives(12)] {
        let [mut client, mut server] = pair(&Options::new(), &options).await?;
        for _round in 0..2 {
            let mut held = Vec::new();
            for number in 0..100 {
                client.send(noise(number, 3000)).await?;
                let message = server.recv().await?.unwrap();
                assert_eq!(message.is_in_place(), number < 12, "message {number}");
                let (address, bytes) = (message.as_ref().as_ptr(), Bytes::from(message));
                assert_eq!(bytes.as_ptr(), address);
                held.push(bytes);
            }
            ensure!(held.into_iter().eq((0..100).map(|number| noise(number, 3000))));
        }
        client.send("it outlives its connection").await?;
        let last = server.recv().await?.unwrap();
        drop((client, server));
        tokio::time::sleep(3 * MOMENT).await;
        assert_eq!(&last[..], b"it outlives its connection");
    }
    Ok(())
}

#[tokio::test]
async fn a_message_beyond_the_peers_limit_is_refused_and_the_connection_goes_on() -> Result<()> {
    let [mut client, mut server] = pair(&Options::new(), &Options::new().max_message(10)).await?;
    assert_eq!((client.max_message(), server.max_message()), (10, 16 << 20));
    let words = "the message has 11 bytes, but the peer's `Options::max_message` is 10";
    fails(client.send("hello world").await, ErrorKind::InvalidInput, words);
    client.send("ten bytes!").await?;
    client.close().await?;
    assert_eq!(&server.next().await.unwrap()?[..], b"ten bytes!");
    assert!(server.next().await.is_none());
    server.send("hello world").await?;
    assert_eq!(&client.recv().await?.unwrap()[..], b"hello world");
    Ok(())
}

#[tokio::test]
async fn half_a_message_is_an_error_and_not_the_end() -> Result<()> {
    let options = Options::new().frame_len(64);
    let [mut client, mut server] = pair(&options, &options).await?;
    assert!(client.send(vec![1; 100_000]).now_or_never().is_none());
    drop(client);
    fails(server.next().await.unwrap(), ErrorKind::UnexpectedEof, "in the middle of a message");
    assert!(server.next().await.is_none());
    Ok(())
}

#[tokio::test]
async fn a_server_reads_and_writes_a_client_that_allows_it() -> Result<()> {
    let [client, mut server] =
        pair(&Options::new().remote_access(true), &Options::new().shared(1)).await?;
    let source = client.pd().register(noise(1, 100_000))?.expose_readable()?;
    let target = client.pd().buffer(100_000)?.expose_writable()?;
    let fetched = server.read(server.pd().buffer(100_000)?, source.remote()).await?;
    ensure!(fetched[..] == noise(1, 100_000));

    // A cancelled one leaves no result behind for the next.
    let _ = server.read(server.pd().buffer(7)?, source.remote()).now_or_never();
    assert_eq!(server.write(fetched, target.remote()).await?.len(), 100_000);
    server.send("written").await?;
    let mut client = client;
    client.recv().await?;
    ensure!(target.revoke()?[..] == noise(1, 100_000));

    let foreign = server.write(client.pd().buffer(5)?, source.remote()).await.unwrap_err();
    assert_eq!((foreign.kind(), foreign.into_inner().len()), (ibkit::ErrorKind::InvalidInput, 5));
    let refused = client.read(client.pd().buffer(9)?, source.remote()).await.unwrap_err();
    assert!(refused.to_string().contains("`Options::remote_access`"), "{refused}");
    assert_eq!(refused.into_inner().len(), 9);

    let wrong = ibkit::RemoteBuffer { rkey: source.remote().rkey ^ 0x5500, ..source.remote() };
    assert!(server.read(server.pd().buffer(8)?, wrong).await.is_err());
    assert!(server.recv().await.is_err() && client.recv().await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_stream_and_a_message_connection_refuse_each_other() -> Result<()> {
    let manager = manager()?;
    let listener = RdmaListener::bind(&manager, any_port())?;
    let connected = Messages::connect(&manager, listener.local_addr()?).await;
    fails(connected, ErrorKind::InvalidData, "one end is a byte stream");
    let [a, b] = join(&manager, &listener, &Options::new())?;
    greet(a, b)
}
