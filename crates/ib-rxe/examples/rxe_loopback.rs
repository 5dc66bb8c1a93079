//! Puts the safe objects of `ib-verbs` on each Soft-RoCE device, and sends a message to itself.
//!
//!     sudo rdma link add rxe0 type rxe netdev eth0
//!     cargo run -p ib-rxe --example rxe_loopback

use std::time::{Duration, Instant};

use ib_rxe::Result;
use ib_rxe::system::{KernelDevice, System};
use ib_verbs::{Device, QpOptions};

fn main() -> Result<()> {
    let mut devices = System::host().devices()?;
    devices.retain(|device| ib_rxe::drives(device.driver()));
    if devices.is_empty() {
        println!("no Soft-RoCE device; add one with `rdma link add rxe0 type rxe netdev eth0`");
    }
    for kernel in &devices {
        // SAFETY: the channel is fresh, goes nowhere else, and has the driver just matched.
        let open = |it: &KernelDevice| unsafe { ib_rxe::open(it.open()?) };
        let pd = Device::of_kernel(kernel, ib_rxe::NAME, open).open()?.create_pd()?;
        let mut connection = pd.create_connection(&QpOptions::rc())?;
        connection.connect(&connection.address()?)?;
        connection.recv.post(pd.buffer(64)?)?;

        let (message, start) = (pd.register(b"hello".to_vec())?, Instant::now());
        connection.send.post(message)?;
        assert_eq!(&connection.recv.wait(Duration::from_secs(10))?.finish()?[..], b"hello");
        println!("{} delivered a message in {:.0?}", kernel.name(), start.elapsed());
    }
    Ok(())
}
