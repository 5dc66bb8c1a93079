//! Seeded random work for either provider, and all that the adapter and the program see of it.

use std::collections::VecDeque;

use connectx_stand_in::{Adapter, Command, Send, Side};
use fastrand::Rng;
use ib_provider::*;
use ib_types::{Gid, Rate};
use ib_uverbs::abi::{Access, MwType, QpState, QpType, SendFlags, Sge, Wc, WcFlags, WcStatus};
use mlx5::cqe::{Cqe, CqeOpcode, ErrCqe, OpOwn, Scatter, Syndrome};
use mlx5::wqe::{CtrlFlags, Opcode};
use zerocopy::IntoBytes;

/// The bytes that requests name.
pub(crate) const MEMORY: usize = 4096;

/// Something that must be the same under both providers.
#[derive(Debug, PartialEq)]
pub(crate) enum Seen {
    Commands(Vec<Command>),
    Granted(Capacity),
    Entries(u32),
    Refused(usize, ErrorKind),
    Send(Send),
    Receive(Vec<Sge>),
    Doorbells(Vec<(usize, [u8; 8])>),
    Records(Vec<[u8; 8]>),
    Completion(Wc),
    Memory(Vec<u8>),
}

struct Cq {
    made: NewCq,
    /// For each CQE that has not been polled, whether it holds a message, and the type of a receiver.
    waiting: VecDeque<(bool, Option<QpType>)>,
}

struct Qp {
    made: NewQp,
    kind: QpType,
    cqs: [usize; 2],
    scatters: bool,
    /// The WQEs that the adapter has taken and not completed.
    sends: VecDeque<(u16, Opcode, bool)>,
    receives: VecDeque<(u16, u32)>,
    last_was_umr: bool,
}

pub(crate) struct World<'a> {
    adapter: Adapter,
    provider: Box<dyn Provider>,
    random: Rng,
    memory: &'a mut [u8; MEMORY],
    pd: Handle,
    region: NewMr,
    channel: (Handle, Box<dyn Events<ObjectId>>),
    cqs: Vec<Cq>,
    qps: Vec<Qp>,
    srq: NewSrq,
    ahs: Vec<Handle>,
    windows: Vec<(Handle, MwType)>,
    pub(crate) seen: Vec<Seen>,
}

// Every `unsafe` block below passes live handles, and names only `memory` or addresses that nothing
// follows. One thread does it all.
#[allow(clippy::undocumented_unsafe_blocks, reason = "see above")]
impl<'a> World<'a> {
    /// Makes `qps` queue pairs of every sort, and the objects that they use.
    pub(crate) fn new(
        side: Side,
        seed: u64,
        qps: usize,
        memory: &'a mut [u8; MEMORY],
    ) -> Result<Self> {
        let (mut random, roce) = (Rng::with_seed(seed), seed % 2 == 1);
        random.fill(memory);
        let adapter = Adapter::new(roce)?;
        let provider = adapter.open(side, &[(c"MLX5_NUM_LOW_LAT_UUARS", c"14")])?;
        // The request for the context is compared elsewhere.
        adapter.take_commands();
        let (pd, address) = (provider.alloc_pd()?, memory.as_mut_ptr().expose_provenance());
        let access = Access::LOCAL_WRITE | Access::MW_BIND;
        let (depth, max_sge) = (random.u32(1..40), random.u32(1..5));
        let mut world = unsafe {
            Self {
                region: provider.register(&MrSpec {
                    pd,
                    address,
                    len: MEMORY,
                    iova: address as u64,
                    access,
                })?,
                channel: provider.create_channel()?,
                srq: provider.create_srq(&SrqSpec { id: ObjectId(1), pd, depth, max_sge })?,
                cqs: Vec::new(),
                qps: Vec::new(),
                ahs: Vec::new(),
                windows: Vec::new(),
                seen: Vec::new(),
                adapter,
                provider,
                random,
                memory,
                pd,
            }
        };
        world.seen.extend([world.srq.depth, world.srq.max_sge].map(Seen::Entries));
        // A queue pair that is alone gets deeper queues, so that its counters wrap sooner.
        let scale = if qps == 1 { 8 } else { 1 };
        for index in 0..3 {
            let (entries, channel) = (world.random.u32(1..70) * scale, Some(world.channel.0));
            let spec = CqSpec { id: ObjectId(index), entries, channel, vector: 0 };
            let made = unsafe { world.provider.create_cq(&spec) }?;
            // `ib-rdmacore` counts on no more than it has asked for.
            let made = NewCq { entries, ..made };
            world.cqs.push(Cq { made, waiting: VecDeque::new() });
        }
        (0..qps).try_for_each(|index| world.add_qp(index, scale))?;
        for kind in [MwType::TYPE_1, MwType::TYPE_2] {
            world.windows.push((unsafe { world.provider.create_window(pd, kind) }?.0, kind));
        }
        world.look();
        (0..8).try_for_each(|_| world.add_ah(roce))?;
        // On InfiniBand, libmlx5 makes an address handle without the kernel.
        let commands = world.adapter.take_commands();
        world.seen.extend(roce.then_some(Seen::Commands(commands)));
        Ok(world)
    }

