//! The kinds of memory that can be registered, and what peers can do to each.

use std::io::Write;
use std::sync::Arc;
use std::thread;

use bytes::{Bytes, BytesMut};
use ib_soft::Model;
use ib_transfer::{RemoteRegion, Transfer};
use ib_verbs::{ErrorKind, Result};
use memmap2::{Mmap, MmapMut};

use crate::rig::{MODELS, Rig, WAIT, connect, impatient, noise};

const LEN: usize = 10_000;

/// Has a peer's bytes read into `owner`, and gives that back.
fn filled<T: AsMut<[E]> + Send + 'static, E>(rig: &Rig, mut owner: T) -> Result<T>
where
    E: zerocopy::FromBytes + zerocopy::IntoBytes,
{
    let source = rig.there.region().readable().register(noise(LEN))?;
    let (address, region) = (owner.as_mut().as_ptr().addr(), rig.here.region().register(owner)?);
    let region =
        rig.out.run(Transfer::read().pages(&source.remote(), [(region, 0)]), WAIT)?.remove(0);
    assert!(region[..] == source[..] && region.as_ptr().addr() == address);
    Ok(region.into_owner()?)
}

#[test]
fn any_owner_is_filled_where_it_lies_and_comes_back() -> Result<()> {
    let rig = Rig::new()?;
    assert!(filled(&rig, vec![0u8; LEN].into_boxed_slice())?[..] == noise(LEN));
    assert!(filled(&rig, BytesMut::zeroed(LEN))? == noise(LEN));
    assert!(filled(&rig, MmapMut::map_anon(LEN)?)?[..] == noise(LEN));
    assert_eq!(filled(&rig, vec![0u32; LEN / 4])?[0].to_ne_bytes(), noise(LEN)[..4]);
    Ok(())
}

#[test]
fn an_owner_with_its_bytes_inside_itself_works_too() -> Result<()> {
    let rig = Rig::new()?;
    let source = rig.there.region().readable().register_shared([9u8; 64])?;
    let pull =
        Transfer::read().pages(&source.remote(), [(rig.here.region().register([0u8; 64])?, 0)]);
    let region = rig.out.run(pull, WAIT)?.remove(0);
    let failure = region.into_owner::<Vec<u8>>().unwrap_err();
    assert!(failure.to_string().contains("not registered as a alloc::vec::Vec<u8>"), "{failure}");
    assert_eq!(failure.into_inner().into_owner::<[u8; 64]>()?, [9; 64]);
    Ok(())
}

#[test]
fn shared_bytes_are_written_and_read_by_many_at_once() -> Result<()> {
    let rig = Rig::new()?;
    let mut file = tempfile::tempfile()?;
    file.write_all(&noise(LEN))?;
    // SAFETY: nothing else has the file.
    let mapped = unsafe { Mmap::map(&file) }?;
    let readable = || rig.here.region().readable();
    for shared in [
        readable().register_shared(mapped)?,
        readable().register_shared(Bytes::from(noise(LEN)))?,
        readable().register_shared(Arc::<[u8]>::from(noise(LEN)))?,
    ] {
        let work = || {
            let [out, back] = connect(&rig.here, &rig.there).map(Result::unwrap);
            let (pushed, pulled) = (
                rig.there.region().writable().register(vec![0u8; LEN])?,
                rig.there.region().allocate(LEN)?,
            );
            let push = out.start(Transfer::write().pages(&pushed.remote(), [(shared.clone(), 0)]));
            assert!(
                back.run(Transfer::read().pages(&shared.remote(), [(pulled, 0)]), WAIT)?[0][..]
                    == noise(LEN)
            );
            push.wait(WAIT)?;
            assert!(pushed.into_owner::<Vec<u8>>()? == shared[..]);
            Result::<_>::Ok(())
        };
        thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(work)).map(|it| it.join().unwrap().unwrap())
        });
        assert_eq!(shared.clone().into_owner::<Bytes>().unwrap_err().kind(), ErrorKind::Busy);
    }
    Ok(())
}

