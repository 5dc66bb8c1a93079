//! Listening, across the loss and the return of a device.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use ib_sys::{block, block_on, lock};
use ib_verbs::{Error, ErrorKind, Result};

use super::by_gid::{need_infiniband, space_of};
use super::end::{no_loopback, refuses_loopback};
use super::request::Request;
use crate::target::first_success;
use crate::wait::before;
use crate::watcher::{Events, Watched};
use crate::{Address, Event, EventKind, Manager, Options, ToTarget};

/// The pause between attempts to listen again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a bond's GIDs may take to follow it to another device, which a work queue sees to.
const FAILOVER_LIMIT: Duration = Duration::from_secs(1);

/// An address that takes requests for connections.
///
/// If its device is removed, or its bond fails over, it listens again as soon as the address leads
/// to a device. Dropping it frees the port and rejects the requests that wait.
///
/// ```
/// # use {ib_cm::{Options, link::Service}, std::{thread, time::Duration}};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let mut service = Service::bind_first(&manager, "127.0.0.1:0", &Options::new())?;
/// # let address = service.local_addr();
/// # let connecting = thread::spawn(move || manager.connect(address, &Options::new()));
/// let request = service.wait(Duration::from_secs(10))?;
/// let mut cq = request.context().create_cq(128)?;
/// let qp = request.choose_pd()?.create_qp(&request.qp_options()?, &mut cq)?;
/// let params = request.params(qp.number());
/// let link = request.accept(qp.shared_control(), &params)?.wait()?;
/// assert_eq!(link.local_addr(), service.local_addr());
/// # connecting.join().unwrap()?;
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
pub struct Service {
    shared: Arc<Shared>,
    pub(crate) options: Options,
    /// Why the latest request was turned away here, for whoever then waits in vain.
    pub(crate) last_refusal: Option<Error>,
    pub(crate) manager: Manager,
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    waker: AtomicWaker,
    address: Address,
    /// Without a protection domain, which would keep a removed device open.
    options: Options,
    events: Arc<Events>,
}

#[derive(Debug, Default)]
struct State {
    /// Absent while the address leads to no device.
    id: Option<Watched>,
    requests: VecDeque<Event>,
    /// Why it listens no more.
    ending: Option<Error>,
}

impl Service {
    /// Listens on `address`. A wildcard takes requests on every device, and port 0 picks a free one.
    ///
    /// # Errors
    ///
    /// `AddressInUse` if the port is taken. `NotFound` if none of the manager's devices has the
    /// address, as none on InfiniBand or RoCE has a loopback address. `InvalidInput` for a service
    /// ID of no port space.
    #[doc(alias = "rdma_listen")]
    pub fn bind(manager: &Manager, address: impl Into<Address>, options: &Options) -> Result<Self> {
        let (address, devices) = (address.into(), manager.devices());
        if address.to_ib().is_some() {
            need_infiniband(manager, ErrorKind::NotFound).map_err(|it| it.during("listen"))?;
        }
        if address.to_ip().is_some_and(|it| it.ip().is_loopback())
            && !devices.is_empty()
            && devices.iter().all(refuses_loopback)
        {
            return Err(no_loopback(ErrorKind::NotFound).during("listen"));
        }
        let events = manager.events()?;
        let id = listen(&events, address, options)?;
        let address = id.id().route()?.source.unwrap_or(address);
        let state = Mutex::new(State { id: Some(id), ..State::default() });
        let waker = AtomicWaker::new();
        let shared =
            Arc::new(Shared { state, waker, address, options: options.without_pd(), events });
        shared.events.reactor.tasks.spawn(shared.clone().serve());
        Ok(Self { shared, options: options.clone(), last_refusal: None, manager: manager.clone() })
    }

    /// As [`bind`](Self::bind), on the first of the addresses that it can.
    ///
    /// # Errors
    ///
    /// As [`bind`](Self::bind). Also `InvalidInput` if the address has no port, and `NotFound` if
    /// the name has no address.
    pub fn bind_first(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> Result<Self> {
        let bind = |address| std::future::ready(Self::bind(manager, address, options));
        block_on(first_success(address.to_target()?.addresses()?, Error::kind, bind))
    }

    /// The address, with the port that was picked for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.shared.address.socket_addr()
    }

    /// Waits up to `timeout` for the next request.
    ///
    /// # Errors
    ///
    /// `TimedOut` after `timeout`. `DeviceRemoved` if its device has gone and the manager has no
    /// [discovery](Manager::set_discovery).
    #[doc(alias = "rdma_get_request")]
    pub fn wait(&mut self, timeout: Duration) -> Result<Request> {
        let request = block(timeout, |cx| self.poll_request(cx));
        request.unwrap_or_else(|| Err(self.timeout_error("no request came within {} ms", timeout)))
    }

