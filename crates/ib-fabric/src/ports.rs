//! The ports that connection managers have bound, with the kernel's rules for sharing one.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::{Relaxed, Release};

use ib_provider::{Error, ErrorKind, Result};
use zerocopy::transmute;

use crate::limits;
use crate::member::{Held, Member};
use crate::shared::{Binding, Bindings, MemberId, PATIENTLY};

/// Linux's default range of ephemeral ports.
const EPHEMERAL: std::ops::Range<u32> = 32768..61000;

/// An id's claim to a port.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The port space.
    pub space: u16,
    /// The address and the port.
    pub address: SocketAddr,
    /// Whether the address is a GID (`AF_IB`), in the form of an IPv6 address.
    pub by_gid: bool,
    /// The id, in its owner.
    pub id: u32,
    /// The [adapter](crate::Port::adapter) through which the id is reached.
    pub adapter: u8,
    /// Whether the id listens.
    pub listening: bool,
    /// Whether it shares the port with others that say so too.
    pub reusable: bool,
    /// Whether it leaves the port to the other address family.
    pub one_family: bool,
}

fn key(space: u16, port: u16) -> u32 {
    u32::from(space) << 16 | u32::from(port)
}

/// The wildcard and loopback addresses belong to no device, and the kernel treats them alike.
pub fn is_any(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

impl Claim {
    fn read(binding: &Binding) -> Self {
        let (key, flags) = (binding.key.load(Relaxed), binding.flags.load(Relaxed));
        let [v4, listening, reusable, one_family, by_gid] =
            [0, 1, 2, 3, 4].map(|bit| flags >> bit & 1 != 0);
        let octets: [u8; 16] =
            transmute!(binding.address.each_ref().map(|word| word.load(Relaxed)));
        let ip = if v4 { Ipv6Addr::from(octets).to_canonical() } else { octets.into() };
        let (space, address) = ((key >> 16) as u16, (ip, key as u16).into());
        let (id, adapter) = (binding.id.load(Relaxed), (flags >> 8) as u8);
        Self { space, address, by_gid, id, adapter, listening, reusable, one_family }
    }

    fn write(&self, binding: &Binding) {
        let words: [u64; 2] = transmute!(ib_types::Gid::from(self.address.ip()));
        binding.address.iter().zip(words).for_each(|(field, word)| field.store(word, Relaxed));
        let flags =
            [self.address.is_ipv4(), self.listening, self.reusable, self.one_family, self.by_gid];
        let flags = flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u32::from(flag));
        binding.flags.store(u32::from(self.adapter) << 8 | flags, Relaxed);
        binding.key.store(key(self.space, self.address.port()), Relaxed);
        binding.id.store(self.id, Relaxed);
    }

    /// The errno with which `other` keeps this from having the same port.
    fn clash(&self, other: &Self) -> Option<i32> {
        let (mine, theirs) = (self.address.ip(), other.address.ip());
        let is_same_family = (mine.is_ipv4(), self.by_gid) == (theirs.is_ipv4(), other.by_gid);
        let apart = self.one_family && other.one_family && !is_same_family;
        if apart || (self.reusable && other.reusable) {
            None
        } else if is_any(mine) || is_any(theirs) {
            Some(libc::EADDRNOTAVAIL)
        } else {
            (is_same_family && mine == theirs).then_some(libc::EADDRINUSE)
        }
    }

    /// As `cma_find_listener`: one by GID takes every request, and no other takes one without an IP
    /// header.
    fn takes(&self, destination: Option<IpAddr>) -> bool {
        let ip = self.address.ip();
        let Some(destination) = destination.filter(|_| !self.by_gid) else {
            return self.listening && self.by_gid;
        };
        let family_fits = ip.is_ipv4() == destination.is_ipv4() || !self.one_family;
        self.listening && (ip == destination || (is_any(ip) && family_fits))
    }
}