#[test]
fn memory_by_address_is_kept_until_its_last_use() -> Result<()> {
    let (rig, memory) =
        (Rig::new()?, Arc::new(memmap2::MmapRaw::from(MmapMut::map_anon(2 * LEN)?)));
    // SAFETY: the clone keeps the mapping, and nothing borrows from that.
    let device = unsafe {
        rig.here.region().register_address(memory.as_mut_ptr(), 2 * LEN, memory.clone())
    }?;
    let (source, sink) = (
        rig.there.region().readable().register(noise(LEN))?,
        rig.there.region().writable().allocate(LEN)?,
    );
    rig.out.run(
        Transfer::read().ranges(device.clone(), &source.remote(), [(LEN..2 * LEN, 0)]),
        WAIT,
    )?;
    let page = device.into_pool(LEN)?.try_take(2)?.remove(1);
    let page = rig.out.run(Transfer::write().pages(&sink.remote(), [(page, 0)]), WAIT)?;
    // SAFETY: the only peer has finished writing.
    assert!(unsafe { sink.as_slice_unchecked() } == &source[..]);
    assert_eq!(Arc::strong_count(&memory), 2);
    drop(page);
    assert_eq!(Arc::strong_count(&memory), 1);
    Ok(())
}

#[test]
fn hints_are_taken_where_the_adapter_has_them() -> Result<()> {
    for (model, has_paging) in MODELS.into_iter().zip([false, true]) {
        let rig = Rig::of(model, &impatient())?;
        let source =
            rig.there.region().readable().on_demand().relaxed_ordering().register(noise(LEN))?;
        let sink = rig.here.region().allocate(LEN)?;
        assert_eq!([source.is_on_demand(), sink.is_on_demand()], [has_paging, false]);
        assert!(
            rig.out.run(Transfer::read().pages(&source.remote(), [(sink, 0)]), WAIT)?[0][..]
                == source[..]
        );
    }
    Ok(())
}

#[test]
fn a_region_has_as_many_pieces_as_the_largest_mr_requires() -> Result<()> {
    let mut model = Model::IPATH;
    model.region_bytes = 1 << 16;
    let rig = Rig::of(model, &impatient())?;
    for (len, pieces) in [(0, 0), (1 << 16, 1), ((1 << 16) + 1, 2), (10 << 16, 10)] {
        let descriptor = rig.here.region().register(vec![0u8; len])?.remote().to_bytes();
        assert_eq!(descriptor.len(), 32 + 2 * (1 + 4 * pieces), "{len}");
    }
    Ok(())
}

#[test]
fn a_refused_registration_hands_the_owner_back() -> Result<()> {
    let rig = Rig::new()?;
    rig.fabric.remove_device()?;
    let failure = rig.here.region().register(noise(LEN)).unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::DeviceRemoved);
    assert!(failure.into_inner() == Some(noise(LEN)));
    Ok(())
}

/// The descriptor's rights and length are only advice. These peers rewrite them.
#[test]
fn the_adapter_stops_a_peer_that_writes_where_it_should_not() -> Result<()> {
    let claim = |remote: RemoteRegion, len: u64| {
        let mut bytes = remote.to_bytes();
        bytes[5] = 2;
        bytes[24..32].copy_from_slice(&len.to_be_bytes());
        RemoteRegion::from_bytes(&bytes).unwrap()
    };
    let is_refused = |rig: &Rig, remote: RemoteRegion, offset: u64| {
        let push = Transfer::write()
            .pages(&remote, [(rig.here.region().register(noise(8)).unwrap(), offset)]);
        rig.out.run(push, WAIT).unwrap_err().kind() == ErrorKind::PermissionDenied
    };
    for model in MODELS {
        let rig = Rig::of(model, &impatient())?;
        let readable = rig.there.region().readable().allocate(64)?;
        assert!(is_refused(&rig, claim(readable.remote(), 64), 0) && readable[..] == [0; 64]);

        let (rig, mut whole) = (Rig::of(model, &impatient())?, BytesMut::zeroed(128));
        let writable = rig.there.region().writable().register(whole.split_to(64))?;
        assert!(is_refused(&rig, claim(writable.remote(), 128), 60) && whole[..] == [0; 64]);
    }
    Ok(())
}
