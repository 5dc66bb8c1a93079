//! `ibkit resolve`.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ibkit::Devices;
use ibkit::at::{
    Error, ErrorKind, Lookup, Multipath, Options, PathQuery, Resolver, Route, RouteQuery,
};
use serde_json::json;

use crate::arguments::seconds;
use crate::output::print_json;
use crate::sa::rows;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A host's name or IP address; a link-local one needs its interface, as in fe80::1%ib0
    #[arg(value_name = "HOST", value_parser = host)]
    destination: Host,
    /// Start from this local address
    #[arg(long, value_name = "IP")]
    source: Option<IpAddr>,
    /// The type of service
    #[arg(long, default_value_t = 0)]
    tos: u8,
    /// Look only in the subnet administrator's address translation service
    #[arg(long, conflicts_with = "arp")]
    ats: bool,
    /// Look only in the neighbour table
    #[arg(long)]
    arp: bool,
    /// Distrust a neighbour that has not been heard from lately
    #[arg(long)]
    afresh: bool,
    /// The most paths to find; 0 gives the route alone, which needs no subnet administrator
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(..128))]
    paths: u8,
    /// How the paths are to differ
    #[arg(long, value_enum, default_value_t = Spread::SamePort)]
    multipath: Spread,
    /// Give up on the route, and on the paths, after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Spread {
    SamePort,
    SameHca,
    SameSystem,
    IndependentHca,
    SrcRoute,
}

#[derive(Clone, Debug)]
enum Host {
    Address(RouteQuery),
    Name(String),
}

fn host(text: &str) -> Result<Host, String> {
    let text = text.trim();
    let text = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
    // The C library would take `10.1` for 10.0.0.1, and `010.0.0.1` for 8.0.0.1.
    let is_number = |label: &str| {
        label.bytes().all(|it| it.is_ascii_digit()) || label.to_lowercase().starts_with("0x")
    };
    if !text.split('.').all(is_number) && !text.contains([':', '%', '/', ' ']) {
        return Ok(Host::Name(text.into()));
    }
    let (ip, interface) = text.split_once('%').map_or((text, None), |it| (it.0, Some(it.1)));
    let ip =
        ip.parse().map_err(|_| "invalid IP address or host name; give either without a port")?;
    let index =
        |name| nix::net::if_::if_nametoindex(name).map_err(|_| format!("no interface {name:?}"));
    Ok(Host::Address(RouteQuery::to(ip).scope(interface.map_or(Ok(0), index)?)))
}

impl Args {
    /// The destination's addresses, in the system's order of preference. Of a name's, only those
    /// count that `--source` can reach.
    fn queries(&self) -> Result<Vec<RouteQuery>, Error> {
        let name = match &self.destination {
            Host::Address(query) => return Ok(vec![*query]),
            Host::Name(name) => name.as_str(),
        };
        let addresses = (name, 0).to_socket_addrs().map_err(|error| {
            Error::new(ErrorKind::NotFound, format_args!("cannot find the host {name:?}: {error}"))
        })?;
        let fits = |it: &SocketAddr| {
            self.source.is_none_or(|source| source.to_canonical().is_ipv4() == it.is_ipv4())
        };
        let query = |address| match address {
            SocketAddr::V4(_) => RouteQuery::to(address.ip()),
            SocketAddr::V6(scoped) => RouteQuery::to(address.ip()).scope(scoped.scope_id()),
        };
        Ok(addresses.filter(fits).map(query).collect())
    }

    /// The first address that has a route. If none has, the error is that of the first.
    fn route(&self, resolver: &Resolver) -> Result<(IpAddr, Route), Error> {
        let mut first = None;
        for query in self.queries()? {
            let mut query = query.tos(self.tos).by(match (self.ats, self.arp) {
                (true, _) => Lookup::Ats,
                (_, true) => Lookup::Arp,
                _ => Lookup::Any,
            });
            query = self.source.map_or(query, |source| query.from(source));
            query.afresh = self.afresh;
            match resolver.resolve(query) {
                Ok(route) => return Ok((query.destination, route)),
                Err(error) => _ = first.get_or_insert(error),
            }
        }
        let text = "the host has no address of the IP version of --source";
        Err(first.unwrap_or_else(|| Error::new(ErrorKind::NotFound, text)))
    }
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    let resolver = devices.resolver_with(Options::default().timeout(args.timeout))?;
    let outcome = show(args, &resolver, json);
    let kind = outcome.as_ref().err().and_then(|it| it.downcast_ref()).map(Error::kind);
    if json && matches!(kind, Some(ErrorKind::NotFound | ErrorKind::Unreachable)) {
        print_json(&())?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

fn show(args: &Args, resolver: &Resolver, json: bool) -> Result<()> {
    let (to, route) = args.route(resolver)?;
    let multipath = match args.multipath {
        Spread::SamePort => Multipath::SAME_PORT,
        Spread::SameHca => Multipath::SAME_HCA,
        Spread::SameSystem => Multipath::SAME_SYSTEM,
        Spread::IndependentHca => Multipath::INDEPENDENT_HCA,
        Spread::SrcRoute => Multipath::SRC_ROUTE,
    };
    let paths = match args.paths {
        count if count == 0 || route.is_iwarp => Default::default(),
        count => resolver.resolve(PathQuery::along(&route).up_to(count.into(), multipath))?,
    };
    if json {
        return print_json(&json!({
            "sgid": route.sgid, "dgid": route.dgid, "device": *route.device, "port": route.port,
            "gid_index": route.gid_index, "pkey": route.pkey, "source": route.source,
            "destination": to, "paths": *paths,
        }));
    }
    let mut out = io::stdout();
    let (device, port) = (&route.device, route.port);
    let to = match &args.destination {
        Host::Name(name) => format!("{name} ({to})"),
        Host::Address(_) => to.to_string(),
    };
    let from = route.source.map(|ip| format!(" from {ip}")).unwrap_or_default();
    writeln!(out, "{to}{from} by {device} port {port}")?;
    writeln!(out, "  sgid  {} (index {})", route.sgid, route.gid_index)?;
    writeln!(out, "  dgid  {}\n  pkey  {}", route.dgid, route.pkey)?;
    if route.is_iwarp {
        writeln!(out, "\niWARP runs over TCP, and has no paths")?;
    }
    if !paths.is_empty() {
        write!(out, "\n{}", rows::paths(&paths))?;
    }
    Ok(())
}
