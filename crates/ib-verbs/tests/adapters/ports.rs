//! Adapters with two ports, with XDR links and with iWARP.

use ib_types::LinkSpeed;
use ib_verbs::{ErrorKind, QpOptions, Result};

use crate::stand_in::*;
use crate::tree::Tree;

#[test]
fn default_options_take_the_port_that_is_up() -> Result<()> {
    let (device, adapter) = StandIn::device(&[Port::DOWN, Port::UP])?;
    let pd = device.open()?.create_pd()?;
    let [a, _b] = pair(&pd)?;
    assert_eq!((a.port(), a.path_to(&a.address()?)?.port), (2, 2));
    assert_eq!(pd.create_connection(&QpOptions::rc().port(1))?.port(), 1);
    assert_eq!(*adapter.asked.lock().unwrap(), [2, 2, 1]);

    let no_address = Port { roce: Some(Vec::new()), ..Port::UP };
    for (ports, default) in [
        ([Port::UP, Port::UP], 2),
        ([Port::DOWN, Port::DOWN], 2),
        ([no_address.clone(), Port::DOWN], 1),
        ([no_address, Port::UP], 2),
        ([Port::UP, Port::DOWN], 1),
    ] {
        *adapter.ports.lock().unwrap() = ports.into();
        assert_eq!(pd.context().default_port(), default);
    }
    assert_eq!(a.port(), 2);
    Ok(())
}

#[test]
fn a_port_chosen_with_the_device_is_the_default_though_it_is_down() -> Result<()> {
    let (device, adapter) = StandIn::device(&[Port::UP, Port::DOWN])?;
    pair(&device.with_port(2).open()?.create_pd()?)?;
    assert_eq!(*adapter.asked.lock().unwrap(), [2, 2]);
    Ok(())
}

/// The kernel's `copy_port_attr_to_resp` caps the speed at NDR, and its `rate_show` does not.
#[test]
fn an_xdr_link_has_its_own_speed() -> Result<()> {
    let tree = Tree::new("xdr");
    tree.add("mlx5_0", 0);
    tree.write("infiniband/mlx5_0/ports/1/rate", "800 Gb/sec (4X XDR)");
    tree.write("infiniband/mlx5_0/ports/2/rate", "400 Gb/sec (4X NDR)");
    let capped = Port { speed: 128, ..Port::UP };
    let (device, _) = StandIn::device(&[capped.clone(), capped])?;
    let context = device.found_as(&tree.only_device()).open()?;
    assert_eq!([context.port(1)?.speed, context.port(2)?.speed], [LinkSpeed::XDR, LinkSpeed::NDR]);
    Ok(())
}

#[test]
fn connecting_by_hand_on_iwarp_points_to_the_connection_manager() -> Result<()> {
    let tree = Tree::new("iwarp");
    tree.add("irdma0", 0);
    tree.write("infiniband/irdma0/node_type", "4: RNIC");
    let pd = StandIn::device(&[Port::UP])?.0.found_as(&tree.only_device()).open()?.create_pd()?;
    let link = pd.create_connection(&QpOptions::rc())?;
    for error in
        [link.address().unwrap_err(), link.connect(&"0/1/2/1024/::1".parse()?).unwrap_err()]
    {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("connection manager"), "{error}");
    }
    Ok(())
}
