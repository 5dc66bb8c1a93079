//! The kernel's half of `/dev/infiniband/uat`, in user space.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, ptr};

use ib_sa::PathRecord;
use ib_sa::abi::UserPathRec;
use ib_sys::lock;
use ib_types::{Gid, PKey};
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::*;
use crate::codec::Command;
use crate::{
    Error, ErrorKind, Lookup, PathQuery, Question, RequestId, Resolver, Route, RouteQuery,
    Submitted,
};

/// The program whose commands a [`Service`] executes. Addresses are never null.
pub trait Caller {
    /// Fills `buffer` from its memory.
    fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes to its memory.
    fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()>;

    /// The address of its `struct ibv_device` with this name, for a route's `out_dev`. By default
    /// that is null.
    fn device(&self, name: &str) -> usize {
        let _ = name;
        0
    }
}

/// A [`Caller`] whose pointers are this process's own.
#[derive(Debug)]
pub struct ThisProcess(());

#[allow(unsafe_code)]
impl ThisProcess {
    /// # Safety
    ///
    /// Every address that it is given must be valid for that access. For a [`Service`], those are
    /// the pointers in each command, and a pending request's output until its event is taken.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

#[allow(unsafe_code)]
impl Caller for ThisProcess {
    fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        let from = ptr::with_exposed_provenance(address);
        // SAFETY: whoever made `self` vouched for the address, and `buffer` has this length.
        unsafe { ptr::copy(from, buffer.as_mut_ptr(), buffer.len()) };
        Ok(())
    }

    fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let to = ptr::with_exposed_provenance_mut(address);
        // SAFETY: whoever made `self` vouched for the address, and `bytes` has this length.
        unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }
}

/// An answer, cut to what the caller has room for.
enum Output {
    Route(Route),
    Paths(Arc<[PathRecord]>),
    Ips(Vec<Ipv4Addr>),
}

struct Event {
    id: RequestId,
    completion: Completion,
    address: usize,
    outcome: Result<Output, Error>,
}

/// Executes encoded [`Command`]s on a [`Resolver`], as one opening of the device would.
///
/// Its descriptor is readable while there is an event. The caller's memory is touched only within
/// [`execute`](Self::execute): a pending request's records are written when its event is taken.
#[derive(derive_more::Debug)]
pub struct Service {
    resolver: Resolver,
    #[debug(skip)]
    events: Arc<Mutex<VecDeque<Event>>>,
    is_classic: bool,
}

impl Service {
    /// A service with a resolver to itself.
    pub fn new(resolver: Resolver) -> Self {
        let events = Arc::default();
        Self { resolver, events, is_classic: false }
    }

    /// Keeps to the original device's behaviour, which libibat's sample program relies on: a route to
    /// this machine comes at once, and anything else that has a completion comes by an event.
    ///
    /// Every route is then waited for within its command, so this suits only a source that answers
    /// without a network, as `Embedded` does.
    #[must_use]
    pub fn classic(self) -> Self {
        Self { is_classic: true, ..self }
    }

    /// Executes a command, and returns what `write` would: a count, 0 for a request that is left
    /// pending, a [`Status`], or an error with an errno.
    ///
    /// The event command waits up to `timeout`, and then fails with `EAGAIN`.
    pub fn execute(
        &self,
        bytes: &[u8],
        caller: &dyn Caller,
        timeout: Duration,
    ) -> io::Result<usize> {
        match Command::decode(bytes).map_err(|_| errno(libc::EINVAL))? {
            Command::RouteByIp(command) => self.route_by_ip(&command, caller),
            Command::PathsByRoute(command) => self.paths_by_route(&command, caller),
            Command::IpsByGid(command) => {
                let (gid, capacity) = (load::<Gid>(caller, command.gid)?, capacity(command.nips)?);
                let output = move |ips: Arc<[IpAddr]>| Output::ipv4(&ips, capacity);
                let asked = self.ask(gid, output, command.dst_ips, command.async_comp, caller);
                asked.map(|(count, _)| count)
            }
            Command::IpsBySubnet(command) => self.ips_by_subnet(&command, caller),
            Command::InvalidatePaths(InvalidatePaths { ib_route: 0 }) => {
                Ok(self.resolver.invalidate_all())
            }
            Command::InvalidatePaths(command) => {
                Ok(self.resolver.invalidate(&load_route(caller, command.ib_route)?))
            }
            Command::Cancel(command) => match self.resolver.cancel(RequestId(command.req_id)) {
                true => Ok(0),
                false => Err(errno(libc::EINVAL)),
            },
            Command::Status(command) => match self.resolver.status(RequestId(command.req_id)) {
                Status::INVALID => Err(errno(libc::EINVAL)),
                status => Ok(status.0 as usize),
            },
            Command::Event(command) => self.event(&command, caller, timeout),
        }
    }

