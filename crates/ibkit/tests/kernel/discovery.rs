//! Finding devices, choosing their providers, and saying what is wrong.

use std::net::Ipv4Addr;

use anyhow::Result;
use ibkit::abi::DriverId;
use ibkit::system::System;
use ibkit::{Devices, ErrorKind, Gid, GidKind, GidOwner, QpOptions};

use crate::rig::*;

/// An rxe device on an interface of its own, both of which go when this is dropped.
pub(crate) struct ExtraRxe;

impl ExtraRxe {
    pub(crate) fn add(name: &str) -> Result<Self> {
        shell(&format!(
            "ip link add extra type dummy; ip link set extra up
             ip addr add 198.51.100.1/24 dev extra
             rdma link add {name} type rxe netdev extra"
        ))?;
        Ok(Self)
    }
}

impl Drop for ExtraRxe {
    fn drop(&mut self) {
        // A test may have renamed it.
        let name = "$(rdma link | awk -F'[ /]' '/netdev extra/ { print $2 }')";
        let _ = shell(&format!("rdma link delete {name}; ip link delete extra"));
    }
}

fn listed(devices: &Devices) -> Result<Vec<String>> {
    let describe = |it: &ibkit::Device| {
        let verdict = it.problem().map_or("", |_| " unusable");
        format!("{} {}{verdict}", it.name(), it.provider())
    };
    Ok(devices.list()?.iter().map(describe).collect())
}

#[test]
fn a_native_provider_wins_unless_another_is_named() -> Result<()> {
    in_guests(|| {
        let native = [
            "rvt_hfi1 ipath",
            "rvt_hfi1_v1 ipath",
            "rvt_qib ipath",
            "rvt_qib_v1 ipath",
            "rxe0 rxe",
        ];
        assert_eq!(listed(&Devices::system())?, native);
        let maps = std::fs::read_to_string("/proc/self/maps")?;
        assert!(!maps.contains("libibverbs"), "the library was loaded for nothing");

        let forced = Devices::system().through("rdmacore").list()?;
        assert_eq!(forced.len(), native.len());
        assert!(forced.iter().all(|it| it.provider() == "rdmacore" && it.problem().is_none()));
        assert_eq!(listed(&Devices::system().through("rxe"))?, ["rxe0 rxe"]);

        let wrong = Devices::system().named("rxe0").through("ipath");
        refused(wrong.open(), ErrorKind::NotFound, &["rxe0 (rxe)"]);
        refused(
            Devices::system().named("mlx5_0").open(),
            ErrorKind::NotFound,
            &["mlx5_0", "rvt_qib (ipath)"],
        );
        refused(
            Devices::system().through("mlx4").open(),
            ErrorKind::NotFound,
            &["mlx4", "mlx5", "rdmacore"],
        );
        Ok(())
    })
}

#[test]
fn discovery_agrees_with_the_stock_tools() -> Result<()> {
    in_guests(|| {
        let (links, devices) = (shell("rdma dev")?, shell("ibv_devices")?);
        for device in System::host().devices()? {
            let (name, index) = (device.name(), device.index().unwrap());
            assert!(links.contains(&format!("{index}: {name}: ")), "{name} in {links}");
            let guid = format!("{:016x}", device.node_guid()?);
            let is_ours = |line: &str| line.split_whitespace().eq([name, &guid]);
            assert!(devices.lines().any(is_ours), "{name} in {devices}");
            assert_eq!(device.ports()?, [1]);

            let (native, stock) = (Devices::system().named(name).open()?, open(name, "rdmacore")?);
            assert_eq!(native.attributes()?, stock.attributes()?);
            assert_eq!(native.port(1)?, stock.port(1)?);
            assert_eq!(native.completion_vectors(), stock.completion_vectors());
            assert_eq!(native.pkeys(1)?[0], ibkit::PKey::DEFAULT);
            refused(native.gids(2), ErrorKind::NotFound, &["no port 2"]);
        }
        let manager = System::host().rdma_cm()?;
        assert_eq!(manager.version(), 4);
        manager.open()?;
        Ok(())
    })
}

#[test]
fn queue_pairs_connect_by_hand_with_the_defaults() -> Result<()> {
    in_guests(|| {
        for (device, provider) in PAIRINGS {
            works(&open(device, provider)?)?;
        }
        let pd = open("rxe0", "rxe")?.create_pd()?;
        let address = pd.create_connection(&QpOptions::rc())?.address()?;
        assert_eq!(address.gid, Gid::from(Ipv4Addr::new(192, 0, 2, 1)));
        Ok(())
    })
}

