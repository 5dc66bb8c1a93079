//! What a list of ranges moves, and in how many requests.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Context;

use ib_soft::Model;
use ib_transfer::{Location, Transfer};
use ib_verbs::{ErrorKind, QpOptions, Result};

use crate::rig::{MODELS, Rig, WAIT, carried, eventually, impatient, noise, waker};

const PAGE: usize = 4096;

#[test]
fn random_lists_move_what_plain_copies_would() -> Result<()> {
    const LEN: usize = 3 << 20;
    for (mut model, seed) in MODELS.into_iter().flat_map(|it| (0..4).map(move |seed| (it, seed))) {
        let mut random = fastrand::Rng::with_seed(seed);
        if seed % 2 == 1 {
            (model.region_bytes, model.port.max_message, model.queue_depth) = (300_000, 50_000, 64);
        }
        let (rig, source) = (Rig::of(model, &impatient())?, noise(LEN));
        // The destinations do not overlap. Some sources follow each other, and some are empty.
        let (mut list, mut to, mut from) = (Vec::new(), 0, 0);
        while to < LEN {
            let scale = random.u8(..21);
            let len = random.usize(..1 << scale).min(LEN - to);
            if random.bool() || from + len > LEN {
                from = random.usize(..=LEN - len);
            }
            list.push((to, from, len));
            (to, from) = (to + len + random.usize(..2) * 7, from + len);
        }
        let mut expected = vec![0; LEN];
        list.iter().for_each(|&(to, from, len)| {
            expected[to..][..len].copy_from_slice(&source[from..][..len])
        });

        let shared = rig.there.region().readable().register_shared(source)?;
        let ranges = list.iter().map(|&(to, from, len)| (to..to + len, from as u64));
        let pull =
            Transfer::read().ranges(rig.here.region().allocate(LEN)?, &shared.remote(), ranges);
        assert!(rig.out.run(pull, WAIT)?[0][..] == expected, "read, seed {seed}");

        let inbox = rig.here.region().writable().register(vec![0u8; LEN])?;
        let ranges = list.iter().map(|&(to, from, len)| (from..from + len, to as u64));
        rig.back
            .run(Transfer::write().ranges(shared, &inbox.remote(), ranges).notify(seed), WAIT)?;
        rig.out.landed(seed).wait(WAIT)?;
        assert!(inbox.into_owner::<Vec<u8>>()? == expected, "write, seed {seed}");
    }
    Ok(())
}

#[test]
fn one_transfer_spans_several_regions_at_each_end() -> Result<()> {
    let (rig, bytes) = (Rig::new()?, noise(3 * 64 * PAGE));
    let layer = |it: &[u8]| rig.there.region().readable().register(it.to_vec()).unwrap();
    let layers = Vec::from_iter(bytes.chunks(64 * PAGE).map(layer));
    let pool = || rig.here.region().allocate(96 * PAGE).unwrap().into_pool(PAGE).unwrap();
    let (pools, mut pull) = ([pool(), pool()], Transfer::read());
    for n in 0..192 {
        let page = pools[n % 2].try_take(1)?.into_iter().zip([(n / 3 * PAGE) as u64]);
        pull = pull.pages(&layers[n % 3].remote(), page);
    }
    for (n, page) in rig.out.run(pull, WAIT)?.iter().enumerate() {
        assert!(page[..] == bytes[(n % 3 * 64 + n / 3) * PAGE..][..PAGE], "page {n}");
    }
    Ok(())
}

