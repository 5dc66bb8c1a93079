//! A server that reads each request's private data, and rejects a client of another version before
//! any queue pair is made. Both sides run here, on the embedded device.
//!
//!     cargo run -p ib-cm --example admission

use std::thread;
use std::time::Duration;

use ib_cm::{Connection, ErrorKind, Listener, Options, Result};

const WAIT: Duration = Duration::from_secs(10);
const VERSION: u8 = 3;

/// Waits for a client of this version. The others are told which one it is.
fn admit(listener: &mut Listener) -> Result<Connection> {
    loop {
        let request = listener.incoming(WAIT)?;
        if request.private_data()[0] == VERSION {
            return request.accept(&[]);
        }
        request.reject(&[VERSION])?;
    }
}

fn main() -> Result<()> {
    let manager = ib_soft::Fabric::private()?.manager();
    let mut listener = manager.listen("127.0.0.1:0", &Options::new())?;
    let address = listener.local_addr();
    let server = thread::spawn(move || admit(&mut listener));

    let mut version = VERSION + 1;
    let client = loop {
        match manager.connect(address, &Options::new().private_data(&[version])) {
            Err(failure) if failure.kind() == ErrorKind::Rejected => {
                println!("version {version}: {failure}");
                version = failure.into_inner()[0];
            }
            outcome => break outcome?,
        }
    };
    let server = server.join().expect("the server does not panic")?;
    println!("version {version}: {} is connected to {}", server.peer_addr(), client.peer_addr());
    Ok(())
}
