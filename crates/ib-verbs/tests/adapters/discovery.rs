//! Discovery on made-up sysfs trees.

use std::os::unix::fs::symlink;

use ib_verbs::abi::DriverId;
use ib_verbs::system::KernelDevice;
use ib_verbs::{ErrorKind, GidKind};

use crate::tree::Tree;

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

#[test]
fn a_device_without_reliable_connections_is_listed_with_the_reason() {
    let tree = Tree::new("unfit");
    let names = ["efa_0", "mlx5_0", "mlx5_1", "switch0", "usnic_0"];
    for (number, name) in (0..).zip(names) {
        tree.add(name, number);
        tree.add_node(number, "/dev/null");
    }
    tree.write("infiniband/efa_0/node_type", "7: unspecified");
    symlink("../../bus/pci/drivers/efa", tree.path("infiniband/efa_0/device/driver")).unwrap();
    // With RoCE turned off, a ConnectX's GID table has no slots. With no address, it has empty ones.
    tree.write("infiniband/mlx5_0/ports/1/link_layer", "Ethernet");
    tree.path("infiniband/mlx5_0/ports/1/gids/none");
    tree.write("infiniband/mlx5_1/ports/1/link_layer", "Ethernet");
    tree.write("infiniband/mlx5_1/ports/1/gids/0", "::");
    tree.write("infiniband/smi0/node_type", "1: CA");
    tree.write("infiniband/switch0/node_type", "2: switch");
    tree.write("infiniband/usnic_0/node_type", "6: usNIC UDP");

    let reasons =
        [Some("EFA"), Some("enable_roce"), None, Some("`smi`"), Some("switch or"), Some("usNIC")];
    let devices = tree.system().devices().unwrap();
    assert_eq!(devices.len(), reasons.len());
    for (device, reason) in devices.iter().zip(reasons) {
        match (device.problem(), reason) {
            (None, None) => {}
            (Some(problem), Some(reason)) if problem.to_string().contains(reason) => {
                assert_eq!(problem.kind(), ErrorKind::Unsupported)
            }
            other => panic!("{}: {other:?}", device.name()),
        }
    }
}
