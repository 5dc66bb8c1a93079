//! From two GIDs to paths.

use ib_provider::GidEntry;
use ib_sa::{Client, NodeRecord, PathRecord, Query, Record, Request, Selector};
use ib_types::{Gid, Guid, Mtu, PKey};

use super::machine::{Machine, Port};
use super::rtnetlink;
use crate::error::error;
use crate::{Job, Multipath, PathQuery, Result};

/// RoCE has no administrator. This is the path that Linux makes up in `cma_resolve_iboe_route`.
pub(super) fn roce(
    machine: &dyn Machine,
    from: &GidEntry,
    query: &PathQuery,
) -> Result<PathRecord> {
    const PACKET_LIFE_TIME: u8 = 16;

    let links = rtnetlink::links(machine)?;
    let link = links.iter().find(|link| from.interface.as_ref() == Some(&link.name));
    let link = link.ok_or_else(|| error!(Unreachable, "{} has no interface", from.gid))?;
    let mtu = Mtu::within_ethernet(link.mtu);
    let hop_limit = match from.gid.to_ip().is_ipv4() {
        true => machine.sysctl("ipv4/ip_default_ttl"),
        false => machine.sysctl(&format!("ipv6/conf/{}/hop_limit", link.name)),
    };
    Ok(PathRecord {
        dgid: query.dgid,
        sgid: query.sgid,
        hop_limit: hop_limit.unwrap_or(64),
        traffic_class: query.qos_tag as u8,
        reversible: true,
        pkey: PKey::DEFAULT,
        mtu_selector: Selector::EXACTLY,
        mtu: mtu.ok_or_else(|| error!(Unreachable, "{}'s MTU is too small for RoCE", link.name))?,
        rate_selector: Selector::EXACTLY,
        packet_life_time_selector: Selector::EXACTLY,
        packet_life_time: PACKET_LIFE_TIME,
        ..PathRecord::default()
    })
}

/// A port at one end of a path, and a number for its adapter.
#[derive(Clone, Copy, PartialEq)]
struct End {
    gid: Gid,
    adapter: u64,
}

#[derive(Clone, Copy)]
struct Candidate {
    from: End,
    to: End,
    path: PathRecord,
}

/// The search for the paths of one InfiniBand route.
pub(super) struct Search<'a> {
    pub(super) client: &'a Client,
    pub(super) query: &'a PathQuery,
    pub(super) job: &'a Job,
}

