//! Tables of several segments, cut up as `send_next_seg` in Linux's `mad_rmpp.c` does.

use anyhow::Result;
use ib_packet::sa::{McMemberRecord, MultiPathRecord, NodeRecord, PathRecord, Record, Status};
use ib_packet::{Error, Header, Lid, Mad, SaMessage};
use zerocopy::IntoBytes;

fn segments<R: Record>(records: &[R]) -> Vec<Vec<u8>> {
    let stride = size_of::<R::Wire>().next_multiple_of(8);
    let mut table = Vec::new();
    for record in records {
        table.extend(record.to_wire().unwrap().as_bytes());
        table.resize(table.len().next_multiple_of(stride), 0);
    }
    let count = table.len().div_ceil(200).max(1);
    let pad = count * 200 - table.len();
    table.resize(count * 200, 0);
    let segment = |(number, data): (usize, &[u8])| {
        let (is_first, is_last) = (number == 1, number == count);
        let len = if is_last { 220 - pad } else { usize::from(is_first) * (count * 220 - pad) };
        let mut mad = [&[1, 3, 2, 0x92][..], &[0; 52], data].concat();
        mad[16..18].copy_from_slice(&R::ATTRIBUTE.0.to_be_bytes());
        mad[24..27].copy_from_slice(&[1, 1, 1 | u8::from(is_first) << 1 | u8::from(is_last) << 2]);
        mad[28..36]
            .copy_from_slice([number, len].map(|it| (it as u32).to_be_bytes()).as_flattened());
        mad[45] = (stride / 8) as u8;
        mad
    };
    (1..).zip(table.chunks(200)).map(segment).collect()
}

fn message(mad: &[u8]) -> ib_packet::Result<SaMessage<'_>> {
    Ok(Mad::parse(mad)?.sa()?.unwrap())
}

fn paths(count: u16) -> Vec<PathRecord> {
    let path = |it| PathRecord { dlid: Lid::new(it), preference: 9, ..PathRecord::default() };
    (1..=count).map(path).collect()
}

#[test]
fn each_record_of_a_table_comes_once() -> Result<()> {
    fn check<R: Record + PartialEq + std::fmt::Debug>(records: &[R]) -> Result<()> {
        let (mads, mut found, mut previous) = (segments(records), Vec::<R>::new(), None);
        for mad in &mads {
            found.extend(message(mad)?.records_after::<R>(previous.as_ref())?);
            previous = Some(message(mad)?);
        }
        assert_eq!(found, records);
        Ok(())
    }
    for count in 0..60 {
        check(&paths(count))?;
        let lids = || (1..=count).map(Lid::new);
        check(&Vec::from_iter(lids().map(|lid| NodeRecord { lid, ..NodeRecord::default() })))?;
        check(&Vec::from_iter(lids().map(|mlid| McMemberRecord { mlid, ..Default::default() })))?;
    }
    Ok(())
}

#[test]
fn a_record_is_not_made_of_segments_that_do_not_belong_together() -> Result<()> {
    let mads = segments(&paths(12));
    let lids = |mad: &[u8], previous: &[u8]| -> Result<Vec<u16>> {
        let records = message(mad)?.records_after::<PathRecord>(Some(&message(previous)?))?;
        Ok(records.map(|it| it.dlid.get()).collect())
    };
    let mut foreign = mads[1].clone();
    foreign[15] = 1;
    assert_eq!(lids(&mads[2], &mads[1])?, [7, 8, 9]);
    assert_eq!([lids(&mads[2], &mads[0])?, lids(&mads[2], &foreign)?], [[8, 9]; 2]);
    Ok(())
}

#[test]
fn only_data_has_records() -> Result<()> {
    let changed = |at: usize, byte| {
        let mut mad = segments(&paths(2)).remove(0);
        mad[at] = byte;
        let message = message(&mad)?;
        Ok((message.records::<PathRecord>()?.count(), message.refusal()))
    };
    assert_eq!(changed(0, 1), Ok((2, None)));
    assert_eq!(changed(26, 0), Ok((2, None)), "outside a transfer, the padding is no record");
    assert_eq!(changed(4, 3), Ok((0, Some(Status::NO_RECORDS))));
    assert_eq!(changed(17, 0x11), Ok((0, None)), "nodes");
    assert_eq!(changed(25, 2), Ok((0, None)), "an acknowledgement");
    for (at, byte, header) in
        [(35, 19, Header::Rmpp), (35, 221, Header::Rmpp), (45, 7, Header::Sa), (45, 0, Header::Sa)]
    {
        assert!(
            matches!(changed(at, byte), Err(Error::Malformed { header: it, .. }) if it == header)
        );
    }
    Ok(())
}

#[test]
fn a_multipath_request_may_end_after_its_gids() -> Result<()> {
    let record = MultiPathRecord { numb_path: 2, ..MultiPathRecord::default() };
    let mut mad = segments(&[record]).remove(0);
    (mad[3], mad[35]) = (0x14, 20 + 24 + 2 * 16);
    assert_eq!(Vec::from_iter(message(&mad)?.records::<MultiPathRecord>()?), [record]);
    Ok(())
}