/// The table, locked. An entry counts from the store of its owner, so a death leaves nothing to repair.
#[allow(missing_debug_implementations, reason = "it is a lock's guard")]
pub struct Ports<'a> {
    member: &'a Member,
    table: &'a Bindings,
    _held: Held<'a>,
}

impl<'a> Ports<'a> {
    /// Locks the table.
    ///
    /// # Errors
    ///
    /// `TimedOut` if a process that is stopped holds it for a second.
    pub fn lock(member: &'a Member) -> Result<Self> {
        let table = &member.space.header().ports;
        let stopped = || {
            Error::new(ErrorKind::TimedOut, "a process that is stopped holds the table of ports")
        };
        Ok(Self {
            member,
            table,
            _held: member.acquire(&table.lock, PATIENTLY).ok_or_else(stopped)?,
        })
    }

    /// Gives an entry up. Only its owner does, so that needs no lock.
    pub fn release(member: &Member, index: u32) {
        member.space.header().ports.bindings[index as usize].owner.store(0, Release);
    }

    fn used(&self) -> impl Iterator<Item = (u32, &'a Binding)> + use<'a> {
        (0..).zip(self.table.bindings.iter().take(self.table.used.load(Relaxed) as usize))
    }

    /// The living holders of a port.
    fn holders(&self, space: u16, port: u16) -> impl Iterator<Item = (u32, MemberId, Claim)> {
        let same =
            self.used().filter(move |(_, binding)| binding.key.load(Relaxed) == key(space, port));
        same.filter_map(|(index, binding)| {
            let owner = MemberId(binding.owner.load(Relaxed));
            (owner.0 != 0 && !self.member.is_gone(owner))
                .then(|| (index, owner, Claim::read(binding)))
        })
    }

    /// Enters `port`, over the entry `own` if the id has one. It chooses a number for port 0,
    /// and returns the entry.
    ///
    /// # Errors
    ///
    /// `EADDRINUSE` if the address has that port already. `EADDRNOTAVAIL` if the clash is with a
    /// wildcard or a loopback address, or no port is free. `Exhausted` past
    /// [`BOUND_IDS`](limits::BOUND_IDS).
    pub fn bind(&self, port: &mut Claim, own: Option<u32>) -> Result<u32> {
        if port.address.port() == 0 {
            let next = |_| {
                EPHEMERAL.start + self.table.turn.fetch_add(1, Relaxed) % EPHEMERAL.len() as u32
            };
            let free = EPHEMERAL
                .map(next)
                .find(|&number| self.holders(port.space, number as u16).next().is_none());
            port.address.set_port(free.ok_or(Error::from_errno(libc::EADDRNOTAVAIL))? as u16);
        }
        let others =
            self.holders(port.space, port.address.port()).filter(|(index, ..)| Some(*index) != own);
        if let Some(errno) = others.into_iter().find_map(|(.., other)| port.clash(&other)) {
            return Err(Error::from_errno(errno));
        }
        let index = own.map_or_else(|| self.vacancy(), Ok)?;
        let binding = &self.table.bindings[index as usize];
        port.write(binding);
        binding.owner.store(self.member.id.0, Release);
        Ok(index)
    }

    fn vacancy(&self) -> Result<u32> {
        let is_free = |binding: &Binding| {
            let owner = MemberId(binding.owner.load(Relaxed));
            owner.0 == 0 || self.member.space.member(owner.slot()).id.load(Relaxed) != owner.0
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

    /// Who listens on `port` for a request whose IP header names `ip`, and with which claim.
    pub fn listener(&self, space: u16, port: u16, ip: Option<IpAddr>) -> Option<(MemberId, Claim)> {
        let mut holders = self.holders(space, port);
        holders.find_map(|(_, owner, claim)| claim.takes(ip).then_some((owner, claim)))
    }

    /// Whether anybody listens on `port`, at whatever address.
    pub fn has_listener(&self, space: u16, port: u16) -> bool {
        self.holders(space, port).any(|(.., claim)| claim.listening)
    }
}
