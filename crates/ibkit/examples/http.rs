//! hyper's HTTP/2 server and client, with many requests at once on one connection.
//!
//! `http.rs` runs over RDMA and `http_tcp.rs` over TCP. Compare them with `diff`.
//!
//!     cargo run --features tokio --example http -- [ADDRESS:PORT]

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, client, server};
use hyper_util::rt::{TokioExecutor, TokioIo};
use ibkit::stream::tokio::{RdmaListener as Listener, RdmaStream as Stream};
use tokio::task::JoinSet;

const REQUESTS: usize = 100;

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:0".into());
    let rdma = ibkit::Devices::system_or_embedded().manager()?;
    let listener = Listener::bind(&rdma, address).await?;
    let stream = Stream::connect(&rdma, listener.local_addr()?).await?;
    stream.set_nodelay(true)?;
    tokio::spawn(serve(listener));

    let (sender, connection) =
        client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let calls = (0..REQUESTS).map(|number| {
        let (mut sender, text) = (sender.clone(), "hello ".repeat(number * number));
        async move {
            let request =
                Request::post("http://example/").body(Full::<Bytes>::from(text.clone()))?;
            let body = sender.send_request(request).await?.collect().await?.to_bytes();
            ensure!(body == text.to_uppercase(), "reply {number} is wrong");
            Ok(body.len())
        }
    });
    let bytes = JoinSet::from_iter(calls).join_all().await.into_iter().sum::<Result<usize>>()?;
    println!("{REQUESTS} requests brought back {bytes} bytes");
    Ok(())
}

async fn serve(listener: Listener) -> Result<()> {
    loop {
        let (stream, _peer) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let http = server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service_fn(shout)));
    }
}

async fn shout(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.collect().await?.to_bytes();
    Ok(Response::new(body.to_ascii_uppercase().into()))
}
