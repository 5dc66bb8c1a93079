//! Connections under tokio.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::task::Poll;

use ibkit::tokio::{Connection, Listener};
use tokio::task::JoinSet;

use super::{ErrorKind, Manager, Options, Result, any_port, fails, manager};

pub(super) async fn pair(options: &Options) -> Result<(Connection, Connection)> {
    pair_on(&manager()?, options).await
}

pub(super) async fn pair_on(
    manager: &Manager,
    options: &Options,
) -> Result<(Connection, Connection)> {
    let listener = Listener::bind(manager, any_port(), options).await?;
    let connecting = Connection::connect(manager, listener.local_addr(), options);
    let (client, server) = tokio::join!(connecting, listener.accept());
    Ok((client?, server?))
}

async fn send(connection: &Connection, message: &[u8]) -> Result<()> {
    connection.send(connection.pd().register(message.into())?).await?;
    Ok(())
}

/// Starts a future that cannot finish yet, and drops it.
async fn cancel(future: impl Future) {
    let mut future = pin!(future);
    assert!(poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx).is_pending())).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_tasks_receive_at_once() -> Result<()> {
    let (client, server) = pair(&Options::new()).await?;
    let receive = |it: Connection| tokio::spawn(async move { it.recv().await.unwrap().to_vec() });
    let (first, second) = (receive(server.clone()), receive(server));
    send(&client, b"a").await?;
    send(&client, b"b").await?;
    let mut received = [first.await.unwrap(), second.await.unwrap()];
    received.sort();
    assert_eq!(received, [b"a", b"b"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_send_and_write_the_same_shared_bytes() -> Result<()> {
    let (client, server) = pair(&Options::new().receives(2, 4)).await?;
    let text = client.pd().register_shared("shared")?;
    let target = server.pd().buffer(6)?.expose_writable()?;
    let (other, whole, remote) = (client.clone(), text.clone(), target.remote());
    let writing = tokio::spawn(async move { other.write_shared(whole, remote).await });
    let refused = client.send_shared(text.clone()).await.unwrap_err();
    assert!(refused.to_string().contains("has 6 bytes, but this connection sends at most 4"));
    client.send_shared(text.slice(3..)?).await?;
    assert_eq!(&server.recv().await?[..], b"red");
    writing.await.unwrap()?;
    assert_eq!(&target.revoke()?[..], b"shared");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_receive_changes_no_memory_and_loses_no_message() -> Result<()> {
    let (client, server) = pair(&Options::new().receives(2, 16)).await?;
    send(&client, b"held").await?;
    let held = server.recv().await?;
    cancel(server.recv()).await;
    client.send_with(client.pd().register(b"next".into())?, 7).await?;
    let next = server.recv().await?;
    assert_eq!((&held[..], &next[..], next.immediate()), (&b"held"[..], &b"next"[..], Some(7)));
    Ok(())
}

#[tokio::test]
async fn cancelled_sends_keep_their_order_and_hold_up_no_other() -> Result<()> {
    let (client, server) = pair(&Options::new().receives(1, 16).send_depth(3)).await?;
    send(&client, b"first").await?;
    // The pool is used up, so three of these stay in the send queue and one is never posted.
    for message in [&b"second"[..], b"third", b"fourth", b"never"] {
        cancel(send(&client, message)).await;
    }
    let receive_all = async {
        for expected in [&b"first"[..], b"second", b"third", b"fourth", b"last"] {
            assert_eq!(&server.recv().await?[..], expected);
        }
        Ok(())
    };
    tokio::try_join!(send(&client, b"last"), receive_all).map(drop)
}

#[tokio::test]
async fn a_cancelled_or_forgotten_read_keeps_its_memory_until_it_has_ended() -> Result<()> {
    let (client, server) = pair(&Options::new().receives(1, 16)).await?;
    let source = server.pd().register(vec![7; 8])?.expose_readable()?;
    // The second send finds the pool used up, and the reads wait behind it.
    send(&client, b"first").await?;
    cancel(send(&client, b"second")).await;
    let mut whole = client.pd().register(vec![0; 24])?;
    cancel(client.read(whole.split_off(16)?, source.remote())).await;
    let mut forgotten = Box::pin(client.read(whole.split_off(8)?, source.remote()));
    cancel(forgotten.as_mut()).await;
    std::mem::forget(forgotten);
    let refused = whole.into_vec().unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Busy);

    assert_eq!(&server.recv().await?[..], b"first");
    assert_eq!(&server.recv().await?[..], b"second");
    assert_eq!(client.read(refused.into_inner(), source.remote()).await?[..], [7; 8]);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_accept_loses_no_connection() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let listener = Listener::bind(&manager, any_port(), &options).await?;
    let accept_by_fits = async {
        loop {
            let mut accepting = pin!(listener.accept());
            match poll_fn(|cx| Poll::Ready(accepting.as_mut().poll(cx))).await {
                Poll::Ready(connection) => return connection,
                Poll::Pending => tokio::task::yield_now().await,
            }
        }
    };
    let connecting = Connection::connect(&manager, listener.local_addr(), &options);
    let (client, server) = tokio::join!(connecting, accept_by_fits);
    assert_eq!(server?.peer_addr(), client?.local_addr());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn many_more_operations_than_the_queue_holds_are_in_flight() -> Result<()> {
    let (client, server) = pair(&Options::new().send_depth(4)).await?;
    let memory = server.pd().buffer(8 + 8 * 200)?.expose_writable()?;
    let (remote, mut tasks) = (memory.remote(), JoinSet::new());
    for (index, mut word) in (1..=200_u64).zip(client.pd().buffers(200, 8)?) {
        let client = client.clone();
        tasks.spawn(async move {
            let place = remote.slice(8 * index..)?;
            word.copy_from(&index.to_ne_bytes())?;
            let word = client.write(word, place).await?;
            let word = client.compare_swap(word, place, index, !index).await?;
            let word = client.read(word, place).await?;
            assert_eq!(word[..], (!index).to_ne_bytes());
            client.fetch_add(word, remote, index).await.map(drop).map_err(ibkit::Error::from)
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    client.write_with(client.pd().buffer(0)?, remote, 9).await?;
    assert_eq!(server.recv().await?.immediate(), Some(9));
    assert_eq!(memory.revoke()?[..8], 20_100_u64.to_ne_bytes());
    Ok(())
}

#[tokio::test]
async fn the_end_wakes_every_future_and_returns_its_buffer() -> Result<()> {
    let (client, server) = pair(&Options::new().receives(1, 16).send_depth(2)).await?;
    send(&client, b"fills the pool").await?;
    let send_one = || async { client.send(client.pd().buffer(9).unwrap()).await.unwrap_err() };
    let (a, b, c, received, ()) =
        tokio::join!(send_one(), send_one(), send_one(), client.recv(), async {
            server.disconnect()
        });
    for failure in [a, b, c] {
        assert_eq!(failure.into_inner().capacity(), 9);
    }
    fails(received, ErrorKind::Disconnected, "");
    assert_eq!(&server.recv().await?[..], b"fills the pool");
    fails(server.recv().await, ErrorKind::Disconnected, "this side has disconnected");
    Ok(())
}

#[tokio::test]
async fn any_number_of_messages_may_be_held() -> Result<()> {
    for options in [Options::new(), Options::new().receives(1, 1)] {
        let (client, server) = pair(&options).await?;
        let (sending, mut held) = (client.clone(), Vec::new());
        let sender = tokio::spawn(async move {
            for number in 0..100 {
                send(&sending, &[number]).await?;
            }
            Result::<_>::Ok(())
        });
        for _ in 0..100 {
            held.push(server.recv().await?);
        }
        assert!(held.iter().map(|it| it[0]).eq(0..100));
        drop(held);
        sender.await.unwrap()?;
        send(&client, b"!").await?;
        assert_eq!(&server.recv().await?[..], b"!");
    }
    Ok(())
}

#[tokio::test]
async fn a_message_above_the_limit_is_refused_and_the_connection_goes_on() -> Result<()> {
    let (client, server) = pair(&Options::new()).await?;
    let refusal = client.send_with(client.pd().buffer(4097)?, 1).await.unwrap_err();
    assert_eq!(refusal.into_inner().len(), 4097);
    let chain = client.pd().buffer(4000)?.chain(client.pd().buffer(97)?);
    fails(
        client.send(chain).await,
        ErrorKind::InvalidInput,
        "4097 bytes, but this connection sends at most 4096",
    );
    fails(send(&client, &[0; 4097]).await, ErrorKind::InvalidInput, "Options::max_message");
    send(&client, &[7; 4096]).await?;
    assert_eq!(server.recv().await?[..], [7; 4096]);
    Ok(())
}

#[tokio::test]
async fn a_limit_above_the_peers_receives_names_their_option() -> Result<()> {
    let (client, server) = pair(&Options::new().receives(2, 16).max_message(17)).await?;
    // On iWARP a send completes before the peer has seen it.
    let _ = send(&client, &[0; 17]).await;
    let error = server.recv().await.unwrap_err();
    assert!(error.to_string().contains("Options::receives"), "{error}");
    fails(client.recv().await, ErrorKind::Disconnected, "");
    Ok(())
}

#[tokio::test]
async fn a_request_can_be_rejected_accepted_or_left_to_time_out() -> Result<()> {
    let (manager, options) = (manager()?, Options::new().private_data(b"who"));
    let listener = Listener::bind(&manager, any_port(), &options).await?;
    let connect = |options| Connection::connect(&manager, listener.local_addr(), options);

    let (refused, rejected) =
        tokio::join!(connect(&options), async { listener.incoming().await?.reject(b"no") });
    rejected?;
    assert_eq!(refused.unwrap_err().into_inner()[..3], *b"no\0");

    let (client, server) = tokio::join!(connect(&options), async {
        Connection::accept(listener.incoming().await?, b"yes").await
    });
    assert_eq!(
        (&client?.private_data()[..3], &server?.private_data()[..3]),
        (&b"yes"[..], &b"who"[..])
    );

    let hasty = Options::new().timeout(std::time::Duration::from_millis(500));
    fails(connect(&hasty).await, ErrorKind::TimedOut, "within 500 ms");
    Ok(())
}
