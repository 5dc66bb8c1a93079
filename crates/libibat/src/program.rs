//! The C program, as the service sees it.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use ibkit::at::{Caller, ThisProcess};
use ibkit::rdmacore::shared::leak_device;
use ibkit::sa::PathRecord;
use ibkit::verbs::system::System;
use zerocopy::IntoBytes;

use crate::SaPathRec;

/// The address of each `struct ibv_device` that a route has named, or 0 where there is none.
pub(crate) type DevicePointers = Mutex<HashMap<String, usize>>;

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
        let find = || {
            let device = System::host().devices().ok()?.into_iter().find(|it| it.name() == name)?;
            Some(leak_device(&device).ok()?.expose_provenance())
        };
        *ib_sys::lock(self.devices).entry(name.into()).or_insert_with(|| find().unwrap_or(0))
    }
}
