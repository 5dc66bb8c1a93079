//! Against a real subnet manager, with `saquery` as the witness.

use std::collections::{BTreeMap, HashSet};
use std::net::Ipv6Addr;
use std::thread;

use anyhow::Result;
use ib_sa::*;
use ibkit_testing::process::Run;
use ibkit_testing::subnet::{Subnet, on_host};

pub(crate) type Fields = BTreeMap<String, String>;

/// The records that `saquery` prints, with numbers in decimal.
pub(crate) fn saquery(subnet: &Subnet, arguments: &str) -> Result<Vec<Fields>> {
    let mut command = subnet.stock("gamma", "saquery")?;
    let text = command.args(["--smkey", "1", "-t", "30000"]).args(arguments.split(' ')).read()?;
    let field = |line: &str| {
        let (name, value) = line.trim().split_once(":.").or(line.trim().split_once(".."))?;
        let value = value.trim_start_matches('.');
        let number = value.strip_prefix("0x").map(|hex| u128::from_str_radix(hex, 16).unwrap());
        Some((name.into(), number.map_or(value.into(), |it| it.to_string())))
    };
    // A record's parts have headings too, but indented ones.
    let text = text.replace("Info dump:", "");
    let records = text.split(" dump:").skip(1);
    Ok(records.map(|record| record.lines().filter_map(field).collect()).collect())
}

macro_rules! fields {
    ($($name:literal = $value:expr),*) => {
        Fields::from([$(($name.into(), $value.to_string())),*])
    };
}
pub(crate) use fields;

fn ip(gid: Gid) -> Ipv6Addr {
    gid.into()
}

fn selected(selector: Selector, value: u8) -> u8 {
    selector.0 * 64 + value
}

fn path_fields(it: &PathRecord) -> Fields {
    fields! {
        "service_id" = it.service_id.get(), "dgid" = ip(it.dgid), "sgid" = ip(it.sgid),
        "dlid" = it.dlid, "slid" = it.slid, "tclass" = it.traffic_class, "pkey" = it.pkey.get(),
        "hop_flow_raw" = u32::from(it.raw_traffic) << 31 | it.flow_label << 8 | it.hop_limit as u32,
        "num_path_revers" = u8::from(it.reversible) * 128 + it.numb_path,
        "qos_class" = it.qos_class, "sl" = it.sl, "mtu" = selected(it.mtu_selector, it.mtu.0),
        "rate" = selected(it.rate_selector, it.rate.0), "preference" = it.preference, "resv2" = 0,
        "pkt_life" = selected(it.packet_life_time_selector, it.packet_life_time)
    }
}

fn member_fields(it: &McMemberRecord) -> Fields {
    fields! {
        "MGID" = ip(it.mgid), "PortGid" = ip(it.port_gid), "qkey" = it.qkey.get(), "mlid" = it.mlid,
        "mtu" = selected(it.mtu_selector, it.mtu.0), "TClass" = it.traffic_class, "SL" = it.sl,
        "pkey" = it.pkey.get(), "rate" = selected(it.rate_selector, it.rate.0), "Scope" = it.scope,
        "pkt_life" = selected(it.packet_life_time_selector, it.packet_life_time),
        "FlowLabel" = it.flow_label, "HopLimit" = it.hop_limit, "JoinState" = it.join_state.bits(),
        "ProxyJoin" = u8::from(it.proxy_join)
    }
}

fn service_fields(it: &ServiceRecord) -> Fields {
    let mut fields = fields! {
        "ServiceID" = it.id.get(), "ServiceGID" = ip(it.gid), "ServiceP_Key" = it.pkey.get(),
        "ServiceLease" = it.lease, "ServiceKey" = u128::from_be_bytes(it.key),
        "ServiceName" = it.name
    };
    let data: [(u8, &[u64]); 4] = [
        (8, &it.data8.map(u64::from)),
        (16, &it.data16.map(u64::from)),
        (32, &it.data32.map(u64::from)),
        (64, &it.data64),
    ];
    for (bits, values) in data {
        let named = |(i, value): (u8, &u64)| (format!("ServiceData{bits}.{i}"), value.to_string());
        fields.extend((1..).zip(values).map(named));
    }
    fields
}

