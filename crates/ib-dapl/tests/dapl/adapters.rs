//! Adapters and zones.

use crate::rig::*;

#[test]
fn an_adapter_opens_by_each_of_its_names() -> Result<()> {
    let Rig { manager, adapter, fabric } = Rig::new()?;
    let listed = Adapter::list(&manager)?;
    let AdapterInfo { interface, address, device, port, .. } = adapter.info();
    assert!(listed.contains(adapter.info()) && device == manager.devices()[0].name());
    // Loopback leads to a device on InfiniBand, and not on RoCE.
    assert_eq!(listed.iter().any(|it| it.address.is_loopback()), fabric.is_some());

    let mut names = vec![format!("{interface} 0"), address.to_string()];
    names.extend(address.is_loopback().then(|| "localhost".into()));
    for name in names {
        assert_eq!(Adapter::open(&manager, &name)?.info(), adapter.info(), "{name}");
    }
    assert_eq!(Adapter::open(&manager, &format!(" {device}\t{port} "))?.info(), &listed[0]);
    assert_eq!(Adapter::open(&manager, &format!("{device}:{port}"))?.info(), &listed[0]);
    for name in ["mlx9_9 1", "203.0.113.9", &format!("{device} 7")] {
        let subtype =
            refused(Adapter::open(&manager, name), ReturnType::PROVIDER_NOT_FOUND, device);
        assert_eq!(subtype, ReturnSubtype::NAME_NOT_REGISTERED);
    }
    for name in ["", "lo one", "lo 1 2", "lo 256"] {
        refused(Adapter::open(&manager, name), ReturnType::INVALID_PARAMETER, "names no adapter");
    }
    Ok(())
}

#[test]
fn the_attributes_are_the_limits() -> Result<()> {
    let rig = Rig::new()?;
    let (limits, device) =
        (rig.adapter.attributes(), rig.manager.devices()[0].open()?.attributes()?);
    assert_eq!((limits.max_transfers, limits.max_segments), (device.max_qp_wr, device.max_sge));
    assert_eq!(limits.native_windows, rig.fabric.is_none() && !is_iwarp());

    let (End { zone, mut events, .. }, usual) = (rig.end()?, EndpointAttributes::new());
    let _ = zone.create_endpoint(&usual.receive_segments(limits.max_segments), &mut events)?;
    for (attributes, limit) in [
        (usual.requests(limits.max_transfers + 1), limits.max_transfers),
        (usual.receive_segments(limits.max_segments + 1), limits.max_segments),
        (usual.reads_out(255), limits.max_reads_out),
    ] {
        let outcome = zone.create_endpoint(&attributes, &mut events);
        refused(outcome, ReturnType::INVALID_PARAMETER, &format!("allows {limit}"));
    }
    refused(rig.adapter.create_dispatcher(0), ReturnType::INVALID_PARAMETER, "cannot be 0");
    refused(rig.adapter.create_dispatcher(u32::MAX), ReturnType::INVALID_PARAMETER, "allows");
    Ok(())
}

#[test]
fn zones_and_adapters_keep_their_objects_apart() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, mut b) = rig.pair()?;
    let failure = a.endpoint.post(&mut a.events, b.buffer(b"theirs")?, 0).unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::PROTECTION_VIOLATION);
    let failure = a.endpoint.post_recv(&mut a.events, failure.into_inner(), 0).unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::PROTECTION_VIOLATION);
    let failure = a.zone.expose(failure.into_inner(), Privileges::all()).unwrap_err();
    assert_eq!(failure.error().kind(), ReturnType::PROTECTION_VIOLATION);
    assert_eq!(&failure.into_inner()[..], b"theirs");

    let (wrong, words) = (ReturnType::INVALID_HANDLE, "not the dispatcher");
    let subtype = refused(a.endpoint.post(&mut b.events, a.buffer(b"x")?, 0), wrong, words);
    assert_eq!(subtype, ReturnSubtype::INVALID_HANDLE_EVD_REQUEST);
    let subtype = refused(a.endpoint.post_recv(&mut b.events, a.buffer(b"x")?, 0), wrong, words);
    assert_eq!(subtype, ReturnSubtype::INVALID_HANDLE_EVD_RECV);
    refused(a.endpoint.disconnect(&mut b.events, PATIENCE), wrong, words);

    let other = Adapter::open(&rig.manager, &rig.adapter.info().interface)?;
    let (zone, words) = (other.create_zone()?, "another adapter");
    refused(zone.create_endpoint(&EndpointAttributes::new(), &mut a.events), wrong, words);
    refused(zone.create_shared_queue(4, 1, &mut a.events), wrong, words);
    refused(other.listen(0, &a.events), wrong, words);
    refused(other.report_to(&a.events), wrong, words);
    let region = a.zone.expose(a.buffer(b"x")?, Privileges::all())?;
    refused(zone.register_over(&region, Privileges::all()), wrong, words);
    let stranger =
        zone.create_endpoint(&EndpointAttributes::new(), &mut other.create_dispatcher(1)?)?;
    refused(rig.request(&rig.end()?.endpoint, b"")?.accept(&stranger, b""), wrong, words);
    Ok(())
}

#[test]
fn objects_drop_in_any_order_and_leave_nothing() -> Result<()> {
    use std::any::Any;

    let count = |path| std::fs::read_dir(path).map(Iterator::count);
    alone(|| {
        let rig = Rig::new()?;
        let mut before = None;
        for turn in 0..14 {
            let adapter = Adapter::open(&rig.manager, &rig.adapter.info().interface)?;
            let rig = Rig { adapter, fabric: None, manager: rig.manager.clone() };
            let (mut a, mut b) = rig.pair()?;
            a.expect(0..4)?;
            b.send(b"unread", 0)?;
            let region = a.zone.expose(a.buffer(b"open")?, Privileges::all())?;
            let mut window = region.create_window()?;
            window.bind(&a.endpoint, &mut a.events, 0..2, Privileges::all(), 9)?;
            let service = rig.adapter.listen(0, &a.events)?;
            let caller = rig.end()?;
            caller.endpoint.connect(rig.adapter.address(), service.qualifier(), b"", PATIENCE)?;

            let mut objects: Vec<Box<dyn Any>> = vec![Box::new(rig), Box::new((b, caller))];
            objects.extend([Box::new(a.endpoint), Box::new(a.events) as Box<dyn Any>]);
            objects.extend([Box::new((a.zone, region)), Box::new(window) as Box<dyn Any>]);
            objects.push(Box::new(service));
            objects.rotate_left(turn % 7);
            if turn >= 7 {
                objects.reverse();
            }
            drop(objects);
            // The first turn starts whatever the embedded device keeps. A thread that has been
            // joined can linger in the list for a moment.
            let open = || anyhow::Ok((count("/proc/self/fd")?, count("/proc/self/task")?));
            let before = *before.get_or_insert(open()?);
            eventually(|| open().map(|now| now.0 <= before.0 && now.1 <= before.1))?;
        }
        Ok(())
    })
}
