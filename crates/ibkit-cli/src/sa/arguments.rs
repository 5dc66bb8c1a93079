//! The arguments of `ibkit sa`.

use std::net::IpAddr;
use std::time::Duration;

use ibkit::sa::{Name, ServiceId};
use ibkit::{Gid, Guid, Lid, PKey};

use super::node::Node;
use crate::arguments::seconds;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) action: Action,
    /// Ask from this port [default: the first active one]
    #[arg(long, global = true, value_name = "N")]
    pub(super) port: Option<u8>,
    /// The administrator's key (OpenSM's sa_key), in hex after 0x or in decimal; a group's members
    /// are hidden without it
    #[arg(long, global = true, value_name = "KEY", value_parser = number)]
    pub(super) sm_key: Option<u64>,
    /// Give up after this long
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = seconds)]
    pub(super) timeout: Duration,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Action {
    /// List paths, by default from this port
    Path {
        /// From this LID, or from the node with this name
        #[arg(long, visible_alias = "from", value_name = "NODE")]
        slid: Option<Node>,
        /// To this LID, or to the node with this name
        #[arg(long, visible_alias = "to", value_name = "NODE")]
        dlid: Option<Node>,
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
        /// With this LID or name: a node's whole description, or the host's name that starts it
        #[arg(group = "which")]
        node: Option<Node>,
        /// With this LID
        #[arg(long, group = "which")]
        lid: Option<Lid>,
        /// With this name, even if it is a number
        #[arg(long, group = "which")]
        name: Option<Name>,
        /// With this GUID
        #[arg(long, value_name = "GUID")]
        node_guid: Option<Guid>,
    },
    /// List ports, with their states, widths and speeds
    #[command(alias = "port-info")]
    Portinfo {
        /// Of the node with this LID or name
        #[arg(group = "which")]
        node: Option<Node>,
        /// With this LID
        #[arg(long, group = "which")]
        lid: Option<Lid>,
        /// With this number
        #[arg(long, value_name = "N")]
        port_num: Option<u8>,
    },
    /// List cables, a record for each direction
    Link {
        /// From the node with this LID or name
        #[arg(value_name = "NODE")]
        from: Option<Node>,
        /// From the port with this number
        #[arg(long, value_name = "N")]
        port_num: Option<u8>,
        /// To the node with this LID or name
        #[arg(long, value_name = "NODE")]
        to: Option<Node>,
    },
    /// List subnet managers: the master, and those that stand by
    #[command(alias = "sm-info")]
    Sminfo,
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
pub(super) struct Address {
    /// The address
    pub(super) ip: IpAddr,
    /// The partition
    #[arg(long, default_value_t = PKey::DEFAULT)]
    pub(super) pkey: PKey,
}

fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16))
}
