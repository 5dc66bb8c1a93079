//! Against a real subnet manager.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ib_at::*;
use ib_sa::{Client, NodeRecord, Port, Record};
use ib_types::{Gid, PKey};
use ibkit_testing::process::Run;
use ibkit_testing::subnet::on_host;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn open() -> Result<(Client, Resolver)> {
    let options = ib_sa::Options::default().timeout(PATIENCE).first_retry(PATIENCE / 4);
    let client = Client::open(&Port::find(None, None)?)?.with(options);
    let options = Options::default().timeout(PATIENCE).lifetime(10 * PATIENCE);
    Ok((client, Resolver::new(Linux::new(), options)?))
}

pub(crate) fn gid(client: &Client, host: &str, port: u8) -> Result<Gid> {
    let node = client.get(&NodeRecord::query().node_desc(host.parse()?).port_num(port))?;
    Ok(Gid::link_local(node.port_guid))
}

#[test]
fn ats_resolves_both_ways() -> Result<()> {
    on_host("alpha", |subnet| {
        let (client, resolver) = open()?;
        let (own, beta) = (gid(&client, "alpha", 1)?, gid(&client, "beta", 2)?);
        let ips: [IpAddr; 3] =
            ["192.0.2.7", "2001:db8::7", "192.0.2.8"].map(|it| it.parse().unwrap());
        let route = |ip| resolver.resolve(RouteQuery::to(ip).by(Lookup::Ats).afresh());
        assert_eq!(route(ips[0]).unwrap_err().kind(), ErrorKind::NotFound);

        let ids =
            [0, 1, 2, 1].map(|i| ats::publish(&client, beta, PKey::DEFAULT, ips[i]).unwrap().id);
        assert_eq!(ids.map(|id| id.get() >> 24), [0, 1, 2, 1].map(|i| 0x10_000c_e100 + i));
        let seen = subnet.stock("gamma", "saquery")?.args(["-t", "30000", "SR"]).read()?;
        let seen = seen.replace("..", "");
        assert!(
            seen.contains("DAPL Address Translation Service") && seen.contains("415453"),
            "{seen}"
        );
        for ip in ips {
            assert_eq!(route(ip)?, Route::new("ibsim0", 1, own, beta));
        }
        assert_eq!(resolver.resolve(RouteQuery::to(ips[1]))?.dgid, beta);

        for ip in [ips[0], ips[2]] {
            assert!(ats::withdraw(&client, beta, PKey::DEFAULT, ip)?);
            assert!(!ats::withdraw(&client, beta, PKey::DEFAULT, ip)?);
            assert_eq!(route(ip).unwrap_err().kind(), ErrorKind::NotFound);
        }
        assert_eq!(*resolver.resolve(beta)?, [ips[1]]);
        assert_eq!(resolver.resolve(own).unwrap_err().kind(), ErrorKind::NotFound);
        Ok(())
    })
}

#[test]
fn paths_differ_and_a_dead_one_goes_with_the_cache() -> Result<()> {
    on_host("alpha", |subnet| {
        let (client, resolver) = open()?;
        let [a1, a2, b1, b2] = [("alpha", 1), ("alpha", 2), ("beta", 1), ("beta", 2)]
            .map(|(host, port)| gid(&client, host, port).unwrap());
        let route = Route::new("ibsim0", 1, a1, b1);
        let paths = |count, kind| resolver.resolve(PathQuery::along(&route).up_to(count, kind));
        let ends = |count, kind| -> Result<Vec<_>> {
            Ok(paths(count, kind)?.iter().map(|it| (it.sgid, it.dgid)).collect())
        };

        for kind in [Multipath::SAME_PORT, Multipath::SRC_ROUTE] {
            assert_eq!(ends(2, kind)?, [(a1, b1); 2]);
            let lids: HashSet<_> = paths(2, kind)?.iter().map(|it| it.dlid).collect();
            assert_eq!(lids.len(), 2);
        }
        assert_eq!(ends(2, Multipath::SAME_SYSTEM)?, [(a1, b1), (a2, b2)]);
        assert_eq!(ends(2, Multipath::INDEPENDENT_HCA)?, [(a1, b1)]);
        assert_eq!(ends(2, Multipath::SAME_HCA)?, [(a1, b1), (a2, b2)]);

        subnet.cut("beta", 2)?;
        let start = Instant::now();
        while !client.get_table(&NodeRecord::query().port_guid(b2.interface_id()))?.is_empty() {
            ensure!(start.elapsed() < PATIENCE, "the manager never noticed the cut");
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(ends(2, Multipath::SAME_HCA)?, [(a1, b1), (a2, b2)]);
        assert_eq!(resolver.invalidate(&route), 2 + 2 + 2 + 1 + 2);
        assert_eq!(ends(2, Multipath::SAME_HCA)?, [(a1, b1), (a2, b1)]);
        let dead = resolver.resolve(PathQuery::along(&Route::new("ibsim0", 1, a1, b2)));
        assert_eq!(dead.unwrap_err().kind(), ErrorKind::NotFound);
        Ok(())
    })
}
