//! Resolves many addresses at once, and prints the port and the GID for each.
//!
//! `cargo run -p ib-at --example routes -- 192.0.2.7 192.0.2.8`. Without arguments it takes the
//! addresses of this machine's own RDMA ports.

use std::error::Error;
use std::net::IpAddr;
use std::process::ExitCode;

use ib_at::{Resolver, RouteQuery};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let resolver = Resolver::system()?;
    let parse = |text: String| text.parse().map_err(|error| format!("{text}: {error}"));
    let mut ips: Vec<IpAddr> = std::env::args().skip(1).map(parse).collect::<Result<_, _>>()?;
    if ips.is_empty() {
        ips = resolver.local_ips()?;
        println!("this machine's RDMA ports have {} addresses", ips.len());
    }

    // All are under way before the first is waited for, so silent hosts cost one timeout in all.
    let requests: Vec<_> = ips.iter().map(|ip| resolver.request(RouteQuery::to(*ip))).collect();
    let mut status = ExitCode::SUCCESS;
    for (ip, request) in ips.iter().zip(requests) {
        match request.wait() {
            Ok(route) => println!("{ip}: {} by {} port {}", route.dgid, route.device, route.port),
            Err(error) => {
                eprintln!("{ip}: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
