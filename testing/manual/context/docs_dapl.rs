use std::time::Duration;

use ibkit::Devices;
use ibkit::dapl::{Adapter, EndpointAttributes, Registry};

const WAIT: Duration = Duration::from_secs(10);

fn given(cookie: u64) {}