#[test]
fn neighbours_are_merged_up_to_the_adapters_limit() -> Result<()> {
    let mut model = Model::IPATH;
    model.port.max_message = 16 * PAGE as u32;
    let rig = Rig::of(model, &impatient())?;
    let source = rig.there.region().readable().allocate(256 * PAGE)?;
    let pool = rig.here.region().allocate(256 * PAGE)?.into_pool(PAGE)?;
    // A probe may be counted too, so the least of a few counts stands.
    let requests = |offset: fn(u64) -> u64| {
        let count = |_| {
            let pages = pool.try_take(256).unwrap().into_iter().map(|it| (offset(it.offset()), it));
            let pull = Transfer::read().pages(&source.remote(), pages.map(|(at, it)| (it, at)));
            let before = rig.requests();
            rig.out.run(pull, WAIT).unwrap();
            rig.requests() - before
        };
        (0..5).map(count).min()
    };
    assert_eq!(requests(|offset| offset), Some(16));
    assert_eq!(requests(|offset| 255 * PAGE as u64 - offset), Some(256));
    Ok(())
}

#[test]
fn work_is_spread_over_every_queue_pair() -> Result<()> {
    let rig = Rig::of(Model::IPATH, &impatient().queue_pairs(3))?;
    let (source, sink) =
        (rig.there.region().readable().allocate(12 << 20)?, rig.here.region().allocate(12 << 20)?);
    rig.out.run(Transfer::read().pages(&source.remote(), [(sink, 0)]), WAIT)?;
    assert_eq!(Vec::from_iter(rig.out.lanes().iter().map(|it| it.bytes)), [2 << 20; 6]);
    Ok(())
}

#[test]
fn long_transfers_land_in_turn_and_a_short_one_passes_them() -> Result<()> {
    const LEN: usize = 24 << 20;
    // One lane takes it all, and its port holds the first batches back until all have been started.
    let options = impatient().qp(QpOptions::rc().ack_timeout(0)).queue_pairs(1);
    let rig = Rig::of(Model::IPATH, &options.locate("soft1", Location::numa(1)))?;
    let source = rig.here.region().at(Location::numa(0)).register_shared(vec![0u8; LEN])?;
    let sink = rig.there.region().at(Location::numa(0)).writable().allocate(LEN)?;
    let push = |len| {
        rig.out.start(Transfer::write().ranges(source.clone(), &sink.remote(), [(0..len, 0)]))
    };
    rig.set_port_active(0, false)?;
    let (mut pushes, order) = ([LEN, LEN, LEN, PAGE].map(push), Arc::new(Mutex::new(Vec::new())));
    for (n, push) in pushes.iter_mut().enumerate() {
        let (order, peer) = (order.clone(), rig.out.clone());
        let notes = waker(move || {
            order.lock().unwrap().push((n, carried(&peer).iter().sum::<u64>() as usize))
        });
        assert!(Pin::new(push).poll(&mut Context::from_waker(&notes)).is_pending());
    }
    rig.set_port_active(0, true)?;
    eventually("all have ended", || order.lock().unwrap().len() == 4);
    let order = order.lock().unwrap();
    assert!(order.iter().map(|it| it.0).eq([3, 0, 1, 2]) && order[1].1 <= 2 * LEN, "{order:?}");
    Ok(())
}

#[test]
fn the_nearest_adapters_are_used_for_as_long_as_they_work() -> Result<()> {
    const LEN: usize = 4 << 20;
    let options = impatient().locate("soft0", Location::numa(0)).locate("soft1", Location::numa(1));
    let rig = Rig::of(Model::IPATH, &options)?;
    let pull = |here: Location, there: Location| {
        let source = rig.there.region().at(there).readable().allocate(LEN).unwrap();
        let (sink, before) = (rig.here.region().at(here).allocate(LEN).unwrap(), carried(&rig.out));
        rig.out.run(Transfer::read().pages(&source.remote(), [(sink, 0)]), WAIT).unwrap();
        [0, 1].map(|n| (carried(&rig.out)[n] - before[n]) as usize)
    };
    assert_eq!(pull(Location::numa(1), Location::default()), [0, LEN]);
    assert_eq!(pull(Location::default(), Location::numa(0)), [LEN, 0]);
    assert_eq!(pull(Location::numa(0), Location::numa(1)), [LEN / 2; 2]);
    rig.set_port_active(1, false)?;
    assert_eq!(pull(Location::numa(1), Location::numa(1)), [LEN, 0]);
    Ok(())
}