    fn add_qp(&mut self, index: usize, scale: u32) -> Result<()> {
        let (random, kind) = (&mut self.random, [QpType::RC, QpType::UD, QpType::UC][index % 3]);
        let (cqs, scatters) = ([random.usize(..3), random.usize(..3)], random.bool());
        let spec = QpSpec {
            id: ObjectId(index as u64),
            kind,
            pd: self.pd,
            send_cq: self.cqs[cqs[0]].made.handle,
            recv_cq: self.cqs[cqs[1]].made.handle,
            srq: (index % 4 == 3).then_some(self.srq.handle),
            capacity: Capacity {
                send_depth: random.u32(1..24) * scale,
                recv_depth: random.u32(1..24) * scale,
                send_sges: random.u32(1..30) >> random.u32(..4) | 1,
                recv_sges: random.u32(1..=9),
                max_inline: random.u32(..=800) >> random.u32(..12),
            },
            addresses_are_pointers: scatters,
        };
        let made = unsafe { self.provider.create_qp(&spec) }?;
        self.seen.push(Seen::Granted(made.capacity));
        let (sends, receives) = Default::default();
        let scatters = scatters && kind != QpType::UD;
        self.qps.push(Qp { made, kind, cqs, scatters, sends, receives, last_was_umr: false });
        self.step_through(index, &[QpState::INIT, QpState::RTR, QpState::RTS])
    }

    fn step_through(&self, qp: usize, states: &[QpState]) -> Result<()> {
        let modify = |&state| unsafe {
            self.provider.modify_qp(self.qps[qp].made.handle, QpChange::to(state).command())
        };
        states.iter().try_for_each(modify)
    }

    fn add_ah(&mut self, roce: bool) -> Result<()> {
        let random = &mut self.random;
        let mut path = Path::new(1, random.u16(..).into());
        (path.sl, path.source_path_bits) = (random.u8(..16), random.u8(..));
        path.rate = Rate(random.u8(..26));
        if roce || random.bool() {
            let mut route = GlobalRoute::new(Gid::link_local(random.u64(..).into()), 0);
            // Without a flow label, each provider picks a UDP port at random.
            (route.flow_label, route.hop_limit) = (random.u32(1..1 << 20), random.u8(..));
            route.traffic_class = random.u8(..);
            route.sgid_index = if roce { 0 } else { random.u8(..) };
            path = path.via(route);
        }
        self.ahs.push(unsafe { self.provider.create_ah(self.pd, &path) }?);
        Ok(())
    }

    /// Notes whatever has reached the kernel or the adapter, but for WQEs.
    fn look(&mut self) {
        /// The register that queue pairs share. libmlx5 locks it and copies WQEs to each half in turn.
        /// The mlx5 provider writes only their first word.
        const SHARED: std::ops::Range<usize> = 0xa00..0xc00;
        let (commands, mut doorbells) =
            (self.adapter.take_commands(), unsafe { self.adapter.take_doorbells() });
        if let Some(&(_, word)) = doorbells.first().filter(|it| SHARED.contains(&it.0)) {
            doorbells = vec![(SHARED.start, word)];
        }
        self.seen.extend((!commands.is_empty()).then_some(Seen::Commands(commands)));
        self.seen.extend((!doorbells.is_empty()).then_some(Seen::Doorbells(doorbells)));
        self.seen.push(Seen::Records(unsafe { self.adapter.records() }));
    }

    /// Does one thing at random.
    pub(crate) fn step(&mut self, may_reset: bool) -> Result<()> {
        let (qp, cq) = (self.random.usize(..self.qps.len()), self.random.usize(..3));
        match self.random.u32(..200) {
            0 => self.resize(cq)?,
            1 if may_reset => self.reset(qp)?,
            1..6 => self.notify(cq)?,
            6..50 => self.post_sends(qp),
            50..85 => self.post_receives(qp),
            85..115 => self.complete_sends(qp),
            115..145 => self.complete_receives(qp),
            _ => self.poll(cq)?,
        }
        self.look();
        Ok(())
    }

