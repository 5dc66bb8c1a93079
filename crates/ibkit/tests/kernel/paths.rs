//! Answering datagrams, and the class of what is sent.

use std::net::IpAddr;

use anyhow::Result;
use ibkit::{Error, Gid, Grh, QKey, QpOptions, Request};

use crate::rig::*;

const QKEY: QKey = QKey::new(7);
/// DSCP 26.
const CLASS: u8 = 104;

#[test]
fn a_datagram_is_answered_from_the_address_that_it_was_sent_to() -> Result<()> {
    in_guests(|| {
        let _device = crate::discovery::ExtraRxe::add("rxe1")?;
        shell(
            "ip addr add 198.51.100.2/24 dev extra
             for n in 1 2; do ip addr add 2001:db8:1::$n/64 dev extra nodad; done",
        )?;
        for provider in ON_RXE {
            let pd = open("rxe1", provider)?.create_pd()?;
            for prefix in ["198.51.100.", "2001:db8:1::"] {
                let [from, to] = [1, 2].map(|n| format!("{prefix}{n}").parse::<Gid>().unwrap());
                let find =
                    |gid| anyhow::Ok(pd.context().gids(1)?.into_iter().find(|it| it.gid == gid));
                eventually(|| Ok(find(from)?.and(find(to)?).is_some()))?;
                let options = QpOptions::ud(QKEY).gid_index(find(from)?.unwrap().index);
                let mut client = pd.create_connection(&options.traffic_class(CLASS))?;
                let mut server = pd.create_connection(&QpOptions::ud(QKEY))?;
                let mut address = server.address()?;
                address.gid = to;

                client.recv.post(pd.buffer(64)?)?;
                server.recv.post(pd.buffer(64)?)?;
                let there = pd.create_ah(&client.path_to(&address)?)?;
                client
                    .send
                    .post(Request::datagram(pd.buffer(4)?, &there, address.qpn, QKEY))
                    .map_err(Error::from)?;
                let question = server.recv.wait(PATIENCE)?;
                let origin = question.origin();
                let back = server.reply_ah(origin, &question.finish()?)?;
                let pong = pd.register(b"pong".into())?;
                server
                    .send
                    .post(Request::datagram(pong, &back, origin.qpn, QKEY))
                    .map_err(Error::from)?;

                let answer = client.recv.wait(PATIENCE)?.finish()?;
                let (grh, payload) = Grh::split(&answer).unwrap();
                assert_eq!(payload, b"pong");
                match to.to_ip() {
                    IpAddr::V4(ip) => {
                        assert_eq!((answer[21], &answer[32..36]), (CLASS, &ip.octets()[..]))
                    }
                    _ => assert_eq!(
                        ((grh.version_tclass_flow.get() >> 20) as u8, grh.sgid),
                        (CLASS, to)
                    ),
                }
            }
        }
        Ok(())
    })
}

#[test]
fn a_connection_has_the_class_and_the_level_of_its_options() -> Result<()> {
    in_guests(|| {
        let options = QpOptions::rc().traffic_class(CLASS).service_level(3);
        for (device, provider) in PAIRINGS {
            let [mut a, mut b] = connected(&open(device, provider)?.create_pd()?, &options)?;
            transfer(&mut a, &mut b, b"hello")?;
            // rxe keeps no service level, and within a subnet InfiniBand has no traffic class.
            let path = a.query()?.path;
            match path.global {
                Some(route) => assert_eq!(route.traffic_class, CLASS),
                None => assert_eq!(path.sl, 3),
            }
        }
        Ok(())
    })
}
