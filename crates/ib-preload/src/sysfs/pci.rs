//! The PCI function that a device seems to be. Programs read it to tell the adapter's kind, its
//! bandwidth, and which processors and other devices are near.

use ib_soft::{Link, Model, Rings};

use super::attribute::Attribute;
use super::layout::Layout;
use crate::provider::Adapter;

/// Adds the function of the device with this index, and returns the path of its directory.
pub(super) fn add(layout: &mut Layout, index: u8, model: &Model) -> String {
    let bus = format!("1b00:{:02x}", index + 1);
    let (root, slot) = (format!("/sys/devices/pci{bus}"), format!("{bus}:00.0"));
    let (function, bus_path) = (format!("{root}/{slot}"), format!("{root}/pci_bus/{bus}"));
    let driver = if model.rings == Rings::Mlx5 { "mlx5_core" } else { "ib_qib" };
    let driver_path = format!("/sys/bus/pci/drivers/{driver}");
    let (mask, list) = processors();

    layout.at(&bus_path).text("cpuaffinity", &mask).text("cpulistaffinity", &list);
    layout.at("/sys/class/pci_bus").link(&bus, &bus_path);
    layout.at("/sys/bus/pci/devices").link(&slot, &function);
    layout.at(&driver_path).link(&slot, &function);

    let class = if model.link() == Link::Roce { 0x02_0000 } else { 0x02_0700 };
    let of_adapter = |show: fn(&Adapter) -> String| Attribute::OfAdapter(model.rings, show);
    let modalias = match model.link() {
        Link::Roce => of_adapter(|it| format!("{}bc02sc00i00", it.alias())),
        _ => of_adapter(|it| format!("{}bc02sc07i00", it.alias())),
    };
    layout
        .at(&function)
        .text("class", format_args!("{class:#08x}"))
        .attribute("device", of_adapter(|it| format!("{:#06x}", it.device)))
        .link("driver", &driver_path)
        .text("enable", 1)
        .text("local_cpulist", list)
        .text("local_cpus", mask)
        .attribute("modalias", modalias)
        .text("numa_node", -1)
        .text("revision", "0x00")
        .link("subsystem", "/sys/bus/pci")
        .attribute("subsystem_device", of_adapter(|it| format!("{:#06x}", it.subsystem)))
        .text("uevent", format_args!("DRIVER={driver}\nPCI_CLASS={class:X}\nPCI_SLOT_NAME={slot}"));
    for name in ["vendor", "subsystem_vendor"] {
        layout.at(&function).attribute(name, of_adapter(|it| format!("{:#06x}", it.vendor)));
    }
    for when in ["current", "max"] {
        let (speed, width) = (format!("{when}_link_speed"), format!("{when}_link_width"));
        layout.at(&function).text(&speed, "16.0 GT/s PCIe").text(&width, 16);
    }
    // On InfiniBand that is IPoIB's, and the machine's addresses lead to the first device.
    let interface = model.on(Link::Roce).gids().into_iter().find_map(|it| it.interface);
    if let Some(name) = interface.filter(|_| index == 0 || model.link() == Link::Roce) {
        layout.at(&format!("{function}/net")).link(&name, &format!("/sys/class/net/{name}"));
    }
    function
}

/// All of the machine's, as a mask in groups of 32 bits and as a list.
fn processors() -> (String, String) {
    // SAFETY: the call takes no address.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
    let first = u32::MAX >> (count.next_multiple_of(32) - count);
    let mask = format!("{first:x}{}", ",ffffffff".repeat((count - 1) / 32));
    (mask, if count == 1 { "0".into() } else { format!("0-{}", count - 1) })
}
