//! An echo server for thousands of clients, which share a receive queue and a CQ for each thread.
//!
//!     cargo run --features tokio --example echo -- [ADDRESS:PORT]

use std::io;

use ibkit::Devices;
use ibkit::stream::Options;
use ibkit::stream::tokio::RdmaListener;

#[tokio::main]
async fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7471".into());
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let options = Options::new().shared(threads).frame_len(4096);
    let manager = Devices::system_or_embedded().manager()?;
    let listener = RdmaListener::bind_with(&manager, address, &options).await?;
    println!("listening at {}", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept().await?;
        tokio::spawn(async move {
            let (mut reader, mut writer) = stream.into_split();
            if let Err(error) = tokio::io::copy_buf(&mut reader, &mut writer).await {
                eprintln!("{peer}: {error}");
            }
        });
    }
}
