//! Both models on both links, with several devices and inline data.

use std::net::Ipv4Addr;
use std::time::Duration;

use ib_soft::{Fabric, Faults, Link, Model, Rings, Setup};
use ib_types::{Gid, Lid, QKey};
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Connection, GidKind, GlobalRoute, Grh, Path, Payload, ProtectionDomain};
use ib_verbs::{QpOptions, Request, Result, WcStatus};

const WAIT: Duration = Duration::from_secs(30);
const MODELS: [Model; 2] = [Model::IPATH, Model::CONNECTX];
const QKEY: QKey = QKey::new(9);

fn open(fabric: &Fabric) -> Result<ProtectionDomain> {
    fabric.device().open()?.create_pd()
}

fn pair([a, b]: [&ProtectionDomain; 2], options: &QpOptions) -> Result<[Connection; 2]> {
    let [a, b] = [a.create_connection(options)?, b.create_connection(options)?];
    a.connect(&b.address()?)?;
    b.connect(&a.address()?)?;
    Ok([a, b])
}

#[test]
fn every_device_reaches_every_other_whatever_its_model() -> Result<()> {
    for link in [Link::InfiniBand, Link::Roce] {
        let (fabric, mut pds) = (Fabric::private()?.with_devices(2)?, Vec::new());
        for model in MODELS {
            fabric
                .with_model(model.on(link))
                .adapters()
                .try_for_each(|it| open(&it).map(|pd| pds.push(pd)))?;
        }
        let guid = |pd: &ProtectionDomain| pd.context().attributes().map(|it| it.node_guid);
        assert_ne!(guid(&pds[0])?, guid(&pds[1])?);
        assert_eq!(pds[3].context().device().name(), "soft1");
        for (from, to) in pds.iter().flat_map(|from| pds.iter().map(move |to| (from, to))) {
            let [mut sender, mut receiver] = pair([from, to], &QpOptions::rc())?;
            receiver.recv.post(to.buffer(8)?)?;
            sender.send.post(from.register(b"hello".to_vec())?)?;
            assert_eq!(&receiver.recv.wait(WAIT)?.finish()?[..], b"hello");
        }
    }
    Ok(())
}

#[test]
fn a_request_for_another_devices_address_gets_no_answer() -> Result<()> {
    for model in MODELS {
        let pds = Vec::from_iter(
            Fabric::private()?
                .with_model(model)
                .with_devices(2)?
                .adapters()
                .map(|it| open(&it).unwrap()),
        );
        let options = QpOptions::rc().ack_timeout(8);
        let [mut a, mut b] =
            [pds[0].create_connection(&options)?, pds[1].create_connection(&options)?];
        let mut misdirected = b.address()?;
        (misdirected.lid, misdirected.gid) = (a.address()?.lid, a.address()?.gid);
        a.connect(&misdirected)?;
        b.connect(&a.address()?)?;
        b.recv.post(pds[1].buffer(8)?)?;
        a.send.post(pds[0].buffer(8)?)?;
        assert_eq!(a.send.wait(WAIT)?.status(), WcStatus::RETRY_EXC_ERR);
    }
    Ok(())
}

#[test]
fn a_roce_port_has_no_lid_and_refuses_a_path_that_leads_nowhere() -> Result<()> {
    for model in MODELS {
        let pd = open(&Fabric::private()?.with_model(model.on(Link::Roce)))?;
        let (port, gids) = (pd.context().port(1)?, pd.context().gids(1)?);
        assert_eq!((port.lid, port.link_layer), (Lid::new(0), LinkLayer::ETHERNET));
        assert!(gids.iter().all(|it| it.kind == GidKind::RoceV2 && it.interface.is_some()));
        let loopback = gids.iter().find(|it| it.gid == Ipv4Addr::LOCALHOST.into()).unwrap();
        let errno = |path: Path| pd.create_ah(&path).unwrap_err().errno();
        let to = |gid: Gid, index| Path::new(1, Lid::new(0)).via(GlobalRoute::new(gid, index));
        // The errnos are those of `rdma_check_ah_attr`, `rdma_get_gid_attr` and `rdma_resolve_ip`.
        assert_eq!(errno(Path::new(1, Lid::new(1))), Some(libc::EINVAL));
        assert_eq!(errno(to(loopback.gid, gids.len() as u8)), Some(libc::ENODATA));
        assert_eq!(errno(to(loopback.gid, 0)), Some(libc::EINVAL));
        let nobodys = Ipv4Addr::new(203, 0, 113, 77).into();
        assert_eq!(errno(to(nobodys, loopback.index)), Some(libc::ETIMEDOUT));
    }
    Ok(())
}

