//! What a file in sysfs says when it is opened.

use ib_soft::{Model, Rings};
use ib_verbs::{DeviceAttributes, GidEntry, PortAttributes, Result};

use crate::fabric;
use crate::provider::{self, Adapter};

/// A first number is the index of a device.
pub(crate) enum Attribute {
    Fixed(String),
    /// A device's name, which is the first thing that libibverbs reads, with or without a provider.
    Name(&'static str, Rings),
    /// Of the adapter that the device poses as, which depends on the program's libibverbs.
    OfAdapter(Rings, fn(&Adapter) -> String),
    OfDevice(u8, fn(&DeviceAttributes) -> String),
    OfPort(u8, fn(&PortAttributes) -> String),
    /// Of the entry of the GID table at this index, which may be empty.
    OfGid(Model, u8, fn(Option<GidEntry>) -> Option<String>),
}

impl Attribute {
    /// Its line, as of now. With none, reading it fails.
    pub(crate) fn text(&self) -> Result<Option<String>> {
        let context = |index| fabric::adapter(index)?.device().open();
        let text = match *self {
            Self::Fixed(ref text) => Some(text.clone()),
            Self::Name(name, rings) => {
                provider::warn_if_missing(name, rings);
                Some(name.into())
            }
            Self::OfAdapter(rings, show) => Some(show(provider::adapter(rings))),
            Self::OfDevice(index, show) => Some(show(&context(index)?.attributes()?)),
            Self::OfPort(index, show) => Some(show(&context(index)?.port(ib_soft::PORT)?)),
            Self::OfGid(ref model, entry, show) => {
                show(model.gids().into_iter().find(|it| it.index == entry))
            }
        };
        Ok(text.map(|text| text + "\n"))
    }
}
