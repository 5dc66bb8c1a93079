//! `ibkit sa`.

use std::fmt::Debug;
use std::io::{self, Write};
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ibkit::at::ats;
use ibkit::sa::{
    Client, Error, JoinState, McMemberRecord, Name, NodeRecord, Options, PathRecord, Port, Record,
    ServiceId, ServiceRecord,
};
use ibkit::{Gid, Guid, Lid, PKey};
use serde::Serialize;

use crate::arguments::seconds;
use crate::output::{print_json, print_records};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Ask from this port [default: the first active one]
    #[arg(long, global = true, value_name = "N")]
    port: Option<u8>,
    /// The administrator's key (OpenSM's sa_key), in hex after 0x or in decimal; a group's members
    /// are hidden without it
    #[arg(long, global = true, value_name = "KEY", value_parser = number)]
    sm_key: Option<u64>,
    /// Give up after this long
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = seconds)]
    timeout: Duration,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List paths, by default from this port
    Path {
        /// From this LID
        #[arg(long, value_name = "LID")]
        slid: Option<Lid>,
        /// To this LID
        #[arg(long, value_name = "LID")]
        dlid: Option<Lid>,
        /// From this GID
        #[arg(long, value_name = "GID")]
        sgid: Option<Gid>,
        /// To this GID
        #[arg(long, value_name = "GID")]
        dgid: Option<Gid>,
        /// In this partition
        #[arg(long)]
        pkey: Option<PKey>,
        /// The most paths for each pair of ports
        #[arg(long, value_name = "N", default_value_t = 127)]
        #[arg(value_parser = clap::value_parser!(u8).range(1..128))]
        numb_path: u8,
    },
    /// List multicast groups, or with --sm-key their members
    Mcmember {
        /// Of this group
        #[arg(long, value_name = "GID")]
        mgid: Option<Gid>,
        /// Of this member
        #[arg(long, value_name = "GID")]
        port_gid: Option<Gid>,
    },
    /// List services
    Service {
        /// With this ID
        #[arg(long)]
        id: Option<ServiceId>,
        /// On this port
        #[arg(long)]
        gid: Option<Gid>,
        /// With this name
        #[arg(long)]
        name: Option<Name>,
    },
    /// List adapters, switches and routers, a record for each port with a LID
    Node {
        /// With this LID
        #[arg(long)]
        lid: Option<Lid>,
        /// With this GUID
        #[arg(long, value_name = "GUID")]
        node_guid: Option<Guid>,
    },
    /// Make this port a full member of a multicast group that exists
    Join {
        /// The group
        mgid: Gid,
    },
    /// End this port's full membership of a multicast group, unless the kernel or a running
    /// program may be using it
    Leave {
        /// The group
        mgid: Gid,
        /// End it for them too
        #[arg(long)]
        force: bool,
    },
    /// Publish an IP address of this port in the address translation service
    Publish(Address),
    /// Withdraw a published IP address
    Withdraw(Address),
}

#[derive(Debug, clap::Args)]
struct Address {
    /// The address
    ip: IpAddr,
    /// The partition
    #[arg(long, default_value_t = PKey::DEFAULT)]
    pkey: PKey,
}

fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16))
}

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
    let report = Report { port: &port, json };
    match args.action {
        Action::Path { slid, dlid, sgid, dgid, pkey, numb_path } => {
            let sgid = sgid.or(slid.is_none().then(|| port.gid()));
            let query =
                given!(PathRecord::query().numb_path(numb_path); slid, dlid, sgid, dgid, pkey);
            report.show("path", &client.get_table(&query)?)
        }
        Action::Mcmember { mgid, port_gid } => {
            let query = given!(McMemberRecord::query(); mgid, port_gid);
            report.show("member", &client.get_table(&query)?)
        }
        Action::Service { id, gid, name } => {
            let query = given!(ServiceRecord::query(); id, gid, name);
            report.show("service", &client.get_table(&query)?)
        }
        Action::Node { lid, node_guid } => {
            let query = given!(NodeRecord::query(); lid, node_guid);
            report.show("node", &client.get_table(&query)?)
        }
        Action::Join { mgid } => {
            let group = McMemberRecord::query().mgid(mgid);
            report.show("member", &[client.join(group, port.gid(), JoinState::FULL_MEMBER)?])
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
            report.show("service", &[ats::publish(&client, port.gid(), pkey, ip)?])
        }
        Action::Withdraw(Address { ip, pkey }) => {
            ensure!(ats::withdraw(&client, port.gid(), pkey, ip)?, "{port} has not published {ip}");
            report.done(&format!("withdrew {ip}"))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

struct Report<'a> {
    port: &'a Port,
    json: bool,
}

impl Report<'_> {
    fn show(&self, kind: &str, records: &[impl Serialize + Debug]) -> Result<()> {
        if self.json {
            return print_json(&records);
        }
        writeln!(io::stdout(), "{}: {} found", self.port, records.len())?;
        print_records(kind, records)
    }

    fn done(&self, what: &str) -> Result<()> {
        if self.json {
            return print_json(&[(); 0]);
        }
        Ok(writeln!(io::stdout(), "{}: {what}", self.port)?)
    }
}
