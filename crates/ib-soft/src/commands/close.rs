//! Closing the file, which destroys what is left, as in the kernel.

use std::collections::HashMap;
use std::mem::{self, ManuallyDrop};
use std::sync::RwLock;
use std::time::Duration;

use ib_fabric::patiently;
use ib_sys::{lock, spawn_service};
use ib_verbs::Result;

use super::file::DeviceFile;

const PAUSE: Duration = Duration::from_millis(500);

impl DeviceFile {
    /// Tries each object, so that peers can start nothing new with any of them.
    fn destroy_all(&self) -> Result<()> {
        fn handles<T>(objects: &HashMap<u32, T>) -> Vec<u32> {
            objects.keys().copied().collect()
        }
        let (objects, mut outcome) = (&mut *lock(&self.objects), Ok(()));
        for qp in handles(&objects.qps) {
            objects.qp(qp)?.detach_all();
            outcome = outcome.and(objects.destroy_qp(qp).map(drop));
        }
        for srq in handles(&objects.srqs) {
            outcome = outcome.and(objects.destroy_srq(srq).map(drop));
        }
        for cq in handles(&objects.cqs) {
            outcome = outcome.and(objects.destroy_cq(cq).map(drop));
        }
        for mr in handles(&objects.mrs) {
            outcome = outcome.and(self.deregister(objects, mr));
        }
        outcome
    }
}

impl Drop for DeviceFile {
    /// What a stopped process is using is left to a thread, until that process continues or dies.
    fn drop(&mut self) {
        if !self.node.process().is_current() {
            return mem::forget(mem::take(&mut self.objects));
        }
        if patiently(|| self.destroy_all()).is_err() {
            // Without a thread it leaks.
            let rest = ManuallyDrop::new(Self {
                node: self.node.clone(),
                objects: mem::take(&mut self.objects),
                ahs: RwLock::default(),
                ..*self
            });
            let _ = spawn_service("ibkit-close", move || {
                while rest.destroy_all().is_err() {
                    std::thread::sleep(PAUSE);
                }
                drop(ManuallyDrop::into_inner(rest));
            });
        }
    }
}
