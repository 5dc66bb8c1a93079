//! The `struct ibv_device` of each route.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use ib_sys::lock;
use ibkit::rdmacore::shared::leak_device;
use ibkit::verbs::system::System;

/// Their addresses, by a device's name and the inode of its directory in sysfs, which is another
/// once its driver has been reloaded.
#[derive(Default)]
pub(crate) struct DevicePointers(Mutex<HashMap<(String, u64), usize>>);

impl DevicePointers {
    /// Has libibverbs load its drivers now. Later that would be under the service's lock, for which
    /// another library's constructor may be waiting, with the loader's lock.
    pub(crate) fn new() -> Self {
        let pointers = Self::default();
        for device in System::host().devices().unwrap_or_default() {
            pointers.get(device.name());
        }
        pointers
    }

    /// 0 if libibverbs does not list the device.
    pub(crate) fn get(&self, name: &str) -> usize {
        let directory = Path::new("/sys/class/infiniband").join(name).metadata();
        let key = (name.to_owned(), directory.map_or(0, |it| it.ino()));
        if let Some(address) = lock(&self.0).get(&key) {
            return *address;
        }
        let devices = System::host().devices().unwrap_or_default();
        let found = devices.iter().find(|it| it.name() == name).and_then(|it| leak_device(it).ok());
        found.map_or(0, |it| *lock(&self.0).entry(key).or_insert(it.expose_provenance()))
    }
}
