//! The rdma_cm device file: commands in, responses out, with the kernel's errnos.

use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr, slice, thread};

use ib_cm::Channel;
use ib_cm::abi::*;
use ib_cm::codec::{Command, Request};
use ib_fabric::{Port, ReadersTurns, ports::Ports};
use ib_verbs::{Error, EventType, QpState, QpType, Result};
use nix::sys::eventfd::{EfdFlags, EventFd};
use zerocopy::{Immutable, IntoBytes};

use super::exchange::Exchange;
use super::ids::{Id, Stage};
use super::links::Links;
use super::message::refuse;
use super::service::Cm;
use crate::rings::Node;

/// One opening of the device, and so one channel of events.
pub(crate) struct CmFile {
    node: Arc<Node>,
    cm: Arc<Cm>,
    port: Port,
    signal: Arc<EventFd>,
}

impl CmFile {
    /// The process's connection manager has no socket and no thread until it is first opened.
    pub(crate) fn open(node: Arc<Node>, port: Port) -> Result<Self> {
        node.process().check()?;
        let signal = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let signal = Arc::new(signal.map_err(ib_sys::Error::from)?);
        let links = |prefix: &str| Links::new(prefix, node.member().id());
        let cm =
            node.service("ibkit-cm", |it| Ok(Cm::new(links(it).map_err(ib_sys::Error::from)?)))?;
        cm.with(node.member(), |exchange| exchange.ids.open_channel(signal.clone()));
        Ok(Self { node, cm, port, signal })
    }

    /// Carries out a command. If that would drop unread events, a thread that `poll` has woken for
    /// them would then block in its read for good, so the other threads get their turns first.
    fn run_in_turn(&self, command: &Command, option: &[u8]) -> Result<Vec<u8>> {
        let channel = self.signal.as_raw_fd();
        // `passed_over` is the newest event that they have had their turns for.
        let (mut turns, mut passed_over) = (None, None);
        loop {
            let attempt = self.cm.with(self.node.member(), |exchange| {
                let newest = exchange.newest_dropped_event(channel, command);
                if newest.is_some() {
                    if newest != passed_over {
                        return Continue((newest, exchange.ids.reader(channel)));
                    }
                    // One that has lost interest delays only this command.
                    exchange.ids.forget_reader(channel);
                }
                Break(exchange.run(self, command, option))
            });
            let (newest, reader) = match attempt {
                Break(response) => return response,
                Continue(unread) => unread,
            };
            // Outside the lock, which a reader needs.
            if turns.get_or_insert_with(|| ReadersTurns::new(reader)).are_owed() {
                thread::sleep(Duration::from_micros(200));
            } else {
                passed_over = newest;
            }
        }
    }
}

impl AsFd for CmFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

// SAFETY: it reads an option's value and writes a response, each within the length given.
unsafe impl Channel for CmFile {
    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        self.node.process().check()?;
        let request = Request::decode(bytes).map_err(|error| Error::from_errno(error.errno()))?;
        let option = match request.command {
            Command::SetOption(SetOption { optval: 0, .. }) => return refuse(libc::EFAULT),
            // SAFETY: the caller answers for the address.
            Command::SetOption(SetOption { optval, optlen, .. }) => unsafe {
                slice::from_raw_parts(ptr::with_exposed_provenance(optval as usize), optlen as _)
            },
            _ => &[],
        };
        let (address, _) = request.response(&());
        if address == 0 && request.command.response_len() > 0 {
            return refuse(libc::EFAULT);
        }
        let response = self.run_in_turn(&request.command, option)?;
        let (_, response) = request.response(&response[..]);
        if !response.is_empty() {
            let to = ptr::with_exposed_provenance_mut::<u8>(address as usize);
            // SAFETY: the caller answers for the address, and the header allows this length.
            unsafe { to.copy_from_nonoverlapping(response.as_ptr(), response.len()) };
        }
        Ok(())
    }
}

impl Drop for CmFile {
    fn drop(&mut self) {
        let channel = self.signal.as_raw_fd();
        if self.node.process().is_current() {
            self.cm.with(self.node.member(), |exchange| {
                exchange.ids.close_channel(channel);
                let left = exchange.ids.select(|id| id.channel == channel);
                left.into_iter().for_each(|number| _ = exchange.destroy(number));
            });
        }
    }
}

fn reply(response: impl IntoBytes + Immutable) -> Result<Vec<u8>> {
    Ok(response.as_bytes().into())
}

/// The codec has refused every command whose address is of no known family.
fn known(address: Option<impl Into<Address>>) -> Result<Address> {
    address.map_or_else(|| refuse(libc::EAFNOSUPPORT), |it| Ok(it.into()))
}

