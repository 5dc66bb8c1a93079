//! The fabric's table of bound ports, with the kernel's rules for sharing one.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::{Relaxed, Release};

use ib_cm::abi::PortSpace;
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::transmute;

use super::refuse;
use crate::limits;
use crate::member::{Held, Node};
use crate::shared::records::{Binding, MemberId, PortTable};
use crate::wire::PATIENTLY;

/// Linux's default range of ephemeral ports.
const EPHEMERAL: std::ops::Range<u32> = 32768..61000;

/// A binding's contents.
#[derive(Clone, Copy)]
pub(super) struct Port {
    pub(super) space: PortSpace,
    pub(super) address: SocketAddr,
    /// The id, in its owner.
    pub(super) id: u32,
    pub(super) listening: bool,
    pub(super) reusable: bool,
    pub(super) one_family: bool,
}

fn key(space: PortSpace, port: u16) -> u32 {
    u32::from(space.0) << 16 | u32::from(port)
}

/// The wildcard and loopback addresses belong to no device, and the kernel treats them alike.
pub(super) fn is_any(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

impl Port {
    fn read(binding: &Binding) -> Self {
        let (key, flags) = (binding.key.load(Relaxed), binding.flags.load(Relaxed));
        let [v4, listening, reusable, one_family] = [0, 1, 2, 3].map(|bit| flags >> bit & 1 != 0);
        let octets: [u8; 16] =
            transmute!(binding.address.each_ref().map(|word| word.load(Relaxed)));
        let ip = if v4 { Ipv6Addr::from(octets).to_canonical() } else { octets.into() };
        let (space, address) = (PortSpace((key >> 16) as u16), (ip, key as u16).into());
        Self { space, address, id: binding.id.load(Relaxed), listening, reusable, one_family }
    }

    fn write(&self, binding: &Binding) {
        let words: [u64; 2] = transmute!(ib_types::Gid::from(self.address.ip()));
        binding.address.iter().zip(words).for_each(|(field, word)| field.store(word, Relaxed));
        let flags = [self.address.is_ipv4(), self.listening, self.reusable, self.one_family];
        binding
            .flags
            .store(flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u32::from(flag)), Relaxed);
        binding.key.store(key(self.space, self.address.port()), Relaxed);
        binding.id.store(self.id, Relaxed);
    }

    /// The errno with which `other` keeps this from having the same port.
    fn clash(&self, other: &Self) -> Option<i32> {
        let (mine, theirs) = (self.address.ip(), other.address.ip());
        let apart = self.one_family && other.one_family && mine.is_ipv4() != theirs.is_ipv4();
        if apart || (self.reusable && other.reusable) {
            None
        } else if is_any(mine) || is_any(theirs) {
            Some(libc::EADDRNOTAVAIL)
        } else {
            (mine == theirs).then_some(libc::EADDRINUSE)
        }
    }

    fn takes(&self, destination: IpAddr) -> bool {
        let ip = self.address.ip();
        let family_fits = ip.is_ipv4() == destination.is_ipv4() || !self.one_family;
        self.listening && (ip == destination || (is_any(ip) && family_fits))
    }
}

/// The table, locked. An entry counts from the store of its owner, so a death leaves nothing to repair.
pub(super) struct Ports<'a> {
    node: &'a Node,
    table: &'a PortTable,
    _held: Held<'a>,
}

impl<'a> Ports<'a> {
    pub(super) fn lock(node: &'a Node) -> Result<Self> {
        let table = &node.space.hub().ports;
        let stopped = || {
            Error::new(ErrorKind::TimedOut, "a process that is stopped holds the table of ports")
        };
        Ok(Self { node, table, _held: node.acquire(&table.lock, PATIENTLY).ok_or_else(stopped)? })
    }

    /// Gives an entry up. Only its owner does, so that needs no lock.
    pub(super) fn release(node: &Node, index: u32) {
        node.space.hub().ports.bindings[index as usize].owner.store(0, Release);
    }

    fn used(&self) -> impl Iterator<Item = (u32, &'a Binding)> + use<'a> {
        (0..).zip(self.table.bindings.iter().take(self.table.used.load(Relaxed) as usize))
    }

    /// The living holders of a port.
    fn holders(&self, space: PortSpace, port: u16) -> impl Iterator<Item = (u32, MemberId, Port)> {
        let same =
            self.used().filter(move |(_, binding)| binding.key.load(Relaxed) == key(space, port));
        same.filter_map(|(index, binding)| {
            let owner = MemberId(binding.owner.load(Relaxed));
            (owner.0 != 0 && !self.node.is_gone(owner)).then(|| (index, owner, Port::read(binding)))
        })
    }

    /// Enters `port`, over the entry `own` if the id has one. It chooses a number for port 0.
    pub(super) fn bind(&self, port: &mut Port, own: Option<u32>) -> Result<u32> {
        if port.address.port() == 0 {
            let next = |_| {
                EPHEMERAL.start + self.table.turn.fetch_add(1, Relaxed) % EPHEMERAL.len() as u32
            };
            let free = EPHEMERAL
                .map(next)
                .find(|&number| self.holders(port.space, number as u16).next().is_none());
            port.address.set_port(free.map_or_else(|| refuse(libc::EADDRNOTAVAIL), Ok)? as u16);
        }
        let others =
            self.holders(port.space, port.address.port()).filter(|(index, ..)| Some(*index) != own);
        if let Some(errno) = others.into_iter().find_map(|(.., other)| port.clash(&other)) {
            return refuse(errno);
        }
        let index = own.map_or_else(|| self.vacancy(), Ok)?;
        let binding = &self.table.bindings[index as usize];
        port.write(binding);
        binding.owner.store(self.node.id.0, Release);
        Ok(index)
    }

    fn vacancy(&self) -> Result<u32> {
        let is_free = |binding: &Binding| {
            let owner = MemberId(binding.owner.load(Relaxed));
            owner.0 == 0 || self.node.space.member(owner.slot()).id.load(Relaxed) != owner.0
        };
        let used = self.table.used.load(Relaxed);
        match self.used().find(|(_, binding)| is_free(binding)) {
            Some((index, _)) => Ok(index),
            None if used < limits::BOUND_IDS => Ok(self.table.used.fetch_add(1, Relaxed)),
            None => {
                let text = "the embedded device allows a fabric {} bound ids";
                Err(Error::with_numbers(ErrorKind::Exhausted, text, [limits::BOUND_IDS.into(), 0]))
            }
        }
    }

    /// Who listens at `destination`, and with which id.
    pub(super) fn listener(
        &self,
        space: PortSpace,
        destination: SocketAddr,
    ) -> Option<(MemberId, u32)> {
        let mut holders = self.holders(space, destination.port());
        holders
            .find_map(|(_, owner, port)| port.takes(destination.ip()).then_some((owner, port.id)))
    }
}
