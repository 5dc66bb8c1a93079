//! Where an adapter is, and its ports' counters. The files are as the kernel's `pci-sysfs.c` and
//! `infiniband/core/sysfs.c` write them.

use std::os::unix::fs::symlink;

use ib_verbs::system::{Change, Hardware};
use ib_verbs::{ErrorKind, Result};

use crate::tree::Tree;

const BRIDGE: &str = "../devices/pci0000:3a/0000:3a:00.0";

/// The hardware of an adapter at `place` below the bridge, where there are these `files`.
fn hardware(name: &str, place: &str, files: &[(&str, &str)]) -> Hardware {
    let tree = Tree::new(name);
    tree.add("mlx5_0", 0);
    assert_eq!(tree.only_device().hardware(), None);
    tree.write(&format!("{BRIDGE}/{place}/uevent"), "");
    files.iter().for_each(|(file, text)| tree.write(&format!("{BRIDGE}/{file}"), text));
    let link = |from: &str, to: &str| symlink(tree.path(to), tree.path(from)).unwrap();
    link("infiniband/mlx5_0/device", &format!("{BRIDGE}/{place}"));
    link(&format!("{BRIDGE}/0000:3b:00.2/physfn"), &format!("{BRIDGE}/0000:3b:00.1"));
    tree.only_device().hardware().unwrap()
}

fn links(hardware: &Hardware) -> [Option<String>; 2] {
    [hardware.pcie_link, hardware.max_pcie_link].map(|it| it.map(|it| it.to_string()))
}

#[test]
fn a_function_has_its_address_its_node_and_its_link() {
    let files = [
        ("0000:3b:00.0/numa_node", "1"),
        ("0000:3b:00.0/local_cpulist", "16-31,48-63"),
        ("0000:3b:00.0/current_link_speed", "2.5 GT/s PCIe"),
        ("0000:3b:00.0/current_link_width", "8"),
        // As older kernels write it.
        ("0000:3b:00.0/max_link_speed", "16 GT/s"),
        ("0000:3b:00.0/max_link_width", "16"),
    ];
    for place in ["0000:3b:00.0", "0000:3b:00.0/mlx5_core.sf.2"] {
        let it = hardware("function", place, &files);
        assert_eq!(it.pci_address.as_deref(), Some("0000:3b:00.0"));
        assert_eq!((it.numa_node, it.local_cores.as_deref()), (Some(1), Some("16-31,48-63")));
        assert_eq!(links(&it), ["2.5 GT/s x8", "16 GT/s x16"].map(|it| Some(it.into())));
    }
}

#[test]
fn a_virtual_function_has_the_link_of_its_physical_one_or_none() {
    let mut files = vec![
        ("0000:3b:00.2/numa_node", "-1"),
        ("0000:3b:00.2/current_link_speed", "Unknown"),
        ("0000:3b:00.2/current_link_width", "0"),
        ("0000:3b:00.2/max_link_speed", "16.0 GT/s PCIe"),
        ("0000:3b:00.2/max_link_width", "255"),
    ];
    let in_a_guest = hardware("virtual", "0000:3b:00.2", &files);
    assert_eq!((in_a_guest.numa_node, links(&in_a_guest)), (None, [None, None]));

    files.push(("0000:3b:00.1/current_link_speed", "32.0 GT/s PCIe"));
    files.push(("0000:3b:00.1/current_link_width", "16"));
    let on_the_host = hardware("virtual", "0000:3b:00.2", &files);
    assert_eq!(on_the_host.pci_address.as_deref(), Some("0000:3b:00.2"));
    assert_eq!(links(&on_the_host)[0].as_deref(), Some("32 GT/s x16"));
}

#[test]
fn an_adapter_on_another_bus_has_no_pci_address() {
    let it = hardware("platform", "../../platform/HISI00D1:00", &[]);
    assert!(it.directory.ends_with("HISI00D1:00") && it.pci_address.is_none(), "{it:?}");
}

#[test]
fn counters_are_scaled_and_their_limits_told_apart() -> Result<()> {
    enum Expect {
        Grown(u64),
        Is(Change),
    }
    use Expect::*;
    const TOP: u64 = u32::MAX as u64;
    let cases = [
        ("counters/link_downed", 254, 255, Is(Change::Saturated)),
        ("counters/local_link_integrity_errors", 15, 15, Is(Change::Saturated)),
        ("counters/port_rcv_data", TOP, TOP, Is(Change::Saturated)),
        ("counters/port_rcv_errors", 254, 255, Grown(1)),
        ("counters/port_rcv_packets", TOP - 5, 5, Is(Change::Unknown)),
        ("counters/port_xmit_data", TOP - 10, TOP + 240, Grown(1000)),
        ("counters/port_xmit_packets", u64::MAX - 7, u64::MAX, Grown(7)),
        ("counters/symbol_error", 65535, 0, Is(Change::Unknown)),
        ("hw_counters/active_qps", 9, 4, Is(Change::Level)),
        ("hw_counters/link_downed", 255, 255, Grown(0)),
        ("hw_counters/out_of_buffer", 1000, 3, Is(Change::Unknown)),
        ("hw_counters/rx_bytes", 100, 400, Grown(300)),
        ("hw_counters/rx_read_requests", 1 << 40, 3, Is(Change::Unknown)),
        ("hw_counters/rx_write_requests", TOP - 5, 5, Grown(11)),
    ];
    let tree = Tree::new("counters");
    tree.add("mlx5_0", 0);
    let write =
        |file: &str, text: &str| tree.write(&format!("infiniband/mlx5_0/ports/1/{file}"), text);
    write("counters/VL15_dropped", "N/A (no PMA)");
    write("hw_counters/lifespan", "10");
    let device = tree.only_device();
    cases.iter().for_each(|case| write(case.0, &case.1.to_string()));
    let before = device.counters(1)?;
    cases.iter().for_each(|case| write(case.0, &case.2.to_string()));
    let after = device.counters(1)?;

    assert_eq!(after.counters.len(), cases.len());
    for (((now, change), then), case) in after.since(&before).zip(&before.counters).zip(cases) {
        let (file, _, raw, expected) = case;
        assert!(file.ends_with(&now.name) && file.starts_with("counters") == now.is_standard);
        match (expected, change) {
            (Grown(growth), Change::Rate(rate)) => {
                assert_eq!((rate * (now.time - then.time).as_secs_f64()).round(), growth as f64);
            }
            (Is(expected), _) => assert_eq!(change, expected, "{file}"),
            _ => panic!("{file} has {change:?}"),
        }
        let is_data = file.ends_with("_data");
        assert_eq!(now.total(), if is_data { raw * 4 } else { raw }, "{file}");
        assert_eq!(now.counts_bytes(), is_data || file.ends_with("bytes"), "{file}");
    }
    assert!(before.since(&after).all(|(_, change)| !matches!(change, Change::Rate(_))));
    assert_eq!(device.counters(2).unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}
