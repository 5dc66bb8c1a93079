//! Sends so many MiB through one stream with each of several windows, and prints the rate and how
//! often the writer had to wait for the reader. Both ends run here, on the embedded device.
//!
//!     cargo run --release -p ib-stream --example stream_throughput [MIB]

use std::error::Error;
use std::io::{self, Write};
use std::time::Instant;
use std::{env, thread};

use ib_stream::{Options, RdmaListener, RdmaStream};

fn main() -> Result<(), Box<dyn Error>> {
    let mib: u32 = env::args().nth(1).map_or(Ok(16), |it| it.parse())?;
    let (manager, block) = (ib_soft::Fabric::private()?.manager(), vec![7; 1 << 20]);
    for window in [4, 8, 64] {
        let options = Options::new().window(window);
        let listener = RdmaListener::bind_with(&manager, "127.0.0.1:0", &options)?;
        let mut writer = RdmaStream::connect_with(&manager, listener.local_addr()?, &options)?;
        let (mut reader, _) = listener.accept()?;

        let start = Instant::now();
        let reading = thread::spawn(move || io::copy(&mut reader, &mut io::sink()));
        (0..mib).try_for_each(|_| writer.write_all(&block))?;
        let waits = writer.counters().credit_waits;
        drop(writer);
        let bytes = reading.join().expect("the reader does not panic")?;
        let rate = bytes as f64 / start.elapsed().as_secs_f64() / 1e9;
        println!("window {window:2}: {bytes} bytes at {rate:.2} GB/s, {waits} waits for a credit");
    }
    Ok(())
}