    fn route_by_ip(&self, command: &RouteByIp, caller: &dyn Caller) -> io::Result<usize> {
        let lookup = match command.flags - RouteFlags::FORCE_RESOLVE {
            RouteFlags::FORCE_ARP => Lookup::Arp,
            RouteFlags::FORCE_ATS => Lookup::Ats,
            flags if flags.is_empty() => Lookup::Any,
            _ => return Err(errno(libc::EINVAL)),
        };
        let tos = command.tos.try_into().map_err(|_| errno(libc::EINVAL))?;
        let query = RouteQuery::to(ipv4(command.dst_ip.get())).from(ipv4(command.src_ip.get()));
        let mut query = query.tos(tos).by(lookup);
        query.afresh = command.flags.contains(RouteFlags::FORCE_RESOLVE);
        if self.is_classic {
            let route = self.resolver.resolve(query).map_err(failure)?;
            return Output::Route(route).store(caller, pointer(command.ib_route)?);
        }
        let asked = self.ask(query, Output::Route, command.ib_route, command.async_comp, caller);
        asked.map(|(count, _)| count)
    }

    fn paths_by_route(&self, command: &PathsByRoute, caller: &dyn Caller) -> io::Result<usize> {
        let response = pointer(command.response)?;
        let respond = |req_id| caller.write(response, PathsByRouteResp { req_id }.as_bytes());
        // libibat reads the response even after a failure.
        respond(0)?;
        let count = capacity(command.npath)?.min(PathQuery::MAX_COUNT);
        let query = PathQuery::along(&load_route(caller, command.ib_route)?);
        let query = query.up_to(count, command.mpath_type);
        let (count, id) =
            self.ask(query, Output::Paths, command.path_arr, command.async_comp, caller)?;
        respond(id).map(|()| count)
    }

    fn ips_by_subnet(&self, command: &IpsBySubnet, caller: &dyn Caller) -> io::Result<usize> {
        let (address, capacity) = (pointer(command.dst_ips)?, capacity(command.nips)?);
        let (network, netmask) = match (command.network.get(), command.netmask.get()) {
            (0 | u32::MAX, 0 | u32::MAX) => (0, 0),
            subnet => subnet,
        };
        let ips = self.resolver.ips_by_subnet(ipv4(network), ipv4(netmask));
        Output::ipv4(&ips.map_err(failure)?, capacity).store(caller, address)
    }

    /// Returns the number of records and 0, or 0 and the ID of a pending request.
    fn ask<Q: Question>(
        &self,
        question: Q,
        output: impl Fn(Q::Answer) -> Output + Copy + Send + 'static,
        address: usize,
        async_comp: usize,
        caller: &dyn Caller,
    ) -> io::Result<(usize, u64)> {
        let address = pointer(address)?;
        let at_once = |answer| match output(answer).store(caller, address)? {
            // 0 would promise an event. The port has addresses, but none that this ABI can carry.
            0 => Err(errno(libc::EAFNOSUPPORT)),
            count => Ok((count, 0)),
        };
        if async_comp == 0 {
            let cached = self.resolver.prefetch(question).map_err(failure)?;
            return at_once(cached.ok_or(errno(libc::EWOULDBLOCK))?);
        }
        let (completion, events) = (load::<Completion>(caller, async_comp)?, self.events.clone());
        // Another thread may take the event at once, and its callback may free the completion.
        let _no_events = lock(&self.events);
        let submitted =
            self.resolver.submit_with(question, !self.is_classic, move |id, outcome| {
                let outcome = outcome.map(output);
                lock(&events).push_back(Event { id, completion, address, outcome });
            });
        match submitted.map_err(failure)? {
            Submitted::Ready(answer) => at_once(answer),
            Submitted::Pending(RequestId(req_id)) => {
                caller.write(async_comp, Completion { req_id, ..completion }.as_bytes())?;
                Ok((0, req_id))
            }
        }
    }

