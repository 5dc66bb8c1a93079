//! One opening of the device.

use std::sync::{Arc, Mutex};

use ib_fabric::Port;
use ib_verbs::codec::{AbiVersion, Decoder};
use ib_verbs::{Error, ErrorKind, Result};

use super::objects::{AddressHandles, Objects};
use crate::connectx::Observer;
use crate::model::{Model, Rings};
use crate::rings::Node;

pub(crate) struct DeviceFile {
    pub(super) node: Arc<Node>,
    pub(crate) id: u64,
    pub(super) port: Port,
    pub(super) rings: Rings,
    pub(super) decoder: Decoder,
    pub(super) driver_version: u32,
    pub(super) objects: Arc<Mutex<Objects>>,
    pub(super) ahs: AddressHandles,
}

impl DeviceFile {
    pub(crate) fn open(
        node: Arc<Node>,
        (model, observer): (Model, Observer),
        versions: (AbiVersion, u32),
    ) -> Result<Self> {
        node.process().check()?;
        let objects = Objects::new(node.clone(), model, observer);
        let versions = match model.rings {
            Rings::Ipath => versions,
            Rings::Mlx5 => (AbiVersion::V6, mlx5::abi::VERSION),
        };
        let (id, ahs, decoder) = (objects.id, objects.ahs.clone(), Decoder::new(versions.0));
        let (port, objects) = (model.port, Arc::new(objects.into()));
        let file = Self {
            node,
            id,
            port,
            rings: model.rings,
            decoder,
            driver_version: versions.1,
            objects,
            ahs,
        };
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
}
