//! Watches the counters of every RDMA port for a second, and prints those that move. It opens no
//! device, so it needs no rights to one.
//!
//!     cargo run -p ib-provider --example port_rates

use std::time::Duration;

use ib_provider::Result;
use ib_provider::system::{Change, System};

fn main() -> Result<()> {
    let devices = System::host().devices()?;
    if devices.is_empty() {
        println!("{}", System::host().advice());
        return Ok(());
    }
    let mut readings = Vec::new();
    for device in &devices {
        for port in device.ports()? {
            readings.push((device, port, device.counters(port)?));
        }
    }
    std::thread::sleep(Duration::from_secs(1));
    for (device, port, before) in readings {
        println!("{}:{port} has {} counters", device.name(), before.counters.len());
        for (counter, change) in device.counters(port)?.since(&before) {
            let (name, unit) = (&counter.name, if counter.counts_bytes() { " bytes" } else { "" });
            match change {
                Change::Rate(rate) if rate > 0.0 => println!("  {name}: {rate:.0}{unit} a second"),
                Change::Saturated => {
                    println!("  {name} is saturated; reset it with `perfquery -R`")
                }
                _ => {}
            }
        }
    }
    Ok(())
}
