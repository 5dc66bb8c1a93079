//! The device file: uverbs commands in, responses out, with the kernel's errnos.

mod close;
mod cq;
mod device;
mod memory;
mod modify;
mod multicast;
mod post;
mod qp;
mod reply;
mod srq;

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock, Weak};

use ib_provider::uverbs::{Channel, EventFile};
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::abi::*;
use ib_verbs::codec::{AbiVersion, Decoder, Opcode, Request};
use ib_verbs::{Error, ErrorKind, GidEntry, GidKind, Result};
use zerocopy::FromBytes;

use self::post::Lone;
use self::reply::{answer, answer_with_ring};
use crate::member::events::{EventQueue, Route};
use crate::member::{Block, Member, Node, lock};
use crate::shared::futex;
use crate::wire::PATIENTLY;
use crate::{GID, PORT};

/// One opening of the device, and the objects made through it.
pub(crate) struct DeviceFile {
    member: Arc<Member>,
    pub(crate) id: u64,
    decoder: Decoder,
    driver_version: u32,
    objects: Mutex<Objects>,
    /// Apart from the other objects, because a post reads it with its queue pair locked.
    ahs: RwLock<HashMap<u32, memory::Ah>>,
}

/// Each kind of object by its handle, which is its index or key in the member's tables.
#[derive(Default)]
struct Objects {
    /// There once `GET_CONTEXT` has been given.
    events: Option<Arc<EventQueue>>,
    /// The context's only completion channel, before ABI 3.
    sole_channel: Option<Arc<EventQueue>>,
    /// Event files by descriptor. The file holds one until the client adopts it.
    event_files: HashMap<RawFd, (Weak<EventQueue>, Option<Arc<EventQueue>>)>,
    /// Rings that a response has announced, by offset.
    unmapped: HashMap<u64, Weak<Block>>,
    /// How many objects use each protection domain.
    pds: HashMap<u32, u32>,
    mrs: HashMap<u32, memory::Mr>,
    cqs: HashMap<u32, Queue>,
    srqs: HashMap<u32, Queue>,
    qps: HashMap<u32, qp::Qp>,
    next_ah: u32,
}

/// A CQ or an SRQ.
struct Queue {
    ring: Arc<Block>,
    /// How many queue pairs use it.
    users: u32,
}

fn invalid(text: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}

#[cold]
fn unknown(text: &'static str, handle: u32) -> Error {
    Error::with_numbers(ErrorKind::InvalidInput, text, [handle.into(), 0])
}

/// To a destroy, the kernel answers an unknown handle with `ENOENT`.
fn gone(handle: u32) -> Error {
    Error::with_numbers(ErrorKind::NotFound, "no such object has handle {}", [handle.into(), 0])
}

fn in_use(users: u32) -> Result<()> {
    match users {
        0 => Ok(()),
        _ => Err(Error::with_numbers(
            ErrorKind::Busy,
            "{} other objects still use it",
            [users.into(), 0],
        )),
    }
}

fn stalled() -> Error {
    Error::new(
        ErrorKind::TimedOut,
        "a process that is stopped is in the middle of a transfer with it",
    )
}

/// Repeats a command while another process [stalls](stalled) it, for a second at most. Each attempt
/// is brief and frees the file's objects again, so that other threads' commands get through.
fn patiently(mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    futex::poll_until(PATIENTLY, || {
        outcome = attempt();
        !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    });
    outcome
}

fn check_port(port: u8) -> Result<()> {
    if port == PORT { Ok(()) } else { Err(unknown("there is no port {}", port.into())) }
}

impl Objects {
    fn route(&self, user_handle: u64) -> Result<Route> {
        let events = self.events.clone().ok_or_else(|| invalid("GET_CONTEXT must come first"))?;
        Ok(Route { user_handle, events, channel: None })
    }

    fn pd(&mut self, handle: u32) -> Result<&mut u32> {
        self.pds
            .get_mut(&handle)
            .ok_or_else(|| unknown("no protection domain has handle {}", handle))
    }

    fn release_pd(&mut self, handle: u32) {
        self.pds.entry(handle).and_modify(|users| *users -= 1);
    }

