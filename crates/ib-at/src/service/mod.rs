//! The kernel's half of `/dev/infiniband/uat`, in user space.

mod caller;
mod output;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::time::Duration;

use ib_sys::{Deadline, lock, readable};
use ib_types::{Gid, PKey};
use zerocopy::{FromBytes, IntoBytes};

pub use self::caller::{Caller, ThisProcess};
use self::output::Output;
use crate::abi::*;
use crate::codec::Command;
use crate::question::erased::{Key, Value};
use crate::{
    Error, ErrorKind, Lookup, PathQuery, RequestId, Resolver, Route, RouteQuery, Submitted,
};

/// A request whose event has not been taken.
#[derive(Debug)]
struct Outstanding {
    completion: Completion,
    output: Output,
    /// Set once the output has been written, after which the caller may have freed it.
    rec_num: Option<i32>,
}

impl Outstanding {
    /// Writes the output, the first time only, and returns the event's `rec_num`.
    fn finish(&mut self, outcome: crate::Result<Value>, caller: &dyn Caller) -> i32 {
        *self.rec_num.get_or_insert_with(|| match outcome {
            Ok(value) => match self.output.store(&value, caller) {
                Ok(count) => count as i32,
                Err(error) => -error.raw_os_error().unwrap_or(libc::EFAULT),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            Err(error) => -error.errno(),
        })
    }
}

/// Executes encoded [`Command`]s on a [`Resolver`], as one opening of the device would.
///
/// Its descriptor is readable while there is an event. The caller's memory is touched only within
/// [`execute`](Self::execute): a pending request's records are written when its event is taken, or
/// before that, when its status is first seen to have ended.
///
/// ```
/// use ib_at::{Resolver, Service, ThisProcess, abi::GetStatus, codec::Command};
///
/// let service = Service::new(Resolver::system()?);
/// let mut bytes = [0; Command::MAX_LEN];
/// let len = Command::Status(GetStatus { req_id: 7 }).encode(&mut bytes)?;
/// // SAFETY: this command holds no pointer.
/// let caller = unsafe { ThisProcess::new() };
/// let unknown = service.execute(&bytes[..len], &caller, Default::default()).unwrap_err();
/// assert_eq!(unknown.kind(), std::io::ErrorKind::InvalidInput);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "uat")]
pub struct Service {
    resolver: Resolver,
    /// Locked from when an outcome is seen until its output is written.
    outstanding: Mutex<HashMap<RequestId, Outstanding>>,
    is_classic: bool,
}

impl Service {
    /// A service with a resolver to itself.
    pub fn new(resolver: Resolver) -> Self {
        Self { resolver, outstanding: Mutex::default(), is_classic: false }
    }

    /// Keeps to the original device's behaviour, which libibat's programs rely on: a route that
    /// needs nothing from the network comes at once, as does its error, and anything else that has
    /// a completion comes by an event, even from the cache.
    ///
    /// The source is asked for such a route within the command, with a [`Job`](crate::Job) whose
    /// deadline has passed. A request whose completion has no function gets no event, and is
    /// kept until its status is seen to have ended.
    #[must_use]
    pub fn classic(self) -> Self {
        Self { is_classic: true, ..self }
    }

    /// Executes a command, and returns what `write` would: a count, 0 for a request that is left
    /// pending, or a [`Status`]. The event command waits up to `timeout`.
    ///
    /// # Errors
    ///
    /// | Errno | Means |
    /// |---|---|
    /// | `EINVAL` | a malformed command, a value out of range, or an unknown request ID |
    /// | `EFAULT` | a null pointer, or one that the [`Caller`] refuses |
    /// | `EWOULDBLOCK` | the answer must be waited for and there is no completion, or no event came |
    /// | `EAFNOSUPPORT` | the port has only IPv6 addresses |
    /// | `ENOMEM` | no thread can start |
    /// | any other | the resolver's [`Error::errno`] |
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
                let key = Key::Ips(load::<Gid>(caller, command.gid)?);
                let output = output(command.dst_ips, command.nips)?;
                self.ask(key, output, command.async_comp, caller, |_| Ok(()))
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
            Command::Status(command) => self.status(RequestId(command.req_id), caller),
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
        let (key, output) = (Key::Route(query), output(command.ib_route, 1)?);
        if self.is_classic
            && let Some(route) = self.resolver.at_once(key).map_err(failure)?
        {
            return output.store(&route, caller);
        }
        self.ask(key, output, command.async_comp, caller, |_| Ok(()))
    }