#[test]
fn a_renamed_rxe_keeps_its_provider() -> Result<()> {
    in_guests(|| {
        let _device = ExtraRxe::add("rxe1")?;
        let before = ON_RXE.map(|provider| open("rxe1", provider));
        shell("rdma dev set rxe1 name mlx5_0")?;
        assert_eq!(listed(&Devices::system().named("mlx5_0"))?, ["mlx5_0 rxe"]);
        for (provider, context) in ON_RXE.into_iter().zip(before) {
            works(&open("mlx5_0", provider)?)?;
            let context = context?;
            assert_eq!(context.pkeys(1)?, [ibkit::PKey::DEFAULT]);
            works(&context)?;
        }
        let without_netlink = System::at("/sys", "/dev").devices()?;
        assert_eq!(
            (without_netlink[0].name(), without_netlink[0].driver()),
            ("mlx5_0", DriverId::RXE)
        );
        Ok(())
    })
}

#[test]
fn a_device_that_was_replaced_is_not_opened_in_its_place() -> Result<()> {
    in_guests(|| {
        let first = ExtraRxe::add("rxe1")?;
        let stale = Devices::system().named("rxe1").first()?;
        drop(first);
        let _second = ExtraRxe::add("rxe1")?;
        refused(stale.open(), ErrorKind::DeviceRemoved, &["rxe1", "list the devices again"]);
        works(&open("rxe1", "rxe")?)
    })
}

#[test]
fn the_default_gid_is_routable_in_a_table_with_gaps() -> Result<()> {
    in_guests(|| {
        let _device = ExtraRxe::add("rxe1")?;
        let kernel = System::host().devices()?.pop().unwrap();
        let routable = Gid::from(Ipv4Addr::new(203, 0, 113, 9));
        let has = |gid| Ok(kernel.gids(1)?.iter().any(|entry| entry.gid == gid));
        shell("ip addr add 169.254.7.7/16 dev extra; ip addr add 203.0.113.9/24 dev extra")?;
        eventually(|| has(routable))?;
        shell("ip addr del 198.51.100.1/24 dev extra")?;
        eventually(|| Ok(!has(Ipv4Addr::new(198, 51, 100, 1).into())?))?;

        let stock = shell("ibv_devinfo -v -d rxe1")?;
        for provider in ON_RXE {
            let context = open("rxe1", provider)?;
            let gids = context.gids(1)?;
            assert_eq!(gids, kernel.gids(1)?, "the ioctl and sysfs differ");
            assert_eq!(gids.len(), stock.matches("GID[").count(), "{stock}");
            let default = context.default_gid(1)?;
            assert_eq!((default.gid, default.kind), (routable, GidKind::RoceV2));
            assert_eq!(default.interface.as_deref(), Some("extra"));
            assert!(
                stock.contains(&format!("GID[{:3}]:\t\t::ffff:203.0.113.9", default.index)),
                "{stock}"
            );
            works(&context)?;

            let is_unused = |index: &u8| gids.iter().all(|entry| entry.index != *index);
            let gap = (0..default.index).find(is_unused).expect("the table has a gap");
            let options = QpOptions::rc().gid_index(gap);
            let address = context.create_pd()?.create_connection(&options)?.address();
            let right = format!("[{}] ::ffff:203.0.113.9", default.index);
            refused(address, ErrorKind::NotFound, &[&right, "169.254.7.7"]);
        }
        Ok(())
    })
}

/// rxe has no RoCE v1, so this lays a ConnectX's table over its sysfs directory.
#[test]
fn the_default_gid_passes_over_roce_v1() -> Result<()> {
    in_guests(|| {
        shell(
            r#"cd /sys/class/infiniband/rxe0/ports/1
            mount -t tmpfs none gids; mount -t tmpfs none gid_attrs/types
            entry() { echo "$2" > gids/$1; echo "$3" > gid_attrs/types/$1; }
            entry 0 fe80::1 "IB/RoCE v1"; entry 1 fe80::1 "RoCE v2"; echo :: > gids/2
            entry 3 ::ffff:192.0.2.1 "IB/RoCE v1"; entry 4 ::ffff:192.0.2.1 "RoCE v2""#,
        )?;
        let native = open("rxe0", "rxe")?.gids(1)?;
        assert_eq!(native.len(), 2, "the ioctl would have seen the real table");

        // With no driver id the ioctl is refused, as by an old kernel, and sysfs is read instead.
        shell(
            "mkdir -p /tmp/sys/class/infiniband/rxe0; cd /tmp/sys/class
               ln -sfn /sys/class/infiniband_verbs .
               ln -sfn /sys/class/infiniband/rxe0/ports infiniband/rxe0/",
        )?;
        let device = System::at("/tmp/sys", "/dev").devices()?.remove(0);
        assert_eq!(device.driver(), DriverId::UNKNOWN);
        let context =
            ibkit::Device::of_kernel(&device, "rdmacore", ibkit::rdmacore::open).open()?;
        let table: Vec<_> = context.gids(1)?.iter().map(|it| (it.index, it.kind)).collect();
        let (v1, v2) = (GidKind::RoceV1, GidKind::RoceV2);
        assert_eq!(table, [(0, v1), (1, v2), (3, v1), (4, v2)]);
        assert_eq!(context.default_gid(1)?.index, 4);
        Ok(())
    })
}

