use ibkit::{Devices, RemoteBuffer, Request};
use std::time::Duration;

const WAIT: Duration = Duration::from_secs(10);

fn main() -> ibkit::Result<()> {
    let mut listener = Devices::system().listen("192.0.2.1:0")?;
    let address = listener.local_addr();
    let accepting = std::thread::spawn(move || listener.accept());
    let mut client = Devices::system().connect(address)?;
    let mut server = accepting.join().unwrap()?;

    // The server sends the key to its inbox, and the client writes there.
    let inbox = server.pd().buffer(5)?.expose_writable()?;
    client.recv.post(client.pd().buffer(64)?)?;
    server.send.post(server.pd().register(inbox.remote().to_bytes().into())?)?;
    let target = RemoteBuffer::from_bytes(&client.recv.wait(WAIT)?.finish()?)?;
    client.send.post(Request::write(client.pd().register(b"hello".into())?, target))?;
    client.send.wait(WAIT)?.finish()?;
    assert_eq!(&inbox.revoke()?[..], b"hello");
    Ok(())
}