    /// A list of up to `max` entries and `bytes`, some of them empty if `gaps`.
    fn list(&mut self, max: u32, mut bytes: u32, gaps: bool) -> Vec<Sge> {
        let count = if self.random.bool() { 1 } else { self.random.u32(..=max) };
        let entry = |_| {
            let length =
                self.random.u32(..=bytes.min(900)) >> self.random.u32(..6) | u32::from(!gaps);
            bytes -= length;
            let addr = (self.memory.as_ptr().addr() + self.random.usize(..MEMORY - 1024)) as u64;
            Sge { addr, length, lkey: self.random.u32(0x200..) }
        };
        (0..count).map(entry).collect()
    }

    fn remote(&mut self) -> RemoteBuffer {
        RemoteBuffer { address: self.random.u64(..), len: 0, rkey: self.random.u32(..) }
    }

    fn binding(&mut self) -> Binding {
        let ((window, kind), old_rkey) =
            (self.windows[self.random.usize(..2)], self.random.u32(..));
        let len = if self.random.u8(..4) == 0 { 0 } else { self.random.u64(1..=1 << 31) };
        let rkey = old_rkey & !0xff | old_rkey.wrapping_add(1) & 0xff;
        let mut access = Access::from_bits_retain(self.random.u32(..16));
        access.set(Access::ZERO_BASED, kind == MwType::TYPE_2 && self.random.bool());
        let (region, lkey, remote) =
            (self.region.handle, self.region.lkey, RemoteBuffer { len, rkey, ..self.remote() });
        Binding { window, kind, old_rkey, region, lkey, remote, access }
    }

    fn request(&mut self, qp: usize) -> (SendRequest<'static>, Vec<Sge>) {
        let (kind, capacity, target) =
            (self.qps[qp].kind, self.qps[qp].made.capacity, self.remote());
        let (ah, rkey) = (self.ahs[self.random.usize(..self.ahs.len())], target.rkey);
        let [id, add, new] = [(); 3].map(|()| self.random.u64(..));
        let operation = match self.random.u8(..if kind == QpType::RC { 11 } else { 7 }) {
            _ if kind == QpType::UD => {
                Operation::Datagram { ah, qpn: (rkey >> 8).into(), qkey: (add as u32).into() }
            }
            0..3 => Operation::Send,
            3..6 => Operation::Write(target),
            6 => Operation::Invalidate { rkey },
            7 => Operation::SendAndInvalidate { rkey },
            8 => Operation::Read(target),
            9 => Operation::FetchAdd { target, add },
            _ => Operation::CompareSwap { target, expected: add, new },
        };
        let mut request = SendRequest::new(id, operation, &[])
            .with_flags(SendFlags::from_bits_retain(self.random.u32(..8)));
        let is_plain =
            matches!(operation, Operation::Send | Operation::Write(_) | Operation::Datagram { .. });
        request.immediate = (is_plain && self.random.bool()).then(|| self.random.u32(..));
        request.flags.set(SendFlags::INLINE, is_plain && self.random.bool());
        let sges = match operation {
            Operation::Invalidate { .. } => Vec::new(),
            Operation::FetchAdd { .. } | Operation::CompareSwap { .. } => {
                vec![Sge { addr: new, length: self.random.u32(8..20), lkey: rkey }]
            }
            _ if request.flags.contains(SendFlags::INLINE) => {
                self.list(capacity.send_sges, capacity.max_inline, true)
            }
            _ => self.list(capacity.send_sges, u32::MAX, true),
        };
        (request, sges)
    }

    fn note(&mut self, posted: Result<(), Refusal>) {
        self.seen.extend(posted.err().map(|it| Seen::Refused(it.accepted, it.error.kind())));
    }