    fn event(
        &self,
        command: &EventGet,
        caller: &dyn Caller,
        timeout: Duration,
    ) -> io::Result<usize> {
        let response = pointer(command.response)?;
        // Each callback queues one event, and each thread that ran one takes one.
        let has_event = self.resolver.dispatch(timeout).map_err(failure)?;
        let event = has_event.then(|| lock(&self.events).pop_front()).flatten();
        let event = event.ok_or(errno(libc::EAGAIN))?;
        let stored = match event.outcome {
            Ok(output) => output.store(caller, event.address),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            Err(error) => Err(failure(error)),
        };
        let negated = |error: io::Error| -error.raw_os_error().unwrap_or(libc::EFAULT);
        let record = EventResp {
            callback: event.completion.r#fn as u64,
            context: event.completion.context as u64,
            req_id: event.id.0,
            rec_num: stored.map_or_else(negated, |count| count as i32),
            ..EventResp::default()
        };
        caller.write(response, record.as_bytes()).map(|()| 0)
    }
}

impl Output {
    fn ipv4(ips: &[IpAddr], capacity: usize) -> Self {
        let v4 = ips.iter().filter_map(|ip| match ip {
            IpAddr::V4(ip) => Some(*ip),
            IpAddr::V6(_) => None,
        });
        Self::Ips(v4.take(capacity).collect())
    }

    fn store(self, caller: &dyn Caller, address: usize) -> io::Result<usize> {
        match self {
            Self::Route(route) => {
                let record = IbRoute {
                    sgid: route.sgid,
                    dgid: route.dgid,
                    out_dev: caller.device(&route.device),
                    out_port: route.port.into(),
                    attr: PathAttr {
                        qos_tag: route.qos_tag,
                        pkey: route.pkey.get().into(),
                        ..PathAttr::default()
                    },
                    ..IbRoute::default()
                };
                caller.write(address, record.as_bytes()).map(|()| 1)
            }
            Self::Paths(paths) => {
                let records: Vec<_> = paths.iter().map(|it| UserPathRec::from(*it)).collect();
                caller.write(address, records.as_bytes()).map(|()| records.len())
            }
            Self::Ips(ips) => {
                let records: Vec<_> = ips.iter().map(Ipv4Addr::octets).collect();
                caller.write(address, records.as_bytes()).map(|()| records.len())
            }
        }
    }
}

fn load<T: FromBytes + IntoBytes>(caller: &dyn Caller, address: usize) -> io::Result<T> {
    let mut value = T::new_zeroed();
    caller.read(pointer(address)?, value.as_mut_bytes())?;
    Ok(value)
}

/// The GIDs say which device and port a route has. A P_Key of 0 means the default one.
fn load_route(caller: &dyn Caller, address: usize) -> io::Result<Route> {
    let record: IbRoute = load(caller, address)?;
    let pkey = Some(PKey::new(record.attr.pkey.get())).filter(|pkey| pkey.get() != 0);
    Ok(Route {
        pkey: pkey.unwrap_or(PKey::DEFAULT),
        qos_tag: record.attr.qos_tag,
        ..Route::new("", 0, record.sgid, record.dgid)
    })
}

fn pointer(address: impl TryInto<usize>) -> io::Result<usize> {
    let address = address.try_into().ok().filter(|address| *address != 0);
    address.ok_or(errno(libc::EFAULT))
}

fn capacity(count: i32) -> io::Result<usize> {
    let count = usize::try_from(count).ok().filter(|count| *count > 0);
    count.ok_or(errno(libc::EINVAL))
}

fn ipv4(bits: u32) -> IpAddr {
    Ipv4Addr::from_bits(bits).into()
}

fn errno(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

fn failure(error: Error) -> io::Error {
    errno(error.errno())
}

impl AsFd for Service {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.resolver.as_fd()
    }
}