#[test]
fn a_device_whose_port_is_up_comes_first_unless_another_is_named() -> Result<()> {
    in_guests(|| {
        let _device = ExtraRxe::add("a0")?;
        let devices = Devices::system_or_embedded();
        assert_eq!(devices.first()?.name(), "a0");
        shell("ip link set extra down")?;
        eventually(|| Ok(shell("rdma link show a0/1")?.contains("state DOWN")))?;
        assert_eq!(devices.open()?.device().name(), "rvt_hfi1");
        assert_eq!(devices.clone().through("rxe").first()?.name(), "rxe0");

        let named = devices.clone().named("a0:1").first()?;
        assert_eq!((named.name(), named.port()), ("a0", Some(1)));
        refused(devices.clone().named("rxe0:2").open(), ErrorKind::NotFound, &["no port 2", "[1]"]);
        refused(devices.clone().named("soft0:0").open(), ErrorKind::NotFound, &["no port 0"]);
        let devices = devices.named("rxe0:1");
        works(&devices.open()?)?;
        let query = ibkit::at::RouteQuery::to([192, 0, 2, 1].into());
        assert_eq!(&*devices.resolver()?.resolve(query)?.device, "rxe0");
        Ok(())
    })
}

#[test]
fn the_default_gid_is_of_this_network_namespace() -> Result<()> {
    in_guests(|| {
        let _device = ExtraRxe::add("rxe1")?;
        let (host, pod) = ([198, 51, 100, 1], [198, 51, 100, 2]);
        let (host, pod) = (Gid::from(Ipv4Addr::from(host)), Gid::from(Ipv4Addr::from(pod)));
        let kernel = System::host().devices()?.pop().unwrap();
        let expect = |own: Gid, other: Gid| {
            for provider in ON_RXE {
                let context = open("rxe1", provider)?;
                let gids = context.gids(1)?;
                assert_eq!(gids, kernel.gids(1)?, "the ioctl and sysfs differ");
                let entry = gids.iter().find(|it| it.gid == other).unwrap();
                assert_eq!((entry.owner, &entry.interface), (GidOwner::Foreign, &None));
                assert_eq!(context.default_gid(1)?.gid, own);
            }
            anyhow::Ok(())
        };
        let outside = std::process::id();
        let in_pod = || {
            // SAFETY: the call takes no pointer.
            assert_eq!(unsafe { nix::libc::unshare(nix::libc::CLONE_NEWNET) }, 0);
            // The pod's interface has the same name as the host's.
            shell(&format!(
                "nsenter -t {outside} -n ip link add pod link extra type macvlan
                 nsenter -t {outside} -n ip link set pod netns $$
                 ip link set pod name extra up; ip addr add 198.51.100.2/24 dev extra"
            ))?;
            eventually(|| Ok(kernel.gids(1)?.iter().any(|it| it.gid == pod)))?;
            expect(pod, host)?;
            anyhow::Ok(std::fs::File::open("/proc/thread-self/ns/net")?)
        };
        let _pod = std::thread::scope(|scope| scope.spawn(in_pod).join().unwrap())?;
        expect(host, pod)?;

        // Nor does the host take the pod's address for want of a routable one.
        shell("ip addr del 198.51.100.1/24 dev extra")?;
        eventually(|| Ok(kernel.gids(1)?.iter().all(|it| it.gid != host)))?;
        let default = open("rxe1", "rxe")?.default_gid(1)?;
        assert_eq!((default.owner, default.gid.to_ip().is_ipv6()), (GidOwner::Local, true));
        Ok(())
    })
}

