//! Interface adapters.

mod attributes;
mod locate;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use ib_cm::{DeviceEvents, Manager};
use ib_verbs::{Context, DeviceAttributes, QpOptions};

use crate::Result;
use crate::cm::CmContext;
use crate::lock::Lock;
use crate::region::SharedRegions;

pub use self::attributes::AdapterAttributes;
pub use self::locate::AdapterInfo;

/// One port of a device, under one IP address: the root of all other objects, each of which keeps
/// it open.
///
/// In a forked child, its objects fail with `INVALID_HANDLE` and their drops do nothing.
///
/// ```
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let adapter = ib_dapl::Adapter::open(&manager, "127.0.0.1")?;
/// assert_eq!(adapter.info().to_string(), "lo at 127.0.0.1 on soft0 port 1");
/// assert!(ib_dapl::Adapter::list(&manager)?.contains(adapter.info()));
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Adapter({})", self.info())]
#[doc(alias = "DAT_IA_HANDLE")]
pub struct Adapter(pub(crate) Arc<Open>);

pub(crate) struct Open {
    pub(crate) context: Context,
    pub(crate) device: DeviceAttributes,
    pub(crate) max_message: u32,
    /// The port and the partition.
    pub(crate) qp_options: QpOptions,
    pub(crate) shared_regions: Lock<SharedRegions>,
    info: AdapterInfo,
    _events: DeviceEvents,
    cm: Arc<CmContext>,
}

impl Adapter {
    /// The adapters that `manager` has: each address of this machine that leads to one of its
    /// devices. Loopback and link-local addresses come last, and IPv4 before IPv6.
    ///
    /// # Errors
    ///
    /// Only [those of any call](crate::Error). An address that leads to no device is left out.
    #[doc(alias = "dat_registry_list_providers", alias = "dapls_ib_enum_hcas")]
    pub fn list(manager: &Manager) -> Result<Vec<AdapterInfo>> {
        Ok(manager.local_addresses()?.iter().map(AdapterInfo::of).collect())
    }

    /// Opens an adapter, named as in the [`parameters`](crate::Entry::parameters) of `dat.conf`.
    ///
    /// That is a network interface, a device, an IP address or a host name, and then perhaps a
    /// port: `"ib0"`, `"mlx5_0 1"` or `"192.0.2.1 0"`. Port 0 means any. Of several addresses, it
    /// gets the first that is [listed](Self::list).
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` if `name` has another form, and `PROVIDER_NOT_FOUND` if no adapter has
    /// it; that text lists those that there are. `PRIVILEGES_VIOLATION` if the device may not be
    /// opened.
    #[doc(alias = "dat_ia_open", alias = "dapls_ib_open_hca")]
    pub fn open(manager: &Manager, name: &str) -> Result<Self> {
        let local = locate::named(manager, name)?;
        // A context of its own, so that nobody else reads its asynchronous events.
        let (context, cm) = (local.device.open()?, CmContext::new(manager, local.address));
        Ok(Self(Arc::new(Open {
            device: context.attributes()?,
            max_message: context.port(local.port)?.max_message,
            _events: cm.watch(&context, local.port)?,
            cm,
            shared_regions: Lock::new(HashMap::new()),
            context,
            info: AdapterInfo::of(&local),
            qp_options: local.qp_options,
        })))
    }

    /// Its interface, address, device and port.
    pub fn info(&self) -> &AdapterInfo {
        &self.0.info
    }

    /// The address that peers connect to.
    pub fn address(&self) -> IpAddr {
        self.0.info.address
    }

    /// Its limits.
    #[doc(alias = "dat_ia_query", alias = "dapls_ib_query_hca")]
    pub fn attributes(&self) -> AdapterAttributes {
        AdapterAttributes::new(&self.0.device, self.0.max_message)
    }

    pub(crate) fn cm(&self) -> &Arc<CmContext> {
        &self.0.cm
    }
}
