//! A context, the pages that it maps, and its queues' memory.

use std::collections::HashMap;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ib_fabric::page_size;
use ib_sys::Mapping;
use ib_verbs::abi::GetContextResp;
use ib_verbs::codec::Request;
use ib_verbs::{Error, ErrorKind, Result};
use mlx5::abi::*;
use mlx5::device::{Memory, RECEIVE_SEGMENTS};
use mlx5::doorbell::{MAX_BFREGS, MAX_DYN_BFREGS, NON_FP_BFREGS_PER_UAR};
use mlx5::wqe::OCTOWORD;

use crate::commands::errors::{check_size, refuse_if};
use crate::commands::memlock::Charge;
use crate::commands::objects::{Connectx, Objects, Pinned};
use crate::connectx::{BF_REG_SIZE, Context, Watcher};

/// The bytes of the largest receive WQE.
pub(super) const RECEIVE_WQE: u32 = (RECEIVE_SEGMENTS * OCTOWORD) as u32;

/// What a response's `response_length` says: how much of it the client has room for.
pub(super) fn filled<R>(request: &Request<'_>) -> u32 {
    size_of::<R>().min(request.driver_response().len) as u32
}

pub(super) fn lacks(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the ConnectX model has no {what}"))
}

impl Objects {
    pub(super) fn driver(&mut self) -> Result<&mut Connectx> {
        self.connectx.as_mut().ok_or(Error::invalid("GET_CONTEXT must come first"))
    }

