//! Closing the file, which destroys what is left, as in the kernel.

use std::collections::HashMap;
use std::mem::{self, ManuallyDrop};
use std::sync::RwLock;
use std::time::Duration;

use ib_sys::spawn_service;
use ib_verbs::Result;

use super::{DeviceFile, patiently};
use crate::member::lock;

const PAUSE: Duration = Duration::from_millis(500);

impl DeviceFile {
    /// Tries each object, so that peers can start nothing new with any of them.
    fn destroy_all(&self) -> Result<()> {
        fn handles<T>(objects: &HashMap<u32, T>) -> Vec<u32> {
            objects.keys().copied().collect()
        }
        let (objects, mut outcome) = (&mut *lock(&self.objects), Ok(()));
        for qp in handles(&objects.qps) {
            self.detach_all(objects, qp);
            outcome = outcome.and(self.destroy_qp(objects, qp).map(drop));
        }
        for srq in handles(&objects.srqs) {
            outcome = outcome.and(self.destroy_srq(objects, srq).map(drop));
        }
        for cq in handles(&objects.cqs) {
            outcome = outcome.and(self.destroy_cq(objects, cq).map(drop));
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
        if !self.member.process.is_current() {
            return mem::forget(mem::take(&mut self.objects));
        }
        if patiently(|| self.destroy_all()).is_err() {
            // Without a thread it leaks.
            let rest = ManuallyDrop::new(Self {
                member: self.member.clone(),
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::SeqCst;

    use ib_verbs::abi::{Access, RegMr};
    use ib_verbs::codec::AbiVersion;

    use super::*;
    use crate::Fabric;
    use crate::shared::futex;

    /// A C program may close the device and destroy nothing.
    #[test]
    fn a_file_is_freed_once_the_visitor_that_held_up_its_closing_has_left() -> Result<()> {
        static MEMORY: [u8; 8] = [0; 8];
        let member = Fabric::private()?.member;
        let file = DeviceFile::open(member.clone(), AbiVersion::V6, 2)?;
        let pd_handle = file.alloc_pd(&mut lock(&file.objects))?.pd_handle;
        let (start, access_flags) = (MEMORY.as_ptr().addr() as u64, Access::REMOTE_READ);
        let region =
            RegMr { start, length: 8, hca_va: start, pd_handle, access_flags, ..RegMr::default() };
        let key = file.register(&mut lock(&file.objects), region)?.rkey;

        let seat = &member.node.record().seats[0];
        seat.visitor.store(u64::from(member.node.id.0) << 32, SeqCst);
        seat.pinned.store(key, SeqCst);
        drop(file);
        assert_eq!(Arc::strong_count(&member), 2, "it has not waited for the visitor");
        seat.visitor.store(0, SeqCst);
        assert!(futex::poll_until(Duration::from_secs(30), || Arc::strong_count(&member) == 1));
        Ok(())
    }
}
