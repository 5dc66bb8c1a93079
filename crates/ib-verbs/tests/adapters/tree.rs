//! Made-up sysfs trees, whose device nodes are links to `/dev/null`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ib_verbs::system::{KernelDevice, System};

pub(crate) struct Tree(PathBuf);

impl Tree {
    pub(crate) fn new(name: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sysfs").join(name);
        let _ = fs::remove_dir_all(&root);
        fs::create_dir_all(root.join("dev/infiniband")).unwrap();
        Self(root)
    }

    pub(crate) fn system(&self) -> System {
        System::at(self.0.join("sys"), self.0.join("dev"))
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        let path = self.0.join("sys/class").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), format!("{text}\n")).unwrap();
    }

    /// A device with the uverbs file of this number, but no node for it.
    pub(crate) fn add(&self, name: &str, number: u32) {
        self.write(&format!("infiniband/{name}/node_type"), "1: CA");
        self.write("infiniband_verbs/abi_version", "6");
        for (file, text) in [("ibdev", name), ("dev", "1:3"), ("abi_version", "2")] {
            self.write(&format!("infiniband_verbs/uverbs{number}/{file}"), text);
        }
    }

    pub(crate) fn add_node(&self, number: u32, target: &str) {
        symlink(target, self.0.join(format!("dev/infiniband/uverbs{number}"))).unwrap();
    }

    pub(crate) fn only_device(&self) -> KernelDevice {
        let [device] = self.system().devices().unwrap().try_into().unwrap();
        device
    }
}
