//! One opening of the device.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use ib_verbs::abi::AhAttr;
use ib_verbs::codec::{AbiVersion, Decoder};
use ib_verbs::{Error, ErrorKind, Path, Result};

use super::errors::unknown;
use super::objects::Objects;
use crate::model::Model;
use crate::rings::Node;

pub(crate) struct DeviceFile {
    pub(super) node: Arc<Node>,
    pub(crate) id: u64,
    pub(super) model: Model,
    pub(super) decoder: Decoder,
    pub(super) driver_version: u32,
    pub(super) objects: Mutex<Objects>,
    /// Address handles with their protection domains. They are apart from the other objects,
    /// because a post reads them with its queue pair locked.
    pub(super) ahs: RwLock<HashMap<u32, (u32, AhAttr)>>,
}

impl DeviceFile {
    pub(crate) fn open(node: Arc<Node>, model: Model, versions: (AbiVersion, u32)) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        node.process().check()?;
        let (id, decoder) = (OPENED.fetch_add(1, Relaxed), Decoder::new(versions.0));
        let (objects, ahs) = Default::default();
        let file = Self { node, id, model, decoder, driver_version: versions.1, objects, ahs };
        file.check_present().map(|()| file)
    }

    #[inline(always)]
    pub(super) fn check_present(&self) -> Result<()> {
        if self.node.member().is_removed() {
            ib_provider::rarely();
            return Err(Error::new(ErrorKind::DeviceRemoved, "the device has been removed"));
        }
        Ok(())
    }

    pub(super) fn check_port(&self, port: u8) -> Result<()> {
        let is_own = port == self.model.port.number;
        if is_own { Ok(()) } else { Err(unknown("there is no port {}", port.into())) }
    }

    /// Checks an address vector as the kernel's core and rdmavt do.
    pub(super) fn check_path(&self, path: Path) -> Result<()> {
        self.check_port(path.port)?;
        Err(Error::invalid(match path.global {
            Some(route) if route.sgid_index != 0 => return Err(Error::from_errno(libc::ENODATA)),
            None if path.dlid.is_multicast() => "a multicast LID needs a global route",
            _ if path.dlid.get() == 0 => "on InfiniBand a path needs the destination's LID",
            _ if path.sl > 15 => "service levels go up to 15",
            _ => return Ok(()),
        }))
    }
}