fn node_fields(it: &NodeRecord) -> Fields {
    let kind = match it.node_type {
        NodeType::CA => "Channel Adapter",
        NodeType::SWITCH => "Switch",
        _ => "neither",
    };
    fields! {
        "lid" = it.lid, "reserved" = 0, "base_version" = it.base_version, "node_type" = kind,
        "class_version" = it.class_version, "num_ports" = it.num_ports, "revision" = it.revision,
        "sys_guid" = it.sys_guid.get(), "node_guid" = it.node_guid.get(), "port_num" = it.port_num,
        "port_guid" = it.port_guid.get(), "partition_cap" = it.partition_cap,
        "device_id" = it.device_id, "vendor_id" = it.vendor_id, "NodeDescription" = it.node_desc
    }
}

pub(crate) fn open() -> Result<(Client, Gid)> {
    let port = Port::find(None, None)?;
    let patient = std::time::Duration::from_secs(60);
    let options = Options::default().sm_key(1).timeout(patient).first_retry(patient / 4);
    Ok((Client::open(&port)?.with(options), port.gid()))
}

fn node(client: &Client, name: &str, port: u8) -> Result<NodeRecord> {
    Ok(client.get(&NodeRecord::query().node_desc(name.parse()?).port_num(port))?)
}

#[test]
fn nodes_and_paths_are_those_of_saquery() -> Result<()> {
    on_host("alpha", |subnet| {
        let (client, own) = open()?;
        let switch = client.get(&NodeRecord::query().node_desc("right".parse()?))?;
        let [alpha, beta1, beta2] =
            [("alpha", 1), ("beta", 1), ("beta", 2)].map(|it| node(&client, it.0, it.1).unwrap());
        assert_eq!(own, Gid::link_local(alpha.port_guid));
        for node in [switch, alpha, beta2] {
            assert_eq!(saquery(subnet, &format!("NR {}", node.lid))?, [node_fields(&node)]);
        }

        let far = Gid::link_local(beta2.port_guid);
        let (from, to) = (ip(own), ip(far));
        let between = PathRecord::query().sgid(own).dgid(far);
        let paths = client.get_table(&between.service_id(ServiceId::new(0x0106_0000_1234)))?;
        let theirs =
            saquery(subnet, &format!("PR --sgid {from} --dgid {to} --service_id 0x10600001234"))?;
        assert_eq!(paths.len(), 16);
        assert_eq!(paths.iter().map(path_fields).collect::<Vec<_>>(), theirs);

        let one = PathRecord::query().slid(alpha.lid).dlid(beta2.lid);
        assert_eq!(client.get(&one.mtu(Selector::LESS_THAN, Mtu::MTU_1024))?.mtu, Mtu::MTU_512);
        assert_eq!(client.get_table(&one.mtu(Selector::GREATER_THAN, Mtu::MTU_4096))?, []);

        let ends = [Gid::link_local(beta1.port_guid), far];
        let multi = MultiPathRecord::query().numb_path(2).between(&[own], &ends[1..])?;
        let paths = client.get_multi(&multi.independence_selector(1))?;
        assert_eq!(paths.iter().map(|it| it.dlid).collect::<HashSet<_>>().len(), 2, "{paths:?}");
        assert!(paths.iter().all(|it| (it.sgid, it.dgid) == (own, far)));

        let status = |query| client.get::<NodeRecord>(&query).unwrap_err().status();
        assert_eq!(status(NodeRecord::query()), Some(Status::TOO_MANY_RECORDS));
        assert_eq!(status(NodeRecord::query().num_ports(99)), Some(Status::NO_RECORDS));

        // Four threads with many requests each, whose answers must not get mixed up.
        thread::scope(|scope| {
            for target in [switch, alpha, beta1, beta2] {
                let (client, query) = (&client, NodeRecord::query().lid(target.lid));
                scope.spawn(move || {
                    let request = Request::get(&query).unwrap();
                    let pending: Vec<_> = (0..50).map(|_| client.submit(&request)).collect();
                    pending.into_iter().for_each(|it| assert_eq!(it.wait().unwrap(), [target]));
                });
            }
        });
        Ok(())
    })
}

