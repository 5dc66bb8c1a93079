//! Closing the file, which destroys what is left, as in the kernel.

use std::collections::HashMap;
use std::time::Duration;

use ib_fabric::patiently;
use ib_sys::{lock, spawn_service};
use ib_verbs::Result;

use super::file::DeviceFile;
use super::objects::Objects;

const PAUSE: Duration = Duration::from_millis(500);

impl Objects {
    /// Tries each object, so that peers can start nothing new with any of them.
    fn destroy_all(&mut self) -> Result<()> {
        fn handles<T>(objects: &HashMap<u32, T>) -> Vec<u32> {
            objects.keys().copied().collect()
        }
        let (mut outcome, is_mlx5) = (Ok(()), self.connectx.is_some());
        for qp in handles(&self.qps) {
            self.qp(qp)?.detach_all();
            let destroy = if is_mlx5 { Self::mlx5_destroy_qp } else { Self::destroy_qp };
            outcome = outcome.and(destroy(self, qp).map(drop));
        }
        for srq in handles(&self.srqs) {
            let destroy = if is_mlx5 { Self::mlx5_destroy_srq } else { Self::destroy_srq };
            outcome = outcome.and(destroy(self, srq).map(drop));
        }
        for cq in handles(&self.cqs) {
            let destroy = if is_mlx5 { Self::mlx5_destroy_cq } else { Self::destroy_cq };
            outcome = outcome.and(destroy(self, cq).map(drop));
        }
        for mw in handles(&self.mws) {
            outcome = outcome.and(self.dealloc_mw(mw));
        }
        for mr in handles(&self.mrs) {
            outcome = outcome.and(self.deregister(mr));
        }
        if let Some(connectx) = self.connectx.take_if(|_| outcome.is_ok()) {
            connectx.watcher.pause().remove(&self.id);
        }
        outcome
    }
}

impl Drop for DeviceFile {
    /// What a stopped process is using is left to a thread, until that process continues or dies.
    fn drop(&mut self) {
        let objects = self.objects.clone();
        if !self.node.process().is_current() {
            return std::mem::forget(objects);
        }
        self.node.settle();
        if patiently(|| lock(&objects).destroy_all()).is_err() {
            // Without a thread they leak.
            let _ = spawn_service("ibkit-close", move || {
                while lock(&objects).destroy_all().is_err() {
                    std::thread::sleep(PAUSE);
                }
            });
        }
    }
}
