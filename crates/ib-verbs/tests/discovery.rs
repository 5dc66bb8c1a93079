//! Discovery on made-up sysfs trees, whose device nodes are links to `/dev/null`.

#![cfg(feature = "std")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ib_verbs::abi::DriverId;
use ib_verbs::system::{KernelDevice, System};
use ib_verbs::{ErrorKind, GidKind};

struct Tree(PathBuf);

impl Tree {
    fn new(name: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sysfs").join(name);
        let _ = fs::remove_dir_all(&root);
        fs::create_dir_all(root.join("dev/infiniband")).unwrap();
        Self(root)
    }

    fn system(&self) -> System {
        System::at(self.0.join("sys"), self.0.join("dev"))
    }

    fn path(&self, file: &str) -> PathBuf {
        let path = self.0.join("sys/class").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), format!("{text}\n")).unwrap();
    }

    /// A device with the uverbs file of this number, but no node for it.
    fn add(&self, name: &str, number: u32) {
        self.write(&format!("infiniband/{name}/node_type"), "1: CA");
        self.write("infiniband_verbs/abi_version", "6");
        for (file, text) in [("ibdev", name), ("dev", "1:3"), ("abi_version", "2")] {
            self.write(&format!("infiniband_verbs/uverbs{number}/{file}"), text);
        }
    }

    fn add_node(&self, number: u32, target: &str) {
        symlink(target, self.0.join(format!("dev/infiniband/uverbs{number}"))).unwrap();
    }

    fn only_device(&self) -> KernelDevice {
        let [device] = self.system().devices().unwrap().try_into().unwrap();
        device
    }
}

fn problem(device: &KernelDevice) -> String {
    device.open().err().expect("it opened").to_string()
}

#[test]
fn four_devices_with_two_nodes_are_all_listed() {
    let tree = Tree::new("nodes");
    for (number, name) in (0..).zip(["mlx5_10", "mlx5_2", "mlx5_1", "hfi1_0"]) {
        tree.add(name, number);
    }
    tree.add_node(0, "/dev/null");
    tree.add_node(2, "/dev/null");
    tree.add_node(3, "/dev/zero");

    let devices = tree.system().devices().unwrap();
    let seen: Vec<_> = devices.iter().map(|it| (it.name(), it.problem().is_none())).collect();
    assert_eq!(seen, [("hfi1_0", false), ("mlx5_1", true), ("mlx5_2", false), ("mlx5_10", true)]);
    assert!(problem(&devices[0]).contains("uverbs3 is not character device 1:3"));
    assert!(problem(&devices[2]).contains("uverbs1 does not exist"));
    let channel = devices[1].open().unwrap();
    assert_eq!((channel.version().get(), channel.driver_version()), (6, 2));
}

#[test]
fn the_advice_follows_what_is_missing() {
    let tree = Tree::new("advice");
    for (next, advice) in [
        ("net/lo", "sysfs is not mounted"),
        ("infiniband/none", "no RDMA support"),
        ("net/lo", "no RDMA device"),
    ] {
        assert!(tree.system().devices().unwrap().is_empty());
        assert!(tree.system().advice().contains(advice), "{advice}");
        tree.path(next);
    }
    tree.write("infiniband/mlx5_0/node_type", "1: CA");
    assert!(problem(&tree.only_device()).contains("modprobe ib_uverbs"));
}

#[test]
fn a_file_that_makes_no_sense_is_named() {
    for (file, text, expected) in [
        ("uverbs0/dev", "231", "uverbs0/dev holds \"231\""),
        ("uverbs0/abi_version", "-1", "uverbs0/abi_version holds \"-1\""),
        ("abi_version", "7", "7"),
    ] {
        let tree = Tree::new("nonsense");
        tree.add("qib0", 0);
        tree.add_node(0, "/dev/null");
        tree.write(&format!("infiniband_verbs/{file}"), text);
        let problem = problem(&tree.only_device());
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn without_netlink_the_driver_comes_from_sysfs_and_not_from_the_name() {
    let tree = Tree::new("drivers");
    for (number, name) in (0..).zip(["a", "b", "c", "d", "rxe0"]) {
        tree.add(name, number);
    }
    symlink("../../bus/pci/drivers/ib_qib", tree.path("infiniband/a/device/driver")).unwrap();
    symlink("../../bus/pci/drivers/hfi1", tree.path("infiniband/b/device/driver")).unwrap();
    tree.write("infiniband/c/parent", "eth0");
    tree.write("infiniband/d/parent", "eth0");
    tree.write("infiniband/d/node_type", "4: RNIC");

    let drivers: Vec<_> =
        tree.system().devices().unwrap().iter().map(KernelDevice::driver).collect();
    let unknown = DriverId::UNKNOWN;
    assert_eq!(drivers, [DriverId::QIB, DriverId::HFI1, DriverId::RXE, unknown, unknown]);
}

#[test]
fn an_infiniband_port_lists_only_the_gids_in_use() {
    let tree = Tree::new("gids");
    tree.add("mlx4_0", 0);
    for (file, text) in [
        ("link_layer", "InfiniBand"),
        ("gids/0", "fe80:0000:0000:0000:0002:c903:00a1:b2c3"),
        ("gid_attrs/types/0", "IB/RoCE v1"),
        ("gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000"),
        ("pkeys/0", "0xffff"),
        ("pkeys/1", "0x8001"),
    ] {
        tree.write(&format!("infiniband/mlx4_0/ports/2/{file}"), text);
    }
    let device = tree.only_device();
    let [entry] = device.gids(2).unwrap().try_into().unwrap();
    assert_eq!((entry.index, entry.kind, entry.interface), (0, GidKind::InfiniBand, None));
    assert_eq!(entry.gid.interface_id().get(), 0x0002_c903_00a1_b2c3);
    assert_eq!(device.pkeys(2).unwrap(), [0xffff.into(), 0x8001.into()]);
    assert_eq!(device.ports().unwrap(), [2]);
    assert_eq!(device.gids(1).unwrap_err().kind(), ErrorKind::NotFound);
}
