//! Decoding a command, and finding what carries it out.

use std::os::fd::RawFd;
use std::slice;
use std::sync::Arc;

use ib_fabric::{Block, Posts, patiently};
use ib_provider::uverbs::{Channel, EventFile};
use ib_sys::{Mapping, lock};
use ib_types::PKey;
use ib_verbs::abi::*;
use ib_verbs::codec::{AbiVersion, Opcode, Request};
use ib_verbs::{Error, ErrorKind, GidEntry, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::errors::check_port;
use super::file::DeviceFile;
use super::reply::{answer, answer_with_ring};

/// The layout of the usual command, which posts one send request with one scatter entry.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct SinglePost {
    header: CmdHdr,
    post: PostSend,
    wr: SendWr,
    sge: Sge,
}

/// Whether the command can make work fail that was posted before it.
fn can_end_work(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        ModifyQp | ExModifyQp | DestroyQp | DeregMr | ReregMr | DeallocMw | DetachMcast
    )
}

impl DeviceFile {
    /// Runs any command of the right length, and a [`SinglePost`] with this opcode quickly: the
    /// compiler leaves out the loops and whatever concerns other opcodes.
    ///
    /// # Safety
    ///
    /// As for [`Channel::command`].
    #[inline(never)]
    unsafe fn post_single<const OPCODE: u32>(&self, command: &SinglePost) -> Result<()> {
        let SinglePost { post, wr, sge, .. } = command;
        if OPCODE == WrOpcode::RDMA_WRITE.0 {
            ib_fabric::prefetch_write_target(wr.rdma().remote_addr);
        }
        let usual = (post.wr_count, post.sge_count, wr.num_sge, wr.opcode.0) == (1, 1, 1, OPCODE)
            && self.decoder.plain_post_send(command.as_bytes()).is_some()
            && self.node.process().is_current();
        // SAFETY: the contract is the same.
        unsafe {
            if usual {
                let (requests, sges) = (slice::from_ref(wr), slice::from_ref(sge));
                return self.post_sends(post, Posts { requests, sges });
            }
            ib_provider::rarely();
            self.decode_and_run(command.as_bytes())
        }
    }

