use std::ffi::c_void;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ibkit::cm::Options;
use ibkit::{Buffer, Devices, ProtectionDomain};

fn given(
    c_pd: *mut c_void,
    c_mr: *mut c_void,
    address: *mut u8,
    len: usize,
    timeout: Duration,
) -> ibkit::Result<()> {
    Ok(())
}
