//! The device's side: what follows a record.

use super::*;

fn post(cmd: Cmd, [wr_count, wqe_size, sge_count]: [u32; 3], tail: &[&[u8]]) -> Vec<u8> {
    let post = PostSend { response: ADDR, qp_handle: 1, wr_count, sge_count, wqe_size };
    plain(cmd, 1, &[post.as_bytes(), &tail.concat()])
}

#[test]
fn the_tails_of_posts() {
    let wr = SendWr { num_sge: 1, ..SendWr::default() };
    let send = |counts, tail: &[&[u8]]| errno(&post(Cmd::POST_SEND, counts, tail));
    assert_eq!(send([0, 56, 0], &[]), 0, "rxe's doorbell");
    assert_eq!(send([0, 0, 0], &[]), EINVAL);
    assert_eq!(send([1, 56, 1], &[wr.as_bytes(), &[1; 16]]), 0);
    assert_eq!(send([1, 56, 2], &[wr.as_bytes(), &[1; 32]]), 0, "an SGE that nobody claims");
    assert_eq!(send([1, 56, 0], &[wr.as_bytes()]), EINVAL, "a claim of an SGE that is not there");
    assert_eq!(send([1, 56, 1], &[wr.as_bytes(), &[1; 12]]), ENOSPC);
    assert_eq!(send([1, 56, 1], &[wr.as_bytes(), &[1; 20]]), EOPNOTSUPP);
    assert_eq!(send([1 << 16, 1 << 16, 0], &[]), ENOSPC, "a product that wraps in 32 bits");
    assert_eq!(send([0, 56, 1 << 28], &[]), ENOSPC);
    assert_eq!(send([u32::MAX; 3], &[]), ENOSPC);

    assert_eq!(send([1, 8, 0], &[]), ENOSPC, "a send's lengths come before its stride");
    assert_eq!(errno(&post(Cmd::POST_RECV, [1, 8, 0], &[])), EINVAL, "and a receive's after");
    assert_eq!(errno(&post(Cmd::POST_SRQ_RECV, [1, 16, 0], &[])), ENOSPC);
}

#[test]
fn requests_get_their_own_sges_at_any_stride_and_alignment() {
    let wrs = [2, 0, 1].map(|num_sge| RecvWr { wr_id: num_sge.into(), num_sge, reserved: 0 });
    let sges = [1, 2, 3].map(|lkey| Sge { lkey, ..Sge::default() });
    let wide = wrs.map(|wr| [wr.as_bytes(), &[0xff; 4]].concat()).concat();
    let bytes = post(Cmd::POST_RECV, [3, 20, 3], &[&wide, sges.as_bytes()]);
    for shift in 0..8 {
        let shifted = [&vec![0; shift], &bytes[..]].concat();
        let (_, requests) = decode(&shifted[shift..]).unwrap().post_recv().unwrap();
        assert_eq!(requests.len(), 3);
        let seen: Vec<(_, Vec<_>)> =
            requests.map(|(wr, sges)| (wr, sges.map(|sge| sge.lkey).collect())).collect();
        assert_eq!(seen, [(wrs[0], vec![1, 2]), (wrs[1], vec![]), (wrs[2], vec![3])]);
    }
}

#[test]
fn a_plain_post_send_is_one_that_the_full_decoder_reads_alike() {
    let wrs = [2, 0, 1].map(|num_sge| SendWr { wr_id: 7, num_sge, ..SendWr::default() });
    let sges = [1, 2, 3].map(|lkey| Sge { lkey, ..Sge::default() });
    let good = post(Cmd::POST_SEND, [3, 56, 3], &[wrs.as_bytes(), sges.as_bytes()]);
    let is_plain = |bytes: &[u8], shift: usize| {
        let mut words = [0u64; 40];
        let placed = &mut words.as_mut_bytes()[shift..][..bytes.len()];
        placed.copy_from_slice(bytes);
        let plain = Decoder::new(AbiVersion::V6).plain_post_send(placed);
        plain.inspect(|&(post, wrs, sges)| {
            let request = decode(placed).unwrap();
            let (expected, requests) = request.post_send().unwrap();
            assert_eq!((*post, request.response().len), (expected, 4));
            assert!(requests.clone().map(|(wr, _)| wr).eq(wrs.iter().copied()));
            assert!(requests.flat_map(|(_, sges)| sges).eq(sges.iter().copied()));
        });
        plain.is_some()
    };
    assert!(is_plain(&good, 0));
    assert!((1..8).all(|shift| !is_plain(&good, shift)));
    assert!((0..good.len()).all(|len| !is_plain(&good[..len], 0)));
    for bit in 0..8 * good.len() {
        let mut changed = good.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        is_plain(&changed, 0);
    }
}

#[test]
fn the_tails_of_flows_and_tables() {
    let flow = |num_of_specs, size, sizes: &[u16]| {
        let flow_attr = FlowAttr { num_of_specs, size, ..FlowAttr::default() };
        let specs: Vec<_> = sizes
            .iter()
            .map(|size| FlowSpecHdr { size: *size, ..FlowSpecHdr::default() })
            .collect();
        let core = [CreateFlow { flow_attr, ..CreateFlow::default() }.as_bytes(), specs.as_bytes()]
            .concat();
        errno(&extended(ExCmd::CREATE_FLOW, ADDR, [1, 0], &core, &[]))
    };
    assert_eq!([flow(0, 0, &[]), flow(2, 16, &[8, 8]), flow(10, 80, &[8; 10])], [0; 3]);
    assert_eq!(flow(11, 88, &[8; 11]), EINVAL);
    assert_eq!(flow(1, 96, &[]), EINVAL, "more than the largest spec");
    assert_eq!(flow(1, 16, &[8]), ENOSPC);
    assert_eq!(flow(1, 8, &[8, 8]), EOPNOTSUPP);
    assert_eq!(
        [flow(1, 16, &[8, 8]), flow(2, 16, &[16, 0]), flow(1, 8, &[16]), flow(1, 8, &[0])],
        [EINVAL; 4]
    );

    let table = |log: u32, handles: &[u32]| {
        let core = [[0, log].as_bytes(), handles.as_bytes()].concat();
        errno(&extended(ExCmd::CREATE_RWQ_IND_TBL, ADDR, [2, 0], &core, &[]))
    };
    assert_eq!([table(0, &[5, 0]), table(13, &[5; 8192])], [0; 2]);
    assert_eq!(
        [table(0, &[5, 6]), table(2, &[5, 6]), table(14, &[])],
        [EOPNOTSUPP, ENOSPC, EINVAL]
    );
}
