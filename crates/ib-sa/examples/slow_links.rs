//! Lists the active ports of the subnet that run below its fastest link, as a bad cable makes them.
//!
//! `cargo run -p ib-sa --example slow_links`, as root on an InfiniBand host. Without a subnet it
//! says why there is nothing to ask.

use ib_sa::{Client, Error, NodeRecord, Port, PortInfoRecord, PortState, Record};

fn main() -> Result<(), Error> {
    let client = match Port::find(None, None) {
        Ok(port) => Client::open(&port)?,
        Err(why) => {
            println!("there is no subnet to ask: {why}");
            return Ok(());
        }
    };
    let mut ports = client.get_table(&PortInfoRecord::query().port_state(PortState::ACTIVE))?;
    // A switch's port 0 has no cable.
    ports.retain(|port| port.port_num != 0);
    let mbps = |port: &PortInfoRecord| port.rate().and_then(|rate| rate.mbps()).unwrap_or(0);
    let fastest = ports.iter().map(mbps).max().unwrap_or(0);
    println!("{} active ports, the fastest at {fastest} Mb/s", ports.len());
    for port in ports.iter().filter(|port| mbps(port) < fastest) {
        let name = client.get(&NodeRecord::query().lid(port.lid))?.node_desc;
        println!("{name} port {}: {} {}", port.port_num, port.link_width_active, port.speed());
    }
    Ok(())
}