#[test]
fn the_kernel_says_which_node_has_the_memory() -> Result<()> {
    let mut bytes = noise(4 << 20);
    let on_node =
        |node| std::path::Path::new(&format!("/sys/devices/system/node/node{node}")).exists();
    let is_known =
        ib_sys::numa_nodes([bytes.as_mut_ptr().addr()]).is_ok() && on_node(0) && !on_node(1);
    if !is_known {
        ibkit_testing::needs::skip(&ibkit_testing::needs::Missing::new(
            "a kernel with one NUMA node",
        ));
        return Ok(());
    }
    let options = impatient().locate("soft0", Location::numa(1)).locate("soft1", Location::numa(0));
    let rig = Rig::of(Model::IPATH, &options)?;
    let source = rig.there.region().at(Location::default()).readable().allocate(4 << 20)?;
    rig.out.run(
        Transfer::read().pages(&source.remote(), [(rig.here.region().register(bytes)?, 0)]),
        WAIT,
    )?;
    assert_eq!(carried(&rig.out), [0, 4 << 20]);
    Ok(())
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn a_wrong_range_is_named_and_nothing_moves() -> Result<()> {
    let rig = Rig::new()?;
    let source = rig.there.region().readable().register(noise(100))?;
    let mut sink = rig.here.region().allocate(50)?;
    for (wrong, text) in [
        ((0..10, 91), "range 1 has 10 bytes from offset 91, but the remote memory has 100"),
        ((0..10, u64::MAX), "but the remote memory has 100"),
        ((45..51, 0), "range 1 has 6 bytes from offset 45, but the local memory has 50"),
        ((9..3, 0), "range 1 ends before it starts"),
    ] {
        let pull = Transfer::read().ranges(sink, &source.remote(), [(0..10, 0), wrong]);
        let (error, rest) = rig.out.run(pull, WAIT).unwrap_err().into_parts();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(text),
            "{error}"
        );
        assert_eq!(rest.arrived(), [false; 2]);
        sink = rest.reclaim().wait(WAIT)?.remove(0);
        assert_eq!(sink[..], [0; 50]);
    }
    Ok(())
}

#[test]
fn regions_of_the_wrong_domain_or_rights_are_refused_and_the_connection_stays() -> Result<()> {
    let rig = Rig::new()?;
    let (closed, readable) =
        (rig.there.region().allocate(8)?, rig.there.region().readable().allocate(8)?);
    let own = rig.here.region().writable().allocate(8)?;
    for (domain, remote, kind, text) in [
        (&rig.here, closed.remote(), ErrorKind::PermissionDenied, "neither `readable` nor"),
        (
            &rig.here,
            readable.remote(),
            ErrorKind::PermissionDenied,
            "not made its region `writable`",
        ),
        (&rig.here, own.remote(), ErrorKind::InvalidInput, "not this peer's"),
        (&rig.there, readable.remote(), ErrorKind::InvalidInput, "another domain"),
    ] {
        let push = Transfer::write().pages(&remote, [(domain.region().allocate(8)?, 0)]);
        let error = rig.out.run(push, WAIT).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
    }
    assert!(rig.out.ended().is_none());
    Ok(())
}

#[test]
fn an_empty_transfer_succeeds_and_notifies() -> Result<()> {
    let rig = Rig::new()?;
    let (empty, nothing) =
        (rig.there.region().writable().allocate(0)?, rig.here.region().register(Vec::<u8>::new())?);
    let push = Transfer::write().pages(&empty.remote(), [(nothing, 0)]).notify(1);
    assert!(rig.out.run(push, WAIT)?[0].is_empty());
    rig.back.landed(1).wait(WAIT)
}