    fn post_sends(&mut self, index: usize) {
        let count = if self.random.bool() { 1 } else { self.random.usize(2..10) };
        let (made, binding) =
            (Vec::from_iter((0..count).map(|_| self.request(index))), self.binding());
        let mut requests =
            Vec::from_iter(made.iter().map(|(it, sges)| SendRequest { sges, ..*it }));
        let qp = &mut self.qps[index];
        // libibverbs binds a window of type 1 in a call of its own.
        if qp.kind != QpType::UD && self.random.u8(..8) == 0 {
            let flags = requests[0].flags - SendFlags::INLINE;
            requests = vec![
                SendRequest::new(requests[0].id, Operation::Bind(&binding), &[]).with_flags(flags),
            ];
        }
        let posted = unsafe { qp.made.sends.post(&requests) };
        while let Some(send) = unsafe { self.adapter.take_send(index) } {
            let (opcode, is_signalled) =
                (send.ctrl.opcode(), send.ctrl.fm_ce_se.contains(CtrlFlags::CQ_UPDATE));
            qp.sends.push_back((send.counter, opcode, is_signalled));
            qp.last_was_umr = opcode == Opcode::UMR;
            self.seen.push(Seen::Send(send));
        }
        self.note(posted);
    }

    fn post_receives(&mut self, qp: usize) {
        let is_shared = self.qps[qp].made.receives.is_none();
        let max = if is_shared { self.srq.max_sge } else { self.qps[qp].made.capacity.recv_sges };
        // In an SRQ, libmlx5 writes an empty entry as one of 2 GiB.
        let request = |_| (self.random.u64(..), self.list(max, u32::MAX, !is_shared));
        let made = Vec::from_iter((0..9).map(request));
        let requests = Vec::from_iter(made.iter().map(|(id, sges)| RecvRequest { id: *id, sges }));
        let end = self.qps[qp].made.receives.as_mut().unwrap_or(&mut self.srq.end);
        let posted = unsafe { end.post(&requests[..self.random.usize(1..=9)]) };
        self.note(posted);
    }

    /// A CQE of random bytes but for its last.
    fn cqe(&mut self, opcode: CqeOpcode, scatter: Scatter) -> Cqe {
        let mut cqe = Cqe::default();
        self.random.fill(cqe.as_mut_bytes());
        // Another value there would mean tag matching.
        (cqe.app, cqe.op_own) = (0, OpOwn::new(opcode, scatter, self.random.bool()));
        if !matches!(opcode, CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR) {
            return cqe;
        }
        let syndrome = Syndrome(self.random.u8(..0x24));
        ErrCqe { syndrome, vendor_err_synd: self.random.u8(..0x90), ..cqe.into() }.into()
    }

    fn has_room(&self, cq: usize) -> bool {
        self.cqs[cq].waiting.len() < self.cqs[cq].made.entries as usize
    }

    fn complete_sends(&mut self, qp: usize) {
        let cq = self.qps[qp].cqs[0];
        for _ in 0..self.random.u8(1..24) {
            let Some(&(counter, opcode, is_signalled)) =
                self.qps[qp].sends.front().filter(|_| self.has_room(cq))
            else {
                return;
            };
            self.qps[qp].sends.pop_front();
            // Without a CQE at the end, a queue of unsignalled sends would stay full.
            let fails =
                self.random.u8(..8) == 0 || (!is_signalled && self.qps[qp].sends.is_empty());
            if is_signalled || fails {
                let cqe = self
                    .cqe(if fails { CqeOpcode::REQ_ERR } else { CqeOpcode::REQ }, Scatter::empty());
                unsafe { self.adapter.complete(qp, counter, Some(opcode), cqe) };
                self.cqs[cq].waiting.push_back((false, None));
            }
        }
    }

    fn complete_receives(&mut self, index: usize) {
        let (cq, is_shared) = (self.qps[index].cqs[1], self.qps[index].made.receives.is_none());
        for _ in 0..self.random.u8(1..24) {
            if let Some(receive) = unsafe { self.adapter.take_receive(index) } {
                let room = receive.sges.iter().map(|it| it.length).sum();
                self.qps[index].receives.push_back((receive.counter, room));
                self.seen.push(Seen::Receive(receive.sges));
            }
            let count = self.qps[index].receives.len();
            if count == 0 || !self.has_room(cq) || self.random.u8(..8) == 0 {
                continue;
            }
            // An SRQ's receives complete in any order.
            let place = if is_shared { self.random.usize(..count) } else { 0 };
            let (counter, room) =
                self.qps[index].receives.remove(place).expect("it is below the count");
            let opcode = match CqeOpcode(self.random.u8(..5)) {
                CqeOpcode::REQ => CqeOpcode::RESP_ERR,
                opcode => opcode,
            };
            let has_data = !matches!(opcode, CqeOpcode::RESP_ERR | CqeOpcode::RESP_WR_IMM);
            let scatters = has_data && self.qps[index].scatters && self.random.bool();
            let mut cqe =
                self.cqe(opcode, if scatters { Scatter::SCATTER_32 } else { Scatter::empty() });
            if scatters {
                cqe.byte_cnt.set(self.random.u32(..=room.min(32)));
            }
            unsafe { self.adapter.complete(index, counter, None, cqe) };
            self.cqs[cq].waiting.push_back((scatters, Some(self.qps[index].kind)));
        }
    }

