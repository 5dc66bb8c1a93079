//! One queue pair to the peer, with its completion queues and the batches that it has under way.

use std::collections::VecDeque;
use std::slice;

use ib_cm::Link;
use ib_verbs::abi::{Sge, Wc};
use ib_verbs::raw::{self, Mapping, MemoryRegion, Operation, RecvRequest, SendRequest};
use ib_verbs::{Access, CqOptions, Error, ErrorKind, Notify, ObjectId, QpOptions, RemoteBuffer};
use ib_verbs::{QpType, Result, WcStatus};
use zerocopy::IntoBytes;

use super::jobs::Work;
use super::mailbox::{Header, PACKET, RECEIVES};
use crate::adapter::{Adapter, scratch};

const DEPTH: u32 = 256;
/// How many packets may be in the send queue.
const SENDS: usize = 16;
/// No more is posted while so many bytes are under way. That fills 800 Gb/s over a round trip of
/// 40 µs, and bounds what a cancelled transfer has to wait for.
const WINDOW_BYTES: u64 = 4 << 20;
/// Less room than this is not worth a doorbell.
const LEAST_BATCH: usize = 16;

pub(crate) struct Lane {
    /// On iWARP. It is declared first, so that it lets the queue pair go first.
    pub(crate) link: Option<Link>,
    pub(crate) qp: raw::QueuePair,
    /// For sends and for receives, and whether each is armed.
    cqs: [(raw::CompletionQueue, bool); 2],
    /// A packet for each receive, and then those to send from.
    packets: Mapping,
    whole: Sge,
    /// The peer's page for probes.
    pub(crate) peers_probe: RemoteBuffer,
    /// In the order of posting. A request's id is the number of its batch.
    pub(super) batches: VecDeque<Batch>,
    next_batch: u64,
    /// The free places in the send queue, and the bytes under way.
    room: usize,
    bytes: u64,
    /// How many packets have been posted, and how many of them have completed.
    packets_posted: usize,
    packets_done: usize,
    /// For how many ticks it has had a batch and completed nothing.
    pub(super) quiet_ticks: u32,
}

/// Requests that were posted together.
pub(super) struct Batch {
    pub(super) load: Load,
    requests: usize,
    pub(super) bytes: u64,
    /// The completions that are still to come.
    signals: usize,
    /// For reads, on an adapter that needs them.
    pub(super) sinks: Vec<MemoryRegion>,
}

pub(super) enum Load {
    Work(Work),
    Packet,
    Probe,
}

impl Batch {
    pub(super) fn work(&self) -> Option<&Work> {
        if let Load::Work(work) = &self.load { Some(work) } else { None }
    }
}

impl Lane {
    /// Makes a queue pair in INIT, with its receives posted.
    pub(crate) fn new(adapter: &Adapter, options: QpOptions) -> Result<Self> {
        let depth = adapter.read_limit.map_or(DEPTH, u32::from);
        // A ConnectX counts its limit in basic blocks, of which a request reserves four.
        let (depth, receives) = (depth.min(adapter.max_qp_wr / 4), RECEIVES as u32);
        let cq = |entries| {
            let options = CqOptions::new(entries).channel(&adapter.channel);
            raw::CompletionQueue::new(adapter.context(), &options).map(|cq| (cq, false))
        };
        let cqs = [cq(depth)?, cq(receives)?];
        let options = options.port(adapter.port).send_depth(depth).recv_depth(receives);
        let options =
            options.send_sges(1).recv_sges(1).access(Access::REMOTE_READ | Access::REMOTE_WRITE);
        let qp = raw::QueuePair::new(&adapter.pd, &options, &cqs[0].0, &cqs[1].0, None)?;
        if qp.kind() != QpType::RC {
            return Err(Error::invalid(
                "the options for its queue pairs must start from `QpOptions::rc`",
            ));
        }
        let (region, packets) =
            scratch(&adapter.pd, (RECEIVES + SENDS) * PACKET, Access::LOCAL_WRITE)?;
        let whole = region.sge(0, 0);
        qp.keep(region);
        qp.start()?;
        let mut lane = Self {
            link: None,
            qp,
            cqs,
            packets,
            whole,
            peers_probe: RemoteBuffer { address: 0, len: 0, rkey: 0 },
            batches: VecDeque::new(),
            next_batch: 0,
            room: depth as usize,
            bytes: 0,
            packets_posted: 0,
            packets_done: 0,
            quiet_ticks: 0,
        };
        (0..RECEIVES).try_for_each(|slot| lane.post_receive(slot))?;
        Ok(lane)
    }

    pub(super) fn cq_ids(&self) -> [ObjectId; 2] {
        self.cqs.each_ref().map(|(cq, _)| cq.id())
    }

    /// Arms the CQ for receives, and if `sends` the other too, unless they are armed.
    pub(super) fn arm(&mut self, sends: bool) -> Result<()> {
        for (cq, is_armed) in self.cqs.iter_mut().skip(usize::from(!sends)).filter(|it| !it.1) {
            cq.arm(Notify::Next)?;
            *is_armed = true;
        }
        Ok(())
    }

    pub(super) fn note_events(&mut self, cqs: &[ObjectId]) {
        self.cqs.iter_mut().for_each(|(cq, is_armed)| *is_armed &= !cqs.contains(&cq.id()));
    }

    /// How many chunks it would take now. One place is kept for a read that confirms them.
    pub(super) fn appetite(&self) -> Option<usize> {
        let is_worthwhile = self.room > LEAST_BATCH || self.batches.is_empty();
        (is_worthwhile && self.bytes < WINDOW_BYTES).then(|| self.room - 1)
    }

