//! `ibkit sa`.

mod arguments;
mod node;
pub(crate) mod rows;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use ibkit::at::ats;
use ibkit::sa::{
    Client, Error, JoinState, LinkRecord, McMemberRecord, NodeRecord, Options, PathRecord, Port,
    PortInfoRecord, Record, ServiceRecord, SmInfoRecord,
};
use serde::Serialize;

use crate::output::{Table, print_json};
pub(crate) use arguments::Args;
use arguments::{Action, Address};
use node::{Node, NothingFound, for_each_lid};
use rows::Names;

/// A query with each option that was given set in the field of its name.
macro_rules! given {
    ($query:expr; $($field:ident),*) => {{
        let query = $query;
        $(let query = $field.map_or(query, |value| query.$field(value));)*
        query
    }};
}

pub(crate) fn run(args: &Args, device: Option<&str>, json: bool) -> Result<ExitCode> {
    let port = Port::find(device, args.port)?;
    let options = Options::default().timeout(args.timeout).sm_key(args.sm_key.unwrap_or(0));
    let client = Client::open(&port)?.with(options);
    let outcome = act(&args.action, &client, &Report { port: &port, json });
    if json && outcome.as_ref().is_err_and(|error| error.is::<NothingFound>()) {
        print_json(&[(); 0])?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

fn act(action: &Action, client: &Client, report: &Report<'_>) -> Result<()> {
    let port = report.port;
    match *action {
        Action::Path { slid, dlid, sgid, dgid, pkey, numb_path } => {
            let sgid = sgid.or(slid.is_none().then(|| port.gid()));
            let query = given!(PathRecord::query().numb_path(numb_path); sgid, dgid, pkey);
            let paths = for_each_lid(client, slid, |slid| {
                for_each_lid(client, dlid, |dlid| Ok(client.get_table(&given!(query; slid, dlid))?))
            })?;
            report.show("path", &paths, |it| Ok(rows::paths(it)))
        }
        Action::Mcmember { mgid, port_gid } => {
            let members = client.get_table(&given!(McMemberRecord::query(); mgid, port_gid))?;
            report.show("multicast group or member", &members, |it| Ok(rows::members(it)))
        }
        Action::Service { id, gid, name } => {
            let services = client.get_table(&given!(ServiceRecord::query(); id, gid, name))?;
            report.show("service", &services, |it| Ok(rows::services(it)))
        }
        Action::Node { node, lid, name, node_guid } => {
            let mut nodes = match node.or(lid.map(Node::Lid)).or(name.map(Node::Named)) {
                Some(node) => node.records(client)?,
                None => client.get_table(&given!(NodeRecord::query(); node_guid))?,
            };
            nodes.retain(|node| node_guid.is_none_or(|guid| guid == node.node_guid));
            nodes.sort_by_key(|it| it.lid);
            report.show("node", &nodes, |it| Ok(rows::nodes(it)))
        }
        Action::Portinfo { node, lid, port_num } => {
            let mut ports = for_each_lid(client, node.or(lid.map(Node::Lid)), |lid| {
                Ok(client.get_table(&given!(PortInfoRecord::query(); lid, port_num))?)
            })?;
            ports.sort_by_key(|it| (it.lid, it.port_num));
            report.show("port", &ports, |it| Ok(rows::ports(it, &Names::fetch(client)?)))
        }
        Action::Link { from, port_num: from_port_num, to } => {
            // OpenSM masks a query's LIDs with the subnet's LMC, and so misses most switches.
            let mut links = client.get_table(&given!(LinkRecord::query(); from_port_num))?;
            let [from, to] = [from, to].map(|node| node.map(|it| it.records(client)).transpose());
            let (from, to) = (from?, to?);
            let is_among = |nodes: &Option<Vec<NodeRecord>>, lid| {
                nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|node| node.lid == lid))
            };
            links.retain(|it| is_among(&from, it.from_lid) && is_among(&to, it.to_lid));
            links.sort_by_key(|it| (it.from_lid, it.from_port_num));
            report.show("link", &links, |it| Ok(rows::links(it, &Names::fetch(client)?)))
        }
        Action::Sminfo => {
            let managers = client.get_table(&SmInfoRecord::query())?;
            report.show("manager", &managers, |it| Ok(rows::managers(it, &Names::fetch(client)?)))
        }
        Action::Join { mgid } => {
            let group = McMemberRecord::query().mgid(mgid);
            let member = client.join(group, port.gid(), JoinState::FULL_MEMBER)?;
            report.show("multicast group", &[member], |it| Ok(rows::members(it)))
        }
        Action::Leave { mgid, force } => {
            let member = McMemberRecord::query().mgid(mgid).port_gid(port.gid());
            let member = member.join_state(JoinState::FULL_MEMBER);
            match if force {
                client.delete(&member).map(drop)
            } else {
                client.leave(member.record())
            } {
                Err(error @ Error::InUse { .. }) => bail!("{error}; --force ends it for all"),
                left => left?,
            }
            report.done(&format!("left {mgid}"))
        }
        Action::Publish(Address { ip, pkey }) => {
            let service = ats::publish(client, port.gid(), pkey, ip)?;
            report.show("service", &[service], |it| Ok(rows::services(it)))
        }
        Action::Withdraw(Address { ip, pkey }) => {
            ensure!(ats::withdraw(client, port.gid(), pkey, ip)?, "{port} has not published {ip}");
            report.done(&format!("withdrew {ip}"))
        }
    }
}

struct Report<'a> {
    port: &'a Port,
    json: bool,
}

impl Report<'_> {
    fn show<R: Serialize>(
        &self,
        kind: &str,
        records: &[R],
        table: impl FnOnce(&[R]) -> Result<Table>,
    ) -> Result<()> {
        let port = self.port;
        ensure!(
            !records.is_empty(),
            NothingFound(format!("no {kind} found on the subnet of {port}"))
        );
        if self.json {
            return print_json(&records);
        }
        // Standard output has the table alone, for `sort` and `awk`.
        let _ = writeln!(io::stderr(), "{port}: {} found", records.len());
        Ok(write!(io::stdout(), "{}", table(records)?)?)
    }

    fn done(&self, what: &str) -> Result<()> {
        if self.json {
            return print_json(&[(); 0]);
        }
        Ok(writeln!(io::stdout(), "{}: {what}", self.port)?)
    }
}
