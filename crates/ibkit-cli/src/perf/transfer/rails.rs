//! The adapters that a side's transfers go over.

use anyhow::{Result, ensure};
use ibkit::{Device, Devices};

use crate::perf::connector::Connector;

/// Each is joined to the one that has the same place among the peer's.
pub(in crate::perf) struct Rails(pub(in crate::perf) Vec<Device>);

impl Rails {
    /// Those that are `named`. Without names, that is the adapter of `connector`, and if it is
    /// embedded all the others too.
    pub(in crate::perf) fn find(connector: &Connector, named: &[Devices]) -> Result<Self> {
        let own = connector.pd.context().device();
        let mut devices = vec![own.clone().with_port(connector.port)];
        if named.is_empty() && own.kernel().is_none() {
            devices.extend(
                Devices::embedded().list()?.into_iter().filter(|it| it.name() != own.name()),
            );
        }
        for other in named.iter().skip(1) {
            let other = other.first()?;
            ensure!(
                other.kernel().is_some() == own.kernel().is_some(),
                "{} and {} cannot share a transfer, since only one of them is embedded",
                own.name(),
                other.name()
            );
            devices.push(other);
        }
        Ok(Self(devices))
    }

    pub(in crate::perf) fn names(&self) -> Vec<String> {
        self.0.iter().map(|device| device.name().into()).collect()
    }
}
