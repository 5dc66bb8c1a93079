//! The C program, as the service sees it.

use std::io;

use ibkit::at::{Caller, ThisProcess};
use ibkit::sa::PathRecord;
use zerocopy::IntoBytes;

use crate::SaPathRec;
use crate::devices::DevicePointers;

pub(crate) struct Program<'a> {
    pub(crate) memory: ThisProcess,
    pub(crate) devices: &'a DevicePointers,
}

impl Caller for Program<'_> {
    fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.memory.read(address, buffer)
    }

    fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        self.memory.write(address, bytes)
    }

    fn write_paths(&self, address: usize, paths: &[PathRecord]) -> io::Result<()> {
        let records: Vec<_> = paths.iter().copied().map(SaPathRec::from).collect();
        self.write(address, records.as_bytes())
    }

    fn device(&self, name: &str) -> usize {
        self.devices.get(name)
    }
}