    /// Runs `work` while the adapter fetches nothing.
    pub(super) fn with_adapter<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Context) -> Result<T>,
    ) -> Result<T> {
        let watcher = self.driver()?.watcher.clone();
        let mut contexts = watcher.pause();
        let adapter = contexts.get_mut(&self.id).expect("a context is watched until it is closed");
        work(self, adapter)
    }

    /// As `mlx5_ib_alloc_ucontext` does for a library that asks for static registers.
    pub(in crate::commands) fn mlx5_get_context(
        &mut self,
        asked: AllocUcontextReqV2,
        request: &Request<'_>,
    ) -> Result<(GetContextResp, AllocUcontextResp)> {
        if !asked.flags.is_empty() || asked.comp_mask != 0 {
            return Err(lacks("DEVX"));
        }
        let text = "a context has 1 to {} BlueFlame registers, not {}";
        check_size(text, asked.total_num_bfregs, 1..=MAX_BFREGS)?;
        let bfregs = asked.total_num_bfregs.next_multiple_of(NON_FP_BFREGS_PER_UAR);
        let text = "one BlueFlame register must be left that is not a low-latency one";
        refuse_if(asked.num_low_latency_bfregs >= bfregs, text)?;
        let port = (self.model.port, self.gids.clone());
        let watcher = Watcher::watch((&self.node, self.id), port, self.observer)?;
        let (cqs, srqs, qps) = Default::default();
        let (has_uidx, record_pages) = (asked.max_cqe_version > 0, HashMap::new());
        self.connectx = Some(Connectx {
            watcher,
            bfregs: (0..bfregs).map(|_| Arc::default()).collect(),
            low_latency: asked.num_low_latency_bfregs as usize,
            has_uidx,
            record_pages,
            cqs,
            srqs,
            qps,
        });
        let response = AllocUcontextResp {
            qp_tab_size: 1 << 18,
            bf_reg_size: BF_REG_SIZE,
            tot_bfregs: bfregs,
            cache_line_size: 64,
            max_sq_desc_sz: 1024,
            max_rq_desc_sz: RECEIVE_WQE as u16,
            max_send_wqebb: self.model.queue_depth,
            max_recv_wr: self.model.queue_depth,
            max_srq_recv_wr: self.model.srq_depth + 1,
            num_ports: 1,
            comp_mask: UcontextRespMask::CORE_CLOCK_OFFSET,
            response_length: filled::<AllocUcontextResp>(request),
            cqe_version: has_uidx.into(),
            cmds_supp_uhw: CmdsSuppUhw::QUERY_DEVICE | CmdsSuppUhw::CREATE_AH,
            eth_min_inline: if self.model.port.is_roce() {
                InlineMode::NONE
            } else {
                InlineMode::NA
            },
            clock_info_versions: 1 << CLOCK_INFO_V1,
            log_uar_size: page_size().ilog2(),
            num_uars_per_page: 1,
            num_dyn_bfregs: MAX_DYN_BFREGS,
            ..Default::default()
        };
        Ok((self.add_context()?, response))
    }

    /// As `mlx5_ib_mmap` does.
    pub(in crate::commands) fn mlx5_map(&mut self, offset: u64, len: usize) -> Result<Mapping> {
        let (command, index) = MmapCommand::of_offset(offset, page_size() as usize);
        let (index, pages) =
            (u32::from(index), self.driver()?.bfregs.len() as u32 / NON_FP_BFREGS_PER_UAR);
        refuse_if(len as u64 != page_size(), "a ConnectX's pages are mapped one at a time")?;
        self.with_adapter(|_, adapter| match command {
            MmapCommand::REGULAR_PAGE | MmapCommand::WC_PAGE | MmapCommand::NC_PAGE
                if index < pages =>
            {
                adapter.uar(index)
            }
            MmapCommand::ALLOC_WC
                if index < MAX_DYN_BFREGS / NON_FP_BFREGS_PER_UAR
                    && !adapter.has_uar(pages + index) =>
            {
                adapter.uar(pages + index)
            }
            MmapCommand::CORE_CLOCK => Ok(adapter.clock.counter.clone()),
            MmapCommand::CLOCK_INFO if index == CLOCK_INFO_V1.into() => {
                Ok(adapter.clock.info.clone())
            }
            _ => Err(Error::invalid("the ConnectX model has no page at that offset")),
        })
    }

    /// Checks a queue's memory and charges for it. As in `mlx5_ib_db_map_user`, a page of doorbell
    /// records counts once.
    pub(super) fn pin_queue(&mut self, ring: u64, len: u64, record: u64) -> Result<Pinned> {
        let text = "a ring must be aligned to 64 bytes, and a doorbell record to 8";
        refuse_if(!ring.is_multiple_of(64) || !record.is_multiple_of(8), text)?;
        let (node, page) = (self.node.clone(), record / page_size() * page_size());
        let pin = |start: u64, len: u64| match start.checked_add(len) {
            Some(_) if len == 0 => Ok(Charge::default()),
            Some(end) => Charge::pin(&node, &(start..end), true),
            None => Err(Error::from_errno(libc::EINVAL)),
        };
        let (ring_charge, pages) = (pin(ring, len)?, &mut self.driver()?.record_pages);
        let shared = pages.get(&page).and_then(|charge| charge.upgrade());
        let page_charge = shared.map_or_else(|| pin(page, page_size()).map(Arc::new), Ok)?;
        pages.insert(page, Arc::downgrade(&page_charge));
        Ok(Pinned { record, _charges: (ring_charge, page_charge) })
    }
}

impl Pinned {
    /// `len` bytes at `ring`, with the doorbell record.
    ///
    /// # Safety
    ///
    /// The bytes must be among those that were pinned, and the program must keep them and the
    /// record mapped while the result is in use.
    pub(super) unsafe fn memory(&self, ring: u64, len: u64) -> Memory {
        let pointer =
            |address: u64| NonNull::new(ptr::with_exposed_provenance_mut(address as usize));
        let [ring, record] =
            [ring, self.record].map(|it| pointer(it).unwrap_or(NonNull::dangling()));
        // SAFETY: `pin_queue` has found them aligned and writable, so only an empty ring can be at
        // null. The caller answers for the rest.
        unsafe { Memory::new(ring, len as usize, record) }
    }
}
