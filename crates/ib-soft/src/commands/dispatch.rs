//! The device file as a channel: decoding a command, with a short way for posts.

use std::os::fd::RawFd;
use std::slice;
use std::sync::Arc;

use ib_fabric::{Block, Posts, patiently};
use ib_provider::Quirks;
use ib_provider::uverbs::{Channel, EventFile};
use ib_sys::{Mapping, lock};
use ib_types::PKey;
use ib_verbs::abi::*;
use ib_verbs::codec::{AbiVersion, Opcode, Request};
use ib_verbs::{Error, GidEntry, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::errors::{check_port, refuse_if};
use super::file::DeviceFile;
use crate::model::Rings;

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
                return self.settle_and_run(&request);
            }
            // These cannot be read where they lie, since they are misaligned or padded.
            self.check_present()?;
            let (post, requests) = request.post_send()?;
            let sges: Vec<_> = requests.clone().flat_map(|(_, sges)| sges).collect();
            self.post_list(&post, &Vec::from_iter(requests.map(|(wr, _)| wr)), &sges)
        }
    }

    /// Runs a command of a ConnectX's, which has none to post with.
    ///
    /// # Safety
    ///
    /// As for [`Channel::command`].
    #[inline(never)]
    unsafe fn run_without_posts(&self, bytes: &[u8]) -> Result<()> {
        self.node.process().check()?;
        let request = self.decoder.decode(bytes)?;
        // SAFETY: the contract is the same.
        unsafe { self.settle_and_run(&request) }
    }

    /// # Safety
    ///
    /// As for [`Channel::command`].
    unsafe fn settle_and_run(&self, request: &Request<'_>) -> Result<()> {
        if can_end_work(request.opcode()) {
            self.node.settle();
        }
        // SAFETY: the contract is the same. Each attempt frees the objects again, so that other
        // threads' commands get through.
        patiently(|| unsafe { self.control(request) })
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
            Opcode::DestroyCq | Opcode::DestroyQp | Opcode::DestroySrq | Opcode::DeallocMw => {}
            Opcode::PollCq | Opcode::ReqNotifyCq => {}
            _ => self.check_present()?,
        }
        if opcode == Opcode::GetContext {
            refuse_if(objects.events.is_some(), "this file already has a context")?;
        } else {
            objects.route(0)?;
        }
        // SAFETY: the caller answers for every address in the command.
        unsafe {
            match self.rings {
                Rings::Ipath => objects.run_ipath(request),
                Rings::Mlx5 => objects.run_mlx5(request),
            }
        }
    }
}

// SAFETY: the commands behave as rdmavt's or mlx5's do, and `ib_fabric` keeps the promises about memory.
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
            if self.rings == Rings::Mlx5 {
                return self.run_without_posts(bytes);
            }
            match SinglePost::ref_from_bytes(bytes).map(|command| (command.wr.opcode.0, command)) {
                Ok((SEND, command)) => self.post_single::<SEND>(command),
                Ok((WRITE, command)) => self.post_single::<WRITE>(command),
                _ => self.decode_and_run(bytes),
            }
        }
    }

    fn takes_inline(&self) -> bool {
        self.rings == Rings::Ipath
    }

    fn quirks(&self) -> Quirks {
        let (mut quirks, is_mlx5) = (Quirks::default(), self.rings == Rings::Mlx5);
        (quirks.flushes_late_requests, quirks.locks_queues) = (is_mlx5, is_mlx5);
        quirks
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.node.process().check()?;
        if self.rings == Rings::Mlx5 {
            return lock(&self.objects).mlx5_map(offset, len);
        }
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
