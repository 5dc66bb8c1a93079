//! The embedded device behind other ports.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ib_provider::uverbs::{Channel, EventFile};
use ib_soft::Fabric;
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::abi::{ModifyQp, QueryDeviceResp, QueryPort, QueryPortResp};
use ib_verbs::codec::{AbiVersion, Decoder, Opcode};
use ib_verbs::{
    Connection, Device, Error, GidEntry, LinkLayer, PortState, ProtectionDomain, QpOptions, Result,
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// The length of a command's header. The address of its response comes next.
const HEADER: usize = 8;

#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) state: PortState,
    pub(crate) speed: u8,
    /// The table of an Ethernet port. An InfiniBand port has the embedded device's.
    pub(crate) roce: Option<Vec<GidEntry>>,
}

impl Port {
    pub(crate) const UP: Self = Self { state: PortState::ACTIVE, speed: 1, roce: None };
    pub(crate) const DOWN: Self = Self { state: PortState::DOWN, speed: 1, roce: None };
}

/// Answers queries from `ports`, each of which is the embedded device's one port underneath.
pub(crate) struct StandIn {
    file: Arc<dyn Channel>,
    pub(crate) ports: Mutex<Vec<Port>>,
    /// The port that each queue pair was put on.
    pub(crate) asked: Mutex<Vec<u8>>,
    /// Whether event files fail, as the kernel's do once their device is gone.
    pub(crate) removed: Arc<AtomicBool>,
}

impl StandIn {
    /// The device may be opened once.
    pub(crate) fn device(ports: &[Port]) -> Result<(Device, Arc<Self>)> {
        let (file, ports) = (Fabric::private()?.channel()?, ports.to_vec().into());
        let stand_in =
            Arc::new(Self { file, ports, asked: Mutex::default(), removed: Arc::default() });
        let channel = stand_in.clone();
        // SAFETY: it is the embedded device, opened once.
        let open = move || unsafe { ipath::open(channel.clone()) };
        Ok((Device::new("stand-in", ipath::NAME, open), stand_in))
    }

    fn port(&self, number: u8) -> Port {
        self.ports.lock().unwrap()[usize::from(number) - 1].clone()
    }
}

// SAFETY: it changes only the numbers of ports, and what is said about them.
unsafe impl Channel for StandIn {
    fn version(&self) -> AbiVersion {
        self.file.version()
    }

    fn driver_version(&self) -> u32 {
        self.file.driver_version()
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let opcode = Decoder::new(self.version()).decode(bytes)?.opcode();
        let mut bytes = bytes.to_vec();
        let mut take_port = |offset: usize| std::mem::replace(&mut bytes[HEADER + offset], 1);
        let port = match opcode {
            Opcode::QueryPort => take_port(offset_of!(QueryPort, port_num)),
            Opcode::ModifyQp => {
                take_port(offset_of!(ModifyQp, dest.port_num));
                let port = take_port(offset_of!(ModifyQp, port_num));
                self.asked.lock().unwrap().extend((port != 0).then_some(port));
                port
            }
            _ => 0,
        };
        let response = || {
            let address = u64::from_ne_bytes(bytes[HEADER..][..8].try_into().unwrap());
            ptr::with_exposed_provenance_mut::<u8>(address as usize)
        };
        // SAFETY: the contract is the same, and a query's response is a record of this type.
        unsafe {
            self.file.command(&bytes)?;
            if opcode == Opcode::QueryDevice {
                let count = self.ports.lock().unwrap().len() as u8;
                response().add(offset_of!(QueryDeviceResp, phys_port_cnt)).write(count);
            } else if opcode == Opcode::QueryPort {
                let (Port { state, speed, roce }, place) = (self.port(port), response().cast());
                let own: QueryPortResp = ptr::read_unaligned(place);
                let link_layer = roce.map_or(own.link_layer, |_| LinkLayer::ETHERNET);
                place.write_unaligned(QueryPortResp {
                    state,
                    active_speed: speed,
                    link_layer,
                    ..own
                });
            }
        }
        Ok(())
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.file.map(offset, len)
    }

    unsafe fn adopt(&self, fd: i32) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the contract is the same.
        Ok(Arc::new(Events(unsafe { self.file.adopt(fd) }?, self.removed.clone())))
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.port(port).roce.map_or_else(|| self.file.gids(1), Ok)
    }

    fn pkeys(&self, _: u8) -> Result<Vec<PKey>> {
        self.file.pkeys(1)
    }
}

struct Events(Arc<dyn EventFile>, Arc<AtomicBool>);

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl EventFile for Events {
    fn read_event(&self, event: &mut [u8]) -> Result<bool> {
        if self.1.load(SeqCst) {
            Err(Error::from_errno(libc::EIO))
        } else {
            self.0.read_event(event)
        }
    }
}

pub(crate) fn embedded() -> Result<ProtectionDomain> {
    Fabric::private()?.device().open()?.create_pd()
}

pub(crate) fn connected(pd: &ProtectionDomain, options: [QpOptions; 2]) -> Result<[Connection; 2]> {
    let (a, b) = (pd.create_connection(&options[0])?, pd.create_connection(&options[1])?);
    a.connect(&b.address()?)?;
    b.connect(&a.address()?)?;
    Ok([a, b])
}

pub(crate) fn pair(pd: &ProtectionDomain) -> Result<[Connection; 2]> {
    connected(pd, [QpOptions::rc(), QpOptions::rc()])
}