    fn cq(&mut self, handle: u32) -> Result<&mut Queue> {
        self.cqs.get_mut(&handle).ok_or_else(|| unknown("no CQ has handle {}", handle))
    }

    fn srq(&mut self, handle: u32) -> Result<&mut Queue> {
        self.srqs.get_mut(&handle).ok_or_else(|| unknown("no SRQ has handle {}", handle))
    }

    /// The offset at which the client can map `ring`, once.
    fn announce(&mut self, ring: &Arc<Block>) -> u64 {
        self.unmapped.insert(ring.place(), Arc::downgrade(ring));
        ring.place()
    }

    /// A new event file, and its descriptor.
    fn event_file(&mut self) -> Result<(Arc<EventQueue>, RawFd)> {
        let file = EventQueue::new()?;
        let fd = file.as_fd().as_raw_fd();
        self.event_files.insert(fd, (Arc::downgrade(&file), Some(file.clone())));
        Ok((file, fd))
    }
}

impl DeviceFile {
    pub(crate) fn open(
        member: Arc<Member>,
        version: AbiVersion,
        driver_version: u32,
    ) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let (id, decoder) = (OPENED.fetch_add(1, Relaxed), Decoder::new(version));
        let file = Self {
            member,
            id,
            decoder,
            driver_version,
            objects: Mutex::default(),
            ahs: RwLock::default(),
        };
        file.member.process.check()?;
        file.check_present()?;
        Ok(file)
    }

    #[inline]
    fn node(&self) -> &Node {
        &self.member.node
    }

    #[inline(always)]
    fn check_present(&self) -> Result<()> {
        if self.node().is_removed() {
            ib_provider::rarely();
            return Err(Error::new(ErrorKind::DeviceRemoved, "the device has been removed"));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Channel::command`].
    #[inline(never)]
    unsafe fn decode_and_run(&self, bytes: &[u8]) -> Result<()> {
        self.member.process.check()?;
        // SAFETY: the contract is the same.
        unsafe {
            if let Some((post, requests, sges)) = self.decoder.plain_post_send(bytes) {
                return self.post_sends(post, requests, sges);
            }
            let request = self.decoder.decode(bytes)?;
            match request.opcode() {
                Opcode::PostSend => self.post_send_of_any_layout(&request),
                _ => patiently(|| self.control(&request)),
            }
        }
    }

    /// Every command but `POST_SEND`.
    ///
    /// # Safety
    ///
    /// As for [`Channel::command`].
    unsafe fn control(&self, request: &Request<'_>) -> Result<()> {
        let objects = &mut *lock(&self.objects);
        let opcode = request.opcode();
        let destroys = {
            use Opcode::*;
            matches!(
                opcode,
                DeallocPd | DeregMr | DestroyAh | DestroyCq | DestroyQp | DestroySrq | DetachMcast
            )
        };
        // A removed device still lets its objects go, and gives up its last completions.
        if !destroys && !matches!(opcode, Opcode::PollCq | Opcode::ReqNotifyCq) {
            self.check_present()?;
        }
        if opcode != Opcode::GetContext {
            objects.route(0)?;
        }
        // SAFETY: the caller answers for every address in the command.
        unsafe {
            match opcode {
                Opcode::GetContext => self.get_context(objects, request),
                Opcode::QueryDevice => answer(request, |_: QueryDevice| Ok(device::attributes())),
                Opcode::ExQueryDevice => answer(request, device::extended_attributes),
                Opcode::QueryPort => {
                    answer(request, |query: QueryPort| self.query_port(query.port_num))
                }
                Opcode::AllocPd => answer(request, |_: AllocPd| self.alloc_pd(objects)),
                Opcode::DeallocPd => {
                    answer(request, |free: DeallocPd| objects.dealloc_pd(free.pd_handle))
                }
                Opcode::RegMr => answer(request, |register| self.register(objects, register)),
                Opcode::DeregMr => {
                    answer(request, |free: DeregMr| self.deregister(objects, free.mr_handle))
                }
                Opcode::CreateAh => answer(request, |create| self.create_ah(objects, create)),
                Opcode::DestroyAh => {
                    answer(request, |free: DestroyAh| self.destroy_ah(objects, free.ah_handle))
                }
                Opcode::CreateCompChannel => answer(request, |_: CreateCompChannel| {
                    Ok(CreateCompChannelResp { fd: objects.event_file()?.1 as u32 })
                }),
                Opcode::CreateCq => {
                    answer_with_ring(request, |create| self.create_cq(objects, create))
                }
                Opcode::ExCreateCq => {
                    answer_with_ring(request, |create| self.create_cq_ex(objects, create))
                }
                Opcode::ResizeCq => {
                    answer_with_ring(request, |resize| self.resize_cq(objects, resize))
                }
                Opcode::DestroyCq => {
                    answer(request, |free: DestroyCq| self.destroy_cq(objects, free.cq_handle))
                }
                Opcode::ReqNotifyCq => answer(request, |arm| self.arm_cq(objects, arm)),
                Opcode::PollCq => self.poll_cq(objects, request),
                Opcode::CreateQp => {
                    answer_with_ring(request, |create| self.create_qp(objects, create))
                }
                Opcode::ExCreateQp => {
                    answer_with_ring(request, |create| self.create_qp_ex(objects, create))
                }
                Opcode::QueryQp => answer(request, |query: QueryQp| self.query_qp(query.qp_handle)),
                Opcode::ModifyQp => answer(request, |change| self.modify_qp(&change)),
                Opcode::ExModifyQp => answer(request, |change: ExModifyQp| {
                    self.modify_qp(&change.base).map(|()| ExModifyQpResp::default())
                }),
                Opcode::DestroyQp => {
                    answer(request, |free: DestroyQp| self.destroy_qp(objects, free.qp_handle))
                }
                Opcode::AttachMcast => answer(request, |attach| self.attach(objects, attach)),
                Opcode::DetachMcast => answer(request, |detach| self.detach(objects, detach)),
                Opcode::CreateSrq => {
                    answer_with_ring(request, |create| self.create_srq(objects, create))
                }
                Opcode::ModifySrq => self.modify_srq(objects, request),
                Opcode::QuerySrq => {
                    answer(request, |query: QuerySrq| self.query_srq(objects, query.srq_handle))
                }
                Opcode::DestroySrq => {
                    answer(request, |free: DestroySrq| self.destroy_srq(objects, free.srq_handle))
                }
                Opcode::PostRecv | Opcode::PostSrqRecv => self.post_receives(objects, request),
                other => Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("the embedded device has no {other:?}"),
                )),
            }
        }
    }
}

// SAFETY: the commands behave as rdmavt's do, and `wire` keeps the promises about memory.
unsafe impl Channel for DeviceFile {
    fn version(&self) -> AbiVersion {
        self.decoder.version()
    }

    fn driver_version(&self) -> u32 {
        self.driver_version
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            match Lone::ref_from_bytes(bytes).map(|command| (command.wr.opcode, command)) {
                Ok((WrOpcode::SEND, command)) => self.post_lone::<{ WrOpcode::SEND.0 }>(command),
                Ok((WrOpcode::RDMA_WRITE, command)) => {
                    self.post_lone::<{ WrOpcode::RDMA_WRITE.0 }>(command)
                }
                _ => self.decode_and_run(bytes),
            }
        }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.member.process.check()?;
        let ring = lock(&self.objects).unmapped.remove(&offset).and_then(|ring| ring.upgrade());
        let ring = ring.filter(|ring| len <= ring.size());
        ring.map(Block::into_mapping)
            .ok_or_else(|| invalid("no ring of that size waits to be mapped at that offset"))
    }

    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        self.member.process.check()?;
        let file = lock(&self.objects).event_files.get_mut(&fd).and_then(|(_, file)| file.take());
        Ok(file.ok_or_else(|| Error::from_errno(libc::EBADF))?)
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        check_port(port).map(|()| vec![GidEntry::new(0, GID, GidKind::InfiniBand)])
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        check_port(port).map(|()| vec![PKey::DEFAULT])
    }

    fn allocate(&self, len: usize) -> Result<Mapping> {
        self.member.process.check()?;
        self.member.allocate(len).map(Block::into_mapping)
    }
}