impl Exchange<'_> {
    /// If the command destroys an id with unread events, the ordinal of the newest.
    fn newest_dropped_event(&self, channel: RawFd, command: &Command) -> Option<usize> {
        let Command::DestroyId(destroy) = command else { return None };
        let unread = self.ids.unread_events(channel, destroy.id);
        let id = self.ids.all.get(&destroy.id).filter(|_| unread > 0)?;
        Some(id.events_reported as usize + unread)
    }

    /// Carries out a command, and returns its response.
    fn run(&mut self, file: &CmFile, command: &Command, option: &[u8]) -> Result<Vec<u8>> {
        let channel = file.signal.as_raw_fd();
        // The id that the command names, and whether it must have a device.
        let (number, needs_device) = match *command {
            Command::CreateId(create) => {
                return reply(CreateIdResp { id: self.create(channel, file.port, create) });
            }
            Command::GetEvent(_) => {
                return self.ids.next_event(channel).map_or_else(|| refuse(libc::EAGAIN), reply);
            }
            Command::LeaveMcast(leave) => {
                return reply(DestroyIdResp { events_reported: self.leave(channel, leave.id)? });
            }
            Command::MigrateId(migrate) => {
                return reply(MigrateResp { events_reported: self.migrate(channel, migrate)? });
            }
            Command::DestroyId(DestroyId { id, .. }) => {
                self.ids.find(channel, id)?;
                return reply(DestroyIdResp { events_reported: self.destroy(id) });
            }
            Command::BindIp(BindIp { id, .. })
            | Command::Bind(Bind { id, .. })
            | Command::ResolveIp(ResolveIp { id, .. })
            | Command::ResolveAddr(ResolveAddr { id, .. })
            | Command::Listen(Listen { id, .. })
            | Command::QueryRoute(Query { id, .. })
            | Command::Query(Query { id, .. })
            | Command::SetOption(SetOption { id, .. })
            | Command::WriteCmEvent(WriteCmEvent { id, .. })
            | Command::Notify(Notify { id, .. }) => (id, false),
            Command::ResolveRoute(ResolveRoute { id, .. })
            | Command::ResolveIbService(ResolveIbService { id, .. })
            | Command::Connect(Connect { id, .. })
            | Command::Accept(Accept { id, .. })
            | Command::Reject(Reject { id, .. })
            | Command::Disconnect(Disconnect { id })
            | Command::InitQpAttr(InitQpAttr { id, .. })
            | Command::JoinIpMcast(JoinIpMcast { id, .. })
            | Command::JoinMcast(JoinMcast { id, .. }) => (id, true),
            _ => return refuse(libc::ENOSYS),
        };
        let id = self.ids.find(channel, number)?;
        if id.stage == Stage::Removed {
            return refuse(libc::ENXIO);
        } else if needs_device && !id.has_device {
            return refuse(libc::EINVAL);
        }
        let done = |outcome: Result<()>| outcome.map(|()| Vec::new());
        let joined = |group: Result<u32>| reply(CreateIdResp { id: group? });
        match *command {
            Command::QueryRoute(_) => reply(id.route()),
            Command::Query(Query { option: QueryOption::ADDR, .. }) => reply(id.addresses(false)),
            Command::Query(Query { option: QueryOption::GID, .. }) => reply(id.addresses(true)),
            Command::Query(Query { option: QueryOption::PATH, .. }) => {
                let path = id.sa_path();
                let header = QueryPathResp { num_paths: path.is_some().into(), reserved: 0 };
                Ok([header.as_bytes(), path.as_slice().as_bytes()].concat())
            }
            Command::Query(Query { option: QueryOption::IB_SERVICE, .. }) => {
                let num_service_recs = id.services.len() as u32;
                let header = QueryIbServiceResp { num_service_recs, reserved: 0 };
                match num_service_recs {
                    0 => refuse(libc::ENODATA),
                    _ => Ok([header.as_bytes(), id.services.as_bytes()].concat()),
                }
            }
            Command::ResolveIbService(it) => done(self.resolve_service(number, &it.ibs)),
            Command::WriteCmEvent(_) if id.uid == 0 => refuse(libc::EINVAL),
            Command::WriteCmEvent(it @ WriteCmEvent { event, status, .. }) => {
                let mut record = EventResp { event, status, ..EventResp::default() };
                record.set_arg(it.arg());
                self.ids.raise_with(number, record);
                Ok(Vec::new())
            }
            Command::InitQpAttr(ask) => reply(id.qp_attributes(QpState(ask.qp_state as u8))?),
            Command::JoinIpMcast(it) => joined(self.join(number, it.uid, known(it.addr.get())?)),
            Command::JoinMcast(it) => joined(self.join(number, it.uid, known(it.addr.get())?)),
            Command::BindIp(bind) => done(self.bind(number, known(bind.addr.get())?)),
            Command::Bind(bind) => done(self.bind(number, known(bind.addr.get())?)),
            Command::ResolveIp(ResolveIp { src_addr, dst_addr, .. }) => {
                let source = src_addr.get().map(Address::Ip);
                done(self.resolve_address(number, source, known(dst_addr.get())?))
            }
            Command::ResolveAddr(ResolveAddr { src_size, src_addr, dst_addr, .. }) => {
                let source = src_addr.get().filter(|_| src_size != 0);
                done(self.resolve_address(number, source, known(dst_addr.get())?))
            }
            Command::ResolveRoute(_) => done(self.resolve_route(number, false)),
            Command::Listen(listen) => done(self.listen(number, listen.backlog)),
            Command::Connect(connect) => done(self.connect(number, connect, file.node.faults())),
            Command::Accept(accept) => done(self.accept(number, accept)),
            Command::Reject(reject) => {
                let given = (reject.reason != 0).then_some(RejectReason(reject.reason.into()));
                let reason = given.unwrap_or(RejectReason::CONSUMER_DEFINED);
                done(self.reject(number, reason, reject.data()))
            }
            Command::Disconnect(_) => done(self.disconnect(number)),
            Command::Notify(it) if it.event != EventType::COMM_EST.0 => refuse(libc::EINVAL),
            Command::Notify(_) => done(self.establish(number)),
            Command::SetOption(set) => done(self.set_option(number, set, option)),
            _ => refuse(libc::ENOSYS),
        }
    }

    fn create(&mut self, channel: RawFd, port: Port, create: CreateId) -> u32 {
        let qp_type = match create.ps {
            PortSpace::TCP => QpType::RC,
            PortSpace::IB => create.qp_type,
            _ => QpType::UD,
        };
        let (uid, space) = (create.uid, create.ps);
        self.new_id(Id { channel, uid, space, qp_type, port, ..Id::default() })
    }

    /// Returns how many of the id's events were read. Its unread requests are rejected.
    fn destroy(&mut self, number: u32) -> u32 {
        let Some(id) = self.ids.all.get_mut(&number) else { return 0 };
        // So hanging up wakes no reader for an event that is withdrawn at once.
        let channel = mem::replace(&mut id.channel, -1);
        self.hang_up(number);
        for event in self.ids.withdraw(channel, |event| event.id == number) {
            if event.record.event == EventKind::CONNECT_REQUEST {
                self.destroy(event.record.id);
            }
        }
        self.ids.groups.retain(|_, group| group.id != number);
        let id = self.ids.all.remove(&number).unwrap_or_default();
        id.binding.into_iter().for_each(|binding| Ports::release(self.member, binding));
        id.events_reported
    }

    fn migrate(&mut self, channel: RawFd, migrate: MigrateId) -> Result<u32> {
        let (old, number) = (migrate.fd as RawFd, migrate.id);
        if !self.ids.has_channel(old) {
            return refuse(libc::EINVAL);
        }
        self.ids.find(old, number)?.channel = channel;
        for event in self.ids.withdraw(old, |event| event.id == number) {
            if let Some(request) = self.ids.all.get_mut(&event.record.id) {
                request.channel = channel;
            }
            self.ids.queue(event);
        }
        Ok(self.ids.at(number).events_reported)
    }

    fn set_option(&mut self, number: u32, set: SetOption, value: &[u8]) -> Result<()> {
        let id = self.ids.at(number);
        let switch = <[u8; 4]>::try_from(value).ok().map(|bytes| bytes != [0; 4]);
        match (set.level, IdOption(set.optname), value, switch) {
            (OptionLevel::ID, IdOption::TOS, &[tos], _) => id.tos = tos,
            (OptionLevel::ID, IdOption::ACK_TIMEOUT, &[timeout], _) if id.qp_type == QpType::RC => {
                id.ack_timeout = Some(timeout);
            }
            (OptionLevel::ID, IdOption::REUSEADDR, _, Some(on))
                if id.stage == Stage::Idle || (on && id.stage != Stage::Listening) =>
            {
                id.reuses_address = on;
            }
            (OptionLevel::ID, IdOption::AFONLY, _, Some(on)) if id.stage <= Stage::Bound => {
                id.one_family = Some(on)
            }
            (OptionLevel::ID, option, ..) if option.name().is_some() => {
                return refuse(libc::EINVAL);
            }
            // The fabric has one path, so that is the one given.
            (OptionLevel::IB, ..) if set.optname == IbOption::PATH.0 => {
                let whole =
                    !value.is_empty() && value.len().is_multiple_of(size_of::<PathRecData>());
                return if whole { self.resolve_route(number, true) } else { refuse(libc::EINVAL) };
            }
            _ => return refuse(libc::ENOSYS),
        }
        Ok(())
    }
}