    /// [`wait`](Self::wait) for any asynchronous runtime. Only the latest waker is woken.
    ///
    /// A request on a device that the manager was not given, or cannot open, is rejected.
    pub fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<Result<Request>> {
        self.manager.host().process.check()?;
        self.shared.waker.register(cx.waker());
        loop {
            let mut state = lock(&self.shared.state);
            let Some(event) = state.requests.pop_front() else {
                return state.ending.clone().map_or(Poll::Pending, |it| Poll::Ready(Err(it)));
            };
            drop(state);
            match Request::new(&self.manager, event, &self.options) {
                Ok(request) => return Poll::Ready(Ok(request)),
                // No other device would open either.
                Err(error) if error.kind() == ErrorKind::Exhausted => {
                    return Poll::Ready(Err(error));
                }
                Err(error) => {
                    ib_sys::trace!(WARN, reason = %error, "rejected a request");
                    self.last_refusal = Some(error);
                }
            }
        }
    }

    /// The error for a wait that has timed out.
    pub(crate) fn timeout_error(&self, text: &'static str, timeout: Duration) -> Error {
        let late = Error::timed_out(text, timeout);
        let text = match &self.last_refusal {
            _ if lock(&self.shared.state).id.is_none() => {
                format!("{late}; {} has lost its device", self.local_addr())
            }
            Some(error) => format!("{late}; the last request was rejected: {error}"),
            None => return late,
        };
        Error::new(ErrorKind::TimedOut, text)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.manager.host().process.is_current() {
            let ending = Some(Error::new(ErrorKind::Disconnected, "the listener has been dropped"));
            let closed = State { ending, ..State::default() };
            let open = std::mem::replace(&mut *lock(&self.shared.state), closed);
            drop((open, self.shared.waker.take()));
        }
    }
}

fn listen(events: &Arc<Events>, address: Address, options: &Options) -> Result<Watched> {
    let watched = Watched::create(events, space_of(address))?;
    let id = watched.id();
    options.configure(id)?;
    id.bind(address)?;
    let route = id.route()?;
    if route.device.is_some() {
        watched.adapter(&route).map_err(|error| error.during("listen"))?;
    }
    // The watcher reads requests as they come, so the backlog that counts is the one here.
    id.listen(0)?;
    ib_sys::trace!(INFO, address = %route.ips()[0], "listening");
    Ok(watched)
}

impl Shared {
    /// The task that queues the requests, and listens again when the kernel has stopped.
    async fn serve(self: Arc<Self>) {
        let (tasks, queue) = (&self.events.reactor.tasks, || poll_fn(|cx| self.poll_queue(cx)));
        let mut loss = queue().await;
        let reason = loop {
            match loss {
                // The embedded device never comes back, and nor does a channel that has failed.
                Err(error) if error.kind() != ErrorKind::DeviceRemoved => break error,
                Err(error) if !self.events.has_discovery() => break error,
                _ => {}
            }
            while !self.listen_again() {
                tasks.sleep(RETRY_PAUSE).await;
            }
            loss = match before(tasks.sleep(FAILOVER_LIMIT), queue()).await {
                Some(loss) => loss,
                None if self.has_moved() => Ok(()),
                None => queue().await,
            };
        };
        lock(&self.state).ending = Some(reason);
        self.waker.wake();
    }

    /// Queues requests until the id's address has changed or the id has ended.
    fn poll_queue(&self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            let mut state = lock(&self.state);
            state.ending.clone().map_or(Ok(()), Err)?;
            let Some(id) = &state.id else { return Poll::Ready(Ok(())) };
            let event = std::task::ready!(id.poll_event(cx))?;
            if event.kind() == EventKind::ADDR_CHANGE {
                return Poll::Ready(Ok(()));
            }
            // A request that finds no room is dropped, which rejects it.
            if state.requests.len() < self.options.backlog.max(1) as usize {
                state.requests.push_back(event);
            } else {
                ib_sys::trace!(WARN, reason = %"the backlog is full", "rejected a request");
            }
            drop(state);
            self.waker.wake();
        }
    }

    /// Says whether there is no more to try.
    fn listen_again(&self) -> bool {
        let mut state = lock(&self.state);
        // The old id must give up the port first.
        state.id = None;
        if state.ending.is_none() {
            state.id = listen(&self.events, self.address, &self.options).ok();
        }
        state.id.is_some() || state.ending.is_some()
    }

    /// Whether the address now leads to another device or port than the id is on.
    fn has_moved(&self) -> bool {
        let place = |watched: &Watched| watched.id().route().map(|it| (it.device, it.device_index));
        let now = Watched::create(&self.events, space_of(self.address)).and_then(|probe| {
            probe.id().bind(self.address.with_port(0)).and_then(|()| place(&probe))
        });
        lock(&self.state).id.as_ref().is_some_and(|id| place(id).ok() != now.ok())
    }
}