    fn paths_by_route(&self, command: &PathsByRoute, caller: &dyn Caller) -> io::Result<usize> {
        let response = pointer(command.response)?;
        let respond = |req_id| caller.write(response, PathsByRouteResp { req_id }.as_bytes());
        // libibat reads the response even after a failure.
        respond(0)?;
        let output = output(command.path_arr, command.npath)?;
        let query = PathQuery::along(&load_route(caller, command.ib_route)?);
        let query = query.up_to(output.capacity.min(PathQuery::MAX_COUNT), command.mpath_type);
        self.ask(Key::Paths(query), output, command.async_comp, caller, respond)
    }

    fn ips_by_subnet(&self, command: &IpsBySubnet, caller: &dyn Caller) -> io::Result<usize> {
        let output = output(command.dst_ips, command.nips)?;
        let (network, netmask) = match (command.network.get(), command.netmask.get()) {
            (0 | u32::MAX, 0 | u32::MAX) => (0, 0),
            subnet => subnet,
        };
        let ips = self.resolver.ips_by_subnet(ipv4(network), ipv4(netmask));
        output.store(&Value::Ips(ips.map_err(failure)?.into()), caller)
    }

    /// Returns the number of records, or 0 once `respond` has been given a pending request's ID.
    fn ask(
        &self,
        key: Key,
        output: Output,
        async_comp: usize,
        caller: &dyn Caller,
        respond: impl FnOnce(u64) -> io::Result<()>,
    ) -> io::Result<usize> {
        let at_once = |value| match output.store(&value, caller)? {
            // 0 would promise an event. The port has addresses, but none that this ABI can carry.
            0 => Err(errno(libc::EAFNOSUPPORT)),
            count => Ok(count),
        };
        if async_comp == 0 {
            let cached = self.resolver.prefetch_key(key).map_err(failure)?;
            return at_once(cached.ok_or(errno(libc::EWOULDBLOCK))?);
        }
        let completion = load::<Completion>(caller, async_comp)?;
        // Another thread may take the event at once, and its callback may free the completion and
        // the response.
        let mut outstanding = lock(&self.outstanding);
        match self
            .resolver
            .begin(key, self.has_event(&completion), !self.is_classic)
            .map_err(failure)?
        {
            Submitted::Ready(value) => at_once(value),
            Submitted::Pending(id @ RequestId(req_id)) => {
                outstanding.insert(id, Outstanding { completion, output, rec_num: None });
                caller.write(async_comp, Completion { req_id, ..completion }.as_bytes())?;
                respond(req_id).map(|()| 0)
            }
        }
    }

    fn has_event(&self, completion: &Completion) -> bool {
        !self.is_classic || completion.r#fn != 0
    }

    fn status(&self, id: RequestId, caller: &dyn Caller) -> io::Result<usize> {
        let mut outstanding = lock(&self.outstanding);
        let (status, outcome) = self.resolver.poll(id).map_err(failure)?;
        if let Some((request, outcome)) = outstanding.get_mut(&id).zip(outcome) {
            request.finish(outcome, caller);
            if !self.has_event(&request.completion) {
                outstanding.remove(&id);
            }
        }
        if status == Status::INVALID { Err(errno(libc::EINVAL)) } else { Ok(status.0 as usize) }
    }

    fn event(
        &self,
        command: &EventGet,
        caller: &dyn Caller,
        timeout: Duration,
    ) -> io::Result<usize> {
        let response = pointer(command.response)?;
        let event = readable(self.as_fd(), Deadline::after(timeout), || self.take_event(caller));
        let event = event.map_err(failure)?.ok_or(errno(libc::EAGAIN))?;
        caller.write(response, event.as_bytes()).map(|()| 0)
    }

    fn take_event(&self, caller: &dyn Caller) -> crate::Result<Option<EventResp>> {
        let mut outstanding = lock(&self.outstanding);
        Ok(self.resolver.take()?.and_then(|(id, outcome)| {
            let mut request = outstanding.remove(&id)?;
            Some(EventResp {
                callback: request.completion.r#fn as u64,
                context: request.completion.context as u64,
                req_id: id.0,
                rec_num: request.finish(outcome, caller),
                ..EventResp::default()
            })
        }))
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

fn output(address: usize, capacity: i32) -> io::Result<Output> {
    let capacity = usize::try_from(capacity).ok().filter(|count| *count > 0);
    Ok(Output { capacity: capacity.ok_or(errno(libc::EINVAL))?, address: pointer(address)? })
}

fn ipv4(bits: u32) -> IpAddr {
    Ipv4Addr::from_bits(bits).into()
}

fn errno(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

fn failure(error: Error) -> io::Error {
    // That is the limit on threads, and to the caller it would mean that the lookup goes on.
    errno(if error.errno() == libc::EAGAIN { libc::ENOMEM } else { error.errno() })
}

impl AsFd for Service {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.resolver.as_fd()
    }
}