#[test]
fn saquery_sees_joins_and_services_come_and_go() -> Result<()> {
    on_host("alpha", |subnet| {
        let (client, own) = open()?;
        let mgid: Gid = "ff15:abcd::1234".parse()?;
        let group = McMemberRecord::query().mgid(mgid);
        let refusal = client.join(group, own, JoinState::FULL_MEMBER).unwrap_err();
        assert_eq!(refusal.status(), Some(Status::INSUF_COMPS));
        let group = group.qkey(QKey::new(0x1122_3344)).pkey(PKey::DEFAULT).sl(5).hop_limit(9);
        let group = group.flow_label(0xabcde).traffic_class(0x2c);
        let member = client.join(group, own, JoinState::FULL_MEMBER)?;
        assert_eq!((member.sl, member.flow_label, member.port_gid), (5, 0xabcde, own));
        let members = || saquery(subnet, &format!("MCMR --mgid {}", ip(mgid)));
        assert_eq!(members()?, [member_fields(&member)]);
        assert_eq!(client.get_table(&McMemberRecord::query().mgid(mgid))?, [member]);
        client.leave(&member)?;
        assert_eq!(members()?, []);

        let place = ServiceRecord::query().id(ServiceId::new(0x0123_4567_89ab_cdef));
        let place = place.gid(own).pkey(PKey::DEFAULT);
        let query = place.lease(ServiceRecord::FOREVER).name("a test service".parse()?);
        let query = query.key(*b"0123456789abcdef").data8(*b"fedcba9876543210");
        let query = query.data16([0x0102, 2, 3, 4, 5, 6, 7, 0xfffe]).data32([0x0102_0304, 2, 3, 4]);
        let query = query.data64([0x0102_0304_0506_0708, 0]);
        // The simulator garbles the record's last 8 bytes.
        let corrected = |mut record: ServiceRecord| {
            record.data64[1] = 0;
            record
        };
        assert_eq!(corrected(client.set(&query)?), *query.record());
        assert_eq!(corrected(client.get(&place)?), *query.record());
        let mut seen = saquery(subnet, "--show_keys SR")?;
        seen[0].insert("ServiceData64.2".into(), "0".into());
        assert_eq!(seen, [service_fields(query.record())]);
        client.delete(&place)?;
        assert_eq!(saquery(subnet, "SR")?, []);
        Ok(())
    })
}

#[test]
fn leaving_ends_no_membership_that_another_join_needs() -> Result<()> {
    on_host("alpha", |subnet| {
        let (trusted, own) = open()?;
        let untrusted = Client::open(&Port::find(None, None)?)?;
        let mgid: Gid = "ff12:401b:ffff::ffff:ffff".parse()?;
        let (group, full) = (McMemberRecord::query().mgid(mgid), JoinState::FULL_MEMBER);
        let as_kernel = group.port_gid(own).join_state(full);
        let states = || {
            let members = saquery(subnet, &format!("MCMR --mgid {}", ip(mgid))).unwrap();
            members.iter().map(|it| it["JoinState"].parse::<u8>().unwrap()).sum::<u8>()
        };
        for client in [&trusted, &untrusted] {
            let member = client.join(group, own, full)?;
            client.leave(&client.join(group, own, full)?)?;
            assert_eq!(states(), 1);
            client.leave(&member)?;
            assert_eq!(states(), 0);

            client.set(&as_kernel)?;
            client.leave(&client.join(group, own, JoinState::NON_MEMBER)?)?;
            client.leave(&client.join(group, own, full)?)?;
            assert!(matches!(client.leave(&member), Err(Error::InUse { .. })));
            // Without the key, the state that was there cannot be told from the one that was added.
            let expected = if std::ptr::eq(client, &trusted) { 1 } else { 3 };
            assert_eq!(states(), expected);
            client.delete(&as_kernel)?;
        }
        Ok(())
    })
}
