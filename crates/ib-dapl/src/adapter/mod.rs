//! Interface adapters.

mod attributes;
mod locate;

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ib_cm::{DeviceEvents, Manager};
use ib_verbs::{Context, DeviceAttributes, QpOptions};

pub use self::attributes::AdapterAttributes;
pub use self::locate::AdapterInfo;
use self::locate::Site;
use crate::agent::Board;
use crate::memory::SharedRegions;
use crate::sys::Lock;
use crate::{Dispatcher, Error, Result, ReturnSubtype, ReturnType, ServicePoint, Zone};

/// One port of a device, under one IP address: the root of all other objects, each of which keeps
/// it open.
///
/// In a forked child, its objects fail with `INVALID_HANDLE` and their drops do nothing.
#[derive(Clone)]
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
    board: Arc<Board>,
}

impl Adapter {
    /// The adapters that `manager` has: each address of this machine that leads to one of its
    /// devices. Loopback and link-local addresses come last, and IPv4 before IPv6.
    #[doc(alias = "dat_registry_list_providers")]
    pub fn list(manager: &Manager) -> Result<Vec<AdapterInfo>> {
        Ok(Site::all(manager)?.into_iter().map(|site| site.info).collect())
    }

    /// Opens an adapter, named as in the [`parameters`](crate::Entry::parameters) of `dat.conf`.
    ///
    /// That is a network interface, a device, an IP address or a host name, and then perhaps a
    /// port: `"ib0"`, `"mlx5_0 1"` or `"192.0.2.1 0"`. Port 0 means any. Of several addresses, it
    /// gets the first that is [listed](Self::list).
    #[doc(alias = "dat_ia_open")]
    pub fn open(manager: &Manager, name: &str) -> Result<Self> {
        let Site { info, address, device, qp_options } = Site::named(manager, name)?;
        // A context of its own, so that nobody else reads its asynchronous events.
        let (context, board) = (device.open()?, Board::new(manager, address));
        Ok(Self(Arc::new(Open {
            device: context.attributes()?,
            max_message: context.port(info.port)?.max_message,
            _events: board.watch(&context, info.port)?,
            board,
            shared_regions: Lock::new(HashMap::new()),
            context,
            qp_options,
            info,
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
    #[doc(alias = "dat_ia_query")]
    pub fn attributes(&self) -> AdapterAttributes {
        AdapterAttributes::new(&self.0.device, self.0.max_message)
    }

    /// Makes a protection zone.
    #[doc(alias = "dat_pz_create")]
    pub fn create_zone(&self) -> Result<Zone> {
        Ok(Zone { pd: self.0.context.create_pd()?, adapter: self.clone() })
    }

    /// Makes a dispatcher, for events of every sort, with this [`capacity`](Dispatcher::capacity).
    #[doc(alias = "dat_evd_create")]
    pub fn create_dispatcher(&self, capacity: u32) -> Result<Dispatcher> {
        Dispatcher::new(self, capacity)
    }

    /// Takes requests for connections to `qualifier`, as events on `requests`. With 0 it picks a
    /// free one.
    ///
    /// A qualifier is a port of the connection manager. As in Linux's DAPL, one above 65535 stands
    /// for the port `qualifier % 32001 + 33534`.
    #[doc(alias = "dat_psp_create", alias = "dat_psp_create_any")]
    pub fn listen(&self, qualifier: u64, requests: &Dispatcher) -> Result<ServicePoint> {
        self.check_owns(requests, ReturnSubtype::INVALID_HANDLE_EVD_CR)?;
        ServicePoint::new(self, qualifier, requests)
    }

    /// Has its [`AsyncEvent`](crate::AsyncEvent)s go to `dispatcher` from now on. Until then, and
    /// while that is full, they are dropped.
    pub fn report_to(&self, dispatcher: &Dispatcher) -> Result<()> {
        self.check_owns(dispatcher, ReturnSubtype::INVALID_HANDLE_EVD_ASYNC)?;
        self.board().lock()?.reports = Some(dispatcher.inbox.clone());
        Ok(())
    }

    pub(crate) fn board(&self) -> &Arc<Board> {
        &self.0.board
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn check_owns(&self, dispatcher: &Dispatcher, role: ReturnSubtype) -> Result<()> {
        if self.is(&dispatcher.adapter) {
            return Ok(());
        }
        let text = "the dispatcher belongs to another adapter";
        Err(Error::new(ReturnType::INVALID_HANDLE, text).detailed(role))
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Adapter({})", self.0.info)
    }
}
