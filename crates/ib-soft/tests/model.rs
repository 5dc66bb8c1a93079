//! A device with another identity and other limits.

use std::time::Duration;

use ib_soft::{Fabric, Model, limits};
use ib_types::{Gid, Guid, Lid, Mtu};
use ib_verbs::{ErrorKind, QpOptions, Result, WcStatus};

const WAIT: Duration = Duration::from_secs(30);

fn small() -> Model {
    let (mut model, guid) = (Model::IPATH, Guid::new(0x0200_0000_0000_0007));
    (model.name, model.queue_depth, model.sges, model.protection_domains) = ("small0", 64, 2, 1);
    (model.port.guid, model.port.gid, model.port.lid) = (guid, Gid::link_local(guid), Lid::new(7));
    (model.port.mtu, model.port.max_message) = (Mtu::MTU_1024, 100);
    model
}

#[test]
fn the_device_reports_its_model_and_keeps_to_its_limits() -> Result<()> {
    let context = Fabric::private()?.with_model(small()).device().open()?;
    let port = context.port(1)?;
    assert_eq!(context.device().name(), "small0");
    assert_eq!((port.lid, port.mtu), (Lid::new(7), Mtu::MTU_1024));

    let pd = context.create_pd()?;
    assert_eq!(context.create_pd().unwrap_err().kind(), ErrorKind::Exhausted);
    let most = QpOptions::rc().send_depth(64).recv_depth(64).send_sges(2);
    pd.create_connection(&most)?;
    for options in [most.clone().send_depth(65), most.send_sges(3)] {
        assert_eq!(pd.create_connection(&options).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    Ok(())
}

#[test]
fn a_region_may_be_as_large_as_the_model_says() -> Result<()> {
    const MIB: usize = 1 << 20;
    for mut model in [Model::IPATH, Model::CONNECTX] {
        let open = |model| Fabric::private()?.with_model(model).device().open();
        assert_eq!(open(model)?.attributes()?.max_mr_size, limits::REGION_BYTES);
        model.region_bytes = u64::MAX;
        assert_eq!(open(model)?.attributes()?.max_mr_size, limits::REGION_BYTES);

        model.region_bytes = MIB as u64;
        let pd = open(model)?.create_pd()?;
        assert_eq!(pd.context().attributes()?.max_mr_size, MIB as u64);
        pd.buffer(MIB)?;
        pd.register(vec![0; MIB])?;
        let refused =
            [pd.buffer(MIB + 1).unwrap_err(), pd.register(vec![0; MIB + 1]).unwrap_err().into()];
        for error in refused {
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains("allows 1048576"), "{error}");
        }
    }
    Ok(())
}

#[test]
fn messages_go_to_the_models_address_up_to_its_size() -> Result<()> {
    let fabric = Fabric::private()?.with_model(small());
    let pd = fabric.device().open()?.create_pd()?;
    let mut qp = pd.create_connection(&QpOptions::rc().send_depth(4).recv_depth(4))?;
    qp.connect(&qp.address()?)?;
    pd.buffers(2, 200)?.into_iter().try_for_each(|buffer| qp.recv.post(buffer))?;

    qp.send.post(pd.buffer(100)?)?;
    assert_eq!(qp.send.wait(WAIT)?.status(), WcStatus::SUCCESS);
    assert_eq!(qp.recv.wait(WAIT)?.byte_len(), 100);
    assert_eq!(qp.send.post(pd.buffer(101)?).unwrap_err().kind(), ErrorKind::InvalidInput);
    let counts = fabric.path_counts()?;
    assert_eq!((counts.fast, counts.queued), (1, 0));
    Ok(())
}