impl Search<'_> {
    pub(super) fn run(&self, ports: &[Port], own: &Port) -> Result<Vec<PathRecord>> {
        let query = self.query;
        let (sources, destinations) = match query.multipath {
            Multipath::SAME_PORT | Multipath::SRC_ROUTE => {
                let only = |gid| vec![End { gid, adapter: 0 }];
                (only(query.sgid), only(query.dgid))
            }
            _ => (self.local_ends(ports, own)?, self.remote_ends()?),
        };
        let pairs = sources.iter().flat_map(|from| destinations.iter().map(|to| (*from, *to)));
        let pairs: Vec<_> = pairs.collect();
        let tables = self.tables(pairs.iter().map(|(from, to)| self.between(from.gid, to.gid)))?;
        let candidates = pairs.into_iter().zip(tables).flat_map(|((from, to), paths)| {
            paths.into_iter().map(move |path| Candidate { from, to, path })
        });
        Ok(match query.multipath {
            Multipath::SRC_ROUTE => candidates.map(|it| it.path).collect(),
            _ => spread(candidates.collect(), query),
        })
    }

    fn between(&self, sgid: Gid, dgid: Gid) -> Query<PathRecord> {
        let paths = PathRecord::query().sgid(sgid).dgid(dgid).pkey(self.query.pkey);
        let paths = paths.reversible(true).numb_path(self.query.count as u8);
        match self.query.qos_tag {
            0 => paths,
            class => paths.qos_class(class),
        }
    }

    /// The route's own port, its adapter's others, and then those of the other local adapters.
    fn local_ends(&self, ports: &[Port], own: &Port) -> Result<Vec<End>> {
        let sgid = self.query.sgid;
        let mut ends = vec![End { gid: sgid, adapter: 0 }];
        // The administrator knows which of an adapter's ports are on this subnet.
        if let Some(node) = self.node(own.gids[0].gid.interface_id())? {
            let siblings = self.ports_of(&node, false)?.into_iter();
            ends.extend(siblings.map(|it| End { gid: beside(sgid, &it), adapter: 0 }));
        }
        if self.query.multipath != Multipath::SAME_HCA {
            let others = ports.iter().filter(|port| port.device != own.device);
            ends.extend(others.filter_map(|port| {
                let gid = port.infiniband()?.gid;
                let adapter = 1 + ports.iter().position(|it| it.device == port.device)? as u64;
                (gid.subnet_prefix() == sgid.subnet_prefix()).then_some(End { gid, adapter })
            }));
        }
        Ok(ends)
    }

    fn remote_ends(&self) -> Result<Vec<End>> {
        let dgid = self.query.dgid;
        let Some(node) = self.node(dgid.interface_id())? else {
            // An alias GUID, or a port beyond a router, has no node record.
            return Ok(vec![End { gid: dgid, adapter: 0 }]);
        };
        let others = self.ports_of(&node, self.query.multipath != Multipath::SAME_HCA)?;
        let end = |it: &NodeRecord| End { gid: beside(dgid, it), adapter: it.node_guid.get() };
        Ok([node].iter().chain(&others).map(end).collect())
    }

    fn node(&self, port: Guid) -> Result<Option<NodeRecord>> {
        Ok(self.tables([NodeRecord::query().port_guid(port)])?.concat().pop())
    }

    /// The other ports of `node`'s adapter, and those of its whole system if that is wanted.
    fn ports_of(&self, node: &NodeRecord, of_system: bool) -> Result<Vec<NodeRecord>> {
        let adapter = NodeRecord::query().node_guid(node.node_guid);
        let numbers = (1..=node.num_ports).filter(|number| *number != node.port_num);
        let has_system = of_system && node.sys_guid.get() != 0;
        let system = has_system.then(|| NodeRecord::query().sys_guid(node.sys_guid));
        let queries = numbers.map(|number| adapter.port_num(number)).chain(system);
        let mut ports = vec![*node];
        for port in self.tables(queries)?.concat() {
            if port.node_type == node.node_type
                && ports.iter().all(|it| it.port_guid != port.port_guid)
            {
                ports.push(port);
            }
        }
        Ok(ports.split_off(1))
    }

    /// Asks for all the tables at once. That of a port which has left the subnet is empty.
    fn tables<R: Record>(
        &self,
        queries: impl IntoIterator<Item = Query<R>>,
    ) -> Result<Vec<Vec<R>>> {
        let submit = |query| Ok(self.client.submit(&Request::get_table(&query)?));
        let pending: ib_sa::Result<Vec<_>> = queries.into_iter().map(submit).collect();
        pending?.into_iter().map(|it| self.job.wait(it)).collect()
    }
}

/// The GID of the port in `record`, on the subnet of `gid`.
fn beside(gid: Gid, record: &NodeRecord) -> Gid {
    Gid::from_parts(gid.subnet_prefix(), record.port_guid)
}

/// Takes, again and again, the first path that shares least with those already taken: adapters
/// count most, then ports, then LIDs.
fn spread(mut candidates: Vec<Candidate>, query: &PathQuery) -> Vec<PathRecord> {
    let mut taken: Vec<Candidate> = Vec::new();
    while taken.len() < query.count {
        let overlap = |it: &Candidate| {
            taken.iter().fold([0u32; 3], |[adapters, ports, lids], other| {
                let both = |from: bool, to: bool| u32::from(from) + u32::from(to);
                let (a, b) = (it, other);
                [
                    adapters + both(a.from.adapter == b.from.adapter, a.to.adapter == b.to.adapter),
                    ports + both(a.from == b.from, a.to == b.to),
                    lids + both(a.path.slid == b.path.slid, a.path.dlid == b.path.dlid),
                ]
            })
        };
        let Some(best) = candidates.iter().copied().min_by_key(overlap) else {
            break;
        };
        let is_independent = query.multipath == Multipath::INDEPENDENT_HCA;
        candidates.retain(|it| {
            it.path != best.path && !(is_independent && it.from.adapter == best.from.adapter)
        });
        taken.push(best);
    }
    taken.into_iter().map(|it| it.path).collect()
}
