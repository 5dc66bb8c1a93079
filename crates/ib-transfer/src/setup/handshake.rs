//! From a byte stream to connected lanes.
//!
//! Each side sends a [`Hello`], an [`Offer`] for each lane, and then the set of lanes that it could
//! not connect. The active side probes the others, and sends the set that has failed by then.

use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;

use ib_verbs::{Error, ErrorKind, LinkLayer, PortState, QpAddress, RemoteBuffer, Result};
use zerocopy::FromZeros;
use zerocopy::big_endian::U64;

use super::wire::{Hello, Offer, Wire, link};
use super::{iwarp, rails};
use crate::adapter::{Adapter, Adapters, MOST_ADAPTERS, on};
use crate::connection::Handle;
use crate::driver::Driver;
use crate::engine::{Engine, Lane};

/// A lane that is still to be connected.
struct Unconnected {
    lane: Lane,
    offer: Offer,
    iwarp: Option<iwarp::End>,
}

pub(crate) fn connect(
    adapters: &Arc<Adapters>,
    driver: &Arc<Driver>,
    stream: impl Read + Write,
) -> Result<Handle> {
    let (mut wire, own) = (Wire(stream), hello(adapters));
    let peers = wire.greet(&own)?;
    let is_active = own.nonce > peers.nonce;
    let ends = lay_out(&own, &peers, is_active)?;

    let mut made = Vec::new();
    for &[here, there] in &ends {
        let adapter = &adapters.list[here];
        let links = check_links(own.links[here], peers.links[there]);
        made.push(match links.and_then(|()| Unconnected::new(adapters, adapter, is_active)) {
            // A lack of memory or a wrong option is not to pass for a failed adapter.
            Err(error)
                if !matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::DeviceRemoved) =>
            {
                return Err(on(adapter.name(), error));
            }
            made => made,
        });
    }
    let offer =
        |made: &Result<Unconnected>| made.as_ref().map_or(Offer::new_zeroed(), |it| it.offer);
    wire.send(&Vec::from_iter(made.iter().map(offer))[..])?;
    let offers: Vec<Offer> = ends.iter().map(|_| wire.receive()).collect::<Result<_>>()?;

    let lanes = connect_all(made, &offers, own.nonce.min(peers.nonce).get());
    let engine =
        Engine::new(adapters.clone(), peers.domain.get(), ends.into_iter().zip(lanes).collect());
    wire.send(&U64::new(engine.failed_lanes()))?;
    let mut failed = wire.receive::<U64>()?.get();
    // On iWARP the side that has accepted may not be the first to transmit.
    if !is_active {
        failed |= wire.receive::<U64>()?.get();
    }
    let connection = Handle::new(engine, driver);
    connection.with(|engine| engine.give_up(failed));
    if is_active {
        // A probe that is never answered ends with its lane's timeout.
        connection.with(Engine::probe);
        connection.await_state(adapters.options.timeout, |engine| !engine.is_busy());
        wire.send(&U64::new(connection.with(|engine| engine.failed_lanes())))?;
    }
    // The peer may have left since, in good order, and what it has sent is still to be read.
    match connection.with(|engine| engine.ended.clone().filter(|_| !engine.has_heard())) {
        Some(cause) => Err(Error::new(ErrorKind::Unreachable, cause.to_string())),
        None => Ok(connection),
    }
}

fn hello(adapters: &Adapters) -> Hello {
    let mut hello = Hello::new_zeroed();
    (hello.queue_pairs, hello.adapters) = (adapters.options.queue_pairs, adapters.list.len() as u8);
    (hello.domain, hello.nonce) = (adapters.id.into(), ib_sys::nonce().into());
    hello.name[..adapters.name.len()].copy_from_slice(adapters.name.as_bytes());
    for (link, adapter) in hello.links.iter_mut().zip(&adapters.list) {
        *link = match adapter.context().port(adapter.port) {
            Ok(port) if port.state != PortState::ACTIVE => link::DOWN,
            Ok(_) if adapter.is_iwarp => link::IWARP,
            Ok(port) if port.link_layer == LinkLayer::ETHERNET => link::ROCE,
            Ok(_) => link::INFINIBAND,
            Err(_) => link::DOWN,
        };
    }
    hello
}

