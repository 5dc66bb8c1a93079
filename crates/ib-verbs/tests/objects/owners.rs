//! Registering any owner of bytes, and getting it back.

use std::sync::Arc;

use bytes::BytesMut;
use ib_verbs::{Buffer, ErrorKind, ProtectionDomain, QpOptions, Result};
use memmap2::MmapMut;
use zerocopy::{FromBytes, IntoBytes};

use crate::rig::*;
use crate::scripted::Script;

/// Receives `message` into `owner`, and takes that back.
fn receive_into<T, E>(pd: &ProtectionDomain, owner: T, message: &[u8]) -> Result<T>
where
    T: AsMut<[E]> + Send + 'static,
    E: FromBytes + IntoBytes,
{
    let Pair { mut cq, mut a, mut b } = Pair::new(pd, &QpOptions::rc(), 2)?;
    b.recv.post(&mut cq, pd.register_owner(owner)?)?;
    a.send.post(&mut cq, pd.register(message.into())?)?;
    let received = drain(&mut cq)?.into_iter().find(|it| it.opcode().is_recv()).unwrap();
    Ok(received.finish()?.into_owner()?)
}

#[test]
fn a_message_lands_in_any_owner() {
    each_way(|pd| {
        let boxed = Box::<[u8]>::from(*b"....");
        let place = boxed.as_ptr();
        let boxed = receive_into(pd, boxed, b"box")?;
        assert_eq!((&boxed[..], boxed.as_ptr()), (&b"box."[..], place));
        assert_eq!(receive_into(pd, BytesMut::zeroed(5), b"bytes")?, "bytes");
        assert_eq!(&receive_into(pd, MmapMut::map_anon(4096)?, b"map")?[..4], b"map\0");
        assert_eq!(receive_into(pd, vec![0.5f32; 2], &2f32.to_ne_bytes())?, [2.0, 0.5]);
        // An array's bytes move with it.
        assert_eq!(&receive_into(pd, [0u8; 5], b"array")?, b"array");
        Ok(())
    });
}

#[test]
fn an_owner_comes_back_only_whole_and_as_its_own_type() -> Result<()> {
    let script = Script::default();
    let pd = script.open()?;
    let mut buffer = pd.register_owner(vec![1u16, 2])?;
    let part = buffer.split_off(1)?;
    let busy = buffer.into_owner::<Vec<u16>>().unwrap_err();
    assert_eq!(busy.kind(), ErrorKind::Busy);
    drop(part);
    let mistaken = busy.into_inner().into_vec().unwrap_err();
    assert!(mistaken.to_string().contains("of another type"), "{mistaken}");
    assert_eq!(script.state().regions.len(), 1);

    script.state().keeps_regions = true;
    let stuck = mistaken.into_inner().into_owner::<Vec<u16>>().unwrap_err();
    script.state().keeps_regions = false;
    assert_eq!(stuck.into_inner().into_owner::<Vec<u16>>()?, [1, 2]);
    assert!(script.state().regions.is_empty());

    let empty = pd.register_owner(BytesMut::new())?;
    assert_eq!(empty.into_owner::<BytesMut>().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(Buffer::default().into_vec()?, [0; 0]);
    Ok(())
}

#[test]
fn a_failed_registration_hands_the_owner_back() -> Result<()> {
    let script = Script::default();
    let pd = script.open()?;
    script.state().refuses_regions = true;
    assert_eq!(pd.register(b"vec".into()).unwrap_err().into_inner(), b"vec");
    assert_eq!(pd.register_owner(vec![1.5f32]).unwrap_err().into_inner(), [1.5]);
    let shared = Arc::<[u8]>::from(*b"arc");
    assert!(Arc::ptr_eq(&pd.register_shared(shared.clone()).unwrap_err().into_inner(), &shared));
    Ok(())
}

#[test]
fn an_owner_is_dropped_with_its_last_part_and_only_if_that_deregisters_it() -> Result<()> {
    struct Counted([u8; 2], #[expect(dead_code, reason = "it is counted")] Arc<()>);

    impl AsMut<[u8]> for Counted {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }

    for keeps_regions in [false, true] {
        let (script, count) = (Script::default(), Arc::new(()));
        script.state().keeps_regions = keeps_regions;
        let owner = Counted([0; 2], count.clone());
        let part = script.open()?.register_owner(owner)?.split_off(1)?;
        assert_eq!(Arc::strong_count(&count), 2);
        drop(part);
        assert_eq!(Arc::strong_count(&count), 1 + usize::from(keeps_regions));
    }
    Ok(())
}