    fn poll(&mut self, cq: usize) -> Result<()> {
        let (Cq { made, waiting }, mut wcs) = (&mut self.cqs[cq], [Wc::default(); 20]);
        let max = if self.random.bool() { 1 } else { self.random.usize(1..=wcs.len()) };
        let count = made.end.poll(&mut wcs[..max])?;
        assert_eq!(count, max.min(waiting.len()));
        let mut has_scattered = false;
        for (&wc, (scattered, kind)) in wcs.iter().zip(waiting.drain(..count)) {
            let Wc {
                wr_id, status, vendor_err, qp_num, opcode, byte_len, ex, mut wc_flags, ..
            } = wc;
            let common = Wc { wr_id, status, vendor_err, qp_num, ..Wc::default() };
            if scattered {
                // libmlx5 reads that from the bytes of the message.
                wc_flags -= WcFlags::GRH;
            }
            // Through `ibv_start_poll`, a send has no flags, and only a datagram's sender is read.
            self.seen.push(Seen::Completion(match (status, kind) {
                (WcStatus::SUCCESS, Some(QpType::UD)) => wc,
                (WcStatus::SUCCESS, Some(_)) => Wc { opcode, byte_len, ex, wc_flags, ..common },
                (WcStatus::SUCCESS, None) => Wc { opcode, byte_len, ..common },
                _ => common,
            }));
            has_scattered |= scattered;
        }
        self.seen.extend(has_scattered.then(|| Seen::Memory(self.memory.into())));
        Ok(())
    }

    fn notify(&mut self, cq: usize) -> Result<()> {
        let notify = if self.random.bool() { Notify::Next } else { Notify::Solicited };
        unsafe { self.cqs[cq].made.arm.arm(notify) }?;
        if self.random.bool() {
            unsafe { self.adapter.announce(cq) }?;
            assert_eq!(self.channel.1.next()?, Some(ObjectId(cq as u64)));
        }
        Ok(())
    }

    fn resize(&mut self, index: usize) -> Result<()> {
        let Cq { made, waiting } = &mut self.cqs[index];
        let entries = waiting.len() as u32 + self.random.u32(1..70);
        unsafe { self.provider.resize_cq(made.handle, entries, &mut made.end) }?;
        made.entries = entries;
        Ok(())
    }

    fn reset(&mut self, index: usize) -> Result<()> {
        // libmlx5 would discard the queue pair's CQEs, and keep the fence that follows a UMR.
        let qp = &self.qps[index];
        if qp.last_was_umr || qp.made.receives.is_none() {
            return Ok(());
        }
        for cq in qp.cqs {
            while !self.cqs[cq].waiting.is_empty() {
                self.poll(cq)?;
            }
        }
        self.step_through(index, &[QpState::RESET])?;
        let qp = &mut self.qps[index];
        (qp.sends, qp.receives) = Default::default();
        qp.made.sends.reset()?;
        qp.made.receives.iter_mut().try_for_each(|end| end.reset())?;
        self.step_through(index, &[QpState::INIT, QpState::RTR, QpState::RTS])
    }

    /// Destroys every object, and returns all that has been seen.
    pub(crate) fn end(self) -> Result<Vec<Seen>> {
        let Self { provider, adapter, mut seen, .. } = self;
        let destroy = |kind, handle| unsafe { provider.destroy(kind, handle) };
        self.ahs.into_iter().try_for_each(|it| destroy(ObjectKind::Ah, it))?;
        adapter.take_commands();
        let objects = (self.windows.into_iter().map(|it| (ObjectKind::Mw, it.0)))
            .chain(self.qps.into_iter().map(|it| (ObjectKind::Qp, it.made.handle)))
            .chain([self.srq].map(|it| (ObjectKind::Srq, it.handle)))
            .chain(self.cqs.into_iter().map(|it| (ObjectKind::Cq, it.made.handle)))
            .chain([(ObjectKind::Mr, self.region.handle), (ObjectKind::Pd, self.pd)]);
        for (kind, handle) in objects {
            destroy(kind, handle)?;
        }
        seen.push(Seen::Commands(adapter.take_commands()));
        Ok(seen)
    }
}