/// The local and the remote adapter of each lane. Neighbours in the list are on different adapters.
fn lay_out(own: &Hello, peers: &Hello, is_active: bool) -> Result<Vec<[usize; 2]>> {
    if own.name != peers.name {
        let name = |it: &Hello| String::from_utf8_lossy(&it.name).trim_end_matches('\0').to_owned();
        let text = format!("this domain is {:?}, but the peer's is {:?}", name(own), name(peers));
        return Err(Error::new(ErrorKind::Rejected, text));
    } else if !(1..=MOST_ADAPTERS).contains(&peers.adapters.into())
        || peers.queue_pairs == 0
        || peers.nonce == own.nonce
    {
        return Err(Error::new(ErrorKind::Protocol, "the peer's greeting is malformed"));
    }
    let [here, there] = [own, peers].map(|it| &it.links[..it.adapters.into()]);
    let rails = match is_active {
        true => rails::pair(here, there),
        false => rails::pair(there, here).into_iter().map(|[there, here]| [here, there]).collect(),
    };
    if rails.is_empty() {
        let [here, there] =
            [here, there].map(|it| Vec::from_iter(it.iter().copied().map(describe)));
        let text = format!(
            "no adapter reaches the peer: the ports here are {here:?}, and its are {there:?}"
        );
        return Err(Error::new(ErrorKind::Unreachable, text));
    }
    Ok(rails.repeat(own.queue_pairs.min(peers.queue_pairs).into()))
}

fn describe(link: u8) -> &'static str {
    ["down", "InfiniBand", "RoCE", "iWARP"].get(usize::from(link)).unwrap_or(&"unknown")
}

fn check_links(own: u8, peers: u8) -> Result<()> {
    if own == peers && own != link::DOWN {
        return Ok(());
    }
    let text = format!("its port is {}, and the peer's is {}", describe(own), describe(peers));
    Err(Error::new(ErrorKind::Unreachable, text))
}

/// Each may take a while to find that it has no route, and on iWARP waits for the peer.
fn connect_all(made: Vec<Result<Unconnected>>, offers: &[Offer], nonce: u64) -> Vec<Result<Lane>> {
    thread::scope(|scope| {
        let start = |(made, offer): (Result<Unconnected>, _)| {
            let made = made?;
            Ok(thread::Builder::new().spawn_scoped(scope, move || made.connect(offer, nonce))?)
        };
        let threads: Vec<Result<_>> = made.into_iter().zip(offers).map(start).collect();
        let finish = |thread: Result<thread::ScopedJoinHandle<'_, _>>| {
            thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(finish).collect()
    })
}

impl Unconnected {
    fn new(adapters: &Adapters, adapter: &Adapter, is_active: bool) -> Result<Self> {
        let iwarp =
            adapter.is_iwarp.then(|| iwarp::End::new(adapters, adapter, is_active)).transpose()?;
        let options =
            iwarp.as_ref().map_or_else(|| adapters.options.qp.clone(), iwarp::End::qp_options);
        let lane = Lane::new(adapter, options)?;
        let mut offer =
            Offer { is_made: 1, probe: adapter.probe.remote().to_bytes(), ..Offer::new_zeroed() };
        match &iwarp {
            Some(end) => end.describe(&mut offer),
            None => offer.qp = lane.qp.address()?.to_bytes(),
        }
        Ok(Self { lane, offer, iwarp })
    }

    fn connect(self, peer: &Offer, nonce: u64) -> Result<Lane> {
        let Self { mut lane, iwarp, .. } = self;
        if peer.is_made == 0 {
            return Err(Error::new(ErrorKind::Unreachable, "the peer cannot use its adapter"));
        }
        lane.peers_probe = RemoteBuffer::from_bytes(&peer.probe)?;
        match iwarp {
            Some(end) => lane.link = Some(end.connect(lane.qp.shared_control(), peer, nonce)?),
            None => lane.qp.connect(&QpAddress::from_bytes(&peer.qp)?)?,
        }
        Ok(lane)
    }
}