    /// # Safety
    ///
    /// As for [`Channel::command`].
    #[inline(never)]
    unsafe fn post_list(&self, post: &PostSend, wrs: &[SendWr], sges: &[Sge]) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.post_sends(post, Posts { requests: wrs, sges }) }
    }

    /// # Safety
    ///
    /// As for [`Channel::command`].
    #[inline(never)]
    unsafe fn decode_and_run(&self, bytes: &[u8]) -> Result<()> {
        self.node.process().check()?;
        // SAFETY: the contract is the same.
        unsafe {
            if let Some((post, requests, sges)) = self.decoder.plain_post_send(bytes) {
                return self.post_list(post, requests, sges);
            }
            let request = self.decoder.decode(bytes)?;
            if request.opcode() != Opcode::PostSend {
                if can_end_work(request.opcode()) {
                    self.node.settle();
                }
                // Each attempt frees the objects again, so that other threads' commands get through.
                return patiently(|| self.control(&request));
            }
            // These cannot be read where they lie, since they are misaligned or padded.
            self.check_present()?;
            let (post, requests) = request.post_send()?;
            let sges: Vec<_> = requests.clone().flat_map(|(_, sges)| sges).collect();
            self.post_list(&post, &Vec::from_iter(requests.map(|(wr, _)| wr)), &sges)
        }
    }

    /// Every command but `POST_SEND`.
    ///
    /// # Safety
    ///
    /// As for [`Channel::command`].
    unsafe fn control(&self, request: &Request<'_>) -> Result<()> {
        let (objects, opcode) = (&mut *lock(&self.objects), request.opcode());
        // A removed device still lets its objects go, and gives up its last completions.
        match opcode {
            Opcode::DeallocPd | Opcode::DeregMr | Opcode::DestroyAh | Opcode::DetachMcast => {}
            Opcode::DestroyCq | Opcode::DestroyQp | Opcode::DestroySrq => {}
            Opcode::PollCq | Opcode::ReqNotifyCq => {}
            _ => self.check_present()?,
        }
        if opcode != Opcode::GetContext {
            objects.route(0)?;
        }
        /// A command's record has its opcode's name.
        macro_rules! dispatch {
            ($($answer:ident { $($name:ident($command:pat) => $run:expr,)* })*) => {
                match opcode {
                    $($(Opcode::$name => $answer(request, |$command: $name| $run),)*)*
                    Opcode::GetContext => objects.get_context(request),
                    Opcode::PollCq => objects.poll_cq(request),
                    Opcode::ModifySrq => objects.modify_srq(request),
                    Opcode::PostRecv | Opcode::PostSrqRecv => objects.post_receives(request),
                    other => {
                        let text = format!("the embedded device has no {other:?}");
                        Err(Error::new(ErrorKind::Unsupported, text))
                    }
                }
            };
        }
        // SAFETY: the caller answers for every address in the command.
        unsafe {
            dispatch! {
                answer {
                    QueryDevice(_) => Ok(objects.attributes()),
                    ExQueryDevice(query) => objects.extended_attributes(query),
                    QueryPort(query) => objects.query_port(query.port_num),
                    AllocPd(_) => objects.alloc_pd(),
                    DeallocPd(free) => objects.dealloc_pd(free.pd_handle),
                    RegMr(register) => objects.register(register),
                    DeregMr(free) => objects.deregister(free.mr_handle),
                    CreateAh(create) => objects.create_ah(create),
                    DestroyAh(free) => objects.destroy_ah(free.ah_handle),
                    CreateCompChannel(_) => objects.create_channel(),
                    DestroyCq(free) => objects.destroy_cq(free.cq_handle),
                    ReqNotifyCq(arm) => objects.arm_cq(arm),
                    QueryQp(query) => Ok(objects.qp(query.qp_handle)?.query()),
                    ModifyQp(change) => objects.modify_qp(&change),
                    ExModifyQp(it) => objects.modify_qp(&it.base).map(|()| Default::default()),
                    DestroyQp(free) => objects.destroy_qp(free.qp_handle),
                    AttachMcast(it) => objects.qp(it.qp_handle)?.attach(it.gid, it.mlid),
                    DetachMcast(it) => objects.qp(it.qp_handle)?.detach(it.gid, it.mlid),
                    QuerySrq(query) => objects.query_srq(query.srq_handle),
                    DestroySrq(free) => objects.destroy_srq(free.srq_handle),
                }
                answer_with_ring {
                    CreateCq(create) => objects.create_cq(create),
                    ExCreateCq(create) => objects.create_cq_ex(create),
                    ResizeCq(resize) => objects.resize_cq(resize),
                    CreateQp(create) => objects.create_qp(create),
                    ExCreateQp(create) => objects.create_qp_ex(create),
                    CreateSrq(create) => objects.create_srq(create),
                }
            }
        }
    }
}

// SAFETY: the commands behave as rdmavt's do, and `ib_fabric` keeps the promises about memory.
unsafe impl Channel for DeviceFile {
    fn version(&self) -> AbiVersion {
        self.decoder.version()
    }

    fn driver_version(&self) -> u32 {
        self.driver_version
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        const SEND: u32 = WrOpcode::SEND.0;
        const WRITE: u32 = WrOpcode::RDMA_WRITE.0;
        // SAFETY: the contract is the same.
        unsafe {
            match SinglePost::ref_from_bytes(bytes).map(|command| (command.wr.opcode.0, command)) {
                Ok((SEND, command)) => self.post_single::<SEND>(command),
                Ok((WRITE, command)) => self.post_single::<WRITE>(command),
                _ => self.decode_and_run(bytes),
            }
        }
    }

    fn takes_inline(&self) -> bool {
        true
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.node.process().check()?;
        let ring = lock(&self.objects).unmapped.remove(&offset).and_then(|ring| ring.upgrade());
        let ring = ring.map(|ring| ring.mapping()).filter(|ring| len <= ring.size());
        ring.ok_or(Error::invalid("no ring of that size waits to be mapped at that offset"))
    }

    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        self.node.process().check()?;
        let file = lock(&self.objects).event_files.get_mut(&fd).and_then(|(_, file)| file.take());
        Ok(file.ok_or_else(|| Error::from_errno(libc::EBADF))?)
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        check_port(self.port, port).map(|()| lock(&self.objects).gids.clone())
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        check_port(self.port, port).map(|()| vec![PKey::DEFAULT])
    }

    fn allocate(&self, len: usize) -> Result<Mapping> {
        self.node.process().check()?;
        Ok(Block::new(&self.node, len)?.mapping())
    }
}
