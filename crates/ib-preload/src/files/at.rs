//! `/dev/infiniband/uat`, the address translation device of libibat.

use std::io;
use std::time::Duration;

use ib_at::codec::Command;
use ib_at::{Caller, Embedded, Options, Resolver, Service};
use ib_soft::Fabric;
use ib_verbs::Result;

use crate::memory;
use crate::outcome::Outcome;

/// The program, for as long as it is writing a command.
struct Program(());

impl Caller for Program {
    fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        // SAFETY: the program does not change what its command refers to meanwhile.
        buffer.copy_from_slice(unsafe { memory::bytes(address, buffer.len()) }?);
        Ok(())
    }

    fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the service writes only where a command has asked it to.
        Ok(unsafe { memory::store(address, bytes) }?)
    }
}

pub(crate) fn open(fabric: &Fabric) -> Result<Service> {
    let source = Embedded::new(fabric.device().open()?);
    Ok(Service::new(Resolver::new(source, Options::default())?).classic())
}

/// # Safety
///
/// As for [`crate::dispatch::write`].
pub(crate) unsafe fn write(service: &Service, command: &[u8]) -> Outcome {
    // To any other command, this errno means that the answer is not cached.
    let wants_event = matches!(Command::decode(command), Ok(Command::Event(_)));
    match service.execute(command, &Program(()), Duration::ZERO) {
        Err(error) if wants_event && error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        done => done.map(Some).map_err(Into::into),
    }
}
