//! Making a thread's queues and memory, and connecting them.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use ibkit::verbs::CqOptions;
use ibkit::{Buffer, ProtectionDomain, QpAddress, QpOptions, QueuePair, Receive, RemoteBuffer};

use super::Worker;
use super::flow::{Arrivals, Flow, Peer, Requests, Traffic};
use super::payload::Payload;
use super::wait::Waiter;
use crate::perf::message::Offer;
use crate::perf::options::{Transport, Verb};
use crate::perf::run::{Pieces, Role, Run};

impl Worker {
    /// Makes those of thread `number`, and posts the receives. It touches all the memory, which so
    /// comes from the caller's NUMA node.
    pub(in crate::perf) fn new(
        pd: &ProtectionDomain,
        qp: &QpOptions,
        (run, role): (Run, Role),
        number: u32,
    ) -> Result<Self> {
        let (options, context, size) = (run.options, pd.context(), run.size.bytes());
        let count = (options.qps() - number).div_ceil(options.threads);
        let traffic = Traffic { run, payload: Payload::of(&run), places: run.places() };

        let channel = options.events.then(|| context.create_channel()).transpose()?;
        let cq = |depth: u32| {
            let cq = CqOptions::new(count * depth);
            context.create_cq_with(&channel.iter().fold(cq, CqOptions::channel))
        };
        let [sends, receives] = run.depths(role);
        let (mut send_cq, mut recv_cq) = (cq(sends)?, cq(receives)?);
        let srq = options.srq.then(|| pd.create_srq(count * receives, 1, &mut recv_cq));
        let srq = srq.transpose()?;
        let inline = if run.queues.inline { size } else { 0 };
        let qp = qp.clone().send_depth(sends).recv_depth(receives).max_inline(inline as u32);

        let bytes = usize::try_from(u64::from(count) * run.registered(role))?;
        let mut rest = if options.huge_pages { pd.huge_buffer(bytes)? } else { pd.buffer(bytes)? };
        let mut exposed = take(&mut rest, (u64::from(count) * run.exposed(role)) as usize)?;
        fill_places(&traffic, &mut exposed);

        let mut flows = Vec::new();
        for index in 0..count.into() {
            let qp = match &srq {
                Some(srq) => srq.create_qp_on(&qp, &mut send_cq, &mut recv_cq)?,
                None => pd.create_qp_on(&qp, &mut send_cq, &mut recv_cq)?,
            };
            let mut idle = cut(&mut rest, run.sources(role))?;
            for buffer in idle.iter_mut().filter(|_| inline == 0) {
                buffer.set_len(size)?;
                match run.test.fetches() {
                    true => buffer.fill(0),
                    false => traffic.payload.write_body(buffer),
                }
            }
            let receive = |mut buffer: Buffer| {
                buffer.fill(0);
                Receive::new(buffer).tag(index)
            };
            let spent = cut(&mut rest, run.receives(role))?.into_iter().map(receive).collect();
            let credit = run.queues.rx_depth.into();
            let requests = Requests { index, idle: idle.into(), credit, ..Requests::default() };
            let arrivals = Arrivals { spent, ..Arrivals::default() };
            flows.push(Flow { qp, peer: Peer::default(), requests, arrivals });
        }

        let listed = run.sources(role).count.min(run.queues.post_list as usize);
        let mut staging = vec![vec![0; inline]; listed];
        staging.iter_mut().for_each(|bytes| traffic.payload.write_body(bytes));
        let numbers = flows.iter().enumerate().map(|(index, flow)| (flow.qp.number(), index));
        let mut worker = Self {
            by_number: HashMap::from_iter(numbers.filter(|_| options.srq)),
            memory: (!exposed.is_empty()).then(|| exposed.expose_writable()).transpose()?,
            waiter: Waiter::new(
                channel.filter(|_| options.rate.is_none() || !run.is_timed_by(role)),
            ),
            traffic,
            role,
            flows,
            send_cq,
            recv_cq,
            srq,
            staging,
            completed: 0,
            turn: 0,
            verified: true,
        };
        (0..worker.flows.len()).try_for_each(|index| worker.post_spent(index))?;
        Ok(worker)
    }

    pub(in crate::perf) fn qps(&self) -> impl Iterator<Item = &QueuePair> {
        self.flows.iter().map(|flow| &flow.qp)
    }

    /// Queue pairs that are not connected `by_hand` have no addresses.
    pub(in crate::perf) fn offer(&self, by_hand: bool) -> Result<Offer> {
        let addresses = self.qps().filter(|_| by_hand).map(|qp| Ok(qp.address()?.to_string()));
        let memory = self.memory.as_ref().map(|memory| memory.remote().to_string());
        Ok(Offer { addresses: addresses.collect::<Result<_>>()?, memory })
    }

    pub(in crate::perf) fn connect(&mut self, offer: &Offer, by_hand: bool) -> Result<()> {
        let expected = if by_hand { self.flows.len() } else { 0 };
        ensure!(offer.addresses.len() == expected, "the peer has other queue pairs than agreed");
        for (flow, address) in self.flows.iter_mut().zip(&offer.addresses) {
            let address: QpAddress = address.parse().context("the peer's address is wrong")?;
            if self.traffic.run.options.connection == Transport::Ud {
                let ah = flow.qp.pd().create_ah(&flow.qp.path_to(&address)?)?;
                flow.peer.datagrams = Some((ah, address.qpn));
            } else {
                flow.qp.connect(&address)?;
            }
        }
        if let Some(memory) = offer.memory.as_deref().map(str::parse::<RemoteBuffer>).transpose()? {
            let each = self.traffic.places.bytes();
            for (index, flow) in (0..).zip(&mut self.flows) {
                flow.peer.places = Some(memory.slice(index * each..(index + 1) * each)?);
            }
        }
        Ok(())
    }
}

/// Takes `len` bytes from the front of `rest`.
fn take(rest: &mut Buffer, len: usize) -> Result<Buffer> {
    let after = rest.split_off(len)?;
    Ok(std::mem::replace(rest, after))
}

fn cut(rest: &mut Buffer, pieces: Pieces) -> Result<Vec<Buffer>> {
    let mut all = take(rest, pieces.bytes() as usize)?;
    (0..pieces.count).map(|_| take(&mut all, pieces.stride)).collect()
}

/// Gives the peer's requests what they expect to find.
fn fill_places(traffic: &Traffic, memory: &mut [u8]) {
    let Traffic { run, payload, places } = traffic;
    memory.fill(0);
    for (flow, memory) in (0..).zip(memory.chunks_mut(places.bytes().max(1) as usize)) {
        for (number, place) in (0..places.count as u64).zip(memory.chunks_mut(places.stride)) {
            let place = &mut place[..run.size.bytes()];
            match run.test.verb() {
                Verb::Read => {
                    payload.write_body(place);
                    payload.write_ends(traffic.stamp(flow, number), place);
                }
                Verb::Atomic => place.copy_from_slice(&run.seed.to_ne_bytes()),
                Verb::Send | Verb::Write => {}
            }
        }
    }
}