    pub(super) fn takes_packet(&self) -> bool {
        self.room >= 2 && self.packets_posted - self.packets_done < SENDS
    }

    pub(super) fn has_packets(&self) -> bool {
        self.packets_posted > self.packets_done
    }

    /// Sends a packet, which it must [take](Self::takes_packet).
    pub(super) fn post_packet(
        &mut self,
        adapter: &Adapter,
        (header, payload): (Header, &[u8]),
    ) -> Result<()> {
        let (slot, header) = (RECEIVES + self.packets_posted % SENDS, header.as_bytes());
        let requests = 1 + usize::from(adapter.is_iwarp);
        let id = self.begin(Load::Packet, requests, requests, 0);
        self.packets_posted += 1;
        let sge = self.sge(slot, header.len() + payload.len());
        // SAFETY: the slot lies in the mapping, and its last send has completed. The queue pair keeps
        // the registration, and the slot is left alone until this send has completed.
        unsafe {
            let bytes =
                slice::from_raw_parts_mut(self.packets.start().add(slot * PACKET).as_ptr(), PACKET);
            let (first, rest) = bytes.split_at_mut(header.len());
            first.copy_from_slice(header);
            rest[..payload.len()].copy_from_slice(payload);
            self.qp.send.post(&[SendRequest::new(id, Operation::Send, &[sge])])?;
        }
        if adapter.is_iwarp { self.post_read(adapter, id, self.peers_probe) } else { Ok(()) }
    }

    /// Asks whether the peer is there, unless some request will tell anyway.
    pub(super) fn probe(&mut self, adapter: &Adapter) -> Result<()> {
        if !self.batches.is_empty() {
            return Ok(());
        }
        let id = self.begin(Load::Probe, 1, 1, 0);
        self.post_read(adapter, id, self.peers_probe)
    }

    /// Reads a byte, to no purpose but the answer.
    pub(super) fn post_read(
        &mut self,
        adapter: &Adapter,
        id: u64,
        source: RemoteBuffer,
    ) -> Result<()> {
        let sge = adapter.probe.sge(1, 1);
        // SAFETY: nothing refers to that page, and its registration keeps it.
        Ok(unsafe { self.qp.send.post(&[SendRequest::new(id, Operation::Read(source), &[sge])]) }?)
    }

    /// Records a batch, and gives its id.
    pub(super) fn begin(&mut self, load: Load, requests: usize, signals: usize, bytes: u64) -> u64 {
        self.batches.push_back(Batch { load, requests, bytes, signals, sinks: Vec::new() });
        (self.room, self.bytes) = (self.room - requests, self.bytes + bytes);
        self.next_batch += 1;
        self.next_batch - 1
    }

    /// Polls for sends, and says whether any had completed. `wcs` is room to work in.
    pub(super) fn poll_sends(&mut self, wcs: &mut [Wc]) -> Result<bool> {
        let (first, mut total) = (self.next_batch - self.batches.len() as u64, 0);
        while !self.batches.is_empty() {
            let count = self.cqs[0].0.poll(wcs)?;
            for wc in &wcs[..count] {
                check(wc)?;
                let batch =
                    wc.wr_id.checked_sub(first).and_then(|at| self.batches.get_mut(at as usize));
                batch.filter(|batch| batch.signals > 0).ok_or_else(stray)?.signals -= 1;
            }
            total += count;
            if count < wcs.len() {
                break;
            }
        }
        self.quiet_ticks = if total > 0 { 0 } else { self.quiet_ticks };
        Ok(total > 0)
    }

    /// The oldest batch, if it has succeeded.
    pub(super) fn reap(&mut self) -> Option<Batch> {
        self.batches.front().filter(|batch| batch.signals == 0)?;
        let batch = self.batches.pop_front()?;
        (self.room, self.bytes) = (self.room + batch.requests, self.bytes - batch.bytes);
        self.packets_done += usize::from(matches!(batch.load, Load::Packet));
        Some(batch)
    }

    /// Gives the next packet that has come to `take`, and if `again` posts its receive anew.
    pub(super) fn receive<T>(
        &mut self,
        again: bool,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        let mut wc = [Wc::default()];
        if self.cqs[1].0.poll(&mut wc)? == 0 {
            return Ok(None);
        }
        check(&wc[0])?;
        let (slot, len) = (wc[0].wr_id as usize, wc[0].byte_len as usize);
        if slot >= RECEIVES || len > PACKET {
            return Err(stray());
        }
        // SAFETY: the bytes lie in the mapping, and the slot's one receive has completed.
        let taken = take(unsafe {
            slice::from_raw_parts(self.packets.start().add(slot * PACKET).as_ptr(), len)
        });
        // A queue pair that refuses it has failed, which its next completion or probe shows.
        let _ = again.then(|| self.post_receive(slot));
        Ok(Some(taken))
    }

    fn post_receive(&mut self, slot: usize) -> Result<()> {
        let sges = &[self.sge(slot, PACKET)];
        // SAFETY: the queue pair keeps the memory, and the slot is not read before its completion.
        Ok(unsafe { self.qp.recv.post(&[RecvRequest { id: slot as u64, sges }]) }?)
    }

    fn sge(&self, slot: usize, len: usize) -> Sge {
        Sge { addr: self.whole.addr + (slot * PACKET) as u64, length: len as u32, ..self.whole }
    }
}

#[inline]
fn check(wc: &Wc) -> Result<()> {
    match wc.status {
        WcStatus::SUCCESS => Ok(()),
        status => Err(Error::new(ErrorKind::Completion(status), "")),
    }
}

fn stray() -> Error {
    Error::new(ErrorKind::Protocol, "the adapter has completed a request that was not posted")
}
