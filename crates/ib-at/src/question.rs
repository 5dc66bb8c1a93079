//! What a resolver can be asked.

use std::net::IpAddr;
use std::sync::Arc;

use ib_sa::PathRecord;
use ib_types::{Gid, PKey};

use crate::error::error;
use crate::{Multipath, Result};

/// The two ports between which traffic to an IP address flows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ib_at_ib_route")]
#[non_exhaustive]
pub struct Route {
    /// The local port's GID.
    pub sgid: Gid,
    /// The remote port's GID.
    pub dgid: Gid,
    /// The local device, such as `mlx5_0`.
    pub device: Arc<str>,
    /// The local port's number.
    pub port: u8,
    /// Where `sgid` lies in that port's table.
    pub gid_index: u8,
    /// The partition.
    pub pkey: PKey,
    /// The type of service that was asked for.
    pub qos_tag: u16,
    /// The local IP address, where the route came from the IP stack.
    pub source: Option<IpAddr>,
    /// Whether the device speaks iWARP. That runs over TCP and has no paths, and its GIDs are the
    /// Ethernet addresses of the interface and of the next hop.
    pub is_iwarp: bool,
}

impl Route {
    /// A route from a port's first GID, in the default partition.
    pub fn new(device: &str, port: u8, sgid: Gid, dgid: Gid) -> Self {
        Self {
            sgid,
            dgid,
            device: device.into(),
            port,
            gid_index: 0,
            pkey: PKey::DEFAULT,
            qos_tag: 0,
            source: None,
            is_iwarp: false,
        }
    }
}

/// Where an IP address's GID is looked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lookup {
    /// As [`Arp`](Self::Arp) if the IP route leaves by an RDMA port, and as [`Ats`](Self::Ats) if
    /// it does not, or crosses a gateway on InfiniBand.
    #[default]
    Any,
    /// In the neighbour table, which ARP or neighbour discovery fills.
    Arp,
    /// In the subnet administrator's [address translation service](crate::ats).
    Ats,
}

/// Asks for the [`Route`] to an IP address.
///
/// ```
/// use ib_at::{Lookup, RouteQuery};
///
/// let query = RouteQuery::to("::ffff:192.0.2.7".parse()?).from("192.0.2.1".parse()?);
/// assert!(query.by(Lookup::Arp).afresh().destination.is_ipv4());
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ib_at_route_by_ip")]
#[must_use]
#[non_exhaustive]
pub struct RouteQuery {
    /// The address.
    pub destination: IpAddr,
    /// See [`from`](Self::from).
    pub source: Option<IpAddr>,
    /// See [`scope`](Self::scope).
    pub scope: u32,
    /// See [`tos`](Self::tos).
    pub tos: u8,
    /// See [`by`](Self::by).
    pub lookup: Lookup,
    /// See [`afresh`](Self::afresh).
    pub afresh: bool,
}

impl RouteQuery {
    /// The route to `destination`. An IPv4-mapped address means the IPv4 one.
    #[inline]
    pub fn to(destination: IpAddr) -> Self {
        Self {
            destination: destination.to_canonical(),
            source: None,
            scope: 0,
            tos: 0,
            lookup: Lookup::Any,
            afresh: false,
        }
    }

    /// From this local address and out of its interface, unless it is the unspecified one.
    pub fn from(self, source: IpAddr) -> Self {
        let source = Some(source.to_canonical()).filter(|ip| !ip.is_unspecified());
        Self { source, ..self }
    }

    /// Out of the interface with this index, which a link-local IPv6 address needs.
    pub fn scope(self, scope: u32) -> Self {
        Self { scope, ..self }
    }

    /// With this type of service, which may select the IP route and becomes the route's QoS tag.
    pub fn tos(self, tos: u8) -> Self {
        Self { tos, ..self }
    }

    /// By this means only.
    pub fn by(self, lookup: Lookup) -> Self {
        Self { lookup, ..self }
    }

    /// Without trusting the cache, or a neighbour that has not been heard from lately.
    pub fn afresh(mut self) -> Self {
        self.afresh = true;
        self
    }

