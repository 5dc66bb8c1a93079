//! Fails each request of an exchange in turn, until none is left, and checks that the code under
//! test never commits a record whose bytes have not all arrived.
//!
//!     cargo run -p ib-soft --example fault_sweep

use std::time::Duration;

use ib_soft::verbs::{Connection, QpOptions, RemoteBuffer, Request};
use ib_soft::{Fabric, Faults, Result, WcStatus};

const RECORD: &[u8; 8] = b"a record";
const COMMITTED: &[u8; 8] = b"complete";

/// The code under test: writes the record, and then the mark behind it.
fn append(to: &mut Connection, slot: RemoteBuffer) -> Result<()> {
    for (offset, bytes) in [(0, RECORD), (8, COMMITTED)] {
        let target = RemoteBuffer { address: slot.address + offset, len: 8, ..slot };
        to.send.post(Request::write(to.pd().register(bytes.into())?, target))?;
        to.send.wait(Duration::from_secs(10))?.finish()?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let fabric = Fabric::private()?;
    let pd = fabric.device().open()?.create_pd()?;
    for nth in 1.. {
        let connection = || pd.create_connection(&QpOptions::rc());
        let (mut writer, log) = (connection()?, connection()?);
        writer.connect(&log.address()?)?;
        log.connect(&writer.address()?)?;
        let slot = pd.buffer(16)?.expose_writable()?;

        fabric.set_faults(&Faults::new().fail_request(nth, WcStatus::RETRY_EXC_ERR))?;
        let outcome = append(&mut writer, slot.remote());
        let slot = slot.revoke()?;
        assert!(&slot[8..] != COMMITTED || &slot[..8] == RECORD, "a torn record is committed");
        let outcome = outcome.map_err(|error| error.kind());
        let bytes = String::from_utf8_lossy(&slot).replace('\0', ".");
        println!("request {nth}: the slot has {bytes} after {outcome:?}");
        if !fabric.fault_report()?.unfired().is_empty() {
            break;
        }
    }
    Ok(())
}
