//! `ibkit resolve`.

use std::io::{self, Write};
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ibkit::Devices;
use ibkit::at::{Lookup, Multipath, Options, PathQuery, RouteQuery};
use serde_json::json;

use crate::arguments::seconds;
use crate::output::{print_json, print_records};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The address; a link-local one needs its interface, as in fe80::1%ib0
    #[arg(value_name = "IP", value_parser = scoped)]
    destination: RouteQuery,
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

fn scoped(text: &str) -> Result<RouteQuery, String> {
    let (ip, interface) = text.split_once('%').map_or((text, None), |it| (it.0, Some(it.1)));
    let query = RouteQuery::to(ip.parse().map_err(|error| format!("{error}"))?);
    let index =
        |name| nix::net::if_::if_nametoindex(name).map_err(|_| format!("no interface {name:?}"));
    Ok(query.scope(interface.map_or(Ok(0), index)?))
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    let resolver = devices.resolver_with(Options::default().timeout(args.timeout))?;
    let mut query = args.destination.tos(args.tos).by(match (args.ats, args.arp) {
        (true, _) => Lookup::Ats,
        (_, true) => Lookup::Arp,
        _ => Lookup::Any,
    });
    query = args.source.map_or(query, |source| query.from(source));
    query.afresh = args.afresh;
    let route = resolver.resolve(query)?;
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
        print_json(&json!({
            "sgid": route.sgid, "dgid": route.dgid, "device": *route.device, "port": route.port,
            "gid_index": route.gid_index, "pkey": route.pkey, "source": route.source,
            "paths": *paths,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = io::stdout();
    let (to, device, port) = (query.destination, &route.device, route.port);
    let from = route.source.map(|ip| format!(" from {ip}")).unwrap_or_default();
    writeln!(out, "{to}{from} by {device} port {port}")?;
    writeln!(out, "  sgid  {} (index {})", route.sgid, route.gid_index)?;
    writeln!(out, "  dgid  {}\n  pkey  {}", route.dgid, route.pkey)?;
    if route.is_iwarp {
        writeln!(out, "\niWARP runs over TCP, and has no paths")?;
    }
    print_records("path", &paths)?;
    Ok(ExitCode::SUCCESS)
}