#[test]
fn a_default_gid_that_the_interface_does_not_answer_to_is_passed_over() -> Result<()> {
    in_guests(|| {
        let _device = ExtraRxe::add("rxe1")?;
        let kernel = System::host().devices()?.pop().unwrap();
        shell("ip addr flush dev extra")?;
        eventually(|| Ok(kernel.gids(1)?.len() == 1))?;
        let [made] = kernel.gids(1)?.try_into().unwrap();
        assert_eq!((made.kind, made.owner), (GidKind::RoceV2, GidOwner::Nobody));
        let context = open("rxe1", "rxe")?;
        let link = context.create_pd()?.create_connection(&QpOptions::rc())?;
        refused(link.address(), ErrorKind::NotFound, &["give its interface an IP address"]);

        // A link-local address of the interface's own choosing serves, and a queue pair keeps it.
        shell("ip addr add fe80::77/64 dev extra nodad")?;
        eventually(|| Ok(link.address().is_ok()))?;
        let address = link.address()?;
        assert_eq!(address.gid, "fe80::77".parse()?);
        shell("ip addr add 198.51.100.1/24 dev extra")?;
        eventually(|| Ok(context.default_gid(1)?.gid.to_ip().is_ipv4()))?;
        assert_eq!(link.address()?, address);

        // A ConnectX has the same address for RoCE v1 too, which needs no answer.
        shell("ip addr flush dev extra")?;
        shell(&format!(
            "cd /sys/class/infiniband/rxe1/ports/1
             mount -t tmpfs none gids; mount -t tmpfs none gid_attrs/types
             echo {0} > gids/0; echo RoCE v2 > gid_attrs/types/0
             echo {0} > gids/1; echo IB/RoCE v1 > gid_attrs/types/1
             mkdir -p /tmp/v1/class/infiniband/rxe1; cd /tmp/v1/class
             ln -sfn /sys/class/infiniband_verbs .
             ln -sfn /sys/class/infiniband/rxe1/ports infiniband/rxe1/",
            made.gid
        ))?;
        let device = System::at("/tmp/v1", "/dev").devices()?.remove(0);
        assert_eq!(
            ibkit::Device::of_kernel(&device, "rdmacore", ibkit::rdmacore::open)
                .open()?
                .default_gid(1)?
                .kind,
            GidKind::RoceV1
        );
        Ok(())
    })
}

#[test]
fn the_kernel_is_asked_whether_it_copies_pinned_pages() -> Result<()> {
    in_guests(|| {
        assert!(shell("rdma system")?.contains("copy-on-fork on"));
        // SAFETY: the call takes no pointer. It makes `uname` give a version of 2.6.
        unsafe { nix::libc::personality(nix::libc::UNAME26 as _) };
        assert!(System::host().devices()?[0].copies_on_fork());
        assert!(!System::at("/sys", "/dev").devices()?[0].copies_on_fork());
        Ok(())
    })
}

#[test]
fn devices_without_nodes_spoil_nothing_else() -> Result<()> {
    in_guests(|| {
        shell(
            r#"node() { grep -lx "$1" /sys/class/infiniband_verbs/*/ibdev | cut -d/ -f5; }
            cp -a /dev/infiniband /tmp/nodes; mount -t tmpfs none /dev/infiniband
            cd /dev/infiniband; cp -a /tmp/nodes/$(node rxe0) /tmp/nodes/$(node rvt_qib) .
            cp -a /tmp/nodes/$(node rxe0) $(node rvt_hfi1_v1); rm -r /tmp/nodes"#,
        )?;
        for devices in [Devices::system(), Devices::system().through("rdmacore")] {
            let named = |name| devices.clone().named(name).open();
            assert_eq!(devices.list()?.len(), 5);
            assert_eq!(devices.first()?.name(), "rvt_qib");
            works(&named("rvt_qib")?)?;
            works(&named("rxe0")?)?;
            for name in ["rvt_hfi1", "rvt_qib_v1"] {
                refused(
                    named(name),
                    ErrorKind::NotFound,
                    &["does not exist", "--device /dev/infiniband/uverbs"],
                );
            }
            refused(named("rvt_hfi1_v1"), ErrorKind::NotFound, &["is not character device 231:"]);
        }
        Ok(())
    })
}

#[test]
fn without_libibverbs_the_error_says_what_to_install() -> Result<()> {
    in_guests(|| {
        shell(&format!("mount --bind /dev/null {LIBIBVERBS}"))?;
        let forced = Devices::system().named("rxe0").through("rdmacore");
        assert_eq!(listed(&forced)?, ["rxe0 rdmacore unusable"]);
        refused(forced.open(), ErrorKind::Unsupported, &["libibverbs.so.1", "install libibverbs1"]);
        works(&Devices::system().named("rxe0").open()?)
    })
}

#[test]
fn without_its_drivers_libibverbs_says_what_to_install() -> Result<()> {
    in_guests(|| {
        shell("mount -t tmpfs none /etc/libibverbs.d")?;
        let forced = Devices::system().named("rxe0").through("rdmacore");
        refused(
            forced.open(),
            ErrorKind::Unsupported,
            &["no driver for rxe0", "ibverbs-providers"],
        );
        Ok(())
    })
}

#[test]
fn a_kernel_without_rdma_gives_an_empty_list_and_advice() -> Result<()> {
    in_bare_guest(|| {
        for devices in [Devices::system(), Devices::system().through("rdmacore")] {
            assert!(devices.list()?.is_empty());
            refused(devices.open(), ErrorKind::NotFound, &["no RDMA support", "rdma link add"]);
        }
        refused(System::host().rdma_cm(), ErrorKind::NotFound, &["modprobe rdma_ucm"]);
        Ok(())
    })
}
