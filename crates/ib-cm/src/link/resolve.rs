//! The active side: from an address to a request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ib_sys::{block_on, spawn_service};
use ib_verbs::abi::PortState;
use ib_verbs::{Error, ErrorKind, QpControl, Result};
use zerocopy::IntoBytes;

use super::by_gid::{Approach, need_infiniband, space_of};
use super::end::{End, about, no_loopback, refuses_loopback};
use super::handshake::Handshake;
use crate::id::{Depths, check_data};
use crate::local::interface_outage;
use crate::wait::{before, off_thread};
use crate::watcher::Watched;
use crate::wire::{IpHeader, limits};
use crate::{Address, EventKind, Manager, Options, Params};

/// The longest wait for a neighbour. ARP and neighbour discovery give up after 3 s by default.
const NEIGHBOUR_LIMIT: Duration = Duration::from_secs(5);
/// The pause between attempts while a port is down.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The way to a listener: its device and its path. It dereferences to its [`End`].
#[derive(Debug, derive_more::Deref)]
pub struct Resolved {
    #[deref]
    end: End,
    /// What resolving has left of the timeout.
    left: Duration,
    /// What starts a request by GID.
    header: Option<IpHeader>,
}

impl Resolved {
    /// Finds the device and the path. While the port is down it tries again, until the timeout.
    ///
    /// It is cancel safe: nothing has been sent to the listener yet.
    ///
    /// # Errors
    ///
    /// [`Unreachable`](ErrorKind::Unreachable) if no device or no path leads there, or the port
    /// stays down; [`TimedOut`](ErrorKind::TimedOut) if the search gets no answer; and as
    /// [`Id::bind`](crate::Id::bind) for the [source](Options::source).
    pub async fn new(
        manager: &Manager,
        address: impl Into<Address>,
        options: &Options,
    ) -> Result<Self> {
        let address = address.into();
        let (start, tasks) = (Instant::now(), manager.events()?.reactor.tasks.clone());
        let explained = |error| {
            let by_gid = options.by_gid || address.to_ib().is_some();
            let lack = by_gid.then(|| need_infiniband(manager, ErrorKind::Unreachable).err());
            about(lack.flatten().unwrap_or(error), address, "reach")
        };
        let mut outage = None;
        let attempts = async {
            let approach = Approach::to(manager, address, options).await?;
            loop {
                let watched = Watched::create(&manager.events()?, space_of(approach.destination))?;
                let error = match locate(&watched, &approach, options).await {
                    Ok(()) => return Ok((End::new(manager, watched, options)?, approach.header)),
                    Err(error) => error,
                };
                // A port that has come back takes a moment to get its GIDs and its paths.
                outage = find_outage(&watched, approach.destination, &error).or(outage.take());
                if outage.is_none() || error.kind() == ErrorKind::DeviceRemoved {
                    return Err(error);
                }
                tasks.sleep(RETRY_PAUSE).await;
            }
        };
        let end = before(tasks.sleep(options.timeout), attempts).await;
        let end = end.unwrap_or_else(|| {
            let late = Error::timed_out("no route was found within {} ms", options.timeout);
            Err(outage.map_or(late.clone(), |outage| {
                let text = format!("{outage}, and {late}");
                Error::new(ErrorKind::Unreachable, text).with_errno(libc::ENETDOWN)
            }))
        });
        let left = options.timeout.saturating_sub(start.elapsed());
        let (end, header) = end.map_err(explained)?;
        Ok(Self { end, left, header })
    }

    /// As [`new`](Self::new), on this thread.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn wait(manager: &Manager, address: impl Into<Address>, options: &Options) -> Result<Self> {
        block_on(Self::new(manager, address, options))
    }

    /// Asks the listener for a connection to `qp`, which must be in INIT.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if `qp` is on another device, and
    /// [`PrivateDataTooLong`](ErrorKind::PrivateDataTooLong) beyond 56 bytes. The listener's answer
    /// comes from the [`Handshake`].
    pub fn connect(self, qp: Arc<QpControl>, params: &Params<'_>) -> Result<Handshake> {
        let Self { end, left, header } = self;
        end.check_device(qp.pd().context())?;
        if header.is_some() {
            check_data(params.private_data, limits::CONNECT).map_err(|it| it.during("connect"))?;
        }
        let data = [header.as_slice().as_bytes(), params.private_data].concat();
        let params = &params.with_data(&data);
        let depths = Depths::from(params).within(&end.adapter.attributes);
        let (id, request) = (end.watched.id().clone(), end.watched.id().request(params)?);
        end.watched.attach(qp.clone())?;
        ib_sys::trace!(INFO, qp = %qp.number(), peer = %end.peer_addr(), "connecting");
        if end.is_iwarp() {
            // siw makes its TCP connection within the command, for however long that takes.
            let state = end.watched.state.clone();
            let ask = move || id.send_request(request).unwrap_or_else(|error| state.end(error));
            spawn_service("ib-cm-connect", ask).map_err(Error::from)?;
        } else {
            id.send_request(request)?;
        }
        let timer = end.watched.events.reactor.tasks.sleep(left);
        Ok(Handshake { end: Some(end), qp, depths, peer_data: None, timer })
    }
}

async fn locate(watched: &Watched, approach: &Approach, options: &Options) -> Result<()> {
    let (id, address) = (watched.id(), approach.destination);
    options.configure(id)?;
    // A neighbour may answer before the kernel has queued the request (`rdma_resolve_ip`). The
    // kernel then looks again only when this limit ends, so time must be left to connect.
    let limit = (options.timeout / 2).min(NEIGHBOUR_LIMIT);
    id.resolve_address(approach.source, address, limit)?;
    watched.expect(EventKind::ADDR_RESOLVED).await?;

    let adapter = watched.adapter(&id.route()?)?;
    if address.to_ip().is_some_and(|it| it.ip().is_loopback())
        && refuses_loopback(adapter.context.device())
    {
        return Err(no_loopback(ErrorKind::Unreachable));
    }
    match (approach.path, options.timeout) {
        (Some(path), _) => id.set_path(&path)?,
        (None, timeout) if id.asks_router() => {
            let id = id.clone();
            off_thread(move || id.resolve_route(timeout)).await?;
        }
        (None, timeout) => id.resolve_route(timeout)?,
    }
    watched.expect(EventKind::ROUTE_RESOLVED).await?;
    // RoCE and iWARP find a route without the link, and the request would then be lost.
    match port_outage(watched) {
        Some(outage) => Err(Error::new(ErrorKind::Unreachable, outage).with_errno(libc::ENETDOWN)),
        None => Ok(()),
    }
}

/// What is down, if that is why `error` came.
fn find_outage(watched: &Watched, address: Address, error: &Error) -> Option<String> {
    let found = port_outage(watched).or_else(|| interface_outage(address.to_ip()?.ip()));
    found.or_else(|| (error.errno() == Some(libc::ENETDOWN)).then(|| "the port was down".into()))
}

fn port_outage(watched: &Watched) -> Option<String> {
    let route = watched.id().route().ok()?;
    let (adapter, (_, port)) = (watched.adapter(&route).ok()?, route.device?);
    let (name, state) = (adapter.context.device().name(), adapter.context.port(port).ok()?.state);
    (state != PortState::ACTIVE).then(|| format!("port {port} of {name} is {state:?}"))
}
