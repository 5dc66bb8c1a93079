//! Prints a GID in each tool's notation, to find one port in the output of several.
//!
//! `cargo run -p ib-types --example gid_forms -- fe80::2:c903:a1:b2c3 10.0.0.7`

use std::process::ExitCode;

use ib_types::Gid;

fn main() -> ExitCode {
    let mut given: Vec<_> = std::env::args().skip(1).collect();
    if given.is_empty() {
        given.push("fe80::2:c903:a1:b2c3".into());
    }
    for text in given {
        match text.parse() {
            Ok(gid) => show(gid),
            Err(error) => {
                eprintln!("{text:?}: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn show(gid: Gid) {
    println!("sysfs     {gid}");
    println!("saquery   {gid:#}");
    println!("perftest  {}", gid.get().map(|byte| format!("{byte:02}")).join(":"));
    if gid.is_link_local() {
        println!("ibstat    port GUID {:#018x}", gid.interface_id());
    }
    println!();
}
