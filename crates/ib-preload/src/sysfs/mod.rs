//! The files that there are, laid out as Linux lays out those of PCI adapters.
//!
//! Each device has a directory under `/sys/devices`, alone on a root bus, and the entries of
//! `/sys/class` and `/sys/bus` are links to it.

mod attribute;
mod layout;
mod pci;
mod port;

use ib_soft::{Model, Rings};

pub(crate) use self::attribute::Attribute;
pub(crate) use self::layout::{Device, Kind, Layout};
use crate::provider;

/// Nothing below these is the real file system's. One that ends in a colon stands for every name
/// that starts so: `1b00` is the PCI domain of the devices, which is far past a machine's own.
pub(crate) const ROOTS: [&str; 9] = [
    "/dev/infiniband",
    "/sys/bus/pci/devices/1b00:",
    "/sys/bus/pci/drivers/ib_qib",
    "/sys/bus/pci/drivers/mlx5_core",
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",
    "/sys/class/pci_bus/1b00:",
    "/sys/devices/pci1b00:",
];

/// Every file of these devices, and of the connection manager.
pub(crate) fn layout(models: &[Model]) -> Layout {
    let mut layout = Layout::default();
    layout.at("/dev/infiniband").device("rdma_cm", Device::Cm).device("uat", Device::At);
    layout.at("/sys/class/infiniband");
    layout.at("/sys/class/infiniband_verbs").text("abi_version", 6);
    layout.at("/sys/class/misc/rdma_cm").text("abi_version", 4).text("dev", Device::Cm);
    for (index, model) in (0..).zip(models) {
        let function = pci::add(&mut layout, index, model);
        add_device(&mut layout, &function, index, model);
        add_verbs(&mut layout, &function, index, model);
    }
    layout
}

/// Makes the directory of the device `name` of `class`, whose parent is the PCI `function`.
fn add_to_class(layout: &mut Layout, function: &str, class: &str, name: &str) -> String {
    let (path, class) = (format!("{function}/{class}/{name}"), format!("/sys/class/{class}"));
    layout.at(&class).link(name, &path);
    layout.at(&path).link("device", function).link("subsystem", &class);
    path
}

/// What `ib_dev_attrs` in the kernel's `core/sysfs.c` has, and what the drivers add.
fn add_device(layout: &mut Layout, function: &str, index: u8, model: &Model) {
    let path = add_to_class(layout, function, "infiniband", model.name);
    let hca_type = match model.rings {
        Rings::Mlx5 => format!("MT{}", provider::MLX5.device),
        _ => "ibkit".into(),
    };
    let firmware = Attribute::OfDevice(index, |device| match device.firmware {
        [0, 0, 0] => "0.0.0".into(),
        [major, minor, patch] => format!("{major}.{minor}.{patch:04}"),
    });
    layout
        .at(&path)
        .text("board_id", "ibkit")
        .attribute("fw_ver", firmware)
        .text("hca_type", hca_type)
        .text("hw_rev", 0)
        .text("node_desc", "ibkit embedded device")
        .text("node_guid", model.port.guid)
        .text("node_type", "1: CA")
        .text("sys_image_guid", model.port.guid)
        .text("uevent", format_args!("NAME={}", model.name));
    port::add(layout, &format!("{path}/ports/{}", model.port.number), index, model);
}

fn add_verbs(layout: &mut Layout, function: &str, index: u8, model: &Model) {
    let (name, device) = (format!("uverbs{index}"), Device::Verbs(index));
    layout.at("/dev/infiniband").device(&name, device);
    let path = add_to_class(layout, function, "infiniband_verbs", &name);
    let (major, minor) = (libc::major(device.number()), libc::minor(device.number()));
    layout
        .at(&path)
        .text("abi_version", if model.rings == Rings::Mlx5 { 1 } else { 2 })
        .text("dev", device)
        .attribute("ibdev", Attribute::Name(model.name, model.rings))
        .text("uevent", format_args!("MAJOR={major}\nMINOR={minor}\nDEVNAME=infiniband/{name}"));
}