#[test]
fn a_roce_datagram_arrives_under_an_ipv4_header() -> Result<()> {
    for model in MODELS {
        let pd = open(&Fabric::private()?.with_model(model.on(Link::Roce)))?;
        let loopback = Gid::from(Ipv4Addr::LOCALHOST);
        let index = pd.context().gids(1)?.iter().find(|it| it.gid == loopback).unwrap().index;
        let ah = pd.create_ah(&Path::new(1, Lid::new(0)).via(GlobalRoute::new(loopback, index)))?;
        let mut qp = pd.create_connection(&QpOptions::ud(QKEY))?;
        qp.recv.post(pd.buffer(64)?)?;
        qp.send
            .post(Request::datagram(pd.register(b"ping".to_vec())?, &ah, qp.number(), QKEY))
            .unwrap();
        let received = qp.recv.wait(WAIT)?.finish()?;
        // RFC 791's header, of 56 bytes of UDP. Its words add up to 0xffff.
        let header =
            [0x45, 0, 0, 56, 0, 0, 0x40, 0, 64, 17, 0x3c, 0xb3, 127, 0, 0, 1, 127, 0, 0, 1];
        assert_eq!((&received[20..Grh::LEN], &received[Grh::LEN..]), (&header[..], &b"ping"[..]));
    }
    Ok(())
}

#[test]
fn inline_data_is_copied_by_the_post_on_either_path() -> Result<()> {
    let late = Faults::new().delay(Duration::from_millis(2)..=Duration::from_millis(2));
    for (model, faults) in
        MODELS.into_iter().flat_map(|it| [(it, Faults::new()), (it, late.clone())])
    {
        let fabric = Fabric::private()?.with_model(model);
        fabric.set_faults(&faults)?;
        let pd = open(&fabric)?;
        let [mut a, mut b] = pair([&pd; 2], &QpOptions::rc().max_inline(200).send_depth(4))?;
        // Enough lengths for the data to cross the end of a ConnectX's ring at every offset.
        for len in (1..=200).step_by(7) {
            let mut bytes = Vec::from_iter((0..len).map(|at| (at + len) as u8));
            let sent = bytes.clone();
            b.recv.post(pd.buffer(256)?)?;
            a.send.post(Request::send(Payload::Inline(&bytes))).unwrap();
            bytes.fill(0);
            assert_eq!(b.recv.wait(WAIT)?.finish()?[..], sent);
            a.send.wait(WAIT)?.finish()?;
        }
    }
    Ok(())
}

#[test]
fn a_setup_is_read_as_people_type_it() -> Result<()> {
    assert_eq!(
        (" ConnectX\n".parse::<Rings>()?, "RoCE".parse::<Link>()?),
        (Rings::Mlx5, Link::Roce)
    );
    assert_eq!(Setup::parse_devices(" 16 ")?, 16);
    let wrong = [
        ("mlx4".parse::<Rings>().unwrap_err(), "ipath or connectx, not \"mlx4\""),
        ("".parse::<Link>().unwrap_err(), "ib or roce"),
        (Setup::parse_devices("17").unwrap_err(), "from 1 to 16, not \"17\""),
        (Fabric::private()?.with_devices(0).unwrap_err(), "from 1 to 16"),
    ];
    for (error, cause) in wrong {
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}
