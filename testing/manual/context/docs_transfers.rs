use std::net::TcpListener;
use std::time::Duration;

use ibkit::Devices;
use ibkit::transfer::{Domain, Page, Peer, RemoteRegion, Transfer};

const WAIT: Duration = Duration::from_secs(10);

fn given(mapped_file: &'static [u8], peer: Peer, transfer: Transfer<Page>) {}
