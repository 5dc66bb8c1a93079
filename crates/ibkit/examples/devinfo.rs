//! Prints each device's limits, ports and GIDs, as `ibv_devinfo` does.
//!
//!     cargo run -p ibkit --example devinfo -- [DEVICE]

use ibkit::{Device, Devices, Result};

fn main() -> Result<()> {
    let all = Devices::system_or_embedded();
    let devices = match std::env::args().nth(1) {
        Some(name) => vec![all.named(&name).first()?],
        None => all.list()?,
    };
    for device in &devices {
        println!("{} through {}", device.name(), device.provider());
        if let Err(error) = describe(device) {
            println!("  {error}");
        }
    }
    Ok(())
}

fn describe(device: &Device) -> Result<()> {
    let context = device.open()?;
    let limits = context.attributes()?;
    println!("  GUID {}", limits.node_guid);
    println!("  up to {} queue pairs of {} requests", limits.max_qp, limits.max_qp_wr);
    for number in 1..=limits.ports {
        let port = context.port(number)?;
        println!("  port {number}: {:?}, LID {}, MTU {}", port.state, port.lid, port.mtu);
        for entry in context.gids(number)? {
            println!("    GID {}: {:#} ({})", entry.index, entry.gid, entry.kind);
        }
    }
    Ok(())
}