    fn check(&self) -> Result<()> {
        let to = self.destination;
        if to.is_multicast() || to.is_unspecified() || to == IpAddr::from([255; 4]) {
            return Err(error!(Unreachable, "{to} is not the address of one host"));
        }
        match (self.source, to) {
            (Some(from), _) if from.is_ipv4() != to.is_ipv4() => {
                Err(error!(InvalidInput, "{from} and {to} are of different families"))
            }
            (_, IpAddr::V6(ip)) if ip.is_unicast_link_local() && self.scope == 0 => {
                Err(error!(InvalidInput, "{to} is link-local, so it needs an interface"))
            }
            _ => Ok(()),
        }
    }
}

/// Asks for the paths of a [`Route`]. The answer holds at least one, so on iWARP there is none.
///
/// ```no_run
/// use ib_at::{Multipath, PathQuery, Resolver, RouteQuery};
///
/// // A path and its alternative, over other ports where the adapters have them.
/// let resolver = Resolver::system()?;
/// let route = resolver.resolve(RouteQuery::to("192.0.2.7".parse()?))?;
/// let paths = resolver.resolve(PathQuery::along(&route).up_to(2, Multipath::SAME_HCA))?;
/// println!("{} paths to {} from {}", paths.len(), route.dgid, route.device);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ib_at_paths_by_route")]
#[must_use]
#[non_exhaustive]
pub struct PathQuery {
    /// The route's local GID.
    pub sgid: Gid,
    /// The route's remote GID.
    pub dgid: Gid,
    /// The route's partition.
    pub pkey: PKey,
    /// The route's QoS tag.
    pub qos_tag: u16,
    /// The most paths to return.
    pub count: usize,
    /// How they are to differ.
    pub multipath: Multipath,
}

impl PathQuery {
    /// The most paths that can be asked for, which is the limit of a path record's own field.
    pub const MAX_COUNT: usize = 127;

    /// One path along `route`.
    #[inline]
    pub fn along(route: &Route) -> Self {
        Self {
            sgid: route.sgid,
            dgid: route.dgid,
            pkey: route.pkey,
            qos_tag: route.qos_tag,
            count: 1,
            multipath: Multipath::SAME_PORT,
        }
    }

    /// Up to `count` paths, which differ as `multipath` says.
    pub fn up_to(self, count: usize, multipath: Multipath) -> Self {
        Self { count, multipath, ..self }
    }

    fn check(&self) -> Result<()> {
        let (count, max, kind) = (self.count, Self::MAX_COUNT, self.multipath);
        if !(1..=max).contains(&count) {
            Err(error!(InvalidInput, "ask for 1 to {max} paths, not {count}"))
        } else if kind.name().is_none() {
            Err(error!(InvalidInput, "there is no multipath type {}", kind.0))
        } else {
            Ok(())
        }
    }
}

/// A [`RouteQuery`], a [`PathQuery`], or a [`Gid`], which asks for that port's IP addresses.
#[doc(alias = "ib_at_ips_by_gid")]
pub trait Question: Copy + erased::Erase + 'static {
    /// What answers it.
    type Answer: Send + 'static;
}

macro_rules! questions {
    ($($variant:ident($question:ty) -> $answer:ty;)*) => {
        /// Questions and answers of any kind, as the cache keeps them.
        pub(crate) mod erased {
            use super::*;

            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub enum Key { $($variant($question)),* }

            #[derive(Clone, Debug)]
            pub enum Value { $($variant($answer)),* }

            pub trait Erase {
                fn key(self) -> Key;

                fn answer(value: &Value) -> <Self as Question>::Answer where Self: Question;
            }
        }

        $(impl erased::Erase for $question {
            #[inline]
            fn key(self) -> erased::Key {
                erased::Key::$variant(self)
            }

            #[inline]
            fn answer(value: &erased::Value) -> $answer {
                match value {
                    erased::Value::$variant(answer) => answer.clone(),
                    _ => unreachable!("a value has the variant of its key"),
                }
            }
        }

        impl Question for $question {
            type Answer = $answer;
        })*
    };
}

questions! {
    Route(RouteQuery) -> Route;
    Paths(PathQuery) -> Arc<[PathRecord]>;
    Ips(Gid) -> Arc<[IpAddr]>;
}

impl erased::Key {
    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Route(query) => query.check(),
            Self::Paths(query) => query.check(),
            Self::Ips(_) => Ok(()),
        }
    }

    /// The key under which its answer is cached. That differs only if it asks afresh.
    pub(crate) fn cached_as(mut self) -> Self {
        if let Self::Route(query) = &mut self {
            query.afresh = false;
        }
        self
    }
}
