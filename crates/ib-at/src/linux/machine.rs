//! All that the source asks of the operating system, so that tests can script it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ib_provider::system::System;
use ib_provider::{GidEntry, GidKind};
use ib_sa::Client;
use ib_sys::netlink::Netlink;
use ib_sys::{lock, sysfs};
use ib_types::Gid;
use netlink_packet_core::Emitable;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};

use super::rtnetlink::IpStack;
use crate::Result;

/// A port of one of the kernel's devices.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) is_active: bool,
    pub(super) is_iwarp: bool,
    pub(super) gids: Vec<GidEntry>,
}

impl Port {
    /// Its first GID, if it is an active InfiniBand port.
    pub(super) fn infiniband(&self) -> Option<&GidEntry> {
        let first = self.gids.first();
        first.filter(|entry| self.is_active && !self.is_iwarp && entry.kind == GidKind::InfiniBand)
    }

    pub(super) fn entry(&self, gid: Gid) -> Option<&GidEntry> {
        self.gids.iter().find(|entry| entry.gid == gid)
    }
}

pub(crate) trait Machine: IpStack + Send + Sync {
    fn ports(&self) -> Result<Vec<Port>>;

    fn administrator(&self, port: &Port) -> Result<Arc<Client>>;

    /// Makes the kernel look for the neighbour that leads to an address.
    fn solicit(&self, from: IpAddr, to: IpAddr, interface: u32) -> io::Result<()>;

    /// The number in a file under `/proc/sys/net`.
    fn sysctl(&self, name: &str) -> Option<u8>;
}

/// The running kernel.
#[derive(Default)]
pub(crate) struct Kernel {
    clients: Mutex<HashMap<(String, u8), Arc<Client>>>,
}

impl IpStack for Kernel {
    fn rtnetlink(&self, kind: u16, is_dump: bool, body: &dyn Emitable) -> io::Result<Vec<Vec<u8>>> {
        Netlink::open(libc::NETLINK_ROUTE)?.request(kind, is_dump, body)
    }
}

impl Machine for Kernel {
    fn ports(&self) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        for device in System::host().devices()? {
            for number in device.ports()? {
                ports.push(Port {
                    device: device.name().into(),
                    number,
                    is_active: device.is_active(number),
                    is_iwarp: device.is_iwarp(),
                    gids: device.gids(number)?,
                });
            }
        }
        Ok(ports)
    }

    fn administrator(&self, port: &Port) -> Result<Arc<Client>> {
        let (mut clients, key) = (lock(&self.clients), (port.device.clone(), port.number));
        // A client whose device was removed stays broken, even if the device comes back.
        if let Some(client) = clients.get(&key).filter(|client| !client.has_failed()) {
            return Ok(client.clone());
        }
        let client = Client::open(&ib_sa::Port::find(Some(&port.device), Some(port.number))?)?;
        // Each job has a deadline of its own.
        let client =
            Arc::new(client.with(ib_sa::Options::default().timeout(Duration::from_secs(60))));
        clients.insert(key, client.clone());
        Ok(client)
    }

    /// Asking through netlink takes privilege. An empty datagram to the discard port takes none.
    fn solicit(&self, from: IpAddr, to: IpAddr, interface: u32) -> io::Result<()> {
        const DISCARD: u16 = 9;
        let address = |ip, port| match ip {
            IpAddr::V4(_) => SocketAddr::new(ip, port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, interface).into(),
        };
        let socket = UdpSocket::bind(address(from, 0))?;
        // The source address alone would not keep it from the first interface on that subnet.
        let to = SockaddrStorage::from(address(to, DISCARD));
        let send = |by: ControlMessage<'_>| {
            sendmsg(socket.as_raw_fd(), &[], &[by], MsgFlags::empty(), Some(&to))
        };
        let sent = match from {
            IpAddr::V4(from) => {
                let from = libc::in_addr { s_addr: u32::from_ne_bytes(from.octets()) };
                let by = libc::in_pktinfo {
                    ipi_ifindex: interface as _,
                    ipi_spec_dst: from,
                    ipi_addr: from,
                };
                send(ControlMessage::Ipv4PacketInfo(&by))
            }
            IpAddr::V6(from) => {
                let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
                let by = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: interface as _ };
                send(ControlMessage::Ipv6PacketInfo(&by))
            }
        };
        Ok(sent.map(drop)?)
    }

    fn sysctl(&self, name: &str) -> Option<u8> {
        sysfs::value(format!("/proc/sys/net/{name}").as_ref()).ok()
    }
}
